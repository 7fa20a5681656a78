//! The knobs of a nest that reduces each row of a matrix, as SpMV and SpMM do. The default is threaded CSR.

use foretune_tensor::Pattern;

use super::row_loop::RowLoop;
use super::traffic::TrafficKnobs;
use super::{Context, MAX_CHUNKS};
use crate::compute::{IndexKind, Nest, Read, RowReduction};
use crate::format::Limits;
use crate::schedule::{CpuSchedule, Sections, Split, Traversal};
use crate::space::formats::{FormatKnobs, delta_reach};
use crate::space::knob::{Choice, Knob, Knobs, Reliance};
use crate::space::term::{Condition, Count, Values};
use crate::space::{NARROW_COORDINATES, index_bits};
use crate::target::cpu::{LINE_BYTES, SPREAD_VALUES};

/// The bytes of the narrowest vector that can be gathered.
const MIN_GATHERED_BYTES: usize = 32;
/// The most vectors in a tile whose values are spread.
const MAX_SPREAD_TILE: usize = 4;
/// With wide rows, a panel is sized for this many bytes of each column's dense row.
const PANEL_COLUMN_BYTES: usize = 2 * LINE_BYTES;
/// A streamed matrix may have this many panels, since most of a graph's entries can lie in the first few.
const MAX_STREAMED_PANELS: usize = 256;
/// A shorter row takes less time than the launch that would merge its pieces.
const MIN_CUT_ROW: usize = 8192;

pub(super) struct RowKnobs {
    roles: RowReduction,
    formats: FormatKnobs,
    traffic: TrafficKnobs,
    panel: Count,
    inner: RowLoop,
    memory: MemoryKnobs,
    indices: IndexKnobs,
    threads: Threads,
}

/// How column indices are stored.
struct IndexKnobs {
    bits: Count,
    delta: Condition,
}

/// How the dense operands are loaded, and the output is stored.
struct MemoryKnobs {
    prefetch: Count,
    prefetch_every: Count,
    gather: Condition,
    spreads_values: Condition,
    stream: Condition,
}

struct Threads {
    split: Choice<Split>,
    chunks: Count,
    cuts_rows: Condition,
}

impl RowKnobs {
    pub fn declare(knobs: &mut Knobs, context: &Context, roles: RowReduction) -> Self {
        let profiles = context.inputs.sections(roles.is_transposed);
        let formats = FormatKnobs::declare_for_cpu(knobs, context, profiles, roles.dense_columns(context.nest), &[]);
        let traffic = TrafficKnobs::declare(knobs, context, &formats, profiles.pattern());
        let panel = declare_panel(knobs, context, &formats, &traffic);
        formats.bound_layouts(knobs, context, profiles, &panel, Some(&traffic));
        let inner = RowLoop::declare(knobs, context, roles, &formats, &panel);
        let memory = MemoryKnobs::declare(knobs, context, roles, &formats, &traffic, &inner, &panel);
        let indices = IndexKnobs::declare(knobs, profiles.pattern(), &formats, &traffic, &panel);
        let threads = Threads::declare(knobs, context, &inner, may_cut_rows(context, roles, &formats, &traffic));
        let has_many_parts = threads.split.is(Split::Dynamic);
        knobs.rule(traffic.symmetric.implies(!has_many_parts), "an entry between two parts is stored on both sides");
        Self { roles, formats, traffic, panel, inner, memory, indices, threads }
    }

    pub fn read(&self, nest: &Nest, values: &Values, is_fused: bool) -> CpuSchedule {
        let Self { roles, inner, memory, threads, .. } = self;
        let sections = Sections {
            panel: self.panel.value(values),
            tiles_outermost: inner.tiles_outermost.value(values) == Some(true),
            pack: inner.pack.holds(values),
            gather: memory.gather.holds(values),
            spreads_values: memory.spreads_values.holds(values),
            index_bits: self.indices.bits.value(values),
            delta: self.indices.delta.holds(values),
            split: if is_fused { Split::RowBlocks } else { threads.split.value(values).unwrap_or(Split::None) },
            chunks: threads.chunks.value(values),
            cuts_rows: threads.cuts_rows.holds(values),
            ..self.formats.read(values).expect("every format of a row reduction has sections")
        };
        let (along, width) = (roles.dense_column.filter(|_| roles.has_wide_rows(nest)), inner.vector.value(values));
        let unit = |index: usize| if along == Some(index) { width * inner.tile.value(values) } else { 1 };
        CpuSchedule {
            along,
            width,
            units: (0..nest.indices.len()).map(unit).collect(),
            points: nest.dense(IndexKind::Output),
            prefetch: memory.prefetch.value(values),
            prefetch_lines: usize::MAX,
            prefetch_every: memory.prefetch_every.value(values),
            stream: memory.stream.holds(values),
            traversal: Traversal::Sections(self.traffic.read(values, sections, width)),
            entries: inner.unroll.value(values),
            ..CpuSchedule::default()
        }
    }
}

