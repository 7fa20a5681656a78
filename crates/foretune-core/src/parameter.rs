//! A tunable parameter.

use serde::Serialize;

use crate::Value;

/// The limit on a parameter's values. A configuration stores each value's position in 16 bits.
pub const MAX_PARAMETER_VALUES: usize = u16::MAX as usize;

/// A parameter and the values that it can take. Numbers are listed in ascending order.
#[derive(Clone, Debug, Serialize)]
pub struct Parameter {
    pub name: String,
    /// A description for the user.
    pub about: String,
    pub values: Vec<Value>,
    /// The position of the default among the values.
    #[serde(skip)]
    pub(crate) default: usize,
    /// A condition over earlier parameters. Where it does not hold, this parameter is inactive and has no effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_when: Option<String>,
    #[serde(skip)]
    pub(crate) is_selector: bool,
}

impl Parameter {
    /// Creates a parameter whose default is its first value. It panics with no values, or more than
    /// [`MAX_PARAMETER_VALUES`].
    pub fn new<V: Into<Value>>(name: &str, about: &str, values: impl IntoIterator<Item = V>) -> Self {
        let values: Vec<Value> = values.into_iter().map(Into::into).collect();
        assert!((1..=MAX_PARAMETER_VALUES).contains(&values.len()), "`{name}` has {} values", values.len());
        Self {
            name: name.to_owned(),
            about: about.to_owned(),
            values,
            default: 0,
            active_when: None,
            is_selector: false,
        }
    }

    /// Makes the last value that does not exceed `preferred` the default.
    pub fn with_default_at_most(mut self, preferred: usize) -> Self {
        self.default = self.values.iter().rposition(|value| *value <= preferred.into()).unwrap_or(0);
        self
    }

    /// Makes the value at this position the default. It panics if there is none.
    pub fn with_default_position(mut self, position: usize) -> Self {
        assert!(position < self.values.len(), "`{}` has no value at {position}", self.name);
        self.default = position;
        self
    }

    /// Marks a parameter that switches whole groups of later ones on and off.
    ///
    /// Selectors must come before all other parameters. They are drawn first, and then each group on its own, which is
    /// far quicker than drawing all at once.
    pub fn selector(mut self) -> Self {
        self.is_selector = true;
        self
    }

    /// Creates a parameter from values in any order, without duplicates. `default` must be among them.
    pub fn sorted(name: &str, mut values: Vec<Value>, default: &Value) -> Self {
        values.sort();
        values.dedup();
        Self { default: values.partition_point(|value| value < default), ..Self::new(name, "", values) }
    }

    /// Makes the parameter active only where the condition holds.
    pub fn when(mut self, condition: impl Into<String>) -> Self {
        self.active_when = Some(condition.into());
        self
    }

    /// Whether the values are ordinal, which numbers are, as opposed to categorical.
    pub fn is_ordered(&self) -> bool {
        // Values of mixed kinds are sorted with the numbers together, so the two ends tell whether all are numbers.
        [self.values.first(), self.values.last()].into_iter().flatten().all(|value| value.number().is_some())
    }

    pub fn default_value(&self) -> &Value {
        &self.values[self.default]
    }
}
