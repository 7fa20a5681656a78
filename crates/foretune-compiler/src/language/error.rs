//! Mistakes in a `.ft` text, and how they are shown.

use std::ops::Range;

use codespan_reporting::diagnostic::{Diagnostic, Label};
use codespan_reporting::files::SimpleFile;
use codespan_reporting::term;

const SUPPORTED: &str = "an expression has one term with a sparse matrix, summed over one of its two indices, and any \
                         number of terms with no sum. The output has the matrix's other index, and at most one more, \
                         as in `C[i, j] = 2 * d[i] * A[i, k] * B[k, j] + D[i, j]`";

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Cause {
    #[error("expected {0}")]
    Expected(String),
    #[error("`{0}` is declared twice")]
    Redeclared(String),
    #[error("`{name}` is not declared{}", .nearest.as_ref().map_or(String::new(), |name| format!("; did you mean `{name}`?")))]
    Undeclared { name: String, nearest: Option<String> },
    #[error("`{0}` is declared but never used")]
    Unused(String),
    #[error("`{name}` is declared with {declared} indices, and used with {used}")]
    Rank { name: String, declared: usize, used: usize },
    #[error("index `{index}` runs over {here} here, but over {before} before")]
    SizesDisagree { index: String, here: String, before: String },
    #[error("index `{0}` of the output does not appear on the right side")]
    MissingIndex(String),
    #[error("`{0}` stands on the left side, so it must be declared as `output`")]
    NotOutput(String),
    #[error("the output `{0}` cannot be read; declare its old value as a `dense` operand")]
    OutputRead(String),
    #[error("{0} is not supported")]
    Unsupported(&'static str),
}

#[derive(Debug)]
pub(super) struct Mistake {
    pub span: Range<usize>,
    pub cause: Cause,
}

/// Shows as the cause, the file, line and column, and the line itself with the place marked.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LanguageError(String);

impl LanguageError {
    pub(super) fn new(path: &str, text: &str, Mistake { span, cause }: Mistake) -> Self {
        let notes = matches!(cause, Cause::Unsupported(_)).then(|| SUPPORTED.to_owned());
        let diagnostic =
            Diagnostic::error().with_message(&cause).with_label(Label::primary((), span)).with_notes_iter(notes);
        let shown = term::emit_into_string(&term::Config::default(), &SimpleFile::new(path, text), &diagnostic)
            .unwrap_or_else(|_| format!("{path}: {cause}"));
        Self(shown.trim_start_matches("error: ").trim_end().to_owned())
    }
}
