//! The vendor's library beside the winner. Its timings are not trials, and are not stored.

use foretune_compiler::Design;
use foretune_core::{Failure, FailureKind, Outcome, Settings, stats};
use foretune_measure::Race;
use serde::Serialize;

use crate::finals::NEVER;
use crate::run::Run;
use crate::{Error, Workload};

const HEATS: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    /// The fastest of the library's algorithms that verified.
    pub algorithm: String,
    pub time_ms: f64,
    /// The winner's time, taken in turns with it.
    pub best_time_ms: f64,
    /// Above 1 where the winner is faster.
    pub speedup: f64,
}

pub(crate) fn ensure_possible(workload: &Workload) -> Result<(), Error> {
    if workload.design().map(Design::vendor_jobs).unwrap_or_default().is_empty() {
        return Err(Error::NoVendor);
    }
    Ok(workload.device.ensure_vendor_library()?)
}

pub(crate) fn compare(run: &mut Run<'_>, winner: &Settings) -> Result<Result<Comparison, Failure>, Error> {
    let (design, workshop) = (run.workload.design().ok_or(Error::NoVendor)?, run.bench.workshop());
    let (names, mut jobs): (Vec<String>, Vec<_>) = design.vendor_jobs().into_iter().unzip();
    jobs.push(design.job(&design.space().resolve(winner)?)?);
    let built = workshop.build(jobs.iter().map(|job| &job.stages), &NEVER)?;

    let (mut timed, mut failure) = (Vec::new(), FailureKind::RuntimeError.because("it has no algorithm"));
    for (name, library) in names.into_iter().zip(&built) {
        match run.bench.measure(library, None, &NEVER)? {
            Outcome::Measured(timing) => timed.push((timing.time_ms(), name, library)),
            Outcome::Failed(own) => failure = own,
        }
    }
    let Some((_, algorithm, library)) = timed.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)) else {
        return Ok(Err(failure));
    };
    let mut all = Race::default();
    for _ in 0..HEATS {
        match run.bench.race(library, &built[built.len() - 1], &NEVER)? {
            Ok(race) => all.extend(race),
            Err(forfeit) => return Ok(Err(forfeit.failure)),
        }
    }
    let (time_ms, best_time_ms) = (stats::median(&all.first_ms), stats::median(&all.second_ms));
    Ok(Ok(Comparison { algorithm, time_ms, best_time_ms, speedup: time_ms / best_time_ms }))
}
