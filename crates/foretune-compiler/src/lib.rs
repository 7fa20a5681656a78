//! From an expression in index notation to a space of schedules, and from each schedule to C.
//!
//! Read it in the order that data flows: `language` parses and checks a `.ft` text, `instance` fixes its sizes and
//! type, `space` derives the knobs with the help of `formats`, `schedule` reads one configuration, `lower` turns that
//! into the loops of `ir`, and `c` prints them, for a worker or for export. `features` describes schedules to the
//! model. [`Design`] ties these together for one input.

mod c;
mod design;
mod features;
mod formats;
mod instance;
mod ir;
mod language;
mod lower;
mod schedule;
mod space;

pub use c::{Export, ExportLabel, is_c_name};
pub use design::{CompileError, Design, Target};
pub use instance::{Instance, SizeError};
pub use language::{Kernel, LanguageError};
