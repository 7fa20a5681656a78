//! Reading other tools' results. Each reader gives plain [`Record`]s, and this file ties them to a kernel and a device.

mod cells;
mod columns;
mod contents;
mod csv;
mod json;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use foretune_core::{
    CacheMode, DeviceInfo, Failure, FailureKind, Features, Hardware, Outcome, Records, Settings, Task, Timing, Trial,
    Verification, digest,
};

pub use self::cells::TimeUnit;
use self::contents::{Contents, parquet_sheet};
use crate::DataError;
use crate::export::has_extension;
use crate::schema::{Decoder, IMAGES_COLUMN, VERSION_COLUMN};
use crate::table::{Row, has_columns, read_parquet};

/// A table with these is Foretune's own.
const OWN_COLUMNS: [&str; 2] = [VERSION_COLUMN, "kernel_id"];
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
    time_ms: Result<f64, Failure>,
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
        ("timeout", FailureKind::Timeout),
        ("correctness", FailureKind::WrongResult),
        ("wrong", FailureKind::WrongResult),
    ];
    let kind = kinds.into_iter().find(|(word, _)| words.to_lowercase().contains(word));
    let message = if words.is_empty() { "no time was recorded" } else { words };
    kind.map_or(FailureKind::RuntimeError, |(_, kind)| kind).because(message)
}

/// Reads a Kernel Tuner cache, T4 results, or a table in CSV or Parquet. Text may be gzipped.
pub fn import(path: &Path, options: &ImportOptions) -> Result<Imported, DataError> {
    let mut notes = Vec::new();
    let is_renamed = options.kernel.is_some() || options.device_name.is_some();
    let ensure_unnamed = || {
        let cause =
            "it is Foretune's own export, which names its kernels and devices; leave out --kernel and --device-name";
        if is_renamed { Err(DataError::unreadable(path, cause)) } else { Ok(()) }
    };
    let records = match Contents::of(path)? {
        Contents::Parquet if has_columns(path, &OWN_COLUMNS)? => {
            ensure_unnamed()?;
            return own_export(path, |take| read_parquet(path, usize::MAX, take));
        }
        Contents::Table(sheet) if sheet.has_columns(&OWN_COLUMNS) => {
            ensure_unnamed()?;
            return own_export(path, |take| sheet.into_own_rows().into_iter().try_for_each(take));
        }
        Contents::Parquet => parquet_sheet(path)?.records(options, &mut notes),
        Contents::Table(sheet) => sheet.records(options, &mut notes),
        Contents::Json(text) => {
            let document = json::parse(&text, &mut notes).map_err(|cause| DataError::unreadable(path, cause))?;
            if let Some(rows) = json::own_rows(&document).filter(|_| !is_renamed) {
                return own_export(path, |take| rows.into_iter().try_for_each(take));
            }
            if options.time_column.is_some() || !options.ignore.is_empty() {
                notes.push("--time-column and --ignore are only for tables, and do nothing here".to_owned());
            }
            json::records(&document, options)
        }
    };
    let records = records.map_err(|cause| DataError::unreadable(path, cause))?;
    if records.is_empty() {
        return Err(DataError::unreadable(path, "it holds no records"));
    }
    let stem = stem(path);
    let is_named_after_file =
        options.device_name.is_none() && records.iter().any(|own| unless_blank(own.origin.device.as_ref()).is_none());
    if is_named_after_file {
        notes.push(format!("the device was taken to be `{stem}`; --device-name says otherwise"));
    }
    if options.kernel.is_none() && records.iter().any(|own| unless_blank(own.origin.kernel.as_ref()).is_none()) {
        notes.push(format!("the kernel was taken to be `{stem}`; --kernel says otherwise"));
    }
    Ok(Imported { records: tie(records, &stem, options), notes, is_named_after_file })
}

fn unless_blank(name: Option<&String>) -> Option<&str> {
    name.map(String::as_str).filter(|name| !name.trim().is_empty())
}

fn stem(path: &Path) -> String {
    let mut name = Path::new(path.file_name().unwrap_or_default());
    while ["gz", "json", "t4", "csv", "tsv", "txt", "parquet"].iter().any(|own| has_extension(name, own)) {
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

/// Makes a trial of each record. Consecutive ones of one origin share their task.
fn tie(found: Vec<Record>, stem: &str, options: &ImportOptions) -> Records {
    let mut records = Records::default();
    let mut current: Option<(Arc<Origin>, Arc<Task>, String)> = None;
    for Record { origin, settings, time_ms } in found {
        let (_, task, task_id) = match &current {
            Some(same) if same.0 == origin => same,
            _ => {
                let (task, device) = origin.task_and_device(stem, options);
                records.devices.insert(device.id.clone(), device);
                let id = task.id();
                current.insert((origin, task.into(), id))
            }
        };
        // The id depends only on what was recorded, so that importing it again adds nothing.
        let result = time_ms.as_ref().map_or_else(|failure| failure.kind.to_string(), |time| format!("{time:.12e}"));
        let timing = |time| Timing::single(time, 1.0);
        records.trials.push(Trial {
            id: digest([task_id, &settings.key(), &result]),
            task: task.clone(),
            settings,
            features: Features::default(),
            outcome: time_ms.map(timing).map_or_else(Outcome::Failed, Outcome::Measured),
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
    records.derive_controls();
    records
}
