//! Finding devices, and saying why one cannot be used.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use foretune_core::{AdapterAddress, AdapterClass, Body, DType, DeviceInfo, Gpu, GpuLanguage, Hardware, Isa, digest};
use serde::{Deserialize, Serialize};

use crate::cuda::{self, Calibration};
use crate::farm::Class;
use crate::mkl::find_mkl;
use crate::{Cpu, MeasureError, Toolchain, client, webgpu};

/// A device as a user names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceChoice {
    /// A real GPU if one can be used, and otherwise the CPU.
    #[default]
    Auto,
    Cpu,
    /// The CUDA device of this index.
    Cuda(usize),
    /// All the CUDA devices. [`Self::each`] lists them.
    EveryCuda,
    /// The WebGPU adapter of this index. Real GPUs come first.
    Wgpu(usize),
}

impl DeviceChoice {
    /// The back end, unless that is left open.
    pub fn kind(self) -> Option<&'static str> {
        match self {
            Self::Auto => None,
            Self::Cpu => Some("cpu"),
            Self::Cuda(_) | Self::EveryCuda => Some("cuda"),
            Self::Wgpu(_) => Some("wgpu"),
        }
    }

    /// The single devices that it stands for. Where there are none it gives the first, whose opening says why.
    pub fn each(self) -> Vec<Self> {
        match self {
            Self::EveryCuda => (0..cuda::devices().map_or(1, |found| found.len().max(1))).map(Self::Cuda).collect(),
            one => vec![one],
        }
    }
}

impl FromStr for DeviceChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':').map_or((text, Ok(0)), |(kind, index)| (kind, index.parse())) {
            _ if text == "auto" => Ok(Self::Auto),
            _ if text == "cpu" => Ok(Self::Cpu),
            _ if text == "cuda:all" => Ok(Self::EveryCuda),
            ("cuda", Ok(index)) => Ok(Self::Cuda(index)),
            ("wgpu", Ok(index)) => Ok(Self::Wgpu(index)),
            _ => Err("expected auto, cpu, cuda[:I], cuda:all or wgpu[:I]"),
        }
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
            Self::EveryCuda => f.write_str("cuda:all"),
            Self::Wgpu(index) => write!(f, "wgpu:{index}"),
        }
    }
}

/// Why a device, or a library for it, cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeviceError {
    #[error("no NVIDIA driver was found (libcuda.so.1). Install one, or in a container pass the GPU through")]
    NoDriver,
    #[error("the NVIDIA driver failed: {0}. See whether nvidia-smi works, and what CUDA_VISIBLE_DEVICES is")]
    Driver(String),
    #[error("the NVIDIA driver supports CUDA {0}, and Foretune needs 12 or later. Upgrade the driver")]
    OldDriver(u32),
    #[error(
        "NVRTC was not found (libnvrtc.so.{0}). Install the CUDA {0} toolkit or its NVRTC package, and put its library folder on LD_LIBRARY_PATH"
    )]
    NoNvrtc(u32),
    #[error(
        "NVRTC is from CUDA {nvrtc}, whose code a driver for CUDA {driver} cannot load. Upgrade the driver, or put NVRTC {driver} first on LD_LIBRARY_PATH"
    )]
    NvrtcTooNew { nvrtc: u32, driver: u32 },
    #[error("NVRTC {nvrtc} cannot compile for {architecture}. Install a CUDA toolkit that supports this GPU")]
    UnsupportedArchitecture { nvrtc: String, architecture: String },
    #[error(
        "cuSPARSE was not found (libcusparse.so.12). Install it from the CUDA toolkit, and put its folder on LD_LIBRARY_PATH"
    )]
    NoCusparse,
    #[error(
        "cuBLAS was not found (libcublas.so). Install it from the CUDA toolkit, and put its folder on LD_LIBRARY_PATH"
    )]
    NoCublas,
    #[error(
        "no Vulkan, Metal or DirectX 12 adapter was found. Install your GPU's Vulkan driver and the loader (libvulkan1); mesa-vulkan-drivers has a software one"
    )]
    NoAdapter,
    #[error("this processor cannot run {0} code, so it cannot be measured here")]
    NoSuchIsa(Isa),
    #[error("there is no {kind}:{index}: this machine has {count}, numbered from 0. `foretune devices` lists them")]
    NoSuchIndex { kind: &'static str, index: usize, count: usize },
}

