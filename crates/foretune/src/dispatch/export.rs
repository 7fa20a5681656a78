//! Writing the variants and their selector.

use std::fs;
use std::path::{Path, PathBuf};

use foretune_compiler::{Design, Export, ExportLabel};
use foretune_core::{Selection, Settings};
use foretune_kernel::Dispatcher;

use super::contest::Candidate;
use crate::export::{files_of, is_ours};
use crate::workload::Code;
use crate::{Destination, Environment, Error, Request, Workload};

/// Making one checks, before any time is spent, that the export can be made and written.
pub(super) struct Exporter<'a> {
    /// Any of the samples.
    workload: &'a Workload,
    maker: Maker<'a>,
    destination: Destination,
}

/// What makes the files' text.
enum Maker<'a> {
    Generated(&'a Design),
    Written(Dispatcher<'a>),
}

impl<'a> Exporter<'a> {
    /// The request is the workload's own.
    pub fn new(
        workload: &'a Workload,
        request: &Request,
        folder: &Path,
        name: Option<&str>,
        most: usize,
    ) -> Result<Self, Error> {
        let kernel = match &workload.code {
            Code::Generated(design) => {
                let destination = Destination::new(workload, folder, name)?;
                return Ok(Self { workload, maker: Maker::Generated(design), destination });
            }
            Code::Written(kernel) => kernel,
        };
        let dispatcher = Dispatcher::new(kernel, &request.sizes, &request.ranged)?;
        let destination = Destination::named(workload, folder, name)?;
        let default = [(workload.default_settings(), Vec::new())];
        let files = destination.placed(dispatcher.export(&default, &Selection::default(), &destination.name, "")?);
        let paths = Vec::from_iter(files.map(|file| file.path));
        if let Some((_, twice)) = paths.iter().enumerate().find(|(place, own)| paths[..*place].contains(own)) {
            return Err(Error::WouldOverwrite(twice.clone()));
        }
        let variants = (1..most.min(1000)).flat_map(|number| dispatcher.files(&destination.name, number));
        let variants = variants.map(|file| folder.join(file));
        destination.ensure_free(workload, paths.into_iter().chain(variants))?;
        Ok(Self { workload, maker: Maker::Written(dispatcher), destination })
    }

    /// `inputs` says what it was tuned on. Returns the files that it wrote.
    pub fn write(
        &self,
        variants: &[&Candidate],
        selection: &Selection,
        inputs: &str,
        environment: &Environment,
    ) -> Result<Vec<PathBuf>, Error> {
        let Self { workload, maker, destination } = self;
        let (name, device, isa) = (&*destination.name, workload.device_label(), workload.device.host.isa);
        let dispatcher = match maker {
            Maker::Generated(design) => {
                let label = ExportLabel { name, device: &device, input: inputs, isa };
                let variants = Vec::from_iter(variants.iter().filter_map(|own| own.variant.clone()));
                return destination.write_files(files_of(design.export_variants(&variants, selection, label), name));
            }
            Maker::Written(dispatcher) => dispatcher,
        };
        let with_symbols = |Candidate { settings, .. }: &&Candidate| -> Result<(Settings, _), Error> {
            let listed = dispatcher
                .c_source(settings)
                .map(|(text, recipe)| environment.toolchain.global_symbols(isa, &text, &recipe));
            Ok((settings.clone(), listed.transpose()?.unwrap_or_default()))
        };
        let variants = variants.iter().map(with_symbols).collect::<Result<Vec<_>, _>>()?;
        let remark = format!("{}: {}, on {inputs}, for {device}.", Export::SIGNATURE, workload.task.kernel);
        let written = destination.write_files(dispatcher.export(&variants, selection, name, &remark)?)?;
        // An earlier export may have had more variants.
        let stale = (variants.len()..).flat_map(|number| dispatcher.files(name, number));
        for path in stale.map(|file| destination.folder.join(file)).take_while(|path| is_ours(path)) {
            fs::remove_file(&path).map_err(|cause| Error::Write { path, cause })?;
        }
        Ok(written)
    }
}
