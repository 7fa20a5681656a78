//! Options that several commands take, and the parsers of their values.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};
use foretune::{CacheMode, DType, DeviceChoice, Isa, Settings, TimeUnit};
use strum::VariantNames;

#[derive(Args)]
pub struct FormatArgs {
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct DatasetArgs {
    /// The folder of stored trials [default: foretune/dataset in your data directory]
    #[arg(long, value_name = "DIR")]
    pub dataset: Option<PathBuf>,
}

/// The options of every command that names a kernel.
#[derive(Args)]
pub struct WorkloadArgs {
    /// spmv, spmm, sddmm, mttkrp, matmul, conv2d, jacobi, gemv, reduce, a .ft file, a kernel.toml or a T1 .json file
    #[arg(required = true)]
    pub kernel: Option<String>,
    /// An operand: a .mtx, .npz, .smtx or .tns file, a generator such as rmat:scale=18,degree=16, or, for collect and dispatch, a folder
    #[arg(long, value_name = "NAME=SOURCE", value_parser = assignment::<String>)]
    pub input: Vec<(String, String)>,
    /// A size that the inputs do not give, such as N=64, or, for dispatch, a range such as N=8..4096
    #[arg(long, value_name = "NAME=SIZE", value_parser = assignment::<Size>)]
    pub size: Vec<(String, Size)>,
    /// The type of an expression's values
    #[arg(long, default_value_t, value_parser = one_of::<DType>())]
    pub dtype: DType,
    /// auto, cpu, cuda[:I] or wgpu[:I]; several GPUs as cuda:0,cuda:1 or cuda:all
    #[arg(long, default_value = "auto", value_delimiter = ',')]
    pub device: Vec<DeviceChoice>,
    /// Tune for an older processor; any but native implies --device cpu
    #[arg(long, default_value_t, value_parser = one_of::<Isa>())]
    pub isa: Isa,
    /// Threads on the CPU [default: the physical cores that this process may use]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// Whether a timed call finds its data in the caches
    #[arg(long, default_value_t, value_parser = one_of::<CacheMode>())]
    pub cache: CacheMode,
    /// Keep a parameter at one value
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment::<String>)]
    pub fix: Vec<(String, String)>,
    /// Keep only the configurations that meet a condition, such as 'unroll <= 4'; for dispatch, also the sizes, as in 'M * N <= 1e6'
    #[arg(long = "where", value_name = "EXPR")]
    pub conditions: Vec<String>,
    /// On wgpu, use this adapter's own limits on workgroups and bindings [default: those that every WebGPU adapter has]
    #[arg(long)]
    pub adapter_limits: bool,
    /// Leave out generated schedules whose results vary from run to run; at present none does
    #[arg(long)]
    pub deterministic: bool,
    /// Decides the search's random choices
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    pub dataset_args: DatasetArgs,
    #[command(flatten)]
    pub format: FormatArgs,
}

#[derive(Clone, Copy)]
pub enum Size {
    One(u64),
    /// A range that includes both ends.
    Range(u64, u64),
}

impl FromStr for Size {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Some((low, high)) = text.split_once("..") else { return text.parse().map(Self::One) };
        Ok(Self::Range(low.trim().parse()?, high.trim_start_matches('=').trim().parse()?))
    }
}

#[derive(Args)]
pub struct InterferenceArgs {
    /// A timing is not used if other processes took more than this share of a sample. 1 accepts every timing
    #[arg(long, value_name = "SHARE", value_parser = share, env = "FORETUNE_MAX_INTERFERENCE", default_value_t = foretune::DEFAULT_MAX_INTERFERENCE)]
    pub max_interference: f64,
}

/// The options of every command that measures.
#[derive(Args)]
pub struct MeasurementArgs {
    /// The longest that one trial may take, such as 30s [default: 10s, and more on large inputs]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub interference: InterferenceArgs,
    #[command(flatten)]
    pub farm: FarmArgs,
    /// Only the farm's workers whose class begins so, or whose device has this in its name
    #[arg(long, value_name = "CLASS", requires = "farm")]
    pub farm_class: Option<String>,
}

