//! The tree of a program, in which every sum is explicit and every assignment is plain.
//!
//! An index is one lower-case letter, and a size is one capital.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub text: String,
    pub tensors: Vec<Tensor>,
    /// The values of the `size` lines.
    pub sizes: BTreeMap<char, usize>,
    /// The sizes that `prepare` takes, in alphabetical order. They are tuned for at the values of their `size` lines.
    pub ranged: Vec<char>,
    pub statements: Vec<Statement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Sparse,
    Dense,
    InOut,
    Temp,
    Output,
}

#[derive(Clone, Debug)]
pub struct Tensor {
    pub name: String,
    pub role: Role,
    pub shape: Vec<Expr>,
    /// The tensor is the sparse operand or is `like` it, and so has one element for each entry.
    pub has_pattern: bool,
}

#[derive(Clone, Debug)]
pub struct Statement {
    /// The position of the assigned tensor.
    pub target: usize,
    pub indices: String,
    pub value: Expr,
}

/// A value, a subscript or a size.
#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Number(f64),
    /// An index or a size.
    Name(char),
    Read {
        tensor: usize,
        subscripts: Vec<Expr>,
    },
    PatternRead {
        tensor: usize,
        indices: String,
    },
    Diagonal(char),
    Apply(Operation, Vec<Expr>),
    Reduce(Box<Reducer>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Bracket,
    Negate,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
    Compare(Comparison),
    Where,
    Min,
    Max,
    Abs,
    Sqrt,
    Exp,
    Log,
    Tanh,
    Relu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Less,
    AtMost,
    Greater,
    AtLeast,
    Equal,
    Unequal,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reducer {
    /// This is `Add`, `Min` or `Max`.
    pub operation: Operation,
    /// Every index that the reducer binds.
    pub indices: String,
    /// The indices of the pattern reads that the reducer owns, whose stored entries it visits.
    pub pattern: Option<String>,
    /// The bound indices that no entry gives, each with its extent.
    pub dense_loops: Vec<(char, Expr)>,
    /// The bound indices at which the body reads the diagonal.
    pub diagonals: Vec<char>,
    /// A factor of the body lacks a bound index or is itself a sum, so the kernel may multiply in another order.
    pub may_be_factored: bool,
    pub body: Expr,
}

impl Expr {
    /// Lists this node and all those below it, including subscripts.
    pub fn nodes(&self) -> Vec<&Self> {
        let children = match self {
            Self::Number(_) | Self::Name(_) | Self::PatternRead { .. } | Self::Diagonal(_) => &[],
            Self::Read { subscripts: children, .. } | Self::Apply(_, children) => &children[..],
            Self::Reduce(reducer) => std::slice::from_ref(&reducer.body),
        };
        [self].into_iter().chain(children.iter().flat_map(Self::nodes)).collect()
    }

    /// Returns the indices that no reducer within the expression binds. They may repeat.
    pub fn free_indices(&self) -> String {
        match self {
            Self::Name(index) | Self::Diagonal(index) if index.is_lowercase() => index.to_string(),
            Self::Number(_) | Self::Name(_) | Self::Diagonal(_) => String::new(),
            Self::PatternRead { indices, .. } => indices.clone(),
            Self::Read { subscripts: children, .. } | Self::Apply(_, children) => {
                children.iter().map(Self::free_indices).collect()
            }
            Self::Reduce(reducer) => reducer.body.free_indices().replace(|index| reducer.indices.contains(index), ""),
        }
    }
}

impl Program {
    /// Returns the sizes of the sparse operand's modes. A dense program has none.
    pub fn sparse_shape(&self) -> &[Expr] {
        self.tensors.iter().find(|tensor| tensor.role == Role::Sparse).map_or(&[], |tensor| &tensor.shape)
    }

    pub fn is_square(&self) -> bool {
        matches!(self.sparse_shape(), [rows, cols] if rows == cols)
    }

    /// Lists the tensors that `run` takes, in its order, each with its position among the declarations.
    pub fn arguments(&self) -> impl Iterator<Item = (usize, &Tensor)> {
        let with_roles = |roles: &'static [Role]| {
            self.tensors.iter().enumerate().filter(move |(_, tensor)| roles.contains(&tensor.role))
        };
        with_roles(&[Role::Dense, Role::InOut]).chain(with_roles(&[Role::Output]))
    }
}
