//! A trained model: an encoder, and an ensemble whose disagreement is its uncertainty.

use std::collections::BTreeSet;

use foretune_core::{Config, Records, Score, Task, Trial};
use serde::{Deserialize, Serialize};

use crate::Subject;
use crate::encoding::{Context, Encoder, Example, View};
use crate::margins::Margins;
use crate::memory::Memory;
use crate::network::{Network, SHARED_HEADS};
use crate::online::Prior;
use crate::predictor::{Predictor, ROWS_AT_ONCE};
use crate::source::Source;

/// What a model was trained on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    /// The version of Foretune that trained it.
    pub version: String,
    pub trials: usize,
    /// The kernels' names, for people.
    pub kernels: BTreeSet<String>,
    /// The devices' names, for people.
    pub devices: BTreeSet<String>,
    pub kernel_ids: BTreeSet<String>,
    /// With those of the inputs that they were derived from.
    pub input_ids: BTreeSet<String>,
    #[serde(default)]
    pub device_ids: BTreeSet<String>,
    #[serde(default)]
    pub task_ids: BTreeSet<String>,
    /// Back ends, such as `cpu`.
    #[serde(default)]
    pub device_kinds: BTreeSet<String>,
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
            if self.task_ids.insert(task.id()) {
                self.trials += trials.len();
            }
            self.kernels.insert(task.kernel.clone());
            if let Some(device) = records.devices.get(&task.device_id) {
                self.devices.insert(device.name.clone());
                self.device_kinds.insert(device.kind.clone());
            }
            self.kernel_ids.insert(task.kernel_id.clone());
            self.input_ids.extend([task.input_id.clone(), records.family(task)]);
            self.device_ids.insert(task.device_id.clone());
        }
    }
}

/// A trained cost model, which predicts a configuration's time and its chance of failure.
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
    pub(crate) margins: Margins,
    pub(crate) memory: Memory,
}

impl Model {
    /// What it was trained on.
    pub fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    /// Whether it has learned anything about a parameter or a feature that the task has.
    pub fn applies_to(&self, subject: Subject<'_>) -> bool {
        self.encoder.bears_on(subject, self.provenance.kernel_ids.contains(&subject.task.kernel_id))
    }

    /// Whether it reads any parameter or analytical feature of these trials.
    pub fn shares_any_name(&self, records: &Records) -> bool {
        records.trials.is_empty() || records.trials.iter().any(|trial| self.encoder.knows_any(Example::of(trial)))
    }

    /// The ways in which a task lies outside the training data, each in a few words.
    pub fn gaps(&self, subject: Subject<'_>) -> Vec<String> {
        let (known, task, context) = (&self.provenance, subject.task, subject.context());
        let knows_kernel = known.kernel_ids.contains(&task.kernel_id)
            || (task.dtype.is_none() && known.kernels.contains(&task.kernel));
        let knows_device = known.device_ids.is_empty() || known.device_ids.contains(&task.device_id);
        let (settings, features) = subject.typical();
        let beyond = self.encoder.beyond(&context, Example { settings: &settings, features: &features });
        let listed = |what: &str, views: &[View]| {
            let names = Vec::from_iter(beyond.iter().filter(|(view, _)| views.contains(view)).map(|(_, name)| *name));
            (!names.is_empty()).then(|| format!("{what} ({})", names.join(", ")))
        };
        let gaps = [
            if knows_kernel { listed("these sizes", &[View::Expression]) } else { Some("this kernel".to_owned()) },
            if knows_device { listed("these conditions", &[View::Device]) } else { Some("this device".to_owned()) },
            listed("such a pattern", &[View::Pattern]),
            listed("such work", &[View::Analytical]).filter(|_| knows_kernel && knows_device),
        ];
        gaps.into_iter().flatten().collect()
    }

    /// What it predicts for each configuration of a task, before anything is measured there.
    pub fn score(&self, subject: Subject<'_>, configs: &[Config]) -> Vec<Score> {
        let prior = Prior::new(subject, Some(self));
        let predict =
            |own: &[Config]| prior.predict(&Vec::from_iter(own.iter().map(|own| prior.describe(own.clone()))));
        configs.chunks(ROWS_AT_ONCE).flat_map(predict).map(|own| own.score).collect()
    }

    /// The log of the ratio to the control that it expects of each of one task's trials, if it reads anything of them.
    pub fn log_ratios(&self, trials: &[&Trial], records: &Records) -> Option<Vec<f64>> {
        trials.iter().any(|trial| self.encoder.knows_any(Example::of(trial))).then(|| {
            Predictor::of_trials(self, &self.members, trials, records).iter().map(|own| own.score.mean).collect()
        })
    }

    pub(crate) fn heads(&self) -> usize {
        SHARED_HEADS + self.sources.len()
    }
}

/// Whether a model of one task's trials would apply to the subject.
pub fn bears_on(trials: &[&Trial], subject: Subject<'_>) -> bool {
    // So many, spread over a sweep, show which of its parameters vary.
    const SAMPLE: usize = 499;
    let sample = trials.iter().copied().step_by(trials.len() / SAMPLE + 1).collect();
    let mut encoder = Encoder::default();
    encoder.extend(&[(Context::new(subject.task, None, None), sample)]);
    encoder.bears_on(subject, trials.iter().any(|trial| trial.task.kernel_id == subject.task.kernel_id))
}
