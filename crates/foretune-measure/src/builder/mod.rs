//! The builder, which turns the source of jobs into binaries that a worker can load.
//!
//! [`Builder`] cuts jobs into translation `units`. Those are grouped into files and given to a `compiler`, unless their
//! binaries are in the `cache`.

mod cache;
mod compiler;
pub(crate) mod units;

use std::sync::atomic::AtomicBool;
use std::sync::{PoisonError, RwLock};

use foretune_core::{
    Body, CFunction, Check, DeviceKind, Failure, GpuLanguage, GpuProgram, Problem, Reference, Stages, digest,
};

pub(crate) use self::cache::Cache;
use self::compiler::Compiler;
pub(crate) use self::compiler::Unit;
use self::units::UnitBuilder;
use crate::protocol::{CompiledJob, Runnable, Symbol};
use crate::runtime::webgpu;
use crate::{Device, MeasureError, RunnerOptions, Toolchain, in_parallel, signature};

/// Every build in this process holds this lock for reading, so a thread that holds it for writing has the host's cores
/// to itself.
static COMPILING: RwLock<()> = RwLock::new(());

/// Waits for the builds that are under way, and holds back new ones until `work` is done. `work` must not build.
pub(crate) fn while_nothing_compiles<T>(work: impl FnOnce() -> T) -> T {
    let _exclusive = COMPILING.write().unwrap_or_else(PoisonError::into_inner);
    work()
}

/// The binaries of a job, or its compile error. The binaries last as long as the [`Builder`] that made them.
#[derive(Clone, Debug)]
pub struct Built(pub(crate) Result<CompiledJob, Failure>);

impl Built {
    pub fn failure(&self) -> Option<&Failure> {
        self.0.as_ref().err()
    }
}

/// Compiles jobs for one device.
pub struct Builder {
    /// Every device needs C, for its packers and its reference.
    c: UnitBuilder,
    nvrtc: Option<UnitBuilder>,
}

impl Builder {
    pub fn new(device: &Device, toolchain: &Toolchain, options: &RunnerOptions) -> Result<Self, MeasureError> {
        let nvrtc = (device.info.kind == DeviceKind::Cuda).then(|| Compiler::Nvrtc {
            worker: options.worker.clone(),
            architecture: device.info.isa.clone(),
            id: digest([&device.software, &device.info.isa]),
        });
        let unit_builder = |compiler| UnitBuilder::new(compiler, &options.cache_folder);
        Ok(Self {
            c: unit_builder(Compiler::C(toolchain.targeting(device.host.isa)))?,
            nvrtc: nvrtc.map(unit_builder).transpose()?,
        })
    }

    /// Compiles a batch on all cores, and returns one result for each job, in order.
    pub fn build<'a>(
        &self,
        jobs: impl IntoIterator<Item = &'a Stages>,
        stop: &AtomicBool,
    ) -> Result<Vec<Built>, MeasureError> {
        let _shared = COMPILING.read().unwrap_or_else(PoisonError::into_inner);
        let jobs = Vec::from_iter(jobs);
        let mut functions = Vec::new();
        let mut cuda_units = Vec::new();
        for Stages { prepare, body, unscaled } in &jobs {
            functions.extend(prepare.as_ref().map(|prepare| &prepare.function));
            for body in [body].into_iter().chain(unscaled) {
                match body {
                    Body::C(function) => functions.push(function),
                    Body::Launches(program) if program.language == GpuLanguage::Cuda => {
                        cuda_units.push(cuda_unit(program));
                    }
                    Body::Launches(_) | Body::Sparse(_) | Body::Blas(_) => {}
                }
            }
        }
        let mut symbols = self.build_functions(&functions, stop)?.into_iter();
        let modules = self.nvrtc.as_ref().map(|nvrtc| nvrtc.build(&cuda_units, stop)).transpose()?;
        let mut modules = modules.into_iter().flatten();

        // Each job takes its binaries in the order in which they were listed above, even where one of them has failed.
        let assemble = |Stages { prepare, body, unscaled }: &Stages| {
            let mut next_symbol = || symbols.next().expect("each function was built");
            let prepare = prepare.as_ref().map(|prepare| next_symbol().map(|symbol| (symbol, prepare.options.clone())));
            let mut runnable = |body: &Body| match body {
                Body::C(_) => next_symbol().map(Runnable::C),
                Body::Launches(program) => {
                    let module = match program.language {
                        GpuLanguage::Cuda => modules.next().transpose(),
                        GpuLanguage::Wgsl => webgpu::validate(&program.text(), program.recipe.is_some()).map(|()| None),
                    };
                    module.map(|module| Runnable::Launches { program: program.clone(), module })
                }
                Body::Sparse(call) => Ok(Runnable::Sparse(call.clone())),
                Body::Blas(call) => Ok(Runnable::Blas(call.clone())),
            };
            let body = runnable(body);
            let unscaled = unscaled.as_ref().map(runnable).transpose();
            Built(prepare.transpose().and_then(|prepare| Ok(CompiledJob { prepare, body: body?, unscaled: unscaled? })))
        };
        Ok(jobs.into_iter().map(assemble).collect())
    }

    /// Compiles one C function that is no candidate.
    pub(crate) fn build_function(
        &self,
        function: &CFunction,
        stop: &AtomicBool,
    ) -> Result<Result<Symbol, Failure>, MeasureError> {
        Ok(self.build_functions(&[function], stop)?.remove(0))
    }

    fn build_functions(
        &self,
        functions: &[&CFunction],
        stop: &AtomicBool,
    ) -> Result<Vec<Result<Symbol, Failure>>, MeasureError> {
        let units = Vec::from_iter(functions.iter().map(|function| c_unit(function)));
        let libraries = functions.iter().zip(self.c.build(&units, stop)?);
        Ok(libraries.map(|(function, library)| Ok(Symbol::new(function, library?))).collect())
    }

    /// Refuses a hand-written kernel, or its reference, that does not take the arguments as they are declared.
    pub(crate) fn check_signatures(&self, problem: &Problem, stop: &AtomicBool) -> Result<(), MeasureError> {
        let Check::HandWritten { reference, .. } = &problem.check else { return Ok(()) };
        let check = |stages: &Stages| signature::check(&stages.body, &self.c, self.nvrtc.as_ref(), stop);
        let references = if let Reference::Function(alternatives) = reference { &alternatives[..] } else { &[] };
        // The first reference that compiles is the one that will run.
        let check_reference =
            || references.iter().map(check).find(|compiled| !matches!(compiled, Ok(false))).transpose();
        in_parallel(|| check(&problem.control.stages), check_reference).map(drop)
    }
}

fn c_unit(function: &CFunction) -> Unit<'_> {
    Unit { recipe: function.recipe.as_ref(), ..Unit::generated(&function.prelude, &function.source) }
}

fn cuda_unit(program: &GpuProgram) -> Unit<'_> {
    let recipe = program.recipe.as_ref();
    let entry = recipe.and(program.launches.first()).map_or("", |launch| &launch.entry);
    Unit { recipe, entry, ..Unit::generated(&program.prelude, &program.source) }
}