/// How a worker finds the device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Address {
    Host,
    Cuda(usize),
    Wgpu(AdapterAddress),
    /// Code can be generated for it, but not run.
    Absent,
}

/// Where a device's workers are.
#[derive(Clone, Debug, Default)]
pub(crate) enum Reach {
    #[default]
    Here,
    /// It stands for these like devices of this machine.
    Several(Vec<Device>),
    Farm(Arc<Class>),
}

/// Where kernels run: a CPU or a GPU of this machine, several like GPUs, or a class of workers in a farm.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    pub info: DeviceInfo,
    /// The processor that packs the matrix and computes the reference, whatever runs the kernel.
    pub host: Cpu,
    /// The versions of a GPU's driver and compiler.
    pub software: String,
    pub(crate) address: Address,
    #[serde(skip)]
    pub(crate) reach: Reach,
}

impl Device {
    /// The processor that this process runs on.
    pub fn cpu() -> Self {
        Self::of_host(Cpu::detect())
    }

    /// The CPU, standing in for an older one.
    pub fn cpu_limited_to(isa: Isa) -> Result<Self, DeviceError> {
        Cpu::limited_to(isa).map(Self::of_host).ok_or(DeviceError::NoSuchIsa(isa))
    }

    fn of_host(host: Cpu) -> Self {
        Self { info: host.info.clone(), host, software: String::new(), address: Address::Host, reach: Reach::Here }
    }

    /// Stands for any GPU of a language, to generate code with none at hand. `isa` is what CUDA is compiled for.
    pub fn absent(language: GpuLanguage, isa: &str) -> Self {
        let (kind, name) =
            if language == GpuLanguage::Cuda { ("cuda", "any CUDA GPU") } else { ("wgpu", "any WebGPU adapter") };
        Self::gpu(kind, name, isa, Gpu::baseline(language), String::new(), Address::Absent)
    }

    pub(crate) fn gpu(kind: &str, name: &str, isa: &str, gpu: Gpu, software: String, address: Address) -> Self {
        // The slices of a partitioned GPU differ in their multiprocessors.
        let id = digest([kind, name, isa, &format!("{:?}", gpu.multiprocessors)]);
        let info = DeviceInfo {
            id,
            kind: kind.to_owned(),
            name: name.to_owned(),
            isa: isa.to_owned(),
            hardware: Hardware::Gpu(gpu),
        };
        Self { info, host: Cpu::detect(), software, address, reach: Reach::Here }
    }

    /// Opens exactly the device that was named, or says why it cannot. [`DeviceChoice::Auto`] takes only one that can
    /// compute in `dtype`, and [`DeviceChoice::EveryCuda`] gives the first.
    pub fn open(choice: DeviceChoice, dtype: DType) -> Result<Self, DeviceError> {
        fn nth<T>(kind: &'static str, index: usize, mut found: Vec<T>) -> Result<T, DeviceError> {
            let count = found.len();
            (index < count).then(|| found.swap_remove(index)).ok_or(DeviceError::NoSuchIndex { kind, index, count })
        }
        match choice {
            DeviceChoice::Cpu => Ok(Self::cpu()),
            DeviceChoice::Cuda(index) => nth("cuda", index, cuda::devices()?)?,
            DeviceChoice::EveryCuda => nth("cuda", 0, cuda::devices()?)?,
            DeviceChoice::Wgpu(index) => nth("wgpu", index, webgpu::devices()?),
            DeviceChoice::Auto => {
                let adapter = || webgpu::devices().ok()?.into_iter().find(|adapter| !adapter.is_software());
                let gpu = cuda::devices().into_iter().flatten().flatten().next();
                Ok(gpu.or_else(|| (dtype == DType::F32).then(adapter).flatten()).unwrap_or_else(Self::cpu))
            }
        }
    }

    /// Merges like devices: each device that it returns stands for one class, and measures on all its members.
    pub fn crews(mut devices: Vec<Self>) -> Vec<Self> {
        let class = |own: &Self| (own.info.id.clone(), own.software.clone());
        devices.sort_by_key(class);
        let crew = |like: &[Self]| match like {
            [only] => only.clone(),
            _ => Self { reach: Reach::Several(like.to_vec()), ..like[0].clone() },
        };
        devices.chunk_by(|a, b| class(a) == class(b)).map(crew).collect()
    }

