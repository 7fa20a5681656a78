//! Compiles C into shared libraries, and CUDA into cubins: several units to a file, on all cores, and never twice.
//!
//! The cache holds a hard link to its batch's file for each unit, named by the unit's hash.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use foretune_core::{Failure, FailureKind, Recipe, digest};

use crate::toolchain::{Toolchain, complaint};
use crate::{MeasureError, WORKER_COMMAND, cuda};

const COMPILE_DEADLINE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(2);

/// Units with equal preludes may share a file, after a single copy of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Unit<'a> {
    pub prelude: &'a str,
    pub source: &'a str,
    /// A unit with one is compiled alone.
    pub recipe: Option<&'a Recipe>,
    /// The C++ name of the CUDA kernel that a user's unit is compiled for.
    pub entry: &'a str,
}

impl<'a> Unit<'a> {
    pub fn generated(prelude: &'a str, source: &'a str) -> Self {
        Self { prelude, source, recipe: None, entry: "" }
    }
}

pub(crate) enum Compiler {
    C(Toolchain),
    /// NVRTC runs in a process of its own, so that it has a deadline, and many can run at once.
    Nvrtc {
        worker: PathBuf,
        architecture: String,
        id: String,
    },
}

impl Compiler {
    /// Of a source file, and of what is made from it.
    fn extensions(&self) -> [&'static str; 2] {
        if matches!(self, Self::C(_)) { ["c", "so"] } else { ["cu", "module"] }
    }

    /// After a prelude, this needs a working installation and a disk, and nothing of a candidate's.
    fn probe(&self) -> &'static str {
        match self {
            Self::C(_) => "#include <omp.h>\nint probe(void) { return omp_get_max_threads(); }\n",
            Self::Nvrtc { .. } => "extern \"C\" __global__ void probe() {}\n",
        }
    }

    fn command(&self, unit: &Unit<'_>, input: &Path, output: &Path) -> Command {
        let mut command;
        match self {
            Self::C(toolchain) => {
                command = toolchain.invocation();
                command.args(["-shared", "-fPIC", "-pipe", "-o"]);
            }
            Self::Nvrtc { worker, architecture, .. } => {
                command = Command::new(worker);
                command.args([WORKER_COMMAND, cuda::COMPILE, architecture]).stdin(Stdio::null()).process_group(0);
            }
        }
        command.args([output, input]);
        if let Some(Recipe { flags, include, .. }) = unit.recipe {
            let (before, after): (&[&str], &[&str]) = match self {
                // A function that shares its name with one of the C library's must not resolve to that one.
                Self::C(_) => (&["-fvisibility=hidden", "-Wl,--no-undefined"], &["-lm"]),
                Self::Nvrtc { .. } => (&[unit.entry], &[]),
            };
            let folders = include.iter().map(|folder| OsString::from_iter(["-I".as_ref(), folder.as_os_str()]));
            command.args(before).args(folders).args(flags).args(after);
        }
        command
    }

    fn missing(&self, cause: io::Error) -> MeasureError {
        match self {
            Self::C(toolchain) => toolchain.missing(cause),
            Self::Nvrtc { worker, .. } => MeasureError::NoWorker { path: worker.clone(), cause },
        }
    }

    fn broken(&self, message: String) -> MeasureError {
        match self {
            Self::C(toolchain) => toolchain.broken(message),
            Self::Nvrtc { architecture, .. } => {
                MeasureError::BrokenNvrtc { architecture: architecture.clone(), message }
            }
        }
    }
}

pub(crate) struct Builder {
    compiler: Compiler,
    folder: PathBuf,
}

impl Builder {
    pub fn new(compiler: Compiler, cache: &Path) -> Result<Self, MeasureError> {
        let (Compiler::C(Toolchain { id, .. }) | Compiler::Nvrtc { id, .. }) = &compiler;
        let folder = cache.join("binaries").join(id);
        let prepared = fs::create_dir_all(&folder).and_then(|()| std::path::absolute(&folder));
        Ok(Self { compiler, folder: prepared.map_err(|cause| MeasureError::Cache { path: folder, cause })? })
    }

