//! From arguments to the library's terms.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::CommandFactory;
use clap::error::ErrorKind;
use foretune::{DType, Dataset, Device, DeviceChoice, Environment, Model, Request, Workload};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::Error;
use crate::args::{Cli, Deadline, Guide, Location, Work};
use crate::output::note;

/// The shell's status for a process that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

/// Signals this close together are one: `timeout` and some shells send to the process and to its group.
const SAME_SIGNAL: Duration = Duration::from_millis(500);

pub fn open_device(choice: DeviceChoice, dtype: DType) -> Result<Device, Error> {
    Device::open(choice, dtype).map_err(|cause| Error::Device { choice, cause })
}

impl Work {
    pub fn request(&self) -> Request {
        Request {
            kernel: self.kernel.clone(),
            inputs: each_once("--input", &self.input),
            sizes: each_once("--size", &self.size),
            dtype: self.dtype,
            threads: self.threads.and_then(|threads| NonZeroUsize::new(threads.into())),
            cache: self.cache,
        }
    }

    /// For a command that measures nothing.
    pub fn described_device(&self) -> Result<Device, Error> {
        let mut device = open_device(self.device, self.dtype)?;
        if let Ok(folder) = foretune::default_cache_folder() {
            device.recall_calibration(&folder);
        }
        Ok(device)
    }

    pub fn workload(&self, device: &Device) -> Result<Workload, Error> {
        let workload = Workload::load(&self.request(), device)?;
        if workload.input_is_default {
            note(generated_input(&workload));
        }
        Ok(workload)
    }

    /// For a command that measures. This binary is the worker.
    pub fn environment(&self, deadline: &Deadline) -> Result<(Device, Environment), Error> {
        let mut device = open_device(self.device, self.dtype)?;
        let available = device.host.logical_processors();
        match self.threads {
            Some(_) if device.info.kind != "cpu" => {
                note(format!("warning: --threads has no effect on {}; --device cpu takes it", device.info.name))
            }
            Some(threads) if usize::from(threads) > available => {
                note(format!(
                    "warning: {threads} threads must share {available} processors, so the times will mislead"
                ));
            }
            _ => {}
        }
        if device.is_software() {
            note(format!("warning: {} runs on the CPU, so its times say nothing about a real GPU", device.info.name));
        }
        let base = Environment::new(self.location.dataset()?)?;
        // Unlike its path, this still names the running program after an upgrade has replaced the file.
        let worker = PathBuf::from(format!("/proc/{}/exe", std::process::id()));
        device.calibrate(&base.cache_folder, &worker).map_err(foretune::Error::from)?;
        Ok((device, Environment { worker, timeout: deadline.timeout, ..base }))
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
    let (mut signals, stop) = (signal_hook::iterator::Signals::new([SIGINT, SIGTERM])?, stop.clone());
    std::thread::spawn(move || {
        let mut first = None;
        for _ in &mut signals {
            stop.store(true, Ordering::Relaxed);
            if first.get_or_insert_with(Instant::now).elapsed() > SAME_SIGNAL {
                std::process::exit(INTERRUPTED);
            }
        }
    });
    Ok(())
}
