//! Search strategies. Each proposes a batch and is told the results; one loop elsewhere builds, measures and records.

mod anneal;
mod exhaustive;
mod mixed;
mod random;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use foretune_core::{Config, SeededRng, Space, Surrogate};
use rand::SeedableRng;

pub use anneal::best_predicted;
pub use exhaustive::Exhaustive;
pub use mixed::Mixed;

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
    /// Up to `most` distinct, untried configurations. None at all means that the space is used up.
    fn ask(&mut self, context: &mut Context<'_>, most: usize) -> Vec<Proposal>;

    /// The log of a configuration's time over the control's, or `None` if it failed.
    fn tell(&mut self, _config: &Config, _cost: Option<f64>) {}

    /// Whether the next batch is the same whatever it is told first, and so may be asked for early.
    fn is_blind(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum StrategyKind {
    #[default]
    Anneal,
    Random,
    Exhaustive,
}

impl StrategyKind {
    pub fn start(self, space: &Space, seed: u64) -> Box<dyn Strategy + '_> {
        let rng = SeededRng::seed_from_u64(seed);
        match self {
            Self::Anneal => Box::new(anneal::Anneal::new(space, rng)),
            Self::Random => Box::new(random::Random::new(space, rng)),
            Self::Exhaustive => Box::new(Exhaustive::new(space.iter())),
        }
    }

    pub fn uses_model(self) -> bool {
        self == Self::Anneal
    }
}

/// For strategies that learn nothing between batches. It only has to keep the compilers busy.
const BLIND_BATCH: usize = 16;
