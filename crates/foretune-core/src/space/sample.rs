//! Draws random configurations without listing the space.

use std::collections::BTreeMap;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::backtrack::{Backtracker, ValueOrder};
use super::{Config, Space};
use crate::SeededRng;

/// The limit on the draws of rejection sampling, for each component.
const MAX_REJECTION_DRAWS: usize = 300_000;

/// A randomised search is slow to undo a bad early choice, so it is restarted, up to this many times.
const MAX_RESTARTS: u32 = 240;
/// The limit on the steps of one search doubles after this many restarts.
const RESTARTS_PER_DOUBLING: u32 = 40;
const INITIAL_STEPS: u64 = 500;

impl Space {
    /// Draws a valid configuration uniformly, by rejection sampling. It returns `None` if they are too rare to hit.
    ///
    /// Where the space has [selectors](crate::Parameter::selector), their values are uniform instead, and the other
    /// parameters are uniform given those.
    pub fn sample(&self, rng: &mut SeededRng) -> Option<Config> {
        if let Some(rows) = &self.rows {
            return rows.choose(rng).cloned();
        }
        let mut positions = self.defaults();
        let mut draw = |&index: &usize| {
            let Some(&position) = self.domains[index].choose(rng) else { return false };
            positions[index] = position;
            (usize::from(position) == self.parameters[index].default || self.is_active(index, &positions))
                && self.is_consistent_at(index, &positions)
        };
        let mut draw_each = |sets: &[Vec<usize>]| {
            sets.iter().all(|indices| (0..MAX_REJECTION_DRAWS).any(|_| indices.iter().all(&mut draw)))
        };
        let found = draw_each(&self.groups) || (self.has_selectors() && draw_each(&self.components));
        found.then_some(Config(positions))
    }

    /// Draws one parameter after another, with backtracking. A value that activates few parameters is then as likely as
    /// one that activates many. This also finds valid points where they are too rare for [`Self::sample`].
    pub fn sample_sequentially(&self, rng: &mut SeededRng) -> Option<Config> {
        let mut draw_each = |sets: &[Vec<usize>]| {
            sets.iter().try_fold(Config(self.defaults()), |origin, indices| self.sample_component(indices, origin, rng))
        };
        draw_each(&self.groups).or_else(|| self.has_selectors().then(|| draw_each(&self.components))?)
    }

    /// With selectors, a group may have no valid values for those that were drawn. Whole components are drawn then.
    fn has_selectors(&self) -> bool {
        self.parameters[0].is_selector
    }

    pub(super) fn sample_component(
        &self,
        component: &[usize],
        Config(origin): Config,
        rng: &mut SeededRng,
    ) -> Option<Config> {
        for restart in 0..MAX_RESTARTS {
            let steps = INITIAL_STEPS << (restart / RESTARTS_PER_DOUBLING);
            let mut search =
                Backtracker::new(self, component, origin.clone(), &[], |index| self.shuffled(index, rng), steps);
            let found = search.next();
            if found.is_some() || search.is_exhausted() {
                return found;
            }
        }
        None
    }

    /// A parameter's domain in random order.
    pub(super) fn shuffled(&self, index: usize, rng: &mut SeededRng) -> ValueOrder<'_> {
        // This is a lazy Fisher-Yates shuffle, which stores only the slots that it has swapped.
        let domain = &self.domains[index];
        let mut rng = SeededRng::from_rng(rng);
        let mut swapped = BTreeMap::new();
        Box::new((0..domain.len()).map(move |next| {
            let displaced = swapped.get(&next).copied().unwrap_or(next);
            let drawn = rng.random_range(next..domain.len());
            domain[swapped.insert(drawn, displaced).unwrap_or(drawn)]
        }))
    }
}
