//! Builds a space from constraints, from recorded rows, or by narrowing another space.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Config, Constraint, Rule, Space, SpaceError};
use crate::{Constants, Expression, MAX_PARAMETER_VALUES, Parameter, Settings, Value};

impl Space {
    /// The combinations of values that meet the rules, of which there may be none. It panics if there is no parameter.
    pub fn new(parameters: Vec<Parameter>, rules: Vec<Rule>) -> Result<Self, SpaceError> {
        Self::assemble(parameters, rules, Constants::new(), None)
    }

    /// Like [`Self::new`], but the rules may use the constants too, and a space with no valid point is an error that
    /// names the rule that empties it.
    pub fn checked(parameters: Vec<Parameter>, rules: Vec<Rule>, constants: Constants) -> Result<Self, SpaceError> {
        Self::assemble(parameters, Vec::new(), constants, None)?.with_rules(rules)
    }

    /// A space whose only valid points are these rows, which must all have the same names. Their order does not matter.
    pub fn of_rows<'a>(rows: impl Iterator<Item = &'a Settings> + Clone) -> Result<Self, SpaceError> {
        let names: Vec<&str> = rows.clone().next().into_iter().flat_map(Settings::iter).map(|(name, _)| name).collect();
        let has_same_names =
            |row: &Settings| row.iter().count() == names.len() && names.iter().all(|name| row.get(name).is_some());
        if names.is_empty() || !rows.clone().all(has_same_names) {
            return Err(SpaceError::InconsistentRows);
        }
        let parameter_named = |name: &&str| {
            let values = BTreeSet::from_iter(rows.clone().filter_map(|row| row.get(name)));
            if values.len() > MAX_PARAMETER_VALUES {
                return Err(SpaceError::TooManyValues((*name).to_owned()));
            }
            Ok(Parameter::new(name, "", values.into_iter().cloned()))
        };
        let parameters = names.iter().map(parameter_named).collect::<Result<Vec<_>, _>>()?;
        let position = |row: &Settings, parameter: &Parameter| {
            parameter.values.partition_point(|value| Some(value) < row.get(&parameter.name)) as u16
        };
        let configs: BTreeSet<Config> =
            rows.map(|row| Config(parameters.iter().map(|parameter| position(row, parameter)).collect())).collect();
        Self::assemble(parameters, Vec::new(), Constants::new(), Some(configs.into_iter().collect()))
    }

    /// The same points, with [`Parameter::with_default_at_most`] applied to a parameter that is always active.
    pub fn with_default_at_most(mut self, name: &str, preferred: usize) -> Self {
        for parameter in self.parameters.iter_mut().filter(|parameter| parameter.name == name) {
            *parameter = parameter.clone().with_default_at_most(preferred);
        }
        self
    }

    /// The points that have the `fixed` values and meet the `conditions`. Each of `fixed` is a parameter's name and a
    /// value as a user types it. A [`Config`] means the same in both spaces.
    pub fn narrowed(&self, fixed: &[(String, String)], conditions: &[String]) -> Result<Self, SpaceError> {
        let mut rules = Vec::new();
        for (name, text) in fixed {
            let index = self.index_of(name)?;
            let Parameter { values, active_when, .. } = &self.parameters[index];
            let value = &values[usize::from(self.position_of(index, &Value::parse(text))?)];
            let literal = match value {
                Value::Categorical(category) if category.contains('"') => format!("'{category}'"),
                Value::Categorical(category) => format!("\"{category}\""),
                other => other.to_string(),
            };
            let conditions = active_when.iter().cloned().chain([format!("{name} == {literal}")]);
            rules.extend(conditions.map(|condition| Rule::new(condition, format!("--fix {name}={text}"))));
        }
        rules.extend(conditions.iter().map(|condition| Rule::new(condition, "--where")));
        if rules.is_empty() { Ok(self.clone()) } else { self.with_rules(rules) }
    }

    fn with_rules(&self, added: Vec<Rule>) -> Result<Self, SpaceError> {
        let with_first = |count: usize| {
            let rules = self
                .constraints()
                .map(|constraint| constraint.rule.clone())
                .chain(added[..count].iter().cloned())
                .collect();
            Self::assemble(self.parameters.clone(), rules, self.constants.clone(), self.rows.clone())
        };
        let mut space = with_first(added.len())?;
        if let Some(rows) = &space.rows {
            space.rows = Some(rows.iter().filter(|row| space.first_violated(&row.0).is_none()).cloned().collect());
        }
        if space.starting_point().is_some() {
            return Ok(space);
        }
        // A binary search finds the first rule that leaves no valid point.
        let counts: Vec<usize> = (1..=added.len()).collect();
        let culprit =
            counts.partition_point(|&count| with_first(count).is_ok_and(|space| space.starting_point().is_some()));
        let Rule { condition, reason } = added[culprit.min(added.len() - 1)].clone();
        Err(SpaceError::Empty { constraint: condition, reason })
    }

    fn assemble(
        parameters: Vec<Parameter>,
        rules: Vec<Rule>,
        constants: Constants,
        rows: Option<Arc<[Config]>>,
    ) -> Result<Self, SpaceError> {
        assert!(!parameters.is_empty(), "a space needs a parameter");
        let activation = |(index, parameter): (usize, &Parameter)| {
            parameter
                .active_when
                .as_ref()
                .map(|text| Expression::parse(text, &parameters[..index], &constants))
                .transpose()
        };
        let activations: Vec<_> = parameters.iter().enumerate().map(activation).collect::<Result<_, _>>()?;
        let mut constraints = vec![Vec::new(); parameters.len()];
        for rule in rules {
            let condition = Expression::parse(&rule.condition, &parameters, &constants)?;
            condition.check(&|index| parameters[index].default_value())?;
            constraints[condition.parameters().last().copied().unwrap_or(0)].push(Constraint { rule, condition });
        }

        let all_indices: Vec<usize> = (0..parameters.len()).collect();
        // Recorded rows connect all the parameters.
        let connected_by = |is_edge: &dyn Fn(usize, usize) -> bool| match rows {
            Some(_) => vec![all_indices.clone()],
            None => connected_components(&constraints, &activations, is_edge),
        };
        let components = connected_by(&|_, _| true);
        let mut groups = connected_by(&|index, other| parameters[index].is_selector == parameters[other].is_selector);
        groups.sort_by_key(|group| !parameters[group[0]].is_selector);
        let domains = parameters
            .iter()
            .zip(&constraints)
            .map(|(parameter, constraints)| domain(parameter, constraints))
            .collect();
        let names = parameters.iter().map(|parameter| parameter.name.as_str().into()).collect();
        Ok(Self {
            domains,
            names,
            parameters,
            activations,
            constraints,
            constants,
            rows,
            components,
            groups,
            all_indices,
        })
    }
}

