//! The one loop: ask a strategy, compile its batch, measure each candidate, and record it before going on.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use foretune_core::{
    Config, Failure, Featurizer, Job, Outcome, Settings, Surrogate, Timing, Trial, Verification, digest,
};
use foretune_data::{Dataset, Writer};
use foretune_measure::{Bench, BenchOptions, Built, Toolchain};
use foretune_search::{Context, Proposal, Strategy};

use crate::{Error, StopReason, Workload};

/// A candidate this many times slower than the best so far is a clear loser, and is not timed in full.
const LOSING_FACTOR: f64 = 1.6;

/// Where measurements run and are kept.
#[derive(Clone, Debug)]
pub struct Environment {
    pub dataset: Dataset,
    /// Compiled candidates. It is safe to delete between runs.
    pub cache_folder: PathBuf,
    /// The `foretune` binary, which serves as the worker.
    pub worker: PathBuf,
    pub toolchain: Toolchain,
    /// The longest that one trial may take. By default it grows with the input.
    pub timeout: Option<Duration>,
    /// Set it to end a run early. The trial in flight is dropped, and the rest is reported.
    pub stop: std::sync::Arc<AtomicBool>,
}

impl Environment {
    /// Uses the user's cache folder, and `foretune` on the `PATH`.
    pub fn new(dataset: Dataset) -> Result<Self, Error> {
        Ok(Self {
            dataset,
            cache_folder: default_cache_folder()?,
            worker: "foretune".into(),
            toolchain: Toolchain::detect()?,
            timeout: None,
            stop: Default::default(),
        })
    }

    pub(crate) fn bench<'a>(&self, workload: &'a Workload) -> Result<Bench<'a>, Error> {
        workload.ensure_room()?;
        let Workload { task, device, design, .. } = workload;
        let options = BenchOptions {
            worker: self.worker.clone(),
            cache_folder: self.cache_folder.clone(),
            threads: task.threads,
            cache: task.cache,
            timeout: self.timeout,
        };
        Ok(Bench::open(device, &self.toolchain, options, design.problem(), design.blobs().into(), &self.stop)?)
    }
}

pub fn default_cache_folder() -> Result<PathBuf, Error> {
    Ok(dirs::cache_dir().ok_or(Error::NoHome("compiled kernels"))?.join("foretune"))
}

/// The dataset in the user's data folder.
pub fn default_dataset() -> Result<Dataset, Error> {
    Ok(Dataset::at(dirs::data_dir().ok_or(Error::NoHome("the dataset"))?.join("foretune").join("dataset")))
}

