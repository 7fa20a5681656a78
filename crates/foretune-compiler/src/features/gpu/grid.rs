//! What a nest executes and moves, where blocks take tiles of its output.

use super::coarsening::Requests;
use super::machine::{CHAINED_LOADS, LOOP_INSTRUCTIONS, Usage, WORD_BYTES};
use super::transactions::{Counter, Traffic};
use super::{Cost, Estimator, Occupation};
use crate::compute::{IndexKind, Nest};
use crate::features::Inputs;
use crate::features::work::{dense_elements, epilogue_elements, epilogue_instructions, term_operations};
use crate::schedule::{Axis, GridSchedule};
use crate::target::gpu::WIDEST_LOAD;

/// NVRTC 13 takes this many registers on sm_90 for a thread's position and addresses.
pub(crate) const BASE_REGISTERS: f64 = 12.0;
/// It takes this many more for 64-bit offsets, and for its own unrolling of a sum.
const WIDE_OFFSET_REGISTERS: f64 = 6.0;
const LOOP_REGISTERS: f64 = 26.0;
/// Where a thread does not interleave, it keeps to the most registers at which every thread of a multiprocessor fits.
const THRIFTY_REGISTERS: f64 = 32.0;
/// What is in shared memory comes soon, and so is loaded late. This share of it takes no register.
const LATE_SHARE: f64 = 0.5;
/// A thread takes this many instructions, and this many loads in a chain, to find its place and finish.
const THREAD_INSTRUCTIONS: f64 = 20.0;
const THREAD_LOADS: f64 = 2.0;
/// The instructions for each sum in a step of the lanes' reduction.
const REDUCTION_STEP_INSTRUCTIONS: f64 = 3.0;
/// Where every load is shared by a warp's worth of threads, one iteration in this many waits for memory.
const ITERATIONS_PER_MISS: f64 = 8.0;
/// A prefetched copy still waits for this share of the latency.
const PREFETCHED_LATENCY: f64 = 0.2;
/// On the GPUs that are built for doubles, tensor cores multiply them at twice the rate of the plain units.
const TENSOR_CORE_SHARE: f64 = 0.5;
/// Where the last block merges the pieces, that takes this share of a second launch's time.
const SINGLE_LAUNCH_SHARE: f64 = 0.5;
/// This keeps the mean size of a request finite where there are none.
const MIN_REQUESTS: f64 = 1e-9;

/// The size of a launch, before its sums are split into pieces.
struct Extent {
    blocks: f64,
    slices: f64,
    /// The mean number of terms that lanes share, and the most in one slice of a walk.
    terms: f64,
    longest: f64,
}

impl Extent {
    fn of(nest: &Nest, schedule: &GridSchedule, inputs: &Inputs) -> Self {
        let blocks_along = |index: usize| nest.indices[index].length.div_ceil(schedule.span(nest, index)) as f64;
        let mut extent = Self {
            blocks: nest.dense(IndexKind::Output).into_iter().map(blocks_along).product(),
            slices: 1.0,
            terms: schedule.shared_sum.map_or(1.0, |index| nest.indices[index].length as f64),
            longest: 0.0,
        };
        if let Some(walk) = &schedule.walk {
            let census = inputs.census();
            let entries = census.entries.max(1) as f64;
            extent.slices = if nest.has_sparse_output() { entries } else { census.nodes(nest, walk)[0].max(1.0) };
            if nest.sums_entries() {
                extent.terms = entries / extent.slices;
                extent.longest = census.longest(&walk.order[..walk.slice_modes]) as f64;
            }
            extent.blocks *= (extent.slices / (schedule.spread(Axis::Slices)[0] * schedule.slice_tile) as f64).ceil();
        }
        extent
    }
}

