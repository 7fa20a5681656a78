//! The instructions that ptxas removes, or folds into their neighbours.

use super::cost::Cost;
use crate::program::{Arithmetic, Instruction, Kind, Operation, Program, Source, SpecialRegister};
use crate::ptx::StateSpace;

/// Lowers the costs of the instructions that do not survive as they are written.
pub(super) fn apply(program: &Program<'_>, costs: &mut [Cost]) {
    // A machine instruction takes in one other at most, so one that has taken in another is not folded in turn.
    let mut has_absorbed = vec![false; costs.len()];
    for (index, instruction) in program.reachable().filter(|(_, instruction)| !instruction.opcode.is_empty()) {
        if is_removed(program, instruction) {
            costs[index] = Cost::FREE;
            continue;
        }
        let producers = instruction.sources.iter().filter_map(|source| program.sole_definition(*source));
        for producer in producers {
            let written = &program.instructions[producer];
            let has_one_use = written.destinations.iter().all(|register| program.uses[*register].len() == 1);
            let is_foldable =
                has_one_use && !has_absorbed[producer] && program.block_of[producer] == program.block_of[index];
            if let Some(cost) = scaled_index(written, instruction)
                .or(is_foldable.then(|| fused(written, instruction, costs[index])).flatten())
            {
                costs[producer] = Cost::FREE;
                costs[index] = cost;
                has_absorbed[index] = true;
                break;
            }
        }
    }
}

fn is_removed(program: &Program<'_>, instruction: &Instruction<'_>) -> bool {
    let is_constant = |source: Source| {
        let copied = program.sole_definition(source).map(|definition| &program.instructions[definition]);
        let copied = copied.filter(|copy| copy.operation == Operation::Move).map(|copy| copy.source(0));
        copied.unwrap_or(source).register().is_none()
    };
    let result = instruction.destinations.first().copied();
    match instruction.operation {
        // A copy is coalesced, and a constant becomes an immediate unless it is one of a register's several values.
        Operation::Move => match instruction.source(0) {
            Source::Register(register) => register >= <SpecialRegister as strum::EnumCount>::COUNT,
            Source::Constant(_) => result.is_none_or(|register| program.definitions[register].len() == 1),
        },
        // A constant at a fixed address is an operand of the instruction that uses it.
        Operation::Load(access) => access.space == Some(StateSpace::Const) && is_constant(instruction.source(0)),
        Operation::Arithmetic(Arithmetic::Not) => instruction.value_type.kind == Kind::Predicate,
        // A fixed offset becomes part of the addresses that it serves.
        Operation::Arithmetic(Arithmetic::Add) if instruction.source(1).register().is_none() => {
            result.is_some_and(|sum| {
                let is_address =
                    |user: &Instruction<'_>| user.access().is_some() && user.source(0) == Source::Register(sum);
                program.definitions[sum].len() == 1
                    && program.uses[sum].iter().all(|user| is_address(&program.instructions[*user]))
            })
        }
        _ => false,
    }
}

/// The cost of adding a scaled index to a pointer, which is one `IMAD.WIDE` however many pointers share the index.
fn scaled_index(producer: &Instruction<'_>, consumer: &Instruction<'_>) -> Option<Cost> {
    let is_pointer_sum = consumer.operation == Operation::Arithmetic(Arithmetic::Add) && consumer.value_type.bits == 64;
    (is_pointer_sum && producer.operation == Operation::Arithmetic(Arithmetic::MulWide)).then_some(Cost::MULTIPLY)
}

/// The cost of one machine instruction that does the work of both, if there is such an instruction.
fn fused(producer: &Instruction<'_>, consumer: &Instruction<'_>, consumer_cost: Cost) -> Option<Cost> {
    use Arithmetic::*;
    let Operation::Arithmetic(second) = consumer.operation else { return None };
    let is_logic = matches!(second, And | Or | Xor);
    let is_sum = matches!(second, Add | Sub);
    match (producer.operation, consumer.value_type.kind) {
        // A comparison takes a further predicate.
        (Operation::Compare(_, None), Kind::Predicate) if is_logic => Some(consumer_cost),
        (Operation::Arithmetic(Mul), Kind::Float) if is_sum && !producer.has_modifier("rn") => Some(consumer_cost),
        (Operation::Arithmetic(first), Kind::Signed | Kind::Unsigned) => match first {
            Add | Sub | Neg | Shl if is_sum => Some(consumer_cost),
            Mul if is_sum && consumer.value_type.bits <= 32 => Some(Cost::MULTIPLY),
            And | Or | Xor | Not if is_logic => Some(consumer_cost),
            // Adding a truth value becomes an addition under its predicate.
            Selp if is_sum && producer.source(1) == Source::Constant(0) => Some(Cost::PREDICATED_ADD),
            _ => None,
        },
        _ => None,
    }
}
