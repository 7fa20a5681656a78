use std::path::Path;

use foretune::{Direction, Goal, Ranking, ReplaySelection, Trial, TuneOptions, count_failures};
use serde_json::{Value, json};

use super::tune::explain;
use crate::args::{Replay, Tune};
use crate::output::{drawing_on, note, print, print_json, time, trial_json};
use crate::{Error, setup};

pub fn replay(
    file: &Path,
    Tune { work, columns, replaying, budget, time: limit, guide, prior, strategy, measuring, .. }: Tune,
) -> Result<(), Error> {
    let (model, stop) = (guide.named()?.filter(|_| strategy.uses_model()), Default::default());
    let reading = columns.options();
    let priors = setup::read_priors(&prior, &reading)?;
    let options = TuneOptions {
        budget,
        time: limit,
        strategy,
        model: model.as_ref(),
        priors: &priors,
        seed: work.seed,
        ..Default::default()
    };
    setup::stop_on_signals(&stop)?;
    let report = foretune::replay_selection(
        file,
        &reading,
        &selection(replaying, measuring.interference.max_interference),
        &work.request(),
        &options,
        &stop,
    )?;
    let task = &report.best.task;
    let best_ms = report.best.outcome.timing().map_or(f64::NAN, |timing| timing.time_ms());
    setup::note_assumptions(file, &report.notes);
    note(format!("Replaying {}, as recorded on {}. Nothing is measured or stored.", task.label(), report.device));
    note(drawing_on(model.as_ref(), &report.learned, 0));
    if model.as_ref().is_some_and(|model| model.provenance().covers(task)) {
        note("warning: the model was trained on records of this device and kernel, which flatters the search");
    }

    if work.format.json {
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
            "seed": work.seed,
            "model": model.map(|model| model.name),
            "learned": report.learned,
            "stored_trials": 0,
            "stop_reason": report.stop_reason,
        }))?);
    }
    let (tried, reason) = (report.trials.len(), explain(report.stop_reason));
    let figure = report.ranking.as_ref().map_or_else(
        || time(best_ms),
        |Ranking { objective, values }| {
            let extreme = if objective.direction == Direction::Maximize { "highest" } else { "lowest" };
            format!("{} {} (the {extreme})", objective.name, values[&report.best.id])
        },
    );
    print(format!("best  {figure}  {}\n", report.best.settings))?;
    print(format!("Tried {tried} of {} recorded configurations, and stopped because {reason}.", report.recorded))?;
    let failures = count_failures(report.trials.iter().filter_map(|trial| trial.outcome.failure()));
    Ok(failures.iter().try_for_each(|count| print(format!("  {count}")))?)
}

fn selection(Replay { only, objective, maximize, minimize }: Replay, most_interference: f64) -> ReplaySelection {
    let direction = maximize.then_some(Direction::Maximize).or(minimize.then_some(Direction::Minimize));
    ReplaySelection { only, goal: Goal { objective, direction }, most_interference: Some(most_interference) }
}

/// A trial with the objective's value, and with no time.
fn ranked_trial_json(trial: &Trial, ranking: &Ranking) -> Value {
    match ranking.values.get(&trial.id) {
        Some(value) => json!({"config": trial.settings, "outcome": trial.outcome.name(), "value": value}),
        None => trial_json(trial),
    }
}
