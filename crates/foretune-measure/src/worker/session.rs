//! One problem on one device, and the steps that every candidate goes through.

use std::collections::{BTreeMap, HashSet};
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use foretune_core::{Check, Failure, FailureKind, Timing, digest};

use super::fault_handler;
use super::harness::Harness;
use super::monitor::Monitor;
use super::stopwatch::{Control, Stopwatch};
use super::verification::{GeneratedVerifier, HandWrittenVerifier, Verifier};
use crate::device::Address;
use crate::protocol::{ComparisonFailure, CompiledJob, PairOptions, PairedSamples, Reply, Setup, Side, Symbol};
use crate::runtime::failure::wrong_device;
use crate::runtime::{Executable, FINITE_POISON, HostRuntime, Operands, POISON, Packed, Runtime, elapsed_ms};
use crate::runtime::{cuda, webgpu};

/// A `prepare` stage runs up to this many times and its fastest time counts, since the first run also wakes threads and
/// loads code.
const MAX_PREPARE_RUNS: usize = 3;
/// A `prepare` stage is not repeated once its runs have taken this long in total.
const PREPARE_BUDGET_MS: f64 = 4.0;

/// The state that a worker keeps between requests.
pub(super) struct Session {
    /// The total time of the reference's runs during setup.
    pub reference_ms: f64,
    // `control` and `verifier` precede `harness`, so that their executables are dropped before the operands that they
    // point to.
    control: Option<Control>,
    verifier: Box<dyn Verifier>,
    /// The fraction of the input that the control covers.
    control_fraction: f64,
    harness: Harness,
    monitor: Monitor,
    is_on_host: bool,
    /// The hashes of the candidates whose long sums have been verified. Re-measurement sends the same candidate many
    /// times.
    long_sums_verified: HashSet<String>,
}

impl Session {
    /// Opens the device, allocates the operands and runs the reference. The error is the reply that the parent should
    /// get.
    pub fn open(
        setup: Setup,
        blobs: Vec<Vec<u8>>,
        reply_pipe: RawFd,
        report_delay: Box<dyn FnMut(Duration)>,
    ) -> Result<Self, Reply> {
        let Setup { problem, address, reference, evicted_bytes, evictor, cores, max_interference, may_probe } = setup;
        let (operands, outputs) = Operands::new(&problem, blobs).map_err(Reply::Failed)?;
        let is_on_host = address == Address::Host;
        let runtime = open_runtime(address, &operands, evictor, evicted_bytes).map_err(Reply::Failed)?;
        let mut harness = Harness::new(runtime, operands, outputs);

        let started = Instant::now();
        let verifier: Box<dyn Verifier> = match &problem.check {
            Check::Generated { tolerance, exact, .. } => {
                let reference = reference.ok_or_else(wrong_device).map_err(Reply::Failed)?;
                let verifier =
                    GeneratedVerifier::new(&mut harness, &problem.operands, &reference, *tolerance, exact.as_deref())
                        .map_err(Reply::Failed)?;
                verifier.ensure_informative().map_err(Reply::Unverifiable)?;
                harness.operands.release_keys(&problem);
                Box::new(verifier)
            }
            Check::HandWritten { reference: kind, outputs, random_inputs } => {
                let named_outputs = harness.operands.outputs.iter().map(|output| &output.name).zip(&harness.outputs);
                fault_handler::install(harness.operands.input_buffers().chain(named_outputs), reply_pipe);
                let verifier = HandWrittenVerifier::new(
                    &mut harness,
                    &problem,
                    kind,
                    outputs,
                    random_inputs,
                    reference.as_ref(),
                    may_probe,
                )
                .map_err(Reply::UnusableReference)?;
                verifier.ensure_no_op_fails(&harness).map_err(Reply::Unverifiable)?;
                fault_handler::mark_reference_finished();
                Box::new(verifier)
            }
        };
        Ok(Self {
            reference_ms: elapsed_ms(started),
            control: None,
            verifier,
            control_fraction: problem.control.share,
            harness,
            monitor: Monitor::new(cores, max_interference, report_delay),
            is_on_host,
            long_sums_verified: HashSet::new(),
        })
    }

