//! Safe handles over cudarc's wrappers of the driver API.
//!
//! cudarc's own safe layer is not used: it records events around launches, which would be timed, and it reads events with a
//! call that drivers before 12.8 lack. All work goes on one stream of one thread. After a sticky fault every call fails and
//! the worker is replaced, so errors from freeing a resource are ignored.

use std::ffi::{CStr, CString, c_void};
use std::ops::Range;

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUdeviceptr, CUevent, CUresult, CUstream};
use foretune_core::{Failure, FailureKind};

use crate::DeviceError;

/// The driver encodes CUDA 12.4 as 12040.
const VERSION_MAJOR_UNIT: u32 = 1000;
const VERSION_MINOR_UNIT: u32 = 10;

/// Reports a lack of device memory. That is the machine's state, and says nothing about a configuration.
pub(super) fn out_of_memory(message: String) -> Failure {
    FailureKind::Disturbed.because(format!("the GPU is out of memory: {message}"))
}

/// Reports that the driver or a library, which the parent process found usable, fails in the worker.
pub(super) fn unusable(error: DeviceError) -> Failure {
    FailureKind::RuntimeError.because(error.to_string())
}

trait InCall<T> {
    /// Turns a driver error into a trial's failure, which names the driver function that failed.
    fn in_call(self, function: &str) -> Result<T, Failure>;
}

impl<T> InCall<T> for Result<T, DriverError> {
    fn in_call(self, function: &str) -> Result<T, Failure> {
        self.map_err(|error| {
            let meaning = error.error_string().map_or("unknown error".into(), CStr::to_string_lossy);
            let message = format!("{function}: {meaning} (CUDA error {})", error.0 as u32);
            match error.0 {
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => out_of_memory(message),
                _ => FailureKind::RuntimeError.because(message),
            }
        })
    }
}

/// A version of CUDA, of NVRTC or of CUDA's headers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Version {
    pub major: u32,
    pub minor: u32,
}

impl Version {
    /// Decodes the number that `cuDriverGetVersion` and `CUDART_VERSION` give.
    pub fn decode(encoded: u32) -> Self {
        Self { major: encoded / VERSION_MAJOR_UNIT, minor: encoded % VERSION_MAJOR_UNIT / VERSION_MINOR_UNIT }
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}.{}", self.major, self.minor)
    }
}

/// Returns the latest CUDA version that the driver supports, if there is a driver. This does not initialise it.
pub(super) fn version() -> Option<Version> {
    let mut encoded = 0;
    // SAFETY: loading the driver has no preconditions, and the pointer is to a live integer.
    let is_known = unsafe { sys::is_culib_present() && sys::cuDriverGetVersion(&mut encoded).result().is_ok() };
    is_known.then(|| Version::decode(encoded as u32))
}

/// An initialised driver that sees at least one GPU.
pub(super) struct Driver {
    pub version: Version,
    pub device_count: usize,
}

impl Driver {
    pub fn init() -> Result<Self, DeviceError> {
        // SAFETY: loading the driver has no preconditions.
        if !unsafe { sys::is_culib_present() } {
            return Err(DeviceError::NoDriver);
        }
        let broken = |failure: Failure| DeviceError::Driver(failure.message);
        result::init().in_call("cuInit").map_err(broken)?;
        let version = version().ok_or_else(|| DeviceError::Driver("it does not report its version".to_owned()))?;
        let device_count = result::device::get_count().in_call("cuDeviceGetCount").map_err(broken)? as usize;
        if device_count == 0 {
            return Err(DeviceError::Driver("it sees no GPU".to_owned()));
        }
        Ok(Self { version, device_count })
    }

    pub fn device(&self, ordinal: usize) -> Result<DeviceHandle, Failure> {
        result::device::get(ordinal as i32).in_call("cuDeviceGet").map(DeviceHandle)
    }
}

/// One GPU. Querying its properties creates no context.
pub(super) struct DeviceHandle(sys::CUdevice);

impl DeviceHandle {
    /// Initialises the driver, and returns its GPU of this number.
    pub fn open(ordinal: usize) -> Result<Self, Failure> {
        Driver::init().map_err(unusable)?.device(ordinal)
    }

