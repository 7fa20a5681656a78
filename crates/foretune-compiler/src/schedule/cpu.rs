//! One nest's configuration, read into the terms that lowering and features work in.

use super::{Sections, Walk};
use crate::compute::{IndexKind, Nest, Read};
use crate::target::Processor;

/// With fewer points than this, starting threads takes longer than they save.
pub(crate) const SMALL_VOLUME: f64 = 32_768.0;
/// A longer sum is always tiled, so that its rounding errors grow as those of two short ones.
pub(crate) const LONGEST_RUN: usize = 1 << 16;
/// Each copy starts on a cache line.
const COPY_ALIGNMENT: usize = 16;

#[derive(Clone, Debug, Default)]
pub(crate) struct CpuSchedule {
    /// The index that vectors run along, and their elements. With none, they run along a format's cells, or along
    /// entries that each have an output.
    pub along: Option<usize>,
    pub width: usize,
    /// For each index, the elements in a register tile or an unrolled step.
    pub units: Vec<usize>,
    /// The loops over cache tiles, from the outermost on: an index and a multiple of its unit.
    pub tiles: Vec<(usize, usize)>,
    /// The loops within those, from the outermost on: over register tiles, and over the sum.
    pub points: Vec<usize>,
    pub sums: Vec<usize>,
    /// The operands whose tiles are copied.
    pub packed: Vec<String>,
    /// The index that threads share, and a second one that they share in so many ways.
    pub split: Option<usize>,
    pub cosplit: Option<(usize, usize)>,
    /// Tiles whose reads all lie in range have code of their own.
    pub peel: bool,
    /// Steps of the innermost loop, or entries.
    pub prefetch: usize,
    /// The most cache lines of an operand that are fetched for an entry, and the lines from one of them to the next.
    pub prefetch_lines: usize,
    pub prefetch_every: usize,
    pub stream: bool,
    pub traversal: Traversal,
    /// The entries, or the steps of a format, in one iteration of the inner loop.
    pub entries: usize,
}

/// How a nest goes through the sparse operand.
#[derive(Clone, Debug, Default)]
pub(crate) enum Traversal {
    /// The nest has only counted loops.
    #[default]
    Dense,
    Fibres(Walk),
    Sections(Sections),
}

/// A packed copy of a read's tile. Its elements lie in the order in which the inner loops use them.
#[derive(Clone, Debug)]
pub(crate) struct PackedCopy {
    pub read: Read,
    /// It is made inside so many of the loops over tiles.
    pub depth: usize,
    pub axes: Vec<CopyAxis>,
    /// In elements of the scratch.
    pub start: usize,
    pub room: usize,
}

/// An index of a copy: groups of `group` values lie `stride` apart, and the values of one group `inner` apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CopyAxis {
    pub index: usize,
    pub group: usize,
    pub stride: usize,
    pub inner: usize,
}

impl CpuSchedule {
    pub fn walk(&self) -> Option<&Walk> {
        if let Traversal::Fibres(walk) = &self.traversal { Some(walk) } else { None }
    }

    pub fn sections(&self) -> Option<&Sections> {
        if let Traversal::Sections(sections) = &self.traversal { Some(sections) } else { None }
    }

    /// A sum that is short on this input may be long on another.
    pub fn with_short_sums(&self, nest: &Nest) -> Self {
        let mut schedule = self.clone();
        for index in nest.dense(IndexKind::Reduced).into_iter().filter(|_| nest.sparse.is_none()) {
            if nest.indices[index].constant().is_none() && self.tiles.iter().all(|(tiled, _)| *tiled != index) {
                schedule.tiles.insert(0, (index, LONGEST_RUN.next_multiple_of(self.units[index])));
            }
        }
        schedule
    }

