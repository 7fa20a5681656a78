//! Random points, and random moves between them. None of this lists the space.

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use super::{Config, Space};
use crate::SeededRng;

const UNIFORM_ATTEMPTS: usize = 2_000_000;
const MOVE_ATTEMPTS: usize = 8;

impl Space {
    /// Draws so that every valid configuration is equally likely. `None` means that they are too rare to hit.
    pub fn sample(&self, rng: &mut SeededRng) -> Option<Config> {
        let mut positions = vec![0; self.parameters.len()];
        let found = (0..UNIFORM_ATTEMPTS).any(|_| {
            self.parameters.iter().enumerate().all(|(depth, parameter)| {
                let position = rng.random_range(0..parameter.values.len() as u16);
                positions[depth] = position;
                (usize::from(position) == parameter.default || self.is_active(depth, &positions))
                    && self.broken_at(depth, &positions).is_none()
            })
        });
        found.then_some(Config(positions))
    }

    /// Draws one knob after the other, so that a choice with few knobs under it is as likely as one with many.
    pub fn scatter(&self, rng: &mut SeededRng) -> Option<Config> {
        self.complete(&[], |depth| self.shuffled(depth, rng))
    }

    /// Changes one knob at random, and as few of the others as keep the configuration valid.
    pub fn neighbour(&self, origin: &Config, rng: &mut SeededRng) -> Option<Config> {
        let was_active: Vec<bool> = (0..origin.0.len()).map(|depth| self.is_active(depth, &origin.0)).collect();
        let movable: Vec<usize> =
            (0..origin.0.len()).filter(|&depth| was_active[depth] && self.parameters[depth].values.len() > 1).collect();
        (0..MOVE_ATTEMPTS).find_map(|_| {
            let &moved = movable.choose(rng)?;
            let target = self.shuffled(moved, rng).into_iter().find(|&position| position != origin.0[moved])?;
            self.complete(&[moved], |depth| match depth {
                _ if depth == moved => vec![target],
                _ if was_active[depth] => self.nearest_first(depth, origin.0[depth]),
                _ => self.shuffled(depth, rng),
            })
        })
    }

    fn shuffled(&self, depth: usize, rng: &mut SeededRng) -> Vec<u16> {
        let mut positions = self.all_positions(depth);
        positions.shuffle(rng);
        positions
    }
}
