//! The knobs of a matrix's row reduction. Its rows are cut into items in CSR, and taken as groups in other formats.

use std::ops::Range;

use foretune_core::{Settings, Value};

use super::Context;
use super::formats::{MAX_SUMS, StorageKnobs};
use crate::CompileError;
use crate::compute::{IndexKind, Nest, RowReduction};
use crate::format::CSR;
use crate::schedule::{GpuSchedule, GroupSchedule, ItemSchedule, OutputTiling, Partition, Staging};
use crate::space::knob::{Choice, Knob, Knobs, powers_of_two};
use crate::space::term::{Condition, Count, Values};
use crate::target::Capabilities;
use crate::target::gpu::CUDA_WARP;

/// More lanes than this are better had by splitting the row.
const MAX_TEAM_THREADS: usize = CUDA_WARP;
/// The lengths of the pieces that long rows may be cut into.
const PIECES: [usize; 4] = [64, 256, 1024, LONGEST_PIECE];
const LONGEST_PIECE: usize = 4096;
const USUAL_BLOCK_THREADS: usize = 128;
/// The most values that a thread has in flight. More would spill from its registers.
const MAX_IN_FLIGHT: usize = 32;
/// The steps of the merge path that a thread takes. They are odd, so that threads read different banks.
const PATH_STEPS: [usize; 4] = [3, 5, 7, 11];
/// The most multiply-adds in an iteration over a group's steps. More only costs compile time.
const MAX_ITERATION_TERMS: usize = 128;
/// Items that bind `runs` too have this many buffers.
const BUFFERS_WITH_RUNS: usize = 5;
const INDEX_BYTES: usize = 4;
/// The packer's numbers for each item.
const ITEM_NUMBERS: usize = 4;

pub(super) struct RowKnobs {
    pub slots: Range<usize>,
    /// The frozen control: a thread for each output, with very long rows split so that one cannot take for ever.
    pub control: Settings,
    outputs: usize,
    /// Whether staged entries can be evaluated before their rows are known.
    stages_products: bool,
    storage: StorageKnobs,
    split: Choice<Split>,
    block_entries: Count,
    path_steps: Count,
    bucket: Condition,
    long_rows: Count,
    block_threads: Count,
    row_lanes: Count,
    reduction: Choice<Reduction>,
    vector: Count,
    column_threads: Count,
    tile: Count,
    stage: Condition,
    broadcast: Condition,
    unroll: Count,
    cache_hints: Condition,
    capabilities: Capabilities,
}

