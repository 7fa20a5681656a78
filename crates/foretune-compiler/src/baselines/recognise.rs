//! Recognises the expressions that one call of a vendor's library computes.

use foretune_core::BlasCall;

use crate::compute::{Access, Formula};
use crate::instance::Instance;
use crate::reference::{MatrixProduct, SumOfProducts};
use crate::target::names::argument_name;

/// Matches SpMV and SpMM: the sparse matrix times one row-major operand, with no coefficient and no other term.
pub(super) fn as_sparse_product(instance: &Instance) -> Option<MatrixProduct> {
    let product = MatrixProduct::of(instance)?;
    let [term] = &product.kernel.terms[..] else { return None };
    let [dense] = &term.factors[..] else { return None };
    let (row, trailing) = product.kernel.indices.split_first()?;
    let expected = term.summed.iter().map(|(index, _)| index).chain(trailing).map(Some);
    let is_row_major = product.matrix_indices.contains(row) && dense.subscripts.iter().map(Formula::index).eq(expected);
    (is_row_major && term.coefficient == 1.0).then_some(product)
}

/// Matches GEMM, GEMV and DOT: a constant times two dense operands, which share one reduction index and each have at
/// most one of the output's indices.
pub(super) fn as_blas_call(instance: &Instance) -> Option<BlasCall> {
    let kernel = SumOfProducts::of(&instance.kernel)?;
    let [term] = &kernel.terms[..] else { return None };
    let [first, second] = &term.factors[..] else { return None };
    let [(reduction, _)] = &term.summed[..] else { return None };
    if kernel.sparse.is_some() || kernel.indices.len() > 2 {
        return None;
    }
    let row = kernel.indices.first();
    let column = kernel.indices.get(1);
    let reduction = Some(reduction);

    // An index that the output lacks has extent 1. An extent that is not a constant does not match.
    let extent = |wanted: Option<&String>| match kernel.extents(term).find(|(index, _)| Some(*index) == wanted) {
        Some((_, extent)) => instance.bind(extent).number().map(|extent| extent as usize),
        None => Some(1),
    };
    // An operand matches if it has exactly the expected indices, in that order or transposed.
    let is_transposed = |access: &Access, expected: [Option<&String>; 2]| {
        let mut modes = access.subscripts.iter().zip(&access.tensor.sizes);
        let found = Vec::from_iter(access.subscripts.iter().map(Formula::index));
        let expected = Vec::from_iter(expected.into_iter().filter(Option::is_some));
        let matches = modes.all(|(subscript, size)| kernel.spans_mode(term, subscript, size))
            && (found == expected || found.iter().eq(expected.iter().rev()));
        matches.then(|| found != expected)
    };
    [[first, second], [second, first]].into_iter().find_map(|[left, right]| {
        Some(BlasCall {
            dtype: instance.dtype,
            shape: [extent(row)?, extent(column)?, extent(reduction)?],
            transposed: [is_transposed(left, [row, reduction])?, is_transposed(right, [reduction, column])?],
            scale: term.coefficient,
            arguments: [&left.tensor, &right.tensor, &kernel.output].map(argument_name),
        })
    })
}
