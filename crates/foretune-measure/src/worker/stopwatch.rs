//! Taking samples.
//!
//! On a shared machine absolute times drift by tens of percent, while two kernels that take turns keep their ratio
//! within a few. So candidates take turns with the control, and finalists with the default.

use std::time::Instant;

use foretune_core::{Failure, FailureKind, Timer, Timing, stats};

use super::monitor::Monitor;
use super::{Executor, Plan};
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
const CONTROL_ROUNDS: usize = 5;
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
/// A control that is this much slower than that median has met something that the scheduler does not see, such as another
/// guest on the same core. Up to so many such rounds are taken again, and after that the machine itself has changed.
const SUSPICIOUS: f64 = 2.0;
const MOST_SUSPICIOUS_ROUNDS: usize = 7;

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
    /// Its times beside the latest candidates. It is empty until the control has had clean samples of its own.
    recent_ms: Vec<f64>,
}

impl Control {
    pub fn new(plan: Box<dyn Plan>, share: f64) -> Self {
        Self { plan, share, batch_ms: None, recent_ms: Vec::new() }
    }

    /// One sample, which may be disturbed.
    pub fn rough_ms(&self) -> Result<f64, Failure> {
        Ok(sample(&*self.plan, WARM_SAMPLE_MS)? / self.share)
    }

    /// NaN before it has been timed.
    fn usual_ms(&self) -> f64 {
        stats::median(&self.recent_ms)
    }

    /// A disturbance that hits only the control would make a candidate look fast, and push true winners out.
    fn believable(&self, time_ms: f64) -> f64 {
        time_ms.min(MOST_DRIFT * self.usual_ms())
    }

    fn remember(&mut self, time_ms: f64) {
        self.recent_ms.insert(0, time_ms);
        self.recent_ms.truncate(REMEMBERED);
    }
}

/// Takes the samples of one request. Every sample that it returns is undisturbed.
pub(super) struct Stopwatch<'a> {
    monitor: &'a mut Monitor,
    executor: &'a dyn Executor,
    suspicious_rounds: usize,
}

impl<'a> Stopwatch<'a> {
    pub fn new(monitor: &'a mut Monitor, executor: &'a dyn Executor) -> Self {
        Self { monitor, executor, suspicious_rounds: 0 }
    }

    /// The timing of a candidate whose first call was so slow that no second one is needed.
    pub fn hopeless(&self, plan: &dyn Plan, control: Option<&Control>, losing_ratio: Option<f64>) -> Option<Timing> {
        let call_ms = plan.last_run_ms()?;
        let control_ms = control.filter(|control| !control.recent_ms.is_empty())?.usual_ms();
        (call_ms > HOPELESS_MS.max(HOPELESS * losing_ratio? * control_ms))
            .then(|| self.timing(vec![call_ms], control_ms, true))
    }

    pub fn time(
        &mut self,
        plan: &dyn Plan,
        mut control: Option<&mut Control>,
        losing_ratio: Option<f64>,
        starts_batch: bool,
    ) -> Result<Timing, Failure> {
        self.on_free_device(|stopwatch| {
            if let Some(control) = control.as_deref_mut() {
                stopwatch.calibrate(control, starts_batch)?;
            }
            stopwatch.take_turns(plan, control.as_deref_mut(), losing_ratio)
        })
    }

    fn take_turns(
        &mut self,
        plan: &dyn Plan,
        control: Option<&mut Control>,
        losing_ratio: Option<f64>,
    ) -> Result<Timing, Failure> {
        warm_up(plan)?;
        let started = Instant::now();
        let mut samples_ms = Vec::new();
        let mut controls_ms = Vec::new();
        loop {
            let sample_ms = self.clean_sample(plan, SAMPLE_MS)?;
            let beside_ms = match control.as_deref() {
                Some(control) => control.batch_ms.map_or_else(|| self.control_sample(control), Ok)?,
                None => 1.0,
            };
            if control.as_deref().is_some_and(|control| control.batch_ms.is_none() && self.suspects(control, beside_ms))
            {
                continue;
            }
            samples_ms.push(sample_ms);
            controls_ms.push(beside_ms);

            let rounds = samples_ms.len();
            let measured_ms = stats::median(&controls_ms);
            let control_ms = control.as_deref().map_or(measured_ms, |control| control.believable(measured_ms));
            let finished = rounds == ROUNDS || (rounds >= FEWEST_ROUNDS && milliseconds(started) > LONGEST_TIMING_MS);
            // Disturbances only ever add time, so a candidate is judged by its fastest sample.
            let loses = |ratio| samples_ms.iter().all(|sample| sample / control_ms > ratio);
            let cut_short = !finished && rounds >= ROUNDS_TO_LOSE && losing_ratio.is_some_and(loses);
            if finished || cut_short {
                if let Some(control) = control {
                    control.remember(measured_ms);
                }
                return Ok(self.timing(samples_ms, control_ms, cut_short));
            }
        }
    }

