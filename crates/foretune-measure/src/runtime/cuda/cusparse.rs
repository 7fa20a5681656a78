//! cuSPARSE's SpMV and SpMM, as a baseline. Each is preprocessed once, and keeps its workspace between calls.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::cusparse::sys::{
    self, cudaDataType, cusparseOperation_t as Operation, cusparseSpMMAlg_t, cusparseSpMVAlg_t, cusparseStatus_t,
};
use foretune_core::{DType, Failure, FailureKind, SparseCall, VendorFormat};

use super::driver::{DeviceMemory, Stream, out_of_memory, unusable};
use super::library::{Library, LibrarySpec, Status, Target, call, checked};
use crate::DeviceError;

/// cuSPARSE's major version is 12 in both CUDA 12 and CUDA 13, which began with this one.
const FIRST_OF_CUDA_13: [i32; 2] = [12, 6];
const SPEC: LibrarySpec = LibrarySpec { name: "cuSPARSE", companion: "nvJitLink", check: check_compatibility };

/// A worker has one GPU, so the library is chosen once.
static LIBRARY: OnceLock<Result<Library, DeviceError>> = OnceLock::new();

/// Checks that a copy of cuSPARSE is installed that works on a GPU of this architecture.
pub(crate) fn find_cusparse(architecture: &str) -> Result<(), DeviceError> {
    SPEC.find(Target::new(architecture)).map(drop)
}

impl Status for cusparseStatus_t {
    const SUCCESS: Self = Self::CUSPARSE_STATUS_SUCCESS;

    fn description(self, library: &Library) -> Result<*const c_char, Failure> {
        // SAFETY: the function accepts any status.
        unsafe { call!(library, cusparseGetErrorString(self)) }
    }

    fn into_failure(self, description: &str) -> Failure {
        let message = format!("cuSPARSE: {description}");
        if self == Self::CUSPARSE_STATUS_ALLOC_FAILED {
            out_of_memory(message)
        } else {
            FailureKind::RuntimeError.because(message)
        }
    }
}

