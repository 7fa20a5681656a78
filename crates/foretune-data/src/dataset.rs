//! The folder: tables of devices and inputs, and trials partitioned by kernel, device and input.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use foretune_core::{DeviceInfo, InputInfo, Records, Task, Trial};

use crate::files::{self, SEGMENT};
use crate::journal::Writer;
use crate::reader::{read_record, read_trials, trials_in};
use crate::schema::{Decoder, device_row, input_row};
use crate::table::Table;
use crate::{Compaction, DataError, compact};

/// Opening a file, and its input's, takes as long as reading so many trials.
const TRIALS_PER_FILE: usize = 60;
const DEVICES: &str = "devices";
const INPUTS: &str = "inputs";
const TRIALS: &str = "trials";
/// The dataset within a dataset, in which `dispatch` keeps the times of its winners.
const CONTESTS: &str = "contests";

/// A folder of stored trials, with their inputs and devices. Any number of processes may read and write one at once.
#[derive(Clone, Debug)]
pub struct Dataset {
    root: PathBuf,
}

impl Dataset {
    /// The dataset in this folder. Nothing is touched yet, and a folder that is not there is an empty dataset.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// The dataset's folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Stores the input and the device if they are new, and returns a writer that appends this task's trials.
    pub fn writer(&self, task: &Task, input: Option<&InputInfo>, device: &DeviceInfo) -> Result<Writer, DataError> {
        let path = self.record(DEVICES, &device.id);
        if !path.exists() {
            Table::from_iter([device_row(device)]).write_parquet(&path)?;
        }
        if let Some(input) = input {
            self.store_input(input)?;
        }
        let partition = self.partition(task);
        fs::create_dir_all(&partition).map_err(DataError::storing(&partition))?;
        Ok(Writer::new(partition, task.id()))
    }

    /// An earlier record only gains images.
    fn store_input(&self, input: &InputInfo) -> Result<(), DataError> {
        let path = self.record(INPUTS, &input.id);
        let updated = match read_record(&path, Decoder::input)? {
            None => input.clone(),
            Some(earlier) if earlier.images.is_some() || input.images.is_none() => return Ok(()),
            Some(earlier) => InputInfo { images: input.images.clone(), ..earlier },
        };
        Table::from_iter([input_row(&updated)]).write_parquet(&path)
    }

    fn record(&self, table: &str, id: &str) -> PathBuf {
        self.root.join(table).join(id).with_extension(SEGMENT)
    }

    /// Stores the trials that the dataset lacks, each task's in one segment. Returns how many that was.
    pub fn add(&self, records: &Records) -> Result<usize, DataError> {
        let mut added = 0;
        for (task, trials) in records.by_task() {
            let stored = self.trials_of(task)?;
            // A record that would replace a stored one, such as a final round's, is new too.
            let mut known: HashMap<_, _> = stored.iter().map(|trial| (&trial.id, trial.precedence())).collect();
            let mut new = Vec::new();
            for trial in trials {
                if known.get(&trial.id).is_none_or(|stored| trial.precedence().replaces(*stored)) {
                    known.insert(&trial.id, trial.precedence());
                    new.push(trial);
                }
            }
            let device = records
                .devices
                .get(&task.device_id)
                .ok_or_else(|| DataError::unreadable(&self.root, "a trial names no device"))?;
            if differ_by_unit(&new, &stored) {
                let cause = "it holds these times already, in another unit. To replace them, delete this folder and import again";
                return Err(DataError::unreadable(&self.partition(task), cause));
            }
            if !new.is_empty() {
                self.writer(task, records.inputs.get(&task.input_id), device)?.publish(&new)?;
                added += new.len();
            }
        }
        Ok(added)
    }

    /// The stored trials of one task, oldest first. It opens only that task's files.
    pub fn trials_of(&self, task: &Task) -> Result<Vec<Trial>, DataError> {
        let mut trials = read_trials(&self.partition(task), Some(&task.id()))?;
        trials.retain(|trial| *trial.task == *task);
        Ok(distinct(trials))
    }

    /// Every stored trial, oldest first, with the inputs and devices that they name.
    pub fn read(&self) -> Result<Records, DataError> {
        self.with_tables(read_trials(&self.root.join(TRIALS), None)?)
    }

