//! The stored columns. A journal line and a Parquet row hold the same ones.
//!
//! Readers ignore columns that they do not know, so adding one needs no new version.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use foretune_core::{
    DeviceInfo, FailureKind, Features, Hardware, Images, InputInfo, Outcome, Settings, Task, Timing, Trial,
    Verification,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::DataError;
use crate::table::Row;

pub(crate) const VERSION: u64 = 1;
pub(crate) const VERSION_COLUMN: &str = "schema";
pub(crate) const IMAGES_COLUMN: &str = "images";
pub(crate) const FEATURE_PREFIX: &str = "feature.";
pub(crate) const PATTERN_PREFIX: &str = "pattern.";

/// Columns that are text whatever they look like. CSV does not say.
pub(crate) const TEXT_COLUMNS: [&str; 17] = [
    "id",
    IMAGES_COLUMN,
    "parent_id",
    "kernel",
    "kernel_id",
    "input",
    "input_id",
    "device",
    "device_id",
    "isa",
    "message",
    "program",
    "toolchain",
    "run",
    "version",
    "config",
    "samples_ms",
];

fn row<const N: usize>(cells: [(&str, Value); N], prefix: &str, features: &Features) -> Row {
    let fixed = cells.into_iter().chain([(VERSION_COLUMN, VERSION.into())]).map(|(name, cell)| (name.to_owned(), cell));
    fixed.chain(features.iter().map(|(name, value)| (format!("{prefix}{name}"), f64::from(value).into()))).collect()
}

pub(crate) fn trial_row(trial: &Trial) -> Row {
    let (task, timing) = (&trial.task, trial.outcome.timing());
    let cells = [
        ("id", json!(trial.id)),
        ("kernel", json!(task.kernel)),
        ("sizes", json!(json!(task.sizes).to_string())),
        ("dtype", json!(task.dtype)),
        ("threads", json!(task.threads)),
        ("cache", json!(task.cache.to_string())),
        ("config", json!(serde_json::to_string(&trial.settings).expect("settings have text keys"))),
        ("outcome", json!(trial.outcome.name())),
        ("time_ms", json!(timing.map(Timing::time_ms))),
        (
            "control_ms",
            json!(timing.filter(|_| trial.verification != Verification::Imported).map(|timing| timing.control_ms)),
        ),
        ("samples_ms", json!(timing.map(|timing| json!(timing.samples_ms).to_string()))),
        ("prepare_ms", json!(timing.and_then(|timing| timing.prepare_ms))),
        ("interference", json!(timing.and_then(|timing| timing.interference))),
        ("remeasured_at_ms", json!(timing.and_then(|timing| timing.remeasured_at_ms))),
        ("cut_short", json!(timing.is_some_and(|timing| timing.cut_short))),
        ("timer", json!(timing.map(|timing| timing.timer))),
        ("message", json!(trial.outcome.failure().map(|failure| &failure.message))),
        ("verification", json!(trial.verification.to_string())),
        ("uniform", json!(trial.uniform)),
        ("kernel_id", json!(task.kernel_id)),
        ("input_id", json!(task.input_id)),
        ("device_id", json!(task.device_id)),
        ("program", json!(trial.program)),
        ("toolchain", json!(trial.toolchain)),
        ("run", json!(trial.run)),
        ("seed", json!(trial.seed)),
        ("version", json!(trial.version)),
        ("recorded_at_ms", json!(trial.recorded_at_ms)),
    ];
    row(cells, FEATURE_PREFIX, &trial.features)
}

pub(crate) fn input_row(input: &InputInfo) -> Row {
    let InputInfo { id, name, rows, cols, nonzeros, summary, images, parent_id } = input;
    let cells = [
        ("input_id", json!(id)),
        ("input", json!(name)),
        ("rows", json!(rows)),
        ("cols", json!(cols)),
        ("nonzeros", json!(nonzeros)),
        ("parent_id", json!(parent_id)),
        (IMAGES_COLUMN, json!(images.as_ref().map(|own| hex::encode(own.bytes())))),
    ];
    row(cells, PATTERN_PREFIX, summary)
}

pub(crate) fn device_row(DeviceInfo { id, kind, name, isa, hardware }: &DeviceInfo) -> Row {
    let cells = [("device_id", json!(id)), ("device", json!(name)), ("device_kind", json!(kind)), ("isa", json!(isa))];
    let mut row = row(cells, "", &Features::default());
    row.extend(json!(hardware).as_object().cloned().unwrap_or_default());
    row
}

/// Reads the rows of one file. Trials share their names, and consecutive ones their task.
pub(crate) struct Decoder<'a> {
    path: &'a Path,
    row: Row,
    number: usize,
    task: Option<Arc<Task>>,
    feature_names: Arc<[String]>,
    parameter_names: HashSet<Arc<str>>,
}

impl<'a> Decoder<'a> {
    pub fn new(path: &'a Path) -> Self {
        Self {
            path,
            row: Row::new(),
            number: 0,
            task: None,
            feature_names: Arc::default(),
            parameter_names: HashSet::new(),
        }
    }

    pub fn advance(&mut self, row: Row) -> Result<&mut Self, DataError> {
        (self.row, self.number) = (row, self.number + 1);
        match self.row.get(VERSION_COLUMN).and_then(Value::as_u64) {
            None => Err(self.wrong(VERSION_COLUMN, "it is missing")),
            Some(found) if found > VERSION => Err(DataError::Newer { path: self.path.to_owned(), found }),
            Some(_) => Ok(self),
        }
    }

    pub fn has(&self, column: &str) -> bool {
        self.row.get(column).is_some_and(|cell| !cell.is_null())
    }

