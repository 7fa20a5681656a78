//! What a user asks to have tuned.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::path::Path;

use foretune_core::{CacheMode, DType};
use foretune_kernel::{HandWrittenKernel, Language};
use foretune_tensor::Source;

use super::expression;
use crate::Error;

/// What is to be tuned, as a user names it. [`Workload::load`](crate::Workload::load) reads it.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// A built-in name, or the path of a `.ft` file, a `kernel.toml` or a T1 file.
    pub kernel: String,
    /// A file or a generator, by operand. Of a dense or `inout` operand only the shape is used.
    pub inputs: BTreeMap<String, String>,
    /// The values of the kernel's sizes, by name.
    pub sizes: BTreeMap<String, u64>,
    /// The names of the sizes that an expression's code takes as arguments, and does not compile in.
    pub ranged: BTreeSet<String>,
    /// The type of an expression's operands. A hand-written kernel declares its types itself.
    pub dtype: DType,
    /// The number of threads on the CPU. The default is the number of physical cores that the process may use.
    pub threads: Option<NonZeroUsize>,
    pub cache: CacheMode,
    /// Parameters with the one value that each may have, which narrows the space.
    pub fixed: Vec<(String, String)>,
    /// Further constraints, which narrow it too.
    pub conditions: Vec<String>,
    /// On WebGPU, use this adapter's limits, and not only those that every adapter has.
    pub adapter_limits: bool,
}

impl Request {
    /// A request for this kernel, with every other field at its default.
    pub fn new(kernel: impl Into<String>) -> Self {
        Self { kernel: kernel.into(), ..Self::default() }
    }

    /// Sets one of the `sizes`.
    pub fn size(mut self, name: &str, size: u64) -> Self {
        self.sizes.insert(name.to_owned(), size);
        self
    }

    /// Sets one of the `inputs`.
    pub fn input(mut self, operand: &str, source: impl Into<String>) -> Self {
        self.inputs.insert(operand.to_owned(), source.into());
        self
    }

    /// Whether it names a hand-written kernel, and not an expression.
    pub fn is_handwritten(&self) -> bool {
        HandWrittenKernel::is_kernel_file(Path::new(&self.kernel))
    }

    /// The language of a hand-written kernel, which decides where it can run.
    pub fn language(&self) -> Result<Option<Language>, Error> {
        Ok(if self.is_handwritten() { HandWrittenKernel::language_of(Path::new(&self.kernel))? } else { None })
    }

    /// Whether it names an expression or a CUDA kernel, and not a kernel in another language or a mere name.
    pub fn compiles_as_cuda(&self) -> Result<bool, Error> {
        Ok(if self.is_handwritten() {
            self.language()? == Some(Language::Cuda)
        } else {
            expression::load(&self.kernel).is_ok()
        })
    }

    /// The folder that an expression's sparse operand is given as, if it is one.
    pub(crate) fn sparse_folder(&self) -> Result<Option<Source>, Error> {
        let named = (!self.is_handwritten()).then(|| expression::load(&self.kernel)).transpose()?;
        let given = named.and_then(|named| self.inputs.get(named.kernel.sparse_name()?));
        Ok(given.filter(|path| Path::new(path).is_dir()).map(|path| Source::Path(path.into())))
    }
}
