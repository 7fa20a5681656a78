//! What a tuning run found.

use std::time::Duration;

use foretune_analysis::Profile;
use foretune_core::{Failure, Settings, Trial};

use super::compare::{Bound, Comparison};
use super::limits::StopReason;
use super::remeasure::{Finalist, Speedup};
use crate::{Environment, Screening, Suspect, TransferSummary};

/// What [`tune`](crate::tune()) found.
#[derive(Clone, Debug)]
pub struct TuneReport {
    pub default: Finalist,
    /// The default, unless another configuration beat it by more than the noise.
    pub best: Finalist,
    /// It is absent where the default failed, or where the re-measurement was disturbed.
    pub speedup: Option<Speedup>,
    /// Why the re-measurement gave no figures. The best is then verified, and chosen by the search's clean trials alone.
    pub disturbance: Option<String>,
    /// For each candidate that the machine kept from being timed, why. Those are not among the trials.
    pub disturbed: Vec<Failure>,
    /// The trials that this run measured, in the order proposed. The first may be of a part of a large matrix.
    pub trials: Vec<Trial>,
    /// The number of batches that the search measured. The strategy proposes a batch at once.
    pub steps: usize,
    /// The finalists that passed in the search, and failed when they were re-measured.
    pub disqualified: Vec<Trial>,
    /// A verified configuration that fits every matrix, for an export to fall back on.
    pub general: Option<Settings>,
    /// The comparison, if it was asked for. An error means that none of the library's algorithms gave a verified result.
    pub comparison: Option<Result<Comparison, Failure>>,
    pub bound: Option<Bound>,
    /// On CUDA, what the analysis of compiled code did for the search, and what it says bounds the winner.
    pub screening: Option<Screening>,
    pub profile: Option<Profile>,
    /// The parameters that wrong results follow, in stored trials too.
    pub suspects: Vec<Suspect>,
    /// The number of stored trials that the search reused.
    pub stored_trials: usize,
    pub learned: TransferSummary,
    pub stop_reason: StopReason,
    /// The time up to the end of the search, with that of learning from earlier records.
    pub search_time: Duration,
    /// The time after the search: the re-measurement, the bound and the comparison.
    pub remeasurement_time: Duration,
    /// The environment in which an export of the winner is verified.
    pub(crate) environment: Environment,
}

impl TuneReport {
    /// The number of calls after which the winner has made up for any longer preparation than the default's.
    pub fn break_even_calls(&self) -> Option<u64> {
        let gain_per_call_ms = self.default.time_ms? - self.best.time_ms?;
        let extra_prepare_ms = self.best.prepare_ms? - self.default.prepare_ms?;
        (gain_per_call_ms > 0.0).then(|| (extra_prepare_ms.max(0.0) / gain_per_call_ms).ceil() as u64)
    }
}
