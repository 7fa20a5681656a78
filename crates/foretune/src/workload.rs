//! From what a user names to something that can be tuned: a kernel on one input and one device.

use std::collections::BTreeMap;
use std::sync::Arc;

use foretune_compiler::{Design, Instance, Target};
use foretune_core::{CacheMode, DType, Hardware, InputInfo, Space, Task};
use foretune_measure::Device;
use foretune_model::{Model, OnlineModel};
use foretune_tensor::{Pattern, Source, ensure_memory, summarize};

use crate::Error;
use crate::kernel::{self, NamedKernel};

/// The input of a built-in kernel that is given none.
const GENERATED_INPUT: &str = "rmat:scale=13,degree=16";

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// A built-in name, or the path of a `.ft` file.
    pub kernel: String,
    /// A file or a generator, by operand. Of a dense operand only the shape is used.
    pub inputs: BTreeMap<String, String>,
    pub sizes: BTreeMap<String, u64>,
    pub dtype: DType,
    /// For the CPU. By default, the physical cores that the process may use.
    pub threads: Option<std::num::NonZeroUsize>,
    pub cache: CacheMode,
}

impl Request {
    pub fn new(kernel: impl Into<String>) -> Self {
        Self { kernel: kernel.into(), ..Self::default() }
    }

    pub fn input(mut self, operand: &str, source: impl Into<String>) -> Self {
        self.inputs.insert(operand.to_owned(), source.into());
        self
    }

    /// Finds every mistake that needs no sparse input to be read.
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
        let (target, threads) = match device.info.hardware {
            Hardware::Cpu(processor) => {
                let threads = self.request.threads.map_or_else(|| device.host.default_threads(), usize::from);
                (Target::Cpu { processor, threads }, threads)
            }
            Hardware::Gpu(gpu) => (Target::Gpu(gpu), 0),
        };
        let task = Task {
            kernel: self.named.name.clone(),
            kernel_id: self.named.kernel.id(),
            sizes: instance.sizes().clone(),
            dtype: self.request.dtype,
            input_id: input.id.clone(),
            device_id: device.info.id.clone(),
            threads,
            cache: self.request.cache,
        };

        let design = Design::new(instance, target, Arc::new(pattern), &input.id)?;
        let input_is_default = !self.request.inputs.contains_key(self.named.kernel.sparse_name());
        Ok(Workload { task: task.into(), input, input_is_default, device: device.clone(), design })
    }
}

pub struct Workload {
    pub task: Arc<Task>,
    pub input: InputInfo,
    /// No sparse input was given, so one was generated.
    pub input_is_default: bool,
    pub device: Device,
    pub(crate) design: Design,
}

impl Workload {
    pub fn load(request: &Request, device: &Device) -> Result<Self, Error> {
        let resolved = request.resolve()?;
        resolved.load(&resolved.source, device)
    }

    pub fn space(&self) -> &Space {
        self.design.space()
    }

    pub fn expression(&self) -> String {
        self.design.instance().kernel().to_string()
    }

    /// Refuses what the device or the host has no room for, before any of it is allocated.
    pub(crate) fn ensure_room(&self) -> Result<(), Error> {
        let (kernel, input) = (self.task.label(), self.input.name.clone());
        if let Hardware::Gpu(gpu) = self.device.info.hardware {
            // A packed buffer is a few elements longer than the caller's.
            let buffers = self.design.problem().operands.iter().map(|operand| {
                (
                    format!("the buffer `{}`", operand.name.trim_start_matches("op_")),
                    operand.bytes() as u128 + 64,
                    gpu.max_buffer_bytes,
                )
            });
            let whole = gpu.memory_bytes.map(|limit| ("it".to_owned(), self.design.kernel_bytes(), limit));
            if let Some((what, needed, limit)) =
                buffers.chain(whole).find(|(_, needed, limit)| *needed > u128::from(*limit))
            {
                let (device, needed) = (self.device.info.name.clone(), needed.try_into().unwrap_or(u64::MAX));
                return Err(Error::TooLargeForDevice {
                    work: format!("{kernel} on {input}"),
                    device,
                    what,
                    needed,
                    limit,
                });
            }
        }
        ensure_memory(self.design.worker_bytes()).map_err(|cause| Error::TooLarge { kernel, input, cause })
    }

    pub(crate) fn surrogate<'a>(&'a self, model: Option<&'a Model>) -> OnlineModel<'a> {
        OnlineModel::new(self.space(), &self.design, &self.input.summary, model)
    }
}
