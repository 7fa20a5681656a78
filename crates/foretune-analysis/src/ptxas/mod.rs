//! A model of the machine code that ptxas makes of a program.
//!
//! Each instruction has a `cost`, which `peephole` lowers where ptxas folds instructions. `shared_loads` merges loads,
//! and `predication` removes short branches. `resources` is what ptxas itself reports, and `schedule` gives the time
//! that a warp waits in the result.

mod cost;
mod peephole;
mod predication;
mod resources;
mod schedule;
mod shared_loads;

use std::ops::Range;

use self::cost::Cost;
pub use self::resources::Resources;
use crate::program::{Access, Arithmetic, Instruction, Operation, Program, Source};
use crate::timing::Architecture;
use crate::{Counter, Counts};

/// Machine code is up to this much longer than the model's with no unrolling. It also has this many instructions of
/// prologue and padding, and this many for the slow paths of division, if there is any.
const LENGTH_TOLERANCE: f64 = 1.15;
const PADDING_INSTRUCTIONS: f64 = 24.0;
const SLOW_PATH_INSTRUCTIONS: f64 = 160.0;

pub(crate) struct MachineCode {
    costs: Vec<Cost>,
    /// What each memory instruction accesses. A load that has been merged into another accesses nothing.
    pub accesses: Vec<Option<Access>>,
    /// The ranges of basic blocks that have lost their branches.
    pub predicated_regions: Vec<Range<usize>>,
    /// For each basic block, the one whose every execution issues its instructions. That is the block itself, unless it
    /// is predicated.
    pub issued_with: Vec<usize>,
    /// What one execution of each basic block issues.
    pub issued: Vec<Counts>,
    /// The factor by which ptxas has unrolled each loop.
    unrolling: Vec<f64>,
    registers: u32,
}

impl MachineCode {
    pub fn new(program: &Program<'_>, resources: &Resources, architecture: &Architecture) -> Self {
        let instructions = &program.instructions;
        let mut costs = Vec::from_iter(instructions.iter().map(|instruction| Cost::of(instruction, architecture)));
        let mut accesses = Vec::from_iter(instructions.iter().map(|instruction| instruction.access().copied()));
        peephole::apply(program, &mut costs);
        // A load that has become an operand of another instruction makes no request.
        let is_operand = |index: usize| costs[index].total() == 0.0 && instructions[index].reads_memory();
        (0..accesses.len()).filter(|index| is_operand(*index)).for_each(|index| accesses[index] = None);
        shared_loads::merge(program, &mut accesses, &mut costs);

        let predicated_regions = predication::predicated_regions(program, &costs);
        let mut issued_with = Vec::from_iter(0..program.flow.blocks.len());
        for region in &predicated_regions {
            issued_with[region.clone()].fill(region.start);
            let branches = program.flow.instructions_in(region.clone());
            let branches = branches.filter(|index| matches!(instructions[*index].operation, Operation::Branch(_)));
            branches.for_each(|index| costs[index] = Cost::FREE);
        }
        let machine_length = resources.code_bytes.map(|bytes| f64::from(bytes) / architecture.instruction_bytes);
        let mut code = Self {
            unrolling: unrolling(program, &costs, resources, machine_length),
            issued: Vec::new(),
            registers: resources.registers,
            costs,
            accesses,
            predicated_regions,
            issued_with,
        };
        code.issued = code.count_issued(program);
        code.add_spills(resources, machine_length);
        code
    }

    /// Whether a basic block ends in a conditional branch that ptxas keeps.
    pub fn ends_in_branch(&self, program: &Program<'_>, block: usize) -> bool {
        let block = &program.flow.blocks[block];
        block.successors().count() == 2 && self.costs[block.instructions.end - 1].total() > 0.0
    }

    fn count_issued(&self, program: &Program<'_>) -> Vec<Counts> {
        let mut issued = vec![Counts::default(); program.flow.blocks.len()];
        for (index, instruction) in program.reachable() {
            let block = program.block_of[index];
            let unrolling = program.flow.blocks[block].enclosing_loop.map_or(1.0, |index| self.unrolling[index]);
            let share = if is_loop_overhead(program, instruction) { 1.0 / unrolling } else { 1.0 };
            let counts = &mut issued[self.issued_with[block]];
            self.costs[index].instructions.iter().for_each(|(pipe, count)| counts[*pipe] += share * count);
            match instruction.operation {
                Operation::Barrier => counts[Counter::Barriers] += 1.0,
                Operation::MatrixProduct(multiply_adds) => {
                    // A tensor core takes twice as long over values twice as wide, and 16 times as long over doubles.
                    let bits = instruction.value_type.bits;
                    let weight = if bits == 64 { 16.0 } else { f64::from(bits) / 16.0 };
                    counts[Counter::TensorMultiplyAdds] += weight * f64::from(multiply_adds);
                }
                _ => {}
            }
        }
        issued
    }

    /// ptxas does not say where it spills, so its spills are spread evenly over the code.
    fn add_spills(&mut self, resources: &Resources, machine_length: Option<f64>) {
        let spills = spill_instructions(resources);
        let modelled_length: f64 = self.issued.iter().map(Counts::instructions).sum();
        let length = machine_length.map_or(0.0, |length| length - spills).max(modelled_length).max(1.0);
        for counts in &mut self.issued {
            let added = counts.instructions() * spills / length;
            counts[Counter::LoadStore] += added;
            counts[Counter::LocalWavefronts] += added;
        }
    }
}

fn spill_instructions(resources: &Resources) -> f64 {
    (f64::from(resources.spill_load_bytes) + f64::from(resources.spill_store_bytes)) / 4.0
}

/// Whether an unrolled loop needs the instruction only once: it steps a counter, compares one or branches back.
fn is_loop_overhead(program: &Program<'_>, instruction: &Instruction<'_>) -> bool {
    let is_counter = |source: Source| source.register().is_some_and(|register| program.definitions[register].len() > 1);
    match instruction.operation {
        _ if instruction.value_type.is_float() => false,
        Operation::Arithmetic(Arithmetic::Add) => {
            is_counter(instruction.source(0)) && instruction.source(1).register().is_none()
        }
        Operation::Compare(..) => is_counter(instruction.source(0)),
        operation => matches!(operation, Operation::Branch(_)),
    }
}

/// Puts whatever the machine code has beyond the model's length down to unrolling of the innermost loops.
fn unrolling(program: &Program<'_>, costs: &[Cost], resources: &Resources, machine_length: Option<f64>) -> Vec<f64> {
    let flow = &program.flow;
    let length_of = |blocks| flow.instructions_in(blocks).map(|index| costs[index].total()).sum::<f64>();
    let has_slow_path = program.reachable().any(|(index, instruction)| {
        matches!(instruction.operation, Operation::Arithmetic(_))
            && costs[index].instructions.iter().any(|(pipe, _)| *pipe == Counter::Control)
    });
    let expected = LENGTH_TOLERANCE * length_of(0..=flow.blocks.len() - 1)
        + spill_instructions(resources)
        + PADDING_INSTRUCTIONS
        + if has_slow_path { SLOW_PATH_INSTRUCTIONS } else { 0.0 };
    let innermost = flow.loops.iter().filter(|candidate| candidate.is_innermost);
    let innermost_length: f64 = innermost.map(|innermost| length_of(innermost.blocks.clone())).sum();
    let factor = 1.0 + (machine_length.unwrap_or(0.0) - expected).max(0.0) / innermost_length.max(1.0);
    flow.loops.iter().map(|candidate| if candidate.is_innermost { factor } else { 1.0 }).collect()
}
