//! The features of a plan's schedules on a CPU. `sections` estimates row reductions in a format, and `loops` the rest.

mod fusion;
mod loops;
mod machine;
mod sections;

use std::borrow::Cow;

use foretune_core::Features;

use self::machine::{CALL_CYCLES, CYCLES_PER_MS, Cycles, OPERATIONS_PER_CYCLE, bandwidth};
pub(crate) use self::sections::SectionProfiles;
use super::program::{self, Summary};
use super::work::dense_elements;
use super::{Inputs, Named, log};
use crate::compute::{Nest, Plan, Plans};
use crate::schedule::{CpuSchedule, Scheduled};
use crate::target::Processor;

/// The two estimates are of the whole plan. The other features are of its lead nest, as if that ran alone.
pub(crate) fn features(
    plans: &Plans,
    processor: Processor,
    inputs: &Inputs,
    scheduled: &Scheduled<CpuSchedule>,
) -> Named {
    let plan = scheduled.plan;
    let mut named = Named::new();
    let mut cycles = Vec::new();
    for (position, (step, schedule)) in plan.steps.iter().zip(&scheduled.schedules).enumerate() {
        let nest = plans.nest(step);
        let schedule = match step.row_group.filter(|_| scheduled.fused_rows > 0 && nest.sparse.is_none()) {
            Some(group) => Cow::Owned(fusion::in_blocks(schedule, group.index, scheduled.fused_rows, processor)),
            None => Cow::Borrowed(schedule),
        };
        cycles.push(if position == plan.lead {
            let lead_cycles;
            (lead_cycles, named) = lead_features(plans, nest, &schedule, processor, inputs);
            lead_cycles
        } else {
            estimate(nest, &schedule, processor, inputs)
        });
    }
    if scheduled.fused_rows > 0 {
        fusion::adjust(plans, plan, scheduled.fused_rows, processor, &mut cycles);
    }
    let total = cycles.iter().map(Cycles::total).sum::<f64>();
    if plans.nests.len() > 1 || plan.steps.len() > 1 {
        let control = plan_control_cycles(plans, processor, inputs);
        for (name, value) in &mut named {
            match *name {
                Features::ESTIMATE => *value = log(total / control),
                Features::CONTROL_ESTIMATE => *value = log(control / CYCLES_PER_MS),
                _ => {}
            }
        }
    }
    let summary = Summary {
        lead_time: cycles[plan.lead].total(),
        total_time: total,
        others_ideal_time: others_ideal_cycles(plans, plan, processor),
        launches: cycles.iter().filter(|cycles| cycles.launch > CALL_CYCLES).count() as f64,
        fused_rows: scheduled.fused_rows,
    };
    named.extend(program::features(plans, plan, &summary));
    named
}

/// The names of a lead nest's features.
pub(super) fn names(nest: &Nest) -> Vec<&'static str> {
    if nest.as_row_reduction().is_some() { sections::names() } else { loops::names(nest) }
}

/// The estimated time of one nest that runs alone.
pub(crate) fn nest_cycles(nest: &Nest, schedule: &CpuSchedule, processor: Processor, inputs: &Inputs) -> f64 {
    estimate(nest, schedule, processor, inputs).total()
}

fn estimate(nest: &Nest, schedule: &CpuSchedule, processor: Processor, inputs: &Inputs) -> Cycles {
    match sections::Estimator::new(nest, processor, inputs).zip(schedule.sections()) {
        Some((estimator, sections)) => estimator.cycles(schedule, sections),
        None => loops::cycles(nest, schedule, processor, inputs),
    }
}

fn lead_features(
    plans: &Plans,
    nest: &Nest,
    schedule: &CpuSchedule,
    processor: Processor,
    inputs: &Inputs,
) -> (Cycles, Named) {
    match sections::Estimator::new(nest, processor, inputs).zip(schedule.sections()) {
        Some((estimator, sections)) => estimator.features(schedule, sections),
        None => loops::features(nest, schedule, processor, inputs, control_cycles(plans, nest, processor, inputs)),
    }
}

/// The estimated time of a nest's plain loops.
fn control_cycles(plans: &Plans, nest: &Nest, processor: Processor, inputs: &Inputs) -> f64 {
    match sections::Estimator::new(nest, processor, inputs) {
        Some(estimator) => estimator.control_cycles(),
        None => loops::control_cycles(plans, nest, processor),
    }
}

/// The control runs the plain loops of the default plan, nest by nest.
fn plan_control_cycles(plans: &Plans, processor: Processor, inputs: &Inputs) -> f64 {
    plans.plans[0].steps.iter().map(|step| control_cycles(plans, plans.nest(step), processor, inputs)).sum()
}

/// The roofline time of all the nests but the lead.
fn others_ideal_cycles(plans: &Plans, plan: &Plan, processor: Processor) -> f64 {
    let threads = processor.threads as f64;
    let ideal = |nest: &Nest| {
        let operations = plans.work(nest) / nest.inner().terms().len() as f64 * nest.operations() as f64;
        let bytes = dense_elements(nest) * processor.element_bytes as f64 / threads;
        let compute = operations / (processor.vector_lanes as f64 * OPERATIONS_PER_CYCLE * threads);
        compute.max(bytes / bandwidth(processor, bytes)) + CALL_CYCLES
    };
    let others = plan.steps.iter().enumerate().filter(|(position, _)| *position != plan.lead);
    others.map(|(_, step)| ideal(plans.nest(step))).sum()
}
