//! The view of compiled GPU code: a correction to the time that the code analysis estimates.
//!
//! The correction has two parts. `levels` are factors for whole GPUs and kernels. A `network` reads the counts, and says
//! how a configuration deviates from the others of its task. The model keeps its `samples`, so that timings of a
//! further kernel are trained on together with all the earlier ones. `ablation` scores each part, and `file` stores the
//! whole.

mod ablation;
mod file;
mod levels;
mod network;
mod samples;

use std::collections::BTreeSet;

use foretune_core::{Features, stats};

pub use self::ablation::{CodeAccuracy, CodeMethod};
use self::levels::Levels;
use self::network::Regressor;
pub use self::samples::{CodeSample, CodeSubject};
use crate::COVERAGE;

/// The kernels are split into this many folds, to find how far the network carries to a kernel that it has not seen.
const KERNEL_FOLDS: usize = 4;
const TRANSFER_WEIGHTS: [f64; 5] = [0.0, 0.25, 0.5, 0.75, 1.0];

/// What has been learned about how measured times differ from those that are estimated from compiled code.
#[derive(Clone, Debug)]
pub struct CodeModel {
    samples: Vec<CodeSample>,
    levels: Levels,
    network: Regressor,
    /// The weight of the network's correction on a kernel that it was not trained on.
    transfer_weight: f64,
}

/// The time that is expected of compiled code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CodePrediction {
    pub log_time_ms: f64,
    /// The half-width of the interval that should hold [`COVERAGE`] of the measurements, in log time.
    pub half_width: f64,
}

impl CodeModel {
    /// Trains on the new samples and on those of the base model. A new sample's kernel and GPU replace all that the base
    /// model has of that pair. There must be a sample.
    pub fn train(new_samples: Vec<CodeSample>, base: Option<&Self>, seed: u64) -> Self {
        let replaced = BTreeSet::from_iter(new_samples.iter().map(|sample| sample.subject.pair()));
        let kept =
            base.into_iter().flat_map(|base| &base.samples).filter(|sample| !replaced.contains(&sample.subject.pair()));
        let samples = [Vec::from_iter(kept.cloned()), new_samples].concat();
        let transfer_weight = transfer_weight(&Vec::from_iter(&samples), seed);
        Self::fit(samples, transfer_weight, seed)
    }

    fn fit(samples: Vec<CodeSample>, transfer_weight: f64, seed: u64) -> Self {
        let all = Vec::from_iter(&samples);
        Self { levels: Levels::fit(&all), network: fit_deviations(&all, seed), transfer_weight, samples }
    }

    pub fn sample_count(&self) -> usize {
        self.samples.len()
    }

    /// The names of the kernels that it was trained on.
    pub fn kernels(&self) -> BTreeSet<&str> {
        self.samples.iter().map(|sample| sample.subject.kernel.as_str()).collect()
    }

    pub fn knows_kernel(&self, kernel_id: &str) -> bool {
        self.samples.iter().any(|sample| sample.subject.kernel_id == kernel_id)
    }

    /// The share of the network's correction that a kernel gets if it was not trained on.
    pub fn transfer_weight(&self) -> f64 {
        self.transfer_weight
    }

    /// Predicts configurations of one task from the features of their code.
    pub fn predict(&self, subject: &CodeSubject, rows: &[&Features]) -> Vec<CodePrediction> {
        let weight = if self.knows_kernel(&subject.kernel_id) { 1.0 } else { self.transfer_weight };
        let level = self.levels.of(subject);
        let half_width = self.half_width(subject);
        let predictions = rows.iter().zip(self.network.predict(rows));
        predictions
            .map(|(row, deviation)| CodePrediction {
                log_time_ms: samples::log_estimate(row) + level + weight * deviation,
                half_width,
            })
            .collect()
    }

    /// The estimate is not trained, so its errors on the samples are like those on new code. For a known kernel and GPU
    /// they are taken around that pair's level.
    fn half_width(&self, subject: &CodeSubject) -> f64 {
        let of_pair = self.samples.iter().filter(|sample| sample.subject.pair() == subject.pair());
        let mut errors = Vec::from_iter(of_pair.map(|sample| (sample.residual() - self.levels.of(subject)).abs()));
        if errors.is_empty() {
            errors.extend(self.samples.iter().map(|sample| sample.residual().abs()));
        }
        stats::quantile(&errors, COVERAGE)
    }
}

/// Fits the network to each sample's residual, less the median residual of its task.
fn fit_deviations(samples: &[&CodeSample], seed: u64) -> Regressor {
    let is_input = |name: &str| {
        ![Features::CODE_ESTIMATE, Features::CODE_ISSUE_TIME].contains(&name) && !name.starts_with(Features::OF_GPU)
    };
    Regressor::fit(samples, is_input, &samples::deviations(samples), seed)
}

/// The weight at which the network does best on kernels that were held out of its training.
fn transfer_weight(samples: &[&CodeSample], seed: u64) -> f64 {
    let kernels = Vec::from_iter(BTreeSet::from_iter(samples.iter().map(|sample| &sample.subject.kernel_id)));
    let folds = KERNEL_FOLDS.min(kernels.len());
    let mut losses = [0.0; TRANSFER_WEIGHTS.len()];
    for fold in (0..folds).filter(|_| folds > 1) {
        let is_held_out = |sample: &&CodeSample| {
            kernels.binary_search(&&sample.subject.kernel_id).is_ok_and(|index| index % folds == fold)
        };
        let (held_out, training): (Vec<_>, Vec<_>) = samples.iter().copied().partition(is_held_out);
        let predicted =
            fit_deviations(&training, seed).predict(&Vec::from_iter(held_out.iter().map(|sample| &sample.features)));
        for (predicted, actual) in predicted.into_iter().zip(samples::deviations(&held_out)) {
            losses
                .iter_mut()
                .zip(TRANSFER_WEIGHTS)
                .for_each(|(loss, weight)| *loss += (weight * predicted - actual).abs());
        }
    }
    let weighted = TRANSFER_WEIGHTS.into_iter().zip(losses);
    weighted.min_by(|(_, left), (_, right)| left.total_cmp(right)).map_or(0.0, |(weight, _)| weight)
}
