//! The cost of a nest that goes through the sparse operand. A format is counted as the walk that is most like it.

use super::cost::{Cost, Counter, LOOP_CYCLES, issue_cycles, product};
use crate::compute::Read;
use crate::features::cpu::machine::INDEX_BYTES;
use crate::features::work::{distinct_elements, extra_operations, like_reads};
use crate::features::{Census, Inputs};
use crate::format::CSR;
use crate::lower::Levels;
use crate::schedule::{Sections, Split, Walk};
use crate::target::cpu::LINE_BYTES;

const MISPREDICTION_CYCLES: f64 = 10.0;
/// The share of the loops' exits that are still mispredicted where slices are sorted by length.
const SORTED_MISPREDICTIONS: f64 = 0.15;
/// An unrolled loop has a remainder loop, and so this many times the mispredictions.
const UNROLLED_MISPREDICTIONS: f64 = 1.3;
/// Real patterns come back to some rows far more often than chance would, and so have this share of its misses.
const REAL_MISS_SHARE: f64 = 0.5;
/// Beyond L1, a miss that was not prefetched costs this many times its bytes.
const UNPREFETCHED_FACTOR: f64 = 1.5;
/// A store through a stored position takes this many times as long.
const SCATTERED_FACTOR: f64 = 2.0;
/// The least imbalance under dynamic scheduling.
const DYNAMIC_IMBALANCE: f64 = 1.05;
const SHORT_INDEX_BYTES: f64 = 2.0;

/// What a traversal makes of the sparse operand.
struct Shape {
    entries: f64,
    /// The parts, the slices and fibres if there are any, and the cells.
    nodes: Vec<f64>,
    /// The cells that are worked on at a time, and how many of them lie in the same slice or fibre.
    together: f64,
    in_same_fibre: f64,
    /// The cells that share the loads at one stored coordinate.
    per_coordinate: f64,
    imbalance: f64,
}

/// The walk over a matrix's rows that is most like a format.
pub(super) fn similar_walk(sections: &Sections) -> Walk {
    Walk {
        order: vec![0, 1],
        is_sorted: false,
        slice_modes: 1,
        fibre_modes: 0,
        has_every_slice: false,
        window: sections.layout.sorted,
        chunks: if sections.split == Split::None { 0 } else { sections.chunks },
        has_positions: sections.format.name() != CSR.name() || sections.has_row_of() || sections.has_remainder(),
        is_short: sections.index_bits == 16,
        follows_row_blocks: sections.split == Split::RowBlocks,
    }
}

