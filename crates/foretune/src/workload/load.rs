//! From a [`Request`] to a [`Workload`].

use std::collections::BTreeMap;
use std::path::Path;

use foretune_compiler::{Instance, Role};
use foretune_core::{Hardware, InputInfo, Task, digest};
use foretune_kernel::HandWrittenKernel;
use foretune_measure::Device;
use foretune_tensor::{Source, summarize};

use super::Workload;
use super::default_inputs::{cache_bytes, sparse_generator};
use super::expression::{self, NamedKernel};
use super::generated::Generated;
use super::handwritten::HandWritten;
use super::input::Input;
use super::request::Request;
use super::tunable::TunableKernel;
use super::webgpu::WebGpuLimits;
use crate::data::import::name_of;
use crate::{Error, KernelName};

/// The mean number of entries in a row of a sparse operand that is generated from its sizes.
const DEFAULT_DEGREE: usize = 16;
/// A part of a matrix saves time only if the matrix is at least this many times as large.
const MIN_PARTS: usize = 2;

/// A request in which every mistake has been found that needs no sparse input to be read. It can load a workload for
/// each of many inputs.
pub(crate) struct Resolved<'a> {
    request: &'a Request,
    /// A hand-written kernel has none.
    expression: Option<Expression>,
    /// The source of the sparse operand, if there is one. It may be a folder.
    pub source: Option<Source>,
}

#[derive(Clone)]
struct Expression {
    named: NamedKernel,
    /// The shapes of the dense and `inout` operands that were given as inputs.
    dense_shapes: BTreeMap<String, Vec<usize>>,
}

/// An expression with its request.
pub(super) struct Origin {
    request: Request,
    expression: Expression,
}

impl Workload {
    /// On a CPU, the same kernel on the leading rows and columns of its matrix, with about this many entries. There is
    /// none unless the matrix has far more, or where the kernel's sizes do not allow a smaller one.
    pub(crate) fn part(&self, entries: usize) -> Option<Self> {
        let Origin { request, expression } = self.origin.as_ref().filter(|_| self.task.cpu_threads().is_some())?;
        let matrix =
            self.search_task()?.sparse()?.matrix().filter(|matrix| matrix.nonzeros() >= MIN_PARTS * entries)?;
        let whole = self.input.as_ref()?;
        let name = format!("{}, leading part", whole.name);
        let input = Input { name, sparse: matrix.leading_part(entries).into(), parent_id: Some(whole.id.clone()) };
        // A narrowed space may have no configuration for the part.
        let request = &Request { fixed: Vec::new(), conditions: Vec::new(), ..request.clone() };
        Resolved { request, expression: None, source: None }.load_generated(expression, Some(&input), &self.device).ok()
    }

    /// Reads the kernel and its inputs, and derives the space. It compiles and measures nothing.
    pub fn load(request: &Request, device: &Device) -> Result<Self, Error> {
        let request = request.with_default_sizes(device)?;
        let resolved = request.resolve(device)?;
        resolved.load(resolved.source.as_ref().map(Input::read).transpose()?.as_ref(), device)
    }
}

impl Request {
    pub(crate) fn resolve(&self, device: &Device) -> Result<Resolved<'_>, Error> {
        if self.is_handwritten() {
            return Ok(Resolved { request: self, expression: None, source: None });
        }
        let named = expression::load(&self.kernel)?;
        let dense_shapes = self.dense_shapes(&named)?;
        let source =
            named.kernel.sparse_name().map(|operand| self.sparse_source(&named, operand, device)).transpose()?;
        let expression = Expression { named, dense_shapes };
        expression.instance(self, source.as_ref().map(Source::name), None)?;
        Ok(Resolved { request: self, expression: Some(expression), source })
    }

    fn dense_shapes(
        &self,
        NamedKernel { name, kernel, .. }: &NamedKernel,
    ) -> Result<BTreeMap<String, Vec<usize>>, Error> {
        let sparse = kernel.sparse_name();
        let mut readable = kernel.declarations();
        readable.retain(|operand| matches!(operand.role, Role::Sparse | Role::Dense | Role::InOut));
        let mut shapes = BTreeMap::new();
        for (operand, source) in self.inputs.iter().filter(|(operand, _)| Some(operand.as_str()) != sparse) {
            if readable.iter().all(|declared| declared.name != *operand) {
                let known = Vec::from_iter(readable.iter().map(|declared| declared.name.as_str())).join(", ");
                return Err(Error::UnknownOperand { kernel: name.clone(), name: operand.clone(), known });
            }
            shapes.insert(operand.clone(), Source::parse(source)?.load()?.extents());
        }
        Ok(shapes)
    }

    fn sparse_source(&self, named: &NamedKernel, operand: &str, device: &Device) -> Result<Source, Error> {
        let text =
            self.inputs.get(operand).cloned().map_or_else(|| self.default_generator(named, operand, device), Ok)?;
        Ok(Source::parse(&text)?)
    }

    /// The generator of a sparse operand that has no input. A mode whose size is not given takes the first that is.
    fn default_generator(&self, named: &NamedKernel, operand: &str, device: &Device) -> Result<String, Error> {
        let planned = named.kernel.planned_sizes(&self.sizes);
        let extents = Vec::from_iter(named.kernel.sparse_sizes().iter().map(|name| planned.get(name).copied()));
        let is_matrix = extents.len() == 2;
        let Some(first_given) = extents.iter().flatten().next() else {
            let example = sparse_generator(is_matrix, cache_bytes(device));
            return match named.built_in {
                true => Ok(example),
                false => Err(Error::MissingInput { kernel: named.name.clone(), operand: operand.to_owned(), example }),
            };
        };
        let modes = ["rows", "cols", "depth"].into_iter().zip(&extents);
        let arguments: String =
            modes.map(|(mode, extent)| format!("{mode}={},", extent.unwrap_or(*first_given))).collect();
        Ok(format!("{}:{arguments}degree={DEFAULT_DEGREE}", if is_matrix { "uniform" } else { "tensor" }))
    }

    /// The [`Task::threads`] of this request on a device.
    fn threads_on(&self, device: &Device) -> usize {
        match device.info.hardware {
            Hardware::Cpu(_) => self.threads.map_or_else(|| device.host.default_threads(), usize::from),
            Hardware::Gpu(_) | Hardware::Unknown {} => Task::NO_THREADS,
        }
    }

    fn webgpu_limits(&self) -> WebGpuLimits {
        if self.adapter_limits { WebGpuLimits::OfThisAdapter } else { WebGpuLimits::Portable }
    }
}

