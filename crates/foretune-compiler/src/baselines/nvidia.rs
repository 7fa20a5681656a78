//! The baselines on CUDA: cuBLAS and cuSPARSE.

use foretune_core::{Body, SparseCall, Stages, VendorFormat};

use super::baseline::{Baseline, blas_name, sparse_argument_names};
use super::recognise::{as_blas_call, as_sparse_product};
use crate::format::vendor_storage;
use crate::instance::Instance;
use crate::reference::MatrixProduct;
use crate::target::gpu::CUDA_WARP;
use crate::target::names::argument_name;

/// The names of the transposed matrix's rows, columns, row offsets, column indices and values.
const TRANSPOSED_ARGUMENTS: [&str; 5] = ["cols", "rows", "transposed_ptr", "transposed_idx", "transposed_value"];
/// The names of the arrays of the other formats.
const PACKED_ARRAYS: [&str; 3] = ["vendor_ptr", "vendor_idx", "vendor_value"];
/// These are the usual numbers of unknowns at a mesh's node, and the usual blocks of pruned weights.
const BLOCK_SIDES: [usize; 6] = [2, 3, 4, 6, 8, 16];

/// cuSPARSE's formats and algorithms, or cuBLAS's routine. There are none unless one call computes the expression.
pub fn nvidia(instance: &Instance) -> Vec<Baseline> {
    if let Some(product) = as_sparse_product(instance) {
        return cusparse(instance, &product);
    }
    let Some(call) = as_blas_call(instance) else { return Vec::new() };
    let name = format!("cuBLAS {}", blas_name(&call));
    vec![Baseline { name, stages: Stages::new(None, Body::Blas(call)), needs_new_worker: false }]
}

fn cusparse(instance: &Instance, product: &MatrixProduct) -> Vec<Baseline> {
    let (columns, is_transposed) = (product.dense_columns, product.is_transposed());
    let (routine, algorithms) = if columns == 1 { ("SPMV", 1..=2) } else { ("SPMM", 1..=3) };
    let sliced = (columns == 1).then_some(VendorFormat::SlicedEll { height: CUDA_WARP });
    let formats = algorithms.map(|algorithm| VendorFormat::Csr { algorithm }).chain(sliced);
    let baseline = |format: VendorFormat| {
        let mut matrix_arguments = match is_transposed {
            true => TRANSPOSED_ARGUMENTS.map(String::from).into(),
            false => sparse_argument_names(instance),
        };
        if !matches!(format, VendorFormat::Csr { .. }) {
            matrix_arguments.splice(2.., PACKED_ARRAYS.map(String::from));
        }
        let mut names = matrix_arguments.into_iter().chain(instance.kernel.operands().map(argument_name));
        let arguments = std::array::from_fn(|_| names.next().unwrap_or_default());
        let call = SparseCall { format, dtype: instance.dtype, columns, arguments };
        Baseline {
            name: match format {
                VendorFormat::Csr { algorithm } => format!("CUSPARSE_{routine}_CSR_ALG{algorithm}"),
                VendorFormat::SlicedEll { .. } => format!("CUSPARSE_{routine}_SELL_ALG1"),
                VendorFormat::Bsr { side } => format!("CUSPARSE_{routine}_BSR_ALG1 on {side}x{side} blocks"),
            },
            stages: Stages::new(vendor_storage(instance, format, is_transposed), Body::Sparse(call)),
            needs_new_worker: false,
        }
    };
    formats.chain(BLOCK_SIDES.map(|side| VendorFormat::Bsr { side })).map(baseline).collect()
}
