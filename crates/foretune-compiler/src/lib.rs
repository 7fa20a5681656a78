//! From an expression in index notation to a space of schedules, and from each schedule to C, CUDA or WGSL.
//!
//! Read it in the order that data flows: `language` parses and checks a `.ft` text, and `instance` fixes its sizes and
//! type. Then `cpu` or `gpu` derives the knobs, describes each schedule to the model, and lowers it to the loops of
//! `ir`, around a `body` that both share. `print` turns those into source. [`Design`] ties these together for one input.

/// The text of a file under `kernels/`.
macro_rules! kernels_file {
    ($path:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../kernels/", $path))
    };
}

mod body;
mod cpu;
mod design;
mod export;
mod gpu;
mod instance;
mod ir;
mod language;
mod names;
mod plain;
mod print;
mod support;
pub mod yardsticks;

pub use design::{CompileError, Design, Target};
pub use export::{Export, ExportLabel};
pub use instance::{Instance, SizeError};
pub use language::{Kernel, LanguageError};
pub use names::is_c_name;
