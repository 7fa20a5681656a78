//! Generated spaces, with made-up costs of the kinds that kernels have. They are never timings.

use std::hash::{DefaultHasher, Hash, Hasher};

use foretune_core::{
    Config, FailureKind, Features, Featurizer, Outcome, Parameter, Rule, Score, SeededRng, Space, Surrogate, Task,
    Timing,
};
use foretune_model::{Aim, OnlineModel, Subject};
use rand::seq::index;
use rand::{RngExt, SeedableRng};

/// Two knobs whose sum has a best value, as the sides of a tile do.
struct Ridge {
    knobs: [usize; 2],
    best: f64,
    weight: f64,
}

pub struct Landscape {
    pub space: Space,
    task: Task,
    /// What each value of each knob adds to the log time.
    effects: Vec<Vec<f64>>,
    ridges: Vec<Ridge>,
    /// Configurations fail where these two knobs are both high.
    cliff: Option<[usize; 2]>,
    roughness: f64,
}

impl Landscape {
    /// With so many values for each of at least two knobs. A constrained one has fewer points than their product.
    pub fn new(sizes: &[usize], is_constrained: bool, seed: u64) -> Self {
        let mut rng = SeededRng::seed_from_u64(seed);
        let (mut parameters, mut effects) = (Vec::new(), Vec::new());
        for (knob, &size) in sizes.iter().enumerate() {
            let (name, is_word) = (format!("p{knob}"), size <= 10 && rng.random_bool(0.25));
            parameters.push(if is_word {
                let words = Vec::from_iter((0..size).map(|word| format!("w{word}")));
                Parameter::new(&name, "", words.iter().map(String::as_str))
            } else {
                Parameter::new(&name, "", 1..=size)
            });
            // A few knobs matter most. A number has a valley, and may favour powers of two.
            let (weight, valley) = (0.6 * rng.random::<f64>().powi(2), rng.random::<f64>());
            let (jitter, oddness) =
                (if is_word { 1.0 } else { 0.2 * rng.random::<f64>() }, rng.random_range(-0.5..0.5f64).max(0.0));
            let effect = |at: usize| {
                let shape = (at as f64 / size as f64 - valley).abs() + oddness * f64::from(!(at + 1).is_power_of_two());
                weight * (jitter * rng.random::<f64>() + (1.0 - jitter) * shape)
            };
            effects.push((0..size).map(effect).collect());
        }
        let pair = |rng: &mut SeededRng| {
            let drawn = index::sample(rng, sizes.len(), 2);
            [drawn.index(0), drawn.index(1)]
        };
        let ridge =
            |_| Ridge { knobs: pair(&mut rng), best: rng.random_range(0.5..1.5), weight: 0.5 * rng.random::<f64>() };
        let ridges = (0..sizes.len() / 2).map(ridge).collect();
        let limited = (0..if is_constrained { 2 } else { 0 }).map(|_| pair(&mut rng));
        let rules = limited
            .filter(|knobs| knobs.iter().all(|knob| parameters[*knob].is_ordered()))
            .map(|[a, b]| Rule::new(format!("p{a} * p{b} <= {}", sizes[a] * sizes[b] / 2), ""))
            .collect();
        let task = Task {
            kernel: "generated".into(),
            kernel_id: String::new(),
            sizes: Default::default(),
            dtype: None,
            input_id: String::new(),
            device_id: String::new(),
            threads: 0,
            cache: Default::default(),
        };
        let space = Space::new(parameters, rules).expect("the rules name only the knobs");
        let cliff = rng.random_bool(0.5).then(|| pair(&mut rng));
        Self { space, task, effects, ridges, cliff, roughness: 0.05 * rng.random::<f64>() }
    }

    /// The log time, unless it fails.
    pub fn cost(&self, config: &Config) -> Option<f64> {
        let positions = config.positions();
        let sum = |knobs: [usize; 2]| {
            knobs.map(|knob| f64::from(positions[knob]) / self.effects[knob].len() as f64).iter().sum::<f64>()
        };
        let alone: f64 = self.effects.iter().zip(positions).map(|(effects, at)| effects[usize::from(*at)]).sum();
        let together: f64 = self.ridges.iter().map(|ridge| ridge.weight * (sum(ridge.knobs) - ridge.best).abs()).sum();
        let mut hasher = DefaultHasher::new();
        positions.hash(&mut hasher);
        let bump = self.roughness * hasher.finish() as f64 / u64::MAX as f64;
        self.cliff.is_none_or(|knobs| sum(knobs) < 1.4).then_some(alone + together + bump)
    }

    pub fn outcome(&self, config: &Config) -> Outcome {
        match self.cost(config) {
            Some(cost) => Outcome::Measured(Timing::single(cost.exp(), 1.0)),
            None => Outcome::Failed(FailureKind::RuntimeError.because("")),
        }
    }

    /// The search's own model of it, after so many random trials.
    pub fn model(&self, trials: usize, seed: u64) -> OnlineModel<'_> {
        let subject = Subject { task: &self.task, space: &self.space, featurizer: self, input: None, device: None };
        let (mut model, mut rng) = (OnlineModel::new(subject, None, Aim::Search), SeededRng::seed_from_u64(seed));
        for config in (0..trials).filter_map(|_| self.space.scatter(&mut rng)) {
            model.observe(&config, &self.outcome(&config));
        }
        model
    }
}

impl Featurizer for Landscape {
    fn features(&self, _: &Config) -> Features {
        Features::default()
    }
}

/// A model that knows the truth.
impl Surrogate for &Landscape {
    fn observe(&mut self, _: &Config, _: &Outcome) {}

    fn score_after(&mut self, _: &[Config], configs: &[Config]) -> Vec<Score> {
        let score =
            |cost: Option<f64>| Score { mean: cost.unwrap_or(0.0), spread: 0.0, failure: f64::from(cost.is_none()) };
        configs.iter().map(|config| score(self.cost(config))).collect()
    }
}
