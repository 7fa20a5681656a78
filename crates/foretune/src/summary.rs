//! Counting what trials came to.

use std::collections::BTreeMap;
use std::fmt;

use foretune_core::{Failure, FailureKind, Records, Settings, Task};
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FailureCount {
    pub kind: FailureKind,
    pub count: usize,
    /// The first one's message.
    pub example: String,
}

impl fmt::Display for FailureCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}, such as: {}", self.count, self.kind, self.example.replace('\n', "\n    "))
    }
}

pub fn count_failures<'a>(failures: impl IntoIterator<Item = &'a Failure>) -> Vec<FailureCount> {
    let mut counts = BTreeMap::new();
    for Failure { kind, message } in failures {
        counts.entry(kind).or_insert_with(|| FailureCount { kind: *kind, count: 0, example: message.clone() }).count +=
            1;
    }
    counts.into_values().collect()
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TaskSummary {
    #[serde(flatten)]
    pub task: Task,
    pub input: String,
    pub device: String,
    pub trials: usize,
    pub failed: usize,
    /// Of the trial with the best ratio to its control.
    pub best_time_ms: Option<f64>,
    pub best_config: Option<Settings>,
}

/// One line for each task, by kernel and then by input.
pub fn summarize(records: &Records) -> Vec<TaskSummary> {
    let mut summaries: Vec<TaskSummary> = Vec::new();
    for (task, trials) in records.by_task() {
        let timed = trials.iter().filter_map(|trial| Some((trial.outcome.timing()?, &trial.settings)));
        let best = timed.clone().min_by(|a, b| a.0.ratio().total_cmp(&b.0.ratio()));
        summaries.push(TaskSummary {
            task: task.clone(),
            input: records.inputs.get(&task.input_id).map_or(&task.input_id, |input| &input.name).clone(),
            device: records.devices.get(&task.device_id).map_or(&task.device_id, |device| &device.name).clone(),
            trials: trials.len(),
            failed: trials.len() - timed.count(),
            best_time_ms: best.map(|(timing, _)| timing.time_ms()),
            best_config: best.map(|(_, settings)| settings.clone()),
        });
    }
    summaries.sort_by_cached_key(|summary| (summary.task.label(), summary.input.clone()));
    summaries
}
