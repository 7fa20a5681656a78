//! A trained model: an encoder, and an ensemble whose disagreement is its uncertainty.

use std::collections::{BTreeMap, BTreeSet};

use foretune_core::{Features, Records, Score, Task, Trial, stats};
use serde::{Deserialize, Serialize};

use crate::Subject;
use crate::encoding::{Encoder, Example, estimates};
use crate::network::{CONTROL, FAILURE, Network, RATIO, SHARED_HEADS, cpu, matrix};
use crate::source::{Source, Witnesses};

/// What a model was trained on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    /// The version of Foretune that trained it.
    pub version: String,
    pub trials: usize,
    /// Names, for people.
    pub kernels: BTreeSet<String>,
    pub devices: BTreeSet<String>,
    pub kernel_ids: BTreeSet<String>,
    pub input_ids: BTreeSet<String>,
    #[serde(default)]
    pub device_ids: BTreeSet<String>,
    #[serde(default)]
    pub task_ids: BTreeSet<String>,
}

impl Provenance {
    /// Whether the task was among the training data. Models of format 1 list only its parts.
    pub fn covers(&self, task: &Task) -> bool {
        let has_parts = || {
            self.kernel_ids.contains(&task.kernel_id)
                && self.input_ids.contains(&task.input_id)
                && self.device_ids.contains(&task.device_id)
        };
        if self.task_ids.is_empty() { has_parts() } else { self.task_ids.contains(&task.id()) }
    }

    pub(crate) fn add(&mut self, records: &Records) {
        env!("CARGO_PKG_VERSION").clone_into(&mut self.version);
        for (task, trials) in records.by_task() {
            self.trials += if self.task_ids.contains(&task.id()) { 0 } else { trials.len() };
            self.kernels.insert(task.kernel.clone());
            self.devices.extend(records.devices.get(&task.device_id).map(|device| device.name.clone()));
            self.kernel_ids.insert(task.kernel_id.clone());
            self.input_ids.insert(task.input_id.clone());
            self.device_ids.insert(task.device_id.clone());
            self.task_ids.insert(task.id());
        }
    }
}

#[derive(Debug)]
pub struct Model {
    /// For messages: the file that it came from, if any.
    pub name: String,
    pub(crate) provenance: Provenance,
    pub(crate) encoder: Encoder,
    /// The widths of each member's hidden layers.
    pub(crate) hidden: Vec<usize>,
    /// In the order of their heads.
    pub(crate) sources: Vec<Source>,
    pub(crate) members: Vec<Network>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Prediction {
    pub score: Score,
    pub log_control_ms: f64,
    /// The score is that of the task's own source, and no mean over others.
    pub is_own: bool,
    /// The log ratio on each source that speaks for the task, if there are several.
    pub by_source: Vec<f64>,
}

impl Prediction {
    /// What is believed with no model.
    pub fn analytical(features: &Features) -> Self {
        let [mean, log_control_ms] = estimates(features).map(f64::from);
        Self { score: Score { mean, spread: 0.0, failure: 0.0 }, log_control_ms, is_own: false, by_source: Vec::new() }
    }

    /// The score's, and then each source's.
    pub fn log_ratios(&self) -> impl Iterator<Item = f64> {
        [self.score.mean].into_iter().chain(self.by_source.iter().copied())
    }
}

impl Model {
    pub fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    /// Whether it has learned anything about a parameter or a feature that the task has.
    pub fn applies_to(&self, subject: Subject<'_>) -> bool {
        self.encoder.bears_on(subject, self.provenance.kernel_ids.contains(&subject.task.kernel_id))
    }

    /// Whether it reads any parameter or analytical feature of these trials.
    pub fn shares_any_name(&self, records: &Records) -> bool {
        records.trials.is_empty()
            || records.trials.iter().any(|trial| self.encoder.knows_any(Example::of(trial, records)))
    }

    pub(crate) fn predict(&self, examples: &[Example<'_>], witnesses: &Witnesses) -> Vec<Prediction> {
        self.predict_with(&self.members, examples, witnesses)
    }

    pub(crate) fn predict_with(
        &self,
        members: &[Network],
        examples: &[Example<'_>],
        witnesses: &Witnesses,
    ) -> Vec<Prediction> {
        // Bounds the activations' memory, and keeps them in the cache.
        const ROWS_AT_ONCE: usize = 1024;
        let (heads, mut predictions) = (SHARED_HEADS + self.sources.len(), Vec::with_capacity(examples.len()));
        let speakers = if witnesses.own.is_some() { witnesses.own.as_slice() } else { &witnesses.kin };
        for examples in examples.chunks(ROWS_AT_ONCE) {
            let rows = matrix(self.encoder.encode(examples), self.encoder.width(), &cpu());
            let outputs: Vec<Vec<f32>> = members.iter().map(|member| member.outputs(rows.clone())).collect();
            predictions.extend(examples.iter().enumerate().map(|(row, example)| {
                let own = || outputs.iter().map(|all| &all[row * heads..][..heads]);
                let head = |head: usize| own().map(|own| f64::from(own[head])).sum::<f64>() / members.len() as f64;
                let ratio = |own: &[f32]| {
                    let lean: f32 = speakers.iter().map(|source| own[SHARED_HEADS + source]).sum();
                    f64::from(own[RATIO] + lean / speakers.len().max(1) as f32)
                };
                let ([estimate, control], ratios) =
                    (estimates(example.features).map(f64::from), Vec::from_iter(own().map(ratio)));
                let score = Score {
                    mean: estimate + stats::mean(&ratios),
                    spread: stats::deviation(&ratios),
                    failure: 1.0 / (1.0 + (-head(FAILURE)).exp()),
                };
                let several = witnesses.kin.iter().filter(|_| witnesses.kin.len() > 1);
                let by_source = several.map(|source| estimate + head(RATIO) + head(SHARED_HEADS + source)).collect();
                Prediction {
                    score,
                    log_control_ms: control + head(CONTROL),
                    is_own: witnesses.own.is_some(),
                    by_source,
                }
            }));
        }
        predictions
    }

    /// The log ratio that these members predict for each of the trials, which come from the records.
    pub(crate) fn log_ratios(&self, members: &[Network], trials: &[&Trial], records: &Records) -> Vec<f64> {
        let mut by_task: BTreeMap<&Task, Vec<usize>> = BTreeMap::new();
        trials.iter().enumerate().for_each(|(row, trial)| by_task.entry(&trial.task).or_default().push(row));
        let mut means = vec![0.0; trials.len()];
        for (task, rows) in by_task {
            let examples: Vec<Example<'_>> = rows.iter().map(|&row| Example::of(trials[row], records)).collect();
            let predictions = self.predict_with(members, &examples, &Witnesses::of(task, &self.sources));
            rows.into_iter().zip(predictions).for_each(|(row, own)| means[row] = own.score.mean);
        }
        means
    }
}

/// Whether a model of one task's trials would apply to the subject.
pub fn bears_on(trials: &[&Trial], subject: Subject<'_>) -> bool {
    // So many, spread over a sweep, show which of its parameters vary.
    const SAMPLE: usize = 499;
    let sample = trials.iter().step_by(trials.len() / SAMPLE + 1);
    let examples = sample.map(|trial| Example { settings: &trial.settings, features: &trial.features, pattern: None });
    let mut encoder = Encoder::default();
    encoder.extend(&examples.collect::<Vec<_>>());
    encoder.bears_on(subject, trials.iter().any(|trial| trial.task.kernel_id == subject.task.kernel_id))
}
