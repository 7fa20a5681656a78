//! The part of a launch's traffic that misses the L2 cache.

use foretune_core::CacheMode;

use super::GpuModel;
use crate::{Analysis, ArrayTraffic};

/// Arrays that together fill less than this share of the L2 cache stay in it from one call to the next.
const RESIDENT_SHARE: f64 = 0.5;
/// Blocks that sweep a large array side by side share what they fetch. Its refetches fall with this power of their
/// number, which is 0.5 for the tiles of a matrix product and 1 if all read the same.
const SHARING_POWER: f64 = 0.75;

/// The shares of the traffic behind the L1 caches that go on to DRAM.
#[derive(Clone, Copy, Debug)]
pub(super) struct DramShares {
    pub of_loads: f64,
    pub of_all: f64,
    /// The bytes that no order of the blocks could keep from DRAM.
    pub unavoidable_bytes: f64,
}

impl DramShares {
    pub fn new(analysis: &Analysis, gpu: &GpuModel, concurrent_blocks: f64) -> Self {
        let sum = |bytes_of: &dyn Fn(&ArrayTraffic) -> f64| analysis.traffic.iter().map(bytes_of).sum::<f64>();
        let footprint = sum(&|array| array.array_bytes.min(array.loaded_bytes + array.stored_bytes));
        let cold_share = match gpu.cache {
            CacheMode::Warm => ((footprint / gpu.l2_bytes - RESIDENT_SHARE) / (1.0 - RESIDENT_SHARE)).clamp(0.0, 1.0),
            CacheMode::Cold => 1.0,
        };
        let fetched = sum(&|array| {
            let first_loads = array.loaded_bytes.min(array.array_bytes);
            // A block whose accesses lie close together finds them in the cache when another block has made them.
            let evicted_share = (1.0 - gpu.l2_bytes / array.block_span_bytes).max(0.0);
            let sharers = if array.is_gathered { 1.0 } else { concurrent_blocks.powf(SHARING_POWER) };
            cold_share * first_loads + (array.loaded_bytes - first_loads) * evicted_share / sharers
        });
        let written = cold_share * sum(&|array| array.stored_bytes.min(array.array_bytes));
        let loaded = sum(&|array| array.loaded_bytes);
        Self {
            of_loads: fetched / loaded.max(1.0),
            of_all: (fetched + written) / (loaded + sum(&|array| array.stored_bytes)).max(1.0),
            unavoidable_bytes: (footprint - gpu.l2_bytes).max(0.0),
        }
    }
}
