//! A view of the kernels that multiply a sparse matrix by dense operands, as SpMV and SpMM do.

use super::sum_of_products::{SumOfProducts, Term};
use crate::instance::Instance;

/// One term that sums over one of the matrix's indices, plus any terms with no sum. Every subscript is an index that
/// spans its mode, and the output has at most one index that the matrix lacks.
pub(crate) struct MatrixProduct {
    /// The term with the matrix is the first.
    pub kernel: SumOfProducts,
    /// The indices of the matrix's rows and columns.
    pub matrix_indices: [String; 2],
    /// The extent of the output's other index, which is a constant. It is 1 if there is no such index.
    pub dense_columns: usize,
}

impl MatrixProduct {
    pub fn of(instance: &Instance) -> Option<Self> {
        let kernel = SumOfProducts::of(&instance.kernel)?;
        let (product, addends) = kernel.terms.split_first()?;
        let matrix_indices: [String; 2] = product.sparse.clone()?.try_into().ok()?;
        let [(summed, _)] = &product.summed[..] else { return None };
        let reads_whole_modes = |term: &Term| {
            let mut modes = term.factors.iter().flat_map(|access| access.subscripts.iter().zip(&access.tensor.sizes));
            modes.all(|(subscript, size)| kernel.spans_mode(term, subscript, size))
        };
        let is_product = matrix_indices.contains(summed)
            && addends.iter().all(|term| kernel.is_addend(term))
            && kernel.terms.iter().all(reads_whole_modes);

        let output_modes = kernel.indices.iter().zip(&kernel.output.sizes);
        let dense_columns = match Vec::from_iter(output_modes.filter(|(index, _)| !matrix_indices.contains(index)))[..]
        {
            [] => 1,
            [(_, size)] => instance.bind(size).number()? as usize,
            _ => return None,
        };
        is_product.then_some(Self { kernel, matrix_indices, dense_columns })
    }

    /// Whether the output runs along the matrix's columns.
    pub fn is_transposed(&self) -> bool {
        self.kernel.indices.contains(&self.matrix_indices[1])
    }
}
