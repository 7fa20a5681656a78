//! What changes when consecutive nests run block of rows by block of rows, in one parallel loop.

use super::machine::{Cycles, bandwidth, launch_cycles};
use crate::compute::{Nest, Plan, Plans, Read};
use crate::schedule::CpuSchedule;
use crate::target::Processor;

/// The overhead of starting one nest's loops on one block.
const BLOCK_CYCLES: f64 = 40.0;
/// A block's rows of an array share a cache with this many times their bytes in all.
const BLOCK_WORKING_SET: f64 = 3.0;
/// Fusion leaves at least this share of a nest's memory traffic.
const MIN_TRAFFIC_SHARE: f64 = 0.25;

/// The schedule of a dense nest, with the loop over blocks around it. Threads share that loop.
pub(super) fn in_blocks(schedule: &CpuSchedule, index: usize, rows: usize, processor: Processor) -> CpuSchedule {
    let mut blocked =
        CpuSchedule { split: (processor.threads > 1).then_some(index), cosplit: None, ..schedule.clone() };
    blocked.tiles.retain(|(tiled, size)| *tiled != index || *size < rows);
    blocked.tiles.insert(0, (index, rows));
    blocked
}

/// Turns the time that each step would take alone into its time within its row group.
pub(super) fn adjust(plans: &Plans, plan: &Plan, fused_rows: usize, processor: Processor, cycles: &mut [Cycles]) {
    let threads = processor.threads as f64;
    for (position, (step, cycles)) in plan.steps.iter().zip(cycles).enumerate() {
        let Some(group) = step.row_group else { continue };
        let nest = plans.nest(step);
        let blocks = (nest.indices[group.index].length as f64 / threads / fused_rows as f64).max(1.0);
        cycles.launch = if position == group.first_step { launch_cycles(threads) } else { 0.0 };
        cycles.unhidden += BLOCK_CYCLES * blocks;

        let earlier = Vec::from_iter(plan.steps[group.first_step..position].iter().map(|step| plans.nest(step)));
        let saving = |read: &Read| {
            let bytes = read.length() * processor.element_bytes as f64 / threads;
            let block_bytes = BLOCK_WORKING_SET * bytes / blocks;
            let is_in_l1 = block_bytes <= processor.hardware.l1_bytes as f64;
            let fused = if is_in_l1 { 0.0 } else { bytes / bandwidth(processor, block_bytes) };
            (bytes / bandwidth(processor, BLOCK_WORKING_SET * bytes) - fused).max(0.0)
        };
        let saved: f64 = cached_arrays(nest, group.index, &earlier).into_iter().map(saving).sum();
        cycles.memory = (cycles.memory - saved).max(MIN_TRAFFIC_SHARE * cycles.memory);
    }
}

/// One read of each array whose rows an earlier nest of the group has just brought into the cache.
fn cached_arrays<'a>(nest: &'a Nest, row: usize, earlier: &[&Nest]) -> Vec<&'a Read> {
    let is_touched = |read: &Read| {
        let mut touched = earlier.iter().flat_map(|nest| nest.all_reads().into_iter().chain([&nest.output]));
        touched.any(|other| other.buffer == read.buffer)
    };
    let follows_rows = |read: &Read| read.uses(row) || nest.position().is_some_and(|position| read.uses(position));
    let mut reads = nest.all_reads();
    reads.retain(|read| follows_rows(read) && is_touched(read));
    reads.sort_by_key(|read| &read.buffer);
    reads.dedup_by_key(|read| &read.buffer);
    reads
}
