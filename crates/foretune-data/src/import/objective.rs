//! Ranking records by something other than their time, which only a replay does. A dataset holds nothing but times.

use std::collections::HashMap;

use foretune_core::{Outcome, Timing, Trial};

use super::names::{Role, role};
use super::{Reader, TimeUnit};

/// Whether less of an objective is better, or more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Minimize,
    Maximize,
}

/// What a user asks records to be ranked by.
#[derive(Clone, Debug, Default)]
pub struct Goal {
    /// A column or a measurement. By default it is the file's own objective, or else the time.
    pub objective: Option<String>,
    /// By default a throughput is maximised, and an energy is minimised. Any other objective needs a direction.
    pub direction: Option<Direction>,
}

/// What records are ranked by, where that is not their time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Objective {
    pub name: String,
    pub direction: Direction,
}

/// An objective, and its value for each trial that did not fail.
#[derive(Clone, Debug)]
pub struct Ranking {
    pub objective: Objective,
    /// The values, by the trial's id.
    pub values: HashMap<String, f64>,
}

impl Ranking {
    /// Takes the values out of the trials, whose samples they were read as. Each trial gets a cost in place of a time.
    pub(super) fn extract(objective: Objective, trials: &mut [Trial]) -> Self {
        let mut values = HashMap::new();
        for trial in trials {
            if let Outcome::Measured(timing) = &mut trial.outcome {
                values.insert(trial.id.clone(), timing.time_ms());
                *timing = Timing::single(cost(timing.time_ms(), objective.direction), 1.0);
            }
        }
        Self { objective, values }
    }
}

/// A positive number that is less for a better value, since a search works on logarithms. It is proportional to any
/// value that is not tiny, or to its inverse, and it keeps the order of zero and of negative values too.
fn cost(value: f64, direction: Direction) -> f64 {
    const TINY: f64 = 1e-9;
    let positive = TINY * (value / (2.0 * TINY)).asinh().exp();
    if direction == Direction::Minimize { positive } else { positive.recip() }
}

/// Whether a measurement with this name and unit is a run time. The unit may be empty.
pub(super) fn is_run_time(name: &str, unit: &str) -> bool {
    match role(name) {
        _ if role(unit) == Role::Throughput => false,
        Role::Throughput | Role::Cost => false,
        role => role.is_run_time() || unit.parse::<TimeUnit>().is_ok(),
    }
}

impl Reader<'_> {
    /// The objective that the user named, if this is a replay.
    pub fn named_objective(&self) -> Option<&str> {
        self.goal?.objective.as_deref()
    }

    /// Settles whether the records are to hold the values of this objective, in place of times.
    pub fn ranks_by(&mut self, name: &str, unit: &str) -> Result<bool, String> {
        if is_run_time(name, unit) {
            return Ok(false);
        }
        let Some(goal) = self.goal else {
            self.notes.push(format!("its objective is `{name}`, which is no time; only the run times were read"));
            return Ok(false);
        };
        let usual_direction = [unit, name].into_iter().find_map(|text| match role(text) {
            Role::Throughput => Some(Direction::Maximize),
            Role::Cost => Some(Direction::Minimize),
            _ => None,
        });
        let direction = goal.direction.or(usual_direction).ok_or_else(|| {
            format!("the objective `{name}` is no time, and the file does not say which direction is better; give --maximize or --minimize")
        })?;
        self.objective = Some(Objective { name: name.to_owned(), direction });
        Ok(true)
    }
}
