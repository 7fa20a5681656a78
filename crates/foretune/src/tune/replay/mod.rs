//! Searching recorded timings as if they were a device.

mod recording;
mod space;
mod task;

use std::path::Path;
use std::sync::atomic::AtomicBool;

use foretune_analysis::Profile;
use foretune_core::{Config, Trial};
use foretune_data::{Direction, Goal, Ranking, import_ranked, pool_repeats};
use foretune_model::{Model, Subject};

use self::recording::Recording;
use self::space::recorded_space;
use self::task::choose_task;
use super::history::History;
use super::limits::Limits;
use super::screening;
use super::search::Search;
use super::transfer::{MeasurementSource, learn, surrogate};
use crate::code::estimator::CodeEstimator;
use crate::code::shortlist::Shortlist;
use crate::{
    CodeSource, DEFAULT_MAX_INTERFERENCE, Error, ImportOptions, Request, Screening, StopReason, TransferSummary,
    TuneOptions, discard_disturbed,
};

/// Which of a file's records [`replay_selection`] searches, and for what.
#[derive(Clone, Debug, Default)]
pub struct ReplaySelection {
    /// Among several tasks, it picks the one that has each of these texts in its kernel, input, device, conditions or id.
    pub only: Vec<String>,
    /// The column to optimise, and its direction.
    pub goal: Goal,
    /// Trials that lost more than this share of a sample to other processes are left out. The default is
    /// [`DEFAULT_MAX_INTERFERENCE`].
    pub max_interference: Option<f64>,
    /// The CUDA kernel that was measured. With it, the search compiles and analyses candidates, as it would on the GPU.
    pub source: Option<CodeSource>,
}

/// What [`replay`] found.
#[derive(Clone, Debug)]
pub struct ReplayReport {
    /// The best of the trials that the search proposed.
    pub best: Trial,
    /// The records that the search proposed, in that order.
    pub trials: Vec<Trial>,
    /// The objective and its values, if it is not the time. The trials' timings then only put them in order.
    pub ranking: Option<Ranking>,
    /// The name of the device that the file was recorded on.
    pub device: String,
    /// The number of recorded configurations.
    pub recorded: usize,
    pub stop_reason: StopReason,
    pub learned: TransferSummary,
    /// Whether the options' model guided the search by more than its view of compiled code.
    pub uses_networks: bool,
    /// Whether that model was trained on the replayed task, or on its kernel's code.
    pub is_training_data: bool,
    /// With a source, what the analysis of compiled code did, and what it says bounds the best configuration.
    pub screening: Option<Screening>,
    pub profile: Option<Profile>,
    /// What was assumed or left out in reading the file.
    pub notes: Vec<String>,
}

/// Searches a file of recorded timings, or a dataset's folder, as if it were a device, to judge a strategy or a model.
/// Nothing is measured or stored.
///
/// It must hold one kernel on one input and device. Its configurations are the space, which has no default. Of
/// `narrowing`, only the fixed values and the conditions are used.
pub fn replay(
    file: &Path,
    reading: &ImportOptions,
    narrowing: &Request,
    options: &TuneOptions<'_>,
    stop: &AtomicBool,
) -> Result<ReplayReport, Error> {
    replay_selection(file, reading, &ReplaySelection::default(), narrowing, options, stop)
}

/// As [`replay`], for one of the file's several tasks, or for another objective.
pub fn replay_selection(
    file: &Path,
    reading: &ImportOptions,
    selection: &ReplaySelection,
    narrowing: &Request,
    options: &TuneOptions<'_>,
    stop: &AtomicBool,
) -> Result<ReplayReport, Error> {
    let (mut imported, ranking) = import_ranked(file, reading, &selection.goal)?;
    discard_disturbed(&mut imported.records, selection.max_interference.unwrap_or(DEFAULT_MAX_INTERFERENCE));
    let trials = pool_repeats(choose_task(file, &imported.records, &selection.only)?.into_iter().cloned());
    let (space, records) = recorded_space(&trials, narrowing)?;
    let recording = Recording::new(records);

    let task = &trials[0].task;
    let input = imported.records.inputs.get(&task.input_id);
    let device = imported.records.devices.get(&task.device_id);
    let subject = Subject { task, space: &space, featurizer: &recording, input, device };

    let source = selection.source.as_ref();
    let workload = source.map(|source| source.workload(&Vec::from_iter(&trials), &imported.records)).transpose()?;
    let code_model = options.model.and_then(Model::code);
    let estimator = workload
        .as_ref()
        .zip(source)
        .map(|(workload, source)| CodeEstimator::open(workload, &source.environment, code_model));
    let estimator = estimator.transpose()?;
    let knows_code =
        workload.as_ref().zip(code_model).is_some_and(|(workload, code)| code.knows_kernel(&workload.task.kernel_id));
    let network = options.model.filter(|model| !(source.is_some() && model.reads_only_code_of(subject)));
    let (trained, learned) =
        learn(subject, &TuneOptions { model: network, ..*options }, &MeasurementSource::Replay(file), stop)?;
    let options = &TuneOptions { model: trained.as_ref().or(network), ..*options };
    let settings_of = |config: &Config| recording.settings(config);
    let mut shortlist =
        estimator.map(|estimator| Shortlist::new(estimator, subject, options.model, settings_of, options.seed));
    let search = Search {
        first: None,
        // The estimate is of a time, and says nothing of another objective.
        strategy: screening::strategy(subject, options, shortlist.as_mut().filter(|_| ranking.is_none())),
        model: surrogate(subject, options.model, options.strategy.uses_model()),
        limits: Limits::of(options),
    };
    let mut history = History::default();
    let stop_reason = search.run(recording.pipeline(stop), &mut history, &mut |_| {})?;

    let cost = |trial: &Trial| match &ranking {
        Some(Ranking { objective, values }) => {
            values.get(&trial.id).map(|value| if objective.direction == Direction::Maximize { -value } else { *value })
        }
        None => trial.outcome.timing().map(|timing| timing.ratio()),
    };
    let costs = history.trials.iter().filter_map(|trial| Some((cost(trial)?, trial)));
    let Some((_, best)) = costs.min_by(|(a, _), (b, _)| a.total_cmp(b)) else {
        return Err(history.no_winner_error());
    };
    Ok(ReplayReport {
        profile: shortlist.as_mut().and_then(|shortlist| shortlist.estimator.profile(&best.settings)),
        screening: shortlist.map(|shortlist| shortlist.estimator.summary),
        uses_networks: network.is_some(),
        is_training_data: network.is_some_and(|model| model.provenance().covers(task)) || knows_code,
        best: best.clone(),
        trials: history.trials,
        ranking,
        device: device.map(|device| device.name.clone()).unwrap_or_default(),
        recorded: recording.configurations(),
        stop_reason,
        learned,
        notes: imported.notes,
    })
}
