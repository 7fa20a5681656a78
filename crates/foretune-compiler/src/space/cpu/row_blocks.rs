//! The `fuse_rows` knob: consecutive nests run block of rows by block of rows, so that each finds the results of the
//! one before in the cache.

use std::collections::BTreeMap;

use crate::compute::{Plan, Plans, Step, VALUE};
use crate::format::BLOCK_ROW_MULTIPLE;
use crate::space::knob::{Knob, Knobs};
use crate::space::program::PlanKnobs;
use crate::space::term::{Condition, Count};
use crate::target::Processor;

/// Each size of block is this many times the one before.
const GROWTH: usize = 4;
/// The share of the second-level cache that the default block fills.
const CACHE_SHARE: f64 = 0.5;
const INDEX_BYTES: usize = 4;

pub(super) struct RowBlocks {
    /// The rows in a block, or 0.
    pub rows: Count,
    /// The values of `rows` other than 0, in ascending order.
    pub sizes: Vec<usize>,
}

impl RowBlocks {
    pub fn declare(knobs: &mut Knobs, plans: &Plans, plan_knobs: &PlanKnobs, processor: Processor) -> Self {
        let has_group = |plan: &Plan| plan.steps.iter().any(|step| step.row_group.is_some());
        let Some(plan) = plans.plans.iter().find(|plan| has_group(plan)) else {
            return Self { rows: 0.into(), sizes: Vec::new() };
        };
        let rows_of = |step: &Step| Some(plans.nest(step).indices[step.row_group?.index].length);
        let rows = plan.steps.iter().filter_map(rows_of).max().unwrap_or(1);
        let share = rows.div_ceil(processor.threads);
        let sizes = Vec::from_iter(std::iter::successors(Some(BLOCK_ROW_MULTIPLE), |size| {
            (*size < share).then_some(GROWTH * size)
        }));

        let groups = plan.steps.chunk_by(|left, right| first_step(left) == first_step(right));
        let bytes = groups.map(|steps| group_bytes(plans, steps, processor)).fold(1.0, f64::max);
        let fitting = (CACHE_SHARE * processor.hardware.l2_bytes as f64 / bytes * rows as f64) as usize;
        let default = match share {
            // Some threads would have no block.
            ..BLOCK_ROW_MULTIPLE => 0,
            _ if share <= fitting => usize::MAX,
            _ => fitting.max(BLOCK_ROW_MULTIPLE),
        };
        let about = "rows that go through consecutive nests before the next rows start, or 0 for all";
        let knob = Knob::count("fuse_rows", about, sizes.iter().copied().chain([0])).default_at_most(default);
        Self { rows: knobs.count(knob.selector().when(plan_knobs.matches(plans, has_group))), sizes }
    }

    /// The condition that the nest at this position runs in blocks, where the plan holds it.
    pub fn holds_nest(&self, plans: &Plans, plan_knobs: &PlanKnobs, position: usize) -> Condition {
        let has_step = |plan: &Plan, is_grouped: bool| {
            plan.steps.iter().any(|step| step.nest == position && step.row_group.is_some() == is_grouped)
        };
        let is_always_grouped = !plans.plans.iter().any(|plan| has_step(plan, false));
        self.rows.above(0) & (plan_knobs.matches(plans, |plan| has_step(plan, true)) | is_always_grouped)
    }
}

fn first_step(step: &Step) -> Option<usize> {
    step.row_group.map(|group| group.first_step)
}

/// The bytes of the arrays that a group's steps go through row by row.
fn group_bytes(plans: &Plans, steps: &[Step], processor: Processor) -> f64 {
    let mut arrays = BTreeMap::new();
    for step in steps {
        let (nest, Some(group)) = (plans.nest(step), step.row_group) else { continue };
        for read in nest.all_reads().into_iter().chain([&nest.output]) {
            let element_bytes = processor.element_bytes + if read.buffer == VALUE { INDEX_BYTES } else { 0 };
            let is_per_entry = read.buffer == VALUE || nest.position().is_some_and(|position| read.uses(position));
            if is_per_entry || read.uses(group.index) {
                arrays.insert(&read.buffer, read.length() * element_bytes as f64);
            }
        }
    }
    arrays.values().sum()
}
