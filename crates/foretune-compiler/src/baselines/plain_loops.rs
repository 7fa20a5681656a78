//! The baselines on a CPU where no library computes the expression: the loops that a user would write first.

use foretune_core::{Body, Stages};

use super::baseline::Baseline;
use crate::reference;
use crate::search_task::SearchTask;

/// The plain loops over the whole input, in each simple schedule that may be their fastest.
pub fn plain_loops(task: &SearchTask) -> Vec<Baseline> {
    let baseline = |(schedule, function): (Option<String>, _)| Baseline {
        name: schedule.map_or("the plain loop".to_owned(), |schedule| format!("the plain loop ({schedule})")),
        stages: Stages::new(None, Body::C(function)),
        needs_new_worker: false,
    };
    reference::whole_loops(task.plans()).into_iter().map(baseline).collect()
}
