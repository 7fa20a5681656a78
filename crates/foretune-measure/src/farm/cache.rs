//! A farm worker's own folder: the only place where it writes, and of bounded size.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use foretune_core::{Body, Check, Problem, Reference, Stages, digest};
use walkdir::WalkDir;

use crate::MeasureError;
use crate::crew::Errand;

pub struct WorkerCache {
    folder: PathBuf,
    limit_bytes: u64,
    /// Keeps other workers on this machine out, whose pruning would take files that are in use.
    _claim: File,
}

/// A user's headers, as they lie in a worker's cache.
pub(super) struct Headers {
    root: PathBuf,
    /// Where the coordinator has them.
    paths: Vec<PathBuf>,
}

impl WorkerCache {
    /// Takes the first of the folders in `parent` that no other worker has.
    pub fn claim(parent: &Path, limit_bytes: u64) -> Result<Self, MeasureError> {
        let host = digest([sysinfo::System::host_name().unwrap_or_default()]);
        let claim = || {
            for slot in 0.. {
                let folder = std::path::absolute(parent)?.join(format!("worker-{}-{slot}", &host[..8]));
                fs::create_dir_all(folder.join("temporary"))?;
                let claim = File::open(&folder)?;
                match claim.try_lock() {
                    Ok(()) => return Ok(Self { folder, limit_bytes, _claim: claim }),
                    Err(fs::TryLockError::WouldBlock) => {}
                    Err(fs::TryLockError::Error(cause)) => return Err(cause),
                }
            }
            unreachable!("some slot is free")
        };
        claim().map_err(|cause| MeasureError::Cache { path: parent.to_owned(), cause })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// For compilers' and drivers' own files.
    pub fn temporary(&self) -> PathBuf {
        self.folder.join("temporary")
    }

    /// Each of so many devices has a part.
    pub(super) fn shelf(&self, number: usize, count: usize) -> Shelf {
        let folder = self.folder.join(format!("device-{number}"));
        let also = (number == 0).then(|| self.temporary());
        Shelf { folder, also, limit_bytes: self.limit_bytes / count as u64 }
    }
}

/// One device's part of the cache.
pub(super) struct Shelf {
    pub folder: PathBuf,
    /// A further folder that counts towards it.
    also: Option<PathBuf>,
    limit_bytes: u64,
}

/// Whatever the path, what it returns lies below the root.
fn below(root: &Path, path: &Path) -> PathBuf {
    root.join(PathBuf::from_iter(path.components().filter(|part| matches!(part, Component::Normal(_)))))
}

impl Shelf {
    fn failed(&self) -> impl Fn(io::Error) -> MeasureError {
        |cause| MeasureError::Cache { path: self.folder.clone(), cause }
    }

    fn object(&self, hash: &str) -> PathBuf {
        self.folder.join(digest([hash])).with_extension("object")
    }

    /// Unless it is absent or damaged.
    pub fn read(&self, hash: &str) -> Option<Vec<u8>> {
        fs::read(self.object(hash)).ok().filter(|bytes| digest([bytes]) == hash)
    }

    /// One that would take much of the room is not kept.
    pub fn write(&self, hash: &str, bytes: &[u8]) -> Result<(), MeasureError> {
        if bytes.len() as u64 > self.limit_bytes / 4 {
            return Ok(());
        }
        self.prune()?;
        fs::create_dir_all(&self.folder).and_then(|()| fs::write(self.object(hash), bytes)).map_err(self.failed())
    }

    pub fn unpack(&self, headers: &[(PathBuf, String)]) -> Result<Headers, MeasureError> {
        let root = self.folder.join("headers");
        _ = fs::remove_dir_all(&root);
        for (path, text) in headers {
            let path = below(&root, path);
            fs::create_dir_all(path.parent().unwrap_or(&root))
                .and_then(|()| fs::write(path, text))
                .map_err(self.failed())?;
        }
        Ok(Headers { root, paths: headers.iter().map(|(path, _)| path.clone()).collect() })
    }

