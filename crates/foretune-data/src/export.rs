//! One flat table for other tools: a row for each trial, joined with its input and device.

use std::path::Path;

use foretune_core::{Records, Trial};
use serde_json::{Value, json};

use crate::DataError;
use crate::schema::{FEATURE_PREFIX, PATTERN_PREFIX, device_row, input_row, trial_row};
use crate::table::{Row, Table};

const PARAMETER_PREFIX: &str = "config.";

/// Writes CSV or Parquet, as the path's extension says.
pub fn export(records: &Records, path: &Path) -> Result<(), DataError> {
    let rows = records.trials.iter().map(|trial| joined(records, trial));
    let prefixes = [PARAMETER_PREFIX, FEATURE_PREFIX, PATTERN_PREFIX];
    let rank = |name: &str| prefixes.iter().position(|prefix| name.starts_with(prefix)).map_or(0, |rank| rank + 1);
    match path.extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(extension) if extension == "parquet" => rows.collect::<Table>().arrange(rank).write_parquet(path),
        Some(extension) if extension == "csv" => {
            rows.map(keep_as_text).collect::<Table>().arrange(rank).write_csv(path)
        }
        _ => Err(DataError::UnknownFormat(path.to_owned())),
    }
}

fn joined(records: &Records, trial: &Trial) -> Row {
    let mut row = trial_row(trial);
    row.extend(records.inputs.get(&trial.task.input_id).map(input_row).unwrap_or_default());
    row.extend(records.devices.get(&trial.task.device_id).map(device_row).unwrap_or_default());
    row.extend(trial.settings.iter().map(|(name, value)| (format!("{PARAMETER_PREFIX}{name}"), json!(value))));
    row
}

/// A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first.
fn keep_as_text(mut row: Row) -> Row {
    for cell in row.values_mut() {
        if let Value::String(text) = cell
            && (text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']))
        {
            text.insert(0, '\'');
        }
    }
    row
}
