//! The model during a search: the network's prediction, or else the analytical estimate, corrected by a Gaussian
//! process over what has been measured on this task.

mod process;

use std::collections::HashMap;
use std::rc::Rc;

use foretune_core::{Config, Features, Featurizer, Outcome, Score, SeededRng, Space, Surrogate, stats};
use rand::SeedableRng;

use self::process::{Point, Process, Similarity};
use crate::Model;
use crate::encoding::Example;
use crate::model::Prediction;

/// Configurations drawn to learn how much each feature varies over the space.
const SCALE_SAMPLES: usize = 48;
/// The process holds at most so many trials: the fastest half of these, and the latest.
const MOST_POINTS: usize = 160;
const MOST_CACHED: usize = 100_000;
/// How far a prior is expected to be off within one task, in log time.
const TRAINED_DOUBT: f64 = 0.15;
const ANALYTICAL_DOUBT: f64 = 0.35;
/// The prior's chance of failure weighs as much as this many trials of the same configuration.
const FAILURE_PRIOR_WEIGHT: f64 = 0.3;

pub struct OnlineModel<'a> {
    space: &'a Space,
    featurizer: &'a dyn Featurizer,
    pattern: Option<&'a Features>,
    network: Option<&'a Model>,
    /// The features that vary over the space, with their standard deviations.
    scales: Vec<(String, f32)>,
    similarity: Similarity,
    points: HashMap<Config, Rc<Point>>,
    /// Oldest first, with their log ratios.
    timed: Vec<(Rc<Point>, f64)>,
    failed: Vec<Rc<Point>>,
    controls_ms: Vec<f64>,
    /// Fitted when it is next needed.
    process: Option<Process>,
}

impl<'a> OnlineModel<'a> {
    pub fn new(
        space: &'a Space,
        featurizer: &'a dyn Featurizer,
        pattern: Option<&'a Features>,
        network: Option<&'a Model>,
    ) -> Self {
        let mut rng = SeededRng::seed_from_u64(0);
        let samples: Vec<Features> = (0..SCALE_SAMPLES)
            .filter_map(|_| space.scatter(&mut rng))
            .map(|config| featurizer.features(&config))
            .collect();
        let scale = |name| {
            let values: Vec<f64> = samples.iter().filter_map(|sample| sample.get(name)).map(f64::from).collect();
            stats::deviation(&values) as f32
        };
        let names = samples.first().into_iter().flat_map(Features::iter).map(|(name, _)| name);
        let scales = names.map(|name| (name.to_owned(), scale(name))).filter(|(_, scale)| *scale > 1e-3).collect();
        let ordered = space.parameters().iter().map(|parameter| parameter.values[0].number().is_some());
        Self {
            space,
            featurizer,
            pattern,
            network,
            scales,
            similarity: Similarity { ordered: ordered.collect() },
            points: HashMap::new(),
            timed: Vec::new(),
            failed: Vec::new(),
            controls_ms: Vec::new(),
            process: None,
        }
    }

    /// The control's time, which turns a score into milliseconds: as measured if it has been, or else as predicted.
    pub fn control_ms(&mut self, typical: &Config) -> f64 {
        match self.controls_ms[..] {
            [] => self.points_of(std::slice::from_ref(typical))[0].prior.log_control_ms.exp(),
            _ => stats::median(&self.controls_ms),
        }
    }

    fn points_of(&mut self, configs: &[Config]) -> Vec<Rc<Point>> {
        if self.points.len() > MOST_CACHED {
            self.points.clear();
        }
        let new: Vec<&Config> = configs.iter().filter(|config| !self.points.contains_key(config)).collect();
        let views: Vec<_> =
            new.iter().map(|config| (self.space.settings(config), self.featurizer.features(config))).collect();
        let examples: Vec<Example<'_>> =
            views.iter().map(|(settings, features)| Example { settings, features, pattern: self.pattern }).collect();
        let priors = match self.network {
            Some(model) => model.predict(&examples),
            None => examples.iter().map(Prediction::analytical).collect(),
        };
        for ((config, (_, features)), prior) in new.into_iter().zip(&views).zip(priors) {
            let features = self.scales.iter().map(|(name, scale)| features.get(name).unwrap_or(0.0) / scale).collect();
            self.points.insert(config.clone(), Rc::new(Point { config: config.clone(), features, prior }));
        }
        configs.iter().map(|config| self.points[config].clone()).collect()
    }

    fn fit(&self) -> Process {
        let mut order: Vec<usize> = (0..self.timed.len()).collect();
        order.sort_by(|&a, &b| self.timed[a].1.total_cmp(&self.timed[b].1));
        let fastest = order.len().min(MOST_POINTS / 2);
        order[fastest..].sort_by(|a, b| b.cmp(a));
        let kept = order.into_iter().take(MOST_POINTS).map(|position| self.timed[position].clone());
        Process::fit(
            &self.similarity,
            kept.collect(),
            if self.network.is_some() { TRAINED_DOUBT } else { ANALYTICAL_DOUBT },
        )
    }

    /// The share of failures among similar trials.
    fn failure(&self, point: &Point, process: &Process) -> f64 {
        let weight = |other: &Rc<Point>| self.similarity.between(point, other).powi(4);
        let failed: f64 = self.failed.iter().rev().take(MOST_POINTS).map(weight).sum();
        let timed: f64 = if failed > 0.0 { process.points().map(weight).sum() } else { 0.0 };
        (FAILURE_PRIOR_WEIGHT * point.prior.score.failure + failed) / (FAILURE_PRIOR_WEIGHT + failed + timed)
    }
}

impl Surrogate for OnlineModel<'_> {
    fn observe(&mut self, config: &Config, outcome: &Outcome) {
        let point = self.points_of(std::slice::from_ref(config)).remove(0);
        match outcome {
            Outcome::Measured(timing) => {
                self.timed.push((point, timing.ratio().ln()));
                self.controls_ms.push(timing.control_ms);
                self.process = None;
            }
            Outcome::Failed(_) => self.failed.push(point),
        }
    }

    fn score(&mut self, configs: &[Config]) -> Vec<Score> {
        let points = self.points_of(configs);
        let process = self.process.take().unwrap_or_else(|| self.fit());
        let beliefs = points.iter().zip(process.predict(&self.similarity, &points));
        let scores = beliefs
            .map(|(point, [mean, spread])| Score { mean, spread, failure: self.failure(point, &process) })
            .collect();
        self.process = Some(process);
        scores
    }
}
