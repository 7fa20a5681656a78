//! Importing other tools' results.
//!
//! `contents` detects a file's format. A reader for that format (`kernel_tuner`, `t4`, `ktt`, or `columns` for any
//! other table) turns it into plain `record`s, and notes its assumptions in the `context`. `trials` then assigns the
//! records to a kernel and a device. Foretune's own exports skip those steps: `native` decodes them whole.
//!
//! A table is first read into a `sheet` of text cells. `names` says what a column's name suggests, `inference` what its
//! values suggest, and `cells` parses them. `status_columns`, `unit_columns` and `summary_rows` handle the columns and
//! rows that are neither parameters nor times. `origins` reads each row's input and device, and `mixed_inputs` refuses a
//! table that should have named them. `query` reads a table that has no times, for a model to fill them in.

mod cells;
mod columns;
mod contents;
mod context;
mod csv;
mod inference;
mod json;
mod json_values;
mod kernel_tuner;
mod ktt;
mod mixed_inputs;
mod names;
mod native;
mod objective;
mod options;
mod origins;
mod query;
mod record;
mod repeats;
mod sheet;
mod status_columns;
mod summary_rows;
mod t4;
#[cfg(test)]
mod tests;
mod time_unit;
mod trials;
mod unit_columns;

use std::collections::BTreeSet;
use std::path::Path;

use foretune_core::{Records, Settings, Verification};

use self::contents::{Contents, parquet_sheet};
use self::context::ImportContext;
pub(crate) use self::names::is_result_column;
pub use self::objective::{Direction, Goal, Objective, Ranking};
pub use self::options::{ImportOptions, KernelName};
pub use self::query::QueryTable;
use self::record::{Origin, Record};
pub use self::repeats::pool_repeats;
use self::sheet::Sheet;
pub use self::time_unit::TimeUnit;
use self::trials::{non_blank, to_trials};
use crate::dataset::Dataset;
use crate::error::DataError;
use crate::interchange::has_extension;
use crate::table::parquet_columns;

/// These extensions are stripped from a file's name before it is used as the name of a kernel or a device.
const EXTENSIONS: [&str; 8] = ["gz", "json", "jsonl", "t4", "csv", "tsv", "txt", "parquet"];

/// The contents of one result file or dataset folder.
#[derive(Clone, Debug, Default)]
pub struct Imported {
    /// The trials are in the file's order.
    pub records: Records,
    /// Notes for the user on what was assumed or left out.
    pub notes: Vec<String>,
    /// Whether the file's name was used as the device's, because nothing else named the device.
    pub is_named_after_file: bool,
}

/// Reads the times in a Kernel Tuner cache, T4 or KTT results, a JSON list of records, or a table in CSV or Parquet.
/// Text may be gzipped. Records of one configuration become the samples of one trial.
pub fn import(path: &Path, options: &ImportOptions) -> Result<Imported, DataError> {
    read_file(path, options, None).map(|(imported, _)| imported)
}

/// Like [`import`], but reads the objective that the goal or the file names.
///
/// If that objective is not the time, a [`Ranking`] is returned too. The trials then hold costs that only order them,
/// and that must be neither shown nor stored.
pub fn import_ranked(
    path: &Path,
    options: &ImportOptions,
    goal: &Goal,
) -> Result<(Imported, Option<Ranking>), DataError> {
    let (imported, ranking) =
        if path.is_dir() { (read_dataset(path)?, None) } else { read_file(path, options, Some(goal))? };
    let is_native = imported.records.trials.iter().any(|trial| trial.verification != Verification::Imported);
    if let Some(name) = goal.objective.as_ref().filter(|name| is_native && !objective::is_run_time(name, "")) {
        return Err(DataError::unreadable(path, format!("it holds Foretune's own times, and no `{name}`")));
    }
    if ranking.is_none() && goal.direction == Some(Direction::Maximize) {
        let cause = "its objective is the time, which is never maximised; name another with --objective";
        return Err(DataError::unreadable(path, cause));
    }
    Ok((imported, ranking))
}

/// Reads a dataset's folder. A folder that has files but no trials is refused, since the user meant those files.
pub(crate) fn read_dataset(path: &Path) -> Result<Imported, DataError> {
    let records = Dataset::at(path).read()?;
    let has_files = || path.read_dir().into_iter().flatten().flatten().any(|entry| entry.path().is_file());
    if records.trials.is_empty() && has_files() {
        return Err(DataError::unreadable(path, "it is not a dataset; name the files in it"));
    }
    Ok(Imported { records, ..Imported::default() })
}

