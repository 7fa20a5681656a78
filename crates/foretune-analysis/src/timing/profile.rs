//! What bounds a launch, in the terms of NVIDIA's profiler.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use strum::{Display, VariantArray};

use super::OccupancyLimit;
use super::demand::{LaunchContext, Unit};
use super::estimate::LAUNCH_MS;
use super::waves::Timeline;
use crate::Counter;
use crate::counts::{SECTOR_BYTES, WARP_THREADS};

/// A block that takes this many times the mean block's instructions makes its launch unbalanced.
const UNBALANCED_FACTOR: f64 = 2.0;
/// A summary mentions what wastes more than this share of a unit.
const NOTABLE_WASTE: f64 = 0.2;
/// If even the busiest unit is busy for less than this share of the time, a summary mentions a low occupancy.
const MIN_SATURATION: f64 = 0.6;

/// What takes most of a launch's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum Bottleneck {
    #[strum(to_string = "memory latency")]
    MemoryLatency,
    #[strum(to_string = "instruction latency")]
    InstructionLatency,
    #[strum(to_string = "its longest block")]
    LoadImbalance,
    #[strum(to_string = "contended atomics")]
    Atomics,
    #[strum(to_string = "launch overhead")]
    LaunchOverhead,
    #[serde(untagged)]
    #[strum(transparent)]
    Throughput(Unit),
}

/// The estimated metrics of one launch. A metric of requests is absent if there are none.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Profile {
    pub bound: Bottleneck,
    /// The share of the time for which each unit is busy.
    pub utilisation: BTreeMap<Unit, f64>,
    /// The resident warps over the most that a multiprocessor can hold.
    pub occupancy: f64,
    pub occupancy_limit: OccupancyLimit,
    /// How many times the GPU is filled with blocks.
    pub waves: f64,
    pub registers: u32,
    /// The bytes of each thread's spill stores.
    pub spill_bytes: u32,
    pub shared_bytes: u64,
    /// The instructions of all warps, in all and by pipe.
    pub instructions: f64,
    pub instructions_by_pipe: BTreeMap<&'static str, f64>,
    pub active_threads_per_warp: f64,
    /// The share of the branches at which a warp diverges.
    pub divergent_branches: Option<f64>,
    pub barriers_per_warp: f64,
    pub sectors_per_request: Option<f64>,
    /// The bytes that global requests ask for, over those of their sectors.
    pub coalescing: Option<f64>,
    pub l1_hit_rate: Option<f64>,
    /// The passes of shared requests, over those that they would take with no bank conflict.
    pub bank_conflict_degree: Option<f64>,
    /// The loads that a warp has in flight when it waits for memory.
    pub loads_in_flight: Option<f64>,
}

fn ratio(numerator: f64, denominator: f64) -> Option<f64> {
    (denominator > 0.0).then(|| numerator / denominator)
}

impl Profile {
    pub(super) fn new(context: &LaunchContext<'_>, timeline: &Timeline) -> Self {
        use Counter::*;
        let LaunchContext { analysis, gpu, occupancy, .. } = context;
        let totals = analysis.totals();
        let sectors = totals[LoadSectors] + totals[StoreSectors];
        let busy_warps = totals.instructions() / totals[LongestWarpInstructions].max(1.0);
        let used_pipes = Counter::PIPES.into_iter().filter(|pipe| totals[*pipe] > 0.0);
        let is_grid_limited = timeline.resident_blocks < occupancy.blocks as f64;
        Self {
            bound: bottleneck(context, timeline),
            utilisation: Unit::VARIANTS
                .iter()
                .zip(&timeline.busy)
                .map(|(unit, busy)| (*unit, busy / timeline.cycles))
                .collect(),
            occupancy: timeline.resident_blocks * analysis.block_warps() / gpu.architecture.max_warps as f64,
            occupancy_limit: if is_grid_limited { OccupancyLimit::Grid } else { occupancy.limit },
            waves: analysis.blocks() / (gpu.multiprocessors * occupancy.blocks as f64),
            registers: analysis.resources.registers,
            spill_bytes: analysis.resources.spill_store_bytes,
            shared_bytes: u64::from(analysis.resources.static_shared_bytes) + analysis.dynamic_shared_bytes,
            instructions: totals.instructions(),
            instructions_by_pipe: used_pipes.map(|pipe| (pipe.into(), totals[pipe])).collect(),
            active_threads_per_warp: ratio(totals[ThreadInstructions], totals.instructions()).unwrap_or(0.0),
            divergent_branches: ratio(totals[DivergentBranches], totals[Branches]),
            barriers_per_warp: totals[Barriers] / (analysis.blocks() * analysis.block_warps()),
            sectors_per_request: ratio(sectors, totals[GlobalLoads] + totals[GlobalStores]),
            coalescing: ratio(totals[RequestedBytes], sectors * SECTOR_BYTES as f64),
            l1_hit_rate: ratio(totals[LoadSectors] - totals[MissedSectors], totals[LoadSectors]),
            bank_conflict_degree: ratio(totals[SharedWavefronts], totals[SharedWavefronts] - totals[BankConflicts]),
            loads_in_flight: ratio(totals[MissedLoads], busy_warps * totals[ExposedMisses]).map(|loads| loads.max(1.0)),
        }
    }