#[derive(Args, Clone)]
pub struct FarmArgs {
    /// Use a farm: the NATS server at nats://HOST:PORT, or with no URL the one that the credentials name
    #[arg(long, value_name = "URL")]
    pub farm: Option<Option<String>>,
    /// A file that `farm serve` wrote, or a NATS .creds file [default: with a URL, FORETUNE_FARM_USER and
    /// FORETUNE_FARM_PASSWORD or FORETUNE_FARM_TOKEN; or else foretune/farm/credentials.toml in your config directory]
    #[arg(long, value_name = "FILE", requires = "farm")]
    pub farm_credentials: Option<PathBuf>,
    /// The certificate of the authority that signed the server's [default: those that the system trusts]
    #[arg(long, value_name = "FILE", requires = "farm")]
    pub farm_ca: Option<PathBuf>,
}

#[derive(Args)]
pub struct ModelArgs {
    /// A model from `foretune train`, or `none` to learn only from this task's own trials [default: `shipped`, where it applies]
    #[arg(long, value_name = "PATH|shipped|none")]
    pub model: Option<PathBuf>,
}

/// How a table of another tool's results is read.
#[derive(Args)]
pub struct ColumnArgs {
    /// The column of a table that holds the time [default: the one that is named like a time]
    #[arg(long, value_name = "NAME")]
    pub time_column: Option<String>,
    /// s, ms, us or ns [default: what the file says, or else ms]
    #[arg(long, value_name = "UNIT")]
    pub time_unit: Option<TimeUnit>,
    /// Columns of a table that are not parameters
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub ignore: Vec<String>,
    /// The columns of a table that are parameters [default: told from their names and values]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub parameter_columns: Vec<String>,
    /// Columns of a table that describe the input and are never tuned, such as m,k,n
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub input_columns: Vec<String>,
}

/// The kernel and the device that another tool's results belong to.
#[derive(Args)]
pub struct ImportArgs {
    /// The kernel that was measured: its file, or a name [default: what the results say]
    #[arg(long)]
    pub kernel: Option<String>,
    /// The device that it was measured on [default: what the results say, or else their file's name]
    #[arg(long, value_name = "NAME")]
    pub device_name: Option<String>,
    #[command(flatten)]
    pub columns: ColumnArgs,
}

/// Which of a CUDA kernel's recorded trials are compiled, and for what.
#[derive(Args)]
pub struct CodeArgs {
    /// The GPU that --kernel's code is compiled for: a part of its name, or a .toml file [default: the one that the results name]
    #[arg(long, value_name = "NAME|FILE", requires = "kernel")]
    pub gpu: Option<String>,
    /// The trials of each GPU whose code is compiled and analysed; 0 turns that off
    #[arg(long, value_name = "N", default_value_t = foretune::DEFAULT_CODE_SAMPLES)]
    pub compiles: usize,
}

#[derive(Args)]
pub struct ConfigArgs {
    /// Such as '{"format": "sell", "vector": 4}'; the other parameters take their defaults
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = |text: &str| serde_json::from_str::<Settings>(text))]
    pub config: Settings,
}

pub fn one_of<T: VariantNames + FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static>()
-> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(T::VARIANTS).try_map(|word| word.parse::<T>())
}

fn assignment<T: FromStr<Err: Display>>(text: &str) -> Result<(String, T), String> {
    let (name, value) = text.split_once('=').ok_or("expected a name, `=` and a value, as in A=matrix.mtx or N=64")?;
    Ok((name.trim().to_owned(), value.parse().map_err(|cause| format!("`{value}`: {cause}"))?))
}

/// Parses a duration. A bare number is in seconds.
pub fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    humantime::parse_duration(&if text.parse::<f64>().is_ok() { format!("{text}s") } else { text.to_owned() })
}

fn share(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or_else(|| "expected a number from 0 to 1".to_owned())
}