    fn in_farm(&self) -> Option<&Class> {
        if let Reach::Farm(class) = &self.reach { Some(class) } else { None }
    }

    /// The id of its class, if it is in a farm.
    pub fn class(&self) -> Option<&str> {
        self.in_farm().map(|class| &*class.id)
    }

    /// The memory that its workers have, if it is in a farm.
    pub fn remote_memory_bytes(&self) -> Option<u64> {
        self.in_farm().map(|class| class.memory_bytes)
    }

    /// Intel's MKL, if it is installed where the workers are.
    pub fn mkl(&self) -> Option<PathBuf> {
        self.in_farm().map_or_else(find_mkl, |class| class.mkl.clone())
    }

    /// Every GPU of this machine, with the choice that names it. A back end that has none gives the reason instead.
    pub fn gpus() -> Vec<(DeviceChoice, Result<Self, DeviceError>)> {
        let cuda = cuda::devices().unwrap_or_else(|reason| vec![Err(reason)]);
        let wgpu =
            webgpu::devices().map_or_else(|reason| vec![Err(reason)], |found| found.into_iter().map(Ok).collect());
        (0..).map(DeviceChoice::Cuda).zip(cuda).chain((0..).map(DeviceChoice::Wgpu).zip(wgpu)).collect()
    }

    /// Its adapter, if it is a WebGPU device.
    pub fn adapter(&self) -> Option<&AdapterAddress> {
        if let Address::Wgpu(adapter) = &self.address { Some(adapter) } else { None }
    }

    /// Whether it is a GPU that is emulated on the CPU, whose times say nothing about real ones.
    pub fn is_software(&self) -> bool {
        self.adapter().is_some_and(|adapter| adapter.class == AdapterClass::Software)
    }

    /// Checks that the vendor's library which this body calls, if any, is installed.
    pub fn ensure_vendor_library(&self, body: &Body) -> Result<(), DeviceError> {
        match body {
            // A worker that lacks it says so when it is called.
            _ if self.in_farm().is_some() => Ok(()),
            Body::Sparse(_) => cuda::find_cusparse(),
            Body::Blas(_) => cuda::find_cublas(),
            Body::C(_) | Body::Launches(_) => Ok(()),
        }
    }

    /// A hash of all the compilers and drivers that a trial's time depends on.
    pub fn toolchain_id(&self, toolchain: &Toolchain) -> String {
        if let Some(class) = self.in_farm() {
            return class.toolchain_id.clone();
        }
        let Toolchain { id, .. } = toolchain.targeting(self.host.isa);
        if self.software.is_empty() { id } else { digest([&id, &self.software]) }
    }

    /// Fills in a CUDA device's bandwidth and latency from the cache, and returns whether they were there.
    pub fn recall_calibration(&mut self, cache_folder: &Path) -> bool {
        let stored =
            fs::read(self.calibration_file(cache_folder)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        if let (Hardware::Gpu(gpu), Some(Calibration { bandwidth_gbs, latency_ns })) = (&mut self.info.hardware, stored)
        {
            (gpu.bandwidth_gbs, gpu.latency_ns) = (Some(bandwidth_gbs), Some(latency_ns));
        }
        stored.is_some()
    }

    /// Fills in a local CUDA device's bandwidth and latency. Unless they are in the cache, the `worker` program
    /// measures them, and they are stored. Other devices are left as they are.
    pub fn calibrate(&mut self, cache_folder: &Path, worker: &Path) -> Result<(), MeasureError> {
        if let Address::Cuda(ordinal) = self.address
            && self.in_farm().is_none()
            && !self.recall_calibration(cache_folder)
        {
            let measured = client::run_errand(worker, &[cuda::CALIBRATE, &ordinal.to_string(), &self.info.isa])?;
            let path = self.calibration_file(cache_folder);
            // A file that is cut short does not parse, and is measured again.
            let written = fs::create_dir_all(cache_folder).and_then(|()| fs::write(&path, measured));
            written.map_err(|cause| MeasureError::Cache { path, cause })?;
            self.recall_calibration(cache_folder);
        }
        Ok(())
    }

    fn calibration_file(&self, cache_folder: &Path) -> PathBuf {
        cache_folder.join(format!("device-{}.json", self.info.id))
    }
}
