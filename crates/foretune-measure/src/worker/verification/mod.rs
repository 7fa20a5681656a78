//! Judging a candidate's results.
//!
//! `generated` judges the code of an expression, whose arithmetic is known. `handwritten` judges a user's kernel, which is a
//! black box. Its `sums` are judged by running it on other inputs: `rounding` works out how much rounding they may have, and
//! `lost_terms` and `extremes` search them for missing terms.

mod comparison;
mod extremes;
mod generated;
mod handwritten;
mod lost_terms;
mod probe;
mod rounding;
mod sums;
mod window;

use foretune_core::Failure;

pub(super) use self::generated::GeneratedVerifier;
pub(super) use self::handwritten::HandwrittenVerifier;
use super::Plan;
use super::runner::Runner;
use crate::protocol::Candidate;

pub(super) trait Verifier {
    /// Runs the plan once on the problem's operands, with its outputs filled with `poison`, and judges the results.
    fn verify(&mut self, runner: &mut Runner, plan: &dyn Plan, poison: u8) -> Result<(), Failure>;

    /// Makes any further runs that are needed to find a term that is missing from a long sum. It follows [`Self::verify`].
    fn verify_long_sums(&mut self, runner: &mut Runner, plan: &dyn Plan, candidate: &Candidate) -> Result<(), Failure>;

    /// Runs the reference on the other operands that [`Self::verify_long_sums`] will use, so that a reference that cannot
    /// take them is found out before any candidate is blamed.
    fn probe_reference(&mut self, _runner: &mut Runner) -> Result<(), Failure> {
        Ok(())
    }
}
