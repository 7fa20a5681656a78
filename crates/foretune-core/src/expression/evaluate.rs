//! Python's arithmetic on 64-bit numbers, with a count of the steps left.

use std::cmp::Ordering;
use std::rc::Rc;

use super::{Cause, Function, Node, Operator};
use crate::{Real, Value};

#[derive(Clone, Debug)]
pub(super) enum Object<'a> {
    Bool(bool),
    Int(i64),
    Real(f64),
    Word(&'a str),
    List(Rc<[Object<'a>]>),
}

type Evaluated<'a> = Result<Object<'a>, Cause>;

impl<'a> Object<'a> {
    fn of(value: &'a Value) -> Self {
        match value {
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Int(number) => Self::Int(*number),
            Value::Real(real) => Self::Real(real.0),
            Value::Word(word) => Self::Word(word),
        }
    }

    pub fn to_value(&self) -> Result<Value, Cause> {
        match *self {
            Self::Bool(flag) => Ok(flag.into()),
            Self::Int(number) => Ok(Value::Int(number)),
            Self::Real(real) => Ok(Value::Real(Real(real))),
            Self::Word(word) => Ok(word.into()),
            Self::List(_) => Err(Cause::Type("a single value")),
        }
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Word(word) => !word.is_empty(),
            Self::List(elements) => !elements.is_empty(),
            number => number.real() != Ok(0.0),
        }
    }

    /// As in Python, booleans are the numbers 0 and 1.
    fn int(&self) -> Result<i64, Cause> {
        match *self {
            Self::Bool(flag) => Ok(flag.into()),
            Self::Int(number) => Ok(number),
            _ => Err(Cause::Type("a whole number")),
        }
    }

    fn real(&self) -> Result<f64, Cause> {
        if let Self::Real(real) = self {
            Ok(*real)
        } else {
            self.int().map(|n| n as f64).map_err(|_| Cause::Type("a number"))
        }
    }

    pub fn list(&self) -> Result<Rc<[Self]>, Cause> {
        if let Self::List(elements) = self { Ok(elements.clone()) } else { Err(Cause::Type("a list")) }
    }

    fn order(&self, other: &Self) -> Result<Ordering, Cause> {
        match (self, other, self.int(), other.int()) {
            (Self::Word(a), Self::Word(b), ..) => Ok(a.cmp(b)),
            (.., Ok(a), Ok(b)) => Ok(a.cmp(&b)),
            _ => self.real()?.partial_cmp(&other.real()?).ok_or(Cause::Undefined),
        }
    }
}

pub(super) struct Evaluator<'a, 'f> {
    value_of: &'f dyn Fn(usize) -> &'a Value,
    variables: Vec<Object<'a>>,
    steps_left: u32,
}

impl<'a, 'f> Evaluator<'a, 'f> {
    pub fn new(value_of: &'f dyn Fn(usize) -> &'a Value, steps: u32) -> Self {
        Self { value_of, variables: Vec::new(), steps_left: steps }
    }

    fn spend(&mut self, steps: usize) -> Result<(), Cause> {
        self.steps_left =
            u32::try_from(steps).ok().and_then(|steps| self.steps_left.checked_sub(steps)).ok_or(Cause::TooCostly)?;
        Ok(())
    }

    pub fn evaluate(&mut self, node: &'a Node) -> Evaluated<'a> {
        self.spend(1)?;
        match node {
            Node::Literal(value) => Ok(Object::of(value)),
            Node::Parameter(position) => Ok(Object::of((self.value_of)(*position))),
            Node::Variable(depth) => Ok(self.variables[*depth].clone()),
            Node::List(nodes) => {
                nodes.iter().map(|node| self.evaluate(node)).collect::<Result<_, _>>().map(Object::List)
            }
            Node::Not(inner) => Ok(Object::Bool(!self.evaluate(inner)?.is_true())),
            Node::Choice(parts) => {
                let [condition, then, otherwise] = &**parts;
                let chosen = if self.evaluate(condition)?.is_true() { then } else { otherwise };
                self.evaluate(chosen)
            }
            Node::Binary(operator, left, right) => match (operator, self.evaluate(left)?) {
                (Operator::Or, left) if left.is_true() => Ok(left),
                (Operator::And, left) if !left.is_true() => Ok(left),
                (Operator::Or | Operator::And, _) => self.evaluate(right),
                (_, left) => self.evaluate(right).and_then(|right| self.binary(*operator, &left, &right)),
            },
            Node::Comparison(first, chain) => {
                let mut left = self.evaluate(first)?;
                for (operator, right) in chain {
                    let right = self.evaluate(right)?;
                    if !self.compare(*operator, &left, &right)? {
                        return Ok(Object::Bool(false));
                    }
                    left = right;
                }
                Ok(Object::Bool(true))
            }
            Node::Comprehension { element, over, filter, flatten } => {
                let mut results = Vec::new();
                for variable in self.evaluate(over)?.list()?.iter() {
                    self.variables.push(variable.clone());
                    let passes = match filter {
                        Some(filter) => self.evaluate(filter)?.is_true(),
                        None => true,
                    };
                    if passes {
                        let result = self.evaluate(element)?;
                        if *flatten { results.extend_from_slice(&result.list()?) } else { results.push(result) }
                    }
                    self.variables.pop();
                }
                Ok(Object::List(results.into()))
            }
            Node::Call(function, nodes) => {
                let arguments = nodes.iter().map(|node| self.evaluate(node)).collect::<Result<Vec<_>, _>>()?;
                self.call(*function, &arguments)
            }
        }
    }

    fn equal(&mut self, a: &Object<'a>, b: &Object<'a>) -> Result<bool, Cause> {
        self.spend(1)?;
        let (Object::List(a), Object::List(b)) = (a, b) else { return Ok(a.order(b) == Ok(Ordering::Equal)) };
        a.iter().zip(b.iter()).try_fold(a.len() == b.len(), |same, (a, b)| Ok(same && self.equal(a, b)?))
    }

    fn compare(&mut self, operator: Operator, a: &Object<'a>, b: &Object<'a>) -> Result<bool, Cause> {
        Ok(match operator {
            Operator::Equal | Operator::NotEqual => self.equal(a, b)? == (operator == Operator::Equal),
            Operator::In | Operator::NotIn => {
                b.list()?.iter().try_fold(false, |found, own| Ok(found || self.equal(a, own)?))?
                    == (operator == Operator::In)
            }
            Operator::Less => a.order(b)?.is_lt(),
            Operator::AtMost => a.order(b)?.is_le(),
            Operator::Greater => a.order(b)?.is_gt(),
            _ => a.order(b)?.is_ge(),
        })
    }

    fn binary(&mut self, operator: Operator, left: &Object<'a>, right: &Object<'a>) -> Evaluated<'a> {
        match (operator, left, right) {
            (Operator::Add, Object::List(a), Object::List(b)) => {
                self.spend(a.len() + b.len()).map(|()| Object::List([&a[..], b].concat().into()))
            }
            (Operator::Index, list, index) => {
                let (list, index) = (list.list()?, index.int()?);
                let position = usize::try_from(if index < 0 { index + list.len() as i64 } else { index });
                position.ok().and_then(|position| list.get(position).cloned()).ok_or(Cause::Undefined)
            }
            _ => match (left.int(), right.int()) {
                (Ok(a), Ok(b)) if operator != Operator::Divide && (operator != Operator::Power || b >= 0) => {
                    whole(operator, a, b).map(Object::Int)
                }
                _ => real(operator, left.real()?, right.real()?).map(Object::Real),
            },
        }
    }

    fn call(&mut self, function: Function, arguments: &[Object<'a>]) -> Evaluated<'a> {
        let elements = if let [Object::List(elements)] = arguments { &elements[..] } else { arguments };
        self.spend(elements.len())?;
        let rounded =
            |real: f64| if real.abs() < i64::MAX as f64 { Ok(Object::Int(real as i64)) } else { Err(Cause::Overflow) };
        match (function, arguments) {
            (Function::Range, [_] | [_, _] | [_, _, _]) => {
                let numbers = arguments.iter().map(|own| own.int().map(i128::from)).collect::<Result<Vec<_>, _>>()?;
                let (start, end) = if let [end] = numbers[..] { (0, end) } else { (numbers[0], numbers[1]) };
                let step = Some(*numbers.get(2).unwrap_or(&1)).filter(|step| *step != 0).ok_or(Cause::Undefined)?;
                let count = ((end - start + step - step.signum()) / step).max(0);
                self.spend(count.try_into().unwrap_or(usize::MAX))?;
                Ok(Object::List((0..count).map(|n| Object::Int((start + n * step) as i64)).collect()))
            }
            (Function::Max | Function::Min, _) => {
                let wanted = if function == Function::Max { Ordering::Greater } else { Ordering::Less };
                let first = elements.first().ok_or(Cause::Undefined)?;
                elements
                    .iter()
                    .try_fold(first, |best, own| Ok(if own.order(best)? == wanted { own } else { best }))
                    .cloned()
            }
            (Function::Sum, [Object::List(_)]) => {
                elements.iter().try_fold(Object::Int(0), |sum, own| self.binary(Operator::Add, &sum, own))
            }
            (Function::All, [Object::List(_)]) => Ok(Object::Bool(elements.iter().all(Object::is_true))),
            (Function::Any, [Object::List(_)]) => Ok(Object::Bool(elements.iter().any(Object::is_true))),
            (Function::Len, [Object::List(_)]) => Ok(Object::Int(elements.len() as i64)),
            (Function::List, [list @ Object::List(_)]) => Ok(list.clone()),
            (Function::Abs, [Object::Real(real)]) => Ok(Object::Real(real.abs())),
            (Function::Abs, [number]) => number.int()?.checked_abs().map(Object::Int).ok_or(Cause::Overflow),
            (Function::Int | Function::Floor | Function::Ceil, [number]) if let Ok(whole) = number.int() => {
                Ok(Object::Int(whole))
            }
            (Function::Int, [number]) => rounded(number.real()?.trunc()),
            (Function::Floor, [number]) => rounded(number.real()?.floor()),
            (Function::Ceil, [number]) => rounded(number.real()?.ceil()),
            (Function::Float, [number]) => number.real().map(Object::Real),
            (Function::Log2, [number]) => {
                Some(number.real()?.log2()).filter(|log| log.is_finite()).map(Object::Real).ok_or(Cause::Undefined)
            }
            _ => Err(Cause::Type("other arguments for a function")),
        }
    }
}

/// Division rounds down, and a remainder has the divisor's sign.
fn whole(operator: Operator, a: i64, b: i64) -> Result<i64, Cause> {
    let floor = || Some(a.checked_div(b)? - i64::from(a % b != 0 && (a < 0) != (b < 0)));
    let result = match operator {
        Operator::FloorDivide | Operator::Remainder if b == 0 => return Err(Cause::Undefined),
        Operator::ShiftLeft | Operator::ShiftRight if b < 0 => return Err(Cause::Undefined),
        Operator::Add => a.checked_add(b),
        Operator::Subtract => a.checked_sub(b),
        Operator::Multiply => a.checked_mul(b),
        Operator::FloorDivide => floor(),
        Operator::Remainder => floor().and_then(|quotient| a.checked_sub(quotient.checked_mul(b)?)),
        Operator::Power => b.try_into().ok().and_then(|exponent| a.checked_pow(exponent)),
        Operator::ShiftLeft => (b < 63).then(|| a.checked_mul(1 << b)).flatten(),
        Operator::ShiftRight => Some(a >> b.min(63)),
        Operator::BitAnd => Some(a & b),
        Operator::BitOr => Some(a | b),
        _ => Some(a ^ b),
    };
    result.ok_or(Cause::Overflow)
}

fn real(operator: Operator, a: f64, b: f64) -> Result<f64, Cause> {
    let result = match operator {
        Operator::Divide | Operator::FloorDivide | Operator::Remainder if b == 0.0 => return Err(Cause::Undefined),
        Operator::Add => a + b,
        Operator::Subtract => a - b,
        Operator::Multiply => a * b,
        Operator::Divide => a / b,
        Operator::FloorDivide => (a / b).floor(),
        Operator::Remainder => a - (a / b).floor() * b,
        Operator::Power => a.powf(b),
        _ => return Err(Cause::Type("a whole number")),
    };
    if result.is_finite() { Ok(result) } else { Err(if result.is_nan() { Cause::Undefined } else { Cause::Overflow }) }
}
