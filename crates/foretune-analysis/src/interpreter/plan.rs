//! Decides what has to be interpreted: only the instructions that an address or a branch depends on. The others are
//! counted with their basic block, and never computed.

use rustc_hash::FxHashMap;

use super::extrapolation::LoopPlan;
use crate::NoEstimate;
use crate::program::{Access, AccessMode, Instruction, Kind, Operation, Program, Register, Source, SpecialRegister};
use crate::ptx::StateSpace;
use crate::ptxas::MachineCode;

/// What the interpreter does for one instruction.
pub(super) struct Step {
    pub index: usize,
    /// Whether the instruction's result, or what it stores, is needed.
    pub is_evaluated: bool,
    /// Whether the interpreter can work that out.
    pub is_computable: bool,
    /// The access to count, and the number of instructions that conflict just as this one does.
    pub counted: Option<(Access, f64)>,
    /// Whether a loop's exit depends on this comparison.
    pub decides_exit: bool,
}

pub(crate) struct Plan {
    /// The steps of each basic block.
    pub(super) steps: Vec<Vec<Step>>,
    /// For a basic block that begins a predicated region in which nothing is needed, the block after the region.
    pub(super) shortcuts: Vec<Option<usize>>,
    /// The place of each register in a warp's storage. The registers that are not needed share the first.
    pub(super) slots: Vec<usize>,
    pub(super) slot_count: usize,
    pub(super) loops: Vec<LoopPlan>,
    /// Whether a branch depends on the contents of global memory, so that the blocks may differ widely.
    pub has_data_dependent_branches: bool,
    /// Whether a branch depends on a comparison of floating-point numbers that follow from the block's place.
    pub has_floating_point_branches: bool,
}

/// The instructions and the registers that are needed, as far as they are known.
pub(super) struct Needs<'p> {
    program: &'p Program<'p>,
    pub instructions: Vec<bool>,
    pub registers: Vec<bool>,
}

impl Needs<'_> {
    /// Marks the registers, and all that they are computed from. A tensor core's sums are not followed: the compiler
    /// often takes an unrelated zero from the register that they start in, which would make them seem to be needed.
    fn require(&mut self, registers: impl IntoIterator<Item = Register>) {
        let mut pending = Vec::from_iter(registers);
        while let Some(register) = pending.pop() {
            if !std::mem::replace(&mut self.registers[register], true) {
                let is_followed = |definition: &&usize| {
                    !matches!(self.program.instructions[**definition].operation, Operation::MatrixProduct(_))
                };
                for definition in self.program.definitions[register].iter().filter(is_followed) {
                    self.instructions[*definition] = true;
                    pending.extend(self.program.instructions[*definition].inputs());
                }
            }
        }
    }

    /// Marks the stores whose values a needed load may read. Of global memory's, only atomic updates are followed.
    fn require_stores(&mut self) {
        for space in [StateSpace::Shared, StateSpace::Local] {
            let accesses = || self.program.reachable().filter(move |(_, instruction)| instruction.may_access(space));
            if accesses().any(|(index, instruction)| self.instructions[index] && instruction.reads_memory()) {
                for (index, store) in accesses().filter(|(_, instruction)| instruction.writes_memory()) {
                    self.instructions[index] = true;
                    self.require(store.inputs());
                }
            }
        }
    }
}

fn branch_predicates<'p>(
    program: &'p Program<'_>,
    blocks: impl Iterator<Item = usize> + 'p,
) -> impl Iterator<Item = Register> + 'p {
    let terminators = blocks.filter_map(|block| program.terminator(block));
    let branches = terminators.filter(|last| matches!(last.operation, Operation::Branch(_) | Operation::Exit));
    branches.filter_map(|branch| Some(branch.guard?.predicate))
}

