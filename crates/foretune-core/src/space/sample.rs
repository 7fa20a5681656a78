//! Random points. None of this lists the space.

use std::collections::BTreeMap;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::walk::{Order, Walk};
use super::{Config, Space};
use crate::SeededRng;

const UNIFORM_ATTEMPTS: usize = 300_000;

/// A random walk that has gone wrong early cannot recover, so it starts again, with twice the steps every so often.
const RESTARTS: u32 = 240;
const RESTARTS_TO_DOUBLE: u32 = 40;
const FIRST_STEPS: u64 = 500;

impl Space {
    /// Draws so that every valid configuration is equally likely. `None` means that they are too rare to hit.
    pub fn sample(&self, rng: &mut SeededRng) -> Option<Config> {
        if let Some(rows) = &self.rows {
            return rows.choose(rng).cloned();
        }
        let mut positions = self.defaults();
        let mut draw = |&depth: &usize| {
            let Some(&position) = self.viable[depth].choose(rng) else { return false };
            positions[depth] = position;
            (usize::from(position) == self.parameters[depth].default || self.is_active(depth, &positions))
                && self.is_legal_at(depth, &positions)
        };
        let found = self.parts.iter().all(|part| (0..UNIFORM_ATTEMPTS).any(|_| part.iter().all(&mut draw)));
        found.then_some(Config(positions))
    }

    /// Draws one knob after the other, so that a choice with few knobs under it is as likely as one with many. It also
    /// finds points where they are too rare for [`Self::sample`].
    pub fn scatter(&self, rng: &mut SeededRng) -> Option<Config> {
        self.parts.iter().try_fold(Config(self.defaults()), |origin, part| self.scatter_in(part, origin, rng))
    }

    pub(super) fn scatter_in(&self, part: &[usize], Config(origin): Config, rng: &mut SeededRng) -> Option<Config> {
        for restart in 0..RESTARTS {
            let steps = FIRST_STEPS << (restart / RESTARTS_TO_DOUBLE);
            let mut walk = Walk::new(self, part, origin.clone(), &[], |depth| self.shuffled(depth, rng), steps);
            let found = walk.next();
            if found.is_some() || walk.is_finished() {
                return found;
            }
        }
        None
    }

    pub(super) fn shuffled(&self, depth: usize, rng: &mut SeededRng) -> Order<'_> {
        // Fisher and Yates's shuffle, one draw at a time. Only the places that it has disturbed are kept.
        let (viable, mut rng, mut swapped) = (&self.viable[depth], SeededRng::from_rng(rng), BTreeMap::new());
        Box::new((0..viable.len()).map(move |next| {
            let displaced = swapped.get(&next).copied().unwrap_or(next);
            let drawn = rng.random_range(next..viable.len());
            viable[swapped.insert(drawn, displaced).unwrap_or(drawn)]
        }))
    }
}
