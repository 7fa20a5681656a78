//! Mistakes in a user's files, and where they are.

use std::fmt;
use std::path::{Path, PathBuf};

use foretune_core::nearest_name;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{}: {message}", path.display(), place.map_or(String::new(), |[line, column]| format!(":{line}:{column}")))]
pub struct KernelError {
    pub path: PathBuf,
    /// The line and the column, from 1.
    pub place: Option<[usize; 2]>,
    pub message: String,
}

impl KernelError {
    pub(crate) fn new(path: &Path, message: impl fmt::Display) -> Self {
        Self { path: path.to_owned(), place: None, message: message.to_string() }
    }

    pub(crate) fn at(self, text: &str, offset: usize) -> Self {
        let before = text.get(..offset).unwrap_or(text);
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count();
        Self { place: Some([before.matches('\n').count() + 1, column + 1]), ..self }
    }
}

pub(crate) fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest_name(typed, known).map_or(String::new(), |nearest| format!("; did you mean `{nearest}`?"))
}
