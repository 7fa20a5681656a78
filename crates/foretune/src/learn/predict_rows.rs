//! Predicting the rows of a table, with no kernel's file.

use std::path::Path;

use foretune_core::{Description, Frame, Real, Value};
use foretune_data::{DataError, PREDICTION_COLUMNS, QueryTable, write_predicted_rows};
use foretune_model::{Model, RowPrediction, TablePredictions};

use crate::Error;
use crate::files::ensure_not_among;

/// The rows of a file, in its order, and what a model expects of each.
#[derive(Clone, Debug)]
pub struct PredictedRows {
    pub rows: Frame,
    pub predictions: Vec<RowPrediction>,
    /// The columns that had no effect on the predictions.
    pub unused_columns: Vec<String>,
}

/// Predicts each row of a CSV, Parquet or JSON file. `device_name` is the device of a file that has no column for it.
pub fn predict_rows(model: &Model, file: &Path, device_name: Option<&str>) -> Result<PredictedRows, Error> {
    let unusable = |cause: String| DataError::Unreadable { path: file.to_owned(), cause };
    let mut table = QueryTable::read(file)?;
    if let Some(name) = device_name {
        if table.frame.column(Description::DEVICE).is_some() {
            return Err(unusable("it has a column `device`, so leave out --device-name".into()).into());
        }
        table.frame.push_column(Description::DEVICE, vec![Some(name.into()); table.frame.row_count()]);
    }
    let TablePredictions { rows: predictions, unused_columns } =
        model.predict_rows(&table.frame).map_err(|error| match error.row {
            Some(row) => unusable(format!("{}: {error}", table.location(row))),
            None => unusable(error.to_string()),
        })?;
    Ok(PredictedRows { rows: table.frame, predictions, unused_columns })
}

impl PredictedRows {
    /// Returns the rows with a column for each part of their predictions.
    pub fn into_frame(self) -> Frame {
        fn number(number: f64) -> Value {
            Value::Real(Real(number))
        }
        let cells: [fn(&RowPrediction) -> Option<Value>; _] = [
            |prediction| Some(number(prediction.time_ms)),
            |prediction| prediction.interval_ms.map(|[low, _]| number(low)),
            |prediction| prediction.interval_ms.map(|[_, high]| number(high)),
            |prediction| Some(number(prediction.failure_probability)),
            |prediction| prediction.outside_data.as_deref().map(Value::from),
        ];
        let mut frame = self.rows;
        for (name, cell) in PREDICTION_COLUMNS.into_iter().zip(cells) {
            frame.push_column(name, self.predictions.iter().map(cell).collect());
        }
        frame
    }
}

/// Writes the result of [`PredictedRows::into_frame`] as CSV, Parquet or JSON. It replaces no file but earlier
/// predictions, and never the `query` that they are of.
pub fn write_predictions(frame: &Frame, output: &Path, query: &Path) -> Result<(), Error> {
    ensure_not_among(output, &[query], "the list of configurations")?;
    Ok(write_predicted_rows(frame, output)?)
}
