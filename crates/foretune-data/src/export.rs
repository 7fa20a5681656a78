//! Files for other tools: T4 results, or a flat table with a row for each trial, joined with its input and device.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use foretune_core::{FailureKind, InputInfo, Outcome, Records, Trial};
use serde_json::{Value, json};

use crate::output::PREDICTED_TIME;
use crate::schema::{FEATURE_PREFIX, PATTERN_PREFIX, VERSION_COLUMN, device_row, input_row, trial_row};
use crate::table::{Numeric, Row, Table};
use crate::{DataError, TableKind, write_atomically};

pub(crate) const PARAMETER_PREFIX: &str = "config.";
/// A table with these is Foretune's own.
pub(crate) const OWN_COLUMNS: [&str; 2] = [VERSION_COLUMN, "kernel_id"];

/// In a T4 result, it holds the whole trial, so that an import gives back the same one.
pub(crate) const OWN_FIELD: &str = "foretune";
pub(crate) const TABLE_FORMATS: [&str; 3] = ["parquet", "csv", "json"];

/// The columns of numbers that may be null in every row, and would then be taken for text.
const OPTIONAL_NUMBERS: [(&str, Numeric); 16] = [
    ("interference", Numeric::Real),
    ("remeasured_at_ms", Numeric::Whole),
    ("time_ms", Numeric::Real),
    ("control_ms", Numeric::Real),
    ("prepare_ms", Numeric::Real),
    ("predicted_time_ms", Numeric::Real),
    ("memory_bytes", Numeric::Whole),
    ("l2_bytes", Numeric::Whole),
    ("multiprocessors", Numeric::Whole),
    ("threads_per_multiprocessor", Numeric::Whole),
    ("blocks_per_multiprocessor", Numeric::Whole),
    ("registers_per_multiprocessor", Numeric::Whole),
    ("shared_bytes_per_multiprocessor", Numeric::Whole),
    ("clock_mhz", Numeric::Whole),
    ("bandwidth_gbs", Numeric::Real),
    ("latency_ns", Numeric::Real),
];

pub(crate) fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// Writes a row for each trial, as the path's extension says: `.csv`, `.parquet`, or `.json` for T4 results. It
/// replaces no file but an earlier export.
pub fn export(records: &Records, path: &Path) -> Result<(), DataError> {
    // Images are large, so only the first row of each input has them.
    let mut pictured = HashSet::new();
    let rows =
        records.trials.iter().map(|trial| (trial, joined(records, trial, pictured.insert(&trial.task.input_id))));
    if has_extension(path, "json") {
        TableKind::Trials.ensure_replaceable(path)?;
        let results = Vec::from_iter(rows.map(|(trial, row)| t4_result(records, trial, row)));
        return write_json(
            path,
            &json!({"schema_version": "1.0.0", "metadata": {"timeunit": "milliseconds"}, "results": results}),
        );
    }
    write_table(rows.map(|(_, row)| row), TableKind::Trials, path)
}

/// Writes rows of named cells as CSV, Parquet or a JSON list, as the path's extension says. It replaces no file but an
/// earlier table of that kind.
pub fn write_table(
    rows: impl Iterator<Item = impl IntoIterator<Item = (String, Value)>>,
    kind: TableKind,
    path: &Path,
) -> Result<(), DataError> {
    kind.ensure_replaceable(path)?;
    let rows = rows.map(Row::from_iter);
    let prefixes = [PARAMETER_PREFIX, FEATURE_PREFIX, PATTERN_PREFIX];
    let rank = |name: &str| match kind {
        TableKind::Predictions => usize::from(name.ends_with(PREDICTED_TIME)),
        _ => prefixes.iter().position(|prefix| name.starts_with(prefix)).map_or(0, |rank| rank + 1),
    };
    if has_extension(path, "parquet") {
        rows.collect::<Table>().arrange(rank).declaring(&OPTIONAL_NUMBERS).write_parquet(path)
    } else if has_extension(path, "csv") {
        rows.map(keep_as_text).collect::<Table>().arrange(rank).write_csv(path)
    } else {
        write_json(path, &json!(rows.collect::<Vec<_>>()))
    }
}

fn write_json(path: &Path, document: &Value) -> Result<(), DataError> {
    write_atomically(path, |file| file.write_all(format!("{document}\n").as_bytes())).map_err(DataError::writing(path))
}

/// T4 has no place for the task, so each result names it in fields of its own, which the schema allows.
fn t4_result(records: &Records, trial: &Trial, own: Row) -> Value {
    let Trial { task, settings, outcome, .. } = trial;
    let (invalidity, time) = match outcome {
        Outcome::Measured(timing) => ("correct", json!(timing.time_ms())),
        Outcome::Failed(failure) => {
            let invalidity = match failure.kind {
                FailureKind::CompileError => "compile",
                FailureKind::RuntimeError | FailureKind::Disturbed => "runtime",
                FailureKind::WrongResult => "correctness",
                FailureKind::Timeout => "timeout",
            };
            (invalidity, json!(failure.message))
        }
    };
    // Times of unlike inputs, types or thread counts must not come back as one task.
    let input = records
        .inputs
        .get(&task.input_id)
        .map(|input| format!("{}, {} threads, {} cache", input.name, task.threads, task.cache));
    json!({
        "configuration": settings,
        "times": {"runtimes": outcome.timing().map_or(&[][..], |timing| &timing.samples_ms)},
        "invalidity": invalidity,
        "correctness": u8::from(outcome.timing().is_some()),
        "measurements": [{"name": "time", "value": time, "unit": "ms"}],
        "objectives": ["time"],
        "kernel_name": task.kernel,
        "device_name": records.devices.get(&task.device_id).map(|device| &device.name),
        OWN_FIELD: own,
        "sizes": task.sizes,
        "input": input.map(|input| format!("{input}, {}", task.label())),
    })
}

fn joined(records: &Records, trial: &Trial, has_images: bool) -> Row {
    let mut row = trial_row(trial);
    let shown = |own: &InputInfo| InputInfo { images: own.images.clone().filter(|_| has_images), ..own.clone() };
    row.extend(records.inputs.get(&trial.task.input_id).map(|own| input_row(&shown(own))).unwrap_or_default());
    row.extend(records.devices.get(&trial.task.device_id).map(device_row).unwrap_or_default());
    row.extend(trial.settings.iter().map(|(name, value)| (format!("{PARAMETER_PREFIX}{name}"), json!(value))));
    row
}

/// A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first.
pub(crate) fn looks_like_formula(text: &str) -> bool {
    text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@'])
}

fn keep_as_text(row: Row) -> Row {
    let guarded = |text: String| if looks_like_formula(&text) { format!("'{text}") } else { text };
    let cell = |cell| if let Value::String(text) = cell { guarded(text).into() } else { cell };
    row.into_iter().map(|(name, own)| (guarded(name), cell(own))).collect()
}
