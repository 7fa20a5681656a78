//! Text to a tree, by precedence climbing over tokens. Names are bound as they are met.

use std::collections::BTreeSet;

use strum::VariantNames;
use winnow::ascii::{digit0, digit1, multispace0};
use winnow::combinator::{alt, delimited, opt, repeat, terminated};
use winnow::token::{any, one_of, take_till, take_while};
use winnow::{LocatingSlice, ModalResult, Parser};

use super::{Cause, Constant, Constants, Function, Node, Operator};
use crate::{Parameter, Value, nearest_name};

/// The most levels of the tree, so that neither parsing nor evaluating can overflow the stack.
const DEEPEST: usize = 200;

/// Infix operators, from the loosest to the tightest. `not` stands after `and`, and a sign before `**`.
const LEVELS: [&[(&str, Operator)]; 9] = {
    use Operator::*;
    [
        &[("or", Or)],
        &[("and", And)],
        &[("==", Equal), ("!=", NotEqual), ("<", Less), ("<=", AtMost), (">", Greater), (">=", AtLeast), ("in", In)],
        &[("|", BitOr)],
        &[("^", BitXor)],
        &[("&", BitAnd)],
        &[("<<", ShiftLeft), (">>", ShiftRight)],
        &[("+", Add), ("-", Subtract)],
        &[("*", Multiply), ("/", Divide), ("//", FloorDivide), ("%", Remainder)],
    ]
};
/// Their place in `LEVELS`.
const COMPARISONS: usize = 2;

/// The offset in bytes of what is wrong, and its cause.
type Mistake = (usize, Cause);
type Parsed = Result<Node, Mistake>;

fn token<'a>(input: &mut LocatingSlice<&'a str>) -> ModalResult<(&'a str, std::ops::Range<usize>)> {
    let exponent = opt((one_of(['e', 'E']), opt(one_of(['+', '-'])), digit1));
    let number = (alt(((digit1, opt(('.', digit0))).void(), ('.', digit1).void())), exponent).void();
    let quoted = |quote: char| delimited(quote, take_till(0.., quote), quote).void();
    let name = take_while(1.., |c: char| c.is_alphanumeric() || c == '_' || c == '.').void();
    let pair = alt(("**", "//", "==", "!=", "<=", ">=", "<<", ">>")).void();
    terminated(alt((number, quoted('"'), quoted('\''), name, pair, any.void())).take().with_span(), multispace0)
        .parse_next(input)
}

/// Returns the tree, and the parameters that it uses.
pub(super) fn parse(
    text: &str,
    parameters: &[Parameter],
    constants: &Constants,
) -> Result<(Node, Vec<usize>), Mistake> {
    let tokens: Vec<_> =
        (multispace0, repeat(0.., token)).parse(LocatingSlice::new(text)).map(|(_, all)| all).unwrap_or_default();
    let tokens = tokens.into_iter().map(|(token, span)| (token, span.start)).chain([("", text.len())]).collect();
    let mut parser =
        Reader { tokens, next: 0, depth: 0, parameters, constants, variables: Vec::new(), used: BTreeSet::new() };
    let root = parser.expression()?;
    parser.expect("", "an operator, or the end; `and`, `or` and `not` are words")?;
    Ok((root, parser.used.into_iter().collect()))
}

struct Reader<'a> {
    /// Each with its offset in bytes. The last is empty, and marks the end.
    tokens: Vec<(&'a str, usize)>,
    next: usize,
    depth: usize,
    parameters: &'a [Parameter],
    constants: &'a Constants,
    variables: Vec<&'a str>,
    used: BTreeSet<usize>,
}

