//! A writer's journal: one line of JSON for each trial, on disk before the next is measured.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use foretune_core::Trial;

use crate::files::{self, JOURNAL, SEGMENT};
use crate::lease::Lease;
use crate::schema::trial_row;
use crate::table::{Row, Table};
use crate::{DataError, compact, is_gone};

/// Appends the trials of one task. A journal that is never closed stays readable as it is.
pub struct Writer {
    partition: PathBuf,
    task_id: String,
    journal: Option<Journal>,
}

struct Journal {
    path: PathBuf,
    file: File,
    lease: Lease,
}

impl Journal {
    fn create(partition: &Path, task_id: &str) -> Result<Self, DataError> {
        let path = files::new_path(partition, task_id, JOURNAL);
        let lease = Lease::take(&path).map_err(DataError::storing(&path))?;
        let file = File::options().append(true).create_new(true).open(&path).map_err(DataError::storing(&path))?;
        File::open(partition).and_then(|folder| folder.sync_all()).map_err(DataError::storing(&path))?;
        Ok(Self { path, file, lease })
    }

    /// Fails with a missing file if compaction has taken the journal, perhaps without this line.
    fn append(&mut self, line: &str) -> io::Result<()> {
        self.file.write_all(line.as_bytes())?;
        self.file.sync_data()?;
        self.lease.confirm_line()?;
        // A release that knows no leases takes a journal by renaming it.
        fs::metadata(&self.path).map(drop)
    }
}

impl Writer {
    pub(crate) fn new(partition: PathBuf, task_id: String) -> Self {
        Self { partition, task_id, journal: None }
    }

    /// Once this has returned, the trial is on disk and no compaction can lose it.
    pub fn append(&mut self, trial: &Trial) -> Result<(), DataError> {
        let line = serde_json::to_string(&trial_row(trial)).expect("a row has text keys") + "\n";
        loop {
            // After a failure the journal may end in a torn line, and nothing must follow that.
            let mut journal =
                self.journal.take().map_or_else(|| Journal::create(&self.partition, &self.task_id), Ok)?;
            match journal.append(&line) {
                Ok(()) => {
                    self.journal = Some(journal);
                    return Ok(());
                }
                Err(cause) if is_gone(&cause) => {}
                Err(cause) => return Err(DataError::storing(&journal.path)(cause)),
            }
        }
    }

    /// Writes trials straight to a segment.
    pub(crate) fn publish(self, trials: &[&Trial]) -> Result<(), DataError> {
        let table: Table = trials.iter().map(|trial| trial_row(trial)).collect();
        table.write_parquet(&files::new_path(&self.partition, &self.task_id, SEGMENT))
    }

    /// Turns the journal into a segment. The segment appears first, so the trials are never out of a reader's sight.
    pub fn close(self) -> Result<(), DataError> {
        let Some(Journal { path, file, .. }) = self.journal else { return Ok(()) };
        // An NFS client would keep a file that it has open under a hidden name.
        drop(file);
        compact::merge(&self.partition, vec![path])?.into_iter().try_for_each(Err)?;
        compact::if_crowded(&self.partition, &self.task_id)
    }
}

/// The last line may be torn, by a crash or because it is being written. It was never reported, and is passed over.
pub(crate) fn read(path: &Path) -> Result<Vec<Row>, DataError> {
    let bytes = fs::read(path).map_err(DataError::reading(path))?;
    let mut lines = bytes.split_inclusive(|byte| *byte == b'\n').peekable();
    // A block that never reached the disk reads as zeros.
    let is_torn = |line: &[u8]| !line.ends_with(b"\n") || line.contains(&0);
    let mut rows = Vec::new();
    while let Some(line) = lines.next() {
        match serde_json::from_slice(line) {
            Ok(row) => rows.push(row),
            Err(_) if lines.peek().is_none() && is_torn(line) => {}
            Err(_) => return Err(DataError::damaged(path, format!("line {} is not a record", rows.len() + 1))),
        }
    }
    Ok(rows)
}
