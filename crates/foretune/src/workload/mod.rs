//! Something that can be tuned: a kernel on one input and one device.
//!
//! `load` turns a `request` into a [`Workload`]. Its kernel is `generated` from an expression or `handwritten`, and the
//! rest of the crate sees only the trait in `tunable`.

mod default_inputs;
pub(crate) mod expression;
mod generated;
mod handwritten;
pub(crate) mod input;
mod load;
pub(crate) mod request;
pub(crate) mod tunable;
mod webgpu;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use foretune_compiler::{Declaration, Role, SearchTask};
use foretune_core::{
    Config, Features, Featurizer, Gpu, Hardware, InputInfo, Job, Settings, Space, Stages, Task, Verification,
};
use foretune_measure::{Device, TaskData};
use foretune_model::Subject;
use foretune_tensor::{TooLarge, ensure_memory};

use self::tunable::{Footprint, TunableKernel};
use crate::Error;

/// A packed buffer may be this much longer than the caller's.
const PACKING_SLACK_BYTES: u128 = 64;

/// A kernel on one input and one device, with its space of configurations.
pub struct Workload {
    pub task: Arc<Task>,
    /// The sparse operand. A dense expression and a hand-written kernel have none.
    pub input: Option<InputInfo>,
    /// No sparse input was given, so one was generated.
    pub input_is_default: bool,
    pub device: Device,
    pub(crate) kernel: Box<dyn TunableKernel>,
    /// The kernel's space as the request narrowed it. Its configurations are those of the whole space too.
    pub(crate) space: Space,
    pub(crate) default: Config,
    pub(crate) is_narrowed: bool,
    /// What an expression was loaded from, so that it can be loaded for a part of its input too.
    origin: Option<load::Origin>,
}

impl Workload {
    pub fn space(&self) -> &Space {
        &self.space
    }

    /// The first trial of a search.
    pub fn default_settings(&self) -> Settings {
        self.space.settings(&self.default)
    }

    /// The text of the expression, unless the kernel is hand-written.
    pub fn expression(&self) -> Option<String> {
        Some(self.search_task()?.instance().kernel().to_string())
    }

    /// The shape of an expression's sparse operand.
    pub fn sparse_extents(&self) -> Option<Vec<usize>> {
        Some(self.search_task()?.sparse()?.extents().to_vec())
    }

    /// The declaration and the extents of each array that an expression's export takes in `run`, in that order.
    pub fn arrays(&self) -> Option<Vec<(Declaration, Vec<usize>)>> {
        let search_task = self.search_task()?;
        let instance = search_task.instance();
        let declarations = instance.kernel().declarations().into_iter().filter(|operand| operand.role != Role::Sparse);
        let shapes = instance.array_shapes(search_task.sparse()).into_iter().map(|(_, _, shape)| shape);
        Some(declarations.zip(shapes).collect())
    }

    /// What the user should know about how a kernel's file was read.
    pub fn notes(&self) -> &[String] {
        self.kernel.notes()
    }

    /// About how long an expression's reference takes, before anything can be measured.
    pub fn reference_time(&self) -> Option<Duration> {
        let cores = self.device.host.default_threads();
        self.kernel.reference_time(self.task.cpu_threads().map_or(cores, |threads| threads.min(cores)))
    }

    /// What results are compared with.
    pub fn verification(&self) -> Verification {
        self.kernel.verification()
    }

    /// The workload as a cost model sees it.
    pub fn subject(&self) -> Subject<'_> {
        Subject {
            task: &self.task,
            space: &self.space,
            featurizer: self,
            input: self.input.as_ref(),
            device: Some(&self.device.info),
        }
    }

    /// See [`TunableKernel::search_task`].
    pub(crate) fn search_task(&self) -> Option<&SearchTask> {
        self.kernel.search_task()
    }

    pub(crate) fn default_config(&self) -> Config {
        self.default.clone()
    }

    pub(crate) fn job(&self, config: &Config) -> Result<Job, Error> {
        self.kernel.job(config)
    }

    /// The code of a configuration's job.
    pub(crate) fn stages(&self, config: &Config) -> Result<Stages, Error> {
        Ok(self.job(config)?.stages)
    }

    /// The configurations that a file lists, in its order. Parameters that it leaves out take their defaults.
    pub(crate) fn read_configs(&self, path: &Path) -> Result<Vec<Config>, Error> {
        let names = Vec::from_iter(self.space.parameters().iter().map(|parameter| parameter.name.as_str()));
        let listed = foretune_data::read_configs(path, &names)?;
        let resolve = |(settings, number)| {
            self.space.resolve(settings).map_err(|cause| Error::Listed {
                path: path.to_owned(),
                number,
                cause: cause.into(),
            })
        };
        listed.iter().zip(1..).map(resolve).collect()
    }

    /// What a runner needs. Operands that the device or the host cannot hold are refused before any is allocated.
    pub(crate) fn task_data(&self) -> Result<TaskData<'_>, Error> {
        let footprint = self.kernel.footprint(&self.device)?;
        if let Hardware::Gpu(gpu) = &self.device.info.hardware {
            self.ensure_fits_gpu(&footprint, gpu)?;
        }
        self.ensure_fits_host(footprint.host_bytes)?;
        self.kernel.task_data()
    }

    fn ensure_fits_gpu(&self, footprint: &Footprint<'_>, gpu: &Gpu) -> Result<(), Error> {
        let ensure_fits = |what: String, needed: u128, limit: u64| match needed > u128::from(limit) {
            true => Err(Error::TooLargeForDevice {
                work: format!("{} on {}", self.task.label(), self.input_name()),
                device: self.device.info.name.clone(),
                what,
                needed: needed.try_into().unwrap_or(u64::MAX),
                limit,
            }),
            false => Ok(()),
        };
        for operand in &footprint.problem.operands {
            let what = format!("the buffer `{}`", operand.name.trim_start_matches("op_"));
            ensure_fits(what, operand.bytes() as u128 + PACKING_SLACK_BYTES, gpu.max_buffer_bytes)?;
        }
        gpu.memory_bytes.map_or(Ok(()), |limit| ensure_fits("it".to_owned(), footprint.device_bytes, limit))
    }

    /// The host is the machine of the workers, which may be in a farm.
    fn ensure_fits_host(&self, needed: u128) -> Result<(), Error> {
        let fits = match self.device.remote_memory_bytes().map(u128::from) {
            Some(available) if needed > available => Err(TooLarge::Memory { needed, available }),
            Some(_) => Ok(()),
            None => ensure_memory(needed),
        };
        fits.map_err(|cause| Error::TooLarge { kernel: self.task.label(), input: self.input_name().to_owned(), cause })
    }

    fn input_name(&self) -> &str {
        self.input.as_ref().map_or("its operands", |input| &input.name)
    }
}

impl Featurizer for Workload {
    fn features(&self, config: &Config) -> Features {
        self.kernel.features(config)
    }

    fn features_with(&self, config: &Config, settings: &Settings) -> Features {
        self.kernel.features_with(config, settings)
    }
}
