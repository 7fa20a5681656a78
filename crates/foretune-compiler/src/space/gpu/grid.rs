//! The knobs that spread a nest over blocks and threads. The default has no register tile and stages nothing.

use super::Context;
use super::block::{Block, Work};
use super::shared_memory::SharedMemory;
use super::warps::Warps;
use crate::compute::Nest;
use crate::schedule::GridSchedule;
use crate::space::knob::{Choice, Knobs};
use crate::space::term::{Condition, Values};
use crate::space::walk::{Storage, WalkKnobs};
use crate::target::Capabilities;
use crate::target::gpu::BANK_ROW_BYTES;

pub(super) struct GridKnobs {
    capabilities: Capabilities,
    walk: Option<(Choice<Storage>, WalkKnobs)>,
    block: Block,
    shared_memory: SharedMemory,
    warps: Warps,
    element_bytes: usize,
}

impl GridKnobs {
    pub fn declare(knobs: &mut Knobs, context: Context) -> Self {
        let nest = context.nest;
        let terms = nest.shared_sum().map_or(1, |index| nest.indices[index].length);
        let mut work = Work { slices: 1, terms, max_terms: terms };
        let walk = nest.sparse.is_some().then(|| {
            let census = context.inputs.census();
            let orders = Vec::from_iter(nest.orders().into_iter().filter(|order| nest.gathers(order)));
            let (fixed, reduced) = orders[0].split_at(nest.output_modes());
            work.slices = census.distinct(fixed).max(1);
            if nest.sums_entries() {
                work.terms = census.entries.div_ceil(work.slices).max(1);
                work.max_terms = census.longest(fixed).max(1);
            }
            let storages: &[Storage] = match reduced.len() {
                _ if nest.has_sparse_output() => &[Storage::Coo],
                2.. => &[Storage::Slices, Storage::Csf],
                _ => &[Storage::Slices],
            };
            let format = Storage::declare(knobs, storages.iter().copied());
            let walk = WalkKnobs::declare(knobs, nest, census, &format, &orders, Condition::TRUE);
            (format, walk)
        });
        let block = Block::declare(knobs, context, work);
        let shared_memory = SharedMemory::declare(knobs, context, &block);
        let warps = Warps::declare(knobs, context, &block, &shared_memory);
        Self {
            capabilities: context.capabilities,
            walk,
            block,
            shared_memory,
            warps,
            element_bytes: context.element_bytes,
        }
    }

    pub fn read(&self, nest: &Nest, values: &Values) -> GridSchedule {
        let Block { axes, pieces, is_single_launch, vector, coarsen, tiles } = &self.block;
        let (vector, coarsen, shared_sum) = (vector.value(values), coarsen.value(values), nest.shared_sum());
        let mut tiles = Vec::from_iter(tiles.iter().map(|tile| tile.value(values)));
        let SharedMemory { stages, step, pad, prefetch, buffers, transposes, swizzle, async_stages } =
            &self.shared_memory;
        let chosen = |flags: &[(String, Condition)]| {
            Vec::from_iter(flags.iter().filter(|(_, flag)| flag.holds(values)).map(|(buffer, _)| buffer.clone()))
        };
        let (transposed, async_stages) = (chosen(transposes), async_stages.value(values));
        let is_inner_in_copy = |index: usize| {
            nest.reads()
                .iter()
                .any(|read| transposed.contains(&read.buffer) && nest.transposed_output(read) == Some(index))
        };
        let widest = |index: usize| {
            if vector > 1 && (nest.takes_vectors(index, vector) || is_inner_in_copy(index)) { vector } else { 1 }
        };
        if let Some(index) = nest.coarsened_output() {
            tiles[index] = coarsen * widest(index);
        }
        let run = |index: usize| {
            if shared_sum == Some(index) || tiles[index].is_multiple_of(vector) { widest(index) } else { 1 }
        };
        let walk = self.walk.as_ref().map(|(format, walk)| {
            walk.read(nest, values, format.value(values).expect("the format is always active"), nest.output_modes())
        });
        let schedule = GridSchedule {
            axes: axes.iter().map(|(axis, threads)| (*axis, threads.value(values))).collect(),
            runs: (0..tiles.len()).map(run).collect(),
            tiles,
            slice_tile: if nest.has_sparse_output() && shared_sum.is_none() { coarsen } else { 1 },
            shared_sum,
            pieces: pieces.value(values),
            is_single_launch: is_single_launch.holds(values),
            coarsen: if shared_sum.is_some() || nest.sums_entries() { coarsen } else { 1 },
            vector,
            staged: chosen(stages),
            step: step.value(values),
            pad: pad.value(values),
            prefetch: prefetch.holds(values),
            buffers: async_stages.max(buffers.value(values)),
            transposed,
            swizzle: if swizzle.holds(values) { BANK_ROW_BYTES / self.element_bytes } else { 0 },
            is_async: async_stages > 0,
            warp_width: 0,
            tensor_cores: None,
            has_shuffles: false,
            walk,
        };
        self.warps.apply(nest, values, schedule).with_shuffles(self.capabilities)
    }
}
