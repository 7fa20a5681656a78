//! How much rounding the sums of a user's kernel may have.
//!
//! A sum that cancels has a small result and the rounding errors of its large partial sums. The code is a black box, so
//! those are found by running the reference again: scaling some inputs down by a little changes the result by that share
//! of the terms that they take part in.

use foretune_core::Failure;

use super::probe::{Probe, Results};
use crate::worker::Plan;
use crate::worker::runner::Runner;

/// The share by which inputs are scaled down. It keeps them near the given ones, where the kernel is meant to work.
const NUDGE: f64 = 1.0 / 16.0;
/// The roundings of a short sum, in units of the magnitudes that were summed.
const FEW_ROUNDINGS: f64 = 8.0;
/// The first so many quarters of the inputs stand for the partial sums of a loop.
const QUARTERS: [usize; 3] = [1, 2, 3];
/// Half of every so many elements stand for the partial sums of a vector's lanes.
const LANES: [usize; 3] = [2, 4, 16];

/// Estimates for each element of the results.
pub(super) struct Magnitudes {
    /// What the magnitudes of its terms add up to.
    pub summed: Results,
    /// The largest of the partial sums that were seen.
    pub peak: Results,
}

impl Magnitudes {
    /// Leaves other inputs loaded, so it needs a [`Probe::session`].
    pub fn measure(
        probe: &Probe,
        runner: &mut Runner,
        reference: &dyn Plan,
        inputs: &[Vec<u8>],
    ) -> Result<Self, Failure> {
        let mut results_with = |change: &dyn Fn(usize, usize, f64) -> f64| {
            probe.load(runner, &probe.changed(inputs, change))?;
            probe.run(runner, reference)
        };
        let plain = results_with(&|_, _, value| value)?;
        let mut peak = vec![0.0; plain.len()];
        raise(&mut peak, plain.iter().copied());
        let mut include_part = |is_part: &dyn Fn(usize, usize) -> bool| {
            let nudged = results_with(&|input, index, value| {
                if is_part(input, index) { value * (1.0 - NUDGE) } else { value }
            })?;
            raise(&mut peak, plain.iter().zip(nudged).map(|(plain, nudged)| (plain - nudged) / NUDGE));
            Ok::<_, Failure>(())
        };
        for quarters in QUARTERS {
            include_part(&|input, index| 4 * index < quarters * probe.inputs[input].length)?;
        }
        for lanes in LANES {
            include_part(&|_, index| index % lanes < lanes / 2)?;
        }
        // One array may cancel another.
        for chosen in 0..probe.inputs.len() {
            include_part(&|input, _| input == chosen)?;
        }
        let mut summed = peak.clone();
        raise(&mut summed, results_with(&|_, _, value| value.abs())?.into_iter());
        Ok(Self { summed, peak })
    }

    /// The error that rounding may cause in each element.
    ///
    /// Each addition errs by a share of a partial sum, and errors of random sign grow with the root of a sum's length. Where
    /// most terms have one sign, every addition may round the same way. That can hide many terms, so it is allowed for only
    /// `with_bias`.
    pub fn allowances(&self, probe: &Probe, with_bias: bool) -> Results {
        let elements = probe.elements().zip(self.summed.iter().zip(&self.peak));
        let allowances = elements.map(|((output, _), (summed, peak))| {
            let root = output.terms.sqrt();
            let of_terms = FEW_ROUNDINGS * summed * (FEW_ROUNDINGS / root).min(1.0);
            let one_sided_share = if with_bias && *summed > 0.0 { peak / summed } else { 0.0 };
            output.epsilon() * (of_terms + (2.0 * root + one_sided_share * output.terms / 2.0) * peak)
        });
        allowances.collect()
    }
}

/// Raises each bound to the magnitude of its value, where that is finite.
fn raise(bounds: &mut [f64], values: impl Iterator<Item = f64>) {
    for (bound, value) in bounds.iter_mut().zip(values).filter(|(_, value)| value.is_finite()) {
        *bound = bound.max(value.abs());
    }
}
