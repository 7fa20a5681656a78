//! What the page shows of one task. Its trials are in columns, which compress well.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use foretune_core::{Records, Task, Trial, Value, stats};
use rayon::prelude::*;
use serde::Serialize;

use super::effects::{self, Factor};
use super::predictions::Predictor;
use crate::data::summary::valid_timings;
use crate::{Suspect, suspects};

/// A task keeps at most this many messages of each kind of failure.
const MAX_MESSAGES: usize = 200;
const MAX_MESSAGE_CHARS: usize = 400;
/// Explaining a task may take a compile, so only this many are explained.
const MAX_EXPLAINED_TASKS: usize = 24;
/// The outcome shown for a time whose configuration went wrong afterwards.
const FAILED_LATER: &str = "failed_later";

#[derive(Serialize)]
pub(super) struct TaskView<'a> {
    kernel: String,
    input: &'a str,
    input_id: &'a str,
    device: &'a str,
    /// The numeric properties of an imported or a hand-written kernel's input.
    properties: BTreeMap<String, f64>,
    /// The kernel's name, without the sizes that `kernel` has.
    kernel_name: &'a str,
    threads: usize,
    cache: String,
    last_recorded_at_ms: u64,
    verifications: BTreeSet<String>,
    parameters: Vec<ParameterView<'a>>,
    outcomes: Vec<String>,
    /// Each trial's ratio to its control, times the task's median control time. This removes the machine's drift.
    time_ms: Vec<Option<f64>>,
    measured_ms: Vec<Option<f64>>,
    predicted_ms: Vec<Option<f64>>,
    /// The indices of the trials that were drawn uniformly.
    uniform: Vec<usize>,
    /// The index of the fastest trial.
    best: Option<usize>,
    #[serde(skip)]
    best_trial: Option<&'a Trial>,
    /// What bounds that trial, from the analysis of its compiled code.
    bound_by: Option<String>,
    /// Failure messages, by the trial's index.
    messages: BTreeMap<usize, String>,
    /// The model that made `predicted_ms`. Without one, the additive fit made them.
    model: Option<String>,
    is_training_data: bool,
    /// The share of the variance in log time that the fit explains, on trials held out of it.
    explained: Option<f64>,
    suspects: Vec<String>,
}

#[derive(Serialize)]
struct ParameterView<'a> {
    name: &'a str,
    values: Vec<String>,
    /// For each trial, an index into `values`.
    levels: Vec<Option<usize>>,
    /// The share of the variance in log time that the fit loses without this parameter.
    importance: f64,
}

