//! The winner beside a vendor's library, and beside the machine's limits. These timings are not trials, and are not stored.

use foretune_compiler::baselines::{Baseline, Probe};
use foretune_core::{Failure, FailureKind, Outcome, Settings, Stages, stats};
use foretune_measure::{DeviceRunner, PairOptions, PairedSamples};
use serde::Serialize;

use crate::measure::context::MeasureContext;
use crate::measure::time_limit::NEVER_STOP;
use crate::{Error, Workload};

/// The number of paired timings of the winner and the fastest baseline.
const ROUNDS: usize = 3;
/// A winner may pass the bound by a little, through noise or a luckier place in the cache. Beyond this share, the probes
/// did not measure what limits it, and there is no bound to report.
const MAX_SHARE: f64 = 1.5;

/// The winner of a search beside the vendor's library, or on a CPU that has none, beside the plain loop.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    /// The fastest of the library's algorithms that verified.
    pub algorithm: String,
    /// That algorithm's time.
    pub time_ms: f64,
    /// The winner's time, taken in alternation with it.
    pub best_time_ms: f64,
    /// The library's time over the winner's: above 1 where the winner is faster.
    pub speedup: f64,
}

/// The least time that the processor's measured bandwidth and arithmetic allow.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Bound {
    /// The time to read as many bytes as the winner's format, the operands and the output hold, from the cache that fits them.
    pub memory_ms: f64,
    /// The time of the multiply-adds alone, in the widest vectors.
    pub arithmetic_ms: f64,
    /// The winner's time, taken in alternation with the probe of the longer bound.
    pub best_time_ms: f64,
    /// The longer bound over the winner's time: 1 where the winner reaches it.
    pub share: f64,
}

/// The implementations that the workload's winner will be compared with. It fails if there are none.
pub(super) fn baselines(workload: &Workload) -> Result<Vec<Baseline>, Error> {
    let baselines = workload.kernel.baselines(&workload.device);
    workload.device.ensure_vendor_library(&baselines.first().ok_or(Error::NoVendor)?.stages.body)?;
    Ok(baselines)
}

/// Finds the fastest of the baselines, and times it in alternation with the winner.
pub(super) fn compare(
    context: &MeasureContext<'_>,
    baselines: &[Baseline],
    winner: &Settings,
) -> Result<Result<Comparison, Failure>, Error> {
    let runner = &*context.runner;
    let winner = context.workload.stages(&context.workload.space().resolve(winner)?)?;
    let baseline = match fastest_baseline(runner, baselines)? {
        Ok(baseline) => baseline,
        Err(failure) => return Ok(Err(failure)),
    };
    restart_if_needed(runner, baseline);
    let options = PairOptions { verifies: [true; 2], times_control: false };
    let mut samples = PairedSamples::default();
    for _ in 0..ROUNDS {
        match runner.time_pair([&baseline.stages, &winner], options, &NEVER_STOP)? {
            Ok(round) => samples.extend(round),
            Err(failed) => return Ok(Err(failed.failure)),
        }
    }
    let time_ms = stats::median(&samples.first_ms);
    let best_time_ms = stats::median(&samples.second_ms);
    Ok(Ok(Comparison { algorithm: baseline.name.clone(), time_ms, best_time_ms, speedup: time_ms / best_time_ms }))
}

/// The fastest baseline that verifies, or else the last failure.
fn fastest_baseline<'a>(
    runner: &dyn DeviceRunner,
    baselines: &'a [Baseline],
) -> Result<Result<&'a Baseline, Failure>, Error> {
    runner.precompile(baselines.iter().map(|baseline| &baseline.stages).collect(), &NEVER_STOP)?;
    let mut timed = Vec::new();
    let mut last_failure = FailureKind::RuntimeError.because("it has no algorithm");
    for baseline in baselines {
        restart_if_needed(runner, baseline);
        match runner.measure(&baseline.stages, &NEVER_STOP)? {
            Outcome::Measured(timing) => timed.push((baseline, timing.time_ms())),
            // The algorithm that could not be timed may be the fastest.
            Outcome::Failed(failure) if failure.is_disturbance() => return Ok(Err(failure)),
            Outcome::Failed(failure) => last_failure = failure,
        }
    }
    let fastest = timed.into_iter().min_by(|(_, a), (_, b)| a.total_cmp(b));
    Ok(fastest.map(|(baseline, _)| baseline).ok_or(last_failure))
}

fn restart_if_needed(runner: &dyn DeviceRunner, baseline: &Baseline) {
    if baseline.needs_new_worker {
        runner.restart_workers();
    }
}

/// The time of a probe's fastest variant, and the winner's time beside it.
#[derive(Clone, Copy)]
struct ProbeTimes {
    probe_ms: f64,
    winner_ms: f64,
}

/// Measures the bound on the kernel's time. There is none unless the kernel has probes, and they run undisturbed.
pub(super) fn bound(context: &MeasureContext<'_>, winner: &Settings) -> Result<Option<Bound>, Error> {
    let workload = context.workload;
    let winner = workload.space().resolve(winner)?;
    let Some([memory_probe, arithmetic_probe]) = workload.kernel.bound_probes(&winner, &workload.device) else {
        return Ok(None);
    };
    let winner = workload.stages(&winner)?;
    let Some(memory) = time_probe(&*context.runner, &memory_probe, &winner)? else { return Ok(None) };
    let Some(arithmetic) = time_probe(&*context.runner, &arithmetic_probe, &winner)? else { return Ok(None) };
    let limiting = if memory.probe_ms > arithmetic.probe_ms { memory } else { arithmetic };
    let share = limiting.probe_ms / limiting.winner_ms;
    Ok((share <= MAX_SHARE || context.environment.accepts_every_sample()).then_some(Bound {
        memory_ms: memory.probe_ms,
        arithmetic_ms: arithmetic.probe_ms,
        best_time_ms: limiting.winner_ms,
        share,
    }))
}

/// Times each variant of a probe in alternation with the winner. Returns `None` if one of them fails.
fn time_probe(runner: &dyn DeviceRunner, probe: &Probe, winner: &Stages) -> Result<Option<ProbeTimes>, Error> {
    runner.precompile(probe.variants.iter().collect(), &NEVER_STOP)?;
    let mut fastest = ProbeTimes { probe_ms: f64::INFINITY, winner_ms: f64::INFINITY };
    for variant in &probe.variants {
        let Ok(samples) = runner.time_pair([variant, winner], PairOptions::default(), &NEVER_STOP)? else {
            return Ok(None);
        };
        let probe_ms = probe.scale * stats::median(&samples.first_ms);
        if probe_ms < fastest.probe_ms {
            fastest = ProbeTimes { probe_ms, winner_ms: stats::median(&samples.second_ms) };
        }
    }
    Ok(Some(fastest))
}
