//! Telling a clean sample from one that other processes disturbed, and taking the latter again.

use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use foretune_core::{Failure, FailureKind};

use crate::scheduler::{Activity, Snapshot, Threads};

/// Waking a thread takes up to this long on an idle machine. A process that takes a core keeps it for longer.
const WAKE_UP: Duration = Duration::from_micros(150);
/// A request gives up after it has wasted this much time, unless a sample has had fewer than so many attempts.
const PATIENCE: Duration = Duration::from_secs(3);
const FEWEST_ATTEMPTS: u32 = 3;
/// Pauses between attempts are random, so that two tuners on one machine come to take turns.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// Threads that have ended are not listed. With more CPU time than this share of a sample, some have come and gone.
const UNLISTED_SHARE: f64 = 0.1;
/// Any process that is waiting for a core takes it when it is offered for this long.
const OFFER: Duration = Duration::from_millis(3);

/// Linux counts CPU time in nanoseconds, but some sandboxes count it in ticks of milliseconds.
static CPU_CLOCK_STEP: LazyLock<Duration> = LazyLock::new(|| {
    let started = Instant::now();
    let first = cpu_time(libc::CLOCK_THREAD_CPUTIME_ID);
    loop {
        let step = cpu_time(libc::CLOCK_THREAD_CPUTIME_ID).saturating_sub(first);
        if !step.is_zero() || started.elapsed() > LONGEST_CLOCK_STEP {
            return if step.is_zero() { PATIENCE } else { step };
        }
    }
});
const LONGEST_CLOCK_STEP: Duration = Duration::from_millis(100);

/// Watches the worker's threads while a request is served.
pub(super) struct Monitor {
    threads: Threads,
    /// The cores that the worker's threads may run on.
    cores: usize,
    /// The share of a sample that may be lost to other processes. From 1 up, every sample is accepted.
    most_interference: f64,
    /// Tells the parent of time that must not count towards the candidate's deadline.
    report_delay: Box<dyn FnMut(Duration)>,
    /// These two are of the current request.
    wasted: Duration,
    largest_accepted: f64,
}

/// The counters of this process at one moment.
struct Reading {
    at: Instant,
    threads: Snapshot,
    process_cpu: Duration,
    thread_cpu: Duration,
    /// The times that the calling thread went to sleep.
    voluntary_switches: i64,
    /// The times that any thread was preempted.
    involuntary_switches: i64,
    major_faults: i64,
}

/// What happened to the process during one sample.
#[derive(Clone, Copy, Debug, Default)]
struct Interval {
    wall: Duration,
    /// Absent where the scheduler keeps no times for each thread.
    activity: Option<Activity>,
    process_cpu: Duration,
    /// The CPU time of the calling thread, if it never went to sleep and so should have run throughout.
    sleepless_cpu: Option<Duration>,
    was_preempted: bool,
    was_paged_in: bool,
}

impl Interval {
    /// Whether the kernel ran more threads than it has cores, or threads that have ended. Their waits then say nothing.
    fn is_crowded(&self, cores: usize) -> bool {
        self.activity.is_some_and(|activity| {
            let unlisted = self.process_cpu.saturating_sub(activity.running);
            activity.threads > cores || unlisted > self.wall.mul_f64(UNLISTED_SHARE)
        })
    }

    /// How much of the sample went to other processes, or to the hypervisor.
    fn lost(&self, cores: usize) -> Duration {
        let off_core = self.sleepless_cpu.map_or(Duration::ZERO, |cpu| self.wall.saturating_sub(cpu));
        let Some(activity) = self.activity else {
            return if self.was_preempted { self.wall } else { off_core };
        };
        let lost = activity.longest_wait.max(off_core);
        // Of a kernel that waits for itself, only time in which none of its threads ran is surely lost.
        if self.is_crowded(cores) { lost.min(self.wall.saturating_sub(self.process_cpu)) } else { lost }
    }

    fn interference(&self, cores: usize) -> f64 {
        match self.lost(cores) {
            _ if self.was_paged_in => 1.0,
            lost if lost <= WAKE_UP => 0.0,
            lost => lost.div_duration_f64(self.wall).min(1.0),
        }
    }
}

impl Monitor {
    pub fn new(cores: usize, most_interference: f64, report_delay: Box<dyn FnMut(Duration)>) -> Self {
        let threads = Threads::of_this_process();
        Self { threads, cores, most_interference, report_delay, wasted: Duration::ZERO, largest_accepted: 0.0 }
    }

    pub fn start_request(&mut self) {
        self.wasted = Duration::ZERO;
        self.largest_accepted = 0.0;
    }

    /// Whether the user wants every sample, however disturbed.
    pub fn accepts_all(&self) -> bool {
        self.most_interference >= 1.0
    }

    /// The largest share that any accepted sample of this request lost.
    pub fn interference(&self) -> f64 {
        self.largest_accepted
    }

    /// Runs `work` once, and says whether other processes kept its threads from their cores.
    pub fn watch<T>(&mut self, work: impl FnOnce() -> T) -> (T, Result<(), Failure>) {
        let (result, interval) = self.observe(work);
        let mut share = interval.interference(self.cores);
        if interval.is_crowded(self.cores) && interval.was_preempted && !self.accepts_all() {
            // Its own threads may have preempted each other. Whether others want the core shows once it is offered to them.
            share = share.max(self.observe(offer_core).1.interference(self.cores));
        }
        if share <= self.most_interference {
            self.largest_accepted = self.largest_accepted.max(share);
            return (result, Ok(()));
        }
        let why = if interval.was_paged_in {
            "memory is short, so that pages had to be read back from the disk".to_owned()
        } else {
            format!("other processes are using the cores, and took {:.0}% of the last sample", 100.0 * share)
        };
        (result, Err(FailureKind::Disturbed.because(why)))
    }

