//! Converts parsed arguments into the library's requests, options, datasets and models.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use clap::CommandFactory;
use clap::error::ErrorKind;
use foretune::{
    CodeSource, Dataset, Device, DeviceKind, Environment, ImportOptions, Model, Prior, Request, Sources, Workload,
};

use crate::args::{Cli, ColumnArgs, DatasetArgs, ImportArgs, InterferenceArgs, ModelArgs, Size, WorkloadArgs};
use crate::error::Error;
use crate::output::note;

/// A reference that takes longer than this is announced.
const NOTABLE_WAIT: Duration = Duration::from_secs(10);

impl WorkloadArgs {
    /// Removes the sizes that are ranges, and returns them in the order given.
    pub fn take_ranges(&mut self) -> Vec<(String, RangeInclusive<u64>)> {
        unique_by_name("--size", &self.size);
        let ranges = self.size.extract_if(.., |(_, size)| matches!(size, Size::Range(..)));
        ranges
            .filter_map(|(name, size)| if let Size::Range(low, high) = size { Some((name, low..=high)) } else { None })
            .collect()
    }

    pub fn request(&self) -> Request {
        let single = |(name, size)| match size {
            Size::One(size) => (name, size),
            Size::Range(..) => Cli::command()
                .error(ErrorKind::InvalidValue, format!("--size gives `{name}` a range, which only `dispatch` takes"))
                .exit(),
        };
        Request {
            kernel: self.kernel.clone().unwrap_or_default(),
            inputs: unique_by_name("--input", &self.input),
            sizes: unique_by_name("--size", &self.size).into_iter().map(single).collect(),
            ranged: Default::default(),
            dtype: self.dtype,
            threads: self.threads.and_then(|threads| NonZeroUsize::new(threads.into())),
            cache: self.cache,
            fixed: self.fix.clone(),
            conditions: self.conditions.clone(),
            adapter_limits: self.adapter_limits,
        }
    }

    pub fn workload(&self, device: &Device) -> Result<Workload, Error> {
        let workload = Workload::load(&self.request(), device)?;
        load_notes(&workload).for_each(note);
        Ok(workload)
    }
}

/// Lists what was assumed in loading a workload, and warns if its reference will take long.
pub fn load_notes(workload: &Workload) -> impl Iterator<Item = String> {
    let generated = workload.input.iter().filter(|_| workload.input_is_default);
    let generated =
        generated.map(|input| format!("No --input was given, so the sparse operand is generated: {}", input.name));
    let wait = workload
        .reference_time()
        .filter(|time| *time > NOTABLE_WAIT)
        .map(|time| format!("The reference comes first, and takes about {:.0} s at these sizes.", time.as_secs_f64()));
    generated.chain(wait).chain(workload.notes().iter().map(|note| format!("warning: {note}")))
}

impl ColumnArgs {
    pub fn options(self) -> ImportOptions {
        let Self { time_column, time_unit, ignore, parameter_columns, input_columns } = self;
        ImportOptions { time_column, time_unit, ignore, parameter_columns, input_columns, ..ImportOptions::default() }
    }
}

impl ImportArgs {
    pub fn options(self) -> Result<ImportOptions, foretune::Error> {
        let kernel = self.kernel.as_deref().map(foretune::kernel_name).transpose()?;
        Ok(ImportOptions { kernel, device_name: self.device_name, ..self.columns.options() })
    }
}

/// Collects the values of a repeated `NAME=VALUE` option, and exits if a name is given twice.
fn unique_by_name<T: Clone>(option: &str, pairs: &[(String, T)]) -> BTreeMap<String, T> {
    let mut map = BTreeMap::new();
    for (name, value) in pairs {
        if map.insert(name.clone(), value.clone()).is_some() {
            Cli::command().error(ErrorKind::ArgumentConflict, format!("{option} gives `{name}` twice")).exit();
        }
    }
    map
}

impl DatasetArgs {
    pub fn dataset(&self) -> Result<Dataset, foretune::Error> {
        self.dataset.as_ref().map_or_else(foretune::default_dataset, |folder| Ok(Dataset::at(folder)))
    }
}

