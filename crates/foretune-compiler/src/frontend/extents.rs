//! Infers the extent of each index, and checks that the indices of one loop nest can name its parameters.

use std::collections::BTreeSet;
use std::ops::Range;

use super::error::{Cause, Limit, SourceError, error_at};
use super::parse::Token;
use super::scope::ResolvedAccess;
use crate::compute::{Access, Formula, Tensor};

/// The limit on the indices that are in scope at once. Each has a loop, and each loop may double the generated code.
const MAX_INDICES: usize = 10;

pub(super) type Extents = Vec<(String, Formula)>;

/// Gives each of the `wanted` indices the size of the modes in `reads` where it stands alone, in the order found.
///
/// A mode that any of `statement_reads` has at an offset or with a stride may be padded, so it gives the extent only if
/// no other mode does. The indices in `known` are only checked.
pub(super) fn infer_extents(
    wanted: &[&Token<'_>],
    known: &Extents,
    reads: &[ResolvedAccess<'_>],
    statement_reads: &[ResolvedAccess<'_>],
) -> Result<Extents, SourceError> {
    let is_shifted_mode = |tensor: &Tensor, mode: usize| {
        statement_reads.iter().any(|read| read.access.tensor == *tensor && read.access.subscripts[mode].is_shifted())
    };
    let mut extents = known.clone();
    for in_shifted_modes in [false, true] {
        let settled = if in_shifted_modes { extents.len() } else { 0 };
        for ResolvedAccess { access: Access { tensor, subscripts }, syntax } in reads {
            for (mode, (subscript, size)) in subscripts.iter().zip(&tensor.sizes).enumerate() {
                let Some(index) = subscript.index().filter(|_| is_shifted_mode(tensor, mode) == in_shifted_modes)
                else {
                    continue;
                };
                match extents.iter().position(|(earlier, _)| earlier == index) {
                    None if wanted.iter().any(|name| name.text == index) => extents.push((index.clone(), size.clone())),
                    Some(earlier) if earlier >= settled && extents[earlier].1 != *size => {
                        let before = extents[earlier].1.to_string();
                        let cause = Cause::SizesDisagree { index: index.clone(), here: size.to_string(), before };
                        return error_at(&syntax.subscripts[mode].span, cause);
                    }
                    None | Some(_) => {}
                }
            }
        }
    }
    match wanted.iter().find(|name| extents.iter().all(|(index, _)| index != name.text)) {
        Some(name) => error_at(&name.span, Cause::NoExtent(name.text.to_owned())),
        None => Ok(extents.split_off(known.len())),
    }
}

/// Checks the indices that are in scope at one place. `names` has a token for each, and `span` is that of the place.
pub(super) fn check_loops(extents: &Extents, names: &[&Token<'_>], span: &Range<usize>) -> Result<(), SourceError> {
    let indices = Vec::from_iter(extents.iter().map(|(index, _)| index.as_str()));
    if let Some(index) = ambiguous_index(&indices) {
        let span = names.iter().find(|name| name.text == index).map_or(span, |name| &name.span);
        return error_at(span, Cause::IndexName(index.to_owned()));
    }
    if indices.len() > MAX_INDICES { error_at(span, Cause::Unsupported(Limit::Indices(MAX_INDICES))) } else { Ok(()) }
}

/// Finds an index whose name would make the space's parameters ambiguous. Parameters have indices and `none` as values,
/// and join two indices into a name, as `outer_i_j` does.
fn ambiguous_index<'a>(indices: &[&'a str]) -> Option<&'a str> {
    let mut joined_names = BTreeSet::new();
    let mut pairs = indices.iter().flat_map(|first| indices.iter().map(move |second| [*first, *second]));
    let collision = pairs.find(|[first, second]| first != second && !joined_names.insert(format!("{first}_{second}")));
    indices.iter().copied().find(|index| *index == "none").or(collision.map(|[first, _]| first))
}
