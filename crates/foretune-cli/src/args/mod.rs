//! The command line: each command, and its own options. `shared` has those that several take.

mod farm;
mod replay;
mod shared;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use foretune::{DeviceChoice, DispatchOptions, Isa, Sampling, Shard, Split, StrategyKind};

pub use self::farm::FarmCommand;
pub use self::replay::ReplayArgs;
pub use self::shared::{
    CodeArgs, ColumnArgs, ConfigArgs, DatasetArgs, FarmArgs, FormatArgs, ImportArgs, InterferenceArgs, MeasurementArgs,
    ModelArgs, Size, WorkloadArgs,
};
use self::shared::{duration, one_of};

/// Finds the fastest version of a compute kernel with few measurements.
#[derive(Parser)]
#[command(name = "foretune", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Search for a kernel's fastest configuration on one input
    Tune(TuneArgs),
    /// Export a few variants and a selector, for a folder of inputs or a range of sizes
    Dispatch(DispatchArgs),
    /// Measure until each input has enough trials to train on
    Collect(CollectArgs),
    /// Train a cost model on stored trials
    Train(TrainArgs),
    /// Report a model's accuracy on trials that it has not seen
    Evaluate(EvaluateArgs),
    /// List the configurations that are expected to be fastest, or predict a table's rows, without measuring
    Predict(PredictArgs),
    /// Write an HTML page with charts and a table of stored trials
    Report(ReportArgs),
    /// Verify and time one configuration
    Measure(MeasureArgs),
    /// Print the source of one configuration
    Emit(EmitArgs),
    /// Show a kernel's parameters, constraints and number of configurations
    Space(SpaceArgs),
    /// Show an expression's operands, in the order that its export takes them
    Operands {
        /// A built-in name or a .ft file
        kernel: String,
        #[command(flatten)]
        format: FormatArgs,
    },
    /// Show what can run here, and why the rest cannot, or a farm's workers
    Devices(DevicesArgs),
    /// Run a farm's server
    #[command(subcommand)]
    Farm(FarmCommand),
    /// Measure for a farm, on this machine's devices
    Worker(WorkerArgs),
    /// Look at the dataset, import into it, or export it
    #[command(subcommand)]
    Data(DataCommand),
    /// Check that a device survives a faulting kernel, or that a WGSL export runs on it
    Check(CheckArgs),
    /// Keep a model loaded, and answer the Python package's tables on standard input
    #[command(hide = true)]
    ServePredictions { model: PathBuf },
    /// Print a shell's completions for this command
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
#[command(mut_arg("farm_credentials", |file| file.requires(clap::builder::Resettable::Reset)))]
pub struct WorkerArgs {
    #[command(flatten)]
    pub farm: FarmArgs,
    /// auto, cpu, cuda[:I] or wgpu[:I]; several GPUs as cuda:0,cuda:1 or cuda:all
    #[arg(long, default_value = "auto", value_delimiter = ',')]
    pub device: Vec<DeviceChoice>,
    /// Stand in for an older processor; any but native implies --device cpu
    #[arg(long, default_value_t, value_parser = one_of::<Isa>())]
    pub isa: Isa,
    /// Where it keeps binaries and inputs, and the only place where it writes [default: foretune in your cache directory]
    #[arg(long, value_name = "DIR")]
    pub cache_folder: Option<PathBuf>,
    /// The most that it keeps there
    #[arg(long, value_name = "MIB", default_value_t = 2048, value_parser = value_parser!(u64).range(1..))]
    pub cache_limit: u64,
}

#[derive(Args)]
pub struct DevicesArgs {
    #[command(flatten)]
    pub farm: FarmArgs,
    #[command(flatten)]
    pub format: FormatArgs,
}

