//! Turns a kernel's statements into one list of instructions. It resolves names, fills in the launch's arguments and
//! sizes, and inlines the functions that the kernel calls.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use strum::EnumCount;

use super::instruction::{Arithmetic, Guard, Instruction, Operation, Register, Source, SpecialRegister};
use super::layout::{Layout, window_of};
use super::opcode::Opcode;
use super::types::Type;
use crate::NoEstimate;
use crate::launch::Launch;
use crate::ptx::{self, Function, Module, Operand, StateSpace, Statement, Variable};

const MAX_INSTRUCTIONS: usize = 1 << 20;
/// A call deeper than this is not followed, which ends any recursion.
const MAX_CALL_DEPTH: usize = 6;
/// These special registers tell where and when a thread runs, which only the hardware knows.
const UNKNOWABLE_REGISTERS: [&str; 6] = ["%clock", "%globaltimer", "%smid", "%nsmid", "%envreg", "%cluster"];

/// A kernel's instructions, with the memory that they refer to.
pub(super) struct Linked<'a> {
    pub instructions: Vec<Instruction<'a>>,
    pub register_count: usize,
    /// The label of each instruction that has one, for messages.
    pub labels: BTreeMap<usize, &'a str>,
    pub layout: Layout<'a>,
}

pub(super) struct Linker<'a, 'm> {
    module: &'m Module<'a>,
    launch: &'m Launch<'a>,
    pub(super) linked: Linked<'a>,
    /// The registers by their frame, name and offset. A function's parameter is a register for each offset in it.
    registers: FxHashMap<(usize, &'a str, i64), Register>,
    variables: FxHashMap<&'a str, Variable<'a>>,
    /// The value of each of the kernel's parameters.
    arguments: FxHashMap<&'a str, u64>,
    operations: FxHashMap<&'a str, (Operation, Type)>,
    frame_count: usize,
}

/// One inlined call of a function, or the kernel itself.
#[derive(Default)]
pub(super) struct Frame<'a> {
    id: usize,
    depth: usize,
    /// For each parameter and result, the caller's frame and name.
    bindings: FxHashMap<&'a str, (usize, &'a str)>,
    /// The open scopes, outermost first.
    scopes: Vec<Scope<'a>>,
    branch_tables: FxHashMap<&'a str, Vec<&'a str>>,
    /// The branches that return from the function.
    returns: Vec<usize>,
}

/// Inline assembly repeats its labels, each time in a scope of its own.
#[derive(Default)]
struct Scope<'a> {
    labels: FxHashMap<&'a str, usize>,
    /// The branches whose labels have not been looked up.
    branches: Vec<(usize, &'a str)>,
}

pub(super) fn link<'a>(
    module: &Module<'a>,
    kernel: &Function<'a>,
    launch: &Launch<'a>,
) -> Result<Linked<'a>, NoEstimate> {
    if launch.arguments.len() < kernel.parameters.len() {
        return Err(NoEstimate::Arguments { parameters: kernel.parameters.len(), arguments: launch.arguments.len() });
    }
    let mut layout = Layout::default();
    let arguments = kernel.parameters.iter().map(|parameter| parameter.name).zip(layout.place_arguments(launch));
    let mut linker = Linker {
        module,
        launch,
        arguments: arguments.collect(),
        linked: Linked {
            instructions: Vec::new(),
            register_count: SpecialRegister::COUNT,
            labels: BTreeMap::new(),
            layout,
        },
        registers: FxHashMap::default(),
        variables: module.variables.iter().map(|variable| (variable.name, variable.clone())).collect(),
        operations: FxHashMap::default(),
        frame_count: 1,
    };
    linker.inline(kernel, Frame::default())?;
    linker.linked.instructions.push(Instruction { opcode: "exit", ..helper(Operation::Exit, [], []) });
    Ok(linker.linked)
}

/// An instruction that costs nothing, on 64-bit integers.
pub(super) fn helper<'a>(
    operation: Operation,
    destinations: impl IntoIterator<Item = Register>,
    sources: impl IntoIterator<Item = Source>,
) -> Instruction<'a> {
    Instruction {
        operation,
        value_type: Type::U64,
        guard: None,
        destinations: destinations.into_iter().collect(),
        sources: sources.into_iter().collect(),
        opcode: "",
    }
}

/// The operands in a list, or else the operand itself.
pub(super) fn elements<'o, 'a>(operand: &'o Operand<'a>) -> &'o [Operand<'a>] {
    if let Operand::List(elements) = operand { elements } else { std::slice::from_ref(operand) }
}

