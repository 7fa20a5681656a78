//! The syntax of a statement's right side, whose operators have Python's precedence.

use std::ops::Range;

use winnow::ascii::float;
use winnow::combinator::{alt, empty, not, opt, peek};
use winnow::token::one_of;
use winnow::{ModalResult, Parser};

use super::parse::{Input, REMAINDER_OF_VALUE, Subscripted, Token, access, expect, symbol, token};

/// The limit on nested brackets, calls, signs and powers. It bounds the depth of every recursion over an expression.
const MAX_DEPTH: usize = 32;

pub(super) struct ExpressionSyntax<'a> {
    pub node: Node<'a>,
    pub span: Range<usize>,
}

pub(super) enum Node<'a> {
    Number(f64),
    Read(Subscripted<'a>),
    Brackets(Box<ExpressionSyntax<'a>>),
    Negate(Box<ExpressionSyntax<'a>>),
    /// Each term comes with whether it is subtracted.
    Add(Vec<(bool, ExpressionSyntax<'a>)>),
    /// Each factor comes with whether it divides.
    Multiply(Vec<(bool, ExpressionSyntax<'a>)>),
    /// The base and the exponent.
    Power(Box<[ExpressionSyntax<'a>; 2]>),
    Compare(Token<'a>, Box<[ExpressionSyntax<'a>; 2]>),
    /// A function, or a reducer if its name has subscripts.
    Call(Subscripted<'a>, Vec<ExpressionSyntax<'a>>),
}

impl<'a> ExpressionSyntax<'a> {
    pub fn children(&self) -> Vec<&Self> {
        match &self.node {
            Node::Number(_) | Node::Read(_) => Vec::new(),
            Node::Brackets(inner) | Node::Negate(inner) => vec![inner],
            Node::Add(items) | Node::Multiply(items) => items.iter().map(|(_, item)| item).collect(),
            Node::Power(sides) | Node::Compare(_, sides) => sides.iter().collect(),
            Node::Call(_, arguments) => arguments.iter().collect(),
        }
    }

    pub fn reads(&self) -> Vec<&Subscripted<'a>> {
        match &self.node {
            Node::Read(read) => vec![read],
            _ => self.children().into_iter().flat_map(Self::reads).collect(),
        }
    }

    /// The names between a reducer's square brackets. Any other node has none.
    pub fn binds(&self) -> Vec<&Token<'a>> {
        let Node::Call(callee, _) = &self.node else { return Vec::new() };
        callee.subscripts.iter().flat_map(|subscript| &subscript.names).collect()
    }

    /// The names that this node or any inside it binds.
    pub fn all_bound(&self) -> Vec<&Token<'a>> {
        self.binds().into_iter().chain(self.children().into_iter().flat_map(Self::all_bound)).collect()
    }

    /// The names in its subscripts that no reducer inside it binds.
    pub fn free_names(&self) -> Vec<&Token<'a>> {
        let mut names: Vec<_> = match &self.node {
            Node::Read(read) => read.subscripts.iter().flat_map(|subscript| &subscript.names).collect(),
            _ => self.children().into_iter().flat_map(Self::free_names).collect(),
        };
        names.retain(|name| self.binds().iter().all(|bound| bound.text != name.text));
        names
    }
}

pub(super) fn expression<'a>(input: &mut Input<'a>) -> ModalResult<ExpressionSyntax<'a>> {
    comparison(input, 0)
}

fn comparison<'a>(input: &mut Input<'a>, depth: usize) -> ModalResult<ExpressionSyntax<'a>> {
    let mut operator = token(alt(["<=", ">=", "==", "!=", "<", ">"]));
    let left = sum(input, depth)?;
    let Some(found) = opt(operator.by_ref()).parse_next(input)? else { return Ok(left) };
    let right = sum(input, depth)?;
    expect("one comparison at a time, as in `(a < b) * (b < c)`", not(operator)).parse_next(input)?;
    Ok(ExpressionSyntax { span: left.span.start..right.span.end, node: Node::Compare(found, [left, right].into()) })
}

