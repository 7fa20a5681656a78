//! What a plan holds beside the sparse operand's entries: its workspace, its blocks of rows and its summaries.

use super::options::Options;
use super::packer::{Call, Packer, Source, TENSOR};
use crate::compute::{Formula, Summary};

/// The memory that a variant's kernels work in. All its arrays lie in the one buffer `partial`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Workspace {
    /// The scalar `threads` is a multiple of this.
    pub part_multiple: usize,
    /// The elements of `thread_scratch` for each of the `threads`.
    pub scratch: usize,
    /// Each length is a product of bound formulas. They are the same for all variants of a task, so that the worker's
    /// packer is too.
    pub lengths: Vec<Vec<Formula>>,
    pub arrays: Vec<WorkspaceArray>,
    pub has_narrow_offsets: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WorkspaceArray {
    /// The position of one copy's length in [`Workspace::lengths`].
    pub length: usize,
    pub copies: Copies,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Copies {
    Fixed(usize),
    /// There is one for each of the `threads`.
    PerPart,
}

c_options! {
    /// What the threads of a plan need.
    struct WorkspaceOptions as ft_workspace_options {
        /// The scalar `threads` must be a multiple of this.
        part_multiple: usize,
        /// The elements of `thread_scratch` for each of them.
        scratch_elements: usize,
    }
}

c_options! {
    /// One array in the workspace.
    struct ArrayOptions as ft_array_options {
        /// The position of the length of one copy in `lengths`.
        length: usize,
        /// The number of copies.
        copies: usize,
        /// Each of the `threads` has that many copies.
        is_per_thread: bool,
    }
}

c_options! {
    /// The limit on the whole workspace.
    struct PartialOptions as ft_partial_options {
        /// The kernels' offsets have 32 bits.
        has_narrow_offsets: bool,
    }
}

c_options! {
    /// The size of the blocks in which fused nests run.
    struct RowBlockOptions as ft_row_block_options {
        /// The rows in a block, on average.
        rows: usize,
        /// Blocks start at multiples of this.
        multiple: usize,
    }
}

/// Blocks of fused rows start at multiples of this, so that no format's group of rows straddles two.
pub(crate) const BLOCK_ROW_MULTIPLE: usize = 96;

c_options! {
    /// The limit on all the vectors that are derived from the sparse operand.
    struct SummaryOptions as ft_summary_options {
        /// The kernels' offsets have 32 bits.
        has_narrow_offsets: bool,
    }
}

c_options! {
    /// One vector that is derived from the sparse operand.
    struct VectorOptions as ft_vector_options {
        /// It has an element for each coordinate of this mode.
        mode: usize,
        /// Only the entries on the diagonal count.
        is_diagonal: bool,
        /// An element is the sum of the diagonal's entries. Otherwise it is 1 if it has any entry.
        holds_values: bool,
    }
}

impl Workspace {
    /// The call that comes before all others.
    pub(super) fn first_call(&self) -> Call {
        let arrays = Vec::from_iter(self.arrays.iter().map(|&WorkspaceArray { length, copies }| match copies {
            Copies::Fixed(copies) => ArrayOptions { length, copies, is_per_thread: false },
            Copies::PerPart => ArrayOptions { length, copies: 1, is_per_thread: true },
        }));
        let options = WorkspaceOptions { part_multiple: self.part_multiple.max(1), scratch_elements: self.scratch };
        Call::new(Packer::BeginWorkspace).with(options).with_list(&arrays)
    }

    /// The call that comes after all others, since a request may reserve more of the workspace.
    pub(super) fn last_call(&self) -> Call {
        Call::new(Packer::AllocatePartial).with(PartialOptions { has_narrow_offsets: self.has_narrow_offsets })
    }

    /// The C statement that declares `lengths`.
    pub(super) fn declare_lengths(&self) -> String {
        if self.lengths.is_empty() {
            return "const double *lengths = NULL;".to_owned();
        }
        let product = |factors: &Vec<Formula>| {
            factors.iter().fold("1.0".to_owned(), |product, factor| format!("{product} * {}", factor.in_c()))
        };
        format!("const double lengths[] = {{{}}};", Vec::from_iter(self.lengths.iter().map(product)).join(", "))
    }
}

pub(super) fn row_block_call(rows: usize) -> Call {
    Call::new(Packer::RowBlocks).with(RowBlockOptions { rows, multiple: BLOCK_ROW_MULTIPLE })
}

/// The call that derives these summaries. `packer` is the one for the operand's number of modes.
pub(super) fn summary_call(packer: Packer, summaries: &[Summary], has_narrow_offsets: bool) -> Call {
    let vectors = Vec::from_iter(summaries.iter().map(|summary| match *summary {
        Summary::Diagonal => VectorOptions { mode: 0, is_diagonal: true, holds_values: true },
        Summary::HasDiagonal => VectorOptions { mode: 0, is_diagonal: true, holds_values: false },
        Summary::HasEntries(mode) => VectorOptions { mode, is_diagonal: false, holds_values: false },
    }));
    Call::new(packer).with(SummaryOptions { has_narrow_offsets }).with_list(&vectors)
}

pub(super) fn sources() -> Vec<Source> {
    vec![
        WorkspaceOptions::definition().into(),
        ArrayOptions::definition().into(),
        PartialOptions::definition().into(),
        kernels_file!("formats/workspace.c").into(),
    ]
}

pub(super) fn row_block_sources() -> Vec<Source> {
    vec![RowBlockOptions::definition().into(), kernels_file!("formats/row_blocks.c").into()]
}

pub(super) fn summary_sources() -> Vec<Source> {
    vec![
        TENSOR.into(),
        SummaryOptions::definition().into(),
        VectorOptions::definition().into(),
        kernels_file!("formats/summary.c").into(),
    ]
}
