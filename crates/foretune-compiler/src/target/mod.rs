//! The device that code is scheduled for: what it can do, and the code that is written for it.
//!
//! `print` turns loops into source text. `cpu` and `gpu` wrap that text as a job for a worker, and `export` wraps it as
//! files for a user's program.

pub(crate) mod cpu;
pub(crate) mod export;
pub(crate) mod gpu;
pub(crate) mod names;
pub(crate) mod print;
pub(crate) mod support;

use foretune_core::{DType, Gpu, GpuLanguage};

use self::gpu::WIDEST_LOAD;

/// A description of the device, which decides the space of schedules and the language of the generated code.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    Cpu { processor: foretune_core::Processor, threads: usize },
    Gpu(Gpu),
}

/// What a target's language and hardware offer. Spaces ask this, and never which target it is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capabilities {
    pub has_f64: bool,
    /// The bytes of the widest vector. It is 0 if the language has only scalars.
    pub vector_bytes: usize,
    pub has_16_bit_indices: bool,
    pub has_64_bit_offsets: bool,
    /// Whether the threads of a warp can exchange values without shared memory.
    pub has_shuffles: bool,
    pub has_cache_hints: bool,
    /// Whether one block of a launch can read what others have written, after a fence.
    pub has_device_fence: bool,
    /// Whether a thread can copy from global to shared memory without waiting.
    pub has_async_copies: bool,
    pub has_f64_tensor_cores: bool,
    pub has_gather_instruction: bool,
    /// Whether portable code can bind only a few buffers, so that all of a program's nests must share the packed ones.
    pub has_few_bindings: bool,
    /// Whether an export can hold a general variant beside the tuned one.
    pub has_fallback: bool,
}

/// A CPU and its threads, for elements of the kernel's type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Processor {
    pub hardware: foretune_core::Processor,
    pub threads: usize,
    pub element_bytes: usize,
    /// The elements in the widest vector register.
    pub vector_lanes: usize,
}

/// Registers that a sparse nest keeps free for the operands of its arithmetic.
const SCRATCH_REGISTERS: usize = 4;
/// `cp.async` and `mma` on doubles came with this compute capability.
const AMPERE: u32 = 80;
/// Gather instructions came with vectors of this many bytes.
const GATHER_VECTOR_BYTES: usize = 32;
/// With this many entries, a matrix's bytes bound a product with one vector, however large the last cache is.
const MIN_STREAMED_ENTRIES: usize = 1 << 20;

impl Target {
    pub(crate) fn is_wgsl(&self) -> bool {
        matches!(self, Self::Gpu(gpu) if gpu.language == GpuLanguage::Wgsl)
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        match self {
            Self::Cpu { processor, .. } => Capabilities {
                has_f64: true,
                vector_bytes: processor.vector_bytes,
                has_16_bit_indices: true,
                has_64_bit_offsets: true,
                has_shuffles: false,
                has_cache_hints: false,
                has_device_fence: false,
                has_async_copies: false,
                has_f64_tensor_cores: false,
                has_gather_instruction: processor.vector_bytes >= GATHER_VECTOR_BYTES,
                has_few_bindings: false,
                has_fallback: true,
            },
            Self::Gpu(Gpu { language: GpuLanguage::Cuda, compute_capability, .. }) => Capabilities {
                has_f64: true,
                vector_bytes: WIDEST_LOAD,
                has_16_bit_indices: true,
                has_64_bit_offsets: true,
                has_shuffles: true,
                has_cache_hints: true,
                has_device_fence: true,
                has_async_copies: *compute_capability >= Some(AMPERE),
                has_f64_tensor_cores: *compute_capability >= Some(AMPERE),
                has_gather_instruction: false,
                has_few_bindings: false,
                has_fallback: true,
            },
            Self::Gpu(Gpu { language: GpuLanguage::Wgsl, .. }) => Capabilities {
                has_f64: false,
                vector_bytes: 0,
                has_16_bit_indices: false,
                has_64_bit_offsets: false,
                has_shuffles: false,
                has_cache_hints: false,
                has_device_fence: false,
                has_async_copies: false,
                has_f64_tensor_cores: false,
                has_gather_instruction: false,
                has_few_bindings: true,
                has_fallback: false,
            },
        }
    }
}

impl Capabilities {
    /// The elements in the widest vector, which are at least one.
    pub fn vector_lanes(&self, dtype: DType) -> usize {
        (self.vector_bytes / dtype.bytes()).max(1)
    }
}

impl Processor {
    pub fn new(hardware: foretune_core::Processor, threads: usize, dtype: DType) -> Self {
        Self { hardware, threads, element_bytes: dtype.bytes(), vector_lanes: hardware.vector_bytes / dtype.bytes() }
    }

    /// The elements in a cache line.
    pub fn line_elements(&self) -> usize {
        cpu::LINE_BYTES / self.element_bytes
    }

    /// Whether a matrix of this many entries must be read from main memory, or from a distant cache, in each call.
    pub fn streams(&self, entries: usize) -> bool {
        entries >= MIN_STREAMED_ENTRIES
            || entries * (self.element_bytes + size_of::<u32>()) > self.hardware.l3_bytes / 2
    }

    /// The registers that a sparse nest has for its partial results.
    pub fn accumulators(&self) -> usize {
        self.hardware.vector_registers - SCRATCH_REGISTERS
    }
}
