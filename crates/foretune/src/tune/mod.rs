//! Tuning one workload.
//!
//! [`tune`] has `transfer` learn from `prior` records, runs the `search` within its `limits`, and has `remeasure`
//! choose the winner from the search's `history`. `compare` then sets the winner beside a library and the machine's
//! bound. On a large matrix, most of the search runs on a `part`, after a `survey` of storage families. On CUDA,
//! `screening` lets compiled code choose the trials.
//! `replay` runs the same search on recorded timings.

pub(crate) mod compare;
pub(crate) mod history;
pub(crate) mod limits;
pub(crate) mod options;
mod part;
pub(crate) mod prior;
pub(crate) mod remeasure;
pub(crate) mod replay;
pub(crate) mod report;
mod screening;
pub(crate) mod search;
mod survey;
pub(crate) mod transfer;

use std::time::Instant;

use foretune_core::{Config, DeviceKind, Trial};
use foretune_model::Model;
use foretune_search::Strategy;

use self::history::History;
use self::limits::{INTERACTIVE_DISTURBANCES, Limits, StopReason};
use self::options::{DEFAULT_CALLS, TuneOptions};
use self::part::PartSearch;
use self::remeasure::{Verdict, remeasure};
use self::report::TuneReport;
use self::search::Search;
use self::transfer::{MeasurementSource, TransferSummary, learn, surrogate};
use crate::code::estimator::CodeEstimator;
use crate::code::shortlist::Shortlist;
use crate::code::winners;
use crate::event::Observer;
use crate::measure::context::{MeasureContext, on_one_worker};
use crate::measure::database::{TrialIds, reusable_trials};
use crate::measure::time_limit::{FIRST_TRIAL_GRACE, ensure_reference_fits};
use crate::{Environment, Error, Event, Workload, suspects};

/// The smallest batch of a search with a trained model. Such a model need not wait for each result, and compiling is
/// half of a short search unless candidates are compiled together.
const MIN_BATCH_WITH_MODEL: usize = 2;

