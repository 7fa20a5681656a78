//! The control-flow graph: basic blocks in an order in which divergent threads reconverge, and their loops.
//!
//! Every edge leads forward, except the one from a loop's latch to its header. A loop's blocks are contiguous, and end
//! in a latch that has no instructions. A warp that always runs its earliest waiting block therefore reconverges as
//! soon as it can.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use super::instruction::{Instruction, Operation};
use crate::NoEstimate;

const MAX_LOOP_DEPTH: usize = 16;

#[derive(Clone, Debug, Default)]
pub(crate) struct BasicBlock {
    /// A branch, a barrier or an exit can only be the last of these.
    pub instructions: Range<usize>,
    /// Where the threads go that take the final branch.
    pub taken: Option<usize>,
    /// Where the other threads go.
    pub fallthrough: Option<usize>,
    /// The innermost loop that holds the block.
    pub enclosing_loop: Option<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Loop {
    /// The blocks from the header to the latch.
    pub blocks: RangeInclusive<usize>,
    pub label: String,
    pub is_innermost: bool,
}

pub(crate) struct ControlFlow {
    pub blocks: Vec<BasicBlock>,
    pub loops: Vec<Loop>,
}

impl BasicBlock {
    pub fn successors(&self) -> impl Iterator<Item = usize> + use<> {
        self.taken.into_iter().chain(self.fallthrough)
    }
}

impl ControlFlow {
    pub fn new(instructions: &[Instruction<'_>], labels: &BTreeMap<usize, &str>) -> Result<Self, NoEstimate> {
        let mut blocks = in_reverse_postorder(&split(instructions));
        let label_of = |block: &BasicBlock| labels.get(&block.instructions.start).unwrap_or(&"?").to_string();
        let mut nests = enclosing_headers(&blocks, label_of)?;

        // Each loop gets one latch, to which all its back edges lead.
        let headers = Vec::from_iter((0..blocks.len()).filter(|block| nests[*block].last() == Some(block)));
        let first_latch = blocks.len();
        for (index, block) in blocks.iter_mut().enumerate() {
            for successor in
                block.taken.iter_mut().chain(&mut block.fallthrough).filter(|successor| **successor <= index)
            {
                *successor = first_latch + headers.partition_point(|header| header < successor);
            }
        }
        for header in &headers {
            blocks.push(BasicBlock { fallthrough: Some(*header), ..BasicBlock::default() });
            nests.push(nests[*header].clone());
        }

        // A loop as a whole takes its header's place in the order.
        let mut order = Vec::from_iter(0..blocks.len());
        order.sort_by_cached_key(|block| [&nests[*block][..], &[*block]].concat());
        let positions = inverse(&order, blocks.len());
        for (block, nest) in blocks.iter_mut().zip(&nests) {
            block.enclosing_loop = nest.last().and_then(|header| headers.binary_search(header).ok());
        }
        let blocks = reordered(&blocks, &order);
        let describe = |(index, header): (usize, &usize)| {
            let range = positions[*header]..=positions[first_latch + index];
            let is_innermost = blocks[range.clone()].iter().all(|block| block.enclosing_loop == Some(index));
            Loop { label: label_of(&blocks[*range.start()]), blocks: range, is_innermost }
        };
        Ok(Self { loops: headers.iter().enumerate().map(describe).collect(), blocks })
    }

    /// The loop of which this block is the header.
    pub fn loop_starting_at(&self, block: usize) -> Option<usize> {
        self.blocks[block].enclosing_loop.filter(|index| *self.loops[*index].blocks.start() == block)
    }

    /// The loop of which this block is the latch.
    pub fn loop_ending_at(&self, block: usize) -> Option<usize> {
        self.blocks[block].enclosing_loop.filter(|index| *self.loops[*index].blocks.end() == block)
    }

    /// The indices of the instructions in these blocks.
    pub fn instructions_in(&self, blocks: impl IntoIterator<Item = usize>) -> impl Iterator<Item = usize> {
        blocks.into_iter().flat_map(|block| self.blocks[block].instructions.clone())
    }
}

/// Cuts the instructions into basic blocks. The last instruction is an exit.
fn split(instructions: &[Instruction<'_>]) -> Vec<BasicBlock> {
    let mut starts = vec![0];
    for (index, instruction) in instructions.iter().enumerate() {
        match instruction.operation {
            Operation::Branch(target) => starts.extend([target, index + 1]),
            Operation::Barrier | Operation::Exit => starts.push(index + 1),
            _ => {}
        }
    }
    starts.sort_unstable();
    starts.dedup();
    let block = |(index, bounds): (usize, &[usize])| {
        let last = &instructions[bounds[1] - 1];
        let leaves = matches!(last.operation, Operation::Branch(_) | Operation::Exit) && last.guard.is_none();
        BasicBlock {
            instructions: bounds[0]..bounds[1],
            taken: if let Operation::Branch(target) = last.operation {
                starts.binary_search(&target).ok()
            } else {
                None
            },
            fallthrough: (!leaves).then_some(index + 1),
            enclosing_loop: None,
        }
    };
    starts.windows(2).enumerate().map(block).collect()
}

/// Returns the blocks that can be reached. Only a loop's back edges then lead to earlier blocks.
fn in_reverse_postorder(blocks: &[BasicBlock]) -> Vec<BasicBlock> {
    let mut is_visited = vec![false; blocks.len()];
    is_visited[0] = true;
    let mut order = Vec::new();
    let mut path = vec![0];
    while let Some(&block) = path.last() {
        match blocks[block].successors().find(|successor| !is_visited[*successor]) {
            Some(successor) => {
                is_visited[successor] = true;
                path.push(successor);
            }
            None => order.extend(path.pop()),
        }
    }
    order.reverse();
    reordered(blocks, &order)
}

/// The position in `order` of each index below `length`.
fn inverse(order: &[usize], length: usize) -> Vec<usize> {
    let mut positions = vec![usize::MAX; length];
    order.iter().enumerate().for_each(|(position, index)| positions[*index] = position);
    positions
}

fn reordered(blocks: &[BasicBlock], order: &[usize]) -> Vec<BasicBlock> {
    let positions = inverse(order, blocks.len());
    let moved = |block: &BasicBlock| BasicBlock {
        taken: block.taken.map(|successor| positions[successor]),
        fallthrough: block.fallthrough.map(|successor| positions[successor]),
        ..block.clone()
    };
    order.iter().map(|index| moved(&blocks[*index])).collect()
}

/// For each block, the headers of the natural loops that hold it, outermost first.
fn enclosing_headers(
    blocks: &[BasicBlock],
    label_of: impl Fn(&BasicBlock) -> String,
) -> Result<Vec<Vec<usize>>, NoEstimate> {
    let mut predecessors = vec![Vec::new(); blocks.len()];
    for (index, block) in blocks.iter().enumerate() {
        block.successors().for_each(|successor| predecessors[successor].push(index));
    }
    let mut nests = vec![Vec::new(); blocks.len()];
    for header in 0..blocks.len() {
        let mut pending = Vec::from_iter(predecessors[header].iter().copied().filter(|block| *block >= header));
        if !pending.is_empty() {
            nests[header].push(header);
        }
        while let Some(block) = pending.pop() {
            if block < header {
                return Err(NoEstimate::IrreducibleLoop(label_of(&blocks[header])));
            }
            if nests[block].len() > MAX_LOOP_DEPTH {
                return Err(NoEstimate::TooLarge);
            }
            if nests[block].last() != Some(&header) {
                nests[block].push(header);
                pending.extend(&predecessors[block]);
            }
        }
    }
    Ok(nests)
}
