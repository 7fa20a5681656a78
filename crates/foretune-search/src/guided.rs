//! The strategies `dqn-sa` and `anneal`. They anneal on the cost model, and measure the few visited configurations
//! whose expected improvement is highest. A search that is stuck on a prior from other devices gives way to `escape`.

use foretune_core::{Config, Score, SeededRng, Space, Surrogate};
use rand::{RngExt, SeedableRng};

use crate::acquisition::{acquisition, energy};
use crate::annealing::{Annealer, Visited};
use crate::batch::{FULL_BATCH, PickedBatch, believed_best_cost, growing_batch_size, pick_batch};
use crate::dqn::Agent;
use crate::escape::Escape;
use crate::random::Random;
use crate::strategy::{Context, Proposal, Strategy};

/// The batch size of [`Guided::for_collection`].
pub(crate) const COLLECTION_BATCH: usize = 8;
/// This many chains start from the best measured configurations.
const ELITE_CHAINS: usize = 6;
/// This many chains start from the best candidates that the previous batch did not take.
const RUNNER_UP_CHAINS: usize = 6;
/// A batch is selected from this many of an annealing run's top candidates.
const SHORTLIST_SIZE: usize = 96;
/// The energy's weight on exploration, until a result allows it to be matched to the expected improvement.
const INITIAL_KAPPA: f64 = 1.0;
/// Energies that differ by less than this count as equal.
const FLAT_TOLERANCE: f64 = 1e-9;

/// Batch Bayesian optimisation, in which simulated annealing optimises the acquisition function.
pub struct Guided<'a> {
    annealer: Annealer<'a>,
    /// This fills a batch when annealing finds too few untried configurations.
    random: Random<'a>,
    escape: Escape<'a>,
    /// The best measured configurations with their costs, lowest first.
    elite: Vec<(f64, Config)>,
    runners_up: Vec<Config>,
    /// The configurations that have been proposed, and whose results have not been told.
    pending: Vec<Config>,
    result_count: usize,
    min_batch: usize,
    kappa: f64,
    /// The expected improvement of the last batch's first proposal.
    expected_improvement: Option<f64>,
}

impl<'a> Guided<'a> {
    pub(crate) fn new(space: &'a Space, agent: Option<Agent>, mut rng: SeededRng) -> Self {
        Self {
            annealer: Annealer::new(space, agent, SeededRng::from_rng(&mut rng)),
            escape: Escape::new(space, SeededRng::seed_from_u64(rng.clone().random())),
            random: Random::new(space, rng),
            elite: Vec::new(),
            runners_up: Vec::new(),
            pending: Vec::new(),
            result_count: 0,
            min_batch: 1,
            kappa: INITIAL_KAPPA,
            expected_improvement: None,
        }
    }

    /// Creates the strategy for collecting training data, where large batches save compilation time.
    pub fn for_collection(space: &'a Space, seed: u64) -> Self {
        Self { min_batch: COLLECTION_BATCH, ..Self::new(space, Some(Agent::shipped()), SeededRng::seed_from_u64(seed)) }
    }

    fn batch_size(&self) -> usize {
        growing_batch_size(self.result_count).max(self.min_batch)
    }

    /// Picks a batch from the top of the candidates that annealing has visited.
    fn select_batch(&mut self, model: &mut dyn Surrogate, candidates: Visited, size: usize) -> Vec<Config> {
        let best_cost = believed_best_cost(model, &self.pending, self.elite.first().map(|(cost, _)| *cost));
        let shortlist = top_candidates(candidates, best_cost, SHORTLIST_SIZE.max(2 * size));
        let PickedBatch { picks, others, first_pick } = pick_batch(model, &self.pending, shortlist, best_cost, size);
        if let Some(first_pick) = first_pick {
            self.kappa = first_pick.kappa;
            self.expected_improvement = Some(first_pick.expected_improvement);
        }
        self.runners_up = others.into_iter().take(RUNNER_UP_CHAINS).collect();
        picks
    }
}

