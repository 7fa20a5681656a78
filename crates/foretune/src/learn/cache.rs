//! A cache of the models that searches train on the dataset, so that each is trained only once.
//!
//! A file's name is a hash of everything that its training depends on. An entry is therefore never stale, and deleting
//! one costs time but changes no result. Any number of processes may share the folder.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use foretune_core::{Records, digest};
use foretune_data::write_atomically;
use foretune_model::{Model, TrainError, TrainOptions};

/// The cache keeps this many files, the most recently used. A model takes up to about 3 MB.
const MAX_ENTRIES: usize = 16;

pub(crate) struct ModelCache {
    folder: PathBuf,
}

impl ModelCache {
    pub fn in_folder(cache_folder: &Path) -> Self {
        Self { folder: cache_folder.join("models") }
    }

    /// Returns the model that `train` makes from these records and options, and calls it only if the cache has none.
    pub fn get_or_train(
        &self,
        records: &Records,
        options: &TrainOptions<'_>,
        train: impl FnOnce() -> Result<Model, TrainError>,
    ) -> Result<Model, TrainError> {
        let Some(key) = cache_key(records, options) else { return train() };
        let path = self.folder.join(key).with_extension("model");
        if let Some(model) = load(&path) {
            return Ok(model);
        }
        let model = train()?;
        // A cache that cannot be written only makes the next search train again.
        _ = self.store(&path, &model);
        Ok(model)
    }

    fn store(&self, path: &Path, model: &Model) -> io::Result<()> {
        let bytes = model.to_bytes().map_err(io::Error::other)?;
        write_atomically(path, |file| file.write_all(&bytes))?;
        self.evict()
    }

    /// Removes the least recently used files, which in time include the temporary files of killed processes.
    fn evict(&self) -> io::Result<()> {
        // Another process may be evicting too, so any file may be gone by the time it is examined or removed.
        let with_last_use = |entry: fs::DirEntry| Some((entry.path(), entry.metadata().ok()?.modified().ok()?));
        let mut files = Vec::from_iter(fs::read_dir(&self.folder)?.flatten().filter_map(with_last_use));
        files.sort_by_key(|(_, last_use)| Reverse(*last_use));
        for (path, _) in files.into_iter().skip(MAX_ENTRIES) {
            _ = fs::remove_file(path);
        }
        Ok(())
    }
}

/// Returns `None` if the file is absent or fails its checksum. An intact file gets the time of this use.
fn load(path: &Path) -> Option<Model> {
    let model = Model::from_bytes(&fs::read(path).ok()?).ok()?;
    _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    Some(model)
}

/// Hashes the inputs of a training run. It returns `None` if the base model cannot be serialised.
fn cache_key(records: &Records, options: &TrainOptions<'_>) -> Option<String> {
    let TrainOptions { base_model, seed, adapter, max_rounds, max_steps, code: _, judges_baselines: _ } = options;
    let base_model = base_model.map(Model::to_bytes).transpose().ok()?.unwrap_or_default();
    let recipe = format!("{} {seed} {adapter:?} {max_rounds:?} {max_steps:?}", env!("CARGO_PKG_VERSION"));
    let mut parts = vec![recipe, digest([&base_model])];
    for (task, trials) in records.by_task() {
        // A stored input may gain its images later, and a description may gain properties.
        let has_images = records.inputs.get(&task.input_id).is_some_and(|input| input.images.is_some());
        let input_description = records.inputs.get(&task.input_id).map(|input| &input.description);
        let device_description = records.devices.get(&task.device_id).map(|device| &device.description);
        parts.push(format!(
            "{} {} {has_images} {input_description:?} {device_description:?}",
            task.id(),
            records.split_group(task)
        ));
        for trial in trials {
            let ratio = trial.outcome.timing().map(|timing| timing.ratio());
            parts.push(format!("{} {ratio:?}", trial.id));
        }
    }
    Some(digest([&parts.join("\n")]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::learn::history::tests::run_of;
    use crate::shipped_model;

    /// Returns whether the cache had to train.
    fn trains(cache: &ModelCache, records: &Records, options: &TrainOptions<'_>) -> bool {
        let mut has_trained = false;
        let train = || {
            has_trained = true;
            Ok(shipped_model())
        };
        cache.get_or_train(records, options, train).unwrap();
        has_trained
    }

    fn records(run: &str, trials: usize) -> Records {
        Records { trials: run_of(run, 0, trials), ..Records::default() }
    }

    #[test]
    fn a_model_is_reused_only_for_the_same_trials_and_base_model() {
        let folder = tempfile::tempdir().unwrap();
        let cache = ModelCache::in_folder(folder.path());
        let options = TrainOptions::default();
        assert!(trains(&cache, &records("a", 40), &options));
        assert!(!trains(&cache, &records("a", 40), &options));
        assert!(trains(&cache, &records("a", 39), &options), "a removed trial must be forgotten");
        assert!(trains(&cache, &records("b", 40), &options), "another dataset must not get this one's model");
        assert!(trains(&cache, &records("a", 40), &TrainOptions { base_model: Some(&shipped_model()), ..options }));
    }

    #[test]
    fn a_damaged_entry_is_rebuilt_and_an_unwritable_cache_is_no_error() {
        let folder = tempfile::tempdir().unwrap();
        let cache = ModelCache::in_folder(folder.path());
        let options = TrainOptions::default();
        assert!(trains(&cache, &records("a", 40), &options));
        let path = fs::read_dir(&cache.folder).unwrap().next().unwrap().unwrap().path();
        File::options().write(true).open(&path).unwrap().set_len(100_000).unwrap();
        assert!(trains(&cache, &records("a", 40), &options));
        assert!(!trains(&cache, &records("a", 40), &options));
        assert!(trains(&ModelCache::in_folder(&path), &records("a", 40), &options));
    }

    #[test]
    fn a_full_cache_drops_the_least_recently_used_files() {
        let folder = tempfile::tempdir().unwrap();
        let cache = ModelCache::in_folder(folder.path());
        let options = TrainOptions::default();
        fs::create_dir(&cache.folder).unwrap();
        for number in 0..2 * MAX_ENTRIES {
            File::create(cache.folder.join(number.to_string())).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        assert!(trains(&cache, &records("a", 40), &options));
        assert_eq!(fs::read_dir(&cache.folder).unwrap().count(), MAX_ENTRIES);
        assert!(!trains(&cache, &records("a", 40), &options));
    }
}
