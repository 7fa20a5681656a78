//! What the search knows of the cost model.

use crate::{Config, Outcome};

/// A belief about one configuration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Score {
    /// The natural log of its time over the control's.
    pub mean: f64,
    /// One standard deviation of its speed, as a share of that speed.
    pub spread: f64,
    /// The chance that the trial fails.
    pub failure: f64,
}

/// Stands in for measurements: learns from trials, and scores configurations in batches.
pub trait Surrogate {
    fn observe(&mut self, config: &Config, outcome: &Outcome);

    /// The spreads are those that will be left once the `pending` configurations have been measured.
    fn score_after(&mut self, pending: &[Config], configs: &[Config]) -> Vec<Score>;

    fn score(&mut self, configs: &[Config]) -> Vec<Score> {
        self.score_after(&[], configs)
    }
}
