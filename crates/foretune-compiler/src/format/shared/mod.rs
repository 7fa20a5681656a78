//! A few rows that share each load of the dense operand, with no fill. Their columns are grouped by which rows have
//! them.

use super::LayoutField::Height;
use super::{Constraint, Dimension, Format, Layout, LayoutField, Limits, MAX_INNER_LOOP, Outputs, Properties, Terms};
use crate::space::Count;

#[derive(Debug)]
pub(super) struct Shared;

impl Format for Shared {
    fn name(&self) -> &'static str {
        "shared"
    }

    fn packer(&self) -> &'static str {
        include_str!("packer.c")
    }

    fn properties(&self) -> Properties {
        Properties { needs_sorted_rows: true, has_runs: true, ..Properties::default() }
    }

    fn serves(&self) -> &'static [Outputs] {
        &[Outputs::WideRows, Outputs::PerEntry]
    }

    fn has_exact_columns(&self) -> bool {
        true
    }

    fn dimensions(&self, _: &Limits) -> Vec<Dimension> {
        vec![Dimension::new("shared_rows", "rows that share loads", Height, [2, 3, 4], 2)]
    }

    fn unroll_rule(&self, Terms { height, tile, unroll, .. }: &Terms) -> Option<Constraint> {
        let length = height * Count::from(2).pow(height) * tile * unroll;
        Some((length.at_most(4 * MAX_INNER_LOOP), "each set of rows has a loop, and the code must stay short"))
    }

    fn layout(&self, value: &dyn Fn(LayoutField) -> usize) -> Layout {
        Layout { height: value(Height), ..Layout::ONE_ENTRY }
    }
}
