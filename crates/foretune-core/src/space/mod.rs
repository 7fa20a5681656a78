//! A space of configurations: parameters, the conditions under which they are active, and constraints.
//!
//! An inactive parameter is pinned to its default, so that each program has exactly one [`Config`].
//!
//! In this module an *index* is a parameter's place in the space, and a *position* is a value's place in its parameter.
//! A *component* is a set of parameters that no condition connects to any other. Components are independent, so they
//! are sampled, searched and counted one at a time.

mod backtrack;
mod build;
mod count;
mod error;
mod moves;
mod nearest;
mod resolve;
mod sample;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::Serialize;

pub use self::error::SpaceError;
pub use self::moves::Move;
use crate::{Constants, Expression, Parameter, Settings, Value};

/// A constraint as it is written, with the reason that the user is shown.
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

/// A valid point of one [`Space`]. It holds the position of each parameter's value.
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
/// A space may have millions of points, so it is sampled and searched rather than listed. A point is a [`Config`],
/// which [`Self::settings`] and [`Self::resolve`] turn into [`Settings`] by name and back.
#[derive(Clone, Debug)]
pub struct Space {
    parameters: Vec<Parameter>,
    /// The parameters' names, which all settings share.
    names: Vec<Arc<str>>,
    /// Each parameter's `active_when`, parsed.
    activations: Vec<Option<Expression>>,
    /// Each constraint is filed under the last parameter that it names, where a search can first evaluate it.
    constraints: Vec<Vec<Constraint>>,
    constants: Constants,
    /// If the space was made from recorded rows, these are its only valid points, in sorted order.
    rows: Option<Arc<[Config]>>,
    /// For each parameter, the positions that its unary constraints allow.
    domains: Vec<Vec<u16>>,
    /// The indices of the parameters in each component.
    components: Vec<Vec<usize>>,
    /// The sets of parameters that are independent once the selectors have values. Those of the selectors come first.
    groups: Vec<Vec<usize>>,
    /// The indices of all parameters, which a search over the whole space borrows.
    all_indices: Vec<usize>,
}

impl Space {
    /// The parameters, in the order of a configuration's positions.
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

    /// The first constraint that the parameters' defaults violate.
    pub fn violated_by_default(&self) -> Option<&Rule> {
        self.first_violated(&self.defaults()).map(|constraint| &constraint.rule)
    }

    /// A configuration by name, without the parameters that have no effect on it.
    pub fn settings(&self, config: &Config) -> Settings {
        let active = (0..self.names.len()).filter(|&index| self.is_active(index, &config.0));
        let mut pairs = Vec::with_capacity(self.names.len());
        pairs.extend(active.map(|index| (self.names[index].clone(), self.value(index, &config.0).clone())));
        Settings(pairs)
    }

    fn default_position(&self, index: usize) -> u16 {
        self.parameters[index].default as u16
    }

    fn defaults(&self) -> Vec<u16> {
        (0..self.parameters.len()).map(|index| self.default_position(index)).collect()
    }

    /// Whether some recorded row begins with these positions. It is true in a space that is not recorded.
    fn is_recorded(&self, prefix: &[u16]) -> bool {
        let has_prefix = |rows: &Arc<[Config]>| {
            rows.get(rows.partition_point(|row| row.0[..] < *prefix)).is_some_and(|row| row.0.starts_with(prefix))
        };
        self.rows.as_ref().is_none_or(has_prefix)
    }

    /// Whether the value at `index` is consistent with the values before it. Later positions are not read.
    fn is_consistent_at(&self, index: usize, positions: &[u16]) -> bool {
        self.violated_at(index, positions).is_none() && self.is_recorded(&positions[..=index])
    }

    fn value(&self, index: usize, positions: &[u16]) -> &Value {
        &self.parameters[index].values[usize::from(positions[index])]
    }

    /// Whether the parameter at `index` has an effect. Only earlier positions are read.
    fn is_active(&self, index: usize, positions: &[u16]) -> bool {
        self.activations[index].as_ref().is_none_or(|condition| condition.holds(&|other| self.value(other, positions)))
    }

    /// The first violated constraint among those filed under `index`. Later positions are not read.
    fn violated_at(&self, index: usize, positions: &[u16]) -> Option<&Constraint> {
        self.constraints[index]
            .iter()
            .find(|constraint| !constraint.condition.holds(&|other| self.value(other, positions)))
    }

    fn first_violated(&self, positions: &[u16]) -> Option<&Constraint> {
        (0..positions.len()).find_map(|index| self.violated_at(index, positions))
    }
}
