//! The driver API, with owners for what it hands out.
//!
//! All work goes on one stream of one thread. Nothing is freed on a path that the process's exit does not cover too, since
//! after a sticky fault every call fails and the worker is replaced.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUdevice_attribute, CUdeviceptr, CUevent, CUresult, CUstream};
use foretune_core::{Failure, FailureKind};

use super::library::Target;
use crate::DeviceError;

/// Makes a driver call, and names it in any failure.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        check(stringify!($function), sys::$function($($argument),*))
    };
}

fn check(function: &str, result: CUresult) -> Result<(), Failure> {
    if result == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text: *const c_char = std::ptr::null();
    // SAFETY: the call sets the pointer to a static string, or to NULL for a code that it does not know.
    let meaning = unsafe {
        sys::cuGetErrorString(result, &mut text);
        if text.is_null() { "unknown error".into() } else { CStr::from_ptr(text).to_string_lossy() }
    };
    let message = format!("{function}: {meaning} (CUDA error {})", result as u32);
    Err(match result {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => super::out_of_memory(message),
        _ => FailureKind::RuntimeError.because(message),
    })
}

/// The driver's CUDA version, as 12040 for 12.4, if there is a driver. This does not initialise it.
pub(super) fn version() -> Option<u32> {
    let mut version = 0;
    // SAFETY: loading the driver needs nothing of the caller, and the pointer is to a live integer.
    unsafe { sys::is_culib_present() && call!(cuDriverGetVersion(&mut version)).is_ok() }.then_some(version as u32)
}

/// Loads and initialises the driver. Returns its CUDA version, as 12040 for 12.4, and the number of devices.
pub(super) fn start() -> Result<(u32, usize), DeviceError> {
    // SAFETY: loading the driver needs nothing of the caller.
    if !unsafe { sys::is_culib_present() } {
        return Err(DeviceError::NoDriver);
    }
    let (mut version, mut count) = (0, 0);
    // SAFETY: the flags must be 0, and the pointers are to live integers.
    let started = unsafe {
        call!(cuInit(0))
            .and_then(|()| call!(cuDriverGetVersion(&mut version)))
            .and_then(|()| call!(cuDeviceGetCount(&mut count)))
    };
    started.map_err(|failure| DeviceError::Driver(failure.message))?;
    if count == 0 {
        Err(DeviceError::Driver("it sees no GPU".to_owned()))
    } else {
        Ok((version as u32, count as usize))
    }
}

/// A device of a driver that has started. Asking it about itself makes no context.
pub(super) struct Handle(sys::CUdevice);

impl Handle {
    pub fn new(ordinal: usize) -> Result<Self, Failure> {
        let mut device = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(cuDeviceGet(&mut device, ordinal as i32)) }.map(|()| Self(device))
    }

    /// Starts the driver first.
    pub fn open(ordinal: usize) -> Result<Self, Failure> {
        start().map_err(super::unusable)?;
        Self::new(ordinal)
    }

    /// What NVRTC calls it, such as `sm_90`.
    pub fn architecture(&self) -> Result<String, Failure> {
        let major = self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(format!("sm_{major}{minor}"))
    }

    pub fn attribute(&self, attribute: CUdevice_attribute) -> Result<usize, Failure> {
        let mut value = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, self.0)) }.map(|()| value as usize)
    }

    pub fn memory_bytes(&self) -> Result<usize, Failure> {
        let mut bytes = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(cuDeviceTotalMem_v2(&mut bytes, self.0)) }.map(|()| bytes)
    }

    pub fn name(&self) -> Result<String, Failure> {
        // SAFETY: the length is within the buffer.
        read_text(|buffer, length| unsafe { call!(cuDeviceGetName(buffer, length, self.0)) })
    }

    pub fn pci_bus_id(&self) -> Result<String, Failure> {
        // SAFETY: the length is within the buffer.
        read_text(|buffer, length| unsafe { call!(cuDeviceGetPCIBusId(buffer, length, self.0)) })
    }
}

fn read_text(fill: impl FnOnce(*mut c_char, i32) -> Result<(), Failure>) -> Result<String, Failure> {
    let mut text = [0u8; 256];
    fill(text.as_mut_ptr().cast(), text.len() as i32 - 1)?;
    Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned())
}

type ElapsedTime = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;

/// A stream in the device's primary context, which is current on this thread from here on. It lasts as long as the process.
pub(super) struct Stream {
    pub raw: CUstream,
    pub target: Target,
    events: [CUevent; 2],
    elapsed_time: ElapsedTime,
}

