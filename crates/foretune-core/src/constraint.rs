//! Conditions over parameters, written as in Python: `format != "sell" or slice_rows % vector == 0`.

use std::collections::BTreeMap;
use std::fmt;

use winnow::ascii::{dec_uint, multispace0};
use winnow::combinator::{alt, delimited, opt, preceded, separated_foldl1};
use winnow::token::{take_till, take_while};
use winnow::{ModalResult, Parser};

use crate::Value;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum ConditionError {
    #[error("cannot read the condition `{text}` at character {position}")]
    Syntax { text: String, position: usize },
    #[error("the condition `{text}` uses the unknown name `{name}`")]
    UnknownName { text: String, name: String },
}

/// A parsed condition whose names are bound to the positions of parameters.
#[derive(Clone, Debug)]
pub struct Condition {
    text: String,
    root: Node<usize>,
    last_parameter: usize,
}

#[derive(Clone, Debug)]
enum Node<Name> {
    Literal(Value),
    Name(Name),
    Not(Box<Self>),
    Binary(Operator, Box<Self>, Box<Self>),
}

#[derive(Clone, Copy, Debug)]
enum Operator {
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
    FloorDivide,
    Remainder,
}

/// As in Python, booleans are the numbers 0 and 1.
#[derive(Clone, Copy, PartialEq)]
enum Atom<'a> {
    Number(i64),
    Word(&'a str),
}

impl Condition {
    pub fn parse(text: &str, names: &[&str]) -> Result<Self, ConditionError> {
        let syntax = |position: usize| ConditionError::Syntax { text: text.to_owned(), position: position + 1 };
        let tree = disjunction.parse(text).map_err(|error| syntax(error.offset()))?;
        let mut last_parameter = 0;
        let root = tree.bind(&mut |name| {
            let unknown = || ConditionError::UnknownName { text: text.to_owned(), name: name.to_owned() };
            let position = names.iter().position(|known| *known == name).ok_or_else(unknown)?;
            last_parameter = last_parameter.max(position);
            Ok(position)
        })?;
        Ok(Self { text: text.to_owned(), root, last_parameter })
    }

    /// The condition can be decided once the parameters up to this position have values.
    pub(crate) fn last_parameter(&self) -> usize {
        self.last_parameter
    }

    /// A condition that cannot be evaluated, such as one that divides by zero, does not hold.
    pub fn holds<'a>(&'a self, value_of: &impl Fn(usize) -> &'a Value) -> bool {
        self.root.evaluate(value_of).is_some_and(Atom::is_true)
    }
}

/// Evaluates a size such as `(rows + 127) // 128`. `None` means that it is not a whole number from zero up.
pub fn evaluate_size(text: &str, scalars: &BTreeMap<String, i64>) -> Result<Option<u64>, ConditionError> {
    let (names, values): (Vec<&str>, Vec<Value>) =
        scalars.iter().map(|(name, n)| (name.as_str(), Value::Int(*n))).unzip();
    let size = Condition::parse(text, &names)?;
    Ok(match size.root.evaluate(&|position| &values[position]) {
        Some(Atom::Number(number)) => number.try_into().ok(),
        _ => None,
    })
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl<'a> Atom<'a> {
    fn of(value: &'a Value) -> Self {
        match value {
            Value::Bool(flag) => Self::Number(i64::from(*flag)),
            Value::Int(number) => Self::Number(*number),
            Value::Word(word) => Self::Word(word),
        }
    }

    fn is_true(self) -> bool {
        self != Self::Number(0) && self != Self::Word("")
    }
}

impl Node<&str> {
    fn bind<E>(self, position_of: &mut impl FnMut(&str) -> Result<usize, E>) -> Result<Node<usize>, E> {
        Ok(match self {
            Self::Literal(value) => Node::Literal(value),
            Self::Name(name) => Node::Name(position_of(name)?),
            Self::Not(inner) => Node::Not(inner.bind(position_of)?.into()),
            Self::Binary(op, a, b) => Node::Binary(op, a.bind(position_of)?.into(), b.bind(position_of)?.into()),
        })
    }
}

impl Node<usize> {
    fn evaluate<'a>(&'a self, value_of: &impl Fn(usize) -> &'a Value) -> Option<Atom<'a>> {
        match self {
            Self::Literal(value) => Some(Atom::of(value)),
            Self::Name(position) => Some(Atom::of(value_of(*position))),
            Self::Not(inner) => Some(Atom::Number(i64::from(!inner.evaluate(value_of)?.is_true()))),
            Self::Binary(operator, left, right) => match (operator, left.evaluate(value_of)?) {
                (Operator::Or, left) if left.is_true() => Some(left),
                (Operator::And, left) if !left.is_true() => Some(left),
                (_, left) => operator.apply(left, right.evaluate(value_of)?),
            },
        }
    }
}

impl Operator {
    /// `and` and `or` come here only when their left side did not decide them.
    fn apply<'a>(self, left: Atom<'a>, right: Atom<'a>) -> Option<Atom<'a>> {
        use Atom::Number;
        let floor_divide = |a: i64, b: i64| Some(a.checked_div(b)? - i64::from(a % b != 0 && (a < 0) != (b < 0)));
        Some(Number(match (self, left, right) {
            (Self::Or | Self::And, _, _) => return Some(right),
            (Self::Equal, _, _) => i64::from(left == right),
            (Self::NotEqual, _, _) => i64::from(left != right),
            (Self::Less, Number(a), Number(b)) => i64::from(a < b),
            (Self::AtMost, Number(a), Number(b)) => i64::from(a <= b),
            (Self::Greater, Number(a), Number(b)) => i64::from(a > b),
            (Self::AtLeast, Number(a), Number(b)) => i64::from(a >= b),
            (Self::Add, Number(a), Number(b)) => a.checked_add(b)?,
            (Self::Subtract, Number(a), Number(b)) => a.checked_sub(b)?,
            (Self::Multiply, Number(a), Number(b)) => a.checked_mul(b)?,
            (Self::FloorDivide, Number(a), Number(b)) => floor_divide(a, b)?,
            (Self::Remainder, Number(a), Number(b)) => a.checked_sub(floor_divide(a, b)?.checked_mul(b)?)?,
            _ => return None,
        }))
    }
}

type Parsed<'a> = ModalResult<Node<&'a str>>;

fn join<'a>(left: Node<&'a str>, operator: Operator, right: Node<&'a str>) -> Node<&'a str> {
    Node::Binary(operator, left.into(), right.into())
}

fn word<'a>(input: &mut &'a str) -> ModalResult<&'a str> {
    preceded(multispace0, take_while(1.., |c: char| c.is_ascii_alphanumeric() || c == '_')).parse_next(input)
}

