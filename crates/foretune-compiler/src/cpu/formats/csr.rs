//! Compressed sparse rows.

use foretune_core::{Parameter, Settings};
use foretune_tensor::Pattern;

use super::{Columns, Format, Layout, Steps};
use crate::cpu::space::Limits;
use crate::ir::Expr;

pub(super) struct Csr;

impl Format for Csr {
    fn name(&self) -> &'static str {
        "csr"
    }

    fn packer(&self) -> &'static str {
        kernels_file!("formats/csr.c")
    }

    fn has_fill(&self) -> bool {
        false
    }

    fn knobs(&self, _: &Limits) -> Vec<Parameter> {
        Vec::new()
    }

    fn step_shape(&self) -> [&'static str; 2] {
        ["1", "1"]
    }

    fn layout(&self, _: &Settings) -> Layout {
        Layout { height: 1, width: 1, span: 1, sorted: 1 }
    }

    fn column(&self, _: Layout, columns: Columns, step: Expr, _: Expr, _: Expr) -> Expr {
        columns.index.at(step)
    }

    fn steps(&self, _: Layout, pattern: &Pattern) -> Steps {
        Steps { per_group: pattern.row_lengths().collect(), exact: true }
    }
}
