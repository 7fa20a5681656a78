//! Standalone source for a configuration.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use foretune_compiler::{Export, ExportLabel, is_c_name};
use foretune_core::Settings;
use foretune_data::write_atomically;

use crate::{Error, TuneReport, Workload};

/// Where an export will go. Making one checks, before any time is spent on tuning, that it can be written.
#[derive(Clone, Debug)]
pub struct Destination {
    name: String,
    /// The source and the header.
    files: [PathBuf; 2],
}

impl Destination {
    /// By default the name is the kernel's, with underscores for whatever C does not allow.
    pub fn new(workload: &Workload, folder: &Path, name: Option<&str>) -> Result<Self, Error> {
        let name = name.map_or_else(|| workload.c_name(), str::to_owned);
        if !is_c_name(&name) {
            return Err(Error::Name(name));
        }
        let files = ["c", "h"].map(|extension| folder.join(&name).with_extension(extension));
        let is_ours =
            |path: &Path| fs::read(path).is_ok_and(|text| String::from_utf8_lossy(&text).contains(Export::SIGNATURE));
        if let Some(foreign) = files.iter().find(|path| path.exists() && !is_ours(path)) {
            return Err(Error::WouldOverwrite(foreign.clone()));
        }
        ensure_writable(folder)?;
        Ok(Self { name, files })
    }

    pub fn write(&self, workload: &Workload, report: &TuneReport) -> Result<&[PathBuf; 2], Error> {
        let Export { source, header } = workload.export(&report.best.config, report.general.as_ref(), &self.name)?;
        for (path, text) in self.files.iter().zip([source, header]) {
            write_atomically(path, |file| file.write_all(text.as_bytes()))
                .map_err(|cause| Error::Write { path: path.clone(), cause })?;
        }
        Ok(&self.files)
    }
}

pub(crate) fn ensure_writable(folder: &Path) -> Result<(), Error> {
    let probe = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    probe.map(drop).map_err(|cause| Error::Write { path: folder.to_owned(), cause })
}

impl Workload {
    /// The C source of a configuration, which is complete without a header. It has not been verified.
    pub fn emit(&self, settings: &Settings) -> Result<String, Error> {
        Ok(self.export(settings, Some(&Settings::default()), &self.c_name())?.source)
    }

    fn export(&self, settings: &Settings, general: Option<&Settings>, name: &str) -> Result<Export, Error> {
        let device = format!("{} ({})", self.cpu.info.name, self.cpu.info.isa);
        let label = ExportLabel { name, device: &device, input: &self.input.name };
        let general = general.map(|general| self.space().resolve(general)).transpose()?;
        Ok(self.design.export(&self.space().resolve(settings)?, general.as_ref(), label)?)
    }

    fn c_name(&self) -> String {
        let name = self.task.kernel.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if is_c_name(&name) { name } else { format!("kernel_{name}") }
    }
}
