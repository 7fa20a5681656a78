//! The schedule of a matrix's row reduction on a GPU.
//!
//! The packer cuts rows into *items*, and gives a *run* of them to each thread block. There a *team* of threads takes an
//! item: its *lanes* share the entries, and its *columns* share the outputs. An item that is only part of a row leaves a
//! partial result, and a second launch merges those. So there are no atomics, and results do not vary from run to run.

/// What a block keeps of the matrix in shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Staging {
    None,
    /// Each team loads the next piece of its item, an entry to a thread.
    TeamEntries,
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
    /// Threads of a team along a row's outputs.
    pub columns: usize,
    pub shuffle: bool,
    pub staging: Staging,
    /// Elements in a load: outputs where a row has several, and otherwise entries.
    pub vector: usize,
    /// Vectors of outputs in a thread.
    pub tile: usize,
    pub unroll: usize,
    pub index_bits: usize,
    pub wide_offsets: bool,
    /// Outputs in a row.
    pub outputs: usize,
}

impl ItemSchedule {
    /// The outputs in one of a thread's sums.
    pub fn sum_lanes(&self) -> usize {
        if self.outputs > 1 { self.vector } else { 1 }
    }

    /// The outputs of a row that one block covers.
    pub fn span(&self) -> usize {
        self.columns * self.tile * self.sum_lanes()
    }

    /// Blocks along a row's outputs.
    pub fn tiles(&self) -> usize {
        self.outputs.div_ceil(self.span())
    }

    /// Whether the packer chooses each block's lanes.
    pub fn has_varying_lanes(&self) -> bool {
        self.partition.lanes > 1 && (self.partition.bucket || self.partition.capacity > 0)
    }

    pub fn reduces_in_shared_memory(&self) -> bool {
        self.partition.lanes > 1 && !self.shuffle
    }

    pub fn staged_entries(&self) -> usize {
        match self.staging {
            Staging::None => 0,
            Staging::TeamEntries => self.threads,
            Staging::RunEntries | Staging::RunProducts => self.partition.capacity,
        }
    }

    pub fn shared_bytes(&self, element_bytes: usize) -> usize {
        let entry_bytes = element_bytes + if self.staging == Staging::RunProducts { 0 } else { 4 };
        let sums = if self.reduces_in_shared_memory() { self.threads * self.tile * self.sum_lanes() } else { 0 };
        self.staged_entries() * entry_bytes + sums * element_bytes
    }
}
