//! Merging a partition's small files, so that it stays quick to open.
//!
//! A merged segment appears before its sources go, and readers keep one trial of each id. So a kill at any moment leaves
//! every trial readable, and any number of processes may compact at once. Segments never change and no name is used
//! twice, so a cached segment is as good as a fresh one. A journal does change, and goes only if its `lease` allows.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use foretune_core::{Precedence, Task};

use crate::files::{self, SEGMENT, is_journal, remove};
use crate::reader::trials_in;
use crate::schema::Decoder;
use crate::table::{Row, Table};
use crate::{DataError, lease};

/// Larger segments are left alone, so that no row is rewritten very often.
const SMALL_BYTES: u64 = 512 << 10;
/// A merge holds at most about so many rows in memory.
const MOST_ROWS: usize = 8192;
/// A run compacts its task's files once there are so many, or once one of them is an idle journal.
const CROWDED: usize = 12;
/// This only saves work: it is safe to merge a journal whose writer is alive.
const IDLE_JOURNAL: Duration = Duration::from_secs(600);
/// A segment is written in seconds. The margin is for file systems on which each client's clock dates its files.
const ABANDONED_DRAFT: Duration = Duration::from_secs(7 * 24 * 3600);

/// How many files held the trials of a dataset before it was compacted, and after.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Compaction {
    pub files_before: usize,
    pub files_after: usize,
}

/// How long ago a file was last written. The present is the date of a new file beside it, because a file server's clock
/// need not agree with this machine's.
fn idle_time(path: &Path) -> Option<Duration> {
    let now = tempfile::tempfile_in(path.parent()?).ok()?.metadata().ok()?.modified().ok()?;
    now.duration_since(fs::metadata(path).ok()?.modified().ok()?).ok()
}

fn is_small_segment(path: &Path) -> bool {
    !is_journal(path) && fs::metadata(path).is_ok_and(|metadata| metadata.len() < SMALL_BYTES)
}

/// Merges a task's small files and idle journals, where that is due. A run calls it as it ends.
pub(crate) fn if_crowded(partition: &Path, task_id: &str) -> Result<(), DataError> {
    let is_due = |path: &PathBuf| is_small_segment(path) || (is_journal(path) && idle_time(path) > Some(IDLE_JOURNAL));
    let of_task = files::below(partition)?.into_iter().filter(|path| files::may_hold(path, task_id));
    let due = Vec::from_iter(of_task.filter(is_due));
    if due.len() >= CROWDED || due.iter().any(|path| is_journal(path)) {
        // Another run's damaged file must not cost this run its result. The next reader of the task names it.
        merge(partition, due)?;
    }
    Ok(())
}

/// Compacts every partition below a folder, live journals included, and reads the files that need no merging too. The
/// errors of the files that cannot be read are added to `unreadable`.
pub(crate) fn all(folder: &Path, unreadable: &mut Vec<DataError>) -> Result<Compaction, DataError> {
    let before = files::below(folder)?;
    let mut partitions = BTreeMap::<_, BTreeMap<_, Vec<PathBuf>>>::new();
    for path in &before {
        let tasks = partitions.entry(path.parent().unwrap_or(folder)).or_default();
        tasks.entry(files::task_of(path)).or_default().push(path.clone());
    }
    for (partition, tasks) in partitions {
        for (task_id, mut paths) in tasks {
            let small = Vec::from_iter(paths.extract_if(.., |path| is_journal(path) || is_small_segment(path)));
            if task_id.is_none() || small.len() > 1 || small.iter().any(|path| is_journal(path)) {
                unreadable.extend(merge(partition, small)?);
            } else {
                paths.extend(small);
            }
            unreadable.extend(paths.iter().filter_map(|path| trials_in(path, usize::MAX).err()));
        }
        remove_abandoned_drafts(partition)?;
    }
    Ok(Compaction { files_before: before.len(), files_after: files::below(folder)?.len() })
}

/// A kill leaves the draft of a segment behind.
fn remove_abandoned_drafts(partition: &Path) -> Result<(), DataError> {
    let entries = fs::read_dir(partition).into_iter().flatten().flatten();
    let drafts = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b".tmp"));
    let mut abandoned = drafts.map(|draft| draft.path()).filter(|path| idle_time(path) > Some(ABANDONED_DRAFT));
    abandoned.try_for_each(|path| remove(&path))
}

/// Replaces files by a segment for each task. Rows are copied whole, with any columns that this version does not know.
/// Returns the errors of the files that it could not read, which it leaves as they are.
pub(crate) fn merge(partition: &Path, paths: Vec<PathBuf>) -> Result<Vec<DataError>, DataError> {
    let mut sources: Vec<Source> = Vec::new();
    let mut unreadable = Vec::new();
    for path in paths {
        match Source::open(&path) {
            Ok(source) => sources.push(source),
            // Another process has merged it.
            Err(error) if files::has_vanished(&path, &error) => {}
            Err(error) => unreadable.push(error),
        }
        if sources.iter().map(|source| source.entries.len()).sum::<usize>() >= MOST_ROWS {
            replace(partition, take(&mut sources))?;
        }
    }
    replace(partition, sources).map(|()| unreadable)
}

/// A file that is being merged.
struct Source {
    path: PathBuf,
    entries: Vec<Entry>,
}

/// A trial's row, with what orders and groups it.
struct Entry {
    precedence: Precedence,
    id: String,
    task: Arc<Task>,
    row: Row,
}

impl Source {
    fn open(path: &Path) -> Result<Self, DataError> {
        // Reading comes first, so that a damaged file keeps its name.
        let source = Self::read(path)?;
        if is_journal(path) && !lease::exists(path) { Self::read(&files::seal(path)?) } else { Ok(source) }
    }

    fn read(path: &Path) -> Result<Self, DataError> {
        let mut decoder = Decoder::new(path);
        let mut entries = Vec::new();
        files::rows(path, usize::MAX, |row| {
            let trial = decoder.advance(row.clone())?.trial()?;
            entries.push(Entry { precedence: trial.precedence(), id: trial.id, task: trial.task, row });
            Ok(())
        })?;
        Ok(Self { path: path.to_owned(), entries })
    }
}

/// Writes a segment for each task, with the entry of each id that has precedence, and only then removes the sources. A journal that
/// has more trials than were read from it stays.
fn replace(partition: &Path, sources: Vec<Source>) -> Result<(), DataError> {
    let row_counts = Vec::from_iter(sources.iter().map(|source| (source.path.clone(), source.entries.len())));
    let mut entries = Vec::from_iter(sources.into_iter().flat_map(|source| source.entries));
    entries.sort_by(|a, b| (a.precedence, &a.id).cmp(&(b.precedence, &b.id)));
    let mut ids = HashSet::new();
    let mut by_task = BTreeMap::<_, Vec<Row>>::new();
    for Entry { id, task, row, .. } in entries {
        if ids.insert(id) {
            by_task.entry(task).or_default().push(row);
        }
    }
    for (task, rows) in by_task {
        Table::from_iter(rows).write_parquet(&files::new_path(partition, &task.id(), SEGMENT))?;
    }
    for (path, rows) in row_counts {
        if !is_journal(&path) || lease::revoke(&path, rows).map_err(DataError::writing(&path))? {
            remove(&path)?;
        }
    }
    Ok(())
}
