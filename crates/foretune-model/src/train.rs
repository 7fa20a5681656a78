//! Training. The data is cut into folds, and each member of the ensemble stops early on the fold that it never sees.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use burn::module::Module;
use burn::optim::{AdamWConfig, GradientsParams};
use burn::tensor::Device;
use foretune_core::{AdapterAddress, Records, SeededRng, Trial};
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use serde::Serialize;

use crate::encoding::{Encoder, Example};
use crate::evaluate::{self, Accuracy};
use crate::loss::{Batch, Target, Time};
use crate::model::predict;
use crate::network::{Network, cpu, gpu};
use crate::{Model, Provenance};

const FEWEST_TRIALS: usize = 10;
pub(crate) const FOLDS: usize = 5;
const HIDDEN: [usize; 2] = [128, 128];

const BATCH_ROWS: usize = 256;
/// Rows of one task that stay together in a batch, to be ranked against each other.
const RUN_ROWS: usize = 32;
const LEARNING_RATE: f64 = 2e-3;
const WEIGHT_DECAY: f32 = 0.05;
/// In standard deviations. Without it the network tells the few inputs apart by their statistics, and memorises them.
const PATTERN_NOISE: f32 = 0.5;

/// Validation follows each round: a pass over the data, within these numbers of steps.
const ROUND_STEPS: [usize; 2] = [10, 400];
const MOST_ROUNDS: usize = 120;
/// After so many rounds without gain the learning rate halves, and after so many training ends.
const ROUNDS_TO_SLOW: usize = 5;
const ROUNDS_TO_STOP: usize = 16;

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

#[derive(Clone, Debug, Default)]
pub struct TrainOptions {
    pub seed: u64,
    /// Without one, training runs on the CPU. The model is the same kind of file either way.
    pub adapter: Option<AdapterAddress>,
    /// Ends each member's training early.
    pub most_rounds: Option<std::num::NonZeroUsize>,
}

#[derive(Clone, Copy, Debug)]
pub struct TrainProgress {
    pub member: usize,
    pub members: usize,
    pub round: usize,
    pub validation_loss: f32,
    /// This was the member's last round.
    pub finished: bool,
}

/// What the folds are made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Validation {
    Inputs,
    /// There are too few inputs. The accuracy then says nothing about new ones.
    Rows,
}

#[derive(Debug)]
pub struct Trained {
    pub model: Model,
    pub validation: Validation,
    /// Of each trial's prediction by the member that did not train on it.
    pub accuracy: Option<Accuracy>,
    /// For each member.
    pub rounds: Vec<usize>,
}

struct Data {
    width: usize,
    rows: Vec<f32>,
    targets: Vec<Target>,
    /// The rows of each task.
    tasks: Vec<std::ops::Range<usize>>,
    folds: Vec<usize>,
    pattern_columns: Vec<usize>,
    device: Device,
    most_rounds: usize,
}

