//! Sparse formats, and the packers that convert the caller's operand to them.
//!
//! A format cuts the rows into *groups*, and stores a group as a run of *steps*. A step holds `height` x `width`
//! *cells*, row by row. Some formats may leave entries to a second section, the *remainder*.
//!
//! A format is one folder and one line in [`FORMATS`]. Its `mod.rs` says what it can do and where its cells lie, and
//! its `packer.c` assigns entries to steps. It knows no target and no expression. `count` runs the same C to count
//! fill, and `packing` joins it with the shared C of `kernels/formats`.

#[macro_use]
mod options;

mod arguments;
mod block;
mod count;
mod csr;
mod diagonal;
mod fibres;
mod items;
mod knobs;
mod packer;
mod packing;
mod sections;
mod sell;
mod shared;
mod vendor;
mod window;
mod workspace;

use std::fmt::Debug;

use foretune_tensor::Pattern;

pub(crate) use self::arguments::{
    entry_opening, input_arguments, read_argument, sparse_arguments, sparse_struct_and_check,
};
pub(crate) use self::count::{Steps, Tally, most_cells, renumbered};
pub(crate) use self::items::ItemRequest;
pub(crate) use self::knobs::{Dimension, LayoutField, Limits, MAX_INNER_LOOP, Outputs, Terms};
pub(crate) use self::packer::{PACKER_BASE, STATISTICS};
pub(crate) use self::packing::{Packing, Request, Storage, holds_values, prefix, statistics, vendor_storage};
pub(crate) use self::sections::{SHARED_WINDOW, SectionRequest, SectionUse};
pub(crate) use self::workspace::{BLOCK_ROW_MULTIPLE, Copies, Workspace, WorkspaceArray};
use crate::ir::{Buffer, Expr};
use crate::space::Condition;

pub(crate) const CSR: &dyn Format = &csr::Csr;
pub(crate) const SELL: &dyn Format = &sell::Sell;
/// The first is the default, and fits every matrix.
pub(crate) const FORMATS: &[&dyn Format] =
    &[CSR, SELL, &block::Block, &window::Window, &diagonal::Diagonal, &shared::Shared];

/// The packer's options that decide where each entry goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    pub height: usize,
    pub width: usize,
    /// The neighbouring columns that one load of a step reads.
    pub span: usize,
    /// Rows are sorted by length in windows of this size. 1 keeps their order.
    pub sorted: usize,
    /// Steps with fewer entries than this go to the remainder.
    pub least: usize,
    /// A row's entries beyond this number go to the remainder. With 0 none does.
    pub longest: usize,
}

impl Layout {
    pub const ONE_ENTRY: Self = Self { height: 1, width: 1, span: 1, sorted: 1, least: 0, longest: 0 };
}

c_options! {
    /// The properties of a sparse format.
    #[derive(Default)]
    pub(crate) struct Properties as ft_format {
        /// The format reads the columns, and needs each line's to be sorted.
        needs_sorted_rows: bool,
        /// Some cells hold no entry, so the section stores which ones do.
        has_fill: bool,
        /// Each line of a step has a column index. Otherwise the whole step has one.
        has_index_per_row: bool,
        /// Each cell stores its column as an offset from the step's index.
        has_picks: bool,
        /// A group has a run for each set of its lines, whose steps have cells only for those.
        has_runs: bool,
    }
}

/// Whether a format can leave its poorly filled steps to the remainder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Remainder {
    Never,
    Optional,
    Always,
}

/// The packed buffers that say where cells lie.
pub(crate) struct Columns {
    pub index: Buffer,
    /// For each cell, its place within its step's span. Only some formats store it.
    pub pick: Buffer,
    /// What the group's indices count from, if not from 0.
    pub base: Option<Expr>,
}

impl Columns {
    fn at(&self, position: Expr) -> Expr {
        match self.base.clone() {
            Some(base) => base + Expr::InWindow { offset: self.index.at(position).into(), span: 1 << 16 },
            None => self.index.at(position),
        }
    }
}

