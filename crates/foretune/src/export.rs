//! Standalone source for a configuration.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use foretune_compiler::{Export, ExportLabel, is_c_name};
use foretune_core::{Body, Settings};
use foretune_data::write_atomically;

use crate::{Error, TuneReport, Workload};

/// Where an export will go. Making one checks, before any time is spent on tuning, that it can be written.
#[derive(Clone, Debug)]
pub struct Destination {
    name: String,
    folder: PathBuf,
}

impl Destination {
    /// By default the name is the kernel's, with underscores for whatever C does not allow.
    pub fn new(workload: &Workload, folder: &Path, name: Option<&str>) -> Result<Self, Error> {
        let name = name.map_or_else(|| workload.c_name(), str::to_owned);
        if !is_c_name(&name) {
            return Err(Error::Name(name));
        }
        let Export { files } = workload.export(&Settings::default(), None, &name)?;
        let mut files = files.iter().map(|(extension, _)| folder.join(&name).with_extension(extension));
        let is_ours =
            |path: &Path| fs::read(path).is_ok_and(|text| String::from_utf8_lossy(&text).contains(Export::SIGNATURE));
        if let Some(foreign) = files.find(|path| path.exists() && !is_ours(path)) {
            return Err(Error::WouldOverwrite(foreign));
        }
        ensure_writable(folder)?;
        Ok(Self { name, folder: folder.to_owned() })
    }

    /// Returns the files that it wrote.
    pub fn write(&self, workload: &Workload, report: &TuneReport) -> Result<Vec<PathBuf>, Error> {
        let Export { files } = workload.export(&report.best.config, report.general.as_ref(), &self.name)?;
        let write = |(extension, text): (&str, String)| {
            let path = self.folder.join(&self.name).with_extension(extension);
            let written = write_atomically(&path, |file| file.write_all(text.as_bytes()));
            written.map(|()| path.clone()).map_err(|cause| Error::Write { path, cause })
        };
        files.into_iter().map(write).collect()
    }
}

pub(crate) fn ensure_writable(folder: &Path) -> Result<(), Error> {
    let probe = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    probe.map(drop).map_err(|cause| Error::Write { path: folder.to_owned(), cause })
}

impl Workload {
    /// A configuration's source, unverified. C is a whole export, complete without its header. CUDA and WGSL are the
    /// device code alone, just as NVRTC or wgpu is given it.
    pub fn emit(&self, settings: &Settings) -> Result<String, Error> {
        Ok(match self.design.job(&self.space().resolve(settings)?)?.stages.body {
            Body::Launches(program) => program.text(),
            _ => self.export(settings, Some(&Settings::default()), &self.c_name())?.files.swap_remove(0).1,
        })
    }

    fn export(&self, settings: &Settings, general: Option<&Settings>, name: &str) -> Result<Export, Error> {
        let device = format!("{} ({})", self.device.info.name, self.device.info.isa);
        let label = ExportLabel { name, device: &device, input: &self.input.name };
        let general = general.map(|general| self.space().resolve(general)).transpose()?;
        Ok(self.design.export(&self.space().resolve(settings)?, general.as_ref(), label)?)
    }

    fn c_name(&self) -> String {
        let name = self.task.kernel.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if is_c_name(&name) { name } else { format!("kernel_{name}") }
    }
}
