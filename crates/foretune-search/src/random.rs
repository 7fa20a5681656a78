//! Uniform sampling without replacement.

use std::collections::HashSet;

use foretune_core::{Config, SeededRng, Space};
use rand::seq::IteratorRandom;

use crate::{BLIND_BATCH, Context, Proposal, Strategy};

/// This many repeats in a row show that nearly all of the space has been tried, so it is small enough to walk.
const REPEATS_WHEN_USED_UP: usize = 64;
/// The most untried points that such a walk chooses among.
const MOST_WALKED: usize = 10_000;

pub(crate) struct Random<'a> {
    space: &'a Space,
    rng: SeededRng,
    /// False once valid points have proved too rare to draw uniformly.
    is_uniform: bool,
}

impl<'a> Random<'a> {
    pub fn new(space: &'a Space, rng: SeededRng) -> Self {
        Self { space, rng, is_uniform: true }
    }

    pub fn draw(&mut self, is_new: impl Fn(&Config) -> bool) -> Option<Config> {
        let mut one = || {
            let uniform = self.is_uniform.then(|| self.space.sample(&mut self.rng)).flatten();
            self.is_uniform = uniform.is_some();
            uniform.or_else(|| self.space.scatter(&mut self.rng))
        };
        let sampled = (0..REPEATS_WHEN_USED_UP).map_while(|_| one()).find(&is_new);
        sampled.or_else(|| self.space.iter().filter(is_new).take(MOST_WALKED).choose(&mut self.rng))
    }

    /// Adds untried points until the batch has `size`, or none is left.
    pub fn fill(&mut self, batch: &mut Vec<Config>, size: usize, tried: &HashSet<Config>) {
        while batch.len() < size
            && let Some(config) = self.draw(|config| !tried.contains(config) && !batch.contains(config))
        {
            batch.push(config);
        }
    }
}

impl Strategy for Random<'_> {
    fn ask(&mut self, context: &mut Context<'_>, most: usize) -> Vec<Proposal> {
        let mut batch: Vec<Proposal> = Vec::new();
        while batch.len() < most.min(BLIND_BATCH) {
            let is_new =
                |config: &Config| !context.tried.contains(config) && batch.iter().all(|own| own.config != *config);
            let Some(config) = self.draw(is_new) else { break };
            batch.push(Proposal { config, uniform: self.is_uniform });
        }
        batch
    }
}
