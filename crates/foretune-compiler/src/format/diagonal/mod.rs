//! Pieces of diagonals, whose operands are one plain vector load. Entries on no well-filled piece go to the remainder.

use super::LayoutField::Height;
use super::{
    Columns, Constraint, Dimension, Format, Layout, LayoutField, Limits, Outputs, Properties, Remainder, Terms,
};
use crate::ir::Expr;

/// The packer keeps the rows of a piece in a 32-bit mask.
const MAX_PIECE_ROWS: usize = 32;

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
        let longest = if limits.is_streamed { MAX_PIECE_ROWS } else { 2 * limits.vector_lanes };
        let lengths = [1, 2, 4, 8].map(|half_vectors| half_vectors * limits.vector_lanes / 2);
        let lengths = lengths.into_iter().filter(|length| (2..=longest).contains(length));
        vec![Dimension::new("piece_rows", "length of a piece of a diagonal", Height, lengths, limits.vector_lanes)]
    }

    fn vector_rule(&self, Terms { height, vector, .. }: &Terms, limits: &Limits) -> Option<Constraint> {
        let is_long = vector.equals(limits.vector_lanes) & (vector * 4).equals(height) & limits.is_streamed;
        Some((vector.equals(height) | (vector * 2).equals(height) | is_long, "a piece is a few whole vectors"))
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
