//! The features that are the same for every configuration of a task. They describe the default plan.

use super::work::distinct_elements;
use super::{Named, expression, program};
use crate::compute::{IndexKind, Plans};
use crate::instance::ENTRIES;

pub(crate) fn features(plans: &Plans) -> Named {
    let plan = &plans.plans[0];
    let lead = program::lead(plans, plan);
    let mut named = match lead.as_row_reduction() {
        Some(reduction) => {
            let outputs = lead.volume(&lead.dense(IndexKind::Output));
            vec![
                ("task_log_work", (plans.symbols[ENTRIES].max(1) as f64 * outputs).ln()),
                ("task_log_lanes", (reduction.dense_columns(lead) as f64).ln()),
                ("task_transposed", f64::from(reduction.is_transposed)),
                ("task_dense_factors", lead.dense_factors() as f64),
                ("task_addends", lead.addends() as f64),
            ]
        }
        None => {
            let work = plans.total_work(plan).max(1.0);
            let nests = plan.steps.iter().map(|step| plans.nest(step));
            let elements = distinct_elements(nests.flat_map(|nest| nest.all_reads().into_iter().chain([&nest.output])));
            vec![
                ("task_log_work", work.ln()),
                ("task_log_intensity", (work / elements.max(1.0)).ln()),
                ("task_log_sum_length", lead.volume(&lead.dense(IndexKind::Reduced)).ln()),
                ("task_sparse_modes", lead.modes().len() as f64),
                ("task_dense_factors", lead.dense_factors() as f64),
                ("task_addends", lead.addends() as f64),
                ("task_nests", plan.steps.len() as f64),
            ]
        }
    };
    named.push(("task_element_bytes", plans.instance.dtype.bytes() as f64));
    named.extend(expression::features(plans));
    named
}
