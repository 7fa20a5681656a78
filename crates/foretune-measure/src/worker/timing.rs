//! Taking samples.
//!
//! On a shared machine absolute times drift by tens of percent, while two kernels that take turns keep their ratio
//! within a few. So candidates take turns with the control, and finalists with the default.

use std::time::Instant;

use foretune_core::{Failure, Timing, stats};

use super::loader::{Bindings, Call, Lifetime};
use crate::protocol::{Race, Symbol};

/// A sample repeats its call for this long: enough for caches and branch predictors to settle after a change of kernel.
const SAMPLE_MS: f64 = 1.5;
const RACE_SAMPLE_MS: f64 = 2.0;
const WARM_SAMPLE_MS: f64 = 0.5;
/// The clock is read no more often than this, so that it adds nothing to a short kernel.
const CLOCK_INTERVAL_MS: f64 = 0.02;

/// Warm-up ends when two samples in a row agree this closely, or after this long.
const SETTLED: f64 = 0.03;
const LONGEST_WARM_UP_MS: f64 = 8.0;

const ROUNDS: usize = 7;
const RACE_ROUNDS: usize = 7;
/// Slow kernels stop after this long, once they have the fewest rounds that a median needs.
const LONGEST_TIMING_MS: f64 = 150.0;
const FEWEST_ROUNDS: usize = 3;
const ROUNDS_TO_LOSE: usize = 2;

/// A call that takes longer needs no second one to warm it, and as the control it runs only once a batch.
const SLOW_CALL_MS: f64 = 3.0;

pub(super) fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

pub(super) struct Control {
    call: Call,
    /// The share of the input that it covers. Its times are scaled up to the whole.
    share: f64,
    /// Its latest time, if it is too slow to take turns with every candidate.
    batch_ms: Option<f64>,
}

impl Control {
    pub fn new(call: Call, share: f64, stopwatch: &Stopwatch) -> Result<Self, Failure> {
        let call_ms = stopwatch.alone(&call)?;
        Ok(Self { call, share, batch_ms: (call_ms > SLOW_CALL_MS).then_some(call_ms) })
    }
}

pub(super) struct Stopwatch {
    evictor: Option<Evictor>,
}

struct Evictor {
    call: Call,
    _buffer: Vec<u8>,
    _bytes: Box<i64>,
}

impl Stopwatch {
    /// With an evictor, each sample is a single call on cold caches.
    pub fn new(evictor: Option<(Symbol, usize)>) -> Result<Self, Failure> {
        let evictor = evictor.map(|(symbol, bytes)| {
            let (mut buffer, mut bytes) = (vec![0u8; bytes], Box::new(bytes as i64));
            let arguments = [buffer.as_mut_ptr().cast(), (&raw mut *bytes).cast()];
            let call = Call::new(&symbol, &Bindings::new(), &arguments, Lifetime::Resident)?;
            Ok(Evictor { call, _buffer: buffer, _bytes: bytes })
        });
        Ok(Self { evictor: evictor.transpose()? })
    }

    pub fn time(
        &self,
        call: &Call,
        control: &mut Control,
        losing_ratio: Option<f64>,
        starts_batch: bool,
    ) -> Result<Timing, Failure> {
        if starts_batch && control.batch_ms.is_some() {
            control.batch_ms = Some(self.alone(&control.call)?);
        }
        self.warm_up(call)?;
        let started = Instant::now();
        let (mut samples_ms, mut controls_ms) = (Vec::new(), Vec::new());
        loop {
            samples_ms.push(self.sample(call, SAMPLE_MS)?);
            controls_ms.push(control.batch_ms.map_or_else(|| self.sample(&control.call, SAMPLE_MS), Ok)?);
            let (rounds, control_ms) = (samples_ms.len(), stats::median(&controls_ms) / control.share);
            let finished = rounds == ROUNDS || (rounds >= FEWEST_ROUNDS && milliseconds(started) > LONGEST_TIMING_MS);
            // Disturbances only ever add time, so a candidate is judged by its fastest sample.
            let loses = |ratio| samples_ms.iter().all(|sample| sample / control_ms > ratio);
            let cut_short = !finished && rounds >= ROUNDS_TO_LOSE && losing_ratio.is_some_and(loses);
            if finished || cut_short {
                return Ok(Timing { samples_ms, control_ms, cut_short });
            }
        }
    }

    pub fn race(&self, first: &Call, second: &Call) -> Result<Race, Failure> {
        self.warm_up(first)?;
        self.warm_up(second)?;
        let (mut race, started) = (Race::default(), Instant::now());
        for round in 0..RACE_ROUNDS {
            if round >= FEWEST_ROUNDS && milliseconds(started) > 2.0 * LONGEST_TIMING_MS {
                break;
            }
            race.first_ms.push(self.sample(first, RACE_SAMPLE_MS)?);
            race.second_ms.push(self.sample(second, RACE_SAMPLE_MS)?);
        }
        Ok(race)
    }

    fn alone(&self, call: &Call) -> Result<f64, Failure> {
        self.warm_up(call)?;
        let samples: Result<Vec<f64>, Failure> = (0..FEWEST_ROUNDS + 2).map(|_| self.sample(call, SAMPLE_MS)).collect();
        Ok(stats::median(&samples?))
    }

    fn warm_up(&self, call: &Call) -> Result<(), Failure> {
        let (started, mut before) = (Instant::now(), f64::INFINITY);
        while milliseconds(started) < LONGEST_WARM_UP_MS {
            let now = self.sample(call, WARM_SAMPLE_MS)?;
            if (now / before - 1.0).abs() < SETTLED {
                break;
            }
            before = now;
        }
        Ok(())
    }

    /// The time per call.
    fn sample(&self, call: &Call, span_ms: f64) -> Result<f64, Failure> {
        self.evictor.as_ref().map(|evictor| evictor.call.run()).transpose()?;
        let started = Instant::now();
        call.run()?;
        // No time is zero, even on a coarse clock.
        let first_ms = milliseconds(started).max(1e-6);
        if self.evictor.is_some() || first_ms > SLOW_CALL_MS {
            return Ok(first_ms);
        }
        let burst = (CLOCK_INTERVAL_MS / first_ms).ceil() as u64;
        let (started, mut calls) = (Instant::now(), 0);
        loop {
            (0..burst).try_for_each(|_| call.run())?;
            calls += burst;
            let elapsed = milliseconds(started);
            if elapsed + first_ms >= span_ms && elapsed > 0.0 {
                return Ok(elapsed / calls as f64);
            }
        }
    }
}
