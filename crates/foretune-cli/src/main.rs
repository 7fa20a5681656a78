//! The `foretune` command. It parses arguments, calls the library, and prints its reports.

mod args;
mod commands;
mod output;
mod progress;
mod setup;

use std::io;
use std::process::ExitCode;

use clap::Parser;

use crate::args::Cli;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Library(#[from] foretune::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0} is not available: this version of Foretune generates C for the CPU only")]
    NoBackEnd(String),
    #[error("the configuration failed with {0}")]
    TrialFailed(foretune::Failure),
    #[error("{0} of the folder's matrices could not be used; the others' trials are stored")]
    InputsSkipped(usize),
    #[error("every new trial failed")]
    AllFailed,
    #[error("the dataset in {0} has no trials yet; `foretune collect` and `foretune tune` add them")]
    EmptyDataset(std::path::PathBuf),
}

fn main() -> ExitCode {
    match commands::run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of a pipe, such as `head`, has seen enough.
        Err(Error::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}
