//! The knobs that stage operands in a block's shared memory, and the bound on all that the block keeps there.

use super::Context;
use super::block::Block;
use crate::compute::{IndexKind, Nest, Read};
use crate::lower::staged_offsets;
use crate::schedule::Axis;
use crate::space::knob::{Knob, Knobs, powers_of_two};
use crate::space::term::{Condition, Count};
use crate::target::gpu::CUDA_WARP;

/// The most elements of a staged operand that a thread holds for the next step.
const MAX_PREFETCHED: usize = 16;
/// The most that it copies asynchronously in a step. Each copy is an instruction of its own.
const MAX_COPIED: usize = 32;
/// Aligning a copy, or one of its rows, for the widest load adds at most this many elements.
const MAX_ALIGNMENT_PADDING: usize = 3;

pub(super) struct SharedMemory {
    /// For each buffer that can be staged, whether it is.
    pub stages: Vec<(String, Condition)>,
    pub step: Count,
    pub pad: Count,
    pub prefetch: Condition,
    pub buffers: Count,
    /// For each buffer that can be staged transposed, whether it is.
    pub transposes: Vec<(String, Condition)>,
    pub swizzle: Condition,
    pub async_stages: Count,
}

impl SharedMemory {
    pub fn declare(knobs: &mut Knobs, context: Context, block: &Block) -> Self {
        let nest = context.nest;
        let mut operands = Vec::from_iter(nest.reads().into_iter().filter_map(|read| nest.stageable(&read.buffer)));
        operands.sort_by_key(|reads| &reads[0].buffer);
        operands.dedup_by_key(|reads| &reads[0].buffer);
        let staged = Vec::from_iter(operands.into_iter().map(|reads| {
            let about = "copy what a block reads of it to shared memory first";
            (knobs.flag(Knob::flag(&format!("stage_{}", reads[0].operand()), about)), reads)
        }));
        let stages_any = |is_wanted: fn(&Read) -> bool| {
            Condition::any(staged.iter().filter(|(_, reads)| is_wanted(reads[0])).map(|(stage, _)| stage.clone()))
        };
        let pad = Knob::count("pad", "elements after each staged row, which move the next to other banks", [0, 1, 4]);
        let has_rows = stages_any(|read| read.subscripts.len() > 1);
        let pad = knobs.count(pad.when(&has_rows));
        let swizzle = Knob::flag("swizzle", "permute each staged row, to spread the rows over the banks");
        let swizzle = knobs.flag(swizzle.when(has_rows & pad.equals(0) & nest.shared_sum().is_some()));
        let transposes = Vec::from_iter(staged.iter().map(|(stage, reads)| {
            let about = "stage it transposed, so that a thread's outputs are neighbours in the copy";
            let knob = Knob::flag(&format!("transpose_{}", reads[0].operand()), about);
            knobs.flag(knob.when(stage & nest.transposed_output(reads[0]).is_some()))
        }));

        let has_steps = stages_any(|_| true) & nest.shared_sum().is_some();
        let terms = nest.shared_sum().map_or(1, |index| nest.indices[index].length);
        let longest = terms.next_power_of_two().min(if nest.lanes_lead() { 1024 } else { 64 });
        let steps = powers_of_two(longest).filter(|step| 16 * step >= longest.min(64));
        let step = Knob::count("step", "values of the sum that are staged at a time", steps);
        let step = knobs.count(step.default_at_most(16).neutral(1).when(&has_steps));
        let iteration = block.threads_along(Axis::Lanes) * block.iteration(nest);
        knobs.rule(has_steps.implies(iteration.at_most(&step)), "a step must hold an iteration of every lane");
        let prefetch = Knob::flag("prefetch", "load the next step into registers while this one is used");
        let about = "buffers that asynchronous copies fill by turns, or 0 for plain loads";
        let async_stages = Knob::count("async_stages", about, [0, 2, 3, 4]);
        let async_stages = knobs.count(async_stages.when(&has_steps & context.capabilities.has_async_copies));
        let prefetch = knobs.flag(prefetch.when(has_steps & async_stages.equals(0)));
        let about = "copies in shared memory, used by turns. A second saves a barrier in each step.";
        let buffers = knobs.count(Knob::count("buffers", about, [1, 2]).when(&prefetch));

        let mut elements =
            reduction_elements(context, block) + block.is_single_launch.count() * (MAX_ALIGNMENT_PADDING + 1);
        let copies = async_stages.above(0).select(&async_stages, &buffers);
        for ((stage, reads), is_transposed) in staged.iter().zip(&transposes) {
            let with_pad = |pad: &Count, padded_mode| box_elements(nest, block, reads, &step, pad, padded_mode);
            let last = reads[0].subscripts.len() - 1;
            let fits = |per_thread: usize| with_pad(&0.into(), last).at_most(block.threads() * per_thread);
            knobs.rule((&prefetch & stage).implies(fits(MAX_PREFETCHED)), "the next step must fit in registers");
            knobs.rule((async_stages.above(0) & stage).implies(fits(MAX_COPIED)), "a thread's copies must be few");
            let copy = is_transposed.select(with_pad(&pad, last.saturating_sub(1)), with_pad(&pad, last));
            elements = elements + stage.count() * &copies * (copy + MAX_ALIGNMENT_PADDING);
        }
        let max_bytes = context.gpu.opt_in_shared_bytes.map_or(context.gpu.max_shared_bytes, |bytes| bytes as usize);
        knobs.rule(
            elements.at_most(max_bytes / context.element_bytes),
            "the device has no more shared memory for a block",
        );
        let buffer_names = || staged.iter().map(|(_, reads)| reads[0].buffer.clone());
        let stages = buffer_names().zip(staged.iter().map(|(stage, _)| stage.clone())).collect();
        let transposes = buffer_names().zip(transposes).collect();
        Self { stages, step, pad, prefetch, buffers, transposes, swizzle, async_stages }
    }
}

