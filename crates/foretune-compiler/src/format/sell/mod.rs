//! SELL-C-σ: slices of C rows advance together, after sorting by length within windows of σ rows.

use super::LayoutField::{Height, Longest, Sorted};
use super::{Columns, Constraint, Dimension, Format, Layout, LayoutField, Limits, Outputs, Properties, Terms};
use crate::ir::Expr;
use crate::space::Condition;

/// The entries that a split row keeps. The others go to the remainder.
const LONGEST: usize = 64;

#[derive(Debug)]
pub(super) struct Sell;

impl Format for Sell {
    fn name(&self) -> &'static str {
        "sell"
    }

    fn packer(&self) -> &'static str {
        include_str!("packer.c")
    }

    fn properties(&self) -> Properties {
        Properties { has_fill: true, has_index_per_row: true, ..Properties::default() }
    }

    fn serves(&self) -> &'static [Outputs] {
        Outputs::ALL
    }

    fn has_exact_columns(&self) -> bool {
        true
    }

    fn dimensions(&self, limits: &Limits) -> Vec<Dimension> {
        let has_one_output = limits.outputs() == Outputs::OnePerRow;
        let (heights, usual) = if has_one_output { (vec![2, 4, 8, 16, 32], 8) } else { (vec![1, 2, 4, 8], 2) };
        let longest = if has_one_output && limits.longest_row > LONGEST { vec![0, LONGEST] } else { vec![0] };
        vec![
            Dimension::new("slice_rows", "rows that advance together (C)", Height, heights, usual),
            Dimension::sort_window(limits),
            Dimension::new("split_rows", "entries of a row beyond which it is split, or 0", Longest, longest, 0),
        ]
    }

    fn constraints(&self, terms: &Terms) -> Vec<Constraint> {
        vec![(terms.height.above(1) | terms.sorted.above(1), "single rows in their own order are CSR")]
    }

    fn fills_by_length_when(&self, terms: &Terms) -> Condition {
        terms.sorted.at_least(256)
    }

    fn layout(&self, value: &dyn Fn(LayoutField) -> usize) -> Layout {
        Layout { height: value(Height), sorted: value(Sorted), longest: value(Longest), ..Layout::ONE_ENTRY }
    }

    fn column(&self, layout: Layout, columns: &Columns, step: Expr, down: Expr, _: Expr) -> Expr {
        columns.at(step * layout.height + down)
    }

    /// In a sorted window, each slice is padded by no more than its first row is longer than the next slice's.
    fn most_cells(&self, layout: Layout, longest_first: &[u32], windows: usize) -> Option<usize> {
        let kept =
            |length: &u32| if layout.longest > 0 { layout.longest.min(*length as usize) } else { *length as usize };
        let [all, leaders] =
            [longest_first.len(), windows].map(|rows| longest_first.iter().take(rows).map(kept).sum::<usize>());
        Some(all + (layout.height - 1) * leaders)
    }
}
