//! A whole GPU, as the estimate sees it.

use foretune_core::{CacheMode, DeviceInfo, Hardware};

use super::Architecture;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GpuModel {
    pub architecture: Architecture,
    pub multiprocessors: f64,
    pub clock_mhz: f64,
    /// The rate that a large copy reaches, in GB/s.
    pub bandwidth_gbs: f64,
    pub l2_bytes: f64,
    /// Whether a call finds in the L2 cache what the last call left there.
    pub cache: CacheMode,
}

impl GpuModel {
    /// The model of a CUDA device, if its architecture is known and its description is complete.
    pub fn of(device: &DeviceInfo, cache: CacheMode) -> Option<Self> {
        let Hardware::Gpu(gpu) = device.hardware else { return None };
        Some(Self {
            architecture: Architecture::of_target(&device.isa)?,
            multiprocessors: gpu.multiprocessors? as f64,
            clock_mhz: gpu.clock_mhz? as f64,
            bandwidth_gbs: gpu.bandwidth_gbs?,
            l2_bytes: gpu.l2_bytes? as f64,
            cache,
        })
    }

    pub(super) fn milliseconds(&self, cycles: f64) -> f64 {
        cycles / (1e3 * self.clock_mhz)
    }

    pub(super) fn dram_bytes_per_cycle(&self) -> f64 {
        1e3 * self.bandwidth_gbs / self.clock_mhz
    }
}
