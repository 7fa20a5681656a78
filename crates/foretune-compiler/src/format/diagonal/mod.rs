//! Pieces of diagonals, whose operands are one plain vector load. Entries on no well-filled piece go to the remainder.

use super::LayoutField::Height;
use super::{
    Columns, Constraint, Dimension, Format, Layout, LayoutField, Limits, Outputs, Properties, Remainder, Terms,
};
use crate::ir::Expr;

#[derive(Debug)]
pub(super) struct Diagonal;

impl Format for Diagonal {
    fn name(&self) -> &'static str {
        "diagonal"
    }

    fn packer(&self) -> &'static str {
        include_str!("packer.c")
    }

    fn properties(&self) -> Properties {
        Properties { needs_sorted_rows: true, has_fill: true, ..Properties::default() }
    }

    fn serves(&self) -> &'static [Outputs] {
        &[Outputs::OnePerRow]
    }

    fn has_layouts(&self, limits: &Limits) -> bool {
        limits.cols >= 2 * limits.vector_lanes
    }

    fn remainder(&self) -> Remainder {
        Remainder::Always
    }

    fn dimensions(&self, limits: &Limits) -> Vec<Dimension> {
        let lengths = [limits.vector_lanes / 2, limits.vector_lanes, 2 * limits.vector_lanes];
        let lengths = lengths.into_iter().filter(|length| *length >= 2);
        vec![Dimension::new("piece_rows", "length of a piece of a diagonal", Height, lengths, limits.vector_lanes)]
    }

    fn vector_rule(&self, Terms { height, vector, .. }: &Terms) -> Option<Constraint> {
        Some((vector.equals(height) | (vector * 2).equals(height), "a piece is one or two vectors"))
    }

    fn layout(&self, value: &dyn Fn(LayoutField) -> usize) -> Layout {
        Layout { height: value(Height), ..Layout::ONE_ENTRY }
    }

    fn columns_per_load(&self, layout: Layout) -> usize {
        layout.height
    }

    fn column(&self, _: Layout, columns: &Columns, step: Expr, down: Expr, _: Expr) -> Expr {
        columns.at(step) + down
    }
}
