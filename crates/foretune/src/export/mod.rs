//! Standalone source for a configuration.
//!
//! The kernel makes the files, and all that they hold is verified. Then `publish` writes them, each with a `checksum`.

mod checksum;
mod publish;

use std::path::{Path, PathBuf};

use foretune_compiler::{ExportLabel, is_c_name};
use foretune_core::{Body, Settings};
use foretune_measure::Device;

pub use self::publish::Exported;
use crate::measure::check::verify_export;
use crate::workload::tunable::Exportable;
use crate::{Error, TuneReport, Workload};

/// On a much larger matrix, the checks of each variant run on a part that has this many entries.
const CHECKED_ENTRIES: usize = 500_000;

/// Where an export will go. Making one checks, before any time is spent on tuning, that it can be written, and that it
/// would replace no file that someone wrote or edited.
#[derive(Clone, Debug)]
pub struct Destination {
    /// The stem of the files, and the prefix of the functions.
    pub(crate) name: String,
    pub(crate) folder: PathBuf,
    /// The source of a hand-written kernel, which is never replaced, even where it is an earlier export.
    source: Option<PathBuf>,
}

impl Destination {
    /// By default the name is the kernel's, or its source file's, with underscores for whatever C does not allow.
    pub fn new(workload: &Workload, folder: &Path, name: Option<&str>) -> Result<Self, Error> {
        workload.kernel.ensure_exportable()?;
        let destination = Self::named(workload, folder, name)?;
        let files = workload.export(&Settings::default(), None, None, &destination.name)?.files;
        destination.ensure_free(destination.placed(&files).map(|(path, _)| path))?;
        Ok(destination)
    }

    /// As [`Self::new`], but it checks only the name.
    pub(crate) fn named(workload: &Workload, folder: &Path, name: Option<&str>) -> Result<Self, Error> {
        let name = name.map_or_else(|| workload.c_name(), str::to_owned);
        Ok(Self { source: workload.kernel.source_file().map(Path::to_owned), ..Self::without_source(name, folder)? })
    }

    /// The destination of an export that comes from no kernel's source. It checks only the name.
    pub(crate) fn without_source(name: String, folder: &Path) -> Result<Self, Error> {
        if !is_c_name(&name) {
            return Err(Error::Name(name));
        }
        Ok(Self { name, folder: folder.to_owned(), source: None })
    }

    /// Verifies all that the export of the report's winner holds, and then writes it.
    ///
    /// If a file was edited during the tuning, the export goes to a new folder, which [`Error::ExportDiverted`] names.
    pub fn export(&self, workload: &Workload, report: &TuneReport) -> Result<Exported, Error> {
        let part = workload.part(CHECKED_ENTRIES);
        let Exportable { files, checks, part_checks } =
            workload.export(&report.best.config, report.general.as_ref(), part.as_ref(), &self.name)?;
        // A search that was interrupted still has its winner exported.
        let environment = report.environment.uninterruptible();
        verify_export(workload, &environment, &checks)?;
        part.map_or(Ok(()), |part| verify_export(&part, &environment, &part_checks))?;
        self.publish(&files, &[])
    }

    /// As [`Self::export`], and returns the files that it wrote.
    pub fn write(&self, workload: &Workload, report: &TuneReport) -> Result<Vec<PathBuf>, Error> {
        Ok(self.export(workload, report)?.files)
    }
}

/// The device as an export's opening comment names it.
pub(crate) fn device_label(device: &Device) -> String {
    format!("{} ({})", device.info.name, device.info.isa)
}

impl Workload {
    /// A configuration's source, unverified. C is a whole export, complete without its header. CUDA and WGSL are the
    /// device code alone, just as NVRTC or wgpu is given it.
    pub fn emit(&self, settings: &Settings) -> Result<String, Error> {
        if let Body::Launches(program) = self.stages(&self.space().resolve(settings)?)?.body {
            return Ok(program.text());
        }
        let general = self.kernel.fallback_config().map(|config| self.kernel.space().settings(&config));
        let files = self.export(settings, general.as_ref(), None, &self.c_name())?.files;
        Ok(checksum::with_checksum(&files[0].text))
    }

    fn export(
        &self,
        settings: &Settings,
        general: Option<&Settings>,
        part: Option<&Self>,
        name: &str,
    ) -> Result<Exportable, Error> {
        let config = self.space().resolve(settings)?;
        self.kernel.export(
            &config,
            general,
            part.and_then(Self::search_task),
            &self.task,
            self.export_label(name, &device_label(&self.device)),
        )
    }

    /// What an export says of itself. `device` is the [`device_label`].
    pub(crate) fn export_label<'a>(&'a self, name: &'a str, device: &'a str) -> ExportLabel<'a> {
        let input = self.input.as_ref().map_or("", |input| &input.name);
        ExportLabel { name, device, input, isa: self.device.host.isa }
    }

    /// The default name of an export.
    fn c_name(&self) -> String {
        let stem = self.kernel.source_file().and_then(Path::file_stem);
        to_c_name(&stem.map_or(self.task.kernel.as_str().into(), |stem| stem.to_string_lossy()), "kernel")
    }
}

/// Replaces what C does not allow in a name with underscores. A name that still cannot begin an identifier gets the prefix.
pub(crate) fn to_c_name(name: &str, prefix: &str) -> String {
    let name = name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    if is_c_name(&name) { name } else { format!("{prefix}_{name}") }
}
