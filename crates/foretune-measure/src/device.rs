//! The description of a device.
//!
//! A user names one with a `choice`, `discovery` finds it or gives an `error`, and `calibration` measures a CUDA
//! device's memory system. A GPU that is not here is `described`.

mod calibration;
mod choice;
mod described;
mod discovery;
mod error;

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;

use foretune_core::{AdapterAddress, AdapterClass, DeviceInfo, DeviceKind, Gpu, GpuLanguage, Hardware, Isa, digest};
use serde::{Deserialize, Serialize};

pub use self::choice::DeviceChoice;
pub use self::discovery::SkippedGpu;
pub use self::error::DeviceError;
use crate::cpu::Cpu;
use crate::mkl::find_mkl;
use crate::toolchain::Toolchain;

/// The identifier by which a worker opens the device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Address {
    Host,
    /// The CUDA device with this ordinal.
    Cuda(usize),
    Wgpu(AdapterAddress),
    /// Code can be generated for the device, but not run.
    #[serde(rename = "Absent")]
    Generic,
}

/// The location of a device's workers.
#[derive(Clone, Debug, Default)]
pub(crate) enum Location {
    #[default]
    Local,
    /// The device stands for these identical devices of this machine.
    Pool(Vec<Device>),
    Farm(Arc<WorkerClass>),
}

/// A class of interchangeable workers in a farm.
#[derive(Debug)]
pub(crate) struct WorkerClass {
    pub id: String,
    pub toolchain_id: String,
    /// The minimum of the workers' available memory.
    pub memory_bytes: u64,
    /// The path of MKL, if every worker has it at the same path.
    pub mkl: Option<PathBuf>,
    /// The way to the workers. Only the farm reads it, and it is opaque so that devices do not depend on the farm.
    pub route: Box<dyn Any + Send + Sync>,
}

/// A target that kernels run on: a CPU or a GPU of this machine, several identical GPUs, or a class of workers in a
/// farm.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    pub info: DeviceInfo,
    /// The processor that packs the matrix and computes the reference, whatever runs the kernel.
    pub host: Cpu,
    /// The versions of a GPU's driver and compiler.
    pub software: String,
    pub(crate) address: Address,
    #[serde(skip)]
    pub(crate) location: Location,
}

impl Device {
    /// Returns the CPU that this process runs on.
    pub fn cpu() -> Self {
        Self::from_cpu(Cpu::detect())
    }

    /// Returns the CPU with its instruction set limited, so that it stands in for an older one.
    pub fn cpu_limited_to(isa: Isa) -> Result<Self, DeviceError> {
        Cpu::limited_to(isa).map(Self::from_cpu).ok_or(DeviceError::NoSuchIsa(isa))
    }

    fn from_cpu(host: Cpu) -> Self {
        Self {
            info: host.info.clone(),
            host,
            software: String::new(),
            address: Address::Host,
            location: Location::Local,
        }
    }

    /// Returns a generic GPU of a language, for generating code on a machine that has none. `isa` is the architecture
    /// that CUDA is compiled for.
    pub fn generic_gpu(language: GpuLanguage, isa: &str) -> Self {
        let (kind, name) = match language {
            GpuLanguage::Cuda => (DeviceKind::Cuda, "any CUDA GPU"),
            GpuLanguage::Wgsl => (DeviceKind::Wgpu, "any WebGPU adapter"),
        };
        Self::gpu(kind, name, isa, Gpu::baseline(language), String::new(), Address::Generic)
    }

    pub(crate) fn gpu(kind: DeviceKind, name: &str, isa: &str, gpu: Gpu, software: String, address: Address) -> Self {
        // The slices of a partitioned GPU differ in their multiprocessors.
        let id = digest([&kind.to_string(), name, isa, &format!("{:?}", gpu.multiprocessors)]);
        let info = DeviceInfo {
            id,
            kind,
            name: name.to_owned(),
            isa: isa.to_owned(),
            hardware: Hardware::Gpu(gpu),
            description: Default::default(),
        };
        Self { info, host: Cpu::detect(), software, address, location: Location::Local }
    }

    /// Merges identical devices. Each device that it returns stands for one class, and measures on all its members.
    pub fn pools(mut devices: Vec<Self>) -> Vec<Self> {
        let class = |device: &Self| (device.info.id.clone(), device.software.clone());
        devices.sort_by_key(class);
        let merge = |members: &[Self]| match members {
            [only] => only.clone(),
            _ => Self { location: Location::Pool(members.to_vec()), ..members[0].clone() },
        };
        devices.chunk_by(|left, right| class(left) == class(right)).map(merge).collect()
    }

    fn farm_class(&self) -> Option<&WorkerClass> {
        if let Location::Farm(class) = &self.location { Some(class) } else { None }
    }

    /// Returns the id of the device's class, if it is in a farm.
    pub fn class(&self) -> Option<&str> {
        self.farm_class().map(|class| &*class.id)
    }

    /// Returns the memory that each of the device's workers has available, if it is in a farm.
    pub fn remote_memory_bytes(&self) -> Option<u64> {
        self.farm_class().map(|class| class.memory_bytes)
    }

    /// Returns the path of Intel's MKL, if it is installed where the workers are.
    pub fn mkl(&self) -> Option<PathBuf> {
        self.farm_class().map_or_else(find_mkl, |class| class.mkl.clone())
    }

    /// Returns the device's adapter, if it is a WebGPU device.
    pub fn adapter(&self) -> Option<&AdapterAddress> {
        if let Address::Wgpu(adapter) = &self.address { Some(adapter) } else { None }
    }

    /// Returns whether the device is a GPU that is emulated on the CPU, whose times say nothing about real ones.
    pub fn is_software(&self) -> bool {
        self.adapter().is_some_and(|adapter| adapter.class == AdapterClass::Software)
    }

    /// Returns a hash of all the compilers and drivers that a trial's time depends on.
    pub fn toolchain_id(&self, toolchain: &Toolchain) -> String {
        if let Some(class) = self.farm_class() {
            return class.toolchain_id.clone();
        }
        let Toolchain { id, .. } = toolchain.targeting(self.host.isa);
        if self.software.is_empty() { id } else { digest([&id, &self.software]) }
    }
}
