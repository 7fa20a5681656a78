//! Runners, which have candidates verified and timed.
//!
//! | Runner | Its workers |
//! |---|---|
//! | `local::LocalRunner` | One `process` on this machine, which `launcher` starts and sets up |
//! | `pool::PoolRunner` | A `LocalRunner` for each of several identical GPUs of this machine |
//! | `farm::FarmRunner` | A `LocalRunner` on each of a class of other machines |

mod interface;
mod launcher;
pub(crate) mod local;
mod pool;
mod process;
mod request;
mod task_data;

use std::sync::atomic::AtomicBool;

pub use self::interface::{DeviceRunner, MeasureCandidate, Runner, Ticket};
use self::local::LocalRunner;
use self::pool::PoolRunner;
pub(crate) use self::process::{WorkerError, WorkerProcess, failure_in};
pub(crate) use self::request::QueuedRequest;
pub use self::request::{RunnerRequest, RunnerResponse};
pub(crate) use self::task_data::Blob;
pub use self::task_data::TaskData;
use crate::device::Location;
use crate::farm::FarmRunner;
use crate::{Device, MeasureError, RunnerOptions, Toolchain};

/// Opens the runner that reaches the device's workers, for the candidates of one task.
pub fn open_runner<'a>(
    device: &Device,
    toolchain: &Toolchain,
    options: RunnerOptions,
    task: TaskData<'a>,
    stop: &AtomicBool,
) -> Result<Box<dyn DeviceRunner + 'a>, MeasureError> {
    Ok(match &device.location {
        Location::Local => {
            Box::new(LocalRunner::open(device, toolchain, options, task.problem, task.borrowed_blobs(), stop)?)
        }
        Location::Pool(members) => Box::new(PoolRunner::open(device, members, toolchain, &options, &task)?),
        Location::Farm(class) => Box::new(FarmRunner::open(class, &options, &task, stop)?),
    })
}
