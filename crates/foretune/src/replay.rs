//! Searching recorded timings as if they were a device.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use foretune_core::{Config, Features, Featurizer, Outcome, Space, Trial};
use foretune_data::import;
use foretune_model::Subject;
use foretune_search::Proposal;

use crate::finals::no_winner;
use crate::prior::{Setting, learn, surrogate};
use crate::search::{Deferred, Lab, Search};
use crate::{Error, ImportOptions, Learned, Request, StopReason, TuneOptions};

/// What [`replay`] found.
#[derive(Clone, Debug)]
pub struct ReplayReport {
    /// The fastest of the trials that the search proposed.
    pub best: Trial,
    /// The records that the search proposed, in that order.
    pub trials: Vec<Trial>,
    /// The name of the device that the file was recorded on.
    pub device: String,
    /// The number of recorded configurations.
    pub recorded: usize,
    pub stop_reason: StopReason,
    pub learned: Learned,
    /// What was assumed or left out in reading the file.
    pub notes: Vec<String>,
}

struct Recording<'a> {
    records: HashMap<Config, &'a Trial>,
    /// The first time that was paid for. The file's own control comes from all its records, and would give them away.
    control_ms: Option<f64>,
    stop: &'a AtomicBool,
}

impl<'a> Lab<'a> for Recording<'a> {
    type Ready = &'a Trial;

    fn stop(&self) -> &AtomicBool {
        self.stop
    }

    fn compiler(&mut self, proposals: &[Proposal], _: Option<f64>) -> Result<Deferred<'a, Vec<Self::Ready>>, Error> {
        let records = proposals.iter().map(|proposal| self.records[&proposal.config]).collect();
        Ok(Box::new(|| Ok(records)))
    }

    fn measure(&mut self, proposal: &Proposal, record: &Trial, _: Option<f64>) -> Result<Trial, Error> {
        let mut trial = Trial { uniform: proposal.uniform, ..record.clone() };
        if let Outcome::Measured(timing) = &mut trial.outcome {
            timing.control_ms = *self.control_ms.get_or_insert(timing.time_ms());
        }
        Ok(trial)
    }
}

struct Featureless;

impl Featurizer for Featureless {
    fn features(&self, _: &Config) -> Features {
        Features::default()
    }
}

/// Searches a file of recorded timings as if it were a device, to judge a strategy or a model. Nothing is measured or
/// stored.
///
/// The file must hold one kernel on one input and device. Its rows are the space, which has no default. Of `narrowing`,
/// only the fixed values and the conditions are used.
pub fn replay(
    file: &Path,
    reading: &ImportOptions,
    narrowing: &Request,
    options: &TuneOptions<'_>,
    stop: &AtomicBool,
) -> Result<ReplayReport, Error> {
    let imported = import(file, reading)?;
    let recorded = &imported.records.trials;
    if let tasks @ 2.. = imported.records.by_task().len() {
        return Err(Error::SeveralTasks { path: file.to_owned(), tasks });
    }
    let space = Space::of_rows(recorded.iter().map(|trial| &trial.settings))?;
    let space = space.narrowed(&narrowing.fixed, &narrowing.conditions)?;
    // Of two records of one configuration, the later counts.
    let records = recorded.iter().filter_map(|trial| Some((space.find(&trial.settings)?, trial))).collect();
    let (mut recording, mut search) = (Recording { records, control_ms: None, stop }, Search::default());

    let subject =
        Subject { task: &recorded[0].task, space: &space, featurizer: &Featureless, input: None, device: None };

    let (trained, learned) = learn(subject, options, &Setting::Replay(file), stop)?;
    let mut strategy = options.strategy.start(&space, options.seed);
    let mut model = surrogate(subject, trained.as_ref().or(options.model), options.strategy.uses_model());
    let stop_reason = search.run(&mut recording, None, &mut *strategy, &mut *model, options.limits(), &mut |_| {})?;

    let timed = search.trials.iter().filter_map(|trial| Some((trial.outcome.timing()?.time_ms(), trial)));
    let Some((_, best)) = timed.min_by(|a, b| a.0.total_cmp(&b.0)) else {
        return Err(no_winner(search.trials.iter().map(|trial| &trial.outcome)));
    };
    let device =
        imported.records.devices.get(&best.task.device_id).map(|device| device.name.clone()).unwrap_or_default();
    let (best, recorded) = (best.clone(), recording.records.len());
    Ok(ReplayReport { best, trials: search.trials, device, recorded, stop_reason, learned, notes: imported.notes })
}
