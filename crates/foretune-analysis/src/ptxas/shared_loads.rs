//! The loads from shared memory that ptxas merges into vector loads.
//!
//! It merges loads at neighbouring offsets from one register, if it can prove that the vector is aligned and that no
//! store comes between them.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::cost::Cost;
use crate::program::{Access, AccessMode, Arithmetic, Guard, Instruction, Operation, Program, Source};
use crate::ptx::StateSpace;

/// The widths of vector loads, each with the bytes of it that must be wanted. A load of three words takes the fourth too.
const VECTORS: [(i64, u64); 2] = [(16, 12), (8, 8)];

/// Widens the first load of each vector in `accesses`, and removes the others.
pub(super) fn merge(program: &Program<'_>, accesses: &mut [Option<Access>], costs: &mut [Cost]) {
    let runs = mergeable_runs(program);
    let zero_bits = known_zero_bits(program, runs.iter().map(|run| program.instructions[run[0]].source(0)));
    for run in runs {
        let base = program.instructions[run[0]].source(0);
        // A fixed address counts as an offset from zero.
        let (bias, aligned_bits) = match base {
            Source::Constant(address) => (address as i64, u64::BITS),
            Source::Register(register) => (0, zero_bits[register]),
        };
        for (width, wanted_bytes) in VECTORS.into_iter().filter(|(width, _)| width.trailing_zeros() <= aligned_bits) {
            let mut vectors: BTreeMap<i64, Vec<(usize, Access)>> = BTreeMap::new();
            for (index, access) in run.iter().filter_map(|index| Some((*index, accesses[*index]?))) {
                vectors.entry(access.offset.wrapping_add(bias) & -width).or_default().push((index, access));
            }
            for (start, loads) in vectors {
                let (first, access) = loads[0];
                if access.bytes < width as u64 && loads.iter().map(|(_, load)| load.bytes).sum::<u64>() >= wanted_bytes
                {
                    accesses[first] = Some(Access { offset: start.wrapping_sub(bias), bytes: width as u64, ..access });
                    for (index, _) in &loads[1..] {
                        accesses[*index] = None;
                        costs[*index].instructions = &[];
                    }
                }
            }
        }
    }
}

/// Groups the plain shared loads of each basic block that have one base address and one guard, with no store between.
fn mergeable_runs(program: &Program<'_>) -> Vec<Vec<usize>> {
    let mut runs: Vec<Vec<usize>> = Vec::new();
    for block in &program.flow.blocks {
        let mut open_runs: FxHashMap<(Source, Option<Guard>), usize> = FxHashMap::default();
        for index in block.instructions.clone() {
            let instruction = &program.instructions[index];
            match instruction.operation {
                Operation::Load(Access {
                    space: Some(StateSpace::Shared),
                    mode: AccessMode::Plain,
                    bytes: 4..,
                    ..
                }) => {
                    let run = *open_runs.entry((instruction.source(0), instruction.guard)).or_insert(runs.len());
                    runs.resize(runs.len().max(run + 1), Vec::new());
                    runs[run].push(index);
                }
                _ if instruction.writes_memory() && instruction.may_access(StateSpace::Shared) => open_runs.clear(),
                _ => {}
            }
            for register in &instruction.destinations {
                open_runs.remove(&(Source::Register(*register), None));
            }
        }
    }
    runs.retain(|run| run.len() > 1);
    runs
}

/// For each register that the sources are computed from, the number of its low bits that are always zero.
fn known_zero_bits(program: &Program<'_>, sources: impl Iterator<Item = Source>) -> Vec<u32> {
    let mut slice = program.backward_slice(sources.filter_map(Source::register), |_| true);
    slice.sort_unstable();
    // The analysis starts from the best case, so that an aligned pointer stays aligned around a loop.
    let mut zero_bits = Vec::from_iter(program.definitions.iter().map(|all| if all.is_empty() { 0 } else { 4 }));
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for instruction in slice.iter().map(|index| &program.instructions[*index]) {
            let bits = zero_bits_of_result(instruction, &zero_bits);
            for register in &instruction.destinations {
                has_changed |= bits < zero_bits[*register];
                zero_bits[*register] = zero_bits[*register].min(bits);
            }
        }
    }
    zero_bits
}

fn zero_bits_of_result(instruction: &Instruction<'_>, zero_bits: &[u32]) -> u32 {
    use Arithmetic::*;
    let bits = |position| match instruction.source(position) {
        Source::Constant(value) => value.trailing_zeros(),
        Source::Register(register) => zero_bits[register],
    };
    match (instruction.operation, instruction.source(1)) {
        _ if instruction.value_type.is_float() => 0,
        (Operation::Move | Operation::Convert { .. } | Operation::Arithmetic(Neg), _) => bits(0),
        (Operation::Arithmetic(Add | Sub | Or | Xor | Min | Max | Selp), _) => bits(0).min(bits(1)),
        (Operation::Arithmetic(Mul | Mad | MulWide), _) => (bits(0) + bits(1)).min(bits(2)),
        (Operation::Arithmetic(And), _) => bits(0).max(bits(1)),
        (Operation::Arithmetic(Shl), Source::Constant(shift)) => bits(0) + shift.min(64) as u32,
        (Operation::Arithmetic(Shl), _) => bits(0),
        _ => 0,
    }
}
