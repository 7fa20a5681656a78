//! The baselines from Intel MKL, which `kernels/support/mkl.c` loads and calls. That file defines the options' order.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use foretune_core::{BlasCall, BlasRoutine, Body, Prepare, Processor, Stages};
use foretune_tensor::ValueStructure;

use super::baseline::{Baseline, TRANSPOSE_SOURCE, blas_name, blas_prefix, c_function, sparse_argument_names};
use super::recognise::{as_blas_call, as_sparse_product};
use crate::format::PACKER_BASE;
use crate::instance::Instance;
use crate::reference::MatrixProduct;
use crate::search_task::SearchTask;
use crate::target::names::argument_name;
use crate::target::support::opening;

/// One of the instruction sets that MKL has kernels for.
struct CodePath {
    /// The number that `ft_load_mkl` knows it by.
    id: i64,
    name: &'static str,
    vector_bytes: usize,
}

/// The widest comes first.
const CODE_PATHS: [CodePath; 3] = [
    CodePath { id: 0, name: "AVX-512", vector_bytes: 64 },
    CodePath { id: 1, name: "AVX2", vector_bytes: 32 },
    CodePath { id: 2, name: "SSE4.2", vector_bytes: 16 },
];

/// How many of the processor's widest code paths are timed for each kind of call. The widest SpMV is often not the
/// fastest.
const BLAS_CODE_PATHS: usize = 2;
const SPMV_CODE_PATHS: usize = 3;
const SPMM_CODE_PATHS: usize = 1;

/// MKL on each code path that may be its fastest. A sparse product is run with and without `mkl_sparse_optimize`.
/// A symmetric matrix is also given as its upper half.
pub fn mkl(task: &SearchTask, processor: Processor, library: &Path) -> Vec<Baseline> {
    let instance = task.instance();
    let mkl = Mkl { prelude: prelude(instance, library), processor };
    if let Some(call) = as_blas_call(instance) {
        return mkl.blas_baselines(&call);
    }
    let is_symmetric = task.value_structure().is_some_and(ValueStructure::is_symmetric);
    as_sparse_product(instance).map_or(Vec::new(), |product| mkl.sparse_baselines(instance, &product, is_symmetric))
}

fn prelude(instance: &Instance, library: &Path) -> String {
    // Octal escapes make any path a valid C string.
    let path: String = library.as_os_str().as_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect();
    let macros = format!("#define FT_MKL_PATH \"{path}\"\n#define FT_MKL_TYPE \"{}\"\n", blas_prefix(instance.dtype));
    format!("#define _GNU_SOURCE\n{}{PACKER_BASE}\n{TRANSPOSE_SOURCE}\n{macros}", opening(instance.dtype))
}

struct Mkl {
    prelude: String,
    processor: Processor,
}

impl Mkl {
    fn widest_code_paths(&self, count: usize) -> impl Iterator<Item = &'static CodePath> {
        CODE_PATHS.iter().filter(|path| path.vector_bytes <= self.processor.vector_bytes).take(count)
    }

    fn blas_baselines(&self, call: &BlasCall) -> Vec<Baseline> {
        let routine_id = match call.routine() {
            BlasRoutine::Gemm => 0,
            BlasRoutine::Gemv => 1,
            BlasRoutine::Dot => 2,
        };
        let baseline = |path: &CodePath| {
            let mut options = vec![path.id, routine_id];
            options.extend(call.shape.map(|extent| extent as i64));
            options.extend(call.transposed.map(i64::from));
            options.push(call.scale.to_bits() as i64);
            Baseline {
                name: format!("MKL {} ({})", blas_name(call), path.name),
                stages: self.stages("ft_blas", Vec::new(), options, call.arguments.to_vec()),
                needs_new_worker: true,
            }
        };
        self.widest_code_paths(BLAS_CODE_PATHS).map(baseline).collect()
    }

    fn sparse_baselines(&self, instance: &Instance, product: &MatrixProduct, is_symmetric: bool) -> Vec<Baseline> {
        let columns = product.dense_columns;
        let mut baselines = Vec::new();
        for path in self.widest_code_paths(if columns == 1 { SPMV_CODE_PATHS } else { SPMM_CODE_PATHS }) {
            let modes = [(true, false, "optimised"), (false, false, "plain CSR"), (true, true, "symmetric")];
            for (is_optimised, takes_half, label) in
                modes.into_iter().filter(|(_, takes_half, _)| is_symmetric || !takes_half)
            {
                let options = vec![
                    path.id,
                    is_optimised.into(),
                    product.is_transposed().into(),
                    columns as i64,
                    takes_half.into(),
                ];
                let operands = instance.kernel.operands().map(argument_name).collect();
                baselines.push(Baseline {
                    name: format!("MKL ({}, {label})", path.name),
                    stages: self.stages("ft_mkl", sparse_argument_names(instance), options, operands),
                    needs_new_worker: true,
                });
            }
        }
        baselines
    }

    /// The stages that call the C functions `PREFIX_prepare` and `PREFIX_run`.
    fn stages(
        &self,
        prefix: &str,
        prepare_arguments: Vec<String>,
        options: Vec<i64>,
        run_arguments: Vec<String>,
    ) -> Stages {
        let function = |stage, arguments| {
            c_function(&self.prelude, kernels_file!("support/mkl.c"), &format!("{prefix}_{stage}"), arguments)
        };
        let prepare = Prepare { function: function("prepare", prepare_arguments), options };
        Stages::new(Some(prepare), Body::C(function("run", run_arguments)))
    }
}
