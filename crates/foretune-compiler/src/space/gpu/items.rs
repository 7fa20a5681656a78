//! The knobs of a matrix's row reduction whose rows are cut into items.

use std::ops::Range;

use foretune_core::{Settings, Value};

use super::Context;
use crate::CompileError;
use crate::compute::{IndexKind, Nest, RowReduction};
use crate::schedule::{ItemSchedule, Partition, Staging};
use crate::space::knob::{Choice, Knob, Knobs, powers_of_two};
use crate::space::term::{Condition, Count, Values};
use crate::space::{NARROW_COORDINATES, index_bits};
use crate::target::gpu::CUDA_WARP;

/// More lanes than this are better had by splitting the row.
const MAX_TEAM_THREADS: usize = CUDA_WARP;
/// The lengths of the pieces that long rows may be cut into.
const PIECES: [usize; 4] = [64, 256, 1024, LONGEST_PIECE];
const LONGEST_PIECE: usize = 4096;
const USUAL_BLOCK_THREADS: usize = 128;
/// The most values that a thread has in flight. More would spill from its registers.
const MAX_IN_FLIGHT: usize = 32;
const INDEX_BYTES: usize = 4;
/// The packer's numbers for each item.
const ITEM_NUMBERS: usize = 4;

pub(super) struct ItemKnobs {
    pub slots: Range<usize>,
    /// The frozen control: a thread for each output, with very long rows split so that one cannot take for ever.
    pub control: Settings,
    outputs: usize,
    /// Whether staged entries can be evaluated before their rows are known.
    stages_products: bool,
    block_entries: Count,
    bucket: Condition,
    long_rows: Count,
    block_threads: Count,
    row_lanes: Count,
    reduction: Choice<Reduction>,
    vector: Count,
    column_threads: Count,
    tile: Count,
    stage: Condition,
    unroll: Count,
    index_bits: Count,
}

#[derive(Clone, Copy, PartialEq)]
enum Reduction {
    Shuffle,
    Serial,
}

/// The roles of a nest's indices, if it can run as items.
pub(super) fn roles(nest: &Nest) -> Option<RowReduction> {
    let outputs = nest.dense(IndexKind::Output);
    let has_fixed_rows = outputs.len() <= 1 && outputs.iter().all(|index| nest.indices[*index].constant().is_some());
    let has_plain_reads = nest.position().is_none() && nest.all_reads().iter().all(|read| read.is_unconditional(nest));
    nest.as_row_reduction().filter(|_| has_fixed_rows && has_plain_reads)
}

/// An upper bound on the elements of a packed buffer.
pub(super) fn max_packed_elements(nest: &Nest, roles: RowReduction) -> usize {
    let entries = nest.sparse.as_ref().map_or(0, |sparse| nest.indices[sparse.cell].length);
    // Every piece of a split row but its last is full, so there are at most two for each shortest piece's worth.
    let pieces = 2 * entries / PIECES[0];
    let item_numbers = ITEM_NUMBERS * (nest.indices[roles.row].length + pieces);
    entries.max(item_numbers).max(pieces.saturating_mul(roles.dense_columns(nest)))
}

impl ItemKnobs {
    /// Without `may_have_runs`, the device cannot bind the buffer that says which items a block takes.
    pub fn declare(
        knobs: &mut Knobs,
        context: Context,
        roles: RowReduction,
        may_have_runs: bool,
    ) -> Result<Self, CompileError> {
        let Context { nest, gpu, capabilities, inputs, vector_lanes, .. } = context;
        let (outputs, profiles) = (roles.dense_columns(nest), inputs.items(roles.is_transposed));
        let (is_wide, team) = (outputs > 1, widest_team(outputs));
        if outputs.div_ceil(team) > gpu.max_grid_y {
            return Err(CompileError::RowTooLong(outputs));
        }
        let first_slot = knobs.declared.len();
        let split = Knob::choice("split", "whether a block takes a number of rows, or a number of non-zeros");
        let split = knobs.choice(split, [("rows", true), ("nonzeros", false)]);
        let (by_rows, by_nonzeros) = (split.is(true), split.is(false));

        let block_entries =
            Knob::count("block_entries", "non-zeros and rows for a block", [256, 512, 1024, 2048, 4096]);
        let bucket = Knob::flag("bucket", "group rows by length, and give longer ones more lanes");
        // A limit at or above the longest row changes nothing on this matrix, but the last guards other matrices.
        let pieces = PIECES.into_iter().filter(|piece| *piece < profiles.longest_row()).chain([0, LONGEST_PIECE]);
        let long_rows = Knob::count("long_rows", "split rows into pieces of this length, unless 0", pieces);
        let blocks = [64, 128, 256, 512].into_iter().filter(|threads| *threads <= gpu.max_block_threads);
        let block_threads = Knob::count("block_threads", "threads in a block", blocks);
        let row_lanes =
            Knob::count("row_lanes", "the most threads that share a row's entries", powers_of_two(MAX_TEAM_THREADS));
        let shuffle = capabilities.has_shuffles.then_some(("shuffle", Reduction::Shuffle));
        let reductions = shuffle.into_iter().chain([("serial", Reduction::Serial)]);
        let widths = powers_of_two(vector_lanes).filter(|width| !is_wide || outputs.is_multiple_of(*width));
        let column_threads = Knob::count("column_threads", "threads that share a row's outputs", powers_of_two(team));
        let tile =
            Knob::count("tile", "vectors of outputs in a thread", powers_of_two(outputs.next_power_of_two().min(8)));
        let stage = Knob::flag("stage", "load the sparse entries into shared memory first");
        let unroll =
            Knob::count("unroll", "thread coarsening: entries that a lane loads before it uses one", [1, 2, 4, 8]);
        let may_be_narrow = capabilities.has_16_bit_indices && profiles.cols() <= NARROW_COORDINATES;
        let control = [(&block_threads, USUAL_BLOCK_THREADS), (&column_threads, team), (&long_rows, LONGEST_PIECE)]
            .map(|(knob, count)| (knobs.full_name(knob), Value::from(count)));

        let block_entries = knobs.count(block_entries.default_at_most(1024).neutral(0).when(&by_nonzeros));
        let bucket = knobs.flag(bucket.when(&by_rows));
        let long_rows = knobs.count(long_rows.default_at_most(LONGEST_PIECE));
        let block_threads = knobs.count(block_threads.default_at_most(USUAL_BLOCK_THREADS));
        let row_lanes = knobs.count(row_lanes.default_at_most(if is_wide { 1 } else { 8 }));
        let reduction = Knob::choice("reduction", "how lanes add up their sums").when(row_lanes.above(1));
        let handles = Self {
            reduction: knobs.choice(reduction, reductions),
            vector: knobs.count(Knob::count("vector", "elements in a load", widths)),
            column_threads: knobs.count(column_threads.default_at_most(team).when(is_wide)),
            tile: knobs.count(tile.when(is_wide)),
            stage: knobs.flag(stage.when(by_nonzeros | is_wide)),
            unroll: knobs.count(unroll),
            index_bits: knobs.count(index_bits("width of a stored column index", may_be_narrow)),
            slots: first_slot..knobs.declared.len(),
            control: control.into_iter().collect(),
            outputs,
            stages_products: !is_wide && !nest.inner().uses(roles.row),
            block_entries,
            bucket,
            long_rows,
            block_threads,
            row_lanes,
        };
        handles.bound_threads(knobs, context);
        handles.bound_blocks(knobs, context, &by_rows);
        knobs.rule((by_rows & !&handles.bucket & !&handles.stage) | may_have_runs, "the device binds no more buffers");
        Ok(handles)
    }