    /// The findings that explain the bound, or that waste a notable share of a unit.
    fn findings(&self) -> Vec<String> {
        let percent = |share: f64| format!("{:.0}%", 100.0 * share);
        let waits_much = match self.bound {
            Bottleneck::Throughput(unit) => self.utilisation[&unit] < MIN_SATURATION,
            other => matches!(other, Bottleneck::MemoryLatency | Bottleneck::InstructionLatency),
        };
        let is_uncoalesced = self.coalescing.is_some_and(|share| share < 1.0 - NOTABLE_WASTE);
        let findings = [
            (waits_much && self.occupancy < 1.0 - NOTABLE_WASTE)
                .then(|| format!("occupancy {}, limited by {}", percent(self.occupancy), self.occupancy_limit)),
            self.loads_in_flight
                .filter(|_| self.bound == Bottleneck::MemoryLatency)
                .map(|loads| format!("{loads:.1} loads in flight")),
            self.sectors_per_request
                .zip(self.coalescing)
                .filter(|_| is_uncoalesced)
                .map(|(sectors, used)| format!("{sectors:.1} sectors a request, {} used", percent(used))),
            self.bank_conflict_degree
                .filter(|degree| *degree > 1.0 + NOTABLE_WASTE)
                .map(|degree| format!("{degree:.1}-way bank conflicts")),
            (self.active_threads_per_warp < (1.0 - NOTABLE_WASTE) * WARP_THREADS as f64)
                .then(|| format!("{:.0} of {WARP_THREADS} threads active", self.active_threads_per_warp)),
            (self.spill_bytes > 0).then(|| format!("{} bytes spilled", self.spill_bytes)),
        ];
        findings.into_iter().flatten().collect()
    }
}

/// The profile in one line, which begins with what bounds the launch.
impl fmt::Display for Profile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.bound)?;
        if let Bottleneck::Throughput(unit) = self.bound {
            write!(formatter, ", {:.0}% busy", 100.0 * self.utilisation[&unit])?;
        }
        self.findings().iter().try_for_each(|finding| write!(formatter, "; {finding}"))
    }
}

fn bottleneck(context: &LaunchContext<'_>, timeline: &Timeline) -> Bottleneck {
    let analysis = context.analysis;
    let mean_length = analysis.totals()[Counter::LongestWarpInstructions] / analysis.blocks();
    let is_unbalanced = analysis.longest_block[Counter::LongestWarpInstructions] > UNBALANCED_FACTOR * mean_length;
    let latency =
        if timeline.misses > timeline.dependences { Bottleneck::MemoryLatency } else { Bottleneck::InstructionLatency };
    let others = [
        (latency, timeline.misses + timeline.dependences),
        (Bottleneck::LoadImbalance, if is_unbalanced { timeline.longest_block } else { 0.0 }),
        (Bottleneck::Atomics, timeline.atomics),
        (Bottleneck::LaunchOverhead, LAUNCH_MS / context.gpu.milliseconds(1.0)),
    ];
    let units =
        Unit::VARIANTS.iter().zip(&timeline.busy).map(|(unit, cycles)| (Bottleneck::Throughput(*unit), *cycles));
    units
        .chain(others)
        .max_by(|(_, left), (_, right)| left.total_cmp(right))
        .map_or(Bottleneck::LaunchOverhead, |(bound, _)| bound)
}
