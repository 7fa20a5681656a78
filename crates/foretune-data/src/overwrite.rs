//! Keeping an output from replacing a file of another kind.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use foretune_core::{
    CacheMode, Description, DeviceInfo, FailureKind, Features, Gpu, GpuLanguage, Hardware, InputInfo, Outcome,
    Processor, Settings, Task, Trial, Verification,
};

use crate::error::DataError;
use crate::import::{column_lists, is_result_column};
use crate::interchange::{NATIVE_COLUMNS, PARAMETER_PREFIX, has_extension};
use crate::schema::{FEATURE_PREFIX, PATTERN_PREFIX, device_row, input_row, trial_row};

const TABLE_EXTENSIONS: [&str; 3] = ["parquet", "csv", "json"];
/// Every kind of output except a table is recognised from this many bytes at the start of its file.
const HEAD_BYTES: u64 = 4096;
pub(crate) const PREDICTED_TIME: &str = "predicted_time_ms";
const PREDICTED_RATIO: &str = "predicted_ratio";
/// The columns that `predict` writes after those that it was asked about.
pub const PREDICTION_COLUMNS: [&str; 7] = [
    PREDICTED_TIME,
    "low_predicted_time_ms",
    "high_predicted_time_ms",
    "failure_chance",
    "outside_data",
    "bound_by",
    "no_estimate",
];
/// The columns that `evaluate` writes before the parameters.
const EVALUATION_COLUMNS: [&str; 7] =
    ["kernel", "input", "device", "outcome", "time_ms", PREDICTED_TIME, PREDICTED_RATIO];

/// Fails if the path holds anything but an earlier output of the same kind. `is_same_kind` is given the file's first
/// bytes, and `kind` describes the output, as in "a Foretune model". An empty file has nothing to lose.
pub fn ensure_replaceable(
    path: &Path,
    kind: &'static str,
    is_same_kind: impl FnOnce(&[u8]) -> bool,
) -> Result<(), DataError> {
    // Opening a pipe would wait for its writer.
    if path.exists() && !path.is_file() {
        let cause = if path.is_dir() {
            io::ErrorKind::IsADirectory.into()
        } else {
            io::Error::other("it is not a regular file")
        };
        return Err(DataError::writing(path)(cause));
    }
    let mut head = Vec::new();
    match File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head)) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(DataError::writing(path)(cause)),
        _ if head.is_empty() || is_same_kind(&head) => Ok(()),
        _ => Err(DataError::OtherKind { path: path.to_owned(), kind }),
    }
}

/// The kinds of table that Foretune writes. Each is recognised by its columns. A table to which a user has added a
/// column matches no kind, and so is never overwritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableKind {
    /// A dataset's trials, from [`export`](crate::export).
    Trials,
    /// Configurations with their predicted times.
    Predictions,
    /// Trials with their measured and predicted times.
    Evaluation,
}

impl TableKind {
    /// Fails if the path's extension names no format, or if it holds anything but an earlier table of this kind.
    pub fn ensure_replaceable(self, path: &Path) -> Result<(), DataError> {
        self.ensure_columns(path, |lists| self.matches(lists))
    }

    /// As [`Self::ensure_replaceable`], for predictions of rows that may have any columns. An earlier table may have only
    /// columns that the new one has too, or that name or describe an input or a device. Any other could be a user's notes.
    pub(crate) fn ensure_replaceable_by(self, path: &Path, new_columns: &[String]) -> Result<(), DataError> {
        let is_expendable = |column: &String| {
            new_columns.contains(column) || Description::is_name_column(column.split('.').next().unwrap_or_default())
        };
        let is_earlier_output = |columns: &Vec<String>| {
            columns.iter().any(|column| column == PREDICTED_TIME) && columns.iter().all(is_expendable)
        };
        self.ensure_columns(path, |lists| !lists.is_empty() && lists.iter().all(is_earlier_output))
    }

    fn ensure_columns(self, path: &Path, accepts: impl Fn(&BTreeSet<Vec<String>>) -> bool) -> Result<(), DataError> {
        if !TABLE_EXTENSIONS.iter().any(|extension| has_extension(path, extension)) {
            return Err(DataError::UnknownFormat(path.to_owned()));
        }
        let kind = match self {
            Self::Trials => "a table from `foretune data export`",
            Self::Predictions => "a table from `foretune predict`",
            Self::Evaluation => "a table from `foretune evaluate`",
        };
        ensure_replaceable(path, kind, |_| column_lists(path).is_ok_and(|lists| accepts(&lists)))
    }

    fn matches(self, column_lists: &BTreeSet<Vec<String>>) -> bool {
        let columns = || column_lists.iter().flatten().map(String::as_str);
        let has_column = |name: &str| columns().any(|column| column == name);
        let is_parameter = |column: &str| column.starts_with(PARAMETER_PREFIX);
        let has_parameters = columns().any(is_parameter);
        match self {
            Self::Trials => {
                let fixed_columns = fixed_export_columns();
                let is_feature =
                    |column: &str| column.starts_with(FEATURE_PREFIX) || column.starts_with(PATTERN_PREFIX);
                // A dataset's own segments have no column for each parameter.
                NATIVE_COLUMNS.into_iter().all(has_column)
                    && has_parameters
                    && columns()
                        .all(|column| fixed_columns.contains(column) || is_parameter(column) || is_feature(column))
            }
            Self::Evaluation => {
                has_column(PREDICTED_TIME)
                    && has_column(PREDICTED_RATIO)
                    && has_parameters
                    && columns().all(|column| EVALUATION_COLUMNS.contains(&column) || is_parameter(column))
            }
            Self::Predictions => {
                has_column(PREDICTED_TIME) && column_lists.iter().all(|list| are_prediction_columns(list))
            }
        }
    }
}

/// Whether these are the columns of predictions. Their parameters have no prefix, so a column that a user added is
/// recognised by being named like a result, or by following one.
fn are_prediction_columns(columns: &[String]) -> bool {
    let mut results = columns.iter().skip_while(|column| !is_result_column(column));
    results.all(|column| PREDICTION_COLUMNS.contains(&column.as_str()))
}

/// The unprefixed columns that an export may have. They are read from the rows of blank records, so that they always
/// follow the schema.
fn fixed_export_columns() -> BTreeSet<String> {
    let blank = String::new;
    let task = Task {
        kernel: blank(),
        kernel_id: blank(),
        sizes: Default::default(),
        dtype: None,
        input_id: blank(),
        device_id: blank(),
        threads: Task::NO_THREADS,
        cache: CacheMode::Warm,
    };
    let trial = Trial {
        id: blank(),
        task: task.into(),
        settings: Settings::default(),
        features: Features::default(),
        outcome: Outcome::Failed(FailureKind::RuntimeError.because("")),
        verification: Verification::Imported,
        program: blank(),
        toolchain: blank(),
        uniform: false,
        run: blank(),
        seed: 0,
        version: blank(),
        recorded_at_ms: 0,
    };
    let description = Description::from_iter([(blank(), true.into())]);
    let input = InputInfo { description: description.clone(), ..InputInfo::default() };
    let processor = Processor { vector_bytes: 0, vector_registers: 0, l1_bytes: 0, l2_bytes: 0, l3_bytes: 0 };
    let devices = [Hardware::Cpu(processor), Hardware::Gpu(Gpu::baseline(GpuLanguage::Cuda))]
        .map(|hardware| device_row(&DeviceInfo { hardware, ..DeviceInfo::imported("", description.clone()) }));
    [trial_row(&trial), input_row(&input)].into_iter().chain(devices).flat_map(|row| row.into_keys()).collect()
}
