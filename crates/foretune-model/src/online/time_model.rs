//! The posterior over run times: the prior, weighted by how well it has done, plus a Gaussian process on its residuals.
//!
//! The fitted quantity is the *target* of [`Purpose::target`]. In a search that is the speed relative to the best
//! trial.

use std::ops::Range;
use std::rc::Rc;

use foretune_core::{Score, stats};

use super::covariance::{Axis, Comparison, Covariance, CovarianceFamily, Term};
use super::gaussian_process::{GaussianProcess, Hyperparameters, Marginal, Observation};
use super::trial::{Measurement, ObservedTrial, Point, Purpose};

/// No relative speed is predicted to be lower than this.
pub(super) const MIN_SPEED: f64 = 0.02;
/// The standard deviation of a measurement, in log time or as a share of the speed.
const TIMING_NOISE: f64 = 0.015;
/// A busy machine slows kernels unequally, so this share of a drift in the control's log time remains in the ratio.
const DRIFT_NOISE: f64 = 0.4;
/// When predicting, a slow trial is fitted loosely: this share of its log slowdown counts as noise.
const SLOWDOWN_NOISE: f64 = 0.15;
/// In the estimate of the residuals' variance, the prior's expected error counts as this many trials.
const PSEUDO_OBSERVATIONS: f64 = 2.0;
/// The prior's weight halves when the standard deviation of its residuals in speed reaches this.
const HALF_WEIGHT_RESIDUAL: f64 = 0.3;
/// The prior's weight also halves after this many trials, by when its top candidates have been measured. From then on
/// it counts mainly through the covariance's linear terms, as far as the trials support it.
const HALF_WEIGHT_TRIALS: f64 = 30.0;
/// The prior's speeds are rescaled to the measured ones by a factor within these bounds.
const MIN_PRIOR_RESCALING: f64 = 0.5;
const MAX_PRIOR_RESCALING: f64 = 4.0;
/// Configurations with similar predicted speeds have correlated residuals, with this variance and length scale.
const PRIOR_SIMILARITY_VARIANCE: f32 = 0.4;
const PRIOR_SIMILARITY_LENGTH_SCALE: f64 = 0.35;
/// The initial variances of the process's constant term and noise, for residuals of unit variance.
const CONSTANT_VARIANCE: f32 = 0.5;
const NOISE_VARIANCE: f32 = 0.01;

/// How wrong a prior is expected to be.
#[derive(Clone, Copy)]
pub(super) struct PriorUncertainty {
    /// The standard deviation of its error at one configuration, as a share of the time.
    residual_deviation: f64,
    /// A further standard deviation, as a share of the predicted speed. It makes a search try fast configurations that
    /// differ from each other, and not slow ones.
    proportional_deviation: f64,
    /// The standard deviation of the slope of measured against predicted speeds.
    slope_deviation: f64,
    /// The largest factor by which it may misjudge one configuration against another.
    max_error_factor: f64,
}

impl PriorUncertainty {
    /// On a new device, a network may even rank the configurations in reverse.
    pub const TRAINED: Self = Self {
        residual_deviation: 0.1,
        proportional_deviation: 0.0,
        slope_deviation: 0.7,
        max_error_factor: f64::INFINITY,
    };
    /// Other devices' timings of the same kernel are right about what is slow, and differ on what is fastest.
    pub const TRANSFERRED: Self = Self { proportional_deviation: 0.2, slope_deviation: 0.2, ..Self::TRAINED };
    /// An estimate from compiled code is right about what is slow, but may be off by a third for a whole family of
    /// fast configurations. So a search tries one of each family.
    pub const COMPILED: Self =
        Self { residual_deviation: 0.1, proportional_deviation: 0.5, slope_deviation: 0.2, max_error_factor: 3.0 };
    /// The analytical estimate is seldom wrong by more than 4 times. A configuration that it puts over 4 times
    /// slower than the incumbent is penalised by the excess factor.
    pub const ANALYTICAL: Self =
        Self { residual_deviation: 0.2, proportional_deviation: 0.0, slope_deviation: 0.35, max_error_factor: 4.0 };
}

/// The part of a [`TimeModel`] that does not depend on the measurements.
pub(super) struct TimeModelSpec {
    pub purpose: Purpose,
    /// This is absent if there is neither a trained model nor an analytical estimate.
    pub prior_uncertainty: Option<PriorUncertainty>,
    /// The covariance terms over the configurations' own coordinates.
    pub config_terms: Vec<Term>,
    /// The index of the coordinate that holds the prior's target. One coordinate for each domain follows it.
    pub prior_coordinate: usize,
    pub domain_count: usize,
    /// The prior's lowest log ratio, at which its speed is 1.
    pub prior_minimum: f64,
}

struct Residuals {
    mean: f64,
    standard_deviation: f64,
}

impl TimeModelSpec {
    fn dimensions(&self) -> usize {
        self.prior_coordinate + 1 + self.domain_count
    }