/// A condition on knobs, and the reason for it.
pub(crate) type Constraint = (Condition, &'static str);

pub(crate) trait Format: Debug + Sync {
    /// The value of the `format` knob, and the name of the format's folder.
    fn name(&self) -> &'static str;

    /// The text of `packer.c`, which defines the function `ft_NAME_place`.
    fn packer(&self) -> &'static str;

    fn properties(&self) -> Properties;

    /// The kinds of statement that it can serve.
    fn serves(&self) -> &'static [Outputs];

    /// Whether it has any layout within these limits.
    fn has_layouts(&self, _limits: &Limits) -> bool {
        true
    }

    fn remainder(&self) -> Remainder {
        Remainder::Never
    }

    /// Whether it reads only columns that hold an entry, each through its own index. It can then be cut into panels.
    fn has_exact_columns(&self) -> bool {
        false
    }

    /// The knobs that choose a layout, with the values that make sense for these limits. Formats may share one.
    fn dimensions(&self, limits: &Limits) -> Vec<Dimension>;

    /// Constraints among its dimensions.
    fn constraints(&self, _terms: &Terms) -> Vec<Constraint> {
        Vec::new()
    }

    /// A constraint on vectors that run along its cells, where the format is stricter than the shape of its steps.
    fn vector_rule(&self, _terms: &Terms, _limits: &Limits) -> Option<Constraint> {
        None
    }

    /// A constraint on `tile` and `unroll`, where the format has more code than the shape of its steps tells.
    fn unroll_rule(&self, _terms: &Terms) -> Option<Constraint> {
        None
    }

    /// For a format with fill, the condition under which the fill depends on the rows' lengths alone.
    fn fills_by_length_when(&self, _terms: &Terms) -> Condition {
        Condition::FALSE
    }

    /// The layout in which each of its dimensions has this value. No step goes to the remainder in it.
    fn layout(&self, value: &dyn Fn(LayoutField) -> usize) -> Layout;

    /// The neighbouring columns that are read through one index.
    fn columns_per_load(&self, layout: Layout) -> usize {
        layout.span
    }

    /// The column of the cell at `(down, across)` in a step.
    fn column(&self, _layout: Layout, columns: &Columns, step: Expr, _down: Expr, across: Expr) -> Expr {
        columns.at(step) + across
    }

    /// The most cells that it can store, however its rows are divided among this number of sorting windows. It is
    /// `None` if only packing can tell.
    fn most_cells(&self, _layout: Layout, _longest_first: &[u32], _windows: usize) -> Option<usize> {
        None
    }
}

/// What follows from a format's own declarations.
impl dyn Format + '_ {
    pub fn suits(&self, limits: &Limits) -> bool {
        self.serves().contains(&limits.outputs()) && self.has_layouts(limits)
    }

    pub fn has_fill(&self) -> bool {
        self.properties().has_fill
    }

    /// Whether repeated entries of a row are added up in one cell.
    pub fn merges_repeats(&self) -> bool {
        self.has_fill() && self.properties().needs_sorted_rows
    }

    pub fn has_picks(&self) -> bool {
        self.properties().has_picks
    }

    /// Whether [`Self::runs`] gives only one, whatever the layout.
    pub fn has_one_run(&self) -> bool {
        !self.properties().has_runs
    }

    /// For each of a group's runs of steps, the rows that have cells in it.
    pub fn runs(&self, Layout { height, .. }: Layout) -> Vec<Vec<usize>> {
        if self.has_one_run() {
            return vec![(0..height).collect()];
        }
        (1..1 << height).rev().map(|bits| (0..height).filter(|down| bits >> down & 1 == 1).collect()).collect()
    }

    pub fn indices_per_step(&self, layout: Layout) -> usize {
        if self.properties().has_index_per_row { layout.height } else { 1 }
    }

    /// How many steps the packer will give each group.
    pub fn steps(&self, layout: Layout, pattern: &Pattern) -> Steps {
        count::steps(self, layout, pattern)
    }
}
