//! Predicting the times of configurations without measuring them.

use std::path::Path;

use foretune_analysis::Profile;
use foretune_compiler::Coarsening;
use foretune_core::{Config, Score, Settings, Surrogate};
use foretune_data::{Dataset, PREDICTION_COLUMNS, TableKind, write_table};
use foretune_model::{Model, OnlineModel, Purpose};
use foretune_search::best_predicted;
use serde::Serialize;
use serde_json::json;

use crate::files::ensure_not_among;
use crate::learn::applicability::ensure_applies;
use crate::learn::question::Question;
use crate::measure::database::in_space;
use crate::{Error, Screening, Workload};

/// A configuration, and the time that is expected of it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Predicted {
    pub config: Settings,
    /// It is NaN where there is [`Self::no_estimate`].
    pub time_ms: f64,
    /// The times between which [`crate::COVERAGE`] of measurements should lie. The analytical estimate alone has none.
    pub interval_ms: Option<[f64; 2]>,
    pub failure_chance: f64,
    pub speedup_over_default: f64,
    /// What bounds the configuration, if its compiled code was analysed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Profile>,
    /// Why its compiled code gives no time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_estimate: Option<String>,
}

/// The result of [`predict`].
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Predictions {
    /// The predictions are sorted fastest first, unless a list gave their order.
    pub predictions: Vec<Predicted>,
    /// The number of this task's stored trials that corrected the predictions.
    pub stored_trials: usize,
    /// The device that the predictions are for, if that is not the workload's.
    #[serde(skip)]
    pub other_device: Option<String>,
    /// The ways in which the question lies outside the model's data.
    pub outside_model: Vec<String>,
    /// The thread coarsening analysis, which exists only for the whole space of a generated kernel on a GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coarsening: Option<Coarsening>,
    /// What was compiled, if the predictions come from compiled code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub screening: Option<Screening>,
}

/// Which configurations [`predict`] gives.
#[derive(Clone, Copy, Debug)]
pub enum ConfigSelection<'a> {
    /// This many of the configurations that are predicted to be fastest.
    Fastest(usize),
    /// The configurations in this file.
    Listed(&'a Path),
}

/// What [`predict`] draws on, and what it is asked.
#[derive(Clone, Copy, Debug)]
pub struct PredictOptions<'a> {
    /// Without a model, the analytical estimate predicts.
    pub model: Option<&'a Model>,
    /// Its trials of the task correct the predictions.
    pub dataset: Option<&'a Dataset>,
    pub wanted: ConfigSelection<'a>,
    /// For a hand-written kernel, this is the name of one of the model's devices or of a GPU in the catalogue. By default
    /// the device is the workload's if anything is known of that, and otherwise the model's.
    pub device_name: Option<&'a str>,
    pub seed: u64,
}

impl Predictions {
    /// Writes CSV, Parquet or JSON, with a column for each parameter. It replaces no file but earlier predictions.
    pub fn write(&self, output: &Path, wanted: ConfigSelection<'_>) -> Result<(), Error> {
        if let ConfigSelection::Listed(list) = wanted {
            ensure_not_among(output, &[list], "the list of configurations")?;
        }
        let rows = self.predictions.iter().map(|predicted| {
            let parameters = predicted.config.iter().map(|(name, value)| (name.to_owned(), json!(value)));
            let [time, low, high, failure_chance, _, bound_by, no_estimate] = PREDICTION_COLUMNS;
            let bounds = [low, high].into_iter().zip(predicted.interval_ms.into_iter().flatten());
            let figures = [(time, predicted.time_ms)]
                .into_iter()
                .chain(bounds)
                .chain([(failure_chance, predicted.failure_chance)]);
            let texts = [
                (bound_by, predicted.profile.as_ref().map(Profile::to_string)),
                (no_estimate, predicted.no_estimate.clone()),
            ];
            let texts = texts.into_iter().filter_map(|(name, text)| Some((name, json!(text?))));
            let cells = figures.map(|(name, figure)| (name, json!(figure))).chain(texts);
            parameters.chain(cells.map(|(name, cell)| (name.to_owned(), cell)))
        });
        Ok(write_table(rows, TableKind::Predictions, output)?)
    }
}

/// How the default's coarsening factor was chosen. A narrowed space may lack that default and its factors, so it has none.
pub(super) fn default_coarsening(workload: &Workload) -> Option<Coarsening> {
    workload.search_task().filter(|_| !workload.is_narrowed)?.coarsening().cloned()
}

/// Predicts the times of a workload's configurations.
pub fn predict(workload: &Workload, options: &PredictOptions<'_>) -> Result<Predictions, Error> {
    let PredictOptions { model, dataset, wanted, device_name, seed } = *options;
    // Stored trials are of the workload's own device.
    let dataset = dataset.filter(|_| device_name.is_none());
    let stored = in_space(workload, dataset.map_or(Ok(Vec::new()), |dataset| dataset.trials_of(&workload.task))?);
    ensure_applies(model, workload.subject())?;
    let question = Question::new(workload, model, device_name, !stored.is_empty())?;
    let subject = question.subject(workload);
    let mut surrogate = OnlineModel::new(subject, model, Purpose::Predict);
    stored.iter().for_each(|(config, trial)| surrogate.observe(config, &trial.outcome));

    let configs = match wanted {
        ConfigSelection::Fastest(count) => best_predicted(workload.space(), &mut surrogate, count, seed)
            .into_iter()
            .map(|(config, _)| config)
            .collect(),
        ConfigSelection::Listed(path) => workload.read_configs(path)?,
    };
    let default = workload.default_config();
    let scores = surrogate.score(&configs);
    let half_widths = surrogate.interval_half_widths(&configs);
    let default_score = surrogate.score(std::slice::from_ref(&default))[0];
    // The default of a hand-written kernel follows the order in which its file lists the values, which must not matter.
    let is_generated = workload.expression().is_some();
    let mut time_ms = |config: &Config, score: &Score| {
        surrogate.control_ms(if is_generated { &default } else { config }) * score.mean.exp()
    };
    let default_ms = time_ms(&default, &default_score);
    let mut predictions =
        Vec::from_iter(configs.iter().zip(scores).zip(half_widths).map(|((config, score), half_width)| {
            let time_ms = time_ms(config, &score);
            Predicted {
                config: workload.space().settings(config),
                time_ms,
                interval_ms: half_width.map(|half_width| [-half_width, half_width].map(|side| time_ms * side.exp())),
                failure_chance: score.failure_probability,
                speedup_over_default: default_ms / time_ms,
                profile: None,
                no_estimate: None,
            }
        }));
    if matches!(wanted, ConfigSelection::Fastest(_)) {
        predictions.sort_by(|left, right| left.time_ms.total_cmp(&right.time_ms));
    }

    let mut outside_model = model.map(|model| model.out_of_distribution(subject)).unwrap_or_default();
    outside_model
        .extend(question.ignored_sizes.iter().map(|name| format!("any record of the size {name}, which is ignored")));
    Ok(Predictions {
        predictions,
        stored_trials: stored.len(),
        other_device: question.other_device.as_ref().map(|device| device.name.clone()),
        outside_model,
        coarsening: default_coarsening(workload),
        screening: None,
    })
}