impl Plan {
    pub fn new(program: &Program<'_>, code: &MachineCode) -> Result<Self, NoEstimate> {
        let flow = &program.flow;
        let counted = counted_accesses(program, code);
        let mut needs = Needs {
            program,
            instructions: vec![false; program.instructions.len()],
            registers: vec![false; program.register_count()],
        };
        let mut shortcuts = vec![None; flow.blocks.len()];
        code.predicated_regions.iter().for_each(|region| shortcuts[region.start] = Some(region.end));
        let kept_branches = (0..flow.blocks.len()).filter(|block| shortcuts[code.issued_with[*block]].is_none());
        needs.require(branch_predicates(program, kept_branches));
        let is_watched =
            |index: usize| counted[index].is_some() || program.instructions[index].operation == Operation::Unsupported;
        for (_, instruction) in program.reachable().filter(|(index, _)| is_watched(*index)) {
            needs.require(
                instruction.source(0).register().into_iter().chain(instruction.guard.map(|guard| guard.predicate)),
            );
        }
        loop {
            let known = needs.instructions.clone();
            needs.require_stores();
            for region in &code.predicated_regions {
                let mut inside = flow.instructions_in(region.start + 1..region.end);
                if shortcuts[region.start].is_some()
                    && inside.any(|index| needs.instructions[index] || is_watched(index))
                {
                    shortcuts[region.start] = None;
                    needs.require(branch_predicates(program, region.clone()));
                }
            }
            if needs.instructions == known {
                break;
            }
        }

        let loops =
            flow.loops.iter().map(|body| LoopPlan::new(program, body, &needs)).collect::<Result<Vec<_>, _>>()?;
        let mut decides_exit = vec![false; program.instructions.len()];
        loops.iter().flat_map(|plan| &plan.comparisons).for_each(|index| decides_exit[*index] = true);
        let step = |index| Step {
            index,
            is_evaluated: needs.instructions[index],
            is_computable: is_computable(&program.instructions[index]),
            counted: counted[index],
            decides_exit: decides_exit[index],
        };
        let steps_of = |block| {
            flow.instructions_in([block])
                .filter(|index| needs.instructions[*index] || is_watched(*index))
                .map(step)
                .collect()
        };
        let mut slot_count = 1;
        let slots = needs.registers.iter().map(|is_needed| {
            slot_count += usize::from(*is_needed);
            if *is_needed { slot_count - 1 } else { 0 }
        });
        let slots = slots.collect();
        let followed_branches = (0..flow.blocks.len()).filter(|block| shortcuts[code.issued_with[*block]].is_none());
        let predicates = Vec::from_iter(branch_predicates(program, followed_branches));
        let has_data_dependent_branches = !program.loads_behind(predicates.iter().copied()).is_empty();
        let has_floating_point_branches = program.backward_slice(predicates, |_| true).into_iter().any(|index| {
            let instruction = &program.instructions[index];
            matches!(instruction.operation, Operation::Compare(..))
                && instruction.value_type.is_float()
                && depends_on_block(program, instruction)
        });
        Ok(Self {
            steps: (0..flow.blocks.len()).map(steps_of).collect(),
            shortcuts,
            slots,
            slot_count,
            loops,
            has_data_dependent_branches,
            has_floating_point_branches,
        })
    }
}

/// Whether an instruction's inputs are computed from the block's index.
fn depends_on_block(program: &Program<'_>, instruction: &Instruction<'_>) -> bool {
    let block_indices = SpecialRegister::BlockX as Register..=SpecialRegister::BlockZ as Register;
    let slice = program.backward_slice(instruction.inputs(), |_| true);
    slice
        .into_iter()
        .flat_map(|index| program.instructions[index].inputs())
        .any(|register| block_indices.contains(&register))
}

fn is_computable(instruction: &Instruction<'_>) -> bool {
    let is_packed = [instruction.value_type, instruction.result_type()].iter().any(|found| found.kind == Kind::Packed);
    match instruction.operation {
        Operation::Load(access) | Operation::Store(access) | Operation::Atomic(access, _) => {
            !matches!(access.mode, AccessMode::Fragment(_)) && instruction.value_type.bits <= 64
        }
        Operation::Arithmetic(_) => {
            !is_packed && !["sat", "clamp", "shiftamt"].iter().any(|modifier| instruction.has_modifier(modifier))
        }
        Operation::Move | Operation::Convert { .. } | Operation::Compare(..) | Operation::Collective(_) => !is_packed,
        Operation::MatrixProduct(_) | Operation::Opaque | Operation::Unsupported => false,
        Operation::Branch(_) | Operation::Barrier | Operation::Fence | Operation::Exit => false,
    }
}

/// For each instruction, the access to count and how many times.
///
/// Adding one offset to all of a request's addresses does not change its bank conflicts. So of a basic block's shared
/// accesses from one base address, only the first is looked at.
fn counted_accesses(program: &Program<'_>, code: &MachineCode) -> Vec<Option<(Access, f64)>> {
    let mut counted = Vec::from_iter(code.accesses.iter().map(|access| access.map(|access| (access, 1.0))));
    for block in &program.flow.blocks {
        let mut firsts: FxHashMap<Source, FxHashMap<(u64, i64), usize>> = FxHashMap::default();
        for index in block.instructions.clone() {
            let instruction = &program.instructions[index];
            let is_plain = |access: &Access| {
                access.mode == AccessMode::Plain
                    && instruction.guard.is_none()
                    && !matches!(instruction.operation, Operation::Atomic(..))
            };
            if let Some(Access { space: Some(StateSpace::Shared | StateSpace::Const), bytes, offset, .. }) =
                code.accesses[index].filter(is_plain)
            {
                let first =
                    *firsts.entry(instruction.source(0)).or_default().entry((bytes, offset & 3)).or_insert(index);
                if first != index {
                    counted[index] = None;
                    counted[first].iter_mut().for_each(|(_, repeats)| *repeats += 1.0);
                }
            }
            instruction.destinations.iter().for_each(|register| _ = firsts.remove(&Source::Register(*register)));
        }
    }
    counted
}