    /// Returns the compute capability, such as 86 for 8.6.
    pub fn compute_capability(&self) -> Result<u32, Failure> {
        let major = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok((10 * major + minor) as u32)
    }

    /// Returns the architecture as NVRTC names it, such as `sm_90`.
    pub fn architecture(&self) -> Result<String, Failure> {
        Ok(format!("sm_{}", self.compute_capability()?))
    }

    pub fn attribute(&self, attribute: Attribute) -> Result<usize, Failure> {
        // SAFETY: the device came from `cuDeviceGet`.
        let value = unsafe { result::device::get_attribute(self.0, attribute) };
        Ok(value.in_call("cuDeviceGetAttribute")? as usize)
    }

    pub fn memory_bytes(&self) -> Result<usize, Failure> {
        // SAFETY: the device came from `cuDeviceGet`.
        unsafe { result::device::total_mem(self.0) }.in_call("cuDeviceTotalMem")
    }

    pub fn name(&self) -> Result<String, Failure> {
        result::device::get_name(self.0).in_call("cuDeviceGetName")
    }

    pub fn pci_bus_id(&self) -> Result<String, Failure> {
        let mut text = [0u8; 64];
        // SAFETY: the length that the driver is given is less than the buffer's.
        let status = unsafe { sys::cuDeviceGetPCIBusId(text.as_mut_ptr().cast(), text.len() as i32 - 1, self.0) };
        status.result().in_call("cuDeviceGetPCIBusId")?;
        Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned())
    }
}

/// The signature of both `cuEventElapsedTime` and `cuEventElapsedTime_v2`.
type ElapsedTime = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;

/// A stream in the device's primary context, with two events that time its work. It lasts as long as the process.
pub(super) struct Stream {
    pub raw: CUstream,
    /// The GPU's architecture, such as `sm_90`.
    pub architecture: String,
    start_event: CUevent,
    end_event: CUevent,
    elapsed_time: ElapsedTime,
}

