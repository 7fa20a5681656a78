//! The schedule of a matrix's row reduction on a GPU.
//!
//! The packer cuts rows into *items*, and gives a *run* of them to each thread block. There a *team* of threads takes an
//! item: its *lanes* share the entries, and its *columns* share the outputs. An item that is only part of a row leaves a
//! partial result, and a second launch merges those. So there are no atomics, and results do not vary from run to run.

use super::OutputTiling;
use crate::target::gpu::CUDA_WARP;

/// Where a block keeps entries of the matrix between their load and their use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Staging {
    None,
    /// Each team loads the next piece of its item, an entry to a thread.
    TeamEntries,
    /// Each team loads the next piece of its item into registers, and broadcasts the entries by shuffles.
    TeamRegisters,
    /// The block loads all the entries of its run.
    RunEntries,
    /// The block evaluates the terms of its run. A row must have one output, and no term may depend on the row.
    RunProducts,
}

/// The packer's options that decide which thread gets which entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Partition {
    /// Longer rows are split. Zero splits none.
    pub longest: usize,
    pub bucket: bool,
    /// Entries and items in a run. Zero gives each team one item.
    pub capacity: usize,
    /// Lanes in a block, over all its teams.
    pub slots: usize,
    /// The most lanes in a team.
    pub lanes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ItemSchedule {
    pub partition: Partition,
    pub threads: usize,
    pub tiling: OutputTiling,
    /// Whether a block takes a stretch of the merge path of the rows' ends and the entries, and each thread an equal
    /// share of that. The path's length for a block is the partition's capacity.
    pub follows_merge_path: bool,
    pub shuffle: bool,
    pub staging: Staging,
    /// The entries in a load of the matrix.
    pub vector: usize,
    pub unroll: usize,
    pub index_bits: usize,
    pub wide_offsets: bool,
    /// The entries name their values in a table of this many. With 1 they store nothing, and with 0 the values themselves.
    pub value_table: usize,
    pub has_cache_hints: bool,
}

impl ItemSchedule {
    /// Whether the packer chooses each block's lanes.
    pub fn has_varying_lanes(&self) -> bool {
        self.partition.lanes > 1 && (self.partition.bucket || self.partition.capacity > 0)
    }

    pub fn reduces_in_shared_memory(&self) -> bool {
        self.partition.lanes > 1 && !self.shuffle
    }

    pub fn staged_entries(&self) -> usize {
        match self.staging {
            Staging::None | Staging::TeamRegisters => 0,
            Staging::TeamEntries => self.threads,
            // Wide loads begin before the run's first entry.
            Staging::RunEntries | Staging::RunProducts if self.vector > 1 => self.partition.capacity + self.vector,
            Staging::RunEntries | Staging::RunProducts => self.partition.capacity,
        }
    }

    pub fn shared_bytes(&self, element_bytes: usize) -> usize {
        if self.follows_merge_path {
            let scanned = if self.shuffle { self.threads / CUDA_WARP } else { 2 * self.threads };
            return self.partition.capacity * (element_bytes + size_of::<i32>()) + scanned * element_bytes;
        }
        let entry_bytes = element_bytes + if self.staging == Staging::RunProducts { 0 } else { 4 };
        let sums = if self.reduces_in_shared_memory() { self.threads * self.tiling.sums() } else { 0 };
        self.staged_entries() * entry_bytes + sums * element_bytes
    }
}
