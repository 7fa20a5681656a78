//! The knobs of a grid's blocks: their threads, the pieces of a reduction, and each thread's register tile.

use std::cmp::Reverse;

use super::Context;
use crate::compute::{IndexKind, Nest, Read};
use crate::features::{BASE_REGISTERS, GpuMachine};
use crate::schedule::{Axis, GridSchedule, USUAL_THREADS};
use crate::space::MAX_PARTIAL_ELEMENTS;
use crate::space::knob::{Knob, Knobs, powers_of_two};
use crate::space::term::{Condition, Count};
use crate::target::gpu::CUDA_WARP;

/// By default a reduction is split until there are about this many threads, each with at least [`MIN_TERMS`].
const ENOUGH_THREADS: usize = 1 << 17;
const MIN_TERMS: usize = 16;
const MAX_PIECES: usize = 4096;
const MAX_BLOCK_THREADS: usize = 1024;
/// The 32-bit registers for a thread's sums, and for the values that it loads at once.
const SUM_REGISTERS: usize = 128;
const LOAD_REGISTERS: usize = 128;
const REGISTER_BYTES: usize = 4;
/// The most arithmetic instructions in one iteration of the inner loop. More only costs compile time.
const MAX_ITERATION_OPERATIONS: usize = 512;
/// Only this many of the output's indices have knobs.
const MAX_SPREAD_INDICES: usize = 3;

/// A block's threads, and the work of each.
pub(super) struct Block {
    /// Each axis has its threads. Neighbouring threads differ in the first.
    pub axes: Vec<(Axis, Count)>,
    pub pieces: Count,
    pub is_single_launch: Condition,
    pub vector: Count,
    pub coarsen: Count,
    /// For each index, the `tile_` knob.
    pub tiles: Vec<Count>,
}

/// How much there is to share among threads.
#[derive(Clone, Copy)]
pub(super) struct Work {
    pub slices: usize,
    /// The terms of a reduction that lanes can share, on average and at most.
    pub terms: usize,
    pub max_terms: usize,
}

impl Block {
    pub fn declare(knobs: &mut Knobs, context: Context, work: Work) -> Self {
        let tiles = vec![Count::ONE; context.nest.indices.len()];
        let mut block = Self {
            axes: Vec::new(),
            pieces: Count::ONE,
            is_single_launch: Condition::FALSE,
            vector: Count::ONE,
            coarsen: Count::ONE,
            tiles,
        };
        let default_lanes = block.declare_threads(knobs, context, work);
        block.declare_pieces(knobs, context.nest, work, default_lanes);
        let single_launch = Knob::flag("single_launch", "the block that ends last adds up the pieces");
        let may_merge = context.capabilities.has_device_fence && context.nest.sparse.is_none();
        block.is_single_launch = knobs.flag(single_launch.when(block.pieces.above(1) & may_merge));
        block.declare_register_tile(knobs, context, work);
        block.bound_registers(knobs, context);
        block
    }

    pub fn threads(&self) -> Count {
        self.axes.iter().map(|(_, threads)| threads.clone()).product()
    }

    pub fn threads_along(&self, wanted: Axis) -> Count {
        self.axes.iter().find(|(axis, _)| *axis == wanted).map_or(Count::ONE, |(_, threads)| threads.clone())
    }

    /// The neighbouring values of an index that a thread takes, where it takes whole vectors.
    fn run(&self, nest: &Nest, index: usize) -> Count {
        (self.vector.divides(nest.indices[index].length) & nest.takes_vectors(index, 2)).select(&self.vector, 1)
    }

    fn shared_run(&self, nest: &Nest) -> Count {
        nest.shared_sum().map_or(Count::ONE, |index| self.run(nest, index))
    }

    /// A thread's outputs along an index.
    fn tile(&self, nest: &Nest, index: usize) -> Count {
        if nest.coarsened_output() == Some(index) {
            &self.coarsen * self.run(nest, index)
        } else {
            self.tiles[index].clone()
        }
    }

    /// The block's outputs along an index.
    pub fn span(&self, nest: &Nest, index: usize) -> Count {
        self.threads_along(Axis::Output(index)) * self.tile(nest, index)
    }

