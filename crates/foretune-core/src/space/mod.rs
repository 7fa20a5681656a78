//! A space of configurations: parameters, the conditions under which they matter, and constraints.
//!
//! A parameter that has no effect is pinned to its default, so that each program has exactly one [`Config`].

mod build;
mod count;
mod moves;
mod sample;
#[cfg(test)]
mod tests;
mod walk;

use std::sync::Arc;

use serde::Serialize;

pub use self::build::MOST_VALUES;
pub use self::moves::Move;
use self::walk::Order;
use crate::{Constants, Expression, ExpressionError, Settings, Value, nearest_name};

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum SpaceError {
    #[error(transparent)]
    Expression(#[from] ExpressionError),
    #[error("no valid configuration was found once the constraint `{constraint}` is added{}", because(.reason))]
    Empty { constraint: String, reason: String },
    #[error(
        "the records do not all have the same parameters; --ignore leaves out a column that only some of them fill"
    )]
    UnlikeRows,
    #[error("`{0}` has more than {MOST_VALUES} values")]
    TooManyValues(String),
    #[error("that configuration was not recorded")]
    NotRecorded,
    #[error("there is no parameter `{name}`; {hint}")]
    UnknownParameter { name: String, hint: String },
    #[error("`{name}` cannot be {value} here; its values are {allowed}")]
    UnknownValue { name: String, value: String, allowed: String },
    #[error("`{name}` has an effect only when `{condition}`")]
    Inactive { name: String, condition: String },
    #[error("the configuration breaks the constraint `{constraint}`{}", because(.reason))]
    Broken { constraint: String, reason: String },
}

fn because(reason: &str) -> String {
    if reason.is_empty() { String::new() } else { format!(": {reason}") }
}

/// A knob and the values it can take. Numbers are listed in ascending order.
#[derive(Clone, Debug, Serialize)]
pub struct Parameter {
    pub name: String,
    pub about: String,
    pub values: Vec<Value>,
    #[serde(skip)]
    default: usize,
    /// A condition over earlier parameters, without which this one has no effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_when: Option<String>,
}

impl Parameter {
    /// The first value is the default until [`Self::preferring`] says otherwise.
    pub fn new<V: Into<Value>>(name: &str, about: &str, values: impl IntoIterator<Item = V>) -> Self {
        let values: Vec<Value> = values.into_iter().map(Into::into).collect();
        assert!((1..=MOST_VALUES).contains(&values.len()), "`{name}` has {} values", values.len());
        Self { name: name.to_owned(), about: about.to_owned(), values, default: 0, active_when: None }
    }

    /// Makes the last value that does not exceed `wanted` the default.
    pub fn preferring(mut self, wanted: usize) -> Self {
        self.default = self.values.iter().rposition(|value| *value <= wanted.into()).unwrap_or(0);
        self
    }

    /// Sorts the values and drops repeats. The default is the given one, which must be among them.
    pub fn sorted(name: &str, mut values: Vec<Value>, default: &Value) -> Self {
        values.sort();
        values.dedup();
        Self { default: values.partition_point(|value| value < default), ..Self::new(name, "", values) }
    }

    pub fn when(mut self, condition: impl Into<String>) -> Self {
        self.active_when = Some(condition.into());
        self
    }

    /// Whether nearby values are more alike than distant ones.
    pub fn is_ordered(&self) -> bool {
        // Values of mixed kinds are sorted, with the numbers together.
        [self.values.first(), self.values.last()].into_iter().flatten().all(|value| value.number().is_some())
    }

    pub fn default_value(&self) -> &Value {
        &self.values[self.default]
    }
}

/// A constraint as it is written.
#[derive(Clone, Debug, Serialize)]
pub struct Rule {
    pub condition: String,
    pub reason: String,
}

impl Rule {
    pub fn new(condition: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { condition: condition.into(), reason: reason.into() }
    }
}

