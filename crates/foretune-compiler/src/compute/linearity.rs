//! Whether a program's results are linear in one of its operands.

use std::collections::BTreeMap;

use super::kernel::{Expression, Kernel, Operand};
use super::tree::{Reducer, Tree};

/// How a value depends on the operand.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Dependence {
    None,
    Linear,
    Other,
}

/// The dependence of each tensor, which is `None` unless it is listed.
type Known<'a> = BTreeMap<&'a str, Dependence>;

impl Kernel {
    pub(crate) fn is_linear_in(&self, operand: &str) -> bool {
        let mut known = Known::from([(operand, Dependence::Linear)]);
        for statement in &self.statements {
            known.insert(&statement.target.name, dependence(&statement.value, &known));
        }
        self.results().all(|result| known.get(&*result.name) == Some(&Dependence::Linear))
    }
}

fn dependence(expression: &Expression, known: &Known<'_>) -> Dependence {
    let of_children = Vec::from_iter(expression.children().iter().map(|child| dependence(child, known)));
    let varying = Vec::from_iter(of_children.iter().copied().filter(|child| *child != Dependence::None));
    match expression {
        Tree::Leaf(Operand::Read(access)) => known.get(&*access.tensor.name).copied().unwrap_or(Dependence::None),
        Tree::Leaf(Operand::Reduce(reduction)) => match dependence(&reduction.body, known) {
            Dependence::Linear if reduction.reducer != Reducer::Sum => Dependence::Other,
            of_body => of_body,
        },
        _ if varying.is_empty() => Dependence::None,
        Tree::Sum(_) if of_children.iter().all(|term| *term == Dependence::Linear) => Dependence::Linear,
        Tree::Product(_) if varying == [Dependence::Linear] => Dependence::Linear,
        _ => Dependence::Other,
    }
}
