//! Decides which loop visits the stored entries at which a tensor with a pattern is read.

use super::error::Limit;
use crate::compute::{Entries, Expression, Operand, Reducer, Reduction, Tree};

/// The entries that all the open reads share, if there are any such reads.
fn common_entries(expression: &Expression) -> Result<Option<Entries>, Limit> {
    let open = expression.open_entries();
    match open.iter().find(|entries| **entries != open[0]) {
        Some(_) => Err(Limit::TwoPatterns),
        None => Ok(open.into_iter().next()),
    }
}

/// Builds a reduction, which visits only stored entries if it binds an index of an open read.
pub(super) fn reduction(
    reducer: Reducer,
    indices: Vec<(String, crate::compute::Formula)>,
    body: Expression,
) -> Result<Expression, Limit> {
    let mut reduction = Reduction { reducer, indices, entries: None, diagonal_indices: Vec::new(), body };
    if reduction.body.open_entries().iter().flat_map(|entries| &entries.indices).any(|index| reduction.binds(index)) {
        reduction.entries = common_entries(&reduction.body)?;
    }
    let diagonals = reduction.body.accesses().into_iter().filter(|access| access.is_diagonal());
    let on_diagonal = Vec::from_iter(diagonals.flat_map(|access| access.indices().cloned()));
    let bound = reduction.indices.iter().map(|(index, _)| index.clone());
    reduction.diagonal_indices = bound.filter(|index| on_diagonal.contains(index)).collect();
    Ok(reduction.into())
}

fn has_open_factor(expression: &Expression) -> bool {
    match expression {
        Tree::Leaf(Operand::Read(read)) => read.entries().is_some(),
        Tree::Product(factors) => factors.iter().any(has_open_factor),
        _ => false,
    }
}

/// The product of these factors, in which only the first open factor stays open. The product is then linear in the
/// entry that is visited, so that repeated entries count as their sum.
fn with_one_open_read(factors: &[Expression]) -> Result<Expression, Limit> {
    let first_open = factors.iter().position(has_open_factor);
    let close = |(position, factor): (usize, &Expression)| match factor {
        _ if Some(position) != first_open => scatter_open_reads(factor),
        Tree::Product(inner) => with_one_open_read(inner),
        _ => Ok(factor.clone()),
    };
    Ok(Tree::product(factors.iter().enumerate().map(close).collect::<Result<Vec<_>, _>>()?))
}

/// Closes the reads that are still open in a statement with a dense target. A product with such a factor is evaluated
/// at the stored entries, and is zero elsewhere.
pub(super) fn scatter_open_reads(expression: &Expression) -> Result<Expression, Limit> {
    if has_open_factor(expression) {
        let (coefficient, factors) = expression.split_coefficient();
        let scattered = Reduction {
            reducer: Reducer::Sum,
            indices: Vec::new(),
            entries: common_entries(expression)?,
            diagonal_indices: Vec::new(),
            body: with_one_open_read(factors)?,
        };
        return Ok(Tree::product([Tree::Constant(coefficient), scattered.into()]));
    }
    match expression {
        Tree::Leaf(Operand::Reduce(reduction)) if reduction.entries.is_none() => {
            let mut reduction = (**reduction).clone();
            if reduction.reducer == Reducer::Sum && has_open_factor(&reduction.body) {
                reduction.entries = common_entries(&reduction.body)?;
                reduction.body = with_one_open_read(reduction.body.factors())?;
            } else {
                reduction.body = scatter_open_reads(&reduction.body)?;
            }
            Ok(reduction.into())
        }
        Tree::Leaf(_) => Ok(expression.clone()),
        _ => {
            let mut children =
                expression.children().iter().map(scatter_open_reads).collect::<Result<Vec<_>, _>>()?.into_iter();
            Ok(expression.map_children(|_| children.next().expect("each child was replaced")))
        }
    }
}
