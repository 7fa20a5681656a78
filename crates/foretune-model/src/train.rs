//! Training. The data is cut into folds, and each member of the ensemble stops early on the fold that it never sees.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use burn::module::Module;
use burn::optim::{AdamWConfig, GradientsParams};
use burn::tensor::Device;
use foretune_core::{AdapterAddress, Records, SeededRng, Trial};
use rand::{RngExt, SeedableRng};

use crate::encoding::Example;
use crate::evaluate::{self, Accuracy};
use crate::lessons::{FOLDS, Lessons, Validation};
use crate::loss::{Batch, Teacher};
use crate::network::{Network, cpu, gpu};
use crate::{Model, source};

const FEWEST_TRIALS: usize = 10;
const HIDDEN: [usize; 2] = [128, 128];

const LEARNING_RATE: f64 = 3e-3;
const FINE_TUNING_RATE: f64 = 1e-3;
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
pub struct TrainOptions<'a> {
    /// A model to fine-tune.
    pub from: Option<&'a Model>,
    pub seed: u64,
    /// Without one, training runs on the CPU. The model is the same kind of file either way.
    pub adapter: Option<AdapterAddress>,
    /// Ends each member's training early.
    pub most_rounds: Option<std::num::NonZeroUsize>,
    /// Bounds the time, whatever the amount of data: each member takes no more steps than this, and one round.
    pub most_steps: Option<usize>,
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

#[derive(Debug)]
pub struct Trained {
    pub model: Model,
    pub validation: Validation,
    /// Of each trial's prediction by the member that did not train on it.
    pub accuracy: Option<Accuracy>,
    /// For each member.
    pub rounds: Vec<usize>,
}

struct Course<'a> {
    lessons: Lessons,
    from: Option<&'a Model>,
    sources: usize,
    device: Device,
    round_steps: usize,
    most_rounds: usize,
}

pub fn train(
    records: &Records,
    options: &TrainOptions<'_>,
    stop: &AtomicBool,
    mut progress: impl FnMut(TrainProgress),
) -> Result<Trained, TrainError> {
    let measured = records.trials.iter().filter(|trial| trial.outcome.timing().is_some()).count();
    if measured < FEWEST_TRIALS {
        return Err(TrainError::TooFew { measured, failed: records.trials.len() - measured });
    }
    let groups: Vec<Vec<&Trial>> = records.by_task().into_values().collect();
    let trials = groups.concat();
    let from = options.from;
    let mut model = Model {
        name: String::new(),
        provenance: from.map(|old| old.provenance.clone()).unwrap_or_default(),
        encoder: from.map(|old| old.encoder.clone()).unwrap_or_default(),
        hidden: from.map_or(HIDDEN.into(), |old| old.hidden.clone()),
        sources: source::extended(from.map_or(&[], |old| &old.sources), records),
        members: Vec::new(),
    };
    model.provenance.add(records);
    model.encoder.extend(&Vec::from_iter(trials.iter().map(|trial| Example::of(trial, records))));
    let (device, threads) = match &options.adapter {
        Some(adapter) => (gpu(adapter).map_err(|cause| TrainError::Device { name: adapter.name.clone(), cause })?, 1),
        None => (cpu(), thread::available_parallelism().map_or(1, usize::from).min(FOLDS)),
    };
    let mut rng = SeededRng::seed_from_u64(options.seed);
    let lessons = Lessons::new(&groups, records, &model.encoder, &model.sources, &mut rng);
    let round_steps = lessons.batches_in_a_pass().clamp(ROUND_STEPS[0], ROUND_STEPS[1]);
    let affordable = options.most_steps.map_or(usize::MAX, |steps| steps.div_ceil(round_steps).max(1));
    let most_rounds = options.most_rounds.map_or(MOST_ROUNDS, usize::from).min(affordable);
    let course = Course { lessons, from, sources: model.sources.len(), device, round_steps, most_rounds };

    let seeds: [u64; FOLDS] = rng.random();
    let (next, (sender, reports)) = (AtomicUsize::new(0), mpsc::channel());
    let fitted: BTreeMap<usize, Result<_, TrainError>> = thread::scope(|scope| {
        let spawn = |_| {
            let (course, next, sender) = (&course, &next, sender.clone());
            let folds =
                std::iter::from_fn(move || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|fold| *fold < FOLDS));
            let fit = move |fold| (fold, course.fit(fold, seeds[fold], stop, |report| _ = sender.send(report)));
            scope.spawn(move || folds.map(fit).collect::<Vec<_>>())
        };
        let threads: Vec<_> = (0..threads).map(spawn).collect();
        drop(sender);
        reports.into_iter().for_each(&mut progress);
        threads.into_iter().flat_map(|thread| thread.join().expect("training does not panic")).collect()
    });
    let rounds;
    (model.members, rounds) = fitted.into_values().collect::<Result<_, _>>()?;

    let mut held_out = Vec::new();
    for fold in 0..FOLDS {
        let own: Vec<&Trial> =
            trials.iter().zip(&course.lessons.folds).filter(|own| *own.1 == fold).map(|own| *own.0).collect();
        held_out.extend(own.iter().copied().zip(model.log_ratios(&model.members[fold..=fold], &own, records)));
    }
    Ok(Trained { model, validation: course.lessons.validation, accuracy: evaluate::accuracy(&held_out), rounds })
}