/// Reads the sources that were named, or else the user's dataset, without the trials that the machine disturbed.
pub fn read_sources(
    data: Vec<PathBuf>,
    import_args: ImportArgs,
    interference: &InterferenceArgs,
) -> Result<Sources, Error> {
    let paths = match data.is_empty().then(foretune::default_dataset).transpose()? {
        Some(dataset) if !dataset.root().exists() => return Err(Error::EmptyDataset(dataset.root().to_owned())),
        Some(dataset) => vec![dataset.root().to_owned()],
        None => data,
    };
    let mut sources = Sources::read(&paths, &import_args.options()?).map_err(foretune::Error::from)?;
    sources.notes.iter().for_each(note);
    let discarded = foretune::discard_disturbed(&mut sources.records, interference.max_interference);
    if discarded > 0 {
        note(format!("Leaving out {discarded} trials that a busy machine, a full disk or a lack of memory spoiled."));
    }
    Ok(sources)
}

impl ModelArgs {
    /// Returns whether the user gave `--model none`.
    pub fn is_disabled(&self) -> bool {
        self.model.as_ref().is_some_and(|path| path.as_os_str() == "none")
    }

    pub fn load_named(&self) -> Result<Option<Model>, foretune::Error> {
        self.model.as_deref().filter(|_| !self.is_disabled()).map(load_model).transpose()
    }

    /// Returns whether the shipped model is wanted by default, since no model is named.
    pub fn defaults_to_shipped(&self, isolated: bool) -> bool {
        self.model.is_none() && !isolated
    }

    /// Loads the model that was named, or else the shipped one where it applies.
    pub fn load(
        &self,
        workload_args: &WorkloadArgs,
        device: &Device,
        isolated: bool,
    ) -> Result<Option<Model>, foretune::Error> {
        if self.defaults_to_shipped(isolated) {
            Ok(foretune::shipped_model_for(&workload_args.request(), device))
        } else {
            self.load_named()
        }
    }

    /// As [`Self::load`], for a command that analyses compiled code. The shipped model then applies to any CUDA kernel.
    pub fn load_for_code(
        &self,
        workload_args: &WorkloadArgs,
        device: &Device,
        isolated: bool,
    ) -> Result<Option<Model>, foretune::Error> {
        if self.defaults_to_shipped(isolated) && device.info.kind == DeviceKind::Cuda {
            Ok(Some(foretune::shipped_model()))
        } else {
            self.load(workload_args, device, isolated)
        }
    }
}

/// The environment of a command that compiles, and measures nothing. This binary is the worker.
pub fn compiling_environment(stop: &Arc<AtomicBool>) -> Result<Environment, Error> {
    // Nothing is stored, so the dataset is never opened.
    Ok(Environment { worker: foretune::own_worker()?, stop: stop.clone(), ..Environment::new(Dataset::at(""))? })
}

/// The source of recorded timings, unless the kernel is a mere name or is not in CUDA.
pub fn code_source(kernel: &str, gpu: Option<&str>, stop: &Arc<AtomicBool>) -> Result<Option<CodeSource>, Error> {
    if !Request::new(kernel).compiles_as_cuda()? {
        return Ok(None);
    }
    let gpu = gpu.map(foretune::described_gpu).transpose()?;
    Ok(Some(CodeSource { kernel: kernel.to_owned(), gpu, environment: compiling_environment(stop)? }))
}

pub fn load_model(path: &Path) -> Result<Model, foretune::Error> {
    if path.as_os_str() == foretune::SHIPPED { Ok(foretune::shipped_model()) } else { foretune::load_model(path) }
}

pub fn read_priors(paths: &[PathBuf], options: &ImportOptions) -> Result<Vec<Prior>, foretune::Error> {
    let priors = Prior::read(paths, options)?;
    for Prior { path, notes, .. } in &priors {
        note_assumptions(path, notes);
    }
    Ok(priors)
}

/// Prints what was assumed in reading a file for `tune`. That command matches records by their parameters, so notes
/// about naming their kernel or device are left out.
pub fn note_assumptions(file: &Path, notes: &[String]) {
    let matters = |text: &&String| !text.contains("--device-name") && !text.contains("--kernel");
    notes.iter().filter(matters).for_each(|text| note(format!("{}: {text}", file.display())));
}
