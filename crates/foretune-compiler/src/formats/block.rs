//! Zero-filled dense blocks. Their rows are aligned, and they start at any column.

use foretune_core::{Parameter, Rule, SeededRng, Settings};
use foretune_tensor::Pattern;
use rand::{RngExt, SeedableRng};

use super::{Format, Layout, Steps};
use crate::ir::{Buffer, Expr};
use crate::space::Limits;

/// A larger matrix has its blocks counted in a random share of its groups, with about this many entries.
const SAMPLED_ENTRIES: f64 = 1.5e6;
/// With fewer groups than this in the sample, all are counted.
const FEWEST_SAMPLED_GROUPS: f64 = 200.0;

pub(super) struct Block;

impl Format for Block {
    fn name(&self) -> &'static str {
        "block"
    }

    fn packer(&self) -> &'static str {
        include_str!("../../../../kernels/formats/block.c")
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
        Layout { height: count("block_rows"), width: count("block_cols"), window: 1 }
    }

    fn column(&self, _: Layout, index: Buffer, step: Expr, _: Expr, across: Expr) -> Expr {
        index.at(step) + across
    }

    fn steps(&self, Layout { height, width, .. }: Layout, pattern: &Pattern) -> Steps {
        let groups = pattern.rows().div_ceil(height);
        let share = (SAMPLED_ENTRIES / pattern.nonzeros() as f64).max(FEWEST_SAMPLED_GROUPS / groups as f64).min(1.0);
        let entries = |group: usize| {
            let [first, end] = [group, group + 1].map(|edge| pattern.row_ptr()[pattern.rows().min(edge * height)]);
            &pattern.col_idx()[first as usize..end as usize]
        };

        let (mut rng, mut columns) = (SeededRng::seed_from_u64(0), Vec::new());
        let (mut sampled_blocks, mut sampled_entries) = (0.0, 0.0);
        let mut count = |group| {
            columns.clear();
            columns.extend_from_slice(entries(group));
            // The stable sort merges the rows, which are sorted already.
            columns.sort();
            let blocks = cover(&columns, width as u32);
            sampled_blocks += f64::from(blocks);
            sampled_entries += columns.len() as f64;
            blocks
        };
        let counted: Vec<Option<u32>> = (0..groups).map(|group| rng.random_bool(share).then(|| count(group))).collect();
        let blocks_per_entry = if sampled_entries > 0.0 { sampled_blocks / sampled_entries } else { 1.0 };
        let estimate = |group| (entries(group).len() as f64 * blocks_per_entry).round() as u32;
        let per_group = counted.iter().enumerate().map(|(group, blocks)| blocks.unwrap_or_else(|| estimate(group)));
        Steps { per_group: per_group.collect(), exact: share == 1.0 }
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
