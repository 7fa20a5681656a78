//! Errors in a `.ft` text, and their rendering as diagnostics.

use std::ops::Range;

use codespan_reporting::diagnostic::{Diagnostic, Label};
use codespan_reporting::files::SimpleFile;
use codespan_reporting::term;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Cause {
    #[error("expected {0}")]
    Expected(String),
    #[error("`{0}` is declared twice")]
    Redeclared(String),
    #[error("`{name}` is not declared{}", did_you_mean(.nearest))]
    Undeclared { name: String, nearest: Option<String> },
    #[error("`{name}` is not declared; declare it as `{declaration}`")]
    NeedsDeclaration { name: String, declaration: String },
    #[error("`{0}` is declared but never used")]
    Unused(String),
    #[error("`{name}` is declared with {declared} {}, and used with {used}", if *.declared == 1 { "index" } else { "indices" })]
    Rank { name: String, declared: usize, used: usize },
    #[error("index `{index}` runs over {here} here, but over {before} before")]
    SizesDisagree { index: String, here: String, before: String },
    #[error(
        "index `{0}` of the output does not appear on the right side. To give every `{0}` the same sum, write it with `sum[...](...)`"
    )]
    MissingIndex(String),
    #[error("`{0}` stands on the left side, so it must be declared as `output`, `inout` or `temp`")]
    NotWritable(String),
    #[error(
        "`{0}` is read before any statement has written it; declare it as `inout` if the caller gives its value. A statement sees only the old values of its target"
    )]
    ReadBeforeWritten(String),
    #[error("`{0}` is never written; declare it as `dense`")]
    NeverWritten(String),
    #[error("the sum over `{index}` can be read in two ways; write `{}` or `{}`", .readings[0], .readings[1])]
    AmbiguousSum { index: String, readings: [String; 2] },
    #[error("index `{0}` already has a meaning here, so this reducer needs another name for its index")]
    Rebound(String),
    #[error("`{name}` is not a function. The functions are {known}, and a power is written with `**`")]
    UnknownFunction { name: String, known: String },
    #[error("`{0}` is not a reducer: those are `sum`, `min` and `max`")]
    UnknownReducer(String),
    #[error("`{0}` is an operand; to multiply, write `*` before the bracket")]
    CalledOperand(String),
    #[error("`{0}` needs the indices that it reduces, as in `{0}[k](x[k])`")]
    ReducerWithoutIndex(String),
    #[error("`{name}` takes {expected} argument{}, and is given {found}", if *.expected == 1 { "" } else { "s" })]
    Arguments { name: String, expected: usize, found: usize },
    #[error("size `{0}` cannot be worked out, since it depends on a size that depends on itself")]
    Circular(String),
    #[error("`{0}` is not a size, and as an index it has no extent: it must stand alone in some subscript of its term")]
    NoExtent(String),
    #[error("`{0}` is a size, and `{0}` alone would read past the end: the last element is at `{0} - 1`")]
    PastEnd(String),
    #[error("a negative subscript would always read zero; the last element is at the size minus 1, as in `x[N - 1]`")]
    BeforeStart,
    #[error("index `{0}` needs another name, since the parameters that are named after it would be ambiguous")]
    IndexName(String),
    #[error("`{output}` must have the sizes of `{sparse}`, whose pattern it takes")]
    LikeSizesDiffer { output: String, sparse: String },
    #[error("{0} is not supported")]
    Unsupported(Limit),
}

fn did_you_mean(nearest: &Option<String>) -> String {
    nearest.as_ref().map_or(String::new(), |name| format!("; did you mean `{name}`?"))
}

