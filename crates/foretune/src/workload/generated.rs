//! A kernel whose code the compiler generates from an expression.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use foretune_compiler::baselines::{self, Baseline, Probe};
use foretune_compiler::{CompileError, Export, ExportLabel, Instance, SearchTask, Target};
use foretune_core::{
    Config, Features, Featurizer, Gpu, GpuLanguage, Hardware, Job, Settings, Space, Task, Verification,
};
use foretune_kernel::ExportedFile;
use foretune_measure::{Device, TaskData, Toolchain};
use foretune_tensor::Sparse;

use super::tunable::{
    Coverage, DispatchPlan, Exportable, Footprint, TunableKernel, Variant, VariantExporter, VerifyVariant, same_kind,
};
use super::webgpu::{self, WebGpuLimits};
use crate::Error;

pub(super) struct Generated {
    search_task: SearchTask,
    /// It is set where the kernel binds more buffers than every WebGPU adapter allows, and the user has not allowed that.
    unportable: Option<BufferExcess>,
}

#[derive(Clone, Copy)]
struct BufferExcess {
    needed: usize,
    limit: usize,
}

impl Generated {
    /// Derives the space of an instance for the task's device. The instance was made for the shape of `sparse`.
    pub fn new(
        instance: Instance,
        sparse: Option<&Sparse>,
        task: &Task,
        device: &Device,
        limits: WebGpuLimits,
    ) -> Result<Self, Error> {
        let target = match device.info.hardware {
            Hardware::Cpu(processor) => Target::Cpu { processor, threads: task.threads },
            Hardware::Gpu(gpu) => Target::Gpu(limits.applied_to(gpu)),
            Hardware::Unknown {} => return Err(Error::OnlyRecorded(device.info.name.clone())),
        };
        let derive = |target| SearchTask::new(instance.clone(), target, sparse.map(|sparse| (sparse, &*task.input_id)));
        match (derive(target), target, device.info.hardware) {
            // An expression with too many operands for some adapters can still be tuned on this one.
            (Err(CompileError::TooManyBuffers { needed, limit }), Target::Gpu(portable), Hardware::Gpu(adapter))
                if adapter.max_buffers > limit =>
            {
                let search_task = derive(Target::Gpu(Gpu { max_buffers: adapter.max_buffers, ..portable }))?;
                Ok(Self { search_task, unportable: Some(BufferExcess { needed, limit }) })
            }
            (search_task, ..) => Ok(Self { search_task: search_task?, unportable: None }),
        }
    }
}

impl Featurizer for Generated {
    fn features(&self, config: &Config) -> Features {
        self.search_task.features(config)
    }

    fn features_with(&self, config: &Config, settings: &Settings) -> Features {
        self.search_task.features_with(config, settings)
    }
}

impl TunableKernel for Generated {
    fn space(&self) -> &Space {
        self.search_task.space()
    }

    fn job(&self, config: &Config) -> Result<Job, Error> {
        Ok(self.search_task.job(config)?)
    }

    fn verification(&self) -> Verification {
        Verification::Independent
    }

