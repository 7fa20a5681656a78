//! cuSPARSE's SpMV and SpMM on CSR, at their best: preprocessed once, with the workspace kept.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use cudarc::cusparse::sys::{
    self, cudaDataType, cusparseOperation_t as Operation, cusparseSpMMAlg_t, cusparseSpMVAlg_t, cusparseStatus_t,
};
use foretune_core::{DType, Failure, FailureKind, SparseCall};

use super::driver::{Memory, Stream};
use crate::DeviceError;

pub(crate) fn find_cusparse() -> Result<(), DeviceError> {
    if super::find_library("cusparse", "nvJitLink", sys::is_culib_present) {
        Ok(())
    } else {
        Err(DeviceError::NoCusparse)
    }
}

fn check(status: cusparseStatus_t) -> Result<(), Failure> {
    if status == cusparseStatus_t::CUSPARSE_STATUS_SUCCESS {
        return Ok(());
    }
    // SAFETY: it returns a static string for any status.
    let meaning = unsafe { CStr::from_ptr(sys::cusparseGetErrorString(status)) }.to_string_lossy();
    Err(FailureKind::RuntimeError.because(format!("cuSPARSE: {meaning}")))
}

/// The dense operand and the output, with the algorithm for them.
enum Dense {
    Vectors([sys::cusparseDnVecDescr_t; 2], cusparseSpMVAlg_t),
    Matrices([sys::cusparseDnMatDescr_t; 2], cusparseSpMMAlg_t),
}

pub(super) struct Product {
    handle: sys::cusparseHandle_t,
    matrix: sys::cusparseSpMatDescr_t,
    dense: Dense,
    operation: Operation,
    dtype: DType,
    workspace: Option<Memory>,
}

/// Calls one of SpMV's functions or its SpMM twin, which differ only in their last argument.
macro_rules! multiply {
    ($product:expr, $vectors:ident, $matrices:ident, $last:expr) => {{
        let Product { handle, matrix, operation, .. } = *$product;
        let (kind, [alpha, beta]) = $product.scalars();
        check(match $product.dense {
            Dense::Vectors([x, y], algorithm) => {
                sys::$vectors(handle, operation, alpha, matrix, x, beta, y, kind, algorithm, $last)
            }
            Dense::Matrices([b, c], algorithm) => {
                let as_it_is = Operation::CUSPARSE_OPERATION_NON_TRANSPOSE;
                sys::$matrices(handle, operation, as_it_is, alpha, matrix, b, beta, c, kind, algorithm, $last)
            }
        })
    }};
}

