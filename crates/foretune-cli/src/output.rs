//! Results go to standard output, and everything else to standard error.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{Table, presets};
use foretune::{Failure, Learned, Model, Outcome, Trial, Workload};
use serde_json::{Value, json};

/// Names come from users' files, and must not be able to drive the terminal.
fn printable(text: impl Display) -> String {
    text.to_string().replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

pub fn print(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{}", printable(text))
}

pub fn print_json(value: &Value) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{value:#}")
}

/// A run goes on even if nobody reads its progress.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr().lock(), "{}", printable(text));
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Three significant digits, in the unit that suits.
pub fn time(milliseconds: f64) -> String {
    let (value, unit) = match milliseconds {
        ..1e-3 => (milliseconds * 1e6, "ns"),
        ..1.0 => (milliseconds * 1e3, "µs"),
        ..1e3 => (milliseconds, "ms"),
        _ => (milliseconds / 1e3, "s"),
    };
    format!("{value:.*} {unit}", usize::from(value < 100.0) + usize::from(value < 10.0))
}

pub fn headline(workload: &Workload) -> String {
    let Workload { task, input, device, .. } = workload;
    let threads = match task.threads {
        0 => device.info.kind.clone(),
        1 => "1 thread".to_owned(),
        threads => format!("{threads} threads"),
    };
    let input = input.as_ref().zip(workload.sparse_extents()).map(|(own, extents)| {
        let shape = Vec::from_iter(extents.iter().map(usize::to_string)).join(" x ");
        format!(" on {} ({shape}, {} non-zeros)", own.name, own.nonzeros)
    });
    format!("{}{}; {}, {threads}, {} cache", task.label(), input.unwrap_or_default(), device.info.name, task.cache)
}

/// What the JSON of every command that names a kernel begins with.
pub fn workload_json(workload: &Workload, rest: Value) -> Value {
    let Workload { task, input, device, .. } = workload;
    let common = json!({
        "kernel": task.kernel,
        "sizes": task.sizes,
        "dtype": task.dtype,
        "threads": task.threads,
        "cache": task.cache,
        "device": device.info.name,
        "device_kind": device.info.kind,
        "input": input.as_ref().map(|own| json!({"name": own.name, "rows": own.rows, "cols": own.cols, "nonzeros": own.nonzeros})),
    });
    merge(common, rest)
}

pub fn trial_json(trial: &Trial) -> Value {
    let rest = match &trial.outcome {
        Outcome::Measured(timing) => json!({
            "time_ms": timing.time_ms(),
            "control_ms": timing.control_ms,
            "samples_ms": timing.samples_ms,
            "cut_short": timing.cut_short,
            "timer": timing.timer,
            "prepare_ms": timing.prepare_ms,
        }),
        Outcome::Failed(failure) => json!({"message": failure.message}),
    };
    merge(json!({"config": trial.settings, "outcome": trial.outcome.name()}), rest)
}

/// Says that the machine kept a candidate from being timed.
pub fn passed_over(disturbance: &Failure) -> String {
    format!("warning: a candidate could not be timed: {}", disturbance.message)
}

/// The fields of two objects in one.
pub fn merge(first: Value, second: Value) -> Value {
    [first, second]
        .into_iter()
        .filter_map(|part| if let Value::Object(fields) = part { Some(fields) } else { None })
        .flatten()
        .collect()
}

/// Says what a run draws on.
pub fn drawing_on(model: Option<&Model>, learned: &Learned, stored: usize) -> String {
    let listed = |names: &BTreeSet<String>| Vec::from_iter(names.iter().map(String::as_str)).join(", ");
    let named = model.map(|model| {
        let trained = model.provenance();
        match &*model.name {
            foretune::SHIPPED => format!("the shipped model ({} trials)", trained.trials),
            name => format!("the model {name} ({} trials of {})", trained.trials, listed(&trained.kernels)),
        }
    });
    let counts = [
        (learned.prior_trials, "trials of the priors"),
        (learned.dataset_trials, "other trials of this kernel in the dataset"),
    ];
    let lessons: Vec<String> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
    let lessons =
        (!lessons.is_empty()).then(|| format!("{} (from {})", lessons.join(" and "), listed(&learned.devices)));
    let guide = match (named, lessons) {
        (None, None) => "no trained model".to_owned(),
        (Some(model), None) => model,
        (None, Some(lessons)) => format!("a model of {lessons},"),
        (Some(model), Some(lessons)) => format!("{model}, fine-tuned on {lessons},"),
    };
    let warnings: String = learned.notes.iter().map(|note| format!("warning: {note}\n")).collect();
    format!("{warnings}Drawing on {guide} and {stored} stored trials.")
}

/// The ways in which a workload lies outside the model's data.
pub fn gaps(model: Option<&Model>, workload: &Workload) -> Vec<String> {
    model.map(|model| model.gaps(workload.subject())).unwrap_or_default()
}

/// Says where the model cannot be trusted. `is_open` means that the shipped one was wanted.
pub fn caveat(model: Option<&Model>, is_open: bool, workload: &Workload) -> String {
    match &gaps(model, workload)[..] {
        [] if model.is_none() && is_open && workload.expression().is_some() => {
            format!(
                "\nThe shipped model has no trials on {} devices, so this starts from the analytical estimate.",
                workload.device.info.kind
            )
        }
        [] => String::new(),
        gaps => format!(
            "\nThis lies outside the model's data, which lack {}. It may take more trials.",
            gaps.join(", and ")
        ),
    }
}

pub fn note_backups(backups: &[std::path::PathBuf]) {
    for backup in backups {
        note(format!(
            "An earlier export had no checksum and may have been edited, so it is kept as {}",
            backup.display()
        ));
    }
}
