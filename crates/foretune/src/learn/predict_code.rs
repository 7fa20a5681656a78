//! Predicting a CUDA kernel's times from its compiled code.

use std::collections::HashSet;

use foretune_core::{Config, GpuSpecification, Surrogate, stats};
use foretune_model::{Model, Purpose};

use super::applicability::ensure_applies;
use super::predict::{ConfigSelection, PredictOptions, Predicted, Predictions, default_coarsening, predict};
use crate::code::estimator::{CodeEstimator, CodeOutcome};
use crate::code::shortlist::{Measured, Shortlist};
use crate::measure::database::in_space;
use crate::{Environment, Error, Workload};

/// This many configurations are compiled in search of the fastest, unless the user says otherwise.
pub const DEFAULT_PREDICT_COMPILES: usize = 96;
/// At most this many of the task's stored trials are compiled, to correct the estimates.
const MAX_CORRECTING_TRIALS: usize = 48;

/// As [`predict`], for a workload on a CUDA device, which need not be here. Each configuration is compiled and analysed,
/// and comes with what bounds it. To find the fastest, about `compiles` configurations are compiled.
///
/// A model that has this very kernel's timings on the GPU gives the times, and the code then only explains them.
pub fn predict_from_code(
    workload: &Workload,
    environment: &Environment,
    options: &PredictOptions<'_>,
    compiles: usize,
) -> Result<Predictions, Error> {
    let subject = workload.subject();
    let network = options.model.filter(|model| !model.reads_only_code_of(subject));
    ensure_applies(network, subject)?;
    let mut estimator = CodeEstimator::open(workload, environment, options.model.and_then(Model::code))?;
    if let Some(mut recorded) = network.and_then(|model| from_recorded_timings(workload, model, options)).transpose()? {
        let outcomes = estimator.estimate(recorded.predictions.iter().map(|predicted| &predicted.config))?;
        for (predicted, outcome) in recorded.predictions.iter_mut().zip(outcomes) {
            predicted.profile = outcome.estimate().and_then(|estimate| estimate.profile.clone());
        }
        return Ok(Predictions { screening: Some(estimator.summary), ..recorded });
    }

    let mut shortlist =
        Shortlist::new(estimator, subject, network, |config| workload.space().settings(config), options.seed);
    let stored =
        in_space(workload, options.dataset.map_or(Ok(Vec::new()), |dataset| dataset.trials_of(&workload.task))?);
    let timings = stored.iter().filter_map(|(config, trial)| Some((config, trial.outcome.timing()?)));
    let control_ms = stats::median(&Vec::from_iter(timings.clone().map(|(_, timing)| timing.control_ms)));
    let mut trials: Vec<Measured> =
        timings.map(|(config, timing)| (config.clone(), Some((control_ms * timing.ratio()).ln()))).collect();
    trials.sort_by(|(_, left), (_, right)| left.unwrap_or_default().total_cmp(&right.unwrap_or_default()));
    trials.truncate(MAX_CORRECTING_TRIALS);
    shortlist.add([workload.default_config()])?;
    shortlist.add(trials.iter().map(|(config, _)| config.clone()))?;

    let configs = match options.wanted {
        ConfigSelection::Fastest(count) => {
            shortlist.grow_to(trials.len() + compiles.max(count), &trials, || false)?;
            ensure_any_estimate(&shortlist, workload)?;
            shortlist.candidates().cloned().collect()
        }
        ConfigSelection::Listed(path) => {
            let configs = workload.read_configs(path)?;
            shortlist.add(configs.iter().cloned())?;
            configs
        }
    };
    let mut predictions = describe(&shortlist, workload, &configs, &trials);
    if let ConfigSelection::Fastest(count) = options.wanted {
        predictions.sort_by(|(_, left), (_, right)| left.time_ms.total_cmp(&right.time_ms));
        // Parameters that change nothing would fill the list with one program.
        let mut programs = HashSet::new();
        predictions.retain(|(config, _)| {
            programs.insert(shortlist.outcomes[*config].estimate().map(|estimate| &estimate.code_hash))
        });
        predictions.truncate(count);
    }
    Ok(Predictions {
        predictions: predictions.into_iter().map(|(_, predicted)| predicted).collect(),
        stored_trials: trials.len(),
        other_device: None,
        outside_model: Vec::new(),
        coarsening: default_coarsening(workload),
        screening: Some(shortlist.estimator.summary),
    })
}

/// The predictions of a model that was trained on a user's kernel on the workload's GPU, if it was.
fn from_recorded_timings(
    workload: &Workload,
    model: &Model,
    options: &PredictOptions<'_>,
) -> Option<Result<Predictions, Error>> {
    let gpu = GpuSpecification::find(&workload.device.info.name)?;
    let is_same_gpu = |name: &&String| GpuSpecification::find(name).is_some_and(|found| found.name == gpu.name);
    let devices = model.recorded(workload.subject()).devices;
    let device_name = devices.iter().find(is_same_gpu).filter(|_| workload.expression().is_none())?;
    Some(predict(workload, &PredictOptions { device_name: Some(device_name), ..*options }))
}

fn ensure_any_estimate(shortlist: &Shortlist<'_>, workload: &Workload) -> Result<(), Error> {
    let reason = match shortlist.outcomes.first() {
        Some((_, CodeOutcome::Fails(failure))) if shortlist.candidates().next().is_none() => {
            format!("it fails with {failure}")
        }
        Some((_, CodeOutcome::NoEstimate(reason))) if shortlist.candidates().next().is_none() => reason.clone(),
        _ => return Ok(()),
    };
    Err(Error::NoEstimate { kernel: workload.task.kernel.clone(), compiles: shortlist.outcomes.len(), reason })
}

/// The prediction for each of the configurations, all of which are on the shortlist.
fn describe<'c>(
    shortlist: &Shortlist<'_>,
    workload: &Workload,
    configs: &'c [Config],
    trials: &[Measured],
) -> Vec<(&'c Config, Predicted)> {
    let is_corrected = trials.iter().any(|(config, _)| shortlist.outcomes[config].estimate().is_some());
    let mut corrected = is_corrected.then(|| shortlist.corrected(trials, Purpose::Predict));
    let mut time_and_half_width = |config: &Config| match (shortlist.outcomes[config].estimate(), &mut corrected) {
        (None, _) => (f64::NAN, None),
        (Some(estimate), None) => (estimate.time_ms, estimate.half_width),
        (Some(_), Some(model)) => {
            let config = std::slice::from_ref(config);
            (model.score(config)[0].mean.exp(), model.interval_half_widths(config)[0])
        }
    };
    let (default_ms, _) = time_and_half_width(&workload.default_config());
    let predict_one = |config: &'c Config| {
        let (time_ms, half_width) = time_and_half_width(config);
        let outcome = &shortlist.outcomes[config];
        let predicted = Predicted {
            config: workload.space().settings(config),
            time_ms,
            interval_ms: half_width.map(|half_width| [-half_width, half_width].map(|side| time_ms * side.exp())),
            failure_chance: f64::from(matches!(outcome, CodeOutcome::Fails(_))),
            speedup_over_default: default_ms / time_ms,
            profile: outcome.estimate().and_then(|estimate| estimate.profile.clone()),
            no_estimate: match outcome {
                CodeOutcome::Estimated(_) => None,
                CodeOutcome::Fails(failure) => Some(format!("it fails with {failure}")),
                CodeOutcome::NoEstimate(reason) => Some(reason.clone()),
            },
        };
        (config, predicted)
    };
    configs.iter().map(predict_one).collect()
}
