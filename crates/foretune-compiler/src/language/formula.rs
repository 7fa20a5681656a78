//! Arithmetic on whole numbers: a tensor's sizes, `size` lines and subscripts.

use std::collections::BTreeMap;
use std::fmt;

/// The values of the sizes that are known only when the code runs.
pub(crate) type Symbols = BTreeMap<String, usize>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Add,
    Subtract,
    Multiply,
    /// It rounds down. The dividend must not be negative and the divisor must be positive, so every language agrees.
    Divide,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Formula {
    Number(i64),
    Size(String),
    Index(String),
    /// A scalar argument of the generated code. An instance puts these and numbers in the place of sizes.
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
        }
    }
}

impl Formula {
    /// Works out what is constant. `None` where that overflows, or breaks the rule for division.
    pub fn combine(self, operation: Operation, other: Self) -> Option<Self> {
        Some(match (operation, self, other) {
            (_, Self::Number(left), Self::Number(right)) => Self::Number(operation.apply(left, right)?),
            (Operation::Divide, _, Self::Number(..=0)) => return None,
            (Operation::Multiply, Self::Number(0), _) | (Operation::Multiply, _, Self::Number(0)) => Self::Number(0),
            (Operation::Add, Self::Number(0), own)
            | (Operation::Multiply, Self::Number(1), own)
            | (Operation::Add | Operation::Subtract, own, Self::Number(0))
            | (Operation::Multiply | Operation::Divide, own, Self::Number(1)) => own,
            (_, left, right) => Self::Binary(operation, left.into(), right.into()),
        })
    }

    /// Replaces each leaf, and works out what is then constant.
    pub fn substitute(&self, leaf: &impl Fn(&Self) -> Option<Self>) -> Option<Self> {
        match self {
            Self::Binary(operation, left, right) => left.substitute(leaf)?.combine(*operation, right.substitute(leaf)?),
            _ => leaf(self),
        }
    }

    /// Itself and every part of it.
    pub fn parts(&self) -> Vec<&Self> {
        match self {
            Self::Binary(_, left, right) => [vec![self], left.parts(), right.parts()].concat(),
            _ => vec![self],
        }
    }

    pub fn sizes(&self) -> impl Iterator<Item = &String> {
        self.parts().into_iter().filter_map(|part| if let Self::Size(name) = part { Some(name) } else { None })
    }

    pub fn indices(&self) -> impl Iterator<Item = &String> {
        self.parts().into_iter().filter_map(Self::index)
    }

    /// The index, if it stands alone.
    pub fn index(&self) -> Option<&String> {
        if let Self::Index(name) = self { Some(name) } else { None }
    }

    /// Whether it moves with an index, but is not that index alone.
    pub fn is_shifted(&self) -> bool {
        self.index().is_none() && self.indices().next().is_some()
    }

    pub fn number(&self) -> Option<i64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    /// Of one that has no sizes or indices left.
    pub fn value(&self, symbols: &Symbols) -> Option<i64> {
        let leaf = |leaf: &Self| match leaf {
            Self::Symbol(name) => Some(Self::Number(*symbols.get(name)? as i64)),
            _ => Some(leaf.clone()),
        };
        self.substitute(&leaf)?.number()
    }

    /// How much a subscript grows with an index.
    pub fn step(&self, index: &str) -> Option<i64> {
        let has = |part: &Self| part.indices().any(|own| own == index);
        match self {
            _ if !has(self) => Some(0),
            Self::Binary(Operation::Multiply, left, right) => {
                let (varying, factor) = if has(left) { (left, right) } else { (right, left) };
                varying.step(index)?.checked_mul(factor.number()?)
            }
            Self::Binary(operation, left, right) => operation.apply(left.step(index)?, right.step(index)?),
            _ => Some(1),
        }
    }

    /// A subscript with every index at zero.
    pub fn offset(&self) -> Option<Self> {
        self.substitute(&|leaf| Some(if leaf.index().is_some() { Self::Number(0) } else { leaf.clone() }))
    }

    /// As C, where an index `i` is the variable `at_i`.
    pub fn in_c(&self) -> String {
        match self {
            Self::Index(name) => format!("at_{name}"),
            Self::Binary(operation, left, right) => format!("({} {operation} {})", left.in_c(), right.in_c()),
            other => other.to_string(),
        }
    }

    fn binding(&self) -> u8 {
        match self {
            Self::Binary(Operation::Add | Operation::Subtract, ..) => 0,
            Self::Binary(..) => 1,
            _ => 2,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["+", "-", "*", "/"][*self as usize])
    }
}

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Size(name) | Self::Index(name) | Self::Symbol(name) => name.fmt(f),
            Self::Binary(operation, left, right) => {
                let side = |own: &Self, least| if own.binding() < least { format!("({own})") } else { own.to_string() };
                write!(f, "{} {operation} {}", side(left, self.binding()), side(right, self.binding() + 1))
            }
        }
    }
}
