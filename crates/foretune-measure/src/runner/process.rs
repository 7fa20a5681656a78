//! One worker process, seen from its parent.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use foretune_core::{Failure, FailureKind};
use rustix::process::Signal;
use serde::Serialize;

use crate::WORKER_COMMAND;
use crate::concurrency::STOP_POLL_INTERVAL;
use crate::protocol::{ANALYSE, Reply};
use crate::schedstat::Threads;

/// How much of the end of a dead worker's standard error goes into the failure's message.
const LOG_TAIL_BYTES: i64 = 600;
/// Time spent waiting for a core does not count towards a deadline, but a request ends at this multiple of it even so.
const MAX_DEADLINE_FACTOR: u32 = 8;
/// What Rust's allocator, libgomp and libomp print before they end a process that cannot get memory or threads.
const EXHAUSTION_MESSAGES: [&str; 4] =
    ["memory allocation of", "libgomp: Out of memory", "Thread creation failed", "OMP: Error #34"];
/// The signals that come from outside a worker, such as from the kernel when memory runs out.
const EXTERNAL_SIGNALS: [Signal; 4] = [Signal::KILL, Signal::TERM, Signal::INT, Signal::HUP];
/// The user's environment variables with these prefixes would change how a kernel's threads run.
const OPENMP_PREFIXES: [&str; 3] = ["OMP_", "GOMP_", "KMP_"];

/// Why no reply came. The worker cannot be used again.
pub(crate) enum WorkerError {
    Interrupted,
    /// The worker crashed, or passed its deadline.
    Failed(Failure),
    /// A signal from outside ended the worker, which says nothing about the candidate.
    Killed(Failure),
}

/// The OpenMP threads of a worker whose kernels run on the CPU.
pub(super) struct Pinning {
    pub threads: usize,
    /// The logical processors that the threads are bound to.
    pub places: Vec<usize>,
}

/// A running worker process. Dropping it kills the process.
pub(crate) struct WorkerProcess {
    child: Child,
    requests: ChildStdin,
    replies: Receiver<String>,
    /// The process's standard error.
    log: File,
    threads: Threads,
    /// The number of cores that its threads may run on.
    cores: u32,
}

impl WorkerProcess {
    /// Starts a worker, whose log is a nameless file in `log_folder`. A GPU's worker is not pinned, as suits its driver.
    pub(super) fn spawn(program: &Path, pinning: Option<&Pinning>, log_folder: &Path) -> io::Result<Self> {
        release_freed_memory();
        let mut command = worker_command(program);
        if let Some(Pinning { threads, places }) = pinning {
            let places = Vec::from_iter(places.iter().map(|place| format!("{{{place}}}")));
            command
                .env("OMP_NUM_THREADS", threads.to_string())
                .env("OMP_PLACES", places.join(","))
                .env("OMP_PROC_BIND", "close");
        }
        let cores = match pinning {
            Some(pinning) => pinning.places.len(),
            None => thread::available_parallelism().map_or(1, usize::from),
        };
        Self::start(command, cores, log_folder)
    }

    /// Starts a worker that analyses compiled code. There is one for each core, so its packers run on one thread.
    pub fn spawn_for_analysis(program: &Path, log_folder: &Path) -> io::Result<Self> {
        let mut command = worker_command(program);
        command.arg(ANALYSE).env("OMP_NUM_THREADS", "1");
        Self::start(command, 1, log_folder)
    }

    fn start(mut command: Command, cores: usize, log_folder: &Path) -> io::Result<Self> {
        let log = tempfile::tempfile_in(log_folder)?;
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.try_clone()?).spawn()?;

