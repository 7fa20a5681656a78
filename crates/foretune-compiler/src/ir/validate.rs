//! Checks a program's scopes and types, and that each node can run on its launch's kind of device.

use super::expr::MIN_GATHER_LANES;
use super::{Argument, ArgumentKind, Buffer, Distribution, Element, Expr, Operator, Program, Stmt, Type, Var};
use crate::compute::Function;

/// The lanes of the widest vector, which is f32 in AVX-512.
const MAX_LANES: usize = 16;

/// A defect in a lowered program. It is a bug in the compiler, and never caused by the input.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum IrError {
    #[error("variable {0} is used outside its scope")]
    OutOfScope(usize),
    #[error("variable {0} is declared inside its own scope")]
    Shadowed(usize),
    #[error("argument `{0}` is not of the kind that its use needs")]
    WrongArgument(String),
    #[error("the types do not fit in {0}")]
    Mismatch(String),
    #[error("{0} cannot run on this launch's kind of device")]
    WrongDevice(String),
}

/// A program that has passed the checks. The printers accept no other.
#[derive(Clone, Debug)]
pub(crate) struct Validated {
    program: Program,
    /// `used[launch][argument]` tells whether the launch refers to the argument.
    used: Vec<Vec<bool>>,
    /// The distinct functions that it calls, each with a number of lanes.
    calls: Vec<(&'static Function, usize)>,
    needs_sm_80: bool,
}

impl Validated {
    pub fn new(program: Program) -> Result<Self, IrError> {
        let (mut used, mut calls, mut needs_sm_80) = (Vec::new(), Vec::new(), false);
        for launch in &program.launches {
            let is_grid = matches!(launch.distribution, Distribution::Grid { .. });
            let device = if is_grid { Device::Gpu } else { Device::Cpu };
            let mut checker = Checker {
                program: &program,
                device,
                scope: Vec::new(),
                used: vec![false; program.arguments.len()],
                calls: &mut calls,
                needs_sm_80: &mut needs_sm_80,
            };
            checker.expect(&launch.parts, Type::Index)?;
            checker.block(Some(launch.part), &launch.body)?;
            used.push(checker.used);
        }
        Ok(Self { program, used, calls, needs_sm_80 })
    }

