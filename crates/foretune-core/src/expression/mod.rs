//! Expressions as Python writes them, for constraints, lists of values and sizes. No Python is run, and every
//! evaluation has a bound on its work.

mod evaluate;
mod in_c;
mod parse;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use self::evaluate::{Evaluator, Object};
pub use self::in_c::Binding;
use crate::{Parameter, Value};

/// Steps for an expression that is evaluated once, and for a constraint, which is evaluated at every point.
const ONCE: u32 = 1_000_000;
const EVERY_POINT: u32 = 2000;

#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
#[error("in `{text}`{}: {cause}", .position.map_or(String::new(), |position| format!(", at character {position}")))]
pub struct ExpressionError {
    pub text: String,
    pub position: Option<usize>,
    pub cause: Cause,
}

#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
pub enum Cause {
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("`{name}` is not known{}", .nearest.as_ref().map_or(String::new(), |name| format!("; did you mean `{name}`?")))]
    UnknownName { name: String, nearest: Option<String> },
    #[error("it is nested too deeply")]
    TooDeep,
    #[error("it would take too long to evaluate")]
    TooCostly,
    #[error("a number is too large for 64 bits")]
    Overflow,
    #[error("it divides by zero, or takes an element or a logarithm that does not exist")]
    Undefined,
    #[error("it needs {0} where it has something else")]
    Type(&'static str),
    #[error("a size that is a range may stand only in arithmetic, comparisons, min, max and rounding")]
    NotInC,
}

/// A name whose value is the same at every point.
#[derive(Clone, Debug, PartialEq)]
pub enum Constant {
    One(Value),
    List(Vec<Value>),
}

pub type Constants = BTreeMap<String, Constant>;

/// A parsed expression, whose names are bound to constants and to the positions of parameters.
#[derive(Clone, Debug)]
pub struct Expression {
    text: String,
    root: Node,
    parameters: Vec<usize>,
}

