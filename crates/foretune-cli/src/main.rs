//! The `foretune` command. It parses arguments, calls the library, and prints its reports.

mod allocator;
mod args;
mod commands;
mod devices;
mod output;
mod progress;
mod setup;

use std::io;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use clap::Parser;

use crate::args::Cli;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Library(#[from] foretune::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Farm(#[from] foretune::FarmError),
    #[error("times from unlike devices cannot be ranked together: {names}. Choose like ones with {option}")]
    UnlikeDevices { names: String, option: &'static str },
    #[error("cannot use --device {choice}: {cause}")]
    Device { choice: foretune::DeviceChoice, cause: foretune::DeviceError },
    #[error("--target {target} does not run on --device {device}; leave one of them out")]
    TargetMismatch { target: args::Language, device: foretune::DeviceChoice },
    #[error("the kernel is written in {own}, and is not translated to {target}")]
    OtherLanguage { target: args::Language, own: args::Language },
    #[error("training runs on --device cpu or wgpu[:I]; an NVIDIA GPU is a wgpu device too, through Vulkan")]
    NoCudaTraining,
    #[error("the configuration failed with {0}")]
    TrialFailed(foretune::Failure),
    #[error("the shipped model knows only expressions, and the data hold other kernels; give --model or --split")]
    NoModel,
    #[error("{0} of the inputs could not be used; the others' trials are stored")]
    InputsSkipped(usize),
    #[error("the only wgpu adapter is a software one, which `auto` never picks; give --device wgpu to use it")]
    OnlySoftware,
    #[error("interrupted, with nothing exported; the same command goes on from here")]
    Interrupted,
    #[error("every new trial failed")]
    AllFailed,
    #[error("the dataset in {0} has no trials yet; `foretune collect` and `foretune tune` add them")]
    EmptyDataset(std::path::PathBuf),
}

fn main() -> ExitCode {
    // Mesa's layer for ordering adapters asks the display, and prints errors on a machine that has none.
    if std::env::var_os("MESA_VK_DEVICE_SELECT").is_none() {
        // SAFETY: no other thread exists yet.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    // With a handler, a write beyond `ulimit -f` fails with an error that names the cause, and does not end the process.
    _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::new(AtomicBool::new(false)));
    match foretune::own_worker().map_err(Error::from).and_then(|_| commands::run(Cli::parse().command)) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of a pipe, such as `head`, has seen enough.
        Err(Error::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}
