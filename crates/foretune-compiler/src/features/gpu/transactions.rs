//! A grid's memory transactions. Coalescing and bank conflicts are counted on the addresses of its first warp.

use std::collections::{BTreeMap, BTreeSet};

use super::coarsening::Requests;
use super::machine::{BANKS, SECTOR_BYTES, WORD_BYTES};
use crate::compute::{IndexKind, Nest, Read};
use crate::ir::Expr;
use crate::lower::Stage;
use crate::schedule::{Axis, Contraction, GridSchedule};

/// Rows that different slices or entries read are taken to be this many elements apart, and so to share nothing.
const FAR: i64 = 1 << 20;
/// Modes are taken to be this many elements apart, which tells the elements that one thread reads from each other.
const MODE_STRIDE: i64 = 1 << 12;
/// The instructions that find, test, load and store one vector of a staged copy.
const COPY_INSTRUCTIONS: f64 = 6.0;

/// What one warp's loads come to.
#[derive(Default)]
pub(super) struct Traffic {
    /// For a thread in one iteration: the elements that it loads, those of them that are staged, and the loads that takes.
    pub loaded: f64,
    pub staged: f64,
    pub instructions: f64,
    /// Elements that a thread holds for the next step.
    pub held: f64,
    /// For the whole sum: instructions that stage operands, and transactions of global and of shared memory.
    pub copying: f64,
    pub global: f64,
    pub shared: f64,
    /// Its bytes are those of all its loads.
    pub requests: Requests,
}

/// Counts the loads of a launch's first warp.
pub(super) struct Counter<'a> {
    pub nest: &'a Nest,
    pub schedule: &'a GridSchedule,
    pub element_bytes: i64,
    pub warp: usize,
}

