//! The surrogate model of a search: a prior, corrected by the measurements on the task being tuned.
//!
//! `prior` is the trained network or the analytical estimate. `coordinates` maps a configuration to a point, and
//! chooses the `covariance` function over such points. `time_model` fits a `gaussian_process` to the prior's residuals
//! on each observed `trial`, and a second process, here, corrects the probability of failure.

mod coordinates;
mod covariance;
mod gaussian_process;
mod prior;
mod time_model;
mod trial;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::rc::Rc;

use foretune_core::{Config, Features, Outcome, Score, SeededRng, Surrogate, stats};
use rand::SeedableRng;

use self::coordinates::CoordinateMap;
use self::covariance::Covariance;
use self::gaussian_process::{GaussianProcess, Hyperparameters, Observation};
use self::prior::Prior;
use self::time_model::{MIN_SPEED, PriorUncertainty, TimeModel, TimeModelSpec};
pub use self::trial::Purpose;
use self::trial::{Measurement, ObservedTrial, Point};
use crate::calibration::{COVERAGE_Z_SCORE, IntervalWidths};
use crate::model::Model;
use crate::prediction::Prediction;
use crate::subject::{FeaturizedConfig, Subject};

/// This many configurations are drawn to estimate how much each coordinate varies over the space.
const SPACE_SAMPLES: usize = 128;
/// A process is fitted to at most this many trials. Half of them are the fastest, and the others are the latest.
const MAX_FITTED_TRIALS: usize = 200;
/// The cache of points is emptied when it grows beyond this size.
const MAX_CACHED_POINTS: usize = 100_000;
/// A fit takes one gradient step on the hyperparameters for each new trial, but steps times trials stay within this.
const HYPERPARAMETER_WORK_LIMIT: usize = 300;
/// The standard deviation of a log time from one run to the next, which no number of other trials removes.
const RUN_TO_RUN_NOISE: f64 = 0.1;
/// A known device's weight falls with this power of its error. It is the likelihood of about four independent trials,
/// since a search's trials are too much alike to count in full.
const DEVICE_WEIGHT_POWER: i32 = 4;

/// The residuals of the failure probability are divided by this, the largest standard deviation of a Bernoulli
/// variable.
const FAILURE_RESIDUAL_SCALE: f64 = 0.5;
/// The failure process is fitted only once an outcome differs from its predicted probability by more than this.
const MIN_FAILURE_RESIDUAL: f64 = 0.25;
/// The variances of the failure process's constant term and noise.
const FAILURE_CONSTANT_VARIANCE: f32 = 0.5;
const FAILURE_NOISE_VARIANCE: f32 = 0.05;

struct Posterior {
    times: TimeModel,
    /// This exists once an outcome has differed from the prior's probability by more than [`MIN_FAILURE_RESIDUAL`].
    failures: Option<GaussianProcess>,
}

/// The surrogate model of one task. It starts from a trained model's predictions, or else from the analytical estimate,
/// and corrects them with each trial that it observes.
pub struct OnlineModel<'a> {
    prior: Prior<'a>,
    interval_widths: Option<IntervalWidths>,
    coordinate_map: CoordinateMap,
    spec: TimeModelSpec,
    /// The minimum over the space of each of the prior's [`Prediction::log_ratios`].
    prior_minima: Vec<f64>,
    point_cache: HashMap<Config, Rc<Point>>,
    /// The observed trials, oldest first.
    trials: Vec<ObservedTrial>,
    /// An observation clears this, and the next score fits it again.
    posterior: Option<Posterior>,
    trials_at_last_fit: usize,
    time_hyperparameters: Hyperparameters,
    failure_hyperparameters: Hyperparameters,
}

impl<'a> OnlineModel<'a> {
    /// Creates the surrogate, with no observations yet. This samples and scores a few hundred configurations.
    pub fn new(subject: Subject<'a>, model: Option<&'a Model>, purpose: Purpose) -> Self {
        let prior = Prior::new(subject, model);
        let mut rng = SeededRng::seed_from_u64(0);
        let drawn = (0..SPACE_SAMPLES).map_while(|_| subject.space.sample_sequentially(&mut rng));
        let samples =
            Vec::from_iter(drawn.chain(subject.space.starting_point()).map(|config| subject.featurize(config)));
        let prior_minima = prior.find_minima(&samples, &mut rng);
        let has_estimate = samples.iter().any(|sample| sample.features.get(Features::ESTIMATE).is_some());
        let prior_uncertainty = match model {
            Some(_) if prior.is_transferred() => Some(PriorUncertainty::TRANSFERRED),
            Some(_) => Some(PriorUncertainty::TRAINED),
            None => has_estimate.then_some(PriorUncertainty::ANALYTICAL),
        };
        Self::with_prior(prior, &samples, prior_minima, prior_uncertainty, purpose)
    }

