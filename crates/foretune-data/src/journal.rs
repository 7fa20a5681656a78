//! A writer's journal: one line of JSON for each trial, on disk before the next is measured.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use foretune_core::Trial;

use crate::DataError;
use crate::schema::trial_row;
use crate::table::{Row, Table};

pub(crate) const JOURNAL: &str = "journal";
pub(crate) const SEGMENT: &str = "parquet";

/// Appends the trials of one task. A journal that is never closed stays readable as it is.
pub struct Writer {
    path: PathBuf,
    file: Option<File>,
}

impl Writer {
    /// No other writer may have this path.
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, file: None }
    }

    pub fn append(&mut self, trial: &Trial) -> Result<(), DataError> {
        let mut append = || {
            let file = match &mut self.file {
                Some(file) => file,
                none => {
                    let file = File::options().append(true).create_new(true).open(&self.path)?;
                    self.path.parent().map(|folder| File::open(folder)?.sync_all()).transpose()?;
                    none.insert(file)
                }
            };
            file.write_all((serde_json::to_string(&trial_row(trial))? + "\n").as_bytes())?;
            file.sync_data()
        };
        append().map_err(DataError::writing(&self.path))
    }

    /// Writes trials straight to a segment.
    pub(crate) fn publish(self, trials: &[&Trial]) -> Result<(), DataError> {
        trials.iter().map(|trial| trial_row(trial)).collect::<Table>().write_parquet(&self.path.with_extension(SEGMENT))
    }

    /// Turns the journal into a segment. The segment appears first, so the trials are never out of a reader's sight.
    pub fn close(self) -> Result<(), DataError> {
        if self.file.is_none() {
            return Ok(());
        }
        read(&self.path)?.into_iter().collect::<Table>().write_parquet(&self.path.with_extension(SEGMENT))?;
        fs::remove_file(&self.path).map_err(DataError::writing(&self.path))
    }
}

/// The last line may be torn, by a crash or because it is being written. It was never reported, and is passed over.
pub(crate) fn read(path: &Path) -> Result<Vec<Row>, DataError> {
    let bytes = fs::read(path).map_err(DataError::reading(path))?;
    let mut lines = bytes.split_inclusive(|byte| *byte == b'\n').peekable();
    let mut rows = Vec::new();
    while let Some(line) = lines.next() {
        match serde_json::from_slice(line) {
            Ok(row) => rows.push(row),
            Err(_) if lines.peek().is_none() => {}
            Err(_) => return Err(DataError::damaged(path, format!("line {} is not a record", rows.len() + 1))),
        }
    }
    Ok(rows)
}