    pub fn start_request(&mut self) {
        self.monitor.start_request();
    }

    /// Runs the reference on the modified inputs that verification will use, and returns the milliseconds that this
    /// took.
    pub fn probe_reference(&mut self) -> Result<f64, Failure> {
        let started = Instant::now();
        self.verifier.probe_reference(&mut self.harness).map(|()| elapsed_ms(started))
    }

    /// Makes this candidate the control. It returns a rough time per call, which is accurate enough to set deadlines.
    pub fn set_control(&mut self, control: &CompiledJob) -> Result<f64, Failure> {
        let executable = self.load_untimed(control)?;
        if self.harness.operands.is_handwritten {
            self.verifier.verify(&mut self.harness, &*executable, POISON)?;
        }
        self.control.insert(Control::new(executable, self.control_fraction)).estimate_ms()
    }

    /// Verifies a candidate on both poisons, and checks its long sums. It takes no samples.
    pub fn verify(&mut self, candidate: &CompiledJob) -> Result<(), Failure> {
        let executable = self.load_untimed(candidate)?;
        self.verifier.verify(&mut self.harness, &*executable, POISON)?;
        self.verify_fully(&*executable, candidate, FINITE_POISON)
    }

    /// Verifies and times a candidate. Sampling stops early once its ratio to the control is clearly above
    /// `losing_ratio`.
    ///
    /// On a GPU the result has no `prepare_ms`, because packing is timed by a separate request.
    pub fn measure(
        &mut self,
        candidate: &CompiledJob,
        losing_ratio: Option<f64>,
        starts_batch: bool,
    ) -> Result<Timing, Failure> {
        let (packed, prepare_ms) = match self.is_on_host.then(|| self.pack_timed(candidate)).transpose() {
            Ok(Some(timed)) => timed,
            Ok(None) => (self.pack_untimed(candidate)?, None),
            // A wrong result or a refusal can be detected even on a machine that is too busy for any timing.
            Err(failure) if failure.is_disturbance() => return self.verify(candidate).and(Err(failure)),
            Err(failure) => return Err(failure),
        };
        let executable = self.harness.load(&candidate.body, packed)?;
        let (verdict, disturbance) =
            self.monitor.watch(|| self.verifier.verify(&mut self.harness, &*executable, POISON));
        verdict?;

        let mut stopwatch = Stopwatch::new(&mut self.monitor, &*self.harness.runtime);
        let first_call_timing = match disturbance {
            Some(_) => None,
            None => stopwatch.prune_after_first_call(&*executable, self.control.as_ref(), losing_ratio),
        };
        let timing = match first_call_timing {
            Some(timing) => {
                self.verify_long_sums(&*executable, candidate)?;
                timing
            }
            None => {
                let timing = stopwatch.time(&*executable, self.control.as_mut(), losing_ratio, starts_batch)?;
                // A candidate that keeps state, or has a data race, may be right only on its first call.
                self.verify_fully(&*executable, candidate, FINITE_POISON)?;
                timing
            }
        };
        Ok(Timing { prepare_ms, ..timing })
    }

    /// Times two candidates with interleaved samples, and then verifies those that `options` selects.
    pub fn compare(
        &mut self,
        [first, second]: &[CompiledJob; 2],
        options: PairOptions,
    ) -> Result<PairedSamples, ComparisonFailure> {
        let mut load = |candidate: &CompiledJob| {
            let (packed, prepare_ms) = self.pack_timed(candidate)?;
            Ok((self.harness.load(&candidate.body, packed)?, prepare_ms))
        };
        // The first is usually the default, whose packer needs the least memory beside what it returns.
        let (second_executable, second_prepare_ms) = load(second).map_err(Side::Second.blame())?;
        let (first_executable, first_prepare_ms) = load(first).map_err(Side::First.blame())?;
        let control = self.control.as_ref().filter(|_| options.times_control);
        let times = Stopwatch::new(&mut self.monitor, &*self.harness.runtime)
            .time_pair([&*first_executable, &*second_executable], control)
            .map_err(|failure| ComparisonFailure { side: None, failure })?;
        if options.verifies[0] {
            self.verify_fully(&*first_executable, first, POISON).map_err(Side::First.blame())?;
        }
        if options.verifies[1] {
            self.verify_fully(&*second_executable, second, POISON).map_err(Side::Second.blame())?;
        }
        Ok(PairedSamples { prepares_ms: [first_prepare_ms, second_prepare_ms].map(Vec::from_iter), ..times })
    }

