//! A partition's files: journals and segments. Each is named `TASK_ID.RANDOM.KIND`, so that a reader opens only its own
//! task's. One with no task in its name may hold any.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use walkdir::WalkDir;

use crate::table::{Row, read_parquet};
use crate::{DataError, journal};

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
    task_of(path).is_none_or(|own| own == task_id)
}

/// Renames a journal, which tells a live writer to go on in another. A segment stays as it is.
pub(crate) fn seal(path: PathBuf) -> Result<PathBuf, DataError> {
    if !is_journal(&path) {
        return Ok(path);
    }
    let sealed = new_path(path.parent().unwrap_or(&path), task_of(&path).unwrap_or("any"), JOURNAL);
    fs::rename(&path, &sealed).map(|()| sealed).map_err(DataError::reading(&path))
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

/// The journals and segments in and below a folder, by name, as they are found. Hidden files are drafts, or other programs'.
pub(crate) fn walk(folder: &Path) -> impl Iterator<Item = Result<PathBuf, DataError>> + use<> {
    let root = folder.to_owned();
    WalkDir::new(folder).sort_by_file_name().into_iter().filter_map(move |entry| {
        let path = match entry.map_err(|cause| DataError::reading(&root)(cause.into())) {
            Ok(entry) => entry.into_path(),
            Err(error) => return (!error.is_missing_file()).then_some(Err(error)),
        };
        let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        (!hidden && (is_journal(&path) || path.extension().is_some_and(|extension| extension == SEGMENT)))
            .then_some(Ok(path))
    })
}

pub(crate) fn below(folder: &Path) -> Result<BTreeSet<PathBuf>, DataError> {
    walk(folder).collect()
}

/// It is no error if another process has removed the file first.
pub(crate) fn remove(path: &Path) -> Result<(), DataError> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(DataError::writing(path)(cause)),
        _ => Ok(()),
    }
}
