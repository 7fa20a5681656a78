//! Batches, and what training minimises on them: regression, ranking within a task, failure, and doubt.

use std::ops::Range;

use burn::tensor::activation::log_sigmoid;
use burn::tensor::{Device, Int, Tensor, TensorData};
use foretune_core::{Images, SeededRng};
use rand::RngExt;
use rand_distr::StandardNormal;

use crate::eye::EMBEDDING;
use crate::network::{CONTROL, DOUBT, FAILURE, LEAST_DOUBT, Network, RATIO, SHARED_HEADS};
use crate::tensors::{cpu, matrix, values, vector};

/// Each row is ranked against so many others of its task.
const PARTNERS: usize = 6;
/// In log time. A pair this far apart is 73% certain to be in that order, which allows for noise.
const RANK_SOFTNESS: f32 = 0.08;
/// In log time. Larger errors count in proportion, so that one disturbed trial cannot pull far.
const HUBER_BEND: f64 = 0.15;
const RANK_WEIGHT: f64 = 0.15;
const CONTROL_WEIGHT: f64 = 0.1;
const FAILURE_WEIGHT: f64 = 0.1;
const DOUBT_WEIGHT: f64 = 0.02;
const MEMORY_WEIGHT: f64 = 0.5;
/// Of a candidate that is rehearsed, in place of [`Time::speed`].
const REHEARSED_SPEED: f32 = 0.6;

/// A network that is being fine-tuned, as it was. It stands in for sources that the new data lack, on those data.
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
    /// Otherwise it is a network's own prediction, whose error says nothing.
    pub is_measured: bool,
}

/// Encoded candidates of one task, which are ranked against each other.
#[derive(Clone)]
pub(crate) struct Run {
    pub rows: Vec<f32>,
    pub targets: Vec<Target>,
    pub images: Option<Images>,
}

impl Run {
    /// With what the network predicts as its times.
    pub fn taught_by(mut self, network: &Network) -> Self {
        let mut batch = Batch::default();
        batch.append(self.clone(), [0.0; EMBEDDING]);
        let outputs = values(batch.outputs(network, &cpu()));
        let heads = outputs.len() / self.targets.len();
        for (target, own) in self.targets.iter_mut().zip(outputs.chunks(heads)) {
            let log_ratio =
                target.estimate + own[RATIO] + target.source.map_or(0.0, |source| own[SHARED_HEADS + source]);
            target.time =
                Some(Time { log_ratio, control_error: own[CONTROL], speed: REHEARSED_SPEED, is_measured: false });
        }
        self
    }
}

#[derive(Default)]
pub(crate) struct Batch {
    rows: Vec<f32>,
    targets: Vec<Target>,
    pairs: Vec<[usize; 2]>,
    /// Of the runs that have them: the images, the rows, and what is added to the embedding.
    images: Vec<Images>,
    pictured: Vec<Range<usize>>,
    noise: Vec<f32>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.targets.len()
    }

    fn append(&mut self, Run { rows, targets, images }: Run, noise: [f32; EMBEDDING]) {
        if let Some(images) = images {
            self.images.push(images);
            self.pictured.push(self.len()..self.len() + targets.len());
            self.noise.extend(noise);
        }
        self.rows.extend(rows);
        self.targets.extend(targets);
    }

    /// `blur` is the deviation of the noise in its images' embedding.
    pub fn add(&mut self, run: Run, blur: f32, rng: &mut SeededRng) {
        let first = self.len();
        self.append(run, std::array::from_fn(|_| blur * rng.sample::<f32, _>(StandardNormal)));
        let timed: Vec<usize> = (first..self.len()).filter(|&row| self.targets[row].time.is_some()).collect();
        if timed.len() < 2 {
            return;
        }
        for (position, &row) in timed.iter().enumerate() {
            let mut partner = || timed[(position + rng.random_range(1..timed.len())) % timed.len()];
            self.pairs.extend((0..PARTNERS).map(|_| [row, partner()]));
        }
    }

    fn outputs(&self, network: &Network, device: &Device) -> Tensor<2> {
        let seen = network.eye().filter(|_| !self.images.is_empty()).map(|eye| {
            let embeddings = eye.embed(&self.images, device) + matrix(self.noise.clone(), EMBEDDING, device);
            let whose =
                (0..self.len()).flat_map(|row| self.pictured.iter().map(move |own| f32::from(own.contains(&row))));
            matrix(whose.collect(), self.images.len(), device).matmul(eye.fuse(embeddings))
        });
        network.forward(matrix(self.rows.clone(), self.rows.len() / self.len(), device), seen)
    }

    /// The loss without its doubt term, which validation goes by.
    pub fn error(&self, network: &Network, device: &Device) -> f32 {
        self.losses(network, None, device).0.into_scalar()
    }

    /// The whole loss, which training minimises.
    pub fn loss(&self, network: &Network, teacher: Option<&Teacher>, device: &Device) -> Tensor<1> {
        let (error, doubt) = self.losses(network, teacher, device);
        error + doubt * DOUBT_WEIGHT
    }

    fn losses(&self, network: &Network, teacher: Option<&Teacher>, device: &Device) -> (Tensor<1>, Tensor<1>) {
        let outputs = self.outputs(network, device);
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
        let errors = predicted.clone() - timed(&|time| time.log_ratio);
        // The likelihood of the errors under a Laplace distribution.
        let expected = head(DOUBT).exp() + LEAST_DOUBT;
        let doubt = (errors.clone().detach().abs() / expected.clone() + expected.log())
            * timed(&|time| f32::from(time.is_measured));
        let regression = huber(errors) * timed(&|time| 0.4 + time.speed);
        let control = huber(head(CONTROL) - timed(&|time| time.control_error)) * timed(&|_| 1.0);
        let failure = cross_entropy(head(FAILURE), per_row(&|target| f32::from(target.time.is_none())));
        let mut pointwise = (regression + control * CONTROL_WEIGHT + failure * FAILURE_WEIGHT).mean();
        if let Some(Teacher { network, sources }) = teacher.filter(|teacher| !teacher.sources.is_empty()) {
            let masks = matrix(sources.iter().flat_map(|own| mask(Some(*own))).collect(), heads, device);
            let drift = (outputs - self.outputs(network, device).detach()).matmul(masks.transpose());
            pointwise = pointwise + huber(drift.reshape([self.len() * sources.len()])).mean() * MEMORY_WEIGHT;
        }
        let error =
            if self.pairs.is_empty() { pointwise } else { pointwise + self.ranking(predicted, device) * RANK_WEIGHT };
        (error, doubt.mean())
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
