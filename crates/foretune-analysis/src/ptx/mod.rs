//! The syntax of PTX, NVIDIA's virtual instruction set. Nothing here knows what an instruction means.

mod lexer;
mod parser;

use smallvec::SmallVec;
use strum::EnumString;

pub use self::parser::SyntaxError;

/// A module's variables and functions. Its names borrow from its text.
#[derive(Debug, Default)]
pub(crate) struct Module<'a> {
    pub variables: Vec<Variable<'a>>,
    pub functions: Vec<Function<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumString)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum StateSpace {
    Global,
    Shared,
    Local,
    Const,
    Param,
}

#[derive(Clone, Debug)]
pub(crate) struct Variable<'a> {
    pub name: &'a str,
    pub space: StateSpace,
    pub alignment: u64,
    /// An array of unstated length, such as dynamic shared memory, has no bytes.
    pub bytes: u64,
    /// The bytes of the initialiser, which may be shorter than the variable.
    pub initial: Vec<u8>,
}

#[derive(Debug)]
pub(crate) struct Function<'a> {
    pub name: &'a str,
    pub results: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
    /// The most threads that a block may have, from `__launch_bounds__`.
    pub max_threads: Option<u64>,
    /// A module may hold many kernels, so a body is parsed only when it is needed. A declaration has none.
    body: Option<&'a str>,
}

#[derive(Debug)]
pub(crate) enum Statement<'a> {
    Instruction(Instruction<'a>),
    Label(&'a str),
    Variable(Variable<'a>),
    /// The labels that an indexed branch chooses from.
    BranchTargets(Vec<&'a str>),
    OpenScope,
    CloseScope,
}

#[derive(Debug)]
pub(crate) struct Instruction<'a> {
    /// The predicate register that guards the instruction, and the value for which it runs.
    pub guard: Option<(&'a str, bool)>,
    /// The opcode with its modifiers, such as `ld.global.v2.f32`.
    pub opcode: &'a str,
    pub operands: SmallVec<[Operand<'a>; 4]>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operand<'a> {
    /// A register, a variable, a function or a label, with the offset that is added to it.
    Name(&'a str, i64),
    /// The complement of a predicate, as in `!p`.
    Not(&'a str),
    Integer(i64),
    Float(f64),
    /// Operands in square brackets. The first is an address.
    Address(Vec<Operand<'a>>),
    /// Operands in braces or in parentheses, or on both sides of `|`.
    List(Vec<Operand<'a>>),
}

impl<'a> Module<'a> {
    /// The definition of the named function.
    pub fn function(&self, name: &str) -> Option<&Function<'a>> {
        self.functions.iter().find(|function| function.name == name && function.body.is_some())
    }
}
