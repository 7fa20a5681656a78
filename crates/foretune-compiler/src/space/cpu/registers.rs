//! The register tile of a nest's counted loops: vectors, unroll-and-jam of the output's loops, and unrolling of the
//! reduction's.

use super::Context;
use crate::compute::{IndexKind, Nest};
use crate::schedule::CpuSchedule;
use crate::space::knob::{Choice, Knob, Knobs};
use crate::space::term::{Condition, Count, Values};

/// The most arithmetic instructions in one iteration of the inner loop. More only costs compile time.
const MAX_ITERATION_OPERATIONS: usize = 128;
/// Only this many indices of each kind, the longest, are unrolled.
const MAX_UNROLLED_INDICES: usize = 3;
/// A shorter index is not tiled, nor are operands copied so that vectors can run along it.
pub(super) const MIN_TILED_LENGTH: usize = 16;

pub(super) struct RegisterTile {
    /// The indices that vectors may run along, with the most natural first.
    pub candidates: Vec<usize>,
    pub along: Choice<usize>,
    pub vector: Count,
    /// For each index, the values or vectors in the tile.
    pub unrolls: Vec<Count>,
}

impl RegisterTile {
    pub fn declare(knobs: &mut Knobs, context: &Context) -> Self {
        let (nest, candidates) = (context.nest, vector_indices(context.nest));
        let widths = |index: usize| {
            let widest = context.length(index).next_power_of_two().min(context.processor.vector_lanes);
            [if context.is_minor_loop { widest } else { (widest / 2).max(2) }, widest]
        };
        let along = Knob::choice("along", "the index that vectors run along").estimated();
        let along = knobs.choice(along, context.named(&candidates));
        let vector = candidates.first().map_or(Count::ONE, |first| {
            let all_widths = candidates.iter().flat_map(|index| widths(*index));
            knobs.count(super::vector(all_widths).default_at_most(widths(*first)[1]))
        });
        for &index in candidates.iter().filter(|index| candidates.iter().any(|other| widths(*other) != widths(**index)))
        {
            let [narrowest, widest] = widths(index);
            knobs.rule(
                along.is(index).implies(vector.at_least(narrowest) & vector.at_most(widest)),
                format!("a vector must suit the {} values of {}", context.length(index), context.name(index)),
            );
        }

        let mut unrolls = vec![Count::ONE; nest.indices.len()];
        let longest = |kind| context.longest(nest.dense(kind), MAX_UNROLLED_INDICES);
        for index in [IndexKind::Output, IndexKind::Reduced].into_iter().flat_map(longest) {
            let (name, length) = (context.name(index), context.length(index));
            let vectors = widths(index).into_iter().filter(|_| candidates.contains(&index));
            let unroll = knobs.count(unroll(context, index, vectors.map(|width| length.div_ceil(width))));
            knobs.rule(
                along.is(index).implies(((&unroll - 1) * &vector).below(length)),
                format!("each vector must hold some of the {length} values of {name}"),
            );
            unrolls[index] = unroll;
        }
        Self { candidates, along, vector, unrolls }
    }

    /// The elements of the tile along an index.
    pub fn unit(&self, index: usize) -> Count {
        &self.unrolls[index] * self.along.is(index).select(&self.vector, 1)
    }

    /// The values or vectors of the tile, along all the indices of one kind.
    pub fn unrolled(&self, nest: &Nest, kind: IndexKind) -> Count {
        nest.dense(kind).into_iter().map(|index| self.unrolls[index].clone()).product()
    }

    /// Bounds the inner loop's body, which holds this many copies of the tile.
    pub fn keep_iteration_short(&self, knobs: &mut Knobs, nest: &Nest, copies: &Count) {
        let points = self.unrolled(nest, IndexKind::Output) * self.unrolled(nest, IndexKind::Reduced) * copies;
        let max_points = (MAX_ITERATION_OPERATIONS / nest.operations()).max(1);
        knobs.rule(points.at_most(max_points), "the inner loop must stay short");
    }

    /// Declares `stream`, for an output that is larger than the cache and is written once where `is_written_once`.
    pub fn stream(&self, knobs: &mut Knobs, context: &Context, is_written_once: Condition) -> Condition {
        let Context { nest, processor, .. } = *context;
        let Some(&last) = self.candidates.iter().find(|index| nest.output.is_consecutive(**index)) else {
            return Condition::FALSE;
        };
        let is_large = nest.output.length() * processor.element_bytes as f64 >= processor.hardware.l2_bytes as f64;
        let has_aligned_rows = self.vector.divides(context.length(last)) | (nest.output.subscripts.len() == 1);
        knobs.flag(
            context.stream(&self.vector).when(self.along.is(last) & has_aligned_rows & is_written_once & is_large),
        )
    }

    /// A schedule with this tile, and with no other transformation.
    pub fn read(&self, nest: &Nest, values: &Values) -> CpuSchedule {
        let (along, width) = (self.along.value(values), self.vector.value(values));
        let mut units = Vec::from_iter(self.unrolls.iter().map(|unroll| unroll.value(values)));
        if let Some(index) = along {
            units[index] *= width;
        }
        CpuSchedule {
            along,
            width,
            units,
            points: nest.dense(IndexKind::Output),
            sums: nest.dense(IndexKind::Reduced),
            prefetch_lines: 1,
            prefetch_every: 1,
            entries: 1,
            ..CpuSchedule::default()
        }
    }
}

/// The knob that unrolls an index. `whole` has the numbers of vectors that cover it.
fn unroll(context: &Context, index: usize, whole: impl Iterator<Item = usize>) -> Knob {
    let (length, is_output) = (context.length(index), context.nest.indices[index].kind == IndexKind::Output);
    let (usual, max_unroll, about): (&[usize], _, _) = if is_output {
        (&[1, 2, 3, 4, 6, 8, 12], 14, "values, or vectors, held in registers together (unroll-and-jam)")
    } else {
        (&[1, 2, 4, 8], 8, "values, or vectors, in one iteration of the reduction's loop")
    };
    let divisors = [7, 14].into_iter().filter(|divisor| is_output && length.is_multiple_of(*divisor));
    let factors = usual.iter().copied().chain([length]).chain(whole).chain(divisors);
    let is_offered = |factor: usize| !context.is_minor_loop || [1, if is_output { 4 } else { 8 }].contains(&factor);
    let factors = factors.filter(|factor| *factor <= length.min(max_unroll) && is_offered(*factor));
    Knob::count(&format!("unroll_{}", context.name(index)), about, factors).estimated().when(length > 1)
}

fn vector_indices(nest: &Nest) -> Vec<usize> {
    let reads = nest.reads();
    let mut indices = nest.looped();
    indices.retain(|&index| {
        let is_consecutive = reads.iter().copied().chain([&nest.output]).any(|read| read.is_consecutive(index));
        let may_copy = nest.indices[index].length >= MIN_TILED_LENGTH
            && reads.iter().all(|read| !read.uses(index) || nest.is_worth_copying(read));
        nest.indices[index].length > 1 && (is_consecutive || may_copy)
    });
    let is_long = |index: &usize| nest.indices[*index].length >= 4;
    if indices.iter().any(is_long) {
        indices.retain(is_long);
    }
    indices.sort_by_key(|&index| {
        (reads.iter().filter(|read| read.is_strided(index)).count(), !nest.output.is_consecutive(index))
    });
    indices
}
