//! The compiler's entry point. A search task is an instance on one input and one target. It has a space, and gives the
//! features and the job of each configuration in it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foretune_core::{
    self as core, Body, CFunction, Check, Config, DType, Features, Featurizer, Job, Problem, Settings, Space, Stages,
};
use foretune_tensor::{Sparse, ValueStructure};

use crate::compute::Plans;
use crate::error::{CompileError, MAX_WORK};
use crate::features::{self, Coarsening, Named};
use crate::format;
use crate::instance::Instance;
use crate::problem::{PatternArrays, problem};
use crate::reference;
use crate::schedule::StorageFamily;
use crate::target::{Target, cpu, gpu};
use crate::tuning_space::TuningSpace;
use crate::variant::Variant;

/// The reference fills two arrays of doubles, which take at most this multiple of the output's bytes.
const REFERENCE_BYTES_PER_OUTPUT_BYTE: u128 = 4;

/// One tuning problem for a generated kernel: an instance, its sparse input if it has one, and a target.
pub struct SearchTask {
    target: Target,
    arrays: Option<PatternArrays>,
    tuning: TuningSpace,
    space: Space,
    coarsening: Option<Coarsening>,
    /// The names of the features that depend on the configuration. Some plans may lack some of them.
    schedule_features: Vec<&'static str>,
    /// The features that are the same for every configuration.
    task_features: Named,
    feature_names: Arc<[String]>,
    problem: Arc<Problem>,
}

impl SearchTask {
    /// `input` is the sparse operand with its [`Sparse::id`], if the kernel has one. Its shape must be the instance's.
    pub fn new(instance: Instance, target: Target, input: Option<(&Sparse, &str)>) -> Result<Self, CompileError> {
        if instance.dtype == DType::F64 && !target.capabilities().has_f64 {
            return Err(CompileError::NoDoubles);
        }
        let (sparse, input_id) = input.unzip();
        let symbols = instance.symbols(sparse);
        let work = reference::work(&instance, &symbols);
        if work > MAX_WORK {
            return Err(CompileError::TooMuchWork(work));
        }
        let tuning = TuningSpace::new(Plans::new(&instance, symbols), target, sparse)?;
        // A part of a large matrix keeps the equalities too, although its own space may have no use for them.
        let has_keyed_values = !target.is_wgsl() && tuning.has_one_output_per_row();
        let arrays = sparse.map(|sparse| PatternArrays::new(sparse, has_keyed_values));
        let mut space = tuning.space();
        let coarsening = tuning.coarsening(&space);
        if let Some(coarsening) = &coarsening {
            space = space.with_default_at_most(coarsening.parameter, coarsening.chosen);
        }

        let (control, control_rows) = control(&tuning, target, arrays.as_ref())?;
        let problem = problem(&instance, arrays.as_ref(), input_id.unwrap_or_default(), control, control_rows).into();
        let (schedule_features, task_features) =
            (features::names(&tuning.plans, target), features::task(&tuning.plans));
        let names = schedule_features.iter().chain(task_features.iter().map(|(name, _)| name));
        let feature_names = names.map(|name| (*name).to_owned()).collect();
        Ok(Self { target, arrays, tuning, space, coarsening, schedule_features, task_features, feature_names, problem })
    }

    pub(crate) fn plans(&self) -> &Plans {
        &self.tuning.plans
    }

    pub fn instance(&self) -> &Instance {
        &self.plans().instance
    }

    pub(crate) fn target(&self) -> Target {
        self.target
    }

    pub fn sparse(&self) -> Option<&Sparse> {
        self.arrays.as_ref().map(PatternArrays::sparse)
    }

    pub(crate) fn tuning(&self) -> &TuningSpace {
        &self.tuning
    }

    /// The equalities among the values that candidates run on, if they have any.
    pub(crate) fn value_structure(&self) -> Option<&ValueStructure> {
        self.arrays.as_ref()?.value_structure()
    }

