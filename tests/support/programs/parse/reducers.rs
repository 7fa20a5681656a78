//! The language's rules for reducers: which sums are implicit, and what each reducer visits.

use std::collections::BTreeSet;

use crate::support::programs::syntax::{Expr, Operation, Reducer, Tensor};

/// Sums each top-level term over those of its free indices that the left side lacks.
pub fn with_explicit_sums(value: Expr, left_indices: &str, tensors: &[Tensor]) -> Expr {
    if let Expr::Apply(operation @ (Operation::Add | Operation::Subtract), terms) = value {
        let terms = terms.into_iter().map(|term| with_explicit_sums(term, left_indices, tensors));
        return Expr::Apply(operation, terms.collect());
    }
    let summed = BTreeSet::from_iter(value.free_indices().chars().filter(|index| !left_indices.contains(*index)));
    if summed.is_empty() { value } else { reduce(Operation::Add, String::from_iter(summed), value, tensors) }
}

pub fn reduce(operation: Operation, indices: String, body: Expr, tensors: &[Tensor]) -> Expr {
    let mut patterns = BTreeSet::from_iter(unowned_patterns(&body));
    patterns.retain(|pattern| overlap(pattern, &indices));
    assert!(patterns.len() <= 1, "the reducer over {indices} owns {patterns:?}");
    let pattern = patterns.first().map(|pattern| pattern.to_string());

    let dense_indices = indices.chars().filter(|index| !pattern.iter().any(|pattern| pattern.contains(*index)));
    let dense_loops = dense_indices.map(|index| (index, extent(index, &body, tensors))).collect();
    let diagonals = indices.chars().filter(|index| body.nodes().contains(&&Expr::Diagonal(*index))).collect();
    let may_be_factored = operation == Operation::Add && may_be_factored(&body, &indices);
    Expr::Reduce(Box::new(Reducer { operation, indices, pattern, dense_loops, diagonals, may_be_factored, body }))
}

fn overlap(indices: &str, others: &str) -> bool {
    indices.contains(|index| others.contains(index))
}

/// Lists the indices of each pattern read that no reducer within the expression owns.
fn unowned_patterns(expr: &Expr) -> Vec<&str> {
    match expr {
        Expr::Number(_) | Expr::Name(_) | Expr::Read { .. } | Expr::Diagonal(_) => Vec::new(),
        Expr::PatternRead { indices, .. } => vec![indices],
        Expr::Apply(_, arguments) => arguments.iter().flat_map(unowned_patterns).collect(),
        Expr::Reduce(inner) => {
            unowned_patterns(&inner.body).into_iter().filter(|pattern| !overlap(pattern, &inner.indices)).collect()
        }
    }
}

/// Returns the size of the first mode in which the index is the whole subscript.
fn extent(index: char, body: &Expr, tensors: &[Tensor]) -> Expr {
    let size_in = |node: &Expr| match node {
        Expr::Read { tensor, subscripts } => {
            Some(&tensors[*tensor].shape[subscripts.iter().position(|subscript| *subscript == Expr::Name(index))?])
        }
        Expr::PatternRead { tensor, indices } => Some(&tensors[*tensor].shape[indices.find(index)?]),
        Expr::Diagonal(row) if *row == index => Some(&tensors.iter().find(|tensor| tensor.has_pattern)?.shape[0]),
        _ => None,
    };
    body.nodes().into_iter().find_map(size_in).unwrap_or_else(|| panic!("`{index}` has no extent")).clone()
}

fn may_be_factored(body: &Expr, summed: &str) -> bool {
    use Operation::{Add, Bracket, Divide, Multiply, Negate, Subtract};
    match body {
        Expr::Number(_) => false,
        Expr::Reduce(inner) if inner.operation == Add => true,
        Expr::Apply(Add | Subtract | Multiply | Divide | Negate | Bracket, arguments) => {
            arguments.iter().any(|argument| may_be_factored(argument, summed))
        }
        factor => summed.chars().any(|index| !factor.free_indices().contains(index)),
    }
}
