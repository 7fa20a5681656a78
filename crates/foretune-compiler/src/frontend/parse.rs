//! Parses `.ft` text into a syntax tree that keeps the span of every name. A line break is ordinary white space.

use std::ops::Range;

use winnow::ascii::{digit1, multispace1};
use winnow::combinator::{alt, cut_err, empty, eof, not, opt, peek, preceded, repeat, separated, terminated};
use winnow::error::{ContextError, ErrMode, StrContext};
use winnow::stream::Location;
use winnow::token::{one_of, take_till, take_while};
use winnow::{LocatingSlice, ModalResult, Parser};

use super::error::{Cause, Limit, SourceError};
use super::expression_syntax::{ExpressionSyntax, expression};
use crate::compute::{Formula, Operation, TensorKind};

/// The limit on names, numbers and brackets in one formula. It bounds the depth of every recursion over a formula.
const MAX_FORMULA_ATOMS: usize = 64;
/// The error labels of the constructs that have messages of their own.
const ORDERED_LOOP: &str = "ordered loop";
const INDEX_CONDITION: &str = "index condition";
const INDIRECT_INDEX: &str = "indirect index";
pub(super) const REMAINDER_OF_VALUE: &str = "remainder of a value";

pub(super) type Input<'a> = LocatingSlice<&'a str>;
pub(super) type Error = ErrMode<ContextError>;

#[derive(Clone, Debug)]
pub(super) struct Token<'a> {
    pub text: &'a str,
    pub span: Range<usize>,
}

/// A size or a subscript as written. The parser takes every name for a size, and name resolution finds the indices.
#[derive(Clone, Debug)]
pub(super) struct FormulaSyntax<'a> {
    pub formula: Formula,
    pub names: Vec<Token<'a>>,
    pub span: Range<usize>,
}

/// A name with its sizes in a declaration, or with its subscripts in a statement.
#[derive(Clone, Debug)]
pub(super) struct Subscripted<'a> {
    pub name: Token<'a>,
    pub subscripts: Vec<FormulaSyntax<'a>>,
    pub span: Range<usize>,
}

/// The declaration of an operand.
pub(super) struct TensorSyntax<'a> {
    pub kind: TensorKind,
    pub tensor: Subscripted<'a>,
    /// The name after `like`, if there is one.
    pub like: Option<Token<'a>>,
}

/// A line `size NAME = VALUE`.
pub(super) struct SizeSyntax<'a> {
    pub name: Token<'a>,
    pub value: FormulaSyntax<'a>,
}

enum Declaration<'a> {
    Tensor(TensorSyntax<'a>),
    Size(SizeSyntax<'a>),
}

/// The operator of a statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Assignment {
    Plain,
    Add,
    Subtract,
    Multiply,
    Divide,
}

pub(super) struct StatementSyntax<'a> {
    pub target: Subscripted<'a>,
    pub assignment: Assignment,
    pub value: ExpressionSyntax<'a>,
}

/// A whole file.
pub(super) struct Syntax<'a> {
    pub text: &'a str,
    declarations: Vec<Declaration<'a>>,
    pub statements: Vec<StatementSyntax<'a>>,
}

impl<'a> FormulaSyntax<'a> {
    /// The name, if the formula consists of nothing else.
    pub fn lone_name(&self) -> Option<&'a str> {
        matches!(self.formula, Formula::Size(_)).then(|| self.names[0].text)
    }
}

impl<'a> Syntax<'a> {
    pub fn tensors(&self) -> impl Iterator<Item = &TensorSyntax<'a>> {
        self.declarations.iter().filter_map(|declaration| match declaration {
            Declaration::Tensor(tensor) => Some(tensor),
            Declaration::Size(_) => None,
        })
    }

    pub fn size_lines(&self) -> impl Iterator<Item = &SizeSyntax<'a>> {
        self.declarations.iter().filter_map(|declaration| match declaration {
            Declaration::Size(line) => Some(line),
            Declaration::Tensor(_) => None,
        })
    }

    /// The reads on every right side. A size that is used as a value is among them.
    pub fn reads(&self) -> impl Iterator<Item = &Subscripted<'a>> {
        self.statements.iter().flat_map(|statement| statement.value.reads())
    }

    pub fn targets(&self) -> impl Iterator<Item = &Subscripted<'a>> {
        self.statements.iter().map(|statement| &statement.target)
    }
}

