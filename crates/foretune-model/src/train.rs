//! Training. The data is cut into folds, and each member of the ensemble leaves one out. Those then show its errors.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use foretune_core::{AdapterAddress, Records, SeededRng, Trial};
use rand::{RngExt, SeedableRng};

use crate::accuracy::{Accuracy, Forecast, accuracy};
use crate::course::{Course, Pace};
use crate::encoding::Context;
use crate::lessons::{FOLDS, Lessons, Validation};
use crate::network::Network;
use crate::predictor::{Prediction, Predictor};
use crate::tensors::{cpu, gpu};
use crate::{Model, source};

const FEWEST_TRIALS: usize = 10;
const HIDDEN: [usize; 2] = [128, 64];

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum TrainError {
    #[error(
        "the data holds {measured} measured trials and {failed} failed ones, and training needs {FEWEST_TRIALS} measured; run `foretune collect`"
    )]
    TooFew { measured: usize, failed: usize },
    #[error("the loss stopped being a number, so no model was made")]
    Diverged,
    #[error("cannot train on {name}: {cause}")]
    Device { name: String, cause: String },
    #[error("interrupted, so no model was made")]
    Interrupted,
}

/// What training starts from, where it runs, and how long it may take.
#[derive(Clone, Debug, Default)]
pub struct TrainOptions<'a> {
    /// A model to fine-tune.
    pub from: Option<&'a Model>,
    pub seed: u64,
    /// The GPU to train on. Without one, training runs on the CPU. The model is the same kind of file either way.
    pub adapter: Option<AdapterAddress>,
    /// The most rounds that each member of the ensemble takes. A round is about one pass over the data.
    pub most_rounds: Option<std::num::NonZeroUsize>,
    /// The most steps that each member takes, rounded up to whole rounds. It bounds the time, whatever the amount of
    /// data.
    pub most_steps: Option<usize>,
}

/// Sent after each round of each member of the ensemble. Members train side by side, so their reports interleave.
#[derive(Clone, Copy, Debug)]
pub struct TrainProgress {
    /// Which of the `members` this is, from 0.
    pub member: usize,
    pub members: usize,
    /// The round that has ended, from 1.
    pub round: usize,
    /// The member's loss on the trials that it does not train on.
    pub validation_loss: f32,
    /// This was the member's last round.
    pub finished: bool,
}

#[derive(Debug)]
pub struct Trained {
    pub model: Model,
    pub validation: Validation,
    /// Of each trial's prediction by the member that did not train on it.
    pub accuracy: Option<Accuracy>,
    /// For each member.
    pub rounds: Vec<usize>,
    /// The model then holds the members that had begun, each at its best so far.
    pub interrupted: bool,
}

