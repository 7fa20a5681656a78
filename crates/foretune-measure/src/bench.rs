//! Measuring the candidates of one problem, on a worker that is replaced whenever one of them takes it down.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use foretune_core::{Body, CFunction, CacheMode, Failure, FailureKind, Job, Outcome, Problem};

use crate::builder::Builder;
use crate::client::{Client, Silence};
use crate::protocol::{Candidate, Forfeit, Race, Reply, Request, Setup, Side, Symbol};
use crate::{Cpu, MeasureError, Toolchain};

/// A trial may take this long, plus so many times the reference's single run.
const BASE_DEADLINE: Duration = Duration::from_secs(10);
const DEADLINE_REFERENCES: f64 = 100.0;
/// Setting up runs no candidate, so this only guards against a wedged process.
const SETUP_DEADLINE: Duration = Duration::from_secs(3600);

/// Writes to every cache line of a buffer, on all the kernel's threads.
const EVICTOR: &str = "const char *ft_evict(void *const *arguments) {
    char *buffer = arguments[0];
    int64_t bytes = *(const int64_t *)arguments[1];
#pragma omp parallel for schedule(static)
    for (int64_t line = 0; line < bytes; line += 64) buffer[line]++;
    return 0;
}
";

#[derive(Clone, Debug)]
pub struct BenchOptions {
    /// A program that calls [`crate::serve`] when given [`crate::WORKER_COMMAND`].
    pub worker: PathBuf,
    /// Where compiled candidates are kept between runs.
    pub cache_folder: PathBuf,
    pub threads: usize,
    pub cache: CacheMode,
    /// The longest that one trial may take. By default it grows with the input.
    pub timeout: Option<Duration>,
}

/// A job that has been through the compiler.
#[derive(Clone, Debug)]
pub struct Built(Result<Candidate, Failure>);

pub struct Bench<'a> {
    options: BenchOptions,
    places: Vec<usize>,
    builder: Builder,
    setup: Setup,
    blobs: Vec<&'a [u8]>,
    /// With the deadline for its trials.
    worker: Option<(Client, Duration)>,
    starts_batch: bool,
}

impl<'a> Bench<'a> {
    /// `blobs` are the bytes of the problem's blob operands, in their order.
    pub fn open(
        cpu: &Cpu,
        toolchain: &Toolchain,
        options: BenchOptions,
        problem: &Problem,
        blobs: Vec<&'a [u8]>,
        stop: &AtomicBool,
    ) -> Result<Self, MeasureError> {
        let builder = Builder::new(toolchain.clone(), &options.cache_folder)?;
        let (prelude, entry) = ("#include <stdint.h>\n".into(), "ft_evict".to_owned());
        let evictor = CFunction { prelude, source: EVICTOR.to_owned(), entry, arguments: Vec::new() };
        let mut functions = vec![&problem.check.reference, &problem.control.function];
        functions.extend((options.cache == CacheMode::Cold).then_some(&evictor));
        let mut symbols = Vec::new();
        for (function, library) in functions.iter().zip(builder.build(&functions, stop)?) {
            symbols.push(Symbol::new(function, library.map_err(|failure| toolchain.broken(failure.message))?));
        }
        let caches = cpu.info.processor;
        let evicted_bytes = 2 * (caches.l3_bytes + options.threads * caches.l2_bytes);
        let setup = Setup {
            problem: problem.clone(),
            reference: symbols[0].clone(),
            control: symbols[1].clone(),
            evictor: symbols.get(2).map(|symbol| (symbol.clone(), evicted_bytes)),
        };
        Ok(Self {
            places: cpu.places(options.threads),
            options,
            builder,
            setup,
            blobs,
            worker: None,
            starts_batch: true,
        })
    }

    /// Compiles a batch. Nothing is timed meanwhile, because a compiler on another core would disturb it.
    pub fn build(&mut self, jobs: &[Job], stop: &AtomicBool) -> Result<Vec<Built>, MeasureError> {
        fn functions(job: &Job) -> impl Iterator<Item = &CFunction> {
            let Body::C(body) = &job.body;
            [body].into_iter().chain(job.prepare.as_ref().map(|prepare| &prepare.function))
        }
        self.starts_batch = true;
        let mut libraries = self.builder.build(&jobs.iter().flat_map(functions).collect::<Vec<_>>(), stop)?.into_iter();
        let built = jobs.iter().map(|job| {
            let own: Vec<_> = functions(job).zip(libraries.by_ref()).collect();
            let symbols = own.into_iter().map(|(function, library)| Ok(Symbol::new(function, library?)));
            Built(symbols.collect::<Result<Vec<_>, Failure>>().map(|mut symbols| Candidate {
                body: symbols.remove(0),
                prepare: symbols.pop().zip(job.prepare.as_ref().map(|prepare| prepare.options.clone())),
            }))
        });
        Ok(built.collect())
    }

