//! Zero-filled dense blocks. Their rows are aligned, and they start at any column.

use std::collections::BTreeSet;

use super::LayoutField::{Height, Width};
use super::{Constraint, Dimension, Format, Layout, LayoutField, Limits, Outputs, Properties, Remainder, Terms};

#[derive(Debug)]
pub(super) struct Block;

impl Format for Block {
    fn name(&self) -> &'static str {
        "block"
    }

    fn packer(&self) -> &'static str {
        include_str!("packer.c")
    }

    fn properties(&self) -> Properties {
        Properties { needs_sorted_rows: true, has_fill: true, ..Properties::default() }
    }

    fn serves(&self) -> &'static [Outputs] {
        Outputs::ALL
    }

    fn remainder(&self) -> Remainder {
        Remainder::Optional
    }

    fn dimensions(&self, limits: &Limits) -> Vec<Dimension> {
        let (tallest, widest) = if limits.outputs() == Outputs::OnePerRow { (16, limits.vector_lanes) } else { (8, 4) };
        let heights = [1, 2, 3, 4, 6, 8, 16].into_iter().filter(|height| *height <= tallest);
        // Three columns fill no vector, so they pay only where the bytes of fill cost more than idle lanes.
        let widths =
            [1, 2, 4, 8, 16].into_iter().filter(|width| *width <= widest).chain(limits.is_streamed.then_some(3));
        let widths = BTreeSet::from_iter(widths.filter(|width| *width <= limits.cols.max(1)));
        vec![
            Dimension::new("block_rows", "rows of a block", Height, heights, 2),
            Dimension::new("block_cols", "columns of a block", Width, widths, 1),
        ]
    }

    fn constraints(&self, terms: &Terms) -> Vec<Constraint> {
        vec![((&terms.height * &terms.width).above(1), "blocks of one cell are CSR")]
    }

    fn layout(&self, value: &dyn Fn(LayoutField) -> usize) -> Layout {
        Layout { height: value(Height), width: value(Width), span: value(Width), ..Layout::ONE_ENTRY }
    }
}
