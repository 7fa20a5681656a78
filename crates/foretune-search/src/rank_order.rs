//! `rank-order`: Parallel Rank Order (Tiwari, Chen, Chame, Hall and Hollingsworth, IPDPS 2009). It uses no model.
//!
//! A simplex lives among the positions of the knobs' values. Each batch is the whole simplex, reflected through its
//! best vertex, expanded, or shrunk towards it.
//!
//! Several workers would all wait for a step's slowest trial. But most steps find no new best point, and what follows
//! such a step is known beforehand. So that is queued at once, and the simplex goes back if the guess proves wrong.

use std::collections::HashMap;

use foretune_core::{Config, SeededRng, Space};
use indexmap::IndexSet;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::random::Random;
use crate::{Context, Proposal, Strategy};

const FEWEST_VERTICES: usize = 4;
/// Words have no geometry. A reflected vertex takes the best one's, but for one that is drawn anew this often.
const NEW_WORD_SHARE: f64 = 0.5;
/// So many simplices in a row that hold nothing untried show that little is left.
const MOST_IDLE_STEPS: usize = 50;

#[derive(Clone, Default)]
enum Phase {
    /// The candidates are the simplex: the first, or one that has shrunk.
    #[default]
    Settle,
    Reflect,
    /// With the reflected simplex, to fall back on.
    Expand(Vec<Config>),
}

#[derive(Clone, Default)]
struct Simplex {
    /// Best first.
    vertices: Vec<Config>,
    phase: Phase,
    /// What this phase measures.
    candidates: Vec<Config>,
}

pub(crate) struct RankOrder<'a> {
    space: &'a Space,
    rng: SeededRng,
    random: Random<'a>,
    /// Infinite for a failure.
    costs: HashMap<Config, f64>,
    best: Option<Config>,
    simplex: Simplex,
    /// As it was before it went on without its candidates' results, and the cost that they were guessed not to beat.
    before_guess: Option<(Simplex, f64)>,
    restarts: usize,
    workers: usize,
}

impl<'a> RankOrder<'a> {
    pub fn new(space: &'a Space, mut rng: SeededRng) -> Self {
        Self {
            space,
            random: Random::new(space, SeededRng::from_rng(&mut rng)),
            rng,
            costs: HashMap::new(),
            best: None,
            simplex: Simplex::default(),
            before_guess: None,
            restarts: 0,
            workers: 1,
        }
    }

    fn cost(&self, config: &Config) -> f64 {
        self.costs.get(config).copied().unwrap_or(f64::INFINITY)
    }

    fn lowest(&self, configs: &[Config]) -> f64 {
        configs.iter().map(|config| self.cost(config)).fold(f64::INFINITY, f64::min)
    }

    /// One more than the knobs that can move, or as many more as give each worker the same number of the moving ones.
    fn vertices(&self) -> usize {
        let knobs = (0..self.space.parameters().len()).filter(|&knob| self.space.choices(knob).len() > 1);
        knobs.count().max(FEWEST_VERTICES - 1).next_multiple_of(self.workers) + 1
    }

    /// A new simplex that holds the best point so far. By turns it spans the space, or lies along that point's axes.
    fn restart(&mut self) {
        let centre = self.best.clone().filter(|_| self.restarts % 2 == 1);
        let others = (usize::from(self.best.is_some())..self.vertices()).filter_map(|_| match &centre {
            Some(centre) => self.space.neighbour(centre, &mut self.rng),
            None => self.space.scatter(&mut self.rng),
        });
        self.simplex = Simplex { candidates: self.best.iter().cloned().chain(others).collect(), ..Simplex::default() };
        self.restarts += 1;
    }

    /// Puts each other vertex at `factor` times its distance from the best one, and on the nearest valid point.
    fn scaled(&mut self, factor: f64) -> Vec<Config> {
        let (space, rng, best) = (self.space, &mut self.rng, &self.simplex.vertices[0]);
        let words: Vec<usize> =
            space.movable(best).into_iter().filter(|&knob| !space.parameters()[knob].is_ordered()).collect();
        let scaled = |vertex: &Config| {
            let pairs = space.parameters().iter().zip(best.positions().iter().zip(vertex.positions()));
            let place = |(parameter, (&centre, &own)): (&foretune_core::Parameter, _)| {
                if !parameter.is_ordered() {
                    return if factor > 0.0 && rng.random_bool(factor) { own } else { centre };
                }
                // Half a step goes either way, so that a simplex neither stalls nor collapses at once.
                let offset = factor * (f64::from(own) - f64::from(centre)) + rng.random_range(-0.1..0.1);
                (f64::from(centre) + offset.round()).clamp(0.0, (parameter.values.len() - 1) as f64) as u16
            };
            let mut wanted: Vec<u16> = pairs.map(place).collect();
            if let Some(&knob) = words.choose(rng).filter(|_| factor < 0.0 && rng.random_bool(NEW_WORD_SHARE)) {
                wanted[knob] = *space.choices(knob).choose(rng)?;
            }
            space.projected(&wanted)
        };
        self.simplex.vertices[1..].iter().filter_map(scaled).collect()
    }

