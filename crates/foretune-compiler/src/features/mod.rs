//! Analytical features: what counting alone says about a task, and about a schedule on an input and a device.
//!
//! `cpu` and `gpu` each have two estimates, one for the row reductions of a matrix and one for any other nest. Their
//! constants need only be of the right order, because the learned cost model corrects the estimates. Datasets and
//! models store features by name, so a feature whose meaning changes must get a new name.

mod census;
mod cpu;
mod expression;
mod gpu;
mod inputs;
mod program;
mod task;
mod work;

pub(crate) use self::census::{Census, used_coordinates};
pub(crate) use self::cpu::{SectionProfiles, features as cpu, nest_cycles};
pub(crate) use self::gpu::{BASE_REGISTERS, GpuMachine, ItemProfiles, features as gpu, throughput};
pub use self::gpu::{Coarsening, Factor, Throughput};
pub(crate) use self::inputs::Inputs;
pub(crate) use self::task::features as task;
use crate::compute::Plans;
use crate::target::Target;

/// The name of the feature that has the logarithm of the bytes that a row reduction stores for each entry.
pub(crate) const MATRIX_BYTES_PER_ENTRY: &str = "log_matrix_bytes_per_entry";
/// [`log`] clamps its argument to this value.
const MIN_LOG_ARGUMENT: f64 = 1e-9;

/// Features with their values. NaN marks one that does not apply.
pub(crate) type Named = Vec<(&'static str, f64)>;

/// A feature's name, and how its value follows from some facts.
type Feature<Facts> = (&'static str, fn(&Facts) -> f64);

/// Every name that [`cpu()`] or [`gpu()`] can give for these plans, in a fixed order. Those of [`task()`] are not included.
pub(crate) fn names(plans: &Plans, target: Target) -> Vec<&'static str> {
    let leads = plans.plans.iter().map(|plan| program::lead(plans, plan));
    let of_leads = leads.flat_map(|nest| match target {
        Target::Cpu { .. } => cpu::names(nest),
        Target::Gpu(_) => gpu::names(nest),
    });
    let mut names = Vec::new();
    for name in of_leads.chain(program::names(plans)) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

fn evaluate<Facts>(table: &[Feature<Facts>], facts: &Facts) -> impl Iterator<Item = (&'static str, f64)> {
    table.iter().map(move |(name, value)| (*name, value(facts)))
}

fn names_in<Facts>(table: &[Feature<Facts>]) -> impl Iterator<Item = &'static str> {
    table.iter().map(|(name, _)| *name)
}

/// The natural logarithm of a quantity, kept finite at zero so that it can be a feature.
fn log(value: f64) -> f64 {
    value.max(MIN_LOG_ARGUMENT).ln()
}
