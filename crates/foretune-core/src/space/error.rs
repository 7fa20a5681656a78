//! Why a space cannot be built, or has no configuration with the given settings.

use crate::{ExpressionError, MAX_PARAMETER_VALUES};

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum SpaceError {
    #[error(transparent)]
    Expression(#[from] ExpressionError),
    #[error("no valid configuration was found once the constraint `{constraint}` is added{}", because(.reason))]
    Empty { constraint: String, reason: String },
    #[error(
        "the records do not all have the same parameters; --ignore leaves out a column that only some of them fill"
    )]
    InconsistentRows,
    #[error("`{0}` has more than {MAX_PARAMETER_VALUES} values")]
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
    Violated { constraint: String, reason: String },
}

impl SpaceError {
    /// The name that was used as a parameter's, and is none.
    pub fn unknown_name(&self) -> Option<&str> {
        match self {
            Self::UnknownParameter { name, .. } => Some(name),
            Self::Expression(error) => error.unknown_name(),
            _ => None,
        }
    }
}

fn because(reason: &str) -> String {
    if reason.is_empty() { String::new() } else { format!(": {reason}") }
}
