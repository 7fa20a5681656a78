//! Files for other tools: T4 results, or a flat table with a row for each trial, joined with its input and device.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use foretune_core::{FailureKind, Frame, InputInfo, Outcome, Records, Trial};
use serde_json::{Value, json};

use crate::atomic_file::write_atomically;
use crate::error::DataError;
use crate::interchange::{NATIVE_T4_FIELD, PARAMETER_PREFIX, has_extension, looks_like_formula};
use crate::overwrite::{PREDICTION_COLUMNS, TableKind};
use crate::schema::{FEATURE_PREFIX, PATTERN_PREFIX, Row, device_row, input_row, trial_row};
use crate::table::{NumericType, Table};

/// The numeric columns that may be null in every row, and would then be written as text.
const NULLABLE_NUMERIC_COLUMNS: [(&str, NumericType); 18] = [
    ("interference", NumericType::Float),
    ("remeasured_at_ms", NumericType::Integer),
    ("time_ms", NumericType::Float),
    ("control_ms", NumericType::Float),
    ("prepare_ms", NumericType::Float),
    ("predicted_time_ms", NumericType::Float),
    ("opt_in_shared_bytes", NumericType::Integer),
    ("compute_capability", NumericType::Integer),
    ("memory_bytes", NumericType::Integer),
    ("l2_bytes", NumericType::Integer),
    ("multiprocessors", NumericType::Integer),
    ("threads_per_multiprocessor", NumericType::Integer),
    ("blocks_per_multiprocessor", NumericType::Integer),
    ("registers_per_multiprocessor", NumericType::Integer),
    ("shared_bytes_per_multiprocessor", NumericType::Integer),
    ("clock_mhz", NumericType::Integer),
    ("bandwidth_gbs", NumericType::Float),
    ("latency_ns", NumericType::Float),
];

/// Writes a row for each trial, as the path's extension says: `.csv`, `.parquet`, or `.json` for T4 results. It
/// replaces no file but an earlier export.
pub fn export(records: &Records, path: &Path) -> Result<(), DataError> {
    // Images are large, so only the first row of each input has them.
    let mut inputs_with_images = HashSet::new();
    let rows = records
        .trials
        .iter()
        .map(|trial| (trial, joined_row(records, trial, inputs_with_images.insert(&trial.task.input_id))));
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
        TableKind::Predictions => usize::from(PREDICTION_COLUMNS.contains(&name)),
        _ => prefixes.iter().position(|prefix| name.starts_with(prefix)).map_or(0, |rank| rank + 1),
    };
    if has_extension(path, "parquet") {
        rows.collect::<Table>().sort_columns(rank).with_declared_types(&NULLABLE_NUMERIC_COLUMNS).write_parquet(path)
    } else if has_extension(path, "csv") {
        rows.map(escape_formulas).collect::<Table>().sort_columns(rank).write_csv(path)
    } else {
        write_json(path, &json!(rows.collect::<Vec<_>>()))
    }
}

/// Writes a frame of rows and their predictions, as [`write_table`] would.
pub fn write_predicted_rows(frame: &Frame, path: &Path) -> Result<(), DataError> {
    let is_csv = has_extension(path, "csv");
    let names = Vec::from_iter(
        frame.columns().map(|(name, _)| if is_csv { escape_text(name.to_owned()) } else { name.to_owned() }),
    );
    TableKind::Predictions.ensure_replaceable_by(path, &names)?;
    let cells = |cells: &[Option<foretune_core::Value>]| {
        Vec::from_iter(cells.iter().map(|cell| if is_csv { escape_cell(json!(cell)) } else { json!(cell) }))
    };
    let table = || {
        Table::from_columns(
            names.iter().cloned().zip(frame.columns().map(|(_, column)| cells(column))),
            frame.row_count(),
        )
    };
    match is_csv {
        true => table().write_csv(path),
        false if has_extension(path, "parquet") => table().write_parquet(path),
        false => write_json(path, &json!(frame)),
    }
}

fn write_json(path: &Path, document: &Value) -> Result<(), DataError> {
    write_atomically(path, |file| file.write_all(format!("{document}\n").as_bytes())).map_err(DataError::writing(path))
}

/// T4 has no place for the task, so each result names it in fields of its own, which the schema allows.
fn t4_result(records: &Records, trial: &Trial, native_row: Row) -> Value {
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
    // The label keeps times of different inputs, types or thread counts from being imported as one task.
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
        NATIVE_T4_FIELD: native_row,
        "sizes": task.sizes,
        "input": input.map(|input| format!("{input}, {}", task.label())),
    })
}

/// A trial's row, with the columns of its input and its device, and a column for each parameter.
fn joined_row(records: &Records, trial: &Trial, include_images: bool) -> Row {
    let mut row = trial_row(trial);
    if let Some(input) = records.inputs.get(&trial.task.input_id) {
        let images = input.images.clone().filter(|_| include_images);
        row.extend(input_row(&InputInfo { images, ..input.clone() }));
    }
    row.extend(records.devices.get(&trial.task.device_id).map(device_row).unwrap_or_default());
    row.extend(trial.settings.iter().map(|(name, value)| (format!("{PARAMETER_PREFIX}{name}"), json!(value))));
    row
}

/// Puts an apostrophe before each name and cell that a spreadsheet would evaluate as a formula.
fn escape_formulas(row: Row) -> Row {
    row.into_iter().map(|(name, cell)| (escape_text(name), escape_cell(cell))).collect()
}

fn escape_text(text: String) -> String {
    if looks_like_formula(&text) { format!("'{text}") } else { text }
}

fn escape_cell(cell: Value) -> Value {
    if let Value::String(text) = cell { escape_text(text).into() } else { cell }
}
