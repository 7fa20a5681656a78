//! Spells the language's operators in the few nodes of the expression tree.

use super::error::Limit;
use crate::compute::function::{EQUAL, LESS, LESS_EQUAL, NOT_EQUAL, POWER, SQRT};
use crate::compute::{Expression, MAX_COEFFICIENT, Operand, Tree};

/// A power with a whole exponent becomes a product if that has at most this many nodes.
const MAX_EXPANDED_NODES: usize = 64;
const MAX_EXPANDED_EXPONENT: f64 = 8.0;

pub(super) fn negated_if(is_negated: bool, value: Expression) -> Expression {
    if is_negated { Tree::product([Tree::Constant(-1.0), value]) } else { value }
}

/// Only the division by a power of two becomes a multiplication, since no other gives the same result.
pub(super) fn reciprocal(divisor: Expression) -> Expression {
    match divisor {
        Tree::Constant(constant) if constant.is_normal() && constant.abs().log2().round().exp2() == constant.abs() => {
            Tree::Constant(1.0 / constant)
        }
        other => Tree::Reciprocal(other.into()),
    }
}

fn nodes(expression: &Expression) -> usize {
    match expression {
        Tree::Leaf(Operand::Reduce(reduction)) => 1 + nodes(&reduction.body),
        _ => 1 + expression.children().iter().map(nodes).sum::<usize>(),
    }
}

pub(super) fn power(base: Expression, exponent: Expression) -> Expression {
    match exponent {
        Tree::Constant(0.5) => Tree::Call(&SQRT, vec![base]),
        Tree::Constant(whole)
            if whole.fract() == 0.0
                && (1.0..=MAX_EXPANDED_EXPONENT).contains(&whole.abs())
                && nodes(&base) * whole.abs() as usize <= MAX_EXPANDED_NODES =>
        {
            let product = Tree::product(vec![base; whole.abs() as usize]);
            if whole < 0.0 { reciprocal(product) } else { product }
        }
        _ => Tree::Call(&POWER, vec![base, exponent]),
    }
}

pub(super) fn comparison(operator: &str, left: Expression, right: Expression) -> Expression {
    match operator {
        "<" => Tree::Call(&LESS, vec![left, right]),
        ">" => Tree::Call(&LESS, vec![right, left]),
        "<=" => Tree::Call(&LESS_EQUAL, vec![left, right]),
        ">=" => Tree::Call(&LESS_EQUAL, vec![right, left]),
        "==" => Tree::Call(&EQUAL, vec![left, right]),
        _ => Tree::Call(&NOT_EQUAL, vec![left, right]),
    }
}

/// Applies `sum` to a term, and keeps the term's constant factors and non-zero constant divisors outside it.
pub(super) fn scaled_sum(
    term: Expression,
    sum: impl FnOnce(Expression) -> Result<Expression, Limit>,
) -> Result<Expression, Limit> {
    let is_constant = |factor: &Expression| match factor {
        Tree::Reciprocal(divisor) => matches!(**divisor, Tree::Constant(constant) if constant != 0.0),
        _ => matches!(factor, Tree::Constant(_)),
    };
    let (constants, varying): (Vec<_>, Vec<_>) = term.factors().iter().cloned().partition(is_constant);
    Ok(Tree::product([sum(Tree::product(varying))?].into_iter().chain(constants)))
}

pub(super) fn check_coefficient(expression: Expression) -> Result<Expression, Limit> {
    let magnitude = expression.split_coefficient().0.abs();
    if magnitude == 0.0 || magnitude.log10().abs() <= MAX_COEFFICIENT.log10() {
        Ok(expression)
    } else {
        Err(Limit::Coefficient)
    }
}
