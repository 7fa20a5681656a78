//! Depth-first walks that prune at the first broken constraint: listing, counting and completing.

use rand::SeedableRng;
use rand::seq::IndexedRandom;

use super::{Config, Count, Space};
use crate::SeededRng;

/// Spaces of up to this many points are counted one by one.
const EXACT_POINTS: u128 = 10_000_000;
/// A larger space is still counted if pruning gets through it in this many steps.
const COUNT_STEPS: u64 = 3_000_000;
const ESTIMATE_PROBES: u32 = 50_000;
/// The most values that completing one configuration may try.
const COMPLETE_STEPS: u64 = 100_000;

struct Walk<'a, Choices> {
    space: &'a Space,
    /// The values to try for an active parameter, in order.
    choices: Choices,
    /// Parameters that must be active.
    required: &'a [usize],
    positions: Vec<u16>,
    untried: Vec<std::vec::IntoIter<u16>>,
    steps_left: u64,
}

impl<'a, Choices: FnMut(usize) -> Vec<u16>> Walk<'a, Choices> {
    fn new(space: &'a Space, required: &'a [usize], choices: Choices, steps_left: u64) -> Self {
        let positions = vec![0; space.parameters.len()];
        let mut walk = Self { space, choices, required, positions, untried: Vec::new(), steps_left };
        walk.descend();
        walk
    }

    fn descend(&mut self) {
        let depth = self.untried.len();
        let choices = if self.space.is_active(depth, &self.positions) {
            (self.choices)(depth)
        } else if self.required.contains(&depth) {
            Vec::new()
        } else {
            vec![self.space.parameters[depth].default as u16]
        };
        self.untried.push(choices.into_iter());
    }
}

impl<Choices: FnMut(usize) -> Vec<u16>> Iterator for Walk<'_, Choices> {
    type Item = Config;

    fn next(&mut self) -> Option<Config> {
        loop {
            let depth = self.untried.len().checked_sub(1)?;
            let Some(position) = self.untried[depth].next() else {
                self.untried.pop();
                continue;
            };
            self.steps_left = self.steps_left.checked_sub(1)?;
            self.positions[depth] = position;
            if self.space.broken_at(depth, &self.positions).is_some() {
                continue;
            }
            if depth + 1 == self.positions.len() {
                return Some(Config(self.positions.clone()));
            }
            self.descend();
        }
    }
}

impl Space {
    /// Every valid configuration, lazily, in a fixed order.
    pub fn iter(&self) -> impl Iterator<Item = Config> + '_ {
        Walk::new(self, &[], |depth| self.all_positions(depth), u64::MAX)
    }

    pub fn count(&self) -> Count {
        let steps = if self.points() <= EXACT_POINTS { u64::MAX } else { COUNT_STEPS };
        let mut walk = Walk::new(self, &[], |depth| self.all_positions(depth), steps);
        let valid = walk.by_ref().count() as u128;
        if walk.untried.is_empty() {
            return Count { valid, exact: true };
        }
        let mut rng = SeededRng::seed_from_u64(0);
        let total: f64 = (0..ESTIMATE_PROBES).map(|_| self.probe(&mut rng)).sum();
        Count { valid: (total / f64::from(ESTIMATE_PROBES)) as u128, exact: false }
    }

    /// Knuth's unbiased estimate of a tree's leaves: the product of the branchings along one random path.
    fn probe(&self, rng: &mut SeededRng) -> f64 {
        let mut positions = vec![0; self.parameters.len()];
        let mut leaves = 1.0;
        for depth in 0..positions.len() {
            let default = self.parameters[depth].default as u16;
            let mut legal = if self.is_active(depth, &positions) { self.all_positions(depth) } else { vec![default] };
            legal.retain(|&position| {
                positions[depth] = position;
                self.broken_at(depth, &positions).is_none()
            });
            let Some(&chosen) = legal.choose(rng) else { return 0.0 };
            positions[depth] = chosen;
            leaves *= legal.len() as f64;
        }
        leaves
    }

    /// The first valid configuration in the order that `choices` gives, with the `required` parameters active.
    pub(super) fn complete(&self, required: &[usize], choices: impl FnMut(usize) -> Vec<u16>) -> Option<Config> {
        Walk::new(self, required, choices, COMPLETE_STEPS).next()
    }
}
