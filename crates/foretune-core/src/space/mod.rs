//! A space of configurations: parameters, the conditions under which they matter, and constraints.
//!
//! A parameter that has no effect is pinned to its default, so that each program has exactly one [`Config`].

mod sample;
#[cfg(test)]
mod tests;
mod walk;

use serde::Serialize;

use crate::{Condition, ConditionError, Settings, Value, nearest_name};

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum SpaceError {
    #[error(transparent)]
    Condition(#[from] ConditionError),
    #[error("there is no parameter `{name}`; {hint}")]
    UnknownParameter { name: String, hint: String },
    #[error("`{name}` cannot be {value} here; its values are {allowed}")]
    UnknownValue { name: String, value: String, allowed: String },
    #[error("`{name}` has an effect only when `{condition}`")]
    Inactive { name: String, condition: String },
    #[error("the configuration breaks the constraint `{constraint}`: {reason}")]
    Broken { constraint: String, reason: String },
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
        assert!((1..=usize::from(u16::MAX)).contains(&values.len()), "`{name}` has {} values", values.len());
        Self { name: name.to_owned(), about: about.to_owned(), values, default: 0, active_when: None }
    }

    /// Makes the last value that does not exceed `wanted` the default.
    pub fn preferring(mut self, wanted: usize) -> Self {
        self.default = self.values.iter().rposition(|value| *value <= wanted.into()).unwrap_or(0);
        self
    }

    pub fn when(mut self, condition: impl Into<String>) -> Self {
        self.active_when = Some(condition.into());
        self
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
    condition: Condition,
}

/// A valid point of one [`Space`]: for each parameter, the position of its value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Config(Vec<u16>);

impl Config {
    pub fn positions(&self) -> &[u16] {
        &self.0
    }

    /// How many parameters differ.
    pub fn distance(&self, other: &Self) -> usize {
        self.0.iter().zip(&other.0).filter(|(a, b)| a != b).count()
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
    activations: Vec<Option<Condition>>,
    /// Each constraint stands at the last parameter that it names, where it can first be decided.
    constraints: Vec<Vec<Constraint>>,
}

impl Space {
    /// A space has at least one parameter.
    pub fn new(parameters: Vec<Parameter>, rules: Vec<Rule>) -> Result<Self, SpaceError> {
        assert!(!parameters.is_empty(), "a space needs a parameter");
        let names: Vec<&str> = parameters.iter().map(|parameter| parameter.name.as_str()).collect();
        let activation = |(depth, parameter): (usize, &Parameter)| {
            parameter.active_when.as_ref().map(|text| Condition::parse(text, &names[..depth])).transpose()
        };
        let activations = parameters.iter().enumerate().map(activation).collect::<Result<_, _>>()?;
        let mut constraints = vec![Vec::new(); parameters.len()];
        for rule in rules {
            let condition = Condition::parse(&rule.condition, &names)?;
            constraints[condition.last_parameter()].push(Constraint { rule, condition });
        }
        Ok(Self { parameters, activations, constraints })
    }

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

    /// Every parameter at its default, if that is legal.
    pub fn default_config(&self) -> Option<Config> {
        let positions: Vec<u16> = self.parameters.iter().map(|parameter| parameter.default as u16).collect();
        self.first_broken(&positions).is_none().then_some(Config(positions))
    }

    pub fn settings(&self, config: &Config) -> Settings {
        (0..self.parameters.len())
            .filter(|&depth| self.is_active(depth, &config.0))
            .map(|depth| (self.parameters[depth].name.as_str(), self.value(depth, &config.0).clone()))
            .collect()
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
            let values = &self.parameters[depth].values;
            let position = values.iter().position(|known| known == value).ok_or_else(|| SpaceError::UnknownValue {
                name: name.to_owned(),
                value: if let Value::Word(word) = value { format!("{word:?}") } else { value.to_string() },
                allowed: values.iter().map(Value::to_string).collect::<Vec<_>>().join(", "),
            })?;
            given[depth] = Some(position as u16);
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
            (None, None) => return Ok(Config(literal)),
        };
        // A knob that was named must have its effect. Only one at its default may lose it, as that changes nothing.
        let matters = |depth: usize| self.is_active(depth, &literal) || literal[depth] != wanted(depth);
        let required: Vec<usize> = (0..given.len()).filter(|&depth| given[depth].is_some() && matters(depth)).collect();
        let choices = |depth: usize| given[depth].map_or_else(|| self.nearest_first(depth, wanted(depth)), |p| vec![p]);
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

    fn all_positions(&self, depth: usize) -> Vec<u16> {
        (0..self.parameters[depth].values.len() as u16).collect()
    }

    fn nearest_first(&self, depth: usize, origin: u16) -> Vec<u16> {
        let mut positions = self.all_positions(depth);
        positions.sort_by_key(|position| position.abs_diff(origin));
        positions
    }
}
