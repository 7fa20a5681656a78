//! The schedule of a matrix's row reduction on a GPU, in a format other than CSR.
//!
//! A team of threads takes each group of rows. Where a row has one output, each row has threads of its own, and
//! neighbouring threads read neighbouring cells. Where it has several, threads share the outputs, and each holds all the
//! group's rows in registers, so that those share their loads. A second launch adds the remainder.

use super::{OutputTiling, Sections};
use crate::target::gpu::CUDA_WARP;

/// What blocks or diagonals leave of a row is short, and gets this many lanes.
const SHORT_REMAINDER_LANES: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) struct GroupSchedule {
    pub sections: Sections,
    pub tiling: OutputTiling,
    pub threads: usize,
    /// The threads that share the steps of a row.
    pub lanes: usize,
    pub shuffle: bool,
    pub unroll: usize,
    pub wide_offsets: bool,
    pub has_cache_hints: bool,
    /// Whether an export has another variant for a matrix that this one refuses.
    pub has_fallback: bool,
}

impl GroupSchedule {
    pub fn has_wide_rows(&self) -> bool {
        self.tiling.outputs > 1
    }

    /// The threads of a team that lie between two lanes of a row. Shuffles need a power of two, so some may be idle.
    pub fn threads_per_lane(&self) -> usize {
        if self.has_wide_rows() { self.tiling.columns } else { self.sections.layout.height.next_power_of_two() }
    }

    pub fn groups_per_block(&self) -> usize {
        self.threads / (self.threads_per_lane() * self.lanes)
    }

    /// How many of the lanes are merged by shuffles. Shared memory does the rest.
    pub fn shuffled_lanes(&self) -> usize {
        if self.shuffle { self.lanes.min(CUDA_WARP / self.threads_per_lane()) } else { 1 }
    }

    /// The schedule of the second launch, whose section is in CSR.
    pub fn remainder(&self) -> Option<Self> {
        let lanes = match self.sections.layout.longest {
            _ if self.has_wide_rows() => 1,
            0 => SHORT_REMAINDER_LANES,
            _ => CUDA_WARP,
        };
        self.sections.remainder(true).map(|sections| Self { sections, lanes, ..*self })
    }
}
