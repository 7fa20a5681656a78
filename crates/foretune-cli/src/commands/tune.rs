//! The `tune` command.

use foretune::{Destination, DeviceKind, Event, Exported, TransferSummary, TuneOptions};
use serde_json::json;

use super::tune_summary::summary;
use crate::args::TuneArgs;
use crate::error::Error;
use crate::json::{arrays_json, trial_json, workload_json};
use crate::messages::{
    describe_code_view, describe_knowledge, disturbance_warning, headline, model_caveat, model_gaps, note_backups,
};
use crate::output::{format_time, note, print, print_json};
use crate::progress::{self, note_above};
use crate::setup;
use crate::signals::stop_on_signals;

pub fn tune(
    TuneArgs {
        workload_args,
        columns,
        budget,
        calls,
        time: limit,
        model_args,
        prior,
        strategy,
        compiles,
        isolated,
        compare,
        export,
        name,
        measurement,
        ..
    }: TuneArgs,
) -> Result<(), Error> {
    let (device, environment) = workload_args.environment(&measurement)?;
    let model = model_args.load_for_code(&workload_args, &device, isolated)?.filter(|_| strategy.uses_model());
    let workload = workload_args.workload(&device)?;
    let is_cuda = device.info.kind == DeviceKind::Cuda;
    let network = model.as_ref().filter(|model| !(is_cuda && model.reads_only_code_of(workload.subject())));
    let destination = export.map(|folder| Destination::new(&workload, &folder, name.as_deref())).transpose()?;
    let priors = setup::read_priors(&prior, &columns.options())?;
    let options = TuneOptions {
        budget,
        calls: Some(calls),
        time: limit,
        strategy,
        compiles,
        model: model.as_ref(),
        priors: &priors,
        learns_only_during_run: model_args.is_disabled(),
        isolated,
        seed: workload_args.seed,
        compare,
    };

    stop_on_signals(&environment.stop)?;
    let bar = progress::bar(budget, "trials");
    let mut best_ratio = f64::INFINITY;
    let mut learned = TransferSummary::default();
    let report = foretune::tune(&workload, &environment, &options, |event| match event {
        Event::Learned(latest) => learned = latest.clone(),
        Event::Started { workload, stored, .. } => {
            // The search on a whole matrix may follow one on its part, whose times are shorter.
            best_ratio = f64::INFINITY;
            note_above(
                &bar,
                format!(
                    "Tuning {}\n{}{}",
                    headline(workload),
                    describe_knowledge(network, &learned, stored),
                    model_caveat(network, model_args.defaults_to_shipped(isolated) && strategy.uses_model(), workload)
                ),
            );
        }
        Event::Trial(trial) => {
            if let Some(timing) = trial.outcome.timing().filter(|timing| timing.ratio() < best_ratio) {
                best_ratio = timing.ratio();
                bar.set_message(format!("best {}  {}", format_time(timing.time_ms()), trial.settings));
            }
            bar.inc(1);
        }
        Event::Disturbed(disturbance) => note_above(&bar, disturbance_warning(disturbance)),
        Event::Remeasuring => bar.set_message("timing the finalists"),
        _ => {}
    })?;
    drop(bar);
    if report.screening.as_ref().is_some_and(|screening| screening.compiles > 0) {
        note(describe_code_view(model.as_ref()));
    }
    // The tuning's result is printed even where its export fails.
    let exported = destination.map(|destination| destination.export(&workload, &report)).transpose();
    let Exported { files, backups } = exported.as_ref().ok().cloned().flatten().unwrap_or_default();
    note_backups(&backups);

    if !workload_args.format.json {
        print(summary(&workload, &report, calls.get(), &files))?;
        return Ok(exported.map(drop)?);
    }
    if let Some(why) = &report.disturbance {
        note(format!("warning: there is no time or speed-up to report: {why}"));
    }
    let fields = json!({
        "default": report.default,
        "best": report.best,
        "speedup": report.speedup.map(|speedup| speedup.factor),
        "speedup_error": report.speedup.map(|speedup| speedup.standard_error),
        "disturbance": report.disturbance,
        "disturbed": report.disturbed.len(),
        "trials": report.trials.iter().map(trial_json).collect::<Vec<_>>(),
        "disqualified": report.disqualified.iter().map(trial_json).collect::<Vec<_>>(),
        "comparison": report.comparison.as_ref().map(|result| result.as_ref().map_or_else(|failure| json!(failure), |comparison| json!(comparison))),
        "calls": calls,
        "break_even_calls": report.break_even_calls(),
        "bound": report.bound,
        "profile": report.profile,
        "screening": report.screening,
        "suspects": report.suspects,
        "verification": workload.verification().to_string(),
        "strategy": strategy.to_string(),
        "seed": workload_args.seed,
        "outside_model": model_gaps(network, &workload),
        "model": model.map(|model| model.name),
        "learned": report.learned,
        "stored_trials": report.stored_trials,
        "steps": report.steps,
        "stop_reason": report.stop_reason,
        "search_s": report.search_time.as_secs_f64(),
        "finals_s": report.remeasurement_time.as_secs_f64(),
        "arrays": arrays_json(&workload),
        "exported": files.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
    });
    print_json(&workload_json(&workload, fields))?;
    Ok(exported.map(drop)?)
}
