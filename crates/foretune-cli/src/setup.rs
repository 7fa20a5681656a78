//! From arguments to the library's terms.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use clap::CommandFactory;
use clap::error::ErrorKind;
use foretune::{Cpu, Dataset, Environment, Model, Request, Workload};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::Error;
use crate::args::{Cli, Deadline, Device, Guide, Location, Work};
use crate::output::note;

/// The shell's status for a process that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

impl Work {
    pub fn request(&self) -> Result<Request, Error> {
        if let Device::Gpu(name) = &self.device {
            return Err(Error::NoBackEnd(format!("--device {name}")));
        }
        Ok(Request {
            kernel: self.kernel.clone(),
            inputs: each_once("--input", &self.input),
            sizes: each_once("--size", &self.size),
            dtype: self.dtype,
            threads: self.threads.and_then(|threads| NonZeroUsize::new(threads.into())),
            cache: self.cache,
        })
    }

    pub fn workload(&self) -> Result<Workload, Error> {
        let workload = Workload::load(&self.request()?, &Cpu::detect())?;
        if workload.input_is_default {
            note(generated_input(&workload));
        }
        Ok(workload)
    }

    /// This binary is the worker.
    pub fn environment(&self, deadline: &Deadline) -> Result<Environment, Error> {
        let available = Cpu::detect().logical_processors();
        if let Some(threads) = self.threads.filter(|threads| usize::from(*threads) > available) {
            note(format!("warning: {threads} threads must share {available} processors, so the times will mislead"));
        }
        let base = Environment::new(self.location.dataset()?)?;
        // Unlike its path, this still names the running program after an upgrade has replaced the file.
        let worker = PathBuf::from(format!("/proc/{}/exe", std::process::id()));
        Ok(Environment { worker, timeout: deadline.timeout, ..base })
    }
}

pub fn generated_input(workload: &Workload) -> String {
    format!("No --input was given, so the matrix is generated: {}", workload.input.name)
}

fn each_once<T: Clone>(option: &str, pairs: &[(String, T)]) -> BTreeMap<String, T> {
    let mut map = BTreeMap::new();
    for (name, value) in pairs {
        if map.insert(name.clone(), value.clone()).is_some() {
            Cli::command().error(ErrorKind::ArgumentConflict, format!("{option} gives `{name}` twice")).exit();
        }
    }
    map
}

impl Location {
    pub fn dataset(&self) -> Result<Dataset, foretune::Error> {
        self.dataset.as_ref().map_or_else(foretune::default_dataset, |folder| Ok(Dataset::at(folder)))
    }
}

/// The sources that were named, or else the user's dataset.
pub fn data_or_default(data: Vec<PathBuf>) -> Result<Vec<PathBuf>, foretune::Error> {
    Ok(if data.is_empty() { vec![foretune::default_dataset()?.root().to_owned()] } else { data })
}

impl Guide {
    pub fn path(&self) -> Option<&Path> {
        (self.model.as_os_str() != "none").then_some(&self.model)
    }

    pub fn load(&self) -> Result<Option<Model>, foretune::Error> {
        self.path().map(foretune::load_model).transpose()
    }

    /// Says what a run draws on.
    pub fn describe(&self, model: Option<&Model>, workload: &Workload, stored: usize) -> String {
        let guide = match model.map(Model::provenance) {
            None => "no trained model".to_owned(),
            Some(trained) => {
                let kernels = Vec::from_iter(trained.kernels.iter().map(String::as_str)).join(", ");
                let caveat = if trained.kernel_ids.contains(&workload.task.kernel_id) {
                    ""
                } else {
                    ", and none of this kernel"
                };
                format!("the model {} ({} trials of {kernels}{caveat})", self.model.display(), trained.trials)
            }
        };
        format!("Drawing on {guide} and {stored} stored trials.")
    }
}

/// The first Ctrl-C or SIGTERM sets the flag, and a second one ends the process at once.
pub fn stop_on_signals(stop: &Arc<AtomicBool>) -> std::io::Result<()> {
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, INTERRUPTED, stop.clone())?;
        signal_hook::flag::register(signal, stop.clone())?;
    }
    Ok(())
}
