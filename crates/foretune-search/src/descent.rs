//! `descent`: measure a point's neighbours in the model's order, and move at the first that is faster.
//!
//! The method is that of Li, Xu, Mahdipour Saravani and Sadayappan (ICS 2024).

use foretune_core::{Config, Move, Score, SeededRng, Space};
use indexmap::IndexSet;
use rand::SeedableRng;

use crate::promise::energy;
use crate::random::Random;
use crate::{Context, Proposal, Strategy};

const BATCH: usize = 3;
/// Each start measures the best few of so many random points.
const START_TRIALS: usize = 6;
const START_SAMPLES: usize = 256;
/// The most neighbours that are ranked, for each number of knobs away. Where there are more, they are drawn.
const MOST_NEIGHBOURS: usize = 900;
/// A list is given up where the predicted speed falls under this share of the present point's, or after so many batches.
const WORTH_TRYING: f64 = 0.6;
const PATIENCE: usize = 4;
/// Of two neighbours that look alike, the less known goes first.
const OPTIMISM: f64 = 0.5;

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    OneOrTwoKnobs,
    ThreeKnobs,
}

struct Position {
    config: Config,
    cost: f64,
    reach: Reach,
    /// Batches of this reach that found nothing faster.
    batches: usize,
    neighbours: Option<Vec<Config>>,
}

pub(crate) struct Descent<'a> {
    space: &'a Space,
    rng: SeededRng,
    random: Random<'a>,
    /// The fastest since the last start.
    position: Option<Position>,
    /// Trials since the last start.
    told: usize,
    batch: usize,
}

impl<'a> Descent<'a> {
    pub fn new(space: &'a Space, mut rng: SeededRng) -> Self {
        Self {
            space,
            random: Random::new(space, SeededRng::from_rng(&mut rng)),
            rng,
            position: None,
            told: 0,
            batch: BATCH,
        }
    }

    /// The next neighbours of the position, or none once all that are worth it have been tried.
    fn step(&mut self, context: &mut Context<'_>, most: usize) -> Vec<Config> {
        let Some(position) = &mut self.position else { return Vec::new() };
        loop {
            if position.batches < PATIENCE {
                let listed = || neighbours(self.space, &position.config, position.reach, &mut self.rng);
                let candidates = position.neighbours.get_or_insert_with(listed);
                let own = context.model.score(std::slice::from_ref(&position.config))[0];
                let is_worth_it = |score: &Score| (own.mean - score.mean).exp() >= WORTH_TRYING;
                let batch = best_of(candidates, context, most.min(self.batch), is_worth_it);
                if !batch.is_empty() {
                    position.batches += 1;
                    return batch;
                }
            }
            if position.reach == Reach::ThreeKnobs {
                return Vec::new();
            }
            (position.reach, position.batches, position.neighbours) = (Reach::ThreeKnobs, 0, None);
        }
    }

    fn start(&mut self, context: &mut Context<'_>, most: usize) -> Vec<Config> {
        let drawn: IndexSet<Config> =
            (0..START_SAMPLES.max(2 * self.batch)).map_while(|_| self.space.scatter(&mut self.rng)).collect();
        let mut batch = best_of(&Vec::from_iter(drawn), context, most.min(self.batch), |_| true);
        if batch.is_empty() {
            batch.extend(self.random.draw(|config| !context.tried.contains(config)));
        }
        batch
    }
}

fn best_of(all: &[Config], context: &mut Context<'_>, most: usize, keep: impl Fn(&Score) -> bool) -> Vec<Config> {
    let untried: Vec<Config> = all.iter().filter(|config| !context.tried.contains(config)).cloned().collect();
    let scores = context.model.score(&untried);
    let mut ranked: Vec<(Config, Score)> = untried.into_iter().zip(scores).filter(|(_, score)| keep(score)).collect();
    ranked.sort_by(|a, b| energy(&a.1, OPTIMISM).total_cmp(&energy(&b.1, OPTIMISM)));
    ranked.into_iter().take(most).map(|(config, _)| config).collect()
}

fn neighbours(space: &Space, origin: &Config, reach: Reach, rng: &mut SeededRng) -> Vec<Config> {
    let mut found = IndexSet::from([origin.clone()]);
    for steps in if reach == Reach::ThreeKnobs { 3..=3 } else { 1..=2 } {
        let moves: usize = space.movable(origin).into_iter().map(|knob| space.choices(knob).len()).sum();
        if moves.saturating_pow(steps) > MOST_NEIGHBOURS {
            let walked = |_| (0..steps).try_fold(origin.clone(), |here, _| space.neighbour(&here, rng));
            found.extend((0..MOST_NEIGHBOURS).filter_map(walked));
            continue;
        }
        let mut ring = IndexSet::from([origin.clone()]);
        for _ in 0..steps {
            let knobs = ring.iter().flat_map(|from| space.movable(from).into_iter().map(move |knob| (from, knob)));
            let moves =
                knobs.flat_map(|(from, knob)| space.choices(knob).iter().map(move |&to| (from, Move { knob, to })));
            ring = moves.take(MOST_NEIGHBOURS).filter_map(|(from, own)| space.moved(from, own, rng)).collect();
        }
        found.extend(ring);
    }
    found.into_iter().collect()
}

impl Strategy for Descent<'_> {
    fn ask(&mut self, context: &mut Context<'_>, most: usize) -> Vec<Proposal> {
        let has_started = self.told >= START_TRIALS && self.position.is_some();
        let mut batch = if has_started { self.step(context, most) } else { Vec::new() };
        if batch.is_empty() {
            if has_started {
                (self.position, self.told) = (None, 0);
            }
            batch = self.start(context, most);
        }
        // Workers that would be idle take further neighbours, and then any point.
        if self.batch > BATCH {
            let wanted = most.min(self.batch);
            if batch.len() < wanted
                && let Some(Position { neighbours: Some(neighbours), .. }) = &self.position
            {
                let near = Vec::from_iter(neighbours.iter().filter(|own| !batch.contains(own)).cloned());
                if !near.is_empty() {
                    batch.extend(best_of(&near, context, wanted - batch.len(), |_| true));
                }
            }
            self.random.fill(&mut batch, wanted, context.tried);
        }
        batch.into_iter().map(|config| Proposal { config, uniform: false }).collect()
    }

    fn tell(&mut self, config: &Config, cost: Option<f64>) {
        self.told += 1;
        if let Some(cost) = cost.filter(|cost| self.position.as_ref().is_none_or(|own| *cost < own.cost)) {
            let (config, reach) = (config.clone(), Reach::OneOrTwoKnobs);
            self.position = Some(Position { config, cost, reach, batches: 0, neighbours: None });
        }
    }

    fn ask_at_least(&mut self, trials: usize) {
        self.batch = trials.max(BATCH);
    }

    fn may_ask_early(&self) -> bool {
        false
    }
}