    /// Creates the surrogate of these configurations alone, whose features come from their compiled code. Its prior is
    /// their [`Features::ESTIMATE`].
    pub fn over_candidates(subject: Subject<'a>, candidates: impl Iterator<Item = Config>, purpose: Purpose) -> Self {
        let prior = Prior::new(subject, None);
        let samples = Vec::from_iter(candidates.map(|config| subject.featurize(config)));
        let minimum = prior.predict(&samples).iter().map(|prediction| prediction.score.mean).reduce(f64::min);
        Self::with_prior(prior, &samples, vec![minimum.unwrap_or(0.0)], Some(PriorUncertainty::COMPILED), purpose)
    }

    fn with_prior(
        prior: Prior<'a>,
        samples: &[FeaturizedConfig],
        prior_minima: Vec<f64>,
        prior_uncertainty: Option<PriorUncertainty>,
        purpose: Purpose,
    ) -> Self {
        let coordinate_map = CoordinateMap::new(prior.subject.space, samples);
        let spec = TimeModelSpec {
            purpose,
            prior_uncertainty,
            config_terms: coordinate_map.terms.clone(),
            prior_coordinate: coordinate_map.dimensions(),
            domain_count: prior_minima.len().saturating_sub(1),
            prior_minimum: prior_minima.first().copied().unwrap_or(0.0),
        };
        Self {
            interval_widths: prior.interval_widths(),
            prior,
            coordinate_map,
            spec,
            prior_minima,
            point_cache: HashMap::new(),
            trials: Vec::new(),
            posterior: None,
            trials_at_last_fit: 0,
            time_hyperparameters: Hyperparameters::default(),
            failure_hyperparameters: Hyperparameters::default(),
        }
    }

    /// Drops the observations, and keeps what has been learned of how the parameters matter.
    pub fn forget_trials(&mut self) {
        self.trials.clear();
        self.trials_at_last_fit = 0;
        self.posterior = None;
    }

    /// Returns the control's time, which converts a score to milliseconds. Until it has been measured, this is the
    /// prior's prediction at the given configuration.
    pub fn control_ms(&mut self, config: &Config) -> f64 {
        let measured = Vec::from_iter(self.trials.iter().filter_map(ObservedTrial::control_ms));
        if measured.is_empty() { self.point(config).log_control_ms.exp() } else { stats::median(&measured) }
    }

    /// Returns the half-width of each configuration's prediction interval, in log time. There are no intervals without
    /// either a trained model or a measurement.
    pub fn interval_half_widths(&mut self, configs: &[Config]) -> Vec<Option<f64>> {
        if self.trials.iter().any(|trial| trial.measurement.is_some()) {
            let half_width = |score: &Score| Some(COVERAGE_Z_SCORE * score.standard_deviation.hypot(RUN_TO_RUN_NOISE));
            return self.score(configs).iter().map(half_width).collect();
        }
        self.points(configs.iter()).iter().map(|point| point.half_width).collect()
    }

    fn point(&mut self, config: &Config) -> Rc<Point> {
        self.points([config].into_iter()).remove(0)
    }

    /// Returns each configuration's point. The prior predicts those that are not cached in one batch.
    fn points<'c>(&mut self, configs: impl Iterator<Item = &'c Config> + Clone) -> Vec<Rc<Point>> {
        if self.point_cache.len() > MAX_CACHED_POINTS {
            self.point_cache.clear();
        }
        let uncached = configs.clone().filter(|config| !self.point_cache.contains_key(config));
        let candidates = Vec::from_iter(uncached.map(|config| self.prior.subject.featurize(config.clone())));
        for (prediction, candidate) in self.prior.predict(&candidates).into_iter().zip(candidates) {
            let point = self.make_point(&candidate, &prediction);
            self.point_cache.insert(candidate.config, Rc::new(point));
        }
        configs.map(|config| self.point_cache[config].clone()).collect()
    }

    fn make_point(&self, candidate: &FeaturizedConfig, prediction: &Prediction) -> Point {
        let purpose = self.spec.purpose;
        let log_ratios = prediction.log_ratios().zip(&self.prior_minima);
        let targets = Vec::from_iter(log_ratios.map(|(log_ratio, minimum)| purpose.target(log_ratio - minimum)));
        let (overall_target, domain_targets) = targets.split_first().expect("the overall prediction comes first");
        // A new device is more likely to resemble one known device than to lie midway between them, so a search
        // averages their speeds and not their log times.
        let is_mixture = purpose == Purpose::Search && !prediction.is_exact_domain && !domain_targets.is_empty();
        let prior_target = if is_mixture { self.prior.mean_over_domains(domain_targets) } else { *overall_target };

        let mut coordinates = self.coordinate_map.coordinates(candidate);
        // The coordinate is zero at the predicted optimum, so the linear terms leave the prediction there unchanged.
        coordinates.push((prior_target - purpose.target(0.0)) as f32);
        coordinates.extend(domain_targets.iter().map(|target| (target - prior_target) as f32));
        Point {
            coordinates,
            prior: prediction.score,
            log_control_ms: prediction.log_control_ms,
            half_width: self.interval_widths.map(|widths| widths.time_half_width(prediction)),
        }
    }

    /// Weights each known device by how closely the log times so far follow its own, apart from a common factor.
    fn domain_weights(&self) -> Vec<f64> {
        let mut residuals = vec![Vec::new(); self.spec.domain_count.max(1)];
        for trial in &self.trials {
            let Some(log_ratio) = trial.log_ratio() else { continue };
            let speeds = self.spec.domain_speeds(&trial.point);
            residuals
                .iter_mut()
                .zip(speeds)
                .for_each(|(residuals, speed)| residuals.push(log_ratio + speed.max(MIN_SPEED).ln()));
        }
        let deviation =
            |residuals: &Vec<f64>| if residuals.is_empty() { 0.0 } else { stats::standard_deviation(residuals) };
        let weights = Vec::from_iter(
            residuals.iter().map(|residuals| deviation(residuals).hypot(RUN_TO_RUN_NOISE).powi(-DEVICE_WEIGHT_POWER)),
        );
        let total: f64 = weights.iter().sum();
        weights.iter().map(|weight| weight / total).collect()
    }

    fn fit(&mut self) -> Posterior {
        let trials = fastest_and_latest(&self.trials);
        let new_trials = self.trials.len() - std::mem::replace(&mut self.trials_at_last_fit, self.trials.len());
        let steps = new_trials.min(HYPERPARAMETER_WORK_LIMIT / trials.len().max(1));
        Posterior {
            failures: fit_failures(&self.coordinate_map, &trials, &mut self.failure_hyperparameters, steps),
            times: TimeModel::fit(&self.spec, &trials, &mut self.time_hyperparameters, steps),
        }
    }
}

