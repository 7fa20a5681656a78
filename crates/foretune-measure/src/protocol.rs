//! What a [`crate::Bench`] and its worker say to each other: one line of JSON each way.

use std::path::PathBuf;

use foretune_core::{CFunction, Failure, Problem, Timing};
use serde::{Deserialize, Serialize};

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
pub(crate) struct Candidate {
    pub prepare: Option<(Symbol, Vec<i64>)>,
    pub body: Symbol,
}

/// The first line that a worker reads. The bytes of the problem's blobs follow it, in the operands' order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub problem: Problem,
    pub reference: Symbol,
    pub control: Symbol,
    /// For cold-cache timing: what sweeps the caches, and over how many bytes.
    pub evictor: Option<(Symbol, usize)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Measure {
        candidate: Candidate,
        /// Sampling stops once the ratio to the control is clearly above this.
        losing_ratio: Option<f64>,
        /// A control that is too slow to run beside every candidate is timed again now.
        starts_batch: bool,
    },
    Race([Candidate; 2]),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    Ready { reference_ms: f64 },
    Measured(Timing),
    Raced(Race),
    Forfeited(Forfeit),
    Failed(Failure),
}

/// Times per call of two verified candidates, taken in turns. Equal positions belong to one round.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Race {
    pub first_ms: Vec<f64>,
    pub second_ms: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    First,
    Second,
}

/// Why a race has no result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forfeit {
    /// Unknown after a crash or a hang.
    pub side: Option<Side>,
    pub failure: Failure,
}

impl Side {
    pub(crate) fn forfeits(self) -> impl Fn(Failure) -> Forfeit {
        move |failure| Forfeit { side: Some(self), failure }
    }
}
