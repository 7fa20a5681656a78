//! Compiles CUDA candidates and analyses their code, on all cores and never twice. It needs NVRTC, and no GPU.
//!
//! The analysis runs in worker processes, since a sparse kernel's addresses come from what its packer makes.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;
use std::{panic, thread};

use foretune_analysis::{Analysis, Architecture};
use foretune_core::{AccessMode, Body, Content, Failure, FailureKind, Problem, Stages, digest};
use serde::{Deserialize, Serialize};

use crate::builder::Cache;
use crate::protocol::{AnalysisSetup, CompiledJob, Reply};
use crate::runner::{WorkerError, WorkerProcess, failure_in};
use crate::runtime::cuda;
use crate::{Builder, Built, Device, DeviceError, MeasureError, RunnerOptions, TaskData, Toolchain};

/// The analysis itself gives up after a second or so. The rest is for the packer of a large matrix.
const DEADLINE: Duration = Duration::from_secs(120);
/// Each worker has a copy of the operands, and there are only as many workers as keep those within this size.
const MAX_COPIED_BYTES: usize = 4 << 30;

/// What compiling and analysing a candidate has shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Analysed {
    Counted {
        launches: Vec<Analysis>,
        /// A hash of the machine code and the launches. Configurations with equal hashes take the same time.
        code_hash: String,
    },
    /// It does not compile, or its packer refuses the input. A trial of it would fail in the same way.
    Failed(Failure),
    /// Its code could not be followed, for this reason.
    NoEstimate(String),
}

/// Analyses the candidates of one task.
pub struct Analyser<'a> {
    builder: Builder,
    cache: Cache,
    options: RunnerOptions,
    task: TaskData<'a>,
    target: String,
    /// A hash of all that an analysis depends on, apart from the candidate and the compiler.
    task_hash: String,
    /// The arguments of the packers so far. The workers allocate no other operand whose contents are only random.
    packed_operands: BTreeSet<String>,
    /// A worker starts when it first has a candidate.
    workers: Vec<Option<WorkerProcess>>,
}

impl<'a> Analyser<'a> {
    /// Fails if the analysis does not know the GPU's architecture, or if no NVRTC here compiles for it.
    pub fn check_support(device: &Device) -> Result<Device, DeviceError> {
        let target = &device.info.isa;
        Architecture::of_target(target).ok_or_else(|| DeviceError::UnknownArchitecture {
            name: device.info.name.clone(),
            capability: target.trim_start_matches("sm_").parse().unwrap_or(0),
        })?;
        // A GPU of this machine keeps its own description, so that its trials find their binaries compiled.
        let is_local = device.class().is_none() && !device.software.is_empty();
        let software = if is_local { device.software.clone() } else { cuda::describe_compiler(target)? };
        Ok(Device { software, ..Device::recorded(device.info.clone()) })
    }

    /// `device` is one that [`Self::check_support`] has returned. It fails if a kernel does not take its declared arguments.
    pub fn new(
        device: &Device,
        toolchain: &Toolchain,
        options: RunnerOptions,
        task: TaskData<'a>,
        stop: &AtomicBool,
    ) -> Result<Self, MeasureError> {
        let builder = Builder::new(device, toolchain, &options)?;
        builder.check_signatures(task.problem, stop)?;
        let Problem { operands, scalars, .. } = task.problem;
        let revision = Analysis::REVISION.to_string();
        Ok(Self {
            builder,
            cache: Cache::open(
                &options.cache_folder,
                &digest(["analyses", &revision, &device.software, &device.info.isa]),
            )?,
            task_hash: digest([format!("{operands:?} {scalars:?}")]),
            target: device.info.isa.clone(),
            packed_operands: BTreeSet::new(),
            workers: Vec::new(),
            options,
            task,
        })
    }

    /// Returns one result for each candidate, in order.
    pub fn analyse(&mut self, candidates: &[Stages], stop: &AtomicBool) -> Result<Vec<Analysed>, MeasureError> {
        let names = Vec::from_iter(candidates.iter().map(|stages| self.cache_name(stages)));
        let cached = |name: &String| serde_json::from_slice(&self.cache.read(name)?).ok();
        let mut results: Vec<Option<Analysed>> = names.iter().map(cached).collect();

        // Configurations that generate the same code are analysed once.
        let mut seen = BTreeSet::new();
        let missing =
            Vec::from_iter((0..names.len()).filter(|index| results[*index].is_none() && seen.insert(&names[*index])));
        let timed_code =
            Vec::from_iter(missing.iter().map(|index| Stages { unscaled: None, ..candidates[*index].clone() }));
        let built = self.builder.build(&timed_code, stop)?;
        for (index, result) in missing.into_iter().zip(self.analyse_built(&timed_code, &built, stop)?) {
            let result = match result {
                // What the machine did is not a fact about the candidate, and so is not kept.
                Err(failure) => Analysed::NoEstimate(failure.message),
                Ok(analysed) => {
                    let bytes = serde_json::to_vec(&analysed).expect("an analysis is plain data");
                    // A cache that cannot be written only costs the analysis again.
                    _ = self.cache.write(&names[index], &bytes);
                    analysed
                }
            };
            let twins = results.iter_mut().zip(&names).filter(|(_, name)| **name == names[index]);
            twins.for_each(|(slot, _)| *slot = Some(result.clone()));
        }
        Ok(results.into_iter().map(|result| result.expect("each candidate was cached or analysed")).collect())
    }