    /// For each unit, the binary that holds it.
    pub fn build(&self, units: &[Unit<'_>], stop: &AtomicBool) -> Result<Vec<Result<PathBuf, Failure>>, MeasureError> {
        let mut missing: BTreeMap<(&str, Option<PathBuf>), Vec<Unit<'_>>> = BTreeMap::new();
        for &unit in units.iter().filter(|unit| !self.binary(unit).exists()) {
            let alike = missing.entry((unit.prelude, unit.recipe.map(|_| self.binary(&unit)))).or_default();
            alike.extend((!alike.contains(&unit)).then_some(unit));
        }
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let queue = Mutex::new(missing.into_values().flat_map(|alike| share_out(alike, cores)).collect::<Vec<_>>());
        let next = || queue.lock().expect("no thread panics while it holds the queue").pop();
        let work = || {
            let mut failures = Vec::new();
            while let Some(batch) = next() {
                failures.extend(self.build_batch(&batch, stop)?);
            }
            Ok(failures)
        };
        let failures: Result<Vec<Vec<_>>, MeasureError> = thread::scope(|scope| {
            let threads: Vec<_> = (0..cores.min(units.len())).map(|_| scope.spawn(work)).collect();
            threads.into_iter().map(|thread| thread.join().expect("compiling does not panic")).collect()
        });
        let failures: HashMap<PathBuf, Failure> = failures?.into_iter().flatten().collect();
        let outcome = |binary| failures.get(&binary).cloned().map_or(Ok(binary), Err);
        Ok(units.iter().map(|unit| outcome(self.binary(unit))).collect())
    }

    fn binary(&self, unit: &Unit<'_>) -> PathBuf {
        let recipe = unit.recipe.map(Recipe::hash).unwrap_or_default();
        self.folder
            .join(digest([unit.prelude, unit.source, &recipe, unit.entry]))
            .with_extension(self.compiler.extensions()[1])
    }

    /// When a batch fails, its members are compiled alone, so that one's error costs no other.
    fn build_batch(&self, batch: &[Unit<'_>], stop: &AtomicBool) -> Result<Vec<(PathBuf, Failure)>, MeasureError> {
        let source = batch.iter().fold(batch[0].prelude.to_string(), |text, unit| text + "\n" + unit.source);
        let binaries: Vec<PathBuf> = batch.iter().map(|unit| self.binary(unit)).collect();
        match (self.compile(&Unit { prelude: "", source: &source, ..batch[0] }, &binaries, stop)?, batch) {
            (Ok(()), _) => Ok(Vec::new()),
            (Err(failure), [unit]) => {
                // A full disk or a broken installation must not go on record as this candidate's fault.
                self.compile(&Unit::generated(unit.prelude, self.compiler.probe()), &[], stop)?
                    .map_err(|probe| self.compiler.broken(probe.message))?;
                Ok(vec![(self.binary(unit), failure)])
            }
            (Err(_), _) => {
                let alone = batch.chunks(1).map(|one| self.build_batch(one, stop));
                Ok(alone.collect::<Result<Vec<_>, _>>()?.concat())
            }
        }
    }

    fn compile(
        &self,
        unit: &Unit<'_>,
        links: &[PathBuf],
        stop: &AtomicBool,
    ) -> Result<Result<(), Failure>, MeasureError> {
        let cache = |cause| MeasureError::Cache { path: self.folder.clone(), cause };
        let scratch = tempfile::tempdir_in(&self.folder).map_err(cache)?;
        let [input, output] =
            self.compiler.extensions().map(|extension| scratch.path().join("kernel").with_extension(extension));
        let log = scratch.path().join("log");
        fs::write(&input, [unit.prelude, unit.source].concat()).map_err(cache)?;
        let mut command = self.compiler.command(unit, &input, &output);
        command.stdout(Stdio::null()).stderr(File::create(&log).map_err(cache)?);
        let mut compiler = command.spawn().map_err(|cause| self.compiler.missing(cause))?;

        let started = Instant::now();
        let status = loop {
            if let Some(status) = compiler.try_wait().map_err(cache)? {
                break status;
            }
            let stopped = stop.load(Ordering::Relaxed);
            if stopped || started.elapsed() > COMPILE_DEADLINE {
                // SAFETY: the compiler has not been waited for, so its id still names the process group that it leads.
                unsafe { libc::killpg(compiler.id() as libc::pid_t, libc::SIGKILL) };
                compiler.wait().map_err(cache)?;
                let late = FailureKind::Timeout.because(format!("compiling took more than {COMPILE_DEADLINE:?}"));
                return if stopped { Err(MeasureError::Interrupted) } else { Ok(Err(late)) };
            }
            thread::sleep(POLL);
        };
        if !status.success() {
            let message = complaint(&fs::read(log).map_err(cache)?, status);
            return Ok(Err(
                FailureKind::CompileError.because(message.replace(&format!("{}/", scratch.path().display()), ""))
            ));
        }
        // After a power cut a link must not name a binary whose bytes never reached the disk.
        File::open(&output).and_then(|binary| binary.sync_all()).map_err(cache)?;
        for link in links {
            match fs::hard_link(&output, link) {
                Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => return Err(cache(cause)),
                _ => {}
            }
        }
        Ok(Ok(()))
    }
}

/// At most `cores` batches with about equal lengths of source.
fn share_out(mut units: Vec<Unit<'_>>, cores: usize) -> Vec<Vec<Unit<'_>>> {
    units.sort_by_key(|unit| std::cmp::Reverse(unit.source.len()));
    let mut batches: Vec<Vec<Unit<'_>>> = vec![Vec::new(); cores.min(units.len())];
    for unit in units {
        let shortest = batches.iter_mut().min_by_key(|batch| batch.iter().map(|own| own.source.len()).sum::<usize>());
        shortest.expect("there is a batch for any unit").push(unit);
    }
    batches
}
