//! Compiles C functions into shared libraries: several to a file, on all cores, and never twice.
//!
//! The cache holds a hard link to its batch's library for each function, named by the function's hash.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use foretune_core::{CFunction, Failure, FailureKind};

use crate::MeasureError;
use crate::toolchain::{Toolchain, complaint};

const COMPILE_DEADLINE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(2);
/// After a prelude, this needs the compiler, the linker, OpenMP and the disk, and nothing of a candidate's.
const PROBE: &str = "#include <omp.h>\nint probe(void) { return omp_get_max_threads(); }\n";

pub(crate) struct Builder {
    pub toolchain: Toolchain,
    folder: PathBuf,
}

impl Builder {
    pub fn new(toolchain: Toolchain, cache: &Path) -> Result<Self, MeasureError> {
        let folder = cache.join("binaries").join(&toolchain.id);
        let prepared = fs::create_dir_all(&folder).and_then(|()| std::path::absolute(&folder));
        Ok(Self { toolchain, folder: prepared.map_err(|cause| MeasureError::Cache { path: folder, cause })? })
    }

    /// For each function, the library that holds it.
    pub fn build(
        &self,
        functions: &[&CFunction],
        stop: &AtomicBool,
    ) -> Result<Vec<Result<PathBuf, Failure>>, MeasureError> {
        let mut missing: BTreeMap<&str, Vec<&CFunction>> = BTreeMap::new();
        for &function in functions.iter().filter(|function| !self.library(function).exists()) {
            let alike = missing.entry(&function.prelude).or_default();
            alike.extend((!alike.contains(&function)).then_some(function));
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
            let threads: Vec<_> = (0..cores.min(functions.len())).map(|_| scope.spawn(work)).collect();
            threads.into_iter().map(|thread| thread.join().expect("compiling does not panic")).collect()
        });
        let failures: HashMap<PathBuf, Failure> = failures?.into_iter().flatten().collect();
        let outcome = |library| failures.get(&library).cloned().map_or(Ok(library), Err);
        Ok(functions.iter().map(|function| outcome(self.library(function))).collect())
    }

    fn library(&self, function: &CFunction) -> PathBuf {
        self.folder.join(function.hash()).with_extension("so")
    }

    /// When a batch fails, its members are compiled alone, so that one's error costs no other.
    fn build_batch(&self, batch: &[&CFunction], stop: &AtomicBool) -> Result<Vec<(PathBuf, Failure)>, MeasureError> {
        let source = batch.iter().fold(batch[0].prelude.to_string(), |text, function| text + "\n" + &function.source);
        let libraries: Vec<PathBuf> = batch.iter().map(|function| self.library(function)).collect();
        match (self.compile(&source, &libraries, stop)?, batch) {
            (Ok(()), _) => Ok(Vec::new()),
            (Err(failure), [function]) => {
                // A full disk or a broken installation must not go on record as this candidate's fault.
                self.compile(&format!("{}\n{PROBE}", function.prelude), &[], stop)?
                    .map_err(|probe| self.toolchain.broken(probe.message))?;
                Ok(vec![(self.library(function), failure)])
            }
            (Err(_), _) => {
                let alone = batch.chunks(1).map(|one| self.build_batch(one, stop));
                Ok(alone.collect::<Result<Vec<_>, _>>()?.concat())
            }
        }
    }

    fn compile(&self, source: &str, links: &[PathBuf], stop: &AtomicBool) -> Result<Result<(), Failure>, MeasureError> {
        let cache = |cause| MeasureError::Cache { path: self.folder.clone(), cause };
        let scratch = tempfile::tempdir_in(&self.folder).map_err(cache)?;
        let [input, output, log] = ["kernel.c", "kernel.so", "log"].map(|name| scratch.path().join(name));
        fs::write(&input, source).map_err(cache)?;
        let mut command = self.toolchain.invocation();
        command.args(["-shared", "-fPIC", "-pipe", "-o"]).args([&output, &input]);
        command.stdout(Stdio::null()).stderr(File::create(&log).map_err(cache)?);
        let mut compiler = command.spawn().map_err(|cause| self.toolchain.missing(cause))?;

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
        // After a power cut a link must not name a library whose bytes never reached the disk.
        File::open(&output).and_then(|library| library.sync_all()).map_err(cache)?;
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
fn share_out(mut functions: Vec<&CFunction>, cores: usize) -> Vec<Vec<&CFunction>> {
    functions.sort_by_key(|function| std::cmp::Reverse(function.source.len()));
    let mut batches: Vec<Vec<&CFunction>> = vec![Vec::new(); cores.min(functions.len())];
    for function in functions {
        let shortest = batches.iter_mut().min_by_key(|batch| batch.iter().map(|own| own.source.len()).sum::<usize>());
        shortest.expect("there is a batch for any function").push(function);
    }
    batches
}
