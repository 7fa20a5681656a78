//! The one interface of generated and hand-written kernels. Only `load` knows which of the two a workload has.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use foretune_compiler::baselines::{Baseline, Probe};
use foretune_compiler::{ExportCheck, ExportLabel, SearchTask};
use foretune_core::{Config, Featurizer, Job, Problem, Selection, Settings, Space, Task, Verification};
use foretune_kernel::ExportedFile;
use foretune_measure::{Device, TaskData, Toolchain};

use crate::Error;

/// A kernel whose sizes, input and device are fixed, and whose configurations can be measured and exported.
///
/// The provided methods describe a kernel of which nothing is known but its source.
pub(crate) trait TunableKernel: Featurizer + Any {
    /// The whole space, before a request narrows it.
    fn space(&self) -> &Space;

    fn job(&self, config: &Config) -> Result<Job, Error>;

    /// What results are compared with.
    fn verification(&self) -> Verification;

    /// The memory that a worker needs. It allocates nothing, and fails if the kernel cannot run on the device.
    fn footprint(&self, device: &Device) -> Result<Footprint<'_>, Error>;

    /// What a runner needs. It may allocate the operands.
    fn task_data(&self) -> Result<TaskData<'_>, Error>;

    /// The export of one configuration. `general` takes the inputs that the configuration does not fit. With a `part` of
    /// the input, most of the checks are for that.
    fn export(
        &self,
        config: &Config,
        general: Option<&Settings>,
        part: Option<&SearchTask>,
        task: &Task,
        label: ExportLabel<'_>,
    ) -> Result<Exportable, Error>;

    /// A configuration in the form that can be tried on other inputs and sizes.
    fn variant(&self, config: &Config, coverage: Coverage) -> Result<Variant, Error>;

    /// The job of a variant, which may come from another input. There is none where it is known not to fit this one.
    fn variant_job(&self, variant: &Variant) -> Result<Option<Job>, Error>;

    /// What exports several variants behind a selector. The kernel was loaded with `sizes`, of which the `ranged` vary.
    fn variant_exporter(
        &self,
        sizes: &BTreeMap<String, u64>,
        ranged: &BTreeSet<String>,
    ) -> Result<Box<dyn VariantExporter + '_>, Error>;

    /// Fails if the kernel can be tuned, but not exported.
    fn ensure_exportable(&self) -> Result<(), Error> {
        Ok(())
    }

    /// A configuration that is known to fit every input. Without one, only trying tells what a configuration fits.
    fn fallback_config(&self) -> Option<Config> {
        None
    }

    /// Whether a configuration is known to fit every input.
    fn is_general(&self, _config: &Config) -> bool {
        false
    }

    /// Whether every configuration ends, so that a timeout only means that it is slow.
    fn always_terminates(&self) -> bool {
        false
    }

    /// About how long the reference takes on this many threads.
    fn reference_time(&self, _threads: usize) -> Option<Duration> {
        None
    }

    /// Other implementations that a winner can be compared with on the device.
    fn baselines(&self, _device: &Device) -> Vec<Baseline> {
        Vec::new()
    }

    /// The probes of the device's bandwidth and of its arithmetic, whose times bound that of a configuration.
    fn bound_probes(&self, _config: &Config, _device: &Device) -> Option<[Probe; 2]> {
        None
    }

    /// The expression and its sizes, for commands that describe them.
    fn search_task(&self) -> Option<&SearchTask> {
        None
    }

    /// The file that the kernel's code is read from.
    fn source_file(&self) -> Option<&Path> {
        None
    }

    /// What the user should know about how the kernel's file was read.
    fn notes(&self) -> &[String] {
        &[]
    }

    /// The sizes that a hand-written kernel's file gives, before a request overrides any.
    fn default_sizes(&self) -> BTreeMap<String, u64> {
        BTreeMap::new()
    }
}

/// The memory that measuring a kernel takes.
pub(crate) struct Footprint<'a> {
    /// Each of its operands is one buffer on a GPU.
    pub problem: &'a Problem,
    pub device_bytes: u128,
    pub host_bytes: u128,
}

/// The files of an export, and the checks that must pass before they are written.
pub(crate) struct Exportable {
    pub files: Vec<ExportedFile>,
    pub checks: Vec<ExportCheck>,
    /// The checks that run on a part of the input.
    pub part_checks: Vec<ExportCheck>,
}

/// The inputs that a variant's code is generated for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Coverage {
    /// Inputs like the one that it was tuned on.
    SimilarInputs,
    EveryInput,
}

/// A configuration apart from the input that it was tuned on.
pub(crate) struct Variant {
    pub settings: Settings,
    /// It is equal for variants that are the same program.
    pub key: String,
    /// The generated code. A hand-written kernel needs only the settings.
    pub(super) code: Option<foretune_compiler::Variant>,
}

/// Makes the files of a `dispatch` export.
pub(crate) trait VariantExporter {
    /// The files of an export of this configuration alone. Their paths are checked before any time is spent.
    fn preview(&self, config: &Config, label: ExportLabel<'_>) -> Result<Vec<ExportedFile>, Error>;

    /// The names of the files that hold only the variant of this number. There are none if variants share their files.
    fn files_of_variant(&self, name: &str, number: usize) -> Vec<PathBuf>;

    /// Makes the files, and has `verify` run the checks of each variant.
    fn export(
        &self,
        plan: &DispatchPlan<'_>,
        toolchain: &Toolchain,
        verify: VerifyVariant<'_>,
    ) -> Result<Vec<ExportedFile>, Error>;
}

/// What a `dispatch` export holds.
pub(crate) struct DispatchPlan<'a> {
    pub variants: Vec<&'a Variant>,
    pub selection: &'a Selection,
    pub kernel_name: &'a str,
    pub label: ExportLabel<'a>,
}

/// Makes a variant's checks for one sample of the kernel.
pub(crate) type ChecksOnSample<'a> = &'a dyn Fn(&dyn TunableKernel) -> Result<Vec<ExportCheck>, Error>;

/// Loads a sample that the variant of a number was measured on, and runs the variant's checks there.
pub(crate) type VerifyVariant<'a> = &'a dyn Fn(usize, ChecksOnSample<'_>) -> Result<(), Error>;

/// A sample's kernel as its concrete type, which is that of every other sample of the same dispatch.
pub(super) fn same_kind<Kernel: TunableKernel>(sample: &dyn TunableKernel) -> &Kernel {
    (sample as &dyn Any).downcast_ref().expect("all the samples are of one kernel")
}