/// What a block takes of a matrix in CSR.
#[derive(Clone, Copy, PartialEq)]
enum Split {
    Rows,
    Nonzeros,
    MergePath,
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

impl RowKnobs {
    /// The device can bind at most `max_buffers` for this nest's matrix.
    pub fn declare(
        knobs: &mut Knobs,
        context: Context,
        roles: RowReduction,
        max_buffers: usize,
    ) -> Result<Self, CompileError> {
        let Context { nest, gpu, capabilities, inputs, vector_lanes, .. } = context;
        let (outputs, profiles) = (roles.dense_columns(nest), inputs.items(roles.is_transposed));
        let (is_wide, team) = (outputs > 1, widest_team(outputs));
        if outputs.div_ceil(team) > gpu.max_grid_y {
            return Err(CompileError::RowTooLong(outputs));
        }
        let first_slot = knobs.declared.len();
        let storage = StorageKnobs::declare(knobs, context, roles, max_buffers);
        let (is_csr, stages_products) = (storage.is_csr.clone(), !is_wide && !nest.inner().uses(roles.row));
        let splits = [("rows", Split::Rows), ("nonzeros", Split::Nonzeros)];
        let splits = splits.into_iter().chain(stages_products.then_some(("merge_path", Split::MergePath)));
        let split =
            Knob::choice("split", "whether a block takes some rows, some non-zeros, or a stretch of the merge path");
        let split = knobs.choice(split.when(&is_csr), splits);
        let [by_rows, by_nonzeros, by_path] =
            [Split::Rows, Split::Nonzeros, Split::MergePath].map(|kind| &is_csr & split.is(kind));
        let has_items = &is_csr & !&by_path;

        let block_entries =
            Knob::count("block_entries", "non-zeros and rows for a block", [256, 512, 1024, 2048, 4096]);
        let path_steps = Knob::count("path_steps", "non-zeros and rows for a thread on the merge path", PATH_STEPS);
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
        let broadcast = Knob::flag("broadcast", "load an entry in each thread, and hand those round by shuffles");
        let unroll =
            Knob::count("unroll", "thread coarsening: entries that a lane loads before it uses one", [1, 2, 4, 8]);
        let cache_hints = Knob::flag("cache_hints", "evict the matrix and the output from the caches first");
        let control = [(&block_threads, USUAL_BLOCK_THREADS), (&column_threads, team), (&long_rows, LONGEST_PIECE)]
            .map(|(knob, count)| (knobs.full_name(knob), Value::from(count)));

        let block_entries = knobs.count(block_entries.default_at_most(1024).neutral(0).when(&by_nonzeros));
        let path_steps = knobs.count(path_steps.default_at_most(7).when(&by_path));
        let bucket = knobs.flag(bucket.when(&by_rows));
        let long_rows = knobs.count(long_rows.default_at_most(LONGEST_PIECE).when(&has_items));
        let block_threads = knobs.count(block_threads.default_at_most(USUAL_BLOCK_THREADS));
        let has_lanes = &has_items | (!&is_csr & !is_wide);
        let row_lanes = knobs.count(row_lanes.default_at_most(if is_wide { 1 } else { 8 }).when(&has_lanes));
        let reduction = Knob::choice("reduction", "how lanes add up their sums");
        let reduction = knobs.choice(reduction.when((has_lanes & row_lanes.above(1)) | &by_path), reductions);
        let vector = knobs.count(Knob::count("vector", "elements in a load", widths).when(&has_items | is_wide));
        let column_threads = knobs.count(column_threads.default_at_most(team).when(is_wide));
        let tile = knobs.count(tile.when(is_wide));
        let stage = knobs.flag(stage.when(by_nonzeros | (&by_rows & is_wide)));
        let may_broadcast =
            &by_rows & !&stage & row_lanes.equals(1) & column_threads.above(1) & capabilities.has_shuffles;
        let handles = Self {
            broadcast: knobs.flag(broadcast.when(may_broadcast)),
            unroll: knobs.count(unroll.when(!&by_path)),
            cache_hints: knobs.flag(cache_hints.when(capabilities.has_cache_hints)),
            slots: first_slot..knobs.declared.len(),
            control: control.into_iter().collect(),
            capabilities,
            outputs,
            stages_products,
            storage,
            split,
            block_entries,
            path_steps,
            bucket,
            long_rows,
            block_threads,
            row_lanes,
            reduction,
            vector,
            column_threads,
            tile,
            stage,
        };
        handles.bound_threads(knobs, context);
        handles.bound_blocks(knobs, context, &by_rows, &by_path);
        handles.bound_groups(knobs);
        let needs_no_runs = !is_csr | (by_rows & !&handles.bucket & !&handles.stage);
        knobs.rule(needs_no_runs | (max_buffers >= BUFFERS_WITH_RUNS), "the device binds no more buffers");
        Ok(handles)
    }

    fn bound_threads(&self, knobs: &mut Knobs, context: Context) {
        let Self { outputs, row_lanes, vector, column_threads, tile, unroll, broadcast, .. } = self;
        if *outputs == 1 {
            return;
        }
        let (span, padded) = (column_threads * vector * tile, outputs.next_power_of_two());
        let min_span = (padded / 8).min(widest_team(*outputs)).max(outputs.div_ceil(context.gpu.max_grid_y));
        knobs.rule((row_lanes * column_threads).at_most(MAX_TEAM_THREADS), "a row's threads must lie in one warp");
        knobs.rule(span.at_most(padded), "a block must not cover far more outputs than a row has");
        knobs.rule(span.at_least(min_span), "a row must not take too many blocks");
        knobs.rule((vector * tile * unroll).at_most(MAX_IN_FLIGHT), "loads in flight must fit in registers");
        knobs.rule(broadcast.implies(unroll.at_most(column_threads)), "a team holds one entry in each thread");
    }

