//! The belief about run times: the prior, as far as it has earned trust, and a Gaussian process on what it misses.

use std::ops::Range;
use std::rc::Rc;

use foretune_core::{Score, stats};

use super::kernel::{Axis, Kernel, Metric, Part, Shape};
use super::process::{Observation, Process, Tuning};
use super::{Aim, Point, Sampling, Trial};

/// Speeds are shares of the best so far. None is expected to be lower than this.
const SLOWEST: f64 = 0.02;
/// The standard deviation of a measurement, in log time or as a share of the speed.
const TIMING_NOISE: f64 = 0.015;
/// Kernels suffer unequally from a busy machine, so this share of a change in the control's log time stays in the ratio.
const DRIFT_NOISE: f64 = 0.4;
/// When predicting, a trial that is far behind the best is fitted loosely: by this share of its lag.
const SLOW_NOISE: f64 = 0.15;
/// The expected size of the prior's error counts as so many trials.
const DOUBT_WEIGHT: f64 = 2.0;
/// Trust in the prior halves where it misses speeds by this much. It also halves after so many trials, by when its
/// favourites have been tried. From then on it counts only as far as the trials bear it out.
const HALVING_MISS: f64 = 0.3;
const HALVING_TRIALS: f64 = 30.0;
/// Configurations whose predicted speeds are alike share an error of this variance, over about this difference.
const ALIKE_VARIANCE: f32 = 0.4;
const ALIKE_SPEEDS: f64 = 0.35;

/// The analytical estimate is seldom wrong by more than this factor. What it holds to be slower still is not worth a trial.
const WORST_ESTIMATE: f64 = 4.0;

/// How far a prior is expected to be off, in standard deviations.
#[derive(Clone, Copy)]
pub(super) struct Doubt {
    /// At one configuration, as a share of its time.
    error: f64,
    /// In how steeply speeds follow it.
    slope: f64,
    /// At most, as a factor between two configurations.
    worst: f64,
}

impl Doubt {
    /// On another device, a network may even have the order backwards.
    pub const TRAINED: Self = Self { error: 0.1, slope: 0.7, worst: f64::INFINITY };
    pub const ANALYTICAL: Self = Self { error: 0.2, slope: 0.35, worst: WORST_ESTIMATE };
}

/// What the model has to start from.
pub(super) struct Setup {
    pub aim: Aim,
    /// Absent where there is no prior.
    pub doubt: Option<Doubt>,
    /// Of the configurations themselves.
    pub parts: Vec<Part>,
    /// A point's coordinates end with the prior, and then with how far each known device lies from it.
    pub prior_at: usize,
    pub devices: usize,
    /// The log ratio at which the prior's speed is 1.
    pub lowest: f64,
}

impl Setup {
    fn width(&self) -> usize {
        self.prior_at + 1 + self.devices
    }

    fn prior(&self, point: &Point) -> f64 {
        f64::from(point.coordinates[self.prior_at]) + self.aim.value(0.0)
    }

    /// For values that have been divided by `scale`.
    fn kernel(&self, scale: f64) -> Kernel {
        let axes = |coordinates: Range<usize>, metric, weight: f64| {
            coordinates.map(|coordinate| Axis { coordinate, metric, weight: weight as f32 }).collect()
        };
        let linear = |coordinates, weight| Part {
            shape: Shape::Linear,
            variance: scale.powi(-2) as f32,
            axes: axes(coordinates, Metric::Product, weight),
        };
        let (first, each) = (self.prior_at, 1.0 / self.devices.max(1) as f64);
        let of_prior = self.doubt.into_iter().flat_map(|doubt| {
            let alike = axes(first..self.width(), Metric::Square, each / ALIKE_SPEEDS.powi(2));
            [
                linear(first..first + 1, doubt.slope.powi(2)),
                // This one weighs the known devices anew, by how well each explains the trials.
                linear(first + 1..self.width(), each),
                Part { shape: Shape::Smooth, variance: ALIKE_VARIANCE, axes: alike },
            ]
        });
        Kernel { offset: 0.5, noise: 0.01, parts: self.parts.iter().cloned().chain(of_prior).collect() }
    }

    /// The mean and the standard deviation of what the prior, times `slope`, misses.
    fn miss(&self, values: &[f64], priors: &[f64], slope: f64) -> [f64; 2] {
        let misses: Vec<f64> = values.iter().zip(priors).map(|(value, prior)| value - slope * prior).collect();
        let mean = if misses.is_empty() { 0.0 } else { stats::mean(&misses) };
        let expected = DOUBT_WEIGHT * self.doubt.map_or(TIMING_NOISE, |doubt| doubt.error).powi(2);
        let squares: f64 = misses.iter().map(|miss| (miss - mean).powi(2)).sum();
        [mean, ((squares + expected) / (misses.len().saturating_sub(1) as f64 + DOUBT_WEIGHT)).sqrt()]
    }