    pub fn trial(&mut self) -> Result<Trial, DataError> {
        let task = Task {
            kernel: self.get("kernel")?,
            kernel_id: self.get("kernel_id")?,
            sizes: self.json("sizes")?,
            dtype: self.get("dtype")?,
            input_id: self.get("input_id")?,
            device_id: self.get("device_id")?,
            threads: self.get("threads")?,
            cache: self.word("cache")?,
        };
        // These name folders, and a file may come from anywhere.
        let ids = [("kernel_id", &task.kernel_id), ("input_id", &task.input_id), ("device_id", &task.device_id)];
        if let Some((column, _)) =
            ids.iter().find(|(_, id)| id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_alphanumeric()))
        {
            return Err(self.wrong(column, "it is not an id"));
        }
        let task = self.task.take().filter(|last| **last == task).unwrap_or_else(|| task.into());
        self.task = Some(task.clone());
        let mut settings: Settings = self.json("config")?;
        settings.share_names(&mut self.parameter_names);
        Ok(Trial {
            id: self.get("id")?,
            task,
            settings,
            features: self.features(FEATURE_PREFIX),
            outcome: self.outcome()?,
            verification: self.word("verification")?,
            program: self.text("program")?,
            toolchain: self.text("toolchain")?,
            uniform: self.get("uniform")?,
            run: self.text("run")?,
            seed: self.get("seed")?,
            version: self.text("version")?,
            recorded_at_ms: self.get("recorded_at_ms")?,
        })
    }

    fn outcome(&self) -> Result<Outcome, DataError> {
        if self.get::<String>("outcome")? != Outcome::MEASURED {
            return Ok(Outcome::Failed(self.word::<FailureKind>("outcome")?.because(self.text("message")?)));
        }
        // An imported trial has no control, until `Records::derive_controls` gives it one.
        let (samples_ms, control_ms): (Vec<f64>, f64) =
            (self.json("samples_ms")?, self.get::<Option<_>>("control_ms")?.unwrap_or(1.0));
        if samples_ms.is_empty() || samples_ms.iter().chain([&control_ms]).any(|time| *time <= 0.0) {
            return Err(self.wrong("samples_ms", "times must be positive"));
        }
        let prepare_ms = self.get::<Option<f64>>("prepare_ms")?.filter(|time| *time >= 0.0);
        Ok(Outcome::Measured(Timing {
            samples_ms,
            control_ms,
            cut_short: self.get("cut_short")?,
            timer: self.get::<Option<_>>("timer")?.unwrap_or_default(),
            prepare_ms,
            interference: self.get("interference")?,
            remeasured_at_ms: self.get("remeasured_at_ms")?,
        }))
    }

    pub fn input(&mut self) -> Result<InputInfo, DataError> {
        let [images, parent_id] = [IMAGES_COLUMN, "parent_id"].map(|column| self.text(column));
        let decode = |text: String| {
            let images = hex::decode(text).ok().and_then(|bytes| Images::new(&bytes));
            images
                .ok_or_else(|| self.wrong(IMAGES_COLUMN, format!("expected {} hexadecimal digits", 2 * Images::BYTES)))
        };
        Ok(InputInfo {
            images: Some(images?).filter(|text| !text.is_empty()).map(decode).transpose()?,
            parent_id: Some(parent_id?).filter(|text| !text.is_empty()),
            id: self.get("input_id")?,
            name: self.get("input")?,
            rows: self.get("rows")?,
            cols: self.get("cols")?,
            nonzeros: self.get("nonzeros")?,
            summary: self.features(PATTERN_PREFIX),
        })
    }

    pub fn device(&self) -> Result<DeviceInfo, DataError> {
        let cells = Value::Object(self.row.clone().into_iter().collect());
        let hardware: Hardware = serde_json::from_value(cells)
            .map_err(|_| self.wrong("device_kind", "the columns of its kind are missing"))?;
        let (id, kind, name) = (self.get("device_id")?, self.get("device_kind")?, self.get("device")?);
        Ok(DeviceInfo { id, kind, name, isa: self.text("isa")?, hardware })
    }

    fn features(&mut self, prefix: &str) -> Features {
        let own = self.row.iter().filter_map(|(name, cell)| Some((name.strip_prefix(prefix)?, cell.as_f64()? as f32)));
        let (names, values): (Vec<&str>, Vec<f32>) = own.unzip();
        if *self.feature_names != *names {
            self.feature_names = names.into_iter().map(str::to_owned).collect();
        }
        Features::new(self.feature_names.clone(), values)
    }

    fn get<T: DeserializeOwned>(&self, column: &str) -> Result<T, DataError> {
        T::deserialize(self.row.get(column).unwrap_or(&Value::Null)).map_err(|cause| self.wrong(column, cause))
    }

    /// CSV cannot tell an empty text from none.
    fn text(&self, column: &str) -> Result<String, DataError> {
        self.get::<Option<String>>(column).map(Option::unwrap_or_default)
    }

    fn json<T: DeserializeOwned>(&self, column: &str) -> Result<T, DataError> {
        serde_json::from_str(&self.get::<String>(column)?).map_err(|cause| self.wrong(column, cause))
    }

    fn word<T: FromStr>(&self, column: &str) -> Result<T, DataError> {
        let word: String = self.get(column)?;
        word.parse().map_err(|_| self.wrong(column, format!("`{word}` is not one of its values")))
    }

    fn wrong(&self, column: &str, cause: impl Display) -> DataError {
        DataError::damaged(self.path, format!("record {}, column `{column}`: {cause}", self.number))
    }
}