    /// A thread's outputs.
    pub fn sums(&self, nest: &Nest) -> Count {
        nest.dense(IndexKind::Output).into_iter().map(|index| self.tile(nest, index)).product()
    }

    /// The values of the shared reduction in one iteration of a lane.
    pub fn iteration(&self, nest: &Nest) -> Count {
        Condition::from(nest.coarsened_output().is_none()).select(&self.coarsen, 1) * self.shared_run(nest)
    }

    /// Returns the default's lanes.
    fn declare_threads(&mut self, knobs: &mut Knobs, Context { nest, gpu, .. }: Context, work: Work) -> usize {
        let max_threads = gpu.max_block_threads.min(MAX_BLOCK_THREADS);
        let outputs = nest.volume(&nest.dense(IndexKind::Output)) as usize * work.slices;
        let axes = GridSchedule::plain(nest).axes;
        let (mut left, mut default_lanes) = (USUAL_THREADS.min(max_threads), 1);
        for (position, &(axis, _)) in axes.iter().enumerate() {
            let (name, about, length, usual) = match axis {
                Axis::Output(index) => {
                    let length = if spread_indices(nest).contains(&index) { nest.indices[index].length } else { 1 };
                    let is_last = axes[position + 1..].iter().all(|(later, _)| *later == Axis::Lanes);
                    let usual = if is_last { length } else { length.min(CUDA_WARP) };
                    (
                        format!("threads_{}", nest.indices[index].name),
                        "threads of a block along this index",
                        length,
                        usual,
                    )
                }
                Axis::Lanes => {
                    let wanted = (ENOUGH_THREADS / outputs).max(if position == 0 { CUDA_WARP } else { 1 });
                    let usual = wanted.min(work.terms.div_ceil(4));
                    ("lanes".to_owned(), "threads of a block that share each sum", work.max_terms, usual)
                }
                Axis::Slices => {
                    let about = "slices, or entries, that a block's threads are spread over";
                    ("slices".to_owned(), about, work.slices, work.slices)
                }
            };
            let usual = usual.next_power_of_two().min(left);
            left /= usual;
            if axis == Axis::Lanes {
                default_lanes = usual;
            }
            let knob = Knob::count(&name, about, powers_of_two(length.next_power_of_two().min(max_threads)));
            self.axes.push((axis, knobs.count(knob.default_at_most(usual).when(length > 1))));
        }
        let min_threads = (USUAL_THREADS.min(max_threads) / left).min(2 * CUDA_WARP);
        knobs.rule(self.threads().at_most(max_threads), "the device has no more threads for a block");
        knobs.rule(self.threads().at_least(min_threads), "a smaller block leaves most of a multiprocessor idle");
        default_lanes
    }

    fn declare_pieces(&mut self, knobs: &mut Knobs, nest: &Nest, work: Work, default_lanes: usize) {
        let outputs = nest.output.length() as usize;
        let max_pieces = (work.max_terms / MIN_TERMS).min(MAX_PARTIAL_ELEMENTS / outputs).min(MAX_PIECES);
        if max_pieces > 1 && !nest.has_sparse_output() {
            let usual = (ENOUGH_THREADS / (outputs * default_lanes)).min(work.terms / (default_lanes * MIN_TERMS));
            let about = "blocks that share each sum";
            self.pieces = knobs.count(Knob::count("pieces", about, powers_of_two(max_pieces)).default_at_most(usual));
            let has_terms = (&self.pieces * self.threads_along(Axis::Lanes)).at_most(work.max_terms);
            knobs.rule(self.pieces.equals(1) | has_terms, "each lane of each piece must have a term");
        }
    }

