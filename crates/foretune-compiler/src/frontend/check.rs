//! Turns a syntax tree into a [`Kernel`]. Nothing may be read before it is written, and all that is declared is used.

use std::collections::BTreeSet;

use super::error::{Cause, Limit, SourceError, error_at};
use super::parse::{Assignment, Syntax};
use super::scope::Scope;
use super::statement::check_statement;
use crate::compute::{Expression, Formula, Kernel, Reduction, Statement, TensorKind};

/// The limit on a program's statements and reductions together, each of which may become a loop nest.
const MAX_NESTS: usize = 128;
/// The limit on those that go through the sparse operand, each of which may keep a copy of it.
const MAX_SPARSE_NESTS: usize = 12;

pub(super) fn check(syntax: Syntax<'_>) -> Result<Kernel, SourceError> {
    let scope = Scope::new(&syntax)?;
    let mut statements: Vec<Statement> = Vec::new();
    for statement in &syntax.statements {
        let checked = check_statement(&scope, syntax.text, statement)?;
        let old_value = (statement.assignment != Assignment::Plain).then_some(&statement.target);
        for read in old_value.into_iter().chain(statement.value.reads()).filter(|read| !scope.is_size_value(read)) {
            let tensor = scope.resolve(read)?.access.tensor;
            let is_unset = matches!(tensor.kind, TensorKind::Output | TensorKind::Temporary)
                && statements.iter().all(|earlier| earlier.target != tensor);
            if is_unset {
                return error_at(&read.name.span, Cause::ReadBeforeWritten(tensor.name));
            }
        }
        statements.push(checked);
        if let Some(limit) = exceeded_limit(&statements) {
            return error_at(&statement.target.name.span, Cause::Unsupported(limit));
        }
    }
    check_tensors_are_used(&syntax, &scope)?;
    check_sizes_are_used(&syntax, &scope)?;
    let tensors = scope.tensors.iter().map(|declared| declared.tensor.clone()).collect();
    Ok(Kernel { tensors, statements, size_lines: scope.size_lines.clone() })
}

fn all_reductions(expression: &Expression) -> Vec<&Reduction> {
    let mut reductions = expression.reductions();
    for outer in expression.reductions() {
        reductions.extend(all_reductions(&outer.body));
    }
    reductions
}

fn exceeded_limit(statements: &[Statement]) -> Option<Limit> {
    let reductions = Vec::from_iter(statements.iter().flat_map(|statement| all_reductions(&statement.value)));
    let sparse_reductions =
        reductions.iter().filter(|reduction| reduction.entries.is_some() || !reduction.body.open_entries().is_empty());
    let sparse_targets = statements.iter().filter(|statement| statement.target.pattern.is_some());
    if sparse_reductions.count() + sparse_targets.count() > MAX_SPARSE_NESTS {
        return Some(Limit::SparseNests(MAX_SPARSE_NESTS));
    }
    (statements.len() + reductions.len() > MAX_NESTS).then_some(Limit::Nests(MAX_NESTS))
}

fn check_tensors_are_used(syntax: &Syntax<'_>, scope: &Scope<'_>) -> Result<(), SourceError> {
    for declared in &scope.tensors {
        let name = &declared.tensor.name;
        let is_read = syntax.reads().any(|read| read.name.text == name);
        let is_written = syntax.targets().any(|target| target.name.text == name);
        // A tensor that is `like` the sparse operand uses its pattern, even if nothing reads its values.
        let lends_pattern = scope.tensors.iter().any(|other| other.like.is_some_and(|like| like.text == name));
        let cause = match declared.tensor.kind {
            TensorKind::InOut if is_read && !is_written => Cause::NeverWritten(name.clone()),
            TensorKind::InOut | TensorKind::Output if is_written => continue,
            _ if is_read || lends_pattern => continue,
            _ => Cause::Unused(name.clone()),
        };
        return error_at(&declared.name.span, cause);
    }
    Ok(())
}

fn check_sizes_are_used(syntax: &Syntax<'_>, scope: &Scope<'_>) -> Result<(), SourceError> {
    let tensor_sizes = scope.tensors.iter().flat_map(|declared| &declared.tensor.sizes);
    let formulas = tensor_sizes.chain(scope.size_lines.iter().map(|line| &line.formula));
    let mut used: BTreeSet<&str> = formulas.flat_map(Formula::sizes).map(String::as_str).collect();
    for read in syntax.reads() {
        let in_subscripts = read.subscripts.iter().flat_map(|subscript| &subscript.names).map(|name| name.text);
        used.extend(in_subscripts.filter(|name| !scope.is_index(name)));
        used.extend(scope.is_size_value(read).then_some(read.name.text));
    }
    match syntax.size_lines().find(|line| !used.contains(line.name.text)) {
        Some(unused) => error_at(&unused.name.span, Cause::Unused(unused.name.text.to_owned())),
        None => Ok(()),
    }
}