impl Product {
    /// `addresses` are the row offsets, column indices, values, dense operand and output, which must outlive this.
    pub fn new(
        call: &SparseCall,
        [rows, cols, entries]: [i64; 3],
        addresses: &[u64],
        stream: &Stream,
    ) -> Result<Self, Failure> {
        find_cusparse().map_err(|reason| FailureKind::RuntimeError.because(reason.to_string()))?;
        let dense = match (call.columns, call.algorithm) {
            (1, 1) => Dense::Vectors([null_mut(); 2], cusparseSpMVAlg_t::CUSPARSE_SPMV_CSR_ALG1),
            (1, _) => Dense::Vectors([null_mut(); 2], cusparseSpMVAlg_t::CUSPARSE_SPMV_CSR_ALG2),
            (_, 1) => Dense::Matrices([null_mut(); 2], cusparseSpMMAlg_t::CUSPARSE_SPMM_CSR_ALG1),
            (_, 2) => Dense::Matrices([null_mut(); 2], cusparseSpMMAlg_t::CUSPARSE_SPMM_CSR_ALG2),
            _ => Dense::Matrices([null_mut(); 2], cusparseSpMMAlg_t::CUSPARSE_SPMM_CSR_ALG3),
        };
        let (operation, lengths) = match call.transposed {
            true => (Operation::CUSPARSE_OPERATION_TRANSPOSE, [rows, cols]),
            false => (Operation::CUSPARSE_OPERATION_NON_TRANSPOSE, [cols, rows]),
        };
        let mut product =
            Self { handle: null_mut(), matrix: null_mut(), dense, operation, dtype: call.dtype, workspace: None };
        let at = |position: usize| addresses[position] as *mut c_void;
        let (columns, kind) = (call.columns as i64, product.scalars().0);
        let (index, base) =
            (sys::cusparseIndexType_t::CUSPARSE_INDEX_32I, sys::cusparseIndexBase_t::CUSPARSE_INDEX_BASE_ZERO);
        let mut bytes = 0;
        // SAFETY: each descriptor is made before it is used, from device arrays of the sizes that it is given. The stream
        // belongs to the primary context, which is current, and the runtime API shares the driver's stream handles.
        unsafe {
            check(sys::cusparseCreate(&mut product.handle))?;
            check(sys::cusparseSetStream(product.handle, stream.raw.cast()))?;
            check(sys::cusparseCreateCsr(
                &mut product.matrix,
                rows,
                cols,
                entries,
                at(0),
                at(1),
                at(2),
                index,
                index,
                base,
                kind,
            ))?;
            for side in 0..2 {
                let (length, values, order) = (lengths[side], at(3 + side), sys::cusparseOrder_t::CUSPARSE_ORDER_ROW);
                check(match &mut product.dense {
                    Dense::Vectors(own, _) => sys::cusparseCreateDnVec(&mut own[side], length, values, kind),
                    Dense::Matrices(own, _) => {
                        sys::cusparseCreateDnMat(&mut own[side], length, columns, columns, values, kind, order)
                    }
                })?;
            }
            multiply!(&product, cusparseSpMV_bufferSize, cusparseSpMM_bufferSize, &mut bytes)?;
            product.workspace = Some(Memory::new(bytes)?);
            // SpMV's preprocessing came with CUDA 12.4.
            if call.columns > 1 || sys::culib().get::<*const c_void>("cusparseSpMV_preprocess").is_ok() {
                multiply!(&product, cusparseSpMV_preprocess, cusparseSpMM_preprocess, product.workspace())?;
            }
        }
        stream.finish().map(|()| product)
    }

    /// It only queues work, so a graph can capture it.
    pub fn enqueue(&self) -> Result<(), Failure> {
        // SAFETY: every argument is the one that was preprocessed, and the workspace is untouched since.
        unsafe { multiply!(self, cusparseSpMV, cusparseSpMM, self.workspace()) }
    }

    /// The type, and alpha = 1 and beta = 0 in it. By default cuSPARSE reads these from the host.
    fn scalars(&self) -> (cudaDataType, [*const c_void; 2]) {
        match self.dtype {
            DType::F32 => (cudaDataType::CUDA_R_32F, [&1f32, &0f32].map(|scalar| std::ptr::from_ref(scalar).cast())),
            DType::F64 => (cudaDataType::CUDA_R_64F, [&1f64, &0f64].map(|scalar| std::ptr::from_ref(scalar).cast())),
        }
    }

    fn workspace(&self) -> *mut c_void {
        self.workspace.as_ref().map_or(null_mut(), |memory| memory.address as *mut c_void)
    }
}

impl Drop for Product {
    fn drop(&mut self) {
        // SAFETY: each that is not null was made in `new`.
        unsafe {
            match self.dense {
                Dense::Vectors(own, _) => {
                    own.into_iter().filter(|own| !own.is_null()).for_each(|own| _ = sys::cusparseDestroyDnVec(own))
                }
                Dense::Matrices(own, _) => {
                    own.into_iter().filter(|own| !own.is_null()).for_each(|own| _ = sys::cusparseDestroyDnMat(own))
                }
            }
            if !self.matrix.is_null() {
                sys::cusparseDestroySpMat(self.matrix);
            }
            if !self.handle.is_null() {
                sys::cusparseDestroy(self.handle);
            }
        }
    }
}
