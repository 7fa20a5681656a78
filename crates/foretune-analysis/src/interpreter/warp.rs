//! Runs one warp through the control-flow graph.

use std::array::from_fn;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use strum::VariantArray;

use super::cache::Cache;
use super::extrapolation::{LoopRun, Margins};
use super::lanes::{Lanes, Mask, Registers};
use super::{BlockState, Kernel};
use crate::counts::WARP_THREADS;
use crate::program::{Operation, SpecialRegister};
use crate::{Counter, NoEstimate};

pub(super) struct Warp<'k> {
    pub kernel: &'k Kernel<'k>,
    /// The warp's index in its block.
    pub index: usize,
    pub registers: Registers<'k>,
    /// The last margins of each comparison that decides a loop's exit.
    pub margins: FxHashMap<usize, Margins>,
    /// The basic blocks at which threads wait, with the earliest last.
    waiting: SmallVec<[(usize, Mask); 8]>,
    /// The loops that the warp is in, outermost first.
    loops: Vec<LoopRun>,
    /// The warp has reached a barrier, and waits for the others.
    pub is_at_barrier: bool,
    /// How often the warp has run each basic block, with the iterations that were extrapolated.
    pub executions: Vec<f64>,
}

impl<'k> Warp<'k> {
    pub fn new(kernel: &'k Kernel<'k>, block_index: [u32; 3], index: usize) -> Self {
        let [width, height, _] = kernel.block.map(u64::from);
        let first_thread = (index * WARP_THREADS) as u64;
        let mut registers = Registers::new(kernel.plan);
        for special in SpecialRegister::VARIANTS {
            let values: Lanes = from_fn(|lane| {
                let thread = first_thread + lane as u64;
                let own_bit = 1 << lane;
                match special {
                    SpecialRegister::ThreadX => thread % width,
                    SpecialRegister::ThreadY => thread / width % height,
                    SpecialRegister::ThreadZ => thread / (width * height),
                    SpecialRegister::BlockX => block_index[0].into(),
                    SpecialRegister::BlockY => block_index[1].into(),
                    SpecialRegister::BlockZ => block_index[2].into(),
                    SpecialRegister::Lane => lane as u64,
                    SpecialRegister::Warp => index as u64,
                    SpecialRegister::OwnLaneMask => own_bit,
                    SpecialRegister::LanesBelow => own_bit - 1,
                    SpecialRegister::LanesUpTo => 2 * own_bit - 1,
                    SpecialRegister::LanesAbove => !(2 * own_bit - 1),
                    SpecialRegister::LanesFrom => !(own_bit - 1),
                }
            });
            registers.write(*special as usize, &values, Mask::MAX);
        }
        let threads = (kernel.block_threads() - first_thread).min(WARP_THREADS as u64);
        Self {
            kernel,
            index,
            registers,
            margins: FxHashMap::default(),
            waiting: [(0, Mask::MAX >> (WARP_THREADS as u64 - threads))].into_iter().collect(),
            loops: Vec::new(),
            is_at_barrier: false,
            executions: vec![0.0; kernel.program.flow.blocks.len()],
        }
    }

    pub fn has_ended(&self) -> bool {
        self.waiting.is_empty()
    }

    /// The number of its innermost loop's iterations that the current one stands for.
    pub fn loop_weight(&self) -> f64 {
        self.loops.last().map_or(1.0, |run| run.weight / run.outer_weight)
    }

    /// Runs to the end of an iteration, to a barrier, or to the end of the kernel.
    pub fn run(&mut self, state: &mut BlockState<'_>) -> Result<(), NoEstimate> {
        let Kernel { program, code, plan, .. } = *self.kernel;
        while let Some((block, mask)) = self.waiting.pop() {
            let weight = self.enter(block, mask, &mut state.cache);
            let steps = &plan.steps[block];
            state.steps += 1 + steps.len() as u64;
            if state.steps > state.max_steps {
                return Err(self.exhaustion());
            }
            self.executions[block] += weight;
            state.requests.counts[Counter::ThreadInstructions] +=
                weight * f64::from(mask.count_ones()) * self.kernel.block_lengths[block];
            steps.iter().try_for_each(|step| self.execute(step, mask, weight, state))?;

            let successors = &program.flow.blocks[block];
            let last = program.terminator(block);
            if let Some(join) = plan.shortcuts[block] {
                self.wait_at(Some(join), mask);
                continue;
            }
            let leaves = last.filter(|last| matches!(last.operation, Operation::Branch(_) | Operation::Exit));
            let leaving = leaves.map_or(0, |last| self.registers.passing(last.guard, mask));
            self.wait_at(successors.taken, leaving);
            self.wait_at(successors.fallthrough, mask & !leaving);
            if code.ends_in_branch(program, block) {
                state.requests.counts[Counter::Branches] += weight;
                state.requests.counts[Counter::DivergentBranches] +=
                    weight * f64::from(leaving != 0 && leaving != mask);
            }
            self.is_at_barrier = last.is_some_and(|last| last.operation == Operation::Barrier);
            if self.is_at_barrier || program.flow.loop_ending_at(block).is_some() {
                break;
            }
        }
        Ok(())
    }

    /// Updates the loops as the threads enter a basic block, and returns the number of executions that it stands for.
    fn enter(&mut self, block: usize, mask: Mask, cache: &mut Cache) -> f64 {
        let Kernel { program, plan, .. } = *self.kernel;
        while self.loops.pop_if(|run| !program.flow.loops[run.index].blocks.contains(&block)).is_some() {}
        let weight = self.loops.last().map_or(1.0, |run| run.weight);
        if let Some(index) = program.flow.loop_starting_at(block)
            && self.loops.last().is_none_or(|run| run.index != index)
        {
            self.loops.push(LoopRun::new(index, weight));
        } else if let Some((index, run)) = program.flow.loop_ending_at(block).zip(self.loops.last_mut())
            && run.advance(program, &plan.loops[index], mask, &mut self.registers, &self.margins)
        {
            cache.pass_skipped_iterations();
        }
        weight
    }

    fn wait_at(&mut self, block: Option<usize>, mask: Mask) {
        let Some(block) = block.filter(|_| mask != 0) else { return };
        match self.waiting.binary_search_by(|(waited_at, _)| block.cmp(waited_at)) {
            Ok(position) => self.waiting[position].1 |= mask,
            Err(position) => self.waiting.insert(position, (block, mask)),
        }
    }

    /// Blames the loop that the warp has gone round most often for using up the steps.
    fn exhaustion(&self) -> NoEstimate {
        let culprit = self.loops.iter().max_by_key(|run| run.iterations);
        culprit.map_or(NoEstimate::TooLarge, |run| {
            NoEstimate::Loop(self.kernel.program.flow.loops[run.index].label.clone())
        })
    }
}
