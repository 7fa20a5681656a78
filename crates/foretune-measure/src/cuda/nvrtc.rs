//! CUDA source to a cubin. This needs no driver and no GPU.

use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};
use foretune_core::{Failure, FailureKind};

fn is_installed() -> bool {
    super::find_library("nvrtc", "nvrtc-builtins", sys::is_culib_present)
}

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
    if !is_installed() {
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

pub(super) struct Compiled {
    /// The mangled name of the entry point, if one was asked for.
    pub symbol: String,
    pub cubin: Vec<u8>,
}

impl Compiled {
    /// The symbol on a line of its own, and then the cubin.
    pub fn to_bytes(&self) -> Vec<u8> {
        [self.symbol.as_bytes(), b"\n", &self.cubin].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
        let symbol = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
        Self { symbol, cubin: parts.next().unwrap_or_default().to_vec() }
    }
}

/// A real architecture, such as `sm_90`, gives machine code, which an older driver of the same major version can load,
/// as it could not newer PTX. `entry` is a kernel's C++ name, which is instantiated if it is a template's.
pub(super) fn compile(
    source: &str,
    architecture: &str,
    entry: Option<&str>,
    flags: &[String],
) -> Result<Compiled, Failure> {
    if !is_installed() {
        return Err(FailureKind::CompileError.because("NVRTC was not found; put libnvrtc's folder on LD_LIBRARY_PATH"));
    }
    let text =
        |text: &str| CString::new(text).map_err(|_| FailureKind::CompileError.because("the source holds a NUL byte"));
    let (source, entry) = (text(source)?, entry.map(text).transpose()?);
    let target = format!("--gpu-architecture={architecture}");
    let options = [&target].into_iter().chain(flags).map(|option| text(option)).collect::<Result<Vec<_>, _>>()?;
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let (mut raw, mut length) = (null_mut(), 0);
    // SAFETY: every string ends in a NUL and outlives its call, and each buffer has the length that NVRTC asked for.
    unsafe {
        check(sys::nvrtcCreateProgram(&mut raw, source.as_ptr(), c"kernel.cu".as_ptr(), 0, null(), null()))?;
        let program = Program(raw);
        entry.iter().try_for_each(|entry| check(sys::nvrtcAddNameExpression(program.0, entry.as_ptr())))?;
        if let Err(failure) = check(sys::nvrtcCompileProgram(program.0, options.len() as i32, options.as_ptr())) {
            check(sys::nvrtcGetProgramLogSize(program.0, &mut length))?;
            let mut log = vec![0u8; length.max(1)];
            check(sys::nvrtcGetProgramLog(program.0, log.as_mut_ptr().cast()))?;
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            return Err(failure.kind.because(format!("{}\n{log}", failure.message)));
        }
        check(sys::nvrtcGetCUBINSize(program.0, &mut length))?;
        let mut cubin = vec![0u8; length];
        check(sys::nvrtcGetCUBIN(program.0, cubin.as_mut_ptr().cast()))?;
        let mut symbol = c"".as_ptr();
        entry.iter().try_for_each(|entry| check(sys::nvrtcGetLoweredName(program.0, entry.as_ptr(), &mut symbol)))?;
        Ok(Compiled { symbol: CStr::from_ptr(symbol).to_string_lossy().into_owned(), cubin })
    }
}