pub(super) fn cost(estimator: &Estimator, nest: &Nest, schedule: &GridSchedule) -> Cost {
    let &Estimator { ref machine, inputs, element_bytes, wide_offsets, .. } = estimator;
    let counter = Counter { nest, schedule, element_bytes: element_bytes as i64, warp: machine.warp as usize };
    let extent = Extent::of(nest, schedule, inputs);
    let threads = schedule.block_threads() as f64;
    let sums = schedule.sums() as f64;
    let lanes = schedule.lanes() as f64;
    let pieces = schedule.pieces as f64;
    let outputs = nest.volume(&nest.dense(IndexKind::Output)) * extent.slices;
    let blocks = extent.blocks * pieces;
    let warps = blocks * (threads / machine.warp).ceil();
    let per_iteration = (schedule.coarsen * schedule.shared_sum.map_or(1, |index| schedule.runs[index])) as f64;
    let mut inner_sums = nest.dense(IndexKind::Reduced);
    inner_sums.retain(|index| schedule.shared_sum != Some(*index));
    let inner = nest.volume(&inner_sums);
    let iterations_for = |terms: f64| (terms / pieces / lanes).ceil() / per_iteration * inner;
    let iterations = iterations_for(extent.terms);
    let stages = schedule.stages(nest);
    let steps = schedule.shared_sum.map_or(1.0, |_| (extent.terms / pieces / schedule.step as f64).ceil());

    let mut traffic = Traffic::default();
    counter.count_reads(&mut traffic, &stages, iterations);
    counter.count_copies(&mut traffic, &stages, steps);
    // A partial sum is written, and then read again.
    let output_transfers = if pieces > 1.0 { 2.0 } else { 1.0 } + epilogue_elements(nest) / outputs / pieces;
    let global = traffic.global + counter.output_sectors() * output_transfers;
    let words = (element_bytes / WORD_BYTES) as f64;
    // Each step of a reduction through shared memory is a store and a load.
    let shared = traffic.shared + 2.0 * sums * (lanes / schedule.shuffled_lanes() as f64).log2() * words;

    let live = traffic.loaded - LATE_SHARE * traffic.staged + traffic.held + nest.body.as_ref().map_or(0.0, |_| sums);
    let needed = BASE_REGISTERS + words * live;
    // Further loops inside the sum keep an address for each load.
    let addresses = if inner > 1.0 { traffic.loaded } else { 0.0 };
    let taken = match nest.body {
        None => needed,
        Some(_) if schedule.interleaves() => LOOP_REGISTERS + addresses + needed,
        Some(_) => (LOOP_REGISTERS + needed).min(THRIFTY_REGISTERS),
    };
    let limit = machine.register_limit(threads);
    let term_operations = term_operations(nest);
    let multiply_adds = sums * per_iteration * term_operations;
    let finishing = sums * (REDUCTION_STEP_INSTRUCTIONS * lanes.log2().max(1.0) + epilogue_instructions(nest));
    let arithmetic_share = if schedule.tensor_cores.is_some() { TENSOR_CORE_SHARE } else { 1.0 };
    let looping = iterations * (arithmetic_share * multiply_adds + traffic.instructions + LOOP_INSTRUCTIONS);
    let usage = Usage {
        blocks,
        threads,
        shared_bytes: (schedule.shared_memory(nest) * element_bytes) as f64,
        registers: (taken + if wide_offsets { WIDE_OFFSET_REGISTERS } else { 0.0 }).min(limit),
        spills: needed > limit,
        independent: sums * per_iteration,
        register_reuse: multiply_adds / traffic.loaded.max(1.0),
        arithmetic: 2.0 * outputs * extent.terms * inner * term_operations,
        global_transactions: warps * global,
        shared_transactions: warps * shared,
        warp_instructions: warps * (looping + traffic.copying + THREAD_INSTRUCTIONS + finishing),
        working_set: dense_elements(nest) * element_bytes as f64,
    };

    let reads_memory =
        nest.reads().iter().any(|read| !schedule.staged.contains(&read.buffer) && nest.reuse(read) < machine.warp);
    let waits = |iterations: f64| {
        let in_loop = if reads_memory {
            iterations * if nest.sums_entries() { CHAINED_LOADS } else { 1.0 }
        } else if stages.is_empty() {
            iterations / ITERATIONS_PER_MISS
        } else {
            match schedule.prefetch {
                _ if schedule.is_async => steps * PREFETCHED_LATENCY / (schedule.buffers - 1) as f64,
                true => steps * PREFETCHED_LATENCY,
                false => steps,
            }
        };
        THREAD_LOADS + in_loop
    };
    let all_waits = (machine.waves(&usage).ceil() * waits(iterations)).max(waits(iterations_for(extent.longest)));
    let Requests { loads, bytes } = traffic.requests;
    let has_opening = !schedule.covers(nest) && (pieces > 1.0 || !nest.only_updates());
    Cost {
        usage,
        requests: Requests { loads, bytes: (bytes / loads.max(MIN_REQUESTS)).min(machine.warp * WIDEST_LOAD as f64) },
        bounds_us: machine.bounds_us(&usage, machine.load_us(&usage) * all_waits),
        launches: 1.0
            + f64::from(pieces > 1.0) * if schedule.is_single_launch { SINGLE_LAUNCH_SHARE } else { 1.0 }
            + f64::from(has_opening),
        occupation: Occupation::Grid { output_use: outputs / (extent.blocks * threads / lanes * sums) },
    }
}
