//! A small multilayer perceptron over the features of compiled code.

use burn::module::Module;
use burn::nn::Linear;
use burn::optim::{AdamConfig, GradientsParams};
use burn::tensor::activation::relu;
use burn::tensor::{Device, Tensor};
use foretune_core::{Features, SeededRng, stats};
use rand::SeedableRng;
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};

use super::samples::CodeSample;
use crate::tensors::{cpu, linear, matrix, random_weights, values};

const HIDDEN_WIDTH: usize = 32;
const STEPS: usize = 400;
const BATCH_ROWS: usize = 512;
const LEARNING_RATE: f64 = 0.01;
/// The weight of the squared weights in the loss. It keeps the correction small where the samples say little.
const WEIGHT_PENALTY: f32 = 0.005;
/// An error in log time counts in proportion to its size beyond this, so that a wild timing has little say.
const HUBER_THRESHOLD: f32 = 0.1;
/// Inputs are clipped to this many standard deviations, so that unusual code gets no unusual correction.
const MAX_Z_SCORE: f32 = 3.0;
const MIN_STANDARD_DEVIATION: f64 = 0.02;
/// The output starts near zero, so that an untrained network corrects nothing.
const OUTPUT_GAIN: f32 = 0.05;

/// How one feature is standardised.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Input {
    name: String,
    mean: f32,
    standard_deviation: f32,
}

/// Model files name their tensors after these fields.
#[derive(Module, Debug)]
pub(super) struct Perceptron {
    hidden: Linear,
    output: Linear,
}

#[derive(Clone, Debug)]
pub(super) struct Regressor {
    pub inputs: Vec<Input>,
    pub perceptron: Perceptron,
}

impl Perceptron {
    pub fn new(inputs: usize, rng: &mut SeededRng, device: &Device) -> Self {
        Self {
            hidden: linear(random_weights(inputs, HIDDEN_WIDTH, 1.0, rng), vec![0.0; HIDDEN_WIDTH], device),
            output: linear(random_weights(HIDDEN_WIDTH, 1, OUTPUT_GAIN, rng), vec![0.0], device),
        }
    }

    fn forward(&self, rows: Tensor<2>) -> Tensor<2> {
        self.output.forward(relu(self.hidden.forward(rows)))
    }

    fn loss(&self, rows: Tensor<2>, targets: Tensor<2>) -> Tensor<1> {
        let errors = (self.forward(rows) - targets).abs() / HUBER_THRESHOLD;
        let quadratic = errors.clone().clamp_max(1.0);
        let huber = (errors - quadratic.clone() + quadratic.square() / 2.0) * HUBER_THRESHOLD;
        huber.mean()
            + (self.hidden.weight.val().square().sum() + self.output.weight.val().square().sum()) * WEIGHT_PENALTY
    }
}

impl Regressor {
    /// Fits the samples' `targets` from the features that `is_input` admits. There must be a sample.
    pub fn fit(samples: &[&CodeSample], is_input: impl Fn(&str) -> bool, targets: &[f64], seed: u64) -> Self {
        let latest = &samples[samples.len() - 1].features;
        let standardise = |name: &str| {
            let column = Vec::from_iter(samples.iter().filter_map(|sample| sample.features.get(name)).map(f64::from));
            let standard_deviation = stats::standard_deviation(&column).max(MIN_STANDARD_DEVIATION) as f32;
            Input { name: name.to_owned(), mean: stats::mean(&column) as f32, standard_deviation }
        };
        let inputs = Vec::from_iter(latest.iter().map(|(name, _)| name).filter(|name| is_input(name)).map(standardise));
        let examples = Vec::from_iter(
            samples.iter().zip(targets).map(|(sample, target)| (encode(&inputs, &sample.features), *target as f32)),
        );

        let device = cpu().autodiff();
        let mut rng = SeededRng::seed_from_u64(seed);
        let mut perceptron = Perceptron::new(inputs.len(), &mut rng, &device);
        let mut optimizer = AdamConfig::new().init();
        for step in 0..STEPS {
            let batch = Vec::from_iter(examples.sample(&mut rng, BATCH_ROWS));
            let rows = matrix(batch.iter().flat_map(|(row, _)| row).copied().collect(), inputs.len(), &device);
            let targets = matrix(batch.iter().map(|(_, target)| *target).collect(), 1, &device);
            let gradients = GradientsParams::from_grads(perceptron.loss(rows, targets).backward(), &perceptron);
            perceptron = optimizer.step(LEARNING_RATE * (1.0 - step as f64 / STEPS as f64), perceptron, gradients);
        }
        Self { inputs, perceptron: perceptron.valid() }
    }

    pub fn predict(&self, rows: &[&Features]) -> Vec<f64> {
        if rows.is_empty() {
            return Vec::new();
        }
        let encoded = rows.iter().flat_map(|row| encode(&self.inputs, row)).collect();
        values(self.perceptron.forward(matrix(encoded, self.inputs.len(), &cpu()))).into_iter().map(f64::from).collect()
    }
}

/// A feature that is absent takes its mean.
fn encode(inputs: &[Input], features: &Features) -> Vec<f32> {
    let z_score = |input: &Input| {
        let value = features.get(&input.name).unwrap_or(input.mean);
        ((value - input.mean) / input.standard_deviation).clamp(-MAX_Z_SCORE, MAX_Z_SCORE)
    };
    inputs.iter().map(z_score).collect()
}
