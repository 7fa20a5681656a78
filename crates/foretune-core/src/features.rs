//! Named quantities that describe a candidate or a pattern to the model.

use std::sync::Arc;

use crate::Config;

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

    pub fn new(names: Arc<[String]>, values: Vec<f32>) -> Self {
        assert_eq!(names.len(), values.len(), "each feature needs a name");
        Self { names, values }
    }

    /// The values that are present.
    pub fn iter(&self) -> impl Iterator<Item = (&str, f32)> {
        self.names.iter().map(String::as_str).zip(self.values.iter().copied()).filter(|(_, value)| value.is_finite())
    }

    pub fn get(&self, name: &str) -> Option<f32> {
        self.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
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
}
