//! Executes one instruction for a warp.

use std::array::from_fn;

use super::BlockState;
use super::arithmetic::{compare, compute, convert};
use super::collective::exchange;
use super::extrapolation::margins;
use super::lanes::{Lanes, Mask, lanes_in};
use super::memory::{Location, Memory};
use super::plan::Step;
use super::requests::Request;
use super::warp::Warp;
use crate::NoEstimate;
use crate::counts::WARP_THREADS;
use crate::program::{Access, AccessMode, Instruction, Operation, Type};
use crate::ptx::StateSpace;

impl Warp<'_> {
    pub fn execute(
        &mut self,
        step: &Step,
        mask: Mask,
        weight: f64,
        state: &mut BlockState<'_>,
    ) -> Result<(), NoEstimate> {
        let instruction = &self.kernel.program.instructions[step.index];
        let mask = self.registers.passing(instruction.guard, mask);
        if mask == 0 {
            return Ok(());
        }
        if let Some((access, repeats)) = step.counted {
            let (space, addresses) = self.addresses(instruction, &access, mask);
            let addressing_lanes =
                if let AccessMode::Fragment(lanes) = access.mode { lanes } else { WARP_THREADS as u8 };
            let mask = mask & Mask::MAX >> (Mask::BITS - u32::from(addressing_lanes));
            let request = Request {
                instruction,
                index: step.index,
                space,
                addresses: &addresses,
                mask,
                bytes: access.bytes,
                warp: self.index,
                weight: weight * repeats,
                loop_weight: self.loop_weight(),
            };
            if mask != 0 {
                state.requests.count(&request, &mut state.cache);
            }
        }
        match instruction.operation {
            Operation::Unsupported => Err(NoEstimate::Instruction(instruction.opcode.to_owned())),
            _ if !step.is_evaluated => Ok(()),
            _ if !step.is_computable => Err(NoEstimate::Value(instruction.opcode.to_owned())),
            _ => {
                self.evaluate(step, instruction, mask, &mut state.memory);
                Ok(())
            }
        }
    }

    /// The space that an access is in, and each thread's address in it.
    fn addresses(&self, instruction: &Instruction<'_>, access: &Access, mask: Mask) -> (StateSpace, Lanes) {
        let addresses = self.registers.read(instruction.source(0)).map(|base| base.wrapping_add_signed(access.offset));
        let layout = &self.kernel.program.layout;
        match access.space.unwrap_or_else(|| layout.space_of(addresses[mask.trailing_zeros() as usize])) {
            space @ (StateSpace::Shared | StateSpace::Local) => {
                (space, addresses.map(|address| address & Type::U32.mask()))
            }
            space => (space, addresses),
        }
    }

    fn evaluate(&mut self, step: &Step, instruction: &Instruction<'_>, mask: Mask, memory: &mut Memory<'_>) {
        let value_type = instruction.value_type;
        let source = |position| self.registers.read(instruction.source(position));
        let result = match instruction.operation {
            Operation::Move if instruction.destinations.len() > 1 => return self.unpack(instruction, mask),
            Operation::Move if instruction.sources.len() > 1 => {
                let part =
                    Type { bits: (usize::from(value_type.bits) / instruction.sources.len()).max(1) as u8, ..Type::U64 };
                let parts = (0..instruction.sources.len()).rev().map(source);
                parts.fold([0; WARP_THREADS], |packed: Lanes, next| {
                    from_fn(|lane| packed[lane] << part.bits | next[lane] & part.mask())
                })
            }
            Operation::Move => source(0),
            Operation::Arithmetic(arithmetic) => compute(arithmetic, value_type, source),
            Operation::Convert { target, rounding } => convert(instruction, target, rounding, &source(0)),
            Operation::Compare(comparison, joining) => {
                let [left, right, third] = [0, 1, 2].map(source);
                if step.decides_exit {
                    self.margins.insert(step.index, margins(value_type, &left, &right));
                }
                let holds = compare(comparison, value_type, &left, &right);
                // A second destination gets the opposite comparison.
                for (register, flip) in instruction.destinations.iter().zip([0, 1]) {
                    let holds = holds.map(|holds| holds ^ flip);
                    let joined = joining.map(|logic| {
                        compute(logic, Type::PREDICATE, |position| if position == 0 { holds } else { third })
                    });
                    self.registers.write(*register, &joined.unwrap_or(holds), mask);
                }
                return;
            }
            Operation::Collective(collective) => {
                let results = exchange(collective, value_type, mask, source);
                return instruction
                    .destinations
                    .iter()
                    .zip(&results)
                    .for_each(|(register, result)| self.registers.write(*register, result, mask));
            }
            Operation::Load(access) | Operation::Store(access) | Operation::Atomic(access, _) => {
                return self.transfer(instruction, &access, mask, memory);
            }
            Operation::MatrixProduct(_) | Operation::Opaque | Operation::Unsupported => return,
            Operation::Branch(_) | Operation::Barrier | Operation::Fence | Operation::Exit => return,
        };
        instruction.destinations.iter().for_each(|register| self.registers.write(*register, &result, mask));
    }

    fn unpack(&mut self, instruction: &Instruction<'_>, mask: Mask) {
        let packed = self.registers.read(instruction.source(0));
        let part_bits = usize::from(instruction.value_type.bits) / instruction.destinations.len();
        for (position, register) in instruction.destinations.iter().enumerate() {
            self.registers.write(*register, &packed.map(|value| value >> (position * part_bits)), mask);
        }
    }

    /// Moves the values of a load, a store or an atomic update.
    fn transfer(&mut self, instruction: &Instruction<'_>, access: &Access, mask: Mask, memory: &mut Memory<'_>) {
        let (space, addresses) = self.addresses(instruction, access, mask);
        let value_type = instruction.value_type;
        let length = value_type.bytes() as usize;
        let first_thread = self.index * WARP_THREADS;
        let location = |lane: usize, element: usize| Location {
            space,
            address: addresses[lane].wrapping_add((element * length) as u64),
            thread: first_thread + lane,
        };
        let mut loaded = [0; WARP_THREADS];
        match instruction.operation {
            Operation::Load(_) => {
                for (element, register) in instruction.destinations.iter().enumerate() {
                    lanes_in(mask).for_each(|lane| {
                        loaded[lane] = value_type.extend(memory.read(location(lane, element), length))
                    });
                    self.registers.write(*register, &loaded, mask);
                }
            }
            Operation::Atomic(_, arithmetic) => {
                let [operands, swapped_in] = [1, 2].map(|position| self.registers.read(instruction.source(position)));
                for lane in lanes_in(mask) {
                    let old = memory.read(location(lane, 0), length);
                    let new =
                        match arithmetic {
                            Some(arithmetic) => compute(arithmetic, value_type, |position| {
                                if position == 0 { [old; WARP_THREADS] } else { operands }
                            })[lane],
                            None if instruction.sources.len() < 3 => operands[lane],
                            None if old == operands[lane] & value_type.mask() => swapped_in[lane],
                            None => old,
                        };
                    memory.write(location(lane, 0), length, new);
                    loaded[lane] = old;
                }
                instruction.destinations.iter().for_each(|register| self.registers.write(*register, &loaded, mask));
            }
            _ => {
                for (element, source) in instruction.sources.iter().skip(1).enumerate() {
                    let values = self.registers.read(*source);
                    lanes_in(mask).for_each(|lane| memory.write(location(lane, element), length, values[lane]));
                }
            }
        }
    }
}