    /// Takes these with the best vertex as the simplex, and reflects it.
    fn settle(&mut self, vertices: Vec<Config>) {
        // A step that was guessed wrongly may yet have found the best point.
        let best = self.best.iter().filter(|_| self.workers > 1 && !vertices.is_empty());
        let distinct: IndexSet<Config> =
            self.simplex.vertices.first().into_iter().chain(best).chain(&vertices).cloned().collect();
        let mut simplex = Vec::from_iter(distinct);
        simplex.sort_by(|a, b| self.cost(a).total_cmp(&self.cost(b)));
        if self.workers > 1 {
            simplex.truncate(self.vertices());
        }
        self.simplex.vertices = simplex;
        // Projection merges vertices. With half of them gone, or none that works, there is no simplex left to move.
        if 2 * self.simplex.vertices.len() <= self.vertices() || self.lowest(&self.simplex.vertices) == f64::INFINITY {
            return self.restart();
        }
        (self.simplex.phase, self.simplex.candidates) = (Phase::Reflect, self.scaled(-1.0));
    }

    /// Goes on to the next phase, once all of this one's candidates are known.
    fn advance(&mut self) {
        let candidates = std::mem::take(&mut self.simplex.candidates);
        match std::mem::replace(&mut self.simplex.phase, Phase::Settle) {
            Phase::Settle => self.settle(candidates),
            Phase::Reflect if self.lowest(&candidates) < self.cost(&self.simplex.vertices[0]) => {
                (self.simplex.phase, self.simplex.candidates) = (Phase::Expand(candidates), self.scaled(-2.0));
            }
            Phase::Reflect => self.simplex.candidates = self.scaled(0.5),
            Phase::Expand(reflected) if self.lowest(&reflected) <= self.lowest(&candidates) => self.settle(reflected),
            Phase::Expand(_) => self.settle(candidates),
        }
    }
}

impl Strategy for RankOrder<'_> {
    fn ask(&mut self, context: &mut Context<'_>, most: usize) -> Vec<Proposal> {
        let is_new = |config: &Config| !context.tried.contains(config);
        if let Some((earlier, _)) = self.before_guess.take().filter(|(own, bar)| self.lowest(&own.candidates) < *bar) {
            self.simplex = earlier;
        }
        let Simplex { vertices, candidates, .. } = &self.simplex;
        if !candidates.iter().any(is_new) && candidates.iter().any(|config| !self.costs.contains_key(config)) {
            // A new simplex has no best vertex yet to guess from.
            if vertices.is_empty() {
                return Vec::new();
            }
            self.before_guess = Some((self.simplex.clone(), self.lowest(self.best.as_slice())));
        }
        for _ in 0..MOST_IDLE_STEPS {
            if self.simplex.candidates.iter().any(is_new) {
                break;
            }
            self.advance();
        }
        let mut batch: IndexSet<Config> =
            self.simplex.candidates.iter().filter(|config| is_new(config)).cloned().collect();
        if batch.is_empty() {
            batch.extend(self.random.draw(is_new));
        }
        // Vertices that merged or are known would leave workers idle, so their neighbours join the step.
        let (wanted, own) = (batch.len().next_multiple_of(self.workers).min(most), batch.len());
        let near = self.simplex.candidates.iter().cycle().take(4 * wanted.saturating_sub(own));
        batch.extend(near.filter_map(|vertex| self.space.neighbour(vertex, &mut self.rng)).filter(is_new));
        let mut batch = Vec::from_iter(batch.into_iter().take(wanted));
        self.random.fill(&mut batch, wanted, context.tried);
        self.simplex.candidates.extend(batch.iter().skip(own).cloned());
        batch.into_iter().map(|config| Proposal { config, uniform: false }).collect()
    }

    fn ask_at_least(&mut self, trials: usize) {
        self.workers = trials.max(1);
    }

    fn tell(&mut self, config: &Config, cost: Option<f64>) {
        if cost.is_some_and(|cost| self.best.as_ref().is_none_or(|best| cost < self.cost(best))) {
            self.best = Some(config.clone());
        }
        self.costs.insert(config.clone(), cost.unwrap_or(f64::INFINITY));
    }

    fn may_ask_early(&self) -> bool {
        self.workers > 1
    }
}
