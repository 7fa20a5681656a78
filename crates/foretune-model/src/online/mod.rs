//! The model during a search: a `prior`, corrected by what has been measured on this task.
//!
//! `layout` gives each configuration its coordinates. One Gaussian `process` over them learns the `times`, and a second
//! one learns which configurations fail.

mod kernel;
mod layout;
mod prior;
mod process;
mod times;

use std::collections::HashMap;
use std::rc::Rc;

use foretune_core::{Config, Features, Outcome, Score, SeededRng, Surrogate, stats};
use rand::SeedableRng;

use self::kernel::Kernel;
use self::layout::Layout;
use self::prior::Described;
pub(crate) use self::prior::Prior;
pub use self::prior::Subject;
use self::process::{Observation, Process, Tuning};
use self::times::{Doubt, Setup, Times};
use crate::Model;
use crate::margins::{INTERVAL_DEVIATIONS, Margin};

/// Configurations drawn to learn how much each coordinate varies over the space.
const SAMPLES: usize = 128;
/// A process holds at most so many trials: half of them the fastest, and the rest the latest.
const MOST_POINTS: usize = 200;
const MOST_CACHED: usize = 100_000;
/// A fit takes a step of tuning for each new trial, but no more than this over the number of its points.
const TUNING_WORK: usize = 300;
/// The largest standard deviation that a yes or no can have.
const FAILURE_DEVIATION: f64 = 0.5;

/// The standard deviation of a log time from one run to the next, which no number of other trials removes.
const REPEAT_ERROR: f64 = 0.1;

/// What the scores are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    /// Telling the fast apart. It fits speeds, and takes slow configurations for less slow than they are.
    Search,
    /// Times over the whole space. It fits their logs.
    Predict,
}

impl Aim {
    /// What is fitted for a log time so far behind the best. More is better.
    fn value(self, lag: f64) -> f64 {
        if self == Self::Search { (-lag).exp() } else { -lag }
    }
}

struct Point {
    coordinates: Vec<f32>,
    prior: Score,
    log_control_ms: f64,
    /// Of the prior's interval, if it has one.
    margin: Option<f64>,
}

struct Trial {
    point: Rc<Point>,
    /// The log ratio, unless it failed.
    cost: Option<f64>,
    sampling: Option<Sampling>,
}

/// How steadily a trial was timed.
#[derive(Clone, Copy)]
struct Sampling {
    /// The standard error of its log time.
    error: f64,
    control_ms: f64,
}

struct Fit {
    times: Times,
    /// Once a trial has failed, or was wrongly expected to.
    failures: Option<Process>,
}

/// The surrogate of one task: a trained model's predictions, or else the analytical estimate, corrected by each trial
/// that it observes.
pub struct OnlineModel<'a> {
    prior: Prior<'a>,
    margin: Option<Margin>,
    layout: Layout,
    setup: Setup,
    /// The lowest of each of the prior's log ratios.
    lowest: Vec<f64>,
    points: HashMap<Config, Rc<Point>>,
    /// Oldest first.
    trials: Vec<Trial>,
    /// Made when it is next needed.
    fit: Option<Fit>,
    fitted_trials: usize,
    /// Of the process for times, and of that for failures.
    tunings: [Tuning; 2],
}

impl<'a> OnlineModel<'a> {
    pub fn new(subject: Subject<'a>, network: Option<&'a Model>, aim: Aim) -> Self {
        let prior = Prior::new(subject, network);
        let mut rng = SeededRng::seed_from_u64(0);
        let drawn = (0..SAMPLES).map_while(|_| subject.space.scatter(&mut rng)).chain(subject.space.starting_point());
        let samples: Vec<_> = drawn.map(|config| prior.describe(config)).collect();
        let layout = Layout::new(subject.space, &samples);
        let lowest = prior.lowest(&samples, &mut rng);
        let is_estimated = samples.iter().any(|own| own.features.get(Features::ESTIMATE).is_some());
        let doubt = if prior.is_trained() { Some(Doubt::TRAINED) } else { is_estimated.then_some(Doubt::ANALYTICAL) };
        let setup = Setup {
            aim,
            doubt,
            parts: layout.parts.clone(),
            prior_at: layout.width(),
            devices: lowest.len().saturating_sub(1),
            lowest: lowest.first().copied().unwrap_or(0.0),
        };
        let (points, trials, tunings) = Default::default();
        let margin = network.and_then(|model| model.margins.of(subject.task));
        Self { prior, margin, layout, setup, lowest, points, trials, fit: None, fitted_trials: 0, tunings }
    }

    /// The control's time, which turns a score into milliseconds: as measured if it has been, or else as predicted.
    pub fn control_ms(&mut self, typical: &Config) -> f64 {
        let measured = Vec::from_iter(self.trials.iter().filter_map(|trial| Some(trial.sampling?.control_ms)));
        if measured.is_empty() { self.point_of(typical).log_control_ms.exp() } else { stats::median(&measured) }
    }

