//! Compiles C into shared libraries, and CUDA into cubins: several units to a file, on all cores, and never twice.
//!
//! `compiler` runs a compiler, and `cache` keeps what it makes. A compiler that the machine stops gives no outcome.

mod cache;
mod compiler;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::{fs, thread};

use foretune_core::{Failure, FailureKind, MachineFault, Recipe, digest};

use self::cache::Cache;
pub(crate) use self::compiler::Compiler;
use self::compiler::{DEADLINE, Ending};
use crate::MeasureError;
use crate::toolchain::{complaint, ensure_no_machine_fault};

/// After the machine has stopped a batch, each of its units is tried alone this many times.
const SOLO_ATTEMPTS: usize = 2;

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

/// The failures of units, by the names of their binaries.
type Failures = Vec<(String, Failure)>;

pub(crate) struct Builder {
    compiler: Compiler,
    cache: Cache,
}

impl Builder {
    pub fn new(compiler: Compiler, cache_folder: &Path) -> Result<Self, MeasureError> {
        let cache = Cache::open(cache_folder, compiler.id())?;
        if matches!(compiler, Compiler::C(_)) {
            cache.ensure_executable()?;
        }
        Ok(Self { compiler, cache })
    }

    /// Returns the binary that holds each unit. It stays in place for as long as the builder lives.
    pub fn build(&self, units: &[Unit<'_>], stop: &AtomicBool) -> Result<Vec<Result<PathBuf, Failure>>, MeasureError> {
        let names = Vec::from_iter(units.iter().map(|unit| self.binary_name(unit)));
        let mut missing = self.cache.take(names.iter().map(String::as_str));
        let mut groups: BTreeMap<(&str, Option<&String>), Vec<Unit<'_>>> = BTreeMap::new();
        for (unit, name) in units.iter().zip(&names).filter(|(_, name)| missing.remove(name.as_str())) {
            groups.entry((unit.prelude, unit.recipe.map(|_| name))).or_default().push(*unit);
        }
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let batches = groups.into_values().flat_map(|group| share_out(group, cores)).collect();
        let failures: HashMap<_, _> = self.build_batches(batches, cores, stop)?.into_iter().collect();
        let outcome = |name: &String| failures.get(name).cloned().map_or_else(|| Ok(self.cache.path(name)), Err);
        Ok(names.iter().map(outcome).collect())
    }

    fn binary_name(&self, unit: &Unit<'_>) -> String {
        let recipe = unit.recipe.map(Recipe::hash).unwrap_or_default();
        format!("{}.{}", digest([unit.prelude, unit.source, &recipe, unit.entry]), self.compiler.binary_extension())
    }

    /// What the machine stops is compiled again afterwards, one unit at a time, which takes the least memory and disk.
    fn build_batches(
        &self,
        batches: Vec<Vec<Unit<'_>>>,
        cores: usize,
        stop: &AtomicBool,
    ) -> Result<Failures, MeasureError> {
        const UNPOISONED: &str = "no thread panics while it holds a lock";
        let thread_count = cores.min(batches.len());
        let queue = Mutex::new(batches);
        let postponed = Mutex::new(Vec::new());
        let next = || queue.lock().expect(UNPOISONED).pop();
        let work = || {
            let mut failures = Vec::new();
            while let Some(batch) = next() {
                match self.build_batch(&batch, stop) {
                    Err(MeasureError::MachineFault { .. }) => postponed.lock().expect(UNPOISONED).extend(batch),
                    built => failures.extend(built?),
                }
            }
            Ok(failures)
        };
        let failures: Result<Vec<Failures>, MeasureError> = thread::scope(|scope| {
            let threads: Vec<_> = (0..thread_count).map(|_| scope.spawn(work)).collect();
            threads.into_iter().map(|thread| thread.join().expect("compiling does not panic")).collect()
        });
        let mut failures = failures?.concat();
        for unit in postponed.into_inner().expect(UNPOISONED) {
            failures.extend(self.build_alone(unit, stop)?);
        }
        Ok(failures)
    }

    fn build_alone(&self, unit: Unit<'_>, stop: &AtomicBool) -> Result<Failures, MeasureError> {
        for _ in 1..SOLO_ATTEMPTS {
            match self.build_batch(&[unit], stop) {
                Err(MeasureError::MachineFault { .. }) => {}
                built => return built,
            }
        }
        match self.build_batch(&[unit], stop) {
            // Where a small source still compiles, this one alone is too much for the machine, and the run goes on.
            Err(error @ MeasureError::MachineFault { fault: MachineFault::OutOfMemory | MachineFault::Killed, .. })
                if matches!(
                    self.compile(&Unit::generated(unit.prelude, self.compiler.probe()), &[], stop),
                    Ok(Ok(()))
                ) =>
            {
                Ok(vec![(self.binary_name(&unit), FailureKind::Disturbed.because(error.to_string()))])
            }
            built => built,
        }
    }

    /// When a batch fails, its members are compiled alone, so that one's error costs no other.
    fn build_batch(&self, batch: &[Unit<'_>], stop: &AtomicBool) -> Result<Failures, MeasureError> {
        let source = batch.iter().fold(batch[0].prelude.to_string(), |text, unit| text + "\n" + unit.source);
        let names = Vec::from_iter(batch.iter().map(|unit| self.binary_name(unit)));
        match (self.compile(&Unit { prelude: "", source: &source, ..batch[0] }, &names, stop)?, batch) {
            (Ok(()), _) => Ok(Vec::new()),
            (Err(failure), [unit]) => {
                // A broken installation must not go on record as this candidate's fault.
                self.compile(&Unit::generated(unit.prelude, self.compiler.probe()), &[], stop)?
                    .map_err(|probe| self.compiler.broken(probe.message))?;
                Ok(vec![(self.binary_name(unit), failure)])
            }
            (Err(_), _) => {
                let alone = batch.chunks(1).map(|one| self.build_batch(one, stop));
                Ok(alone.collect::<Result<Vec<_>, _>>()?.concat())
            }
        }
    }

    /// Stores the binary under each of the names.
    fn compile(
        &self,
        unit: &Unit<'_>,
        names: &[String],
        stop: &AtomicBool,
    ) -> Result<Result<(), Failure>, MeasureError> {
        let unusable = |cause| self.cache.failed(cause);
        let scratch = self.cache.scratch().map_err(unusable)?;
        let main_source = [unit.prelude, unit.source].concat();
        let further_sources = unit.recipe.into_iter().flat_map(|recipe| &recipe.further_sources);
        let mut inputs = Vec::new();
        for (number, source) in [&main_source].into_iter().chain(further_sources).enumerate() {
            let input = scratch.path().join(format!("ft_unit{number}.{}", self.compiler.source_extension()));
            fs::write(&input, source).map_err(unusable)?;
            inputs.push(input);
        }
        let output = scratch.path().join("binary").with_extension(self.compiler.binary_extension());
        let mut command = self.compiler.command(unit, &inputs, &output);
        // Compiling then needs room on only one disk, and a compiler that is killed leaves nothing behind.
        command.env("TMPDIR", scratch.path());
        // The machine's faults are recognised by their English messages.
        command.env("LC_ALL", "C");
        let Some(Ending { status, stderr }) = self.compiler.run(command, stop)? else {
            return Ok(Err(FailureKind::Timeout.because(format!("compiling took more than {DEADLINE:?}"))));
        };
        if !status.success() {
            ensure_no_machine_fault(&stderr, status, self.cache.folder())?;
            let message = complaint(&stderr, status).replace(&format!("{}/", scratch.path().display()), "");
            return Ok(Err(FailureKind::CompileError.because(message)));
        }
        if !names.is_empty() {
            self.cache.store(&output, names).map_err(unusable)?;
        }
        Ok(Ok(()))
    }
}

/// At most `cores` batches with about equal lengths of source.
fn share_out(mut units: Vec<Unit<'_>>, cores: usize) -> Vec<Vec<Unit<'_>>> {
    units.sort_by_key(|unit| std::cmp::Reverse(unit.source.len()));
    let mut batches: Vec<Vec<Unit<'_>>> = vec![Vec::new(); cores.min(units.len())];
    for unit in units {
        let shortest = batches.iter_mut().min_by_key(|batch| batch.iter().map(|unit| unit.source.len()).sum::<usize>());
        shortest.expect("there is a batch for any unit").push(unit);
    }
    batches
}
