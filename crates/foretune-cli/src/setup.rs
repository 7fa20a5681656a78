//! From arguments to the library's terms.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::CommandFactory;
use clap::error::ErrorKind;
use foretune::{Dataset, Device, ImportOptions, Model, Prior, Request, Sources, Workload};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::Error;
use crate::args::{Cli, Columns, Guide, Interference, Location, Origin, Size, Work};
use crate::output::note;

/// The shell's status for a process that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

/// Signals this close together are one: `timeout` and some shells send to the process and to its group.
const SAME_SIGNAL: Duration = Duration::from_millis(500);

/// A reference that takes longer than this is announced.
const NOTABLE_WAIT: Duration = Duration::from_secs(10);

impl Work {
    /// Leaves the other sizes. The ranges are in the order given.
    pub fn take_ranges(&mut self) -> Vec<(String, RangeInclusive<u64>)> {
        each_once("--size", &self.size);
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
            inputs: each_once("--input", &self.input),
            sizes: each_once("--size", &self.size).into_iter().map(single).collect(),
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
        remarks(&workload).for_each(note);
        Ok(workload)
    }
}

/// What was assumed in loading it, and a warning of a long wait.
pub fn remarks(workload: &Workload) -> impl Iterator<Item = String> {
    let generated = workload.input.iter().filter(|_| workload.input_is_default);
    let generated =
        generated.map(|input| format!("No --input was given, so the sparse operand is generated: {}", input.name));
    let wait = workload
        .reference_time()
        .filter(|time| *time > NOTABLE_WAIT)
        .map(|time| format!("The reference comes first, and takes about {:.0} s at these sizes.", time.as_secs_f64()));
    generated.chain(wait).chain(workload.notes().iter().map(|note| format!("warning: {note}")))
}

impl Columns {
    pub fn options(self) -> ImportOptions {
        let Self { time_column, time_unit, ignore, parameter_columns } = self;
        ImportOptions { time_column, time_unit, ignore, parameter_columns, ..ImportOptions::default() }
    }
}

impl Origin {
    pub fn options(self) -> Result<ImportOptions, foretune::Error> {
        let kernel = self.kernel.as_deref().map(foretune::kernel_name).transpose()?;
        Ok(ImportOptions { kernel, device_name: self.device_name, ..self.columns.options() })
    }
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

/// The sources that were named, or else the user's dataset, without the trials that the machine disturbed.
pub fn read_sources(data: Vec<PathBuf>, origin: Origin, interference: &Interference) -> Result<Sources, Error> {
    let paths = match data.is_empty().then(foretune::default_dataset).transpose()? {
        Some(own) if !own.root().exists() => return Err(Error::EmptyDataset(own.root().to_owned())),
        Some(own) => vec![own.root().to_owned()],
        None => data,
    };
    let mut sources = Sources::read(&paths, &origin.options()?).map_err(foretune::Error::from)?;
    sources.notes.iter().for_each(note);
    let discarded = foretune::discard_disturbed(&mut sources.records, interference.max_interference);
    if discarded > 0 {
        note(format!("Leaving out {discarded} trials that a busy machine, a full disk or a lack of memory spoiled."));
    }
    Ok(sources)
}

impl Guide {
    pub fn is_none(&self) -> bool {
        self.model.as_ref().is_some_and(|path| path.as_os_str() == "none")
    }

    pub fn named(&self) -> Result<Option<Model>, foretune::Error> {
        self.model.as_deref().filter(|_| !self.is_none()).map(load_model).transpose()
    }

    /// Whether a search with no named model may take the shipped one.
    pub fn is_open(&self, isolated: bool) -> bool {
        self.model.is_none() && !isolated
    }

    /// The model that was named, or else the shipped one where it applies.
    pub fn load(&self, work: &Work, device: &Device, isolated: bool) -> Result<Option<Model>, foretune::Error> {
        if self.is_open(isolated) { Ok(foretune::shipped_model_for(&work.request(), device)) } else { self.named() }
    }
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

/// For `tune`, which matches records by their parameters, and has no options to name their kernel or device.
pub fn note_assumptions(file: &Path, notes: &[String]) {
    let matters = |text: &&String| !text.contains("--device-name") && !text.contains("--kernel");
    notes.iter().filter(matters).for_each(|text| note(format!("{}: {text}", file.display())));
}

/// The first Ctrl-C or SIGTERM sets the flag, and a second one ends the process at once. A caller that may be killed, as
/// Python may, can have the end of standard input set it too.
pub fn stop_on_signals(stop: &Arc<AtomicBool>) -> std::io::Result<()> {
    if std::env::var_os("FORETUNE_STOPS_WITH_STDIN").is_some() {
        let stop = stop.clone();
        std::thread::spawn(move || {
            _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            stop.store(true, Ordering::Relaxed);
        });
    }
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