        let requests = child.stdin.take().expect("it is piped");
        let output = child.stdout.take().expect("it is piped");
        let (sender, replies) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Ok(Self { threads: Threads::of(child.id()), cores: cores as u32, child, requests, replies, log })
    }

    /// Sends a message, followed by the bytes of `blobs`, and waits for the reply.
    pub fn call(
        &mut self,
        message: &impl Serialize,
        blobs: &[&[u8]],
        deadline: Duration,
        stop: &AtomicBool,
    ) -> Result<Reply, WorkerError> {
        let started = Instant::now();
        let times_before = self.threads.snapshot();
        let mut lost_to_disturbances = Duration::ZERO;
        // Only what is printed from here on says anything about this request.
        _ = self.log.set_len(0).and_then(|()| self.log.rewind());
        if self.send(message, blobs).is_err() {
            return Err(self.diagnose_exit());
        }
        loop {
            match self.replies.recv_timeout(STOP_POLL_INTERVAL) {
                Ok(line) => match serde_json::from_str(&line).map_err(|_| self.diagnose_exit())? {
                    Reply::Delayed(delay) => lost_to_disturbances += delay,
                    reply => return Ok(reply),
                },
                Err(RecvTimeoutError::Disconnected) => return Err(self.diagnose_exit()),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if stop.load(Ordering::Relaxed) {
                return Err(WorkerError::Interrupted);
            }
            let elapsed = started.elapsed().saturating_sub(lost_to_disturbances);
            if elapsed <= deadline {
                continue;
            }
            // Threads that outnumber the cores wait for each other, and then their CPU time tells how far they have come.
            let activity = self.threads.snapshot().since(&times_before);
            if elapsed.saturating_sub(activity.longest_wait).max(activity.running / self.cores) > deadline {
                let message = format!("no result within {deadline:.1?}");
                return Err(WorkerError::Failed(FailureKind::Timeout.because(message)));
            }
            if elapsed > deadline.saturating_mul(MAX_DEADLINE_FACTOR) {
                let message =
                    format!("other processes are using the cores, so that there was no result within {elapsed:.1?}");
                return Err(WorkerError::Failed(FailureKind::Disturbed.because(message)));
            }
        }
    }

    fn send(&mut self, message: &impl Serialize, blobs: &[&[u8]]) -> io::Result<()> {
        self.requests.write_all((serde_json::to_string(message)? + "\n").as_bytes())?;
        blobs.iter().try_for_each(|blob| self.requests.write_all(blob))
    }

    /// Ends a worker that has stopped answering, and tells from its exit status and its log what is to blame.
    fn diagnose_exit(&mut self) -> WorkerError {
        // A worker that has closed its pipe is dying already, and so keeps its exit status.
        let status = self.child.kill().and_then(|()| self.child.wait());
        let mut tail = Vec::new();
        _ = self.log.seek(SeekFrom::End(-LOG_TAIL_BYTES)).or_else(|_| self.log.seek(SeekFrom::Start(0)));
        _ = self.log.read_to_end(&mut tail);
        let ending = status.as_ref().map_or_else(ToString::to_string, ToString::to_string);
        let message = format!("the worker ended with {ending}\n{}", String::from_utf8_lossy(&tail));
        let message = message.trim_end();
        let signal = status.ok().and_then(|status| status.signal());
        if EXTERNAL_SIGNALS.iter().any(|external| signal == Some(external.as_raw())) {
            WorkerError::Killed(FailureKind::Disturbed.because(message))
        } else if EXHAUSTION_MESSAGES.iter().any(|text| message.contains(text)) {
            WorkerError::Failed(FailureKind::Disturbed.because(message))
        } else {
            WorkerError::Failed(FailureKind::RuntimeError.because(message))
        }
    }
}

/// Returns this process's freed memory to the system. glibc would keep what a search on a large matrix has used.
fn release_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call touches only memory that the allocator holds free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The command that starts a worker, without the user's settings for OpenMP.
fn worker_command(program: &Path) -> Command {
    let mut command = Command::new(program);
    let is_openmp = |name: &str| OPENMP_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_openmp(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    // A process group of its own keeps Ctrl-C from the worker: the parent decides when it ends.
    command.arg(WORKER_COMMAND).process_group(0);
    command
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The failure that a reply reports, where the reply is not the one that was expected.
pub(crate) fn failure_in(reply: Reply) -> Failure {
    match reply {
        Reply::Failed(failure) => failure,
        other => FailureKind::RuntimeError.because(format!("the worker answered out of turn: {other:?}")),
    }
}
