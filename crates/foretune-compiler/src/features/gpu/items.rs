//! What a row reduction executes and moves, where teams of threads take its items.

use super::balance::Balance;
use super::coarsening::Requests;
use super::item_profile::Profile;
use super::machine::{BANKS, CHAINED_LOADS, GpuMachine, LOOP_INSTRUCTIONS, SECTOR_BYTES, Usage, WORD_BYTES};
use super::{Cost, Estimator, Occupation};
use crate::compute::Nest;
use crate::features::work::{EntryWork, value_bytes};
use crate::schedule::{ItemSchedule, Staging};

/// The registers for a thread's position and addresses, with 32-bit offsets and with 64-bit ones.
pub(super) const NARROW_REGISTERS: f64 = 20.0;
pub(super) const WIDE_REGISTERS: f64 = 28.0;
/// An entry is a value and a column, each of which takes a register, a load or a word of shared memory.
const ENTRY_WORDS: f64 = 2.0;
/// Teams that read a run's entries fall where their rows happen to start, and about this many collide in a bank.
const RUN_CONFLICTS: f64 = 2.0;
/// Finding an item and writing its result takes this many instructions, and this many loads in a chain.
pub(super) const ITEM_INSTRUCTIONS: f64 = 25.0;
const ITEM_LOADS: f64 = 3.0;
/// A step of a team's reduction is an exchange and an addition.
pub(super) const REDUCTION_STEP_INSTRUCTIONS: f64 = 2.0;
/// On the merge path, a thread's bisection and scan take this many instructions, and each of its steps this many.
const PATH_THREAD_INSTRUCTIONS: f64 = 90.0;
const PATH_STEP_INSTRUCTIONS: f64 = 8.0;
/// Reading a staged product takes this share of a global load's latency.
const STAGED_LATENCY: f64 = 0.1;
/// The launch that adds up a split row's partial sums has this many loads in flight.
const PIECES_IN_FLIGHT: f64 = 4.0;