    /// For each configuration, how far the interval of its log time reaches to each side. With no trained model and no
    /// measurement there is none.
    pub fn margins(&mut self, configs: &[Config]) -> Vec<Option<f64>> {
        if self.trials.iter().any(|trial| trial.cost.is_some()) {
            return self
                .score(configs)
                .iter()
                .map(|own| Some(INTERVAL_DEVIATIONS * own.spread.hypot(REPEAT_ERROR)))
                .collect();
        }
        let control = self.margin.map(|margin| margin.control);
        self.points_of(configs.iter()).iter().map(|point| Some(point.margin?.hypot(control?))).collect()
    }

    fn point_of(&mut self, config: &Config) -> Rc<Point> {
        self.points_of([config].into_iter()).remove(0)
    }

    fn points_of<'c>(&mut self, configs: impl Iterator<Item = &'c Config> + Clone) -> Vec<Rc<Point>> {
        if self.points.len() > MOST_CACHED {
            self.points.clear();
        }
        let new = configs.clone().filter(|config| !self.points.contains_key(config));
        let described: Vec<_> = new.map(|config| self.prior.describe(config.clone())).collect();
        for (prediction, Described { config, features, .. }) in
            self.prior.predict(&described).into_iter().zip(described)
        {
            let aim = self.setup.aim;
            let values: Vec<f64> =
                prediction.log_ratios().zip(&self.lowest).map(|(own, lowest)| aim.value(own - lowest)).collect();
            // A new device is likelier to resemble one of the known than to lie midway, so speeds are averaged.
            let is_mixed = aim == Aim::Search && !prediction.is_own && values.len() > 1;
            let centre = if is_mixed { stats::mean(&values[1..]) } else { values[0] };
            let mut coordinates = self.layout.place(&config, &features);
            coordinates.push((centre - aim.value(0.0)) as f32);
            coordinates.extend(values[1..].iter().map(|own| (own - centre) as f32));
            let margin = self.margin.map(|margin| prediction.reach(margin));
            let point =
                Point { coordinates, prior: prediction.score, log_control_ms: prediction.log_control_ms, margin };
            self.points.insert(config, Rc::new(point));
        }
        configs.map(|config| self.points[config].clone()).collect()
    }

    fn refit(&mut self) -> Fit {
        let cost = |trial: &Trial| trial.cost.unwrap_or(f64::INFINITY);
        let mut order: Vec<usize> = (0..self.trials.len()).rev().collect();
        order.sort_by(|&a, &b| cost(&self.trials[a]).total_cmp(&cost(&self.trials[b])));
        order[self.trials.len().min(MOST_POINTS / 2)..].sort_by(|a, b| b.cmp(a));
        let kept: Vec<&Trial> = order.into_iter().take(MOST_POINTS).map(|place| &self.trials[place]).collect();
        let new = self.trials.len() - std::mem::replace(&mut self.fitted_trials, self.trials.len());
        let steps = new.min(TUNING_WORK / kept.len().max(1));

        let [for_times, for_failures] = &mut self.tunings;
        let surprise =
            |trial: &Trial| (f64::from(trial.cost.is_none()) - trial.point.prior.failure) / FAILURE_DEVIATION;
        let failures = kept.iter().any(|trial| surprise(trial).abs() > 0.5).then(|| {
            let seen = kept.iter().map(|trial| Observation {
                point: &trial.point.coordinates,
                value: surprise(trial),
                noise: 0.0,
            });
            let kernel = Kernel { offset: 0.5, noise: 0.05, parts: self.layout.parts.clone() };
            Process::fit(&kernel, self.layout.width(), &seen.collect::<Vec<_>>(), for_failures, steps)
        });
        Fit { times: Times::fit(&self.setup, &kept, for_times, steps), failures }
    }
}

impl Surrogate for OnlineModel<'_> {
    fn observe(&mut self, config: &Config, outcome: &Outcome) {
        let point = self.point_of(config);
        let sampling = outcome.timing().map(|timing| Sampling {
            error: stats::median_error(&timing.samples_ms) / timing.time_ms(),
            control_ms: timing.control_ms,
        });
        self.trials.push(Trial { point, sampling, cost: outcome.timing().map(|timing| timing.ratio().ln()) });
        self.fit = None;
    }

    fn score_after(&mut self, pending: &[Config], configs: &[Config]) -> Vec<Score> {
        let points = self.points_of(pending.iter().chain(configs));
        let fit = self.fit.take().unwrap_or_else(|| self.refit());
        let mut scores = fit.times.scores(&self.setup, &points, pending.len());
        if let Some(failures) = &fit.failures {
            let coordinates: Vec<&[f32]> = points.iter().map(|point| &point.coordinates[..]).collect();
            for (score, surprise) in scores.iter_mut().zip(failures.means(&coordinates)) {
                score.failure = (score.failure + FAILURE_DEVIATION * surprise).clamp(0.0, 1.0);
            }
        }
        self.fit = Some(fit);
        scores.split_off(pending.len())
    }
}
