//! The loop IR: structured statements over integer indices and vectors of reals.
//!
//! A *lane* here is always one element of a vector register. Lowering builds a [`Program`], and the printers take it
//! only once it is [`Validated`].

mod dead_code;
mod expr;
mod unscale;
mod validate;

use std::collections::BTreeMap;

pub(crate) use self::expr::{Expr, Operator, Position};
pub use self::validate::IrError;
pub(crate) use self::validate::Validated;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Bool,
    /// An integer. It has 64 bits on a CPU, so that offsets into large operands cannot overflow.
    Index,
    /// A vector of the program's real type, with this number of lanes. One lane is a scalar.
    Real(usize),
    /// A vector of stored indices with this number of lanes, which a GPU reads with one wide load.
    Indices(Element, usize),
}

/// The type of a buffer's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    U8,
    U16,
    I32,
    Real,
}

/// The position of a variable among the program's variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Var(pub usize);

#[derive(Clone, Copy, Debug)]
pub(crate) struct VarInfo {
    /// The stem of the variable's name in printed code.
    hint: &'static str,
    var_type: Type,
}

/// The position of a buffer among the program's arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Buffer(pub usize);

/// An array that starts somewhere in a buffer. Temporaries share one buffer, since a device can bind only a few.
#[derive(Clone, Debug)]
pub(crate) struct Array {
    pub buffer: Buffer,
    pub start: Expr,
}

impl From<Buffer> for Array {
    fn from(buffer: Buffer) -> Self {
        Self { buffer, start: Expr::Int(0) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ArgumentKind {
    Scalar,
    Input(Element),
    /// A buffer of reals that the program writes, and may also read.
    Output,
    /// An array of this length in a thread block's shared memory. The kernel declares it, so it is not passed.
    Shared(Element, usize),
}

#[derive(Clone, Debug)]
pub(crate) struct Argument {
    pub name: String,
    pub kind: ArgumentKind,
}

#[derive(Clone, Debug)]
pub(crate) enum Stmt {
    Let(Var, Expr),
    Assign(Var, Expr),
    /// Adds to a variable.
    Accumulate(Var, Expr),
    /// Writes as many consecutive elements as the value has lanes.
    Store {
        buffer: Buffer,
        offset: Expr,
        value: Expr,
        streaming: bool,
    },
    /// Writes the first `count` lanes of `vector`.
    MaskedStore {
        buffer: Buffer,
        offset: Expr,
        vector: Var,
        count: Expr,
    },
    Prefetch {
        buffer: Buffer,
        offset: Expr,
    },
    /// Orders this thread's accesses for the others: its streaming stores on a CPU, and all of them on a GPU.
    Fence,
    /// Tells the C compiler that the enclosing branch is seldom taken.
    Unlikely,
    /// Waits for all the threads of the block, each of which must reach this statement.
    Barrier,
    /// Starts a copy to shared memory, which is undefined until the thread has waited for the copy's group.
    CopyAsync(Box<AsyncCopy>),
    /// Ends a group of this thread's copies. It may be empty.
    CommitCopies,
    /// Waits until at most this number of the thread's latest groups are unfinished.
    WaitCopies(usize),
    /// The warp multiplies an 8x4 by a 4x8 matrix on tensor cores, and adds the product to the `sums`. Each thread has one
    /// element of each factor and two of the product, where PTX's `mma.m8n8k4` puts them.
    MatrixProduct {
        sums: [Var; 2],
        factors: [Expr; 2],
    },
    For {
        var: Var,
        start: Expr,
        end: Expr,
        stride: usize,
        body: Vec<Stmt>,
    },
    While {
        condition: Expr,
        body: Vec<Stmt>,
    },
    If {
        condition: Expr,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
}

/// A copy of consecutive elements from global to shared memory.
#[derive(Clone, Debug)]
pub(crate) struct AsyncCopy {
    pub target: (Buffer, Expr),
    pub source: (Buffer, Expr),
    pub lanes: usize,
    /// Where this does not hold, nothing is read, and zeros are written.
    pub condition: Option<Expr>,
}

/// How a launch's parts are assigned to threads. `Static` and `Dynamic` are OpenMP's schedules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Distribution {
    Serial,
    Static,
    Dynamic,
    /// A GPU grid of `parts` by `tiles` blocks, each of which has `threads` threads.
    Grid {
        threads: usize,
        tiles: usize,
        /// Whether a thread keeps several loads in flight, so that the compiler should spend registers on them.
        interleaves: bool,
    },
}

/// Runs `body` once for each value of `part` below `parts`, in any order.
#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub part: Var,
    pub parts: Expr,
    pub distribution: Distribution,
    pub body: Vec<Stmt>,
}

/// A sequence of launches, each of which ends before the next begins.
#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    pub arguments: Vec<Argument>,
    pub vars: Vec<VarInfo>,
    pub launches: Vec<Launch>,
    /// The buffers whose elements a GPU uses once, and so should evict from its caches first.
    pub streamed: Vec<Buffer>,
    /// The start and the length of each part of the workspace that holds counters. See [`Expr::Arrive`].
    pub counters: Vec<[Expr; 2]>,
    /// Where each array that a nest names lies, for the nest that is being lowered.
    pub arrays: BTreeMap<String, Array>,
}

impl Program {
    /// Creates a variable, which a [`Stmt::Let`], a loop or a launch must still declare.
    pub fn var(&mut self, hint: &'static str, var_type: Type) -> Var {
        self.vars.push(VarInfo { hint, var_type });
        Var(self.vars.len() - 1)
    }