impl Stream {
    /// Makes the primary context current on this thread. cuSPARSE and cuBLAS work in that context too.
    pub fn open(device: &DeviceHandle) -> Result<Self, Failure> {
        // SAFETY: the device came from `cuDeviceGet`, and the context is never released.
        unsafe {
            let context = result::primary_ctx::retain(device.0).in_call("cuDevicePrimaryCtxRetain")?;
            result::ctx::set_current(context).in_call("cuCtxSetCurrent")?;
        }
        // SAFETY: the driver is loaded, and both symbols have this signature. Drivers before 12.8 have only the older one.
        let elapsed_time = unsafe {
            let driver = sys::culib();
            driver.get::<ElapsedTime>("cuEventElapsedTime_v2").or_else(|_| driver.get("cuEventElapsedTime"))
        };
        let new_event = || result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT).in_call("cuEventCreate");
        Ok(Self {
            raw: result::stream::create(result::stream::StreamKind::NonBlocking).in_call("cuStreamCreate")?,
            architecture: device.architecture()?,
            start_event: new_event()?,
            end_event: new_event()?,
            elapsed_time: *elapsed_time
                .map_err(|_| FailureKind::RuntimeError.because("the driver cannot time events"))?,
        })
    }

    /// Waits for all queued work. A kernel's fault is reported here.
    pub fn synchronize(&self) -> Result<(), Failure> {
        // SAFETY: the stream is live.
        unsafe { result::stream::synchronize(self.raw) }.in_call("cuStreamSynchronize")
    }

    fn record(&self, event: CUevent) -> Result<(), Failure> {
        // SAFETY: the stream and its events are live.
        unsafe { result::event::record(event, self.raw) }.in_call("cuEventRecord")
    }

    /// Returns the milliseconds that the device spends on the work that `enqueue` queues.
    pub fn time(&self, enqueue: impl FnOnce() -> Result<(), Failure>) -> Result<f64, Failure> {
        self.record(self.start_event)?;
        enqueue()?;
        self.record(self.end_event)?;
        self.synchronize()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events have completed, and the pointer is to a live float.
        let status = unsafe { (self.elapsed_time)(&mut milliseconds, self.start_event, self.end_event) };
        status.result().in_call("cuEventElapsedTime")?;
        Ok(milliseconds.into())
    }

    /// Captures the work that `enqueue` queues as a graph, without running it.
    pub fn capture(&self, enqueue: impl FnOnce() -> Result<(), Failure>) -> Result<Graph, Failure> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is live, and the capture is ended on this thread whatever `enqueue` returns. An executable
        // graph is independent of the graph that it was instantiated from.
        unsafe {
            result::stream::begin_capture(self.raw, mode).in_call("cuStreamBeginCapture")?;
            let queued = enqueue();
            let graph = queued.and(result::stream::end_capture(self.raw).in_call("cuStreamEndCapture"))?;
            let executable = result::graph::instantiate(graph, sys::CUgraphInstantiate_flags(0)).map(Graph);
            result::graph::destroy(graph).in_call("cuGraphDestroy")?;
            executable.in_call("cuGraphInstantiate")
        }
    }

    /// Queues a graph, whose kernels and buffers must still be live.
    pub fn launch_graph(&self, graph: &Graph) -> Result<(), Failure> {
        // SAFETY: both handles are live. A stale device pointer can only fault on the device, which is reported as an error.
        unsafe { result::graph::launch(graph.0, self.raw) }.in_call("cuGraphLaunch")
    }

    /// Queues a kernel. An argument that is narrower than 64 bits lies in the low bytes of its word.
    pub fn launch(&self, kernel: &Kernel, config: LaunchConfig, arguments: &[u64]) -> Result<(), Failure> {
        let LaunchConfig { grid, block, shared_bytes } = config;
        let mut pointers: Vec<*mut c_void> =
            arguments.iter().map(|argument| std::ptr::from_ref(argument).cast_mut().cast()).collect();
        // SAFETY: the driver copies one value for each of the kernel's parameters before it returns, and the job lists
        // them all. A job that lists too few crashes only this worker.
        unsafe { result::launch_kernel(kernel.0, grid.into(), block.into(), shared_bytes, self.raw, &mut pointers) }
            .in_call("cuLaunchKernel")
    }

    /// Copies bytes into a new allocation, and waits for the copy.
    pub fn upload(&self, bytes: &[u8]) -> Result<DeviceMemory, Failure> {
        let memory = DeviceMemory::new(bytes.len())?;
        self.write(memory.address, bytes)?;
        Ok(memory)
    }

    /// Copies bytes to a device address, and waits for the copy.
    pub fn write(&self, address: CUdeviceptr, bytes: &[u8]) -> Result<(), Failure> {
        if !bytes.is_empty() {
            // SAFETY: the copy ends before the borrow of the host's bytes does. The driver rejects a bad address.
            unsafe { result::memcpy_htod_async(address, bytes, self.raw) }.in_call("cuMemcpyHtoDAsync")?;
        }
        self.synchronize()
    }

    /// Queues a copy of all of `source`.
    pub fn copy(&self, source: &DeviceMemory, destination: CUdeviceptr) -> Result<(), Failure> {
        // SAFETY: no host memory is involved, and the driver rejects a bad address.
        unsafe { result::memcpy_dtod_async(destination, source.address, source.bytes, self.raw) }
            .in_call("cuMemcpyDtoDAsync")
    }

    /// Fills `destination` from `source`, starting `offset` bytes into it, and waits for the copy.
    pub fn download(&self, source: &DeviceMemory, offset: usize, destination: &mut [u8]) -> Result<(), Failure> {
        assert!(offset + destination.len() <= source.bytes, "a download must lie within its buffer");
        if !destination.is_empty() {
            // SAFETY: the range lies within the allocation, and the copy ends before the borrow of the host's bytes does.
            unsafe { result::memcpy_dtoh_async(destination, source.address + offset as u64, self.raw) }
                .in_call("cuMemcpyDtoHAsync")?;
        }
        self.synchronize()
    }

    /// Queues the filling of a range of bytes with one value.
    pub fn fill(&self, memory: &DeviceMemory, range: Range<usize>, value: u8) -> Result<(), Failure> {
        assert!(range.end <= memory.bytes, "a fill must lie within its buffer");
        if range.is_empty() {
            return Ok(());
        }
        // SAFETY: the range lies within the allocation.
        unsafe { result::memset_d8_async(memory.address + range.start as u64, value, range.len(), self.raw) }
            .in_call("cuMemsetD8Async")
    }
}

