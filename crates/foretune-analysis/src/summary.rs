//! Turns the traces of the sampled blocks into the counts of a whole launch.

use rustc_hash::FxHashMap;

use crate::counts::{ArrayTraffic, BlockGroup, SECTOR_BYTES};
use crate::interpreter::{BlockTrace, Kernel};
use crate::program::Region;
use crate::sampling::Sample;
use crate::{Counter, Counts};

/// The waits are worked out once with no misses and once with misses of this many cycles. The difference tells how many
/// misses are exposed, whatever a miss takes on a given GPU.
const NOMINAL_MISS_CYCLES: f64 = 300.0;

/// The cycles that each basic block waits if every load hits, and the misses that it waits for.
pub(crate) struct Waits {
    stall_cycles: Vec<f64>,
    exposed_misses: Vec<f64>,
}

impl Waits {
    pub fn new(kernel: &Kernel<'_>, samples: &[Sample]) -> Self {
        let mut has_run = vec![false; kernel.block_lengths.len()];
        let mut outcomes: FxHashMap<usize, [f64; 2]> = FxHashMap::default();
        for Sample { trace, blocks, .. } in samples {
            for executions in &trace.executions {
                has_run.iter_mut().zip(executions).for_each(|(has_run, count)| *has_run |= *count > 0.0);
            }
            for (index, load) in &trace.requests.loads {
                let [misses, requests] = outcomes.entry(*index).or_default();
                *misses += blocks * load.misses;
                *requests += blocks * load.requests;
            }
        }
        let miss_rate =
            |index| outcomes.get(&index).map_or(0.0, |[misses, requests]| misses / requests.max(f64::MIN_POSITIVE));
        let stall_cycles = kernel.code.stall_cycles(kernel.program, &has_run, |_| 0.0);
        let with_misses =
            kernel.code.stall_cycles(kernel.program, &has_run, |index| NOMINAL_MISS_CYCLES * miss_rate(index));
        let exposed_misses =
            with_misses.iter().zip(&stall_cycles).map(|(long, short)| (long - short) / NOMINAL_MISS_CYCLES);
        Self { exposed_misses: exposed_misses.collect(), stall_cycles }
    }
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

pub(crate) fn block_counts(kernel: &Kernel<'_>, trace: &BlockTrace, waits: &Waits) -> Counts {
    let mut counts = trace.requests.counts;
    for (block, issued) in kernel.code.issued.iter().enumerate() {
        counts.add_scaled(issued, trace.executions.iter().map(|executions| executions[block]).sum());
    }
    let longest =
        |per_block: &[f64]| trace.executions.iter().map(|executions| dot(executions, per_block)).fold(0.0, f64::max);
    counts[Counter::LongestWarpInstructions] = longest(&kernel.block_lengths);
    counts[Counter::StallCycles] = longest(&waits.stall_cycles);
    counts[Counter::ExposedMisses] = longest(&waits.exposed_misses);
    counts
}

/// Averages the counts of each group's samples.
pub(crate) fn groups(samples: &[Sample], counts: &[Counts]) -> Vec<BlockGroup> {
    let mut groups = vec![BlockGroup::default(); samples.iter().map(|sample| sample.group + 1).max().unwrap_or(0)];
    samples.iter().for_each(|sample| groups[sample.group].blocks += sample.blocks);
    for (sample, counts) in samples.iter().zip(counts) {
        let group = &mut groups[sample.group];
        group.counts.add_scaled(counts, sample.blocks / group.blocks);
    }
    groups
}

/// The traffic of each array that the launch touches.
pub(crate) fn traffic(kernel: &Kernel<'_>, samples: &[Sample]) -> Vec<ArrayTraffic> {
    let program = kernel.program;
    let of_array = |(array, region): (usize, &Region<'_>)| {
        let mut traffic =
            ArrayTraffic { name: region.name.to_owned(), array_bytes: region.bytes as f64, ..ArrayTraffic::default() };
        let mut address_registers = Vec::new();
        for Sample { trace, blocks, .. } in samples {
            let usage = trace.requests.arrays[array];
            let Some((lowest, highest)) = usage.extent else { continue };
            traffic.loaded_bytes += blocks * usage.missed_sectors * SECTOR_BYTES as f64;
            traffic.stored_bytes += blocks * usage.stored_sectors * SECTOR_BYTES as f64;
            traffic.atomic_updates += blocks * usage.atomic_updates;
            traffic.block_span_bytes = traffic.block_span_bytes.max((highest - lowest) as f64);
            // Published kernel files declare some arrays shorter than the kernel takes them to be.
            traffic.array_bytes = traffic.array_bytes.max(highest as f64);
            let loads = trace.requests.loads.iter().filter(|(_, load)| load.array == array);
            address_registers.extend(loads.filter_map(|(index, _)| program.instructions[*index].source(0).register()));
        }
        traffic.is_gathered = program.is_gather(address_registers);
        (traffic.loaded_bytes + traffic.stored_bytes > 0.0).then_some(traffic)
    };
    program.layout.regions.iter().enumerate().filter_map(of_array).collect()
}
