//! Text to syntax, with the place of every name. Line breaks are only white space.

use std::ops::Range;

use winnow::ascii::{digit1, float, multispace1};
use winnow::combinator::{alt, cut_err, eof, not, opt, peek, preceded, repeat, separated, terminated};
use winnow::error::{ContextError, ErrMode, StrContext};
use winnow::token::{one_of, take_till, take_while};
use winnow::{LocatingSlice, ModalResult, Parser};

use super::error::{Cause, Mistake};

type Input<'a> = LocatingSlice<&'a str>;
type Error = ErrMode<ContextError>;

#[derive(Clone, Debug)]
pub(super) struct Word<'a> {
    pub text: &'a str,
    pub span: Range<usize>,
}

/// A name with its sizes in a declaration, or with its indices in the assignment.
#[derive(Clone, Debug)]
pub(super) struct Subscripted<'a> {
    pub name: Word<'a>,
    pub subscripts: Vec<Word<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Sparse,
    Dense,
    Output,
}

pub(super) enum Declaration<'a> {
    Tensor(Kind, Subscripted<'a>),
    Size(Word<'a>, u64),
}

pub(super) struct Product<'a> {
    pub coefficient: f64,
    pub accesses: Vec<Subscripted<'a>>,
}

pub(super) struct Syntax<'a> {
    pub declarations: Vec<Declaration<'a>>,
    pub target: Subscripted<'a>,
    pub terms: Vec<Product<'a>>,
}

pub(super) fn parse(text: &str) -> Result<Syntax<'_>, Mistake> {
    file.parse(LocatingSlice::new(text)).map_err(|error| {
        let label = error.inner().context().find_map(|context| match context {
            StrContext::Label(label) => Some(*label),
            _ => None,
        });
        Mistake { span: error.char_span(), cause: Cause::Expected(label.unwrap_or("something else").to_owned()) }
    })
}

fn expect<'a, T>(what: &'static str, parser: impl Parser<Input<'a>, T, Error>) -> impl Parser<Input<'a>, T, Error> {
    cut_err(parser).context(StrContext::Label(what))
}

fn blank(input: &mut Input<'_>) -> ModalResult<()> {
    repeat(0.., alt((multispace1.void(), ('#', take_till(0.., ['\n', '\r'])).void()))).parse_next(input)
}

fn symbol<'a>(symbol: char) -> impl Parser<Input<'a>, char, Error> {
    terminated(symbol, blank)
}

fn word<'a>(text: impl Parser<Input<'a>, &'a str, Error>) -> impl Parser<Input<'a>, Word<'a>, Error> {
    terminated(text.with_span(), blank).map(|(text, span)| Word { text, span })
}

fn name<'a>(input: &mut Input<'a>) -> ModalResult<Word<'a>> {
    let rest = take_while(0.., |c: char| c.is_ascii_alphanumeric() || c == '_');
    word((one_of(|c: char| c.is_ascii_alphabetic()), rest).take()).parse_next(input)
}

fn whole_number<'a>(input: &mut Input<'a>) -> ModalResult<Word<'a>> {
    word(digit1.verify(|digits: &str| digits.parse::<i32>().is_ok_and(|size| size > 0))).parse_next(input)
}

fn subscripted<'a>(
    subscript: impl Parser<Input<'a>, Word<'a>, Error>,
) -> impl Parser<Input<'a>, Subscripted<'a>, Error> {
    let list =
        preceded(symbol('['), terminated(separated(1.., subscript, symbol(',')), expect("`,` or `]`", symbol(']'))));
    (name, opt(list)).map(|(name, subscripts)| Subscripted { name, subscripts: subscripts.unwrap_or_default() })
}

fn access<'a>(input: &mut Input<'a>) -> ModalResult<Subscripted<'a>> {
    subscripted(expect("the name of an index, such as `i`", name)).parse_next(input)
}

fn declaration<'a>(input: &mut Input<'a>) -> ModalResult<Declaration<'a>> {
    // A keyword counts only before a name, so an operand may be called `output`.
    let keyword = terminated(name, peek(name)).parse_next(input)?;
    let kind = match keyword.text {
        "sparse" => Kind::Sparse,
        "dense" => Kind::Dense,
        "output" => Kind::Output,
        "size" => {
            let size = whole_number.try_map(|digits| digits.text.parse());
            let (name, _, size) =
                (name, expect("`=`", symbol('=')), expect("a whole number from 1 to 2147483647", size))
                    .parse_next(input)?;
            return Ok(Declaration::Size(name, size));
        }
        _ => return Err(ErrMode::Backtrack(ContextError::new())),
    };
    let size = expect("a size: a name such as `N`, or a positive whole number", alt((name, whole_number)));
    subscripted(size).map(|tensor| Declaration::Tensor(kind, tensor)).parse_next(input)
}

fn product<'a>(input: &mut Input<'a>) -> ModalResult<Product<'a>> {
    let constant = terminated(float, blank);
    let factor = alt((access.map(|access| (1.0, Some(access))), constant.map(|constant| (constant, None))));
    let factors = separated(1.., expect("an operand or a number", factor), symbol('*'));
    let coefficient = |factors: &Vec<(f64, _)>| factors.iter().map(|(constant, _)| constant).product::<f64>();
    // Beyond this range a term would overflow or underflow in f32.
    let in_range = factors
        .verify(|factors| [0.0..=0.0, 1e-30..=1e30].iter().any(|range| range.contains(&coefficient(factors).abs())));
    let factors = expect("constants whose product lies between 1e-30 and 1e30", in_range).parse_next(input)?;
    let coefficient = coefficient(&factors);
    Ok(Product { coefficient, accesses: factors.into_iter().filter_map(|(_, access)| access).collect() })
}

fn sum<'a>(input: &mut Input<'a>) -> ModalResult<Vec<Product<'a>>> {
    let mut sign = alt((symbol('+').value(1.0), symbol('-').value(-1.0)));
    let mut terms = Vec::new();
    let mut next_sign = Some(opt(sign.by_ref()).parse_next(input)?.unwrap_or(1.0));
    while let Some(factor) = next_sign {
        let term = product(input)?;
        terms.push(Product { coefficient: factor * term.coefficient, ..term });
        next_sign = opt(sign.by_ref()).parse_next(input)?;
    }
    Ok(terms)
}

fn file<'a>(input: &mut Input<'a>) -> ModalResult<Syntax<'a>> {
    let mut declarations: Vec<_> = preceded(blank, repeat(0.., declaration)).parse_next(input)?;
    let statement = "`sparse`, `dense`, `output`, `size`, or an assignment such as `y[i] = A[i, k] * x[k]`";
    let target = expect(statement, preceded(not((name, name)), access)).parse_next(input)?;
    let terms = preceded(expect("`=`", symbol('=')), sum).parse_next(input)?;
    declarations.extend(repeat::<_, _, Vec<_>, _, _>(0.., declaration).parse_next(input)?);
    expect("`*`, `+`, `-` or the end of the file", eof).parse_next(input)?;
    Ok(Syntax { declarations, target, terms })
}
