//! Finds the valid configuration that is nearest to the defaults, or to some settings.
//!
//! The distance is the sum, over the parameters, of how many positions each value lies from its default.

use rand::SeedableRng;

use super::backtrack::MAX_COMPLETION_STEPS;
use super::{Config, Space};
use crate::{SeededRng, Settings, Value};

impl Space {
    /// The default if it is valid, or else the valid point nearest to it. The result does not depend on any seed. It is
    /// `None` if no valid point is found.
    pub fn starting_point(&self) -> Option<Config> {
        let defaults = Config(self.defaults());
        self.components.iter().try_fold(defaults, |config, component| self.nearest_to_defaults(component, config))
    }

    /// A valid configuration that is like these settings, which may come from another space. Earlier parameters keep
    /// their values before later ones do. A whole number that the space lacks becomes the next lower one.
    pub fn nearest_to(&self, settings: &Settings) -> Option<Config> {
        let wanted = |index: usize| {
            let parameter = &self.parameters[index];
            let is_at_most = |value: &Value| match (value, settings.get(&parameter.name)) {
                (Value::Int(count), Some(Value::Int(given))) => count <= given,
                (value, given) => given == Some(value),
            };
            parameter
                .values
                .iter()
                .rposition(is_at_most)
                .map_or(self.default_position(index), |position| position as u16)
        };
        self.complete(&[], |index| self.nearest_first(index, wanted(index)))
    }

    /// Gives one component its nearest valid values. If proving them nearest takes too long, it gives the nearest
    /// found.
    fn nearest_to_defaults(&self, component: &[usize], Config(mut positions): Config) -> Option<Config> {
        // Iterative deepening finds the nearest point quickly if there is one close by.
        let max_distance = component.iter().map(|&index| self.parameters[index].values.len()).sum();
        let mut steps_left = MAX_COMPLETION_STEPS;
        for distance in 0..=max_distance {
            match self.search_within(component, &mut positions, distance, &mut steps_left) {
                Some(true) => return Some(Config(positions)),
                Some(false) => {}
                None => break,
            }
        }
        // Otherwise, branch and bound starts from any valid point and looks for ever nearer ones.
        let mut steps_left = MAX_COMPLETION_STEPS;
        let mut nearest = match self.search_within(component, &mut positions, max_distance, &mut steps_left) {
            Some(found) => found.then(|| Config(positions.clone()))?,
            None => self.sample_component(component, Config(positions.clone()), &mut SeededRng::seed_from_u64(0))?,
        };
        loop {
            let bound = self.distance_from_defaults(component, &nearest).saturating_sub(1);
            if self.search_within(component, &mut positions, bound, &mut steps_left) != Some(true) {
                return Some(nearest);
            }
            nearest = Config(positions.clone());
        }
    }

    fn distance_from_defaults(&self, component: &[usize], config: &Config) -> usize {
        component.iter().map(|&index| usize::from(config.0[index].abs_diff(self.default_position(index)))).sum()
    }

    /// Searches for valid values of the parameters at `indices`, within `distance` of their defaults, and leaves them
    /// in `positions`. It returns whether it found any, or `None` once the steps are used up.
    fn search_within(
        &self,
        indices: &[usize],
        positions: &mut [u16],
        distance: usize,
        steps_left: &mut u64,
    ) -> Option<bool> {
        let Some((&index, later_indices)) = indices.split_first() else { return Some(true) };
        let default = self.default_position(index);
        let is_active = self.is_active(index, positions);
        let choices = self.by_distance(index, default).take_while(|_| is_active).chain((!is_active).then_some(default));
        for position in choices {
            let Some(distance_left) = distance.checked_sub(position.abs_diff(default).into()) else { break };
            *steps_left = steps_left.checked_sub(1)?;
            positions[index] = position;
            if self.is_consistent_at(index, positions)
                && self.search_within(later_indices, positions, distance_left, steps_left)?
            {
                return Some(true);
            }
        }
        Some(false)
    }
}
