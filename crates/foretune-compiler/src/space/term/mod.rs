//! Integers and conditions that depend on knobs.
//!
//! A term prints to `foretune-core`'s constraint language, for a rule, and evaluates on a configuration, for a
//! schedule. Constants fold, so that a knob which a nest lacks leaves no trace in its rules.

#[cfg(test)]
mod tests;
mod tree;

use std::fmt;
use std::iter::{Product, Sum};
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Not, Rem, Sub};
use std::sync::Arc;

use self::tree::{Operator, Term};

/// A non-negative integer. The operators `+ - * / %` take counts and `usize`s, and division rounds down.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Count(Term);

/// A truth value. The operators are `&`, `|` and `!`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Condition(Term);

/// A configuration, with a number for each knob: a count, a flag's 0 or 1, or the position of a choice.
#[derive(Clone, Debug)]
pub(super) struct Values(pub Vec<usize>);

impl Count {
    pub const ONE: Self = Self(Term::Constant(1));

    pub(super) fn knob(slot: usize, name: &str) -> Self {
        Self(Term::Knob { slot, name: name.into() })
    }

    /// Its value, if no knob changes it.
    pub fn constant(&self) -> Option<usize> {
        if let Term::Constant(value) = self.0 { Some(value) } else { None }
    }

    pub(super) fn value(&self, values: &Values) -> usize {
        self.0.value(values)
    }

    /// Changes a knob's value. Any other count stays as it is.
    pub(super) fn set(&self, values: &mut Values, value: usize) {
        if let Term::Knob { slot, .. } = self.0 {
            values.0[slot] = value;
        }
    }

    fn with(&self, operator: Operator, other: impl Into<Self>) -> Term {
        Term::binary(operator, self.0.clone(), other.into().0)
    }

    pub fn equals(&self, other: impl Into<Self>) -> Condition {
        Condition(self.with(Operator::Equal, other))
    }

    pub fn below(&self, other: impl Into<Self>) -> Condition {
        Condition(self.with(Operator::Less, other))
    }

    pub fn at_most(&self, other: impl Into<Self>) -> Condition {
        Condition(self.with(Operator::AtMost, other))
    }

    pub fn above(&self, other: impl Into<Self>) -> Condition {
        !self.at_most(other)
    }

    pub fn at_least(&self, other: impl Into<Self>) -> Condition {
        !self.below(other)
    }

    pub fn divides(&self, multiple: impl Into<Self>) -> Condition {
        (multiple.into() % self).equals(0)
    }

    pub fn pow(&self, exponent: impl Into<Self>) -> Self {
        Self(self.with(Operator::Power, exponent))
    }

    pub fn max(&self, other: impl Into<Self>) -> Self {
        Self(self.with(Operator::Max, other))
    }

    pub fn div_ceil(&self, divisor: &Self) -> Self {
        if *divisor == Self::ONE { self.clone() } else { (self + divisor - 1) / divisor }
    }
}

impl Condition {
    pub const FALSE: Self = Self(Term::Constant(0));
    pub const TRUE: Self = Self(Term::Constant(1));

    pub(super) fn flag(slot: usize, name: &str) -> Self {
        Self(Term::Knob { slot, name: name.into() })
    }

    pub(super) fn choice(slot: usize, name: &str, position: usize, label: &str) -> Self {
        Self(Term::Choice { slot, name: name.into(), position, label: label.into(), is_equal: true })
    }

    pub fn all(conditions: impl IntoIterator<Item = Self>) -> Self {
        conditions.into_iter().fold(Self::TRUE, BitAnd::bitand)
    }

    pub fn any(conditions: impl IntoIterator<Item = Self>) -> Self {
        conditions.into_iter().fold(Self::FALSE, BitOr::bitor)
    }

    pub fn implies(&self, consequence: impl Into<Self>) -> Self {
        !self | consequence
    }

    pub fn select(&self, then: impl Into<Count>, otherwise: impl Into<Count>) -> Count {
        let (then, otherwise) = (then.into(), otherwise.into());
        match self.0 {
            Term::Constant(0) => otherwise,
            _ if *self == Self::TRUE || then == otherwise => then,
            _ => Count(Term::Select(Arc::new([self.0.clone(), then.0, otherwise.0]))),
        }
    }

    /// 1 where it holds, and otherwise 0.
    pub fn count(&self) -> Count {
        Count(self.0.clone())
    }

    pub(super) fn holds(&self, values: &Values) -> bool {
        self.0.value(values) != 0
    }
}

impl From<usize> for Count {
    fn from(value: usize) -> Self {
        Self(Term::Constant(value))
    }
}

impl From<&Self> for Count {
    fn from(count: &Self) -> Self {
        count.clone()
    }
}

impl From<bool> for Condition {
    fn from(value: bool) -> Self {
        Self(Term::Constant(value.into()))
    }
}

impl From<&Self> for Condition {
    fn from(condition: &Self) -> Self {
        condition.clone()
    }
}

/// Implements operators for a kind of term and for references to it.
macro_rules! operators {
    ($kind:ident: $($name:ident $method:ident $operator:ident),*) => {$(
        impl<Right: Into<$kind>> $name<Right> for $kind {
            type Output = $kind;

            fn $method(self, right: Right) -> $kind {
                $kind(Term::binary(Operator::$operator, self.0, right.into().0))
            }
        }

        impl<Right: Into<$kind>> $name<Right> for &$kind {
            type Output = $kind;

            fn $method(self, right: Right) -> $kind {
                self.clone().$method(right)
            }
        }
    )*};
}

operators!(Count: Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, Rem rem Remainder);
operators!(Condition: BitAnd bitand And, BitOr bitor Or);

impl Not for Condition {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0.negated())
    }
}

impl Not for &Condition {
    type Output = Condition;

    fn not(self) -> Condition {
        !self.clone()
    }
}

impl Product for Count {
    fn product<Factors: Iterator<Item = Self>>(factors: Factors) -> Self {
        factors.fold(Self::ONE, Mul::mul)
    }
}

impl Sum for Count {
    fn sum<Terms: Iterator<Item = Self>>(terms: Terms) -> Self {
        terms.fold(0.into(), Add::add)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
