//! The features of a plan's schedules on a GPU. `items` and `groups` estimate row reductions, and `grid` the rest.

mod balance;
mod coarsening;
mod grid;
mod groups;
mod item_profile;
mod items;
mod machine;
mod transactions;

use foretune_core::{Features, Gpu};

use self::balance::Balance;
use self::coarsening::Requests;
pub use self::coarsening::{Coarsening, Factor, Throughput};
pub(crate) use self::grid::BASE_REGISTERS;
pub(crate) use self::item_profile::ItemProfiles;
pub(crate) use self::machine::GpuMachine;
use self::machine::Usage;
use super::program::{self, Summary};
use super::work::dense_elements;
use super::{Inputs, Named, evaluate, log, names_in};
use crate::compute::{Nest, Plans};
use crate::schedule::{GpuSchedule, Scheduled};

/// The features that compare a nest's three bounds with the control's time.
const BOUND_SHARES: [&str; 3] = ["log_memory_share", "log_instruction_share", "log_waiting_share"];
const THROUGHPUT_SHARE: &str = "log_throughput_share";
const OUTPUT_USE: &str = "output_use";
const LAUNCHES: &str = "launches";

/// What one nest asks of the device under a schedule.
struct Cost {
    usage: Usage,
    requests: Requests,
    /// The time if only traffic, only instructions, or only waiting for loads counted.
    bounds_us: [f64; 3],
    launches: f64,
    occupation: Occupation,
}

/// How much of the threads' work is useful.
enum Occupation {
    Rows(Balance),
    /// The share of the threads' outputs that exist.
    Grid {
        output_use: f64,
    },
}

impl Cost {
    fn microseconds(&self) -> f64 {
        GpuMachine::microseconds(self.bounds_us, self.launches)
    }
}

/// A task on one device.
struct Estimator<'a> {
    plans: &'a Plans,
    inputs: &'a Inputs,
    machine: GpuMachine,
    element_bytes: usize,
    wide_offsets: bool,
}

impl<'a> Estimator<'a> {
    fn new(plans: &'a Plans, gpu: &Gpu, inputs: &'a Inputs, wide_offsets: bool) -> Self {
        Self { plans, inputs, machine: GpuMachine::new(gpu), element_bytes: plans.instance.dtype.bytes(), wide_offsets }
    }

    fn cost(&self, scheduled: &Scheduled<GpuSchedule>, step: usize) -> Cost {
        let nest = self.plans.nest(&scheduled.plan.steps[step]);
        match &scheduled.schedules[step] {
            GpuSchedule::Items(schedule) => items::cost(self, nest, schedule),
            GpuSchedule::Groups(schedule) => groups::cost(self, nest, schedule),
            GpuSchedule::Grid(schedule) => grid::cost(self, nest, schedule),
        }
    }

    fn costs(&self, scheduled: &Scheduled<GpuSchedule>) -> Vec<Cost> {
        (0..scheduled.schedules.len()).map(|step| self.cost(scheduled, step)).collect()
    }

    /// The time of one launch that only moves the nest's arrays.
    fn ideal_microseconds(&self, nest: &Nest) -> f64 {
        let bytes = dense_elements(nest) * self.element_bytes as f64;
        GpuMachine::microseconds([bytes / self.machine.bytes_per_us, 0.0, 0.0], 1.0)
    }
}

/// The two estimates are of the whole plan. The other features are of its lead nest, as if that ran alone.
pub(crate) fn features(
    plans: &Plans,
    gpu: &Gpu,
    inputs: &Inputs,
    scheduled: &Scheduled<GpuSchedule>,
    control: &Scheduled<GpuSchedule>,
    wide_offsets: bool,
) -> Named {
    let estimator = Estimator::new(plans, gpu, inputs, wide_offsets);
    let machine = &estimator.machine;
    let plan = scheduled.plan;
    let costs = estimator.costs(scheduled);
    let control_costs = estimator.costs(control);
    let total_us: f64 = costs.iter().map(Cost::microseconds).sum();
    let control_us: f64 = control_costs.iter().map(Cost::microseconds).sum();
    // The control's lead stands in for that of another plan, in proportion to their work.
    let work_ratio = plans.work(program::lead(plans, plan)) / plans.work(program::lead(plans, control.plan));
    let lead_control_us = work_ratio * control_costs[control.plan.lead].microseconds();

    let lead = &costs[plan.lead];
    let mut named = vec![(Features::ESTIMATE, log(total_us / control_us))];
    named.extend(BOUND_SHARES.into_iter().zip(lead.bounds_us.map(|bound| log(bound / lead_control_us))));
    named.push((THROUGHPUT_SHARE, log(Throughput::new(machine, &lead.usage, lead.requests).share_of(machine))));
    match &lead.occupation {
        Occupation::Rows(balance) => named.extend(evaluate(&balance::FEATURES, balance)),
        Occupation::Grid { output_use } => named.push((OUTPUT_USE, *output_use)),
    }
    named.extend([(LAUNCHES, lead.launches), (Features::CONTROL_ESTIMATE, log(control_us / 1e3))]);
    named.extend(machine.features(&lead.usage));

    let others = plan.steps.iter().enumerate().filter(|(position, _)| *position != plan.lead);
    let summary = Summary {
        lead_time: lead.microseconds(),
        total_time: total_us,
        others_ideal_time: others.map(|(_, step)| estimator.ideal_microseconds(plans.nest(step))).sum(),
        launches: costs.iter().map(|cost| cost.launches).sum(),
        fused_rows: scheduled.fused_rows,
    };
    named.extend(program::features(plans, plan, &summary));
    named
}

/// The names of a lead nest's features.
pub(super) fn names(nest: &Nest) -> Vec<&'static str> {
    let mut names = [&[Features::ESTIMATE][..], &BOUND_SHARES, &[THROUGHPUT_SHARE]].concat();
    match nest.as_row_reduction() {
        Some(_) => names.extend(names_in(&balance::FEATURES)),
        None => names.push(OUTPUT_USE),
    }
    names.extend([LAUNCHES, Features::CONTROL_ESTIMATE]);
    names.extend(GpuMachine::names());
    names
}

/// The memory throughput that the lead nest is expected to reach.
pub(crate) fn throughput(
    plans: &Plans,
    gpu: &Gpu,
    inputs: &Inputs,
    scheduled: &Scheduled<GpuSchedule>,
    wide_offsets: bool,
) -> Throughput {
    let estimator = Estimator::new(plans, gpu, inputs, wide_offsets);
    let cost = estimator.cost(scheduled, scheduled.plan.lead);
    Throughput::new(&estimator.machine, &cost.usage, cost.requests)
}
