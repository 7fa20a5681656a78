//! The result of lowering one configuration.

use std::ops::RangeInclusive;

use foretune_core::Settings;

use crate::format::Packing;
use crate::ir::Validated;

/// One configuration's loops, and the packer that prepares their input. It serves every input that the packer accepts.
#[derive(Clone)]
pub struct Variant {
    pub(crate) settings: Settings,
    pub(crate) program: Validated,
    pub(crate) packing: Packing,
    /// Whether offsets have 64 bits. They always do on a CPU.
    pub(crate) wide_offsets: bool,
    /// The alignment, in elements, that the caller's arrays need. It exceeds 1 only for CUDA's vector loads and stores.
    pub(crate) alignment: usize,
    /// The widths of a CPU's vector registers, in bytes, at which an export uses it. `None` means every width.
    pub(crate) vector_bytes: Option<RangeInclusive<usize>>,
    /// Whether it was derived from a tuned variant, for inputs or processors that the tuned one does not suit.
    pub(crate) is_adapted: bool,
}

impl Variant {
    /// The C condition that a build's vectors suit it, unless all do.
    pub(crate) fn build_condition(&self) -> Option<String> {
        self.vector_bytes.as_ref().map(|widths| format!("FT_SUITS_BUILD({}, {})", widths.start(), widths.end()))
    }

    /// The same loops without the need for alignment, or `None` if this variant has no such need.
    pub(crate) fn unaligned_version(&self) -> Option<Self> {
        (self.alignment > 1).then(|| Self { alignment: 1, ..self.clone() })
    }
}
