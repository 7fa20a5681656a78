//! The CUDA runtime. The driver, NVRTC, cuBLAS and cuSPARSE are loaded when first needed, so the binary starts without them.
//!
//! `toolkit` lists the places where they may be installed, and `library` picks the copy that suits the driver and the GPU.
//! `nvrtc` compiles a candidate, and `runtime` runs and times it through `driver`. Only calls that both CUDA 12.0 and
//! CUDA 13 have are used unconditionally.

mod calibrate;
mod compiled;
mod cublas;
mod cusparse;
mod driver;
mod guarded;
mod headers;
mod library;
mod monitor;
mod nvrtc;
mod runtime;
mod toolkit;

use std::ffi::OsString;
use std::path::Path;
use std::{fs, io};

use cudarc::driver::sys::CUdevice_attribute as Attribute;
use foretune_core::{DeviceKind, Failure, Gpu, GpuLanguage};

pub(crate) use self::calibrate::Calibration;
pub(crate) use self::compiled::Compiled;
pub(crate) use self::cublas::find_cublas;
pub(crate) use self::cusparse::find_cusparse;
use self::driver::Driver;
use self::headers::Headers;
use self::nvrtc::Nvrtc;
pub(crate) use self::runtime::CudaRuntime;
use crate::device::Address;
use crate::{Device, DeviceError};

/// The worker's subcommand `compile ARCHITECTURE OUTPUT INPUT [ENTRY FLAG...]`, which runs NVRTC.
pub(crate) const COMPILE: &str = "compile";
/// The worker's subcommand `calibrate ORDINAL ARCHITECTURE`, which prints a [`Calibration`].
pub(crate) const CALIBRATE: &str = "calibrate";
const MIN_CUDA_MAJOR: u32 = 12;

/// Lists each GPU, or the reason why no code can be compiled for it.
pub(crate) fn devices() -> Result<Vec<Result<Device, DeviceError>>, DeviceError> {
    let driver = Driver::init()?;
    if driver.version.major < MIN_CUDA_MAJOR {
        return Err(DeviceError::OldDriver(driver.version.major));
    }
    Ok((0..driver.device_count).map(|ordinal| describe(&driver, ordinal)).collect())
}

/// Names the NVRTC and the headers that code for this architecture is compiled with.
pub(crate) fn describe_compiler(architecture: &str) -> Result<String, DeviceError> {
    let version = Nvrtc::find(architecture)?.version;
    Ok(format!("NVRTC {version}, {}", Headers::find(version)))
}

fn describe(driver: &Driver, ordinal: usize) -> Result<Device, DeviceError> {
    let failed = |failure: Failure| DeviceError::Driver(failure.message);
    let handle = driver.device(ordinal).map_err(failed)?;
    let get = |attribute| handle.attribute(attribute).map_err(failed);
    let architecture = handle.architecture().map_err(failed)?;
    let software = format!("CUDA {} driver, {}", driver.version, describe_compiler(&architecture)?);
    let gpu = Gpu {
        max_block_threads: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        max_shared_bytes: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?,
        opt_in_shared_bytes: Some(get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as u32),
        compute_capability: Some(handle.compute_capability().map_err(failed)?),
        max_grid_y: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
        warp_threads: get(Attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
        memory_bytes: Some(handle.memory_bytes().map_err(failed)? as u64),
        l2_bytes: Some(get(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?),
        multiprocessors: Some(get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?),
        threads_per_multiprocessor: Some(get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?),
        blocks_per_multiprocessor: Some(get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR)?),
        registers_per_multiprocessor: Some(get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR)?),
        shared_bytes_per_multiprocessor: Some(get(
            Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
        )?),
        clock_mhz: get(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)
            .ok()
            .map(|kilohertz| kilohertz / 1000)
            .filter(|mhz| *mhz > 0),
        ..Gpu::baseline(GpuLanguage::Cuda)
    };
    Ok(Device::gpu(
        DeviceKind::Cuda,
        &handle.name().map_err(failed)?,
        &architecture,
        gpu,
        software,
        Address::Cuda(ordinal),
    ))
}

/// Runs one of the worker's CUDA subcommands, [`COMPILE`] or [`CALIBRATE`].
pub(crate) fn run_subcommand(arguments: &[OsString]) -> io::Result<()> {
    let failed = |failure: Failure| io::Error::other(failure.message);
    match arguments {
        [subcommand, architecture, output, input, entry_and_flags @ ..] if subcommand == COMPILE => {
            let nvrtc = Nvrtc::find(&architecture.to_string_lossy()).map_err(io::Error::other)?;
            let source = fs::read_to_string(input)?;
            let entry_and_flags =
                Vec::from_iter(entry_and_flags.iter().map(|word| word.to_string_lossy().into_owned()));
            let compiled = match entry_and_flags.split_first() {
                None => nvrtc.compile(&source),
                Some((entry, flags)) => {
                    let standard_headers = Path::new(output).with_extension("include");
                    fs::create_dir_all(&standard_headers)?;
                    headers::write_standard(&standard_headers)?;
                    nvrtc.compile_handwritten(&source, entry, flags, &standard_headers)
                }
            };
            compiled.map_err(failed)?.write(Path::new(output))
        }
        [subcommand, ordinal, architecture] if subcommand == CALIBRATE => {
            let ordinal = ordinal.to_string_lossy().parse().map_err(io::Error::other)?;
            let calibration = calibrate::calibrate(ordinal, &architecture.to_string_lossy()).map_err(failed)?;
            Ok(serde_json::to_writer(io::stdout(), &calibration)?)
        }
        _ => Err(io::Error::other(format!("the worker has no subcommand {arguments:?}"))),
    }
}