/// Parses items that are separated by an operator or by its inverse.
fn sequence<'a>(
    input: &mut Input<'a>,
    [operator, inverse]: [char; 2],
    node: fn(Vec<(bool, ExpressionSyntax<'a>)>) -> Node<'a>,
    item: impl Fn(&mut Input<'a>) -> ModalResult<ExpressionSyntax<'a>>,
) -> ModalResult<ExpressionSyntax<'a>> {
    let mut items = vec![(false, item(input)?)];
    while let Some(found) = opt(alt((symbol(operator), symbol(inverse)))).parse_next(input)? {
        items.push((found == inverse, item(input)?));
    }
    if items.len() == 1 {
        return Ok(items.remove(0).1);
    }
    Ok(ExpressionSyntax { span: items[0].1.span.start..items[items.len() - 1].1.span.end, node: node(items) })
}

fn sum<'a>(input: &mut Input<'a>, depth: usize) -> ModalResult<ExpressionSyntax<'a>> {
    sequence(input, ['+', '-'], Node::Add, |input| {
        sequence(input, ['*', '/'], Node::Multiply, |input| signed(input, depth))
    })
}

fn signed<'a>(input: &mut Input<'a>, depth: usize) -> ModalResult<ExpressionSyntax<'a>> {
    expect("an expression that is less deeply nested", empty.verify(|()| depth < MAX_DEPTH)).parse_next(input)?;
    if let Some(sign) = opt(token(alt(["-", "+"]))).parse_next(input)? {
        let operand = signed(input, depth + 1)?;
        let span = sign.span.start..operand.span.end;
        return Ok(if sign.text == "+" {
            operand
        } else {
            ExpressionSyntax { node: Node::Negate(operand.into()), span }
        });
    }
    let base = primary(input, depth)?;
    expect("`**` for a power", not('^')).parse_next(input)?;
    expect(REMAINDER_OF_VALUE, not('%')).parse_next(input)?;
    if opt(token("**")).parse_next(input)?.is_none() {
        return Ok(base);
    }
    let exponent = signed(input, depth + 1)?;
    Ok(ExpressionSyntax { span: base.span.start..exponent.span.end, node: Node::Power([base, exponent].into()) })
}

fn primary<'a>(input: &mut Input<'a>, depth: usize) -> ModalResult<ExpressionSyntax<'a>> {
    if let Some(opening) = opt(token("(")).parse_next(input)? {
        let inner = comparison(input, depth + 1)?;
        let closing = expect("`)`", token(")")).parse_next(input)?;
        return Ok(ExpressionSyntax { node: Node::Brackets(inner.into()), span: opening.span.start..closing.span.end });
    }
    let Some(read) = opt(access).parse_next(input)? else {
        let digits = (peek(one_of(('0'..='9', '.'))), float::<_, f64, _>).take();
        let number = token(digits).verify_map(|number| Some((number.text.parse().ok()?, number.span)));
        let (number, span) = expect("an operand or a number", number).parse_next(input)?;
        return Ok(ExpressionSyntax { node: Node::Number(number), span });
    };
    expect("all subscripts in one bracket, as in `A[i, j]`", not('[')).parse_next(input)?;
    if opt(symbol('(')).parse_next(input)?.is_none() {
        return Ok(ExpressionSyntax { span: read.span.clone(), node: Node::Read(read) });
    }
    let mut arguments = vec![comparison(input, depth + 1)?];
    while opt(symbol(',')).parse_next(input)?.is_some() {
        arguments.push(comparison(input, depth + 1)?);
    }
    let closing = expect("`,` or `)`", token(")")).parse_next(input)?;
    Ok(ExpressionSyntax { span: read.span.start..closing.span.end, node: Node::Call(read, arguments) })
}
