//! The knobs that give each warp a rectangle of a block's outputs, which tensor cores may compute.

use super::Context;
use super::block::Block;
use super::shared_memory::SharedMemory;
use crate::compute::Nest;
use crate::schedule::{Axis, Contraction, GridSchedule};
use crate::space::knob::{Knob, Knobs};
use crate::space::term::{Condition, Count, Values};
use crate::target::gpu::CUDA_WARP;

pub(super) struct Warps {
    width: Count,
    tensor_cores: Condition,
}

impl Warps {
    pub fn declare(knobs: &mut Knobs, context: Context, block: &Block, shared_memory: &SharedMemory) -> Self {
        let Context { nest, capabilities, element_bytes, .. } = context;
        let Some([across, down]) = nest.warp_indices().filter(|_| nest.shared_sum().is_some() && nest.sparse.is_none())
        else {
            return Self { width: 0.into(), tensor_cores: Condition::FALSE };
        };
        let [wide, tall] = [across, down].map(|index| block.threads_along(Axis::Output(index)));
        let has_no_lanes = block.threads_along(Axis::Lanes).equals(1);

        let is_staged = |buffer: &str| {
            Condition::any(
                shared_memory.stages.iter().filter(|(name, _)| name == buffer).map(|(_, stage)| stage.clone()),
            )
        };
        let has_fragments = wide.at_least(Contraction::DEPTH)
            & tall.at_least(CUDA_WARP / Contraction::DEPTH)
            & Count::from(Contraction::RUN).divides(&block.tiles[across])
            & shared_memory.step.at_least(Contraction::DEPTH)
            & block.coarsen.equals(1)
            & Condition::all(nest.reads().iter().map(|read| is_staged(&read.buffer)));
        let has_instruction = capabilities.has_f64_tensor_cores && element_bytes == size_of::<f64>();
        let tensor_cores = Knob::flag("tensor_cores", "multiply on tensor cores")
            .when(has_instruction && nest.contraction().is_some())
            .when(has_fragments & &has_no_lanes);
        let tensor_cores = knobs.flag(tensor_cores);

        let width = Knob::count(
            "warp_width",
            "threads of a warp along the output's last index, or 0 for all that fit",
            [0, 4, 8, 16],
        );
        let width = knobs.count(width.when(has_no_lanes & !&tensor_cores & wide.above(4) & tall.above(1)));
        let fits = width.below(wide) & (&width * tall).at_least(CUDA_WARP);
        knobs.rule(width.equals(0) | fits, "a warp's rectangle must be narrower than the block's, and no taller");
        Self { width, tensor_cores }
    }

    /// Puts the two axes of a warp's rectangle first, and gives tensor cores the runs of their fragments.
    pub fn apply(&self, nest: &Nest, values: &Values, mut schedule: GridSchedule) -> GridSchedule {
        schedule.warp_width = self.width.value(values);
        schedule.tensor_cores = nest.contraction().filter(|_| self.tensor_cores.holds(values));
        if let Some(Contraction { row, column, .. }) = schedule.tensor_cores {
            schedule.warp_width = Contraction::DEPTH;
            (schedule.runs[row], schedule.runs[column]) = (1, Contraction::RUN);
        }
        if let Some(indices) = nest.warp_indices().filter(|_| schedule.warp_width > 0) {
            let rank =
                |axis: Axis| indices.iter().position(|index| axis == Axis::Output(*index)).unwrap_or(indices.len());
            schedule.axes.sort_by_key(|(axis, _)| rank(*axis));
        }
        schedule
    }
}
