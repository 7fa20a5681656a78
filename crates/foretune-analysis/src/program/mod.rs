//! A kernel as a program for one launch.
//!
//! `link` resolves its names and inlines its calls, with `opcode` and `operands` to decode each `instruction`, and with
//! a `layout` of its memory. `flow` then finds its basic blocks and loops.

mod flow;
mod instruction;
mod layout;
mod link;
mod opcode;
mod operands;
mod types;

use smallvec::SmallVec;
use strum::EnumCount;

pub(crate) use self::flow::{ControlFlow, Loop};
pub(crate) use self::instruction::{
    Access, AccessMode, Arithmetic, Collective, Comparison, Guard, Instruction, Operation, Register, Rounding, Source,
    SpecialRegister,
};
pub(crate) use self::layout::{Layout, Region, locate};
use self::link::Linked;
pub(crate) use self::types::{Kind, Type};
use crate::NoEstimate;
use crate::launch::Launch;
use crate::ptx::{Function, Module, StateSpace};

pub(crate) struct Program<'a> {
    pub instructions: Vec<Instruction<'a>>,
    pub flow: ControlFlow,
    pub layout: Layout<'a>,
    /// For each register, the instructions that write it. Most registers have one.
    pub definitions: Vec<SmallVec<[usize; 2]>>,
    /// For each register, the instructions that read it.
    pub uses: Vec<SmallVec<[usize; 2]>>,
    /// The basic block of each instruction that can be reached.
    pub block_of: Vec<usize>,
}

impl<'a> Program<'a> {
    pub fn new(module: &Module<'a>, kernel: &Function<'a>, launch: &Launch<'a>) -> Result<Self, NoEstimate> {
        let Linked { instructions, register_count, labels, layout } = link::link(module, kernel, launch)?;
        let flow = ControlFlow::new(&instructions, &labels)?;
        let mut definitions = vec![SmallVec::new(); register_count];
        let mut uses = definitions.clone();
        let mut block_of = vec![usize::MAX; instructions.len()];
        for block in 0..flow.blocks.len() {
            for index in flow.instructions_in([block]) {
                block_of[index] = block;
                instructions[index].destinations.iter().for_each(|register| definitions[*register].push(index));
                instructions[index].inputs().for_each(|register| uses[register].push(index));
            }
        }
        Ok(Self { instructions, flow, layout, definitions, uses, block_of })
    }

    pub fn register_count(&self) -> usize {
        self.definitions.len()
    }

    /// The instructions that can be reached, with their indices, in the order of the basic blocks.
    pub fn reachable(&self) -> impl Iterator<Item = (usize, &Instruction<'a>)> {
        self.flow.instructions_in(0..self.flow.blocks.len()).map(|index| (index, &self.instructions[index]))
    }

    /// The last instruction of a basic block. A latch has none.
    pub fn terminator(&self, block: usize) -> Option<&Instruction<'a>> {
        self.instructions[self.flow.blocks[block].instructions.clone()].last()
    }

    /// The index of the only instruction that writes a source.
    pub fn sole_definition(&self, source: Source) -> Option<usize> {
        if let [definition] = self.definitions[source.register()?][..] { Some(definition) } else { None }
    }

    /// The loads that the registers' values are computed from. What is in shared memory has come from global memory.
    pub fn loads_behind(&self, registers: impl IntoIterator<Item = Register>) -> Vec<&Instruction<'a>> {
        let slice = self.backward_slice(registers, |_| true).into_iter().map(|index| &self.instructions[index]);
        let reads_data =
            |load: &Instruction<'_>| load.may_access(StateSpace::Global) || load.may_access(StateSpace::Shared);
        slice.filter(|instruction| instruction.reads_memory() && reads_data(instruction)).collect()
    }

    /// Whether addresses in these registers come from indices that each thread or block loads for itself.
    pub fn is_gather(&self, addresses: impl IntoIterator<Item = Register>) -> bool {
        let index_loads = self.loads_behind(addresses);
        let slice = self.backward_slice(index_loads.iter().flat_map(|load| load.inputs()), |_| true);
        let mut inputs = slice.into_iter().flat_map(|index| self.instructions[index].inputs());
        index_loads.iter().any(|load| load.may_access(StateSpace::Shared))
            || inputs.any(|register| register < SpecialRegister::COUNT)
    }

    /// The instructions that the registers' values are computed by, directly or not, among those that `is_followed`
    /// admits.
    pub fn backward_slice(
        &self,
        registers: impl IntoIterator<Item = Register>,
        is_followed: impl Fn(usize) -> bool,
    ) -> Vec<usize> {
        let mut pending = Vec::from_iter(registers);
        let mut seen = rustc_hash::FxHashSet::default();
        let mut slice = Vec::new();
        while let Some(register) = pending.pop() {
            for definition in self.definitions[register].iter().copied() {
                if is_followed(definition) && seen.insert(definition) {
                    slice.push(definition);
                    pending.extend(self.instructions[definition].inputs());
                }
            }
        }
        slice
    }
}
