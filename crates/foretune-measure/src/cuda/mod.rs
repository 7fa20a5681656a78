//! NVIDIA GPUs. The driver, NVRTC, cuBLAS and cuSPARSE are loaded when first needed, so the binary starts without them.
//!
//! `toolkit` says where they may be, and `library` picks the copy that suits the driver and the GPU. Only calls that CUDA
//! 12.0 and 13 both have are used unconditionally.

mod calibrate;
mod cublas;
mod cusparse;
mod driver;
mod executor;
mod fenced;
mod headers;
mod library;
mod monitor;
mod nvrtc;
mod toolkit;

use std::ffi::OsString;
use std::path::Path;
use std::{fs, io};

use cudarc::driver::sys::CUdevice_attribute as Attribute;
use foretune_core::{Failure, FailureKind, Gpu, GpuLanguage};

pub(crate) use self::calibrate::Calibration;
pub(crate) use self::cublas::find_cublas;
pub(crate) use self::cusparse::find_cusparse;
pub(crate) use self::executor::CudaExecutor;
use self::headers::Headers;
use self::nvrtc::Nvrtc;
use crate::device::Address;
use crate::{Device, DeviceError};

/// The worker's errands: `compile ARCHITECTURE OUTPUT INPUT [ENTRY FLAG...]`, and `calibrate ORDINAL ARCHITECTURE`.
pub(crate) const COMPILE: &str = "compile";
pub(crate) const CALIBRATE: &str = "calibrate";
const OLDEST_CUDA: u32 = 12;

/// Every lack of memory in the driver, cuSPARSE or cuBLAS comes through here. It is the machine's state, and says
/// nothing about a configuration.
fn out_of_memory(message: String) -> Failure {
    FailureKind::Disturbed.because(format!("the GPU is out of memory: {message}"))
}

fn unusable(reason: DeviceError) -> Failure {
    FailureKind::RuntimeError.because(reason.to_string())
}

/// Each GPU, or why no code can be compiled for it.
pub(crate) fn devices() -> Result<Vec<Result<Device, DeviceError>>, DeviceError> {
    let (version, count) = driver::start()?;
    if version / 1000 < OLDEST_CUDA {
        return Err(DeviceError::OldDriver(version / 1000));
    }
    Ok((0..count).map(|ordinal| describe(ordinal, version)).collect())
}

fn describe(ordinal: usize, driver_version: u32) -> Result<Device, DeviceError> {
    let failed = |failure: Failure| DeviceError::Driver(failure.message);
    let handle = driver::Handle::new(ordinal).map_err(failed)?;
    let get = |attribute| handle.attribute(attribute).map_err(failed);
    let architecture = handle.architecture().map_err(failed)?;
    let nvrtc = Nvrtc::find(&architecture)?.version;
    let gpu = Gpu {
        max_block_threads: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        max_shared_bytes: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?,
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
    let software = format!(
        "CUDA {}.{} driver, NVRTC {}.{}, {}",
        driver_version / 1000,
        driver_version % 1000 / 10,
        nvrtc[0],
        nvrtc[1],
        Headers::find(nvrtc)
    );
    Ok(Device::gpu("cuda", &handle.name().map_err(failed)?, &architecture, gpu, software, Address::Cuda(ordinal)))
}

pub(crate) fn run_errand(arguments: &[OsString]) -> io::Result<()> {
    let failed = |failure: Failure| io::Error::other(failure.message);
    match arguments {
        [errand, architecture, output, input, more @ ..] if errand == COMPILE => {
            let nvrtc = Nvrtc::find(&architecture.to_string_lossy()).map_err(io::Error::other)?;
            let source = fs::read_to_string(input)?;
            let more = Vec::from_iter(more.iter().map(|word| word.to_string_lossy().into_owned()));
            let compiled = match more.split_first() {
                None => nvrtc.compile(&source),
                Some((entry, flags)) => {
                    let standard_headers = Path::new(output).with_extension("include");
                    fs::create_dir_all(&standard_headers)?;
                    headers::write_standard(&standard_headers)?;
                    nvrtc.compile_users(&source, entry, flags, &standard_headers)
                }
            };
            fs::write(output, compiled.map_err(failed)?.to_bytes())
        }
        [errand, ordinal, architecture] if errand == CALIBRATE => {
            let ordinal = ordinal.to_string_lossy().parse().map_err(io::Error::other)?;
            let calibration = calibrate::calibrate(ordinal, &architecture.to_string_lossy()).map_err(failed)?;
            Ok(serde_json::to_writer(io::stdout(), &calibration)?)
        }
        _ => Err(io::Error::other(format!("the worker has no errand {arguments:?}"))),
    }
}