#[derive(Clone, Debug)]
pub struct Constraint {
    pub rule: Rule,
    condition: Expression,
}

/// A valid point of one [`Space`]: for each parameter, the position of its value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Config(Vec<u16>);

impl Config {
    pub fn positions(&self) -> &[u16] {
        &self.0
    }
}

/// The number of valid configurations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    pub valid: u128,
    pub exact: bool,
}

#[derive(Clone, Debug)]
pub struct Space {
    parameters: Vec<Parameter>,
    /// The parameters', which all settings share.
    names: Vec<Arc<str>>,
    activations: Vec<Option<Expression>>,
    /// Each constraint stands at the last parameter that it names, where it can first be decided.
    constraints: Vec<Vec<Constraint>>,
    constants: Constants,
    /// In a recorded space, the only valid points, in order.
    rows: Option<Arc<[Config]>>,
    /// For each parameter, the positions that the constraints on it alone allow.
    viable: Vec<Vec<u16>>,
    /// Sets of parameters that no condition ties to any other.
    parts: Vec<Vec<usize>>,
    every_depth: Vec<usize>,
}

impl Space {
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    pub fn constraints(&self) -> impl Iterator<Item = &Constraint> {
        self.constraints.iter().flatten()
    }

    /// The product of the numbers of values, valid or not.
    pub fn points(&self) -> u128 {
        self.parameters.iter().fold(1, |product, parameter| product.saturating_mul(parameter.values.len() as u128))
    }

    pub fn constants(&self) -> &Constants {
        &self.constants
    }

    /// The first constraint that the parameters' own defaults break.
    pub fn broken_by_default(&self) -> Option<&Rule> {
        self.first_broken(&self.defaults()).map(|constraint| &constraint.rule)
    }

    pub fn settings(&self, config: &Config) -> Settings {
        let (mut pairs, active) =
            (Vec::with_capacity(self.names.len()), |depth: &usize| self.is_active(*depth, &config.0));
        let pair = |depth: usize| (self.names[depth].clone(), self.value(depth, &config.0).clone());
        pairs.extend((0..self.names.len()).filter(active).map(pair));
        Settings(pairs)
    }

    /// The configuration with exactly these settings, if this space has it.
    pub fn find(&self, settings: &Settings) -> Option<Config> {
        self.resolve(settings).ok().filter(|config| self.settings(config) == *settings)
    }

    /// The valid configuration that has the given values, and whose other values are nearest their defaults.
    pub fn resolve(&self, settings: &Settings) -> Result<Config, SpaceError> {
        let mut given = vec![None; self.parameters.len()];
        for (name, value) in settings.iter() {
            let depth = self.depth_of(name)?;
            given[depth] = Some(self.position_of(depth, value)?);
        }
        let wanted = |depth: usize| given[depth].unwrap_or(self.parameters[depth].default as u16);
        let mut literal = Vec::new();
        for depth in 0..given.len() {
            let default = self.parameters[depth].default as u16;
            literal.push(if self.is_active(depth, &literal) { wanted(depth) } else { default });
        }
        let ignored =
            (0..given.len()).find(|&depth| literal[depth] != wanted(depth)).map(|depth| &self.parameters[depth]);
        let objection = match (ignored, self.first_broken(&literal)) {
            (Some(Parameter { name, active_when, .. }), _) => {
                SpaceError::Inactive { name: name.clone(), condition: active_when.clone().unwrap_or_default() }
            }
            (None, Some(Constraint { rule, .. })) => {
                SpaceError::Broken { constraint: rule.condition.clone(), reason: rule.reason.clone() }
            }
            (None, None) if self.is_recorded(&literal) => return Ok(Config(literal)),
            (None, None) => SpaceError::NotRecorded,
        };
        // A knob that was named must have its effect. Only one at its default may lose it, as that changes nothing.
        let matters = |depth: usize| self.is_active(depth, &literal) || literal[depth] != wanted(depth);
        let required: Vec<usize> = (0..given.len()).filter(|&depth| given[depth].is_some() && matters(depth)).collect();
        let choices = |depth: usize| {
            given[depth].map_or_else(|| self.nearest_first(depth, wanted(depth)), |p| Box::new([p].into_iter()))
        };
        self.complete(&required, choices).ok_or(objection)
    }