fn keyword<'a>(expected: &'static str) -> impl FnMut(&mut &'a str) -> ModalResult<&'a str> {
    move |input| word.verify(|found: &str| found == expected).parse_next(input)
}

fn disjunction<'a>(input: &mut &'a str) -> Parsed<'a> {
    let conjunction = separated_foldl1(negation, keyword("and").value(Operator::And), join);
    separated_foldl1(conjunction, keyword("or").value(Operator::Or), join).parse_next(input)
}

fn negation<'a>(input: &mut &'a str) -> Parsed<'a> {
    alt((preceded(keyword("not"), negation).map(|inner| Node::Not(inner.into())), comparison)).parse_next(input)
}

fn comparison<'a>(input: &mut &'a str) -> Parsed<'a> {
    use Operator::{AtLeast, AtMost, Equal, Greater, Less, NotEqual};
    let equality = alt(("==".value(Equal), "!=".value(NotEqual)));
    let order = alt(("<=".value(AtMost), ">=".value(AtLeast), "<".value(Less), ">".value(Greater)));
    let (left, rest) = (sum, opt((alt((equality, order)), sum))).parse_next(input)?;
    Ok(match rest {
        Some((operator, right)) => join(left, operator, right),
        None => left,
    })
}

fn sum<'a>(input: &mut &'a str) -> Parsed<'a> {
    use Operator::{Add, FloorDivide, Multiply, Remainder, Subtract};
    let product =
        separated_foldl1(atom, alt(("*".value(Multiply), "//".value(FloorDivide), "%".value(Remainder))), join);
    separated_foldl1(product, alt(("+".value(Add), "-".value(Subtract))), join).parse_next(input)
}

fn atom<'a>(input: &mut &'a str) -> Parsed<'a> {
    let number = dec_uint.map(|number: u32| Node::Literal(Value::Int(number.into())));
    let quoted = delimited('"', take_till(0.., '"'), '"').map(|text: &str| Node::Literal(text.into()));
    let bare = alt((number, quoted, delimited('(', disjunction, ')'), word.map(Node::Name)));
    delimited(multispace0, bare, multispace0).parse_next(input)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(text: &str) -> bool {
        let values = [Value::Int(7), Value::from("sell"), Value::Bool(true)];
        Condition::parse(text, &["n", "format", "order"]).unwrap().holds(&|position| &values[position])
    }

    #[test]
    fn operators_bind_and_round_as_in_python() {
        assert!(holds("1 + n * 2 == 15 and n - 2 - 1 == 4"));
        assert!(holds("(0 - n) // 2 == 0 - 4 and (0 - n) % 2 == 1"));
        assert!(holds(r#"format == "csr" and n < 0 or order"#));
        assert!(!holds(r#"not format != "csr""#));
    }

    #[test]
    fn a_division_by_zero_fails_only_where_it_is_reached() {
        assert!(!holds("n // 0 == 0"));
        assert!(holds("n == 7 or n // 0 == 0"));
    }

    #[test]
    fn a_size_is_a_whole_number_from_zero_up() {
        let size = |text| evaluate_size(text, &[("rows".to_owned(), 129)].into()).unwrap();
        assert_eq!((size("(rows + 127) // 128"), size("1 - rows")), (Some(2), None));
    }

    #[test]
    fn mistakes_are_named() {
        let error = |text| Condition::parse(text, &["n"]).unwrap_err().to_string();
        assert_eq!(error("m > 1"), "the condition `m > 1` uses the unknown name `m`");
        assert_eq!(error("n ? 1"), "cannot read the condition `n ? 1` at character 3");
    }
}
