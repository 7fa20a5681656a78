//! What one call of a schedule executes and moves, and the time that a simple machine would take for it.

use super::profile::Shape;
use super::streamed::Streaming;
use super::{Estimator, RowSchedule};
use crate::features::cpu::machine::{
    BANDWIDTHS, Cycles, INDEX_BYTES, MASKING_OPERATIONS, MULTIPLY_ADD_LATENCY, OPERATIONS_PER_CYCLE, bandwidth,
    launch_cycles, overflow,
};
use crate::features::work::{EntryWork, value_bytes};
use crate::format::CSR;
use crate::schedule::Split;
use crate::target::Processor;
use crate::target::cpu::{FMA_CHAINS, LINE_BYTES, SPREAD_VALUES};

/// A shuffle within 128 bits can take a pipe that multiply-adds do not use, and so counts as this share of one.
const SPREAD_SHUFFLE_SHARE: f64 = 0.5;
/// The overhead of handing out a part beyond each thread's first.
const CHUNK_CYCLES: f64 = 150.0;
/// An entry of the remainder takes this long where a row has one output.
const REMAINDER_ENTRY_CYCLES: f64 = 0.75;
/// Starting and finishing a line of the remainder costs this many entries, with one output in a row and with several.
const NARROW_LINE_ENTRIES: f64 = 2.0;
const WIDE_LINE_ENTRIES: f64 = 4.0;
const ITERATION_CYCLES: f64 = 0.5;
const GROUP_CYCLES: f64 = 3.0;
const MISPREDICTION_CYCLES: f64 = 5.0;
const LOADS_PER_CYCLE: f64 = 2.5;
/// A prefetch costs this many loads.
const PREFETCH_LOADS: f64 = 2.0;
/// Out-of-order execution overlaps the chains of the groups within this many steps.
const REORDERED_STEPS: f64 = 16.0;
/// With at least this many lanes, a gather loads its indices [`INDEX_LOAD_BITS`] at a time.
const MIN_GATHER_LANES: f64 = 4.0;
const INDEX_LOAD_BITS: f64 = 64.0;
/// Streaming stores reach this multiple of main memory's bandwidth.
const STREAMING_SPEEDUP: f64 = 2.0;

/// The totals over all threads, for one repetition of the reduction.
pub(super) struct Counts {
    pub schedule: RowSchedule,
    pub work: EntryWork,
    pub processor: Processor,
    pub threads: f64,
    pub parts: f64,
    /// The busiest thread's work over the mean.
    pub imbalance: f64,
    pub groups: f64,
    pub steps: f64,
    pub cells: f64,
    /// The entries that go to the remainder, and what computing them takes.
    pub left_out: f64,
    remainder_cycles: f64,
    /// The walks over the matrix.
    pub passes: f64,
    pub iterations: f64,
    /// The steps that the unrolled loop leaves to the shorter ones.
    pub leftover_steps: f64,
    pub length_changes: f64,
    pub multiply_adds: f64,
    /// The arithmetic of the body, the masking and the epilogue that is not part of a chain of multiply-adds.
    pub other_operations: f64,
    pub dense_loads: f64,
    pub other_loads: f64,
    /// The shuffles that build vectors from scalars, and that take them apart or sum them.
    pub shuffles: f64,
    pub prefetches: f64,
    pub stores: f64,
    /// The independent sums in the inner loop.
    pub chains: f64,
    pub matrix_bytes: f64,
    pub dense_bytes: f64,
    /// The part of the dense operand that consecutive rows read from.
    pub reused_bytes: f64,
    /// The bytes that the loads of the dense operand ask for.
    dense_traffic: f64,
    copied_bytes: f64,
    pub output_bytes: f64,
    pub output_visits: f64,
    /// It is set for a product with one vector, if no cache holds the matrix.
    pub streaming: Option<Streaming>,
}

