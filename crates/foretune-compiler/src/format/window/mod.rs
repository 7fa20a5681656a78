//! Slices of rows whose steps each stay within a window of neighbouring columns. One or two vector loads and a
//! permutation then replace a load for every entry.

use super::LayoutField::{Height, Sorted, Span};
use super::{
    Columns, Constraint, Dimension, Format, Layout, LayoutField, Limits, Outputs, Properties, Remainder, Terms,
};
use crate::ir::Expr;

/// The two widest vectors, of those that the matrix is wide enough for.
fn heights(limits: &Limits) -> impl Iterator<Item = usize> {
    let heights = [limits.vector_lanes / 2, limits.vector_lanes];
    heights.into_iter().filter(|height| (2..=limits.cols).contains(height))
}

#[derive(Debug)]
pub(super) struct Window;

impl Format for Window {
    fn name(&self) -> &'static str {
        "window"
    }

    fn packer(&self) -> &'static str {
        include_str!("packer.c")
    }

    fn properties(&self) -> Properties {
        Properties { needs_sorted_rows: true, has_fill: true, has_picks: true, ..Properties::default() }
    }

    /// Where vectors run along a dense index, no load gathers.
    fn serves(&self) -> &'static [Outputs] {
        &[Outputs::OnePerRow]
    }

    fn has_layouts(&self, limits: &Limits) -> bool {
        heights(limits).next().is_some()
    }

    fn remainder(&self) -> Remainder {
        Remainder::Optional
    }

    fn dimensions(&self, limits: &Limits) -> Vec<Dimension> {
        let mut spans: Vec<usize> = heights(limits).flat_map(|height| [height, 2 * height]).collect();
        spans.dedup();
        spans.retain(|span| *span <= limits.cols);
        vec![
            Dimension::new("window_rows", "rows that share a window", Height, heights(limits), limits.vector_lanes),
            Dimension::new("window_cols", "columns in a window", Span, spans, 2 * limits.vector_lanes),
            Dimension::sort_window(limits),
        ]
    }

    fn constraints(&self, Terms { height, span, .. }: &Terms) -> Vec<Constraint> {
        vec![(span.equals(height) | span.equals(height * 2), "a window is one or two vectors")]
    }

    fn vector_rule(&self, terms: &Terms, _: &Limits) -> Option<Constraint> {
        Some((terms.vector.equals(&terms.height), "one permutation serves all the rows"))
    }

    fn layout(&self, value: &dyn Fn(LayoutField) -> usize) -> Layout {
        Layout { height: value(Height), span: value(Span), sorted: value(Sorted), ..Layout::ONE_ENTRY }
    }

    fn column(&self, layout: Layout, columns: &Columns, step: Expr, down: Expr, _: Expr) -> Expr {
        let pick = columns.pick.at(step.clone() * layout.height + down);
        columns.at(step) + Expr::InWindow { offset: pick.into(), span: layout.span }
    }
}
