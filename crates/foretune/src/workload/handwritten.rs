//! A kernel whose source a user wrote, and described in a `kernel.toml` or a T1 file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use foretune_compiler::{CheckOperands, Export, ExportCheck, ExportLabel, SearchTask};
use foretune_core::{Config, DeviceKind, Features, Featurizer, Job, Selection, Settings, Space, Task, Verification};
use foretune_kernel::{Dispatcher, ExportedFile, HandWrittenKernel, Language};
use foretune_measure::{Device, TaskData, Toolchain};

use super::tunable::{
    Coverage, DispatchPlan, Exportable, Footprint, TunableKernel, Variant, VariantExporter, VerifyVariant, same_kind,
};
use super::webgpu::{self, WebGpuLimits};
use crate::Error;

/// An output is held in this process, and three times in the worker: as it starts, as it is, and as it should be.
const HOST_COPIES: u128 = 4;

pub(super) struct HandWritten {
    pub kernel: HandWrittenKernel,
    pub limits: WebGpuLimits,
}

/// Nothing is known of a hand-written kernel but its configuration.
impl Featurizer for HandWritten {
    fn features(&self, _: &Config) -> Features {
        Features::default()
    }
}

impl TunableKernel for HandWritten {
    fn space(&self) -> &Space {
        &self.kernel.space
    }

    fn job(&self, config: &Config) -> Result<Job, Error> {
        Ok(self.limits.enforced_on(self.kernel.program()?.job(self.space(), config)?))
    }

    fn verification(&self) -> Verification {
        self.kernel.program().map_or(Verification::Default, |program| program.verification)
    }

    fn footprint(&self, device: &Device) -> Result<Footprint<'_>, Error> {
        let program = self.kernel.program()?;
        let needed = match program.language() {
            Language::C => DeviceKind::Cpu,
            Language::Cuda => DeviceKind::Cuda,
            Language::Wgsl => DeviceKind::Wgpu,
        };
        if device.info.kind != needed {
            return Err(Error::WrongDevice { source_file: program.source().to_owned(), needed });
        }
        let bytes: u128 = program.problem.operands.iter().map(|operand| operand.bytes() as u128).sum();
        Ok(Footprint { problem: &program.problem, device_bytes: bytes, host_bytes: HOST_COPIES * bytes })
    }

    fn task_data(&self) -> Result<TaskData<'_>, Error> {
        let program = self.kernel.program()?;
        Ok(TaskData { problem: &program.problem, blobs: program.blobs(), headers: program.headers().to_vec() })
    }

    /// The export is the source that was measured, so it needs no checks.
    fn export(
        &self,
        config: &Config,
        _: Option<&Settings>,
        _: Option<&SearchTask>,
        task: &Task,
        label: ExportLabel<'_>,
    ) -> Result<Exportable, Error> {
        let remark = format!("{}: {}, for {}.", Export::SIGNATURE, task.label(), label.device);
        let program = self.kernel.program()?;
        let mut files = program.export(self.space(), config, label.name, &remark, label.isa);
        if program.language() == Language::Wgsl {
            webgpu::describe_handwritten(&mut files[0], &self.job(config)?);
        }
        Ok(Exportable { files, checks: Vec::new(), part_checks: Vec::new() })
    }

    fn variant(&self, config: &Config, _: Coverage) -> Result<Variant, Error> {
        let settings = self.space().settings(config);
        Ok(Variant { key: settings.key(), settings, code: None })
    }

    fn variant_job(&self, variant: &Variant) -> Result<Option<Job>, Error> {
        self.space().find(&variant.settings).map(|config| self.job(&config)).transpose()
    }

    fn variant_exporter(
        &self,
        sizes: &BTreeMap<String, u64>,
        ranged: &BTreeSet<String>,
    ) -> Result<Box<dyn VariantExporter + '_>, Error> {
        let dispatcher = Dispatcher::new(&self.kernel, sizes, ranged)?;
        Ok(Box::new(HandWrittenExporter { dispatcher, space: self.space() }))
    }

    fn source_file(&self) -> Option<&Path> {
        self.kernel.program().ok().map(|program| program.source())
    }

    fn notes(&self) -> &[String] {
        &self.kernel.notes
    }

    fn default_sizes(&self) -> BTreeMap<String, u64> {
        self.kernel.default_sizes()
    }
}

struct HandWrittenExporter<'a> {
    dispatcher: Dispatcher<'a>,
    space: &'a Space,
}

impl VariantExporter for HandWrittenExporter<'_> {
    fn preview(&self, config: &Config, label: ExportLabel<'_>) -> Result<Vec<ExportedFile>, Error> {
        let variants = [(self.space.settings(config), Vec::new())];
        Ok(self.dispatcher.export(&variants, &Selection::default(), label.name, "", label.isa)?)
    }

    fn files_of_variant(&self, name: &str, number: usize) -> Vec<PathBuf> {
        self.dispatcher.files(name, number)
    }

    fn export(
        &self,
        plan: &DispatchPlan<'_>,
        toolchain: &Toolchain,
        verify: VerifyVariant<'_>,
    ) -> Result<Vec<ExportedFile>, Error> {
        let DispatchPlan { selection, kernel_name, label, .. } = *plan;
        // The variants are linked into one program, so the export renames the global symbols of each.
        let with_symbols = |Variant { settings, .. }: &&Variant| -> Result<_, Error> {
            let source = self.dispatcher.c_source(settings);
            let symbols = source.map(|(text, recipe)| toolchain.global_symbols(label.isa, &text, &recipe));
            Ok((settings.clone(), symbols.transpose()?.unwrap_or_default()))
        };
        let variants = plan.variants.iter().map(with_symbols).collect::<Result<Vec<_>, _>>()?;
        let remark = format!("{}: {kernel_name}, on {}, for {}.", Export::SIGNATURE, label.input, label.device);
        let files = self.dispatcher.export(&variants, selection, label.name, &remark, label.isa)?;
        for (number, (settings, _)) in variants.iter().enumerate() {
            verify(number, &|sample| {
                let measured = sample.job(&sample.space().resolve(settings)?)?.stages;
                let kernel = &same_kind::<HandWritten>(sample).kernel;
                Ok(vec![ExportCheck {
                    subject: format!("the variant `{}`", selection.name(number, settings)),
                    stages: self.dispatcher.check(&files, label.name, selection, number, kernel, measured)?,
                    operands: CheckOperands::Usual,
                }])
            })?;
        }
        Ok(files)
    }
}