fn read_file(
    path: &Path,
    options: &ImportOptions,
    goal: Option<&Goal>,
) -> Result<(Imported, Option<Ranking>), DataError> {
    let mut context = ImportContext { options, goal, objective: None, notes: Vec::new() };
    let overrides_names = options.kernel.is_some() || options.device_name.is_some();
    // An export keeps its own names. The options may name one of its kernels, as those that compile it must.
    let native_import = |records: Records| {
        let is_present = |id: &str| records.trials.iter().any(|trial| trial.task.kernel_id == id);
        if options.device_name.is_some() || options.kernel.as_ref().is_some_and(|kernel| !is_present(&kernel.id)) {
            let cause = "it is Foretune's own export, which names its kernels and devices; leave out --kernel and --device-name";
            return Err(DataError::unreadable(path, cause));
        }
        Ok((Imported { records, ..Imported::default() }, None))
    };
    let file_records = match Contents::read(path)? {
        Contents::Parquet if native::has_native_columns(&parquet_columns(path)?) => {
            return native::decode_parquet(path).and_then(native_import);
        }
        Contents::Table(sheet) if native::has_native_columns(&sheet.header) => {
            return native::decode_rows(path, sheet.into_native_rows()).and_then(native_import);
        }
        Contents::Parquet => table_records(parquet_sheet(path)?, &mut context),
        Contents::Table(sheet) => table_records(sheet, &mut context),
        Contents::Json(text) => {
            let document =
                json::parse(&text, &mut context.notes).map_err(|cause| DataError::unreadable(path, cause))?;
            if let Some(rows) = t4::native_rows(&document).filter(|_| !overrides_names) {
                return native::decode_rows(path, rows).and_then(native_import);
            }
            json::records(&document, &mut context)
        }
    };
    let file_records = file_records.map_err(|cause| DataError::unreadable(path, cause))?;
    if file_records.is_empty() {
        return Err(DataError::unreadable(path, "it holds no records"));
    }
    Ok(assemble(file_records, &file_stem(path), context))
}

fn table_records(sheet: Sheet, context: &mut ImportContext<'_>) -> Result<Vec<Record>, String> {
    if ktt::is_table(&sheet) {
        ktt::table_records(sheet, context)
    } else {
        sheet.records(sheet.prefixed_parameters(), context)
    }
}

/// Turns a file's records into trials, and notes which names had to be taken from the file's `stem`.
fn assemble(file_records: Vec<Record>, stem: &str, context: ImportContext<'_>) -> (Imported, Option<Ranking>) {
    let ImportContext { options, objective, mut notes, .. } = context;
    let any_record_lacks = |name_of: fn(&Origin) -> Option<&String>| {
        file_records.iter().any(|record| non_blank(name_of(&record.origin)).is_none())
    };
    let is_named_after_file = options.device_name.is_none() && any_record_lacks(|origin| origin.device.as_ref());
    if is_named_after_file {
        notes.push(format!("the device was taken to be `{stem}`; --device-name says otherwise"));
    }
    if options.kernel.is_none() && any_record_lacks(|origin| origin.kernel.as_ref()) {
        notes.push(format!("the kernel was taken to be `{stem}`; --kernel says otherwise"));
    }
    let record_count = file_records.len();
    let mut records = to_trials(file_records, stem, options);
    if records.trials.len() < record_count {
        notes.push(format!("its {record_count} records are the samples of {} trials", records.trials.len()));
    }
    let ranking = objective.map(|objective| Ranking::extract(objective, &mut records.trials));
    records.derive_controls();
    (Imported { records, notes, is_named_after_file }, ranking)
}

/// The names of a table's columns. The records of a JSON list may differ, so each distinct list of names is returned.
/// T4 results have columns only if Foretune wrote all of them.
pub(crate) fn column_lists(path: &Path) -> Result<BTreeSet<Vec<String>>, DataError> {
    Ok(match Contents::read(path)? {
        Contents::Parquet => BTreeSet::from([parquet_columns(path)?]),
        Contents::Table(sheet) => BTreeSet::from([sheet.header]),
        Contents::Json(text) => {
            let document: serde_json::Value =
                serde_json::from_str(&text).map_err(|cause| DataError::unreadable(path, cause))?;
            let records = document.as_array().into_iter().flatten();
            t4::native_column_lists(&document)
                .unwrap_or_else(|| records.map(|record| json_values::keys(record).collect()).collect())
        }
    })
}

/// The file's name without any of the known extensions, so that `A100.json.gz` gives `A100`.
fn file_stem(path: &Path) -> String {
    let mut name = Path::new(path.file_name().unwrap_or_default());
    while EXTENSIONS.iter().any(|extension| has_extension(name, extension)) {
        name = Path::new(name.file_stem().unwrap_or_default());
    }
    name.to_string_lossy().into_owned()
}

/// Reads configurations: a JSON list or JSON lines of objects, or a table. Columns of results are left out,
/// unless they are among the `parameters`.
pub fn read_configs(path: &Path, parameters: &[&str]) -> Result<Vec<Settings>, DataError> {
    let configs = match Contents::read(path)? {
        Contents::Json(text) => json::configs(&text),
        Contents::Table(sheet) => sheet.configs(parameters),
        Contents::Parquet => parquet_sheet(path)?.configs(parameters),
    };
    let configs = configs.map_err(|cause| DataError::unreadable(path, cause))?;
    if configs.is_empty() { Err(DataError::unreadable(path, "it lists no configuration")) } else { Ok(configs) }
}