/// A panel's share of the dense operand takes from a quarter of the first-level cache to all of the second.
fn declare_panel(knobs: &mut Knobs, context: &Context, formats: &FormatKnobs, traffic: &TrafficKnobs) -> Count {
    let (Limits { rows, cols, entries, lanes, .. }, caches) = (formats.limits, context.processor.hardware);
    let column_bytes = if lanes > 1 { PANEL_COLUMN_BYTES } else { context.processor.element_bytes };
    let max_panels = if formats.limits.is_streamed { MAX_STREAMED_PANELS } else { (entries / rows.max(1)).max(2) };
    let sizes = (2..32).map(|power| 1usize << power).filter(|size| {
        (caches.l1_bytes / 4..=caches.l2_bytes).contains(&(size * column_bytes))
            && (2..=max_panels).contains(&cols.div_ceil(*size))
    });
    let may_cut = formats.format_is(|format| format.has_exact_columns()) & formats.has_bounded_fill();
    let may_cut = may_cut & !&traffic.symmetric & !&traffic.repeats;
    knobs.count(
        Knob::count("panel", "columns that all rows finish before the next, or 0", sizes.chain([0])).when(may_cut),
    )
}

impl IndexKnobs {
    fn declare(
        knobs: &mut Knobs,
        pattern: &Pattern,
        formats: &FormatKnobs,
        traffic: &TrafficKnobs,
        panel: &Count,
    ) -> Self {
        let is_narrow = formats.limits.cols <= NARROW_COORDINATES;
        let reach = if is_narrow { None } else { delta_reach(pattern) };
        let may_be_relative = reach.is_some() || (formats.limits.is_streamed && !is_narrow);
        let bits = knobs.count(index_bits("width of a stored column index", is_narrow || may_be_relative));
        let delta = Knob::flag("delta", "count each group's indices from its first column");
        let delta = knobs.flag(delta.when(bits.equals(16) & may_be_relative).relies_on(Reliance::FewColumns));
        if may_be_relative {
            let keeps_neighbours = reach.map_or(Condition::FALSE, |reach| {
                formats.keeps_neighbours(reach) & !traffic.is_renumbered() & panel.equals(0)
            });
            let has_narrow_panels = panel.above(0) & panel.at_most(NARROW_COORDINATES) & formats.limits.is_streamed;
            knobs.rule(
                bits.equals(32) | (&delta & (keeps_neighbours | has_narrow_panels)),
                "a group's columns must lie within 65,536 of each other",
            );
        }
        knobs.rule(traffic.repeats.implies(bits.equals(32)), "shared indices take no room");
        Self { bits, delta }
    }
}