    /// A copy with each coefficient replaced by its sign. That changes no type, so the copy is valid too.
    pub fn unscaled(&self) -> Self {
        let mut unscaled = self.clone();
        unscaled.program.unscale();
        unscaled
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The lanes of the widest vector of reals that it keeps in a variable.
    pub fn widest_vector(&self) -> usize {
        let lanes = |var: usize| if let Type::Real(lanes) = self.program.type_of(Var(var)) { lanes } else { 1 };
        (0..self.program.vars.len()).map(lanes).max().unwrap_or(1)
    }

    /// Whether it copies asynchronously or uses tensor cores, as only CUDA's compute capability 8.0 and later can.
    pub fn needs_sm_80(&self) -> bool {
        self.needs_sm_80
    }

    pub fn calls(&self) -> &[(&'static Function, usize)] {
        &self.calls
    }

    /// The arguments that the program uses. Only these are passed to it.
    pub fn arguments(&self) -> impl Iterator<Item = &Argument> {
        let is_used = move |position: usize| self.used.iter().any(|used| used[position]);
        let used = self.program.arguments.iter().enumerate().filter(move |(position, _)| is_used(*position));
        used.map(|(_, argument)| argument).filter(|argument| !matches!(argument.kind, ArgumentKind::Shared(..)))
    }

    /// The shared arrays that a launch uses, each as its name, its element type and its length.
    pub fn shared(&self, launch: usize) -> impl Iterator<Item = (&str, Element, usize)> {
        self.program.arguments.iter().zip(&self.used[launch]).filter_map(|(argument, used)| match argument.kind {
            ArgumentKind::Shared(element, length) if *used => Some((argument.name.as_str(), element, length)),
            _ => None,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Device {
    Cpu,
    Gpu,
}

impl Device {
    /// The only kind of device that can run this statement, if not both can.
    fn for_statement(stmt: &Stmt) -> Option<Self> {
        match stmt {
            Stmt::MaskedStore { .. } | Stmt::Prefetch { .. } | Stmt::Unlikely => Some(Self::Cpu),
            Stmt::Barrier
            | Stmt::CopyAsync(_)
            | Stmt::CommitCopies
            | Stmt::WaitCopies(_)
            | Stmt::MatrixProduct { .. } => Some(Self::Gpu),
            Stmt::Let(..)
            | Stmt::Assign(..)
            | Stmt::Accumulate(..)
            | Stmt::Store { .. }
            | Stmt::For { .. }
            | Stmt::While { .. }
            | Stmt::If { .. }
            | Stmt::Fence => None,
        }
    }

    /// The only kind of device that can evaluate this node, if not both can.
    fn for_expression(expr: &Expr) -> Option<Self> {
        match expr {
            Expr::MaskedLoad { .. }
            | Expr::KeepLanes { .. }
            | Expr::Deinterleave { .. }
            | Expr::Gather { .. }
            | Expr::Permute { .. }
            | Expr::Spread { .. }
            | Expr::SumLanes(_)
            | Expr::NonFinite(_) => Some(Self::Cpu),
            Expr::Position(_)
            | Expr::Shuffle { .. }
            | Expr::ShuffleFrom { .. }
            | Expr::HoldsEntry(_)
            | Expr::Arrive { .. } => Some(Self::Gpu),
            Expr::Int(_)
            | Expr::Real(_)
            | Expr::Zero(_)
            | Expr::Var(_)
            | Expr::Scalar(_)
            | Expr::Load { .. }
            | Expr::Binary(..)
            | Expr::InWindow { .. }
            | Expr::Build(_)
            | Expr::Lane { .. }
            | Expr::Select(_)
            | Expr::Call { .. }
            | Expr::ToReal(_) => None,
        }
    }
}

/// Checks one launch, and records the arguments that it uses.
struct Checker<'a> {
    program: &'a Program,
    device: Device,
    scope: Vec<Var>,
    used: Vec<bool>,
    calls: &'a mut Vec<(&'static Function, usize)>,
    needs_sm_80: &'a mut bool,
}

impl Checker<'_> {
    fn block(&mut self, induction_var: Option<Var>, body: &[Stmt]) -> Result<(), IrError> {
        let outer_scope_length = self.scope.len();
        if let Some(var) = induction_var {
            self.declare(var)?;
        }
        body.iter().try_for_each(|stmt| self.statement(stmt))?;
        self.scope.truncate(outer_scope_length);
        Ok(())
    }

    fn declare(&mut self, var: Var) -> Result<(), IrError> {
        if self.scope.contains(&var) {
            return Err(IrError::Shadowed(var.0));
        }
        self.scope.push(var);
        Ok(())
    }

    fn require_device(&self, device: Device, node: &dyn std::fmt::Debug) -> Result<(), IrError> {
        if device == self.device { Ok(()) } else { Err(IrError::WrongDevice(format!("{node:?}"))) }
    }

    fn statement(&mut self, stmt: &Stmt) -> Result<(), IrError> {
        if let Some(device) = Device::for_statement(stmt) {
            self.require_device(device, stmt)?;
        }
        match stmt {
            Stmt::Let(var, value) => self.expect(value, self.program.type_of(*var)).and_then(|()| self.declare(*var)),
            Stmt::Assign(var, value) => self.type_of(&Expr::Var(*var)).and_then(|found| self.expect(value, found)),
            Stmt::MaskedStore { buffer, offset, vector, count } => {
                self.expect(count, Type::Index)?;
                self.statement(&Stmt::store(*buffer, offset.clone(), (*vector).into()))
            }
            Stmt::Accumulate(var, value) => {
                let sum = Expr::Binary(Operator::Add, Expr::Var(*var).into(), value.clone().into());
                self.expect(&sum, self.program.type_of(*var))
            }
            Stmt::Store { buffer, offset, value, .. } => {
                let kind =
                    self.argument(buffer.0, |kind| matches!(kind, ArgumentKind::Output | ArgumentKind::Shared(..)))?;
                self.expect(offset, Type::Index)?;
                // A printer needs the width of a stored vector, so it must be a variable, whose type it can look up.
                match (kind.element(), value, self.type_of(value)?) {
                    (Element::Real, Expr::Var(_), Type::Real(_))
                    | (Element::Real, _, Type::Real(1))
                    | (Element::I32, _, Type::Index) => Ok(()),
                    _ => Err(mismatch(value)),
                }
            }
            Stmt::Prefetch { buffer, offset } => self.load(*buffer, offset).map(|_| ()),
            Stmt::Fence | Stmt::Unlikely | Stmt::Barrier | Stmt::CommitCopies | Stmt::WaitCopies(_) => Ok(()),
            Stmt::CopyAsync(copy) => {
                *self.needs_sm_80 = true;
                self.argument(copy.target.0.0, |kind| matches!(kind, ArgumentKind::Shared(Element::Real, _)))?;
                self.expect(&copy.target.1, Type::Index)?;
                self.expect(&copy.source.0.load(copy.source.1.clone(), copy.lanes), Type::Real(copy.lanes))?;
                copy.condition.iter().try_for_each(|condition| self.expect(condition, Type::Bool))
            }
            Stmt::MatrixProduct { sums, factors } => {
                *self.needs_sm_80 = true;
                sums.map(Expr::from).iter().chain(factors).try_for_each(|scalar| self.expect(scalar, Type::Real(1)))
            }
            Stmt::For { var, start, end, body, .. } => {
                self.expect(start, Type::Index)?;
                self.expect(end, Type::Index)?;
                self.block(Some(*var), body)
            }
            Stmt::While { condition, body } => self.expect(condition, Type::Bool).and_then(|()| self.block(None, body)),
            Stmt::If { condition, then, otherwise } => {
                self.expect(condition, Type::Bool)?;
                self.block(None, then)?;
                self.block(None, otherwise)
            }
        }
    }

    fn argument(
        &mut self,
        position: usize,
        is_allowed: impl Fn(ArgumentKind) -> bool,
    ) -> Result<ArgumentKind, IrError> {
        self.used[position] = true;
        let argument = &self.program.arguments[position];
        if is_allowed(argument.kind) { Ok(argument.kind) } else { Err(IrError::WrongArgument(argument.name.clone())) }
    }

    fn load(&mut self, buffer: Buffer, offset: &Expr) -> Result<Element, IrError> {
        self.expect(offset, Type::Index)?;
        Ok(self.argument(buffer.0, |kind| kind != ArgumentKind::Scalar)?.element())
    }

    fn expect(&mut self, expr: &Expr, expected: Type) -> Result<(), IrError> {
        if self.type_of(expr)? == expected { Ok(()) } else { Err(mismatch(expr)) }
    }

    fn type_of(&mut self, expr: &Expr) -> Result<Type, IrError> {
        if let Some(device) = Device::for_expression(expr) {
            self.require_device(device, expr)?;
        }
        let found = match expr {
            Expr::Int(_) | Expr::Position(_) => Some(Type::Index),
            Expr::Shuffle { var, .. } => {
                Some(self.type_of(&Expr::Var(*var))?).filter(|found| matches!(found, Type::Real(_)))
            }
            Expr::ShuffleFrom { var, thread } => {
                self.expect(thread, Type::Index)?;
                Some(self.type_of(&Expr::Var(*var))?).filter(|found| matches!(found, Type::Real(1) | Type::Index))
            }
            Expr::Arrive { buffer, offset, .. } => {
                self.argument(buffer.0, |kind| kind == ArgumentKind::Output)?;
                self.expect(offset, Type::Index).map(|()| Some(Type::Index))?
            }
            Expr::Real(_) => Some(Type::Real(1)),
            Expr::Zero(lanes) => Some(Type::Real(*lanes)),
            Expr::Var(var) if self.scope.contains(var) => Some(self.program.type_of(*var)),
            Expr::Var(var) => return Err(IrError::OutOfScope(var.0)),
            Expr::Scalar(position) => {
                self.argument(*position, |kind| kind == ArgumentKind::Scalar).map(|_| Some(Type::Index))?
            }
            Expr::Load { buffer, offset, lanes } => match self.load(*buffer, offset)? {
                Element::Real => Some(Type::Real(*lanes)),
                _ if *lanes == 1 => Some(Type::Index),
                element => (self.device == Device::Gpu).then_some(Type::Indices(element, *lanes)),
            },
            Expr::Binary(operator, left, right) => match (operator, self.type_of(left)?, self.type_of(right)?) {
                (Operator::Less, Type::Index, Type::Index) => Some(Type::Bool),
                (Operator::And, left, right) => (left == Type::Bool && right == Type::Bool).then_some(Type::Bool),
                (_, Type::Index, Type::Index) => Some(Type::Index),
                (
                    Operator::Less
                    | Operator::Mask
                    | Operator::Xor
                    | Operator::Min
                    | Operator::Wrap
                    | Operator::Remainder,
                    ..,
                ) => None,
                (_, Type::Real(left), Type::Real(right)) => {
                    (left == right || left.min(right) == 1).then_some(Type::Real(left.max(right)))
                }
                _ => None,
            },
            Expr::InWindow { offset, .. } => self.expect(offset, Type::Index).map(|()| Some(Type::Index))?,
            Expr::Gather { buffer, start, indices, offset, lanes, .. } => {
                let elements = (self.load(*buffer, start)?, self.load(*indices, offset)?);
                matches!((elements, lanes), ((Element::Real, Element::U16 | Element::I32), MIN_GATHER_LANES..))
                    .then_some(Type::Real(*lanes))
            }
            Expr::Permute { buffer, start, span, indices, offset, lanes } => {
                let elements = (self.load(*buffer, start)?, self.load(*indices, offset)?);
                (elements == (Element::Real, Element::U8) && [*lanes, 2 * lanes].contains(span))
                    .then_some(Type::Real(*lanes))
            }
            Expr::Spread { buffer, offset, lanes, .. } => {
                (self.load(*buffer, offset)? == Element::Real && *lanes >= 8).then_some(Type::Real(*lanes))
            }
            Expr::Build(lanes) => {
                lanes.iter().try_for_each(|lane| self.expect(lane, Type::Real(1)))?;
                Some(Type::Real(lanes.len()))
            }
            Expr::Lane { vector, lane } => {
                self.expect(lane, Type::Index)?;
                match self.type_of(&Expr::Var(*vector))? {
                    Type::Real(2..) => Some(Type::Real(1)),
                    Type::Indices(..) => Some(Type::Index),
                    _ => None,
                }
            }
            Expr::SumLanes(vector) => {
                matches!(self.type_of(&Expr::Var(*vector))?, Type::Real(_)).then_some(Type::Real(1))
            }
            Expr::Select(parts) => {
                self.expect(&parts[0], Type::Bool)?;
                let found = self.type_of(&parts[1])?;
                self.expect(&parts[2], found).map(|()| Some(found))?
            }
            Expr::MaskedLoad { buffer, offset, lanes, range } => {
                range.iter().try_for_each(|bound| self.expect(bound, Type::Index))?;
                (self.load(*buffer, offset)? == Element::Real && *lanes > 1).then_some(Type::Real(*lanes))
            }
            Expr::KeepLanes { vector, count, .. } => {
                self.expect(count, Type::Index)?;
                Some(self.type_of(&Expr::Var(*vector))?).filter(|found| matches!(found, Type::Real(2..)))
            }
            Expr::Deinterleave { pair: [first, second], .. } => {
                let found = self.type_of(&Expr::Var(*first))?;
                self.expect(&Expr::Var(*second), found).map(|()| matches!(found, Type::Real(2..)).then_some(found))?
            }
            Expr::NonFinite(value) | Expr::HoldsEntry(value) => {
                self.expect(value, Type::Real(1)).map(|()| Some(Type::Bool))?
            }
            Expr::ToReal(index) => self.expect(index, Type::Index).map(|()| Some(Type::Real(1)))?,
            Expr::Call { function, lanes, arguments } => {
                arguments.iter().try_for_each(|argument| self.expect(argument, Type::Real(*lanes)))?;
                if !self.calls.contains(&(function, *lanes)) {
                    self.calls.push((function, *lanes));
                }
                (arguments.len() == function.arity).then_some(Type::Real(*lanes))
            }
        };
        let is_vector_width = |lanes: usize| lanes.is_power_of_two() && lanes <= MAX_LANES;
        found
            .filter(|found| !matches!(found, Type::Real(lanes) if !is_vector_width(*lanes)))
            .ok_or_else(|| mismatch(expr))
    }
}

fn mismatch(expr: &Expr) -> IrError {
    IrError::Mismatch(format!("{expr:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Launch;

    fn error(body: impl FnOnce(&mut Program, Buffer) -> Vec<Stmt>) -> IrError {
        let mut program = Program::default();
        let input = program.buffer("x", ArgumentKind::Input(Element::Real));
        let part = program.var("part", Type::Index);
        let body = body(&mut program, input);
        program.launches.push(Launch { part, parts: Expr::Int(1), distribution: Distribution::Serial, body });
        Validated::new(program).unwrap_err()
    }

    #[test]
    fn a_store_to_an_input_is_refused() {
        let store = |buffer| Stmt::Store { buffer, offset: Expr::Int(0), value: Expr::Zero(1), streaming: false };
        assert_eq!(error(|_, input| vec![store(input)]), IrError::WrongArgument("x".to_owned()));
    }

    #[test]
    fn a_barrier_needs_a_gpu() {
        assert_eq!(error(|_, _| vec![Stmt::Barrier]), IrError::WrongDevice("Barrier".to_owned()));
    }

    #[test]
    fn a_variable_ends_with_its_block() {
        let escaped = error(|program, _| {
            let sum = program.var("sum", Type::Real(1));
            let inner = program.repeat("n", [0.into(), 1.into()], 1, |_, _| vec![Stmt::Let(sum, Expr::Zero(1))]);
            vec![inner, Stmt::Accumulate(sum, Expr::Real(1.0))]
        });
        assert_eq!(escaped, IrError::OutOfScope(1));
    }

    #[test]
    fn vectors_of_different_widths_cannot_be_added() {
        let mixed = error(|program, _| {
            let sum = program.var("sum", Type::Real(4));
            vec![Stmt::Let(sum, Expr::Zero(4)), Stmt::Accumulate(sum, Expr::Zero(8))]
        });
        assert!(matches!(mixed, IrError::Mismatch(_)));
    }
}
