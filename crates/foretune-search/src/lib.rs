//! Search strategies. Each proposes a batch and is told the results; one loop elsewhere builds, measures and records.
//!
//! `guided` is the default. It has `chains` walk on the cost model, with moves that `dqn` picks, and measures the points
//! that `promise` rates highest. `plateau` says when any search may stop.

mod chains;
mod descent;
mod dqn;
mod exhaustive;
mod guided;
mod mixed;
mod plateau;
mod promise;
mod random;
mod rank_order;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use foretune_core::{Config, SeededRng, Space, Surrogate};
use rand::SeedableRng;

pub use chains::{Annealer, Found};
pub use dqn::{Agent, Schooling};
pub use exhaustive::Exhaustive;
pub use guided::{Guided, best_predicted};
pub use mixed::Mixed;
pub use plateau::Plateau;
pub use promise::energy;

pub struct Proposal {
    pub config: Config,
    /// It was drawn uniformly from the untried configurations.
    pub uniform: bool,
}

/// What a strategy may look at.
pub struct Context<'a> {
    /// Configurations that must not be proposed.
    pub tried: &'a HashSet<Config>,
    pub model: &'a mut dyn Surrogate,
}

pub trait Strategy {
    /// Up to `most` distinct, untried configurations. Once every result is told, none means that the space is used up.
    fn ask(&mut self, context: &mut Context<'_>, most: usize) -> Vec<Proposal>;

    /// The log of a configuration's time over the control's, or `None` if it failed.
    fn tell(&mut self, _config: &Config, _cost: Option<f64>) {}

    /// From now on a batch should keep so many workers busy. One that [`Self::may_ask_early`] can be asked again instead.
    fn ask_at_least(&mut self, _trials: usize) {}

    /// Whether the next batch may be asked for before the results of the last are told.
    fn may_ask_early(&self) -> bool {
        true
    }

    /// The share by which the last batch's first pick was expected to raise the best speed, where a model tells.
    fn expected_gain(&self) -> Option<f64> {
        None
    }
}

/// How a search chooses the configurations to measure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum StrategyKind {
    /// Annealing on the cost model, with moves that a Q-network picks. Only the most promising points are measured.
    #[default]
    DqnSa,
    /// The same annealing, with random moves.
    Anneal,
    /// Measures a point's neighbours in the model's order, and moves to one that is faster.
    Descent,
    /// Parallel Rank Order, a simplex search that uses no model.
    RankOrder,
    /// Uniform draws, without replacement.
    Random,
    /// Every configuration, in a fixed order.
    Exhaustive,
}

impl StrategyKind {
    /// A new search of this kind over the space. The same seed and results give the same proposals.
    pub fn start(self, space: &Space, seed: u64) -> Box<dyn Strategy + '_> {
        let rng = SeededRng::seed_from_u64(seed);
        match self {
            Self::DqnSa => Box::new(Guided::new(space, Some(Agent::shipped()), rng)),
            Self::Anneal => Box::new(Guided::new(space, None, rng)),
            Self::Descent => Box::new(descent::Descent::new(space, rng)),
            Self::RankOrder => Box::new(rank_order::RankOrder::new(space, rng)),
            Self::Random => Box::new(random::Random::new(space, rng)),
            Self::Exhaustive => Box::new(Exhaustive::new(space.iter())),
        }
    }

    /// Whether it asks a cost model for scores.
    pub fn uses_model(self) -> bool {
        matches!(self, Self::DqnSa | Self::Anneal | Self::Descent)
    }
}

/// For strategies that learn nothing between batches. It only has to keep the compilers busy.
const BLIND_BATCH: usize = 16;