    fn cache_name(&self, stages: &Stages) -> String {
        let arguments = if let Body::Launches(program) = &stages.body { &program.arguments[..] } else { &[] };
        format!("{}.json", digest([&self.task_hash, &stages.hash(), &format!("{arguments:?}")]))
    }

    /// Has the workers take the candidates from a queue. An inner error is one that may not recur.
    fn analyse_built(
        &mut self,
        candidates: &[Stages],
        built: &[Built],
        stop: &AtomicBool,
    ) -> Result<Vec<Result<Analysed, Failure>>, MeasureError> {
        let known_operands = self.packed_operands.len();
        let packers = candidates.iter().filter_map(|stages| stages.prepare.as_ref());
        self.packed_operands.extend(packers.flat_map(|packer| packer.function.arguments.iter().cloned()));
        if self.packed_operands.len() > known_operands {
            self.workers.clear();
        }
        let setup = self.setup();
        let copied_bytes: usize = setup.allocated.operands.iter().map(|operand| operand.bytes()).sum();
        let cores = thread::available_parallelism().map_or(1, usize::from);
        self.workers.resize_with(cores.min(MAX_COPIED_BYTES / copied_bytes.max(1)).max(1), || None);

        let launcher = Launcher {
            program: &self.options.worker,
            log_folder: &self.options.cache_folder,
            setup,
            blobs: &self.task.blobs,
            stop,
        };
        let next = AtomicUsize::new(0);
        let work = |worker: &mut Option<WorkerProcess>| {
            let claimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                .take_while(|index| *index < built.len());
            claimed
                .map(|index| Ok((index, launcher.analyse(worker, &built[index])?)))
                .collect::<Result<Vec<_>, MeasureError>>()
        };
        let shares = thread::scope(|scope| {
            let threads =
                Vec::from_iter(self.workers.iter_mut().take(built.len()).map(|worker| scope.spawn(|| work(worker))));
            let joined =
                threads.into_iter().map(|thread| thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload)));
            joined.collect::<Result<Vec<_>, _>>()
        })?;
        let mut results = Vec::from_iter(shares.into_iter().flatten());
        results.sort_by_key(|(index, _)| *index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    fn setup(&self) -> AnalysisSetup {
        let problem = self.task.problem;
        let mut allocated = problem.clone();
        allocated.operands.retain(|operand| {
            matches!(operand.content, Content::Blob(_)) || self.packed_operands.contains(&operand.name)
        });
        allocated.operands.iter_mut().for_each(|operand| operand.access = AccessMode::In);
        let operand_bytes = problem.operands.iter().map(|operand| (operand.name.clone(), operand.bytes() as u64));
        AnalysisSetup { allocated, operand_bytes: operand_bytes.collect(), target: self.target.clone() }
    }
}

/// Starts the workers of an analysis, and replaces one that has died.
struct Launcher<'l> {
    program: &'l Path,
    log_folder: &'l Path,
    setup: AnalysisSetup,
    blobs: &'l [&'l [u8]],
    stop: &'l AtomicBool,
}

impl Launcher<'_> {
    fn analyse(
        &self,
        slot: &mut Option<WorkerProcess>,
        built: &Built,
    ) -> Result<Result<Analysed, Failure>, MeasureError> {
        let job: &CompiledJob = match &built.0 {
            Ok(job) => job,
            Err(failure) if failure.kind == FailureKind::CompileError => {
                return Ok(Ok(Analysed::Failed(failure.clone())));
            }
            Err(failure) => return Ok(Err(failure.clone())),
        };
        let mut worker = slot.take().map_or_else(|| self.start(), Ok)?;
        match worker.call(job, &[], DEADLINE, self.stop) {
            Ok(reply) => {
                *slot = Some(worker);
                Ok(if let Reply::Analysed(analysed) = reply { Ok(analysed) } else { Err(failure_in(reply)) })
            }
            Err(WorkerError::Interrupted) => Err(MeasureError::Interrupted),
            Err(WorkerError::Failed(failure) | WorkerError::Killed(failure)) => Ok(Err(failure)),
        }
    }

    fn start(&self) -> Result<WorkerProcess, MeasureError> {
        let mut worker = WorkerProcess::spawn_for_analysis(self.program, self.log_folder)
            .map_err(|cause| MeasureError::NoWorker { path: self.program.to_owned(), cause })?;
        match worker.call(&self.setup, self.blobs, DEADLINE, self.stop) {
            Ok(Reply::Ready { .. }) => Ok(worker),
            Ok(other) => Err(MeasureError::Setup(failure_in(other).message)),
            Err(WorkerError::Interrupted) => Err(MeasureError::Interrupted),
            Err(WorkerError::Failed(failure) | WorkerError::Killed(failure)) => {
                Err(MeasureError::Setup(failure.message))
            }
        }
    }
}