    /// Beyond three quarters of the limit, it deletes the oldest files until half is left. Returns whether it did.
    pub fn prune(&self) -> Result<bool, MeasureError> {
        let entries = [&self.folder].into_iter().chain(&self.also).flat_map(WalkDir::new).flatten();
        let described =
            entries.filter_map(|entry| Some((entry.metadata().ok().filter(|own| !own.is_dir())?, entry.into_path())));
        let mut files = Vec::from_iter(described);
        let mut total: u64 = files.iter().map(|(metadata, _)| metadata.len()).sum();
        if total <= self.limit_bytes / 4 * 3 {
            return Ok(false);
        }
        files.sort_by_key(|(metadata, _)| metadata.modified().ok());
        for (metadata, path) in files {
            match (total > self.limit_bytes / 2).then(|| fs::remove_file(path)) {
                Some(Err(cause)) if cause.kind() != io::ErrorKind::NotFound => return Err(self.failed()(cause)),
                Some(_) => total -= metadata.len(),
                None => break,
            }
        }
        Ok(true)
    }
}

impl Headers {
    fn lead(&self, stages: &mut Stages) {
        let recipe = match &mut stages.body {
            Body::C(function) => &mut function.recipe,
            Body::Launches(program) => &mut program.recipe,
            Body::Sparse(_) | Body::Blas(_) => return,
        };
        let Some(recipe) = recipe else { return };
        for folder in &mut recipe.include {
            *folder = below(&self.root, folder);
            // An include that begins with `..` passes through it.
            _ = fs::create_dir_all(folder);
        }
        for flag in &mut recipe.flags {
            let named = self.paths.iter().find_map(|path| Some((flag.strip_suffix(path.to_str()?)?, path)));
            if let Some((option, path)) = named {
                *flag = format!("{option}{}", below(&self.root, path).display());
            }
        }
    }

    /// Makes a user's source find them here.
    pub fn lead_problem(&self, problem: &mut Problem) {
        self.lead(&mut problem.control.stages);
        if let Check::Alike { reference: Reference::Function(spares), .. } = &mut problem.check {
            spares.iter_mut().for_each(|stages| self.lead(stages));
        }
    }

    pub fn lead_errand(&self, errand: &mut Errand) {
        match errand {
            Errand::Measure { stages, .. } | Errand::Verify(stages) => self.lead(stages),
            Errand::Race { rivals, .. } => rivals.iter_mut().for_each(|stages| self.lead(stages)),
            Errand::Survey(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_header_lands_outside_the_cache_and_no_two_workers_share_one() {
        let parent = tempfile::tempdir().unwrap();
        let [first, second] = [0, 1].map(|_| WorkerCache::claim(&parent.path().join("cache"), 1000).unwrap());
        assert_ne!(first.folder(), second.folder());
        let shelf = first.shelf(0, 1);
        shelf.unpack(&[("/../../../../a.h".into(), "a".to_owned()), ("../b.h".into(), "b".to_owned())]).unwrap();
        let files = WalkDir::new(parent.path()).into_iter().flatten().filter(|own| own.file_type().is_file());
        assert_eq!(
            Vec::from_iter(files.map(|own| own.path().parent() == Some(&shelf.folder.join("headers")))),
            [true; 2]
        );
    }

    #[test]
    fn the_cache_stays_within_its_limit() {
        let parent = tempfile::tempdir().unwrap();
        let shelf = WorkerCache::claim(parent.path(), 1000).unwrap().shelf(0, 1);
        for bytes in (0..40).map(|number| vec![number; if number == 20 { 900 } else { 200 }]) {
            shelf.write(&digest([&bytes]), &bytes).unwrap();
            assert_eq!(shelf.read(&digest([&bytes])).is_some(), bytes.len() == 200);
            assert!(fs::read_dir(&shelf.folder).unwrap().count() <= 5);
        }
    }
}
