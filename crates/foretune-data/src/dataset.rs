//! The folder: tables of devices and inputs, and trials partitioned by kernel, device and input.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use foretune_core::{DeviceInfo, InputInfo, Records, Task, Trial};
use rayon::prelude::*;

use crate::files::{self, SEGMENT};
use crate::journal::Writer;
use crate::schema::{Decoder, device_row, input_row};
use crate::table::Table;
use crate::{Compaction, DataError, compact};

/// Opening a file, and its input's, takes as long as reading so many trials.
const TRIALS_PER_FILE: usize = 60;
const DEVICES: &str = "devices";
const INPUTS: &str = "inputs";
const TRIALS: &str = "trials";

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
        fs::create_dir_all(&partition).map_err(DataError::writing(&partition))?;
        Ok(Writer::new(partition, task.id()))
    }

    /// An earlier record only gains images.
    fn store_input(&self, input: &InputInfo) -> Result<(), DataError> {
        let path = self.record(INPUTS, &input.id);
        let earlier = if path.exists() { decode(&path, usize::MAX, Decoder::input)?.pop() } else { None };
        match earlier {
            None => Table::from_iter([input_row(input)]).write_parquet(&path),
            Some(own) if own.images.is_some() || input.images.is_none() => Ok(()),
            Some(own) => {
                Table::from_iter([input_row(&InputInfo { images: input.images.clone(), ..own })]).write_parquet(&path)
            }
        }
    }

    fn record(&self, table: &str, id: &str) -> PathBuf {
        self.root.join(table).join(id).with_extension(SEGMENT)
    }

    /// Stores the trials that the dataset lacks, each task's in one segment. Returns how many that was.
    pub fn add(&self, records: &Records) -> Result<usize, DataError> {
        let mut added = 0;
        for (task, trials) in records.by_task() {
            let stored = self.trials_of(task)?;
            let mut known: HashSet<String> = stored.iter().map(|trial| trial.id.clone()).collect();
            let new: Vec<&Trial> = trials.into_iter().filter(|trial| known.insert(trial.id.clone())).collect();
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

    /// Merges each task's journals and small segments. It is safe under a kill, and beside readers and writers.
    pub fn compact(&self) -> Result<Compaction, DataError> {
        compact::all(&self.root.join(TRIALS))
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
                let own = trials_in(&path?, left)?;
                left = left.saturating_sub(own.len() + TRIALS_PER_FILE);
                trials.extend(own);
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
            let paths = ids.into_iter().map(|id| self.record(table, id));
            paths.filter(|path| path.exists()).collect::<Vec<_>>()
        };
        let (inputs, devices) = (named(INPUTS, |task| &task.input_id), named(DEVICES, |task| &task.device_id));
        for path in inputs {
            decode(&path, usize::MAX, Decoder::input)?.into_iter().for_each(|input| records.add_input(input));
        }
        for path in devices {
            let devices = decode(&path, usize::MAX, |row| row.device())?;
            records.devices.extend(devices.into_iter().map(|device| (device.id.clone(), device)));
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

/// A listing can miss trials that are moving to another file, under both names. So it is repeated until it holds nothing
/// new: by then that file is in it.
fn read_trials(folder: &Path, task_id: Option<&str>) -> Result<Vec<Trial>, DataError> {
    let (mut seen, mut trials) = (HashSet::new(), Vec::new());
    for listing in 0.. {
        let wanted =
            files::below(folder)?.into_iter().filter(|path| task_id.is_none_or(|id| files::may_hold(path, id)));
        let new = Vec::from_iter(wanted.filter(|path| seen.insert(path.clone())));
        if new.is_empty() && listing > 0 {
            break;
        }
        let read: Vec<_> = new.par_iter().map(|path| trials_in(path, usize::MAX)).collect();
        for own in read {
            trials.extend(own?);
        }
    }
    Ok(trials)
}

/// It gives none where the file has been published or merged since it was listed.
fn trials_in(path: &Path, enough: usize) -> Result<Vec<Trial>, DataError> {
    match decode(path, enough, Decoder::trial) {
        // A link that leads nowhere is still there, and its trials are not.
        Err(error) if error.is_missing_file() && path.symlink_metadata().is_err() => Ok(Vec::new()),
        read => read,
    }
}

/// What `read` makes of each of a file's rows, or of at least the first so many.
fn decode<'a, T>(
    path: &'a Path,
    enough: usize,
    read: impl Fn(&mut Decoder<'a>) -> Result<T, DataError>,
) -> Result<Vec<T>, DataError> {
    let (mut decoder, mut decoded) = (Decoder::new(path), Vec::new());
    files::rows(path, enough, |row| read(decoder.advance(row)?).map(|own| decoded.push(own)))?;
    Ok(decoded)
}
