//! How a format declares its knobs, as data that a space turns into parameters and rules.

use foretune_tensor::Pattern;

use crate::space::Count;

/// The most multiply-adds, or loads that build vectors, in an iteration of the inner loop. More only slows compilation.
pub(crate) const MAX_INNER_LOOP: usize = 64;
/// These are multiples of every slice's height, so that no slice straddles two windows.
const SORT_WINDOWS: [usize; 6] = [1, 64, 256, 1024, 4096, 32_768];

/// What a statement over a matrix's entries writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outputs {
    /// Each row has one output, as in SpMV. Vectors run along the matrix's cells.
    OnePerRow,
    /// Each row has several, as in SpMM, and vectors run along them.
    WideRows,
    /// Each entry has an output, as in SDDMM.
    PerEntry,
}

impl Outputs {
    pub(super) const ALL: &[Self] = &[Self::OnePerRow, Self::WideRows, Self::PerEntry];
}

/// What bounds the knobs' values. The matrix is the one that is walked, which may be the transpose of the caller's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub rows: usize,
    pub cols: usize,
    pub entries: usize,
    pub longest_row: usize,
    /// The length of the dense index that vectors run along, or 1 if there is none.
    pub lanes: usize,
    /// Whether each entry has an output.
    pub has_sparse_output: bool,
    /// The elements in the widest vector register.
    pub vector_lanes: usize,
    pub accumulators: usize,
    /// Whether each row has one output, and the matrix is too large for the caches. Its bytes then bound the time.
    pub is_streamed: bool,
}

impl Limits {
    /// The limits of a row reduction whose matrix stays in the caches.
    pub fn new(pattern: &Pattern, lanes: usize, vector_lanes: usize, accumulators: usize) -> Self {
        Self {
            rows: pattern.rows(),
            cols: pattern.cols(),
            entries: pattern.nonzeros(),
            longest_row: pattern.row_lengths().max().unwrap_or(0) as usize,
            lanes,
            has_sparse_output: false,
            vector_lanes,
            accumulators,
            is_streamed: false,
        }
    }

    pub fn outputs(&self) -> Outputs {
        match (self.has_sparse_output, self.lanes) {
            (true, _) => Outputs::PerEntry,
            (false, ..=1) => Outputs::OnePerRow,
            (false, _) => Outputs::WideRows,
        }
    }
}

/// A field of a [`Layout`](super::Layout) that a knob can set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LayoutField {
    Height,
    Width,
    Span,
    Sorted,
    Longest,
}

/// One of a format's knobs.
#[derive(Clone, Debug)]
pub(crate) struct Dimension {
    pub name: &'static str,
    pub about: &'static str,
    pub field: LayoutField,
    /// They are in increasing order.
    pub values: Vec<usize>,
    /// It is one of the values.
    pub default: usize,
}

impl Dimension {
    /// The default is the last value that does not exceed `preferred`, or else the first.
    pub(super) fn new(
        name: &'static str,
        about: &'static str,
        field: LayoutField,
        values: impl IntoIterator<Item = usize>,
        preferred: usize,
    ) -> Self {
        let values = Vec::from_iter(values);
        let default = values[values.iter().rposition(|value| *value <= preferred).unwrap_or(0)];
        Self { name, about, field, values, default }
    }

    /// The knob that the formats which sort their rows share.
    pub(super) fn sort_window(limits: &Limits) -> Self {
        // Every window that holds all the rows sorts them alike.
        let smaller = SORT_WINDOWS[1..].iter().take_while(|window| **window < limits.rows).count();
        let windows = SORT_WINDOWS.into_iter().take(smaller + 2);
        Self::new("sort_window", "rows sorted by length at a time (σ)", LayoutField::Sorted, windows, 1024)
    }
}

/// The knobs that one format's constraints may mention. A step's shape is `height` x `width`.
#[derive(Clone, Debug)]
pub(crate) struct Terms {
    pub height: Count,
    pub width: Count,
    pub span: Count,
    pub sorted: Count,
    pub vector: Count,
    pub tile: Count,
    pub unroll: Count,
}

impl Terms {
    /// `knob` gives the knob that sets a field, if the format has a dimension for it. The other fields are 1.
    pub fn new(knob: impl Fn(LayoutField) -> Option<Count>, vector: Count, tile: Count, unroll: Count) -> Self {
        let fields = [LayoutField::Height, LayoutField::Width, LayoutField::Span, LayoutField::Sorted];
        let [height, width, span, sorted] = fields.map(|field| knob(field).unwrap_or(Count::ONE));
        Self { height, width, span, sorted, vector, tile, unroll }
    }
}
