//! What a multiprocessor of each compute capability has, and how many blocks fit on it.
//!
//! The limits and the arithmetic rates are those of the CUDA C++ Programming Guide, in its tables of technical
//! specifications and of instruction throughput. The rates of tensor cores are from NVIDIA's architecture whitepapers.

use serde::Serialize;

use crate::Analysis;

/// A warp's registers are allocated in units of this many.
const REGISTER_UNIT: u64 = 256;
const MAX_BLOCK_THREADS: u64 = 1024;
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];

/// One multiprocessor. A rate is in threads' results for each cycle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Architecture {
    /// The compute capability, as 86 for 8.6.
    pub capability: u32,
    pub max_warps: u64,
    pub max_blocks: u64,
    pub shared_kib: u64,
    /// The L1 cache and shared memory together.
    l1_and_shared_kib: u64,
    /// The shared memory that the driver keeps for each block.
    reserved_shared_bytes: u64,
    /// The most that one block may have, with the opt-in for more than 48 KiB.
    pub block_shared_kib: u64,
    /// Each warp scheduler issues one instruction in a cycle, and has its own registers and arithmetic pipes.
    pub(crate) schedulers: f64,
    pub(crate) fp32_rate: f64,
    pub(crate) fp64_rate: f64,
    /// The rate of instructions on pairs of halves.
    pub(crate) fp16_rate: f64,
    pub(crate) integer_multiply_rate: f64,
    pub(crate) alu_rate: f64,
    pub(crate) special_rate: f64,
    pub(crate) load_store_rate: f64,
    /// The dense half-precision multiply-adds of the tensor cores in a cycle.
    pub(crate) tensor_rate: f64,
    /// The bytes that shared memory and the L1 cache deliver in a cycle.
    pub(crate) l1_bytes_per_cycle: f64,
    pub(crate) converts_integers_on_alu: bool,
    /// The mean length of a machine instruction. Pascal has a control word of 8 bytes for every three.
    pub(crate) instruction_bytes: f64,
}

const VOLTA: Architecture = Architecture {
    capability: 70,
    max_warps: 64,
    max_blocks: 32,
    shared_kib: 96,
    l1_and_shared_kib: 128,
    reserved_shared_bytes: 0,
    block_shared_kib: 96,
    schedulers: 4.0,
    fp32_rate: 64.0,
    fp64_rate: 32.0,
    fp16_rate: 64.0,
    integer_multiply_rate: 64.0,
    alu_rate: 64.0,
    special_rate: 16.0,
    load_store_rate: 32.0,
    tensor_rate: 512.0,
    l1_bytes_per_cycle: 128.0,
    converts_integers_on_alu: false,
    instruction_bytes: 16.0,
};

/// Pascal multiplies integers in three instructions of 16 bits.
const GP100: Architecture = Architecture {
    capability: 60,
    shared_kib: 64,
    l1_and_shared_kib: 88,
    block_shared_kib: 48,
    schedulers: 2.0,
    integer_multiply_rate: 64.0 / 3.0,
    alu_rate: 32.0,
    load_store_rate: 16.0,
    instruction_bytes: 32.0 / 3.0,
    ..VOLTA
};

const GA100: Architecture = Architecture {
    capability: 80,
    shared_kib: 164,
    l1_and_shared_kib: 192,
    reserved_shared_bytes: 1024,
    block_shared_kib: 163,
    fp16_rate: 128.0,
    tensor_rate: 1024.0,
    ..VOLTA
};

const GA10X: Architecture = Architecture {
    capability: 86,
    max_warps: 48,
    max_blocks: 16,
    shared_kib: 100,
    l1_and_shared_kib: 128,
    block_shared_kib: 99,
    fp32_rate: 128.0,
    fp64_rate: 2.0,
    fp16_rate: 64.0,
    load_store_rate: 16.0,
    tensor_rate: 512.0,
    converts_integers_on_alu: true,
    ..GA100
};

const HOPPER: Architecture = Architecture {
    capability: 90,
    shared_kib: 228,
    l1_and_shared_kib: 256,
    block_shared_kib: 227,
    fp32_rate: 128.0,
    fp64_rate: 64.0,
    tensor_rate: 2048.0,
    converts_integers_on_alu: true,
    ..GA100
};

const ARCHITECTURES: [Architecture; 10] = [
    GP100,
    Architecture {
        capability: 61,
        shared_kib: 96,
        l1_and_shared_kib: 144,
        schedulers: 4.0,
        fp32_rate: 128.0,
        fp64_rate: 4.0,
        fp16_rate: 1.0,
        integer_multiply_rate: 128.0 / 3.0,
        alu_rate: 64.0,
        special_rate: 32.0,
        load_store_rate: 32.0,
        ..GP100
    },
    VOLTA,
    Architecture {
        capability: 75,
        max_warps: 32,
        max_blocks: 16,
        shared_kib: 64,
        l1_and_shared_kib: 96,
        block_shared_kib: 64,
        fp64_rate: 2.0,
        load_store_rate: 16.0,
        l1_bytes_per_cycle: 64.0,
        ..VOLTA
    },
    GA100,
    GA10X,
    Architecture { capability: 89, max_blocks: 24, ..GA10X },
    HOPPER,
    Architecture { capability: 100, ..HOPPER },
    Architecture { capability: 120, max_blocks: 24, ..GA10X },
];