impl Course<'_> {
    /// The network at its best on the fold, and the number of rounds that it was given.
    fn fit(
        &self,
        fold: usize,
        seed: u64,
        stop: &AtomicBool,
        report: impl Fn(TrainProgress),
    ) -> Result<(Network, usize), TrainError> {
        let Self { lessons, from, sources, .. } = self;
        let (device, mut rng) = (self.device.clone().autodiff(), SeededRng::seed_from_u64(seed));
        let inherited =
            || from.map(|old| old.members[fold % old.members.len()].widened(lessons.width, *sources, &device));
        let mut network =
            inherited().unwrap_or_else(|| Network::new(lessons.width, &HIDDEN, *sources, &mut rng, &device));
        let absent = (0..from.map_or(0, |old| old.sources.len())).filter(|source| !lessons.has_source(*source));
        let teacher = inherited().map(|network| Teacher { network: network.no_grad(), sources: absent.collect() });
        let mut optimizer = AdamWConfig::new().with_weight_decay(WEIGHT_DECAY).init();
        let held_out: Vec<Batch> = lessons.pass(|own| own == fold, 0.0, rng.random()).collect();
        let mut batches =
            std::iter::repeat_with(|| lessons.pass(|own| own != fold, PATTERN_NOISE, rng.random())).flatten();
        let validate = |network: &Network| {
            let losses = held_out
                .iter()
                .map(|batch| batch.loss(network, None, &self.device).into_scalar::<f32>() * batch.len() as f32);
            let loss = losses.sum::<f32>() / held_out.iter().map(Batch::len).sum::<usize>() as f32;
            if loss.is_finite() { Ok(loss) } else { Err(TrainError::Diverged) }
        };

        let (mut best, mut idle) = (network.valid(), 0);
        let (mut best_loss, mut rate) =
            if from.is_some() { (validate(&best)?, FINE_TUNING_RATE) } else { (f32::INFINITY, LEARNING_RATE) };
        for round in 1.. {
            // Over the last half of the rounds it also falls to nothing, so that the weights settle in time.
            let ceiling = (2.0 * (self.most_rounds + 1 - round) as f64 / self.most_rounds as f64).min(1.0);
            for batch in batches.by_ref().take(self.round_steps) {
                if stop.load(Ordering::Relaxed) {
                    return Err(TrainError::Interrupted);
                }
                let gradients = batch.loss(&network, teacher.as_ref(), &device).backward();
                let gradients = GradientsParams::from_grads(gradients, &network);
                network = optimizer.step(rate * ceiling, network, gradients);
            }
            let candidate = network.valid();
            let validation_loss = validate(&candidate)?;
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
}
