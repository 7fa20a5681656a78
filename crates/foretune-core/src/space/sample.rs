//! Random points, and random moves between them. None of this lists the space.

use rand::seq::{IndexedRandom, SliceRandom};

use super::walk::{COMPLETE_STEPS, Walk};
use super::{Config, Space};
use crate::SeededRng;

const UNIFORM_ATTEMPTS: usize = 300_000;
const MOVE_ATTEMPTS: usize = 8;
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

    /// Changes one knob at random, and as few of the others as keep the configuration valid.
    pub fn neighbour(&self, origin: &Config, rng: &mut SeededRng) -> Option<Config> {
        let was_active: Vec<bool> = (0..origin.0.len()).map(|depth| self.is_active(depth, &origin.0)).collect();
        let movable: Vec<usize> =
            (0..origin.0.len()).filter(|&depth| was_active[depth] && self.viable[depth].len() > 1).collect();
        (0..MOVE_ATTEMPTS).find_map(|_| {
            let &moved = movable.choose(rng)?;
            let target = self.shuffled(moved, rng).into_iter().find(|&position| position != origin.0[moved])?;
            let choices = |depth| match depth {
                _ if depth == moved => vec![target],
                _ if was_active[depth] => self.nearest_first(depth, origin.0[depth]),
                _ => self.shuffled(depth, rng),
            };
            let part = self.parts.iter().find(|part| part.contains(&moved))?;
            Walk::new(self, part, origin.0.clone(), &[moved], choices, COMPLETE_STEPS / 20).next()
        })
    }

    fn shuffled(&self, depth: usize, rng: &mut SeededRng) -> Vec<u16> {
        let mut positions = self.viable[depth].clone();
        positions.shuffle(rng);
        positions
    }
}