    /// Runs a `prepare` stage that computes statistics of the sparse operand, and returns them by name.
    pub fn tensor_statistics(&self, symbol: &Symbol) -> Result<BTreeMap<String, i64>, Failure> {
        let (packed, _) = Packed::prepare(symbol, &[], &self.harness.operands.bindings)?;
        Ok(packed.scalars().collect())
    }

    /// Runs the candidate's `prepare` stage, if it has one, and returns its results with its fastest time in
    /// milliseconds.
    pub fn pack_timed(&mut self, candidate: &CompiledJob) -> Result<(Packed, Option<f64>), Failure> {
        let Some((symbol, options)) = &candidate.prepare else { return Ok((Packed::default(), None)) };
        let bindings = &self.harness.operands.bindings;
        let mut times_ms = Vec::new();
        loop {
            let (packed, prepare_ms) = self.monitor.undisturbed(|| Packed::prepare(symbol, options, bindings))?;
            times_ms.push(prepare_ms);
            if times_ms.len() == MAX_PREPARE_RUNS || times_ms.iter().sum::<f64>() >= PREPARE_BUDGET_MS {
                return Ok((packed, times_ms.into_iter().reduce(f64::min)));
            }
        }
    }

    /// Runs the candidate's `prepare` stage, and retries it during a transient lack of memory.
    fn pack_untimed(&mut self, candidate: &CompiledJob) -> Result<Packed, Failure> {
        self.monitor.retry(|_| self.harness.pack(candidate))
    }

    fn load_untimed(&mut self, candidate: &CompiledJob) -> Result<Box<dyn Executable>, Failure> {
        let packed = self.pack_untimed(candidate)?;
        self.harness.load(&candidate.body, packed)
    }

    /// Checks one run's results, and then the long sums.
    fn verify_fully(
        &mut self,
        executable: &dyn Executable,
        candidate: &CompiledJob,
        poison: u8,
    ) -> Result<(), Failure> {
        self.verifier.verify(&mut self.harness, executable, poison)?;
        self.verify_long_sums(executable, candidate)
    }

    /// Checks the candidate's long sums, unless an earlier request has.
    fn verify_long_sums(&mut self, executable: &dyn Executable, candidate: &CompiledJob) -> Result<(), Failure> {
        let key = digest([format!("{candidate:?}")]);
        if !self.long_sums_verified.contains(&key) {
            self.verifier.verify_long_sums(&mut self.harness, executable, candidate)?;
            self.long_sums_verified.insert(key);
        }
        Ok(())
    }
}

/// Opens the runtime of a device. With `evicted_bytes` it times on cold caches, for which the host needs the `evictor`.
fn open_runtime(
    address: Address,
    operands: &Operands,
    evictor: Option<Symbol>,
    evicted_bytes: Option<usize>,
) -> Result<Box<dyn Runtime>, Failure> {
    Ok(match address {
        Address::Host => Box::new(HostRuntime::new(evictor.zip(evicted_bytes))?),
        Address::Cuda(ordinal) => Box::new(cuda::CudaRuntime::new(ordinal, operands, evicted_bytes)?),
        Address::Wgpu(adapter) => Box::new(webgpu::WgpuRuntime::new(&adapter, operands, evicted_bytes)?),
        Address::Generic => return Err(FailureKind::RuntimeError.because("the device is only a description")),
    })
}
