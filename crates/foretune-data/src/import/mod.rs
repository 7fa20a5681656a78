//! Reading other tools' results. Each reader gives plain [`Record`]s, and this file ties them to a kernel and a device.

mod cells;
mod columns;
mod contents;
mod csv;
mod errors;
mod inference;
mod json;
mod ktt;
mod names;
mod objective;
mod repeats;
mod sheet;
mod t4;
#[cfg(test)]
mod tests;
mod units;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use foretune_core::{
    CacheMode, DeviceInfo, Failure, FailureKind, Features, Hardware, Outcome, Records, Settings, Task, Timing, Trial,
    Verification, digest,
};

pub use self::cells::TimeUnit;
use self::contents::{Contents, parquet_sheet};
pub(crate) use self::names::is_result_column;
pub use self::objective::{Direction, Goal, Objective, Ranking};
pub use self::repeats::pool_repeats;
use self::sheet::Sheet;
use crate::DataError;
use crate::export::{OWN_COLUMNS, has_extension};
use crate::schema::{Decoder, IMAGES_COLUMN};
use crate::sources::read_folder;
use crate::table::{Row, parquet_columns, read_parquet};

/// These are no part of the name that a file gives its kernel or device.
const EXTENSIONS: [&str; 8] = ["gz", "json", "jsonl", "t4", "csv", "tsv", "txt", "parquet"];
/// Some Kernel Tuner caches give a failure as a time of 1e20.
const NO_REAL_TIME_MS: f64 = 1e19;

/// What another tool's file of results does not say, or says wrongly.
#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// The kernel that was measured. By default it is what the file says, or else the file's name.
    pub kernel: Option<KernelName>,
    /// The device that it was measured on. By default it is what the file says, or else the file's name.
    pub device_name: Option<String>,
    /// The column of a table that holds the times. By default it is the one that is named like a time.
    pub time_column: Option<String>,
    /// The unit of the times. By default it is the one that the file gives, or else milliseconds.
    pub time_unit: Option<TimeUnit>,
    /// Columns of a table that are not parameters.
    pub ignore: Vec<String>,
    /// The columns of a table that are parameters. By default they are told from their names and values.
    pub parameter_columns: Vec<String>,
}

/// The kernel that imported trials are filed under.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelName {
    pub name: String,
    /// The `kernel_id` of their tasks. Trials count as those of one kernel where it is equal.
    pub id: String,
}

