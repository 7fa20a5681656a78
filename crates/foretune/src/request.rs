//! From what a user names to a [`Workload`].

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use foretune_compiler::{Design, Instance, Target};
use foretune_core::{CacheMode, DType, Hardware, Task};
use foretune_kernel::{Language, UserKernel};
use foretune_measure::Device;
use foretune_tensor::{Pattern, Source, summarize};

use crate::kernel::{self, NamedKernel};
use crate::workload::Code;
use crate::{Error, KernelName, Workload};

/// The input of a built-in kernel that is given none.
const GENERATED_INPUT: &str = "rmat:scale=13,degree=16";

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// A built-in name, or the path of a `.ft` file, a `kernel.toml` or a T1 file.
    pub kernel: String,
    /// A file or a generator, by operand. Of a dense operand only the shape is used.
    pub inputs: BTreeMap<String, String>,
    pub sizes: BTreeMap<String, u64>,
    /// Of an expression. A user's kernel has its own types.
    pub dtype: DType,
    /// For the CPU. By default, the physical cores that the process may use.
    pub threads: Option<std::num::NonZeroUsize>,
    pub cache: CacheMode,
    /// Parameters with the one value that each may have, and further constraints. Both narrow the space.
    pub fixed: Vec<(String, String)>,
    pub conditions: Vec<String>,
}

impl Request {
    pub fn new(kernel: impl Into<String>) -> Self {
        Self { kernel: kernel.into(), ..Self::default() }
    }

    pub fn input(mut self, operand: &str, source: impl Into<String>) -> Self {
        self.inputs.insert(operand.to_owned(), source.into());
        self
    }

    /// Whether it names a kernel that a user wrote, and not an expression.
    pub fn is_users(&self) -> bool {
        UserKernel::is_file(Path::new(&self.kernel))
    }

    /// The language of a user's kernel, which decides where it can run.
    pub fn language(&self) -> Result<Option<Language>, Error> {
        Ok(if self.is_users() { UserKernel::language_of(Path::new(&self.kernel))? } else { None })
    }

    fn threads_on(&self, device: &Device) -> usize {
        match device.info.hardware {
            Hardware::Cpu(_) => self.threads.map_or_else(|| device.host.default_threads(), usize::from),
            _ => 0,
        }
    }

    pub(crate) fn load_users(&self, device: &Device) -> Result<Workload, Error> {
        if let Some(name) = self.inputs.keys().next() {
            return Err(Error::InputOfUsersKernel(name.clone()));
        }
        let kernel = UserKernel::load(Path::new(&self.kernel), &self.sizes)?;
        let KernelName { name, id } = crate::import::name_of(&kernel);
        let task = Task {
            input_id: kernel.program().map_or(&id, |program| &program.input_id).clone(),
            kernel: name,
            kernel_id: id,
            sizes: kernel.sizes.clone(),
            dtype: None,
            device_id: device.info.id.clone(),
            threads: self.threads_on(device),
            cache: self.cache,
        };
        Workload::new(self, task, None, device, Code::Written(kernel.into()))
    }

    /// For an expression. Finds every mistake that needs no sparse input to be read.
    pub(crate) fn resolve(&self) -> Result<Resolved<'_>, Error> {
        let named = kernel::load(&self.kernel)?;
        let (kernel, sparse) = (&named.kernel, named.kernel.sparse_name());
        let mut shapes = BTreeMap::new();
        for (name, source) in self.inputs.iter().filter(|(name, _)| *name != sparse) {
            if kernel.dense_names().all(|dense| dense != name) {
                let known = [sparse].into_iter().chain(kernel.dense_names()).collect::<Vec<_>>().join(", ");
                return Err(Error::UnknownOperand { kernel: named.name, name: name.clone(), known });
            }
            shapes.insert(name.clone(), shape(&Source::parse(source)?.load()?));
        }
        let source = match (
            self.inputs.get(sparse),
            kernel.sparse_sizes().map(|name| self.sizes.get(&name).copied().or(kernel.default_size(&name))),
        ) {
            (Some(source), _) => source.clone(),
            (None, [None, None]) if named.built_in => GENERATED_INPUT.to_owned(),
            (None, [None, None]) => return Err(Error::MissingInput { operand: sparse.to_owned(), kernel: named.name }),
            (None, [Some(rows), Some(cols)]) => format!("uniform:rows={rows},cols={cols},degree=16"),
            (None, [Some(side), None] | [None, Some(side)]) => format!("uniform:rows={side},degree=16"),
        };
        let resolved = Resolved { request: self, source: Source::parse(&source)?, shapes, named };
        resolved.instance(&resolved.source, None)?;
        Ok(resolved)
    }
}

fn shape(pattern: &Pattern) -> [u64; 2] {
    [pattern.rows() as u64, pattern.cols() as u64]
}

pub(crate) struct Resolved<'a> {
    request: &'a Request,
    named: NamedKernel,
    /// Of the dense inputs.
    shapes: BTreeMap<String, [u64; 2]>,
    /// Of the sparse operand. It may be a folder.
    pub source: Source,
}

impl Resolved<'_> {
    fn instance(&self, source: &Source, pattern: Option<&Pattern>) -> Result<Instance, Error> {
        let mut shapes = self.shapes.clone();
        shapes.extend(pattern.map(|pattern| (self.named.kernel.sparse_name().to_owned(), shape(pattern))));
        Instance::new(&self.named.kernel, self.request.dtype, &shapes, &self.request.sizes)
            .map_err(|cause| Error::Size { kernel: self.named.name.clone(), input: source.name(), cause: cause.into() })
    }

    pub fn load(&self, source: &Source, device: &Device) -> Result<Workload, Error> {
        let pattern = source.load()?;
        let instance = self.instance(source, Some(&pattern))?;
        let input = summarize(&source.name(), &pattern);
        let threads = self.request.threads_on(device);
        let target = match device.info.hardware {
            Hardware::Cpu(processor) => Target::Cpu { processor, threads },
            Hardware::Gpu(gpu) => Target::Gpu(gpu),
            Hardware::Unknown {} => return Err(Error::OnlyRecorded(device.info.name.clone())),
        };
        let task = Task {
            kernel: self.named.name.clone(),
            kernel_id: self.named.kernel.id(),
            sizes: instance.sizes().clone(),
            dtype: Some(self.request.dtype),
            input_id: input.id.clone(),
            device_id: device.info.id.clone(),
            threads,
            cache: self.request.cache,
        };

        let design = Design::new(instance, target, Arc::new(pattern), &input.id)?;
        let input_is_default = !self.request.inputs.contains_key(self.named.kernel.sparse_name());
        let workload = Workload::new(self.request, task, Some(input), device, Code::Generated(design.into()))?;
        Ok(Workload { input_is_default, ..workload })
    }
}
