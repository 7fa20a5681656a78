//! Compiles a program in index notation to a space of schedules, and each schedule to C, CUDA or WGSL.
//!
//! Start at [`SearchTask`], which ties the stages together for one input and one [`Target`]. In the order that data
//! flows, the stages are:
//!
//! 1. `frontend` parses and checks a `.ft` text, and gives a [`Kernel`].
//! 2. `instance` fixes the kernel's element type and sizes, and gives an [`Instance`].
//! 3. `compute` turns the statements into plans, each of which is a sequence of loop nests.
//! 4. `space` derives the knobs of the plans and their nests, and reads a configuration as a `schedule`. `features`
//!    describes a schedule to the cost model.
//! 5. `lower` turns a schedule into a [`Variant`]: loops in the `ir`, and the packers of the `format` that they read.
//! 6. `target` prints the loops, as a job for a worker or as files for a user's program.
//!
//! Verification shares none of stages 3 to 6. `reference` prints plain loops straight from the statements, and
//! `problem` puts them beside the operands. [`baselines`] has what a tuned kernel is compared with.

/// Includes the text of a file under `kernels/`.
macro_rules! kernels_file {
    ($path:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../kernels/", $path))
    };
}

pub mod baselines;
mod compute;
mod error;
mod features;
mod format;
mod frontend;
mod instance;
mod ir;
mod lower;
mod problem;
mod reference;
mod schedule;
mod search_task;
mod signature;
mod space;
mod target;
mod tuning_space;
mod variant;

pub use compute::Kernel;
pub use error::CompileError;
pub use features::{Coarsening, Factor, Throughput};
pub use frontend::LanguageError;
pub use instance::{Instance, SizeError};
pub use schedule::StorageFamily;
pub use search_task::SearchTask;
pub use signature::{Declaration, Role};
pub use target::Target;
pub use target::export::{CheckOperands, Export, ExportCheck, ExportLabel, WgslFiles};
pub use target::names::{comment_text, is_c_name, is_reserved};
pub use variant::Variant;
