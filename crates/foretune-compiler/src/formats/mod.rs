//! Sparse formats. Each gives its packer, its knobs, its legality tests, and where its cells lie.
//!
//! A format cuts the rows into *groups*, and stores a group as a run of *steps*. A step holds `height` x `width`
//! *cells*, row by row. `kernels/formats/pack.c` builds this layout, and `lower` walks it.

mod block;
mod csr;
mod sell;

use foretune_core::{Parameter, Rule, Settings};
use foretune_tensor::Pattern;

use crate::ir::{Buffer, Expr};
use crate::space::Limits;

/// The first is the default, and fits every matrix.
pub(crate) const FORMATS: [&dyn Format; 3] = [&csr::Csr, &sell::Sell, &block::Block];

/// The packer's options that decide where each entry goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    pub height: usize,
    pub width: usize,
    /// Rows are sorted by length within windows of this many. 1 keeps their order.
    pub window: usize,
}

pub(crate) trait Format: Sync {
    /// The value of the `format` knob. The packer's source defines an `ft_format` called `ft_` and this name.
    fn name(&self) -> &'static str;

    fn packer(&self) -> &'static str;

    /// Whether some cells may hold no entry.
    fn has_fill(&self) -> bool;

    /// The knobs that choose a layout, each with the values that make sense for these limits.
    fn knobs(&self, limits: &Limits) -> Vec<Parameter>;

    /// Constraints among those knobs.
    fn rules(&self) -> Vec<Rule> {
        Vec::new()
    }

    /// A step's height and width, as the names of knobs or as numbers.
    fn step_shape(&self) -> [&'static str; 2];

    fn layout(&self, settings: &Settings) -> Layout;

    fn indices_per_step(&self, _layout: Layout) -> usize {
        1
    }

    /// The column of the cell at `(down, across)` in a step.
    fn column(&self, layout: Layout, index: Buffer, step: Expr, down: Expr, across: Expr) -> Expr;

    /// How many steps the packer will give each group.
    fn steps(&self, layout: Layout, pattern: &Pattern) -> Steps;
}

pub(crate) struct Steps {
    pub per_group: Vec<u32>,
    /// False where the counts were extrapolated from a sample of the groups.
    pub exact: bool,
}

/// The most cells that a packer stores for so many entries, as `ft_most_cells` has it.
pub(crate) fn most_cells(entries: usize) -> usize {
    ((8 * entries).min(1 << 24).max(3 * entries) + 4096).min(i32::MAX as usize)
}