impl KernelName {
    /// A kernel of which only the name is known.
    pub fn bare(name: &str) -> Self {
        Self { name: name.to_owned(), id: digest(["named", name]) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Imported {
    /// The trials are in the file's order.
    pub records: Records,
    /// What was assumed or left out, for the user to see.
    pub notes: Vec<String>,
    /// Nothing named the device, so the file's name stands for it.
    pub is_named_after_file: bool,
}

/// Where a record was measured, as far as its file says.
#[derive(Clone, Debug, Default, PartialEq)]
struct Origin {
    kernel: Option<String>,
    device: Option<String>,
    sizes: BTreeMap<String, u64>,
    input: Option<String>,
}

impl Origin {
    /// The options go before what the file says, and its `stem` stands for a name that neither gives.
    fn task_and_device(&self, stem: &str, options: &ImportOptions) -> (Task, DeviceInfo) {
        let bare = || KernelName::bare(unless_blank(self.kernel.as_ref()).unwrap_or(stem));
        let kernel = options.kernel.clone().unwrap_or_else(bare);
        let name = unless_blank(options.device_name.as_ref().or(self.device.as_ref())).unwrap_or(stem);
        let device = DeviceInfo {
            id: digest(["imported", name]),
            kind: "imported".into(),
            name: name.to_owned(),
            isa: String::new(),
            hardware: Hardware::Unknown {},
        };
        let task = Task {
            input_id: digest([&kernel.id, &format!("{:?}{:?}", self.sizes, self.input)]),
            kernel: kernel.name,
            kernel_id: kernel.id,
            sizes: self.sizes.clone(),
            dtype: None,
            device_id: device.id.clone(),
            threads: 0,
            cache: CacheMode::Warm,
        };
        (task, device)
    }
}

struct Record {
    origin: Arc<Origin>,
    settings: Settings,
    samples: Samples,
}

/// A record's times in milliseconds, or its values of the [`Reader::objective`]. There is at least one.
type Samples = Result<Vec<f64>, Failure>;

/// What the reader of each format is told, and what it settles.
struct Reader<'a> {
    options: &'a ImportOptions,
    /// It is absent where nothing but times will do.
    goal: Option<&'a Goal>,
    /// What the records hold, if that is not their time.
    objective: Option<Objective>,
    notes: Vec<String>,
}

impl Reader<'_> {
    /// The unit of the times called `name`: the user's, or else the one that the file gives, or else milliseconds.
    fn time_unit(&mut self, in_file: Option<&str>, name: &str) -> Result<TimeUnit, String> {
        match (self.options.time_unit, in_file) {
            (Some(unit), _) => Ok(unit),
            (None, Some(unit)) => {
                unit.trim().parse().map_err(|_| format!("the time unit `{unit}` is not known; give --time-unit"))
            }
            (None, None) => {
                let note = format!("`{name}` was taken to be in milliseconds; --time-unit says otherwise");
                if !self.notes.contains(&note) {
                    self.notes.push(note);
                }
                Ok(TimeUnit::Milliseconds)
            }
        }
    }

    fn note_columns(&mut self, remark: &str, names: &[&str]) {
        if !names.is_empty() {
            self.notes.push(format!("{remark}: {}", names.join(", ")));
        }
    }

    fn table(&mut self, sheet: Sheet) -> Result<Vec<Record>, String> {
        if ktt::is_table(&sheet) {
            ktt::table_records(sheet, self)
        } else {
            sheet.records(sheet.prefixed_parameters(), self)
        }
    }
}

/// A time, unless it is one that stands for a failure.
fn checked_time(time_ms: f64) -> Result<f64, Failure> {
    if time_ms > 0.0 && time_ms < NO_REAL_TIME_MS {
        Ok(time_ms)
    } else {
        Err(FailureKind::RuntimeError.because(format!("the time was recorded as {time_ms:e}")))
    }
}

/// The failure that a tool's words for one stand for.
fn failure_named(words: &str) -> Failure {
    let kinds = [
        ("compil", FailureKind::CompileError),
        ("build", FailureKind::CompileError),
        ("timeout", FailureKind::Timeout),
        ("timed out", FailureKind::Timeout),
        ("validation", FailureKind::WrongResult),
        ("differ", FailureKind::WrongResult),
        ("mismatch", FailureKind::WrongResult),
        ("incorrect", FailureKind::WrongResult),
        ("correctness", FailureKind::WrongResult),
        ("wrong", FailureKind::WrongResult),
    ];
    let kind = kinds.into_iter().find(|(word, _)| words.to_lowercase().contains(word));
    let message = if words.is_empty() { "no time was recorded" } else { words };
    kind.map_or(FailureKind::RuntimeError, |(_, kind)| kind).because(message)
}

/// Reads the times in a Kernel Tuner cache, T4 or KTT results, a JSON list of records, or a table in CSV or Parquet. Text
/// may be gzipped. Records of one configuration become the samples of one trial.
pub fn import(path: &Path, options: &ImportOptions) -> Result<Imported, DataError> {
    read(path, options, None).map(|(imported, _)| imported)
}

/// As [`import`], but for the objective of the goal or of the file. If that is not the time, there is a [`Ranking`]. The
/// trials then hold costs that only put them in order, and must be neither shown nor stored.
pub fn import_ranked(
    path: &Path,
    options: &ImportOptions,
    goal: &Goal,
) -> Result<(Imported, Option<Ranking>), DataError> {
    let (imported, ranking) = if path.is_dir() { (read_folder(path)?, None) } else { read(path, options, Some(goal))? };
    let is_own = imported.records.trials.iter().any(|trial| trial.verification != Verification::Imported);
    if let Some(name) = goal.objective.as_ref().filter(|name| is_own && !objective::is_run_time(name, "")) {
        return Err(DataError::unreadable(path, format!("it holds Foretune's own times, and no `{name}`")));
    }
    if ranking.is_none() && goal.direction == Some(Direction::Maximize) {
        let cause = "its objective is the time, which is never maximised; name another with --objective";
        return Err(DataError::unreadable(path, cause));
    }
    Ok((imported, ranking))
}

fn read(path: &Path, options: &ImportOptions, goal: Option<&Goal>) -> Result<(Imported, Option<Ranking>), DataError> {
    let mut reader = Reader { options, goal, objective: None, notes: Vec::new() };
    let is_renamed = options.kernel.is_some() || options.device_name.is_some();
    let ensure_unnamed = || {
        let cause =
            "it is Foretune's own export, which names its kernels and devices; leave out --kernel and --device-name";
        if is_renamed { Err(DataError::unreadable(path, cause)) } else { Ok(()) }
    };
    let is_own_table = |columns: &[String]| {
        OWN_COLUMNS.iter().all(|name| columns.iter().any(|column| column.eq_ignore_ascii_case(name)))
    };
    let found = match Contents::of(path)? {
        Contents::Parquet if is_own_table(&parquet_columns(path)?) => {
            ensure_unnamed()?;
            return Ok((own_export(path, |take| read_parquet(path, usize::MAX, take))?, None));
        }
        Contents::Table(sheet) if is_own_table(&sheet.header) => {
            ensure_unnamed()?;
            return Ok((own_export(path, |take| sheet.into_own_rows().into_iter().try_for_each(take))?, None));
        }
        Contents::Parquet => reader.table(parquet_sheet(path)?),
        Contents::Table(sheet) => reader.table(sheet),
        Contents::Json(text) => {
            let document = json::parse(&text, &mut reader.notes).map_err(|cause| DataError::unreadable(path, cause))?;
            if let Some(rows) = t4::own_rows(&document).filter(|_| !is_renamed) {
                return Ok((own_export(path, |take| rows.into_iter().try_for_each(take))?, None));
            }
            json::records(&document, &mut reader)
        }
    };
    let found = found.map_err(|cause| DataError::unreadable(path, cause))?;
    if found.is_empty() {
        return Err(DataError::unreadable(path, "it holds no records"));
    }
    let Reader { objective, mut notes, .. } = reader;
    let stem = stem(path);
    let lacks =
        |name: fn(&Origin) -> Option<&String>| found.iter().any(|record| unless_blank(name(&record.origin)).is_none());
    let is_named_after_file = options.device_name.is_none() && lacks(|origin| origin.device.as_ref());
    if is_named_after_file {
        notes.push(format!("the device was taken to be `{stem}`; --device-name says otherwise"));
    }
    if options.kernel.is_none() && lacks(|origin| origin.kernel.as_ref()) {
        notes.push(format!("the kernel was taken to be `{stem}`; --kernel says otherwise"));
    }
    let record_count = found.len();
    let mut records = tie(found, &stem, options);
    if records.trials.len() < record_count {
        notes.push(format!("its {record_count} records are the samples of {} trials", records.trials.len()));
    }
    let ranking = objective.map(|objective| Ranking::extract(objective, &mut records.trials));
    records.derive_controls();
    Ok((Imported { records, notes, is_named_after_file }, ranking))
}

/// The names of a table's columns. The records of a JSON list may differ, so each distinct list of names is given. T4
/// results have some only if Foretune wrote them all.
pub(crate) fn column_lists(path: &Path) -> Result<BTreeSet<Vec<String>>, DataError> {
    Ok(match Contents::of(path)? {
        Contents::Parquet => BTreeSet::from([parquet_columns(path)?]),
        Contents::Table(sheet) => BTreeSet::from([sheet.header]),
        Contents::Json(text) => {
            let document: serde_json::Value =
                serde_json::from_str(&text).map_err(|cause| DataError::unreadable(path, cause))?;
            let records = document.as_array().into_iter().flatten();
            t4::own_column_lists(&document)
                .unwrap_or_else(|| records.map(|record| json::keys(record).collect()).collect())
        }
    })
}

fn unless_blank(name: Option<&String>) -> Option<&str> {
    name.map(String::as_str).filter(|name| !name.trim().is_empty())
}

fn stem(path: &Path) -> String {
    let mut name = Path::new(path.file_name().unwrap_or_default());
    while EXTENSIONS.iter().any(|extension| has_extension(name, extension)) {
        name = Path::new(name.file_stem().unwrap_or_default());
    }
    name.to_string_lossy().into_owned()
}

/// Reads configurations: a JSON list or JSON lines of objects, or a table. Columns of results are left out,
/// unless they are among the `parameters`.
pub fn read_configs(path: &Path, parameters: &[&str]) -> Result<Vec<Settings>, DataError> {
    let configs = match Contents::of(path)? {
        Contents::Json(text) => json::configs(&text),
        Contents::Table(sheet) => sheet.configs(parameters),
        Contents::Parquet => parquet_sheet(path)?.configs(parameters),
    };
    let configs = configs.map_err(|cause| DataError::unreadable(path, cause))?;
    if configs.is_empty() { Err(DataError::unreadable(path, "it lists no configuration")) } else { Ok(configs) }
}

type Take<'a> = &'a mut dyn FnMut(Row) -> Result<(), DataError>;

/// What `data export` wrote comes back whole. `read` hands over its rows.
fn own_export(path: &Path, read: impl FnOnce(Take<'_>) -> Result<(), DataError>) -> Result<Imported, DataError> {
    let (mut records, mut decoder) = (Records::default(), Decoder::new(path));
    read(&mut |row| {
        let row = decoder.advance(row)?;
        let trial = row.trial()?;
        if row.has("input") && (row.has(IMAGES_COLUMN) || !records.inputs.contains_key(&trial.task.input_id)) {
            records.add_input(row.input()?);
        }
        if row.has("device") && !records.devices.contains_key(&trial.task.device_id) {
            records.devices.insert(trial.task.device_id.clone(), row.device()?);
        }
        records.trials.push(trial);
        Ok(())
    })?;
    records.derive_controls();
    Ok(Imported { records, ..Imported::default() })
}

/// Makes a trial of the records of each configuration. Consecutive ones of one origin share their task.
fn tie(found: Vec<Record>, stem: &str, options: &ImportOptions) -> Records {
    let mut records = Records::default();
    let mut current: Option<(Arc<Origin>, Arc<Task>)> = None;
    for Record { origin, settings, samples } in found {
        let (_, task) = match &current {
            Some(same) if same.0 == origin => same,
            _ => {
                let (task, device) = origin.task_and_device(stem, options);
                records.devices.insert(device.id.clone(), device);
                current.insert((origin, task.into()))
            }
        };
        let timing = |samples_ms| Timing { samples_ms, ..Timing::single(1.0, 1.0) };
        records.trials.push(Trial {
            id: String::new(),
            task: task.clone(),
            settings,
            features: Features::default(),
            outcome: samples.map(timing).map_or_else(Outcome::Failed, Outcome::Measured),
            verification: Verification::Imported,
            program: String::new(),
            toolchain: String::new(),
            uniform: false,
            run: String::new(),
            seed: 0,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            recorded_at_ms: 0,
        });
    }
    records.trials = pool_repeats(records.trials);
    records.trials.iter_mut().for_each(|trial| trial.id = imported_id(trial));
    records
}

/// It depends only on what was recorded, and not on the order of the samples, so that importing it again adds nothing.
fn imported_id(trial: &Trial) -> String {
    let result = trial.outcome.timing().map_or_else(
        || trial.outcome.name(),
        |timing| {
            let mut samples = Vec::from_iter(timing.samples_ms.iter().map(|sample| format!("{sample:.12e}")));
            samples.sort();
            samples.join(",")
        },
    );
    digest([&trial.task.id(), &trial.settings.key(), &result])
}