#[derive(Args)]
#[command(mut_arg("kernel", |kernel| kernel.required(false).required_unless_present("replay")))]
pub struct TuneArgs {
    #[command(flatten)]
    pub workload_args: WorkloadArgs,
    /// Search the timings recorded in this file as if they were a device, and store nothing
    #[arg(long, value_name = "FILE", conflicts_with_all = ["kernel", "input", "size", "export", "compare", "farm"])]
    pub replay: Option<PathBuf>,
    #[command(flatten)]
    pub replay_args: ReplayArgs,
    #[command(flatten)]
    pub columns: ColumnArgs,
    /// New measurements; stored ones are free [default: until further gain is unlikely]
    #[arg(long, value_name = "N")]
    pub budget: Option<usize>,
    /// Minimise the time of one preparation and this many runs
    #[arg(long, value_name = "N", default_value_t = foretune::DEFAULT_CALLS)]
    pub calls: std::num::NonZeroU64,
    /// Stop searching after this long, such as 2m
    #[arg(long, value_parser = duration)]
    pub time: Option<Duration>,
    #[command(flatten)]
    pub model_args: ModelArgs,
    /// First learn from these dataset folders, Kernel Tuner caches, T4 results, or CSV or Parquet tables
    #[arg(long, value_name = "DATA", num_args = 1..)]
    pub prior: Vec<PathBuf>,
    /// How candidates are chosen
    #[arg(long, default_value_t, value_parser = one_of::<StrategyKind>())]
    pub strategy: StrategyKind,
    /// On CUDA, compile and analyse up to this many candidates to choose what to measure; 0 turns that off [default: up to 150]
    #[arg(long, value_name = "N")]
    pub compiles: Option<usize>,
    /// Draw on no stored trial, and on no model that is not named
    #[arg(long)]
    pub isolated: bool,
    /// Time MKL, cuSPARSE or cuBLAS at its best beside the winner, or on a CPU with no MKL, the plain loop
    #[arg(long)]
    pub compare: bool,
    /// Write the winner to this folder, as standalone C, CUDA or WGSL
    #[arg(long, value_name = "DIR")]
    pub export: Option<PathBuf>,
    /// The name of the exported files and functions [default: the kernel's]
    #[arg(long, requires = "export")]
    pub name: Option<String>,
    #[command(flatten)]
    pub measurement: MeasurementArgs,
}

#[derive(Args)]
#[command(mut_arg("kernel", |kernel| kernel.required(false).required_unless_present("replay")))]
pub struct DispatchArgs {
    #[command(flatten)]
    pub workload_args: WorkloadArgs,
    /// Fit the selector to the timings in these files, and export it as a C header and as JSON; nothing is measured
    #[arg(long, value_name = "DATA", num_args = 1.., conflicts_with_all = ["kernel", "input", "size", "fix", "conditions", "samples", "budget", "model", "farm"])]
    pub replay: Vec<PathBuf>,
    /// With --replay, the one kernel that all the files are of [default: what they say, or else their names]
    #[arg(long = "kernel", value_name = "NAME", conflicts_with = "kernel")]
    pub recorded_kernel: Option<String>,
    #[command(flatten)]
    pub columns: ColumnArgs,
    /// Write the variants and their selector to this folder, as standalone C or CUDA
    #[arg(long, value_name = "DIR")]
    pub export: PathBuf,
    /// The name of the exported files and functions [default: the kernel's]
    #[arg(long)]
    pub name: Option<String>,
    /// The most variants, counting the general one
    #[arg(long, value_name = "N", default_value_t = DispatchOptions::default().max_variants)]
    pub max_variants: NonZeroUsize,
    /// The inputs to tune, before half as many again near the borders [default: 24 of a range, and up to 64 of a folder]
    #[arg(long, value_name = "N")]
    pub samples: Option<NonZeroUsize>,
    /// Trials for each sample, counting stored ones
    #[arg(long, value_name = "N", default_value_t = DispatchOptions::default().budget)]
    pub budget: NonZeroUsize,
    /// Minimise the time of one preparation and this many runs
    #[arg(long, value_name = "N", default_value_t = foretune::DEFAULT_CALLS)]
    pub calls: std::num::NonZeroU64,
    #[command(flatten)]
    pub model_args: ModelArgs,
    /// Draw on no stored trial, and on no model that is not named
    #[arg(long)]
    pub isolated: bool,
    #[command(flatten)]
    pub measurement: MeasurementArgs,
}

