//! The interface that every runtime implements, and the host-side data that it is given.
//!
//! A [`Runtime`] loads compiled code as an [`Executable`], which can be run for its results or sampled for its time.
//! `host` is the runtime for C on the CPU, and `cuda` and `webgpu` have those for GPUs.

mod buffer;
mod clock;
pub mod cuda;
pub mod failure;
mod host;
mod loader;
mod operands;
pub mod webgpu;

use foretune_core::{Failure, Timer};

pub use self::buffer::{Buffer, FINITE_POISON, POISON};
pub use self::clock::{SLOW_CALL_MS, elapsed_ms};
pub use self::host::HostRuntime;
pub use self::loader::{BoundFunction, Packed, Residency};
pub use self::operands::{Operands, Scalars, randomize};
use crate::protocol::Runnable;

/// A runtime that has its device open.
pub trait Runtime {
    /// Loads a kernel and binds its arguments, by name, to the operands and to what its `prepare` stage packed.
    /// The operands must outlive the result.
    fn load(&self, body: &Runnable, operands: &Operands, packed: Packed) -> Result<Box<dyn Executable>, Failure>;

    /// Returns the clock that samples currently come from.
    fn timer(&self) -> Timer;

    /// Returns a message for the user if another process is using the device now.
    fn interference(&self) -> Option<String> {
        None
    }

    /// Copies an input, or an in-place operand's initial contents, to the device again after a change on the host.
    fn upload_again(&self, _name: &str, _operands: &Operands) -> Result<(), Failure> {
        Ok(())
    }

    /// Returns the number of host threads that may compare an output with its expected values.
    fn verification_threads(&self) -> usize {
        std::thread::available_parallelism().map_or(1, usize::from)
    }
}

/// A loaded kernel whose arguments are bound.
pub trait Executable {
    /// Resets the outputs, runs the kernel once, and leaves its results in `outputs`.
    fn run_into(&self, operands: &Operands, outputs: &mut [Buffer]) -> Result<(), Failure>;

    /// Repeats the call for about `span_ms`, and returns the milliseconds per call. With a cold cache it times a single
    /// call. The time never includes restoring an in-place operand.
    fn sample(&self, span_ms: f64) -> Result<f64, Failure>;

    /// Returns the time of the call in the last [`Self::run_into`], if the runtime can separate it from data transfers.
    fn last_run_ms(&self) -> Option<f64> {
        None
    }
}
