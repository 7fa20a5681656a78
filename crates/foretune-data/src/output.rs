//! Keeping an output from replacing a file of another kind.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::DataError;
use crate::export::{OWN_COLUMNS, PARAMETER_PREFIX, TABLE_FORMATS, has_extension};
use crate::import::{column_names, is_result_column};

/// Every kind of output but a table is known by so many of its first bytes.
const OPENING_BYTES: u64 = 4096;
pub(crate) const PREDICTED_TIME: &str = "predicted_time_ms";
const PREDICTED_RATIO: &str = "predicted_ratio";

/// Fails if the path holds anything but an earlier output of the same kind. `is_same_kind` is given the file's first
/// bytes, and `kind` describes the output, as in "a Foretune model". An empty file has nothing to lose.
pub fn ensure_replaceable(
    path: &Path,
    kind: &'static str,
    is_same_kind: impl FnOnce(&[u8]) -> bool,
) -> Result<(), DataError> {
    // Opening a pipe would wait for its writer.
    if path.exists() && !path.is_file() {
        let cause = if path.is_dir() {
            io::ErrorKind::IsADirectory.into()
        } else {
            io::Error::other("it is not a regular file")
        };
        return Err(DataError::writing(path)(cause));
    }
    let mut opening = Vec::new();
    match File::open(path).and_then(|file| file.take(OPENING_BYTES).read_to_end(&mut opening)) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(DataError::writing(path)(cause)),
        _ if opening.is_empty() || is_same_kind(&opening) => Ok(()),
        _ => Err(DataError::OtherKind { path: path.to_owned(), kind }),
    }
}

/// The tables that Foretune writes. Each is known by its columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableKind {
    /// A dataset's trials, from [`export`](crate::export).
    Trials,
    /// Configurations with their predicted times.
    Predictions,
    /// Trials with their measured and predicted times.
    Evaluation,
}

impl TableKind {
    /// Fails if the path's extension names no format, or if it holds anything but an earlier table of this kind.
    pub fn ensure_replaceable(self, path: &Path) -> Result<(), DataError> {
        if !TABLE_FORMATS.iter().any(|extension| has_extension(path, extension)) {
            return Err(DataError::UnknownFormat(path.to_owned()));
        }
        let kind = match self {
            Self::Trials => "a table from `foretune data export`",
            Self::Predictions => "a table from `foretune predict`",
            Self::Evaluation => "a table from `foretune evaluate`",
        };
        ensure_replaceable(path, kind, |_| column_names(path).is_ok_and(|columns| self.matches(&columns)))
    }

    fn matches(self, columns: &[String]) -> bool {
        let has = |name: &str| columns.iter().any(|column| column == name);
        let has_parameters = columns.iter().any(|column| column.starts_with(PARAMETER_PREFIX));
        match self {
            // A dataset's own segments have no column for each parameter.
            Self::Trials => OWN_COLUMNS.into_iter().all(has) && has_parameters,
            Self::Evaluation => has(PREDICTED_TIME) && has(PREDICTED_RATIO) && has_parameters,
            // Predictions to which someone has added a column are that person's table.
            Self::Predictions => {
                columns.last().is_some_and(|column| column.ends_with(PREDICTED_TIME))
                    && columns.iter().all(|column| column.ends_with(PREDICTED_TIME) || !is_result_column(column))
            }
        }
    }
}