impl<'a> TaskView<'a> {
    /// Each trial comes with its predicted log ratio, if the `predictor` has one.
    pub fn new(
        task: &'a Task,
        mut predicted: Vec<(&'a Trial, Option<f64>)>,
        records: &'a Records,
        predictor: Option<Predictor<'a>>,
    ) -> Self {
        predicted.sort_by_key(|(trial, _)| trial.recorded_at_ms);
        let (trials, predictions): (Vec<_>, Vec<_>) = predicted.into_iter().unzip();
        let timings = valid_timings(&trials);
        let controls = Vec::from_iter(timings.iter().flatten().map(|timing| timing.control_ms));
        let control_ms = if controls.is_empty() { 1.0 } else { stats::median(&controls) };
        let in_ms = |log_ratio: f64| rounded(control_ms * log_ratio.exp());
        let log_ratios = Vec::from_iter(timings.iter().map(|timing| timing.map(|timing| timing.ratio().ln())));

        let mut parameters = parameters(&trials);
        let factors = Vec::from_iter(
            parameters.iter().map(|parameter| Factor { levels: &parameter.levels, count: parameter.values.len() }),
        );
        let fit = effects::cross_fit(&factors, &log_ratios);
        for (parameter, importance) in parameters.iter_mut().zip(fit.iter().flat_map(|fit| &fit.importances)) {
            parameter.importance = rounded(*importance);
        }
        let by_model = predictor.zip(predictions.into_iter().collect::<Option<Vec<f64>>>());
        let predicted_ms = match (&by_model, &fit) {
            (Some((_, all)), _) => all.iter().map(|log_ratio| Some(in_ms(*log_ratio))).collect(),
            (None, Some(fit)) => fit.predictions.iter().map(|log_ratio| log_ratio.map(in_ms)).collect(),
            (None, None) => vec![None; trials.len()],
        };
        let outcome = |(trial, log_ratio): (&&Trial, &Option<f64>)| match (trial.outcome.timing(), log_ratio) {
            (Some(_), None) => FAILED_LATER.to_owned(),
            _ => trial.outcome.name(),
        };
        let timed = log_ratios.iter().enumerate().filter_map(|(index, log_ratio)| Some((index, (*log_ratio)?)));
        let best = timed.min_by(|(_, left), (_, right)| left.total_cmp(right)).map(|(index, _)| index);
        let suspects = suspects(trials.iter().map(|trial| (trial.settings.clone(), &trial.outcome)));
        Self {
            kernel: task.label(),
            input: records.input_name(task),
            input_id: &task.input_id,
            device: records.device_name(task),
            properties: numeric_properties(task, records),
            kernel_name: &task.kernel,
            threads: task.threads,
            cache: task.cache.to_string(),
            last_recorded_at_ms: trials.last().map_or(0, |trial| trial.recorded_at_ms),
            verifications: trials.iter().map(|trial| trial.verification.to_string()).collect(),
            parameters,
            outcomes: trials.iter().zip(&log_ratios).map(outcome).collect(),
            time_ms: log_ratios.iter().map(|log_ratio| log_ratio.map(in_ms)).collect(),
            measured_ms: timings.iter().map(|timing| timing.map(|timing| rounded(timing.time_ms()))).collect(),
            predicted_ms,
            uniform: (0..trials.len()).filter(|index| trials[*index].uniform).collect(),
            best,
            best_trial: best.map(|index| trials[index]),
            bound_by: None,
            messages: messages(&trials),
            model: by_model.as_ref().map(|(predictor, _)| predictor.name()),
            is_training_data: matches!(by_model, Some((Predictor::Model(model), _)) if model.provenance().covers(task)),
            explained: fit.map(|fit| rounded(fit.explained)),
            suspects: suspects.iter().map(Suspect::to_string).collect(),
        }
    }
}

/// Says what bounds the fastest trials of the GPU tasks that were measured last.
pub(super) fn explain_bounds(views: &mut [TaskView<'_>], bound_of: impl Fn(&Trial) -> Option<String> + Sync) {
    let mut on_gpus = Vec::from_iter(views.iter_mut().filter(|view| view.threads == Task::NO_THREADS));
    on_gpus.sort_by_key(|view| Reverse(view.last_recorded_at_ms));
    on_gpus
        .into_par_iter()
        .take(MAX_EXPLAINED_TASKS)
        .for_each(|view| view.bound_by = view.best_trial.and_then(&bound_of));
}

fn numeric_properties(task: &Task, records: &Records) -> BTreeMap<String, f64> {
    let description = foretune_model::input_description(task, records.inputs.get(&task.input_id));
    let numbers = description.iter().filter_map(|(property, value)| Some((property.to_owned(), value.number()?)));
    numbers.filter(|_| task.dtype.is_none()).collect()
}

/// Lists the parameters in the order of their first appearance.
fn parameters<'a>(trials: &[&'a Trial]) -> Vec<ParameterView<'a>> {
    let mut column_indices = HashMap::new();
    let mut columns: Vec<(&str, Vec<Option<&Value>>)> = Vec::new();
    for (row, trial) in trials.iter().enumerate() {
        for (name, value) in trial.settings.iter() {
            let index = *column_indices.entry(name).or_insert_with(|| {
                columns.push((name, vec![None; trials.len()]));
                columns.len() - 1
            });
            columns[index].1[row] = Some(value);
        }
    }
    let view = |(name, column): (&'a str, Vec<Option<&Value>>)| {
        let values = Vec::from_iter(BTreeSet::from_iter(column.iter().copied().flatten()));
        let levels = column.iter().map(|value| values.binary_search(value.as_ref()?).ok()).collect();
        ParameterView { name, values: values.iter().map(ToString::to_string).collect(), levels, importance: 0.0 }
    };
    columns.into_iter().map(view).collect()
}

/// Returns the first few messages of each kind of failure.
fn messages(trials: &[&Trial]) -> BTreeMap<usize, String> {
    let mut counts = BTreeMap::new();
    let failures = trials.iter().enumerate().filter_map(|(index, trial)| Some((index, trial.outcome.failure()?)));
    failures
        .filter(|(_, failure)| *counts.entry(failure.kind).and_modify(|count| *count += 1).or_insert(0) < MAX_MESSAGES)
        .map(|(index, failure)| (index, failure.message.chars().take(MAX_MESSAGE_CHARS).collect()))
        .collect()
}

/// Rounds to four significant digits, which is finer than any timing's noise.
fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}
