//! How wide a model's intervals must be, from its errors on trials that the predicting member had not trained on.

use std::collections::BTreeMap;

use foretune_core::{Task, Timing, Trial, stats};
use serde::{Deserialize, Serialize};

use crate::predictor::Prediction;

/// The share of measured times that a prediction's interval is meant to hold.
pub const COVERAGE: f64 = 0.9;
/// Each side of that share of a normal distribution.
pub(crate) const INTERVAL_DEVIATIONS: f64 = 1.645;
/// The median size of a normal error, in deviations.
const MEDIAN_ERROR: f64 = 0.6745;
/// So many trials tell their own quantile well enough.
const ENOUGH: usize = 100;

/// What held the [`COVERAGE`] of some errors.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Margin {
    /// Of the log ratio, as a multiple of the network's own doubt.
    pub doubts: f64,
    /// Of the control's log time.
    pub control: f64,
    trials: usize,
}

impl Margin {
    /// From the uniform trials where there are enough, because guided ones are a biased sample.
    fn of(held_out: &[&(&Trial, Prediction)]) -> Option<Self> {
        let takes_all = held_out.iter().filter(|(trial, _)| trial.uniform).count() < ENOUGH;
        let chosen = held_out.iter().filter(|(trial, _)| takes_all || trial.uniform);
        let timed = Vec::from_iter(chosen.filter_map(|(trial, own)| Some((trial.outcome.timing()?, own))));
        let quantile = |share, of: &dyn Fn(&Timing, &Prediction) -> f64| {
            stats::quantile(&Vec::from_iter(timed.iter().map(|(timing, own)| of(timing, own))), share)
        };
        let error = |timing: &Timing, own: &Prediction| (timing.ratio().ln() - own.score.mean).abs();
        // One member's squared error is the ensemble's, plus the members' variance.
        let discord = quantile(0.5, &|_, own| own.score.spread) * MEDIAN_ERROR / quantile(0.5, &error);
        let of_ensemble = (1.0 - discord * discord).max(0.5).sqrt();
        let doubts = of_ensemble * quantile(COVERAGE, &|timing, own| error(timing, own) / own.doubt);
        let control = quantile(COVERAGE, &|timing, own| (timing.control_ms.ln() - own.log_control_ms).abs());
        (doubts + control).is_finite().then_some(Self { doubts, control, trials: held_out.len() })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Margins {
    /// From the largest training so far.
    overall: Option<Margin>,
    /// By `kernel_id`. A network is less sure than it thinks of a kernel that it has seen on few inputs.
    kernels: BTreeMap<String, Margin>,
}

impl Margins {
    /// Each prediction is one member's, with the spread of them all. What there are too few trials to tell anew stays as it is.
    pub fn update(&mut self, held_out: &[(&Trial, Prediction)]) {
        let mut by_kernel: BTreeMap<&String, Vec<_>> = BTreeMap::new();
        held_out.iter().for_each(|own| by_kernel.entry(&own.0.task.kernel_id).or_default().push(own));
        let enough = by_kernel.into_iter().filter(|(_, own)| own.len() >= ENOUGH);
        self.kernels.extend(enough.filter_map(|(id, own)| Some((id.clone(), Margin::of(&own)?))));
        self.overall =
            self.overall.into_iter().chain(Margin::of(&Vec::from_iter(held_out))).max_by_key(|own| own.trials);
    }

    pub fn of(&self, task: &Task) -> Option<Margin> {
        self.kernels.get(&task.kernel_id).copied().or(self.overall)
    }
}
