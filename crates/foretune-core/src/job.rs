//! What a worker needs in order to build, verify and time a candidate. Plain data, so that it can travel.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{DType, GpuLanguage, digest};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub problem: Arc<Problem>,
    pub stages: Stages,
}

/// The code of one candidate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stages {
    pub prepare: Option<Prepare>,
    pub body: Body,
}

/// What all the candidates of a task share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub operands: Vec<Operand>,
    pub scalars: BTreeMap<String, i64>,
    pub check: Check,
    pub control: Control,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operand {
    pub name: String,
    pub element: Element,
    pub length: usize,
    pub content: Content,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Element {
    I32,
    Real(DType),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    /// The caller's bytes, by their hash.
    Blob(String),
    /// Magnitudes from 0.5 to 1.5 with random signs: no term is too small to miss, and rounding errors do not pile up.
    Random { seed: u64 },
    /// The candidate writes it.
    Output,
}

/// C code whose entry point is `const char *entry(void *const *arguments)`, and returns NULL or why it gave up.
///
/// Each argument is the address of a buffer, or of an `int64_t` scalar.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CFunction {
    /// Functions with equal preludes may be compiled in one file, after a single copy of it.
    pub prelude: Arc<str>,
    pub source: String,
    pub entry: String,
    /// Names of operands, of scalars, and of what `prepare` returned.
    pub arguments: Vec<String>,
}

/// Turns the caller's operands into named buffers and scalars, outside the timed span.
///
/// After its named arguments the function gets the options as an `int64_t` array, and an `ft_packed` to fill.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prepare {
    pub function: CFunction,
    pub options: Vec<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    C(CFunction),
    Launches(GpuProgram),
    Vendor(VendorCall),
}

/// Device code, and the launches that make up one call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuProgram {
    pub language: GpuLanguage,
    /// CUDA programs with equal preludes may be compiled in one module, after a single copy of it.
    pub prelude: Arc<str>,
    pub source: String,
    /// Every launch gets them all. CUDA takes them in this order, with scalars as `long long`. WGSL binds the buffers
    /// in this order in group 0, and after them one uniform struct with the scalars as `i32`.
    pub arguments: Vec<GpuArgument>,
    pub launches: Vec<Launch>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuArgument {
    pub name: String,
    pub passing: Passing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Passing {
    Scalar,
    Read,
    ReadWrite,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub entry: String,
    /// Threads in a block.
    pub block: u32,
    /// Blocks along x and y, as expressions over the scalars. A launch of no blocks is skipped. On wgpu, blocks that do
    /// not fit along x are folded into z, and may be rounded up.
    pub grid: [String; 2],
}

/// The product of the caller's CSR matrix and a row-major dense operand, by one of cuSPARSE's algorithms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VendorCall {
    /// The number in `CSR_ALG1`, and so on.
    pub algorithm: u8,
    pub dtype: DType,
    pub transposed: bool,
    /// Columns of the dense operand. With one, it is a vector.
    pub columns: usize,
    /// The names of: rows, columns, row offsets, column indices, values, the dense operand and the output.
    pub arguments: [String; 7],
}

/// An output is right if it lies within `tolerance` times its magnitude of the expected value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// After its named arguments it gets two zeroed arrays to fill: `double` values and `double` summed magnitudes.
    pub reference: CFunction,
    pub tolerance: f64,
}

/// The frozen kernel that is timed beside the candidates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Control {
    pub stages: Stages,
    /// The share of the input's work that it does: all, unless that would be slow.
    pub share: f64,
}

impl Operand {
    pub fn bytes(&self) -> usize {
        self.length.saturating_mul(match self.element {
            Element::I32 => 4,
            Element::Real(dtype) => dtype.bytes(),
        })
    }
}

impl CFunction {
    pub fn hash(&self) -> String {
        digest([&*self.prelude, &self.source, &self.entry])
    }
}

impl GpuProgram {
    /// All that a compiler is given.
    pub fn text(&self) -> String {
        format!("{}{}", self.prelude, self.source)
    }
}

impl Body {
    /// The names of the operands, scalars and prepared buffers that it uses.
    pub fn argument_names(&self) -> Vec<&str> {
        match self {
            Self::C(function) => function.arguments.iter().map(String::as_str).collect(),
            Self::Launches(program) => program.arguments.iter().map(|argument| argument.name.as_str()).collect(),
            Self::Vendor(call) => call.arguments.iter().map(String::as_str).collect(),
        }
    }
}

impl Stages {
    fn hash(&self) -> String {
        let body = match &self.body {
            Body::C(function) => function.hash(),
            Body::Launches(program) => digest([program.text(), format!("{:?}", program.launches)]),
            Body::Vendor(call) => format!("{call:?}"),
        };
        let prepare = self.prepare.as_ref().map(|stage| format!("{}{:?}", stage.function.hash(), stage.options));
        digest([body, prepare.unwrap_or_default()])
    }
}

impl Job {
    /// A hash of all the code that decides this job's outcome.
    pub fn program_hash(&self) -> String {
        digest([self.stages.hash(), self.problem.check.reference.hash(), self.problem.control.stages.hash()])
    }
}
