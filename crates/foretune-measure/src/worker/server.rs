//! The worker's main loop: it reads requests from standard input and replies on standard output, in lines of JSON.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::mpsc::{self, Receiver};

use foretune_core::{Content, Problem};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::de::DeserializeOwned;

use super::analysis::AnalysisSession;
use super::session::Session;
use crate::protocol::{ANALYSE, AnalysisSetup, Reply, Request, Setup};
use crate::runtime::cuda;

/// Runs this process as a worker, which measures candidates for its parent over standard input and output. It may end
/// the process instead of returning.
///
/// `arguments` are those after [`crate::WORKER_COMMAND`]: none, or a single subcommand such as compiling with NVRTC.
pub fn serve(arguments: &[OsString]) -> io::Result<()> {
    match arguments {
        [] => answer_requests(),
        [subcommand] if subcommand == ANALYSE => analyse_candidates(),
        _ => cuda::run_subcommand(arguments),
    }
}

fn analyse_candidates() -> io::Result<()> {
    let mut reply_pipe = take_stdout()?;
    let setup: AnalysisSetup = read_message()?;
    let blobs = read_blobs(&setup.allocated)?;
    let candidates = spawn_request_reader();
    let session = match AnalysisSession::open(setup, blobs) {
        Ok(session) => session,
        Err(failure) => return finish_request(&mut reply_pipe, &Reply::Failed(failure)),
    };
    finish_request(&mut reply_pipe, &Reply::Ready { reference_ms: 0.0 })?;
    for candidate in candidates {
        finish_request(&mut reply_pipe, &session.analyse(&candidate).map_or_else(Reply::Failed, Reply::Analysed))?;
    }
    Ok(())
}

fn answer_requests() -> io::Result<()> {
    let mut reply_pipe = take_stdout()?;
    // Candidates are expected to crash now and then, and should leave no core files.
    _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let mut delay_pipe = reply_pipe.try_clone()?;
    // A failed write means that the parent has exited, in which case the reader thread ends this process.
    let report_delay = Box::new(move |delay| _ = write_reply(&mut delay_pipe, &Reply::Delayed(delay)));

    let setup: Setup = read_message()?;
    let blobs = read_blobs(&setup.problem)?;
    let requests = spawn_request_reader();

    let mut session = match Session::open(setup, blobs, reply_pipe.as_raw_fd(), report_delay) {
        Ok(session) => session,
        Err(rejection) => return finish_request(&mut reply_pipe, &rejection),
    };
    finish_request(&mut reply_pipe, &Reply::Ready { reference_ms: session.reference_ms })?;
    for request in requests {
        finish_request(&mut reply_pipe, &answer(&mut session, request))?;
    }
    Ok(())
}

fn answer(session: &mut Session, request: Request) -> Reply {
    session.start_request();
    let result = match request {
        Request::ProbeReference => session.probe_reference().map(|reference_ms| Reply::Ready { reference_ms }),
        Request::Control(control) => session.set_control(&control).map(|call_ms| Reply::ControlSet { call_ms }),
        Request::Verify(candidate) => session.verify(&candidate).map(|()| Reply::Verified),
        Request::Pack(candidate) => session.pack_timed(&candidate).map(|(_, prepare_ms)| Reply::Packed { prepare_ms }),
        Request::Measure { candidate, losing_ratio, starts_batch } => {
            session.measure(&candidate, losing_ratio, starts_batch).map(Reply::Measured)
        }
        Request::TimePair { candidates, options } => Ok(session
            .compare(&candidates, options)
            .map_or_else(Reply::PairFailed, |times| Reply::TimedPair(times.into()))),
        Request::ComputeScalars(symbol) => session.tensor_statistics(&symbol).map(Reply::Scalars),
    };
    result.unwrap_or_else(Reply::Failed)
}

/// Returns the pipe behind standard output, and redirects standard output to standard error, so that nothing that a
/// candidate prints can corrupt a reply.
fn take_stdout() -> io::Result<File> {
    let pipe = io::stdout().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdout(io::stderr())?;
    Ok(pipe.into())
}

/// Starts a thread that reads requests, and that ends the process when standard input closes. The parent's death
/// closes the pipe, and the thread notices that even while a candidate hangs.
fn spawn_request_reader<Message: DeserializeOwned + Send + 'static>() -> Receiver<Message> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        while read_message().is_ok_and(|request| sender.send(request).is_ok()) {}
        // SAFETY: `_exit` runs no handlers, so it cannot wait on a lock that a candidate holds.
        unsafe { libc::_exit(0) }
    });
    receiver
}

/// Reads the contents of the operands that the parent sends, in the order of the operands.
fn read_blobs(problem: &Problem) -> io::Result<Vec<Vec<u8>>> {
    let mut blobs = Vec::new();
    for operand in problem.operands.iter().filter(|operand| matches!(operand.content, Content::Blob(_))) {
        let mut blob = vec![0; operand.bytes()];
        io::stdin().read_exact(&mut blob)?;
        blobs.push(blob);
    }
    Ok(blobs)
}

fn read_message<T: DeserializeOwned>() -> io::Result<T> {
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// Flushes C's streams before the final reply, so that what one candidate printed is not attributed to the next.
fn finish_request(pipe: &mut File, reply: &Reply) -> io::Result<()> {
    // SAFETY: `fflush` accepts NULL, which stands for every stream.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    write_reply(pipe, reply)
}

fn write_reply(pipe: &mut File, reply: &Reply) -> io::Result<()> {
    pipe.write_all((serde_json::to_string(reply)? + "\n").as_bytes())
}
