//! Simulated annealing on the cost model. Many chains walk at once, and only the best few points found are measured.

use std::collections::BTreeMap;

use foretune_core::{Config, Score, SeededRng, Space, Surrogate};
use rand::{RngExt, SeedableRng};

use crate::random::Random;
use crate::{Context, Proposal, Strategy};

/// Fixed, so that the search does not depend on the number of cores.
const BATCH: usize = 4;
const CHAINS: usize = 48;
/// So many chains start from the best measured points, and the rest anywhere.
const ELITE_CHAINS: usize = 12;
const STEPS: usize = 30;
/// In log time: at first a step that costs 20% is often taken, and at last one that costs 1% seldom is.
const TEMPERATURES: [f64; 2] = [0.2, 0.005];
/// How many standard deviations of doubt count in a point's favour.
const OPTIMISM: f64 = 1.0;
/// A certain failure weighs as much as running e^2 times slower.
const FAILURE_COST: f64 = 2.0;
/// A batch's later picks lose this share of their doubt next to an earlier one, and less with each knob between them.
const SHARED_DOUBT: f64 = 2.0;
const SHARED_DOUBT_DECAY: f64 = 0.6;

pub(crate) struct Anneal<'a> {
    space: &'a Space,
    rng: SeededRng,
    /// Cheapest first.
    elite: Vec<(f64, Config)>,
}

impl<'a> Anneal<'a> {
    pub fn new(space: &'a Space, rng: SeededRng) -> Self {
        Self { space, rng, elite: Vec::new() }
    }

    /// Walks towards low energies, and returns every point that was scored on the way.
    fn explore(&mut self, model: &mut dyn Surrogate, energy: impl Fn(&Score) -> f64) -> BTreeMap<Config, Score> {
        let mut scores = BTreeMap::new();
        let mut score = |configs: &[Config], scores: &mut BTreeMap<Config, Score>| {
            let new: Vec<Config> = configs.iter().filter(|config| !scores.contains_key(config)).cloned().collect();
            let found = model.score(&new);
            scores.extend(new.into_iter().zip(found));
        };
        let mut chains: Vec<Config> = self.elite.iter().map(|(_, config)| config.clone()).collect();
        chains.extend((chains.len()..CHAINS).filter_map(|_| self.space.scatter(&mut self.rng)));
        score(&chains, &mut scores);

        let [hot, cold] = TEMPERATURES;
        for step in 0..STEPS {
            let temperature = hot * (cold / hot).powf(step as f64 / (STEPS - 1) as f64);
            let moved = |here: &Config| self.space.neighbour(here, &mut self.rng).unwrap_or_else(|| here.clone());
            let moves: Vec<Config> = chains.iter().map(moved).collect();
            score(&moves, &mut scores);
            for (here, there) in chains.iter_mut().zip(moves) {
                let rise = energy(&scores[&there]) - energy(&scores[here]);
                if self.rng.random::<f64>() < (-rise / temperature).exp() {
                    *here = there;
                }
            }
        }
        scores
    }
}

fn promise(score: &Score, doubt: f64) -> f64 {
    score.mean - OPTIMISM * doubt * score.spread + FAILURE_COST * score.failure
}

impl Strategy for Anneal<'_> {
    fn ask(&mut self, context: &mut Context<'_>, most: usize) -> Vec<Proposal> {
        let mut found = self.explore(context.model, |score| promise(score, 1.0));
        found.retain(|config, _| !context.tried.contains(config));
        let mut batch: Vec<Config> = Vec::new();
        while batch.len() < most.min(BATCH) {
            // Measuring a point also tells much about its neighbours, so the batch spreads out.
            let rank = |(config, score): &(&Config, &Score)| {
                let shared =
                    batch.iter().map(|picked| SHARED_DOUBT * SHARED_DOUBT_DECAY.powi(picked.distance(config) as i32));
                promise(score, 1.0 - shared.fold(0.0, f64::max))
            };
            let best = found.iter().min_by(|a, b| rank(a).total_cmp(&rank(b))).map(|(config, _)| config.clone());
            // The chains meet only tried points when few others are left.
            let Some(config) = best.or_else(|| {
                let is_new = |config: &Config| !context.tried.contains(config) && !batch.contains(config);
                Random::new(self.space, SeededRng::from_rng(&mut self.rng)).draw(is_new)
            }) else {
                break;
            };
            found.remove(&config);
            batch.push(config);
        }
        batch.into_iter().map(|config| Proposal { config, uniform: false }).collect()
    }

    fn is_blind(&self) -> bool {
        false
    }

    fn tell(&mut self, config: &Config, cost: Option<f64>) {
        let Some(cost) = cost else { return };
        self.elite.insert(self.elite.partition_point(|(known, _)| *known <= cost), (cost, config.clone()));
        self.elite.truncate(ELITE_CHAINS);
    }
}

/// The `count` configurations that the model expects to be fastest, as far as annealing finds them. Best first.
pub fn best_predicted(space: &Space, model: &mut dyn Surrogate, count: usize, seed: u64) -> Vec<(Config, Score)> {
    const ROUNDS: usize = 4;
    let expected = |score: &Score| promise(score, 0.0);
    let mut anneal = Anneal::new(space, SeededRng::seed_from_u64(seed));
    let mut found = BTreeMap::new();
    for _ in 0..ROUNDS {
        for (config, score) in anneal.explore(model, expected) {
            if found.insert(config.clone(), score).is_none() {
                anneal.tell(&config, Some(expected(&score)));
            }
        }
    }
    let missing = count.saturating_sub(found.len());
    let more: Vec<Config> = space.iter().filter(|config| !found.contains_key(config)).take(missing).collect();
    let mut ranked: Vec<(Config, Score)> = more.iter().cloned().zip(model.score(&more)).chain(found).collect();
    ranked.sort_by(|a, b| expected(&a.1).total_cmp(&expected(&b.1)));
    ranked.truncate(count);
    ranked
}
