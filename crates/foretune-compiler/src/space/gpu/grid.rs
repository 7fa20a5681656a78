//! The knobs that spread a nest over blocks and threads. The default has no register tile and stages nothing.

use super::Context;
use super::block::{Block, Work};
use super::shared_memory::SharedMemory;
use crate::compute::Nest;
use crate::schedule::GridSchedule;
use crate::space::knob::{Choice, Knobs};
use crate::space::term::{Condition, Values};
use crate::space::walk::{Storage, WalkKnobs};
use crate::target::Capabilities;

pub(super) struct GridKnobs {
    capabilities: Capabilities,
    walk: Option<(Choice<Storage>, WalkKnobs)>,
    block: Block,
    shared_memory: SharedMemory,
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
        Self { capabilities: context.capabilities, walk, block, shared_memory }
    }

    pub fn read(&self, nest: &Nest, values: &Values) -> GridSchedule {
        let Block { axes, pieces, vector, coarsen, tiles } = &self.block;
        let (vector, coarsen, shared_sum) = (vector.value(values), coarsen.value(values), nest.shared_sum());
        let mut tiles = Vec::from_iter(tiles.iter().map(|tile| tile.value(values)));
        let widest = |index: usize| if vector > 1 && nest.takes_vectors(index, vector) { vector } else { 1 };
        if let Some(index) = nest.coarsened_output() {
            tiles[index] = coarsen * widest(index);
        }
        let run = |index: usize| {
            if shared_sum == Some(index) || tiles[index].is_multiple_of(vector) { widest(index) } else { 1 }
        };
        let walk = self.walk.as_ref().map(|(format, walk)| {
            walk.read(nest, values, format.value(values).expect("the format is always active"), nest.output_modes())
        });
        let SharedMemory { stages, step, pad, prefetch, buffers } = &self.shared_memory;
        let schedule = GridSchedule {
            axes: axes.iter().map(|(axis, threads)| (*axis, threads.value(values))).collect(),
            runs: (0..tiles.len()).map(run).collect(),
            tiles,
            slice_tile: if nest.has_sparse_output() && shared_sum.is_none() { coarsen } else { 1 },
            shared_sum,
            pieces: pieces.value(values),
            coarsen: if shared_sum.is_some() || nest.sums_entries() { coarsen } else { 1 },
            vector,
            staged: stages.iter().filter(|(_, stage)| stage.holds(values)).map(|(buffer, _)| buffer.clone()).collect(),
            step: step.value(values),
            pad: pad.value(values),
            prefetch: prefetch.holds(values),
            buffers: buffers.value(values),
            has_shuffles: false,
            walk,
        };
        schedule.with_shuffles(self.capabilities)
    }
}
