//! From a job's source to what a worker can load.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{PoisonError, RwLock};

use foretune_core::{Body, CFunction, Check, Failure, GpuLanguage, Problem, Reference, Stages, digest};

use crate::builder::{Builder, Compiler, Unit};
use crate::protocol::{Candidate, Runnable, Symbol};
use crate::{BenchOptions, Device, MeasureError, Toolchain, signature, webgpu};

/// Every build in this process holds it for reading, so that whoever holds it for writing has the host's cores to itself.
static COMPILING: RwLock<()> = RwLock::new(());

/// Waits for the builds that are under way, and holds back new ones until `work` is done. It must not build.
pub(crate) fn while_nothing_compiles<T>(work: impl FnOnce() -> T) -> T {
    let _exclusive = COMPILING.write().unwrap_or_else(PoisonError::into_inner);
    work()
}

/// A job that has been through the compilers. Its binaries last for as long as the [`Workshop`] that built it.
#[derive(Clone, Debug)]
pub struct Built(pub(crate) Result<Candidate, Failure>);

impl Built {
    pub fn failure(&self) -> Option<&Failure> {
        self.0.as_ref().err()
    }
}

pub struct Workshop {
    c: Builder,
    nvrtc: Option<Builder>,
}

impl Workshop {
    pub fn new(device: &Device, toolchain: &Toolchain, options: &BenchOptions) -> Result<Self, MeasureError> {
        let nvrtc = (device.info.kind == "cuda").then(|| Compiler::Nvrtc {
            worker: options.worker.clone(),
            architecture: device.info.isa.clone(),
            id: digest([&device.software, &device.info.isa]),
        });
        let builder = |compiler| Builder::new(compiler, &options.cache_folder);
        Ok(Self {
            c: builder(Compiler::C(toolchain.targeting(device.host.isa)))?,
            nvrtc: nvrtc.map(builder).transpose()?,
        })
    }

    /// Refuses a user's kernel, or its reference, that does not take the arguments as they are declared.
    pub(crate) fn check_signatures(&self, problem: &Problem, stop: &AtomicBool) -> Result<(), MeasureError> {
        let Check::Alike { reference, .. } = &problem.check else { return Ok(()) };
        let check = |stages: &Stages| signature::check(&stages.body, &self.c, self.nvrtc.as_ref(), stop);
        let references = if let Reference::Function(configurations) = reference { &configurations[..] } else { &[] };
        // The first reference that compiles is the one that will run.
        let check_reference =
            || references.iter().map(check).find(|compiled| !matches!(compiled, Ok(false))).transpose();
        std::thread::scope(|scope| {
            let reference = scope.spawn(check_reference);
            check(&problem.control.stages).and(reference.join().expect("checking does not panic")).map(drop)
        })
    }

    /// Compiles a batch on all cores.
    pub fn build<'a>(
        &self,
        jobs: impl IntoIterator<Item = &'a Stages>,
        stop: &AtomicBool,
    ) -> Result<Vec<Built>, MeasureError> {
        let _shared = COMPILING.read().unwrap_or_else(PoisonError::into_inner);
        let jobs: Vec<&Stages> = jobs.into_iter().collect();
        let (mut functions, mut programs) = (Vec::new(), Vec::new());
        for Stages { prepare, body, unscaled } in &jobs {
            functions.extend(prepare.as_ref().map(|prepare| &prepare.function));
            for body in [body].into_iter().chain(unscaled) {
                match body {
                    Body::C(function) => functions.push(function),
                    Body::Launches(program) if program.language == GpuLanguage::Cuda => {
                        let recipe = program.recipe.as_ref();
                        let entry = recipe.and(program.launches.first()).map_or("", |launch| &launch.entry);
                        programs.push(Unit { recipe, entry, ..Unit::generated(&program.prelude, &program.source) })
                    }
                    Body::Launches(_) | Body::Sparse(_) | Body::Blas(_) => {}
                }
            }
        }
        let mut symbols = self.functions(&functions, stop)?.into_iter();
        let modules = self.nvrtc.as_ref().map(|nvrtc| nvrtc.build(&programs, stop)).transpose()?;
        let mut modules = modules.into_iter().flatten();

        let assemble = |Stages { prepare, body, unscaled }: &Stages| {
            let mut symbol = || symbols.next().expect("each function was built");
            let prepare = prepare.as_ref().map(|prepare| symbol().map(|symbol| (symbol, prepare.options.clone())));
            let launches = |module: Result<Option<PathBuf>, Failure>, program: &foretune_core::GpuProgram| {
                module.map(|module| Runnable::Launches { program: program.clone(), module })
            };
            let mut runnable = |body: &Body| match body {
                Body::C(_) => symbol().map(Runnable::C),
                Body::Launches(own) if own.language == GpuLanguage::Cuda => launches(modules.next().transpose(), own),
                Body::Launches(own) => {
                    launches(webgpu::validate(&own.text(), own.recipe.is_some()).map(|()| None), own)
                }
                Body::Sparse(call) => Ok(Runnable::Sparse(call.clone())),
                Body::Blas(call) => Ok(Runnable::Blas(call.clone())),
            };
            let body = runnable(body);
            let unscaled = unscaled.as_ref().map(runnable).transpose();
            Built(prepare.transpose().and_then(|prepare| Ok(Candidate { prepare, body: body?, unscaled: unscaled? })))
        };
        Ok(jobs.into_iter().map(assemble).collect())
    }

    pub(crate) fn functions(
        &self,
        functions: &[&CFunction],
        stop: &AtomicBool,
    ) -> Result<Vec<Result<Symbol, Failure>>, MeasureError> {
        let units: Vec<Unit<'_>> = functions
            .iter()
            .map(|own| Unit { recipe: own.recipe.as_ref(), ..Unit::generated(&own.prelude, &own.source) })
            .collect();
        let libraries = functions.iter().zip(self.c.build(&units, stop)?);
        Ok(libraries.map(|(function, library)| Ok(Symbol::new(function, library?))).collect())
    }
}
