//! Filling the dataset with trials to train on.

mod list;
pub(crate) mod options;
pub(crate) mod shard;

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use foretune_core::{Config, FailureKind, Outcome, Settings, Trial, seed_of};
use foretune_measure::Device;
use foretune_search::{Exhaustive, Guided, Mixed, Proposal, Strategy, StrategyKind};
use foretune_tensor::Source;

use self::options::{CollectOptions, Sampling};
use crate::event::Observer;
use crate::learn::applicability::ensure_applies;
use crate::measure::context::MeasureContext;
use crate::measure::database::{TrialIds, current_program, in_space, undisturbed_trials};
use crate::tune::history::History;
use crate::tune::limits::{Limits, UNATTENDED_DISTURBANCES};
use crate::tune::search::Search;
use crate::tune::transfer::surrogate;
use crate::workload::input::Input;
use crate::{
    Environment, Error, Event, FailureCount, Request, StopReason, Suspect, Workload, count_failures, suspects,
};

/// What [`collect`] did, summed over the inputs.
#[derive(Debug, Default)]
pub struct CollectReport {
    /// The inputs that were collected on, derived ones included.
    pub inputs: usize,
    /// The configurations that the dataset held already, and that counted towards the samples.
    pub stored_trials: usize,
    pub new_trials: usize,
    /// The failures among the new trials.
    pub failures: Vec<FailureCount>,
    /// Parameters that the wrong results among the new trials follow.
    pub suspects: Vec<Suspect>,
    /// Why some inputs of a folder were passed over.
    pub skipped: Vec<Error>,
    /// The environment's stop flag was set. Finished trials are stored, and the same call goes on from them.
    pub interrupted: bool,
}

impl CollectReport {
    /// Adds the report of the same collection on another device.
    pub fn and(mut self, other: Self) -> Self {
        for new in other.failures {
            match self.failures.iter_mut().find(|known| known.kind == new.kind) {
                Some(known) => known.count += new.count,
                None => self.failures.push(new),
            }
        }
        self.suspects.extend(other.suspects);
        self.skipped.extend(other.skipped);
        Self {
            inputs: self.inputs.max(other.inputs),
            stored_trials: self.stored_trials + other.stored_trials,
            new_trials: self.new_trials + other.new_trials,
            interrupted: self.interrupted || other.interrupted,
            ..self
        }
    }
}

/// Measures configurations into the environment's dataset until each input has enough trials. The request's sparse
/// input may be a folder. `observe` is told of the progress.
pub fn collect(
    request: &Request,
    device: &Device,
    environment: &Environment,
    options: &CollectOptions<'_>,
    mut observe: impl FnMut(Event<'_>),
) -> Result<CollectReport, Error> {
    let request = request.with_default_sizes(device)?;
    let resolved = request.resolve(device)?;
    if resolved.source.is_none() && options.augment > 0 {
        return Err(Error::NothingToAugment(request.kernel.clone()));
    }
    let sources = resolved.source.as_ref().map(Source::expand).transpose()?.unwrap_or_default();
    observe(Event::Inputs(sources.len().max(1).saturating_mul(options.augment.saturating_add(1))));
    let is_stopped = || environment.stop.load(Ordering::Relaxed);
    let mut collection = Collection {
        environment,
        options,
        observe: &mut observe,
        report: CollectReport::default(),
        outcomes: Vec::new(),
    };
    if resolved.source.is_none() {
        collection.visit(resolved.load(None, device), OnBadInput::Fail)?;
    }
    for source in sources.iter().take_while(|_| !is_stopped()) {
        let on_bad_input = if resolved.source.as_ref() == Some(source) { OnBadInput::Fail } else { OnBadInput::Skip };
        let input = match Input::read(source) {
            Ok(input) => input,
            Err(error) => {
                collection.visit(Err(error), on_bad_input)?;
                continue;
            }
        };
        collection.visit(resolved.load(Some(&input), device), on_bad_input)?;
        for derived in input.derived(options.seed).take(options.augment).take_while(|_| !is_stopped()) {
            collection.visit(resolved.load(Some(&derived), device), OnBadInput::Skip)?;
        }
    }
    let Collection { report, outcomes, .. } = collection;
    let failures = count_failures(outcomes.iter().filter_map(|(_, outcome)| outcome.failure()));
    let suspects = suspects(outcomes.iter().map(|(settings, outcome)| (settings.clone(), outcome)));
    Ok(CollectReport { failures, suspects, interrupted: is_stopped(), ..report })
}

/// What an error that concerns only one input does to the collection.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OnBadInput {
    /// The user named this input, so the collection fails.
    Fail,
    /// The input is one of a folder's, or is derived, so it is passed over.
    Skip,
}

/// A collection while it runs.
struct Collection<'a> {
    environment: &'a Environment,
    options: &'a CollectOptions<'a>,
    observe: &'a mut Observer<'a>,
    report: CollectReport,
    /// The outcomes of the new trials.
    outcomes: Vec<(Settings, Outcome)>,
}

