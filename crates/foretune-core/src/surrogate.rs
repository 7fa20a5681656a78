//! What the search knows of the cost model.

use crate::{Config, Outcome};

/// A belief about one configuration. Times are natural logs of the ratio to the control.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Score {
    pub mean: f64,
    /// One standard deviation.
    pub spread: f64,
    /// The chance that the trial fails.
    pub failure: f64,
}

/// Stands in for measurements: learns from trials, and scores configurations in batches.
pub trait Surrogate {
    fn observe(&mut self, config: &Config, outcome: &Outcome);
    fn score(&mut self, configs: &[Config]) -> Vec<Score>;
}
