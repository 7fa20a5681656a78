//! The messages between a local runner and its worker process. Each is one line of JSON.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use foretune_core::{BlasCall, CFunction, Failure, GpuProgram, Problem, SparseCall, Timer, Timing};
use serde::{Deserialize, Serialize};

use crate::Analysed;
use crate::device::Address;

/// The subcommand that starts a worker for the code analysis. It reads an [`AnalysisSetup`], and then [`CompiledJob`]s.
pub(crate) const ANALYSE: &str = "analyse";

/// A compiled [`CFunction`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Symbol {
    pub library: PathBuf,
    pub entry: String,
    pub arguments: Vec<String>,
}

impl Symbol {
    pub fn new(function: &CFunction, library: PathBuf) -> Self {
        Self { library, entry: function.entry.clone(), arguments: function.arguments.clone() }
    }
}

/// A compiled job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CompiledJob {
    /// The packer, with its options.
    pub prepare: Option<(Symbol, Vec<i64>)>,
    pub body: Runnable,
    /// See [`foretune_core::Stages::unscaled`].
    pub unscaled: Option<Runnable>,
}

/// A compiled [`foretune_core::Body`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Runnable {
    C(Symbol),
    /// CUDA comes with its cubin. WGSL is compiled by the driver.
    Launches {
        program: GpuProgram,
        module: Option<PathBuf>,
    },
    Sparse(SparseCall),
    Blas(BlasCall),
}

/// The first line that a worker reads. The bytes of the problem's blobs follow it, in the operands' order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub problem: Problem,
    pub address: Address,
    /// The code that computes the expected outputs. Where files give them all, it is the default configuration, if that
    /// compiled.
    pub reference: Option<CompiledJob>,
    /// For cold-cache timing, the number of bytes to write before each call.
    pub evicted_bytes: Option<usize>,
    /// On the CPU, the function that writes those bytes.
    pub evictor: Option<Symbol>,
    /// The number of cores that the worker's threads may run on.
    pub cores: usize,
    /// See [`crate::RunnerOptions::max_interference`].
    pub max_interference: f64,
    /// Whether a hand-written reference may be run on inputs other than the given ones.
    pub may_probe: bool,
}

/// The first line that an analysing worker reads. The bytes of the blobs follow it, as they follow a [`Setup`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct AnalysisSetup {
    /// The problem with only the operands that are allocated. The others read as zeros.
    pub allocated: Problem,
    /// The size of every operand.
    pub operand_bytes: BTreeMap<String, u64>,
    /// The architecture that the candidates are compiled for, such as `sm_90`.
    pub target: String,
}

/// What a worker process is asked to do, after its [`Setup`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Tries a hand-written reference on inputs other than the given ones. It may crash or hang on them.
    ProbeReference,
    /// Sets the control kernel, before any timing. Without a control, times are not normalised.
    Control(Box<CompiledJob>),
    /// Verifies a candidate without timing it.
    Verify(Box<CompiledJob>),
    /// Times a candidate's `prepare` stage alone.
    Pack(Box<CompiledJob>),
    /// Verifies and times a candidate.
    Measure {
        candidate: Box<CompiledJob>,
        /// Sampling stops once the ratio to the control is clearly above this.
        losing_ratio: Option<f64>,
        /// A control that is too slow to run beside every candidate is timed again now.
        starts_batch: bool,
    },
    /// Times two candidates in alternation.
    TimePair { candidates: Box<[CompiledJob; 2]>, options: PairOptions },
    /// Runs a `prepare` stage that takes no options, for its scalars.
    ComputeScalars(Symbol),
}

/// A worker process's answer to its [`Setup`] or to a [`Request`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    /// The reference has run, in this time.
    Ready {
        reference_ms: f64,
    },
    /// The device was set up, and then the reference failed or gave nothing to compare with.
    UnusableReference(String),
    /// The check could not tell a right kernel from one that does nothing.
    Unverifiable(String),
    /// The control is set, and a call of it takes roughly this time.
    ControlSet {
        call_ms: f64,
    },
    /// The request is still being served. Disturbances have cost this much time, which is not the candidate's.
    Delayed(Duration),
    Verified,
    Packed {
        prepare_ms: Option<f64>,
    },
    Measured(Timing),
    TimedPair(Box<PairedSamples>),
    Scalars(BTreeMap<String, i64>),
    Analysed(Analysed),
    /// A paired timing failed.
    PairFailed(ComparisonFailure),
    Failed(Failure),
}

/// What a paired timing does besides timing its two candidates.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PairOptions {
    /// Whether each side is verified. A probe computes nothing, and an earlier round may have verified a candidate.
    pub verifies: [bool; 2],
    /// Whether the control is timed too.
    pub times_control: bool,
}

/// Times per call of two verified candidates, taken in alternation. Samples at equal positions were taken together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PairedSamples {
    pub first_ms: Vec<f64>,
    pub second_ms: Vec<f64>,
    /// What packing took on each side, once for each round.
    pub prepares_ms: [Vec<f64>; 2],
    /// The control's time, once for each round that asked for it.
    pub control_ms: Vec<f64>,
    pub timer: Timer,
    /// See [`Timing::interference`].
    pub interference: f64,
}

/// One of the two candidates of a paired timing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    First,
    Second,
}

/// Why a paired timing has no result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ComparisonFailure {
    /// The candidate that failed. It is unknown after a crash or a hang.
    pub side: Option<Side>,
    pub failure: Failure,
}

impl PairedSamples {
    /// One side's times per call.
    pub fn samples_ms(&self, side: Side) -> &[f64] {
        match side {
            Side::First => &self.first_ms,
            Side::Second => &self.second_ms,
        }
    }

    /// One side's times of packing.
    pub fn prepare_times_ms(&self, side: Side) -> &[f64] {
        &self.prepares_ms[side as usize]
    }

    /// Adds the samples of a later round.
    pub fn extend(&mut self, later: Self) {
        self.first_ms.extend(later.first_ms);
        self.second_ms.extend(later.second_ms);
        self.control_ms.extend(later.control_ms);
        self.timer = later.timer;
        self.interference = self.interference.max(later.interference);
        self.prepares_ms.iter_mut().zip(later.prepares_ms).for_each(|(times, later_times)| times.extend(later_times));
    }
}

impl Side {
    /// Returns a function that attributes a failure to this side.
    pub(crate) fn blame(self) -> impl Fn(Failure) -> ComparisonFailure {
        move |failure| ComparisonFailure { side: Some(self), failure }
    }
}

/// Words a reference's failure as the reason why it cannot be used.
pub(crate) fn describe_reference_failure(failure: &Failure) -> String {
    format!("it ended with {failure}")
}