#[derive(Args)]
pub struct CollectArgs {
    #[command(flatten)]
    pub workload_args: WorkloadArgs,
    /// Distinct configurations for each input, counting stored and failed ones
    #[arg(long, value_name = "N", default_value_t = 64)]
    pub samples: usize,
    /// `mixed` takes uniform and promising configurations in equal numbers
    #[arg(long, default_value_t, value_parser = one_of::<Sampling>())]
    pub sampling: Sampling,
    /// Also measure this many patterns that are derived from each input
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub augment: usize,
    /// Measure only part I of N, beside the other parts, into one dataset
    #[arg(long, value_name = "I/N", conflicts_with = "farm")]
    pub shard: Option<Shard>,
    /// Measure just the configurations in this CSV, Parquet or JSON file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["samples", "sampling"])]
    pub configs: Option<PathBuf>,
    /// List every trial of these inputs in the JSON, stored ones too
    #[arg(long, requires = "json")]
    pub list_trials: bool,
    #[command(flatten)]
    pub model_args: ModelArgs,
    #[command(flatten)]
    pub measurement: MeasurementArgs,
}

#[derive(Args)]
pub struct TrainArgs {
    /// Dataset folders, Kernel Tuner caches, T4 results, or CSV or Parquet tables [default: your dataset]
    pub data: Vec<PathBuf>,
    #[command(flatten)]
    pub import_args: ImportArgs,
    #[command(flatten)]
    pub interference: InterferenceArgs,
    /// The file to write
    #[arg(long, short, value_name = "MODEL")]
    pub output: PathBuf,
    /// Fine-tune this model, or `shipped`, and do not start anew
    #[arg(long, value_name = "MODEL")]
    pub from: Option<PathBuf>,
    #[command(flatten)]
    pub code_args: CodeArgs,
    /// Train only the view of compiled code. The model's networks stay those of --from, or else the shipped ones
    #[arg(long, requires = "kernel")]
    pub code_only: bool,
    /// cpu or wgpu[:I]
    #[arg(long, default_value = "cpu")]
    pub device: DeviceChoice,
    /// The most rounds for each network, if it has not stopped by itself
    #[arg(long, value_name = "N")]
    pub rounds: Option<NonZeroUsize>,
    /// Decides the folds and the first weights
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    pub format: FormatArgs,
}

#[derive(Args)]
pub struct EvaluateArgs {
    /// Dataset folders, Kernel Tuner caches, T4 results, or CSV or Parquet tables [default: your dataset]
    pub data: Vec<PathBuf>,
    #[command(flatten)]
    pub import_args: ImportArgs,
    #[command(flatten)]
    pub interference: InterferenceArgs,
    /// A model from `foretune train` [default: `shipped`, unless --split is given]
    #[arg(long)]
    pub model: Option<PathBuf>,
    /// Score the estimate from --kernel's compiled code, and what the model adds to it when it is trained without that kernel
    #[arg(long, requires = "kernel", conflicts_with_all = ["split", "predictions", "rounds"])]
    pub code: bool,
    #[command(flatten)]
    pub code_args: CodeArgs,
    /// Hold out each part in turn, and train on the rest; with --model, only group the figures so
    #[arg(long, value_parser = one_of::<Split>())]
    pub split: Option<Split>,
    /// Write each trial's measured and predicted time to this .csv, .parquet or .json file
    #[arg(long, value_name = "FILE")]
    pub predictions: Option<PathBuf>,
    /// With --split, the most rounds for each network
    #[arg(long, value_name = "N", conflicts_with = "model")]
    pub rounds: Option<NonZeroUsize>,
    /// Decides the parts of a split, and the first weights
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    pub format: FormatArgs,
}

#[derive(Args)]
#[command(mut_arg("kernel", |kernel| kernel.required(false).required_unless_present_all(["model", "configs"])))]
#[command(mut_arg("input", |input| input.requires("kernel")), mut_arg("size", |size| size.requires("kernel")))]
#[command(mut_arg("fix", |fix| fix.requires("kernel")), mut_arg("conditions", |condition| condition.requires("kernel")))]
pub struct PredictArgs {
    #[command(flatten)]
    pub workload_args: WorkloadArgs,
    /// How many configurations to list
    #[arg(long, value_name = "N", default_value_t = 10)]
    pub top: usize,
    /// Score the configurations in this CSV, Parquet or JSON file instead. With no kernel, its rows give their inputs and devices too
    #[arg(long, value_name = "FILE", conflicts_with = "top")]
    pub configs: Option<PathBuf>,
    /// Predict for this device of the model's, or this GPU of the catalogue [default: this machine's, or else the model's]
    #[arg(long, value_name = "NAME")]
    pub device_name: Option<String>,
    /// Predict from the compiled code, for a GPU that need not be here: a part of its name, such as A100, or a .toml file
    #[arg(long, value_name = "NAME|FILE", requires = "kernel", conflicts_with_all = ["device", "device_name", "isa", "threads"])]
    pub gpu: Option<String>,
    /// On CUDA, compile this many configurations in search of the fastest; without --gpu, 0 compiles nothing
    #[arg(long, value_name = "N", default_value_t = foretune::DEFAULT_PREDICT_COMPILES)]
    pub compiles: usize,
    /// Write the predictions to this .csv, .parquet or .json file
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub model_args: ModelArgs,
    /// Draw on no stored trial, and on no model that is not named
    #[arg(long)]
    pub isolated: bool,
}

