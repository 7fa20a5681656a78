//! How a matrix is stored in one of the formats, and how the CPU's threads share it.

use crate::format::{CSR, Format, Layout, SELL};

/// The lines of the remainder that advance together, where a row has one output.
const REMAINDER_HEIGHT: usize = 8;
/// A code is one byte.
pub(crate) const MAX_CODES: usize = 256;

/// How the rows are shared among threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Split {
    None,
    Rows,
    Nonzeros,
    Dynamic,
    /// The parts are the program's blocks of fused rows.
    RowBlocks,
}

/// A new numbering of a square matrix's rows and columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Numbering {
    /// The columns with most entries come first.
    Degree,
    /// The order is breadth first.
    Neighbours,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sections {
    pub format: &'static dyn Format,
    pub layout: Layout,
    pub reorder: bool,
    pub numbering: Option<Numbering>,
    /// Whether very long rows are cut into pieces, which count as rows and so may go to different threads.
    pub cuts_rows: bool,
    /// Whether only the lower half is stored.
    pub symmetric: bool,
    /// Whether equal groups are stored once.
    pub repeats: bool,
    /// The cells name their values in a table of this many. With 1 they store nothing, and with 0 the values themselves.
    pub value_table: usize,
    /// The distance in bytes at which the matrix's own arrays are prefetched, or 0.
    pub lookahead: usize,
    /// The columns in a panel, or 0 for one panel of all.
    pub panel: usize,
    pub tiles_outermost: bool,
    /// Whether each part copies its tile of the dense operand.
    pub pack: bool,
    pub gather: bool,
    /// Whether four values share a load, and are then broadcast by shuffles.
    pub spreads_values: bool,
    pub index_bits: usize,
    pub delta: bool,
    pub split: Split,
    /// The parts for each thread.
    pub chunks: usize,
}

/// What decides the bytes that a configuration moves. Configurations of one family differ only in details.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct StorageFamily(Vec<(&'static str, Option<Numbering>, [bool; 3])>);

impl StorageFamily {
    pub(crate) fn of<'a>(all: impl Iterator<Item = &'a Sections>) -> Self {
        let key = |sections: &Sections| {
            (sections.format.name(), sections.numbering, [sections.symmetric, sections.repeats, sections.panel > 0])
        };
        Self(all.map(key).collect())
    }
}

impl Sections {
    /// CSR on one thread, with no transformation.
    pub const PLAIN: Self = Self {
        format: CSR,
        layout: Layout::ONE_ENTRY,
        reorder: false,
        numbering: None,
        cuts_rows: false,
        symmetric: false,
        repeats: false,
        value_table: 0,
        lookahead: 0,
        panel: 0,
        tiles_outermost: false,
        pack: false,
        gather: false,
        spreads_values: false,
        index_bits: 32,
        delta: false,
        split: Split::None,
        chunks: 1,
    };

    /// Whether the packer takes every matrix, in memory that does not grow with its number of columns.
    pub fn is_general(&self) -> bool {
        let is_plain =
            !(self.has_row_of() || self.pack || self.numbering.is_some() || self.cuts_rows || self.depends_on_values());
        self.format.name() == CSR.name() && self.index_bits == 32 && is_plain
    }

    /// Whether the layout follows the values, and not only the pattern.
    pub fn depends_on_values(&self) -> bool {
        self.symmetric || self.repeats || self.value_table > 0
    }

    /// Whether each group's indices count from its lowest column.
    pub fn has_bases(&self) -> bool {
        self.delta || self.repeats
    }

    /// Whether the packer says which row each line belongs to. Otherwise the lines are the rows.
    pub fn has_row_of(&self) -> bool {
        self.layout.sorted > 1 || self.reorder || self.panel > 0
    }

    pub fn has_remainder(&self) -> bool {
        self.layout.least > 0 || self.layout.longest > 0 || self.symmetric
    }

    /// The section of the entries that the format leaves out, if it may leave any.
    pub fn remainder(&self, has_wide_rows: bool) -> Option<Self> {
        let (format, height) = if has_wide_rows { (CSR, 1) } else { (SELL, REMAINDER_HEIGHT) };
        self.has_remainder().then_some(Self {
            format,
            layout: Layout { height, ..Layout::ONE_ENTRY },
            reorder: true,
            symmetric: false,
            repeats: false,
            value_table: 0,
            panel: 0,
            pack: false,
            index_bits: if self.delta { 32 } else { self.index_bits },
            delta: false,
            ..*self
        })
    }

    /// What an entry of the remainder costs, in cells of the format.
    pub fn remainder_cost(&self, has_wide_rows: bool) -> usize {
        if !has_wide_rows && !self.format.has_exact_columns() { 6 } else { 1 }
    }

    /// The cells that a vector of this many lanes holds. A row of a block may be too short to fill it.
    pub fn cells_per_vector(&self, lanes: usize) -> usize {
        if self.layout.width > 1 { lanes.min(self.layout.width) } else { lanes }
    }

    /// The steps that a vector of this many cells takes.
    pub fn steps_per_vector(&self, lanes: usize) -> usize {
        self.cells_per_vector(lanes).div_ceil(self.layout.height * self.layout.width)
    }
}
