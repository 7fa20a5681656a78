//! Search strategies, behind one ask/tell trait. The tuning loop, in the `foretune` crate, asks a [`Strategy`] for a
//! batch, builds and measures it, and tells the strategy the results. Strategies see the cost model only as a
//! `Surrogate`.
//!
//! A *cost* is the log of a configuration's time over the control's time, so lower is better. In `tune`, that time
//! includes one call's share of the packing.
//!
//! # Reading guide
//!
//! `strategy` defines the trait, and `kind` lists the strategies that a user can name. The default is Bayesian
//! optimisation:
//!
//! 1. `guided` is the strategy. For each batch it minimises a confidence bound, and then picks by expected improvement.
//! 2. `annealing` does that minimising, with parallel chains of simulated annealing on the surrogate.
//! 3. `dqn` is a deep Q-network that picks each chain's next move.
//! 4. `acquisition` defines the chains' energy, and the expected improvement by which a `batch` is then picked.
//!
//! `descent` and `rank_order` are local searches, and `random` and `exhaustive` are baselines. `mixed` alternates
//! random and guided batches to collect training data. `plateau` is the stopping rule of any search that has no budget.
//!
//! # Adding a strategy
//!
//! Implement [`Strategy`] in a new module, for which `random.rs` is a short example. Then add a variant to
//! [`StrategyKind`], and handle it in that type's three methods. The `--strategy` option
//! and the tests that cover every strategy pick it up from there.

mod acquisition;
mod annealing;
mod batch;
mod chain;
mod descent;
mod dqn;
mod escape;
mod exhaustive;
mod guided;
mod kind;
mod mixed;
mod plateau;
mod random;
mod rank_order;
mod strategy;
#[cfg(test)]
mod tests;

pub use acquisition::energy;
pub use annealing::{Annealer, Visited};
pub use batch::{FirstPick, PickedBatch, growing_batch_size, pick_batch};
pub use dqn::{Agent, LearningOptions};
pub use exhaustive::Exhaustive;
pub use guided::{Guided, best_predicted};
pub use kind::StrategyKind;
pub use mixed::Mixed;
pub use plateau::Plateau;
pub use strategy::{Context, Proposal, Strategy};