    pub fn space(&self) -> &Space {
        &self.space
    }

    /// On a GPU, how the default's coarsening factor was chosen.
    pub fn coarsening(&self) -> Option<&Coarsening> {
        self.coarsening.as_ref()
    }

    pub fn problem(&self) -> &Arc<Problem> {
        &self.problem
    }

    /// The bytes of the problem's [`core::Content::Blob`] operands, in their order.
    pub fn blobs(&self) -> Vec<&[u8]> {
        self.arrays.iter().flat_map(PatternArrays::named).map(|(_, array)| bytemuck::cast_slice(array)).collect()
    }

    /// An upper bound on the memory of the operands and their packed copies.
    pub fn kernel_bytes(&self) -> u128 {
        self.problem.operands.iter().map(|operand| operand.bytes() as u128).sum::<u128>() + self.tuning.packed_bytes()
    }

    /// An upper bound on a worker's host memory, which is [`Self::kernel_bytes`] and the reference's results.
    pub fn worker_bytes(&self) -> u128 {
        let outputs = self.problem.operands.iter().filter(|operand| operand.access != core::AccessMode::In);
        self.kernel_bytes()
            + reference::temporary_bytes(self.instance(), &self.symbols())
            + outputs.map(|output| REFERENCE_BYTES_PER_OUTPUT_BYTE * output.bytes() as u128).sum::<u128>()
    }

    /// An estimate of the reference's run time. No candidate can be verified, and so measured, until it has run.
    pub fn reference_time(&self, threads: usize) -> Duration {
        let products = reference::work(self.instance(), &self.symbols());
        Duration::from_secs_f64(products / (threads as f64 * reference::products_per_second(self.instance().dtype)))
    }

    /// Lowers a configuration, and wraps it for a worker.
    pub fn job(&self, config: &Config) -> Result<Job, CompileError> {
        Ok(self.job_for_variant(&self.variant(config)?))
    }

    /// Lowers a configuration.
    pub fn variant(&self, config: &Config) -> Result<Variant, CompileError> {
        self.tuning.variant(&self.space.settings(config), false)
    }

    /// Lowers a configuration that [`Self::is_general`], with offsets that are wide enough for operands of any length.
    pub fn general_variant(&self, config: &Config) -> Result<Variant, CompileError> {
        self.tuning.variant(&self.space.settings(config), true)
    }

    /// Wraps a variant for a worker. It may come from a task with another input, or other values of the ranged sizes.
    pub fn job_for_variant(&self, variant: &Variant) -> Job {
        let mut stages = stages(self.instance(), self.target, variant);
        if let Check::Generated { exact: Some(exact), .. } = &self.problem.check
            && exact.unscaled_reference.is_some()
        {
            let unscaled = Variant { program: variant.program.unscaled(), ..variant.clone() };
            stages.unscaled = Some(body(self.instance(), self.target, &unscaled));
        }
        Job { problem: self.problem.clone(), stages }
    }

    /// Whether the variant's offsets are wide enough for this input's operands. Its packer may still refuse the input.
    pub fn fits_offsets(&self, variant: &Variant) -> bool {
        let symbols = self.symbols();
        let lengths = self.instance().kernel.operands().map(|tensor| self.instance().length(tensor, &symbols));
        variant.wide_offsets
            || lengths.chain(self.instance().ranged.values().copied()).all(|length| length <= gpu::NARROW_ELEMENTS)
    }

    /// The values of the run-time sizes, by their names in C.
    pub fn symbols(&self) -> BTreeMap<String, usize> {
        self.instance().symbols(self.sparse())
    }

    /// If the sparse operand is a matrix, a `prepare` function that returns its statistics as scalars, in millionths.
    /// A selector computes the statistic `NAME` by calling `ft_NAME(a)`.
    pub fn statistics(&self) -> Option<CFunction> {
        format::statistics(self.instance())
    }

