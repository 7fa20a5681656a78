//! What the kinds of baseline share.

use foretune_core::{BlasCall, CFunction, DType, Stages};

use crate::format::sparse_arguments;
use crate::instance::Instance;

/// C code that transposes a CSR matrix. Generated kernels transpose theirs before they are timed, so each library gets
/// the same advantage: its own transposed product is slower.
pub(super) const TRANSPOSE_SOURCE: &str = kernels_file!("support/transposed.c");

/// One way for a library, or for the plain loops, to compute the expression.
#[derive(Clone, Debug)]
pub struct Baseline {
    pub name: String,
    pub stages: Stages,
    /// Whether its library keeps its first settings for the life of the process, so that it cannot share a worker.
    pub needs_new_worker: bool,
}

pub(super) fn c_function(prelude: &str, source: &str, entry: &str, arguments: Vec<String>) -> CFunction {
    CFunction { prelude: prelude.into(), source: source.to_owned(), entry: entry.to_owned(), arguments, recipe: None }
}

pub(super) fn sparse_argument_names(instance: &Instance) -> Vec<String> {
    sparse_arguments(instance).into_iter().map(|(_, name)| name).collect()
}

/// The letter that begins the names of the BLAS routines for this type.
pub(super) fn blas_prefix(dtype: DType) -> char {
    match dtype {
        DType::F32 => 's',
        DType::F64 => 'd',
    }
}

/// The routine's full name, such as `sgemm`.
pub(super) fn blas_name(call: &BlasCall) -> String {
    format!("{}{}", blas_prefix(call.dtype), call.routine())
}