#[derive(Args)]
pub struct ReportArgs {
    /// Dataset folders, Kernel Tuner caches, T4 results, or CSV or Parquet tables [default: your dataset]
    pub data: Vec<PathBuf>,
    #[command(flatten)]
    pub dataset_args: DatasetArgs,
    #[command(flatten)]
    pub import_args: ImportArgs,
    #[command(flatten)]
    pub interference: InterferenceArgs,
    /// The .html file to write
    #[arg(long, short, value_name = "FILE")]
    pub output: PathBuf,
    /// Only the tasks that have this in the name of their kernel, input or device
    #[arg(long, value_name = "TEXT")]
    pub only: Vec<String>,
    /// Plot predictions by models that are each trained without a part of the data
    #[arg(long, value_parser = one_of::<Split>(), conflicts_with = "model")]
    pub split: Option<Split>,
    #[command(flatten)]
    pub model_args: ModelArgs,
    #[command(flatten)]
    pub format: FormatArgs,
}

#[derive(Args)]
pub struct MeasureArgs {
    #[command(flatten)]
    pub workload_args: WorkloadArgs,
    #[command(flatten)]
    pub config_args: ConfigArgs,
    #[command(flatten)]
    pub measurement: MeasurementArgs,
}

#[derive(Args)]
pub struct EmitArgs {
    #[command(flatten)]
    pub workload_args: WorkloadArgs,
    /// The language to print [default: that of --device, and C for auto]
    #[arg(long, value_enum)]
    pub target: Option<Language>,
    /// Print CUDA for a GPU that need not be here: a part of its name, such as A100, or a .toml file
    #[arg(long, value_name = "NAME|FILE", conflicts_with_all = ["target", "device", "isa", "threads"])]
    pub gpu: Option<String>,
    #[command(flatten)]
    pub config_args: ConfigArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Language {
    C,
    Cuda,
    Wgsl,
}

#[derive(Args)]
pub struct CheckArgs {
    #[command(flatten)]
    pub workload_args: WorkloadArgs,
    /// The .json of a WGSL export, to build and verify
    #[arg(long, value_name = "FILE")]
    pub exported: Option<PathBuf>,
    #[command(flatten)]
    pub measurement: MeasurementArgs,
}

#[derive(Args)]
pub struct SpaceArgs {
    #[command(flatten)]
    pub workload_args: WorkloadArgs,
    /// Show the space that every device of this language has, with none at hand
    #[arg(long, value_enum)]
    pub target: Option<Language>,
    /// Show the space of a GPU that need not be here: a part of its name, such as A100, or a .toml file
    #[arg(long, value_name = "NAME|FILE", conflicts_with_all = ["target", "device", "isa", "threads"])]
    pub gpu: Option<String>,
}

#[derive(Subcommand)]
pub enum DataCommand {
    /// Count the stored trials of each kernel, input and device
    Show {
        #[command(flatten)]
        dataset_args: DatasetArgs,
        #[command(flatten)]
        format: FormatArgs,
    },
    /// Merge small files, so that the dataset is quick to open
    Compact {
        #[command(flatten)]
        dataset_args: DatasetArgs,
        #[command(flatten)]
        format: FormatArgs,
    },
    /// Add Kernel Tuner caches, T4 results, or CSV or Parquet tables
    Import {
        #[arg(required = true)]
        files: Vec<PathBuf>,
        #[command(flatten)]
        import_args: ImportArgs,
        #[command(flatten)]
        dataset_args: DatasetArgs,
        #[command(flatten)]
        format: FormatArgs,
    },
    /// Write one table with a row for each trial, or T4 results
    Export {
        /// A .csv or .parquet file, or .json for T4
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
        #[command(flatten)]
        dataset_args: DatasetArgs,
        #[command(flatten)]
        format: FormatArgs,
    },
}
