//! What host code needs in order to launch a GPU kernel: its name and its grid size.

use super::dialect::{Notation, notation};
use crate::ir::{Expr, Program};

/// The name of the kernel for one launch of a program.
pub(crate) fn entry_name(program_name: &str, launch: usize) -> String {
    format!("{program_name}_launch{launch}")
}

/// Prints a launch's number of blocks as a C expression for the host, with `prefix` before each scalar's name.
pub(crate) fn grid_size_in_c(program: &Program, blocks: &Expr, prefix: &str) -> String {
    match blocks {
        Expr::Int(count) => count.to_string(),
        Expr::Scalar(position) => format!("{prefix}{}", program.arguments[*position].name),
        Expr::Binary(operator, left, right) if let Notation::Infix { symbol, .. } = notation(*operator) => {
            format!("({} {symbol} {})", grid_size_in_c(program, left, prefix), grid_size_in_c(program, right, prefix))
        }
        _ => unreachable!("a grid is only arithmetic on scalars, and not {blocks:?}"),
    }
}