    /// For a nest that only starts outputs, or adds up pieces.
    pub fn simple(nest: &Nest, processor: Processor) -> Self {
        let (points, sums) = (nest.dense(IndexKind::Output), nest.dense(IndexKind::Reduced));
        let along =
            points.iter().copied().find(|index| nest.output.is_consecutive(*index) && nest.indices[*index].length > 1);
        let width = along.map_or(1, |index| nest.indices[index].length.next_power_of_two().min(processor.vector_lanes));
        let is_large = processor.threads > 1 && nest.volume(&nest.looped()) >= SMALL_VOLUME;
        let split = points
            .iter()
            .copied()
            .filter(|_| is_large)
            .find(|index| nest.indices[*index].length >= 4 * processor.threads);
        let units = (0..nest.indices.len()).map(|index| if along == Some(index) { width } else { 1 }).collect();
        Self { along, width, units, points, sums, split, entries: 1, ..Self::default() }
    }

    /// The values of an index that one instruction takes.
    pub fn lanes(&self, index: usize) -> usize {
        if self.along == Some(index) { self.width } else { 1 }
    }

    pub fn ways(&self) -> usize {
        self.cosplit.map_or(1, |(_, ways)| ways)
    }

    /// Whether two threads may have terms of one output.
    pub fn splits_sum(&self, nest: &Nest) -> bool {
        match &self.traversal {
            Traversal::Dense => self.split.is_some_and(|index| nest.indices[index].kind == IndexKind::Reduced),
            Traversal::Fibres(walk) => walk.chunks > 0 && !nest.is_output_mode(walk.order[0]),
            Traversal::Sections(_) => false,
        }
    }

    /// Whether it writes every output, and starts it only once.
    pub fn covers(&self, nest: &Nest) -> bool {
        self.walk().is_none_or(|walk| nest.has_sparse_output() || nest.output_modes() == 0 || walk.has_every_slice)
    }

    /// The elements of an index in the innermost cache tile.
    pub fn span(&self, nest: &Nest, index: usize) -> usize {
        self.tiles.iter().rfind(|(tiled, _)| *tiled == index).map_or(nest.indices[index].length, |(_, size)| *size)
    }

    pub fn copied<'a>(&self, nest: &'a Nest) -> impl Iterator<Item = &'a Read> {
        nest.reads().into_iter().filter(|read| self.packed.contains(&read.buffer) && nest.is_worth_copying(read))
    }

    pub fn copies(&self, nest: &Nest) -> Vec<PackedCopy> {
        let mut start = 0;
        let copy = |read: &Read| {
            let group = |index: usize| match &nest.indices[index] {
                output if output.kind == IndexKind::Output && output.constant().is_some() => self.units[index],
                _ => self.lanes(index),
            };
            let used = self.points.iter().chain(&self.sums).filter(|index| read.uses(**index));
            let mut axes =
                Vec::from_iter(used.map(|&index| CopyAxis { index, group: group(index), stride: 0, inner: 0 }));
            let mut size = 1;
            for is_along in [true, false] {
                for axis in axes.iter_mut().rev().filter(|axis| (self.along == Some(axis.index)) == is_along) {
                    (axis.inner, size) = (size, size * axis.group);
                }
            }
            for axis in axes.iter_mut().rev() {
                (axis.stride, size) = (size, size * self.span(nest, axis.index).div_ceil(axis.group));
            }
            let depth = self.tiles.iter().rposition(|(index, _)| read.uses(*index)).map_or(0, |last| last + 1);
            let room = size.next_multiple_of(COPY_ALIGNMENT);
            start += room;
            PackedCopy { read: read.clone(), depth, axes, start: start - room, room }
        };
        self.copied(nest).map(copy).collect()
    }
}

impl Nest {
    /// Whether the loops come back to its elements often enough to pay for a copy.
    pub(crate) fn is_worth_copying(&self, read: &Read) -> bool {
        self.sparse.is_none()
            && self.body.is_some()
            && self.reuse(read) >= 4.0
            && self.looped().iter().any(|index| read.uses(*index))
    }
}
