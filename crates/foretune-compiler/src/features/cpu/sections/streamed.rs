//! What a product with one vector adds to the counts, where no cache holds its matrix.

use super::Estimator;
use super::counts::Counts;
use crate::features::cpu::machine::{BANDWIDTHS, INDEX_BYTES, bandwidth};
use crate::schedule::MAX_CODES;
use crate::target::cpu::LINE_BYTES;

/// A vector that is loaded across two recent stores waits this long for them.
const OVERLAP_CYCLES: f64 = 6.0;
/// Copying one element into the new order, or out of it, takes this long beside its memory traffic.
const COPY_CYCLES: f64 = 2.0;
/// Without prefetching, a stream reaches this share of the bandwidth.
const UNPREFETCHED_SHARE: f64 = 0.9;

/// The costs that replace or join those of a matrix in the cache.
#[derive(Clone, Copy)]
pub(super) struct Streaming {
    /// The cycles in which lines of the dense operand come to the first-level cache, and in symmetric storage those of
    /// the output too.
    pub miss_cycles: f64,
    /// The cycles of the launches that copy a renumbered matrix's vectors.
    pub copy_cycles: f64,
    pub stall_cycles: f64,
    /// The bytes of the matrix and of the output that arrive in one cycle.
    pub bandwidth: f64,
}

impl Counts {
    /// Adds what decoding and mirroring execute, and the traffic that the order of the columns causes.
    pub(super) fn streamed(mut self, estimator: &Estimator) -> Self {
        let (schedule, processor) = (self.schedule, self.processor);
        let sections = schedule.sections;
        let vector = sections.cells_per_vector(schedule.vector) as f64;
        let (layout, format) = (sections.layout, sections.format);
        match sections.value_table {
            0 | 1 => {}
            MAX_CODES => {
                self.other_loads += 2.0 * self.cells - self.multiply_adds;
                self.shuffles += self.cells - self.multiply_adds;
            }
            _ => self.shuffles += 2.0 * self.multiply_adds,
        }

        let mut stall_cycles = 0.0;
        if sections.symmetric {
            let is_scattered = format.has_exact_columns() || format.has_picks();
            let columns_per_step = format.columns_per_load(layout) as f64;
            let additions = if is_scattered { self.cells } else { self.steps * (columns_per_step / vector).max(1.0) };
            self.other_operations += self.multiply_adds + additions;
            self.other_loads += additions;
            self.stores += additions;
            if is_scattered {
                self.shuffles += self.cells - self.multiply_adds;
            } else if columns_per_step < vector {
                self.shuffles += 2.0 * self.steps * vector.log2();
            } else if vector > 1.0 {
                stall_cycles = OVERLAP_CYCLES * self.steps;
            }
        }

        let stored = estimator.profiles.stored_by(&sections).shape;
        let touches = stored.entries as f64 * if sections.symmetric { 2.0 } else { 1.0 } + self.left_out;
        let [l1_misses, l2_misses] = estimator.misses(schedule).map(|share| share * touches * LINE_BYTES as f64);
        let rows = stored.rows as f64;
        let main_memory = bandwidth(processor, self.matrix_bytes + self.output_bytes + self.dense_bytes);
        // Each copy reads an index and an element, and reads a line before it writes to it.
        let copy_bytes = INDEX_BYTES + 3.0 * processor.element_bytes as f64;
        let copies = if sections.numbering.is_some() { 2.0 * rows } else { 0.0 };
        self.streaming = Some(Streaming {
            miss_cycles: l1_misses / BANDWIDTHS[0] + l2_misses / bandwidth(processor, self.dense_bytes),
            copy_cycles: copies * (COPY_CYCLES + copy_bytes / BANDWIDTHS[1]),
            stall_cycles,
            bandwidth: main_memory * if sections.lookahead > 0 || sections.repeats { 1.0 } else { UNPREFETCHED_SHARE },
        });
        self
    }
}
