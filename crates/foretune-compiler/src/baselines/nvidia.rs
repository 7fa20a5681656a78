//! The baselines on CUDA: cuBLAS and cuSPARSE.

use foretune_core::{Body, SparseCall, Stages};

use super::baseline::{Baseline, blas_name, sparse_argument_names};
use super::recognise::{as_blas_call, as_sparse_product};
use crate::format::transposition;
use crate::instance::Instance;
use crate::reference::MatrixProduct;
use crate::target::names::argument_name;

/// The names of the transposed matrix's rows, columns, row offsets, column indices and values.
const TRANSPOSED_ARGUMENTS: [&str; 5] = ["cols", "rows", "transposed_ptr", "transposed_idx", "transposed_value"];

/// cuSPARSE's algorithms for CSR, or cuBLAS's routine. There are none unless one call computes the expression.
pub fn nvidia(instance: &Instance) -> Vec<Baseline> {
    if let Some(product) = as_sparse_product(instance) {
        return cusparse(instance, &product);
    }
    let Some(call) = as_blas_call(instance) else { return Vec::new() };
    let name = format!("cuBLAS {}", blas_name(&call));
    vec![Baseline { name, stages: Stages::new(None, Body::Blas(call)), needs_new_worker: false }]
}

fn cusparse(instance: &Instance, product: &MatrixProduct) -> Vec<Baseline> {
    let prepare = product.is_transposed().then(|| transposition(instance));
    let matrix_arguments = match prepare {
        Some(_) => TRANSPOSED_ARGUMENTS.map(String::from).into(),
        None => sparse_argument_names(instance),
    };
    let mut names = matrix_arguments.into_iter().chain(instance.kernel.operands().map(argument_name));
    let arguments = std::array::from_fn(|_| names.next().unwrap_or_default());
    let columns = product.dense_columns;
    let (routine, algorithms) = if columns == 1 { ("SPMV", 1..=2) } else { ("SPMM", 1..=3) };
    let baseline = |algorithm| {
        let call = SparseCall { algorithm, dtype: instance.dtype, columns, arguments: arguments.clone() };
        Baseline {
            name: format!("CUSPARSE_{routine}_CSR_ALG{algorithm}"),
            stages: Stages::new(prepare.clone(), Body::Sparse(call)),
            needs_new_worker: false,
        }
    };
    algorithms.map(baseline).collect()
}