    fn declare_register_tile(&mut self, knobs: &mut Knobs, Context { nest, vector_lanes, .. }: Context, work: Work) {
        let indices = Vec::from_iter(nest.dense(IndexKind::Output).into_iter().chain(nest.shared_sum()));
        let is_useful = |width: &usize| *width == 1 || indices.iter().any(|index| nest.takes_vectors(*index, *width));
        let widths = Vec::from_iter(powers_of_two(vector_lanes).filter(is_useful));
        let has_vectors = widths.len() > 1;
        self.vector = knobs.count(Knob::count("vector", "the most elements in a load", widths).when(has_vectors));

        let (length, stride) = match nest.coarsened_output() {
            Some(index) => {
                (nest.indices[index].length, self.threads_along(Axis::Output(index)) * self.run(nest, index))
            }
            None if nest.has_sparse_output() && nest.shared_sum().is_none() => {
                (work.slices, self.threads_along(Axis::Slices))
            }
            None => (work.max_terms, self.threads_along(Axis::Lanes) * &self.pieces * self.shared_run(nest)),
        };
        let about = "thread coarsening: iterations whose loads a thread issues before it uses one";
        self.coarsen = knobs.count(Knob::count("coarsen", about, powers_of_two(length.min(16))));
        let has_iterations = (&self.coarsen * stride).at_most(length.next_power_of_two());
        knobs.rule(self.coarsen.equals(1) | has_iterations, "a thread must have that many iterations");

        for index in spread_indices(nest).into_iter().filter(|index| nest.coarsened_output() != Some(*index)) {
            let (name, length) = (&nest.indices[index].name, nest.indices[index].length);
            let divisors = [3, 7].into_iter().filter(|divisor| length.is_multiple_of(*divisor));
            let sizes = powers_of_two(length.min(if nest.body.is_none() { 8 } else { 16 })).chain(divisors);
            let about = "a thread's outputs along this index, held in registers";
            self.tiles[index] = knobs.count(Knob::count(&format!("tile_{name}"), about, sizes));
            knobs.rule(
                self.tiles[index].equals(1) | self.span(nest, index).below(2 * length),
                format!("a block must not reach far beyond the {length} values of {name}"),
            );
        }
    }

    fn bound_registers(&self, knobs: &mut Knobs, Context { nest, gpu, element_bytes, .. }: Context) {
        let (outputs, reads) = (nest.dense(IndexKind::Output), nest.reads());
        let (sums, iteration) = (self.sums(nest), self.iteration(nest));
        let words = element_bytes / REGISTER_BYTES;
        let loads_of = |read: &&Read| -> Count {
            outputs.iter().filter(|index| read.uses(**index)).map(|index| self.tile(nest, *index)).product()
        };
        let mut loads = Vec::from_iter(reads.iter().map(loads_of));
        // A stencil's reads share most of what they load.
        loads.dedup();
        let loads = if loads.is_empty() { Count::ONE } else { loads.into_iter().sum() };

        knobs.rule(sums.at_most(SUM_REGISTERS / words), "sums must fit in registers");
        let block_registers = ((&sums + &loads) * words + BASE_REGISTERS as usize) * self.threads();
        knobs.rule(
            sums.equals(1) | block_registers.at_most(GpuMachine::new(gpu).registers as usize),
            "the device has no more registers for a block",
        );
        if nest.volume(&outputs) > f64::from(i32::MAX) {
            let blocks = |index: &usize| Count::from(nest.indices[*index].length).div_ceil(&self.span(nest, *index));
            knobs.rule(
                outputs.iter().map(blocks).product::<Count>().at_most(i32::MAX as usize),
                "a grid has no more blocks",
            );
        }
        let max_loads = (LOAD_REGISTERS / words).max(reads.len());
        knobs.rule((loads * &iteration).at_most(max_loads), "loads in flight must fit in registers");
        let max_points = (MAX_ITERATION_OPERATIONS / nest.operations()).max(1);
        knobs.rule((sums * iteration).at_most(max_points), "the inner loop must stay short");
    }
}

/// The output's indices that have knobs.
fn spread_indices(nest: &Nest) -> Vec<usize> {
    let mut indices = nest.dense(IndexKind::Output);
    indices.retain(|index| nest.indices[*index].length > 1);
    // The last is kept, since loads coalesce along it.
    let last = indices.last().copied();
    indices.sort_by_key(|index| (Some(*index) != last, Reverse(nest.indices[*index].length)));
    indices.truncate(MAX_SPREAD_INDICES);
    indices
}
