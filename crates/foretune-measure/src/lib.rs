//! Builds, verifies and times jobs. Candidate code runs only in a worker process, under a deadline.
//!
//! The crate has two of the three roles that a tuning loop needs. The third, the database, is in `foretune`.
//!
//! | Role | Where | What it does |
//! |---|---|---|
//! | [`Builder`] | `builder` | Compiles a batch of jobs on all cores, through a cache of binaries. |
//! | [`Runner`] | `runner` | Has built candidates verified and timed. [`open_runner`] picks one for a [`Device`]. |
//!
//! The [`Analyser`] builds CUDA candidates too, and counts what their code does without running it.
//!
//! A candidate takes this path:
//!
//! 1. [`Builder::build`] turns its [`Stages`](foretune_core::Stages) into a [`Built`].
//! 2. [`Runner::wait`] gives it to a `LocalRunner`. That is either the runner itself, or one of several that take
//!    candidates from a queue: in the threads of a `PoolRunner`, or on the machines of a [`Farm`].
//! 3. The `LocalRunner` sends a `protocol` request to its `WorkerProcess`, which it replaces after a crash or a hang.
//! 4. In that process, [`serve`] passes the request to the `Session` in `worker`, which verifies and times the candidate
//!    through the device's `Runtime`. The reply becomes an [`Outcome`](foretune_core::Outcome).
//!
//! To add a runtime:
//!
//! 1. Implement `Runtime` and `Executable` as `runtime/cuda` and `runtime/webgpu` do, and open it in `open_runtime`, in
//!    `worker/session.rs`.
//! 2. Give it a `device::Address`, a [`DeviceChoice`] and a [`DeviceKind`](foretune_core::DeviceKind), and find its
//!    devices in `device/discovery.rs`. Exhaustive matches then ask whether compilers may run while it times.
//! 3. For a new language, add a `GpuLanguage`, a `foretune_kernel::Language`, and arms in [`Builder::build`] and
//!    `signature::check`. Code that is compiled ahead of time needs a `builder::compiler::Compiler`.
//! 4. For expressions to run on it, add a printer and an export to `foretune-compiler`.

mod analyser;
mod builder;
mod concurrency;
mod cpu;
mod device;
mod error;
mod farm;
mod mkl;
mod options;
mod protocol;
mod runner;
mod runtime;
mod schedstat;
mod signature;
mod toolchain;
mod worker;
mod worker_command;

pub use analyser::{Analysed, Analyser};
pub use builder::{Builder, Built};
pub use concurrency::in_parallel;
pub use cpu::Cpu;
pub use device::{Device, DeviceChoice, DeviceError, SkippedGpu};
pub use error::MeasureError;
pub use farm::{
    Endpoint, Farm, FarmError, FarmOptions, FarmServer, Notice, ServerOptions, WorkerCache, WorkerDetails,
    WorkerOptions, WorkerRecord,
};
pub use options::RunnerOptions;
pub use protocol::{ComparisonFailure, PairOptions, PairedSamples, Side};
pub use runner::{
    DeviceRunner, MeasureCandidate, Runner, RunnerRequest, RunnerResponse, TaskData, Ticket, open_runner,
};
pub use runtime::webgpu::{WgslLimit, WgslRequirements};
pub use toolchain::Toolchain;
pub use worker::serve;
pub use worker_command::WORKER_COMMAND;
