//! Zero-filled dense blocks. Their rows are aligned, and they start at any column.

use foretune_core::{Parameter, Rule, Settings};
use foretune_tensor::Pattern;

use super::{Columns, Format, Layout, Steps, sampled_steps};
use crate::cpu::space::Limits;
use crate::ir::Expr;

pub(super) struct Block;

impl Format for Block {
    fn name(&self) -> &'static str {
        "block"
    }

    fn packer(&self) -> &'static str {
        kernels_file!("formats/block.c")
    }

    fn has_fill(&self) -> bool {
        true
    }

    fn knobs(&self, limits: &Limits) -> Vec<Parameter> {
        let (tallest, widest) = if limits.lanes > 1 { (8, 4) } else { (16, limits.vector_lanes) };
        let heights = [1, 2, 3, 4, 6, 8, 16].into_iter().filter(|height| *height <= tallest);
        let widths = [1, 2, 4, 8, 16].into_iter().filter(|width| *width <= widest.min(limits.cols).max(1));
        vec![
            Parameter::new("block_rows", "rows of a block", heights).preferring(2),
            Parameter::new("block_cols", "columns of a block", widths),
        ]
    }

    fn rules(&self) -> Vec<Rule> {
        vec![Rule::new("block_rows * block_cols > 1", "blocks of one cell are CSR")]
    }

    fn step_shape(&self) -> [&'static str; 2] {
        ["block_rows", "block_cols"]
    }

    fn layout(&self, settings: &Settings) -> Layout {
        let count = |name| settings.count(name).unwrap_or(1);
        Layout { height: count("block_rows"), width: count("block_cols"), span: count("block_cols"), sorted: 1 }
    }

    fn column(&self, _: Layout, columns: Columns, step: Expr, _: Expr, across: Expr) -> Expr {
        columns.index.at(step) + across
    }

    fn steps(&self, layout: Layout, pattern: &Pattern) -> Steps {
        let entries = |group: usize| {
            let [first, end] =
                [group, group + 1].map(|edge| pattern.row_ptr()[pattern.rows().min(edge * layout.height)]);
            &pattern.col_idx()[first as usize..end as usize]
        };
        let mut columns = Vec::new();
        sampled_steps(
            layout,
            pattern,
            |group| entries(group).len(),
            |group| {
                columns.clear();
                columns.extend_from_slice(entries(group));
                // The stable sort merges the rows, which are sorted already.
                columns.sort();
                cover(&columns, layout.width as u32)
            },
        )
    }
}

/// How many spans of `width` it takes to cover sorted columns.
fn cover(columns: &[u32], width: u32) -> u32 {
    let (mut blocks, mut covered) = (0, 0);
    for &col in columns {
        if col >= covered {
            (blocks, covered) = (blocks + 1, col + width);
        }
    }
    blocks
}
