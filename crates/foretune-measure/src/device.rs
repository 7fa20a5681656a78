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
        "{name} was not found. Set CUDA_HOME to a CUDA {cuda} toolkit, or run `pip install 'cuda-toolkit[{}]=={cuda}.*'`",
        name.to_lowercase()
    )]
    NoLibrary { name: &'static str, cuda: u32 },
    #[error("{name} ({}) cannot be used: {cause}. Install it again, or set CUDA_HOME to another toolkit", path.display())]
    BrokenLibrary { name: &'static str, path: PathBuf, cause: String },
    #[error(
        "{name} is from CUDA {cuda}, whose code a driver for CUDA {driver} cannot load ({}). Upgrade the driver, set CUDA_HOME to a CUDA {driver} toolkit, or run `pip install 'cuda-toolkit[{}]=={driver}.*'`",
        path.display(),
        name.to_lowercase()
    )]
    LibraryTooNew { name: &'static str, path: PathBuf, cuda: u32, driver: u32 },
    #[error(
        "{name} ({}) does not support sm_{capability}. Set CUDA_HOME to a toolkit that supports this GPU",
        path.display()
    )]
    UnsupportedArchitecture { name: &'static str, path: PathBuf, capability: usize },
    #[error("WGSL has no portable f64")]
    NoDoublePrecision,
    #[error(
        "no Vulkan, Metal or DirectX 12 adapter was found. Install your GPU's Vulkan driver and the loader (libvulkan1); mesa-vulkan-drivers has a software one"
    )]
    NoAdapter,
    #[error("this processor cannot run {0} code, so it cannot be measured here")]
    NoSuchIsa(Isa),
    #[error("there is no {kind}:{index}: this machine has {count}, numbered from 0. `foretune devices` lists them")]
    NoSuchIndex { kind: &'static str, index: usize, count: usize },
}

/// A GPU that [`DeviceChoice::Auto`] did not take.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PassedOver {
    /// What the user may know it by.
    pub gpu: String,
    pub reason: DeviceError,
}

/// The makers of the GPUs on the PCI bus, where a GPU shows even without its driver.
fn gpu_vendors(pci_devices: &Path) -> Vec<&'static str> {
    const DISPLAY_CLASS: &str = "0x03";
    let vendor = |device: fs::DirEntry| {
        let read = |name| fs::read_to_string(device.path().join(name)).ok();
        read("class").filter(|class| class.starts_with(DISPLAY_CLASS))?;
        match read("vendor")?.trim() {
            "0x10de" => Some("NVIDIA"),
            "0x1002" => Some("AMD"),
            "0x8086" => Some("Intel"),
            _ => None,
        }
    };
    fs::read_dir(pci_devices).into_iter().flatten().flatten().filter_map(vendor).collect()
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
            DeviceChoice::Auto => Ok(Self::auto(dtype).0),
        }
    }

    /// The first CUDA device that works, or else a real adapter that can compute in `dtype`, or else the CPU. With it
    /// come the GPUs that would have been preferred. A machine that has none has nothing to explain.
    pub fn auto(dtype: DType) -> (Self, Vec<PassedOver>) {
        let vendors = gpu_vendors(Path::new("/sys/bus/pci/devices"));
        let mut passed_over = Vec::new();
        let mut pass = |gpu, reason| passed_over.push(PassedOver { gpu, reason });
        match cuda::devices() {
            Err(DeviceError::NoDriver) if !vendors.contains(&"NVIDIA") => {}
            Err(reason) => pass("CUDA".to_owned(), reason),
            Ok(found) => {
                for (index, device) in found.into_iter().enumerate() {
                    match device {
                        Ok(device) => return (device, passed_over),
                        Err(reason) => pass(DeviceChoice::Cuda(index).to_string(), reason),
                    }
                }
            }
        }
        match webgpu::devices().into_iter().flatten().find(|adapter| !adapter.is_software()) {
            Some(adapter) if dtype == DType::F32 => return (adapter, passed_over),
            Some(adapter) => pass(adapter.info.name, DeviceError::NoDoublePrecision),
            None => {
                if let Some(vendor) = vendors.iter().find(|vendor| **vendor != "NVIDIA") {
                    pass(format!("the {vendor} GPU"), DeviceError::NoAdapter);
                }
            }
        }
        (Self::cpu(), passed_over)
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
            Body::Sparse(_) => cuda::find_cusparse(&self.info.isa),
            Body::Blas(_) => cuda::find_cublas(&self.info.isa),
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
    /// measures them, and they are stored. Other devices are left as they are, and so is one that another process is
    /// using.
    pub fn calibrate(&mut self, cache_folder: &Path, worker: &Path) -> Result<(), MeasureError> {
        if let Address::Cuda(ordinal) = self.address
            && self.in_farm().is_none()
            && !self.recall_calibration(cache_folder)
        {
            let measured = client::run_errand(worker, &[cuda::CALIBRATE, &ordinal.to_string(), &self.info.isa])?;
            let unreadable = |cause: serde_json::Error| MeasureError::Setup(cause.to_string());
            let measured: Result<Calibration, String> = serde_json::from_slice(&measured).map_err(unreadable)?;
            let Ok(calibration) = measured else { return Ok(()) };
            let text = serde_json::to_vec(&calibration).map_err(unreadable)?;
            let path = self.calibration_file(cache_folder);
            // A file that is cut short does not parse, and is measured again.
            let written = fs::create_dir_all(cache_folder).and_then(|()| fs::write(&path, text));
            written.map_err(|cause| MeasureError::Cache { path, cause })?;
            self.recall_calibration(cache_folder);
        }
        Ok(())
    }

    fn calibration_file(&self, cache_folder: &Path) -> PathBuf {
        cache_folder.join(format!("device-{}.json", self.info.id))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::gpu_vendors;

    #[test]
    fn only_display_controllers_of_gpu_makers_count_as_gpus() {
        let bus = tempfile::tempdir().unwrap();
        // These are a data-centre GPU, a server's management console, and a network card.
        for (class, vendor) in [("0x030200", "0x10de"), ("0x030000", "0x1a03"), ("0x020000", "0x8086")] {
            let device = bus.path().join(vendor);
            fs::create_dir(&device).unwrap();
            fs::write(device.join("class"), format!("{class}\n")).unwrap();
            fs::write(device.join("vendor"), format!("{vendor}\n")).unwrap();
        }
        assert_eq!(gpu_vendors(bus.path()), ["NVIDIA"]);
    }
}
