//! The code of a candidate, as source text with a description of how to call it.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::signature::{Passing, Signature};
use super::vendor::{BlasCall, SparseCall};
use crate::{GpuLanguage, digest};

/// The code of one candidate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stages {
    pub prepare: Option<Prepare>,
    pub body: Body,
    /// The body with each coefficient replaced by its sign, for an [`ExactCheck`](crate::ExactCheck). It is never
    /// timed.
    pub unscaled: Option<Body>,
}

/// The build options of a hand-written kernel. Such a kernel is never compiled in one file with another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BuildOptions {
    pub flags: Vec<String>,
    pub include: Vec<PathBuf>,
    /// A hash of the headers that the source may include.
    pub headers: String,
    /// The texts of further C files, each of which is compiled on its own and linked with the source.
    pub further_sources: Vec<String>,
    /// The declared arguments, which are checked against the function's before anything runs.
    pub signature: Option<Arc<Signature>>,
}

/// C code whose entry point is `const char *entry(void *const *arguments)`, which returns NULL or a reason for failing.
///
/// Each argument is the address of a buffer, or of an `int64_t` scalar.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CFunction {
    /// Functions with equal preludes may be compiled in one file, after a single copy of it.
    pub prelude: Arc<str>,
    pub source: String,
    pub entry: String,
    /// Each argument is the name of an operand, of a scalar, or of a result of `prepare`.
    pub arguments: Vec<String>,
    pub recipe: Option<BuildOptions>,
}

/// The stage that turns the caller's operands into named buffers and scalars, outside the timed region.
///
/// After its named arguments the function gets the options as an `int64_t` array, and an `ft_packed` to fill.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prepare {
    pub function: CFunction,
    pub options: Vec<i64>,
}

/// The code that is timed.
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
    /// Every launch takes all the arguments. CUDA takes them in this order, with scalars as `long long`. WGSL binds the
    /// buffers in this order in group 0, and after them one uniform struct with the scalars as `i32`.
    pub arguments: Vec<GpuArgument>,
    pub launches: Vec<Launch>,
    /// Only a hand-written kernel has one. Its CUDA entry point is then a C++ name, such as `scale<float, 4>`, and its
    /// WGSL buffers are bound as the source declares them.
    pub recipe: Option<BuildOptions>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuArgument {
    pub name: String,
    pub passing: Passing,
}

/// One launch of a GPU kernel. [`Stages::hash`] hashes its `Debug` text, so renaming a field invalidates stored trials.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub entry: String,
    /// The threads in a block, along up to three axes.
    pub block: Vec<u32>,
    /// The blocks along two or three axes, as expressions over the scalars. A launch of no blocks is skipped. On wgpu,
    /// with two axes, blocks that do not fit along x are folded into z, and may be rounded up.
    pub grid: Vec<String>,
    /// The size of CUDA's dynamic shared memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_bytes: Option<u32>,
}

impl Launch {
    /// The threads in a block along all three axes.
    pub fn block_extents(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.block.get(axis).copied().unwrap_or(1))
    }
}

impl BuildOptions {
    /// The hash depends on the headers' contents, and not on their paths.
    pub fn hash(&self) -> String {
        digest(self.flags.iter().chain([&self.headers]).chain(&self.further_sources))
    }
}

impl CFunction {
    pub fn hash(&self) -> String {
        let recipe = self.recipe.as_ref().map(BuildOptions::hash);
        digest([&*self.prelude, &self.source, &self.entry].into_iter().chain(recipe.as_deref()))
    }
}

impl GpuProgram {
    /// The complete text that is compiled.
    pub fn text(&self) -> String {
        format!("{}{}", self.prelude, self.source)
    }
}

impl Stages {
    pub fn new(prepare: Option<Prepare>, body: Body) -> Self {
        Self { prepare, body, unscaled: None }
    }

    /// A hash of the code that is run and timed. A stored time is reused only if this matches.
    pub fn hash(&self) -> String {
        let body = match &self.body {
            Body::C(function) => function.hash(),
            Body::Launches(program) => digest(
                [program.text(), format!("{:?}", program.launches)]
                    .into_iter()
                    .chain(program.recipe.as_ref().map(BuildOptions::hash)),
            ),
            vendor @ (Body::Sparse(_) | Body::Blas(_)) => format!("{vendor:?}"),
        };
        let prepare = self.prepare.as_ref().map(|stage| format!("{}{:?}", stage.function.hash(), stage.options));
        digest([body, prepare.unwrap_or_default()])
    }
}
