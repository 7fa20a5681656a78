//! Foretune finds the fastest version of a kernel with few measurements.
//!
//! ```standalone_crate
//! use foretune::{Dataset, Destination, Device, Environment, Request, TuneOptions, Workload};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     // Candidates run in a child process, so that a crash costs one trial. This program can be that child.
//!     let worker = foretune::own_worker()?;
//!     let folder = tempfile::tempdir()?;
//!     let environment = Environment { worker, ..Environment::new(Dataset::at(folder.path().join("trials")))? };
//!     # let environment = Environment { cache_folder: folder.path().join("cache"), ..environment };
//!
//!     let (request, device) = (Request::new("spmm").size("N", 8).input("A", "banded:rows=1000"), Device::cpu());
//!     let workload = Workload::load(&request, &device)?;
//!     let destination = Destination::new(&workload, folder.path(), None)?;
//!
//!     let model = foretune::shipped_model_for(&request, &device);
//!     let options = TuneOptions { budget: Some(4), model: model.as_ref(), ..TuneOptions::default() };
//!     let found = foretune::tune(&workload, &environment, &options, |_event| {})?;
//!     println!("{} is the fastest of {}", found.best.config, found.trials.len());
//!
//!     let files = destination.write(&workload, &found)?;
//!     assert!(std::fs::read_to_string(&files[0])?.contains("spmm_prepare"));
//!     Ok(())
//! }
//! ```
//!
//! | To | Call |
//! |---|---|
//! | Name a kernel, its input and its sizes | [`Request`], [`Workload::load`] |
//! | Search, and export the winner | [`tune`], [`Destination`] |
//! | Export for a folder of inputs or a range of sizes | [`dispatch`], or from recorded timings [`dispatch_recorded`] |
//! | Gather timings, or take in another tool's | [`collect`], [`measure`], [`import`] |
//! | Make, judge and ask a model | [`train`], [`evaluate`], [`predict`], [`predict_rows`] |
//! | Predict a CUDA kernel with no GPU, or learn from its code | [`described_gpu`], [`predict_from_code`], [`sample_code`] |
//! | Search recorded timings | [`replay`] |
//! | Look at stored trials | [`Dataset`], [`summarize`], [`report`] |
//!
//! Every function returns what it found, and prints nothing. Long ones tell their progress as [`Event`]s, and end early
//! when their `stop` flag is set.
//!
//! # Reading guide
//!
//! There is one tuning loop, `SearchLoop::run` in `tune/search`, and its roles are those of TVM's MetaSchedule. A trial
//! takes this path from its proposal to the disk:
//!
//! | Phase | Who does it | Where |
//! |---|---|---|
//! | Propose | A `Strategy` picks configurations, and may ask the cost model, a `Surrogate`. | `foretune-search` |
//! | Build | The workload's `TunableKernel` generates each one's `Job`, and the `Builder` compiles the batch. | `workload`, `foretune-measure` |
//! | Run | A `Runner` has a worker process verify and time each. It is one worker, a pool, a farm or a replay. | `foretune-measure`, `tune/replay` |
//! | Record | The `Database` makes a [`Trial`], and appends it to the dataset's journal before anyone hears of it. A disturbed candidate is not stored. | `measure/database.rs`, `foretune-data` |
//! | Update | The model and the strategy are told the outcomes. | `tune/search` |
//!
//! `measure/pipeline.rs` joins build, run and record. After the loop, `tune/remeasure` times the finalists again.
//!
//! | To add | Implement | And name it in |
//! |---|---|---|
//! | A search strategy | `foretune_search::Strategy` | [`StrategyKind`] |
//! | A runtime, such as OpenCL | `Runtime`, in `foretune-measure`, whose guide has the steps | [`DeviceChoice`] |
//! | A way to reach workers | `foretune_measure::DeviceRunner` | `foretune_measure::open_runner` |
//! | A kind of kernel | `TunableKernel`, in `workload/tunable.rs` | `workload/load.rs` |

