//! Verifying a candidate's results.
//!
//! `generated` verifies the code of an expression, whose arithmetic is known. `handwritten` verifies a hand-written
//! kernel, which is a black box. Both use `comparison` to compare an output with its expected values.
//! `informative` chooses operands on which generated code gives results that can be compared.
//!
//! No fixed tolerance suits a long floating-point sum: rounding may exceed it, and a missing term may stay within it.
//! So `sums` runs a hand-written kernel on modified inputs, through a `probe`. `rounding` estimates the rounding error
//! that its sums may have, and `lost_terms` and `extremes` search them for missing terms.

mod comparison;
mod extremes;
mod generated;
mod handwritten;
mod informative;
mod lost_terms;
mod probe;
mod rounding;
mod sums;
mod window;

use foretune_core::Failure;

pub(super) use self::generated::GeneratedVerifier;
pub(super) use self::handwritten::HandWrittenVerifier;
use super::harness::Harness;
use crate::protocol::CompiledJob;
use crate::runtime::Executable;

/// A holder of one problem's expected results.
pub(super) trait Verifier {
    /// Runs the executable once on the problem's operands, with its outputs filled with `poison`, and checks the
    /// results.
    fn verify(&mut self, harness: &mut Harness, executable: &dyn Executable, poison: u8) -> Result<(), Failure>;

    /// Makes any further runs that are needed to find a term that is missing from a long sum. It must follow a
    /// successful [`Self::verify`].
    fn verify_long_sums(
        &mut self,
        harness: &mut Harness,
        executable: &dyn Executable,
        candidate: &CompiledJob,
    ) -> Result<(), Failure>;

    /// Runs the reference on the modified inputs that [`Self::verify_long_sums`] will use, so that a reference that
    /// fails on them is detected before any candidate is blamed.
    fn probe_reference(&mut self, _harness: &mut Harness) -> Result<(), Failure> {
        Ok(())
    }
}
