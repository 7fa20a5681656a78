//! Checks the `size` lines: each may name only sizes that exist, and none may depend on itself.

use std::collections::BTreeSet;

use foretune_core::nearest_name;

use super::error::{Cause, SourceError, error_at};
use super::parse::SizeSyntax;
use crate::compute::SizeLine;

/// Sorts the lines so that each follows those that it depends on. `tensor_sizes` are the names that the declarations of
/// tensors use.
pub(super) fn in_dependency_order(
    lines: &[&SizeSyntax<'_>],
    tensor_sizes: &BTreeSet<&str>,
) -> Result<Vec<SizeLine>, SourceError> {
    check_names(lines, tensor_sizes)?;
    let mut pending = lines.to_vec();
    let mut ordered = Vec::new();
    while !pending.is_empty() {
        let pending_names: BTreeSet<&str> = pending.iter().map(|line| line.name.text).collect();
        let (ready, blocked): (Vec<_>, Vec<_>) = pending
            .into_iter()
            .partition(|line| line.value.names.iter().all(|name| !pending_names.contains(name.text)));
        if ready.is_empty() {
            let name = &blocked[0].name;
            return error_at(&name.span, Cause::Circular(name.text.to_owned()));
        }
        for line in ready {
            ordered.push(SizeLine { name: line.name.text.to_owned(), formula: line.value.formula.clone() });
        }
        pending = blocked;
    }
    Ok(ordered)
}

fn check_names(lines: &[&SizeSyntax<'_>], tensor_sizes: &BTreeSet<&str>) -> Result<(), SourceError> {
    let declared = || tensor_sizes.iter().copied().chain(lines.iter().map(|line| line.name.text));
    for (position, SizeSyntax { name, value }) in lines.iter().enumerate() {
        if lines[..position].iter().any(|earlier| earlier.name.text == name.text) {
            return error_at(&name.span, Cause::Redeclared(name.text.to_owned()));
        }
        if let Some(unknown) = value.names.iter().find(|used| declared().all(|size| size != used.text)) {
            let nearest = nearest_name(unknown.text, declared().filter(|size| *size != name.text)).map(Into::into);
            return error_at(&unknown.span, Cause::Undeclared { name: unknown.text.into(), nearest });
        }
    }
    Ok(())
}