fn check_compatibility(library: &Library, target: Target) -> Result<(), DeviceError> {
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
enum DenseOperands {
    Vectors([sys::cusparseDnVecDescr_t; 2], cusparseSpMVAlg_t),
    Matrices([sys::cusparseDnMatDescr_t; 2], cusparseSpMMAlg_t),
}

#[derive(Clone, Copy)]
pub(super) struct MatrixShape {
    pub rows: i64,
    pub cols: i64,
    pub entries: i64,
    /// The stored column indices: one for each entry, each cell of a slice, or each block.
    pub indices: i64,
}

/// An SpMV or SpMM call that is ready to be queued.
pub(super) struct SparseProduct {
    library: &'static Library,
    handle: sys::cusparseHandle_t,
    matrix: sys::cusparseSpMatDescr_t,
    dense: DenseOperands,
    dtype: DType,
    workspace: Option<DeviceMemory>,
}

/// Calls one of SpMV's functions or its SpMM twin, which differ only in their last argument.
macro_rules! multiply {
    ($product:expr, $vectors:ident, $matrices:ident, $last:expr) => {{
        let SparseProduct { library, handle, matrix, .. } = *$product;
        let data_type = $product.data_type();
        let [alpha, beta] = $product.alpha_and_beta();
        let op = Operation::CUSPARSE_OPERATION_NON_TRANSPOSE;
        match $product.dense {
            DenseOperands::Vectors([x, y], algorithm) => {
                checked!(library, $vectors(handle, op, alpha, matrix, x, beta, y, data_type, algorithm, $last))
            }
            DenseOperands::Matrices([b, c], algorithm) => {
                checked!(library, $matrices(handle, op, op, alpha, matrix, b, beta, c, data_type, algorithm, $last))
            }
        }
    }};
}

impl SparseProduct {
    /// `addresses` are the offsets, column indices, values, dense operand and output, which must outlive this.
    pub fn new(call: &SparseCall, shape: MatrixShape, addresses: [u64; 5], stream: &Stream) -> Result<Self, Failure> {
        let library = LIBRARY.get_or_init(|| SPEC.find(Target::new(&stream.architecture)));
        let library = library.as_ref().map_err(|error| unusable(error.clone()))?;
        let MatrixShape { rows, cols, .. } = shape;
        let dense = match call.columns {
            1 => DenseOperands::Vectors(
                [null_mut(); 2],
                match call.format {
                    VendorFormat::Csr { algorithm: 1 } => cusparseSpMVAlg_t::CUSPARSE_SPMV_CSR_ALG1,
                    VendorFormat::Csr { .. } => cusparseSpMVAlg_t::CUSPARSE_SPMV_CSR_ALG2,
                    VendorFormat::SlicedEll { .. } => cusparseSpMVAlg_t::CUSPARSE_SPMV_SELL_ALG1,
                    VendorFormat::Bsr { .. } => cusparseSpMVAlg_t::CUSPARSE_SPMV_BSR_ALG1,
                },
            ),
            _ => DenseOperands::Matrices(
                [null_mut(); 2],
                match call.format {
                    VendorFormat::Csr { algorithm: 1 } => cusparseSpMMAlg_t::CUSPARSE_SPMM_CSR_ALG1,
                    VendorFormat::Csr { algorithm: 2 } => cusparseSpMMAlg_t::CUSPARSE_SPMM_CSR_ALG2,
                    VendorFormat::Csr { .. } => cusparseSpMMAlg_t::CUSPARSE_SPMM_CSR_ALG3,
                    VendorFormat::SlicedEll { .. } => cusparseSpMMAlg_t::CUSPARSE_SPMM_ALG_DEFAULT,
                    VendorFormat::Bsr { .. } => cusparseSpMMAlg_t::CUSPARSE_SPMM_BSR_ALG1,
                },
            ),
        };
        let mut product =
            Self { library, handle: null_mut(), matrix: null_mut(), dense, dtype: call.dtype, workspace: None };
        let [offsets, column_indices, values, operand, output] = addresses.map(|address| address as *mut c_void);
        let width = call.columns as i64;
        let data_type = product.data_type();
        let mut workspace_bytes = 0;
        // SAFETY: each descriptor is made before it is used, from device arrays of the sizes that it is given. The stream
        // belongs to the primary context, which is current, and the runtime API shares the driver's stream handles.
        unsafe {
            checked!(library, cusparseCreate(&raw mut product.handle))?;
            checked!(library, cusparseSetStream(product.handle, stream.raw.cast()))?;
            product.describe_matrix(call.format, shape, [offsets, column_indices, values])?;
            let order = sys::cusparseOrder_t::CUSPARSE_ORDER_ROW;
            for (side, (values, length)) in [(operand, cols), (output, rows)].into_iter().enumerate() {
                match &mut product.dense {
                    DenseOperands::Vectors(vectors, _) => {
                        checked!(library, cusparseCreateDnVec(&raw mut vectors[side], length, values, data_type))
                    }
                    DenseOperands::Matrices(matrices, _) => checked!(
                        library,
                        cusparseCreateDnMat(&raw mut matrices[side], length, width, width, values, data_type, order)
                    ),
                }?;
            }
            multiply!(&product, cusparseSpMV_bufferSize, cusparseSpMM_bufferSize, &raw mut workspace_bytes)?;
            product.workspace = Some(DeviceMemory::new(workspace_bytes)?);
            // Only CSR is preprocessed, and for SpMV only since CUDA 12.4.
            let is_csr = matches!(call.format, VendorFormat::Csr { .. });
            if is_csr && (call.columns > 1 || library.has("cusparseSpMV_preprocess")) {
                multiply!(&product, cusparseSpMV_preprocess, cusparseSpMM_preprocess, product.workspace())?;
            }
        }
        stream.synchronize().map(|()| product)
    }

    /// Makes the matrix's descriptor. A cuSPARSE that is too old for the format lacks the function, which is a failure.
    ///
    /// # Safety
    /// The arrays must be on the device, and hold a matrix of this shape in this format.
    unsafe fn describe_matrix(
        &mut self,
        format: VendorFormat,
        MatrixShape { rows, cols, entries, indices }: MatrixShape,
        [offsets, columns, values]: [*mut c_void; 3],
    ) -> Result<(), Failure> {
        let (library, real, matrix) = (self.library, self.data_type(), &raw mut self.matrix);
        let (index, base) =
            (sys::cusparseIndexType_t::CUSPARSE_INDEX_32I, sys::cusparseIndexBase_t::CUSPARSE_INDEX_BASE_ZERO);
        // SAFETY: the caller vouches for the arrays.
        unsafe {
            match format {
                VendorFormat::Csr { .. } => checked!(
                    library,
                    cusparseCreateCsr(matrix, rows, cols, entries, offsets, columns, values, index, index, base, real)
                ),
                VendorFormat::SlicedEll { height } => checked!(
                    library,
                    cusparseCreateSlicedEll(
                        matrix,
                        rows,
                        cols,
                        entries,
                        indices,
                        height as i64,
                        offsets,
                        columns,
                        values,
                        index,
                        index,
                        base,
                        real
                    )
                ),
                VendorFormat::Bsr { side } => {
                    let (side, order) = (side as i64, sys::cusparseOrder_t::CUSPARSE_ORDER_ROW);
                    checked!(
                        library,
                        cusparseCreateBsr(
                            matrix,
                            rows / side,
                            cols / side,
                            indices,
                            side,
                            side,
                            offsets,
                            columns,
                            values,
                            index,
                            index,
                            base,
                            real,
                            order
                        )
                    )
                }
            }
        }
    }

    /// Queues the product without waiting, so that a graph can capture it.
    pub fn enqueue(&self) -> Result<(), Failure> {
        // SAFETY: every argument is the one that was preprocessed, and the workspace is untouched since.
        unsafe { multiply!(self, cusparseSpMV, cusparseSpMM, self.workspace()) }
    }

    fn data_type(&self) -> cudaDataType {
        match self.dtype {
            DType::F32 => cudaDataType::CUDA_R_32F,
            DType::F64 => cudaDataType::CUDA_R_64F,
        }
    }

    /// Points to alpha = 1 and beta = 0 in the product's type. By default cuSPARSE reads these from the host.
    fn alpha_and_beta(&self) -> [*const c_void; 2] {
        match self.dtype {
            DType::F32 => [&1f32, &0f32].map(|scalar| std::ptr::from_ref(scalar).cast()),
            DType::F64 => [&1f64, &0f64].map(|scalar| std::ptr::from_ref(scalar).cast()),
        }
    }

    fn workspace(&self) -> *mut c_void {
        self.workspace.as_ref().map_or(null_mut(), |memory| memory.address as *mut c_void)
    }
}

impl Drop for SparseProduct {
    fn drop(&mut self) {
        // SAFETY: each descriptor that is not null was made in `new`.
        unsafe {
            match self.dense {
                DenseOperands::Vectors(vectors, _) => {
                    for vector in vectors.into_iter().filter(|vector| !vector.is_null()) {
                        _ = call!(self.library, cusparseDestroyDnVec(vector));
                    }
                }
                DenseOperands::Matrices(matrices, _) => {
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
