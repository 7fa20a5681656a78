//! Taking samples.
//!
//! On a shared machine absolute times drift by tens of percent, while two kernels that take turns keep their ratio
//! within a few. So candidates take turns with the control, and finalists with the default.

use std::time::Instant;

use foretune_core::{Failure, Timer, Timing, stats};

use super::Plan;
use crate::protocol::Race;

/// A sample repeats its call for this long: enough for caches and branch predictors to settle after a change of kernel.
const SAMPLE_MS: f64 = 1.5;
const RACE_SAMPLE_MS: f64 = 2.0;
const WARM_SAMPLE_MS: f64 = 0.5;

/// Warm-up ends when two samples in a row agree this closely, or after this long.
const SETTLED: f64 = 0.03;
const LONGEST_WARM_UP_MS: f64 = 8.0;

const ROUNDS: usize = 7;
const RACE_ROUNDS: usize = 7;
/// Slow kernels stop after this long, once they have the fewest rounds that a median needs.
const LONGEST_TIMING_MS: f64 = 150.0;
const FEWEST_ROUNDS: usize = 3;
/// A clear loser is cut short after so many.
const ROUNDS_TO_LOSE: usize = 2;

/// A first call that takes this long, and so many times what a clear loser does, is not slow for being the first.
const HOPELESS_MS: f64 = 50.0;
const HOPELESS: f64 = 3.0;

/// The control counts as at most this much slower than its median beside so many of the last candidates.
const MOST_DRIFT: f64 = 1.15;
const REMEMBERED: usize = 15;

/// A call that takes longer needs no second one to warm it, and as the control it runs only once a batch.
pub(crate) const SLOW_CALL_MS: f64 = 3.0;

pub(crate) fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

pub(super) struct Control {
    plan: Box<dyn Plan>,
    /// The share of the input that it covers. Its times are scaled up to the whole.
    share: f64,
    /// Its latest time, if it is too slow to take turns with every candidate.
    batch_ms: Option<f64>,
    /// Its times beside the latest candidates.
    recent_ms: Vec<f64>,
}

impl Control {
    pub fn new(plan: Box<dyn Plan>, share: f64) -> Result<Self, Failure> {
        let call_ms = alone(&*plan)?;
        Ok(Self {
            plan,
            share,
            batch_ms: (call_ms > SLOW_CALL_MS).then_some(call_ms),
            recent_ms: vec![call_ms / share],
        })
    }

    /// A disturbance that hits only the control would make a candidate look fast, and push true winners out.
    fn believable(&self, time_ms: f64) -> f64 {
        time_ms.min(MOST_DRIFT * stats::median(&self.recent_ms))
    }

    fn remember(&mut self, time_ms: f64) {
        self.recent_ms.insert(0, time_ms);
        self.recent_ms.truncate(REMEMBERED);
    }

    pub fn sample(&self) -> Result<f64, Failure> {
        Ok(self.batch_ms.map_or_else(|| sample(&*self.plan, SAMPLE_MS), Ok)? / self.share)
    }
}

/// The timing of a candidate whose first call was so slow that no second one is needed.
pub(super) fn hopeless(plan: &dyn Plan, control: Option<&Control>, losing_ratio: Option<f64>) -> Option<Timing> {
    let (call_ms, control_ms) = (plan.last_run_ms()?, stats::median(&control?.recent_ms));
    let timing =
        || Timing { samples_ms: vec![call_ms], control_ms, cut_short: true, timer: Timer::Host, prepare_ms: None };
    (call_ms > HOPELESS_MS.max(HOPELESS * losing_ratio? * control_ms)).then(timing)
}

