//! What is known of a device: enough to derive a space for it, and to describe it to the model.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use crate::{Description, digest};

/// A device that trials are measured on, as the dataset stores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceInfo {
    /// A hash that is equal for devices of one make. A task names its device by it.
    pub id: String,
    pub kind: DeviceKind,
    pub name: String,
    /// What code is compiled for, such as `avx2`, `sm_90` or `vulkan`.
    pub isa: String,
    #[serde(flatten)]
    pub hardware: Hardware,
    /// What an imported table's `device.*` columns say about the device.
    #[serde(default, skip_serializing_if = "Description::is_empty")]
    pub description: Description,
}

impl DeviceInfo {
    /// A device that only another tool has measured. Its name identifies it.
    pub fn imported(name: &str, description: Description) -> Self {
        Self {
            id: digest(["imported", name]),
            kind: DeviceKind::Imported,
            name: name.to_owned(),
            isa: String::new(),
            hardware: Hardware::Unknown {},
            description,
        }
    }
}

/// The runtime that runs a device's kernels. It is stored and shown as its name in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DeviceKind {
    Cpu,
    Cuda,
    Wgpu,
    /// The device's trials come from another tool.
    Imported,
    /// A kind that this version does not know. A later one may have written it to a shared dataset.
    #[serde(untagged)]
    #[strum(default)]
    Other(String),
}

/// A device's vectors, caches and limits. The names of the variants' fields are columns of the dataset.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Hardware {
    Cpu(Processor),
    Gpu(Gpu),
    /// A device that only another tool has measured, so that only its name is known.
    Unknown {},
}

/// A CPU's vector registers and caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Processor {
    pub vector_bytes: usize,
    pub vector_registers: usize,
    pub l1_bytes: usize,
    pub l2_bytes: usize,
    pub l3_bytes: usize,
}

/// The language of a GPU's code: CUDA C++, or WGSL for wgpu.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum GpuLanguage {
    Cuda,
    Wgsl,
}

/// The instructions that code for the CPU may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Isa {
    Sse2,
    Avx2,
    /// All that the host has.
    #[default]
    Native,
}

impl Isa {
    /// The C compiler's `-march` option that selects these instructions.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Sse2 => "-march=x86-64",
            Self::Avx2 => "-march=haswell",
            Self::Native => "-march=native",
        }
    }
}

/// A GPU's limits, which constrain the space, and its properties, which feed the features. A property is absent where
/// the API does not tell.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub language: GpuLanguage,
    pub max_block_threads: usize,
    pub max_shared_bytes: usize,
    /// The shared memory that a block of a CUDA kernel can have if its launch asks for it.
    pub opt_in_shared_bytes: Option<u32>,
    /// CUDA's compute capability, such as 86 for 8.6.
    pub compute_capability: Option<u32>,
    pub max_buffers: usize,
    pub max_buffer_bytes: u64,
    /// The most blocks along a grid's second dimension.
    pub max_grid_y: usize,
    pub warp_threads: usize,
    pub memory_bytes: Option<u64>,
    pub l2_bytes: Option<usize>,
    pub multiprocessors: Option<usize>,
    pub threads_per_multiprocessor: Option<usize>,
    pub blocks_per_multiprocessor: Option<usize>,
    pub registers_per_multiprocessor: Option<usize>,
    pub shared_bytes_per_multiprocessor: Option<usize>,
    pub clock_mhz: Option<usize>,
    /// The measured rate at which a large copy reads and writes, in GB/s.
    pub bandwidth_gbs: Option<f64>,
    /// The measured time of one load that misses the caches.
    pub latency_ns: Option<f64>,
}

impl Gpu {
    /// The limits that every device of this language has, for generating code where there is no device.
    pub fn baseline(language: GpuLanguage) -> Self {
        let is_cuda = language == GpuLanguage::Cuda;
        Self {
            language,
            max_block_threads: if is_cuda { 1024 } else { 256 },
            max_shared_bytes: if is_cuda { 48 << 10 } else { 16 << 10 },
            opt_in_shared_bytes: None,
            compute_capability: None,
            max_buffers: if is_cuda { 256 } else { 8 },
            max_buffer_bytes: if is_cuda { i64::MAX as u64 } else { 128 << 20 },
            max_grid_y: 65_535,
            warp_threads: 32,
            memory_bytes: None,
            l2_bytes: None,
            multiprocessors: None,
            threads_per_multiprocessor: None,
            blocks_per_multiprocessor: None,
            registers_per_multiprocessor: None,
            shared_bytes_per_multiprocessor: None,
            clock_mhz: None,
            bandwidth_gbs: None,
            latency_ns: None,
        }
    }
}

/// One wgpu adapter, in terms that another process, or Burn, can find it again by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AdapterAddress {
    /// `vulkan`, `metal` or `dx12`.
    pub api: String,
    pub class: AdapterClass,
    /// Its index among the API's adapters of its class.
    pub nth: usize,
    pub name: String,
}

/// The type of a wgpu adapter. The variants are in order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AdapterClass {
    Discrete,
    Integrated,
    Virtual,
    Other,
    Software,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_kind_is_stored_as_its_name_even_if_it_is_unknown() {
        let kinds = [
            ("cpu", DeviceKind::Cpu),
            ("cuda", DeviceKind::Cuda),
            ("wgpu", DeviceKind::Wgpu),
            ("imported", DeviceKind::Imported),
            ("opencl", DeviceKind::Other("opencl".to_owned())),
        ];
        for (name, kind) in kinds {
            assert_eq!(kind.to_string(), name);
            assert_eq!(serde_json::to_value(&kind).unwrap(), name);
            assert_eq!(serde_json::from_value::<DeviceKind>(name.into()).unwrap(), kind);
        }
    }
}