    fn bound_blocks(
        &self,
        knobs: &mut Knobs,
        Context { gpu, element_bytes, .. }: Context,
        by_rows: &Condition,
        by_path: &Condition,
    ) {
        let Self {
            block_entries, path_steps, long_rows, block_threads, row_lanes, reduction, vector, tile, stage, ..
        } = self;
        let by_nonzeros = &self.storage.is_csr & self.split.is(Split::Nonzeros);
        knobs.rule(by_nonzeros.implies(long_rows.below(block_entries)), "a block's own limit splits rows already");
        let entry_bytes = element_bytes + if self.stages_products { 0 } else { INDEX_BYTES };
        let overhang = (vector.above(1) & (self.outputs == 1)).count() * vector;
        let staged_bytes = stage.count() * by_rows.select(block_threads, block_entries + overhang) * entry_bytes;
        let sums = if self.outputs > 1 { block_threads * vector * tile } else { block_threads.clone() };
        let is_in_warp = reduction.is(Reduction::Shuffle) & &self.storage.is_csr;
        let reduced_bytes = (row_lanes.above(1) & !is_in_warp).count() * sums * element_bytes;
        let path_bytes = block_threads * (path_steps * (element_bytes + INDEX_BYTES) + 2 * element_bytes);
        knobs.rule(
            by_path.select(path_bytes, staged_bytes + reduced_bytes).at_most(gpu.max_shared_bytes),
            "the device has no more shared memory for a block",
        );
    }

    fn bound_groups(&self, knobs: &mut Knobs) {
        let Self { block_threads, row_lanes, vector, tile, unroll, .. } = self;
        for offered in self.storage.formats.offered.iter().filter(|offered| offered.format.name() != CSR.name()) {
            let (terms, own_outputs) = (offered.terms(vector, tile, unroll), vector * tile);
            let is_short = |terms: Count| (terms.at_most(MAX_ITERATION_TERMS), "the inner loop must stay short");
            let mut constraints = match self.outputs {
                1 => vec![
                    ((&terms.height * row_lanes).at_most(block_threads), "a group's threads must lie in one block"),
                    ((&terms.width * unroll).at_most(MAX_IN_FLIGHT / 2), "loads in flight must fit in registers"),
                ],
                _ => vec![
                    ((&terms.height * &own_outputs).at_most(MAX_SUMS), "sums must fit in registers"),
                    is_short(offered.cells() * own_outputs * unroll),
                ],
            };
            constraints.extend(offered.format.unroll_rule(&terms));
            offered.require(knobs, constraints);
        }
    }

    pub fn read(&self, values: &Values, wide_offsets: bool) -> GpuSchedule {
        let (sections, outputs) = (self.storage.read(values), self.outputs);
        let [threads, lanes, vector, unroll] =
            [&self.block_threads, &self.row_lanes, &self.vector, &self.unroll].map(|knob| knob.value(values));
        let [width, vector] = if outputs > 1 { [vector, 1] } else { [1, vector] };
        let tiling =
            OutputTiling { outputs, columns: self.column_threads.value(values), width, tile: self.tile.value(values) };
        let (reduction, has_cache_hints) = (self.reduction.value(values), self.cache_hints.holds(values));
        if sections.format.name() != CSR.name() {
            // The remainder has lanes even where the primary section has none.
            let shuffle = self.capabilities.has_shuffles && reduction != Some(Reduction::Serial);
            return GpuSchedule::Groups(GroupSchedule {
                has_fallback: self.capabilities.has_fallback,
                sections,
                tiling,
                threads,
                lanes,
                shuffle,
                unroll,
                wide_offsets,
                has_cache_hints,
            });
        }

        let follows_merge_path = self.split.value(values) == Some(Split::MergePath);
        let run_entries = self.block_entries.value(values);
        // No item may overflow a run.
        let longest =
            [self.long_rows.value(values), run_entries].into_iter().filter(|limit| *limit > 0).min().unwrap_or(0);
        let capacity = if follows_merge_path { threads * self.path_steps.value(values) } else { run_entries };
        let bucket = self.bucket.holds(values);
        GpuSchedule::Items(ItemSchedule {
            partition: Partition { longest, bucket, capacity, slots: threads / tiling.columns, lanes },
            shuffle: reduction == Some(Reduction::Shuffle),
            staging: match (self.stage.holds(values) || follows_merge_path, capacity) {
                (false, _) if self.broadcast.holds(values) => Staging::TeamRegisters,
                (false, _) => Staging::None,
                (true, 0) => Staging::TeamEntries,
                (true, _) if self.stages_products => Staging::RunProducts,
                (true, _) => Staging::RunEntries,
            },
            index_bits: sections.index_bits,
            value_table: sections.value_table,
            threads,
            tiling,
            follows_merge_path,
            vector,
            unroll,
            wide_offsets,
            has_cache_hints,
        })
    }
}

fn widest_team(outputs: usize) -> usize {
    outputs.next_power_of_two().min(MAX_TEAM_THREADS)
}
