//! Predicting recorded trials, with a given model or by cross-validation, and grouping the results.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;

use foretune_core::{Records, SeededRng, Task, Trial};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use serde::Serialize;

use crate::accuracy::{Accuracy, Forecast, accuracy};
use crate::lessons::FOLDS;
use crate::predictor::Predictor;
use crate::{Model, Provenance, TrainError, TrainOptions, train};

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum EvaluateError {
    #[error("there is nothing to evaluate: no input has two measured trials of one kernel; run `foretune collect`")]
    Nothing,
    #[error("the data cannot be split by {0}, since it has fewer than two")]
    NothingToSplit(Split),
    #[error(transparent)]
    Train(#[from] TrainError),
}

/// A model's accuracy on some records, overall and by group.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Evaluation {
    #[serde(flatten)]
    pub overall: Accuracy,
    /// By kernel and sizes, or by what the data was split on.
    pub groups: BTreeMap<String, Accuracy>,
    /// Inputs in the data that the model was trained on, or on their parents or others derived from those. They flatter it.
    pub inputs_seen_in_training: usize,
    /// For each trial, in order, its predicted time over its control's.
    #[serde(skip)]
    pub predicted_ratios: Vec<f64>,
}

/// What is kept apart between training and testing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Split {
    /// Inputs, each together with those derived from it.
    Input,
    Device,
    /// Single trials, so that the same inputs and devices are on both sides.
    Random,
}

/// The id of the input's family or of the device, or for a random split, of the trial.
fn unit(split: Split, trial: &Trial, records: &Records) -> String {
    match split {
        Split::Input => records.family(&trial.task),
        Split::Device => trial.task.device_id.clone(),
        Split::Random => trial.id.clone(),
    }
}

/// Fills in the forecasts of these rows of the records.
fn forecast(model: &Model, records: &Records, rows: impl IntoIterator<Item = usize>, forecasts: &mut [Forecast]) {
    let mut by_task: BTreeMap<&Task, Vec<usize>> = BTreeMap::new();
    rows.into_iter().for_each(|row| by_task.entry(&records.trials[row].task).or_default().push(row));
    for (task, rows) in by_task {
        let margin = model.margins.of(task);
        let trials = Vec::from_iter(rows.iter().map(|&row| &records.trials[row]));
        for (row, own) in rows.into_iter().zip(Predictor::of_trials(model, &model.members, &trials, records)) {
            forecasts[row] = Forecast { log_ratio: own.score.mean, margin: margin.map(|margin| own.reach(margin)) };
        }
    }
}

/// Predicts every trial of the records with this model. A split only says how the figures are grouped.
pub fn evaluate(model: &Model, records: &Records, split: Option<Split>) -> Result<Evaluation, EvaluateError> {
    let mut forecasts = vec![Forecast::default(); records.trials.len()];
    forecast(model, records, 0..records.trials.len(), &mut forecasts);
    let Provenance { input_ids, device_ids, .. } = &model.provenance;
    let tasks = records.by_task().into_keys().filter(|task| device_ids.contains(&task.device_id));
    let is_seen = |(id, family): &(&String, String)| {
        input_ids.contains(family) || (*id != Task::NO_INPUT && input_ids.contains(*id))
    };
    let seen = tasks.map(|task| (&task.input_id, records.family(task))).filter(is_seen);
    report(records, forecasts, split, seen.collect::<BTreeSet<_>>().len())
}

/// Deals the inputs, devices or trials into up to five folds, and predicts each by a model trained on the others.
pub fn cross_validate(
    records: &Records,
    split: Split,
    options: &TrainOptions<'_>,
    stop: &AtomicBool,
) -> Result<Evaluation, EvaluateError> {
    let mut units =
        Vec::from_iter(records.trials.iter().map(|trial| unit(split, trial, records)).collect::<BTreeSet<_>>());
    if units.len() < 2 {
        return Err(EvaluateError::NothingToSplit(split));
    }
    units.shuffle(&mut SeededRng::seed_from_u64(options.seed));
    let folds: BTreeMap<String, usize> = units.into_iter().zip((0..FOLDS).cycle()).collect();
    let mut forecasts = vec![Forecast::default(); records.trials.len()];
    for fold in 0..FOLDS.min(folds.len()) {
        let (held_out, others): (Vec<usize>, Vec<usize>) =
            (0..forecasts.len()).partition(|&row| folds[&unit(split, &records.trials[row], records)] == fold);
        let trials = others.into_iter().map(|row| records.trials[row].clone()).collect();
        let training = Records { trials, inputs: records.inputs.clone(), devices: records.devices.clone() };
        match train(&training, options, stop, |_| {})? {
            trained if trained.interrupted => return Err(TrainError::Interrupted.into()),
            trained => forecast(&trained.model, records, held_out, &mut forecasts),
        }
    }
    report(records, forecasts, Some(split), 0)
}

fn report(
    records: &Records,
    forecasts: Vec<Forecast>,
    split: Option<Split>,
    inputs_seen_in_training: usize,
) -> Result<Evaluation, EvaluateError> {
    let predicted: Vec<(&Trial, Forecast)> = records.trials.iter().zip(forecasts).collect();
    let mut groups: BTreeMap<String, Vec<(&Trial, Forecast)>> = BTreeMap::new();
    for &(trial, forecast) in &predicted {
        let name = match split {
            Some(Split::Input) => records.inputs.get(&trial.task.input_id).map(|input| input.name.clone()),
            Some(Split::Device) => records.devices.get(&trial.task.device_id).map(|device| device.name.clone()),
            _ => None,
        };
        groups.entry(name.unwrap_or_else(|| trial.task.label())).or_default().push((trial, forecast));
    }
    Ok(Evaluation {
        overall: accuracy(&predicted).ok_or(EvaluateError::Nothing)?,
        groups: groups.into_iter().filter_map(|(label, own)| Some((label, accuracy(&own)?))).collect(),
        inputs_seen_in_training,
        predicted_ratios: predicted.iter().map(|(_, own)| own.log_ratio.exp()).collect(),
    })
}