pub(super) fn parse(text: &str) -> Result<Syntax<'_>, SourceError> {
    file.map(|(declarations, statements)| Syntax { text, declarations, statements })
        .parse(LocatingSlice::new(text))
        .map_err(|error| {
            let label = error.inner().context().find_map(|context| match context {
                StrContext::Label(label) => Some(*label),
                _ => None,
            });
            let cause = match label {
                Some(ORDERED_LOOP) => Cause::Unsupported(Limit::OrderedLoop),
                Some(INDEX_CONDITION) => Cause::Unsupported(Limit::IndexCondition),
                Some(INDIRECT_INDEX) => Cause::Unsupported(Limit::IndirectIndex),
                Some(REMAINDER_OF_VALUE) => Cause::Unsupported(Limit::Remainder),
                _ => Cause::Expected(label.unwrap_or("something else").to_owned()),
            };
            SourceError { span: error.char_span(), cause }
        })
}

/// Commits to `parser`, so that its failure is reported as "expected `what`".
pub(super) fn expect<'a, T>(
    what: &'static str,
    parser: impl Parser<Input<'a>, T, Error>,
) -> impl Parser<Input<'a>, T, Error> {
    cut_err(parser).context(StrContext::Label(what))
}

/// Skips white space and comments.
fn skip_trivia(input: &mut Input<'_>) -> ModalResult<()> {
    repeat(0.., alt((multispace1.void(), ('#', take_till(0.., ['\n', '\r'])).void()))).parse_next(input)
}

pub(super) fn symbol<'a>(symbol: char) -> impl Parser<Input<'a>, char, Error> {
    terminated(symbol, skip_trivia)
}

pub(super) fn token<'a>(text: impl Parser<Input<'a>, &'a str, Error>) -> impl Parser<Input<'a>, Token<'a>, Error> {
    terminated(text.with_span(), skip_trivia).map(|(text, span)| Token { text, span })
}

pub(super) fn name<'a>(input: &mut Input<'a>) -> ModalResult<Token<'a>> {
    let rest = take_while(0.., |c: char| c.is_ascii_alphanumeric() || c == '_');
    token((one_of(|c: char| c.is_ascii_alphabetic()), rest).take()).parse_next(input)
}

/// Parses one formula by precedence climbing, and records its names and the offset of its end.
#[derive(Default)]
struct FormulaParser<'a> {
    names: Vec<Token<'a>>,
    atoms: usize,
    end: usize,
}

impl<'a> FormulaParser<'a> {
    const PRECEDENCE_LEVELS: [&'static [(char, Operation)]; 2] = [
        &[('+', Operation::Add), ('-', Operation::Subtract)],
        &[('*', Operation::Multiply), ('/', Operation::Divide), ('%', Operation::Remainder)],
    ];

    fn binary(&mut self, level: usize, input: &mut Input<'a>) -> ModalResult<Formula> {
        let Some(operations) = Self::PRECEDENCE_LEVELS.get(level) else { return self.atom(input) };
        let mut formula = self.binary(level + 1, input)?;
        let find = |found: char| operations.iter().find(|(sign, _)| *sign == found).map(|(_, operation)| *operation);
        let mut operation = opt(terminated(winnow::token::any.verify_map(find), skip_trivia));
        while let Some(operation) = operation.parse_next(input)? {
            formula = Formula::Binary(operation, formula.into(), self.binary(level + 1, input)?.into());
        }
        Ok(formula)
    }

    fn atom(&mut self, input: &mut Input<'a>) -> ModalResult<Formula> {
        self.atoms += 1;
        expect("a shorter formula", empty.verify(|()| self.atoms <= MAX_FORMULA_ATOMS)).parse_next(input)?;
        if opt(symbol('-')).parse_next(input)?.is_some() {
            return Ok(Formula::Binary(Operation::Subtract, Formula::Number(0).into(), self.atom(input)?.into()));
        }
        if opt(symbol('(')).parse_next(input)?.is_some() {
            let inner = self.binary(0, input)?;
            self.end = expect("`)`", token(")")).parse_next(input)?.span.end;
            return Ok(inner);
        }
        let integer = terminated(digit1, not(one_of(|c: char| c == '.' || c.is_ascii_alphabetic())));
        let number = token(integer.verify(|digits: &str| digits.parse::<i32>().is_ok()));
        let leaf = expect("a name, or a whole number up to 2147483647", alt((name, number))).parse_next(input)?;
        self.end = leaf.span.end;
        if let Ok(number) = leaf.text.parse() {
            return Ok(Formula::Number(number));
        }
        let size = Formula::Size(leaf.text.to_owned());
        self.names.push(leaf);
        Ok(size)
    }
}

