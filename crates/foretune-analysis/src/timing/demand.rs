//! What one block asks of a multiprocessor: cycles of each unit, and cycles of waiting.

use serde::Serialize;
use strum::{Display, EnumCount, VariantArray};

use super::memory::DramShares;
use super::{GpuModel, Occupancy};
use crate::counts::{LINE_BYTES, SECTOR_BYTES, WARP_THREADS};
use crate::{Analysis, Counter, Counts};

/// The cycles that a load takes beyond a hit in the L1 cache if it hits the L2 cache, and beyond that if it does not.
const L2_LATENCY: f64 = 200.0;
const DRAM_LATENCY: f64 = 330.0;
/// A spilled value is reloaded just before its use, so its warp waits for a hit in the L1 cache.
const RELOAD_LATENCY: f64 = 33.0;
/// A warp by itself issues an instruction in every second cycle at best.
const ISSUE_INTERVAL: f64 = 2.0;
/// The L1 cache looks up this many lines in a cycle.
const TAGS_PER_CYCLE: f64 = 4.0;
/// A load that misses passes through the load/store unit again when its data arrive, which takes about this many cycles.
const REPLAY_CYCLES: f64 = 0.5;
const CYCLES_PER_CONSTANT_WORD: f64 = 6.0;
/// The L2 cache delivers this many bytes in a cycle for each multiprocessor, and at most the second number to any one.
const L2_BYTES_PER_CYCLE: f64 = 40.0;
const PORT_BYTES_PER_CYCLE: f64 = 96.0;

/// A part of the GPU whose throughput can bound a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Display, EnumCount, VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    #[strum(to_string = "instruction issue")]
    Issue,
    #[strum(to_string = "the FMA pipe")]
    Fma,
    #[strum(to_string = "the FP64 pipe")]
    Fp64,
    #[strum(to_string = "the FP16 pipe")]
    Fp16,
    #[strum(to_string = "the ALU pipe")]
    Alu,
    #[strum(to_string = "the XU pipe (conversions and special functions)")]
    Special,
    #[strum(to_string = "the tensor cores")]
    Tensor,
    #[strum(to_string = "the load/store unit")]
    LoadStore,
    #[strum(to_string = "the constant cache")]
    Constant,
    #[strum(to_string = "L2 bandwidth")]
    L2,
    #[strum(to_string = "DRAM bandwidth")]
    Dram,
}

/// What is the same for all of a launch's blocks.
pub(super) struct LaunchContext<'a> {
    pub analysis: &'a Analysis,
    pub gpu: &'a GpuModel,
    pub occupancy: Occupancy,
    pub dram: DramShares,
}

/// The needs of one block, in cycles.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    units: [f64; Unit::COUNT],
    /// The time of the block's longest warp if nothing competed with it and no load missed.
    pub dependences: f64,
    /// What that warp waits for loads that miss.
    pub misses: f64,
    /// The block's warps, less the share by which the others are shorter than the longest.
    pub busy_warps: f64,
}

impl std::ops::Index<Unit> for Demand {
    type Output = f64;

    fn index(&self, unit: Unit) -> &f64 {
        &self.units[unit as usize]
    }
}

impl Unit {
    /// Whether each warp scheduler has a part of the unit to itself.
    pub(super) fn is_per_scheduler(self) -> bool {
        !matches!(self, Self::LoadStore | Self::Constant | Self::L2 | Self::Dram)
    }
}

impl LaunchContext<'_> {
    /// The share of local memory's accesses that miss, because the resident threads' stacks overflow the L1 cache.
    fn local_miss_rate(&self) -> f64 {
        let threads = (self.occupancy.blocks * self.analysis.block_threads) as f64;
        let stack_bytes = threads * f64::from(self.analysis.resources.stack_bytes);
        (1.0 - self.gpu.architecture.l1_bytes(self.analysis, self.occupancy.blocks) / stack_bytes).max(0.0)
    }

    pub fn demand(&self, counts: &Counts) -> Demand {
        let busy_warps = (counts.instructions() / counts[Counter::LongestWarpInstructions].max(1.0))
            .clamp(1.0, self.analysis.block_warps());
        let reloads =
            counts[Counter::LocalWavefronts] / busy_warps * (RELOAD_LATENCY + self.local_miss_rate() * L2_LATENCY);
        Demand {
            units: std::array::from_fn(|index| self.cycles_of(Unit::VARIANTS[index], counts)),
            dependences: counts[Counter::StallCycles]
                + ISSUE_INTERVAL * counts[Counter::LongestWarpInstructions]
                + reloads,
            misses: counts[Counter::ExposedMisses] * (L2_LATENCY + self.dram.of_loads * DRAM_LATENCY),
            busy_warps,
        }
    }

    fn cycles_of(&self, unit: Unit, counts: &Counts) -> f64 {
        use Counter::*;
        let architecture = &self.gpu.architecture;
        let at_rate = |instructions: f64, rate: f64| instructions * WARP_THREADS as f64 / rate;
        let active_multiprocessors = self.analysis.blocks().min(self.gpu.multiprocessors);
        let global_bytes = (counts[MissedSectors] + counts[StoreSectors]) * SECTOR_BYTES as f64;
        match unit {
            Unit::Issue => counts.instructions() / architecture.schedulers,
            Unit::Fma => at_rate(counts[Fp32] + counts[IntegerMultiply], architecture.fp32_rate)
                .max(at_rate(counts[IntegerMultiply], architecture.integer_multiply_rate)),
            Unit::Fp64 => at_rate(counts[Fp64], architecture.fp64_rate),
            Unit::Fp16 => at_rate(counts[Fp16], architecture.fp16_rate),
            Unit::Alu => {
                let balanced = (counts[Alu] + counts[IntegerAdd] + counts[IntegerMultiply]) / 2.0;
                at_rate(counts[Alu].max(balanced), architecture.alu_rate)
            }
            Unit::Special => at_rate(counts[Special], architecture.special_rate),
            Unit::Tensor => counts[TensorMultiplyAdds] / architecture.tensor_rate,
            Unit::LoadStore => {
                let global = counts[GlobalWavefronts].max(counts[GlobalLines] / TAGS_PER_CYCLE);
                let passes = global + counts[SharedWavefronts] + counts[LocalWavefronts];
                let fills = counts[MissedSectors] * SECTOR_BYTES as f64 / LINE_BYTES as f64;
                at_rate(counts[LoadStore], architecture.load_store_rate)
                    .max(passes * LINE_BYTES as f64 / architecture.l1_bytes_per_cycle)
                    + fills
                    + REPLAY_CYCLES * counts[MissedLoads]
            }
            Unit::Constant => CYCLES_PER_CONSTANT_WORD * counts[ConstantWords],
            Unit::L2 => {
                let local_bytes = counts[LocalWavefronts] * self.local_miss_rate() * LINE_BYTES as f64;
                let rate = L2_BYTES_PER_CYCLE * self.gpu.multiprocessors / active_multiprocessors;
                (global_bytes + local_bytes) / rate.min(PORT_BYTES_PER_CYCLE)
            }
            Unit::Dram => global_bytes * self.dram.of_all * active_multiprocessors / self.gpu.dram_bytes_per_cycle(),
        }
    }
}