#[derive(Clone, Copy)]
pub(super) struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The dynamic shared memory of a block.
    pub shared_bytes: u32,
}

impl LaunchConfig {
    pub fn one_dimensional(blocks: u32, block_threads: u32) -> Self {
        Self { grid: [blocks, 1, 1], block: [block_threads, 1, 1], shared_bytes: 0 }
    }
}

/// An allocation on the device, which is aligned for any type.
pub(super) struct DeviceMemory {
    pub address: CUdeviceptr,
    pub bytes: usize,
}

impl DeviceMemory {
    pub fn new(bytes: usize) -> Result<Self, Failure> {
        // SAFETY: the memory is only reached through the driver. The size is not zero, which the driver refuses.
        let allocation = unsafe { result::malloc_sync(bytes.max(1)) }.in_call("cuMemAlloc");
        let address = allocation
            .map_err(|failure| failure.kind.because(format!("cannot allocate {bytes} bytes: {}", failure.message)))?;
        Ok(Self { address, bytes })
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it, and every use of the stream ends by waiting for it.
        _ = unsafe { result::free_sync(self.address) };
    }
}

/// A loaded cubin.
pub(super) struct Module(sys::CUmodule);

/// A `__constant__` or `__device__` variable of a module.
pub(super) struct GlobalVariable {
    pub address: CUdeviceptr,
    pub bytes: usize,
}

impl Module {
    pub fn load(cubin: &[u8]) -> Result<Self, Failure> {
        // SAFETY: the image is a whole cubin, which gives its own length.
        unsafe { result::module::load_data(cubin.as_ptr().cast()) }.in_call("cuModuleLoadData").map(Self)
    }

    pub fn kernel(&self, name: &str) -> Result<Kernel, Failure> {
        // SAFETY: the module is live.
        let function = unsafe { result::module::get_function(self.0, CString::new(name).unwrap_or_default()) };
        function.in_call("cuModuleGetFunction").map(Kernel)
    }

    pub fn variable(&self, name: &str) -> Result<Option<GlobalVariable>, Failure> {
        // SAFETY: the module is live.
        match unsafe { result::module::get_global(self.0, CString::new(name).unwrap_or_default()) } {
            Err(DriverError(CUresult::CUDA_ERROR_NOT_FOUND)) => Ok(None),
            found => found.in_call("cuModuleGetGlobal").map(|(address, bytes)| Some(GlobalVariable { address, bytes })),
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: `load` loaded it, and none of its kernels is still running.
        _ = unsafe { result::module::unload(self.0) };
    }
}

/// A kernel, which is valid while its module is loaded.
pub(super) struct Kernel(sys::CUfunction);

impl Kernel {
    /// Opts in to this much dynamic shared memory. Without that a block gets at most 48 KiB, static and dynamic together.
    pub fn allow_dynamic_shared(&self, bytes: u32) -> Result<(), Failure> {
        let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let value = bytes.try_into().unwrap_or(i32::MAX);
        // SAFETY: the kernel's module is live.
        let allowed = unsafe { result::function::set_function_attribute(self.0, attribute, value) };
        allowed.in_call("cuFuncSetAttribute").map_err(|failure| {
            let refusal = format!("the GPU cannot give a block {bytes} bytes of dynamic shared memory");
            failure.kind.because(format!("{refusal}: {}", failure.message))
        })
    }
}

/// An executable graph.
pub(super) struct Graph(sys::CUgraphExec);

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: `Stream::capture` instantiated it.
        _ = unsafe { result::graph::exec_destroy(self.0) };
    }
}
