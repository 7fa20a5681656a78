//! The configurations that the model expects to be fastest, with nothing measured.

use foretune_core::{Settings, Surrogate};
use foretune_data::Dataset;
use foretune_model::Model;
use foretune_search::best_predicted;
use serde::Serialize;

use crate::run::in_space;
use crate::{Error, Workload};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Predicted {
    pub config: Settings,
    pub time_ms: f64,
    pub speedup_over_default: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Predictions {
    /// Fastest first.
    pub predictions: Vec<Predicted>,
    pub stored_trials: usize,
}

/// The dataset's trials of this task, if one is given, correct the model. With no model it is the analytical estimate.
pub fn predict(
    workload: &Workload,
    model: Option<&Model>,
    dataset: Option<&Dataset>,
    top: usize,
    seed: u64,
) -> Result<Predictions, Error> {
    let stored = in_space(workload, dataset.map_or(Ok(Vec::new()), |dataset| dataset.trials_of(&workload.task))?);
    let mut surrogate = workload.surrogate(model);
    stored.iter().for_each(|(config, trial)| surrogate.observe(config, &trial.outcome));

    let default = workload.design.default_config();
    let control_ms = surrogate.control_ms(&default);
    let default_mean = surrogate.score(&[default])[0].mean;
    let mut predictions: Vec<Predicted> = best_predicted(workload.space(), &mut surrogate, top, seed)
        .into_iter()
        .map(|(config, score)| Predicted {
            config: workload.space().settings(&config),
            time_ms: control_ms * score.mean.exp(),
            speedup_over_default: (default_mean - score.mean).exp(),
        })
        .collect();
    predictions.sort_by(|a, b| a.time_ms.total_cmp(&b.time_ms));
    Ok(Predictions { predictions, stored_trials: stored.len() })
}
