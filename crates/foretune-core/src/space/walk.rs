//! Depth-first walks that prune at the first broken constraint: listing and completing.

use rand::SeedableRng;

use super::{Config, Space};
use crate::SeededRng;

/// The most values that completing one part may try.
pub(super) const COMPLETE_STEPS: u64 = 100_000;

/// Positions to try, in order. They are made as needed, so that a parameter with many values costs no more.
pub(super) type Order<'a> = Box<dyn Iterator<Item = u16> + 'a>;

/// Changes only the parameters at `depths`, which are whole parts of the space.
pub(super) struct Walk<'a, Choices> {
    space: &'a Space,
    depths: &'a [usize],
    /// The values to try for an active parameter, in order.
    choices: Choices,
    /// Parameters that must be active.
    required: &'a [usize],
    positions: Vec<u16>,
    untried: Vec<Order<'a>>,
    steps_left: u64,
}

impl<'a, Choices: FnMut(usize) -> Order<'a>> Walk<'a, Choices> {
    pub fn new(
        space: &'a Space,
        depths: &'a [usize],
        origin: Vec<u16>,
        required: &'a [usize],
        choices: Choices,
        steps: u64,
    ) -> Self {
        let mut walk =
            Self { space, depths, choices, required, positions: origin, untried: Vec::new(), steps_left: steps };
        walk.descend();
        walk
    }

    /// Whether it has seen everything, as against having run out of steps.
    pub fn is_finished(&self) -> bool {
        self.untried.is_empty()
    }

    fn descend(&mut self) {
        let depth = self.depths[self.untried.len()];
        let choices = if self.space.is_active(depth, &self.positions) {
            (self.choices)(depth)
        } else {
            let default = self.space.default_position(depth);
            Box::new((!self.required.contains(&depth)).then_some(default).into_iter())
        };
        self.untried.push(choices);
    }
}

impl<'a, Choices: FnMut(usize) -> Order<'a>> Iterator for Walk<'a, Choices> {
    type Item = Config;

    fn next(&mut self) -> Option<Config> {
        loop {
            let level = self.untried.len().checked_sub(1)?;
            self.steps_left = self.steps_left.checked_sub(1)?;
            let Some(position) = self.untried[level].next() else {
                self.untried.pop();
                continue;
            };
            self.positions[self.depths[level]] = position;
            if !self.space.is_legal_at(self.depths[level], &self.positions) {
                continue;
            }
            if level + 1 == self.depths.len() {
                return Some(Config(self.positions.clone()));
            }
            self.descend();
        }
    }
}

impl Space {
    /// Every valid configuration, lazily, in a fixed order.
    pub fn iter(&self) -> impl Iterator<Item = Config> + '_ {
        Walk::new(self, &self.every_depth, self.defaults(), &[], |depth| self.ascending(depth), u64::MAX)
    }

    fn ascending(&self, depth: usize) -> Order<'_> {
        Box::new(self.viable[depth].iter().copied())
    }

    pub(super) fn nearest_first(&self, depth: usize, origin: u16) -> Order<'_> {
        Box::new(self.outward(depth, origin))
    }

    /// Of two positions that are equally far, the lower comes first.
    fn outward(&self, depth: usize, origin: u16) -> impl Iterator<Item = u16> {
        let (below, above) = self.viable[depth].split_at(self.viable[depth].partition_point(|own| *own < origin));
        let (mut below, mut above) = (below.iter().rev().copied().peekable(), above.iter().copied().peekable());
        std::iter::from_fn(move || match (below.peek(), above.peek()) {
            (Some(low), Some(high)) if origin - low > high - origin => above.next(),
            _ => below.next().or_else(|| above.next()),
        })
    }

    /// The first valid configuration in the order that `choices` gives, with the `required` parameters active.
    pub(super) fn complete<'a>(
        &'a self,
        required: &'a [usize],
        mut choices: impl FnMut(usize) -> Order<'a>,
    ) -> Option<Config> {
        let completed = |Config(origin), part: &'a Vec<usize>| {
            Walk::new(self, part, origin, required, &mut choices, COMPLETE_STEPS).next()
        };
        self.parts.iter().try_fold(Config(self.defaults()), completed)
    }

    /// Gives a part the valid values that lie the fewest places from their defaults. Where proving that takes too long, they
    /// are the nearest that were found.
    pub(super) fn nearest_in(&self, part: &[usize], Config(mut positions): Config) -> Option<Config> {
        let furthest = part.iter().map(|&depth| self.parameters[depth].values.len()).sum();
        let mut steps = COMPLETE_STEPS;
        for distance in 0..=furthest {
            match self.within(part, &mut positions, distance, &mut steps) {
                Some(true) => return Some(Config(positions)),
                Some(false) => {}
                None => break,
            }
        }
        // Widening the search found nothing, so start from any valid point and look for ever nearer ones.
        let mut steps = COMPLETE_STEPS;
        let mut nearest = match self.within(part, &mut positions, furthest, &mut steps) {
            Some(found) => found.then(|| Config(positions.clone()))?,
            None => self.scatter_in(part, Config(positions.clone()), &mut SeededRng::seed_from_u64(0))?,
        };
        let distance = |point: &Config| {
            part.iter()
                .map(|&depth| usize::from(point.0[depth]).abs_diff(self.parameters[depth].default))
                .sum::<usize>()
        };
        while self.within(part, &mut positions, distance(&nearest).saturating_sub(1), &mut steps) == Some(true) {
            nearest = Config(positions.clone());
        }
        Some(nearest)
    }

    /// Whether it found valid values within so many places of the defaults. `None` once the steps are used up.
    fn within(&self, part: &[usize], positions: &mut [u16], distance: usize, steps: &mut u64) -> Option<bool> {
        let Some((&depth, rest)) = part.split_first() else { return Some(true) };
        let (default, is_active) = (self.default_position(depth), self.is_active(depth, positions));
        let choices = self.outward(depth, default).take_while(|_| is_active).chain((!is_active).then_some(default));
        for position in choices {
            let Some(left) = distance.checked_sub(position.abs_diff(default).into()) else { break };
            *steps = steps.checked_sub(1)?;
            positions[depth] = position;
            if self.is_legal_at(depth, positions) && self.within(rest, positions, left, steps)? {
                return Some(true);
            }
        }
        Some(false)
    }
}
