//! From settings by name to a configuration, or to the reason why the space has none with them.

use super::{Config, Constraint, Parameter, Space, SpaceError};
use crate::{Settings, Value, nearest_name};

impl Space {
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
        let wanted = |depth: usize| given[depth].unwrap_or(self.default_position(depth));
        // The settings taken at their word, with defaults for the rest.
        let mut literal = Vec::new();
        for depth in 0..given.len() {
            literal.push(if self.is_active(depth, &literal) { wanted(depth) } else { self.default_position(depth) });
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

    pub(super) fn depth_of(&self, name: &str) -> Result<usize, SpaceError> {
        let names = || self.parameters.iter().map(|parameter| parameter.name.as_str());
        names().position(|known| known == name).ok_or_else(|| SpaceError::UnknownParameter {
            name: name.to_owned(),
            hint: match nearest_name(name, names()) {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None => format!("the parameters are {}", names().collect::<Vec<_>>().join(", ")),
            },
        })
    }

    /// It takes 0 and 1 for booleans, as files that know none write them so.
    pub(super) fn position_of(&self, depth: usize, value: &Value) -> Result<u16, SpaceError> {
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
}
