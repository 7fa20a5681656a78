//! The expression tree. Statements and loop nests share it, and differ only in their leaves.

use super::function::{self, Function};

/// A non-zero constant factor lies between this and its reciprocal. Beyond them a term would overflow or underflow in f32.
pub(crate) const MAX_COEFFICIENT: f64 = 1e30;

/// A real-valued expression. Terms and factors may be evaluated in any order, but for divisions, which guard against
/// overflow. Those keep their brackets, and their places among the factors.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Tree<Leaf> {
    Constant(f64),
    Leaf(Leaf),
    /// It has two or more terms. A difference is a sum whose term has the factor -1.
    Sum(Vec<Self>),
    /// It has two or more factors, of which only the first may be a constant.
    Product(Vec<Self>),
    /// As a factor of a product, this is a true division by its operand.
    Reciprocal(Box<Self>),
    Call(&'static Function, Vec<Self>),
}

/// How a reduction combines its terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Reducer {
    Sum,
    Min,
    Max,
}

impl Reducer {
    /// The result of reducing no terms.
    pub fn identity(self) -> f64 {
        match self {
            Self::Sum => 0.0,
            Self::Min => f64::INFINITY,
            Self::Max => f64::NEG_INFINITY,
        }
    }

    /// The function of two arguments that combines terms, or `None` for addition.
    pub fn function(self) -> Option<&'static Function> {
        match self {
            Self::Sum => None,
            Self::Min => Some(&function::MIN),
            Self::Max => Some(&function::MAX),
        }
    }

    pub fn combine<Leaf>(self, left: Tree<Leaf>, right: Tree<Leaf>) -> Tree<Leaf> {
        match self.function() {
            Some(function) => Tree::Call(function, vec![left, right]),
            None => Tree::sum([left, right]),
        }
    }
}

impl<Leaf> Tree<Leaf> {
    /// Builds a sum with no sum among its terms. The sum of nothing is 0.
    pub fn sum(terms: impl IntoIterator<Item = Self>) -> Self {
        let flatten = |term| if let Self::Sum(inner) = term { inner } else { vec![term] };
        let mut terms = Vec::from_iter(terms.into_iter().flat_map(flatten));
        if terms.len() > 1 { Self::Sum(terms) } else { terms.pop().unwrap_or(Self::Constant(0.0)) }
    }

    /// Builds a product with its constants folded into the first factor. Only a quotient can be a product inside it.
    pub fn product(factors: impl IntoIterator<Item = Self>) -> Self {
        let mut coefficient = 1.0;
        let mut kept = Vec::new();
        for factor in factors {
            let flattened = match factor {
                Self::Product(inner) if kept.is_empty() || !inner.iter().any(Self::is_divisor) => inner,
                whole => vec![whole],
            };
            for factor in flattened {
                match factor {
                    Self::Constant(constant) => coefficient *= constant,
                    other => kept.push(other),
                }
            }
        }
        if coefficient != 1.0 || kept.is_empty() {
            kept.insert(0, Self::Constant(coefficient));
        }
        if kept.len() > 1 { Self::Product(kept) } else { kept.remove(0) }
    }

    pub fn is_divisor(&self) -> bool {
        matches!(self, Self::Reciprocal(_))
    }

    /// The terms of a sum. Any other expression is its only term.
    pub fn terms(&self) -> &[Self] {
        if let Self::Sum(terms) = self { terms } else { std::slice::from_ref(self) }
    }

    /// The factors of a product. Any other expression is its only factor.
    pub fn factors(&self) -> &[Self] {
        if let Self::Product(factors) = self { factors } else { std::slice::from_ref(self) }
    }

    /// The constant factor, which is 1 if there is none, and the other factors.
    pub fn split_coefficient(&self) -> (f64, &[Self]) {
        match self.factors() {
            [Self::Constant(coefficient), others @ ..] => (*coefficient, others),
            all => (1.0, all),
        }
    }

    pub fn children(&self) -> &[Self] {
        match self {
            Self::Constant(_) | Self::Leaf(_) => &[],
            Self::Sum(children) | Self::Product(children) | Self::Call(_, children) => children,
            Self::Reciprocal(divisor) => std::slice::from_ref(divisor),
        }
    }

    /// The leaves from left to right, with repetitions.
    pub fn leaves(&self) -> Vec<&Leaf> {
        match self {
            Self::Leaf(leaf) => vec![leaf],
            _ => self.children().iter().flat_map(Self::leaves).collect(),
        }
    }

    /// Rebuilds a node with each child replaced. It must not be a leaf.
    pub fn map_children<Other>(&self, mut replace: impl FnMut(&Self) -> Tree<Other>) -> Tree<Other> {
        match self {
            Self::Constant(constant) => Tree::Constant(*constant),
            Self::Leaf(_) => unreachable!("a leaf has no children to replace"),
            Self::Sum(terms) => Tree::sum(terms.iter().map(replace)),
            Self::Product(factors) => Tree::product(factors.iter().map(replace)),
            Self::Reciprocal(divisor) => Tree::Reciprocal(replace(divisor).into()),
            Self::Call(function, arguments) => Tree::Call(function, arguments.iter().map(replace).collect()),
        }
    }

    /// Replaces each leaf by a tree.
    pub fn substitute<Other>(&self, replace: &mut dyn FnMut(&Leaf) -> Tree<Other>) -> Tree<Other> {
        match self {
            Self::Leaf(leaf) => replace(leaf),
            _ => self.map_children(|child| child.substitute(replace)),
        }
    }

    /// The arithmetic instructions of one evaluation, where a multiplication and an addition count as one.
    pub fn operations(&self) -> usize {
        let in_children: usize = self.children().iter().map(Self::operations).sum();
        match self {
            Self::Constant(_) | Self::Leaf(_) => 0,
            Self::Sum(terms) => terms.iter().map(|term| term.operations().max(1)).sum(),
            Self::Product(factors) => in_children + factors.len() - 1,
            Self::Reciprocal(_) => in_children + function::DIVISION_OPERATIONS,
            Self::Call(function, _) => in_children + function.operations,
        }
    }
}