impl MemoryKnobs {
    fn declare(
        knobs: &mut Knobs,
        context: &Context,
        roles: RowReduction,
        formats: &FormatKnobs,
        traffic: &TrafficKnobs,
        inner: &RowLoop,
        panel: &Count,
    ) -> Self {
        let Context { nest, processor, capabilities, .. } = *context;
        let (lanes, vector) = (formats.limits.lanes, &inner.vector);
        let has_gathered = |is_wanted: &dyn Fn(&Read) -> bool| {
            nest.reads().iter().any(|read| read.uses(roles.column) && is_wanted(read))
        };
        let distances = if lanes > 1 { vec![0, 4, 16] } else { vec![0, 16] };
        let prefetch = Knob::count("prefetch", "steps ahead that dense operands are fetched", distances);
        let prefetch = knobs.count(prefetch.when(has_gathered(&|_| true)));

        let (line, span) = (processor.line_elements(), inner.span());
        let has_long_rows =
            lanes > 2 * line && has_gathered(&|read| roles.dense_column.is_some_and(|index| read.uses(index)));
        let prefetch_every =
            Knob::count("prefetch_every", "fetch only one in this many cache lines of a tile", [1, 4, 16]);
        let prefetch_every = knobs.count(prefetch_every.when(prefetch.above(0) & span.above(line) & has_long_rows));
        knobs.rule(prefetch_every.below(16) | span.above(4 * line), "the tile must have a second line to leave out");

        let is_plain_vector = |read: &Read| {
            read.subscripts.len() == 1 && read.subscripts[0].is_index(roles.column) && read.is_unconditional(nest)
        };
        let gather = Knob::flag("gather", "use the processor's gather instruction")
            .when(lanes == 1 && capabilities.has_gather_instruction && has_gathered(&is_plain_vector))
            .when(vector.at_least(MIN_GATHERED_BYTES / processor.element_bytes))
            .when(formats.format_is(|format| format.has_exact_columns()) | formats.min_fill.above(0));
        let gather = knobs.flag(gather);

        // With more vectors in a tile, a value's own load is too small a share to matter.
        let fills_a_load = formats.chosen_meets(|offered| (offered.cells() * &inner.unroll).at_least(SPREAD_VALUES));
        let spreads_values = Knob::flag("spread", "load four values at once, and broadcast them by shuffles")
            .when(lanes > 1 && processor.element_bytes == size_of::<f32>())
            .when(vector.at_least(2 * SPREAD_VALUES) & inner.tile.at_most(MAX_SPREAD_TILE) & fills_a_load);
        let spreads_values = knobs.flag(spreads_values);

        // Each vector of the output must start on a vector's boundary, and nearly all must be written only once.
        let has_whole_vectors = match roles.dense_column.filter(|_| lanes > 1) {
            Some(index) => {
                vector.divides(lanes)
                    & formats.min_fill.equals(0)
                    & (!inner.is_ranged && nest.output.is_consecutive(index))
            }
            None => {
                let stores_consecutive_rows = formats.chosen_meets(|offered| {
                    let terms = offered.layout_terms();
                    terms.height.above(1) & terms.width.equals(1) & terms.sorted.equals(1)
                });
                let keeps_order = !&formats.reorder & !traffic.is_renumbered() & !&traffic.symmetric;
                stores_consecutive_rows
                    & keeps_order
                    & (formats.limits.is_streamed && nest.output.is_consecutive(roles.row))
            }
        };
        let stream = context.stream(vector).when(has_whole_vectors & panel.equals(0));
        Self { prefetch, prefetch_every, gather, spreads_values, stream: knobs.flag(stream) }
    }
}

/// A row is worth cutting if it is more than half of a thread's share. Its pieces must not need to know their row.
fn may_cut_rows(context: &Context, roles: RowReduction, formats: &FormatKnobs, traffic: &TrafficKnobs) -> Condition {
    let (nest, Limits { entries, longest_row, .. }) = (context.nest, formats.limits);
    let is_too_long = longest_row >= MIN_CUT_ROW && 2 * context.processor.threads * longest_row > entries;
    let ignores_row = roles.dense_column.is_none() && !nest.inner().uses(roles.row);
    let keeps_rows = !traffic.is_renumbered() & !&traffic.symmetric & !&traffic.repeats;
    keeps_rows
        & formats.format_is(|format| format.has_exact_columns())
        & (is_too_long && ignores_row && !roles.is_transposed)
}

impl Threads {
    fn declare(knobs: &mut Knobs, context: &Context, inner: &RowLoop, may_cut_rows: Condition) -> Self {
        let threads = context.processor.threads;
        let by_rows = [("nonzeros", Split::Nonzeros), ("rows", Split::Rows), ("dynamic", Split::Dynamic)];

        let options = by_rows.into_iter().filter(|_| threads > 1).chain([("none", Split::None)]);
        let split = knobs
            .choice(Knob::choice("split", "how the work is shared among threads").when(!&context.is_fused), options);
        let chunks = Knob::count("chunks", "pieces for each thread", [4, MAX_CHUNKS]).neutral(1);
        let chunks = knobs.count(chunks.when(split.is(Split::Dynamic)));
        knobs.rule(split.is(Split::Dynamic).implies(!&inner.pack), "each piece would make its own copy");
        let cuts_rows = Knob::flag("cut_rows", "share each very long row among threads");
        let cuts_rows = knobs.flag(cuts_rows.when(may_cut_rows & !split.is(Split::None) & !&context.is_fused));
        Self { split, chunks, cuts_rows }
    }
}
