//! Estimates a workload's configurations from their compiled code.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;

use foretune_analysis::{Estimate, GpuModel, Profile};
use foretune_core::{Config, Failure, FailureKind, Features, Settings, SpaceError};
use foretune_measure::{Analysed, Analyser};
use foretune_model::{CodeModel, CodeSubject};
use serde::Serialize;

use crate::{Environment, Error, Workload};

/// What a configuration's compiled code shows.
#[derive(Clone, Debug)]
pub(crate) enum CodeOutcome {
    Estimated(Box<CodeEstimate>),
    /// A trial would fail in this way: the code does not compile, or the GPU would not launch it.
    Fails(Failure),
    /// The code cannot be followed, for this reason.
    NoEstimate(String),
}

#[derive(Clone, Debug)]
pub(crate) struct CodeEstimate {
    /// The expected time, with the model's correction if there is a model.
    pub time_ms: f64,
    /// The half-width of the model's interval, in log time.
    pub half_width: Option<f64>,
    /// No sound measurement is faster than this.
    pub floor_ms: f64,
    pub profile: Option<Profile>,
    pub features: Features,
    /// Configurations with equal hashes have the same machine code and launches.
    pub code_hash: String,
    pub code_bytes: u32,
}

/// What the code analysis did for a search or a prediction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Screening {
    /// The configurations that were compiled and analysed, or found in the cache.
    pub compiles: usize,
    /// Those of them that do not compile, or that the GPU would not launch.
    pub failing: usize,
    /// Why the first of those fails.
    pub first_failure: Option<String>,
    /// The number of configurations that have no estimate, for each reason.
    pub no_estimate: BTreeMap<String, usize>,
    /// Why the analysis was given up, if it was.
    pub abandoned: Option<String>,
}

impl CodeOutcome {
    pub fn estimate(&self) -> Option<&CodeEstimate> {
        if let Self::Estimated(estimate) = self { Some(estimate) } else { None }
    }
}

pub(crate) struct CodeEstimator<'a> {
    pub workload: &'a Workload,
    analyser: Analyser<'a>,
    gpu: GpuModel,
    pub subject: CodeSubject,
    model: Option<&'a CodeModel>,
    stop: &'a AtomicBool,
    pub summary: Screening,
}

impl<'a> CodeEstimator<'a> {
    pub fn open(
        workload: &'a Workload,
        environment: &'a Environment,
        model: Option<&'a CodeModel>,
    ) -> Result<Self, Error> {
        let device = &workload.device.info;
        let analyser = environment.open_analyser(workload)?;
        let gpu =
            GpuModel::of(device, workload.task.cache).ok_or_else(|| Error::UndescribedGpu(device.name.clone()))?;
        let subject = CodeSubject::new(&workload.task, device);
        Ok(Self { workload, analyser, gpu, subject, model, stop: &environment.stop, summary: Screening::default() })
    }

    /// The configuration that recorded settings stand for. They may have constants that are no parameters of the kernel.
    pub fn config_of(&self, settings: &Settings) -> Result<Config, SpaceError> {
        let space = self.workload.kernel.space();
        let is_parameter = |name: &str| space.parameters().iter().any(|parameter| parameter.name == name);
        space.resolve(
            &settings
                .iter()
                .filter(|(name, _)| is_parameter(name))
                .map(|(name, value)| (name, value.clone()))
                .collect(),
        )
    }

    /// Compiles and analyses the configurations on all cores.
    pub fn estimate<'s>(
        &mut self,
        configurations: impl IntoIterator<Item = &'s Settings>,
    ) -> Result<Vec<CodeOutcome>, Error> {
        let configs = Vec::from_iter(configurations.into_iter().map(|settings| self.config_of(settings)));
        let candidates =
            configs.iter().flatten().map(|config| self.workload.stages(config)).collect::<Result<Vec<_>, _>>()?;
        let mut analyses = self.analyser.analyse(&candidates, self.stop)?.into_iter();
        let outcome = |config: &Result<Config, SpaceError>| match config {
            Ok(_) => self.interpret(analyses.next().expect("each configuration was analysed")),
            Err(cause) => CodeOutcome::NoEstimate(format!("it is no configuration of the kernel: {cause}")),
        };
        let mut outcomes = Vec::from_iter(configs.iter().map(outcome));
        self.correct(&mut outcomes);

        self.summary.compiles += candidates.len();
        for outcome in &outcomes {
            match outcome {
                CodeOutcome::Estimated(_) => {}
                CodeOutcome::Fails(failure) => {
                    self.summary.failing += 1;
                    self.summary.first_failure.get_or_insert_with(|| failure.to_string());
                }
                CodeOutcome::NoEstimate(reason) => *self.summary.no_estimate.entry(reason.clone()).or_default() += 1,
            }
        }
        Ok(outcomes)
    }

    /// What bounds one configuration, if that can be found.
    pub fn profile(&mut self, settings: &Settings) -> Option<Profile> {
        let summary = self.summary.clone();
        let outcome = self.estimate([settings]);
        self.summary = summary;
        outcome.ok()?.pop()?.estimate()?.profile.clone()
    }

    fn interpret(&self, analysed: Analysed) -> CodeOutcome {
        match analysed {
            Analysed::Failed(failure) => CodeOutcome::Fails(failure),
            Analysed::NoEstimate(reason) => CodeOutcome::NoEstimate(reason),
            Analysed::Counted { launches, code_hash } => match self.gpu.estimate(&launches) {
                Err(refusal) => CodeOutcome::Fails(FailureKind::RuntimeError.because(refusal.to_string())),
                Ok(Estimate { time_ms, floor_ms, profile, features }) => {
                    let code_bytes = launches.iter().filter_map(|launch| launch.resources.code_bytes).sum();
                    CodeOutcome::Estimated(Box::new(CodeEstimate {
                        time_ms,
                        half_width: None,
                        floor_ms,
                        profile,
                        features,
                        code_hash,
                        code_bytes,
                    }))
                }
            },
        }
    }

    fn correct(&self, outcomes: &mut [CodeOutcome]) {
        let Some(model) = self.model else { return };
        let estimates = outcomes.iter_mut().filter_map(|outcome| match outcome {
            CodeOutcome::Estimated(estimate) if estimate.profile.is_some() => Some(estimate),
            _ => None,
        });
        let estimates = Vec::from_iter(estimates);
        let predictions =
            model.predict(&self.subject, &Vec::from_iter(estimates.iter().map(|estimate| &estimate.features)));
        for (estimate, prediction) in estimates.into_iter().zip(predictions) {
            estimate.time_ms = prediction.log_time_ms.exp();
            estimate.half_width = Some(prediction.half_width);
        }
    }
}