/// Selects up to [`MAX_FITTED_TRIALS`] trials: first the fastest, and then the latest of the others.
fn fastest_and_latest(trials: &[ObservedTrial]) -> Vec<&ObservedTrial> {
    let cost = |index: usize| trials[index].log_ratio().unwrap_or(f64::INFINITY);
    let mut order: Vec<usize> = (0..trials.len()).rev().collect();
    order.sort_by(|&left, &right| cost(left).total_cmp(&cost(right)));
    order[trials.len().min(MAX_FITTED_TRIALS / 2)..].sort_by_key(|index| Reverse(*index));
    order.into_iter().take(MAX_FITTED_TRIALS).map(|index| &trials[index]).collect()
}

/// Fits a process to the residuals of the prior's failure probability, unless they are all small.
fn fit_failures(
    coordinate_map: &CoordinateMap,
    trials: &[&ObservedTrial],
    hyperparameters: &mut Hyperparameters,
    steps: usize,
) -> Option<GaussianProcess> {
    let observations = Vec::from_iter(trials.iter().map(|trial| Observation {
        point: &trial.point.coordinates,
        value: (f64::from(trial.measurement.is_none()) - trial.point.prior.failure_probability)
            / FAILURE_RESIDUAL_SCALE,
        noise_variance: 0.0,
    }));
    observations.iter().any(|observation| observation.value.abs() * FAILURE_RESIDUAL_SCALE > MIN_FAILURE_RESIDUAL).then(
        || {
            let covariance = Covariance {
                constant_variance: FAILURE_CONSTANT_VARIANCE,
                noise_variance: FAILURE_NOISE_VARIANCE,
                terms: coordinate_map.terms.clone(),
            };
            GaussianProcess::fit(&covariance, coordinate_map.dimensions(), &observations, hyperparameters, steps)
        },
    )
}

impl Surrogate for OnlineModel<'_> {
    fn observe(&mut self, config: &Config, outcome: &Outcome) {
        let point = self.point(config);
        let measurement = outcome.timing().map(|timing| Measurement {
            log_ratio: timing.ratio().ln(),
            standard_error: stats::median_error(&timing.samples_ms) / timing.time_ms(),
            control_ms: timing.control_ms,
        });
        self.trials.push(ObservedTrial { point, measurement });
        self.posterior = None;
    }

    fn transferred_speeds(&mut self, configs: &[Config]) -> Option<Vec<f64>> {
        if !self.prior.is_transferred() {
            return None;
        }
        let weights = self.domain_weights();
        let points = self.points(configs.iter());
        Some(
            points
                .iter()
                .map(|point| self.spec.domain_speeds(point).zip(&weights).map(|(speed, weight)| speed * weight).sum())
                .collect(),
        )
    }

    fn score_after(&mut self, pending: &[Config], configs: &[Config]) -> Vec<Score> {
        let points = self.points(pending.iter().chain(configs));
        let posterior = self.posterior.take().unwrap_or_else(|| self.fit());
        let mut scores = posterior.times.scores(&self.spec, &points, pending.len());
        if let Some(failures) = &posterior.failures {
            let coordinates: Vec<&[f32]> = points.iter().map(|point| &point.coordinates[..]).collect();
            for (score, residual) in scores.iter_mut().zip(failures.means(&coordinates)) {
                score.failure_probability =
                    (score.failure_probability + FAILURE_RESIDUAL_SCALE * residual).clamp(0.0, 1.0);
            }
        }
        self.posterior = Some(posterior);
        scores.split_off(pending.len())
    }
}
