//! Gives a decoded instruction its operands. An instruction that does several things becomes several instructions.

use smallvec::smallvec;

use super::instruction::{Access, AccessMode, Arithmetic, Instruction, Operation, Source, SpecialRegister};
use super::layout::window_of;
use super::link::{Frame, Linker, elements, helper};
use super::opcode::Opcode;
use super::types::Type;
use crate::ptx::{Operand, StateSpace};

impl<'a> Linker<'a, '_> {
    /// Completes an instruction, after adding any that it needs first. It gives `None` for a form that is not supported.
    pub(super) fn decode(
        &mut self,
        instruction: Instruction<'a>,
        operands: &[Operand<'a>],
        frame: &Frame<'a>,
    ) -> Option<Instruction<'a>> {
        let opcode = Opcode(instruction.opcode);
        let value_type = instruction.value_type;
        match (instruction.operation, opcode.name(), operands) {
            (_, "cvta", [destination, address]) => {
                let window = window_of(opcode.space()?);
                let change = Source::Constant(if opcode.has("to") { window.wrapping_neg() } else { window });
                let mut sources = smallvec![self.source(address, value_type, frame)?];
                sources.extend((window != 0).then_some(change));
                let operation = if window == 0 { Operation::Move } else { Operation::Arithmetic(Arithmetic::Add) };
                Some(Instruction {
                    operation,
                    destinations: self.destinations(destination, frame)?,
                    sources,
                    ..instruction
                })
            }
            (_, "cp", _) if opcode.has("async") && !opcode.has("bulk") => {
                self.asynchronous_copy(instruction, operands, frame)
            }
            (_, "wmma", _) if !opcode.has("mma") => self.fragment_transfer(instruction, operands, frame),
            (Operation::Load(Access { space: Some(StateSpace::Param), .. }), _, [values, address])
            | (Operation::Store(Access { space: Some(StateSpace::Param), .. }), _, [address, values]) => {
                self.parameter_transfer(&instruction, values, address, frame)
            }
            (Operation::Load(_), _, [destination, address, ..]) => {
                let load = Instruction { destinations: self.destinations(destination, frame)?, ..instruction };
                self.with_address(load, address, frame)
            }
            (Operation::Store(_) | Operation::Atomic(..), _, [address @ Operand::Address(_), values, ..]) => {
                let store = Instruction { sources: self.sources(elements(values), value_type, frame)?, ..instruction };
                self.with_address(store, address, frame)
            }
            (Operation::Atomic(..), _, [destination, address, values @ ..]) => {
                let mut sources = self.sources(values, value_type, frame)?;
                if opcode.has("inc") || opcode.has("dec") {
                    // The operand is the value at which the counter wraps, which is taken not to be reached.
                    sources = smallvec![Source::Constant(if opcode.has("inc") { 1 } else { u64::MAX })];
                }
                let atomic =
                    Instruction { destinations: self.destinations(destination, frame)?, sources, ..instruction };
                self.with_address(atomic, address, frame)
            }
            (Operation::Barrier, _, [destination, ..]) if opcode.has("red") => {
                Some(Instruction { destinations: self.destinations(destination, frame)?, ..instruction })
            }
            (Operation::Barrier | Operation::Fence | Operation::Exit, ..) | (_, "bar" | "barrier" | "prefetch", _) => {
                Some(instruction)
            }
            (Operation::Load(_) | Operation::Store(_) | Operation::Atomic(..) | Operation::Unsupported, ..)
            | (.., []) => None,
            (.., [destination, sources @ ..]) => Some(Instruction {
                sources: self.sources(sources, value_type, frame)?,
                destinations: self.destinations(destination, frame)?,
                ..instruction
            }),
        }
    }

    /// Makes an address the first source of a memory instruction.
    fn with_address(
        &mut self,
        mut instruction: Instruction<'a>,
        address: &Operand<'a>,
        frame: &Frame<'a>,
    ) -> Option<Instruction<'a>> {
        let (Operation::Load(access) | Operation::Store(access) | Operation::Atomic(access, _)) =
            &mut instruction.operation
        else {
            return None;
        };
        let Operand::Address(inside) = address else { return None };
        let base = match inside[..] {
            [Operand::Name(name, offset)] => {
                let window = if access.space.is_none() { self.window_of_variable(name) } else { 0 };
                access.offset = offset.wrapping_add_unsigned(window);
                self.source(&Operand::Name(name, 0), Type::U64, frame)?
            }
            [Operand::Integer(address)] => Source::Constant(address as u64),
            _ => return None,
        };
        instruction.sources.insert(0, base);
        Some(instruction)
    }

    /// `ld.param` and `st.param` become copies. The kernel's own parameters are constants.
    fn parameter_transfer(
        &mut self,
        instruction: &Instruction<'a>,
        values: &Operand<'a>,
        address: &Operand<'a>,
        frame: &Frame<'a>,
    ) -> Option<Instruction<'a>> {
        let Operand::Address(inside) = address else { return None };
        let [Operand::Name(name, first_offset)] = inside[..] else { return None };
        let value_type = instruction.value_type;
        for (position, value) in elements(values).iter().enumerate() {
            let offset = first_offset.wrapping_add_unsigned(position as u64 * value_type.bytes());
            let slot = self.register(frame, name, offset.wrapping_add(1));
            let copy = if instruction.writes_memory() {
                helper(Operation::Move, [slot], [self.source(value, value_type, frame)?])
            } else {
                let shift = u32::try_from(offset).ok()?.saturating_mul(8);
                let argument = self.argument(name).map(|bits| Source::Constant(bits.unbounded_shr(shift)));
                helper(Operation::Move, self.destinations(value, frame)?, [argument.unwrap_or(Source::Register(slot))])
            };
            self.linked.instructions.push(Instruction { value_type, guard: instruction.guard, ..copy });
        }
        self.linked.instructions.pop()
    }

    /// `cp.async` becomes a load from global memory, and a store to shared memory that costs no instruction.
    fn asynchronous_copy(
        &mut self,
        instruction: Instruction<'a>,
        operands: &[Operand<'a>],
        frame: &Frame<'a>,
    ) -> Option<Instruction<'a>> {
        let opcode = Opcode(instruction.opcode);
        let [target, origin, Operand::Integer(bytes @ (4 | 8 | 16)), ..] = operands else {
            let waits_for_all = opcode.has("wait_all") || operands == [Operand::Integer(0)];
            let operation = if waits_for_all { Operation::Fence } else { Operation::Opaque };
            return (!opcode.has("mbarrier")).then_some(Instruction { operation, ..instruction });
        };
        let words = Vec::from_iter((0..bytes / 4).map(|_| self.fresh_register()));
        let access =
            |space| Access { space: Some(space), offset: 0, bytes: *bytes as u64, mode: AccessMode::Asynchronous };
        let store = Instruction {
            operation: Operation::Store(access(StateSpace::Shared)),
            value_type: Type::U32,
            sources: words.iter().copied().map(Source::Register).collect(),
            opcode: "",
            ..instruction.clone()
        };
        let operation = Operation::Load(access(StateSpace::Global));
        let load = Instruction { operation, value_type: Type::U32, destinations: words.into(), ..instruction };
        let load = self.with_address(load, origin, frame)?;
        self.linked.instructions.push(load);
        self.with_address(store, target, frame)
    }

    /// `wmma.load` and `wmma.store` become an access in which the lanes share the matrix equally, row by row.
    fn fragment_transfer(
        &mut self,
        instruction: Instruction<'a>,
        operands: &[Operand<'a>],
        frame: &Frame<'a>,
    ) -> Option<Instruction<'a>> {
        let opcode = Opcode(instruction.opcode);
        let is_load = opcode.has("load");
        let (fragment, address, stride) = match operands {
            [fragment, address, stride @ ..] if is_load => (fragment, address, stride.first()),
            [address, fragment, stride @ ..] => (fragment, address, stride.first()),
            _ => return None,
        };
        let [m, n, k] = opcode.matrix_shape()?.map(u64::from);
        let (rows, columns) = if opcode.has("a") {
            (m, k)
        } else if opcode.has("b") {
            (k, n)
        } else {
            (m, n)
        };
        let (lines, line_length) = if opcode.has("col") { (columns, rows) } else { (rows, columns) };
        let element_bytes = instruction.value_type.bytes();
        let lanes_per_line = Source::Constant((32 / lines).max(1));
        let bytes = (rows * columns * element_bytes / 32).next_power_of_two().min(32);
        let access = Access { space: opcode.space(), offset: 0, bytes, mode: AccessMode::Fragment(32) };
        let transfer = if is_load {
            Instruction {
                operation: Operation::Load(access),
                destinations: self.destinations(fragment, frame)?,
                ..instruction
            }
        } else {
            Instruction { operation: Operation::Store(access), ..instruction }
        };
        let mut transfer = self.with_address(transfer, address, frame)?;

        let stride =
            stride.map_or(Some(Source::Constant(line_length)), |stride| self.source(stride, Type::U32, frame))?;
        let stride_bytes = self.compute(Arithmetic::Mul, [stride, Source::Constant(element_bytes)]);
        let lane = Source::Register(SpecialRegister::Lane as usize);
        let line = self.compute(Arithmetic::Div, [lane, lanes_per_line]);
        let piece = self.compute(Arithmetic::Rem, [lane, lanes_per_line]);
        let line_address = self.compute(Arithmetic::Mad, [line, stride_bytes, transfer.sources[0]]);
        transfer.sources[0] = self.compute(Arithmetic::Mad, [piece, Source::Constant(bytes), line_address]);
        Some(transfer)
    }
}
