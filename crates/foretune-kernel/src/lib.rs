//! A user's own kernel: from a `kernel.toml` or a T1 problem file to a space and its jobs.
//!
//! `manifest` and `t1` each read a file into a `draft`, which gives the space. The rest is needed only to run the kernel:
//! `source` finds its text and headers, `function` fixes a configuration in it, `arguments` gives its data, and
//! `program` joins them. `export` writes out one configuration, and `dispatch` several behind one interface.

mod arguments;
mod dispatch;
mod draft;
mod error;
mod export;
mod function;
mod manifest;
mod npy;
mod program;
mod source;
mod t1;
#[cfg(test)]
mod tests;
mod text;

use std::collections::BTreeMap;
use std::path::Path;

use foretune_core::{Config, Space};

pub use self::dispatch::{Dispatcher, GlobalSymbols};
use self::draft::Draft;
pub use self::error::KernelError;
pub use self::export::ExportedFile;
pub use self::program::Program;
pub use self::source::Language;

pub struct UserKernel {
    /// The entry point's name, without template arguments.
    pub name: String,
    pub sizes: BTreeMap<String, u64>,
    pub space: Space,
    pub default: Config,
    /// What the user should know about how the file was read.
    pub notes: Vec<String>,
    /// A space is of use even where the kernel cannot be run.
    program: Result<Program, KernelError>,
    draft: Draft,
}

impl UserKernel {
    /// Whether this is the name of a `kernel.toml` or of a T1 file.
    pub fn is_file(path: &Path) -> bool {
        text::has_extension(path, "toml") || text::has_extension(path, "json")
    }

    /// `None` where the file names no source that can be run.
    pub fn language_of(path: &Path) -> Result<Option<Language>, KernelError> {
        Ok(Draft::read(path)?.language().ok())
    }

    /// `sizes` replace the file's own.
    pub fn load(path: &Path, sizes: &BTreeMap<String, u64>) -> Result<Self, KernelError> {
        let draft = Draft::read(path)?;
        let (sizes, mut notes) = (draft.sizes(sizes)?, Vec::new());
        let (space, default) = draft.space(&sizes, &mut notes)?;
        Ok(Self {
            name: draft.name(),
            program: Program::new(&draft, &space, &default),
            sizes,
            space,
            default,
            notes,
            draft,
        })
    }

    pub fn program(&self) -> Result<&Program, KernelError> {
        self.program.as_ref().map_err(Clone::clone)
    }
}
