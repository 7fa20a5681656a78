//! `dqn-sa` and `anneal`: walk on the model, and measure the few points found whose expected gain is largest.

use foretune_core::{Config, Score, SeededRng, Space, Surrogate};
use rand::SeedableRng;

use crate::chains::{Annealer, Found};
use crate::dqn::Agent;
use crate::promise::{energy, expected_gain, matching_optimism};
use crate::random::Random;
use crate::{Context, Proposal, Strategy};

/// Fixed, so that the search does not depend on the number of cores.
const BATCH: usize = 4;
/// The batch of [`Guided::gathering`].
pub(crate) const GATHERED_BATCH: usize = 8;
/// Early on each result changes the model most, so a batch has one trial, and one more for each so many that are known.
const TRIALS_TO_GROW: usize = 10;
/// So many chains start from the best measured points, and so many from what the last walk found and left.
const ELITE_CHAINS: usize = 6;
const RETURNING_CHAINS: usize = 6;
/// A batch is picked from so many of a walk's points.
const SHORTLIST: usize = 96;
const FIRST_OPTIMISM: f64 = 1.0;

pub struct Guided<'a> {
    annealer: Annealer<'a>,
    random: Random<'a>,
    /// Cheapest first.
    elite: Vec<(f64, Config)>,
    returning: Vec<Config>,
    /// Proposed, and not yet told.
    pending: Vec<Config>,
    told: usize,
    least_batch: usize,
    optimism: f64,
    expected_gain: Option<f64>,
}

impl<'a> Guided<'a> {
    pub(crate) fn new(space: &'a Space, agent: Option<Agent>, mut rng: SeededRng) -> Self {
        Self {
            annealer: Annealer::new(space, agent, SeededRng::from_rng(&mut rng)),
            random: Random::new(space, rng),
            elite: Vec::new(),
            returning: Vec::new(),
            pending: Vec::new(),
            told: 0,
            least_batch: 1,
            optimism: FIRST_OPTIMISM,
            expected_gain: None,
        }
    }

    /// For collecting, where large batches save on compiling.
    pub fn gathering(space: &'a Space, seed: u64) -> Self {
        Self { least_batch: GATHERED_BATCH, ..Self::new(space, Some(Agent::shipped()), SeededRng::seed_from_u64(seed)) }
    }

    fn batch_size(&self) -> usize {
        (1 + self.told / TRIALS_TO_GROW).min(BATCH).max(self.least_batch)
    }

    /// Each pick is the best once the earlier ones have been measured, and turned out as expected.
    fn pick(&mut self, model: &mut dyn Surrogate, found: Found, size: usize) -> Vec<Config> {
        let waiting = model.score(&self.pending).into_iter().map(|score| score.mean);
        let mut best = self.elite.first().map(|(cost, _)| *cost).into_iter().chain(waiting).reduce(f64::min);
        let worth = |score: &Score, best: Option<f64>| match best {
            Some(best) => expected_gain(score, best),
            None => -energy(score, 0.0),
        };
        let mut shortlist: Vec<(Config, f64)> =
            found.into_iter().map(|(config, own)| (config, worth(&own, best))).collect();
        shortlist.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut shortlist: Vec<Config> =
            shortlist.into_iter().take(SHORTLIST.max(2 * size)).map(|(config, _)| config).collect();

        let mut pending = self.pending.clone();
        for place in 0..size {
            let scores = model.score_after(&pending, &shortlist);
            let worths = scores.iter().map(|score| worth(score, best)).enumerate().rev();
            let Some((winner, gain)) = worths.max_by(|a, b| a.1.total_cmp(&b.1)) else { break };
            if let Some(best) = best.filter(|_| place == 0) {
                (self.optimism, self.expected_gain) = (matching_optimism(&scores[winner], best), Some(gain));
            }
            best = Some(best.map_or(scores[winner].mean, |best| best.min(scores[winner].mean)));
            pending.push(shortlist.remove(winner));
        }
        shortlist.truncate(RETURNING_CHAINS);
        self.returning = shortlist;
        pending.split_off(self.pending.len())
    }
}

/// Whether the model has nothing to go by yet.
fn is_flat(found: &Found) -> bool {
    let mut energies = found.values().map(|score| energy(score, 0.0));
    energies.next().is_none_or(|first| energies.all(|other| (other - first).abs() < 1e-9))
}

impl Strategy for Guided<'_> {
    fn ask(&mut self, context: &mut Context<'_>, most: usize) -> Vec<Proposal> {
        let starts = self.elite.iter().map(|(_, config)| config.clone()).chain(self.returning.drain(..)).collect();
        let mut found = self.annealer.explore(context.model, starts, self.optimism, |found| !is_flat(found));
        let is_blind = is_flat(&found);
        let size = most.min(if is_blind { BATCH.max(self.least_batch) } else { self.batch_size() });
        found.retain(|config, _| !is_blind && !context.tried.contains(config));

        self.expected_gain = None;
        let mut batch = self.pick(context.model, found, size);
        self.random.fill(&mut batch, size, context.tried);
        self.pending.extend(batch.iter().cloned());
        batch.into_iter().map(|config| Proposal { config, uniform: false }).collect()
    }

    fn tell(&mut self, config: &Config, cost: Option<f64>) {
        self.told += 1;
        self.pending.retain(|own| own != config);
        let Some(cost) = cost else { return };
        self.elite.insert(self.elite.partition_point(|(known, _)| *known <= cost), (cost, config.clone()));
        self.elite.truncate(ELITE_CHAINS);
    }

    fn ask_at_least(&mut self, trials: usize) {
        self.least_batch = self.least_batch.max(trials);
    }

    fn may_ask_early(&self) -> bool {
        self.batch_size() >= BATCH
    }

    fn expected_gain(&self) -> Option<f64> {
        self.expected_gain
    }
}

/// The `count` configurations that the model expects to be fastest, as far as annealing finds them. Best first.
pub fn best_predicted(space: &Space, model: &mut dyn Surrogate, count: usize, seed: u64) -> Vec<(Config, Score)> {
    const WALKS: usize = 4;
    let by_energy = |_: &Config, a: &Score, _: &Config, b: &Score| energy(a, 0.0).total_cmp(&energy(b, 0.0));
    let mut annealer = Annealer::new(space, Some(Agent::shipped()), SeededRng::seed_from_u64(seed));
    let mut found = Found::new();
    for _ in 0..WALKS {
        let starts = found.keys().take(ELITE_CHAINS).cloned().collect();
        found.extend(annealer.explore(model, starts, 0.0, |_| true));
        found.sort_by(by_energy);
    }
    let missing = count.saturating_sub(found.len());
    let more: Vec<Config> = space.iter().filter(|config| !found.contains_key(config)).take(missing).collect();
    found.extend(more.iter().cloned().zip(model.score(&more)));
    found.sorted_by(by_energy).take(count).collect()
}
