//! The checks of run-time sizes that an export's `prepare` makes, since they could not be made at compile time.

use std::collections::BTreeSet;

use super::Instance;
use crate::compute::{Formula, Operation, TensorKind};

/// The limit on an operand's elements. No memory holds more, and offsets into a smaller array cannot overflow.
const MAX_ELEMENTS: f64 = 1e15;

impl Instance {
    /// Conditions in C on the symbols. They must be tested in order, because earlier ones keep later ones defined.
    pub(crate) fn preconditions(&self) -> Vec<String> {
        let kernel = &self.kernel;
        let mut conditions = Vec::new();
        conditions.extend(self.ranged.keys().map(|size| format!("0 <= {size} && {size} <= INT32_MAX")));

        // Modes of the sparse operand that are declared with one size, as in `A[N, N]`, must have equal extents.
        let sparse_sizes =
            kernel.sparse().into_iter().flat_map(|tensor| &tensor.sizes).map(|size| self.bind(size).in_c());
        let repeated = sparse_sizes.zip(self.sparse_extent_symbols()).filter(|(size, extent)| size != *extent);
        conditions.extend(repeated.map(|(size, extent)| format!("{size} == {extent}")));

        // Every division must be defined. Inner ones are tested first.
        let arrays = || kernel.tensors.iter().filter(|tensor| tensor.kind != TensorKind::Sparse);
        let sizes = Vec::from_iter(arrays().flat_map(|tensor| self.shape(tensor)));
        let subscripts = kernel.accesses().flat_map(|access| &access.subscripts).map(Formula::split_modulus);
        let parts = subscripts.flat_map(|(affine, modulus)| [affine].into_iter().chain(modulus));
        let offsets = parts.filter_map(|part| self.bind(part).offset());
        let named_sizes = self.run_time_sizes().map(|(_, size)| size.clone());
        for formula in sizes.iter().cloned().chain(offsets).chain(named_sizes) {
            for subformula in formula.subformulas().into_iter().rev() {
                if let Formula::Binary(Operation::Divide, dividend, divisor) = subformula {
                    conditions.extend([format!("{} >= 0", dividend.in_c()), format!("{} > 0", divisor.in_c())]);
                }
            }
        }

        let derived_sizes = sizes.iter().filter(|size| matches!(size, Formula::Binary(..)));
        conditions.extend(derived_sizes.map(|size| format!("{} >= 0", size.in_c())));
        if !self.ranged.is_empty() {
            let lengths = arrays().map(|tensor| self.length_in_c(tensor, "1.0"));
            conditions.extend(lengths.map(|length| format!("{length} <= {MAX_ELEMENTS:e}")));
        }

        let mut seen = BTreeSet::new();
        conditions.retain(|condition| seen.insert(condition.clone()));
        conditions
    }
}
