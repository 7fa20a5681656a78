//! What a worker needs in order to build, verify and time a candidate. Plain data, so that it can travel.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Check, DType, Element, GpuLanguage, Signature, digest};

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
    /// The body with each coefficient replaced by its sign, for an [`ExactCheck`](crate::ExactCheck). It is never timed.
    pub unscaled: Option<Body>,
}

/// What all the candidates of a task share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub operands: Vec<Operand>,
    pub scalars: BTreeMap<String, i64>,
    pub check: Check,
    pub control: Control,
    /// On CUDA, each of the caller's arrays starts one element past an aligned address.
    pub is_misaligned: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operand {
    pub name: String,
    pub element: Element,
    pub length: usize,
    pub content: Content,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    #[default]
    In,
    Out,
    /// It gets its content back before every call, outside the timed span.
    InOut,
}

/// What an operand holds before a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    /// The caller's bytes, by their hash.
    Blob(String),
    /// Magnitudes from 0.5 to 1.5 with random signs: no term is too small to miss, and rounding errors do not pile up.
    Random { seed: u64 },
    /// Whole numbers with random signs, and magnitudes from 1 to `largest`.
    Whole { seed: u64, largest: u32 },
    /// Bytes that are NaN as a real, so that what a candidate leaves unwritten shows.
    Poison,
}

/// How a user's own code is compiled, which is always alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recipe {
    pub flags: Vec<String>,
    pub include: Vec<PathBuf>,
    /// A hash of the headers that the source may include.
    pub headers: String,
    /// The texts of further C files, each of which is compiled on its own and linked with the source.
    pub further_sources: Vec<String>,
    /// The function is checked against it before anything runs.
    pub signature: Option<Arc<Signature>>,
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
    pub recipe: Option<Recipe>,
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
    Sparse(SparseCall),
    Blas(BlasCall),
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
    /// With one, a CUDA entry point is a C++ name, such as `scale<float, 4>`, and a WGSL buffer is bound as it is declared.
    pub recipe: Option<Recipe>,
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
    /// An operand of one element. CUDA takes it by value, and WGSL as a binding of its own.
    Value,
    /// An operand that is copied to the CUDA `__constant__` symbol of its name, and takes no place in the list.
    Constant,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub entry: String,
    /// Threads in a block, along up to three axes.
    pub block: Vec<u32>,
    /// Blocks along two or three axes, as expressions over the scalars. A launch of no blocks is skipped. On wgpu, with
    /// two axes, blocks that do not fit along x are folded into z, and may be rounded up.
    pub grid: Vec<String>,
    /// CUDA's dynamic shared memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_bytes: Option<u32>,
}

/// The product of a CSR matrix and a row-major dense operand, by one of cuSPARSE's algorithms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SparseCall {
    /// The number in `CSR_ALG1`, and so on.
    pub algorithm: u8,
    pub dtype: DType,
    /// Columns of the dense operand. With one, it is a vector.
    pub columns: usize,
    /// The names of: rows, columns, row offsets, column indices, values, the dense operand and the output.
    pub arguments: [String; 7],
}

/// `scale` times the product of two row-major operands, by BLAS. A vector counts as one row or one column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlasCall {
    pub dtype: DType,
    /// The output's rows and columns, and the length of the sum.
    pub shape: [usize; 3],
    /// Whether each operand is stored the other way round.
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
    /// The narrowest routine that can make this call.
    pub fn routine(&self) -> BlasRoutine {
        match self.shape {
            [1, 1, _] if self.scale == 1.0 => BlasRoutine::Dot,
            [_, 1, _] => BlasRoutine::Gemv,
            _ => BlasRoutine::Gemm,
        }
    }
}

/// The frozen kernel that is timed beside the candidates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Control {
    pub stages: Stages,
    /// The share of the input's work that it does: all, unless that would be slow.
    pub share: f64,
}

impl Content {
    /// The value of [`Self::Random`] for a uniform draw from 0 to 1.
    pub fn random_value(share: f64) -> f64 {
        let centred = 2.0 * share - 1.0;
        centred + 0.5f64.copysign(centred)
    }

    /// The value of [`Self::Whole`] for a uniform draw from 0 to 1.
    pub fn whole_value(share: f64, largest: u32) -> f64 {
        let centred = 2.0 * share - 1.0;
        (centred.abs() * f64::from(largest)).ceil().max(1.0).copysign(centred)
    }
}

impl Operand {
    pub fn bytes(&self) -> usize {
        self.length.saturating_mul(self.element.bytes())
    }
}

impl Recipe {
    /// Where the headers lie does not count.
    pub fn hash(&self) -> String {
        digest(self.flags.iter().chain([&self.headers]).chain(&self.further_sources))
    }
}

impl CFunction {
    pub fn hash(&self) -> String {
        let recipe = self.recipe.as_ref().map(Recipe::hash);
        digest([&*self.prelude, &self.source, &self.entry].into_iter().chain(recipe.as_deref()))
    }
}

impl GpuProgram {
    /// All that a compiler is given.
    pub fn text(&self) -> String {
        format!("{}{}", self.prelude, self.source)
    }
}

impl Stages {
    pub fn new(prepare: Option<Prepare>, body: Body) -> Self {
        Self { prepare, body, unscaled: None }
    }

    pub fn hash(&self) -> String {
        let body = match &self.body {
            Body::C(function) => function.hash(),
            Body::Launches(program) => digest(
                [program.text(), format!("{:?}", program.launches)]
                    .into_iter()
                    .chain(program.recipe.as_ref().map(Recipe::hash)),
            ),
            vendor => format!("{vendor:?}"),
        };
        let prepare = self.prepare.as_ref().map(|stage| format!("{}{:?}", stage.function.hash(), stage.options));
        digest([body, prepare.unwrap_or_default()])
    }
}

impl Job {
    /// A hash of all the code that decides this job's outcome.
    pub fn program_hash(&self) -> String {
        digest([self.stages.hash(), self.problem.check.hash(), self.problem.control.stages.hash()])
    }
}
