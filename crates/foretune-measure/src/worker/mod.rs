//! The worker process: it holds one problem's operands, and runs candidates on them.

mod buffer;
mod comparison;
mod fence;
mod host;
mod loader;
mod operands;
mod session;
mod stopwatch;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::mpsc;

use foretune_core::{Content, Failure, FailureKind, Timer};
use serde::de::DeserializeOwned;

pub(crate) use self::buffer::{Buffer, POISON};
pub(crate) use self::loader::Packed;
pub(crate) use self::operands::Operands;
use self::session::Session;
pub(crate) use self::stopwatch::{SLOW_CALL_MS, milliseconds};
use crate::cuda;
use crate::protocol::{Reply, Request, Runnable, Setup};

pub(crate) fn overrun(name: &str) -> Failure {
    FailureKind::WrongResult.because(format!("it wrote outside its output `{name}`"))
}

pub(crate) fn input_written(name: &str) -> Failure {
    FailureKind::WrongResult.because(format!("it wrote to its input `{name}`"))
}

/// A back end, inside the worker.
pub(crate) trait Executor {
    fn plan(&self, body: &Runnable, operands: &Operands, packed: Packed) -> Result<Box<dyn Plan>, Failure>;

    /// The clock that samples come from now.
    fn timer(&self) -> Timer;

    /// What else is using the device now, in words.
    fn interference(&self) -> Option<String> {
        None
    }
}

/// A candidate that is ready to run.
pub(crate) trait Plan {
    /// Resets the outputs, runs once, and leaves the results here.
    fn run_into(&self, operands: &Operands, outputs: &mut [Buffer]) -> Result<(), Failure>;

    /// The time per call, over calls that last about this long. With a cold cache it is that of one call.
    /// Restoring an in-place operand is never part of it.
    fn sample(&self, span_ms: f64) -> Result<f64, Failure>;

    /// What the call in the last [`Self::run_into`] took, where that can be told apart from moving the results.
    fn last_run_ms(&self) -> Option<f64> {
        None
    }
}

pub(crate) fn misplaced() -> Failure {
    FailureKind::RuntimeError.because("the job is for another kind of device")
}

/// Runs this process as a worker, which measures candidates for its parent over standard input and output. It may end
/// the process instead of returning.
///
/// `arguments` are those after [`crate::WORKER_COMMAND`]: none, or a single errand such as compiling with NVRTC.
pub fn serve(arguments: &[OsString]) -> io::Result<()> {
    if arguments.is_empty() { answer_requests() } else { cuda::run_errand(arguments) }
}

/// Reads standard input until it closes, and then ends the process, whatever a candidate is doing.
fn answer_requests() -> io::Result<()> {
    // Replies keep the pipe to themselves: what a candidate prints goes to standard error.
    let mut replies = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    // SAFETY: both calls take plain values, and a pointer to a live `rlimit`.
    unsafe {
        libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO);
        // Candidates are expected to crash now and then, and should leave no core files.
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
    }
    let descriptor = replies.as_raw_fd();
    let mut reply = |reply: Reply| {
        // SAFETY: with NULL it flushes every stream, so that what one candidate printed is not blamed on the next.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        replies.write_all((serde_json::to_string(&reply)? + "\n").as_bytes())
    };

    let setup: Setup = read_line()?;
    let mut blobs = Vec::new();
    for operand in setup.problem.operands.iter().filter(|operand| matches!(operand.content, Content::Blob(_))) {
        let mut blob = vec![0; operand.bytes()];
        io::stdin().read_exact(&mut blob)?;
        blobs.push(blob);
    }

    // The parent's death closes the pipe. This thread sees that even while a candidate hangs.
    let (sender, requests) = mpsc::channel::<Request>();
    std::thread::spawn(move || {
        while read_line().is_ok_and(|request| sender.send(request).is_ok()) {}
        // SAFETY: `_exit` runs no handlers, so it cannot wait on a lock that a candidate holds.
        unsafe { libc::_exit(0) }
    });

    let mut session = match Session::open(setup, blobs, descriptor) {
        Ok(session) => session,
        Err(refusal) => return reply(refusal),
    };
    reply(Reply::Ready { reference_ms: session.reference_ms })?;
    for request in requests {
        reply(match request {
            Request::Control(candidate) => {
                session.adopt_control(&candidate).map_or_else(Reply::Failed, |call_ms| Reply::Controlled { call_ms })
            }
            Request::Measure { candidate, losing_ratio, starts_batch } => {
                session.measure(&candidate, losing_ratio, starts_batch).map_or_else(Reply::Failed, Reply::Measured)
            }
            Request::Race { candidates, first_is_probe } => {
                session.race(&candidates, first_is_probe).map_or_else(Reply::Forfeited, Reply::Raced)
            }
            Request::Survey(symbol) => session.survey(&symbol).map_or_else(Reply::Failed, Reply::Surveyed),
        })?;
    }
    Ok(())
}

fn read_line<T: DeserializeOwned>() -> io::Result<T> {
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
