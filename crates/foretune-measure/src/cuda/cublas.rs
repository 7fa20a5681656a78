//! cuBLAS's dense products in the operands' own precision: its default math mode uses no TF32 for these routines.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::cublas::sys::{self, cublasOperation_t as Operation, cublasStatus_t};
use foretune_core::{BlasCall, BlasRoutine, DType, Failure, FailureKind};

use super::driver::{Memory, Stream};
use super::library::{Library, Target, Wanted, call, checked};
use crate::DeviceError;

/// What NVIDIA recommends for its latest GPUs. With a workspace of its own, a call allocates nothing inside a graph.
const WORKSPACE_BYTES: usize = 32 << 20;

const WANTED: Wanted = Wanted { name: "cuBLAS", companion: "cublasLt", check: check_suitability };

/// A worker has one GPU, so it keeps the first choice.
static LIBRARY: OnceLock<Result<Library, DeviceError>> = OnceLock::new();

pub(crate) fn find_cublas(architecture: &str) -> Result<(), DeviceError> {
    WANTED.find(Target::new(architecture)).map(drop)
}

fn check(library: &Library, status: Result<cublasStatus_t, Failure>) -> Result<(), Failure> {
    let status = status?;
    if status == cublasStatus_t::CUBLAS_STATUS_SUCCESS {
        return Ok(());
    }
    // SAFETY: it returns a static string for any status.
    let meaning = unsafe { CStr::from_ptr(call!(library, cublasGetStatusString(status))?) };
    let message = format!("cuBLAS: {}", meaning.to_string_lossy());
    Err(match status {
        cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => super::out_of_memory(message),
        _ => FailureKind::RuntimeError.because(message),
    })
}

/// Its major version is CUDA's.
fn check_suitability(library: &Library, target: Target) -> Result<(), DeviceError> {
    let mut major = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { checked!(library, cublasGetProperty(sys::libraryPropertyType::MAJOR_VERSION, &raw mut major)) }
        .map_err(|failure| library.broken(failure))?;
    target.check_driver_and_gpu(library, major as u32)
}

pub(super) struct DenseProduct {
    library: &'static Library,
    handle: sys::cublasHandle_t,
    call: BlasCall,
    addresses: [u64; 3],
    workspace: Memory,
}

/// cuBLAS is column-major, so it sees each operand transposed, and is asked for the transpose of the product.
macro_rules! multiply {
    ($product:expr, $real:ty, $gemm:ident, $gemv:ident, $dot:ident) => {{
        let DenseProduct { library, handle, call, addresses, .. } = $product;
        let ([m, n, k], [left, right]) = (call.shape.map(|own| own as c_int), call.transposed);
        let ([a, b, c], alpha, beta) = (addresses.map(|own| own as *mut $real), call.scale as $real, 0.0);
        let operation = |transposed| if transposed { Operation::CUBLAS_OP_T } else { Operation::CUBLAS_OP_N };
        let ([rows, lda], ldb) = (if left { [k, m] } else { [m, k] }, if right { k } else { n });
        let (alpha, beta) = (&raw const alpha, &raw const beta);
        match call.routine() {
            BlasRoutine::Gemm => checked!(
                *library,
                $gemm(*handle, operation(right), operation(left), n, m, k, alpha, b, ldb, a, lda, beta, c, n)
            ),
            BlasRoutine::Gemv => {
                checked!(*library, $gemv(*handle, operation(!left), lda, rows, alpha, a, lda, b, 1, beta, c, 1))
            }
            BlasRoutine::Dot => checked!(*library, $dot(*handle, k, a, 1, b, 1, c)),
        }
    }};
}

impl DenseProduct {
    /// `addresses` are the two operands and the output, which must outlive this.
    pub fn new(call: &BlasCall, addresses: [u64; 3], stream: &Stream) -> Result<Self, Failure> {
        let library = LIBRARY.get_or_init(|| WANTED.find(stream.target)).as_ref();
        let library = library.map_err(|reason| super::unusable(reason.clone()))?;
        let workspace = Memory::new(WORKSPACE_BYTES)?;
        let mut product = Self { library, handle: null_mut(), call: call.clone(), addresses, workspace };
        // SAFETY: the handle is made before it is used. The stream belongs to the primary context, which is current.
        // Setting the stream resets the workspace, so that comes after it.
        unsafe {
            checked!(library, cublasCreate_v2(&raw mut product.handle))?;
            let workspace = product.workspace.address as *mut _;
            checked!(library, cublasSetStream_v2(product.handle, stream.raw.cast()))?;
            checked!(library, cublasSetWorkspace_v2(product.handle, workspace, WORKSPACE_BYTES))?;
            checked!(library, cublasSetMathMode(product.handle, sys::cublasMath_t::CUBLAS_DEFAULT_MATH))?;
            if call.routine() == BlasRoutine::Dot {
                let on_device = sys::cublasPointerMode_t::CUBLAS_POINTER_MODE_DEVICE;
                checked!(library, cublasSetPointerMode_v2(product.handle, on_device))?;
            }
        }
        Ok(product)
    }

    /// It only queues work, so a graph can capture it.
    pub fn enqueue(&self) -> Result<(), Failure> {
        // SAFETY: the arrays have the call's shapes, and the scalars are read before each function returns.
        unsafe {
            match self.call.dtype {
                DType::F32 => multiply!(self, f32, cublasSgemm_v2, cublasSgemv_v2, cublasSdot_v2),
                DType::F64 => multiply!(self, f64, cublasDgemm_v2, cublasDgemv_v2, cublasDdot_v2),
            }
        }
    }
}

impl Drop for DenseProduct {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: it was made in `new`.
            _ = unsafe { call!(self.library, cublasDestroy_v2(self.handle)) };
        }
    }
}