pub fn train(
    records: &Records,
    options: &TrainOptions,
    stop: &AtomicBool,
    mut progress: impl FnMut(TrainProgress),
) -> Result<Trained, TrainError> {
    let measured = records.trials.iter().filter(|trial| trial.outcome.timing().is_some()).count();
    if measured < FEWEST_TRIALS {
        return Err(TrainError::TooFew { measured, failed: records.trials.len() - measured });
    }
    let groups: Vec<Vec<&Trial>> = records.by_task().into_values().collect();
    let trials = groups.concat();
    let examples: Vec<Example<'_>> = trials.iter().map(|trial| Example::of(trial, records)).collect();
    let encoder = Encoder::fit(&examples);
    let (device, threads) = match &options.adapter {
        Some(adapter) => (gpu(adapter).map_err(|cause| TrainError::Device { name: adapter.name.clone(), cause })?, 1),
        None => (cpu(), thread::available_parallelism().map_or(1, usize::from).min(FOLDS)),
    };
    let mut rng = SeededRng::seed_from_u64(options.seed);
    let (validation, folds) = assign_folds(&trials, &mut rng);
    let data = Data {
        width: encoder.width(),
        rows: encoder.encode(&examples),
        targets: groups.iter().flat_map(|group| targets(group, records)).collect(),
        tasks: groups.iter().scan(0, |end, group| Some(std::mem::replace(end, *end + group.len())..*end)).collect(),
        folds,
        pattern_columns: encoder.pattern_columns().collect(),
        device,
        most_rounds: options.most_rounds.map_or(MOST_ROUNDS, usize::from),
    };

    let seeds: [u64; FOLDS] = rng.random();
    let (next, (sender, reports)) = (AtomicUsize::new(0), mpsc::channel());
    let fitted: BTreeMap<usize, Result<_, TrainError>> = thread::scope(|scope| {
        let spawn = |_| {
            let (data, next, sender) = (&data, &next, sender.clone());
            let folds =
                std::iter::from_fn(move || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|fold| *fold < FOLDS));
            let fit = move |fold| (fold, data.fit(fold, seeds[fold], stop, |report| _ = sender.send(report)));
            scope.spawn(move || folds.map(fit).collect::<Vec<_>>())
        };
        let threads: Vec<_> = (0..threads).map(spawn).collect();
        drop(sender);
        reports.into_iter().for_each(&mut progress);
        threads.into_iter().flat_map(|thread| thread.join().expect("training does not panic")).collect()
    });
    let (members, rounds): (Vec<Network>, Vec<usize>) = fitted.into_values().collect::<Result<_, _>>()?;

    let mut held_out = Vec::new();
    for fold in 0..FOLDS {
        let rows: Vec<usize> = (0..trials.len()).filter(|&row| data.folds[row] == fold).collect();
        let predictions =
            predict(&encoder, &members[fold..=fold], &rows.iter().map(|&row| examples[row]).collect::<Vec<_>>());
        held_out.extend(rows.iter().zip(predictions).map(|(&row, prediction)| (trials[row], prediction.score.mean)));
    }
    let model = Model { provenance: provenance(records), encoder, hidden: HIDDEN.into(), members };
    Ok(Trained { model, validation, accuracy: evaluate::accuracy(&held_out), rounds })
}

fn provenance(records: &Records) -> Provenance {
    let tasks = || records.by_task().into_keys();
    Provenance {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        trials: records.trials.len(),
        kernels: tasks().map(|task| task.kernel.clone()).collect(),
        devices: tasks().filter_map(|task| Some(records.devices.get(&task.device_id)?.name.clone())).collect(),
        kernel_ids: tasks().map(|task| task.kernel_id.clone()).collect(),
        device_ids: tasks().map(|task| task.device_id.clone()).collect(),
        input_ids: tasks().map(|task| task.input_id.clone()).collect(),
    }
}

/// Every fold gets measured trials.
fn assign_folds(trials: &[&Trial], rng: &mut SeededRng) -> (Validation, Vec<usize>) {
    fn deal<Key: Ord>(mut keys: Vec<Key>, rng: &mut SeededRng) -> BTreeMap<Key, usize> {
        keys.shuffle(rng);
        keys.into_iter().zip((0..FOLDS).cycle()).collect()
    }
    let measured: Vec<usize> = (0..trials.len()).filter(|&row| trials[row].outcome.timing().is_some()).collect();
    let inputs: BTreeSet<&String> = measured.iter().map(|&row| &trials[row].task.input_id).collect();
    if inputs.len() >= FOLDS {
        let folds = deal(inputs.into_iter().collect(), rng);
        (Validation::Inputs, trials.iter().map(|trial| folds.get(&trial.task.input_id).copied().unwrap_or(0)).collect())
    } else {
        let folds = deal(measured, rng);
        (Validation::Rows, (0..trials.len()).map(|row| folds.get(&row).copied().unwrap_or(row % FOLDS)).collect())
    }
}

fn targets<'a>(task: &'a [&Trial], records: &'a Records) -> impl Iterator<Item = Target> + 'a {
    let best = task.iter().filter_map(|trial| Some(trial.outcome.timing()?.ratio())).fold(f64::INFINITY, f64::min);
    task.iter().map(move |trial| {
        let [estimate, control_estimate] = Example::of(trial, records).estimates();
        let time = trial.outcome.timing().map(|timing| Time {
            log_ratio: timing.ratio().ln() as f32,
            control_error: timing.control_ms.ln() as f32 - control_estimate,
            speed: (best / timing.ratio()) as f32,
        });
        Target { estimate, time }
    })
}