/// What a run tells its caller while it goes.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// `collect` has found so many inputs.
    Inputs(usize),
    /// Work on an input begins, with so many stored trials in hand.
    Started { workload: &'a Workload, stored: usize },
    /// A trial is on disk.
    Trial(&'a Trial),
    /// The finalists are being timed against the default.
    Finals,
    /// `collect` is done with an input.
    Finished,
    /// `collect` passes over an input.
    Skipped(&'a Error),
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub trials: usize,
    pub until: Option<Instant>,
}

/// Proposals that have been compiled.
type Batch = Vec<(Proposal, Job, Built)>;

/// The measurements of one workload in one run.
pub(crate) struct Run<'a> {
    pub workload: &'a Workload,
    pub bench: Bench<'a>,
    environment: &'a Environment,
    writer: Writer,
    name: String,
    seed: u64,
    /// Equal measurements by concurrent runs get one id, and so count as one trial.
    shares_ids: bool,
    tried: HashSet<Config>,
    /// Every outcome that the search may rank, stored or new.
    pub known: Vec<(Config, Outcome)>,
    best_ratio: Option<f64>,
    /// What this run measured.
    trials: Vec<Trial>,
}

impl<'a> Run<'a> {
    pub fn open(
        workload: &'a Workload,
        environment: &'a Environment,
        seed: u64,
        shares_ids: bool,
    ) -> Result<Self, Error> {
        let (bench, name) = (environment.bench(workload)?, format!("{:032x}", rand::random::<u128>()));
        let writer = environment.dataset.writer(&workload.task, &workload.input, &workload.device.info, &name)?;
        let (tried, known, trials) = Default::default();
        Ok(Self {
            workload,
            bench,
            environment,
            writer,
            name,
            seed,
            shares_ids,
            tried,
            known,
            best_ratio: None,
            trials,
        })
    }

    /// Takes a stored outcome as if it had been measured.
    pub fn adopt(&mut self, config: Config, outcome: Outcome) {
        self.tried.insert(config.clone());
        self.best_ratio = self.best_ratio.into_iter().chain(outcome.timing().map(Timing::ratio)).reduce(f64::min);
        self.known.push((config, outcome));
    }

    /// Measures `first`, unless it is known, and then what the strategy proposes.
    pub fn search(
        &mut self,
        first: Option<Config>,
        strategy: &mut dyn Strategy,
        model: &mut dyn Surrogate,
        limits: Limits,
        observe: &mut dyn FnMut(Event<'_>),
    ) -> Result<StopReason, Error> {
        let mut first = first.filter(|config| !self.tried.contains(config));
        let (mut taught, mut ahead) = (0, Batch::new());
        loop {
            for (config, outcome) in &self.known[std::mem::replace(&mut taught, self.known.len())..] {
                model.observe(config, outcome);
                strategy.tell(config, outcome.timing().map(|timing| timing.ratio().ln()));
            }
            if let Some(reason) = self.reason_to_stop(limits) {
                return Ok(reason);
            }
            let mut round = || {
                let mut batch = std::mem::take(&mut ahead);
                let mut room = limits.trials - self.trials.len();
                if batch.is_empty() {
                    let proposals = match first.take() {
                        Some(config) => vec![Proposal { config, uniform: false }],
                        None => strategy.ask(&mut Context { tried: &self.tried, model }, room),
                    };
                    batch = self.compiler(proposals)?()?;
                }
                // Where the device is not this machine's cores, they compile the next batch meanwhile.
                room -= batch.len();
                let looks_ahead = room > 0 && self.bench.may_compile_while_timing() && strategy.is_blind();
                let next = if looks_ahead {
                    strategy.ask(&mut Context { tried: &self.tried, model }, room)
                } else {
                    Vec::new()
                };
                let (compile_next, is_used_up) = (self.compiler(next)?, batch.is_empty());
                ahead = std::thread::scope(|scope| {
                    let compiling = scope.spawn(compile_next);
                    self.measure(batch, limits, observe).and(compiling.join().expect("compiling does not panic"))
                })?;
                Ok::<_, Error>(is_used_up)
            };
            match round() {
                Ok(false) => {}
                Ok(true) => return Ok(StopReason::SpaceExhausted),
                Err(error) if error.is_interruption() => return Ok(StopReason::Interrupted),
                Err(error) => return Err(error),
            }
        }
    }

    /// Claims the proposals and generates their code. What it returns compiles that, on any thread.
    fn compiler(
        &mut self,
        proposals: Vec<Proposal>,
    ) -> Result<impl FnOnce() -> Result<Batch, Error> + Send + use<'a>, Error> {
        self.tried.extend(proposals.iter().map(|proposal| proposal.config.clone()));
        let jobs = proposals
            .iter()
            .map(|proposal| self.workload.design.job(&proposal.config))
            .collect::<Result<Vec<_>, _>>()?;
        let (workshop, stop) = (self.bench.workshop(), &self.environment.stop);
        Ok(move || {
            let built = workshop.build(jobs.iter().map(|job| &job.stages), stop)?;
            Ok(proposals
                .into_iter()
                .zip(jobs)
                .zip(built)
                .map(|((proposal, job), built)| (proposal, job, built))
                .collect())
        })
    }

    fn reason_to_stop(&self, limits: Limits) -> Option<StopReason> {
        if self.environment.stop.load(Ordering::Relaxed) {
            Some(StopReason::Interrupted)
        } else if self.trials.len() >= limits.trials {
            Some(StopReason::Budget)
        } else {
            // However short the time, there must be something to report.
            limits
                .until
                .is_some_and(|until| Instant::now() >= until && !self.known.is_empty())
                .then_some(StopReason::Time)
        }
    }

    fn measure(&mut self, batch: Batch, limits: Limits, observe: &mut dyn FnMut(Event<'_>)) -> Result<(), Error> {
        let stop = &self.environment.stop;
        self.bench.start_batch();
        for (proposal, job, built) in batch {
            if self.reason_to_stop(limits).is_some() {
                break;
            }
            let outcome = self.bench.measure(&built, self.best_ratio.map(|best| LOSING_FACTOR * best), stop)?;
            let trial = self.trial(&proposal, &job, outcome.clone());
            self.writer.append(&trial)?;
            observe(Event::Trial(&trial));
            self.trials.push(trial);
            self.adopt(proposal.config, outcome);
        }
        Ok(())
    }

    fn trial(&self, Proposal { config, uniform }: &Proposal, job: &Job, outcome: Outcome) -> Trial {
        let Workload { task, design, device, .. } = self.workload;
        let (program, toolchain) = (job.program_hash(), device.toolchain_id(&self.environment.toolchain));
        let run = if self.shares_ids { "" } else { &self.name };
        let settings = design.space().settings(config);
        Trial {
            id: digest([&task.id(), &settings.key(), &program, &toolchain, &outcome.name(), run]),
            task: task.clone(),
            settings,
            features: design.features(config),
            outcome,
            verification: Verification::Independent,
            program,
            toolchain,
            uniform: *uniform,
            run: self.name.clone(),
            seed: self.seed,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            recorded_at_ms: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64),
        }
    }

    /// Records that a configuration which had passed has now failed. The later trial is the one that other runs reuse.
    pub fn disqualify(&mut self, config: &Config, failure: Failure) -> Result<Trial, Error> {
        let (proposal, outcome) = (Proposal { config: config.clone(), uniform: false }, Outcome::Failed(failure));
        let trial = self.trial(&proposal, &self.workload.design.job(config)?, outcome.clone());
        self.writer.append(&trial)?;
        self.known.retain(|(known, _)| known != config);
        self.known.push((proposal.config, outcome));
        Ok(trial)
    }

    /// Publishes the journal, and returns what this run measured.
    pub fn close(self) -> Result<Vec<Trial>, Error> {
        self.writer.close()?;
        Ok(self.trials)
    }
}

/// The latest stored trial of each configuration that the space still has, oldest first.
pub(crate) fn in_space(workload: &Workload, stored: Vec<Trial>) -> Vec<(Config, Trial)> {
    let mut seen = HashSet::new();
    let found = stored.into_iter().rev().filter_map(|trial| Some((workload.space().find(&trial.settings)?, trial)));
    let mut latest: Vec<_> = found.filter(|(config, _)| seen.insert(config.clone())).collect();
    latest.reverse();
    latest
}

/// Verifies and times one configuration, and stores the trial. Parameters that are not given take their defaults.
pub fn measure(workload: &Workload, environment: &Environment, settings: &Settings, seed: u64) -> Result<Trial, Error> {
    let config = workload.space().resolve(settings)?;
    let mut run = Run::open(workload, environment, seed, false)?;
    let batch = run.compiler(vec![Proposal { config, uniform: false }])?()?;
    run.measure(batch, Limits { trials: 1, until: None }, &mut |_| {})?;
    run.close()?.pop().ok_or(Error::NothingMeasured)
}