/// The positions of a parameter that the unary constraints among `constraints` allow.
fn domain(parameter: &Parameter, constraints: &[Constraint]) -> Vec<u16> {
    let unary = || {
        constraints.iter().map(|constraint| &constraint.condition).filter(|condition| condition.parameters().len() == 1)
    };
    let is_allowed =
        |position: &u16| unary().all(|condition| condition.holds(&|_| &parameter.values[usize::from(*position)]));
    (0..parameter.values.len() as u16).filter(is_allowed).collect()
}

/// Partitions the parameters into the connected components of the graph whose edges are the conditions, as far
/// as `is_edge` accepts them.
fn connected_components(
    constraints: &[Vec<Constraint>],
    activations: &[Option<Expression>],
    is_edge: &dyn Fn(usize, usize) -> bool,
) -> Vec<Vec<usize>> {
    let mut component_of: Vec<usize> = (0..constraints.len()).collect();
    for (index, (constraints, activation)) in constraints.iter().zip(activations).enumerate() {
        let conditions = constraints.iter().map(|constraint| &constraint.condition).chain(activation);
        for &other in conditions.flat_map(Expression::parameters).filter(|other| is_edge(index, **other)) {
            let from = component_of[index];
            let to = component_of[other];
            component_of.iter_mut().filter(|component| **component == from).for_each(|component| *component = to);
        }
    }
    let mut members: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (index, component) in component_of.into_iter().enumerate() {
        members.entry(component).or_default().push(index);
    }
    members.into_values().collect()
}
