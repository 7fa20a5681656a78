//! The result of lowering one configuration.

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
}

impl Variant {
    /// The same loops without the need for alignment, or `None` if this variant has no such need.
    pub(crate) fn unaligned_version(&self) -> Option<Self> {
        (self.alignment > 1).then(|| Self { alignment: 1, ..self.clone() })
    }
}