pub(super) fn cost(estimator: &Estimator, nest: &Nest, schedule: &ItemSchedule) -> Cost {
    let &Estimator { ref machine, inputs, element_bytes, .. } = estimator;
    let reduction = nest.as_row_reduction().expect("only a row reduction has items");
    let work = EntryWork::of(nest, reduction);
    let profiles = inputs.items(reduction.is_transposed);
    let profile = match schedule.follows_merge_path {
        true => profiles.along_merge_path(schedule.partition),
        false => profiles.of(schedule.partition),
    };
    let entries = profiles.entries() as f64;
    let outputs = schedule.tiling.outputs as f64;
    let element = element_bytes as f64;
    let index_bytes = (schedule.index_bits / 8) as f64;
    let threads = schedule.threads as f64;
    let columns = schedule.tiling.columns as f64;
    let tile = schedule.tiling.tile as f64;
    let tiles = schedule.tiling.tiles() as f64;
    let width = schedule.tiling.width as f64;
    let vector = (schedule.vector * schedule.tiling.width) as f64;
    let value_bytes = value_bytes(schedule.value_table, element);
    let unroll = interleaved_loads(schedule) as f64;
    let in_flight = unroll * tile * vector;
    let registers = (if schedule.wide_offsets { WIDE_REGISTERS } else { NARROW_REGISTERS })
        + (tile * width + in_flight * work.gathered_rows) * element / WORD_BYTES as f64
        + (ENTRY_WORDS + work.gathered_scalars) * unroll;

    // These are the sectors for each element, where `together` neighbouring ones are loaded at once.
    let sectors = |together: f64, bytes: f64| (together * bytes / SECTOR_BYTES).ceil() / together;
    let loaded_together = match schedule.staging {
        Staging::None => profile.lanes * vector / width,
        Staging::TeamEntries | Staging::TeamRegisters => profile.lanes * columns,
        Staging::RunEntries | Staging::RunProducts => threads,
    };

    let matrix = entries * tiles * (sectors(loaded_together, value_bytes) + sectors(loaded_together, index_bytes));
    let row_sectors = if outputs > 1.0 { outputs * sectors(columns * width, element) } else { 1.0 };
    // Lanes that take neighbouring entries of a row may find their columns in one sector.
    let scalar_sectors = profiles.scatter().max(1.0 / loaded_together);
    let dense = entries * work.gathered_rows * if outputs > 1.0 { row_sectors } else { scalar_sectors }
        + entries * work.gathered_scalars * tiles * scalar_sectors;
    let epilogue_reads = work.epilogue_elements / (profiles.rows().max(1) as f64 * outputs);

    let warp_iterations = profile.block_iterations * tiles * threads / machine.warp;
    let item_warps = profile.items * tiles * profile.lanes * columns / machine.warp;
    // Teams that read the same place of their staged pieces are a piece apart, and so fall on different banks.
    let has_conflicts =
        schedule.partition.capacity > 0 && !schedule.follows_merge_path && profile.lanes * columns < machine.warp;
    let staged_reads = warp_iterations * if has_conflicts { RUN_CONFLICTS } else { 1.0 };
    let staging = match schedule.staging {
        Staging::None => 0.0,
        Staging::TeamRegisters => ENTRY_WORDS * warp_iterations,
        _ => ENTRY_WORDS * (entries * tiles / machine.warp + staged_reads),
    };
    let reduction_steps = if schedule.shuffle { profile.lanes.log2() } else { profile.lanes - 1.0 } * tile * width;
    let bank_rows = (machine.warp * element / (BANKS * WORD_BYTES) as f64).max(1.0);
    let reducing = if schedule.reduces_in_shared_memory() { item_warps * (reduction_steps + tile) } else { 0.0 };
    let operations = tile * width * (1.0 + work.extra_operations);
    let per_iteration = tile * work.gathered_rows
        + operations
        + work.gathered_scalars
        + ENTRY_WORDS / vector * width
        + LOOP_INSTRUCTIONS / unroll;
    let per_item =
        ITEM_INSTRUCTIONS + REDUCTION_STEP_INSTRUCTIONS * reduction_steps + tile * width * work.epilogue_instructions;
    let path_warps = f64::from(schedule.follows_merge_path) * profile.blocks * threads / machine.warp;
    let path_instructions = path_warps * (PATH_THREAD_INSTRUCTIONS + PATH_STEP_INSTRUCTIONS * unroll);
    let dense_elements =
        profiles.rows() as f64 * outputs + profiles.cols() as f64 * work.elements_per_column() + work.epilogue_elements;
    let usage = Usage {
        blocks: profile.blocks * tiles,
        threads,
        shared_bytes: schedule.shared_bytes(element_bytes) as f64,
        registers,
        spills: registers > machine.register_limit(threads),
        independent: in_flight,
        register_reuse: tile * width / (tile * width + ENTRY_WORDS),
        arithmetic: 2.0 * entries.max(1.0) * outputs * (1.0 + work.extra_operations),
        global_transactions: matrix + dense + profile.items * (row_sectors * (1.0 + epilogue_reads) + 1.0),
        shared_transactions: staging + reducing * bank_rows,
        warp_instructions: warp_iterations * per_iteration + staging + item_warps * per_item + path_instructions,
        working_set: entries * (value_bytes + index_bytes) + dense_elements * element,
    };
    // A lane interleaves entries only where it has as many as the unrolled loop takes, and else goes one by one.
    let interleaved =
        if schedule.follows_merge_path || profile.lane_iterations >= unroll * profile.lanes * profile.items {
            unroll
        } else {
            1.0
        };
    let rows = profiles.rows().max(1) as f64;
    Cost {
        usage,
        requests: Requests { loads: interleaved * tile, bytes: machine.warp * vector * element },
        bounds_us: machine.bounds_us(&usage, waiting_us(machine, &usage, &profile, schedule, &work)),
        launches: 1.0 + f64::from(profile.split_rows > 0.0),
        occupation: Occupation::Rows(Balance {
            entries: entries.max(1.0),
            team_capacity: profile.lane_iterations,
            block_capacity: profile.block_iterations * schedule.partition.slots as f64,
            tiling: schedule.tiling,
            mean_lanes: profile.lanes,
            longest_turns: profile.longest_iterations,
            items_per_row: profile.items.max(1.0) / rows,
        }),
    }
}

/// The loads of entries that a thread issues before it uses one.
fn interleaved_loads(schedule: &ItemSchedule) -> usize {
    if schedule.follows_merge_path { schedule.partition.capacity / schedule.threads } else { schedule.unroll }
}

/// The time if only waiting for loads counted, in the typical blocks of each wave or in the slowest block.
fn waiting_us(
    machine: &GpuMachine,
    usage: &Usage,
    profile: &Profile,
    schedule: &ItemSchedule,
    work: &EntryWork,
) -> f64 {
    let chained = match schedule.staging {
        Staging::RunProducts if !schedule.follows_merge_path => STAGED_LATENCY,
        _ if work.elements_per_column() > 0.0 => CHAINED_LOADS,
        _ => 1.0,
    };
    let interleaved = (interleaved_loads(schedule) * schedule.vector) as f64;
    let waits = |iterations: f64| ITEM_LOADS + chained * iterations / interleaved;
    let typical = machine.waves(usage).ceil() * waits(profile.block_iterations / profile.blocks);
    let slowest = waits(profile.longest_iterations);
    machine.load_us(usage) * (typical.max(slowest) + (profile.longest_pieces - 1.0) / PIECES_IN_FLIGHT)
}
