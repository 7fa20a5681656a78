//! The cycles that a launch takes, as its blocks pass through the multiprocessors in waves.
//!
//! Units and waits overlap, but not perfectly: two that are equally loaded take longer than either would alone. So
//! their times are combined by a p-norm, which is a maximum with a rounded corner.

use strum::VariantArray;

use super::demand::{Demand, LaunchContext, Unit};
use crate::counts::SECTOR_BYTES;
use crate::{Counter, Counts};

/// The norm that combines what a wave's warps overlap, and the one that combines what only different blocks overlap.
const WARP_OVERLAP: f64 = 3.0;
const BLOCK_OVERLAP: f64 = 2.0;
/// The cycles from the end of one block to the first instructions of the block that takes its place.
const BLOCK_START_CYCLES: f64 = 400.0;
/// Where there are several waves, the longest block overlaps the others by this share on average.
const TAIL_OVERLAP: f64 = 0.5;
/// The L2 cache applies one atomic update to a sector in this many cycles.
const ATOMIC_CYCLES: f64 = 1.0;

/// The cycles of a launch, and of what they are made of.
#[derive(Clone, Debug, Default)]
pub(super) struct Timeline {
    pub cycles: f64,
    /// The cycles for which the busiest multiprocessor uses each unit, in the order of [`Unit::VARIANTS`].
    pub busy: Vec<f64>,
    /// The cycles for which each of its places for a block waits for results, and for loads that miss.
    pub dependences: f64,
    pub misses: f64,
    /// The time of the longest block by itself.
    pub longest_block: f64,
    /// The time of the atomic updates to the most contended array.
    pub atomics: f64,
    /// The blocks that a multiprocessor holds at once.
    pub resident_blocks: f64,
}

fn norm(power: f64, terms: impl IntoIterator<Item = f64>) -> f64 {
    terms.into_iter().map(|term| term.powf(power)).sum::<f64>().powf(power.recip())
}

impl LaunchContext<'_> {
    pub fn timeline(&self) -> Timeline {
        let analysis = self.analysis;
        let blocks_each = (analysis.blocks() / self.gpu.multiprocessors).ceil();
        let resident_blocks = blocks_each.min(self.occupancy.blocks as f64);
        let full_waves = (blocks_each / resident_blocks).floor();
        let last_wave_blocks = blocks_each - full_waves * resident_blocks;
        let waves = blocks_each / resident_blocks;

        let mut timeline = Timeline { busy: vec![0.0; Unit::VARIANTS.len()], resident_blocks, ..Timeline::default() };
        let mut throughput_cycles = 0.0;
        for group in &analysis.groups {
            let share = group.blocks / analysis.blocks();
            let last_wave =
                if last_wave_blocks > 0.0 { self.wave_cycles(&group.counts, last_wave_blocks) } else { 0.0 };
            throughput_cycles += share * (full_waves * self.wave_cycles(&group.counts, resident_blocks) + last_wave);
            let demand = self.demand(&group.counts);
            timeline
                .busy
                .iter_mut()
                .zip(Unit::VARIANTS)
                .for_each(|(busy, unit)| *busy += share * blocks_each * demand[*unit]);
            timeline.dependences += share * waves.ceil() * demand.dependences;
            timeline.misses += share * waves.ceil() * demand.misses;
        }
        timeline.longest_block = self.wave_cycles(&analysis.longest_block, 1.0);
        let contention = analysis
            .traffic
            .iter()
            .map(|array| array.atomic_updates / (array.array_bytes / SECTOR_BYTES as f64).max(1.0));
        timeline.atomics = ATOMIC_CYCLES * contention.fold(0.0, f64::max);

        let tail = if waves > 1.0 { (1.0 - TAIL_OVERLAP) * throughput_cycles.min(timeline.longest_block) } else { 0.0 };
        timeline.cycles = norm(WARP_OVERLAP, [throughput_cycles.max(timeline.longest_block) + tail, timeline.atomics]);
        timeline
    }

    /// The cycles in which a multiprocessor gets through this many blocks that it holds at once.
    fn wave_cycles(&self, counts: &Counts, blocks: f64) -> f64 {
        let demand = self.demand(counts);
        // Behind a barrier, a block's warps wait for their loads together, and only other blocks can fill that time.
        let synchronised = (counts[Counter::Barriers] / self.analysis.block_warps()).min(1.0);
        let idle = BLOCK_START_CYCLES + synchronised * demand.misses;
        let waiting = demand.dependences + (1.0 - synchronised) * demand.misses;
        let loads = self.competing_loads(&demand, blocks);
        let active = |blocks: f64| norm(WARP_OVERLAP, loads.map(|cycles| blocks * cycles).into_iter().chain([waiting]));
        let alone = active(1.0);
        (active(blocks).powf(BLOCK_OVERLAP) + (alone + idle).powf(BLOCK_OVERLAP) - alone.powf(BLOCK_OVERLAP))
            .powf(BLOCK_OVERLAP.recip())
    }

    /// A block's cycles on the units that work side by side. Of the pipes and of the memories, only the busiest counts.
    fn competing_loads(&self, demand: &Demand, blocks: f64) -> [f64; 5] {
        // A warp stays with one scheduler, so the scheduler with the most warps sets the pace.
        let schedulers = self.gpu.architecture.schedulers;
        let warps = blocks * self.analysis.block_warps();
        let imbalance =
            ((warps / schedulers).ceil() * schedulers / warps).max(schedulers / (blocks * demand.busy_warps));
        let pipes = Unit::VARIANTS.iter().filter(|unit| unit.is_per_scheduler() && **unit != Unit::Issue);
        [
            imbalance * demand[Unit::Issue],
            imbalance * pipes.map(|pipe| demand[*pipe]).fold(0.0, f64::max),
            demand[Unit::LoadStore],
            demand[Unit::Constant],
            demand[Unit::L2].max(demand[Unit::Dram]),
        ]
    }
}
