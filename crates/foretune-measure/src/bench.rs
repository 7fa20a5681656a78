//! Measuring the candidates of one problem, on a worker that is replaced whenever one of them takes it down.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use foretune_core::{CFunction, CacheMode, Failure, FailureKind, Hardware, Outcome, Problem};

use crate::client::{Client, Silence};
use crate::device::Address;
use crate::protocol::{Forfeit, Race, Reply, Request, Setup, Side};
use crate::{Built, Device, MeasureError, Toolchain, Workshop};

/// A trial may take this long, plus so many times the reference's single run.
const BASE_DEADLINE: Duration = Duration::from_secs(10);
const DEADLINE_REFERENCES: f64 = 100.0;
/// Setting up runs no candidate, so this only guards against a wedged process.
const SETUP_DEADLINE: Duration = Duration::from_secs(3600);

/// For a GPU that does not tell the size of its cache: as large as the largest ones.
const ASSUMED_GPU_CACHE: usize = 64 << 20;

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
    /// Zero for a GPU.
    pub threads: usize,
    pub cache: CacheMode,
    /// The longest that one trial may take. By default it grows with the input.
    pub timeout: Option<Duration>,
}

pub struct Bench<'a> {
    options: BenchOptions,
    places: Vec<usize>,
    workshop: Arc<Workshop>,
    setup: Setup,
    blobs: Vec<&'a [u8]>,
    /// With the deadline for its trials.
    worker: Option<(Client, Duration)>,
    starts_batch: bool,
}

impl<'a> Bench<'a> {
    /// `blobs` are the bytes of the problem's blob operands, in their order.
    pub fn open(
        device: &Device,
        toolchain: &Toolchain,
        options: BenchOptions,
        problem: &Problem,
        blobs: Vec<&'a [u8]>,
        stop: &AtomicBool,
    ) -> Result<Self, MeasureError> {
        let workshop = Workshop::new(device, toolchain, &options)?;
        let is_cold = options.cache == CacheMode::Cold;
        let (prelude, entry) = ("#include <stdint.h>\n".into(), "ft_evict".to_owned());
        let evictor = CFunction { prelude, source: EVICTOR.to_owned(), entry, arguments: Vec::new() };
        let mut functions = vec![&problem.check.reference];
        functions.extend((is_cold && device.address == Address::Host).then_some(&evictor));
        let symbols = workshop.functions(&functions, stop)?.into_iter().collect::<Result<Vec<_>, _>>();
        let symbols = symbols.map_err(|failure| toolchain.broken(failure.message))?;
        let control = workshop.build([&problem.control.stages], stop)?.remove(0).0;

        let cache_bytes = match device.info.hardware {
            Hardware::Cpu(caches) => caches.l3_bytes + options.threads * caches.l2_bytes,
            Hardware::Gpu(gpu) => gpu.l2_bytes.unwrap_or(ASSUMED_GPU_CACHE),
        };
        let setup = Setup {
            problem: problem.clone(),
            address: device.address.clone(),
            reference: symbols[0].clone(),
            control: control.map_err(|failure| MeasureError::Setup(failure.to_string()))?,
            evicted_bytes: is_cold.then_some(2 * cache_bytes),
            evictor: symbols.get(1).cloned(),
        };
        let (places, workshop) = (device.host.places(options.threads), workshop.into());
        Ok(Self { places, options, workshop, setup, blobs, worker: None, starts_batch: true })
    }

    pub fn workshop(&self) -> Arc<Workshop> {
        self.workshop.clone()
    }

    /// Whether the workshop may run while candidates are timed. It would disturb those that run on the host's cores.
    pub fn may_compile_while_timing(&self) -> bool {
        matches!(self.setup.address, Address::Cuda(_))
    }

    /// A control that is too slow to run beside every candidate is timed again before the next.
    pub fn start_batch(&mut self) {
        self.starts_batch = true;
    }

    /// Verifies and times a candidate. One whose ratio to the control is clearly above `losing_ratio` is cut short.
    pub fn measure(
        &mut self,
        built: &Built,
        losing_ratio: Option<f64>,
        stop: &AtomicBool,
    ) -> Result<Outcome, MeasureError> {
        let candidate = match &built.0 {
            Ok(candidate) => candidate.clone().into(),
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
            (Ok(first), Ok(second)) => Request::Race([first.clone(), second.clone()].into()),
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
                // A candidate that went wrong may have damaged the process too, and a GPU's fault spoils its context.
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
