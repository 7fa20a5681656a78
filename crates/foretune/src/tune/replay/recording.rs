//! Recorded trials in the roles of a pipeline. A candidate is the record of its configuration.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use foretune_core::{Config, Features, Featurizer, Outcome, Settings, Trial, Verification};
use foretune_measure::{MeasureError, Runner, Ticket};
use foretune_search::Proposal;

use crate::Error;
use crate::measure::pipeline::{Database, Generator, NoBuilder, Pipeline};

/// The recorded trials of one task.
pub(super) struct Recording<'a> {
    trials: HashMap<Config, &'a Trial>,
    /// The first time that the search paid for, which serves as the control of imported trials. Their stored control
    /// comes from all the records, and would give those away.
    control_ms: OnceLock<f64>,
}

impl<'a> Recording<'a> {
    pub fn new(trials: HashMap<Config, &'a Trial>) -> Self {
        Self { trials, control_ms: OnceLock::new() }
    }

    pub fn configurations(&self) -> usize {
        self.trials.len()
    }

    /// A configuration's settings as they were recorded, which says nothing of its outcome.
    pub fn settings(&self, config: &Config) -> Settings {
        self.trials[config].settings.clone()
    }

    pub fn pipeline<'b>(&'b self, stop: &'b AtomicBool) -> Pipeline<'b, Trial> {
        Pipeline::new(self, Arc::new(NoBuilder), self, self, stop)
    }
}

impl Generator<Trial> for Recording<'_> {
    fn generate(&self, proposal: &Proposal) -> Result<Trial, Error> {
        Ok(Trial { uniform: proposal.uniform, ..self.trials[&proposal.config].clone() })
    }
}

impl Runner<Trial> for Recording<'_> {
    fn wait(
        &self,
        ticket: Ticket,
        record: &Trial,
        _: Option<f64>,
        _: &AtomicBool,
    ) -> Result<(Ticket, Outcome), MeasureError> {
        let mut outcome = record.outcome.clone();
        if let Outcome::Measured(timing) = &mut outcome
            && record.verification == Verification::Imported
        {
            timing.control_ms = *self.control_ms.get_or_init(|| timing.time_ms());
        }
        Ok((ticket, outcome))
    }
}

/// A replay stores nothing.
impl Database<Trial> for Recording<'_> {
    fn record(&self, record: &Trial, outcome: Outcome) -> Result<Trial, Error> {
        Ok(Trial { outcome, ..record.clone() })
    }
}

/// Features are worked out from a configuration, and say nothing of its outcome. Imported trials have none.
impl Featurizer for Recording<'_> {
    fn features(&self, config: &Config) -> Features {
        self.trials.get(config).map(|trial| trial.features.clone()).unwrap_or_default()
    }
}
