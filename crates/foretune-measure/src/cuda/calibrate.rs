//! A GPU's memory bandwidth and latency, which the analytical features rest on.

use foretune_core::{Failure, stats};
use serde::{Deserialize, Serialize};

use super::driver::{Handle, Memory, Module, Shape};
use super::monitor::open_monitored;
use super::nvrtc::Nvrtc;

/// The buffers are so many times the L2 cache, so that it does not help.
const CACHES: usize = 8;
const LINE_BYTES: usize = 128;
const CHASED_LINES: u64 = 2000;
const THREADS: u32 = 256;
const ROUNDS: usize = 5;

/// With a power of two of lines, this congruential step visits each once, in an order that no prefetcher follows.
const KERNELS: &str = r#"
struct alignas(16) chunk { unsigned word[4]; };

extern "C" __global__ void link_lines(unsigned *words, long long lines) {
    long long line = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (line < lines) words[32 * line] = (unsigned)((line * 1664525 + 1013904223) & (lines - 1));
}

extern "C" __global__ void copy_chunks(const chunk *from, chunk *to, long long chunks) {
    long long n = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (n < chunks) to[n] = from[n];
}

extern "C" __global__ void chase(const unsigned *words, unsigned *last, long long steps) {
    unsigned line = 0;
    while (steps--) line = words[32ll * line];
    *last = line;
}
"#;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Calibration {
    pub bandwidth_gbs: f64,
    pub latency_ns: f64,
}

/// The inner error says what disturbed the measurements, which must then not be kept.
pub(super) fn calibrate(ordinal: usize, architecture: &str) -> Result<Result<Calibration, String>, Failure> {
    let device = Handle::open(ordinal)?;
    let (stream, monitor) = open_monitored(&device)?;
    let cache = device.attribute(cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?;
    let bytes = (CACHES * cache).min(device.memory_bytes()? / 16).max(LINE_BYTES).next_power_of_two();
    let (from, to) = (Memory::new(bytes)?, Memory::new(bytes)?);
    let module = Module::load(&Nvrtc::find(architecture).map_err(super::unusable)?.compile(KERNELS)?.cubin)?;
    let (link, copy, chase) = (module.kernel("link_lines")?, module.kernel("copy_chunks")?, module.kernel("chase")?);
    let (lines, chunks) = ((bytes / LINE_BYTES) as u64, bytes as u64 / 16);
    let grid = |threads: u64| Shape::flat(threads.div_ceil(THREADS.into()) as u32, THREADS);
    stream.fill(&from, 0..bytes, 0)?;
    stream.launch(&link, grid(lines), &[from.address, lines])?;

    let copying = || stream.launch(&copy, grid(chunks), &[from.address, to.address, chunks]);
    let (mut copies_ms, mut chases_ms) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        // The untimed work before each keeps the device busy while the timed work is queued, and empties the cache.
        copying()?;
        copies_ms.push(stream.time(copying)?);
        stream.fill(&to, 0..bytes, 0)?;
        chases_ms
            .push(stream.time(|| stream.launch(&chase, Shape::flat(1, 1), &[from.address, to.address, CHASED_LINES]))?);
    }
    let calibration = Calibration {
        bandwidth_gbs: 2.0 * bytes as f64 / stats::median(&copies_ms).max(1e-6) / 1e6,
        latency_ns: 1e6 * stats::median(&chases_ms).max(1e-6) / CHASED_LINES as f64,
    };
    Ok(monitor.and_then(|monitor| monitor.interference()).map_or(Ok(calibration), Err))
}
