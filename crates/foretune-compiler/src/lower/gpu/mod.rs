//! A plan's loops on a GPU, which are printed as CUDA or as WGSL.
//!
//! A matrix's row reduction runs as `items` or along the `merge_path` in CSR, and as `groups` in the other formats. Any
//! nest can run as a `grid`. Threads that share a reduction merge their results in `reduce`.
//! Results are merged in a fixed order, and so do not vary from run to run.

mod dense_sum;
mod entries;
mod grid;
mod groups;
mod item_loops;
mod items;
mod loads;
mod merge_path;
mod reduce;
mod rows;
mod staging;
mod values;

use self::grid::Merge;
pub(crate) use self::staging::{Stage, offsets as staged_offsets};
use super::Lowered;
use super::memory::Memory;
use super::passes::{Passes, Visits};
use crate::compute::{Formula, Index, Nest, Plans};
use crate::format::Copies;
use crate::ir::{Expr, Position, Program};
use crate::schedule::{GpuSchedule, GridSchedule, GroupSchedule, ItemSchedule, Scheduled};
use crate::target::Capabilities;

const THREAD: Expr = Expr::Position(Position::Thread);

pub(crate) fn lower(
    plans: &Plans,
    scheduled: &Scheduled<'_, GpuSchedule>,
    capabilities: Capabilities,
    wide_offsets: bool,
) -> Lowered {
    let mut program = Program::default();
    let mut memory = Memory::new(&mut program, plans, scheduled.plan);
    memory.storage.workspace.has_narrow_offsets = !wide_offsets;
    for (step, schedule) in scheduled.plan.steps.iter().zip(&scheduled.schedules) {
        let nest = plans.nest(step);
        match schedule {
            GpuSchedule::Items(schedule) => {
                items::launches(&mut program, &mut memory, nest, &ItemSchedule { wide_offsets, ..*schedule })
            }
            GpuSchedule::Groups(schedule) => {
                groups::launches(&mut program, &mut memory, nest, &GroupSchedule { wide_offsets, ..*schedule })
            }
            GpuSchedule::Grid(schedule) => grid_launches(&mut program, &mut memory, nest, schedule, capabilities),
        }
    }
    memory.finish(program)
}

/// Adds a nest's own launch, and any that start its outputs or merge its pieces.
fn grid_launches(
    program: &mut Program,
    memory: &mut Memory<'_>,
    nest: &Nest,
    schedule: &GridSchedule,
    capabilities: Capabilities,
) {
    let count = schedule.pieces;
    let pieces = (count > 1).then(|| (Index::given(Formula::Number(count as i64), count), Copies::Fixed(count)));
    let visits = Visits { pieces, covers: schedule.covers(nest), revisits: false };
    let Passes { opening, main, mut closing } = Passes::new(program, memory, nest, visits);
    let merge = closing.take_if(|_| schedule.is_single_launch).map(|closing| {
        let name = memory.partial_results(program, &nest.output, Copies::Fixed(1));
        Merge { nest: closing, counters: program.arrays[&name].clone() }
    });
    let simple = |nest| (GridSchedule::simple(&nest, capabilities), nest, None);
    let launches = [opening.map(simple), Some((schedule.clone(), main, merge)), closing.map(simple)];
    for (schedule, nest, merge) in launches.into_iter().flatten() {
        let walk = schedule.walk.as_ref().map(|walk| memory.walk(program, walk));
        let launch = grid::launch(program, &nest, &schedule, walk.as_ref(), merge.as_ref());
        program.launches.push(launch);
    }
}

/// The iterations in a turn of each of the loops over a range: an unrolled one, and one for what that leaves.
fn unrolled_then_single(unroll: usize) -> Vec<usize> {
    if unroll > 1 { vec![unroll, 1] } else { vec![1] }
}
