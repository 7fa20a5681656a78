//! The knobs of a sparse nest that is not a matrix's row reduction, such as SDDMM or MTTKRP.
//!
//! It walks the operand in COO or CSF form. A sampled product may go through the sections of a format instead.

use super::Context;
use super::registers::RegisterTile;
use crate::compute::{IndexKind, Nest};
use crate::schedule::{CpuSchedule, Sections, Split, Traversal, Walk};
use crate::space::formats::FormatKnobs;
use crate::space::knob::{Choice, Knob, Knobs, powers_of_two};
use crate::space::term::{Condition, Count, Values};
use crate::space::walk::{Storage, WalkKnobs};
use crate::space::{NARROW_COORDINATES, index_bits};
use crate::target::cpu::LINE_BYTES;

/// The parts for each thread, where they are taken as threads come free.
const DYNAMIC_CHUNKS: usize = 8;
/// The most entries that are worked on together, unless vectors are filled from them.
const MAX_SCALAR_ENTRIES: usize = 4;

pub(super) struct EntryKnobs {
    storage: Choice<Storage>,
    formats: Option<FormatKnobs>,
    walk: WalkKnobs,
    registers: RegisterTile,
    entries: Count,
    /// The widest vector that runs across entries, if vectors do.
    entry_lanes: Option<usize>,
    prefetch: Count,
    prefetch_lines: Count,
    stream: Condition,
    index_bits: Count,
    split: Choice<Split>,
}

impl EntryKnobs {
    pub fn declare(knobs: &mut Knobs, context: &Context) -> Self {
        let Context { nest, processor, inputs, .. } = *context;
        let entry_lanes = (nest.has_sparse_output() && nest.looped().is_empty()).then_some(processor.vector_lanes);
        let (storage, formats) = declare_storage(knobs, context, entry_lanes.is_some());
        let is_walk = storage.matches(|storage| storage.format().is_none());
        let walk =
            WalkKnobs::declare(knobs, nest, inputs.census(), &storage, &nest.orders(), is_walk & !&context.is_fused);
        let registers = RegisterTile::declare(knobs, context);
        let entries = declare_entries(knobs, context, &registers, formats.as_ref(), entry_lanes);

        let has_gathered_reads = nest.reads().iter().any(|read| nest.modes().iter().any(|index| read.uses(*index)));
        let prefetch = Knob::count("prefetch", "entries ahead that dense operands are fetched", [0, 8, 24]);
        let prefetch = knobs.count(prefetch.when(has_gathered_reads));
        let has_long_rows = nest.volume(&nest.looped()) as usize * processor.element_bytes > LINE_BYTES;
        let about = "the most cache lines of an operand that are fetched for an entry";
        let prefetch_lines = Knob::count("prefetch_lines", about, [1, 8]).default_at_most(8);
        let prefetch_lines = knobs.count(prefetch_lines.when(prefetch.above(0) & has_long_rows));

        let gathers = walk.order.matches(|order| nest.output_modes() == 1 && nest.gathers(order.modes));
        let stream = registers.stream(knobs, context, storage.matches(Storage::has_slices) & gathers);
        let is_narrow = nest.modes().iter().all(|index| context.length(*index) <= NARROW_COORDINATES);
        let index_bits = knobs.count(index_bits("width of an entry's stored coordinates", true).when(is_narrow));

        let threaded =
            [("nonzeros", Split::Nonzeros), ("dynamic", Split::Dynamic)].into_iter().filter(|_| processor.threads > 1);
        let split = Knob::choice("split", "how the entries are shared among threads").when(!&context.is_fused);
        let split = knobs.choice(split, threaded.chain([("none", Split::None)]));
        let has_few_parts =
            if context.may_split_reduction() { !split.is(Split::Dynamic) } else { split.is(Split::None) };
        knobs.rule(
            walk.order.matches(|order| !nest.is_output_mode(order.modes[0])).implies(has_few_parts),
            "in this order threads meet in the same outputs, so each part needs its own copy of them",
        );
        Self {
            storage,
            formats,
            walk,
            registers,
            entries,
            entry_lanes,
            prefetch,
            prefetch_lines,
            stream,
            index_bits,
            split,
        }
    }