    fn prior_target(&self, point: &Point) -> f64 {
        f64::from(point.coordinates[self.prior_coordinate]) + self.purpose.target(0.0)
    }

    /// Yields a point's prior speed on each known device, or on the only one.
    pub fn domain_speeds(&self, point: &Point) -> impl Iterator<Item = f64> {
        let prior = self.prior_target(point);
        let offsets = point.coordinates[self.prior_coordinate + 1..].iter().map(|offset| f64::from(*offset));
        offsets.chain((self.domain_count == 0).then_some(0.0)).map(move |offset| prior + offset)
    }

    /// Builds the covariance function for residuals that have been divided by `scale`.
    fn covariance(&self, scale: f64) -> Covariance {
        let axes = |coordinates: Range<usize>, comparison, weight: f64| {
            coordinates.map(|coordinate| Axis { coordinate, comparison, weight: weight as f32 }).collect()
        };
        let linear = |coordinates, weight| Term {
            family: CovarianceFamily::Linear,
            variance: scale.powi(-2) as f32,
            axes: axes(coordinates, Comparison::Product, weight),
        };
        let prior = self.prior_coordinate;
        let domain_weight = 1.0 / self.domain_count.max(1) as f64;
        let similarity_weight = domain_weight / PRIOR_SIMILARITY_LENGTH_SCALE.powi(2);
        let prior_terms = self.prior_uncertainty.into_iter().flat_map(|uncertainty| {
            [
                // This term corrects the slope of the prior.
                linear(prior..prior + 1, uncertainty.slope_deviation.powi(2)),
                // This term reweights the known domains by how well each explains the trials.
                linear(prior + 1..self.dimensions(), domain_weight),
                Term {
                    family: CovarianceFamily::Matern32,
                    variance: PRIOR_SIMILARITY_VARIANCE,
                    axes: axes(prior..self.dimensions(), Comparison::SquaredDifference, similarity_weight),
                },
            ]
        });
        Covariance {
            constant_variance: CONSTANT_VARIANCE,
            noise_variance: NOISE_VARIANCE,
            terms: self.config_terms.iter().cloned().chain(prior_terms).collect(),
        }
    }

    /// Summarises `target - prior_weight * prior`. The standard deviation is shrunk towards the prior's expected error.
    fn residuals(&self, targets: &[f64], priors: &[f64], prior_weight: f64) -> Residuals {
        let residuals = Vec::from_iter(targets.iter().zip(priors).map(|(target, prior)| target - prior_weight * prior));
        let mean = if residuals.is_empty() { 0.0 } else { stats::mean(&residuals) };
        let expected_deviation = self.prior_uncertainty.map_or(TIMING_NOISE, |prior| prior.residual_deviation);
        let pseudo_squares = PSEUDO_OBSERVATIONS * expected_deviation.powi(2);
        let squares: f64 = residuals.iter().map(|residual| (residual - mean).powi(2)).sum();
        let degrees_of_freedom = residuals.len().saturating_sub(1) as f64 + PSEUDO_OBSERVATIONS;
        Residuals { mean, standard_deviation: ((squares + pseudo_squares) / degrees_of_freedom).sqrt() }
    }

    /// Returns how far the prior is trusted, from 0 to 1, once its speeds are multiplied by `rescaling`.
    fn prior_confidence(&self, speeds: &[f64], priors: &[f64], rescaling: f64) -> f64 {
        if self.prior_uncertainty.is_none() {
            return 0.0;
        }
        let falloff = |ratio: f64| 1.0 / (1.0 + ratio * ratio);
        let deviation = self.residuals(speeds, priors, rescaling).standard_deviation;
        falloff(deviation / HALF_WEIGHT_RESIDUAL) * falloff(speeds.len() as f64 / HALF_WEIGHT_TRIALS)
    }
}

/// Returns the factor that brings the prior's speeds to the level of the measured ones.
fn prior_rescaling(speeds: &[f64], priors: &[f64]) -> f64 {
    (stats::mean(speeds) / stats::mean(priors).max(MIN_SPEED)).clamp(MIN_PRIOR_RESCALING, MAX_PRIOR_RESCALING)
}

/// Raises the speeds below a quantile to that quantile. With an even count, a quantile of 0.5 is the lower median.
fn winsorise_below(speeds: &mut [f64], quantile: f64) {
    let mut sorted = speeds.to_vec();
    sorted.sort_by(f64::total_cmp);
    let floor = sorted[(quantile * (sorted.len() as f64 - 0.5)) as usize];
    speeds.iter_mut().for_each(|speed| *speed = speed.max(floor));
}

/// A point's predicted target is `offset + prior_weight * prior + scale * process`.
pub(super) struct TimeModel {
    process: GaussianProcess,
    /// The log ratio at which the speed is 1.
    best_log_ratio: f64,
    offset: f64,
    prior_weight: f64,
    scale: f64,
    /// A point whose prior speed is below this has its predicted speed cut in proportion.
    min_plausible_prior: f64,
}

