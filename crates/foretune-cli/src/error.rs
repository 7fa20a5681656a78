//! The errors that end a command. `main` prints one, and exits with status 1.

use std::io;

use crate::args;

#[derive(Debug, thiserror::Error)]
pub enum Error {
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
    #[error("the kernel is written in {written_in}, and is not translated to {target}")]
    OtherLanguage { target: args::Language, written_in: args::Language },
    #[error("training runs on --device cpu or wgpu[:I]; an NVIDIA GPU is a wgpu device too, through Vulkan")]
    NoCudaTraining,
    #[error(
        "`{0}` has no CUDA code to compile. Give a kernel.toml or a T1 file of a CUDA kernel, a .ft file or a built-in name"
    )]
    NoCudaCode(String),
    #[error("no trial of `{0}` on an NVIDIA GPU could be analysed")]
    NoCodeSamples(String),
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