    /// Merges each task's journals and small segments. It is safe under a kill, and beside readers, writers and other
    /// compactions on any machine. It reads every file, merges those that are sound, and then fails if any is not.
    pub fn compact(&self) -> Result<Compaction, DataError> {
        let mut total = Compaction::default();
        let mut unreadable = Vec::new();
        for root in [self.root.clone(), self.root.join(CONTESTS)] {
            let Compaction { files_before, files_after } = compact::all(&root.join(TRIALS), &mut unreadable)?;
            total.files_before += files_before;
            total.files_after += files_after;
            for path in files::below(&root.join(INPUTS))? {
                unreadable.extend(read_record(&path, Decoder::input).err());
            }
            for path in files::below(&root.join(DEVICES))? {
                unreadable.extend(read_record(&path, |row| row.device()).err());
            }
        }
        if unreadable.is_empty() { Ok(total) } else { Err(DataError::NotCompacted(unreadable)) }
    }

    /// About `enough` trials of these kernels, and fewer from many small files, for when reading them all would take
    /// too long. The devices take turns, and on each the input of the task `like` goes first.
    pub fn sample_of(&self, kernel_ids: &[&str], like: &Task, enough: usize) -> Result<Records, DataError> {
        let kernels = BTreeSet::from_iter(kernel_ids).into_iter().map(|id| self.root.join(TRIALS).join(id));
        let devices = kernels.flat_map(|folder| fs::read_dir(folder).into_iter().flatten().flatten());
        let queue = |device: PathBuf| {
            let own = device.join(&like.input_id);
            files::walk(&own)
                .chain(files::walk(&device).filter(move |path| !path.as_ref().is_ok_and(|path| path.starts_with(&own))))
        };
        let mut queues =
            VecDeque::from_iter(BTreeSet::from_iter(devices.map(|entry| entry.path())).into_iter().map(queue));
        let (mut trials, mut left) = (Vec::new(), enough);
        while let Some(mut queue) = queues.pop_front().filter(|_| left > 0) {
            if let Some(path) = queue.next() {
                let path = path?;
                let found = match trials_in(&path, left)? {
                    Some(found) => found,
                    None => read_trials(path.parent().unwrap_or(&path), files::task_of(&path))?,
                };
                left = left.saturating_sub(found.len() + TRIALS_PER_FILE);
                trials.extend(found);
                queues.push_back(queue);
            }
        }
        self.with_tables(trials)
    }

    /// A writer stores its device and input before any trial, so they are read after.
    fn with_tables(&self, trials: Vec<Trial>) -> Result<Records, DataError> {
        let mut records = Records { trials: distinct(trials), ..Records::default() };
        let named = |table: &str, id: fn(&Task) -> &String| {
            let ids: BTreeSet<&String> = records.trials.iter().map(|trial| id(&trial.task)).collect();
            Vec::from_iter(ids.into_iter().map(|id| self.record(table, id)))
        };
        let (inputs, devices) = (named(INPUTS, |task| &task.input_id), named(DEVICES, |task| &task.device_id));
        for path in inputs {
            if let Some(input) = read_record(&path, Decoder::input)? {
                records.add_input(input);
            }
        }
        for path in devices {
            let device = read_record(&path, |row| row.device())?;
            records.devices.extend(device.map(|device| (device.id.clone(), device)));
        }
        records.derive_controls();
        Ok(records)
    }

    fn partition(&self, task: &Task) -> PathBuf {
        [&self.root, Path::new(TRIALS), task.kernel_id.as_ref(), task.device_id.as_ref(), task.input_id.as_ref()]
            .iter()
            .collect()
    }
}

/// Whether the first few new times are all stored ones, times a power of a thousand.
fn differ_by_unit(new: &[&Trial], stored: &[Trial]) -> bool {
    let is_rescaled = |trial: &&Trial| {
        let alike = stored.iter().filter(|own| own.settings == trial.settings);
        let mut powers = alike
            .filter_map(|own| Some((own.outcome.timing()?.time_ms() / trial.outcome.timing()?.time_ms()).log(1e3)));
        powers.any(|power| power.abs() > 0.5 && (power - power.round()).abs() < 1e-9)
    };
    let mut timed = new.iter().filter(|trial| trial.outcome.timing().is_some()).take(8).peekable();
    timed.peek().is_some() && timed.all(is_rescaled)
}

/// Oldest first, and of each id only the record that has [`Trial::precedence`].
pub fn distinct(mut trials: Vec<Trial>) -> Vec<Trial> {
    trials.sort_by_key(Trial::precedence);
    let mut ids = HashSet::new();
    trials.retain(|trial| ids.insert(trial.id.clone()));
    trials.sort_by(|a, b| (a.recorded_at_ms, &a.id).cmp(&(b.recorded_at_ms, &b.id)));
    trials
}