    pub fn type_of(&self, var: Var) -> Type {
        self.vars[var.0].var_type
    }

    /// A variable's name in printed code. It cannot collide with an argument: only those that begin with `op_` may end
    /// in an underscore and a number, and no hint begins so.
    pub fn var_name(&self, var: Var) -> String {
        format!("{}_{}", self.vars[var.0].hint, var.0)
    }

    /// Declares a scalar argument, and returns its value.
    pub fn scalar(&mut self, name: &str) -> Expr {
        Expr::Scalar(self.buffer(name, ArgumentKind::Scalar).0)
    }

    /// Declares an argument. If one of this name exists already, it is returned and keeps its kind.
    pub fn buffer(&mut self, name: &str, kind: ArgumentKind) -> Buffer {
        Buffer(self.arguments.iter().position(|argument| argument.name == name).unwrap_or_else(|| {
            self.arguments.push(Argument { name: name.to_owned(), kind });
            self.arguments.len() - 1
        }))
    }

    /// Binds an index expression to a new variable in `block`, unless it is a constant or a variable already.
    pub fn named(&mut self, block: &mut Vec<Stmt>, hint: &'static str, value: Expr) -> Expr {
        if matches!(value, Expr::Int(_) | Expr::Var(_)) {
            value
        } else {
            self.define(block, hint, Type::Index, value).into()
        }
    }

    /// Declares a variable with an initial value, at the end of `block`.
    pub fn define(&mut self, block: &mut Vec<Stmt>, hint: &'static str, var_type: Type, value: Expr) -> Var {
        let var = self.var(hint, var_type);
        block.push(Stmt::Let(var, value));
        var
    }

    /// Builds a loop over `start..end`. `body` is given the induction variable.
    pub fn repeat(
        &mut self,
        hint: &'static str,
        [start, end]: [Expr; 2],
        stride: usize,
        body: impl FnOnce(&mut Self, Expr) -> Vec<Stmt>,
    ) -> Stmt {
        let var = self.var(hint, Type::Index);
        Stmt::For { var, start, end, stride, body: body(self, var.into()) }
    }
}

impl Element {
    pub fn bytes(self, real_bytes: usize) -> usize {
        match self {
            Self::U8 => size_of::<u8>(),
            Self::U16 => size_of::<u16>(),
            Self::I32 => size_of::<i32>(),
            Self::Real => real_bytes,
        }
    }
}

impl ArgumentKind {
    pub fn element(self) -> Element {
        match self {
            Self::Input(element) | Self::Shared(element, _) => element,
            Self::Scalar => Element::I32,
            Self::Output => Element::Real,
        }
    }
}

impl Stmt {
    pub fn store(buffer: Buffer, offset: Expr, value: Expr) -> Self {
        Self::Store { buffer, offset, value, streaming: false }
    }

    /// Builds an `if` with no `else`.
    pub fn when(condition: Expr, then: Vec<Self>) -> Self {
        Self::If { condition, then, otherwise: Vec::new() }
    }
}
