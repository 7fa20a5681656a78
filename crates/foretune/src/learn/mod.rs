//! Training and evaluating models on stored data, and keeping them in files.
//!
//! `shipped` is the built-in model, and `predict` applies a model to a workload without measuring, for the device and
//! the sizes that `question` works out. `predict_code` does so from compiled code, and `predict_rows` for a table.
//! Before a search, `history` selects
//! the stored trials to train on, and `cache` keeps the resulting model.

pub(crate) mod applicability;
pub(crate) mod cache;
pub(crate) mod history;
pub(crate) mod predict;
pub(crate) mod predict_code;
pub(crate) mod predict_rows;
mod question;
pub(crate) mod shipped;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use foretune_data::{Sources, TableKind, ensure_replaceable, write_atomically, write_table};
use foretune_model::{
    Accuracy, Baseline, CodeModel, Evaluation, Model, ModelFileError, Provenance, Split, TrainOptions, TrainProgress,
    Trained, Validation,
};
use serde::Serialize;
use serde_json::json;

use crate::Error;
use crate::files::{ensure_not_among, ensure_writable};

/// What [`train`] made.
#[derive(Clone, Debug, Serialize)]
pub struct TrainReport {
    #[serde(flatten)]
    pub provenance: Provenance,
    pub validated_on: Validation,
    pub validation: Option<Accuracy>,
    /// What simple methods reach on the same held-out trials.
    pub baselines: Vec<Baseline>,
    /// How many rounds each member of the ensemble took before it stopped.
    pub rounds: Vec<usize>,
    /// Training was interrupted, so the model is the best checkpoint up to then.
    pub interrupted: bool,
    /// The file that was written.
    #[serde(skip)]
    pub output: PathBuf,
}

/// Trains a model and writes it to `output`.
///
/// An earlier model there is replaced only if the training ran to its end. An interrupted training writes a checkpoint
/// beside it. Any other kind of file at `output` is an error.
pub fn train(
    Sources { paths: data, records, .. }: &Sources,
    output: &Path,
    options: &TrainOptions<'_>,
    stop: &AtomicBool,
    progress: impl FnMut(TrainProgress),
) -> Result<TrainReport, Error> {
    ensure_model_can_be_written(output, data)?;
    let mut options = TrainOptions { judges_baselines: true, ..options.clone() };
    if let Some(model) = options.base_model.filter(|model| !model.reads_any_column_of(records)) {
        // The view of compiled code carries over between any two kernels, and so may be all that is fine-tuned. New
        // networks may then take the place of the shipped ones, but never of a user's own.
        if options.code.is_none() || !shipped::has_shipped_networks(model) {
            return Err(Error::UnrelatedData { model: model.name.clone(), has_code: options.code.is_some() });
        }
        options.base_model = None;
    }
    let Trained { model, validation, accuracy, baselines, rounds, interrupted } =
        foretune_model::train(records, &options, stop, progress)?;
    let mut output = output.to_owned();
    while interrupted && output.exists() {
        output.add_extension("checkpoint");
    }
    write_model_file(model.to_bytes(), &output)?;
    Ok(TrainReport {
        provenance: model.provenance().clone(),
        validated_on: validation,
        validation: accuracy,
        baselines,
        rounds,
        interrupted,
        output,
    })
}

/// Writes a model that has this view of compiled code, and the networks of the base model. Shipped networks are left
/// out of the file, and [`load_model`] adds them.
pub fn write_code_model(code: CodeModel, base: Option<Model>, output: &Path) -> Result<(), Error> {
    let bytes = match base.filter(|base| !shipped::has_shipped_networks(base)) {
        Some(base) => base.with_code(code).to_bytes(),
        None => code.to_file(),
    };
    write_model_file(bytes, output)
}

/// Fails if a model that is trained on `data` could not be written to `output`, or would replace another kind of file.
pub fn ensure_model_can_be_written(output: &Path, data: &[PathBuf]) -> Result<(), Error> {
    ensure_not_among(output, data, "the training data")?;
    ensure_only_model_at(output)?;
    ensure_writable(output.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new(".")))
}

fn ensure_only_model_at(path: &Path) -> Result<(), Error> {
    Ok(ensure_replaceable(path, "a Foretune model", Model::is_model_file)?)
}

fn write_model_file(bytes: Result<Vec<u8>, ModelFileError>, output: &Path) -> Result<(), Error> {
    // A file may have appeared during the training.
    ensure_only_model_at(output)?;
    let bytes = bytes.map_err(|cause| Error::Model { path: output.to_owned(), cause })?;
    write_atomically(output, |file| file.write_all(&bytes))
        .map_err(|cause| Error::Write { path: output.to_owned(), cause })
}

/// Opens a file that [`train`] wrote, in this or any earlier release.
pub fn load_model(path: &Path) -> Result<Model, Error> {
    let bytes = fs::read(path).map_err(|cause| Error::Read { path: path.to_owned(), cause })?;
    let model = match Model::from_bytes(&bytes) {
        Err(ModelFileError::OnlyCode) => {
            CodeModel::from_file(&bytes).map(|code| shipped::shipped_networks().with_code(code))
        }
        whole => whole,
    };
    let mut model = model.map_err(|cause| Error::Model { path: path.to_owned(), cause })?;
    model.name = path.display().to_string();
    Ok(model)
}

/// Whose predictions are evaluated.
#[derive(Clone, Copy)]
pub enum EvaluationMode<'a> {
    /// The given model predicts every trial. A split only groups the figures.
    Model(&'a Model, Option<Split>),
    /// Cross-validation predicts each fold with a model that was trained on the other folds.
    /// The function is told the number of each fold from 0, and the number of folds, before that fold is trained.
    CrossValidation(Split, &'a TrainOptions<'a>, &'a dyn Fn(usize, usize)),
}

/// Evaluates predictions against stored trials. If `predictions` is given, a table of each trial's measured and
/// predicted time is written there.
pub fn evaluate(
    Sources { paths: data, records, .. }: &Sources,
    judged: EvaluationMode<'_>,
    predictions: Option<&Path>,
    stop: &AtomicBool,
) -> Result<Evaluation, Error> {
    predictions.iter().try_for_each(|output| ensure_not_among(output, data, "the data"))?;
    predictions.map(|output| TableKind::Evaluation.ensure_replaceable(output)).transpose()?;

    let evaluation = match judged {
        EvaluationMode::Model(model, split) => foretune_model::evaluate(model, records, split)?,
        EvaluationMode::CrossValidation(split, options, progress) => {
            foretune_model::cross_validate(records, split, options, stop, progress)?
        }
    };
    let rows = records.trials.iter().zip(&evaluation.predicted_ratios).map(|(trial, ratio)| {
        let timing = trial.outcome.timing();
        let cells = [
            ("kernel", json!(trial.task.label())),
            ("input", json!(records.inputs.get(&trial.task.input_id).map(|input| &input.name))),
            ("device", json!(records.devices.get(&trial.task.device_id).map(|device| &device.name))),
            ("outcome", json!(trial.outcome.name())),
            ("time_ms", json!(timing.map(|timing| timing.time_ms()))),
            ("predicted_time_ms", json!(timing.map(|timing| ratio * timing.control_ms))),
            ("predicted_ratio", json!(ratio)),
        ];
        let parameters = trial.settings.iter().map(|(name, value)| (format!("config.{name}"), json!(value)));
        cells.map(|(name, cell)| (name.to_owned(), cell)).into_iter().chain(parameters)
    });
    predictions.map(|output| write_table(rows, TableKind::Evaluation, output)).transpose()?;
    Ok(evaluation)
}
