//! The operands of a built-in kernel that the user has given none. On a GPU they are larger than its L2 cache, since a
//! time measured within that says little about real inputs.

use std::borrow::Cow;

use foretune_core::Hardware;
use foretune_measure::Device;

use crate::{Error, Request};

/// The default graph has 2^13 vertices, and the default tensor this many slices, unless those would fit in the cache.
const MIN_GRAPH_SCALE: u32 = 13;
const MIN_SLICES: usize = 10_000;
/// A row or a slice of either takes at least this many bytes: 12 entries, each with a value and an index.
const MIN_ROW_BYTES: usize = 12 * (size_of::<f32>() + size_of::<u32>());

/// The bytes that default operands must exceed on a device.
pub(super) fn cache_bytes(device: &Device) -> usize {
    match device.info.hardware {
        Hardware::Gpu(gpu) => gpu.l2_bytes.unwrap_or(0),
        Hardware::Cpu(_) | Hardware::Unknown {} => 0,
    }
}

/// The generator of a sparse operand for which neither an input nor a size is given.
pub(super) fn sparse_generator(is_matrix: bool, cache_bytes: usize) -> String {
    let rows = cache_bytes.div_ceil(MIN_ROW_BYTES);
    match is_matrix {
        true => format!("rmat:scale={},degree=16", rows.next_power_of_two().ilog2().max(MIN_GRAPH_SCALE)),
        false if rows <= MIN_SLICES => "tensor".to_owned(),
        false => format!("tensor:rows={rows}"),
    }
}

impl Request {
    /// This request, with a dense built-in kernel's first size doubled until its operands exceed the device's cache. That
    /// size is the first of its first operand, and the work grows only in proportion to it.
    pub(crate) fn with_default_sizes(&self, device: &Device) -> Result<Cow<'_, Self>, Error> {
        let has_shapes = !(self.sizes.is_empty() && self.ranged.is_empty() && self.inputs.is_empty());
        if has_shapes || self.is_handwritten() || cache_bytes(device) == 0 {
            return Ok(Cow::Borrowed(self));
        }
        let named = super::expression::load(&self.kernel)?;
        let (operands, sizes) = (named.kernel.declarations(), named.kernel.planned_sizes(&self.sizes));
        let mut request = Cow::Borrowed(self);
        if !named.built_in || named.kernel.sparse_name().is_some() {
            return Ok(request);
        }
        let grown = &operands[0].sizes[0];
        let bytes = |length: u64| {
            let extent = |size: &String| if size == grown { length } else { sizes.get(size).copied().unwrap_or(1) };
            let elements: u64 = operands.iter().map(|operand| operand.sizes.iter().map(extent).product::<u64>()).sum();
            elements as usize * self.dtype.bytes()
        };
        let mut length = sizes[grown];
        while bytes(length) <= cache_bytes(device) {
            length *= 2;
            request.to_mut().sizes.insert(grown.clone(), length);
        }
        Ok(request)
    }
}