impl Data {
    /// The network at its best on the fold, and the number of rounds that it was given.
    fn fit(
        &self,
        fold: usize,
        seed: u64,
        stop: &AtomicBool,
        report: impl Fn(TrainProgress),
    ) -> Result<(Network, usize), TrainError> {
        let (device, mut rng) = (self.device.clone().autodiff(), SeededRng::seed_from_u64(seed));
        let mut network = Network::new(self.width, &HIDDEN, &mut rng, &device);
        let mut optimizer = AdamWConfig::new().with_weight_decay(WEIGHT_DECAY).init();
        let held_out: Vec<Batch> = self.pass(|own| own == fold, 0.0, rng.random()).collect();
        let steps = (self.targets.len() / BATCH_ROWS).clamp(ROUND_STEPS[0], ROUND_STEPS[1]);
        let mut batches =
            std::iter::repeat_with(|| self.pass(|own| own != fold, PATTERN_NOISE, rng.random())).flatten();

        let (mut best, mut best_loss, mut idle, mut rate) = (network.valid(), f32::INFINITY, 0, LEARNING_RATE);
        for round in 1.. {
            for batch in batches.by_ref().take(steps) {
                if stop.load(Ordering::Relaxed) {
                    return Err(TrainError::Interrupted);
                }
                let gradients = GradientsParams::from_grads(batch.loss(&network, &device).backward(), &network);
                network = optimizer.step(rate, network, gradients);
            }
            let candidate = network.valid();
            let losses = held_out
                .iter()
                .map(|batch| batch.loss(&candidate, &self.device).into_scalar::<f32>() * batch.len() as f32);
            let validation_loss = losses.sum::<f32>() / held_out.iter().map(Batch::len).sum::<usize>() as f32;
            if !validation_loss.is_finite() {
                return Err(TrainError::Diverged);
            }
            idle += 1;
            if validation_loss < best_loss {
                (best, best_loss, idle) = (candidate, validation_loss, 0);
            } else if idle % ROUNDS_TO_SLOW == 0 {
                rate /= 2.0;
            }
            let finished = idle == ROUNDS_TO_STOP || round == self.most_rounds;
            report(TrainProgress { member: fold, members: FOLDS, round, validation_loss, finished });
            if finished {
                return Ok((best.to_device(&cpu()), round));
            }
        }
        unreachable!("the last round returns")
    }

    /// One shuffled pass over the rows of the chosen folds.
    fn pass(&self, chosen: impl Fn(usize) -> bool, noise: f32, seed: u64) -> impl Iterator<Item = Batch> {
        let mut rng = SeededRng::seed_from_u64(seed);
        let mut runs: Vec<Vec<usize>> = Vec::new();
        for task in &self.tasks {
            let mut rows: Vec<usize> = task.clone().filter(|&row| chosen(self.folds[row])).collect();
            rows.shuffle(&mut rng);
            runs.extend(rows.chunks(RUN_ROWS).map(<[usize]>::to_vec));
        }
        runs.shuffle(&mut rng);
        std::iter::from_fn(move || {
            let mut batch = Batch::default();
            while batch.len() < BATCH_ROWS
                && let Some(run) = runs.pop()
            {
                // The whole run gets the same shift, as if it came from one slightly different matrix.
                let mut shift = vec![0.0; self.width];
                for &column in &self.pattern_columns {
                    shift[column] = noise * rng.sample::<f32, _>(StandardNormal);
                }
                let shifted =
                    |&row: &usize| self.rows[row * self.width..].iter().zip(&shift).map(|(value, shift)| value + shift);
                batch.extend(run.iter().flat_map(shifted), run.iter().map(|&row| self.targets[row]), &mut rng);
            }
            (batch.len() > 0).then_some(batch)
        })
    }
}
