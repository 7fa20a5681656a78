//! Steps from one valid point to another.

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::walk::{Order, Walk};
use super::{Config, Space};
use crate::SeededRng;

const MOVE_ATTEMPTS: usize = 8;
/// The share of an ordered knob's random moves that go to a value next to the present one.
const ADJACENT_SHARE: f64 = 0.3;
/// The most values that repairing one move may try.
const REPAIR_STEPS: u64 = 1000;

/// Gives one parameter another value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub knob: usize,
    /// The position of the new value.
    pub to: u16,
}

impl Space {
    /// The positions that a parameter's own constraints allow, in ascending order.
    pub fn choices(&self, knob: usize) -> &[u16] {
        &self.viable[knob]
    }

    /// The parameters that have an effect at this point, and more than one value.
    pub fn movable(&self, origin: &Config) -> Vec<usize> {
        (0..origin.0.len()).filter(|&knob| self.viable[knob].len() > 1 && self.is_active(knob, &origin.0)).collect()
    }

    /// Draws one of the `movable` knobs, which [`Self::movable`] gives for `origin`, and another value for it. `None`
    /// if there is no such knob.
    pub fn random_move(&self, origin: &Config, movable: &[usize], rng: &mut SeededRng) -> Option<Move> {
        let &knob = movable.choose(rng)?;
        let choices = self.choices(knob);
        let (from, last) = (choices.partition_point(|own| *own < origin.0[knob]), choices.len() - 1);
        let to = match self.parameters[knob].is_ordered() && rng.random_bool(ADJACENT_SHARE) {
            true if from == last || (from > 0 && rng.random()) => from - 1,
            true => from + 1,
            false => (from + rng.random_range(1..=last)) % choices.len(),
        };
        Some(Move { knob, to: choices[to] })
    }

    /// Makes the move, and changes as few other parameters as keep the point valid. Those that gain an effect get
    /// random values. `None` if no valid point is found.
    pub fn moved(&self, origin: &Config, Move { knob, to }: Move, rng: &mut SeededRng) -> Option<Config> {
        let part = self.parts.iter().find(|part| part.contains(&knob))?;
        let mut plain = origin.0.clone();
        plain[knob] = to;
        let needs_no_repair = part.iter().filter(|&&depth| depth >= knob).all(|&depth| {
            self.is_active(depth, &plain) == self.is_active(depth, &origin.0) && self.broken_at(depth, &plain).is_none()
        });
        if needs_no_repair && self.is_active(knob, &plain) && self.is_recorded(&plain) {
            return Some(Config(plain));
        }
        let choices = |depth| -> Order<'_> {
            match depth {
                _ if depth == knob => Box::new([to].into_iter()),
                _ if self.is_active(depth, &origin.0) => self.nearest_first(depth, origin.0[depth]),
                _ => self.shuffled(depth, rng),
            }
        };
        Walk::new(self, part, origin.0.clone(), &[knob], choices, REPAIR_STEPS).next()
    }

    /// The valid point that a random move leads to. `None` if a few attempts find none.
    pub fn neighbour(&self, origin: &Config, rng: &mut SeededRng) -> Option<Config> {
        let movable = self.movable(origin);
        (0..MOVE_ATTEMPTS).find_map(|_| self.moved(origin, self.random_move(origin, &movable, rng)?, rng))
    }

    /// A valid point near `wanted`, which has the position of a value for each parameter. Where those break a
    /// constraint, later parameters give way first.
    pub fn projected(&self, wanted: &[u16]) -> Option<Config> {
        self.complete(&[], |depth| self.nearest_first(depth, wanted[depth]))
    }
}
