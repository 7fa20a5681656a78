//! The untyped tree behind counts and conditions: how it folds, evaluates and prints.

use std::fmt;
use std::sync::Arc;

use super::Values;

/// Truth values are 0 and 1, as in the constraint language.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Term {
    Constant(usize),
    Knob {
        slot: usize,
        name: Arc<str>,
    },
    /// A categorical knob has, or does not have, the value with this position and label.
    Choice {
        slot: usize,
        name: Arc<str>,
        position: usize,
        label: Arc<str>,
        is_equal: bool,
    },
    Not(Arc<Self>),
    Binary(Operator, Arc<[Self; 2]>),
    /// A condition, and the values where it does and does not hold.
    Select(Arc<[Self; 3]>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
    Max,
}

/// The levels of precedence, from the loosest to the tightest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Select,
    Or,
    And,
    Not,
    Comparison,
    Sum,
    Product,
    Power,
    Atom,
}

impl Operator {
    fn apply(self, left: usize, right: usize) -> usize {
        match self {
            Self::Or => left | right,
            Self::And => left & right,
            Self::Equal => (left == right).into(),
            Self::NotEqual => (left != right).into(),
            Self::Less => (left < right).into(),
            Self::AtMost => (left <= right).into(),
            Self::Greater => (left > right).into(),
            Self::AtLeast => (left >= right).into(),
            Self::Add => left.saturating_add(right),
            Self::Subtract => left - right,
            Self::Multiply => left.saturating_mul(right),
            Self::Divide => left / right,
            Self::Remainder => left % right,
            Self::Power => left.saturating_pow(right as u32),
            Self::Max => left.max(right),
        }
    }

    fn notation(self) -> (&'static str, Precedence) {
        match self {
            Self::Or => ("or", Precedence::Or),
            Self::And => ("and", Precedence::And),
            Self::Equal => ("==", Precedence::Comparison),
            Self::NotEqual => ("!=", Precedence::Comparison),
            Self::Less => ("<", Precedence::Comparison),
            Self::AtMost => ("<=", Precedence::Comparison),
            Self::Greater => (">", Precedence::Comparison),
            Self::AtLeast => (">=", Precedence::Comparison),
            Self::Add => ("+", Precedence::Sum),
            Self::Subtract => ("-", Precedence::Sum),
            Self::Multiply => ("*", Precedence::Product),
            Self::Divide => ("//", Precedence::Product),
            Self::Remainder => ("%", Precedence::Product),
            Self::Power => ("**", Precedence::Power),
            Self::Max => ("max", Precedence::Atom),
        }
    }
}

impl Term {
    pub fn binary(operator: Operator, left: Self, right: Self) -> Self {
        use Operator::{Add, And, Divide, Equal, Max, Multiply, Or, Remainder, Subtract};
        match (operator, left, right) {
            (_, Self::Constant(left), Self::Constant(right)) => Self::Constant(operator.apply(left, right)),
            (Or | Add, Self::Constant(0), other)
            | (Or | Add | Subtract, other, Self::Constant(0))
            | (And | Multiply, Self::Constant(1), other)
            | (And | Multiply | Divide, other, Self::Constant(1)) => other,
            (And | Multiply, Self::Constant(0), _)
            | (And | Multiply, _, Self::Constant(0))
            | (Remainder, _, Self::Constant(1)) => Self::Constant(0),
            (Or, Self::Constant(1), _) | (Or, _, Self::Constant(1)) => Self::Constant(1),
            (Equal, left, right) if left == right => Self::Constant(1),
            (And | Or | Max, left, right) if left == right => left,
            (_, left, right) => Self::Binary(operator, Arc::new([left, right])),
        }
    }

    pub fn negated(self) -> Self {
        use Operator::{And, AtLeast, AtMost, Equal, Greater, Less, NotEqual, Or};
        const OPPOSITES: [[Operator; 2]; 4] = [[Equal, NotEqual], [Less, AtLeast], [Greater, AtMost], [And, Or]];
        match self {
            Self::Constant(value) => Self::Constant(1 - value),
            Self::Choice { slot, name, position, label, is_equal } => {
                Self::Choice { slot, name, position, label, is_equal: !is_equal }
            }
            Self::Not(inner) => Arc::unwrap_or_clone(inner),
            Self::Binary(operator, operands) => {
                let pair = OPPOSITES.iter().find(|pair| pair.contains(&operator)).expect("it is a condition");
                let operands = Arc::unwrap_or_clone(operands);
                let operands = if matches!(operator, And | Or) { operands.map(Self::negated) } else { operands };
                Self::Binary(pair[usize::from(pair[0] == operator)], Arc::new(operands))
            }
            Self::Knob { .. } | Self::Select(_) => Self::Not(Arc::new(self)),
        }
    }

    pub fn value(&self, values: &Values) -> usize {
        match self {
            Self::Constant(value) => *value,
            Self::Knob { slot, .. } => values.0[*slot],
            Self::Choice { slot, position, is_equal, .. } => ((values.0[*slot] == *position) == *is_equal).into(),
            Self::Not(inner) => 1 - inner.value(values),
            Self::Binary(operator, operands) => match (operator, operands[0].value(values)) {
                (Operator::Or, 1) => 1,
                (Operator::And, 0) => 0,
                (_, left) => operator.apply(left, operands[1].value(values)),
            },
            Self::Select(parts) => parts[2 - parts[0].value(values)].value(values),
        }
    }

    fn precedence(&self) -> Precedence {
        match self {
            Self::Constant(_) | Self::Knob { .. } => Precedence::Atom,
            Self::Choice { .. } => Precedence::Comparison,
            Self::Not(_) => Precedence::Not,
            Self::Binary(operator, _) => operator.notation().1,
            Self::Select(_) => Precedence::Select,
        }
    }

    /// Whether its top level has only this associative operator, so that it needs no brackets after another.
    fn is_chain_of(&self, wanted: Operator) -> bool {
        let Self::Binary(operator, operands) = self else { return false };
        let is_associative = matches!(wanted, Operator::Or | Operator::And | Operator::Add | Operator::Multiply);
        let continues = operands[0].precedence() != self.precedence() || operands[0].is_chain_of(wanted);
        is_associative && *operator == wanted && continues
    }

    fn bracketed_if(&self, needs_brackets: bool) -> String {
        if needs_brackets { format!("({self})") } else { self.to_string() }
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(value) => write!(f, "{value}"),
            Self::Knob { name, .. } => f.write_str(name),
            Self::Choice { name, label, is_equal, .. } => {
                write!(f, "{name} {} {label:?}", if *is_equal { "==" } else { "!=" })
            }
            Self::Not(inner) => write!(f, "not {}", inner.bracketed_if(inner.precedence() < Precedence::Not)),
            Self::Binary(Operator::Max, operands) => write!(f, "max({}, {})", operands[0], operands[1]),
            Self::Binary(operator, operands) => {
                let ([left, right], (symbol, level)) = (&**operands, operator.notation());
                let associates_left = !matches!(level, Precedence::Comparison | Precedence::Power);
                let is_loose = |term: &Self, may_share_level: bool| {
                    term.precedence() < level || (term.precedence() == level && !may_share_level)
                };
                let left = left.bracketed_if(is_loose(left, associates_left));
                let right = right.bracketed_if(is_loose(right, right.is_chain_of(*operator)));
                write!(f, "{left} {symbol} {right}")
            }
            Self::Select(parts) => {
                let [condition, then, otherwise] =
                    parts.each_ref().map(|part| part.bracketed_if(part.precedence() == Precedence::Select));
                write!(f, "{then} if {condition} else {otherwise}")
            }
        }
    }
}