/// The elements through which lanes merge their results, unless shuffles do all of that.
fn reduction_elements(Context { nest, capabilities, .. }: Context, block: &Block) -> Count {
    let (lanes, threads) = (block.threads_along(Axis::Lanes), block.threads());
    let earlier_axes = block.axes.iter().take_while(|(axis, _)| *axis != Axis::Lanes);
    let lane_reach = earlier_axes.map(|(_, threads)| threads.clone()).product::<Count>() * &lanes;
    let shuffles_suffice = lane_reach.at_most(CUDA_WARP) & threads.at_least(CUDA_WARP) & capabilities.has_shuffles;
    (lanes.above(1) & !shuffles_suffice).count() * threads * block.sums(nest)
}

/// An upper bound on the elements of the box around an operand's reads, with `pad` more along one mode.
fn box_elements(nest: &Nest, block: &Block, reads: &[&Read], step: &Count, pad: &Count, padded_mode: usize) -> Count {
    let (subscripts, vector) = (&reads[0].subscripts, &block.vector);
    let span = |index: usize| match nest.indices[index].kind {
        IndexKind::Output => block.span(nest, index),
        _ if nest.shared_sum() == Some(index) => step.clone(),
        _ => nest.indices[index].length.into(),
    };
    let extent = |mode: usize| {
        let (steps, [low, high]) = (&subscripts[mode].steps, staged_offsets(reads, mode));
        let reach: Count = steps.iter().map(|(index, step)| (span(*index) - 1) * step.unsigned_abs() as usize).sum();
        let extent = reach + (high - low + 1) as usize;
        let pad = if mode == padded_mode && subscripts.len() > 1 { pad.clone() } else { 0.into() };
        if mode + 1 < subscripts.len() {
            return extent + pad;
        }
        let is_plain = [low, high] == [0, 0] && matches!(steps[..], [(_, 1)]);
        let row = if is_plain {
            extent.max(vector) + &extent % vector * MAX_ALIGNMENT_PADDING
        } else {
            extent + (vector - 1) * 2
        };
        row + pad
    };
    (0..subscripts.len()).map(extent).product()
}
