//! The worker process: it holds one problem's operands, and runs candidates on them.

mod buffer;
mod loader;
mod session;
mod timing;

use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::os::fd::AsFd;
use std::sync::mpsc;

use foretune_core::Content;
use serde::de::DeserializeOwned;

use self::session::Session;
use crate::protocol::{Reply, Request, Setup};

/// Answers requests on standard input until it closes, and then ends the process, whatever a candidate is doing.
pub fn serve() -> io::Result<()> {
    // Replies keep the pipe to themselves: what a candidate prints goes to standard error.
    let mut replies = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    // SAFETY: both calls take plain values, and a pointer to a live `rlimit`.
    unsafe {
        libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO);
        // Candidates are expected to crash now and then, and should leave no core files.
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
    }
    let mut reply = |reply: Reply| replies.write_all((serde_json::to_string(&reply)? + "\n").as_bytes());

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

    let mut session = match Session::open(setup, blobs) {
        Ok(session) => session,
        Err(failure) => return reply(Reply::Failed(failure)),
    };
    reply(Reply::Ready { reference_ms: session.reference_ms })?;
    for request in requests {
        reply(match request {
            Request::Measure { candidate, losing_ratio, starts_batch } => {
                session.measure(&candidate, losing_ratio, starts_batch).map_or_else(Reply::Failed, Reply::Measured)
            }
            Request::Race(candidates) => session.race(&candidates).map_or_else(Reply::Forfeited, Reply::Raced),
        })?;
    }
    Ok(())
}

fn read_line<T: DeserializeOwned>() -> io::Result<T> {
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
