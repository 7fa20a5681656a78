//! A space of configurations: parameters, the conditions under which they matter, and constraints.
//!
//! A parameter that has no effect is pinned to its default, so that each program has exactly one [`Config`].
//!
//! A *depth* is a parameter's place in the space, and a *position* is a value's place in its parameter.

mod build;
mod count;
mod moves;
mod resolve;
mod sample;
#[cfg(test)]
mod tests;
mod walk;

use std::sync::Arc;

use serde::Serialize;

pub use self::build::MOST_VALUES;
pub use self::moves::Move;
use crate::{Constants, Expression, ExpressionError, Settings, Value};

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

/// A rule of a space, parsed.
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
    /// Whether `valid` was counted. Otherwise it is an estimate from random samples.
    pub exact: bool,
}

/// The configurations that a kernel can be built in: parameters with their values, and constraints among them.
///
/// A space may have millions of points, so it is sampled and walked rather than listed. A point is a [`Config`], which
/// [`Self::settings`] and [`Self::resolve`] turn into [`Settings`] by name and back.
#[derive(Clone, Debug)]
pub struct Space {
    parameters: Vec<Parameter>,
    /// The parameters' names, which all settings share.
    names: Vec<Arc<str>>,
    /// Each parameter's `active_when`, parsed.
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
    /// All the parameters as one part, for a walk to borrow.
    every_depth: Vec<usize>,
}

impl Space {
    /// The parameters, in the order of a configuration's positions. A *knob* is an index into them.
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// The conditions that every valid configuration meets.
    pub fn constraints(&self) -> impl Iterator<Item = &Constraint> {
        self.constraints.iter().flatten()
    }

    /// The number of combinations of the parameters' values, valid or not.
    pub fn points(&self) -> u128 {
        self.parameters.iter().fold(1, |product, parameter| product.saturating_mul(parameter.values.len() as u128))
    }

    /// The names besides the parameters that constraints may use, such as a kernel's sizes.
    pub fn constants(&self) -> &Constants {
        &self.constants
    }

    /// The first constraint that the parameters' own defaults break.
    pub fn broken_by_default(&self) -> Option<&Rule> {
        self.first_broken(&self.defaults()).map(|constraint| &constraint.rule)
    }

    /// A configuration by name, without the parameters that have no effect on it.
    pub fn settings(&self, config: &Config) -> Settings {
        let active = (0..self.names.len()).filter(|&depth| self.is_active(depth, &config.0));
        let mut pairs = Vec::with_capacity(self.names.len());
        pairs.extend(active.map(|depth| (self.names[depth].clone(), self.value(depth, &config.0).clone())));
        Settings(pairs)
    }

    fn default_position(&self, depth: usize) -> u16 {
        self.parameters[depth].default as u16
    }

    fn defaults(&self) -> Vec<u16> {
        (0..self.parameters.len()).map(|depth| self.default_position(depth)).collect()
    }

    /// Whether some recorded row begins with these positions. It is true in a space that is not recorded.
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
}