/// The trials of one input.
struct Collected {
    /// The number of configurations that were stored already.
    stored: usize,
    new_trials: Vec<Trial>,
}

/// The stored trials of one input that count towards its samples.
struct Earlier {
    /// The latest trial of each configuration in the space.
    trials: Vec<(Config, Trial)>,
    configs: HashSet<Config>,
    /// The number of configurations outside the space. They count only where the user has not narrowed it.
    outside_space: usize,
}

impl Collection<'_> {
    /// Collects on one input, and adds the result to the report.
    fn visit(&mut self, workload: Result<Workload, Error>, on_bad_input: OnBadInput) -> Result<(), Error> {
        match workload.and_then(|workload| self.collect_on(&workload)) {
            Ok(Collected { stored, new_trials }) => {
                self.report.inputs += 1;
                self.report.stored_trials += stored;
                self.report.new_trials += new_trials.len();
                self.outcomes.extend(new_trials.into_iter().map(|trial| (trial.settings, trial.outcome)));
                (self.observe)(Event::Finished);
            }
            Err(error) if error.is_interruption() => {}
            Err(error) if error.concerns_one_input() && on_bad_input == OnBadInput::Skip => {
                (self.observe)(Event::Skipped(&error));
                self.report.skipped.push(error);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Measures configurations of one workload until it has enough trials.
    fn collect_on(&mut self, workload: &Workload) -> Result<Collected, Error> {
        let options = self.options;
        ensure_applies(options.model, workload.subject())?;
        let earlier = self.earlier_trials(workload)?;
        // Each input gets other configurations, so that together they cover the space.
        let seed = seed_of([&options.seed.to_string(), &workload.task.input_id, &workload.task.label()]);
        let listed = list::fixed_list(workload, options, seed, &earlier.configs, earlier.outside_space)?;
        let wanted = listed.as_ref().map_or(options.samples, Vec::len);
        let stored = match &listed {
            Some(list) => list.iter().filter(|proposal| earlier.configs.contains(&proposal.config)).count(),
            None => earlier.configs.len() + earlier.outside_space,
        };
        (self.observe)(Event::Started { workload, stored, wanted: Some(wanted) });
        if stored >= wanted {
            return Ok(Collected { stored, new_trials: Vec::new() });
        }

        let context = MeasureContext::open(workload, self.environment, options.seed, TrialIds::Shared)?;
        let mut history = History::default();
        earlier.trials.into_iter().for_each(|(config, trial)| history.add_outcome(config, trial.outcome));
        let search = sampling_search(workload, options, listed, seed, wanted - stored);
        let stop_reason = search.run(context.pipeline(), &mut history, self.observe)?;
        context.close()?;
        if stop_reason == StopReason::Disturbed
            && (history.has_too_many_disturbances(UNATTENDED_DISTURBANCES) || history.trials.is_empty())
            && let Some(error) = history.disturbance_error()
        {
            return Err(error);
        }
        Ok(Collected { stored, new_trials: history.trials })
    }

    fn earlier_trials(&self, workload: &Workload) -> Result<Earlier, Error> {
        let mut trials = undisturbed_trials(workload, self.environment)?;
        // A wrong result of other code, or by an earlier version's checks, says nothing of the configuration now.
        trials.retain(|trial| {
            let is_wrong = trial.outcome.failure().is_some_and(|failure| failure.kind == FailureKind::WrongResult);
            !is_wrong || current_program(workload, trial).is_none_or(|program| program == trial.program)
        });
        let distinct = HashSet::<String>::from_iter(trials.iter().map(|trial| trial.settings.key())).len();
        let trials = in_space(workload, trials);
        let configs = HashSet::from_iter(trials.iter().map(|(config, _)| config.clone()));
        let outside_space = if workload.is_narrowed { 0 } else { distinct - trials.len() };
        Ok(Earlier { trials, configs, outside_space })
    }
}

/// The search that measures the `listed` configurations, or without a list, samples as the options say.
fn sampling_search<'a>(
    workload: &'a Workload,
    options: &CollectOptions<'a>,
    listed: Option<Vec<Proposal>>,
    seed: u64,
    budget: usize,
) -> Search<'a> {
    let space = workload.space();
    let is_guided = listed.is_none() && options.sampling != Sampling::Uniform;
    let strategy: Box<dyn Strategy> = match (listed, options.sampling) {
        (Some(list), _) => Box::new(Exhaustive::from_proposals(list.into_iter())),
        (None, Sampling::Mixed) => Box::new(Mixed::new(space, seed)),
        (None, Sampling::Guided) => Box::new(Guided::for_collection(space, seed)),
        (None, Sampling::Uniform) => StrategyKind::Random.start(space, seed),
    };
    Search {
        first: is_guided.then(|| workload.default_config()),
        strategy,
        model: surrogate(workload.subject(), options.model, is_guided),
        limits: Limits {
            budget,
            deadline: None,
            ends_on_plateau: false,
            min_batch: 1,
            max_disturbances: UNATTENDED_DISTURBANCES,
        },
    }
}