    fn footprint(&self, _: &Device) -> Result<Footprint<'_>, Error> {
        Ok(Footprint {
            problem: self.search_task.problem(),
            device_bytes: self.search_task.kernel_bytes(),
            host_bytes: self.search_task.worker_bytes(),
        })
    }

    fn task_data(&self) -> Result<TaskData<'_>, Error> {
        Ok(TaskData { problem: self.search_task.problem(), blobs: self.search_task.blobs(), headers: Vec::new() })
    }

    fn export(
        &self,
        config: &Config,
        general: Option<&Settings>,
        part: Option<&SearchTask>,
        _: &Task,
        label: ExportLabel<'_>,
    ) -> Result<Exportable, Error> {
        let general = general.map(|settings| self.space().resolve(settings)).transpose()?;
        let export = self.search_task.export(config, general.as_ref(), label)?;
        let mut files = files_of(&export, label.name);
        webgpu::describe_generated(&mut files);
        if let Some(part) = part {
            let checks = vec![export.check_on_whole(&self.search_task)];
            return Ok(Exportable { files, checks, part_checks: export.checks_on_part(part) });
        }
        let checks = (0..export.variant_count()).flat_map(|number| export.checks(&self.search_task, number));
        Ok(Exportable { files, checks: checks.collect(), part_checks: Vec::new() })
    }

    fn variant(&self, config: &Config, coverage: Coverage) -> Result<Variant, Error> {
        let code = match coverage {
            Coverage::SimilarInputs => self.search_task.variant(config)?,
            Coverage::EveryInput => self.search_task.general_variant(config)?,
        };
        let key = self.search_task.job_for_variant(&code).stages.hash();
        Ok(Variant { settings: self.space().settings(config), key, code: Some(code) })
    }

    fn variant_job(&self, variant: &Variant) -> Result<Option<Job>, Error> {
        let code = variant.code.as_ref().filter(|code| self.search_task.fits_offsets(code));
        Ok(code.map(|code| self.search_task.job_for_variant(code)))
    }

    fn variant_exporter(
        &self,
        _: &BTreeMap<String, u64>,
        _: &BTreeSet<String>,
    ) -> Result<Box<dyn VariantExporter + '_>, Error> {
        Ok(Box::new(GeneratedExporter(&self.search_task)))
    }

    fn ensure_exportable(&self) -> Result<(), Error> {
        match self.unportable {
            Some(BufferExcess { needed, limit }) => Err(CompileError::TooManyBuffers { needed, limit }.into()),
            None => Ok(()),
        }
    }

    fn fallback_config(&self) -> Option<Config> {
        Some(self.search_task.default_config())
    }

    fn is_general(&self, config: &Config) -> bool {
        self.search_task.is_general(config)
    }

    fn always_terminates(&self) -> bool {
        true
    }

    fn reference_time(&self, threads: usize) -> Option<Duration> {
        Some(self.search_task.reference_time(threads))
    }

    /// On a CPU they are MKL's routines, or where it has none, the plain loops. On CUDA they are NVIDIA's libraries'.
    fn baselines(&self, device: &Device) -> Vec<Baseline> {
        let instance = self.search_task.instance();
        match device.info.hardware {
            Hardware::Cpu(processor) => {
                let routines = device.mkl().map(|path| baselines::mkl(&self.search_task, processor, &path));
                routines.filter(|found| !found.is_empty()).unwrap_or_else(|| baselines::plain_loops(&self.search_task))
            }
            Hardware::Gpu(Gpu { language: GpuLanguage::Cuda, .. }) => baselines::nvidia(instance),
            Hardware::Gpu(_) | Hardware::Unknown {} => Vec::new(),
        }
    }

    fn bound_probes(&self, config: &Config, device: &Device) -> Option<[Probe; 2]> {
        let Hardware::Cpu(processor) = device.info.hardware else { return None };
        Some(baselines::probes(&self.search_task, config, processor))
    }

    fn search_task(&self) -> Option<&SearchTask> {
        Some(&self.search_task)
    }
}

struct GeneratedExporter<'a>(&'a SearchTask);

impl VariantExporter for GeneratedExporter<'_> {
    fn preview(&self, config: &Config, label: ExportLabel<'_>) -> Result<Vec<ExportedFile>, Error> {
        Ok(files_of(&self.0.export(config, None, label)?, label.name))
    }

    fn files_of_variant(&self, _: &str, _: usize) -> Vec<PathBuf> {
        Vec::new()
    }

    fn export(
        &self,
        plan: &DispatchPlan<'_>,
        _: &Toolchain,
        verify: VerifyVariant<'_>,
    ) -> Result<Vec<ExportedFile>, Error> {
        let variants = Vec::from_iter(plan.variants.iter().filter_map(|variant| variant.code.clone()));
        let export = self.0.export_variants(&variants, plan.selection, plan.label);
        for number in 0..variants.len() {
            verify(number, &|sample| Ok(export.checks(&same_kind::<Generated>(sample).search_task, number)))?;
        }
        Ok(files_of(&export, plan.label.name))
    }
}

fn files_of(export: &Export, name: &str) -> Vec<ExportedFile> {
    let file = |(extension, text): &(&str, String)| ExportedFile {
        path: Path::new(name).with_extension(extension),
        text: text.clone(),
        original: None,
    };
    export.files.iter().map(file).collect()
}
