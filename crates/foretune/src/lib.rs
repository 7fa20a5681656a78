//! Foretune finds the fastest version of a kernel with few measurements.
//!
//! Describe the work with a [`Request`], and [`Workload::load`] it. Then [`tune`] it, [`collect`] timings to
//! [`train`] a model on, or [`predict`] without measuring. [`dispatch`] tunes for a range of inputs.
//! Every function returns a report and prints nothing.
//!
//! ```
//! use foretune::{Device, Request, Workload};
//!
//! let request = Request::new("spmv").input("A", "banded:rows=1000,band=2");
//! let workload = Workload::load(&request, &Device::cpu())?;
//! assert!(workload.emit(&Default::default())?.contains("spmv_prepare"));
//! # Ok::<(), foretune::Error>(())
//! ```

mod check;
mod collect;
mod compare;
mod dispatch;
mod error;
mod export;
mod finals;
mod import;
mod input;
mod kernel;
mod learn;
mod predict;
mod prior;
mod replay;
mod report;
mod request;
mod run;
mod search;
mod shard;
mod shipped;
mod summary;
mod tune;
mod workload;

pub use check::{FaultCheck, check_faults, check_wgsl_export};
pub use collect::{CollectOptions, CollectReport, Sampling, collect};
pub use compare::{Bound, Comparison};
pub use dispatch::{DispatchOptions, DispatchReport, Node, Rejected, SampleReport, Slowdown, VariantReport, dispatch};
pub use error::Error;
pub use export::Destination;
pub use finals::{Finalist, Speedup};
pub use foretune_compiler::{Coarsening, Declaration, Factor, Role, Throughput};
pub use foretune_core::{
    CacheMode, Count, DType, DeviceInfo, Failure, FailureKind, GpuLanguage, Hardware, InputInfo, Isa, Outcome, Records,
    Settings, Space, Task, Timer, Timing, Trial, Value, Verification, stats,
};
pub use foretune_data::{Compaction, Dataset, ImportOptions, KernelName, Sources, TimeUnit, export as export_records};
pub use foretune_kernel::Language;
pub use foretune_measure::{
    Access, Details, Device, DeviceChoice, DeviceError, Farm, FarmError, Notice, Toolchain, WORKER_COMMAND,
    WorkerCache, WorkerOptions, WorkerRecord, serve,
};
pub use foretune_model::{
    Accuracy, COVERAGE, Evaluation, Model, Provenance, Split, TrainOptions, TrainProgress, Validation,
};
pub use foretune_search::StrategyKind;
pub use import::{FileReport, import, kernel_name};
pub use kernel::operands;
pub use learn::{Judged, TrainReport, evaluate, load_model, train};
pub use predict::{Predicted, Predictions, Wanted, predict};
pub use prior::{Learned, Prior};
pub use replay::{ReplayReport, replay};
pub use report::{ReportOptions, ReportSize, report};
pub use request::Request;
pub use run::{Environment, Event, default_cache_folder, default_dataset, measure};
pub use shard::Shard;
pub use shipped::{SHIPPED, shipped_model, shipped_model_for};
pub use summary::{FailureCount, Suspect, TaskSummary, count_failures, summarize, suspects};
pub use tune::{DEFAULT_CALLS, StopReason, TuneOptions, TuneReport, tune};
pub use workload::Workload;
