//! The cache of binaries, which is checked, bounded, and shared by any number of processes.
//!
//! `binaries/COMPILER/` holds a hard link to its batch's file for each unit, named by the unit's hash. A file ends in a
//! checksum, which loaders ignore. A run links what it uses into a folder of its own and loads it from there, so
//! another process may evict or replace any entry at any time.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use foretune_core::digest;
use rustix::fs::{StatVfsMountFlags, statvfs};
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::MeasureError;

/// The size at which eviction begins, for the binaries of all compilers together.
const LIMIT_BYTES: u64 = 1 << 30;
/// Eviction goes down to this size, so that it is seldom needed.
const EVICTED_TO_BYTES: u64 = LIMIT_BYTES / 4 * 3;
/// This is the length of a [`digest`].
const CHECKSUM_BYTES: usize = 32;
/// A run keeps this file in its folder locked.
const LOCK: &str = "lock";
/// A lock may not show on another machine, so a run's folder must also have been idle this long to count as abandoned.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct Cache {
    /// The parent of the folders of all compilers, which share the limit.
    root: PathBuf,
    folder: PathBuf,
    /// The lock is closed before its folder is removed, as NFS requires.
    _lock: File,
    run_folder: TempDir,
}

impl Cache {
    pub fn open(parent: &Path, compiler_id: &str) -> Result<Self, MeasureError> {
        let open = || {
            let root = std::path::absolute(parent)?.join("binaries");
            let folder = root.join(compiler_id);
            fs::create_dir_all(&folder)?;
            let run_folder = tempfile::Builder::new().prefix("run-").tempdir_in(&folder)?;
            let lock = File::create(run_folder.path().join(LOCK))?;
            // Where the file system has no locks, no other process can take this one either.
            _ = lock.try_lock();
            Ok(Self { root, folder, _lock: lock, run_folder })
        };
        open().map_err(|cause| MeasureError::Cache { path: parent.to_owned(), cause })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn error(&self, cause: io::Error) -> MeasureError {
        MeasureError::Cache { path: self.folder.clone(), cause }
    }

    /// Refuses a file system from which the loader would map no library.
    pub fn ensure_executable(&self) -> Result<(), MeasureError> {
        let file_system = statvfs(&self.folder).map_err(|cause| self.error(cause.into()))?;
        if file_system.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            return Err(self.error(io::Error::other(
                "its file system is mounted noexec, so no compiled kernel can be loaded from it. Set XDG_CACHE_HOME, or \
                 a worker's --cache-folder, to a folder on another file system",
            )));
        }
        Ok(())
    }

    /// Makes a folder to compile in, from which [`Self::store`] can take a file.
    pub fn scratch(&self) -> io::Result<TempDir> {
        tempfile::tempdir_in(self.run_folder.path())
    }

    /// Where this run loads a binary that it has acquired or stored.
    pub fn path(&self, name: &str) -> PathBuf {
        self.run_folder.path().join(name)
    }

    /// Links the binaries into this run's folder, and returns the names of those that are absent or damaged.
    pub fn acquire<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> BTreeSet<&'a str> {
        let mut intact_by_inode = HashMap::new();
        let is_missing = |name: &&str| {
            let path = self.path(name);
            // The run may have it already. Any other failure leaves it missing.
            _ = fs::hard_link(self.folder.join(name), &path);
            let Ok(metadata) = fs::metadata(&path) else { return true };
            let is_intact = *intact_by_inode.entry(metadata.ino()).or_insert_with(|| check_and_touch(&path).is_some());
            if !is_intact {
                _ = fs::remove_file(&path);
            }
            !is_intact
        };
        names.into_iter().filter(is_missing).collect()
    }

    /// Stores a compiler's output under each of the names, in place of any entry that has one of them.
    pub fn store(&self, output: &Path, names: &[String]) -> io::Result<()> {
        let bytes = fs::read(output)?;
        let mut file = File::options().append(true).open(output)?;
        file.write_all(digest([&bytes]).as_bytes())?;
        // A network file system reports a full disk only now.
        file.sync_all()?;
        let temporary_link = output.with_extension("link");
        for name in names {
            match fs::hard_link(output, self.path(name)) {
                Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => return Err(cause),
                _ => {}
            }
            fs::hard_link(output, &temporary_link)?;
            fs::rename(&temporary_link, self.folder.join(name))?;
        }
        self.account_for(bytes.len() as u64);
        Ok(())
    }

    /// The contents of an entry that [`Self::write`] stored, unless it is absent or damaged.
    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        check_and_touch(&self.folder.join(name))
    }

    /// Stores these bytes under a name.
    pub fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let scratch = self.scratch()?;
        let file = scratch.path().join("entry");
        fs::write(&file, bytes)?;
        self.store(&file, &[name.to_owned()])
    }

    /// Adds to the cache's size. A file keeps the total, so that the cache is listed only when it is full. Processes
    /// that race lose a few additions, which the next listing corrects.
    fn account_for(&self, added_bytes: u64) {
        let size_file = self.root.with_extension("size");
        let earlier = fs::read_to_string(&size_file).ok().and_then(|text| text.parse::<u64>().ok());
        let total = earlier.map(|bytes| bytes.saturating_add(added_bytes)).filter(|bytes| *bytes <= LIMIT_BYTES);
        // A total that cannot be written costs only another listing.
        _ = fs::write(size_file, total.unwrap_or_else(|| evict(&self.root)).to_string());
    }
}

/// Returns a file's contents without its checksum, or `None` if it is damaged. An intact file gets the time of this use,
/// which eviction goes by.
fn check_and_touch(path: &Path) -> Option<Vec<u8>> {
    let mut file = File::open(path).ok()?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok()?;
    let checksum = bytes.split_off(bytes.len().checked_sub(CHECKSUM_BYTES)?);
    (digest([&bytes]).as_bytes() == checksum).then(|| {
        _ = file.set_modified(SystemTime::now());
        bytes
    })
}

/// Removes abandoned run folders, and the least recently used binaries if there are too many. Returns the bytes left.
fn evict(root: &Path) -> u64 {
    let mut binaries: HashMap<_, (fs::Metadata, Vec<PathBuf>)> = HashMap::new();
    for entry in WalkDir::new(root).min_depth(2).max_depth(2).into_iter().flatten() {
        // Another process may be evicting too, so any entry may be gone.
        let Ok(metadata) = entry.metadata() else { continue };
        if !metadata.is_dir() {
            let (_, links) = binaries.entry((metadata.dev(), metadata.ino())).or_insert((metadata, Vec::new()));
            links.push(entry.into_path());
        } else if is_abandoned(entry.path(), &metadata) {
            _ = fs::remove_dir_all(entry.path());
        }
    }
    let mut binaries = Vec::from_iter(binaries.into_values());
    binaries.sort_by_key(|(metadata, _)| metadata.modified().ok());
    let mut total: u64 = binaries.iter().map(|(metadata, _)| metadata.len()).sum();
    for (metadata, links) in binaries {
        if total <= EVICTED_TO_BYTES {
            break;
        }
        links.iter().for_each(|link| _ = fs::remove_file(link));
        total -= metadata.len();
    }
    total
}

fn is_abandoned(run_folder: &Path, metadata: &fs::Metadata) -> bool {
    let idle = metadata.modified().ok().and_then(|modified| modified.elapsed().ok());
    idle.is_some_and(|idle| idle > ABANDONED_AFTER)
        && File::create(run_folder.join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok())
}