    /// Verifies and times a candidate. One whose ratio to the control is clearly above `losing_ratio` is cut short.
    pub fn measure(
        &mut self,
        built: &Built,
        losing_ratio: Option<f64>,
        stop: &AtomicBool,
    ) -> Result<Outcome, MeasureError> {
        let candidate = match &built.0 {
            Ok(candidate) => candidate.clone(),
            Err(failure) => return Ok(Outcome::Failed(failure.clone())),
        };
        let starts_batch = std::mem::take(&mut self.starts_batch);
        Ok(match self.ask(&Request::Measure { candidate, losing_ratio, starts_batch }, 1, stop)? {
            Reply::Measured(timing) => Outcome::Measured(timing),
            other => Outcome::Failed(failure_in(other)),
        })
    }

    /// Verifies two candidates again, and times them in turns.
    pub fn race(
        &mut self,
        first: &Built,
        second: &Built,
        stop: &AtomicBool,
    ) -> Result<Result<Race, Forfeit>, MeasureError> {
        let request = match (&first.0, &second.0) {
            (Ok(first), Ok(second)) => Request::Race([first.clone(), second.clone()]),
            (Err(failure), _) => return Ok(Err(Side::First.forfeits()(failure.clone()))),
            (_, Err(failure)) => return Ok(Err(Side::Second.forfeits()(failure.clone()))),
        };
        Ok(match self.ask(&request, 3, stop)? {
            Reply::Raced(race) => Ok(race),
            Reply::Forfeited(forfeit) => Err(forfeit),
            other => Err(Forfeit { side: None, failure: failure_in(other) }),
        })
    }

    /// The request may take as long as so many trials.
    fn ask(&mut self, request: &Request, trials: u32, stop: &AtomicBool) -> Result<Reply, MeasureError> {
        let mut may_retry = true;
        loop {
            let (mut client, deadline) = self.worker.take().map_or_else(|| self.start(stop), Ok)?;
            match client.ask(request, &[], deadline.saturating_mul(trials), stop) {
                // A candidate that went wrong may have damaged the process too.
                Ok(reply @ (Reply::Failed(_) | Reply::Forfeited(_))) => return Ok(reply),
                Ok(reply) => {
                    self.worker = Some((client, deadline));
                    return Ok(reply);
                }
                Err(Silence::Interrupted) => return Err(MeasureError::Interrupted),
                Err(Silence::Killed(_)) if std::mem::take(&mut may_retry) => {}
                Err(Silence::Killed(failure) | Silence::Failed(failure)) => return Ok(Reply::Failed(failure)),
            }
        }
    }

    fn start(&self, stop: &AtomicBool) -> Result<(Client, Duration), MeasureError> {
        let BenchOptions { worker, threads, timeout, cache_folder, .. } = &self.options;
        let mut client = Client::spawn(worker, *threads, &self.places, cache_folder)
            .map_err(|cause| MeasureError::NoWorker { path: worker.clone(), cause })?;
        match client.ask(&self.setup, &self.blobs, SETUP_DEADLINE, stop) {
            Ok(Reply::Ready { reference_ms }) => {
                let grown = BASE_DEADLINE + Duration::from_secs_f64(DEADLINE_REFERENCES * reference_ms / 1e3);
                Ok((client, timeout.unwrap_or(grown)))
            }
            Ok(other) => Err(MeasureError::Setup(failure_in(other).message)),
            Err(Silence::Interrupted) => Err(MeasureError::Interrupted),
            Err(Silence::Failed(failure) | Silence::Killed(failure)) => Err(MeasureError::Setup(failure.message)),
        }
    }
}

fn failure_in(reply: Reply) -> Failure {
    match reply {
        Reply::Failed(failure) => failure,
        other => FailureKind::RuntimeError.because(format!("the worker answered out of turn: {other:?}")),
    }
}
