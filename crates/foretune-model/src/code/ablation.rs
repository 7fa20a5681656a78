//! Scores the estimate, the network and both together on one kernel's samples, none of which they were trained on.

use std::collections::{BTreeMap, BTreeSet};

use foretune_core::{Features, stats};
use serde::Serialize;
use strum::Display;

use super::CodeModel;
use super::network::Regressor;
use super::samples::{CodeSample, CodeSubject, log_estimate};
use crate::accuracy::rank_correlation;

/// A task needs this many samples for its figures to count.
const MIN_TASK_SAMPLES: usize = 8;

/// A way to predict the time of compiled code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum CodeMethod {
    #[strum(to_string = "the estimate alone")]
    Estimate,
    /// A network that has the counts and the GPU's description, and nothing of the estimate.
    #[strum(to_string = "a network alone, trained on other kernels")]
    Network,
    #[strum(to_string = "both, trained on other kernels")]
    Both,
    #[strum(to_string = "both, also on this kernel's other GPUs")]
    NewGpu,
    /// Each half of the samples is predicted after training on the other half.
    #[strum(to_string = "both, also on other trials of this GPU")]
    NewTrials,
}

/// How well one method does on one GPU. The figures are means over the GPU's tasks.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CodeAccuracy {
    pub gpu: String,
    pub method: CodeMethod,
    pub samples: usize,
    /// Spearman's correlation of the predicted with the measured times.
    pub rank_correlation: f64,
    /// The median of the error in the time, as a share of the measured time.
    pub relative_error: f64,
}

impl CodeModel {
    /// Scores each method on the samples of one kernel. All that `base` has learned of that kernel is left out.
    pub fn ablate(base: Option<&Self>, samples: &[CodeSample], seed: u64) -> Vec<CodeAccuracy> {
        let is_other_kernel =
            |known: &&CodeSample| samples.iter().all(|sample| sample.subject.kernel_id != known.subject.kernel_id);
        let others = Vec::from_iter(base.into_iter().flat_map(|base| &base.samples).filter(is_other_kernel));
        let tested = Vec::from_iter(samples);
        // The weight for unseen kernels takes several trainings, and has no effect on a kernel that has been seen.
        let with_others =
            |further: &[&CodeSample]| Self::fit(others.iter().chain(further).copied().cloned().collect(), 0.0, seed);

        let mut predicted: Vec<(CodeMethod, &CodeSample, f64)> = Vec::new();
        let mut add = |method, tested: &[_], times: Vec<f64>| {
            predicted.extend(tested.iter().zip(times).map(|(sample, time)| (method, *sample, time)))
        };
        add(CodeMethod::Estimate, &tested, tested.iter().map(|sample| log_estimate(&sample.features)).collect());
        if !others.is_empty() {
            add(CodeMethod::Network, &tested, network_alone(&others, &tested, seed));
            add(
                CodeMethod::Both,
                &tested,
                Self::train(others.iter().copied().cloned().collect(), None, seed).predict_samples(&tested),
            );
        }
        let gpus = BTreeSet::from_iter(samples.iter().map(|sample| &sample.subject.gpu));
        for gpu in gpus.iter().filter(|_| gpus.len() > 1) {
            let (held_out, training): (Vec<_>, Vec<_>) = tested.iter().partition(|sample| sample.subject.gpu == **gpu);
            add(CodeMethod::NewGpu, &held_out, with_others(&training).predict_samples(&held_out));
        }
        let halves = [0, 1].map(|first| Vec::from_iter(tested.iter().copied().skip(first).step_by(2)));
        for [held_out, training] in
            [[&halves[0], &halves[1]], [&halves[1], &halves[0]]].into_iter().filter(|_| samples.len() > 1)
        {
            add(CodeMethod::NewTrials, held_out, with_others(training).predict_samples(held_out));
        }
        summarise(&predicted)
    }

    fn predict_samples(&self, samples: &[&CodeSample]) -> Vec<f64> {
        let of_one_task = samples.chunk_by(|left, right| left.subject == right.subject);
        let predictions = of_one_task
            .flat_map(|run| self.predict(&run[0].subject, &Vec::from_iter(run.iter().map(|sample| &sample.features))));
        predictions.map(|prediction| prediction.log_time_ms).collect()
    }
}

/// Predicts log times with a network that learns the time over that of issuing the instructions.
fn network_alone(training: &[&CodeSample], tested: &[&CodeSample], seed: u64) -> Vec<f64> {
    let log_issue_ms = |sample: &CodeSample| sample.features.get(Features::CODE_ISSUE_TIME).map_or(0.0, f64::from);
    let targets = Vec::from_iter(training.iter().map(|sample| sample.log_time_ms - log_issue_ms(sample)));
    let network = Regressor::fit(training, |name| !name.starts_with(Features::OF_CODE_ESTIMATE), &targets, seed);
    let outputs = network.predict(&Vec::from_iter(tested.iter().map(|sample| &sample.features)));
    tested.iter().zip(outputs).map(|(sample, output)| log_issue_ms(sample) + output).collect()
}

/// The predicted and the measured log time of each sample of each task.
type PairsByTask<'a> = BTreeMap<&'a CodeSubject, Vec<(f64, f64)>>;

fn summarise(predicted: &[(CodeMethod, &CodeSample, f64)]) -> Vec<CodeAccuracy> {
    let mut groups: BTreeMap<(&str, CodeMethod), PairsByTask<'_>> = BTreeMap::new();
    for (method, sample, log_time_ms) in predicted {
        let tasks = groups.entry((&sample.subject.gpu, *method)).or_default();
        tasks.entry(&sample.subject).or_default().push((*log_time_ms, sample.log_time_ms));
    }
    let accuracy = |((gpu, method), tasks): ((&str, CodeMethod), PairsByTask<'_>)| {
        let tasks = Vec::from_iter(tasks.into_values().filter(|pairs| pairs.len() >= MIN_TASK_SAMPLES));
        let median_error = |pairs: &Vec<(f64, f64)>| {
            stats::median(&Vec::from_iter(
                pairs.iter().map(|(predicted, measured)| (predicted - measured).exp_m1().abs()),
            ))
        };
        (!tasks.is_empty()).then(|| CodeAccuracy {
            gpu: gpu.to_owned(),
            method,
            samples: tasks.iter().map(Vec::len).sum(),
            rank_correlation: stats::mean(&Vec::from_iter(
                tasks.iter().map(|pairs| rank_correlation(pairs).unwrap_or(0.0)),
            )),
            relative_error: stats::mean(&Vec::from_iter(tasks.iter().map(median_error))),
        })
    };
    groups.into_iter().filter_map(accuracy).collect()
}
