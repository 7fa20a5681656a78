//! Merging a partition's small files, so that it stays quick to open.
//!
//! A merged segment appears before its sources go, and readers keep one trial of each id. So a kill at any moment leaves
//! every trial readable, and any number of processes may compact at once.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use foretune_core::Task;

use crate::DataError;
use crate::files::{self, SEGMENT, is_journal, remove};
use crate::schema::Decoder;
use crate::table::{Row, Table};

/// Larger segments are left alone, so that no row is rewritten very often.
const SMALL_BYTES: u64 = 512 << 10;
/// A merge holds at most about so many rows in memory.
const MOST_ROWS: usize = 8192;
/// A run compacts its task's files once there are so many, or once one of them is a journal that nobody writes to.
const CROWDED: usize = 12;
const ABANDONED: Duration = Duration::from_secs(600);

/// How many files held the trials of a dataset before it was compacted, and after.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Compaction {
    pub files_before: usize,
    pub files_after: usize,
}

fn is_abandoned(path: &Path) -> bool {
    fs::metadata(path).and_then(|own| own.modified()).is_ok_and(|at| at.elapsed().is_ok_and(|idle| idle > ABANDONED))
}

fn is_small_segment(path: &Path) -> bool {
    !is_journal(path) && fs::metadata(path).is_ok_and(|own| own.len() < SMALL_BYTES)
}

/// Merges a task's small files and abandoned journals, where that is due. A run calls it as it ends.
pub(crate) fn if_crowded(partition: &Path, task_id: &str) -> Result<(), DataError> {
    let own = files::below(partition)?.into_iter().filter(|path| files::may_hold(path, task_id));
    let own = Vec::from_iter(own.filter(|path| is_small_segment(path) || (is_journal(path) && is_abandoned(path))));
    if own.len() >= CROWDED || own.iter().any(|path| is_journal(path)) { merge(partition, own) } else { Ok(()) }
}

/// Compacts every partition below a folder. It takes live journals too, whose writers then start new ones.
pub(crate) fn all(folder: &Path) -> Result<Compaction, DataError> {
    let (before, mut partitions) = (files::below(folder)?, BTreeMap::<_, BTreeMap<_, Vec<PathBuf>>>::new());
    for path in before.iter().filter(|path| is_journal(path) || is_small_segment(path)) {
        let tasks = partitions.entry(path.parent().unwrap_or(folder)).or_default();
        tasks.entry(files::task_of(path)).or_default().push(path.clone());
    }
    for (partition, tasks) in partitions {
        for (task, paths) in tasks {
            if task.is_none() || paths.len() > 1 || is_journal(&paths[0]) {
                merge(partition, paths)?;
            }
        }
        // A kill leaves the draft of a segment behind.
        let entries = fs::read_dir(partition).into_iter().flatten().flatten();
        let mut drafts =
            entries.filter(|own| own.file_name().as_encoded_bytes().starts_with(b".tmp") && is_abandoned(&own.path()));
        drafts.try_for_each(|draft| remove(&draft.path()))?;
    }
    Ok(Compaction { files_before: before.len(), files_after: files::below(folder)?.len() })
}

/// Rows are copied whole, with any columns that this version does not know.
fn merge(partition: &Path, paths: Vec<PathBuf>) -> Result<(), DataError> {
    let (mut entries, mut sources) = (Vec::new(), Vec::new());
    for path in paths {
        match seal_and_read(path) {
            Ok((sealed, mut own)) => {
                sources.push(sealed);
                entries.append(&mut own);
            }
            // Another process has merged it, or its writer has published it.
            Err(error) if error.is_missing_file() => {}
            Err(error) => return Err(error),
        }
        if entries.len() >= MOST_ROWS {
            replace(partition, take(&mut sources), take(&mut entries))?;
        }
    }
    replace(partition, sources, entries)
}

/// A trial's row, with what orders and groups it.
struct Entry {
    precedence: (std::cmp::Reverse<Option<u64>>, u64),
    id: String,
    task: Arc<Task>,
    row: Row,
}

/// Returns the name that the file has from now on, and its trials.
fn seal_and_read(path: PathBuf) -> Result<(PathBuf, Vec<Entry>), DataError> {
    let sealed = files::seal(path)?;
    let (mut decoder, mut entries) = (Decoder::new(&sealed), Vec::new());
    files::rows(&sealed, usize::MAX, |row| {
        let trial = decoder.advance(row.clone())?.trial()?;
        entries.push(Entry { precedence: trial.precedence(), id: trial.id, task: trial.task, row });
        Ok(())
    })?;
    Ok((sealed, entries))
}

/// Writes a segment for each task, with the oldest entry of each id, and only then removes the sources.
fn replace(partition: &Path, sources: Vec<PathBuf>, mut entries: Vec<Entry>) -> Result<(), DataError> {
    entries.sort_by(|a, b| (a.precedence, &a.id).cmp(&(b.precedence, &b.id)));
    let (mut ids, mut by_task) = (HashSet::new(), BTreeMap::<_, Vec<Row>>::new());
    for Entry { id, task, row, .. } in entries {
        if ids.insert(id) {
            by_task.entry(task).or_default().push(row);
        }
    }
    for (task, rows) in by_task {
        Table::from_iter(rows).write_parquet(&files::new_path(partition, &task.id(), SEGMENT))?;
    }
    sources.iter().try_for_each(|path| remove(path))
}