/// A construct that the language does not support.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Limit {
    #[error("a second sparse operand")]
    SecondSparse,
    #[error("visiting the stored entries at two different sets of indices at once")]
    TwoPatterns,
    #[error("a sparse operand of this shape")]
    SparseSizes,
    #[error("this use of `like`")]
    LikeOfInput,
    #[error("reading the sparse operand at other indices than those of a target that is like it")]
    LikeIndices,
    #[error("a shifted, fixed or repeated index on the left side, or of a sparse tensor,")]
    PlainIndices,
    #[error("the product of the indices `{}` and `{}`", .0[0], .0[1])]
    IndexProduct([String; 2]),
    #[error("dividing an index, or by one,")]
    DividedIndex,
    #[error("a stride that depends on the sparse operand's sizes")]
    VaryingStride,
    #[error("this use of `%`")]
    Remainder,
    #[error("an element as a subscript")]
    IndirectIndex,
    #[error("an index as a number")]
    IndexAsValue,
    #[error("a `for` loop")]
    OrderedLoop,
    #[error("a condition on an index")]
    IndexCondition,
    #[error("a constant, or a product of constants, outside the range from 1e-30 to 1e30")]
    Coefficient,
    #[error("a term with more than {0} indices")]
    Indices(usize),
    #[error("a program with more than {0} statements and reductions")]
    Nests(usize),
    #[error("a program that goes through the sparse operand more than {0} times")]
    SparseNests(usize),
}

impl Limit {
    /// A note that says what the language supports instead.
    fn advice(&self) -> &'static str {
        match self {
            Self::SecondSparse => "there is at most one sparse operand, and any number of dense ones",
            Self::TwoPatterns => {
                "give each its own reducer or statement, as in `sum[k](A[i, k] * sum[l](A[k, l] * x[l]))`"
            }
            Self::SparseSizes => "a sparse operand has two or three named sizes, as in `sparse T[I, J, K]`",
            Self::LikeOfInput | Self::LikeIndices => {
                "an output or a temp can take the sparse operand's pattern, as in `output D[M, N] like A` and `D[i, j] = A[i, j] * x[i]`"
            }
            Self::PlainIndices => {
                "each of their subscripts is an index of its own. A dense operand's may be any sum, as in `x[2*i + k - 1]`"
            }
            Self::IndexProduct(_) | Self::DividedIndex | Self::VaryingStride => {
                "a subscript adds up indices times fixed numbers or sizes, as in `I[c, y*S + r - P]`. A `size` line declares a size"
            }
            Self::Remainder => "a whole subscript may wrap around a size, as in `u[(i + 1) % N]`",
            Self::IndirectIndex => "gather with a sparse operand that holds ones, as in `A[i, k] * x[k]`",
            Self::IndexAsValue => {
                "pass the numbers in a dense operand, as in `dense position[N]` and `position[i]`. To leave out a matrix's diagonal, subtract `A[i, i] * x[i]`"
            }
            Self::OrderedLoop => {
                "a statement computes all its elements from earlier values, as in `x[i] = b[i] / A[i, i]`"
            }
            Self::IndexCondition => {
                "compare positions that a dense operand holds, as in `sum[k](where(at[k] < at[i], A[i, k] * x[k], 0))`"
            }
            Self::Coefficient => "pass it as a scalar operand, which `dense alpha` declares",
            Self::Indices(_) => "compute a part of the term in a statement of its own, into a `temp`",
            Self::Nests(_) | Self::SparseNests(_) => "split the program in two",
        }
    }
}

/// An error, with the range of bytes in the text that it points to.
#[derive(Debug)]
pub(super) struct SourceError {
    pub span: Range<usize>,
    pub cause: Cause,
}

pub(super) fn error_at<T>(span: &Range<usize>, cause: Cause) -> Result<T, SourceError> {
    Err(SourceError { span: span.clone(), cause })
}

/// A rendered diagnostic: the cause, the file, line and column, and the source line with the error underlined.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LanguageError(String);

impl LanguageError {
    pub(super) fn new(path: &str, text: &str, SourceError { span, cause }: SourceError) -> Self {
        let notes = if let Cause::Unsupported(limit) = &cause { Some(limit.advice().to_owned()) } else { None };
        let diagnostic =
            Diagnostic::error().with_message(&cause).with_label(Label::primary((), span)).with_notes_iter(notes);
        let rendered = term::emit_into_string(&term::Config::default(), &SimpleFile::new(path, text), &diagnostic)
            .unwrap_or_else(|_| format!("{path}: {cause}"));
        Self(rendered.trim_start_matches("error: ").trim_end().to_owned())
    }
}
