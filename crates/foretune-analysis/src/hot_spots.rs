//! Guesses where in the grid a sparse kernel's longest block is, which a sample of the blocks would mostly miss.
//!
//! If a loop's bounds come from an ascending array of offsets, the widest gap between two offsets is the longest row.
//! Blocks usually take the rows in order, so that row's place in the array gives its block's place in the grid.

use std::collections::BTreeSet;

use foretune_core::Element;

use crate::interpreter::BlockTrace;
use crate::program::{Operation, Program};

/// A row is only worth looking for if it is this many times as long as the mean.
const MIN_SKEW: f64 = 4.0;

/// The indices along x of the blocks that may hold the longest row. `sampled` tells which arrays the loads read.
pub(crate) fn suspected_blocks(program: &Program<'_>, sampled: &BlockTrace, blocks: u32) -> Vec<u32> {
    let branches = program.reachable().filter(|(_, instruction)| matches!(instruction.operation, Operation::Branch(_)));
    let slice = program.backward_slice(branches.filter_map(|(_, branch)| Some(branch.guard?.predicate)), |_| true);
    let offset_loads = slice.into_iter().filter_map(|index| {
        Some((sampled.requests.loads.get(&index)?.array, program.instructions[index].value_type.bytes() as usize))
    });
    let arrays = BTreeSet::from_iter(offset_loads);
    let places =
        arrays.into_iter().filter_map(|(array, width)| widest_gap(&program.layout.regions.get(array)?.contents, width));
    // The last block is only partly filled, which moves every row up to one block earlier.
    let candidates =
        places.flatten().flat_map(|place| [blocks - 1, blocks].map(|scale| (place * f64::from(scale)) as u32));
    BTreeSet::from_iter(candidates.map(|block| block.min(blocks - 1))).into_iter().collect()
}

/// The place of an ascending array's widest gap, as a share of the rows and as a share of the entries.
fn widest_gap(bytes: &[u8], width: usize) -> Option<[f64; 2]> {
    let mut offsets = bytes.chunks_exact(width).map(Element::bits);
    let mut previous = offsets.next()?;
    let mut widest = (0, 0, 0);
    let rows = offsets.len();
    for (row, offset) in offsets.enumerate() {
        widest = widest.max((offset.checked_sub(previous)?, row, previous));
        previous = offset;
    }
    let (gap, row, start) = widest;
    let is_skewed = gap as f64 * rows as f64 > MIN_SKEW * previous as f64;
    is_skewed.then(|| [row as f64 / rows as f64, start as f64 / previous as f64])
}
