//! Named quantities that describe a candidate or a sparsity pattern to the cost model.

use std::sync::Arc;

use crate::{Config, Settings};

/// A feature vector with names. Many vectors share one list of names, and NaN marks a missing value.
#[derive(Clone, Debug, Default)]
pub struct Features {
    names: Arc<[String]>,
    values: Vec<f32>,
}

impl Features {
    /// The name of the analytical estimate of the natural log of a candidate's time over the control's.
    pub const ESTIMATE: &str = "log_estimate";
    /// The name of the analytical estimate of the natural log of the control's time in milliseconds.
    pub const CONTROL_ESTIMATE: &str = "task_log_control_ms";
    /// The name of the natural log of the time in milliseconds that is estimated from compiled GPU code.
    pub const CODE_ESTIMATE: &str = "bound_log_time_ms";
    /// The name of the natural log of the milliseconds that a GPU takes just to issue that code's instructions.
    pub const CODE_ISSUE_TIME: &str = "log_issue_ms";
    /// The prefix of those features of compiled code that come from the estimate of its time, and not from its counts.
    pub const OF_CODE_ESTIMATE: &str = "bound_";
    /// The prefix of those that describe the GPU.
    pub const OF_GPU: &str = "gpu_";
    /// The prefix of features that describe a task's sizes, and so are the same for all its candidates.
    pub const OF_TASK: &str = "task_";
    /// The prefix of features that describe a task's expression, and so are the same for all its candidates.
    pub const OF_EXPRESSION: &str = "expression_";
    /// The prefix of features that restate a loop nest's parameters without the names of the expression's indices.
    pub const OF_ROLE: &str = "role_";

    pub fn new(names: Arc<[String]>, values: Vec<f32>) -> Self {
        assert_eq!(names.len(), values.len(), "each feature needs a name");
        Self { names, values }
    }

    /// The names and values of the features that are not missing.
    pub fn iter(&self) -> impl Iterator<Item = (&str, f32)> {
        self.names.iter().map(String::as_str).zip(self.values.iter().copied()).filter(|(_, value)| value.is_finite())
    }

    /// All the names, including those of missing values.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    /// The named value, unless it is missing.
    pub fn get(&self, name: &str) -> Option<f32> {
        let position = self.names().position(|known| known == name)?;
        Some(self.values[position]).filter(|value| value.is_finite())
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

    /// Like [`Self::features`], for a caller that already has the configuration's settings, which are costly to derive.
    fn features_with(&self, config: &Config, _settings: &Settings) -> Features {
        self.features(config)
    }
}
