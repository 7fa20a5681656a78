//! Reading a dataset's files while other processes merge them.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use foretune_core::Trial;
use rayon::prelude::*;

use crate::schema::Decoder;
use crate::{DataError, files};

/// Twice the time for which an NFS client keeps a folder's listing by default.
const LONGEST_STALE_LISTING: Duration = Duration::from_secs(120);
const PAUSE_BETWEEN_LISTINGS: Duration = Duration::from_millis(50);
/// How often a file is opened anew when other machines keep replacing it.
const MOST_REOPENINGS: usize = 8;

/// The trials in and below a folder. With a task's id, only the files that may hold that task are read.
pub(crate) fn read_trials(folder: &Path, task_id: Option<&str>) -> Result<Vec<Trial>, DataError> {
    let is_wanted = |path: &PathBuf| task_id.is_none_or(|id| files::may_hold(path, id));
    read_listed(|| Ok(files::below(folder)?.into_iter().filter(is_wanted).collect()), LONGEST_STALE_LISTING)
}

/// Lists the files again until every one in the listing has been read.
///
/// One listing can miss trials that are moving to another file, under both names. And a listing from a client's cache
/// may name files that have been merged, and lack the one that replaced them. That shows when such a file is listed again
/// after it was found to be gone. The reader then waits for the cache to expire, and fails once its `patience` runs out.
pub(crate) fn read_listed(
    mut list: impl FnMut() -> Result<BTreeSet<PathBuf>, DataError>,
    patience: Duration,
) -> Result<Vec<Trial>, DataError> {
    let mut trials = Vec::new();
    let mut finished = HashSet::new();
    let mut vanished = HashSet::new();
    let mut last_fresh_listing = Instant::now();
    for listing in 0.. {
        let unread = Vec::from_iter(list()?.into_iter().filter(|path| !finished.contains(path)));
        if unread.is_empty() && listing > 0 {
            break;
        }
        let stale = unread.iter().find(|path| vanished.contains(*path)).cloned();
        let contents: Vec<_> = unread.par_iter().map(|path| trials_in(path, usize::MAX)).collect();
        for (path, content) in unread.into_iter().zip(contents) {
            if let Some(found) = content? {
                trials.extend(found);
                finished.insert(path);
            } else {
                vanished.insert(path);
            }
        }
        match stale {
            None => last_fresh_listing = Instant::now(),
            Some(path) if last_fresh_listing.elapsed() > patience => return Err(DataError::StaleListing(path)),
            Some(_) => std::thread::sleep(PAUSE_BETWEEN_LISTINGS),
        }
    }
    Ok(trials)
}

/// At least the first so many trials of a file. `None` if it has been merged into another since it was listed.
pub(crate) fn trials_in(path: &Path, enough: usize) -> Result<Option<Vec<Trial>>, DataError> {
    match decode(path, enough, Decoder::trial) {
        Err(error) if files::has_vanished(path, &error) => Ok(None),
        trials => trials.map(Some),
    }
}

/// The input or the device that a file describes, if there is such a file.
pub(crate) fn read_record<'a, T>(
    path: &'a Path,
    read: impl Fn(&mut Decoder<'a>) -> Result<T, DataError>,
) -> Result<Option<T>, DataError> {
    let mut reopenings = 0;
    loop {
        match decode(path, usize::MAX, &read) {
            Err(DataError::Read { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) if error.is_missing_file() && reopenings < MOST_REOPENINGS => reopenings += 1,
            records => return Ok(records?.pop()),
        }
    }
}

/// What `read` makes of each of a file's rows, or of at least the first so many.
fn decode<'a, T>(
    path: &'a Path,
    enough: usize,
    read: impl Fn(&mut Decoder<'a>) -> Result<T, DataError>,
) -> Result<Vec<T>, DataError> {
    let mut decoder = Decoder::new(path);
    let mut decoded = Vec::new();
    files::rows(path, enough, |row| read(decoder.advance(row)?).map(|item| decoded.push(item)))?;
    Ok(decoded)
}