impl Expression {
    /// The expression with its type and sizes fixed. `input_name` is for messages.
    fn instance(
        &self,
        request: &Request,
        input_name: Option<String>,
        input: Option<&Input>,
    ) -> Result<Instance, Error> {
        let NamedKernel { name, kernel, .. } = &self.named;
        let mut shapes = self.dense_shapes.clone();
        if let Some((operand, input)) = kernel.sparse_name().map(str::to_owned).zip(input) {
            let extents = input.sparse.extents();
            let wanted = kernel.sparse_sizes().len();
            if extents.len() != wanted {
                let input = input.name.clone();
                return Err(Error::Modes { kernel: name.clone(), operand, input, found: extents.len(), wanted });
            }
            shapes.insert(operand, extents);
        }
        Instance::with_ranges(kernel, request.dtype, &shapes, &request.sizes, &request.ranged)
            .map_err(|cause| Error::Size { kernel: name.clone(), input: input_name, cause: cause.into() })
    }
}

impl Resolved<'_> {
    /// Loads the workload for one sparse input, which is read from [`Self::source`] or derived from one that is.
    pub fn load(&self, input: Option<&Input>, device: &Device) -> Result<Workload, Error> {
        match &self.expression {
            Some(expression) => self.load_generated(expression, input, device),
            None => self.load_handwritten(device),
        }
    }

    fn load_generated(
        &self,
        expression: &Expression,
        input: Option<&Input>,
        device: &Device,
    ) -> Result<Workload, Error> {
        let request = self.request;
        let NamedKernel { name, kernel, .. } = &expression.named;
        let instance = expression.instance(request, input.map(|input| input.name.clone()), input)?;
        let input_info = input
            .map(|input| InputInfo { parent_id: input.parent_id.clone(), ..summarize(&input.name, &input.sparse) });
        let ranged = instance.ranged_sizes();
        let task = Task {
            kernel: name.clone(),
            // Code that takes its sizes as arguments has other times, and another control.
            kernel_id: if ranged.is_empty() {
                kernel.id()
            } else {
                digest([&kernel.id()].into_iter().chain(ranged.keys()))
            },
            sizes: instance.sizes().into_iter().chain(ranged).collect(),
            dtype: Some(request.dtype),
            input_id: input_info.as_ref().map_or(Task::NO_INPUT, |info| &info.id).to_owned(),
            device_id: device.info.id.clone(),
            threads: request.threads_on(device),
            cache: request.cache,
        };
        let sparse = input.map(|input| &input.sparse);
        let generated = Generated::new(instance, sparse, &task, device, request.webgpu_limits())?;
        let input_is_default = kernel.sparse_name().is_some_and(|operand| !request.inputs.contains_key(operand));
        let origin = Some(Origin { request: request.clone(), expression: expression.clone() });
        Ok(Workload { input: input_info, input_is_default, origin, ..self.workload(task, generated, device)? })
    }

    fn load_handwritten(&self, device: &Device) -> Result<Workload, Error> {
        let request = self.request;
        if let Some(operand) = request.inputs.keys().next() {
            return Err(Error::InputOfHandWrittenKernel(operand.clone()));
        }
        let kernel = HandWrittenKernel::load(Path::new(&request.kernel), &request.sizes)?;
        let KernelName { name, id } = name_of(&kernel);
        let task = Task {
            input_id: kernel.program().map_or(&id, |program| &program.input_id).clone(),
            kernel: name,
            kernel_id: id,
            sizes: kernel.sizes.clone(),
            dtype: None,
            device_id: device.info.id.clone(),
            threads: request.threads_on(device),
            cache: request.cache,
        };
        self.workload(task, HandWritten { kernel, limits: request.webgpu_limits() }, device)
    }

    /// The workload of a kernel, with its space narrowed as requested, and with no sparse input.
    fn workload(&self, task: Task, kernel: impl TunableKernel, device: &Device) -> Result<Workload, Error> {
        let Request { fixed, conditions, .. } = self.request;
        let space = kernel.space().narrowed(fixed, conditions).map_err(|error| {
            let absent = error.unknown_name().zip(kernel.search_task()).and_then(|(name, task)| {
                Some(Error::AbsentParameter { name: name.to_owned(), reason: task.why_absent(name)? })
            });
            absent.unwrap_or(error.into())
        })?;
        Ok(Workload {
            task: task.into(),
            input: None,
            input_is_default: false,
            device: device.clone(),
            kernel: Box::new(kernel),
            default: space.starting_point().expect("an empty space is refused when it is made"),
            space,
            is_narrowed: !(fixed.is_empty() && conditions.is_empty()),
            origin: None,
        })
    }
}
