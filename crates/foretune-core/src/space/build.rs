//! Making a space: from constraints, from recorded rows, or by narrowing another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Config, Constraint, Parameter, Rule, Space, SpaceError};
use crate::{Constants, Expression, Settings, Value};

/// The most values that a parameter can have.
pub const MOST_VALUES: usize = u16::MAX as usize;

impl Space {
    /// The combinations of values that meet the rules, of which there may be none. It panics if there is no parameter.
    pub fn new(parameters: Vec<Parameter>, rules: Vec<Rule>) -> Result<Self, SpaceError> {
        Self::assemble(parameters, rules, Constants::new(), None)
    }

    /// As [`Self::new`], but the rules may use the constants too, and a space with no valid point is an error that
    /// names the rule to blame.
    pub fn checked(parameters: Vec<Parameter>, rules: Vec<Rule>, constants: Constants) -> Result<Self, SpaceError> {
        Self::assemble(parameters, Vec::new(), constants, None)?.with_rules(rules)
    }

    /// A space whose only valid points are these rows, which must all have the same names. Their order does not matter.
    pub fn of_rows<'a>(rows: impl Iterator<Item = &'a Settings> + Clone) -> Result<Self, SpaceError> {
        let names: Vec<&str> = rows.clone().next().into_iter().flat_map(Settings::iter).map(|(name, _)| name).collect();
        let is_alike =
            |row: &Settings| row.iter().count() == names.len() && names.iter().all(|name| row.get(name).is_some());
        if names.is_empty() || !rows.clone().all(is_alike) {
            return Err(SpaceError::UnlikeRows);
        }
        let parameter = |name: &&str| match rows.clone().filter_map(|row| row.get(name)).collect::<BTreeSet<_>>() {
            values if values.len() > MOST_VALUES => Err(SpaceError::TooManyValues((*name).to_owned())),
            values => Ok(Parameter::new(name, "", values.into_iter().cloned())),
        };
        let parameters = names.iter().map(parameter).collect::<Result<Vec<_>, _>>()?;
        let position = |row: &Settings, own: &Parameter| {
            own.values.partition_point(|value| Some(value) < row.get(&own.name)) as u16
        };
        let configs: BTreeSet<Config> =
            rows.map(|row| Config(parameters.iter().map(|own| position(row, own)).collect())).collect();
        Self::assemble(parameters, Vec::new(), Constants::new(), Some(configs.into_iter().collect()))
    }

    /// The same points, with [`Parameter::preferring`] applied to a parameter that is always active.
    pub fn preferring(mut self, name: &str, wanted: usize) -> Self {
        self.parameters.iter_mut().filter(|own| own.name == name).for_each(|own| *own = own.clone().preferring(wanted));
        self
    }

    /// The points that have the `fixed` values and meet the `conditions`. Each of `fixed` is a parameter's name and a
    /// value as a user types it. A [`Config`] means the same in both spaces.
    pub fn narrowed(&self, fixed: &[(String, String)], conditions: &[String]) -> Result<Self, SpaceError> {
        let mut rules = Vec::new();
        for (name, text) in fixed {
            let depth = self.depth_of(name)?;
            let Parameter { values, active_when, .. } = &self.parameters[depth];
            let value = &values[usize::from(self.position_of(depth, &Value::parse(text))?)];
            let written = match value {
                Value::Word(word) if word.contains('"') => format!("'{word}'"),
                Value::Word(word) => format!("\"{word}\""),
                other => other.to_string(),
            };
            let conditions = active_when.iter().cloned().chain([format!("{name} == {written}")]);
            rules.extend(conditions.map(|condition| Rule::new(condition, format!("--fix {name}={text}"))));
        }
        rules.extend(conditions.iter().map(|condition| Rule::new(condition, "--where")));
        if rules.is_empty() { Ok(self.clone()) } else { self.with_rules(rules) }
    }

    fn with_rules(&self, added: Vec<Rule>) -> Result<Self, SpaceError> {
        let with = |count: usize| {
            let rules = self.constraints().map(|own| own.rule.clone()).chain(added[..count].iter().cloned()).collect();
            Self::assemble(self.parameters.clone(), rules, self.constants.clone(), self.rows.clone())
        };
        let mut space = with(added.len())?;
        if let Some(rows) = &space.rows {
            space.rows = Some(rows.iter().filter(|row| space.first_broken(&row.0).is_none()).cloned().collect());
        }
        if space.starting_point().is_some() {
            return Ok(space);
        }
        // Bisects for the first rule that leaves no point.
        let counts: Vec<usize> = (1..=added.len()).collect();
        let blamed = counts.partition_point(|&count| with(count).is_ok_and(|space| space.starting_point().is_some()));
        let Rule { condition, reason } = added[blamed.min(added.len() - 1)].clone();
        Err(SpaceError::Empty { constraint: condition, reason })
    }

    fn assemble(
        parameters: Vec<Parameter>,
        rules: Vec<Rule>,
        constants: Constants,
        rows: Option<Arc<[Config]>>,
    ) -> Result<Self, SpaceError> {
        assert!(!parameters.is_empty(), "a space needs a parameter");
        let activation = |(depth, parameter): (usize, &Parameter)| {
            parameter
                .active_when
                .as_ref()
                .map(|text| Expression::parse(text, &parameters[..depth], &constants))
                .transpose()
        };
        let activations: Vec<_> = parameters.iter().enumerate().map(activation).collect::<Result<_, _>>()?;
        let mut constraints = vec![Vec::new(); parameters.len()];
        for rule in rules {
            let condition = Expression::parse(&rule.condition, &parameters, &constants)?;
            condition.check(&|depth| parameters[depth].default_value())?;
            constraints[condition.parameters().last().copied().unwrap_or(0)].push(Constraint { rule, condition });
        }

        let every_depth: Vec<usize> = (0..parameters.len()).collect();
        // Recorded rows tie all the parameters together.
        let parts = if rows.is_some() { vec![every_depth.clone()] } else { untied_parts(&constraints, &activations) };
        let viable = parameters.iter().zip(&constraints).map(|(parameter, constraints)| {
            let alone = || constraints.iter().filter(|own| own.condition.parameters().len() == 1);
            let passes =
                |position: &u16| alone().all(|own| own.condition.holds(&|_| &parameter.values[usize::from(*position)]));
            (0..parameter.values.len() as u16).filter(passes).collect()
        });
        let names = parameters.iter().map(|own| own.name.as_str().into()).collect();
        Ok(Self {
            viable: viable.collect(),
            names,
            parameters,
            activations,
            constraints,
            constants,
            rows,
            parts,
            every_depth,
        })
    }

    /// The default if it is legal, or else the valid point nearest to it, whatever the seed. `None` if none is found.
    pub fn starting_point(&self) -> Option<Config> {
        self.parts.iter().try_fold(Config(self.defaults()), |point, part| self.nearest_in(part, point))
    }
}

/// Sets of parameters that no condition ties together, and so can be sampled and counted apart.
fn untied_parts(constraints: &[Vec<Constraint>], activations: &[Option<Expression>]) -> Vec<Vec<usize>> {
    let mut part_of: Vec<usize> = (0..constraints.len()).collect();
    for (depth, (constraints, activation)) in constraints.iter().zip(activations).enumerate() {
        let conditions = constraints.iter().map(|own| &own.condition).chain(activation);
        for &other in conditions.flat_map(Expression::parameters) {
            let (from, to) = (part_of[depth], part_of[other]);
            part_of.iter_mut().filter(|part| **part == from).for_each(|part| *part = to);
        }
    }
    let mut members: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (depth, part) in part_of.into_iter().enumerate() {
        members.entry(part).or_default().push(depth);
    }
    members.into_values().collect()
}