impl<'a> Linker<'a, '_> {
    fn inline(&mut self, function: &Function<'a>, mut frame: Frame<'a>) -> Result<(), NoEstimate> {
        frame.scopes.push(Scope::default());
        let mut last_label = "";
        for statement in function.statements()? {
            let position = self.linked.instructions.len();
            match statement {
                _ if position > MAX_INSTRUCTIONS || self.frame_count > MAX_INSTRUCTIONS / 256 => {
                    return Err(NoEstimate::TooLarge);
                }
                Statement::Instruction(instruction) => self.add(&instruction, &mut frame)?,
                Statement::Label(label) => {
                    last_label = label;
                    self.linked.labels.insert(position, label);
                    frame.scopes.last_mut().map(|scope| scope.labels.insert(label, position));
                }
                Statement::Variable(variable) if variable.space == StateSpace::Param => {}
                Statement::Variable(variable) => _ = self.variables.insert(variable.name, variable),
                Statement::BranchTargets(labels) => _ = frame.branch_tables.insert(last_label, labels),
                Statement::OpenScope => frame.scopes.push(Scope::default()),
                Statement::CloseScope => self.close_scope(&mut frame),
            }
        }
        while !frame.scopes.is_empty() {
            self.close_scope(&mut frame);
        }
        let end = self.linked.instructions.len();
        frame.returns.iter().for_each(|branch| self.linked.instructions[*branch].operation = Operation::Branch(end));
        Ok(())
    }

    /// Resolves the branches to the scope's labels. A branch to no label at all stays unsupported.
    fn close_scope(&mut self, frame: &mut Frame<'a>) {
        let Some(scope) = frame.scopes.pop() else { return };
        for (branch, label) in scope.branches {
            match scope.labels.get(label) {
                Some(target) => self.linked.instructions[branch].operation = Operation::Branch(*target),
                None => _ = frame.scopes.last_mut().map(|outer| outer.branches.push((branch, label))),
            }
        }
    }

    /// Adds the instructions for one statement.
    fn add(&mut self, written: &ptx::Instruction<'a>, frame: &mut Frame<'a>) -> Result<(), NoEstimate> {
        let opcode = Opcode(written.opcode);
        let (operation, value_type) =
            *self.operations.entry(written.opcode).or_insert_with(|| (opcode.operation(), opcode.value_type()));
        let guard = written.guard.map(|(name, runs_if)| Guard { predicate: self.register(frame, name, 0), runs_if });
        // A branch is unsupported until its target is known.
        let bare = Instruction { value_type, guard, opcode: written.opcode, ..helper(Operation::Unsupported, [], []) };
        match (opcode.name(), &written.operands[..]) {
            ("bra", [Operand::Name(label, _)]) => self.add_branch(bare, label, frame),
            ("brx", [index, Operand::Name(table, _)]) => self.add_indexed_branch(&bare, index, table, frame),
            ("ret", _) => {
                frame.returns.push(self.linked.instructions.len());
                self.linked.instructions.push(bare);
            }
            ("call", operands) => self.add_call(bare, operands, frame)?,
            (_, operands) => {
                let decoded = self.decode(Instruction { operation, ..bare.clone() }, operands, frame);
                self.linked.instructions.push(decoded.unwrap_or(bare));
            }
        }
        Ok(())
    }

    fn add_branch(&mut self, branch: Instruction<'a>, label: &'a str, frame: &mut Frame<'a>) {
        if let Some(scope) = frame.scopes.last_mut() {
            scope.branches.push((self.linked.instructions.len(), label))
        }
        self.linked.instructions.push(branch);
    }

    /// An indexed branch becomes a comparison and a branch for each of its targets.
    fn add_indexed_branch(&mut self, bare: &Instruction<'a>, index: &Operand<'a>, table: &str, frame: &mut Frame<'a>) {
        let index = self.source(index, Type::U32, frame).filter(|_| bare.guard.is_none());
        let labels = frame.branch_tables.get(table).cloned().unwrap_or_default();
        for (position, (label, index)) in labels.into_iter().zip(index.into_iter().cycle()).enumerate() {
            let predicate = self.fresh_register();
            let comparison =
                helper(Opcode("setp.eq.u32").operation(), [predicate], [index, Source::Constant(position as u64)]);
            self.linked.instructions.push(Instruction { value_type: Type::U32, ..comparison });
            let guard = Some(Guard { predicate, runs_if: true });
            let opcode = if position == 0 { bare.opcode } else { "" };
            self.add_branch(Instruction { guard, opcode, ..bare.clone() }, label, frame);
        }
        self.linked.instructions.push(bare.clone());
    }

    fn add_call(
        &mut self,
        bare: Instruction<'a>,
        operands: &[Operand<'a>],
        frame: &Frame<'a>,
    ) -> Result<(), NoEstimate> {
        let (results, name, arguments) = match operands {
            [Operand::List(results), Operand::Name(name, _), rest @ ..] => (&results[..], *name, rest.first()),
            [Operand::Name(name, _), rest @ ..] => (&[][..], *name, rest.first()),
            _ => (&[][..], "", None),
        };
        let module = self.module;
        let Some(callee) = module.function(name).filter(|_| frame.depth < MAX_CALL_DEPTH && bare.guard.is_none())
        else {
            // The name of a function such as `vprintf` says more than the opcode does.
            self.linked
                .instructions
                .push(Instruction { opcode: if name.starts_with('%') { bare.opcode } else { name }, ..bare });
            return Ok(());
        };
        let pairs =
            callee.results.iter().zip(results).chain(callee.parameters.iter().zip(arguments.map_or(&[][..], elements)));
        let bindings = pairs.filter_map(|(formal, actual)| match actual {
            Operand::Name(actual, _) => Some((formal.name, (frame.id, *actual))),
            _ => None,
        });
        let callee_frame =
            Frame { id: self.frame_count, depth: frame.depth + 1, bindings: bindings.collect(), ..Frame::default() };
        self.frame_count += 1;
        self.inline(callee, callee_frame)
    }

    pub(super) fn fresh_register(&mut self) -> Register {
        self.linked.register_count += 1;
        self.linked.register_count - 1
    }

    pub(super) fn register(&mut self, frame: &Frame<'a>, name: &'a str, offset: i64) -> Register {
        let (frame_id, name) = frame.bindings.get(name).copied().unwrap_or((frame.id, name));
        let count = &mut self.linked.register_count;
        *self.registers.entry((frame_id, name, offset)).or_insert_with(|| std::mem::replace(count, *count + 1))
    }

    /// Adds an instruction that costs nothing, and returns its result.
    pub(super) fn compute(&mut self, arithmetic: Arithmetic, sources: impl IntoIterator<Item = Source>) -> Source {
        let result = self.fresh_register();
        self.linked.instructions.push(helper(Operation::Arithmetic(arithmetic), [result], sources));
        Source::Register(result)
    }

    /// The value of the kernel's parameter of this name.
    pub(super) fn argument(&self, name: &str) -> Option<u64> {
        self.arguments.get(name).copied()
    }

    /// The amount that makes the address of the named variable generic.
    pub(super) fn window_of_variable(&self, name: &str) -> u64 {
        self.variables.get(name).map_or(0, |variable| window_of(variable.space))
    }

    /// The value of a special register that is the same throughout the launch.
    fn launch_constant(&self, name: &str) -> Option<u32> {
        let axis = || ["x", "y", "z"].iter().position(|axis| name.ends_with(axis));
        match name {
            "WARP_SZ" => Some(32),
            "%dynamic_smem_size" => Some(self.launch.dynamic_shared_bytes),
            _ if name.starts_with("%ntid.") => Some(self.launch.block[axis()?]),
            _ if name.starts_with("%nctaid.") => Some(self.launch.grid[axis()?]),
            _ => None,
        }
    }

    pub(super) fn source(&mut self, operand: &Operand<'a>, value_type: Type, frame: &Frame<'a>) -> Option<Source> {
        Some(match *operand {
            Operand::Integer(integer) => Source::Constant(integer as u64),
            Operand::Float(number) => Source::Constant(value_type.float_bits(number)),
            Operand::Not(name) => {
                let predicate = Source::Register(self.register(frame, name, 0));
                self.compute(Arithmetic::Xor, [predicate, Source::Constant(1)])
            }
            Operand::Name(name, offset) => self.named_source(name, offset, frame)?,
            Operand::Address(_) | Operand::List(_) => return None,
        })
    }

    fn named_source(&mut self, name: &'a str, offset: i64, frame: &Frame<'a>) -> Option<Source> {
        if let Some(register) = self.registers.get(&(frame.id, name, 0)) {
            return (offset == 0).then_some(Source::Register(*register));
        }
        if let Some(variable) = self.variables.get(name) {
            return Some(Source::Constant(
                self.linked.layout.address_of(variable, self.launch).wrapping_add_signed(offset),
            ));
        }
        if let Some(value) = self.launch_constant(name) {
            return Some(Source::Constant(value.into()));
        }
        if UNKNOWABLE_REGISTERS.iter().any(|prefix| name.starts_with(prefix)) {
            let unknown = self.fresh_register();
            self.linked.instructions.push(Instruction { opcode: name, ..helper(Operation::Opaque, [unknown], []) });
            return Some(Source::Register(unknown));
        }
        // The address of a parameter cannot be taken, since parameters are not in memory here.
        if offset != 0 || self.arguments.contains_key(name) || frame.bindings.contains_key(name) {
            return None;
        }
        let special = name.parse::<SpecialRegister>().map(|special| special as Register);
        Some(Source::Register(special.unwrap_or_else(|_| self.register(frame, name, 0))))
    }

    /// The sources that the operands name, with lists flattened.
    pub(super) fn sources(
        &mut self,
        operands: &[Operand<'a>],
        value_type: Type,
        frame: &Frame<'a>,
    ) -> Option<SmallVec<[Source; 3]>> {
        operands.iter().flat_map(elements).map(|operand| self.source(operand, value_type, frame)).collect()
    }

    pub(super) fn destinations(&mut self, operand: &Operand<'a>, frame: &Frame<'a>) -> Option<SmallVec<[Register; 2]>> {
        let destination = |operand: &Operand<'a>| match operand {
            Operand::Name(name, 0) => Some(self.register(frame, name, 0)),
            Operand::List(_) | Operand::Name(..) | Operand::Not(_) => None,
            Operand::Integer(_) | Operand::Float(_) | Operand::Address(_) => None,
        };
        elements(operand).iter().map(destination).collect()
    }
}
