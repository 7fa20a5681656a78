use std::path::PathBuf;

use foretune::{
    Bound, Destination, Event, Exported, Finalist, Learned, StopReason, Timer, TuneOptions, TuneReport, Verification,
    Workload, count_failures,
};
use serde_json::json;

use crate::args::Tune;
use crate::output::{
    caveat, drawing_on, gaps, headline, note, note_backups, passed_over, print, print_json, table, time, trial_json,
    workload_json,
};
use crate::progress::{self, note_above};
use crate::{Error, setup};

pub fn tune(
    Tune {
        work,
        columns,
        budget,
        calls,
        time: limit,
        guide,
        prior,
        strategy,
        isolated,
        compare,
        export,
        name,
        measuring,
        ..
    }: Tune,
) -> Result<(), Error> {
    let (device, environment) = work.environment(&measuring)?;
    let model = guide.load(&work, &device, isolated)?.filter(|_| strategy.uses_model());
    let workload = work.workload(&device)?;
    let destination = export.map(|folder| Destination::new(&workload, &folder, name.as_deref())).transpose()?;
    let priors = setup::read_priors(&prior, &columns.options())?;
    let options = TuneOptions {
        budget,
        calls: Some(calls),
        time: limit,
        strategy,
        model: model.as_ref(),
        priors: &priors,
        learns_only_during_run: guide.is_none(),
        isolated,
        seed: work.seed,
        compare,
    };

    setup::stop_on_signals(&environment.stop)?;
    let bar = progress::bar(budget, "trials");
    let (mut best_ratio, mut learned) = (f64::INFINITY, Learned::default());
    let report = foretune::tune(&workload, &environment, &options, |event| match event {
        Event::Learned(own) => learned = own.clone(),
        Event::Started { workload, stored, .. } => {
            note_above(
                &bar,
                format!(
                    "Tuning {}\n{}{}",
                    headline(workload),
                    drawing_on(model.as_ref(), &learned, stored),
                    caveat(model.as_ref(), guide.is_open(isolated) && strategy.uses_model(), workload)
                ),
            );
        }
        Event::Trial(trial) => {
            if let Some(timing) = trial.outcome.timing().filter(|timing| timing.ratio() < best_ratio) {
                best_ratio = timing.ratio();
                bar.set_message(format!("best {}  {}", time(timing.time_ms()), trial.settings));
            }
            bar.inc(1);
        }
        Event::Disturbed(disturbance) => note_above(&bar, passed_over(disturbance)),
        Event::Finals => bar.set_message("timing the finalists"),
        _ => {}
    })?;
    drop(bar);
    // The tuning's result is printed even where its export fails.
    let exported = destination.map(|destination| destination.export(&workload, &report)).transpose();
    let Exported { files, backups } = exported.as_ref().ok().cloned().flatten().unwrap_or_default();
    note_backups(&backups);

    if !work.format.json {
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
        "comparison": report.comparison.as_ref().map(|own| own.as_ref().map_or_else(|failure| json!(failure), |own| json!(own))),
        "calls": calls,
        "break_even_calls": report.break_even_calls(),
        "bound": report.bound,
        "suspects": report.suspects,
        "verification": workload.verification().to_string(),
        "strategy": strategy.to_string(),
        "seed": work.seed,
        "outside_model": gaps(model.as_ref(), &workload),
        "model": model.map(|model| model.name),
        "learned": report.learned,
        "stored_trials": report.stored_trials,
        "steps": report.steps,
        "stop_reason": report.stop_reason,
        "search_s": report.search_time.as_secs_f64(),
        "finals_s": report.finals_time.as_secs_f64(),
        "arrays": workload.array_shapes().map(|all| Vec::from_iter(all.iter().map(|(name, shape)| json!({"name": name, "shape": shape})))),
        "exported": files.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
    });
    print_json(&workload_json(&workload, fields))?;
    Ok(exported.map(drop)?)
}

pub fn explain(reason: StopReason) -> &'static str {
    match reason {
        StopReason::Budget => "the budget was used",
        StopReason::Time => "the time was up",
        StopReason::Converged => "further gain is unlikely",
        StopReason::SpaceExhausted => "every configuration has been tried",
        StopReason::Interrupted => "it was interrupted",
        StopReason::Disturbed => "the machine kept candidates from being timed",
    }
}

