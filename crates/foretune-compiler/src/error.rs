//! The errors of deriving a space and of lowering a configuration.

use foretune_core::SpaceError;

use crate::ir::IrError;

/// Why a kernel cannot be compiled for a target.
#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error("WGSL has no portable f64; use --dtype f32, or --device cuda or cpu")]
    NoDoubles,
    #[error(
        "the kernel needs {needed} buffers, and at most {limit} can be bound; use fewer dense operands, or see whether --adapter-limits allows more"
    )]
    TooManyBuffers { needed: usize, limit: usize },
    #[error("a row of {0} outputs is too long for the device's grid; use a smaller size")]
    RowTooLong(usize),
    #[error(
        "the expression takes about {0:.1e} multiplications, and at most {MAX_WORK:.0e} can be verified; use smaller sizes"
    )]
    TooMuchWork(f64),
    /// This is a bug in the compiler, and never caused by its input.
    #[error("the derived space is malformed: {0}")]
    Space(#[from] SpaceError),
    /// This is a bug in the compiler, and never caused by its input.
    #[error("the generated loops are malformed: {0}")]
    Ir(#[from] IrError),
}

/// The limit on an expression's multiplications. The reference takes many minutes for this many.
pub(crate) const MAX_WORK: f64 = 1e13;