/// Trains a model on the records, or fine-tunes one. Setting `stop` ends it with the best weights so far.
pub fn train(
    records: &Records,
    options: &TrainOptions<'_>,
    stop: &AtomicBool,
    progress: impl FnMut(TrainProgress),
) -> Result<Trained, TrainError> {
    let measured = records.trials.iter().filter(|trial| trial.outcome.timing().is_some()).count();
    if measured < FEWEST_TRIALS {
        return Err(TrainError::TooFew { measured, failed: records.trials.len() - measured });
    }
    let tasks =
        Vec::from_iter(records.by_task().into_iter().map(|(task, trials)| (Context::of(task, records), trials)));
    let from = options.from;
    let mut model = Model {
        name: String::new(),
        provenance: from.map(|old| old.provenance.clone()).unwrap_or_default(),
        encoder: from.map(|old| old.encoder.clone()).unwrap_or_default(),
        hidden: from.map_or(HIDDEN.into(), |old| old.hidden.clone()),
        sources: source::extended(from.map_or(&[], |old| &old.sources), records),
        members: Vec::new(),
        margins: from.map(|old| old.margins.clone()).unwrap_or_default(),
        memory: from.map(|old| old.memory.clone()).unwrap_or_default(),
    };
    model.provenance.add(records);
    model.encoder.extend(&tasks);
    let (device, threads) = match &options.adapter {
        Some(adapter) => (gpu(adapter).map_err(|cause| TrainError::Device { name: adapter.name.clone(), cause })?, 1),
        None => (cpu(), thread::available_parallelism().map_or(1, usize::from).min(FOLDS)),
    };
    let mut rng = SeededRng::seed_from_u64(options.seed);
    let lessons = Lessons::new(&tasks, records, &model.encoder, &model.sources, &mut rng);
    model.memory = model.memory.extended(lessons.recollections(&mut rng), &mut rng);
    let course = Course { pace: Pace::new(&lessons, options), lessons, model: &model, from, device };
    let (members, rounds) = fit_all(&course, rng.random(), threads, stop, progress)?;
    if members.is_empty() {
        return Err(TrainError::Interrupted);
    }

    let Lessons { validation, folds, .. } = course.lessons;
    let held_out = predict_held_out(&model, &members, &tasks, &folds, records);
    let forecasts = held_out.iter().map(|(trial, own)| (*trial, Forecast { log_ratio: own.score.mean, margin: None }));
    let accuracy = accuracy(&Vec::from_iter(forecasts));
    let interrupted = stop.load(Ordering::Relaxed);
    model.margins.update(&held_out);
    Ok(Trained { model: Model { members, ..model }, validation, accuracy, rounds, interrupted })
}

/// Each trial's prediction by the member that left its fold out, with the spread of the whole ensemble.
fn predict_held_out<'a>(
    model: &Model,
    members: &[Network],
    tasks: &[(Context<'_>, Vec<&'a Trial>)],
    mut folds: &[usize],
    records: &Records,
) -> Vec<(&'a Trial, Prediction)> {
    let mut held_out = Vec::new();
    for (_, trials) in tasks {
        let task_folds = folds.split_off(..trials.len()).expect("each trial has a fold");
        for fold in 0..members.len() {
            let in_fold = trials.iter().zip(task_folds).filter(|(_, own)| **own == fold);
            let unseen = Vec::from_iter(in_fold.map(|(trial, _)| *trial));
            let mut alone = Predictor::of_trials(model, &members[fold..=fold], &unseen, records);
            let together = Predictor::of_trials(model, members, &unseen, records);
            alone.iter_mut().zip(together).for_each(|(own, all)| own.score.spread = all.score.spread);
            held_out.extend(unseen.into_iter().zip(alone));
        }
    }
    held_out
}

/// Each member with its rounds, in the order of their folds. After a stop no other begins, unless it is fine-tuned.
fn fit_all(
    course: &Course<'_>,
    seeds: [u64; FOLDS],
    threads: usize,
    stop: &AtomicBool,
    progress: impl FnMut(TrainProgress),
) -> Result<(Vec<Network>, Vec<usize>), TrainError> {
    let (next, (sender, reports)) = (AtomicUsize::new(0), mpsc::channel());
    let claim = || {
        let may_begin = course.from.is_some() || !stop.load(Ordering::Relaxed);
        may_begin.then(|| next.fetch_add(1, Ordering::Relaxed)).filter(|fold| *fold < FOLDS)
    };
    let fitted: BTreeMap<usize, Result<_, TrainError>> = thread::scope(|scope| {
        let spawn = |_| {
            let sender = sender.clone();
            let fit = move |fold| (fold, course.fit(fold, seeds[fold], stop, |report| _ = sender.send(report)));
            scope.spawn(move || std::iter::from_fn(claim).map(fit).collect::<Vec<_>>())
        };
        let threads: Vec<_> = (0..threads).map(spawn).collect();
        drop(sender);
        reports.into_iter().for_each(progress);
        threads.into_iter().flat_map(|thread| thread.join().expect("training does not panic")).collect()
    });
    fitted.into_values().collect()
}
