//! The sentences that several commands print.

use std::collections::BTreeSet;

use foretune::{Failure, Model, Profile, RowPrediction, Screening, StopReason, TransferSummary, Workload};

use crate::output::{counted, note};

/// At most this many reasons for a missing estimate are printed. The JSON has them all.
const MAX_LISTED_REASONS: usize = 5;

/// Describes a workload in one line: its kernel, input and device.
pub fn headline(workload: &Workload) -> String {
    let Workload { task, input, device, .. } = workload;
    let threads = match task.cpu_threads() {
        None => device.info.kind.to_string(),
        Some(1) => "1 thread".to_owned(),
        Some(threads) => format!("{threads} threads"),
    };
    let input = input.as_ref().zip(workload.sparse_extents()).map(|(input, extents)| {
        let shape = Vec::from_iter(extents.iter().map(usize::to_string)).join(" x ");
        format!(" on {} ({shape}, {} non-zeros)", input.name, input.nonzeros)
    });
    format!("{}{}; {}, {threads}, {} cache", task.label(), input.unwrap_or_default(), device.info.name, task.cache)
}

/// Says that the machine kept a candidate from being timed.
pub fn disturbance_warning(disturbance: &Failure) -> String {
    format!("warning: a candidate could not be timed: {}", disturbance.message)
}

/// Says which model and which stored trials guide a run.
pub fn describe_knowledge(model: Option<&Model>, learned: &TransferSummary, stored: usize) -> String {
    let join = |names: &BTreeSet<String>| Vec::from_iter(names.iter().map(String::as_str)).join(", ");
    let trained_model = model.map(|model| {
        let provenance = model.provenance();
        match &*model.name {
            foretune::SHIPPED => format!("the shipped model ({} trials)", provenance.trials),
            name => format!("the model {name} ({} trials of {})", provenance.trials, join(&provenance.kernels)),
        }
    });
    let counts = [
        (learned.prior_trials, "trials of the priors"),
        (learned.dataset_trials, "other trials of this kernel in the dataset"),
    ];
    let training_data: Vec<String> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
    let training_data = (!training_data.is_empty())
        .then(|| format!("{} (from {})", training_data.join(" and "), join(&learned.devices)));
    let cost_model = match (trained_model, training_data) {
        (None, None) => "no trained model".to_owned(),
        (Some(model), None) => model,
        (None, Some(training_data)) => format!("a model of {training_data},"),
        (Some(model), Some(training_data)) => format!("{model}, fine-tuned on {training_data},"),
    };
    let warnings: String = learned.notes.iter().map(|note| format!("warning: {note}\n")).collect();
    format!("{warnings}Drawing on {cost_model} and {}.", counted(stored, "stored trial"))
}

/// Says that compiled code is analysed, and whose view of it corrects the estimates.
pub fn describe_code_view(model: Option<&Model>) -> String {
    let correction = model.and_then(|model| Some((&model.name, model.code()?))).map(|(name, code)| {
        let name = if name == foretune::SHIPPED { "the shipped model".to_owned() } else { format!("the model {name}") };
        format!(
            ", and corrected by {name} ({} timings of {})",
            code.sample_count(),
            counted(code.kernels().len(), "kernel")
        )
    });
    format!("Times are estimated from the compiled code{}.", correction.unwrap_or_default())
}

/// Says how many configurations were compiled, and which of them gave no estimate.
pub fn describe_screening(
    Screening { compiles, failing, first_failure, no_estimate, abandoned }: &Screening,
) -> Vec<String> {
    let failing =
        if *failing > 0 { format!(", of which {failing} would not compile or launch") } else { String::new() };
    let total =
        (*compiles > 0).then(|| format!("Compiled and analysed {}{failing}.", counted(*compiles, "configuration")));
    let reasons = no_estimate
        .iter()
        .take(MAX_LISTED_REASONS)
        .map(|(reason, count)| format!("  No estimate for {count}: {reason}"));
    let abandoned = abandoned.iter().map(|cause| format!("  The analysis was given up: {cause}"));
    let failure = first_failure.iter().map(|failure| format!("  The first fails with {}", first_lines(failure)));
    total.into_iter().chain(failure).chain(reasons).chain(abandoned).collect()
}

/// The start of a message that may hold a compiler's whole log, on one line.
pub fn first_lines(message: &str) -> String {
    Vec::from_iter(message.lines().take(2)).join(" ")
}

pub fn describe_winner(profile: &Profile) -> String {
    format!("By its compiled code, the best is bound by {profile}.")
}

/// Lists the ways in which a workload lies outside the model's data.
pub fn model_gaps(model: Option<&Model>, workload: &Workload) -> Vec<String> {
    model.map(|model| model.out_of_distribution(workload.subject())).unwrap_or_default()
}

/// Says where the model cannot be trusted. `defaults_to_shipped` means that the shipped model was wanted.
pub fn model_caveat(model: Option<&Model>, defaults_to_shipped: bool, workload: &Workload) -> String {
    match &model_gaps(model, workload)[..] {
        [] if model.is_none() && defaults_to_shipped && workload.expression().is_some() => {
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

/// Says how many rows lie outside the model's data, if any does, with the reasons of the first.
pub fn outside_data_warning(predictions: &[RowPrediction]) -> Option<String> {
    let reasons = || predictions.iter().filter_map(|prediction| prediction.outside_data.as_deref());
    let first = reasons().next()?;
    Some(format!(
        "the model's data do not cover {} of {}. For the first, {first}",
        reasons().count(),
        counted(predictions.len(), "row")
    ))
}

/// Tells the user of earlier exports that were moved aside.
pub fn note_backups(backups: &[std::path::PathBuf]) {
    for backup in backups {
        note(format!(
            "An earlier export had no checksum and may have been edited, so it is kept as {}",
            backup.display()
        ));
    }
}

/// Completes the sentence "it stopped because".
pub fn explain_stop(reason: StopReason) -> &'static str {
    match reason {
        StopReason::Budget => "the budget was used",
        StopReason::Time => "the time was up",
        StopReason::Converged => "further gain is unlikely",
        StopReason::SpaceExhausted => "every configuration has been tried",
        StopReason::Interrupted => "it was interrupted",
        StopReason::Disturbed => "the machine kept candidates from being timed",
    }
}
