//! The schedule of any nest on a GPU.
//!
//! A block takes a tile of the outputs, and each thread a few of those. Where there are few outputs, *lanes* of a block
//! share each reduction, and so do *pieces* in different blocks, which are merged in a fixed order.

use super::Walk;
use crate::compute::{IndexKind, Input, Nest, Read, Reducer, Tree};
use crate::ir::Expr;
use crate::lower::Stage;
use crate::target::Capabilities;
use crate::target::gpu::CUDA_WARP;

/// A block's threads where nothing says otherwise. Every device has so many.
pub(crate) const USUAL_THREADS: usize = 256;

/// What a block's threads are spread along.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Axis {
    Output(usize),
    Lanes,
    /// The slices of a walk. Where the output is like the sparse operand, each entry counts as a slice.
    Slices,
}

#[derive(Clone, Debug)]
pub(crate) struct GridSchedule {
    /// Each axis has its number of threads. Neighbouring threads differ in the first.
    pub axes: Vec<(Axis, usize)>,
    /// For each index, the outputs that a thread has along it, and how many of its values are neighbours.
    pub tiles: Vec<usize>,
    pub runs: Vec<usize>,
    /// The slices that a thread has.
    pub slice_tile: usize,
    /// The dense summed index that lanes and pieces share. A walk's own entries take its place.
    pub shared_sum: Option<usize>,
    pub pieces: usize,
    /// Whether the block that ends last merges the pieces, in place of a second launch.
    pub is_single_launch: bool,
    /// The iterations of the shared sum that a lane interleaves.
    pub coarsen: usize,
    /// The most elements in a load.
    pub vector: usize,
    /// The operands that a block copies to shared memory, for so many values of the shared sum at a time.
    pub staged: Vec<String>,
    pub step: usize,
    pub pad: usize,
    /// Those of them whose last two modes change places in the copy.
    pub transposed: Vec<String>,
    /// If a copy's rows are permuted to spread them over the banks, the elements in one row of banks. Otherwise 0.
    pub swizzle: usize,
    /// The next copies are made by asynchronous instructions, into all buffers but the one in use.
    pub is_async: bool,
    /// The threads of a warp along the first output axis, where a warp takes a rectangle of the first two. Otherwise 0.
    pub warp_width: usize,
    /// The product that tensor cores compute, if they are used.
    pub tensor_cores: Option<Contraction>,
    /// The next copy is loaded into registers while this one is used.
    pub prefetch: bool,
    /// Copies in shared memory, which steps use by turns.
    pub buffers: usize,
    pub has_shuffles: bool,
    pub walk: Option<Walk>,
}

/// The indices in which a nest's term is a product of two matrices.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Contraction {
    pub row: usize,
    pub column: usize,
    pub depth: usize,
}

impl Contraction {
    /// A warp's instruction takes this many values of the depth, and gives each thread this many neighbouring sums.
    pub const DEPTH: usize = 4;
    pub const RUN: usize = 2;
}

impl Nest {
    /// The term as a product of matrices, if it is one. The column is the output's last index. Both factors are zero
    /// beyond the depth's end, so that a last step needs no mask.
    pub(crate) fn contraction(&self) -> Option<Contraction> {
        let (depth, mut outputs) = (self.shared_sum()?, self.dense(IndexKind::Output));
        let column = outputs.pop()?;
        let [Tree::Leaf(Input::Read(first)), Tree::Leaf(Input::Read(second))] = self.body.as_ref()?.factors() else {
            return None;
        };
        let [left, right] = if first.uses(column) { [second, first] } else { [first, second] };
        let ends_with_depth = |read: &Read| {
            read.subscripts.iter().any(|mode| mode.is_index(depth) && mode.size == self.indices[depth].extent)
        };
        let rows = outputs.into_iter().filter(|index| left.uses(*index) && !right.uses(*index));
        let row = rows.max_by_key(|index| self.indices[*index].length)?;
        let fits = self.reducer == Reducer::Sum && right.uses(column) && !left.uses(column);
        (fits && ends_with_depth(left) && ends_with_depth(right)).then_some(Contraction { row, column, depth })
    }

    /// The output index that would have neighbouring elements if this read's last two modes changed places. There is one
    /// only where the last mode is summed.
    pub(crate) fn transposed_output(&self, read: &Read) -> Option<usize> {
        let [.., before_last, last] = &read.subscripts[..] else { return None };
        let index = self.dense(IndexKind::Output).into_iter().find(|index| before_last.is_index(*index));
        index.filter(|_| self.shared_sum().is_some_and(|sum| last.is_index(sum)))
    }

