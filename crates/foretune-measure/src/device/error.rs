//! The reasons that a device cannot be used.

use std::path::PathBuf;

use foretune_core::Isa;

/// The reason that a device, or a library for it, cannot be used.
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
    #[error(
        "{name} has compute capability {}.{}, and the code analysis knows 6.0 (Pascal) to 12.x (Blackwell)",
        capability / 10,
        capability % 10
    )]
    UnknownArchitecture { name: String, capability: u32 },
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
