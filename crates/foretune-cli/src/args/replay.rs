//! The options that only `tune --replay` takes.

use clap::Args;

/// Which records a replay searches, and for what. Each conflicts with a kernel, and so needs `--replay`.
#[derive(Args)]
pub struct ReplayArgs {
    /// The CUDA kernel that the replayed file is of. The search then compiles and analyses candidates too
    #[arg(long = "kernel", value_name = "KERNEL", conflicts_with = "kernel")]
    pub source: Option<String>,
    /// With --kernel, the GPU that was recorded: a part of its name, or a .toml file [default: the one that the file names]
    #[arg(long, value_name = "NAME|FILE", requires = "source", conflicts_with = "kernel")]
    pub gpu: Option<String>,
    /// Of a replayed file's several tasks, the one that has this in its kernel, input, device or id
    #[arg(long, value_name = "TEXT", conflicts_with = "kernel")]
    pub only: Vec<String>,
    /// The column or measurement that a replay ranks by [default: the file's objective, or else the time]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["kernel", "time_column"])]
    pub objective: Option<String>,
    /// More of the replayed objective is better [default: where it is a throughput]
    #[arg(long, conflicts_with = "kernel")]
    pub maximize: bool,
    /// Less of the replayed objective is better [default: where it is a time or an energy]
    #[arg(long, conflicts_with_all = ["kernel", "maximize"])]
    pub minimize: bool,
}
