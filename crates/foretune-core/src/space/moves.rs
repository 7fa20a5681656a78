//! The moves of a local search, each of which leads from one valid configuration to another.

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::backtrack::{Backtracker, ValueOrder};
use super::{Config, Space};
use crate::SeededRng;

/// The limit on the random moves that are tried in looking for a neighbour.
const MAX_MOVE_ATTEMPTS: usize = 8;
/// The probability that a random move of an ordinal parameter is restricted to an adjacent value.
const ADJACENT_PROBABILITY: f64 = 0.3;
/// The limit on the values that are tried in repairing one move.
const MAX_REPAIR_STEPS: u64 = 1000;

/// A change of one parameter's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    /// The index of the parameter.
    pub parameter: usize,
    /// The position of the new value.
    pub position: u16,
}

impl Space {
    /// The positions that a parameter's unary constraints allow, in ascending order.
    pub fn domain(&self, index: usize) -> &[u16] {
        &self.domains[index]
    }

    /// The indices of the parameters that are active at `origin` and have more than one value.
    pub fn movable_parameters(&self, origin: &Config) -> Vec<usize> {
        (0..origin.0.len()).filter(|&index| self.domains[index].len() > 1 && self.is_active(index, &origin.0)).collect()
    }

    /// Draws one of the `movable` parameters, which [`Self::movable_parameters`] gives for `origin`, and another value
    /// for it. It returns `None` if there are none.
    pub fn random_move(&self, origin: &Config, movable: &[usize], rng: &mut SeededRng) -> Option<Move> {
        let &index = movable.choose(rng)?;
        let choices = self.domain(index);
        let from = choices.partition_point(|position| *position < origin.0[index]);
        let last = choices.len() - 1;
        let to = match self.parameters[index].is_ordered() && rng.random_bool(ADJACENT_PROBABILITY) {
            true if from == last || (from > 0 && rng.random()) => from - 1,
            true => from + 1,
            false => (from + rng.random_range(1..=last)) % choices.len(),
        };
        Some(Move { parameter: index, position: choices[to] })
    }

    /// Applies a move, and repairs the result by changing as few other parameters as it can. Parameters that become
    /// active get random values, or their defaults if a selector moved. It returns `None` if it finds no valid
    /// configuration.
    pub fn apply_move(
        &self,
        origin: &Config,
        Move { parameter: moved, position: to }: Move,
        rng: &mut SeededRng,
    ) -> Option<Config> {
        let is_selector = self.parameters[moved].is_selector;
        let component = if is_selector { &self.components } else { &self.groups }
            .iter()
            .find(|component| component.contains(&moved))?;
        let mut unrepaired = origin.0.clone();
        unrepaired[moved] = to;
        let needs_no_repair = component.iter().filter(|&&index| index >= moved).all(|&index| {
            self.is_active(index, &unrepaired) == self.is_active(index, &origin.0)
                && self.violated_at(index, &unrepaired).is_none()
        });
        if needs_no_repair && self.is_active(moved, &unrepaired) && self.is_recorded(&unrepaired) {
            return Some(Config(unrepaired));
        }
        let choices = |index| -> ValueOrder<'_> {
            if index == moved {
                Box::new([to].into_iter())
            } else if is_selector || self.is_active(index, &origin.0) {
                self.nearest_first(index, origin.0[index])
            } else {
                self.shuffled(index, rng)
            }
        };
        Backtracker::new(self, component, origin.0.clone(), &[moved], choices, MAX_REPAIR_STEPS).next()
    }

    /// The result of a random move. It returns `None` if a few attempts find no valid configuration.
    pub fn neighbour(&self, origin: &Config, rng: &mut SeededRng) -> Option<Config> {
        let movable = self.movable_parameters(origin);
        (0..MAX_MOVE_ATTEMPTS).find_map(|_| self.apply_move(origin, self.random_move(origin, &movable, rng)?, rng))
    }

    /// A valid configuration near `target`, which has a position for each parameter. If those violate a constraint,
    /// later parameters are changed first.
    pub fn projected(&self, target: &[u16]) -> Option<Config> {
        self.complete(&[], |index| self.nearest_first(index, target[index]))
    }
}
