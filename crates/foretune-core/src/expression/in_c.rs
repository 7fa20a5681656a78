//! An expression as C, for the parameters that are known only when that runs. All its numbers are doubles.

use super::evaluate::{Evaluator, Object};
use super::{Cause, Expression, ExpressionError, Function, Node, ONCE, Operator};
use crate::Value;

/// What a parameter stands for.
#[derive(Clone, Debug)]
pub enum Binding {
    Known(Value),
    /// The name of a `double`.
    Variable(String),
}

impl Expression {
    /// What [`Self::in_c`] calls. It is valid C++ too, and needs `stdint.h`.
    pub const C_SUPPORT: &str = "/* Python's arithmetic. A division by zero sets `undefined`. */
#define FT_HELPER static inline __attribute__((unused))
FT_HELPER int64_t ft_whole(double a) { return a > 9e18 ? INT64_MAX : a < -9e18 ? INT64_MIN : (int64_t)a; }
FT_HELPER double ft_floor(double a) { return (double)ft_whole(a) - (a < (double)ft_whole(a)); }
FT_HELPER double ft_divide(double a, double b, int *undefined) { return b == 0 ? *undefined = 1 : a / b; }
FT_HELPER double ft_remainder(double a, double b, int *undefined) { return a - b * ft_floor(ft_divide(a, b, undefined)); }
FT_HELPER double ft_power(double a, int n) { return n ? a * ft_power(a, n - 1) : 1; }
FT_HELPER double ft_least(double a, double b) { return b < a ? b : a; }
FT_HELPER double ft_most(double a, double b) { return b > a ? b : a; }
FT_HELPER double ft_absolute(double a) { return a < 0 ? -a : a; }
";

    /// There is a binding for each parameter. The text needs an `int undefined` in its scope.
    pub fn in_c(&self, bindings: &[Binding]) -> Result<String, ExpressionError> {
        Translator { bindings }.translate(&self.root).map_err(|cause| self.error(cause))
    }
}

struct Translator<'a> {
    bindings: &'a [Binding],
}

/// The largest exponent or shift that is written out.
const MOST_POWER: i64 = 62;
/// In bytes. `or`, `in` and chained comparisons repeat an operand, so nesting them makes the text grow exponentially.
const LONGEST_TEXT: usize = 1 << 18;

fn number(value: &Value) -> Result<String, Cause> {
    let number = if let Value::Bool(flag) = value { Some(f64::from(*flag)) } else { value.number() };
    let number = number.ok_or(Cause::Type("a number"))?;
    Ok(if number < 0.0 { format!("({number:?})") } else { format!("{number:?}") })
}