fn summary(workload: &Workload, report: &TuneReport, calls: u64, files: &[PathBuf]) -> String {
    let row = |role: &str, finalist: &Finalist| {
        let timed = finalist
            .time_ms
            .zip(finalist.spread_ms)
            .map(|(median, spread)| format!("{} ± {}", time(median), time(spread)));
        [
            role.to_owned(),
            timed.unwrap_or_else(|| if report.disturbance.is_some() { "not timed" } else { "failed" }.to_owned()),
            finalist.samples.to_string(),
            finalist.config.to_string(),
        ]
    };
    let mut lines = vec![table(
        ["", "time", "samples", "configuration"],
        [row("default", &report.default), row("best", &report.best)],
    )];
    lines.push(match report.speedup {
        None if let Some(why) = &report.disturbance => {
            let choice = if report.best.config == report.default.config {
                "The default is kept, and is verified"
            } else {
                "The best is verified, and was the fastest in the undisturbed samples"
            };
            format!(
                "\nThere is no time or speed-up to report: {why}.\n{choice}. Run this again when the machine is idle."
            )
        }
        None => "\nThe default failed, so there is no speed-up to report.".to_owned(),
        Some(_) if report.best.config == report.default.config && report.stop_reason == StopReason::Disturbed => {
            "\nThe default is kept, since other candidates could not be timed. Run this again when the machine is idle."
                .to_owned()
        }
        Some(_) if report.best.config == report.default.config => {
            "\nNothing beat the default by more than the noise.".to_owned()
        }
        Some(speedup) => {
            format!("\n{:.2} ± {:.2} times as fast as the default.", speedup.factor, speedup.standard_error)
        }
    });
    lines.extend(report.best.prepare_ms.map(|own| {
        let paid = report
            .break_even_calls()
            .map_or(String::new(), |count| format!(", which pays off against the default by call {}", count.max(1)));
        let total =
            |own: &Finalist| own.prepare_ms.zip(own.time_ms).map(|(once, each)| time(once + calls as f64 * each));
        let totals = total(&report.best)
            .zip(total(&report.default))
            .map(|(ours, theirs)| format!(" With --calls {calls}, that makes {ours} in all, against {theirs}."));
        format!("Preparing it takes {}{paid}.{}", time(own), totals.unwrap_or_default())
    }));
    lines.extend(report.bound.map(|Bound { memory_ms, arithmetic_ms, best_time_ms, share }| {
        let (limit, least) =
            if memory_ms > arithmetic_ms { ("bandwidth", memory_ms) } else { ("arithmetic", arithmetic_ms) };
        format!(
            "It reaches {:.0}% of the speed that this processor's {limit} allows: {} against {}, in turns.",
            100.0 * share,
            time(best_time_ms),
            time(least)
        )
    }));
    lines.extend(report.comparison.as_ref().map(|comparison| match comparison {
        Ok(own) => format!(
            "{:.2} times as fast as {}: {} against {}, in turns.",
            own.speedup,
            own.algorithm,
            time(own.best_time_ms),
            time(own.time_ms)
        ),
        Err(failure) => format!("The library could not be compared: {failure}"),
    }));
    let by_host = |trial: &foretune::Trial| trial.outcome.timing().is_some_and(|timing| timing.timer == Timer::Host);
    if workload.task.threads == 0 && report.trials.iter().any(by_host) {
        lines.push(
            "The device gave no usable timestamps, so the host's clock was used, which counts submission too."
                .to_owned(),
        );
    }
    let reason = explain(report.stop_reason);
    let seconds = (report.search_time + report.finals_time).as_secs_f64();
    lines.push(format!(
        "Measured {} configurations in {seconds:.1} s, and stopped because {reason}.",
        report.trials.len()
    ));
    lines.extend(report.disturbed.last().map(|last| {
        format!("  {} more could not be timed, and are not stored: {}", report.disturbed.len(), last.message)
    }));
    let failures = count_failures(report.trials.iter().filter_map(|trial| trial.outcome.failure()));
    lines.extend(failures.iter().map(|count| format!("  {count}")));
    lines.extend(report.suspects.iter().map(ToString::to_string));
    if workload.expression().is_none() {
        lines.push(
            match workload.verification() {
                Verification::Default => {
                    "Results were compared with the default configuration's, since no reference was given."
                }
                _ => "Results were compared with the reference.",
            }
            .to_owned(),
        );
    }
    let failed_again = report.disqualified.iter().filter_map(|trial| Some((&trial.settings, trial.outcome.failure()?)));
    lines.extend(failed_again.map(|(settings, failure)| format!("The finalist {settings} failed with {failure}")));
    if !files.is_empty() && workload.input.is_some() && report.general.is_none() {
        lines.push(
            "No general variant was verified, so prepare returns NULL where the tuned format does not fit.".to_owned(),
        );
    }
    lines.extend(files.iter().map(|file| format!("Wrote {}", file.display())));
    lines.join("\n")
}