    fn bound_threads(&self, knobs: &mut Knobs, context: Context) {
        let Self { outputs, row_lanes, vector, column_threads, tile, stage, unroll, .. } = self;
        if *outputs == 1 {
            let is_plain = unroll.equals(1) & !stage;
            return knobs.rule(vector.equals(1) | is_plain, "a wide load of entries is not unrolled or staged as well");
        }
        let (span, padded) = (column_threads * vector * tile, outputs.next_power_of_two());
        let min_span = (padded / 8).min(widest_team(*outputs)).max(outputs.div_ceil(context.gpu.max_grid_y));
        knobs.rule((row_lanes * column_threads).at_most(MAX_TEAM_THREADS), "a row's threads must lie in one warp");
        knobs.rule(span.at_most(padded), "a block must not cover far more outputs than a row has");
        knobs.rule(span.at_least(min_span), "a row must not take too many blocks");
        knobs.rule((vector * tile * unroll).at_most(MAX_IN_FLIGHT), "loads in flight must fit in registers");
    }

    fn bound_blocks(&self, knobs: &mut Knobs, Context { gpu, element_bytes, .. }: Context, by_rows: &Condition) {
        let Self { block_entries, long_rows, block_threads, row_lanes, reduction, vector, tile, stage, .. } = self;
        knobs.rule(by_rows | long_rows.below(block_entries), "a block's own limit splits rows already");
        let entry_bytes = element_bytes + if self.stages_products { 0 } else { INDEX_BYTES };
        let staged_bytes = stage.count() * by_rows.select(block_threads, block_entries) * entry_bytes;
        let sums = if self.outputs > 1 { block_threads * vector * tile } else { block_threads.clone() };
        let reduced_bytes = (row_lanes.above(1) & reduction.is(Reduction::Serial)).count() * sums * element_bytes;
        knobs.rule(
            (staged_bytes + reduced_bytes).at_most(gpu.max_shared_bytes),
            "the device has no more shared memory for a block",
        );
    }

    pub fn read(&self, values: &Values, wide_offsets: bool) -> ItemSchedule {
        let threads = self.block_threads.value(values);
        let columns = self.column_threads.value(values);
        let capacity = self.block_entries.value(values);
        // No item may overflow a run.
        let longest =
            [self.long_rows.value(values), capacity].into_iter().filter(|limit| *limit > 0).min().unwrap_or(0);
        let (bucket, lanes) = (self.bucket.holds(values), self.row_lanes.value(values));
        ItemSchedule {
            partition: Partition { longest, bucket, capacity, slots: threads / columns, lanes },
            threads,
            columns,
            shuffle: self.reduction.value(values) == Some(Reduction::Shuffle),
            staging: match (self.stage.holds(values), capacity) {
                (false, _) => Staging::None,
                (true, 0) => Staging::TeamEntries,
                (true, _) if self.stages_products => Staging::RunProducts,
                (true, _) => Staging::RunEntries,
            },
            vector: self.vector.value(values),
            tile: self.tile.value(values),
            unroll: self.unroll.value(values),
            index_bits: self.index_bits.value(values),
            wide_offsets,
            outputs: self.outputs,
        }
    }
}

fn widest_team(outputs: usize) -> usize {
    outputs.next_power_of_two().min(MAX_TEAM_THREADS)
}