    fn observe<T>(&mut self, work: impl FnOnce() -> T) -> (T, Interval) {
        let before = Reading::opening(&mut self.threads);
        let result = work();
        (result, Reading::closing(&mut self.threads).since(&before))
    }

    /// Repeats `work` on the host's cores until one run of it is undisturbed.
    pub fn undisturbed<T>(&mut self, mut work: impl FnMut() -> Result<T, Failure>) -> Result<T, Failure> {
        self.retry(|monitor| {
            let (result, verdict) = monitor.watch(&mut work);
            result.and_then(|result| verdict.map(|()| result))
        })
    }

    /// Repeats `attempt` while it ends in a disturbance, and returns the last disturbance once patience runs out.
    pub fn retry<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T, Failure>) -> Result<T, Failure> {
        let mut attempts = 0u32;
        loop {
            let started = Instant::now();
            let wasted_before = self.wasted;
            let disturbance = match attempt(self) {
                Err(failure) if failure.is_disturbance() => failure,
                result => return result,
            };
            attempts += 1;
            // Threads fall asleep during a pause, so only every other attempt follows one.
            if attempts.is_multiple_of(2) {
                thread::sleep(LONGEST_PAUSE.mul_f64(rand::random()));
            }
            // An attempt may have counted some of its time already, in retries of its own.
            let delay = started.elapsed().saturating_sub(self.wasted - wasted_before);
            self.wasted += delay;
            (self.report_delay)(delay);
            if attempts >= FEWEST_ATTEMPTS && self.wasted > PATIENCE {
                return Err(disturbance);
            }
        }
    }
}

impl Reading {
    /// The slow part of a reading lies outside the interval, at either end.
    fn opening(threads: &mut Threads) -> Self {
        let snapshot = threads.snapshot();
        Self::with(|| snapshot)
    }

    fn closing(threads: &mut Threads) -> Self {
        Self::with(|| threads.snapshot())
    }

    fn with(snapshot: impl FnOnce() -> Snapshot) -> Self {
        let process = usage(libc::RUSAGE_SELF);
        Self {
            at: Instant::now(),
            thread_cpu: cpu_time(libc::CLOCK_THREAD_CPUTIME_ID),
            process_cpu: cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID),
            voluntary_switches: usage(libc::RUSAGE_THREAD).ru_nvcsw,
            involuntary_switches: process.ru_nivcsw,
            major_faults: process.ru_majflt,
            threads: snapshot(),
        }
    }

    fn since(&self, earlier: &Self) -> Interval {
        let has_slept = self.voluntary_switches > earlier.voluntary_switches;
        Interval {
            wall: self.at - earlier.at,
            activity: self.threads.is_available().then(|| self.threads.since(&earlier.threads)),
            process_cpu: self.process_cpu.saturating_sub(earlier.process_cpu),
            sleepless_cpu: (!has_slept).then(|| self.thread_cpu.saturating_sub(earlier.thread_cpu) + *CPU_CLOCK_STEP),
            was_preempted: self.involuntary_switches > earlier.involuntary_switches,
            was_paged_in: self.major_faults > earlier.major_faults,
        }
    }
}

fn offer_core() {
    let started = Instant::now();
    while started.elapsed() < OFFER {
        thread::yield_now();
    }
}

fn usage(who: libc::c_int) -> libc::rusage {
    // SAFETY: all zeros is a valid `rusage`, which the call then fills.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(who, &mut usage);
        usage
    }
}

fn cpu_time(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`, which is live.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A sample of 10 ms on two cores, with the times in milliseconds.
    fn interval(threads: usize, running: u64, longest_wait: u64) -> Interval {
        let running = Duration::from_millis(running);
        let activity = Activity { threads, running, longest_wait: Duration::from_millis(longest_wait) };
        Interval {
            wall: Duration::from_millis(10),
            activity: Some(activity),
            process_cpu: running,
            ..Interval::default()
        }
    }

    #[test]
    fn a_wait_for_other_processes_counts_and_a_wait_for_the_kernels_own_threads_does_not() {
        assert_eq!(interval(2, 20, 0).interference(2), 0.0);
        assert_eq!(interval(2, 16, 4).interference(2), 0.4);
        assert_eq!(interval(8, 20, 7).interference(2), 0.0);
        assert_eq!(interval(8, 3, 9).interference(2), 0.7);
        let with_ended_threads = Interval { process_cpu: Duration::from_millis(10), ..interval(1, 2, 8) };
        assert_eq!(with_ended_threads.interference(2), 0.0);
    }

    #[test]
    fn stolen_time_and_paging_count_and_a_kernel_that_sleeps_loses_nothing() {
        let stolen = Interval { sleepless_cpu: Some(Duration::from_millis(5)), ..interval(1, 5, 0) };
        assert_eq!(stolen.interference(2), 0.5);
        assert_eq!(Interval { was_paged_in: true, ..interval(2, 20, 0) }.interference(2), 1.0);
        assert_eq!(interval(1, 0, 0).interference(2), 0.0);
    }

    #[test]
    fn without_the_schedulers_times_any_preemption_counts() {
        let unaccounted = Interval { activity: None, ..interval(2, 20, 0) };
        assert_eq!(unaccounted.interference(2), 0.0);
        assert_eq!(Interval { was_preempted: true, ..unaccounted }.interference(2), 1.0);
    }
}