    /// The factor that the prior's speeds get. It also raises the lowest speeds, the more the less the prior explains.
    fn weigh(&self, speeds: &mut [f64], priors: &[f64]) -> f64 {
        let count = speeds.len() as f64;
        let level = (stats::mean(speeds) / stats::mean(priors).max(SLOWEST)).clamp(0.5, 4.0);
        let halved = |ratio: f64| 1.0 / (1.0 + ratio * ratio);
        let earned = halved(self.miss(speeds, priors, level)[1] / HALVING_MISS) * halved(count / HALVING_TRIALS);
        let trust = if self.doubt.is_some() { earned } else { 0.0 };
        // How slow the slower half is does not matter, and its cliffs would drown the differences among the fast.
        let mut sorted = speeds.to_vec();
        sorted.sort_by(f64::total_cmp);
        let floor = sorted[((1.0 - trust) * (count - 0.5) / 2.0) as usize];
        speeds.iter_mut().for_each(|speed| *speed = speed.max(floor));
        trust * level
    }
}

pub(super) struct Times {
    process: Process,
    /// The log ratio at which the speed is 1.
    unit: f64,
    /// A point's value is `offset + slope * prior + scale * process`.
    offset: f64,
    slope: f64,
    scale: f64,
    /// Below this speed of the prior's, a point's value is cut in proportion.
    hopeless: f64,
}

impl Times {
    pub fn fit(setup: &Setup, trials: &[&Trial], tuning: &mut Tuning, steps: usize) -> Self {
        // To a search, a failure is as good as no speed.
        let is_search = setup.aim == Aim::Search;
        let trials: Vec<&Trial> = trials.iter().copied().filter(|trial| is_search || trial.cost.is_some()).collect();
        let unit = trials.iter().filter_map(|trial| trial.cost).reduce(f64::min).unwrap_or(setup.lowest);
        let priors: Vec<f64> = trials.iter().map(|trial| setup.prior(&trial.point)).collect();
        let mut values =
            Vec::from_iter(trials.iter().map(|own| own.cost.map_or(0.0, |cost| setup.aim.value(cost - unit))));
        let slope = if is_search && !trials.is_empty() { setup.weigh(&mut values, &priors) } else { 1.0 };
        let [offset, scale] = setup.miss(&values, &priors, slope);

        let usual_ms = stats::median(&Vec::from_iter(trials.iter().filter_map(|own| Some(own.sampling?.control_ms))));
        let observation = |own: usize| {
            let unrest = trials[own]
                .sampling
                .map_or(0.0, |Sampling { error, control_ms }| error.hypot(DRIFT_NOISE * (control_ms / usual_ms).ln()));
            let noise = if is_search { unrest * values[own] } else { unrest.hypot(SLOW_NOISE * values[own]) };
            Observation {
                point: &trials[own].point.coordinates,
                value: (values[own] - slope * priors[own] - offset) / scale,
                noise: (TIMING_NOISE.hypot(noise) / scale).powi(2),
            }
        };
        let seen: Vec<Observation<'_>> = (0..trials.len()).map(observation).collect();
        let process = Process::fit(&setup.kernel(scale), setup.width(), &seen, tuning, steps);
        let leader = trials.iter().position(|trial| trial.cost == Some(unit)).map_or(0.0, |own| priors[own]);
        Self { process, unit, offset, slope, scale, hopeless: setup.doubt.map_or(0.0, |doubt| leader / doubt.worst) }
    }

    /// See [`Process::beliefs`]. The chance of failure is left as the prior has it.
    pub fn scores(&self, setup: &Setup, points: &[Rc<Point>], pending: usize) -> Vec<Score> {
        let coordinates: Vec<&[f32]> = points.iter().map(|point| &point.coordinates[..]).collect();
        let score = |(point, [correction, variance]): (&Rc<Point>, [f64; 2])| {
            let expected = self.slope * setup.prior(point);
            let value = self.offset + expected + self.scale * correction;
            let [lag, size, discord] = match setup.aim {
                Aim::Search => [
                    (self.hopeless / setup.prior(point)).max(1.0).ln() - value.max(SLOWEST).ln(),
                    value.max(SLOWEST),
                    point.prior.spread * expected,
                ],
                Aim::Predict => [-value, 1.0, point.prior.spread],
            };
            // Where the ensemble disagrees, it adds doubt, which measurements remove along with the rest.
            let spread = variance.sqrt() * self.scale.hypot(discord) / size;
            Score { mean: self.unit + lag, spread, failure: point.prior.failure }
        };
        points.iter().zip(self.process.beliefs(&coordinates, pending)).map(score).collect()
    }
}