    /// The two output indices that a warp's rectangle spans. Neighbouring threads differ in the first.
    pub(crate) fn warp_indices(&self) -> Option<[usize; 2]> {
        match (self.contraction(), &self.dense(IndexKind::Output)[..]) {
            (Some(Contraction { row, column, .. }), _) | (None, &[.., row, column]) => Some([column, row]),
            (None, _) => None,
        }
    }

    /// The dense reduced index that lanes and pieces share, unless they share a walk's entries.
    pub(crate) fn shared_sum(&self) -> Option<usize> {
        let largest = self.largest_read();
        let merit = |index: &usize| {
            let length = self.indices[*index].length;
            (length >= CUDA_WARP && largest.is_some_and(|read| read.is_consecutive(*index)), length)
        };
        self.dense(IndexKind::Reduced)
            .into_iter()
            .max_by_key(merit)
            .filter(|_| self.sparse.is_none() || self.has_sparse_output())
    }

    /// Whether a walk's entries are what lanes share.
    pub(crate) fn sums_entries(&self) -> bool {
        self.sparse.is_some() && !self.has_sparse_output()
    }

    fn largest_read(&self) -> Option<&Read> {
        self.reads()
            .into_iter()
            .filter(|read| self.looped().iter().any(|index| read.uses(*index)))
            .max_by(|left, right| left.length().total_cmp(&right.length()))
    }

    /// Whether loads coalesce best where neighbouring threads are lanes: no operand then is strided that need not be.
    pub(crate) fn lanes_lead(&self) -> bool {
        let strided =
            |index: usize| self.reads().iter().filter(|read| read.uses(index) && !read.is_consecutive(index)).count();
        let last = self.dense(IndexKind::Output).into_iter().rfind(|index| self.indices[*index].length > 1);
        self.shared_sum().is_some_and(|sum| last.is_none_or(|last| strided(sum) < strided(last)))
    }

    /// Whether wide loads or stores can run along an index.
    pub(crate) fn takes_vectors(&self, index: usize, vector: usize) -> bool {
        let is_consecutive = self.reads().into_iter().chain([&self.output]).any(|read| read.is_consecutive(index));
        is_consecutive && self.indices[index].constant().is_some_and(|extent| extent.is_multiple_of(vector))
    }

    /// With no sum, a thread interleaves outputs along this.
    pub(crate) fn coarsened_output(&self) -> Option<usize> {
        let outputs = self.dense(IndexKind::Output).into_iter().filter(|_| self.body.is_none());
        outputs.clone().rfind(|index| self.indices[*index].length > 1).or(outputs.clone().next_back())
    }
}

impl GridSchedule {
    /// A schedule with one thread in a block and no transformation. It lacks the walk of a sparse nest.
    pub fn plain(nest: &Nest) -> Self {
        let mut axes = Vec::from_iter(nest.dense(IndexKind::Output).into_iter().rev().map(Axis::Output));
        axes.insert(if nest.lanes_lead() { 0 } else { axes.len() }, Axis::Lanes);
        axes.extend(nest.sparse.as_ref().map(|_| Axis::Slices));
        Self {
            axes: axes.into_iter().map(|axis| (axis, 1)).collect(),
            tiles: vec![1; nest.indices.len()],
            runs: vec![1; nest.indices.len()],
            slice_tile: 1,
            shared_sum: nest.shared_sum(),
            pieces: 1,
            is_single_launch: false,
            coarsen: 1,
            vector: 1,
            staged: Vec::new(),
            step: 1,
            pad: 0,
            transposed: Vec::new(),
            swizzle: 0,
            is_async: false,
            warp_width: 0,
            tensor_cores: None,
            prefetch: false,
            buffers: 1,
            has_shuffles: false,
            walk: None,
        }
    }

    /// For a nest that only starts outputs, or merges pieces.
    pub fn simple(nest: &Nest, capabilities: Capabilities) -> Self {
        let mut schedule = Self::plain(nest);
        let mut left = USUAL_THREADS;
        for (axis, threads) in &mut schedule.axes {
            let index = if let Axis::Output(index) = *axis { Some(index) } else { schedule.shared_sum };
            *threads = index.map_or(1, |index| nest.indices[index].length.next_power_of_two().min(left));
            left /= *threads;
        }
        schedule.with_shuffles(capabilities)
    }

