//! The short branches that ptxas replaces with predicated instructions.

use std::ops::Range;

use super::cost::Cost;
use crate::program::{Operation, Program};

/// ptxas keeps a branch around more instructions than this.
const MAX_PREDICATED_INSTRUCTIONS: f64 = 14.0;
const MAX_REGION_BLOCKS: usize = 16;

/// Finds the regions that lose their branches. A region begins with the block that branches, and ends before the block
/// in which all its paths join.
pub(super) fn predicated_regions(program: &Program<'_>, costs: &[Cost]) -> Vec<Range<usize>> {
    let blocks = &program.flow.blocks;
    let mut earliest_predecessor = Vec::from_iter(0..blocks.len());
    for (index, block) in blocks.iter().enumerate().rev() {
        block.successors().for_each(|successor| earliest_predecessor[successor] = index);
    }
    let region_from = |first: usize| {
        let mut join = blocks[first].successors().max().filter(|_| blocks[first].successors().count() == 2)?;
        let mut instructions = 0.0;
        for inner in first + 1..first + MAX_REGION_BLOCKS {
            if inner >= join {
                return Some(first..join);
            }
            let ends_specially = program
                .terminator(inner)
                .is_none_or(|last| matches!(last.operation, Operation::Barrier | Operation::Exit));
            let kept = program
                .flow
                .instructions_in([inner])
                .filter(|index| !matches!(program.instructions[*index].operation, Operation::Branch(_)));
            instructions += kept.map(|index| costs[index].total()).sum::<f64>();
            if ends_specially
                || instructions > MAX_PREDICATED_INSTRUCTIONS
                || earliest_predecessor[inner] < first
                || blocks[inner].enclosing_loop != blocks[first].enclosing_loop
            {
                return None;
            }
            join = blocks[inner].successors().fold(join, usize::max);
        }
        None
    };
    let mut regions: Vec<Range<usize>> = Vec::new();
    for first in 0..blocks.len() {
        if regions.last().is_none_or(|last| last.end <= first) {
            regions.extend(region_from(first));
        }
    }
    regions
}