/// The passes over a row's entries, and the vectors that hold all of its outputs.
///
/// Whole tiles come first. One more pass takes what is left, in ever narrower vectors or with a masked last one.
fn passes_and_vectors(schedule: RowSchedule, work: EntryWork) -> (usize, usize) {
    if work.dense_columns == 1 {
        return (1, 1);
    }
    let partial = work.dense_columns % schedule.vector;
    let narrow_vectors = if work.is_ranged { partial.min(1) } else { partial.count_ones() as usize };
    (
        work.dense_columns.div_ceil(schedule.vector * schedule.tile),
        work.dense_columns / schedule.vector + narrow_vectors,
    )
}

impl Counts {
    pub fn of(estimator: &Estimator, schedule: RowSchedule) -> Self {
        let &Estimator { nest, reduction, work, processor, profiles } = estimator;
        let sections = schedule.sections;
        let layout = sections.layout;
        let stored = profiles.stored_by(&sections);
        let Shape { rows, cols, entries } = stored.shape;
        let profile = stored.of(sections.format, layout);
        let lanes_in_use =
            if work.dense_columns > 1 { schedule.vector } else { sections.cells_per_vector(schedule.vector) };
        let [rows, cols, height, width, vector] =
            [rows, cols, layout.height, layout.width, lanes_in_use].map(|count| count as f64);
        let is_wide = work.dense_columns > 1;
        let is_streamed = !is_wide && processor.streams(profiles.shape.entries);
        let element_bytes = processor.element_bytes as f64;
        let column_bytes = work.elements_per_column() * element_bytes;
        let cells = profile.cells;
        let indices = profile.steps * sections.format.indices_per_step(layout) as f64;
        let span = sections.format.columns_per_load(layout) as f64;
        let picks = if layout.span > layout.width { cells } else { 0.0 };
        let (passes, row_vectors) = passes_and_vectors(schedule, work);
        let [passes, row_vectors] = [passes, row_vectors].map(|count| count as f64);

        let per_copy = if is_wide { 1 } else { sections.steps_per_vector(schedule.vector) };
        let per_iteration = per_copy * schedule.unroll;
        let [leftover_steps, single_steps] =
            [per_iteration, per_copy].map(|steps| profile.leftover_steps[steps.ilog2() as usize]);
        let iterations = (profile.steps - leftover_steps) / per_iteration as f64
            + (leftover_steps - single_steps) / per_copy as f64
            + single_steps;

        let runs = sections.format.runs(layout).len() as f64;
        let panels = if sections.panel > 0 { (cols / sections.panel as f64).ceil() } else { 1.0 };
        // The lines for each row, in the panels and in the remainder, are counted as if entries were scattered evenly.
        // A streamed matrix has too many panels for that guess.
        let share_of_rows = |entries: f64| 1.0 - (-entries / rows.max(1.0)).exp();
        let lines = match sections.panel {
            1.. if is_streamed => stored.lines_per_row(sections.panel),
            _ => 1.0 + (panels - 1.0) * share_of_rows(entries as f64 / panels),
        };
        let groups = profile.groups * lines * runs;
        let left_out = profile.left_out * if sections.symmetric { 2.0 } else { 1.0 } + stored.crossing as f64;
        let remainder_lines = rows * share_of_rows(left_out);
        let is_along_rows = !is_wide && layout.width == 1 && layout.height > 1;
        let scatters = is_along_rows && sections.has_row_of();
        let is_gathered = indices == cells;

        // The inner loop's instructions.
        let (multiply_adds, dense_loads, mut other_loads, sums);
        let mut shuffles = 0.0;
        if is_wide {
            multiply_adds = cells * row_vectors;
            dense_loads = indices * width * (row_vectors * work.gathered_rows + passes * work.gathered_scalars);
            let value_loads = if sections.spreads_values { cells / SPREAD_VALUES as f64 } else { cells };
            other_loads = (value_loads + indices) * passes;
            shuffles += if sections.spreads_values { SPREAD_SHUFFLE_SHARE * cells * passes } else { 0.0 };
            sums = height * schedule.tile as f64;
        } else {
            multiply_adds = (cells - single_steps) / vector + single_steps;
            dense_loads = indices * (span / vector).max(1.0) * work.gathered_rows;
            let packs_indices = is_gathered && vector >= MIN_GATHER_LANES;
            let index_loads =
                if packs_indices { indices * sections.index_bits as f64 / INDEX_LOAD_BITS } else { indices };
            other_loads = multiply_adds + picks / vector + index_loads * work.gathered_rows.min(1.0);
            sums = (height * width / vector).max(1.0);
            shuffles += 2.0 * picks / vector * work.gathered_rows;
            shuffles += if is_gathered { (cells - multiply_adds) * work.gathered_rows } else { 0.0 };
            shuffles += if scatters { rows * lines * (1.0 - 1.0 / vector) } else { 0.0 };
            shuffles += if is_along_rows { 0.0 } else { rows * 2.0 * vector.log2() };
        }
        // Outside plain CSR, a tensor that is like the matrix is gathered through each cell's stored position.
        let keeps_entry_order = sections.format.name() == CSR.name()
            && !(sections.has_row_of() || sections.has_remainder() || reduction.is_transposed);
        let positions = if work.like_reads > 0.0 && !keeps_entry_order { cells } else { 0.0 };
        let like_loads = if is_wide || positions > 0.0 { cells * passes } else { multiply_adds };
        other_loads += positions * passes + like_loads * work.like_reads;
        shuffles += if is_wide { 0.0 } else { (like_loads - multiply_adds) * work.like_reads };
        let masks_fill = sections.format.has_fill() && (!nest.is_linear_in_values() || nest.reads_output());
        let body_operations = work.extra_operations + if masks_fill { MASKING_OPERATIONS } else { 0.0 };

        // An epilogue that cannot be merged into an earlier visit's result needs a pass of its own over the output.
        let revisits = sections.panel > 0 || sections.has_remainder();
        let epilogue_passes = f64::from(sections.cuts_rows || (revisits && nest.later_epilogue().is_none()));
        let output_vectors = if is_along_rows && !scatters { rows / vector } else { rows * row_vectors };
        let dense_traffic = indices * span * column_bytes;
        let fetched = match is_wide {
            true => (dense_traffic / LINE_BYTES as f64 / schedule.prefetch_every as f64).max(indices * passes),
            false => indices,
        };
        let threads = if sections.split == Split::None { 1.0 } else { processor.threads as f64 };
        let dense_bytes = cols * column_bytes;
        let reused_share = match sections.split {
            _ if sections.pack => passes,
            // A tile of each row falls in few sets of the cache, and so gains less than its size suggests.
            _ if sections.tiles_outermost => passes.sqrt(),
            _ => 1.0,
        };
        let remainder_cycles = match is_wide {
            true => (left_out + WIDE_LINE_ENTRIES * remainder_lines) * (row_vectors + passes) / OPERATIONS_PER_CYCLE,
            false => REMAINDER_ENTRY_CYCLES * (left_out + NARROW_LINE_ENTRIES * remainder_lines),
        };
        let index_bytes = (sections.index_bits / 8) as f64;
        let novel_share = if sections.repeats { profiles.novel_share(layout.height) } else { 1.0 };
        let step_bytes = cells * value_bytes(sections.value_table, element_bytes) + picks + indices * index_bytes;
        let group_words = groups * if sections.repeats { 2.0 } else { 1.0 };
        // A line's row is stored for each of its visits.
        let row_words = if is_streamed && sections.has_row_of() { rows * lines } else { 0.0 };
        let counts = Self {
            schedule,
            work,
            processor,
            threads,
            parts: threads * sections.chunks as f64,
            imbalance: profile.imbalance(&sections, threads),
            groups,
            steps: profile.steps,
            cells,
            left_out,
            remainder_cycles,
            passes,
            iterations: iterations * passes,
            leftover_steps,
            length_changes: profile.length_changes * lines * runs,
            multiply_adds,
            other_operations: multiply_adds * body_operations * (1.0 + left_out / cells.max(1.0))
                + output_vectors * work.epilogue_instructions,
            dense_loads,
            other_loads,
            shuffles,
            prefetches: if schedule.prefetches { fetched } else { 0.0 },
            // Each visit but the first loads the output too.
            stores: output_vectors * (2.0 * (lines + epilogue_passes) - 1.0),
            chains: sums.max((sums * schedule.unroll as f64).min(FMA_CHAINS as f64)),
            matrix_bytes: novel_share * step_bytes
                + left_out * (element_bytes + index_bytes)
                + work.like_elements * element_bytes
                + INDEX_BYTES * (group_words + row_words + remainder_lines + positions),
            dense_bytes,
            reused_bytes: dense_bytes / panels / reused_share,
            dense_traffic: dense_traffic + left_out * column_bytes,
            copied_bytes: if sections.pack { dense_bytes * threads } else { 0.0 },
            output_bytes: rows * work.dense_columns as f64 * element_bytes,
            output_visits: lines + remainder_lines / rows.max(1.0) + epilogue_passes,
            streaming: None,
        };
        if is_streamed { counts.streamed(estimator) } else { counts }
    }

