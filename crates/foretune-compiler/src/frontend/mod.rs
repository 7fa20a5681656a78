//! The front end of the `.ft` language, which has declarations and statements in index notation.
//!
//! `parse` and `expression_syntax` turn text into a syntax tree. `check` turns that into a [`Kernel`], with `sizes` for
//! `size` lines, `scope` for names, and `statement` for each statement. There `extents` infers the indices' extents,
//! `implicit_sum` refuses ambiguous sums, and `patterns` decides which loops visit only stored entries.

mod arithmetic;
mod check;
mod error;
mod expression_syntax;
mod extents;
mod implicit_sum;
mod parse;
mod patterns;
mod scope;
mod sizes;
mod statement;
#[cfg(test)]
mod tests;

pub use self::error::LanguageError;
use crate::compute::Kernel;

impl Kernel {
    /// Parses and checks the text of a `.ft` file. `path` is used only in error messages.
    pub fn parse(path: &str, text: &str) -> Result<Self, LanguageError> {
        parse::parse(text).and_then(check::check).map_err(|error| LanguageError::new(path, text, error))
    }
}
