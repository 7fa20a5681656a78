//! The features that tell a program from a single sum of products, which has none of them.

use super::work::is_sum_of_products;
use super::{Feature, evaluate, log, names_in};
use crate::compute::{Nest, Plan, Plans, Reducer};

/// How a plan's time is spent. The times are all in the same unit.
pub(super) struct Summary {
    pub lead_time: f64,
    pub total_time: f64,
    /// The time that the other nests would take if only their arithmetic and their compulsory traffic counted.
    pub others_ideal_time: f64,
    /// The parallel regions on a CPU, or the kernel launches on a GPU.
    pub launches: f64,
    pub fused_rows: usize,
}

const OF_PLAN: [Feature<Summary>; 4] = [
    ("program_lead_share", |plan| plan.lead_time / plan.total_time),
    ("program_log_others_over_ideal", |plan| match plan.others_ideal_time > 0.0 {
        true => log((plan.total_time - plan.lead_time) / plan.others_ideal_time),
        false => 0.0,
    }),
    ("program_launches", |plan| plan.launches),
    ("program_log_block_rows", |plan| (plan.fused_rows as f64).ln_1p()),
];

const OF_LEAD: [Feature<Nest>; 3] = [
    ("program_log_body_operations", |nest| nest.body.as_ref().map_or(0.0, |_| (nest.operations() as f64).ln_1p())),
    ("program_log_epilogue_operations", |nest| (nest.epilogue.operations() as f64).ln_1p()),
    ("program_reduces_by_sum", |nest| f64::from(nest.reducer == Reducer::Sum)),
];

pub(super) fn lead<'a>(plans: &'a Plans, plan: &Plan) -> &'a Nest {
    plans.nest(&plan.steps[plan.lead])
}

/// Whether the task has several nests, or a nest that is more than a sum of products.
fn is_program(plans: &Plans) -> bool {
    let [only] = &plans.nests[..] else { return true };
    let mut expressions = only.nest.body.iter().chain([&only.nest.epilogue]);
    plans.plans[0].steps.len() > 1 || only.nest.reducer != Reducer::Sum || !expressions.all(is_sum_of_products)
}

pub(super) fn names(plans: &Plans) -> impl Iterator<Item = &'static str> {
    is_program(plans).then(|| names_in(&OF_PLAN).chain(names_in(&OF_LEAD))).into_iter().flatten()
}

pub(super) fn features(plans: &Plans, plan: &Plan, summary: &Summary) -> impl Iterator<Item = (&'static str, f64)> {
    let features = || evaluate(&OF_PLAN, summary).chain(evaluate(&OF_LEAD, lead(plans, plan)));
    is_program(plans).then(features).into_iter().flatten()
}
