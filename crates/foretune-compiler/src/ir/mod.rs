//! The loop IR: structured statements over integer indices and vectors of reals.

mod expr;
mod prune;
mod unscale;
mod validate;

pub(crate) use self::expr::{Expr, Operator, Position};
pub(crate) use self::unscale::sign;
pub use self::validate::IrError;
pub(crate) use self::validate::Validated;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Bool,
    /// 64 bits, so that offsets into large operands cannot overflow.
    Index,
    /// So many lanes of the program's real type. One lane is a scalar.
    Real(usize),
    /// So many stored indices, from one wide load.
    Indices(Element, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    U8,
    U16,
    I32,
    Real,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Var(pub usize);

/// The position of a buffer among the program's arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Buffer(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ArgumentKind {
    Scalar,
    Input(Element),
    /// Of reals, and may be read too.
    Output,
    /// An integer that lasts from call to call.
    Counter,
    /// So many elements of a thread block's own memory. It is not passed.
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
    /// Writes so many of the first lanes.
    StorePart {
        buffer: Buffer,
        offset: Expr,
        vector: Var,
        count: Expr,
    },
    Prefetch {
        buffer: Buffer,
        offset: Expr,
    },
    /// Makes this thread's streaming stores visible to the others.
    Fence,
    /// Tells the compiler that this branch is seldom taken.
    Rarely,
    /// Waits for all the threads of the block, each of which must come here.
    Barrier,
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

/// How a launch's parts are given to threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Distribution {
    Serial,
    Static,
    Dynamic,
    /// Each thread takes so many consecutive parts, a power of two. Every other call takes them backwards, and so starts
    /// with what the call before left in the cache.
    Zigzag {
        is_threaded: bool,
        pieces: usize,
        calls: Buffer,
    },
    /// On a GPU: a block of so many threads for each part and each of so many tiles.
    Grid {
        threads: usize,
        tiles: usize,
        /// A thread has several loads in flight, which are worth their registers.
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

/// Launches, each of which ends before the next begins.
#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    pub arguments: Vec<Argument>,
    /// For each variable, a word to name it by, and its type.
    pub vars: Vec<(&'static str, Type)>,
    pub launches: Vec<Launch>,
    /// An [`Expr::Gather`] is the processor's instruction, and no plain loads.
    pub gathers_in_hardware: bool,
}

impl Program {
    pub fn var(&mut self, hint: &'static str, of: Type) -> Var {
        self.vars.push((hint, of));
        Var(self.vars.len() - 1)
    }

    pub fn scalar(&mut self, name: &str) -> Expr {
        Expr::Scalar(self.buffer(name, ArgumentKind::Scalar).0)
    }

    /// An argument that was declared before keeps its kind.
    pub fn buffer(&mut self, name: &str, kind: ArgumentKind) -> Buffer {
        Buffer(self.arguments.iter().position(|known| known.name == name).unwrap_or_else(|| {
            self.arguments.push(Argument { name: name.to_owned(), kind });
            self.arguments.len() - 1
        }))
    }

    /// Names an index, unless it is as plain as a name already.
    pub fn named(&mut self, block: &mut Vec<Stmt>, hint: &'static str, value: Expr) -> Expr {
        if matches!(value, Expr::Int(_) | Expr::Var(_)) {
            value
        } else {
            self.define(block, hint, Type::Index, value).into()
        }
    }

    /// Declares a variable with a first value, at the end of `block`.
    pub fn define(&mut self, block: &mut Vec<Stmt>, hint: &'static str, of: Type, value: Expr) -> Var {
        let var = self.var(hint, of);
        block.push(Stmt::Let(var, value));
        var
    }

    /// A loop over `start..end`, whose body is built from its counter.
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

impl ArgumentKind {
    pub fn element(self) -> Element {
        match self {
            Self::Input(element) | Self::Shared(element, _) => element,
            Self::Scalar | Self::Counter => Element::I32,
            Self::Output => Element::Real,
        }
    }
}

impl Stmt {
    pub fn store(buffer: Buffer, offset: Expr, value: Expr) -> Self {
        Self::Store { buffer, offset, value, streaming: false }
    }

    /// Adds the other partial sums to the first. `None` if there is only one.
    pub fn add_up(sums: &[Var]) -> Option<Self> {
        let (first, others) = sums.split_first()?;
        Some(Self::Accumulate(*first, Expr::total(others.iter().map(|&sum| sum.into()).collect())?))
    }

    pub fn when(condition: Expr, then: Vec<Self>) -> Self {
        Self::If { condition, then, otherwise: Vec::new() }
    }
}
