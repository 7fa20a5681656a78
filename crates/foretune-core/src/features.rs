//! Named quantities that describe a candidate or a pattern to the model.

use std::sync::Arc;

use crate::{Config, Settings};

/// Values by name. Many rows share one list of names, and NaN marks a value that a row lacks.
#[derive(Clone, Debug, Default)]
pub struct Features {
    names: Arc<[String]>,
    values: Vec<f32>,
}

impl Features {
    /// The natural log of a candidate's time over the control's, as far as counting alone can tell.
    pub const ESTIMATE: &str = "log_estimate";
    /// The natural log of the control's time in milliseconds, as far as counting alone can tell.
    pub const CONTROL_ESTIMATE: &str = "task_log_control_ms";
    /// The prefix of features that describe a task's sizes, and so are the same for all its candidates.
    pub const OF_TASK: &str = "task_";
    /// The prefix of features that describe its expression, which are the same for all of them too.
    pub const OF_EXPRESSION: &str = "expression_";
    /// The prefix of features that restate a configuration whose parameters are named after one expression's indices.
    pub const OF_ROLE: &str = "role_";

    pub fn new(names: Arc<[String]>, values: Vec<f32>) -> Self {
        assert_eq!(names.len(), values.len(), "each feature needs a name");
        Self { names, values }
    }

    /// The values that are present.
    pub fn iter(&self) -> impl Iterator<Item = (&str, f32)> {
        self.names.iter().map(String::as_str).zip(self.values.iter().copied()).filter(|(_, value)| value.is_finite())
    }

    /// All the names, those of absent values too.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    pub fn get(&self, name: &str) -> Option<f32> {
        self.names().position(|known| known == name).map(|place| self.values[place]).filter(|value| value.is_finite())
    }
}

impl PartialEq for Features {
    fn eq(&self, other: &Self) -> bool {
        self.iter().count() == other.iter().count() && self.iter().all(|(name, value)| other.get(name) == Some(value))
    }
}

impl<Name: Into<String>> FromIterator<(Name, f32)> for Features {
    fn from_iter<I: IntoIterator<Item = (Name, f32)>>(pairs: I) -> Self {
        let (names, values): (Vec<String>, _) = pairs.into_iter().map(|(name, value)| (name.into(), value)).unzip();
        Self { names: names.into(), values }
    }
}

/// Gives the analytical features of a task's configurations.
pub trait Featurizer {
    fn features(&self, config: &Config) -> Features;

    /// The same, for a caller that has the configuration's settings already. Working them out again is not cheap.
    fn features_with(&self, config: &Config, _settings: &Settings) -> Features {
        self.features(config)
    }
}