pub(super) fn time(
    plan: &dyn Plan,
    mut control: Option<&mut Control>,
    losing_ratio: Option<f64>,
    starts_batch: bool,
) -> Result<Timing, Failure> {
    if let Some(control) = control.as_mut().filter(|control| starts_batch && control.batch_ms.is_some()) {
        control.batch_ms = Some(alone(&*control.plan)?);
    }
    warm_up(plan)?;
    let started = Instant::now();
    let (mut samples_ms, mut controls_ms) = (Vec::new(), Vec::new());
    loop {
        samples_ms.push(sample(plan, SAMPLE_MS)?);
        controls_ms.push(control.as_deref().map_or(Ok(1.0), Control::sample)?);
        let (rounds, measured_ms) = (samples_ms.len(), stats::median(&controls_ms));
        let control_ms = control.as_deref().map_or(measured_ms, |control| control.believable(measured_ms));
        let finished = rounds == ROUNDS || (rounds >= FEWEST_ROUNDS && milliseconds(started) > LONGEST_TIMING_MS);
        // Disturbances only ever add time, so a candidate is judged by its fastest sample.
        let loses = |ratio| samples_ms.iter().all(|sample| sample / control_ms > ratio);
        let cut_short = !finished && rounds >= ROUNDS_TO_LOSE && losing_ratio.is_some_and(loses);
        if finished || cut_short {
            if let Some(control) = control {
                control.remember(measured_ms);
            }
            return Ok(Timing { samples_ms, control_ms, cut_short, timer: Timer::Host, prepare_ms: None });
        }
    }
}

pub(super) fn race(first: &dyn Plan, second: &dyn Plan) -> Result<Race, Failure> {
    warm_up(first)?;
    warm_up(second)?;
    let (mut race, started) = (Race::default(), Instant::now());
    for round in 0..RACE_ROUNDS {
        if round >= FEWEST_ROUNDS && milliseconds(started) > 2.0 * LONGEST_TIMING_MS {
            break;
        }
        race.first_ms.push(sample(first, RACE_SAMPLE_MS)?);
        race.second_ms.push(sample(second, RACE_SAMPLE_MS)?);
    }
    Ok(race)
}

fn alone(plan: &dyn Plan) -> Result<f64, Failure> {
    warm_up(plan)?;
    let samples: Result<Vec<f64>, Failure> = (0..FEWEST_ROUNDS + 2).map(|_| sample(plan, SAMPLE_MS)).collect();
    Ok(stats::median(&samples?))
}

fn warm_up(plan: &dyn Plan) -> Result<(), Failure> {
    let (started, mut before) = (Instant::now(), f64::INFINITY);
    while milliseconds(started) < LONGEST_WARM_UP_MS {
        let now = sample(plan, WARM_SAMPLE_MS)?;
        if (now / before - 1.0).abs() < SETTLED {
            break;
        }
        before = now;
    }
    Ok(())
}

/// No time is zero, even on a coarse clock.
fn sample(plan: &dyn Plan, span_ms: f64) -> Result<f64, Failure> {
    Ok(plan.sample(span_ms)?.max(1e-7))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::rc::Rc;

    use super::*;
    use crate::worker::{Buffer, Operands};

    struct Scripted(Rc<Cell<f64>>);

    impl Plan for Scripted {
        fn run_into(&self, _: &Operands, _: &mut [Buffer]) -> Result<(), Failure> {
            Ok(())
        }

        fn sample(&self, _: f64) -> Result<f64, Failure> {
            Ok(self.0.get())
        }
    }

    #[test]
    fn a_spike_in_the_control_flatters_no_candidate_and_a_lasting_drift_is_followed() {
        let (control_ms, candidate) = (Rc::new(Cell::new(1.0)), Scripted(Rc::new(Cell::new(0.5))));
        let mut control = Control::new(Box::new(Scripted(control_ms.clone())), 1.0).unwrap();
        let mut next = || time(&candidate, Some(&mut control), None, true).unwrap().control_ms;
        assert_eq!([next(), next(), next()], [1.0; 3]);
        control_ms.set(2.0);
        assert_eq!(next(), MOST_DRIFT);
        assert_eq!((0..REMEMBERED).map(|_| next()).last(), Some(2.0));
    }
}