    /// The reason why the space lacks a parameter that other GPUs or other types have, if that is the cause.
    pub fn why_absent(&self, parameter: &str) -> Option<&'static str> {
        let capabilities = matches!(self.target, Target::Gpu(_)).then(|| self.target.capabilities())?;
        let needs_ampere = "it needs a CUDA GPU of compute capability 8.0 or later, which is here or is named by --gpu";
        match parameter {
            "async_stages" if !capabilities.has_async_copies => Some(needs_ampere),
            "tensor_cores" if !capabilities.has_f64_tensor_cores => Some(needs_ampere),
            "tensor_cores" if self.instance().dtype != DType::F64 => Some("it needs --dtype f64"),
            "broadcast" | "cache_hints" | "coded" | "delta" | "single_launch" if self.target.is_wgsl() => {
                Some("portable WGSL cannot express it")
            }
            _ => None,
        }
    }

    pub fn storage_family(&self, config: &Config) -> StorageFamily {
        self.tuning.storage_family(&self.space.settings(config))
    }

    /// Frees the copies of the pattern that features were counted on. Features that are known need none of them again.
    pub fn release_copies(&self) {
        self.tuning.release_copies();
    }

    /// Whether the configuration's packer accepts every input.
    pub fn is_general(&self, config: &Config) -> bool {
        self.tuning.is_general(&self.space.settings(config))
    }

    /// The default configuration, which is always general.
    pub fn default_config(&self) -> Config {
        self.space.starting_point().expect("no rule of a derived space excludes its default")
    }
}

impl Featurizer for SearchTask {
    fn features(&self, config: &Config) -> Features {
        self.features_with(config, &self.space.settings(config))
    }

    fn features_with(&self, _: &Config, settings: &Settings) -> Features {
        let named = self.tuning.features(settings);
        let value_of = |(position, name): (usize, &&str)| {
            // The features usually come in the order of their names.
            let found = named
                .get(position)
                .filter(|(known, _)| known == name)
                .or_else(|| named.iter().find(|(known, _)| known == name));
            found.map_or(f64::NAN, |(_, value)| *value)
        };
        let values = self
            .schedule_features
            .iter()
            .enumerate()
            .map(value_of)
            .chain(self.task_features.iter().map(|(_, value)| *value));
        Features::new(self.feature_names.clone(), values.map(|value| value as f32).collect())
    }
}

fn body(instance: &Instance, target: Target, variant: &Variant) -> Body {
    match target {
        Target::Cpu { .. } => Body::C(cpu::candidate(&variant.program, instance.dtype)),
        Target::Gpu(gpu) => Body::Launches(gpu::program(variant, gpu.language, instance.dtype, None)),
    }
}

fn stages(instance: &Instance, target: Target, variant: &Variant) -> Stages {
    let needs_prepare = variant.program.arguments().any(|argument| !instance.is_operand(&argument.name));
    Stages::new(needs_prepare.then(|| variant.packing.prepare(instance)), body(instance, target, variant))
}

/// The fixed kernel that is timed beside the candidates, whose times are stored as ratios to its time. On a CPU it is
/// plain loops, which run only the returned number of iterations of their outermost loop.
fn control(
    tuning: &TuningSpace,
    target: Target,
    arrays: Option<&PatternArrays>,
) -> Result<(core::Control, usize), CompileError> {
    Ok(match target {
        Target::Cpu { threads, .. } => {
            let plain = reference::control(&tuning.plans, arrays, threads);
            (core::Control { stages: Stages::new(None, Body::C(plain.function)), share: plain.share }, plain.rows)
        }
        Target::Gpu(_) => {
            let variant = tuning.variant(tuning.control().expect("a GPU's space has a control"), false)?;
            (core::Control { stages: stages(&tuning.plans.instance, target, &variant), share: 1.0 }, 0)
        }
    })
}
