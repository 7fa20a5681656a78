//! One configuration, read into the terms that lowering and features work in. `space` makes these from settings.

mod cpu;
mod grid;
mod groups;
mod items;
mod sections;
mod tiling;
mod walk;

pub(crate) use self::cpu::{CopyAxis, CpuSchedule, LONGEST_RUN, PackedCopy, SMALL_VOLUME, Traversal};
pub(crate) use self::grid::{Axis, Contraction, GridSchedule, USUAL_THREADS};
pub(crate) use self::groups::GroupSchedule;
pub(crate) use self::items::{ItemSchedule, Partition, Staging};
pub use self::sections::StorageFamily;
pub(crate) use self::sections::{MAX_CODES, Numbering, Sections, Split};
pub(crate) use self::tiling::OutputTiling;
pub(crate) use self::walk::Walk;
use crate::compute::Plan;

/// A plan, with a schedule for each of its steps.
pub(crate) struct Scheduled<'a, Schedule> {
    pub plan: &'a Plan,
    pub schedules: Vec<Schedule>,
    /// The rows in a block of the plan's row groups, or 0 to run each nest whole. It is always 0 on a GPU.
    pub fused_rows: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum GpuSchedule {
    /// Teams of threads take the rows of a sparse matrix, or pieces of them.
    Items(ItemSchedule),
    /// Teams of threads take the groups of rows in which a format stores a matrix.
    Groups(GroupSchedule),
    /// Blocks take tiles of the output.
    Grid(GridSchedule),
}
