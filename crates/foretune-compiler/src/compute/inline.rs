//! Fuses statements: a temporary whose every element is read once is computed where it is read.

use std::collections::{BTreeMap, BTreeSet};

use super::kernel::{Access, Entries, Expression, Operand, Reduction, Statement, TensorKind};
use super::tree::{MAX_COEFFICIENT, Tree};

pub(super) fn inline_temporaries(statements: &[Statement]) -> Vec<Statement> {
    let mut statements = statements.to_vec();
    let mut position = 0;
    while position < statements.len() {
        match only_reader(&statements, position) {
            Some(reader) => {
                statements[reader].value = inlined(&statements[position], &statements[reader]);
                statements.remove(position);
            }
            None => position += 1,
        }
    }
    statements
}

/// Finds the statement that can take over the definition at `position` with no more work and the same result.
fn only_reader(statements: &[Statement], position: usize) -> Option<usize> {
    let Statement { target, value, .. } = &statements[position];
    let definitions = statements.iter().filter(|statement| statement.target == *target).count();
    let mut readers = Vec::new();
    for (number, statement) in statements.iter().enumerate() {
        statement.value.visit_reads(&statement.extents(), &mut |access, extents| {
            if access.tensor == *target {
                let spans_mode = |(index, extent): &(String, _)| {
                    let mut modes = access.subscripts.iter().zip(&target.sizes);
                    modes.any(|(subscript, size)| subscript.index() == Some(index) && size == extent)
                };
                let reads_each_once = extents.len() == target.sizes.len() && extents.iter().all(spans_mode);
                // A reduction inside another one would get a temporary again.
                let is_in_reduction = !statement.value.leaves().contains(&&Operand::Read(access.clone()));
                readers.push((number, reads_each_once && (!is_in_reduction || value.reductions().is_empty())));
            }
        });
    }
    let [(reader, true)] = readers[..] else { return None };
    let is_needed = |statement: &Statement| value.accesses().iter().any(|access| access.tensor == statement.target);
    let is_single_temporary = target.kind == TensorKind::Temporary && definitions == 1;
    let constants_fold =
        coefficient_decades(value) + coefficient_decades(&statements[reader].value) <= MAX_COEFFICIENT.log10();
    (is_single_temporary && constants_fold && !statements[position + 1..=reader].iter().any(is_needed))
        .then_some(reader)
}

/// A bound on the powers of ten, up or down, of any product of an expression's constant factors.
fn coefficient_decades(expression: &Expression) -> f64 {
    let (coefficient, factors) = expression.split_coefficient();
    let within = |factor: &Expression| match factor {
        Tree::Leaf(Operand::Reduce(reduction)) => coefficient_decades(&reduction.body),
        _ => factor.children().iter().map(coefficient_decades).sum(),
    };
    let own = if coefficient == 0.0 { 0.0 } else { coefficient.abs().log10().abs() };
    own + factors.iter().map(within).sum::<f64>()
}

fn bound_indices(expression: &Expression) -> Vec<String> {
    let within = |reduction: &Reduction| {
        Vec::from_iter(reduction.indices.iter().map(|(index, _)| index.clone()).chain(bound_indices(&reduction.body)))
    };
    expression.reductions().into_iter().flat_map(within).collect()
}

/// The reader's value, with the definition in place of its read.
fn inlined(definition: &Statement, reader: &Statement) -> Expression {
    map_reads(&reader.value, &|name| name.clone(), &|access| {
        if access.tensor != definition.target {
            return access.into();
        }
        let at = Vec::from_iter(access.indices().cloned());
        let mut names = BTreeMap::from_iter(definition.indices.iter().cloned().zip(at.iter().cloned()));
        let bound = BTreeSet::from_iter(bound_indices(&definition.value));
        for index in bound.iter().filter(|index| at.contains(index)) {
            let mut candidates = (2..).map(|number| format!("{index}{number}"));
            let is_unused = |name: &String| !bound.contains(name) && names.values().all(|taken| taken != name);
            names.insert(index.clone(), candidates.find(is_unused).expect("the candidates are endless"));
        }
        map_reads(&definition.value, &|name| names.get(name).unwrap_or(name).clone(), &Expression::from)
    })
}

/// Renames every index, and then replaces every read.
fn map_reads(
    expression: &Expression,
    rename: &dyn Fn(&String) -> String,
    replace: &dyn Fn(Access) -> Expression,
) -> Expression {
    expression.substitute(&mut |operand| match operand {
        Operand::Size(_) => Tree::Leaf(operand.clone()),
        Operand::Read(Access { tensor, subscripts }) => {
            let subscripts = subscripts.iter().map(|subscript| subscript.renamed(rename)).collect();
            replace(Access { tensor: tensor.clone(), subscripts })
        }
        Operand::Reduce(reduction) => Expression::from(Reduction {
            reducer: reduction.reducer,
            indices: reduction.indices.iter().map(|(index, extent)| (rename(index), extent.clone())).collect(),
            entries: reduction.entries.as_ref().map(|Entries { pattern, indices }| Entries {
                pattern: pattern.clone(),
                indices: indices.iter().map(rename).collect(),
            }),
            diagonal_indices: reduction.diagonal_indices.iter().map(rename).collect(),
            body: map_reads(&reduction.body, rename, replace),
        }),
    })
}