impl Counter<'_> {
    pub(super) fn walked(&self, walk: &Walk, census: &Census) -> Cost {
        let entries = census.entries.max(1) as f64;
        let mut nodes = vec![self.threads];
        let levels = census.nodes(self.nest, walk).into_iter().zip([walk.slice_modes, walk.fibre_modes]);
        nodes.extend(levels.filter(|(_, modes)| *modes > 0).map(|(count, _)| count.max(1.0)));
        let together = self.unrolled_steps(entries / nodes[nodes.len() - 1]);
        nodes.push(entries);
        let keeps_slices_whole = walk.is_sorted || walk.slice_modes > 0;
        let longest = if keeps_slices_whole { census.longest(&walk.order[..1]) as f64 } else { 1.0 };
        let imbalance = (self.threads * longest / entries).max(if walk.chunks > 1 { DYNAMIC_IMBALANCE } else { 1.0 });
        let shape = Shape { entries, nodes, together, in_same_fibre: together, per_coordinate: 1.0, imbalance };
        self.sparse(walk, census, &shape)
    }

    /// The cells of a step share the loads of their rows and of their columns, and fill costs as much as an entry.
    pub(super) fn in_format(&self, sections: &Sections, inputs: &Inputs) -> Cost {
        let Sections { format, layout, .. } = *sections;
        let census = inputs.census();
        let profile = inputs.sections(false).of(format, layout);
        let entries = census.entries.max(1) as f64;
        let cells = (profile.cells + profile.left_out).max(1.0);
        let groups = (profile.groups * format.runs(layout).len() as f64).clamp(1.0, cells);
        let unrolled = self.unrolled_steps(profile.steps / groups);
        let columns = profile.steps * (format.indices_per_step(layout) * layout.width) as f64 + profile.left_out;
        let shape = Shape {
            entries,
            nodes: vec![self.threads, groups, cells],
            together: unrolled * cells / (profile.steps + profile.left_out).max(1.0),
            in_same_fibre: unrolled * layout.width as f64,
            per_coordinate: cells / columns.clamp(1.0, cells),
            imbalance: profile.imbalance(sections, self.threads),
        };
        Cost { fill: Some(cells / entries), ..self.sparse(&similar_walk(sections), census, &shape) }
    }

    /// The steps in an iteration of the innermost loop. Short runs are mostly left to its remainder loop.
    fn unrolled_steps(&self, steps_per_run: f64) -> f64 {
        (self.schedule.entries as f64).min(steps_per_run / 2.0).max(1.0)
    }

    /// The entries in a vector. They are several only if vectors run across entries.
    fn entry_lanes(&self) -> f64 {
        if self.schedule.along.is_none() { self.schedule.width as f64 } else { 1.0 }
    }

    fn sparse(&self, walk: &Walk, census: &Census, shape: &Shape) -> Cost {
        let Self { nest, schedule, .. } = self;
        let Shape { nodes, together, .. } = shape;
        let levels = Levels::new(nest, walk);
        let last = levels.last();
        let passes = product(&schedule.points, |index| self.iterations(index));
        let lanes = self.entry_lanes();

        let coordinates = (walk.order.len() - walk.entry_depth()) as f64;
        let mut loads = nodes[last] * passes * coordinates / shape.per_coordinate;
        let mut operations = nodes[last] * extra_operations(nest);
        for read in self.reads.iter().copied().chain([&nest.output]) {
            let needed = walk.modes_needed(nest, read);
            let is_output = *read == nest.output;
            let level = if is_output { levels.written } else { levels.of(nest, walk, schedule, read) };
            let is_value = needed == 0 && self.looped.iter().all(|index| !read.uses(*index));
            // A value multiplies the finished sum over the counted loops.
            let scales_sum = is_value && level == last && self.reads.len() > 1 && !schedule.sums.is_empty();
            if !is_output && !scales_sum {
                operations += nodes[level];
            }
            let sharing = match needed {
                _ if level < last => 1.0,
                0 if walk.has_positions => 1.0,
                0 => lanes,
                _ if needed <= walk.entry_depth() => shape.in_same_fibre * lanes,
                _ => shape.per_coordinate,
            };
            loads += nodes[level] * self.loads(read) / sharing;
        }
        let operations = operations * self.all_vectors() / lanes;

        let exits = (1..last).map(|level| {
            let sorted = if level == 1 && walk.window > 1 { SORTED_MISPREDICTIONS } else { 1.0 };
            let unrolled = if level + 1 == last && schedule.entries > 1 { UNROLLED_MISPREDICTIONS } else { 1.0 };
            let repeats = if level < levels.written { 1.0 } else { passes };
            nodes[level] * repeats * (LOOP_CYCLES + sorted * MISPREDICTION_CYCLES * unrolled)
        });
        let writes = nodes[levels.written] * if walk.has_positions { SCATTERED_FACTOR } else { 1.0 / lanes };
        let write_cycles = writes * self.write_cycles(if nest.has_sparse_output() { *together as usize } else { 1 });
        let iterations = nodes[last] * product(&self.looped, |index| self.iterations(index)) / together / lanes;
        let share = shape.imbalance / self.threads;
        Cost {
            imbalance: shape.imbalance,
            inner_cycles: share * (issue_cycles(operations, loads, 0.0) + iterations),
            outer_cycles: share * (exits.sum::<f64>() + write_cycles),
            bytes: self.sparse_traffic(walk, census, shape).map(|bytes| share * bytes),
            lane_use: self.lane_use(),
            sums: self.unrolled(&schedule.points) * together,
            loads: loads / operations.max(1.0),
            terms_per_visit: nest.volume(&schedule.sums) * nodes[last] / nodes[levels.written],
            ..Cost::default()
        }
    }

    /// The bytes that come into each cache, over all threads.
    fn sparse_traffic(&self, walk: &Walk, census: &Census, shape: &Shape) -> [f64; 3] {
        let Self { nest, schedule, processor, .. } = self;
        let hardware = processor.hardware;
        let element_bytes = processor.element_bytes as f64;
        let cells = shape.nodes[shape.nodes.len() - 1];
        let coordinate_bytes = if walk.is_short { SHORT_INDEX_BYTES } else { INDEX_BYTES };
        let cell_bytes = element_bytes
            + coordinate_bytes * (walk.order.len() - walk.entry_depth()) as f64
            + INDEX_BYTES * f64::from(walk.has_positions);
        // An output that is like the operand matters only beside little work for each entry.
        let streamed_output = (nest.has_sparse_output() && schedule.sums.is_empty()).then_some(&nest.output);
        let like_elements = distinct_elements(like_reads(nest).into_iter().chain(streamed_output));
        let stored_bytes = cells * cell_bytes + like_elements * element_bytes;

        let caches = [hardware.l1_bytes, hardware.l2_bytes, hardware.l3_bytes];
        let mut bytes = caches.map(|cache| stored_bytes * f64::from(stored_bytes / self.threads > cache as f64));
        for read in self.reads.iter().copied().chain([&nest.output]) {
            let needed = walk.modes_needed(nest, read);
            if needed == 0 {
                continue;
            }
            let is_gathered = needed > 1;
            let visits = census.distinct(&walk.order[..needed]) as f64
                * if is_gathered { cells / shape.entries / shape.per_coordinate } else { 1.0 };
            let row_bytes = self.row_bytes(read).max(if is_gathered { LINE_BYTES as f64 } else { 0.0 });
            let array_bytes = read.length() * element_bytes;
            let transfers = if *read == nest.output && !schedule.stream { 2.0 } else { 1.0 };
            for (level, (bytes, cache)) in bytes.iter_mut().zip(caches).enumerate() {
                let missed = match is_gathered {
                    true => REAL_MISS_SHARE * (1.0 - cache as f64 / array_bytes).max(0.0),
                    false => f64::from(array_bytes > cache as f64),
                };
                let waiting =
                    if is_gathered && schedule.prefetch == 0 && level > 0 { UNPREFETCHED_FACTOR } else { 1.0 };
                *bytes += visits * missed * waiting * row_bytes * transfers;
            }
        }
        bytes
    }

    /// The bytes that the counted loops read at one set of coordinates.
    fn row_bytes(&self, read: &Read) -> f64 {
        self.processor.element_bytes as f64
            * product(&self.looped, |index| if read.uses(index) { self.lengths[index] as f64 } else { 1.0 })
    }
}
