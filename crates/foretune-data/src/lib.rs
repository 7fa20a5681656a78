//! The dataset on disk. `docs/dataset.md` describes its layout and columns.
//!
//! There are no locks. Each writer appends to a journal of its own, and publishes it as an immutable Parquet segment
//! by renaming. Readers merge whatever is there, and keep one trial of each id. `compact` merges small files,
//! and a `lease` keeps it from removing a journal's unread trials. `import` reads other tools' results.

mod compact;
mod dataset;
mod draft;
mod export;
mod files;
mod import;
mod journal;
mod lease;
mod output;
mod reader;
mod schema;
mod sources;
mod table;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};

pub use compact::Compaction;
pub use dataset::{Dataset, distinct};
pub use draft::{Draft, write_atomically};
pub use export::{export, write_table};
pub use import::{
    Direction, Goal, ImportOptions, Imported, KernelName, Objective, Ranking, TimeUnit, import, import_ranked,
    pool_repeats, read_configs,
};
pub use journal::Writer;
pub use output::{TableKind, ensure_replaceable};
pub use sources::{Sources, read_each};

#[derive(Debug, thiserror::Error)]
pub enum DataError {
    #[error("cannot read {path}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {path}: {cause}")]
    Write { path: PathBuf, cause: io::Error },
    #[error("{path} is damaged: {cause}. It has been left as it is; move it away to use the rest")]
    Damaged { path: PathBuf, cause: String },
    #[error("{path} has format version {found}, and this Foretune reads up to {}; upgrade Foretune", schema::VERSION)]
    Newer { path: PathBuf, found: u64 },
    #[error("{path}: {cause}")]
    Unreadable { path: PathBuf, cause: String },
    #[error("cannot tell the format of {0}: end its name in .csv, .parquet or .json")]
    UnknownFormat(PathBuf),
    #[error(
        "cannot write {path}: {cause}. The trials stored so far are kept; free some space, and run the command again"
    )]
    Full { path: PathBuf, cause: io::Error },
    #[error("{path} exists and is not {kind}, so it is left alone; choose another name, or delete it first")]
    OtherKind { path: PathBuf, kind: &'static str },
    #[error("the sound files were compacted, and these were not:{}", .0.iter().map(|error| format!("\n  {error}")).collect::<String>())]
    NotCompacted(Vec<DataError>),
    #[error(
        "{0} has been merged into another file, but the file system still lists it, and not that one; try again later"
    )]
    StaleListing(PathBuf),
}

/// Whether an error says that a file is not there. A network file system has its own for one that another client removed.
fn is_gone(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle)
}

impl DataError {
    fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        |cause| Self::Read { path: path.to_owned(), cause }
    }

    fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        |cause| Self::Write { path: path.to_owned(), cause }
    }

    /// For a write to the dataset, after which the same command can go on.
    fn storing(path: &Path) -> impl Fn(io::Error) -> Self {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        |cause| match cause.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => Self::Full { path: path.to_owned(), cause },
            _ => Self::writing(path)(cause),
        }
    }

    fn damaged(path: &Path, cause: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), cause: cause.to_string() }
    }

    /// For another tool's file, which is not ours to call damaged.
    fn unreadable(path: &Path, cause: impl ToString) -> Self {
        Self::Unreadable { path: path.to_owned(), cause: cause.to_string() }
    }

    fn is_missing_file(&self) -> bool {
        matches!(self, Self::Read { cause, .. } if is_gone(cause))
    }
}