impl Stream {
    pub fn open(device: &Handle) -> Result<Self, Failure> {
        let target = Target::new(&device.architecture()?);
        let mut context = null_mut();
        let mut raw = null_mut();
        let mut events = [null_mut(); 2];
        // SAFETY: each pointer is to a live handle, and the context is current before anything is made in it.
        // Both versions of the elapsed time have this signature. Drivers before 12.8 have only the first.
        unsafe {
            // cuSPARSE uses the runtime API, which works in the primary context.
            call!(cuDevicePrimaryCtxRetain(&mut context, device.0))?;
            call!(cuCtxSetCurrent(context))?;
            call!(cuStreamCreate(&mut raw, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
            events
                .iter_mut()
                .try_for_each(|event| call!(cuEventCreate(event, sys::CUevent_flags::CU_EVENT_DEFAULT as u32)))?;
            let symbol = sys::culib()
                .get::<ElapsedTime>("cuEventElapsedTime_v2")
                .or_else(|_| sys::culib().get("cuEventElapsedTime"));
            let elapsed_time =
                *symbol.map_err(|_| FailureKind::RuntimeError.because("the driver cannot time events"))?;
            Ok(Self { raw, target, events, elapsed_time })
        }
    }

    /// Waits for all queued work. A kernel's fault shows here.
    pub fn finish(&self) -> Result<(), Failure> {
        // SAFETY: the stream is live.
        unsafe { call!(cuStreamSynchronize(self.raw)) }
    }

    /// The milliseconds that the device spends on what `enqueue` queues.
    pub fn time(&self, enqueue: impl FnOnce() -> Result<(), Failure>) -> Result<f64, Failure> {
        let ([start, end], mut milliseconds) = (self.events, 0.0);
        // SAFETY: the stream and the events are live, and both events have completed before they are read.
        unsafe {
            call!(cuEventRecord(start, self.raw))?;
            enqueue()?;
            call!(cuEventRecord(end, self.raw))?;
            self.finish()?;
            check("cuEventElapsedTime", (self.elapsed_time)(&mut milliseconds, start, end))?;
        }
        Ok(milliseconds.into())
    }

    /// Records what `enqueue` queues, without running it.
    pub fn capture(&self, enqueue: impl FnOnce() -> Result<(), Failure>) -> Result<Graph, Failure> {
        let (mut graph, mut executable) = (null_mut(), null_mut());
        // SAFETY: the capture is ended on this thread whatever `enqueue` returns. An executable graph is independent of
        // the one that it was made from.
        unsafe {
            call!(cuStreamBeginCapture_v2(self.raw, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))?;
            let queued = enqueue();
            queued.and(call!(cuStreamEndCapture(self.raw, &mut graph)))?;
            let instantiated = call!(cuGraphInstantiateWithFlags(&mut executable, graph, 0));
            instantiated.and(call!(cuGraphDestroy(graph)))?;
        }
        Ok(Graph(executable))
    }

    /// The graph's kernels and buffers must still be live.
    pub fn replay(&self, graph: &Graph) -> Result<(), Failure> {
        // SAFETY: both handles are live. Stale device pointers can only fault on the device, which is an error here.
        unsafe { call!(cuGraphLaunch(graph.0, self.raw)) }
    }

    /// An argument of fewer than 64 bits lies in the first bytes of its number.
    pub fn launch(&self, kernel: &Kernel, shape: Shape, arguments: &[u64]) -> Result<(), Failure> {
        let Shape { grid: [x, y, z], block: [width, height, depth], shared_bytes } = shape;
        let mut addresses: Vec<*mut c_void> =
            arguments.iter().map(|argument| std::ptr::from_ref(argument).cast_mut().cast()).collect();
        // SAFETY: the driver copies one value for each of the kernel's parameters before it returns, and the job lists
        // them all. A job that lies about that takes down only this worker.
        unsafe {
            call!(cuLaunchKernel(
                kernel.0,
                x,
                y,
                z,
                width,
                height,
                depth,
                shared_bytes,
                self.raw,
                addresses.as_mut_ptr(),
                null_mut()
            ))
        }
    }

    pub fn upload(&self, bytes: &[u8]) -> Result<Memory, Failure> {
        let memory = Memory::new(bytes.len())?;
        self.write(memory.address, bytes).map(|()| memory)
    }

    pub fn write(&self, address: CUdeviceptr, bytes: &[u8]) -> Result<(), Failure> {
        if !bytes.is_empty() {
            // SAFETY: the copy has ended before the host's bytes are given back. A bad address is the driver's error.
            unsafe { call!(cuMemcpyHtoDAsync_v2(address, bytes.as_ptr().cast(), bytes.len(), self.raw)) }?;
        }
        self.finish()
    }

    /// Queues a copy of all of `from`.
    pub fn copy(&self, from: &Memory, to: CUdeviceptr) -> Result<(), Failure> {
        // SAFETY: no host memory is involved. A bad address is the driver's error.
        unsafe { call!(cuMemcpyDtoDAsync_v2(to, from.address, from.bytes, self.raw)) }
    }

    pub fn download(&self, memory: &Memory, offset: usize, into: &mut [u8]) -> Result<(), Failure> {
        assert!(offset + into.len() <= memory.bytes, "a download must lie within its buffer");
        if !into.is_empty() {
            // SAFETY: both sides have so many bytes, and the copy has ended before the host's are given back.
            unsafe {
                call!(cuMemcpyDtoHAsync_v2(
                    into.as_mut_ptr().cast(),
                    memory.address + offset as u64,
                    into.len(),
                    self.raw
                ))
            }?;
        }
        self.finish()
    }

    pub fn fill(&self, memory: &Memory, bytes: std::ops::Range<usize>, value: u8) -> Result<(), Failure> {
        assert!(bytes.end <= memory.bytes, "a fill must lie within its buffer");
        if bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: the range lies within the allocation.
        unsafe { call!(cuMemsetD8Async(memory.address + bytes.start as u64, value, bytes.len(), self.raw)) }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

impl Shape {
    pub fn flat(blocks: u32, threads: u32) -> Self {
        Self { grid: [blocks, 1, 1], block: [threads, 1, 1], shared_bytes: 0 }
    }
}

pub(super) struct Memory {
    pub address: CUdeviceptr,
    pub bytes: usize,
}

impl Memory {
    /// Aligned for any type.
    pub fn new(bytes: usize) -> Result<Self, Failure> {
        let mut address = 0;
        // SAFETY: the pointer is to a live integer. The driver refuses a size of zero.
        let allocated = unsafe { call!(cuMemAlloc_v2(&mut address, bytes.max(1))) };
        allocated
            .map_err(|failure| failure.kind.because(format!("cannot allocate {bytes} bytes: {}", failure.message)))?;
        Ok(Self { address, bytes })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: it was allocated here, and every use of the stream ends by waiting for it.
        unsafe { sys::cuMemFree_v2(self.address) };
    }
}

pub(super) struct Module(sys::CUmodule);

/// Valid while its module is.
pub(super) struct Kernel(sys::CUfunction);

impl Module {
    pub fn load(cubin: &[u8]) -> Result<Self, Failure> {
        let mut module = null_mut();
        // SAFETY: the image is a whole cubin, which gives its own length.
        unsafe { call!(cuModuleLoadData(&mut module, cubin.as_ptr().cast())) }.map(|()| Self(module))
    }

    pub fn kernel(&self, name: &str) -> Result<Kernel, Failure> {
        let (mut function, name) = (null_mut(), CString::new(name).unwrap_or_default());
        // SAFETY: the module is live, and the name ends in a NUL.
        unsafe { call!(cuModuleGetFunction(&mut function, self.0, name.as_ptr())) }.map(|()| Kernel(function))
    }

    /// The address and the bytes of a `__constant__` or `__device__` variable, if there is one of that name.
    pub fn variable(&self, name: &str) -> Result<Option<(CUdeviceptr, usize)>, Failure> {
        let (mut address, mut bytes, name) = (0, 0, CString::new(name).unwrap_or_default());
        // SAFETY: the module is live, the name ends in a NUL, and the pointers are to live integers.
        match unsafe { sys::cuModuleGetGlobal_v2(&mut address, &mut bytes, self.0, name.as_ptr()) } {
            CUresult::CUDA_ERROR_NOT_FOUND => Ok(None),
            result => check("cuModuleGetGlobal", result).map(|()| Some((address, bytes))),
        }
    }
}

impl Kernel {
    /// With its static shared memory, a block gets more than 48 KiB only by asking.
    pub fn allow_shared(&self, bytes: u32) -> Result<(), Failure> {
        let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the kernel's module is live.
        let allowed = unsafe { call!(cuFuncSetAttribute(self.0, attribute, bytes.try_into().unwrap_or(i32::MAX))) };
        allowed.map_err(|failure| {
            let refusal = format!("the GPU cannot give a block {bytes} bytes of dynamic shared memory");
            failure.kind.because(format!("{refusal}: {}", failure.message))
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: it was loaded here, and none of its kernels is still running.
        unsafe { sys::cuModuleUnload(self.0) };
    }
}

pub(super) struct Graph(sys::CUgraphExec);

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it was instantiated here.
        unsafe { sys::cuGraphExecDestroy(self.0) };
    }
}
