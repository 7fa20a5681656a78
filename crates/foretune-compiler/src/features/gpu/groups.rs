//! What a row reduction executes and moves, where teams of threads take a format's groups of rows.

use super::balance::Balance;
use super::coarsening::Requests;
use super::items::{ITEM_INSTRUCTIONS, NARROW_REGISTERS, REDUCTION_STEP_INSTRUCTIONS, WIDE_REGISTERS};
use super::machine::{CHAINED_LOADS, LOOP_INSTRUCTIONS, SECTOR_BYTES, Usage, WORD_BYTES};
use super::{Cost, Estimator, Occupation};
use crate::compute::Nest;
use crate::features::work::{EntryWork, value_bytes};
use crate::schedule::GroupSchedule;

/// Finding a group's steps and writing its rows take this many loads in a chain.
const GROUP_LOADS: f64 = 2.0;
/// Sorted or reordered rows lie apart, so that their columns share this fraction of the sectors that neighbours would.
const MOVED_ROWS_SHARING: f64 = 0.5;
/// An entry of the remainder takes this many sectors for each pass over it, and this many instructions of a thread.
const REMAINDER_SECTORS: f64 = 2.0;
const REMAINDER_INSTRUCTIONS: f64 = 20.0;

pub(super) fn cost(estimator: &Estimator, nest: &Nest, schedule: &GroupSchedule) -> Cost {
    let &Estimator { ref machine, inputs, element_bytes, .. } = estimator;
    let reduction = nest.as_row_reduction().expect("only a row reduction has groups");
    let (work, rows) = (EntryWork::of(nest, reduction), inputs.items(reduction.is_transposed));
    let (sections, tiling, is_wide) = (schedule.sections, schedule.tiling, schedule.has_wide_rows());
    let (format, layout) = (sections.format, sections.layout);
    let profile = inputs.sections(reduction.is_transposed).of(format, layout);
    let [height, width, lanes, unroll, threads, element] =
        [layout.height, layout.width, schedule.lanes, schedule.unroll, schedule.threads, element_bytes]
            .map(|count| count as f64);
    let [outputs, tiles, own_outputs] = [tiling.outputs, tiling.tiles(), tiling.sums()].map(|count| count as f64);
    let (groups, steps, entries) = (profile.groups.max(1.0), profile.steps.max(1.0), rows.entries().max(1) as f64);
    let indices = steps * format.indices_per_step(layout) as f64;
    let (value_bytes, index_bytes) = (value_bytes(sections.value_table, element), (sections.index_bits / 8) as f64);

    // These are the cells and the columns of one step that a thread has.
    let own_cells = if is_wide { profile.cells / steps } else { width };
    let own_columns = if is_wide { indices / steps * width } else { width };
    let sums = if is_wide { height * own_outputs } else { 1.0 };
    let in_flight = unroll * own_columns * own_outputs;
    let registers = (if schedule.wide_offsets { WIDE_REGISTERS } else { NARROW_REGISTERS })
        + (sums + in_flight * work.gathered_rows + unroll * own_cells) * element / WORD_BYTES as f64;

    let sectors = |bytes: f64| (bytes / SECTOR_BYTES).ceil();
    let (matrix, dense, output) = if is_wide {
        let row_sectors = outputs / (tiling.columns * tiling.width) as f64
            * sectors((tiling.columns * tiling.width) as f64 * element);
        ((profile.cells + indices) * tiles, indices * width * row_sectors, groups * height * row_sectors)
    } else {
        let step_sectors =
            sectors(lanes * height * width * value_bytes) * width + sectors(lanes * indices / steps * index_bytes);
        // Neighbouring rows are taken to share sectors as a row's neighbouring entries do.
        let sharing = (1.0 - rows.scatter()) * if sections.has_row_of() { MOVED_ROWS_SHARING } else { 1.0 };
        let dense = match format.has_exact_columns() {
            true => profile.cells * (1.0 - sharing),
            false => steps * width * sectors(format.columns_per_load(layout) as f64 / width * element),
        };
        (
            steps / lanes * step_sectors,
            dense,
            groups * if sections.has_row_of() { height } else { sectors(height * element) },
        )
    };

    let turns = steps / groups / lanes + (lanes - 1.0) / lanes / 2.0;
    let blocks = (groups / schedule.groups_per_block() as f64).ceil() * tiles;
    let warps = blocks * threads / machine.warp;
    let per_turn = own_cells * (1.0 + f64::from(format.has_fill()) + own_outputs * (1.0 + work.extra_operations))
        + own_columns * (1.0 + tiling.tile as f64 * work.gathered_rows + work.gathered_scalars)
        + LOOP_INSTRUCTIONS / unroll;
    let per_thread = ITEM_INSTRUCTIONS + REDUCTION_STEP_INSTRUCTIONS * lanes.log2() + sums * work.epilogue_instructions;
    let remainder_threads = profile.left_out * tiles * tiling.columns as f64;
    let remainder_sectors = profile.left_out * (REMAINDER_SECTORS * tiles + outputs * element / SECTOR_BYTES);
    let shared_lanes = lanes / schedule.shuffled_lanes() as f64;
    let dense_elements =
        rows.rows() as f64 * outputs + rows.cols() as f64 * work.elements_per_column() + work.epilogue_elements;
    let matrix_bytes = profile.cells * value_bytes + indices * index_bytes + profile.left_out * (element + index_bytes);
    let usage = Usage {
        blocks,
        threads,
        shared_bytes: if shared_lanes > 1.0 { threads * element } else { 0.0 },
        registers,
        spills: registers > machine.register_limit(threads),
        independent: in_flight,
        register_reuse: own_cells * own_outputs / (own_columns * (own_outputs + 1.0) + own_cells),
        arithmetic: 2.0 * entries * outputs * (1.0 + work.extra_operations),
        global_transactions: matrix + dense * work.gathered_rows + output + remainder_sectors,
        shared_transactions: 2.0 * warps * shared_lanes.log2(),
        warp_instructions: warps * (turns * per_turn + per_thread)
            + remainder_threads * REMAINDER_INSTRUCTIONS / machine.warp,
        working_set: matrix_bytes + dense_elements * element,
    };

    let remainder_turns = schedule
        .remainder()
        .filter(|_| layout.longest > 0)
        .map_or(0.0, |remainder| rows.longest_row().saturating_sub(layout.longest) as f64 / remainder.lanes as f64);
    let longest_turns = (profile.longest_steps / lanes).ceil() + remainder_turns;
    let waits = |turns: f64| GROUP_LOADS + CHAINED_LOADS * turns / if turns >= unroll { unroll } else { 1.0 };
    let waiting_us = machine.load_us(&usage) * (machine.waves(&usage).ceil() * waits(turns)).max(waits(longest_turns));
    Cost {
        usage,
        requests: Requests {
            loads: in_flight / tiling.width as f64,
            bytes: machine.warp * tiling.width as f64 * element,
        },
        bounds_us: machine.bounds_us(&usage, waiting_us),
        launches: 1.0 + f64::from(profile.left_out > 0.0),
        occupation: Occupation::Rows(Balance {
            entries,
            team_capacity: profile.cells + profile.left_out,
            block_capacity: turns * lanes * groups * profile.cells / steps + profile.left_out,
            tiling,
            mean_lanes: lanes,
            longest_turns,
            items_per_row: 1.0 + profile.left_out.min(rows.rows() as f64) / rows.rows().max(1) as f64,
        }),
    }
}
