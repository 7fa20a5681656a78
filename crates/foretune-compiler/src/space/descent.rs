//! Chooses defaults by coordinate descent on an estimate of the time.
//!
//! A program of several nests has too many knobs for a search to mend a poor default in each nest.

use std::ops::Range;

use super::knob::Knobs;
use super::term::Values;

const MAX_SWEEPS: usize = 4;
/// A change must save this share of the time, so that a knob which the estimate hardly sees keeps its plain default.
const MIN_GAIN: f64 = 0.02;

impl Knobs {
    /// Gives better defaults to the estimated knobs among these slots. `time` gets a configuration as a schedule sees
    /// it, which starts from `pinned`.
    pub fn descend(&mut self, slots: Range<usize>, mut pinned: Values, time: impl Fn(&Values) -> f64) {
        let estimated = Vec::from_iter(slots.filter(|slot| self.declared[*slot].is_estimated));
        let rules = Vec::from_iter(self.rules.iter().filter(|rule| rule.condition.holds(&pinned)));
        let time_if_legal = |pinned: &Values| {
            rules.iter().all(|rule| rule.condition.holds(pinned)).then(|| time(&self.neutralised(pinned)))
        };
        let mut best_time = time(&self.neutralised(&pinned));
        for _ in 0..MAX_SWEEPS {
            let time_before = best_time;
            for &slot in &estimated {
                let mut best_number = pinned.0[slot];
                for &number in &self.declared[slot].numbers {
                    pinned.0[slot] = number;
                    if let Some(time) = time_if_legal(&pinned).filter(|time| *time < (1.0 - MIN_GAIN) * best_time) {
                        (best_time, best_number) = (time, number);
                    }
                }
                pinned.0[slot] = best_number;
            }
            if best_time == time_before {
                break;
            }
        }
        for slot in estimated {
            self.declared[slot] = self.declared[slot].clone().default_at_most(pinned.0[slot]);
        }
    }
}
