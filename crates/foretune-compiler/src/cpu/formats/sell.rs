//! SELL-C-σ: slices of C rows advance together, after sorting by length within windows of σ rows.

use std::cmp::Reverse;

use foretune_core::{Parameter, Settings};
use foretune_tensor::Pattern;

use super::{Columns, Format, Layout, Steps, sort_knob};
use crate::cpu::space::Limits;
use crate::ir::Expr;

pub(super) struct Sell;

impl Format for Sell {
    fn name(&self) -> &'static str {
        "sell"
    }

    fn packer(&self) -> &'static str {
        kernels_file!("formats/sell.c")
    }

    fn has_fill(&self) -> bool {
        true
    }

    fn knobs(&self, limits: &Limits) -> Vec<Parameter> {
        let (heights, usual): (&[usize], _) = if limits.lanes > 1 { (&[2, 4, 8], 2) } else { (&[2, 4, 8, 16, 32], 8) };
        let slice_rows = Parameter::new("slice_rows", "rows that advance together (C)", heights.iter().copied());
        vec![slice_rows.preferring(usual), sort_knob(limits)]
    }

    fn step_shape(&self) -> [&'static str; 2] {
        ["slice_rows", "1"]
    }

    fn layout(&self, settings: &Settings) -> Layout {
        let count = |name| settings.count(name).unwrap_or(1);
        Layout { height: count("slice_rows"), width: 1, span: 1, sorted: count("sort_window") }
    }

    fn indices_per_step(&self, layout: Layout) -> usize {
        layout.height
    }

    fn column(&self, layout: Layout, columns: Columns, step: Expr, down: Expr, _: Expr) -> Expr {
        columns.index.at(step * layout.height + down)
    }

    fn steps(&self, layout: Layout, pattern: &Pattern) -> Steps {
        let mut lengths: Vec<u32> = pattern.row_lengths().collect();
        lengths.chunks_mut(layout.sorted).for_each(|window| window.sort_unstable_by_key(|length| Reverse(*length)));
        let longest = lengths.chunks(layout.height).map(|slice| slice.iter().copied().max().unwrap_or(0));
        Steps { per_group: longest.collect(), exact: true }
    }
}
