//! What a worker needs in order to build, verify and time a candidate. It is plain data, so it can be sent to another
//! process or machine.

mod check;
mod code;
mod operand;
mod signature;
mod vendor;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::check::{Check, ExactCheck, Expectation, Reference, WindowedMode};
pub use self::code::{Body, BuildOptions, CFunction, GpuArgument, GpuProgram, Launch, Prepare, Stages};
pub use self::operand::{AccessMode, Content, Operand};
pub use self::signature::{DeclaredArgument, Passing, Signature};
pub use self::vendor::{BlasCall, BlasRoutine, SparseCall, VendorFormat};
use crate::digest;

/// One candidate's code, with the problem that it runs on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub problem: Arc<Problem>,
    pub stages: Stages,
}

/// What all the candidates of a task share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub operands: Vec<Operand>,
    pub scalars: BTreeMap<String, i64>,
    pub check: Check,
    pub control: Control,
    /// On CUDA, whether each of the caller's arrays starts one element past an aligned address.
    pub is_misaligned: bool,
}

/// The fixed kernel that is timed beside the candidates. Ratios to its time can be compared across runs and machines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Control {
    pub stages: Stages,
    /// The fraction of the input's work that the control does. It is 1 unless that would be slow.
    pub share: f64,
}

impl Job {
    /// A hash of all the code that decides this job's outcome.
    pub fn program_hash(&self) -> String {
        digest([self.stages.hash(), self.problem.check.hash(), self.problem.control.stages.hash()])
    }
}