/// Searches for the fastest configuration, and then re-measures the finalists against the default. Each trial is stored.
pub fn tune(
    workload: &Workload,
    environment: &Environment,
    options: &TuneOptions<'_>,
    mut observe: impl FnMut(Event<'_>),
) -> Result<TuneReport, Error> {
    let started = Instant::now();
    if let Some(time) = options.time {
        ensure_reference_fits(workload, time.saturating_add(FIRST_TRIAL_GRACE), "--time")?;
    }
    let baselines = options.compare.then(|| compare::baselines(workload)).transpose()?;
    let stored = if options.isolated { Vec::new() } else { reusable_trials(workload, environment)? };
    let stored_trials = stored.len();
    let is_cuda = workload.device.info.kind == DeviceKind::Cuda;
    let code_model = options.model.and_then(Model::code);
    let network = options.model.filter(|model| !(is_cuda && model.reads_only_code_of(workload.subject())));
    let options = &TuneOptions { model: network, ..*options };
    let (trained, mut learned) = learn_before_search(workload, environment, options, &stored)?;
    let estimator =
        (is_cuda && options.compiles != Some(0)).then(|| CodeEstimator::open(workload, environment, code_model));
    let estimator = estimator.and_then(|opened| {
        opened.inspect_err(|cause| learned.notes.push(format!("the compiled code is not analysed: {cause}"))).ok()
    });
    observe(Event::Learned(&learned));

    let options = TuneOptions { model: trained.as_ref().or(options.model), ..*options };
    let mut part = PartSearch::run(workload, environment, &options, &mut observe)?;
    // An interrupted search on a part still needs a worker for the whole matrix, or it would have no result.
    let uninterruptible = part.as_ref().is_some_and(PartSearch::was_interrupted).then(|| environment.uninterruptible());
    let context = MeasureContext::open(
        workload,
        uninterruptible.as_ref().unwrap_or(environment),
        options.seed,
        TrialIds::PerRun,
    )?;
    let settings_of = |config: &Config| workload.space().settings(config);
    let mut shortlist = estimator
        .map(|estimator| Shortlist::new(estimator, workload.subject(), options.model, settings_of, options.seed));
    let (mut history, stop_reason) = match &mut part {
        Some(part) => part.try_leaders(&context, stored, &mut observe)?,
        None => {
            let strategy = screening::strategy(workload.subject(), &options, shortlist.as_mut());
            search_from(&context, &options, strategy, stored, INTERACTIVE_DISTURBANCES, &mut observe)?
        }
    };
    let search_time = started.elapsed();
    let suspects =
        suspects(history.outcomes.iter().map(|(config, outcome)| (workload.space().settings(config), outcome)));

    observe(Event::Remeasuring);
    let verdict = on_one_worker(|| remeasure(&context, &mut history, search_time));
    // A machine that was too busy for the re-measurement is too busy for the bound and the comparison.
    let winner =
        verdict.as_ref().ok().filter(|verdict| verdict.disturbance.is_none()).map(|verdict| &verdict.best.config);
    let bound = winner
        .filter(|_| stop_reason != StopReason::Interrupted)
        .map_or(Ok(None), |winner| on_one_worker(|| compare::bound(&context, winner)));
    let comparison = baselines
        .zip(winner)
        .map(|(baselines, winner)| on_one_worker(|| compare::compare(&context, &baselines, winner)))
        .transpose();
    // The trials are published even where one of those steps has failed.
    context.close()?;
    let comparison = comparison?;
    let bound = bound?;
    let Verdict { default, best, speedup, general, disqualified, disturbance } = verdict?;
    let profile = shortlist.as_mut().and_then(|shortlist| {
        // A report shows the fastest trial, which need not be the winner.
        if let Some((fastest, _)) = history.ranking().first() {
            winners::explain(&mut shortlist.estimator, &settings_of(fastest), environment);
        }
        winners::explain(&mut shortlist.estimator, &best.config, environment)
    });
    if let Some(part) = part {
        part.prepend_to(&mut history);
    }
    Ok(TuneReport {
        screening: shortlist.map(|shortlist| shortlist.estimator.summary),
        profile,
        default,
        best,
        speedup,
        disturbance,
        disturbed: history.disturbances,
        trials: history.trials,
        steps: history.batches,
        disqualified,
        general,
        comparison,
        bound,
        suspects,
        stored_trials,
        learned,
        stop_reason,
        search_time,
        remeasurement_time: started.elapsed() - search_time,
        environment: environment.clone(),
    })
}

/// Trains or fine-tunes a model on the priors and on the dataset, without the `reused` trials that the search will be
/// told itself. There is no model where there was nothing to learn from.
pub(crate) fn learn_before_search(
    workload: &Workload,
    environment: &Environment,
    options: &TuneOptions<'_>,
    reused: &[(Config, Trial)],
) -> Result<(Option<Model>, TransferSummary), Error> {
    let reused = reused.iter().map(|(_, trial)| trial.id.as_str()).collect();
    learn(workload.subject(), options, &MeasurementSource::Device { environment, reused }, &environment.stop)
}

/// Searches on from the stored trials, with the options' model as it is. See [`Limits::max_disturbances`].
pub(crate) fn search_from(
    context: &MeasureContext<'_>,
    options: &TuneOptions<'_>,
    strategy: Box<dyn Strategy + '_>,
    stored: Vec<(Config, Trial)>,
    max_disturbances: usize,
    observe: &mut Observer<'_>,
) -> Result<(History, StopReason), Error> {
    let workload = context.workload;
    observe(Event::Started { workload, stored: stored.len(), wanted: None });
    let mut history = History::new(options.calls.or(Some(DEFAULT_CALLS)));
    stored.into_iter().for_each(|(config, trial)| history.add_reused(config, trial));

    let uses_model = options.strategy.uses_model();
    let min_batch = if uses_model && options.model.is_some() { MIN_BATCH_WITH_MODEL } else { 1 };
    let search = Search {
        limits: Limits { min_batch, max_disturbances, ..Limits::of(options) },
        first: Some(workload.default_config()),
        strategy,
        model: surrogate(workload.subject(), options.model, uses_model),
    };
    let stop_reason = search.run(context.pipeline(), &mut history, observe)?;
    Ok((history, stop_reason))
}
