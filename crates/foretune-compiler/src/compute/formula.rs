//! Integer formulas, which appear as a tensor's sizes, in `size` lines and as subscripts.

use std::collections::BTreeMap;
use std::fmt;

/// The values of the sizes that are known only at run time, by their names in C.
pub(crate) type Symbols = BTreeMap<String, usize>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Add,
    Subtract,
    Multiply,
    /// Floor division. The dividend must not be negative and the divisor must be positive, so that C and Python agree.
    Divide,
    /// The non-negative remainder, which only the top of a subscript has. A modulus under 1 counts as 1.
    Remainder,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Formula {
    Number(i64),
    Size(String),
    Index(String),
    /// A scalar argument of the generated code. An instance replaces every size with numbers and symbols.
    Symbol(String),
    Binary(Operation, Box<Self>, Box<Self>),
}

impl Operation {
    fn apply(self, left: i64, right: i64) -> Option<i64> {
        match self {
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            Self::Divide => (left >= 0 && right > 0).then(|| left / right),
            Self::Remainder => Some(left.rem_euclid(right.max(1))),
        }
    }
}

impl Formula {
    /// Applies an operation with constant folding. It returns `None` on an overflow or an invalid division.
    pub fn combine(self, operation: Operation, other: Self) -> Option<Self> {
        Some(match (operation, self, other) {
            (_, Self::Number(left), Self::Number(right)) => Self::Number(operation.apply(left, right)?),
            (Operation::Divide, _, Self::Number(..=0)) => return None,
            (Operation::Multiply, Self::Number(0), _) | (Operation::Multiply, _, Self::Number(0)) => Self::Number(0),
            (Operation::Add, Self::Number(0), operand)
            | (Operation::Multiply, Self::Number(1), operand)
            | (Operation::Add | Operation::Subtract, operand, Self::Number(0))
            | (Operation::Multiply | Operation::Divide, operand, Self::Number(1)) => operand,
            (_, left, right) => Self::Binary(operation, left.into(), right.into()),
        })
    }

    /// Replaces each leaf and folds constants. It returns `None` if `replace` or [`Self::combine`] does.
    pub fn substitute(&self, replace: &impl Fn(&Self) -> Option<Self>) -> Option<Self> {
        match self {
            Self::Binary(operation, left, right) => {
                left.substitute(replace)?.combine(*operation, right.substitute(replace)?)
            }
            leaf => replace(leaf),
        }
    }

    /// The formula itself and all its descendants, in pre-order.
    pub fn subformulas(&self) -> Vec<&Self> {
        match self {
            Self::Binary(_, left, right) => [vec![self], left.subformulas(), right.subformulas()].concat(),
            _ => vec![self],
        }
    }

    pub fn sizes(&self) -> impl Iterator<Item = &String> {
        self.subformulas().into_iter().filter_map(|part| if let Self::Size(name) = part { Some(name) } else { None })
    }

    pub fn indices(&self) -> impl Iterator<Item = &String> {
        self.subformulas().into_iter().filter_map(Self::index)
    }

    pub fn has_index(&self, index: &str) -> bool {
        self.indices().any(|name| name == index)
    }

    /// The index's name, if the formula is a lone index.
    pub fn index(&self) -> Option<&String> {
        if let Self::Index(name) = self { Some(name) } else { None }
    }

    /// Whether the formula depends on an index without being a lone index, as `i + 1` and `2 * i` do.
    pub fn is_shifted(&self) -> bool {
        self.index().is_none() && self.indices().next().is_some()
    }

    /// The affine part of a subscript, and its modulus if it wraps.
    pub fn split_modulus(&self) -> (&Self, Option<&Self>) {
        match self {
            Self::Binary(Operation::Remainder, affine, modulus) => (affine, Some(modulus)),
            affine => (affine, None),
        }
    }

    /// Gives each index the name that `rename` returns.
    pub fn renamed(&self, rename: &dyn Fn(&String) -> String) -> Self {
        match self {
            Self::Index(name) => Self::Index(rename(name)),
            Self::Binary(operation, left, right) => {
                Self::Binary(*operation, left.renamed(rename).into(), right.renamed(rename).into())
            }
            Self::Number(_) | Self::Size(_) | Self::Symbol(_) => self.clone(),
        }
    }

    pub fn number(&self) -> Option<i64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    /// Evaluates the formula. It returns `None` if a size, an index or an unknown symbol remains.
    pub fn value(&self, symbols: &Symbols) -> Option<i64> {
        let replace = |leaf: &Self| match leaf {
            Self::Symbol(name) => Some(Self::Number(*symbols.get(name)? as i64)),
            _ => Some(leaf.clone()),
        };
        self.substitute(&replace)?.number()
    }

    /// The coefficient of an index in an affine subscript. It returns `None` unless that is a constant.
    pub fn stride(&self, index: &str) -> Option<i64> {
        match self {
            _ if !self.has_index(index) => Some(0),
            Self::Binary(Operation::Multiply, left, right) => {
                let (varying, factor) = if left.has_index(index) { (left, right) } else { (right, left) };
                varying.stride(index)?.checked_mul(factor.number()?)
            }
            Self::Binary(operation, left, right) => operation.apply(left.stride(index)?, right.stride(index)?),
            _ => Some(1),
        }
    }

    /// The constant term of an affine subscript, which is its value with every index at zero.
    pub fn offset(&self) -> Option<Self> {
        self.substitute(&|leaf| Some(if leaf.index().is_some() { Self::Number(0) } else { leaf.clone() }))
    }

    /// The formula as a C expression, in which an index `i` is the variable `at_i`.
    pub fn in_c(&self) -> String {
        match self {
            Self::Index(name) => format!("at_{name}"),
            Self::Binary(operation, left, right) => format!("({} {operation} {})", left.in_c(), right.in_c()),
            other => other.to_string(),
        }
    }

    fn precedence(&self) -> u8 {
        match self {
            Self::Binary(Operation::Add | Operation::Subtract, ..) => 0,
            Self::Binary(..) => 1,
            _ => 2,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
        })
    }
}

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Size(name) | Self::Index(name) | Self::Symbol(name) => name.fmt(f),
            Self::Binary(operation, left, right) => {
                let side = |operand: &Self, min_precedence| {
                    if operand.precedence() < min_precedence { format!("({operand})") } else { operand.to_string() }
                };
                write!(f, "{} {operation} {}", side(left, self.precedence()), side(right, self.precedence() + 1))
            }
        }
    }
}
