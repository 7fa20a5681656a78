//! CUDA source to a cubin. This needs no driver and no GPU.

use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};
use foretune_core::{Failure, FailureKind};

fn check(result: nvrtcResult) -> Result<(), Failure> {
    if result == nvrtcResult::NVRTC_SUCCESS {
        return Ok(());
    }
    // SAFETY: it returns a static string for any code.
    Err(FailureKind::CompileError
        .because(unsafe { CStr::from_ptr(sys::nvrtcGetErrorString(result)) }.to_string_lossy()))
}

/// Its major and minor version, and the compute capabilities that it compiles for, as 90 for 9.0.
pub(super) fn version() -> Option<([u32; 2], Vec<usize>)> {
    if !super::find_library("nvrtc", "nvrtc-builtins", sys::is_culib_present) {
        return None;
    }
    let (mut major, mut minor, mut count) = (0, 0, 0);
    // SAFETY: the pointers are to live integers, and the list has room for as many as it was told.
    unsafe {
        check(sys::nvrtcVersion(&mut major, &mut minor)).ok()?;
        check(sys::nvrtcGetNumSupportedArchs(&mut count)).ok()?;
        let mut architectures = vec![0; count as usize];
        check(sys::nvrtcGetSupportedArchs(architectures.as_mut_ptr())).ok()?;
        Some(([major as u32, minor as u32], architectures.into_iter().map(|own| own as usize).collect()))
    }
}

struct Program(nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: it was created here.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

/// A real architecture, such as `sm_90`, is the only option. It gives machine code, which an older driver of the same
/// major version can load, as it could not newer PTX.
pub(super) fn compile(source: &str, architecture: &str) -> Result<Vec<u8>, Failure> {
    if !super::find_library("nvrtc", "nvrtc-builtins", sys::is_culib_present) {
        return Err(FailureKind::CompileError.because("NVRTC was not found; put libnvrtc's folder on LD_LIBRARY_PATH"));
    }
    let text =
        |text: &str| CString::new(text).map_err(|_| FailureKind::CompileError.because("the source holds a NUL byte"));
    let (source, option) = (text(source)?, text(&format!("--gpu-architecture={architecture}"))?);
    let (mut raw, mut length) = (null_mut(), 0);
    // SAFETY: every string ends in a NUL and outlives its call, and each buffer has the length that NVRTC asked for.
    unsafe {
        check(sys::nvrtcCreateProgram(&mut raw, source.as_ptr(), c"kernel.cu".as_ptr(), 0, null(), null()))?;
        let program = Program(raw);
        if let Err(failure) = check(sys::nvrtcCompileProgram(program.0, 1, &option.as_ptr())) {
            check(sys::nvrtcGetProgramLogSize(program.0, &mut length))?;
            let mut log = vec![0u8; length.max(1)];
            check(sys::nvrtcGetProgramLog(program.0, log.as_mut_ptr().cast()))?;
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            return Err(failure.kind.because(format!("{}\n{log}", failure.message)));
        }
        check(sys::nvrtcGetCUBINSize(program.0, &mut length))?;
        let mut cubin = vec![0u8; length];
        check(sys::nvrtcGetCUBIN(program.0, cubin.as_mut_ptr().cast()))?;
        Ok(cubin)
    }
}
