//! Where measurements run and are kept.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use foretune_core::{DEFAULT_MAX_INTERFERENCE, Problem};
use foretune_data::Dataset;
use foretune_measure::{Analyser, DeviceRunner, RunnerOptions, TaskData, Toolchain, WORKER_COMMAND, open_runner};

use super::time_limit::ensure_reference_fits;
use crate::{Error, Workload};

/// Where measurements run and are kept.
#[derive(Clone, Debug)]
pub struct Environment {
    pub dataset: Dataset,
    /// The folder of compiled candidates. It is safe to delete between runs.
    pub cache_folder: PathBuf,
    /// The program that runs candidates: the `foretune` binary of this version, or [`own_worker`].
    pub worker: PathBuf,
    pub toolchain: Toolchain,
    /// The longest that one trial may take. By default it grows with the input.
    pub timeout: Option<Duration>,
    /// A sample is taken again if other processes took more than this share of it. With 1, every sample is accepted.
    pub max_interference: f64,
    /// Set it to end a run early. The trial in flight is dropped, and the rest is reported.
    pub stop: Arc<AtomicBool>,
}

impl Environment {
    /// Uses the user's cache folder, and `foretune` on the `PATH`.
    pub fn new(dataset: Dataset) -> Result<Self, Error> {
        Ok(Self {
            dataset,
            cache_folder: default_cache_folder()?,
            worker: "foretune".into(),
            toolchain: Toolchain::detect()?,
            timeout: None,
            max_interference: DEFAULT_MAX_INTERFERENCE,
            stop: Default::default(),
        })
    }

    /// Whether the user wants figures however busy the machine is.
    pub(crate) fn accepts_every_sample(&self) -> bool {
        self.max_interference >= 1.0
    }

    /// The same environment with a stop flag that nobody sets, for work that must finish after an interruption.
    pub(crate) fn uninterruptible(&self) -> Self {
        Self { stop: Arc::default(), ..self.clone() }
    }

    pub(crate) fn open_runner<'a>(&self, workload: &'a Workload) -> Result<Box<dyn DeviceRunner + 'a>, Error> {
        self.open_runner_on(workload, workload.task_data()?)
    }

    /// Opens a runner for the workload's operands, with another problem's reference and control.
    pub(crate) fn open_runner_for<'a>(
        &self,
        workload: &'a Workload,
        problem: &'a Problem,
    ) -> Result<Box<dyn DeviceRunner + 'a>, Error> {
        self.open_runner_on(workload, TaskData { problem, ..workload.task_data()? })
    }

    fn open_runner_on<'a>(&self, workload: &Workload, data: TaskData<'a>) -> Result<Box<dyn DeviceRunner + 'a>, Error> {
        let options = self.runner_options(workload);
        if self.timeout.is_some() {
            ensure_reference_fits(workload, options.setup_deadline(), "--timeout")?;
        }
        Ok(open_runner(&workload.device, &self.toolchain, options, data, &self.stop)?)
    }

    /// Opens the analyser of a workload's CUDA code.
    pub(crate) fn open_analyser<'a>(&self, workload: &'a Workload) -> Result<Analyser<'a>, Error> {
        let device = Analyser::check_support(&workload.device)?;
        Ok(Analyser::new(&device, &self.toolchain, self.runner_options(workload), workload.task_data()?, &self.stop)?)
    }

    fn runner_options(&self, workload: &Workload) -> RunnerOptions {
        RunnerOptions {
            worker: self.worker.clone(),
            cache_folder: self.cache_folder.clone(),
            threads: workload.task.threads,
            cache: workload.task.cache,
            timeout: self.timeout,
            max_interference: self.max_interference,
        }
    }
}

/// Foretune's part of the user's cache folder.
pub fn default_cache_folder() -> Result<PathBuf, Error> {
    Ok(dirs::cache_dir().ok_or(Error::NoHome("compiled kernels"))?.join("foretune"))
}

/// The dataset in the user's data folder.
pub fn default_dataset() -> Result<Dataset, Error> {
    Ok(Dataset::at(dirs::data_dir().ok_or(Error::NoHome("the dataset"))?.join("foretune").join("dataset")))
}

/// Lets the calling program be its own [`Environment::worker`], and returns the path for that. Call it first in `main`.
///
/// In a process that was started as a worker, it does the work and exits.
pub fn own_worker() -> io::Result<PathBuf> {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|first| first == WORKER_COMMAND) {
        foretune_measure::serve(&Vec::from_iter(arguments))?;
        std::process::exit(0);
    }
    // Unlike its path, this still names the running program after an upgrade has replaced the file.
    Ok(format!("/proc/{}/exe", std::process::id()).into())
}