impl Counter<'_> {
    /// The element that each thread of the first warp reads first, given the stride of each index.
    fn addresses(&self, read: &Read, stride: &dyn Fn(usize) -> i64) -> Vec<i64> {
        let Self { nest, schedule, .. } = self;
        let sparse = |kind| nest.modes().iter().any(|index| read.uses(*index) && nest.indices[*index].kind == kind);
        let mut entry_indices = nest.sparse.iter().map(|sparse| sparse.cell).chain(nest.position());
        let is_stored = entry_indices.any(|index| read.uses(index));
        let apart = |axis| match axis {
            Axis::Output(index) => stride(index) * schedule.runs[index] as i64,
            Axis::Lanes if let Some(index) = schedule.shared_sum => stride(index) * schedule.runs[index] as i64,
            Axis::Lanes if is_stored => 1,
            Axis::Lanes => FAR * i64::from(sparse(IndexKind::Reduced)),
            Axis::Slices if is_stored && nest.has_sparse_output() => 1,
            Axis::Slices => FAR * FAR * i64::from(is_stored || sparse(IndexKind::Reduced) || sparse(IndexKind::Output)),
        };
        let address = |thread: usize| {
            if let Some(Contraction { row, column, depth }) = schedule.tensor_cores.filter(|_| *read != nest.output) {
                let (group, in_group) = (thread / Contraction::DEPTH, thread % Contraction::DEPTH);
                return (stride(row) + stride(column)) * group as i64 + stride(depth) * in_group as i64;
            }
            let along = |&(axis, _): &(Axis, usize)| apart(axis) * schedule.position(axis, thread.into()).split().1;
            schedule.axes.iter().map(along).sum()
        };
        (0..self.warp.min(schedule.block_threads())).map(address).collect()
    }

    /// The same in a staged copy. Each mode counts from the least coordinate that the warp reads.
    fn staged_addresses(&self, read: &Read, stage: &Stage) -> Vec<i64> {
        let modes = Vec::from_iter(read.subscripts.iter().map(|mode| self.addresses(read, &|index| mode.step(index))));
        let lows = Vec::from_iter(modes.iter().map(|coordinates| coordinates.iter().copied().min().unwrap_or(0)));
        let address = |thread: usize| {
            let coordinates = modes.iter().zip(&lows).map(|(coordinates, low)| Expr::Int(coordinates[thread] - low));
            stage.offset(coordinates.collect(), 1).split().1
        };
        (0..modes[0].len()).map(address).collect()
    }

    /// The aligned pieces of `bytes` that loads of this width touch.
    fn units(&self, addresses: &[i64], width: usize, bytes: i64) -> BTreeSet<i64> {
        let words = (0..width as i64 * self.element_bytes).step_by(WORD_BYTES);
        addresses
            .iter()
            .flat_map(|address| words.clone().map(move |byte| (address * self.element_bytes + byte).div_euclid(bytes)))
            .collect()
    }

    fn sectors(&self, addresses: &[i64], width: usize) -> f64 {
        self.units(addresses, width, SECTOR_BYTES as i64).len() as f64
    }

    /// The most words that one bank must give. Threads that read the same word get it at once.
    fn conflicts(&self, addresses: &[i64], width: usize) -> f64 {
        let mut banks = BTreeMap::new();
        for word in self.units(addresses, width, WORD_BYTES as i64) {
            *banks.entry(word.rem_euclid(BANKS as i64)).or_insert(0.0) += 1.0;
        }
        banks.into_values().fold(0.0, f64::max)
    }

    /// The elements in one of a read's loads.
    fn width(&self, read: &Read, rows_are_aligned: bool) -> usize {
        let along = self.nest.looped().into_iter().find(|index| read.is_consecutive(*index));
        let is_aligned = read.subscripts.last().is_some_and(|last| last.steps.len() == 1) && rows_are_aligned;
        along.filter(|_| is_aligned).map_or(1, |index| self.schedule.runs[index])
    }

    /// The distinct elements of an operand that a thread loads in one iteration.
    fn elements(&self, reads: &[&Read]) -> f64 {
        let Self { nest, schedule, .. } = self;
        let mut offsets = BTreeSet::from_iter(reads.iter().map(|read| {
            read.subscripts.iter().fold(0, |offset, subscript| {
                i64::wrapping_mul(offset, MODE_STRIDE).wrapping_add(subscript.offset.number().unwrap_or(0))
            })
        }));
        let stride = |index| {
            reads[0]
                .subscripts
                .iter()
                .fold(0i64, |stride, subscript| stride.wrapping_mul(MODE_STRIDE).wrapping_add(subscript.step(index)))
        };
        for index in nest.dense(IndexKind::Output).into_iter().filter(|index| reads[0].uses(*index)) {
            let moved = schedule.distances(index).flat_map(|distance| {
                offsets.iter().map(move |offset: &i64| offset.wrapping_add(stride(index).wrapping_mul(distance as i64)))
            });
            offsets = moved.collect();
        }
        let is_walked = (0..nest.indices.len()).any(|index| {
            reads[0].uses(index) && !nest.looped().contains(&index) && nest.indices[index].kind != IndexKind::Output
        });
        let terms = match schedule.shared_sum {
            Some(index) if reads[0].uses(index) => schedule.coarsen * schedule.runs[index],
            None if is_walked => schedule.coarsen,
            _ => 1,
        };
        (offsets.len() * terms * schedule.slice_tile) as f64
    }

    /// Counts the loads of this many iterations of the inner loop.
    pub fn count_reads(&self, traffic: &mut Traffic, stages: &[Stage], iterations: f64) {
        let Self { nest, schedule, .. } = self;
        let mut reads = nest.reads();
        reads.sort_by_key(|read| &read.buffer);
        for reads in reads.chunk_by(|left, right| left.is_parallel_to(right)) {
            let read = reads[0];
            let stage = stages.iter().find(|stage| stage.read.buffer == read.buffer);
            let in_rows = read.subscripts.last().is_some_and(|last| last.length.is_multiple_of(schedule.vector));
            let is_aligned = stage.map_or(in_rows, |stage| stage.has_aligned_rows(schedule.vector));
            let transposed = nest.transposed_output(read).filter(|_| stage.is_some_and(|stage| stage.is_transposed));
            let (width, elements) = match (schedule.tensor_cores, transposed) {
                // A thread loads one element of each fragment.
                (Some(Contraction { column, .. }), _) => {
                    let sharing = Contraction::DEPTH * if read.uses(column) { Contraction::RUN } else { 1 };
                    (1, self.elements(reads) / sharing as f64)
                }
                (None, Some(index)) => (if is_aligned { schedule.runs[index] } else { 1 }, self.elements(reads)),
                (None, None) => (self.width(read, is_aligned), self.elements(reads)),
            };
            let count = elements / width as f64;
            traffic.loaded += elements;
            traffic.instructions += count;
            if let Some(stage) = stage {
                let conflicts = self.conflicts(&self.staged_addresses(read, stage), width);
                traffic.staged += elements;
                traffic.shared += iterations * count * conflicts;
                continue;
            }
            let sectors = self.sectors(&self.addresses(read, &|index| read.stride(index) as i64), width);
            traffic.global += iterations * count * sectors;
            // What many threads read comes from a cache, and so keeps nothing in flight to memory.
            let fresh = count / nest.reuse(read).max(1.0).min(self.warp as f64) / reads.len() as f64;
            traffic.requests.loads += fresh;
            traffic.requests.bytes += fresh * sectors * SECTOR_BYTES;
        }
    }

    /// Counts the copies to shared memory in this many steps.
    pub fn count_copies(&self, traffic: &mut Traffic, stages: &[Stage], steps: f64) {
        let schedule = self.schedule;
        let warp = self.warp as f64;
        let element_bytes = self.element_bytes as usize;
        for stage in stages {
            let per_thread = stage.elements() as f64 / schedule.block_threads() as f64;
            let row_bytes = (stage.extents[stage.extents.len() - 1] * element_bytes) as f64;
            let bytes = per_thread * warp * element_bytes as f64;
            traffic.global += steps * bytes / row_bytes * (row_bytes / SECTOR_BYTES).ceil();
            traffic.shared += steps * bytes / (WORD_BYTES * BANKS) as f64 * self.transposing_conflicts(stage);
            let stores = if stage.is_transposed { per_thread } else { 0.0 };
            traffic.copying += steps * (COPY_INSTRUCTIONS * per_thread / stage.width as f64 + stores);
            traffic.held += per_thread.ceil() * f64::from(schedule.prefetch);
            let steps_ahead = if schedule.is_async { schedule.buffers - 1 } else { usize::from(schedule.prefetch) };
            let loads = if steps_ahead > 0 { steps_ahead as f64 * per_thread / stage.width as f64 } else { 1.0 };
            traffic.requests.loads += loads;
            traffic.requests.bytes += loads * warp * (stage.width * element_bytes) as f64;
        }
    }

    /// How many times as many transactions a warp's stores to a copy take, because it is transposed.
    fn transposing_conflicts(&self, stage: &Stage) -> f64 {
        if !stage.is_transposed {
            return 1.0;
        }
        let addresses = Vec::from_iter((0..self.warp).map(|thread| stage.targets(&thread.into())[0].split().1));
        self.conflicts(&addresses, 1) / (self.element_bytes as f64 / WORD_BYTES as f64)
    }

    /// The sectors of the stores of a thread's outputs.
    pub fn output_sectors(&self) -> f64 {
        let output = &self.nest.output;
        let width = self.width(output, true);
        let addresses = self.addresses(output, &|index| output.stride(index) as i64);
        self.schedule.sums() as f64 / width as f64 * self.sectors(&addresses, width)
    }
}
