//! A trained model, and the questions of whether it applies to a task. `predictor` makes its predictions.

use foretune_core::{Records, SeededRng, Trial};
use rand::SeedableRng;
use rand::seq::IndexedRandom;

use crate::calibration::Calibration;
use crate::code::CodeModel;
use crate::described::{Descriptions, ResolvedTask};
use crate::domain::Domain;
use crate::encoding::{ConfigFeatures, Encoder, TaskFeatures, View};
use crate::network::{Network, SHARED_HEADS};
use crate::provenance::Provenance;
use crate::rehearsal::RehearsalBuffer;
use crate::subject::Subject;

/// A trained cost model, which predicts a configuration's time and its probability of failure.
#[derive(Debug)]
pub struct Model {
    /// The name in messages, which is the path of the model's file if it came from one.
    pub name: String,
    pub(crate) provenance: Provenance,
    pub(crate) encoder: Encoder,
    /// This exists once the model has been trained on a described task. Its members then have towers.
    pub(crate) descriptions: Option<Descriptions>,
    /// The widths of each member's hidden layers.
    pub(crate) hidden_widths: Vec<usize>,
    /// The domains, in the order of their heads.
    pub(crate) domains: Vec<Domain>,
    /// The ensemble. The disagreement of its members is the model's epistemic uncertainty.
    pub(crate) members: Vec<Network>,
    pub(crate) calibration: Calibration,
    pub(crate) rehearsal: RehearsalBuffer,
    /// This exists once the model has been trained on the compiled code of a GPU's trials.
    pub(crate) code: Option<CodeModel>,
}

impl Model {
    /// What the model was trained on.
    pub fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    /// The model's view of compiled GPU code.
    pub fn code(&self) -> Option<&CodeModel> {
        self.code.as_ref()
    }

    /// The model with this view of compiled code in place of its own.
    pub fn with_code(self, code: CodeModel) -> Self {
        Self { code: Some(code), ..self }
    }

    /// Whether the model's view of compiled code is all that it has for a task. A user's kernel may share the name of a
    /// parameter with generated ones, but nothing carries over from those.
    pub fn reads_only_code_of(&self, subject: Subject<'_>) -> bool {
        self.code.is_some()
            && (!self.applies_to(subject) || (subject.task.dtype.is_none() && self.descriptions.is_none()))
    }

    /// Whether the model has learned anything about a parameter or a feature of the task.
    pub fn applies_to(&self, subject: Subject<'_>) -> bool {
        encoder_applies_to(&self.encoder, subject, self.provenance.kernel_ids.contains(&subject.task.kernel_id))
    }

    /// Whether the model has seen the name of any parameter or feature of these trials. It is true if there are none.
    pub fn reads_any_column_of(&self, records: &Records) -> bool {
        records.trials.is_empty()
            || records.trials.iter().any(|trial| self.encoder.knows_any(ConfigFeatures::of(trial)))
    }

    /// Lists the ways in which a task is out of the training distribution, each in a few words.
    pub fn out_of_distribution(&self, subject: Subject<'_>) -> Vec<String> {
        if let Some(task) = subject.resolved(self) {
            return described_gaps(&task, subject);
        }
        let task = subject.task;
        let knows_kernel = self.provenance.kernel_ids.contains(&task.kernel_id)
            || (task.dtype.is_none() && self.provenance.kernels.contains(&task.kernel));
        let knows_device = self.provenance.device_ids.contains(&task.device_id);
        let context = subject.context();
        let (settings, features) = subject.starting_example();
        let out_of_range =
            self.encoder.out_of_range(&context, ConfigFeatures { settings: &settings, features: &features });
        let describe = |label: &str, wanted: View| {
            let names = Vec::from_iter(out_of_range.iter().filter(|(view, _)| *view == wanted).map(|(_, name)| *name));
            (!names.is_empty()).then(|| format!("{label} ({})", names.join(", ")))
        };
        let gaps = [
            if knows_kernel { describe("these sizes", View::Expression) } else { Some("this kernel".to_owned()) },
            if knows_device { describe("these conditions", View::Device) } else { Some("this device".to_owned()) },
            describe("such a pattern", View::Pattern),
            describe("such work", View::Analytical).filter(|_| knows_kernel && knows_device),
        ];
        gaps.into_iter().flatten().collect()
    }

    /// The number of inputs of each member's tower.
    pub(crate) fn tower_width(&self) -> Option<usize> {
        self.descriptions.as_ref().map(|descriptions| descriptions.encoder.width())
    }

    pub(crate) fn head_count(&self) -> usize {
        SHARED_HEADS + self.domains.len()
    }
}

fn described_gaps(task: &ResolvedTask<'_>, subject: Subject<'_>) -> Vec<String> {
    let sizes = Vec::from_iter(task.excesses().map(|(name, _)| name));
    let kernel = task.kernel();
    let gaps = [
        (kernel.id != subject.task.kernel_id && kernel.name != subject.task.kernel).then(|| "this kernel".to_owned()),
        (!sizes.is_empty()).then(|| format!("these sizes ({})", sizes.join(", "))),
        task.sources.known_device().is_none().then(|| "this device".to_owned()),
    ];
    gaps.into_iter().flatten().collect()
}

/// Whether a model that was trained on these trials, which are of one task, would apply to the subject.
pub fn trials_apply_to(trials: &[&Trial], subject: Subject<'_>) -> bool {
    /// This many trials show which parameters vary. They are drawn at random, since a stride could match a sweep's period.
    const SAMPLE_SIZE: usize = 500;
    let sample = trials.sample(&mut SeededRng::seed_from_u64(0), SAMPLE_SIZE).copied().collect();
    let mut encoder = Encoder::default();
    encoder.extend(&[(TaskFeatures::new(subject.task, None, None), sample)]);
    encoder_applies_to(&encoder, subject, trials.iter().any(|trial| trial.task.kernel_id == subject.task.kernel_id))
}

/// Whether the encoder reads one of the subject's features, or a value of one of its parameters. For a kernel that the
/// encoder was fitted to, a parameter of a known name is enough, even if it never varied.
fn encoder_applies_to(encoder: &Encoder, subject: Subject<'_>, is_same_kernel: bool) -> bool {
    let (_, features) = subject.starting_example();
    let mut known_parameters = subject.space.parameters().iter().filter(|parameter| encoder.knows_parameter(parameter));
    known_parameters.any(|parameter| is_same_kernel || encoder.reads_any_value(parameter))
        || features.names().any(|name| encoder.reads_feature(name))
}
