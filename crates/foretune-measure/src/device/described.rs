//! CUDA GPUs that are not here. Code is generated, compiled and analysed for them, and never run.

use foretune_analysis::{Architecture, GpuModel};
use foretune_core::{CudaGpu, DeviceInfo, DeviceKind, Gpu, GpuLanguage};

use super::{Address, Device, DeviceError, Location};
use crate::cpu::Cpu;

/// A large copy reaches about this share of the peak bandwidth that the maker states.
const ACHIEVABLE_BANDWIDTH: f64 = 0.88;

impl Device {
    /// The GPU of a description, as its driver would report it.
    pub fn described_gpu(described: &CudaGpu) -> Result<Self, DeviceError> {
        let capability = described.capability();
        let architecture = Architecture::of_capability(capability)
            .ok_or_else(|| DeviceError::UnknownArchitecture { name: described.name.clone(), capability })?;
        let gpu = Gpu {
            opt_in_shared_bytes: Some((architecture.block_shared_kib << 10) as u32),
            compute_capability: Some(capability),
            l2_bytes: Some((described.l2_mib * f64::from(1 << 20)) as usize),
            multiprocessors: Some(described.multiprocessors as usize),
            threads_per_multiprocessor: Some(32 * architecture.max_warps as usize),
            blocks_per_multiprocessor: Some(architecture.max_blocks as usize),
            registers_per_multiprocessor: Some(Architecture::REGISTERS as usize),
            shared_bytes_per_multiprocessor: Some((architecture.shared_kib << 10) as usize),
            clock_mhz: Some(described.clock_mhz as usize),
            bandwidth_gbs: Some(ACHIEVABLE_BANDWIDTH * described.bandwidth_gbs),
            ..Gpu::baseline(GpuLanguage::Cuda)
        };
        let target = format!("sm_{capability}");
        Ok(Self::gpu(DeviceKind::Cuda, &described.name, &target, gpu, String::new(), Address::Generic))
    }

    /// Whether this is a CUDA GPU that has been calibrated, so that all is known that an estimate of compiled code needs.
    pub fn is_calibrated_cuda_gpu(&self) -> bool {
        GpuModel::of(&self.info, Default::default()).is_some()
    }

    /// The device that a dataset's trials were measured on.
    pub fn recorded(info: DeviceInfo) -> Self {
        Self {
            info,
            host: Cpu::detect(),
            software: String::new(),
            address: Address::Generic,
            location: Location::Local,
        }
    }
}
