//! Plain counted loops over a nest's dense indices.

use super::address::lowered;
use super::{Bindings, Range};
use crate::compute::Nest;
use crate::ir::{Expr, Program, Stmt};

/// The range of each index. One that has no counted loop has the single value zero.
pub(super) fn whole_ranges(program: &mut Program, nest: &Nest) -> Vec<Range> {
    let looped = nest.looped();
    let end =
        |index| if looped.contains(&index) { lowered(program, &nest.indices[index].extent) } else { Expr::Int(1) };
    (0..nest.indices.len()).map(end).map(|end| [Expr::Int(0), end]).collect()
}

/// Loops over all values of these indices, from the outermost on. `body` is given them after the `outer` ones.
pub(super) fn over_indices(
    program: &mut Program,
    nest: &Nest,
    indices: &[usize],
    outer: &[(usize, Expr)],
    body: &mut dyn FnMut(&mut Program, Bindings) -> Vec<Stmt>,
) -> Vec<Stmt> {
    let Some((&index, inner)) = indices.split_first() else { return body(program, outer.to_vec()) };
    let mut with_value =
        |program: &mut Program, value| over_indices(program, nest, inner, &[outer, &[(index, value)]].concat(), body);
    match lowered(program, &nest.indices[index].extent) {
        Expr::Int(1) => with_value(program, Expr::Int(0)),
        extent => vec![program.repeat("at", [0.into(), extent], 1, with_value)],
    }
}