    /// Times two plans in turns, and the control once beside them.
    pub fn race(&mut self, [first, second]: [&dyn Plan; 2], control: Option<&Control>) -> Result<Race, Failure> {
        self.on_free_device(|stopwatch| {
            let mut race = Race::default();
            while let Some(control) = control.filter(|_| race.control_ms.is_empty()) {
                let control_ms = stopwatch.control_sample(control)?;
                race.control_ms.extend((!stopwatch.suspects(control, control_ms)).then_some(control_ms));
            }
            warm_up(first)?;
            warm_up(second)?;
            let started = Instant::now();
            for round in 0..RACE_ROUNDS {
                if round >= FEWEST_ROUNDS && milliseconds(started) > LONGEST_TIMING_MS {
                    break;
                }
                race.first_ms.push(stopwatch.clean_sample(first, RACE_SAMPLE_MS)?);
                race.second_ms.push(stopwatch.clean_sample(second, RACE_SAMPLE_MS)?);
            }
            Ok(Race { timer: stopwatch.executor.timer(), interference: stopwatch.monitor.interference(), ..race })
        })
    }

    /// Repeats a whole timing until no other process was using the device before it or after it.
    fn on_free_device<T>(
        &mut self,
        mut timing: impl FnMut(&mut Stopwatch<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let executor = self.executor;
        let is_watched = !self.monitor.accepts_all();
        let ensure_free = || match is_watched.then(|| executor.interference()).flatten() {
            Some(why) => Err(FailureKind::Disturbed.because(why)),
            None => Ok(()),
        };
        // A disturbance of single samples has used up the patience already, and so is passed on as it is.
        self.monitor.retry(|monitor| {
            ensure_free()?;
            let result = timing(&mut Stopwatch::new(monitor, executor));
            if result.is_ok() { ensure_free().map(|()| result) } else { Ok(result) }
        })?
    }

    /// Times the control alone: before the first candidate, and before each batch if it is too slow to take turns.
    fn calibrate(&mut self, control: &mut Control, starts_batch: bool) -> Result<(), Failure> {
        let is_first = control.recent_ms.is_empty();
        if !(is_first || (starts_batch && control.batch_ms.is_some())) {
            return Ok(());
        }
        warm_up(&*control.plan)?;
        let started = Instant::now();
        let mut samples_ms = Vec::new();
        while samples_ms.len() < FEWEST_ROUNDS
            || (samples_ms.len() < CONTROL_ROUNDS && milliseconds(started) < LONGEST_TIMING_MS)
        {
            samples_ms.push(self.control_sample(control)?);
        }
        let time_ms = stats::median(&samples_ms);
        if is_first {
            control.remember(time_ms);
        }
        control.batch_ms = (!is_first || time_ms * control.share > SLOW_CALL_MS).then_some(time_ms);
        Ok(())
    }

    /// Whether a round in which the control took this long is to be taken again.
    fn suspects(&mut self, control: &Control, control_ms: f64) -> bool {
        let is_suspicious = control_ms > SUSPICIOUS * control.usual_ms() && !self.monitor.accepts_all();
        self.suspicious_rounds += usize::from(is_suspicious);
        is_suspicious && self.suspicious_rounds <= MOST_SUSPICIOUS_ROUNDS
    }

    fn control_sample(&mut self, control: &Control) -> Result<f64, Failure> {
        Ok(self.clean_sample(&*control.plan, SAMPLE_MS)? / control.share)
    }

    fn clean_sample(&mut self, plan: &dyn Plan, span_ms: f64) -> Result<f64, Failure> {
        match self.executor.timer() {
            Timer::Host => self.monitor.undisturbed(|| sample(plan, span_ms)),
            // A device's own clock does not count the time that the host's threads wait.
            Timer::Device => sample(plan, span_ms),
        }
    }

    fn timing(&self, samples_ms: Vec<f64>, control_ms: f64, cut_short: bool) -> Timing {
        Timing {
            samples_ms,
            control_ms,
            cut_short,
            timer: self.executor.timer(),
            prepare_ms: None,
            interference: Some(self.monitor.interference()),
            remeasured_at_ms: None,
        }
    }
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
    use std::cell::{Cell, RefCell};
    use std::collections::VecDeque;
    use std::rc::Rc;

    use super::*;
    use crate::protocol::Runnable;
    use crate::worker::{Buffer, Operands, Packed, misplaced};

    /// It gives the queued times first, and then the usual one.
    #[derive(Clone, Default)]
    struct Scripted {
        queued_ms: Rc<RefCell<VecDeque<f64>>>,
        usual_ms: Rc<Cell<f64>>,
    }

    impl Scripted {
        fn taking(usual_ms: f64) -> Self {
            Self { usual_ms: Rc::new(Cell::new(usual_ms)), ..Self::default() }
        }
    }

    impl Plan for Scripted {
        fn run_into(&self, _: &Operands, _: &mut [Buffer]) -> Result<(), Failure> {
            Ok(())
        }

        fn sample(&self, _: f64) -> Result<f64, Failure> {
            Ok(self.queued_ms.borrow_mut().pop_front().unwrap_or(self.usual_ms.get()))
        }
    }

    /// A device with its own clock, which another process uses the first so many times that it is asked.
    struct Device(Cell<usize>);

    impl Executor for Device {
        fn plan(&self, _: &Runnable, _: &Operands, _: Packed) -> Result<Box<dyn Plan>, Failure> {
            Err(misplaced())
        }

        fn timer(&self) -> Timer {
            Timer::Device
        }

        fn interference(&self) -> Option<String> {
            (self.0.replace(self.0.get().saturating_sub(1)) > 0).then(|| "it is in use".to_owned())
        }
    }

    fn time(device: &Device, candidate: &Scripted, control: &mut Control) -> Timing {
        let mut monitor = Monitor::new(1, 0.1, Box::new(|_| {}));
        Stopwatch::new(&mut monitor, device).time(candidate, Some(control), None, true).unwrap()
    }

    #[test]
    fn a_spike_in_the_control_flatters_no_candidate_and_a_lasting_drift_is_followed() {
        let plan = Scripted::taking(1.0);
        let mut control = Control::new(Box::new(plan.clone()), 1.0);
        let mut next = || time(&Device(0.into()), &Scripted::taking(0.5), &mut control).control_ms;
        assert_eq!([next(), next(), next()], [1.0; 3]);
        plan.usual_ms.set(2.0);
        assert_eq!(next(), MOST_DRIFT);
        assert_eq!((0..REMEMBERED).map(|_| next()).last(), Some(2.0));
    }

    #[test]
    fn rounds_in_which_the_control_is_far_slower_than_its_history_are_taken_again() {
        let plan = Scripted::taking(1.0);
        let mut control = Control::new(Box::new(plan.clone()), 1.0);
        let candidate = Scripted::taking(0.5);
        time(&Device(0.into()), &candidate, &mut control);
        // The candidate's first two samples are its warm-up.
        plan.queued_ms.borrow_mut().extend([9.0; 5]);
        candidate.queued_ms.borrow_mut().extend([4.5; 2 + 5]);
        let timing = time(&Device(0.into()), &candidate, &mut control);
        assert_eq!((timing.samples_ms, timing.control_ms), (vec![0.5; ROUNDS], 1.0));
    }

    #[test]
    fn timing_waits_until_no_other_process_uses_the_device() {
        let device = Device(2.into());
        time(&device, &Scripted::taking(0.5), &mut Control::new(Box::new(Scripted::taking(1.0)), 1.0));
        assert_eq!(device.0.get(), 0);
    }
}
