//! Compiles CUDA source to PTX and a cubin with NVRTC. This needs no driver and no GPU.

use std::ffi::{CStr, CString, c_char};
use std::path::Path;
use std::ptr::null_mut;

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};
use foretune_core::{Failure, FailureKind};

use super::compiled::Compiled;
use super::driver::Version;
use super::headers::{self, Headers};
use super::library::{Library, LibrarySpec, Status, Target, call, checked};
use crate::DeviceError;

const SPEC: LibrarySpec = LibrarySpec { name: "NVRTC", companion: "nvrtc-builtins", check: check_compatibility };

impl Status for nvrtcResult {
    const SUCCESS: Self = Self::NVRTC_SUCCESS;

    fn description(self, library: &Library) -> Result<*const c_char, Failure> {
        // SAFETY: the function accepts any status.
        unsafe { call!(library, nvrtcGetErrorString(self)) }
    }

    fn into_failure(self, description: &str) -> Failure {
        FailureKind::CompileError.because(description)
    }
}

fn version(library: &Library) -> Result<Version, Failure> {
    let mut major = 0;
    let mut minor = 0;
    // SAFETY: the pointers are to live integers.
    unsafe { checked!(library, nvrtcVersion(&raw mut major, &raw mut minor)) }?;
    Ok(Version { major: major as u32, minor: minor as u32 })
}

/// Lists the compute capabilities that the library compiles for, as 90 for 9.0.
fn capabilities(library: &Library) -> Result<Vec<i32>, Failure> {
    let mut count = 0;
    // SAFETY: the pointer is to a live integer, and the list is as long as NVRTC asked for.
    unsafe {
        checked!(library, nvrtcGetNumSupportedArchs(&raw mut count))?;
        let mut capabilities = vec![0; count as usize];
        checked!(library, nvrtcGetSupportedArchs(capabilities.as_mut_ptr()))?;
        Ok(capabilities)
    }
}

fn check_compatibility(library: &Library, target: Target) -> Result<(), DeviceError> {
    let Version { major, .. } = version(library).map_err(|failure| library.broken(failure))?;
    target.check_driver(library, major)?;
    let capabilities = capabilities(library).map_err(|failure| library.broken(failure))?;
    if capabilities.contains(&(target.capability as i32)) { Ok(()) } else { Err(target.unsupported_by(library)) }
}

struct Program<'a> {
    raw: nvrtcProgram,
    library: &'a Library,
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: this library created it.
        _ = unsafe { call!(self.library, nvrtcDestroyProgram(&raw mut self.raw)) };
    }
}

/// A compiler for one architecture.
pub(super) struct Nvrtc {
    library: Library,
    architecture: String,
    pub version: Version,
}

impl Nvrtc {
    /// A real architecture, such as `sm_90`, gives machine code, which an older driver of the same major version can
    /// load, as it could not newer PTX.
    pub fn find(architecture: &str) -> Result<Self, DeviceError> {
        let library = SPEC.find(Target::new(architecture))?;
        let version = version(&library).map_err(|failure| library.broken(failure))?;
        Ok(Self { library, architecture: architecture.to_owned(), version })
    }

    /// Compiles generated kernels, which include no header and have C linkage.
    pub fn compile(&self, source: &str) -> Result<Compiled, Failure> {
        self.run(source, None, &[])
    }

