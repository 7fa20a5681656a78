//! The features of any nest but a row reduction in a format.
//!
//! `cost` counts a register tile's instructions. `dense` and `traffic` put counted loops around them, and `sparse` a
//! walk or a format. `roles` restates the schedule.

mod cost;
mod dense;
mod roles;
mod sparse;
mod traffic;

use foretune_core::Features;

use self::cost::Cost;
use super::machine::{BANDWIDTHS, CONTROL_VECTOR_BYTES, CYCLES_PER_MS, Cycles, FORK_CYCLES, bandwidth};
use crate::compute::{Nest, Plans};
use crate::features::work::{dense_elements, term_operations};
use crate::features::{Feature, Inputs, Named, evaluate, log, names_in};
use crate::instance::ENTRIES;
use crate::schedule::CpuSchedule;
use crate::target::Processor;

/// A plain loop loads and stores its output for each vector of multiply-adds, and so takes about this long for one.
const PLAIN_VECTOR_CYCLES: f64 = 2.0;
const PLAIN_ENTRY_CYCLES: f64 = 4.0;
/// A loop with hardly any loads counts as having this many for each multiply-add.
const MIN_LOADS: f64 = 0.01;
/// The stored cells for each entry. Only a schedule with a format has this feature.
const LOG_FILL: &str = "log_fill";

struct Facts {
    cost: Cost,
    control_cycles: f64,
    processor: Processor,
}

const FEATURES: [Feature<Facts>; 19] = [
    (Features::ESTIMATE, |facts| log(facts.cost.cycles().total() / facts.control_cycles)),
    ("log_compute_share", |facts| log(facts.cost.cycles().compute.max(1.0) / facts.control_cycles)),
    ("log_cycles", |facts| log(facts.cost.cycles().total())),
    ("outer_cycles", |facts| facts.over_inner(facts.cost.outer_cycles)),
    ("copy_cycles", |facts| facts.over_inner(facts.cost.copy_cycles)),
    ("other_cycles", |facts| facts.over_inner(facts.cost.other_cycles)),
    ("l1_fill_cycles", |facts| facts.over_inner(facts.cost.bytes[0] / BANDWIDTHS[0])),
    ("l2_fill_cycles", |facts| facts.over_inner(facts.cost.bytes[1] / BANDWIDTHS[1])),
    ("l3_fill_cycles", |facts| facts.over_inner(facts.cost.bytes[2] / BANDWIDTHS[2])),
    ("log_lane_use", |facts| log(facts.cost.lane_use)),
    ("log_sums", |facts| log(facts.cost.sums)),
    ("log_loads_per_multiply_add", |facts| log(facts.cost.loads.max(MIN_LOADS))),
    ("log_terms_per_visit", |facts| log(facts.cost.terms_per_visit)),
    ("copies_per_multiply_add", |facts| facts.cost.copied.ln_1p()),
    ("log_threads", |facts| log(facts.cost.threads)),
    ("log_imbalance", |facts| log(facts.cost.imbalance)),
    (Features::CONTROL_ESTIMATE, |facts| log(facts.control_cycles / CYCLES_PER_MS)),
    ("task_log_threads", |facts| log(facts.processor.threads as f64)),
    ("task_log_vector_lanes", |facts| log(facts.processor.vector_lanes as f64)),
];

impl Facts {
    /// Compares some cycles with those of the inner loop.
    fn over_inner(&self, cycles: f64) -> f64 {
        (cycles / self.cost.inner_cycles.max(1.0)).ln_1p()
    }
}

pub(super) fn names(nest: &Nest) -> Vec<&'static str> {
    names_in(&FEATURES).chain(roles::names()).chain(nest.is_sampled_product().then_some(LOG_FILL)).collect()
}

pub(super) fn features(
    nest: &Nest,
    schedule: &CpuSchedule,
    processor: Processor,
    inputs: &Inputs,
    control_cycles: f64,
) -> (Cycles, Named) {
    let facts = Facts { cost: Cost::of(nest, schedule, processor, inputs), control_cycles, processor };
    let fill = facts.cost.fill.map(|fill| (LOG_FILL, log(fill)));
    let named = evaluate(&FEATURES, &facts).chain(roles::features(nest, schedule, processor)).chain(fill).collect();
    (facts.cost.cycles(), named)
}

pub(super) fn cycles(nest: &Nest, schedule: &CpuSchedule, processor: Processor, inputs: &Inputs) -> Cycles {
    Cost::of(nest, schedule, processor, inputs).cycles()
}

pub(super) fn control_cycles(plans: &Plans, nest: &Nest, processor: Processor) -> f64 {
    let element_bytes = processor.element_bytes as f64;
    let bytes = element_bytes * (dense_elements(nest) + nest.output.length());
    let operations = plans.work(nest) / nest.inner().terms().len() as f64 * term_operations(nest);
    let entries = if nest.sparse.is_some() { plans.symbols[ENTRIES] as f64 } else { 0.0 };
    let compute =
        PLAIN_VECTOR_CYCLES * operations * element_bytes / CONTROL_VECTOR_BYTES as f64 + PLAIN_ENTRY_CYCLES * entries;
    compute.max(bytes / bandwidth(processor, bytes)) / processor.threads as f64 + FORK_CYCLES
}
