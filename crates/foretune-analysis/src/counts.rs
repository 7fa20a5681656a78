//! What the analysis counts.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};
use strum::{EnumCount, IntoStaticStr, VariantArray};

use crate::ptxas::Resources;

/// Global memory moves in sectors of this many bytes, and the L1 cache has one tag for each line.
pub(crate) const SECTOR_BYTES: u64 = 32;
pub(crate) const LINE_BYTES: u64 = 128;
pub(crate) const WARP_THREADS: usize = 32;

/// An event that is counted, in the terms of NVIDIA's profiler. An instruction and a request are a whole warp's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Counter {
    /// Single-precision additions, multiplications and multiply-adds.
    Fp32,
    Fp64,
    Fp16,
    /// Integer multiplications, which share the FMA pipe with [`Self::Fp32`].
    IntegerMultiply,
    /// Integer additions and moves, which ptxas deals between the FMA pipe and the ALU.
    IntegerAdd,
    /// Comparisons, selections, shifts and logic.
    Alu,
    /// Transcendental functions and conversions.
    Special,
    Tensor,
    /// Memory instructions and shuffles.
    LoadStore,
    /// Branches, barriers, and reads of special registers and of indexed constants.
    Control,
    /// The multiply-adds on tensor cores, in units of one in half precision.
    TensorMultiplyAdds,
    /// The sum over all instructions of the threads that take part.
    ThreadInstructions,
    /// The conditional branches that ptxas keeps.
    Branches,
    /// Those of them at which a warp's threads go both ways.
    DivergentBranches,
    Barriers,
    GlobalLoads,
    /// The requests of stores and of atomic updates.
    GlobalStores,
    LoadSectors,
    StoreSectors,
    /// The bytes that the threads of global requests ask for. Threads that share an address count once.
    RequestedBytes,
    /// The cache lines that global requests touch.
    GlobalLines,
    /// The passes that global requests take through the L1 cache's banks.
    GlobalWavefronts,
    /// The loaded sectors that are not in the L1 cache.
    MissedSectors,
    /// The global loads that wait for a sector to arrive.
    MissedLoads,
    SharedRequests,
    /// The passes that shared requests take through the banks.
    SharedWavefronts,
    /// Those of them that are due to bank conflicts.
    BankConflicts,
    /// The passes of local memory's requests, with those of spills.
    LocalWavefronts,
    /// The words that indexed loads read from constant memory. A load takes each of its threads' addresses in turn.
    ConstantWords,
    /// The instructions of a block's longest warp.
    LongestWarpInstructions,
    /// The cycles that this warp waits for results if every load hits the L1 cache.
    StallCycles,
    /// How many times this warp waits for a load that misses. Loads that are in flight together count once.
    ExposedMisses,
}

impl Counter {
    /// Each instruction is counted under one of these.
    pub const PIPES: [Self; 10] = [
        Self::Fp32,
        Self::Fp64,
        Self::Fp16,
        Self::IntegerMultiply,
        Self::IntegerAdd,
        Self::Alu,
        Self::Special,
        Self::Tensor,
        Self::LoadStore,
        Self::Control,
    ];
}

/// A number for each [`Counter`]. Extrapolation makes them fractional.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts([f64; Counter::COUNT]);

impl Index<Counter> for Counts {
    type Output = f64;

    fn index(&self, counter: Counter) -> &f64 {
        &self.0[counter as usize]
    }
}

impl IndexMut<Counter> for Counts {
    fn index_mut(&mut self, counter: Counter) -> &mut f64 {
        &mut self.0[counter as usize]
    }
}

impl Counts {
    pub fn add_scaled(&mut self, other: &Self, factor: f64) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += factor * count);
    }

    pub fn instructions(&self) -> f64 {
        Counter::PIPES.iter().map(|pipe| self[*pipe]).sum()
    }
}

/// Blocks that run at about the same time, such as those along the grid's last row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BlockGroup {
    pub blocks: f64,
    /// The mean over the blocks.
    pub counts: Counts,
}

/// What a whole launch moves between the L1 caches and one array.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ArrayTraffic {
    pub name: String,
    pub array_bytes: f64,
    pub loaded_bytes: f64,
    pub stored_bytes: f64,
    /// The atomic updates by single threads.
    pub atomic_updates: f64,
    /// The greatest distance between two addresses that one block touches.
    pub block_span_bytes: f64,
    /// Whether some addresses in the array come from indices that each thread loads for itself.
    pub is_gathered: bool,
}

/// What one launch does. It depends on the architecture that the kernel was compiled for, and on no other property of
/// the GPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Analysis {
    pub grid: [u32; 3],
    pub block_threads: u64,
    /// The kernel's own limit on the threads in a block.
    pub max_block_threads: Option<u64>,
    pub dynamic_shared_bytes: u64,
    pub resources: Resources,
    pub groups: Vec<BlockGroup>,
    /// The counts of the sampled block that has the longest warp.
    pub longest_block: Counts,
    pub traffic: Vec<ArrayTraffic>,
    /// The instructions that were interpreted, which is a measure of the analysis's cost.
    pub interpreted_steps: u64,
}

impl Analysis {
    /// This changes whenever the same kernel would give other counts, so that no stale analysis is taken from a cache.
    pub const REVISION: u32 = 4;

    pub fn blocks(&self) -> f64 {
        self.grid.iter().map(|extent| f64::from(*extent)).product()
    }

    pub fn block_warps(&self) -> f64 {
        self.block_threads.div_ceil(WARP_THREADS as u64) as f64
    }

    /// The counts of the whole grid.
    pub fn totals(&self) -> Counts {
        let mut totals = Counts::default();
        self.groups.iter().for_each(|group| totals.add_scaled(&group.counts, group.blocks));
        totals
    }
}
