//! What the analysis is given: a launch, and the memory that it runs on.

/// An array in the device's memory.
#[derive(Clone, Copy, Debug)]
pub struct Buffer<'a> {
    pub name: &'a str,
    pub bytes: u64,
    /// The initial contents. Whatever lies beyond them reads as zero, so values that decide no address and no branch
    /// may be left out.
    pub contents: &'a [u8],
}

#[derive(Clone, Copy, Debug)]
pub enum Argument<'a> {
    /// The bits of a scalar.
    Scalar(u64),
    Pointer(Buffer<'a>),
}

/// One launch of a kernel.
#[derive(Clone, Debug)]
pub struct Launch<'a> {
    /// The kernel's name in the PTX, which is mangled unless it has C linkage.
    pub entry: &'a str,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
    pub arguments: &'a [Argument<'a>],
    /// The contents of the `__constant__` variables of these names.
    pub constants: &'a [Buffer<'a>],
}

impl Launch<'_> {
    pub(crate) fn block_threads(&self) -> u64 {
        self.block.iter().map(|extent| u64::from(*extent)).fold(1, u64::saturating_mul)
    }
}
