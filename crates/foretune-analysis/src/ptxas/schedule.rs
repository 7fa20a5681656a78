//! How long one warp waits for its own results, once ptxas has scheduled its code.
//!
//! ptxas orders straight-line code so that each instruction issues as soon as its operands are ready. It hoists loads as
//! far as the registers and the stores allow. The wait is then the longest chain of dependences.

use std::collections::VecDeque;

use super::MachineCode;
use crate::program::{AccessMode, Instruction, Operation, Program};
use crate::ptx::StateSpace;

/// A warp waits this many cycles after a branch or a barrier, even if no other warp is late.
const BRANCH_CYCLES: f64 = 12.0;
const BARRIER_CYCLES: f64 = 25.0;
/// A thread has at most this share of its registers free for loads in flight.
const SHARE_OF_REGISTERS_FOR_LOADS: f64 = 0.5;

/// The cycles at which things become ready, as straight-line code is passed through once.
struct Timeline {
    registers: Vec<f64>,
    /// Nothing issues before the start of the current stretch of straight-line code.
    start: f64,
    /// The last issue so far.
    now: f64,
    /// The last stores to global and to shared memory, which loads from the same space must follow.
    last_stores: [f64; 2],
    /// The completion of each global load in flight, with the registers that it fills.
    loads_in_flight: VecDeque<(f64, u64)>,
    last_completion: f64,
}

impl MachineCode {
    /// The cycles that each basic block adds to a warp's time. `miss_cycles` is what an instruction takes beyond a hit in
    /// the L1 cache, and the blocks that never ran are passed over.
    pub fn stall_cycles(
        &self,
        program: &Program<'_>,
        has_run: &[bool],
        miss_cycles: impl Fn(usize) -> f64,
    ) -> Vec<f64> {
        let flow = &program.flow;
        let mut timeline = Timeline {
            registers: vec![0.0; program.register_count()],
            start: 0.0,
            now: 0.0,
            last_stores: [0.0; 2],
            loads_in_flight: VecDeque::new(),
            last_completion: 0.0,
        };
        let load_registers = (SHARE_OF_REGISTERS_FOR_LOADS * f64::from(self.registers)) as u64;
        let mut stalls = vec![0.0; flow.blocks.len()];
        let mut previous = 0;
        for block in (0..flow.blocks.len()).filter(|block| has_run[self.issued_with[*block]]) {
            if flow.loop_starting_at(block).is_some() {
                // A loop waits only once for the loads that precede it.
                stalls[previous] += (timeline.last_completion - timeline.now).max(0.0);
                timeline.now = timeline.now.max(timeline.last_completion);
                timeline.start = timeline.now;
            }
            let before = timeline.now;
            for index in flow.instructions_in([block]) {
                let instruction = &program.instructions[index];
                let cost = self.costs[index];
                timeline.issue(instruction, cost.latency + miss_cycles(index), load_registers);
                match instruction.operation {
                    Operation::Branch(_) if cost.total() > 0.0 => timeline.pause(BRANCH_CYCLES),
                    Operation::Barrier => timeline.pause(BARRIER_CYCLES),
                    Operation::Fence => timeline.pause((timeline.last_completion - timeline.now).max(0.0)),
                    _ => {}
                }
            }
            previous = self.issued_with[block];
            stalls[previous] += (timeline.now - before) / self.overlapped_iterations(program, block, load_registers);
        }
        stalls
    }

    /// How many iterations of the block's loop wait together, because ptxas has unrolled it.
    fn overlapped_iterations(&self, program: &Program<'_>, block: usize, load_registers: u64) -> f64 {
        let Some(index) = program.flow.blocks[block].enclosing_loop.filter(|index| self.unrolling[*index] > 1.0) else {
            return 1.0;
        };
        let body = program.flow.instructions_in(program.flow.loops[index].blocks.clone());
        let loads = body.map(|index| &program.instructions[index]).filter(|instruction| is_global_load(instruction));
        let registers: u64 = loads.filter_map(Instruction::access).map(|access| access.bytes.div_ceil(4)).sum();
        self.unrolling[index].min(load_registers as f64 / registers.max(1) as f64).max(1.0)
    }
}

fn is_global_load(instruction: &Instruction<'_>) -> bool {
    instruction.reads_memory() && instruction.may_access(StateSpace::Global)
}

impl Timeline {
    fn pause(&mut self, cycles: f64) {
        self.now += cycles;
        self.start = self.now;
    }

    fn issue(&mut self, instruction: &Instruction<'_>, latency: f64, load_registers: u64) {
        let mode = instruction.access().map(|access| access.mode);
        let is_asynchronous = mode == Some(AccessMode::Asynchronous);
        if is_asynchronous && instruction.writes_memory() {
            return;
        }
        let mut issue = instruction.inputs().map(|register| self.registers[register]).fold(self.start, f64::max);
        for (space, last_store) in [StateSpace::Global, StateSpace::Shared].into_iter().zip(&mut self.last_stores) {
            if instruction.may_access(space) && instruction.reads_memory() && mode != Some(AccessMode::ReadOnly) {
                issue = issue.max(*last_store);
            }
            if instruction.may_access(space) && instruction.writes_memory() {
                *last_store = issue.max(*last_store);
            }
        }
        if let Some(access) = instruction.access().filter(|_| is_global_load(instruction) && !is_asynchronous) {
            let registers = access.bytes.div_ceil(4);
            while self.loads_in_flight.iter().map(|(_, filled)| filled).sum::<u64>() + registers > load_registers
                && let Some((completion, _)) = self.loads_in_flight.pop_front()
            {
                issue = issue.max(completion);
            }
            self.loads_in_flight.push_back((issue + latency, registers));
        }
        if instruction.reads_memory() && !instruction.destinations.is_empty() {
            self.last_completion = self.last_completion.max(issue + latency);
        }
        instruction.destinations.iter().for_each(|register| self.registers[*register] = issue + latency);
        // A copy is no instruction, and so waits for nothing.
        if latency > 0.0 {
            self.now = self.now.max(issue);
        }
    }
}