    pub fn read(&self, nest: &Nest, values: &Values, is_fused: bool) -> CpuSchedule {
        let split = if is_fused { Split::RowBlocks } else { self.split.value(values).unwrap_or(Split::None) };
        let chunks = if split == Split::Dynamic { DYNAMIC_CHUNKS } else { 1 };
        let index_bits = self.index_bits.value(values);
        let traversal = match self.formats.as_ref().and_then(|formats| formats.read(values)) {
            Some(sections) => Traversal::Sections(Sections { index_bits, split, chunks, ..sections }),
            None => Traversal::Fibres(Walk {
                chunks: if split == Split::None { 0 } else { chunks },
                is_short: index_bits == 16,
                follows_row_blocks: is_fused,
                ..self.walk.read(nest, values, self.storage.value(values).expect("the format is always active"), 1)
            }),
        };
        let (tile, entries) = (self.registers.read(nest, values), self.entries.value(values));
        CpuSchedule {
            width: self.entry_lanes.map_or(tile.width, |lanes| entries.min(lanes)),
            prefetch: self.prefetch.value(values),
            prefetch_lines: self.prefetch_lines.value(values),
            stream: self.stream.holds(values),
            traversal,
            entries,
            ..tile
        }
    }
}

fn declare_storage(
    knobs: &mut Knobs,
    context: &Context,
    vectorises_entries: bool,
) -> (Choice<Storage>, Option<FormatKnobs>) {
    let nest = context.nest;
    let mut walks = if nest.modes().len() == 2 { vec![Storage::Csf] } else { vec![Storage::Slices, Storage::Csf] };
    // Vectors of entries are full only if they do not end with each row.
    walks.insert(if vectorises_entries { 0 } else { walks.len() }, Storage::Coo);
    if !nest.is_sampled_product() {
        return (Storage::declare(knobs, walks), None);
    }
    let (profiles, terms) = (context.inputs.sections(false), nest.volume(&nest.dense(IndexKind::Reduced)));
    let formats = FormatKnobs::declare_for_cpu(knobs, context, profiles, terms as usize, &walks);
    formats.bound_layouts(knobs, context, profiles, &0.into(), None);
    (formats.storage.clone(), Some(formats))
}

/// In a format's sections, `entries` counts steps.
fn declare_entries(
    knobs: &mut Knobs,
    context: &Context,
    registers: &RegisterTile,
    formats: Option<&FormatKnobs>,
    entry_lanes: Option<usize>,
) -> Count {
    let nest = context.nest;
    let knob = |max_entries| {
        Knob::count("entries", "entries that are worked on together", powers_of_two(max_entries)).estimated()
    };
    if let Some(lanes) = entry_lanes {
        return knobs.count(knob(2 * lanes).default_at_most(lanes));
    }
    // The sums of a vector's worth of entries are reduced together.
    let has_sum_per_entry = nest.has_sparse_output() && !nest.dense(IndexKind::Reduced).is_empty();
    let entries =
        knobs.count(knob(MAX_SCALAR_ENTRIES.max(if has_sum_per_entry { context.processor.vector_lanes } else { 1 })));
    let offered = formats.map_or(&[][..], |formats| &formats.offered);
    let step_cells =
        offered.iter().fold(Count::ONE, |others, offered| offered.is_chosen.select(offered.cells(), others));
    let (cells, outputs) = (&entries * step_cells, registers.unrolled(nest, IndexKind::Output));
    let sums = if nest.has_sparse_output() { &outputs * &cells } else { &outputs * 2 };
    knobs.rule(sums.at_most(context.processor.accumulators()), "sums must fit in registers");
    registers.keep_iteration_short(knobs, nest, &cells);
    let tile = outputs * registers.unrolled(nest, IndexKind::Reduced);
    for offered in offered {
        offered.require(knobs, offered.format.unroll_rule(&offered.terms(&registers.vector, &tile, &entries)));
    }
    entries
}