impl Translator<'_> {
    fn varies(&self, node: &Node) -> bool {
        matches!(node, Node::Parameter(at) if matches!(self.bindings[*at], Binding::Variable(_)))
            || node.children().into_iter().any(|child| self.varies(child))
    }

    /// Of a node that does not vary.
    fn known<T>(&self, node: &Node, read: impl FnOnce(Object<'_>) -> Result<T, Cause>) -> Result<T, Cause> {
        let value_of = |at: usize| match &self.bindings[at] {
            Binding::Known(value) => value,
            Binding::Variable(name) => unreachable!("{name} varies"),
        };
        Evaluator::new(&value_of, ONCE).evaluate(node).and_then(read)
    }

    fn exponent(&self, node: &Node) -> Result<i64, Cause> {
        match (!self.varies(node)).then(|| self.known(node, |own| own.to_value())).transpose()? {
            Some(Value::Int(exponent @ 0..=MOST_POWER)) => Ok(exponent),
            _ => Err(Cause::NotInC),
        }
    }

    fn elements(&self, node: &Node) -> Result<Vec<String>, Cause> {
        match node {
            Node::List(nodes) => nodes.iter().map(|own| self.translate(own)).collect(),
            _ if self.varies(node) => Err(Cause::NotInC),
            _ => self.known(node, |own| own.list()?.iter().map(|one| number(&one.to_value()?)).collect()),
        }
    }

    fn translate(&self, node: &Node) -> Result<String, Cause> {
        if !self.varies(node) {
            return match self.known(node, |own| number(&own.to_value()?)) {
                Err(Cause::Undefined) => Ok("ft_divide(0, 0, &undefined)".to_owned()),
                other => other,
            };
        }
        let text = match node {
            Node::Parameter(at) if let Binding::Variable(name) = &self.bindings[*at] => name.clone(),
            Node::Not(inner) => format!("({} == 0)", self.translate(inner)?),
            Node::Choice(parts) => {
                let [condition, then, otherwise] = parts.each_ref().map(|own| self.translate(own));
                format!("({} != 0 ? {} : {})", condition?, then?, otherwise?)
            }
            Node::Binary(operator, left, right) => self.binary(*operator, left, right)?,
            Node::Comparison(first, chain) => {
                let lefts = [&**first].into_iter().chain(chain.iter().map(|(_, node)| node));
                let links = lefts.zip(chain).map(|(left, (operator, right))| self.comparison(*operator, left, right));
                format!("({})", links.collect::<Result<Vec<_>, _>>()?.join(" && "))
            }
            Node::Call(function, nodes) => self.call(*function, nodes)?,
            _ => return Err(Cause::NotInC),
        };
        if text.len() > LONGEST_TEXT { Err(Cause::TooCostly) } else { Ok(text) }
    }

    fn binary(&self, operator: Operator, left: &Node, right: &Node) -> Result<String, Cause> {
        let (a, b) = (self.translate(left)?, self.translate(right)?);
        let bits = |symbol| format!("(double)(ft_whole({a}) {symbol} ft_whole({b}))");
        Ok(match operator {
            Operator::Or if left.is_condition() => format!("({a} != 0 ? 1 : {b})"),
            Operator::Or => format!("({a} != 0 ? {a} : {b})"),
            Operator::And => format!("({a} != 0 ? {b} : 0)"),
            Operator::Add => format!("({a} + {b})"),
            Operator::Subtract => format!("({a} - {b})"),
            Operator::Multiply => format!("({a} * {b})"),
            Operator::Divide => format!("ft_divide({a}, {b}, &undefined)"),
            Operator::FloorDivide => format!("ft_floor(ft_divide({a}, {b}, &undefined))"),
            Operator::Remainder => format!("ft_remainder({a}, {b}, &undefined)"),
            Operator::Power => format!("ft_power({a}, {})", self.exponent(right)?),
            Operator::ShiftLeft => format!("({a} * ft_power(2, {}))", self.exponent(right)?),
            Operator::ShiftRight => format!("ft_floor({a} / ft_power(2, {}))", self.exponent(right)?),
            Operator::BitAnd => bits('&'),
            Operator::BitOr => bits('|'),
            Operator::BitXor => bits('^'),
            _ => return Err(Cause::NotInC),
        })
    }

    fn comparison(&self, operator: Operator, left: &Node, right: &Node) -> Result<String, Cause> {
        let left = self.translate(left)?;
        let symbol = match operator {
            Operator::In | Operator::NotIn => {
                let elements = self.elements(right)?;
                if elements.len() * left.len() > LONGEST_TEXT {
                    return Err(Cause::TooCostly);
                }
                let equal: String = elements.iter().map(|own| format!(" || {left} == {own}")).collect();
                return Ok(format!("{}(0{equal})", if operator == Operator::In { "" } else { "!" }));
            }
            Operator::Equal => "==",
            Operator::NotEqual => "!=",
            Operator::Less => "<",
            Operator::AtMost => "<=",
            Operator::Greater => ">",
            _ => ">=",
        };
        Ok(format!("{left} {symbol} {}", self.translate(right)?))
    }

    fn call(&self, function: Function, nodes: &[Node]) -> Result<String, Cause> {
        let arguments = match (function, nodes) {
            (Function::Max | Function::Min, [list @ Node::List(_)]) => self.elements(list)?,
            _ => nodes.iter().map(|own| self.translate(own)).collect::<Result<_, _>>()?,
        };
        let folded = |name| arguments.iter().cloned().reduce(|a, b| format!("{name}({a}, {b})")).ok_or(Cause::NotInC);
        match (function, &arguments[..]) {
            (Function::Max, _) => folded("ft_most"),
            (Function::Min, _) => folded("ft_least"),
            (Function::Abs, [a]) => Ok(format!("ft_absolute({a})")),
            (Function::Float, [a]) => Ok(a.clone()),
            (Function::Int, [a]) => Ok(format!("(double)ft_whole({a})")),
            (Function::Floor, [a]) => Ok(format!("ft_floor({a})")),
            (Function::Ceil, [a]) => Ok(format!("(-ft_floor(-{a}))")),
            _ => Err(Cause::NotInC),
        }
    }
}
