//! cuSPARSE's SpMV and SpMM on CSR, at their best: preprocessed once, with the workspace kept.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::cusparse::sys::{
    self, cudaDataType, cusparseOperation_t as Operation, cusparseSpMMAlg_t, cusparseSpMVAlg_t, cusparseStatus_t,
};
use foretune_core::{DType, Failure, FailureKind, SparseCall};

use super::driver::{Memory, Stream};
use super::library::{Library, Target, Wanted, call, checked};
use crate::DeviceError;

/// cuSPARSE's major version is 12 in both CUDA 12 and CUDA 13, which began with this one.
const FIRST_OF_CUDA_13: [i32; 2] = [12, 6];
const WANTED: Wanted = Wanted { name: "cuSPARSE", companion: "nvJitLink", check: check_suitability };

/// A worker has one GPU, so it keeps the first choice.
static LIBRARY: OnceLock<Result<Library, DeviceError>> = OnceLock::new();

pub(crate) fn find_cusparse(architecture: &str) -> Result<(), DeviceError> {
    WANTED.find(Target::new(architecture)).map(drop)
}

fn check(library: &Library, status: Result<cusparseStatus_t, Failure>) -> Result<(), Failure> {
    let status = status?;
    if status == cusparseStatus_t::CUSPARSE_STATUS_SUCCESS {
        return Ok(());
    }
    // SAFETY: it returns a static string for any status.
    let meaning = unsafe { CStr::from_ptr(call!(library, cusparseGetErrorString(status))?) };
    let message = format!("cuSPARSE: {}", meaning.to_string_lossy());
    Err(match status {
        cusparseStatus_t::CUSPARSE_STATUS_ALLOC_FAILED => super::out_of_memory(message),
        _ => FailureKind::RuntimeError.because(message),
    })
}

fn check_suitability(library: &Library, target: Target) -> Result<(), DeviceError> {
    use sys::libraryPropertyType_t::{MAJOR_VERSION, MINOR_VERSION};
    let mut version = [0; 2];
    for (property, number) in [MAJOR_VERSION, MINOR_VERSION].into_iter().zip(&mut version) {
        // SAFETY: the pointer is to a live integer.
        unsafe { checked!(library, cusparseGetProperty(property, &raw mut *number)) }
            .map_err(|failure| library.broken(failure))?;
    }
    target.check_driver_and_gpu(library, if version < FIRST_OF_CUDA_13 { 12 } else { 13 })
}

/// The dense operand and the output, with the algorithm for them.
enum Dense {
    Vectors([sys::cusparseDnVecDescr_t; 2], cusparseSpMVAlg_t),
    Matrices([sys::cusparseDnMatDescr_t; 2], cusparseSpMMAlg_t),
}

pub(super) struct Product {
    library: &'static Library,
    handle: sys::cusparseHandle_t,
    matrix: sys::cusparseSpMatDescr_t,
    dense: Dense,
    dtype: DType,
    workspace: Option<Memory>,
}

/// Calls one of SpMV's functions or its SpMM twin, which differ only in their last argument.
macro_rules! multiply {
    ($product:expr, $vectors:ident, $matrices:ident, $last:expr) => {{
        let Product { library, handle, matrix, .. } = *$product;
        let (kind, [alpha, beta]) = $product.scalars();
        let plain = Operation::CUSPARSE_OPERATION_NON_TRANSPOSE;
        match $product.dense {
            Dense::Vectors([x, y], algorithm) => {
                checked!(library, $vectors(handle, plain, alpha, matrix, x, beta, y, kind, algorithm, $last))
            }
            Dense::Matrices([b, c], algorithm) => {
                checked!(library, $matrices(handle, plain, plain, alpha, matrix, b, beta, c, kind, algorithm, $last))
            }
        }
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
        let library = LIBRARY.get_or_init(|| WANTED.find(stream.target)).as_ref();
        let library = library.map_err(|reason| super::unusable(reason.clone()))?;
        let dense = match (call.columns, call.algorithm) {
            (1, 1) => Dense::Vectors([null_mut(); 2], cusparseSpMVAlg_t::CUSPARSE_SPMV_CSR_ALG1),
            (1, _) => Dense::Vectors([null_mut(); 2], cusparseSpMVAlg_t::CUSPARSE_SPMV_CSR_ALG2),
            (_, 1) => Dense::Matrices([null_mut(); 2], cusparseSpMMAlg_t::CUSPARSE_SPMM_CSR_ALG1),
            (_, 2) => Dense::Matrices([null_mut(); 2], cusparseSpMMAlg_t::CUSPARSE_SPMM_CSR_ALG2),
            _ => Dense::Matrices([null_mut(); 2], cusparseSpMMAlg_t::CUSPARSE_SPMM_CSR_ALG3),
        };
        let mut product =
            Self { library, handle: null_mut(), matrix: null_mut(), dense, dtype: call.dtype, workspace: None };
        let at = |position: usize| addresses[position] as *mut c_void;
        let (columns, kind) = (call.columns as i64, product.scalars().0);
        let (index, base) =
            (sys::cusparseIndexType_t::CUSPARSE_INDEX_32I, sys::cusparseIndexBase_t::CUSPARSE_INDEX_BASE_ZERO);
        let mut bytes = 0;
        // SAFETY: each descriptor is made before it is used, from device arrays of the sizes that it is given. The stream
        // belongs to the primary context, which is current, and the runtime API shares the driver's stream handles.
        unsafe {
            checked!(library, cusparseCreate(&raw mut product.handle))?;
            checked!(library, cusparseSetStream(product.handle, stream.raw.cast()))?;
            let matrix = &raw mut product.matrix;
            checked!(
                library,
                cusparseCreateCsr(matrix, rows, cols, entries, at(0), at(1), at(2), index, index, base, kind)
            )?;
            let order = sys::cusparseOrder_t::CUSPARSE_ORDER_ROW;
            for (side, length) in [cols, rows].into_iter().enumerate() {
                let values = at(3 + side);
                match &mut product.dense {
                    Dense::Vectors(vectors, _) => {
                        checked!(library, cusparseCreateDnVec(&raw mut vectors[side], length, values, kind))
                    }
                    Dense::Matrices(matrices, _) => checked!(
                        library,
                        cusparseCreateDnMat(&raw mut matrices[side], length, columns, columns, values, kind, order)
                    ),
                }?;
            }
            multiply!(&product, cusparseSpMV_bufferSize, cusparseSpMM_bufferSize, &raw mut bytes)?;
            product.workspace = Some(Memory::new(bytes)?);
            // SpMV's preprocessing came with CUDA 12.4.
            if call.columns > 1 || library.has("cusparseSpMV_preprocess") {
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
                Dense::Vectors(vectors, _) => {
                    for vector in vectors.into_iter().filter(|vector| !vector.is_null()) {
                        _ = call!(self.library, cusparseDestroyDnVec(vector));
                    }
                }
                Dense::Matrices(matrices, _) => {
                    for matrix in matrices.into_iter().filter(|matrix| !matrix.is_null()) {
                        _ = call!(self.library, cusparseDestroyDnMat(matrix));
                    }
                }
            }
            if !self.matrix.is_null() {
                _ = call!(self.library, cusparseDestroySpMat(self.matrix));
            }
            if !self.handle.is_null() {
                _ = call!(self.library, cusparseDestroy(self.handle));
            }
        }
    }
}