fn formula<'a>(input: &mut Input<'a>) -> ModalResult<FormulaSyntax<'a>> {
    let start = input.current_token_start();
    let mut parser = FormulaParser::default();
    let formula = parser.binary(0, input)?;
    Ok(FormulaSyntax { formula, names: parser.names, span: start..parser.end })
}

pub(super) fn access<'a>(input: &mut Input<'a>) -> ModalResult<Subscripted<'a>> {
    let subscript =
        terminated(formula, (expect(INDEX_CONDITION, not(one_of(['<', '>', '!']))), expect(INDIRECT_INDEX, not('['))));
    let list = preceded(symbol('['), (separated(1.., subscript, symbol(',')), expect("`,` or `]`", token("]"))));
    let (name, list) = (name, opt(list)).parse_next(input)?;
    let (subscripts, end) =
        list.map_or((Vec::new(), name.span.end), |(subscripts, bracket)| (subscripts, bracket.span.end));
    Ok(Subscripted { span: name.span.start..end, name, subscripts })
}

fn declaration<'a>(input: &mut Input<'a>) -> ModalResult<Declaration<'a>> {
    // A keyword counts only before a name, so an operand may be called `output`.
    let keyword = terminated(name, peek(name)).parse_next(input)?;
    let kind = match keyword.text {
        "sparse" => TensorKind::Sparse,
        "dense" => TensorKind::Dense,
        "inout" => TensorKind::InOut,
        "temp" => TensorKind::Temporary,
        "output" => TensorKind::Output,
        "size" => {
            let (name, _, value) = (name, expect("`=`", symbol('=')), formula).parse_next(input)?;
            return Ok(Declaration::Size(SizeSyntax { name, value }));
        }
        _ => return Err(ErrMode::Backtrack(ContextError::new())),
    };
    let like = opt(preceded(name.verify(|token: &Token<'_>| token.text == "like"), name));
    let alone = expect("a keyword before each name, as in `dense x[N] dense b[N]`", not(','));
    (access, like, alone)
        .map(|(tensor, like, ())| Declaration::Tensor(TensorSyntax { kind, tensor, like }))
        .parse_next(input)
}

fn assignment(input: &mut Input<'_>) -> ModalResult<Assignment> {
    let operators = [
        ("=", Assignment::Plain),
        ("+=", Assignment::Add),
        ("-=", Assignment::Subtract),
        ("*=", Assignment::Multiply),
        ("/=", Assignment::Divide),
    ];
    alt(operators.map(|(text, assignment)| token(text).value(assignment))).parse_next(input)
}

fn statement<'a>(input: &mut Input<'a>) -> ModalResult<StatementSyntax<'a>> {
    expect(ORDERED_LOOP, not((name.verify(|keyword: &Token<'_>| keyword.text == "for"), name))).parse_next(input)?;
    let beginning =
        "`sparse`, `dense`, `inout`, `temp`, `output`, `size`, or an assignment such as `y[i] = A[i, k] * x[k]`";
    let target = expect(beginning, preceded(not((name, name)), access)).parse_next(input)?;
    let (assignment, value) = (expect("`=`, `+=`, `-=`, `*=` or `/=`", assignment), expression).parse_next(input)?;
    Ok(StatementSyntax { target, assignment, value })
}

/// Declarations may stand before, between and after the statements.
fn file<'a>(input: &mut Input<'a>) -> ModalResult<(Vec<Declaration<'a>>, Vec<StatementSyntax<'a>>)> {
    let mut declarations: Vec<_> = preceded(skip_trivia, repeat(0.., declaration)).parse_next(input)?;
    let mut statements = Vec::new();
    loop {
        statements.push(statement(input)?);
        declarations.extend(repeat::<_, _, Vec<_>, _, _>(0.., declaration).parse_next(input)?);
        if opt(eof).parse_next(input)?.is_some() {
            return Ok((declarations, statements));
        }
        // A read that no assignment follows belongs to the statement before, and lacks its operator.
        let is_statement =
            opt(peek(alt(((name, name).void(), (access, assignment).void())))).parse_next(input)?.is_some();
        let continuation =
            "an operator, another statement or the end of the file. A product needs `*`, and a reducer needs brackets";
        expect(continuation, empty.verify(|()| is_statement)).parse_next(input)?;
    }
}
