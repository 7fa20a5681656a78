//! Naming the argument that a user's kernel misused, from the address of its fault.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::os::fd::RawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use foretune_core::FailureKind;

use super::buffer::Buffer;
use super::input_written;
use crate::protocol::{Reply, failed};

struct Watch {
    replies: RawFd,
    /// With the line to send if the reference faults there, and that for a candidate. A handler may not allocate.
    regions: Vec<(Range<usize>, [String; 2])>,
}

static WATCH: OnceLock<Watch> = OnceLock::new();
static REFERENCE_HAS_RUN: AtomicBool = AtomicBool::new(false);
static ANSWERED: AtomicBool = AtomicBool::new(false);

/// From now on, a fault in or beside one of these buffers is answered on `replies`, and ends the process.
pub(super) fn watch<'a>(buffers: impl Iterator<Item = (&'a String, &'a Buffer)>, replies: RawFd) {
    let regions = buffers.flat_map(|(name, buffer)| {
        let beyond = |edge| FailureKind::RuntimeError.because(format!("it overran the {edge} of `{name}` (SIGSEGV)"));
        // Only a read-only buffer's own pages can fault.
        let failures = [beyond("start"), input_written(name), beyond("end")];
        let line = |reply| serde_json::to_string(&reply).unwrap_or_default() + "\n";
        let lines =
            failures.map(|failure| [Reply::UnusableReference(failed(&failure)), Reply::Failed(failure)].map(line));
        buffer.regions().into_iter().zip(lines)
    });
    WATCH.get_or_init(|| Watch { replies, regions: regions.collect() });
    // SAFETY: a zeroed `sigaction` is valid, and the handler makes only calls that are safe in one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_fault as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGSEGV, &action, std::ptr::null_mut());
    }
}

pub(super) fn candidates_follow() {
    REFERENCE_HAS_RUN.store(true, Ordering::SeqCst);
}

extern "C" fn on_fault(signal: c_int, information: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the system passes a live `siginfo_t`, and these calls are all async-signal-safe.
    unsafe {
        let address = (*information).si_addr().addr();
        let found = WATCH.get().and_then(|watch| {
            watch.regions.iter().find(|(region, _)| region.contains(&address)).map(|(_, lines)| (watch.replies, lines))
        });
        match found {
            // Another thread is answering.
            Some(_) if ANSWERED.swap(true, Ordering::SeqCst) => _ = libc::pause(),
            Some((replies, lines)) => {
                let line = &lines[usize::from(REFERENCE_HAS_RUN.load(Ordering::SeqCst))];
                libc::write(replies, line.as_ptr().cast(), line.len());
                libc::_exit(1)
            }
            None => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }
}
