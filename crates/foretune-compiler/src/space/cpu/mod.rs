//! The space on a CPU.
//!
//! A nest is one of three kinds. `dense` has only counted loops, `rows` reduces each row of a matrix, and `entries` is
//! any other nest with a sparse operand. They are made of `registers`, `caches`, `formats`, `row_loop` and
//! `traffic`.

mod caches;
mod dense;
mod entries;
mod formats;
mod registers;
mod row_blocks;
mod row_loop;
mod rows;
mod traffic;

use std::cmp::Reverse;
use std::ops::Range;

use foretune_core::{Settings, Space};

use self::dense::DenseKnobs;
use self::entries::EntryKnobs;
use self::row_blocks::RowBlocks;
use self::rows::RowKnobs;
use super::MAX_PARTIAL_ELEMENTS;
use super::knob::{Knob, Knobs, Reliance};
use super::program::PlanKnobs;
use super::term::{Condition, Count, Values};
use crate::CompileError;
use crate::compute::{Nest, Plans};
use crate::features::{Inputs, nest_cycles};
use crate::schedule::{CpuSchedule, Scheduled};
use crate::target::{Capabilities, Processor};

/// The most parts that a thread has.
const MAX_CHUNKS: usize = 16;
/// The bytes of the narrowest streaming store.
const MIN_STREAMED_BYTES: usize = 16;

pub(crate) struct CpuSpace {
    space: Space,
    knobs: Knobs,
    plan: PlanKnobs,
    fuse_rows: Count,
    /// There is one for each of [`Plans::nests`].
    nests: Vec<NestKnobs>,
}

enum NestKnobs {
    Dense(Box<DenseKnobs>),
    Rows(Box<RowKnobs>),
    Entries(Box<EntryKnobs>),
}

/// What one nest's knobs are derived from.
struct Context<'a> {
    nest: &'a Nest,
    processor: Processor,
    capabilities: Capabilities,
    inputs: &'a Inputs,
    row_blocks: &'a RowBlocks,
    /// The nest runs block of rows by block of rows, and so does not share its work among threads by itself.
    is_fused: Condition,
    /// The nest is a single dense loop among other nests, such as the update of a vector. It gets few knobs, since a
    /// search cannot tell their small effects from noise, and would leave them at random values.
    is_minor_loop: bool,
}

impl CpuSpace {
    pub fn new(
        plans: &Plans,
        processor: Processor,
        capabilities: Capabilities,
        inputs: &Inputs,
    ) -> Result<Self, CompileError> {
        let mut knobs = Knobs::default();
        let plan = PlanKnobs::declare(&mut knobs, plans);
        let row_blocks = RowBlocks::declare(&mut knobs, plans, &plan, processor);
        let nests = plan.for_each_nest(&mut knobs, plans, |knobs, position| {
            let nest = &plans.nests[position].nest;
            let is_fused = row_blocks.holds_nest(plans, &plan, position);
            let is_minor_loop = plans.nests.len() > 1 && nest.sparse.is_none() && nest.looped().len() == 1;
            let context =
                Context { nest, processor, capabilities, inputs, row_blocks: &row_blocks, is_fused, is_minor_loop };
            let first_slot = knobs.declared.len();
            let handles = NestKnobs::declare(knobs, &context);
            if plans.nests.len() > 1 {
                handles.estimate_defaults(knobs, first_slot..knobs.declared.len(), &context);
            }
            handles
        });
        Ok(Self { space: knobs.space()?, knobs, plan, fuse_rows: row_blocks.rows, nests })
    }

    pub fn space(&self) -> Space {
        self.space.clone()
    }

    /// What the knob of this name relies on.
    pub fn reliance(&self, name: &str) -> Option<Reliance> {
        self.knobs.reliance(name)
    }

    pub fn read<'a>(&self, plans: &'a Plans, settings: &Settings) -> Scheduled<'a, CpuSchedule> {
        let values = self.knobs.read(settings);
        let plan = self.plan.read(plans, &values);
        let fused_rows = self.fuse_rows.value(&values);
        let schedules = plan.steps.iter().map(|step| {
            self.nests[step.nest].read(plans.nest(step), &values, fused_rows > 0 && step.row_group.is_some())
        });
        Scheduled { plan, schedules: schedules.collect(), fused_rows }
    }
}

impl NestKnobs {
    fn declare(knobs: &mut Knobs, context: &Context) -> Self {
        match context.nest.as_row_reduction() {
            Some(roles) => Self::Rows(RowKnobs::declare(knobs, context, roles).into()),
            None if context.nest.sparse.is_some() => Self::Entries(EntryKnobs::declare(knobs, context).into()),
            None => Self::Dense(DenseKnobs::declare(knobs, context).into()),
        }
    }

    fn read(&self, nest: &Nest, values: &Values, is_fused: bool) -> CpuSchedule {
        match self {
            Self::Dense(handles) => handles.read(nest, values, is_fused),
            Self::Rows(handles) => handles.read(nest, values, is_fused),
            Self::Entries(handles) => handles.read(nest, values, is_fused),
        }
    }

    /// The nest is estimated on its own, with its own threads.
    fn estimate_defaults(&self, knobs: &mut Knobs, slots: Range<usize>, context: &Context) {
        let Context { nest, processor, inputs, .. } = *context;
        let mut unfused = knobs.defaults();
        context.row_blocks.rows.set(&mut unfused, 0);
        knobs.descend(slots, unfused, |values| nest_cycles(nest, &self.read(nest, values, false), processor, inputs));
    }
}

impl Context<'_> {
    fn name(&self, index: usize) -> &str {
        &self.nest.indices[index].name
    }

    fn length(&self, index: usize) -> usize {
        self.nest.indices[index].length
    }

    /// Each index with its name, as the options of a choice.
    fn named(&self, indices: &[usize]) -> Vec<(&str, usize)> {
        indices.iter().map(|index| (self.name(*index), *index)).collect()
    }

    /// At most `count` of the longest indices, in the nest's order.
    fn longest(&self, mut indices: Vec<usize>, count: usize) -> Vec<usize> {
        indices.sort_by_key(|index| Reverse(self.length(*index)));
        indices.truncate(count);
        indices.sort_unstable();
        indices
    }

    /// Whether each thread may have its own copy of the output.
    fn may_split_reduction(&self) -> bool {
        self.nest.output.length() * self.processor.threads as f64 <= MAX_PARTIAL_ELEMENTS as f64
    }

    /// The `stream` knob, for stores of this many elements.
    fn stream(&self, vector: &Count) -> Knob {
        Knob::flag("stream", "write the output past the cache")
            .when(!self.nest.reads_output())
            .when(vector.at_least(MIN_STREAMED_BYTES / self.processor.element_bytes))
            .when(!&self.is_fused)
    }
}

/// The `vector` knob.
fn vector(widths: impl IntoIterator<Item = usize>) -> Knob {
    Knob::count("vector", "elements in a vector", widths).estimated()
}
