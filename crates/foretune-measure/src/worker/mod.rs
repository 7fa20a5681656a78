//! The worker process, which holds one problem's operands and runs candidates on them.
//!
//! `server` reads the parent's requests and passes each to the `session`. The session loads a candidate with a
//! `runtime`, runs it through the `harness`, and has `verification` check its results. It then times the candidate with
//! the `stopwatch`, while the `monitor` rejects the samples that other processes disturbed.
//!
//! A worker that serves the code `analysis` runs only packers.

mod analysis;
mod fault_handler;
mod harness;
mod monitor;
mod server;
mod session;
mod stopwatch;
mod verification;

pub use self::server::serve;
