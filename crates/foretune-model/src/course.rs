//! Fitting one member of the ensemble, which stops early on the fold that it never sees.

use std::sync::atomic::{AtomicBool, Ordering};

use burn::module::Module;
use burn::optim::{AdamWConfig, GradientsParams};
use burn::tensor::Device;
use foretune_core::SeededRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::encoding::View;
use crate::lessons::{Blur, FOLDS, Lessons};
use crate::loss::{Batch, Run, Teacher};
use crate::network::Network;
use crate::tensors::cpu;
use crate::{Model, TrainError, TrainOptions, TrainProgress};

const LEARNING_RATE: f64 = 3e-3;
const FINE_TUNING_RATE: f64 = 1e-3;
const WEIGHT_DECAY: f32 = 0.2;
const BLUR: Blur = Blur { pattern: 0.3, expression: 0.3, embedding: 0.3, blind: 0.25, anonymous: 0.5 };
/// The remembered tasks that join each batch of fine-tuning.
const REHEARSED: usize = 8;

/// After so many rounds without gain the learning rate halves, and after so many training ends.
const ROUNDS_TO_SLOW: usize = 5;
const ROUNDS_TO_STOP: usize = 16;

/// Validation follows each round: a pass over the data, within these numbers of steps.
const ROUND_STEPS: [usize; 2] = [10, 400];
const MOST_ROUNDS: usize = 120;
/// Up to so many trials, a fold is too small to say when to stop. Fine-tuning then takes a single round, of one step
/// for each trial within these bounds.
const FEW_TRIALS: usize = 500;
const FEW_STEPS: [usize; 2] = [100, 300];

#[derive(Clone, Copy)]
pub(crate) struct Pace {
    rate: f64,
    round_steps: usize,
    most_rounds: usize,
}

impl Pace {
    pub fn new(lessons: &Lessons, options: &TrainOptions<'_>) -> Self {
        let (trials, most_steps) = (lessons.folds.len(), options.most_steps.unwrap_or(usize::MAX).max(1));
        if options.from.is_some() && trials <= FEW_TRIALS {
            let round_steps = trials.clamp(FEW_STEPS[0], FEW_STEPS[1]).min(most_steps);
            return Self { rate: LEARNING_RATE, round_steps, most_rounds: 1 };
        }
        let round_steps = lessons.batches_in_a_pass().clamp(ROUND_STEPS[0], ROUND_STEPS[1]);
        let most_rounds = options.most_rounds.map_or(MOST_ROUNDS, usize::from).min(most_steps.div_ceil(round_steps));
        Self { rate: if options.from.is_some() { FINE_TUNING_RATE } else { LEARNING_RATE }, round_steps, most_rounds }
    }
}

pub(crate) struct Course<'a> {
    pub lessons: Lessons,
    /// What is being made. It has no members yet.
    pub model: &'a Model,
    pub from: Option<&'a Model>,
    pub device: Device,
    pub pace: Pace,
}

impl Course<'_> {
    /// The network that training starts from, with what keeps it from forgetting if it knows anything.
    fn start(&self, fold: usize, rng: &mut SeededRng, device: &Device) -> (Network, Vec<Run>, Option<Teacher>) {
        let Self { lessons, model, .. } = self;
        let sighted = |own: Network, rng: &mut _| if lessons.has_images() { own.with_eye(rng, device) } else { own };
        let Some(old) = self.from else {
            let fixed = model.encoder.positions(View::is_fixed);
            let network = Network::new(lessons.width, &fixed, &model.hidden, model.heads(), rng, device);
            return (sighted(network, rng), Vec::new(), None);
        };
        let inherited = old.members[fold % old.members.len()].widened(lessons.width, model.heads());
        let rehearsal = old.memory.runs(&inherited, lessons.width, |task| !lessons.has_task(task));
        // Rehearsal cannot hold a source that has no features, or that is of the new data's kernel and barely
        // remembered. The teacher holds those to their old predictions on the new data's rows.
        let is_held = |place: &usize| {
            let source = &old.sources[*place];
            let mut others = model.sources.iter().enumerate();
            let is_kin =
                others.any(|(other_place, other)| lessons.has_source(other_place) && other.shares_kernel(source));
            let is_faint = old.memory.is_empty() || (is_kin && old.memory.tasks_of(*place) < REHEARSED);
            !lessons.has_source(*place) && (is_faint || !source.is_described())
        };
        let trainable = || inherited.clone().train().fork(device);
        let teacher =
            Teacher { network: trainable().no_grad(), sources: (0..old.sources.len()).filter(is_held).collect() };
        (sighted(trainable(), rng), rehearsal, Some(teacher))
    }

    /// The network at its best on the fold, and the number of rounds that it was given. A stop ends the round early.
    pub fn fit(
        &self,
        fold: usize,
        seed: u64,
        stop: &AtomicBool,
        report: impl Fn(TrainProgress),
    ) -> Result<(Network, usize), TrainError> {
        let Pace { mut rate, round_steps, most_rounds } = self.pace;
        let lessons = &self.lessons;
        let device = self.device.clone().autodiff();
        let mut rng = SeededRng::seed_from_u64(seed);
        let (mut network, rehearsal, teacher) = self.start(fold, &mut rng, &device);
        let mut optimizer = AdamWConfig::new().with_weight_decay(WEIGHT_DECAY).init();
        let validation_seed = rng.random();
        let mut dealer = SeededRng::from_rng(&mut rng);
        let mut batches = std::iter::repeat_with(|| lessons.pass(|own| own != fold, BLUR, dealer.random())).flatten();
        let validate = |network: &Network| {
            let held_out = lessons.pass(|own| own == fold, Blur::default(), validation_seed).take(round_steps);
            let weigh = |[sum, rows]: [f32; 2], own: Batch| {
                [sum + own.error(network, &self.device) * own.len() as f32, rows + own.len() as f32]
            };
            let [sum, rows] = held_out.fold([0.0; 2], weigh);
            Some(sum / rows).filter(|loss| loss.is_finite()).ok_or(TrainError::Diverged)
        };

        let stopped = || stop.load(Ordering::Relaxed);
        let mut best = network.valid();
        let mut best_loss = if self.from.is_some() { validate(&best)? } else { f32::INFINITY };
        let (mut steps, mut idle) = (0, 0);
        for round in 1.. {
            for mut batch in batches.by_ref().take(round_steps).take_while(|_| !stopped()) {
                for run in Vec::from_iter(rehearsal.sample(&mut rng, REHEARSED)) {
                    batch.add(run.clone(), 0.0, &mut rng);
                }
                let gradients = batch.loss(&network, teacher.as_ref(), &device).backward();
                let gradients = GradientsParams::from_grads(gradients, &network);
                // Over the last half of the steps the rate also falls to nothing, so that the weights settle in time.
                let ceiling = (2.0 - 2.0 * steps as f64 / (round_steps as f64 * most_rounds as f64)).min(1.0);
                network = optimizer.step(rate * ceiling, network, gradients);
                steps += 1;
            }
            let candidate = network.valid();
            let validation_loss = validate(&candidate)?;
            idle += 1;
            if validation_loss < best_loss {
                (best, best_loss, idle) = (candidate, validation_loss, 0);
            } else if idle % ROUNDS_TO_SLOW == 0 {
                rate /= 2.0;
            }
            let finished = idle == ROUNDS_TO_STOP || round == most_rounds || stopped();
            report(TrainProgress { member: fold, members: FOLDS, round, validation_loss, finished });
            if finished {
                return Ok((best.to_device(&cpu()), round));
            }
        }
        unreachable!("the last round returns")
    }
}
