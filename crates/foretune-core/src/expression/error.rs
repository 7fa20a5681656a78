//! Errors in parsing and evaluating an expression.

/// An error message quotes at most this many characters of the expression.
const MAX_QUOTED_CHARS: usize = 200;

#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
#[error("in `{text}`{}: {cause}", .position.map_or(String::new(), |position| format!(", at character {position}")))]
pub struct ExpressionError {
    pub text: String,
    /// The character, counted from 1, at which parsing failed. An error in evaluation has none.
    pub position: Option<usize>,
    pub cause: Cause,
}

impl ExpressionError {
    pub(crate) fn unknown_name(&self) -> Option<&str> {
        if let Cause::UnknownName { name, .. } = &self.cause { Some(name) } else { None }
    }
}

#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
pub enum Cause {
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("`{name}` is not known{}", .nearest.as_ref().map_or(String::new(), |name| format!("; did you mean `{name}`?")))]
    UnknownName { name: String, nearest: Option<String> },
    #[error("it is nested too deeply")]
    TooDeep,
    #[error("it would take too long to evaluate")]
    TooCostly,
    #[error("a number is too large for 64 bits")]
    Overflow,
    #[error("it divides by zero, or takes an element or a logarithm that does not exist")]
    Undefined,
    #[error("it needs {0} where it has something else")]
    Type(&'static str),
    #[error("a size that is a range may stand only in arithmetic, comparisons, min, max and rounding")]
    NotInC,
}

impl ExpressionError {
    /// `offset` is in bytes.
    pub(super) fn new(text: &str, offset: Option<usize>, cause: Cause) -> Self {
        let position = offset.map(|offset| text[..offset].chars().count() + 1);
        let mut quoted: String = text.chars().take(MAX_QUOTED_CHARS).collect();
        if quoted.len() < text.len() {
            quoted += "...";
        }
        Self { text: quoted, position, cause }
    }
}
