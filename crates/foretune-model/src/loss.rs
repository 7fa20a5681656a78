//! Batches, and what training minimises on them: regression, ranking within a task, and failure.

use burn::tensor::activation::log_sigmoid;
use burn::tensor::{Device, Int, Tensor, TensorData};
use foretune_core::SeededRng;
use rand::RngExt;

use crate::network::{CONTROL, FAILURE, Network, RATIO, SHARED_HEADS, matrix, vector};

/// Each row is ranked against so many others of its task.
const PARTNERS: usize = 6;
/// In log time. A pair this far apart is 73% certain to be in that order, which allows for noise.
const RANK_SOFTNESS: f32 = 0.08;
/// In log time. Larger errors count in proportion, so that one disturbed trial cannot pull far.
const HUBER_BEND: f64 = 0.15;
const RANK_WEIGHT: f64 = 0.15;
const CONTROL_WEIGHT: f64 = 0.1;
const FAILURE_WEIGHT: f64 = 0.1;
const MEMORY_WEIGHT: f64 = 0.5;

/// A network that is being fine-tuned, as it was. It stands in for the sources that the new data lack.
pub(crate) struct Teacher {
    pub network: Network,
    pub sources: Vec<usize>,
}

/// What is known of one trial.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    /// The analytical estimate of the log ratio, which the network corrects.
    pub estimate: f32,
    pub time: Option<Time>,
    /// The position of its source, if that has a head.
    pub source: Option<usize>,
}

#[derive(Clone, Copy)]
pub(crate) struct Time {
    pub log_ratio: f32,
    /// The control's log time, less its estimate.
    pub control_error: f32,
    /// The task's best time over this one. It weights the losses toward the fast end, where the search looks.
    pub speed: f32,
}

#[derive(Default)]
pub(crate) struct Batch {
    rows: Vec<f32>,
    targets: Vec<Target>,
    pairs: Vec<[usize; 2]>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.targets.len()
    }

    /// Adds trials of one task.
    pub fn extend(
        &mut self,
        rows: impl Iterator<Item = f32>,
        targets: impl Iterator<Item = Target>,
        rng: &mut SeededRng,
    ) {
        let first = self.len();
        self.rows.extend(rows);
        self.targets.extend(targets);
        let timed: Vec<usize> = (first..self.len()).filter(|&row| self.targets[row].time.is_some()).collect();
        for (position, &row) in timed.iter().enumerate().filter(|_| timed.len() > 1) {
            let mut partner = || timed[(position + rng.random_range(1..timed.len())) % timed.len()];
            self.pairs.extend((0..PARTNERS).map(|_| [row, partner()]));
        }
    }

    pub fn loss(&self, network: &Network, teacher: Option<&Teacher>, device: &Device) -> Tensor<1> {
        let rows = matrix(self.rows.clone(), self.rows.len() / self.len(), device);
        let outputs = network.forward(rows.clone());
        let heads = outputs.dims()[1];
        // Ones at the heads whose sum is the ratio on a source.
        let mask = |source: Option<usize>| {
            (0..heads).map(move |head| f32::from(head == RATIO || source.is_some_and(|own| head == SHARED_HEADS + own)))
        };
        let head = |head: usize| outputs.clone().narrow(1, head, 1).reshape([self.len()]);
        let per_row = |value: &dyn Fn(&Target) -> f32| vector(self.targets.iter().map(value).collect(), device);
        let timed = |value: &dyn Fn(Time) -> f32| per_row(&|target| target.time.map_or(0.0, value));

        let masks = matrix(self.targets.iter().flat_map(|target| mask(target.source)).collect(), heads, device);
        let predicted = (outputs.clone() * masks).sum_dim(1).reshape([self.len()]) + per_row(&|target| target.estimate);
        let regression = huber(predicted.clone() - timed(&|time| time.log_ratio)) * timed(&|time| 0.4 + time.speed);
        let control = huber(head(CONTROL) - timed(&|time| time.control_error)) * timed(&|_| 1.0);
        let failure = cross_entropy(head(FAILURE), per_row(&|target| f32::from(target.time.is_none())));
        let mut pointwise = (regression + control * CONTROL_WEIGHT + failure * FAILURE_WEIGHT).mean();
        if let Some(Teacher { network, sources }) = teacher.filter(|teacher| !teacher.sources.is_empty()) {
            let masks = matrix(sources.iter().flat_map(|own| mask(Some(*own))).collect(), heads, device);
            let drift = (outputs - network.forward(rows).detach()).matmul(masks.transpose());
            pointwise = pointwise + huber(drift.reshape([self.len() * sources.len()])).mean() * MEMORY_WEIGHT;
        }
        if self.pairs.is_empty() { pointwise } else { pointwise + self.ranking(predicted, device) * RANK_WEIGHT }
    }

    fn ranking(&self, predicted: Tensor<1>, device: &Device) -> Tensor<1> {
        let side = |side: usize| {
            let rows: Vec<i32> = self.pairs.iter().map(|pair| pair[side] as i32).collect();
            predicted.clone().select(0, Tensor::<1, Int>::from_data(TensorData::new(rows, [self.pairs.len()]), device))
        };
        let times = self.pairs.iter().filter_map(|&[a, b]| self.targets[a].time.zip(self.targets[b].time));
        let (slower, weights): (Vec<f32>, Vec<f32>) = times
            .map(|(a, b)| (1.0 / (1.0 + ((b.log_ratio - a.log_ratio) / RANK_SOFTNESS).exp()), a.speed * b.speed))
            .unzip();
        let total: f32 = weights.iter().sum();
        let logits = (side(0) - side(1)) / RANK_SOFTNESS;
        (cross_entropy(logits, vector(slower, device)) * vector(weights, device)).sum() / total.max(1e-6)
    }
}

/// Scaled so that its slope is 1 beyond the bend.
fn huber(errors: Tensor<1>) -> Tensor<1> {
    let size = errors.abs();
    let within = size.clone().clamp_max(HUBER_BEND);
    within.clone() * within.clone() / (2.0 * HUBER_BEND) + size - within
}

fn cross_entropy(logits: Tensor<1>, chances: Tensor<1>) -> Tensor<1> {
    logits.clone() - logits.clone() * chances - log_sigmoid(logits)
}
