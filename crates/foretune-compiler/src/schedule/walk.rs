//! A walk over the sparse operand in coordinate (COO) or compressed sparse fibre (CSF) form.

use crate::compute::{Nest, Read};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Walk {
    /// The modes, from the outermost on.
    pub order: Vec<usize>,
    pub is_sorted: bool,
    /// So many of the first modes are fixed within a slice, and within a fibre. With 0 that level is left out.
    pub slice_modes: usize,
    pub fibre_modes: usize,
    /// Empty slices are stored too, so that their outputs are written.
    pub has_every_slice: bool,
    /// Slices are sorted by length, so many at a time.
    pub window: usize,
    /// Parts for each thread, or 0 for one in all.
    pub chunks: usize,
    /// The caller's position of each entry is stored.
    pub has_positions: bool,
    /// The entries' own coordinates have 16 bits.
    pub is_short: bool,
    /// The parts are the program's blocks of fused rows, and `chunks` has no effect.
    pub follows_row_blocks: bool,
}

impl Walk {
    /// How many of the order's first modes must be fixed before a read's place is known.
    pub fn modes_needed(&self, nest: &Nest, read: &Read) -> usize {
        self.order.iter().rposition(|mode| read.uses(nest.modes()[*mode])).map_or(0, |last| last + 1)
    }

    /// The first depth of the order whose coordinate each entry stores.
    pub fn entry_depth(&self) -> usize {
        self.slice_modes.max(self.fibre_modes)
    }
}