    /// The schedule by which a block's threads merge the pieces of their own outputs. `piece` is the index over those.
    pub fn merging(&self, piece: usize) -> Self {
        let mut runs = self.runs.clone();
        runs.resize(piece + 1, 1);
        Self {
            runs,
            shared_sum: Some(piece),
            pieces: 1,
            coarsen: 1,
            staged: Vec::new(),
            tensor_cores: None,
            ..self.clone()
        }
    }

    /// Uses shuffles if the device has them, and the block holds a whole warp.
    pub fn with_shuffles(self, capabilities: Capabilities) -> Self {
        Self { has_shuffles: capabilities.has_shuffles && self.block_threads() >= CUDA_WARP, ..self }
    }

    pub fn block_threads(&self) -> usize {
        self.axes.iter().map(|(_, threads)| threads).product()
    }

    /// The threads along an axis, and how far apart their numbers are.
    pub fn spread(&self, wanted: Axis) -> [usize; 2] {
        let before = self.axes.iter().take_while(|(axis, _)| *axis != wanted).map(|(_, threads)| threads).product();
        [self.axes.iter().find(|(axis, _)| *axis == wanted).map_or(1, |(_, threads)| *threads), before]
    }

    /// The place along an axis of the thread that has this number.
    pub fn position(&self, axis: Axis, thread: Expr) -> Expr {
        let ([threads, apart], width) = (self.spread(axis), self.warp_width);
        match self.axes[..] {
            [(first, along_first), (second, _), ..] if width > 0 && (axis == first || axis == second) => {
                let (warp, height) = (thread.clone() / CUDA_WARP, CUDA_WARP / width);
                if axis == first {
                    thread % width + warp % (threads / width) * width
                } else {
                    thread % CUDA_WARP / width + warp / (along_first / width) % (threads / height) * height
                }
            }
            _ if threads > 1 && threads * apart == self.block_threads() => thread / apart,
            _ => thread / apart % threads,
        }
    }

    pub fn lanes(&self) -> usize {
        self.spread(Axis::Lanes)[0]
    }

    /// The values of an index that a block has at a time.
    pub fn span(&self, nest: &Nest, index: usize) -> usize {
        match nest.indices[index].kind {
            IndexKind::Output => self.spread(Axis::Output(index))[0] * self.tiles[index],
            _ if self.shared_sum == Some(index) => self.step,
            _ => nest.indices[index].length,
        }
    }

    /// A thread's outputs along an index, from its first. Runs lie a whole row of threads apart, so that loads coalesce.
    pub fn distances(&self, index: usize) -> impl Iterator<Item = usize> {
        let (run, [threads, _]) = (self.runs[index], self.spread(Axis::Output(index)));
        (0..self.tiles[index]).map(move |output| output / run * run * threads + output % run)
    }

    pub fn sums(&self) -> usize {
        self.tiles.iter().product::<usize>() * self.slice_tile
    }

    pub fn interleaves(&self) -> bool {
        self.sums() * self.coarsen > 1
    }

    /// How many of the lanes are added up by shuffles. Shared memory does the rest.
    pub fn shuffled_lanes(&self) -> usize {
        let [lanes, apart] = self.spread(Axis::Lanes);
        if self.has_shuffles { lanes.min(CUDA_WARP / apart).max(1) } else { 1 }
    }

    pub fn stages(&self, nest: &Nest) -> Vec<Stage> {
        let mut reads = nest.reads();
        reads.retain(|read| self.staged.contains(&read.buffer));
        reads.sort_by_key(|read| &read.buffer);
        reads.chunk_by(|left, right| left.buffer == right.buffer).map(|reads| Stage::new(nest, self, reads)).collect()
    }

    /// The elements that a block keeps in shared memory.
    pub fn shared_memory(&self, nest: &Nest) -> usize {
        let sums = if self.lanes() > self.shuffled_lanes() { self.block_threads() * self.sums() } else { 0 };
        usize::from(self.is_single_launch) + sums + self.stages(nest).iter().map(Stage::room).sum::<usize>()
    }

    /// Whether it writes every output.
    pub fn covers(&self, nest: &Nest) -> bool {
        self.walk.as_ref().is_none_or(|walk| walk.slice_modes == 0 || walk.has_every_slice || nest.has_sparse_output())
    }
}