/// Why a GPU would refuse a launch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LaunchRefusal {
    #[error("a block has {threads} threads, and must have from 1 to {limit}")]
    Threads { threads: u64, limit: u64 },
    #[error(
        "a block of {threads} threads with {registers} registers each needs more registers than a multiprocessor has"
    )]
    Registers { threads: u64, registers: u32 },
    #[error("a block has {bytes} bytes of shared memory, and may have {limit}")]
    SharedMemory { bytes: u64, limit: u64 },
    #[error("the grid {0:?} has more blocks along an axis than CUDA allows")]
    Grid([u32; 3]),
}

/// What keeps more blocks from being on a multiprocessor at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum OccupancyLimit {
    #[strum(to_string = "the multiprocessor's warps")]
    Warps,
    #[strum(to_string = "the multiprocessor's blocks")]
    Blocks,
    #[strum(to_string = "registers")]
    Registers,
    #[strum(to_string = "shared memory")]
    SharedMemory,
    #[strum(to_string = "the size of the grid")]
    Grid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Occupancy {
    /// The blocks that fit on a multiprocessor.
    pub blocks: u64,
    pub limit: OccupancyLimit,
}

impl Architecture {
    /// The 32-bit registers of a multiprocessor.
    pub const REGISTERS: u64 = 65_536;

    /// The architecture of a compute capability from Pascal's on. One that is not listed is taken to be like the nearest
    /// earlier one of its major version.
    pub fn of_capability(capability: u32) -> Option<Self> {
        let relative = ARCHITECTURES
            .iter()
            .rfind(|known| known.capability <= capability && known.capability / 10 == capability / 10);
        relative.map(|relative| Self { capability, ..*relative })
    }

    /// The architecture of a target such as `sm_90`.
    pub fn of_target(target: &str) -> Option<Self> {
        Self::of_capability(target.strip_prefix("sm_")?.trim_end_matches(char::is_alphabetic).parse().ok()?)
    }

    /// The shared memory that one block takes from the multiprocessor.
    fn allocated_shared_bytes(&self, analysis: &Analysis) -> u64 {
        let unit = if self.capability < 80 { 256 } else { 128 };
        (u64::from(analysis.resources.static_shared_bytes) + analysis.dynamic_shared_bytes + self.reserved_shared_bytes)
            .next_multiple_of(unit)
    }

    /// The L1 cache that remains beside the shared memory of this many blocks. Pascal's has a size of its own.
    pub(crate) fn l1_bytes(&self, analysis: &Analysis, blocks: u64) -> f64 {
        let shared_bytes =
            if self.capability < 70 { self.shared_kib << 10 } else { blocks * self.allocated_shared_bytes(analysis) };
        ((self.l1_and_shared_kib << 10) - shared_bytes) as f64
    }

    /// How many of a launch's blocks fit on a multiprocessor, as CUDA's occupancy calculator has it.
    pub fn occupancy(&self, analysis: &Analysis) -> Result<Occupancy, LaunchRefusal> {
        let threads = analysis.block_threads;
        let limit = analysis.max_block_threads.unwrap_or(MAX_BLOCK_THREADS).min(MAX_BLOCK_THREADS);
        if !(1..=limit).contains(&threads) {
            return Err(LaunchRefusal::Threads { threads, limit });
        }
        if analysis.grid.iter().zip(MAX_GRID).any(|(blocks, limit)| *blocks > limit) {
            return Err(LaunchRefusal::Grid(analysis.grid));
        }
        let bytes = u64::from(analysis.resources.static_shared_bytes) + analysis.dynamic_shared_bytes;
        if bytes > self.block_shared_kib << 10 {
            return Err(LaunchRefusal::SharedMemory { bytes, limit: self.block_shared_kib << 10 });
        }
        let registers = analysis.resources.registers;
        let warps = analysis.block_warps() as u64;
        let partitions = self.schedulers as u64;
        let warp_registers = (32 * u64::from(registers.max(1))).next_multiple_of(REGISTER_UNIT);
        let limits = [
            (self.max_warps / warps, OccupancyLimit::Warps),
            (self.max_blocks, OccupancyLimit::Blocks),
            (Self::REGISTERS / partitions / warp_registers * partitions / warps, OccupancyLimit::Registers),
            ((self.shared_kib << 10) / self.allocated_shared_bytes(analysis).max(1), OccupancyLimit::SharedMemory),
        ];
        match limits.into_iter().min_by_key(|(blocks, _)| *blocks) {
            Some((blocks @ 1.., limit)) => Ok(Occupancy { blocks, limit }),
            _ => Err(LaunchRefusal::Registers { threads, registers }),
        }
    }
}
