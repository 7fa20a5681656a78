//! Training. The trials are split into folds, and each member of the ensemble holds one out. That fold stops the member
//! early, and afterwards measures its accuracy and calibrates the intervals.
//!
//! `training_set` encodes the trials and draws a `batch` at a time, `loss` is the objective, and `trainer` runs the
//! optimiser for one member.

mod batch;
mod loss;
mod options;
mod trainer;
mod training_set;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use foretune_core::{Records, SeededRng, Trial};
use rand::{RngExt, SeedableRng};

use self::options::MIN_MEASURED_TRIALS;
pub use self::options::{TrainError, TrainOptions, TrainProgress};
use self::trainer::{LearningRateSchedule, Trainer};
use self::training_set::FOLDS;
use self::training_set::TrainingSet;
pub use self::training_set::Validation;
pub(crate) use self::training_set::random_folds;
use crate::accuracy::{Accuracy, Forecast, accuracy};
use crate::baselines::{Baseline, baselines};
use crate::calibration::HeldOut;
use crate::described::is_described;
use crate::domain::extend_domains;
use crate::encoding::TaskFeatures;
use crate::model::Model;
use crate::network::Network;
use crate::predictor::predict_trials;
use crate::tensors::{cpu, gpu};

const HIDDEN_WIDTHS: [usize; 2] = [128, 64];

/// The result of [`train`].
#[derive(Debug)]
pub struct Trained {
    pub model: Model,
    pub validation: Validation,
    /// The accuracy when each trial is predicted by the member that held it out.
    pub accuracy: Option<Accuracy>,
    /// What simple methods reach on the same folds, if [`TrainOptions::judges_baselines`] is set.
    pub baselines: Vec<Baseline>,
    /// The number of rounds that each member trained for.
    pub rounds: Vec<usize>,
    /// Training was stopped. The model then holds the members that had begun, each at its best checkpoint.
    pub interrupted: bool,
}

/// Trains a model on the records, or fine-tunes one. Setting `stop` ends the training with the best weights so far.
pub fn train(
    records: &Records,
    options: &TrainOptions<'_>,
    stop: &AtomicBool,
    progress: impl FnMut(TrainProgress),
) -> Result<Trained, TrainError> {
    let measured = records.trials.iter().filter(|trial| trial.outcome.timing().is_some()).count();
    if measured < MIN_MEASURED_TRIALS {
        return Err(TrainError::TooFew { measured, failed: records.trials.len() - measured });
    }
    let features = |trial: &Trial| {
        if is_described(trial) { TaskFeatures::default() } else { TaskFeatures::of(&trial.task, records) }
    };
    let tasks = Vec::from_iter(records.by_task().into_values().map(|trials| (features(trials[0]), trials)));
    let mut model = model_without_members(options.base_model, records);
    model.code = options.code.or(options.base_model.and_then(Model::code)).cloned();
    model.encoder.extend(&tasks);
    if records.trials.iter().any(is_described) {
        model.descriptions.get_or_insert_default().extend(records);
    }

    let mut rng = SeededRng::seed_from_u64(options.seed);
    let training_set = TrainingSet::new(&tasks, records, &model, &mut rng);
    model.rehearsal = model.rehearsal.extended(training_set.sample_for_rehearsal(&mut rng), &mut rng);

    let device = match &options.adapter {
        Some(adapter) => gpu(adapter).map_err(|cause| TrainError::Device { name: adapter.name.clone(), cause })?,
        None => cpu(),
    };
    // With fewer threads than members, the last member would leave the other cores idle.
    let threads = if options.adapter.is_some() { 1 } else { FOLDS };
    let schedule = LearningRateSchedule::new(&training_set, options);
    let trainer =
        Trainer { training_set: &training_set, model: &model, base_model: options.base_model, device, schedule };
    let (members, rounds) = fit_ensemble(&trainer, rng.random(), threads, stop, progress)?;
    if members.is_empty() {
        return Err(TrainError::Interrupted);
    }
    model.members = members;

    let trials = Vec::from_iter(tasks.iter().flat_map(|(_, trials)| trials).copied());
    let held_out = predict_held_out(&model, &trials, &training_set.folds, records);
    let forecasts = held_out
        .iter()
        .map(|(trial, prediction)| (*trial, Forecast { log_ratio: prediction.score.mean, half_width: None }));
    let accuracy = accuracy(&Vec::from_iter(forecasts));
    model.calibration.update(&held_out);
    let baselines =
        if options.judges_baselines { baselines(&trials, &training_set.folds, records) } else { Vec::new() };
    let interrupted = stop.load(Ordering::Relaxed);
    Ok(Trained { model, validation: training_set.validation, accuracy, baselines, rounds, interrupted })
}

