//! One configuration, tried once.

use std::num::NonZeroU64;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use crate::{Features, Settings, Task, stats};

/// The times of a verified candidate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// Time per call, for each sample. Never empty.
    pub samples_ms: Vec<f64>,
    /// Time per call of the control kernel, taken beside the samples. Imported trials have none, and the median time
    /// of their task stands in.
    pub control_ms: f64,
    /// Sampling stopped early, because the candidate was a clear loser.
    pub cut_short: bool,
    pub timer: Timer,
    /// What packing the matrix took, where there is one and that was recorded.
    pub prepare_ms: Option<f64>,
}

/// The clock that samples were read from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Timer {
    /// On a GPU this includes the cost of submitting the work.
    #[default]
    Host,
    /// CUDA events, or wgpu's timestamps.
    Device,
}

impl Timing {
    /// Of a time that is given, and not sampled.
    pub fn single(time_ms: f64, control_ms: f64) -> Self {
        Self { samples_ms: vec![time_ms], control_ms, cut_short: false, timer: Timer::Host, prepare_ms: None }
    }

    /// Adds to each sample its share of the preparation, which so many calls pay for.
    pub fn amortise(&mut self, calls: NonZeroU64) {
        let share = self.prepare_ms.take().unwrap_or(0.0) / calls.get() as f64;
        self.samples_ms.iter_mut().for_each(|sample| *sample += share);
    }

    pub fn time_ms(&self) -> f64 {
        stats::median(&self.samples_ms)
    }

    /// Time over the control's time. Ranking and training use this, because it cancels the machine's drift.
    pub fn ratio(&self) -> f64 {
        self.time_ms() / self.control_ms
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FailureKind {
    CompileError,
    RuntimeError,
    WrongResult,
    Timeout,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{kind}: {message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

impl Failure {
    const REFUSAL: &str = "prepare refused the input";

    /// Of a packer whose format does not fit the input.
    pub fn refusal(why: &str) -> Self {
        FailureKind::RuntimeError.because(format!("{}: {why}", Self::REFUSAL))
    }

    pub fn is_refusal(&self) -> bool {
        self.message.starts_with(Self::REFUSAL)
    }
}

impl FailureKind {
    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure { kind: self, message: message.into() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Measured(Timing),
    Failed(Failure),
}

impl Outcome {
    /// The [`Self::name`] of a trial that has a time.
    pub const MEASURED: &str = "measured";

    pub fn timing(&self) -> Option<&Timing> {
        match self {
            Self::Measured(timing) => Some(timing),
            Self::Failed(_) => None,
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Measured(_) => None,
            Self::Failed(failure) => Some(failure),
        }
    }

    pub fn name(&self) -> String {
        self.failure().map_or_else(|| Self::MEASURED.to_owned(), |failure| failure.kind.to_string())
    }
}

/// What a result was compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Verification {
    /// A reference that shares no code with the candidate.
    Independent,
    /// The default configuration's output.
    Default,
    /// Nothing here: it is another tool's word.
    Imported,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    /// Readers keep one trial of each id.
    pub id: String,
    pub task: Arc<Task>,
    pub settings: Settings,
    pub features: Features,
    pub outcome: Outcome,
    pub verification: Verification,
    /// A hash of all the code that ran: the candidate, its packer, the reference and the control.
    pub program: String,
    /// A hash of the compiler, its flags and the target that they resolve to.
    pub toolchain: String,
    /// It was drawn uniformly from the space, and so is part of an unbiased sample.
    pub uniform: bool,
    pub run: String,
    pub seed: u64,
    /// The version of Foretune that measured it.
    pub version: String,
    /// Milliseconds since the Unix epoch.
    pub recorded_at_ms: u64,
}