impl<'a> Reader<'a> {
    fn peek(&self, ahead: usize) -> &'a str {
        self.tokens.get(self.next + ahead).map_or("", |(token, _)| token)
    }

    fn mistake<T>(&self, cause: Cause) -> Result<T, Mistake> {
        Err((self.tokens[self.next.min(self.tokens.len() - 1)].1, cause))
    }

    fn take(&mut self, token: &str) -> bool {
        let found = self.peek(0) == token;
        self.next += usize::from(found);
        found
    }

    fn expect(&mut self, token: &str, what: &'static str) -> Result<(), Mistake> {
        if self.take(token) { Ok(()) } else { self.mistake(Cause::Expected(what)) }
    }

    fn deepen(&mut self) -> Result<(), Mistake> {
        self.depth += 1;
        if self.depth > DEEPEST { self.mistake(Cause::TooDeep) } else { Ok(()) }
    }

    /// Parses a subtree. One level of brackets takes many frames of the stack, and is counted so.
    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Parsed) -> Parsed {
        let outer = self.depth;
        (0..4).try_for_each(|_| self.deepen())?;
        let node = parse(self);
        self.depth = outer;
        node
    }

    fn expression(&mut self) -> Parsed {
        self.nested(|reader| {
            let then = reader.level(0)?;
            if !reader.take("if") {
                return Ok(then);
            }
            let condition = reader.level(0)?;
            reader.expect("else", "`else`")?;
            Ok(Node::Choice([condition, then, reader.expression()?].into()))
        })
    }

    fn operator(&mut self, level: usize) -> Option<Operator> {
        if level == COMPARISONS && (self.peek(0), self.peek(1)) == ("not", "in") {
            self.next += 2;
            return Some(Operator::NotIn);
        }
        LEVELS[level].iter().find(|(symbol, _)| self.take(symbol)).map(|(_, operator)| *operator)
    }

    fn level(&mut self, level: usize) -> Parsed {
        if level == LEVELS.len() {
            return self.signed();
        }
        if level == COMPARISONS && self.take("not") {
            return Ok(Node::Not(self.nested(|reader| reader.level(level))?.into()));
        }
        let (mut left, mut chain, outer) = (self.level(level + 1)?, Vec::new(), self.depth);
        while let Some(operator) = self.operator(level) {
            self.deepen()?;
            match self.level(level + 1)? {
                right if level == COMPARISONS => chain.push((operator, right)),
                right => left = Node::Binary(operator, left.into(), right.into()),
            }
        }
        self.depth = outer;
        Ok(if chain.is_empty() { left } else { Node::Comparison(left.into(), chain) })
    }

    fn signed(&mut self) -> Parsed {
        for (sign, operator) in [("-", Operator::Subtract), ("+", Operator::Add)] {
            if self.take(sign) {
                return Ok(Node::Binary(
                    operator,
                    Node::Literal(Value::Int(0)).into(),
                    self.nested(Self::signed)?.into(),
                ));
            }
        }
        let mut base = self.atom()?;
        while self.take("[") {
            self.deepen()?;
            base = Node::Binary(Operator::Index, base.into(), self.expression()?.into());
            self.expect("]", "`]`")?;
        }
        Ok(if self.take("**") {
            Node::Binary(Operator::Power, base.into(), self.nested(Self::signed)?.into())
        } else {
            base
        })
    }

    fn atom(&mut self) -> Parsed {
        if self.take("[") {
            let (mut nodes, is_comprehension) = self.listed("]")?;
            return Ok(if is_comprehension { nodes.remove(0) } else { Node::List(nodes) });
        }
        if self.take("(") {
            let (mut nodes, _) = self.listed(")")?;
            let is_tuple = nodes.len() != 1 || self.tokens[self.next - 2].0 == ",";
            return Ok(if is_tuple { Node::List(nodes) } else { nodes.remove(0) });
        }
        let token = self.peek(0);
        let node = match token.chars().next() {
            Some('"' | '\'') if token.len() > 1 => Node::Literal(token[1..token.len() - 1].into()),
            Some('0'..='9' | '.') => match Value::parse(token) {
                Value::Real(_) if token.bytes().all(|byte| byte.is_ascii_digit()) => {
                    return self.mistake(Cause::Overflow);
                }
                Value::Word(_) => return self.mistake(Cause::Expected("a number")),
                number => Node::Literal(number),
            },
            Some(first) if (first.is_alphabetic() || first == '_') && self.peek(1) == "(" => return self.call(token),
            Some(first) if first.is_alphabetic() || first == '_' => self.name(token)?,
            _ => return self.mistake(Cause::Expected("a number, a name, a word in quotes or a bracket")),
        };
        self.next += 1;
        Ok(node)
    }

    fn name(&mut self, name: &str) -> Parsed {
        if let Some(depth) = self.variables.iter().rposition(|variable| *variable == name) {
            return Ok(Node::Variable(depth));
        }
        if let Some(position) = self.parameters.iter().position(|parameter| parameter.name == name) {
            self.used.insert(position);
            return Ok(Node::Parameter(position));
        }
        match (self.constants.get(name), name) {
            (Some(Constant::One(value)), _) => Ok(Node::Literal(value.clone())),
            (Some(Constant::List(values)), _) => Ok(Node::List(values.iter().cloned().map(Node::Literal).collect())),
            (None, "True" | "true" | "False" | "false") => Ok(Node::Literal(Value::parse(name))),
            (None, _) => {
                let known = self.parameters.iter().map(|parameter| &parameter.name).chain(self.constants.keys());
                self.unknown(name, known.map(String::as_str))
            }
        }
    }

    fn unknown<'b>(&self, name: &str, known: impl IntoIterator<Item = &'b str>) -> Parsed {
        self.mistake(Cause::UnknownName {
            name: name.to_owned(),
            nearest: nearest_name(name, known).map(str::to_owned),
        })
    }

    fn call(&mut self, name: &str) -> Parsed {
        let Ok(function) = name.trim_start_matches("math.").parse() else {
            return self.unknown(name, Function::VARIANTS.iter().copied());
        };
        // `max(tile)` is over all the values that the parameter can take.
        let parameter = self.parameters.iter().find(|parameter| parameter.name == self.peek(2) && self.peek(3) == ")");
        if let (Function::Max | Function::Min, Some(parameter)) = (function, parameter) {
            self.next += 4;
            let values = parameter.values.iter();
            let extreme = if function == Function::Max { values.max() } else { values.min() };
            return Ok(Node::Literal(extreme.expect("a parameter has a value").clone()));
        }
        self.next += 2;
        Ok(Node::Call(function, self.listed(")")?.0))
    }

    /// What stands before the closing bracket, and whether it is one comprehension.
    fn listed(&mut self, close: &'static str) -> Result<(Vec<Node>, bool), Mistake> {
        let what = if close == "]" { "`,` or `]`" } else { "`,` or `)`" };
        let (start, mut open) = (self.next, 0);
        let clause = self.tokens[start..].iter().position(|(token, _)| {
            open += i32::from(matches!(*token, "(" | "[")) - i32::from(matches!(*token, ")" | "]"));
            open < 0 || (open == 0 && matches!(*token, "for" | ","))
        });
        if let Some(clause) = clause.filter(|clause| self.peek(*clause) == "for") {
            self.next += clause;
            let comprehension = self.nested(|reader| reader.clause(start))?;
            return self.expect(close, what).map(|()| (vec![comprehension], true));
        }
        let mut nodes = Vec::new();
        while !self.take(close) {
            nodes.push(self.expression()?);
            if !self.take(",") {
                self.expect(close, what)?;
                break;
            }
        }
        Ok((nodes, false))
    }

    /// Parses from `for` on. The element stands before the clauses that name its variables, so it is read last.
    fn clause(&mut self, element_start: usize) -> Parsed {
        let variable = self.peek(1);
        self.next += 2;
        self.expect("in", "`in`")?;
        let over = self.level(0)?.into();
        self.variables.push(variable);
        let filter = self.take("if").then(|| self.level(0)).transpose()?.map(Box::new);
        let flatten = self.peek(0) == "for";
        let element = if flatten {
            self.nested(|reader| reader.clause(element_start))?
        } else {
            let end = std::mem::replace(&mut self.next, element_start);
            let element = self.expression()?;
            self.expect("for", "`for`")?;
            self.next = end;
            element
        };
        self.variables.pop();
        Ok(Node::Comprehension { element: element.into(), over, filter, flatten })
    }
}
