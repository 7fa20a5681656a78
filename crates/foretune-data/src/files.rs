//! A partition's files: journals and segments. Each is named `TASK_ID.RANDOM.KIND`, so that a reader opens only its own
//! task's. One with no task in its name may hold any.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::table::{Row, read_parquet};
use crate::{DataError, is_gone, journal};

pub(crate) const JOURNAL: &str = "journal";
pub(crate) const SEGMENT: &str = "parquet";

pub(crate) fn is_journal(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == JOURNAL)
}

/// A path for a journal or a segment, which no other writer has.
pub(crate) fn new_path(partition: &Path, task_id: &str, kind: &str) -> PathBuf {
    partition.join(format!("{task_id}.{:032x}.{kind}", rand::random::<u128>()))
}

pub(crate) fn task_of(path: &Path) -> Option<&str> {
    let (task, _) = path.file_stem()?.to_str()?.split_once('.')?;
    (task.len() == 32 && task.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(task)
}

pub(crate) fn may_hold(path: &Path, task_id: &str) -> bool {
    task_of(path).is_none_or(|id| id == task_id)
}

/// Renames a journal that has no lease. If a release that knows no leases still writes to it, that goes on in another.
pub(crate) fn seal(journal: &Path) -> Result<PathBuf, DataError> {
    let sealed = new_path(journal.parent().unwrap_or(journal), task_of(journal).unwrap_or("any"), JOURNAL);
    fs::rename(journal, &sealed).map(|()| sealed).map_err(DataError::reading(journal))
}

/// Whether the error says that another process has removed a listed file. A link that leads nowhere is still there, and
/// its trials are not.
pub(crate) fn has_vanished(path: &Path, error: &DataError) -> bool {
    error.is_missing_file() && !path.is_symlink()
}

/// Hands over at least the first so many rows.
pub(crate) fn rows(
    path: &Path,
    enough: usize,
    take: impl FnMut(Row) -> Result<(), DataError>,
) -> Result<(), DataError> {
    if is_journal(path) {
        journal::read(path)?.into_iter().try_for_each(take)
    } else {
        read_parquet(path, enough, take)
    }
}

/// The journals and segments in and below a folder, by name, as they are found. Hidden files are drafts, leases, or other
/// programs'.
pub(crate) fn walk(folder: &Path) -> impl Iterator<Item = Result<PathBuf, DataError>> + use<> {
    let root = folder.to_owned();
    let is_visible = |path: &Path| !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter();
    entries.filter_entry(move |entry| is_visible(entry.path())).filter_map(move |entry| {
        let path = match entry {
            Ok(entry) => entry.into_path(),
            // A file that is listed and gone is kept, since it tells a reader that the listing is out of date.
            Err(error) if error.io_error().is_some_and(is_gone) => error.path()?.to_owned(),
            Err(error) => return Some(Err(DataError::reading(&root)(error.into()))),
        };
        let holds_trials = is_journal(&path) || path.extension().is_some_and(|extension| extension == SEGMENT);
        (holds_trials && is_visible(&path)).then_some(Ok(path))
    })
}

pub(crate) fn below(folder: &Path) -> Result<BTreeSet<PathBuf>, DataError> {
    walk(folder).collect()
}

/// It is no error if another process has removed the file first.
pub(crate) fn remove(path: &Path) -> Result<(), DataError> {
    match fs::remove_file(path) {
        Err(cause) if !is_gone(&cause) => Err(DataError::writing(path)(cause)),
        _ => Ok(()),
    }
}