/// Starts the new model from all of the base model but its networks, and adds the records' domains and provenance.
fn model_without_members(base_model: Option<&Model>, records: &Records) -> Model {
    let mut provenance = base_model.map(|base| base.provenance.clone()).unwrap_or_default();
    provenance.add(records);
    Model {
        name: String::new(),
        provenance,
        encoder: base_model.map(|base| base.encoder.clone()).unwrap_or_default(),
        descriptions: base_model.and_then(|base| base.descriptions.clone()),
        hidden_widths: base_model.map_or(HIDDEN_WIDTHS.into(), |base| base.hidden_widths.clone()),
        domains: extend_domains(base_model.map_or(&[], |base| &base.domains), records),
        members: Vec::new(),
        calibration: base_model.map(|base| base.calibration.clone()).unwrap_or_default(),
        rehearsal: base_model.map(|base| base.rehearsal.clone()).unwrap_or_default(),
        code: None,
    }
}

/// Trains the members in parallel, and returns them and their numbers of rounds in the order of their folds.
///
/// After a stop, no further member starts from random weights. Fine-tuning still takes over every base member.
fn fit_ensemble(
    trainer: &Trainer<'_>,
    seeds: [u64; FOLDS],
    threads: usize,
    stop: &AtomicBool,
    progress: impl FnMut(TrainProgress),
) -> Result<(Vec<Network>, Vec<usize>), TrainError> {
    let next_fold = AtomicUsize::new(0);
    let claim_fold = || {
        let may_start = trainer.base_model.is_some() || !stop.load(Ordering::Relaxed);
        may_start.then(|| next_fold.fetch_add(1, Ordering::Relaxed)).filter(|fold| *fold < FOLDS)
    };
    let (sender, reports) = mpsc::channel();
    let members_by_fold: BTreeMap<usize, Result<_, TrainError>> = thread::scope(|scope| {
        let spawn = |_| {
            let sender = sender.clone();
            let fit = move |fold| (fold, trainer.fit(fold, seeds[fold], stop, |report| _ = sender.send(report)));
            scope.spawn(move || std::iter::from_fn(claim_fold).map(fit).collect::<Vec<_>>())
        };
        let handles: Vec<_> = (0..threads).map(spawn).collect();
        drop(sender);
        reports.into_iter().for_each(progress);
        handles.into_iter().flat_map(|handle| handle.join().expect("training does not panic")).collect()
    });
    members_by_fold.into_values().collect()
}

/// Predicts each trial with the member that held it out. `folds` gives each trial's fold.
fn predict_held_out<'a>(model: &Model, trials: &[&'a Trial], folds: &[usize], records: &Records) -> Vec<HeldOut<'a>> {
    let mut held_out = Vec::new();
    for fold in 0..model.members.len() {
        let in_fold = trials.iter().zip(folds).filter(|(_, trial_fold)| **trial_fold == fold);
        let unseen = Vec::from_iter(in_fold.map(|(trial, _)| *trial));
        let by_member = predict_trials(model, &model.members[fold..=fold], &unseen, records);
        let by_ensemble = predict_trials(model, &model.members, &unseen, records);
        for ((trial, (mut single, _)), (ensemble, _)) in unseen.into_iter().zip(by_member).zip(by_ensemble) {
            // A single member has no spread, so calibration gets the whole ensemble's beside that member's error.
            single.score.standard_deviation = ensemble.score.standard_deviation;
            held_out.push((trial, single));
        }
    }
    held_out
}