impl TimeModel {
    /// Fits the model, after `steps` gradient steps on the hyperparameters.
    pub fn fit(
        spec: &TimeModelSpec,
        trials: &[&ObservedTrial],
        hyperparameters: &mut Hyperparameters,
        steps: usize,
    ) -> Self {
        // A search counts a failure as a speed of zero, before winsorising. A log time has no such value, so
        // prediction leaves failures out.
        let is_search = spec.purpose == Purpose::Search;
        let trials = Vec::from_iter(trials.iter().copied().filter(|trial| is_search || trial.measurement.is_some()));
        let best_log_ratio =
            trials.iter().filter_map(|trial| trial.log_ratio()).reduce(f64::min).unwrap_or(spec.prior_minimum);
        let priors = Vec::from_iter(trials.iter().map(|trial| spec.prior_target(&trial.point)));
        let target_of = |log_ratio: f64| spec.purpose.target(log_ratio - best_log_ratio);
        let mut targets = Vec::from_iter(trials.iter().map(|trial| trial.log_ratio().map_or(0.0, target_of)));
        let mut prior_weight = 1.0;
        if is_search && !trials.is_empty() {
            let rescaling = prior_rescaling(&targets, &priors);
            let confidence = spec.prior_confidence(&targets, &priors, rescaling);
            prior_weight = confidence * rescaling;
            // Cliffs among the slow trials would drown the differences among the fast ones. The less the prior
            // explains, the closer the floor comes to the median.
            winsorise_below(&mut targets, (1.0 - confidence) / 2.0);
        }
        let Residuals { mean: offset, standard_deviation: scale } = spec.residuals(&targets, &priors, prior_weight);

        let median_control_ms = stats::median(&Vec::from_iter(trials.iter().filter_map(|trial| trial.control_ms())));
        let log_time_noise = |Measurement { standard_error, control_ms, .. }| {
            standard_error.hypot(DRIFT_NOISE * (control_ms / median_control_ms).ln())
        };
        let observation = |index: usize| {
            let target = targets[index];
            let log_noise = trials[index].measurement.map_or(0.0, log_time_noise);
            let noise = if is_search { log_noise * target } else { log_noise.hypot(SLOWDOWN_NOISE * target) };
            Observation {
                point: &trials[index].point.coordinates,
                value: (target - prior_weight * priors[index] - offset) / scale,
                noise_variance: (TIMING_NOISE.hypot(noise) / scale).powi(2),
            }
        };
        let observations = Vec::from_iter((0..trials.len()).map(observation));
        let process =
            GaussianProcess::fit(&spec.covariance(scale), spec.dimensions(), &observations, hyperparameters, steps);

        let incumbent = trials.iter().position(|trial| trial.log_ratio() == Some(best_log_ratio));
        let incumbent_prior = incumbent.map_or(0.0, |index| priors[index]);
        let min_plausible_prior = spec.prior_uncertainty.map_or(0.0, |prior| incumbent_prior / prior.max_error_factor);
        Self { process, best_log_ratio, offset, prior_weight, scale, min_plausible_prior }
    }

    /// Scores the points as if the first `pending` of them had been measured. The probability of failure is the
    /// prior's.
    pub fn scores(&self, spec: &TimeModelSpec, points: &[Rc<Point>], pending: usize) -> Vec<Score> {
        let coordinates: Vec<&[f32]> = points.iter().map(|point| &point.coordinates[..]).collect();
        let marginals = self.process.marginals(&coordinates, pending);
        points.iter().zip(marginals).map(|(point, residual)| self.score(spec, point, residual)).collect()
    }

    /// Converts the posterior of a point's residual back to a log ratio and its standard deviation.
    fn score(&self, spec: &TimeModelSpec, point: &Point, residual: Marginal) -> Score {
        let prior = spec.prior_target(point);
        let weighted_prior = self.prior_weight * prior;
        let target = self.offset + weighted_prior + self.scale * residual.mean;
        // The ensemble's disagreement widens the posterior, and measurements shrink it along with the rest.
        let deviation = |ensemble_spread: f64| residual.variance.sqrt() * self.scale.hypot(ensemble_spread);
        let (log_slowdown, spread) = match spec.purpose {
            Purpose::Search => {
                let speed = target.max(MIN_SPEED);
                let penalty = (self.min_plausible_prior / prior).max(1.0).ln();
                let proportional =
                    spec.prior_uncertainty.map_or(0.0, |uncertainty| uncertainty.proportional_deviation) * prior;
                (
                    penalty - speed.ln(),
                    deviation((point.prior.standard_deviation * weighted_prior).hypot(proportional)) / speed,
                )
            }
            Purpose::Predict => (-target, deviation(point.prior.standard_deviation)),
        };
        Score {
            mean: self.best_log_ratio + log_slowdown,
            standard_deviation: spread,
            failure_probability: point.prior.failure_probability,
        }
    }
}