    fn depth_of(&self, name: &str) -> Result<usize, SpaceError> {
        let names = || self.parameters.iter().map(|parameter| parameter.name.as_str());
        names().position(|known| known == name).ok_or_else(|| SpaceError::UnknownParameter {
            name: name.to_owned(),
            hint: match nearest_name(name, names()) {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None => format!("the parameters are {}", names().collect::<Vec<_>>().join(", ")),
            },
        })
    }

    /// Files that know no booleans write them as 0 and 1.
    fn position_of(&self, depth: usize, value: &Value) -> Result<u16, SpaceError> {
        let Parameter { name, values, .. } = &self.parameters[depth];
        let as_flag = || {
            values.iter().position(|known| matches!(known, Value::Bool(flag) if *value == usize::from(*flag).into()))
        };
        let position = values.iter().position(|known| known == value).or_else(as_flag);
        position.map(|position| position as u16).ok_or_else(|| SpaceError::UnknownValue {
            name: name.clone(),
            value: if let Value::Word(word) = value { format!("{word:?}") } else { value.to_string() },
            allowed: values.iter().take(50).map(Value::to_string).collect::<Vec<_>>().join(", "),
        })
    }

    fn defaults(&self) -> Vec<u16> {
        self.parameters.iter().map(|parameter| parameter.default as u16).collect()
    }

    /// Whether some recorded row begins so.
    fn is_recorded(&self, prefix: &[u16]) -> bool {
        let first_match = |rows: &Arc<[Config]>| {
            rows.get(rows.partition_point(|row| row.0[..] < *prefix)).is_some_and(|row| row.0.starts_with(prefix))
        };
        self.rows.as_ref().is_none_or(first_match)
    }

    /// Needs the positions up to `depth`.
    fn is_legal_at(&self, depth: usize, positions: &[u16]) -> bool {
        self.broken_at(depth, positions).is_none() && self.is_recorded(&positions[..=depth])
    }

    fn value(&self, depth: usize, positions: &[u16]) -> &Value {
        &self.parameters[depth].values[usize::from(positions[depth])]
    }

    /// Needs the positions before `depth`.
    fn is_active(&self, depth: usize, positions: &[u16]) -> bool {
        self.activations[depth].as_ref().is_none_or(|condition| condition.holds(&|at| self.value(at, positions)))
    }

    /// Needs the positions up to `depth`.
    fn broken_at(&self, depth: usize, positions: &[u16]) -> Option<&Constraint> {
        self.constraints[depth].iter().find(|constraint| !constraint.condition.holds(&|at| self.value(at, positions)))
    }

    fn first_broken(&self, positions: &[u16]) -> Option<&Constraint> {
        (0..positions.len()).find_map(|depth| self.broken_at(depth, positions))
    }

    fn nearest_first(&self, depth: usize, origin: u16) -> Order<'_> {
        Box::new(self.outward(depth, origin))
    }

    /// Of two positions that are equally far, the lower comes first.
    fn outward(&self, depth: usize, origin: u16) -> impl Iterator<Item = u16> {
        let (below, above) = self.viable[depth].split_at(self.viable[depth].partition_point(|own| *own < origin));
        let (mut below, mut above) = (below.iter().rev().copied().peekable(), above.iter().copied().peekable());
        std::iter::from_fn(move || match (below.peek(), above.peek()) {
            (Some(low), Some(high)) if origin - low > high - origin => above.next(),
            _ => below.next().or_else(|| above.next()),
        })
    }
}
