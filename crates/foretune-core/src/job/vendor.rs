//! Calls of vendors' libraries, which serve as baselines.
//!
//! [`Stages::hash`](super::Stages::hash) hashes the `Debug` text of these types, so renaming a field invalidates stored
//! trials.

use serde::{Deserialize, Serialize};

use crate::DType;

/// One of cuSPARSE's sparse formats.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum VendorFormat {
    /// It has several algorithms, such as `CSR_ALG1`.
    Csr {
        algorithm: u8,
    },
    SlicedEll {
        height: usize,
    },
    Bsr {
        side: usize,
    },
}

/// The product of a sparse matrix and a row-major dense operand, by one of cuSPARSE's algorithms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SparseCall {
    pub format: VendorFormat,
    pub dtype: DType,
    /// The number of columns of the dense operand. With one column, the call is an SpMV.
    pub columns: usize,
    /// The names of the matrix's rows, columns, offsets, column indices and values, the dense operand and the
    /// output.
    pub arguments: [String; 7],
}

/// `scale` times the product of two row-major operands, by BLAS. A vector counts as one row or one column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlasCall {
    pub dtype: DType,
    /// The output's rows and columns, and the length of the sum. BLAS calls them M, N and K.
    pub shape: [usize; 3],
    /// Whether each operand is stored transposed.
    pub transposed: [bool; 2],
    pub scale: f64,
    /// The names of the left operand, the right one and the output.
    pub arguments: [String; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum BlasRoutine {
    Gemm,
    Gemv,
    Dot,
}

impl BlasCall {
    /// The most specific routine that can make this call.
    pub fn routine(&self) -> BlasRoutine {
        match self.shape {
            [1, 1, _] if self.scale == 1.0 => BlasRoutine::Dot,
            [_, 1, _] => BlasRoutine::Gemv,
            _ => BlasRoutine::Gemm,
        }
    }
}
