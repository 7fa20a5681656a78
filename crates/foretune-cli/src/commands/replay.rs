//! `tune --replay`, which searches recorded timings.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use foretune::{Direction, Goal, Ranking, ReplaySelection, Trial, TuneOptions, count_failures};
use serde_json::{Value, json};

use crate::args::{ReplayArgs, TuneArgs};
use crate::error::Error;
use crate::json::trial_json;
use crate::messages::{describe_code_view, describe_knowledge, describe_screening, describe_winner, explain_stop};
use crate::output::{format_time, note, print, print_json};
use crate::setup;
use crate::signals::stop_on_signals;

pub fn replay(
    file: &Path,
    TuneArgs {
        workload_args,
        columns,
        replay_args,
        budget,
        time: limit,
        model_args,
        prior,
        strategy,
        compiles,
        measurement,
        ..
    }: TuneArgs,
) -> Result<(), Error> {
    let model = model_args.load_named()?.filter(|_| strategy.uses_model());
    let stop = Default::default();
    let selection = selection(replay_args, measurement.interference.max_interference, &stop)?;
    let import_options = columns.options();
    let priors = setup::read_priors(&prior, &import_options)?;
    let options = TuneOptions {
        budget,
        time: limit,
        strategy,
        compiles,
        model: model.as_ref(),
        priors: &priors,
        seed: workload_args.seed,
        ..Default::default()
    };
    stop_on_signals(&stop)?;
    let report =
        foretune::replay_selection(file, &import_options, &selection, &workload_args.request(), &options, &stop)?;
    let task = &report.best.task;
    let best_ms = report.best.outcome.timing().map_or(f64::NAN, |timing| timing.time_ms());
    setup::note_assumptions(file, &report.notes);
    note(format!("Replaying {}, as recorded on {}. Nothing is measured or stored.", task.label(), report.device));
    note(describe_knowledge(model.as_ref().filter(|_| report.uses_networks), &report.learned, 0));
    let is_screened = report.screening.as_ref().is_some_and(|screening| screening.compiles > 0);
    if is_screened {
        note(describe_code_view(model.as_ref()));
    }
    if report.is_training_data {
        note("warning: the model was trained on records of this kernel, which flatters the search");
    }

    if workload_args.format.json {
        let (best, trials) = match &report.ranking {
            Some(ranking) => (
                json!({"config": report.best.settings, "time_ms": null, "value": ranking.values[&report.best.id]}),
                Vec::from_iter(report.trials.iter().map(|trial| ranked_trial_json(trial, ranking))),
            ),
            None => (
                json!({"config": report.best.settings, "time_ms": best_ms}),
                report.trials.iter().map(trial_json).collect(),
            ),
        };
        let objective = report.ranking.as_ref().map(|Ranking { objective, .. }| {
            json!({"name": objective.name, "maximize": objective.direction == Direction::Maximize})
        });
        return Ok(print_json(&json!({
            "kernel": task.kernel,
            "device": report.device,
            "replay": file.to_string_lossy(),
            "default": null,
            "objective": objective,
            "best": best,
            "trials": trials,
            "strategy": strategy.to_string(),
            "seed": workload_args.seed,
            "model": model.map(|model| model.name),
            "profile": report.profile,
            "screening": report.screening,
            "learned": report.learned,
            "stored_trials": 0,
            "stop_reason": report.stop_reason,
        }))?);
    }
    let tried = report.trials.len();
    let reason = explain_stop(report.stop_reason);
    let figure = report.ranking.as_ref().map_or_else(
        || format_time(best_ms),
        |Ranking { objective, values }| {
            let extreme = if objective.direction == Direction::Maximize { "highest" } else { "lowest" };
            format!("{} {} (the {extreme})", objective.name, values[&report.best.id])
        },
    );
    print(format!("best  {figure}  {}\n", report.best.settings))?;
    print(format!("Tried {tried} of {} recorded configurations, and stopped because {reason}.", report.recorded))?;
    let failures = count_failures(report.trials.iter().filter_map(|trial| trial.outcome.failure()));
    let lines =
        failures.iter().map(|count| format!("  {count}")).chain(report.screening.iter().flat_map(describe_screening));
    Ok(lines.chain(report.profile.as_ref().map(describe_winner)).try_for_each(print)?)
}

fn selection(
    ReplayArgs { source, gpu, only, objective, maximize, minimize }: ReplayArgs,
    max_interference: f64,
    stop: &Arc<AtomicBool>,
) -> Result<ReplaySelection, Error> {
    let direction = maximize.then_some(Direction::Maximize).or(minimize.then_some(Direction::Minimize));
    let source = source
        .map(|kernel| setup::code_source(&kernel, gpu.as_deref(), stop)?.ok_or(Error::NoCudaCode(kernel)))
        .transpose()?;
    Ok(ReplaySelection { only, goal: Goal { objective, direction }, max_interference: Some(max_interference), source })
}

/// Gives a trial's value of the objective in place of its time.
fn ranked_trial_json(trial: &Trial, ranking: &Ranking) -> Value {
    match ranking.values.get(&trial.id) {
        Some(value) => json!({"config": trial.settings, "outcome": trial.outcome.name(), "value": value}),
        None => trial_json(trial),
    }
}