mod code;
mod collect;
mod data;
mod dispatch;
mod error;
mod event;
mod export;
mod files;
mod learn;
mod measure;
mod report;
mod tune;
mod workload;

pub use code::estimator::Screening;
pub use code::gpu::described_gpu;
pub use code::samples::{CodeSamples, DEFAULT_CODE_SAMPLES, sample_code};
pub use code::source::CodeSource;
pub use collect::options::{CollectOptions, Sampling};
pub use collect::shard::Shard;
pub use collect::{CollectReport, collect};
pub use data::disturbed::discard_disturbed;
pub use data::import::{FileReport, import, kernel_name};
pub use data::summary::{FailureCount, Suspect, TaskSummary, count_failures, summarize, suspects};
pub use dispatch::recorded::{DeviceSelector, Formula, RecordedDispatch, RecordedDispatchOptions, dispatch_recorded};
pub use dispatch::{DispatchOptions, DispatchReport, Node, Rejected, SampleReport, Slowdown, VariantReport, dispatch};
pub use error::Error;
pub use event::Event;
pub use export::{Destination, Exported};
pub use foretune_analysis::{Bottleneck, OccupancyLimit, Profile, Unit};
pub use foretune_compiler::{Coarsening, Declaration, Factor, Role, Throughput};
pub use foretune_core::{
    CacheMode, Count, DEFAULT_MAX_INTERFERENCE, DType, Description, DeviceInfo, DeviceKind, Failure, FailureCause,
    FailureKind, Frame, GpuLanguage, GpuSpecification, Hardware, InputInfo, Isa, Outcome, Real, Records, Settings,
    Space, Task, Timer, Timing, Trial, Value, Verification, stats,
};
pub use foretune_data::{
    Compaction, Dataset, Direction, Goal, ImportOptions, KernelName, Objective, Ranking, Sources, TimeUnit,
    export as export_records,
};
pub use foretune_kernel::Language;
pub use foretune_measure::{
    Device, DeviceChoice, DeviceError, Endpoint, Farm, FarmError, FarmOptions, FarmServer, Notice, ServerOptions,
    SkippedGpu, Toolchain, WORKER_COMMAND, WorkerCache, WorkerDetails, WorkerOptions, WorkerRecord,
};
pub use foretune_model::{
    Accuracy, Baseline, COVERAGE, CodeAccuracy, CodeMethod, CodeModel, CodeSample, Evaluation, Model, Provenance,
    QueryError, RowPrediction, Split, TablePredictions, TrainOptions, TrainProgress, Validation,
};
pub use foretune_search::StrategyKind;
pub use learn::predict::{ConfigSelection, PredictOptions, Predicted, Predictions, predict};
pub use learn::predict_code::{DEFAULT_PREDICT_COMPILES, predict_from_code};
pub use learn::predict_rows::{PredictedRows, predict_rows, write_predictions};
pub use learn::shipped::{SHIPPED, shipped_model, shipped_model_for};
pub use learn::{
    EvaluationMode, TrainReport, ensure_model_can_be_written, evaluate, load_model, train, write_code_model,
};
pub use measure::check::{FaultCheck, check_faults, check_wgsl_export};
pub use measure::environment::{Environment, default_cache_folder, default_dataset, own_worker};
pub use measure::measure;
pub use report::{ReportOptions, ReportSize, report};
pub use tune::compare::{Bound, Comparison};
pub use tune::limits::StopReason;
pub use tune::options::{DEFAULT_CALLS, TuneOptions};
pub use tune::prior::Prior;
pub use tune::remeasure::{Finalist, Speedup};
pub use tune::replay::{ReplayReport, ReplaySelection, replay, replay_selection};
pub use tune::report::TuneReport;
pub use tune::transfer::TransferSummary;
pub use tune::tune;
pub use workload::Workload;
pub use workload::expression::operands;
pub use workload::request::Request;