#[derive(Clone, Debug)]
enum Node {
    Literal(Value),
    Parameter(usize),
    /// The variable of the comprehension at this depth.
    Variable(usize),
    List(Vec<Node>),
    /// For each element of `over` that passes the filter, all that `element` gives: one value, or a further clause's.
    Comprehension {
        element: Box<Node>,
        over: Box<Node>,
        filter: Option<Box<Node>>,
        flatten: bool,
    },
    Not(Box<Node>),
    Binary(Operator, Box<Node>, Box<Node>),
    /// `a < b <= c`.
    Comparison(Box<Node>, Vec<(Operator, Node)>),
    /// `then if condition else otherwise`, with the condition first.
    Choice(Box<[Node; 3]>),
    Call(Function, Vec<Node>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
    In,
    NotIn,
    BitOr,
    BitXor,
    BitAnd,
    ShiftLeft,
    ShiftRight,
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Power,
    Index,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
enum Function {
    Abs,
    All,
    Any,
    Ceil,
    Float,
    Floor,
    Int,
    Len,
    List,
    Log2,
    Max,
    Min,
    Range,
    Sum,
}

impl Node {
    fn children(&self) -> Vec<&Self> {
        match self {
            Self::Literal(_) | Self::Parameter(_) | Self::Variable(_) => Vec::new(),
            Self::List(nodes) | Self::Call(_, nodes) => nodes.iter().collect(),
            Self::Comprehension { element, over, filter, .. } => {
                [element, over].into_iter().chain(filter).map(|own| &**own).collect()
            }
            Self::Not(inner) => vec![inner],
            Self::Binary(_, left, right) => vec![left, right],
            Self::Comparison(first, chain) => [&**first].into_iter().chain(chain.iter().map(|(_, own)| own)).collect(),
            Self::Choice(parts) => parts.iter().collect(),
        }
    }

    /// Whether it can only be true or false.
    fn is_condition(&self) -> bool {
        match self {
            Self::Binary(Operator::And | Operator::Or, left, right) => left.is_condition() && right.is_condition(),
            other => matches!(other, Self::Not(_) | Self::Comparison(..)),
        }
    }

    /// The left side minus the right, for each comparison that it joins with `and`, `or` and `not`.
    fn differences(&self) -> Vec<Self> {
        let children = self.children();
        let difference =
            |sides: &[&Self]| Self::Binary(Operator::Subtract, sides[0].clone().into(), sides[1].clone().into());
        match self {
            Self::Comparison(..) => children.windows(2).map(difference).collect(),
            Self::Not(_) | Self::Binary(Operator::And | Operator::Or, ..) => {
                children.into_iter().flat_map(Self::differences).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl Expression {
    pub fn parse(text: &str, parameters: &[Parameter], constants: &Constants) -> Result<Self, ExpressionError> {
        let (root, used) = parse::parse(text, parameters, constants).map_err(|(offset, cause)| ExpressionError {
            text: shortened(text),
            position: Some(text[..offset].chars().count() + 1),
            cause,
        })?;
        Ok(Self { text: text.to_owned(), root, parameters: used })
    }

    /// The positions of the parameters that it depends on, in order.
    pub fn parameters(&self) -> &[usize] {
        &self.parameters
    }

    /// An expression that is undefined at a point, such as by a division by zero, does not hold there.
    pub fn holds<'a>(&'a self, value_of: &dyn Fn(usize) -> &'a Value) -> bool {
        Evaluator::new(value_of, EVERY_POINT).evaluate(&self.root).is_ok_and(|result| result.is_true())
    }

    /// For each of its comparisons, the left side minus the right. Its truth changes only where one of these changes sign.
    pub fn differences(&self) -> Vec<Self> {
        self.root.differences().into_iter().map(|root| Self { root, ..self.clone() }).collect()
    }

    /// Finds the mistakes that would keep a constraint from holding anywhere.
    pub(crate) fn check<'a>(&'a self, value_of: &dyn Fn(usize) -> &'a Value) -> Result<(), ExpressionError> {
        match Evaluator::new(value_of, EVERY_POINT).evaluate(&self.root) {
            Ok(_) | Err(Cause::Undefined) => Ok(()),
            Err(cause) => Err(self.error(cause)),
        }
    }

    pub fn value<'a>(&'a self, value_of: &dyn Fn(usize) -> &'a Value) -> Result<Value, ExpressionError> {
        let result = Evaluator::new(value_of, ONCE).evaluate(&self.root);
        result.and_then(|result| result.to_value()).map_err(|cause| self.error(cause))
    }

    /// A whole number from zero up. True division may give it, as in `N / 4`.
    pub fn size<'a>(&'a self, value_of: &dyn Fn(usize) -> &'a Value) -> Result<u64, ExpressionError> {
        let size = match self.value(value_of)? {
            Value::Int(number) => u64::try_from(number).ok(),
            Value::Real(real) => (real.0 >= 0.0 && real.0.fract() == 0.0).then_some(real.0 as u64),
            _ => None,
        };
        size.ok_or_else(|| self.error(Cause::Type("a whole number from zero up")))
    }

    /// Evaluates a list that depends on no parameter.
    pub fn list(text: &str, constants: &Constants) -> Result<Vec<Value>, ExpressionError> {
        let expression = Self::parse(text, &[], constants)?;
        let values = Evaluator::new(&no_parameter, ONCE).evaluate(&expression.root).and_then(|result| match result {
            Object::List(elements) => elements.iter().map(Object::to_value).collect(),
            _ => Err(Cause::Type("a list")),
        });
        values.map_err(|cause| expression.error(cause))
    }

    /// Evaluates a size that depends on no parameter, such as `(rows + 127) // 128`.
    pub fn constant_size(text: &str, constants: &Constants) -> Result<u64, ExpressionError> {
        Self::parse(text, &[], constants)?.size(&no_parameter)
    }

    fn error(&self, cause: Cause) -> ExpressionError {
        ExpressionError { text: shortened(&self.text), position: None, cause }
    }
}

fn no_parameter<'a>(_: usize) -> &'a Value {
    unreachable!("the expression was parsed with no parameters")
}

fn shortened(text: &str) -> String {
    const LONGEST: usize = 200;
    if text.chars().count() > LONGEST {
        text.chars().take(LONGEST).chain("...".chars()).collect()
    } else {
        text.to_owned()
    }
}
