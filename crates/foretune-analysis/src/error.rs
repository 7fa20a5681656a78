//! Why a kernel cannot be analysed.

use serde::{Deserialize, Serialize};

use crate::ptx::SyntaxError;

/// The reason why there is no estimate for a configuration. It says nothing about how fast the configuration is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum NoEstimate {
    #[error("its PTX cannot be read: {0}")]
    Syntax(String),
    #[error("its PTX has no kernel `{0}`")]
    NoKernel(String),
    #[error("ptxas reported no registers for `{0}`")]
    NoResources(String),
    #[error("the kernel takes {parameters} arguments, and {arguments} are declared")]
    Arguments { parameters: usize, arguments: usize },
    #[error("the instruction `{0}` cannot be followed")]
    Instruction(String),
    #[error("an address or a branch depends on the result of `{0}`, which cannot be followed")]
    Value(String),
    #[error("the loop at `{0}` cannot be followed: it is long, and its length cannot be worked out")]
    Loop(String),
    #[error("the loop at `{0}` cannot be followed: other blocks decide when it ends, through an atomic counter")]
    WorkQueue(String),
    #[error("the loop at `{0}` cannot be followed: it has several entries")]
    IrreducibleLoop(String),
    #[error("it is too large to follow")]
    TooLarge,
}

impl From<SyntaxError> for NoEstimate {
    fn from(error: SyntaxError) -> Self {
        Self::Syntax(error.to_string())
    }
}