    /// Compiles a hand-written kernel. `entry` is the kernel's C++ name, which is instantiated if it is a template's. `standard_headers` is a folder
    /// that [`headers::write_standard`] has filled.
    pub fn compile_handwritten(
        &self,
        source: &str,
        entry: &str,
        flags: &[String],
        standard_headers: &Path,
    ) -> Result<Compiled, Failure> {
        let headers = Headers::find(self.version);
        let folders = [standard_headers].into_iter().chain(headers.folders.iter().map(AsRef::as_ref));
        let mut options = flags.to_vec();
        options.extend(folders.map(|folder| format!("-I{}", folder.display())));
        // Without this NVRTC refuses even the declaration of a host function, and `cuda.h` has hundreds.
        if !flags.iter().any(|flag| flag.ends_with("-default-device") || flag.ends_with("-default-execution-space")) {
            options.push("--device-as-default-execution-space".to_owned());
        }
        self.run(source, Some(entry), &options).map_err(|failure| {
            let missing = headers.missing().join(",");
            if missing.is_empty() || !failure.message.contains("cannot open source file") {
                return failure;
            }
            let Version { major, minor } = self.version;
            failure.kind.because(format!(
                "If a header of CUDA's is missing, set CUDA_HOME to a CUDA {major} toolkit, or run \
                 `pip install 'cuda-toolkit[{missing}]=={major}.{minor}.*'`\n{}",
                failure.message
            ))
        })
    }

    fn run(&self, source: &str, entry: Option<&str>, flags: &[String]) -> Result<Compiled, Failure> {
        let library = &self.library;
        let c_string = |text: &str| {
            CString::new(text).map_err(|_| FailureKind::CompileError.because("the source holds a NUL byte"))
        };
        let source = c_string(source)?;
        let entry = entry.map(c_string).transpose()?;
        let cub = c_string(headers::CUB_TEXT)?;
        let header_texts = [cub.as_ptr()];
        let header_names = [headers::CUB_NAME.as_ptr()];
        let target = format!("--gpu-architecture={}", self.architecture);
        // From 12.9 on, NVRTC may answer from a cache of its own, and then ptxas reports nothing.
        let no_cache = ((self.version.major, self.version.minor) >= (12, 9)).then_some("--no-cache");
        let options =
            [&target, "--ptxas-options=-v"].into_iter().chain(no_cache).chain(flags.iter().map(String::as_str));
        let options = options.map(c_string).collect::<Result<Vec<_>, _>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let mut raw = null_mut();
        let mut length = 0;
        // SAFETY: every string ends in a NUL and outlives its call, and each buffer has the length that NVRTC asked for.
        unsafe {
            let name = c"kernel.cu".as_ptr();
            checked!(
                library,
                nvrtcCreateProgram(
                    &raw mut raw,
                    source.as_ptr(),
                    name,
                    1,
                    header_texts.as_ptr(),
                    header_names.as_ptr()
                )
            )?;
            let program = Program { raw, library };
            if let Some(entry) = &entry {
                checked!(library, nvrtcAddNameExpression(program.raw, entry.as_ptr()))?;
            }
            let compiled = checked!(library, nvrtcCompileProgram(program.raw, options.len() as i32, options.as_ptr()));
            checked!(library, nvrtcGetProgramLogSize(program.raw, &raw mut length))?;
            let mut log = vec![0u8; length.max(1)];
            checked!(library, nvrtcGetProgramLog(program.raw, log.as_mut_ptr().cast()))?;
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into_owned();
            compiled.map_err(|failure| failure.kind.because(format!("{}\n{log}", failure.message)))?;
            checked!(library, nvrtcGetPTXSize(program.raw, &raw mut length))?;
            let mut ptx = vec![0u8; length.max(1)];
            checked!(library, nvrtcGetPTX(program.raw, ptx.as_mut_ptr().cast()))?;
            let ptx = CStr::from_bytes_until_nul(&ptx).unwrap_or_default().to_bytes();
            checked!(library, nvrtcGetCUBINSize(program.raw, &raw mut length))?;
            let mut cubin = vec![0u8; length];
            checked!(library, nvrtcGetCUBIN(program.raw, cubin.as_mut_ptr().cast()))?;
            let mut symbol = c"".as_ptr();
            if let Some(entry) = &entry {
                checked!(library, nvrtcGetLoweredName(program.raw, entry.as_ptr(), &raw mut symbol))?;
            }
            Ok(Compiled::new(CStr::from_ptr(symbol).to_string_lossy().into_owned(), log, ptx, cubin))
        }
    }
}
