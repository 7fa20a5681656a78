//! The text that `tune` prints when it ends.

use std::path::PathBuf;

use foretune::{Bound, Finalist, StopReason, Timer, Trial, TuneReport, Verification, Workload, count_failures};

use crate::messages::{describe_screening, describe_winner, explain_stop};
use crate::output::{counted, format_time, table};

pub fn summary(workload: &Workload, report: &TuneReport, calls: u64, files: &[PathBuf]) -> String {
    let mut lines = vec![times_table(report), String::new(), speedup(report)];
    lines.extend(preparation(report, calls));
    lines.extend(report.bound.map(share_of_bound));
    lines.extend(report.profile.as_ref().map(describe_winner));
    lines.extend(baseline_comparison(report));
    lines.extend(host_timer_warning(workload, report).map(str::to_owned));
    lines.extend(search_statistics(report));
    lines.extend(report.screening.iter().flat_map(describe_screening));
    lines.extend(verification(workload).map(str::to_owned));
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

fn times_table(report: &TuneReport) -> String {
    let row = |role: &str, finalist: &Finalist| {
        let time = match finalist.time_ms.zip(finalist.spread_ms) {
            Some((median, spread)) => format!("{} ± {}", format_time(median), format_time(spread)),
            None if report.disturbance.is_some() => "not timed".to_owned(),
            None => "failed".to_owned(),
        };
        [role.to_owned(), time, finalist.samples.to_string(), finalist.config.to_string()]
    };
    table(["", "time", "samples", "configuration"], [row("default", &report.default), row("best", &report.best)])
}

fn speedup(report: &TuneReport) -> String {
    let keeps_default = report.best.config == report.default.config;
    match report.speedup {
        None if let Some(cause) = &report.disturbance => {
            let choice = if keeps_default {
                "The default is kept, and is verified"
            } else {
                "The best is verified, and was the fastest in the undisturbed samples"
            };
            format!(
                "There is no time or speed-up to report: {cause}.\n{choice}. Run this again when the machine is idle."
            )
        }
        None => "The default failed, so there is no speed-up to report.".to_owned(),
        Some(_) if keeps_default && report.stop_reason == StopReason::Disturbed => {
            "The default is kept, since other candidates could not be timed. Run this again when the machine is idle."
                .to_owned()
        }
        Some(_) if keeps_default => "Nothing beat the default by more than the noise.".to_owned(),
        Some(speedup) => format!("{:.2} ± {:.2} times as fast as the default.", speedup.factor, speedup.standard_error),
    }
}

fn preparation(report: &TuneReport, calls: u64) -> Option<String> {
    let mut text = format!("Preparing it takes {}", format_time(report.best.prepare_ms?));
    if let Some(count) = report.break_even_calls() {
        text += &format!(", which pays off against the default by call {}", count.max(1));
    }
    text.push('.');
    let total_time = |finalist: &Finalist| Some(format_time(finalist.prepare_ms? + calls as f64 * finalist.time_ms?));
    if report.best.config != report.default.config
        && let Some((best, default)) = total_time(&report.best).zip(total_time(&report.default))
    {
        text += &format!(" With --calls {calls}, that makes {best} in all, against {default}.");
    }
    Some(text)
}

fn share_of_bound(Bound { memory_ms, arithmetic_ms, best_time_ms, share }: Bound) -> String {
    let limit = if memory_ms > arithmetic_ms { "bandwidth" } else { "arithmetic" };
    format!(
        "It reaches {:.0}% of the speed that this processor's {limit} allows: {} against {}, in turns.",
        100.0 * share,
        format_time(best_time_ms),
        format_time(memory_ms.max(arithmetic_ms))
    )
}

fn baseline_comparison(report: &TuneReport) -> Option<String> {
    Some(match report.comparison.as_ref()? {
        Ok(comparison) => format!(
            "{:.2} times as fast as {}: {} against {}, in turns.",
            comparison.speedup,
            comparison.algorithm,
            format_time(comparison.best_time_ms),
            format_time(comparison.time_ms)
        ),
        Err(failure) => format!("The library could not be compared: {failure}"),
    })
}

fn host_timer_warning(workload: &Workload, report: &TuneReport) -> Option<&'static str> {
    let used_host_timer = |trial: &Trial| trial.outcome.timing().is_some_and(|timing| timing.timer == Timer::Host);
    (workload.task.cpu_threads().is_none() && report.trials.iter().any(used_host_timer))
        .then_some("The device gave no usable timestamps, so the host's clock was used, which counts submission too.")
}

/// Says how many configurations were measured, and how many were disturbed or failed.
fn search_statistics(report: &TuneReport) -> Vec<String> {
    let reason = explain_stop(report.stop_reason);
    let seconds = (report.search_time + report.remeasurement_time).as_secs_f64();
    let measured = counted(report.trials.len(), "configuration");
    let mut lines = vec![format!("Measured {measured} in {seconds:.1} s, and stopped because {reason}.")];
    lines.extend(report.disturbed.last().map(|last| {
        format!("  {} more could not be timed, and are not stored: {}", report.disturbed.len(), last.message)
    }));
    let failures = count_failures(report.trials.iter().filter_map(|trial| trial.outcome.failure()));
    lines.extend(failures.iter().map(|count| format!("  {count}")));
    lines.extend(report.suspects.iter().map(ToString::to_string));
    lines
}

/// Says what a hand-written kernel's results were compared with. A generated kernel always has its reference.
fn verification(workload: &Workload) -> Option<&'static str> {
    workload.expression().is_none().then(|| match workload.verification() {
        Verification::Default => {
            "Results were compared with the default configuration's, since no reference was given."
        }
        _ => "Results were compared with the reference.",
    })
}