/// Returns the `count` candidates with the highest [`acquisition`], best first.
fn top_candidates(candidates: Visited, best_cost: Option<f64>, count: usize) -> Vec<Config> {
    let mut ranked =
        Vec::from_iter(candidates.into_iter().map(|(config, score)| (config, acquisition(&score, best_cost))));
    ranked.sort_by(|(_, left), (_, right)| right.total_cmp(left));
    ranked.into_iter().take(count).map(|(config, _)| config).collect()
}

/// Whether the model scores every configuration alike, as it does with neither a prior nor a measurement.
fn is_flat(visited: &Visited) -> bool {
    let mut energies = visited.values().map(|score| energy(score, 0.0));
    energies.next().is_none_or(|first| energies.all(|other| (other - first).abs() < FLAT_TOLERANCE))
}

impl Strategy for Guided<'_> {
    fn ask(&mut self, context: &mut Context<'_>, max_count: usize) -> Vec<Proposal> {
        let starts = self.elite.iter().map(|(_, config)| config.clone()).chain(self.runners_up.drain(..)).collect();
        let mut candidates = self.annealer.run(context.model, starts, self.kappa, |visited| !is_flat(visited));
        // A flat model says nothing, so the whole batch is then drawn at random.
        let is_uninformed = is_flat(&candidates);
        let size = max_count.min(if is_uninformed { FULL_BATCH.max(self.min_batch) } else { self.batch_size() });
        // A full batch leaves one place to the model, whose expected improvement the stopping rule needs.
        let escapes = self.escape.propose(context, size - size / FULL_BATCH);
        candidates.retain(|config, _| !is_uninformed && !context.tried.contains(config) && !escapes.contains(config));

        self.expected_improvement = None;
        let mut batch = self.select_batch(context.model, candidates, size - escapes.len());
        batch.extend(escapes);
        self.random.fill(&mut batch, size, context.tried);
        self.pending.extend(batch.iter().cloned());
        batch.into_iter().map(Proposal::selected).collect()
    }

    fn tell(&mut self, config: &Config, cost: Option<f64>) {
        self.result_count += 1;
        self.escape.tell(config, cost);
        self.pending.retain(|pending| pending != config);
        let Some(cost) = cost else { return };
        self.elite.insert(self.elite.partition_point(|(elite_cost, _)| *elite_cost <= cost), (cost, config.clone()));
        self.elite.truncate(ELITE_CHAINS);
    }

    fn set_min_batch(&mut self, trials: usize) {
        self.min_batch = self.min_batch.max(trials);
    }

    fn allows_pending_results(&self) -> bool {
        self.batch_size() >= FULL_BATCH
    }

    fn expected_improvement(&self) -> Option<f64> {
        self.expected_improvement
    }
}

/// Returns the `count` configurations that the model predicts to be fastest, as far as annealing finds them, best
/// first.
pub fn best_predicted(space: &Space, model: &mut dyn Surrogate, count: usize, seed: u64) -> Vec<(Config, Score)> {
    const ANNEALING_RUNS: usize = 4;
    let by_energy =
        |_: &Config, left: &Score, _: &Config, right: &Score| energy(left, 0.0).total_cmp(&energy(right, 0.0));
    let mut annealer = Annealer::new(space, Some(Agent::shipped()), SeededRng::seed_from_u64(seed));
    let mut visited = Visited::new();
    for _ in 0..ANNEALING_RUNS {
        let starts = visited.keys().take(ELITE_CHAINS).cloned().collect();
        visited.extend(annealer.run(model, starts, 0.0, |_| true));
        visited.sort_by(by_energy);
    }
    let missing = count.saturating_sub(visited.len());
    let unvisited: Vec<Config> = space.iter().filter(|config| !visited.contains_key(config)).take(missing).collect();
    visited.extend(unvisited.iter().cloned().zip(model.score(&unvisited)));
    visited.sorted_by(by_energy).take(count).collect()
}
