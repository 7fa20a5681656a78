//! The library's one error type.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use foretune_core::{DeviceKind, Failure, GpuError, Settings, SpaceError};
use foretune_measure::{FarmError, MeasureError};

use crate::FailureCount;

/// Why work could not be done. The message is meant for users. A candidate that fails is no error, but an outcome.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no kernel `{name}`: {hint}")]
    UnknownKernel { name: String, hint: String },
    #[error("cannot read {path}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {path}: {cause}")]
    Write { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Language(#[from] foretune_compiler::LanguageError),
    #[error("{kernel} has no input `{name}`; its inputs are {known}")]
    UnknownOperand { kernel: String, name: String, known: String },
    #[error(
        "{kernel} needs its sparse operand: give `--input {operand}=FILE`, or a generator such as `--input {operand}={example}`"
    )]
    MissingInput { kernel: String, operand: String, example: String },
    #[error("{input} has {found} modes, and `{operand}` of {kernel} has {wanted}{}", if .input.to_lowercase().contains(".tns") { ". The last column of a .tns file is always the value" } else { "" })]
    Modes { kernel: String, operand: String, input: String, found: usize, wanted: usize },
    #[error(transparent)]
    Input(#[from] foretune_tensor::InputError),
    #[error("{kernel}{}: {cause}", .input.as_ref().map_or(String::new(), |input| format!(" on {input}")))]
    Size { kernel: String, input: Option<String>, cause: Box<foretune_compiler::SizeError> },
    #[error("{kernel} on {input} is refused: {cause}")]
    TooLarge { kernel: String, input: String, cause: foretune_tensor::TooLarge },
    #[error("{work} is too large for {device}: {what} needs {:.2} GB, and the limit is {:.2} GB. Use a smaller input or size, or another device", *.needed as f64 / 1e9, *.limit as f64 / 1e9)]
    TooLargeForDevice { work: String, device: String, what: String, needed: u64, limit: u64 },
    #[error(transparent)]
    Device(#[from] foretune_measure::DeviceError),
    #[error(
        "there is nothing to compare with: --compare needs an expression on the CPU, or on CUDA a plain product that cuBLAS or cuSPARSE has"
    )]
    NoVendor,
    #[error("the check failed: {0}")]
    Check(String),
    #[error(transparent)]
    Config(#[from] SpaceError),
    #[error("there is no parameter `{name}` here: {reason}")]
    AbsentParameter { name: String, reason: &'static str },
    #[error(transparent)]
    Compile(#[from] foretune_compiler::CompileError),
    #[error(transparent)]
    Measure(#[from] MeasureError),
    #[error(transparent)]
    Data(#[from] foretune_data::DataError),
    #[error("cannot use the model {path}: {cause}")]
    Model { path: PathBuf, cause: foretune_model::ModelFileError },
    #[error(
        "{what} shares no parameter with {kernel} that it varies over values of the same kind, so it cannot guide the search. It is of {knows}, and the parameters here are {parameters}"
    )]
    Unrelated { what: String, knows: String, kernel: String, parameters: String },
    #[error(
        "the model {model} shares no parameter or feature with the data, so there is nothing to fine-tune; leave out --from{}",
        if *has_code { ", or train only its view of compiled code with --code-only" } else { "" }
    )]
    UnrelatedData { model: String, has_code: bool },
    #[error(transparent)]
    Gpu(#[from] GpuError),
    #[error("{path} does not describe a GPU: {cause}")]
    GpuFile { path: PathBuf, cause: GpuError },
    #[error("{0}. If the timings are of another GPU, name it with --gpu")]
    RecordedGpu(Box<Error>),
    #[error("the multiprocessors, the clock or the bandwidth of {0} are not known, so no time can be estimated for it")]
    UndescribedGpu(String),
    #[error("the timings on {0} were not made with CUDA")]
    NotRecordedWithCuda(String),
    #[error("--gpu names one GPU, and the timings are of {}; give each GPU's files to a command of their own", .0.join(", "))]
    SeveralGpus(Vec<String>),
    #[error("the timings are not of {kernel}: {cause}")]
    NotOfKernel { kernel: String, cause: String },
    #[error("no configuration of {kernel} has an estimate, among the {compiles} compiled. For the default, {reason}")]
    NoEstimate { kernel: String, compiles: usize, reason: String },
    #[error("--device-name needs a hand-written kernel, and a --model that was trained on its timings")]
    DeviceNameNeedsModel,
    #[error("the model cannot predict for `{name}`. Name one of its devices, or a GPU of the catalogue. It knows {}", .known.join(", "))]
    UnknownDevice { name: String, known: Vec<String> },
    #[error(
        "the model's times depend on the input's `{needed}`, and {kernel} has no such size. Give the kernel a size of that name, or predict a table of rows with no kernel"
    )]
    UnmatchedSize { needed: String, kernel: String },
    #[error("the model knows nothing of the size `{name}`, so it cannot say how the time depends on it. It knows {}", if .known.is_empty() { "no size".to_owned() } else { .known.join(", ") })]
    UnknownSize { name: String, known: Vec<String> },
    #[error("--augment derives patterns from a sparse input, and {0} has none")]
    NothingToAugment(String),
    #[error("the prior {0} holds no trials")]
    EmptyPrior(PathBuf),
    #[error(transparent)]
    Train(#[from] foretune_model::TrainError),
    #[error(transparent)]
    Evaluate(#[from] foretune_model::EvaluateError),
    #[error(transparent)]
    Kernel(#[from] foretune_kernel::KernelError),
    #[error("--input is for expressions; give the argument `{0}` a `file` in the kernel.toml")]
    InputOfHandWrittenKernel(String),
    #[error("{source_file} runs only on --device {needed}")]
    WrongDevice { source_file: PathBuf, needed: DeviceKind },
    #[error("{0} is known only from imported records, so no code can be generated for it")]
    OnlyRecorded(String),
    #[error("{path}, configuration {number}: {cause}")]
    Listed { path: PathBuf, number: usize, cause: Box<SpaceError> },
    #[error("{path}: {}, and a replay needs just one. Choose it with --only, by a part of its line:{}", if *.matching == 0 { "--only matches no task".to_owned() } else { format!("{} tasks could be meant", .matching) }, indented_lines(.tasks))]
    SeveralTasks { path: PathBuf, matching: usize, tasks: Vec<String> },
    #[error("`{0}` cannot name C functions: use letters, digits and underscores, and begin with a letter")]
    Name(String),
    #[error("{0} was not written by Foretune, so it is left alone; choose another folder, or another --name")]
    WouldOverwrite(PathBuf),
    #[error(
        "{0} has been edited since it was exported, so it is left alone; move it, or choose another folder or --name"
    )]
    EditedExport(PathBuf),
    #[error("{conflict}\nThat happened during the run, so the new export was written to {folder}")]
    ExportDiverted { conflict: Box<Error>, folder: PathBuf },
    #[error(
        "nothing was exported, because {subject} ended with {failure}\nThe trials are stored, and --where can keep that configuration out"
    )]
    ExportFailed { subject: String, failure: Failure },
    #[error("no configuration gave a verified result{}", indented_lines(.0))]
    NothingVerified(Vec<FailureCount>),
    #[error("no undisturbed run was possible: {0}. Finished trials are stored, and the same command goes on from them")]
    Disturbed(String),
    #[error(
        "the default configuration is the odd one out, and cannot serve as the reference. These {} give one and the same result, which differs from the default's, and {} with the default:{}\nMend the default or choose another. If it is right, name a `reference` function, give each output an `expected` file, or leave the others out with --fix or --where",
        .agreeing.len(),
        match .supporters { 0 => "no other that was tried agrees".to_owned(), count => format!("only {count} of those tried agree") },
        indented_lines(.agreeing)
    )]
    DefaultIsOddOneOut { agreeing: Vec<Settings>, supporters: usize },
    #[error("verifying {kernel} takes about {:.0} s before anything can be measured, which {option} does not allow. Use smaller sizes, or a longer {option}", .estimate.as_secs_f64())]
    TooSlow { kernel: String, estimate: Duration, option: &'static str },
    #[error("--time was up before the first trial had ended. Use smaller sizes, or a longer --time")]
    OutOfTime,
    #[error("the search stopped before any configuration was measured")]
    NothingMeasured,
    #[error("the range {name}={low}..{high} is empty")]
    EmptyRange { name: String, low: u64, high: u64 },
    #[error("no sizes within the ranges were found that meet {0}")]
    EmptyDomain(String),
    #[error(
        "dispatch needs a folder of inputs or a range of sizes, such as --size N=8..4096; for one input, use `tune`"
    )]
    NothingToDispatch,
    #[error("{0}")]
    RecordedDispatch(String),
    #[error("dispatch exports C or CUDA, and {0} runs neither; use --device cpu or cuda")]
    NoDispatchTarget(String),
    #[error("{cause}\nThat is at {sizes}. Narrower ranges, or --where, keep such sizes out")]
    AtSizes { sizes: String, cause: Box<Error> },
    #[error("{}", Vec::from_iter(.0.iter().map(ToString::to_string)).join("\nerror: "))]
    Inputs(Vec<Error>),
    #[error("no variant that fits every input was right on all the samples{}", indented_lines(.0))]
    NoGeneralVariant(Vec<FailureCount>),
    #[error("{0} is a kernel of your own, and no expression")]
    NotAnExpression(String),
    #[error("there is nothing to report: {}", if *.is_narrowed { "no task has all the --only texts in its kernel, input or device" } else { "no trials were found; `foretune collect` and `foretune tune` store them" })]
    NothingToReport { is_narrowed: bool },
    #[error("there is no home folder to keep {0} in")]
    NoHome(&'static str),
}

/// Each item on a new line, for a list at the end of a message.
fn indented_lines(items: &[impl Display]) -> String {
    items.iter().map(|item| format!("\n  {item}")).collect()
}

impl Error {
    /// Whether the fault lies with one input, so that others can still be measured.
    pub fn concerns_one_input(&self) -> bool {
        matches!(
            self,
            Self::Input(_)
                | Self::Listed { .. }
                | Self::Modes { .. }
                | Self::Size { .. }
                | Self::TooLarge { .. }
                | Self::TooSlow { .. }
                | Self::TooLargeForDevice { .. }
        )
    }

    /// Whether a farm lost the one worker that a series of timings was on.
    pub(crate) fn is_worker_lost(&self) -> bool {
        matches!(self, Self::Measure(MeasureError::Farm(FarmError::WorkerLost)))
    }

    /// The error of work that ended because its stop flag was set.
    pub fn interruption() -> Self {
        Self::Measure(MeasureError::Interrupted)
    }

    /// Whether the work ended because its stop flag was set.
    pub fn is_interruption(&self) -> bool {
        matches!(self, Self::Measure(MeasureError::Interrupted))
    }
}