    fn epilogue_bytes(&self) -> f64 {
        self.work.epilogue_elements * self.processor.element_bytes as f64
    }

    /// The bytes that one thread touches in a call.
    pub fn working_set(&self) -> f64 {
        (self.matrix_bytes + self.output_bytes + self.epilogue_bytes()) / self.threads + self.dense_bytes
    }

    pub fn compute_cycles(&self) -> f64 {
        let loads = self.dense_loads + self.other_loads + PREFETCH_LOADS * self.prefetches;
        let chains = self.chains * (REORDERED_STEPS * self.groups / self.steps.max(1.0)).max(1.0);
        let inner = (loads / LOADS_PER_CYCLE)
            .max((self.multiply_adds + self.other_operations + self.shuffles) / OPERATIONS_PER_CYCLE)
            .max(self.multiply_adds * MULTIPLY_ADD_LATENCY / chains);
        let exits = self.passes * (GROUP_CYCLES * self.groups + MISPREDICTION_CYCLES * self.length_changes);
        let stalls = self.streaming.map_or(0.0, |streaming| streaming.stall_cycles);
        self.work.repeats
            * (inner + self.remainder_cycles + ITERATION_CYCLES * self.iterations + self.stores + exits + stalls)
    }

    pub fn memory_cycles(&self) -> f64 {
        let Self { schedule, processor, .. } = *self;
        let cycles_per_byte = 1.0
            / self.streaming.map_or_else(|| bandwidth(processor, self.working_set()), |streaming| streaming.bandwidth);
        let matrix_bytes = self.matrix_bytes * if schedule.sections.tiles_outermost { self.passes } else { 1.0 };
        let streamed = (matrix_bytes + self.copied_bytes + self.epilogue_bytes()) * cycles_per_byte;
        // An ordinary store reads its cache line first.
        let output = match schedule.stream {
            true => self.output_bytes / BANDWIDTHS[2] / STREAMING_SPEEDUP,
            false => 2.0 * self.output_bytes * self.output_visits * cycles_per_byte,
        };
        let missed = overflow(self.reused_bytes, processor.hardware.l1_bytes);
        let in_cache = missed * self.dense_traffic / bandwidth(processor, self.reused_bytes);
        self.work.repeats * (streamed + output + self.streaming.map_or(in_cache, |streaming| streaming.miss_cycles))
    }

    pub fn cycles(&self) -> Cycles {
        let share = self.imbalance / self.threads;
        let copies = self.streaming.map_or(0.0, |streaming| streaming.copy_cycles) / self.threads;
        Cycles {
            compute: share * self.compute_cycles(),
            memory: share * self.memory_cycles(),
            unhidden: copies + if self.threads > 1.0 { CHUNK_CYCLES * (self.parts - self.threads) } else { 0.0 },
            launch: launch_cycles(self.threads) * if self.schedule.sections.cuts_rows { 2.0 } else { 1.0 },
        }
    }
}
