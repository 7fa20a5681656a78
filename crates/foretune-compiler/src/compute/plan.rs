//! The ways to run a program as a sequence of nests. They differ in the order of its chains, and in what is fused.

use super::formula::{Formula, Symbols};
use super::kernel::Summary;
use super::nest::{Nest, VALUE};
use super::{build, chain, inline, row_fusion};
use crate::instance::{ENTRIES, Instance};

/// All the plans of one instance on one input.
pub(crate) struct Plans {
    pub instance: Instance,
    pub symbols: Symbols,
    /// The distinct nests of all the plans. Each has knobs of its own.
    pub nests: Vec<NamedNest>,
    /// There is one for each order of the chains, fused and unfused if those differ. The first is the default.
    pub plans: Vec<Plan>,
}

pub(crate) struct NamedNest {
    pub nest: Nest,
    /// The start of its knobs' names. It is empty for the lead nest of the default plan.
    pub prefix: String,
}

pub(crate) struct Plan {
    /// The value of the `chain` knob.
    pub chain: String,
    /// The value of the `fuse` knob, or `None` if fusion changes nothing in any plan.
    pub fuses: Option<bool>,
    /// The nests in the order that they run.
    pub steps: Vec<Step>,
    /// The step whose schedule matters most: the sparse one with the most work, or else the dense one with the most.
    pub lead: usize,
    pub temporaries: Vec<Temporary>,
    pub summaries: Vec<Summary>,
}

pub(crate) struct Step {
    /// The nest's position in [`Plans::nests`].
    pub nest: usize,
    /// It is set if the nest runs block by block with its neighbours, where `fuse_rows` is not 0.
    pub row_group: Option<RowGroup>,
}

/// A nest's part in a run of consecutive nests that need only the same rows of each other's results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RowGroup {
    /// The position of the group's first step.
    pub first_step: usize,
    /// The nest's index over the rows. In a sparse nest it is that of the matrix's first mode.
    pub index: usize,
}

/// An array that lives in the workspace.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Temporary {
    pub buffer: String,
    pub shape: Vec<Formula>,
}

impl Plans {
    pub fn new(instance: &Instance, symbols: Symbols) -> Self {
        let written = &instance.kernel.statements;
        let inlined = inline::inline_temporaries(written);
        let mut plans = Self { instance: instance.clone(), symbols, nests: Vec::new(), plans: Vec::new() };
        for order in chain::orders(instance, &plans.symbols, written) {
            let unfused = build::nests(instance, &plans.symbols, &order.statements);
            if inlined == *written {
                plans.add(order.name, None, unfused);
                continue;
            }
            let fused = build::nests(instance, &plans.symbols, &inline::inline_temporaries(&order.statements));
            plans.add(order.name.clone(), Some(true), fused);
            plans.add(order.name, Some(false), unfused);
        }
        if plans.plans.chunks(2).all(|pair| pair.iter().all(|plan| plan.nests().eq(pair[0].nests()))) {
            plans.plans.dedup_by(|later, earlier| later.chain == earlier.chain);
            plans.plans.iter_mut().for_each(|plan| plan.fuses = None);
        }
        plans
    }

    fn add(&mut self, chain: String, fuses: Option<bool>, built: build::Built) {
        let build::Built { nests, names, temporaries, summaries } = built;
        let importance = |nest: &Nest| (nest.sparse.is_some() && nest.body.is_some(), self.work(nest));
        let is_more = |left: &Nest, right: &Nest| importance(left) > importance(right);
        let lead = (1..nests.len()).fold(0, |best, step| if is_more(&nests[step], &nests[best]) { step } else { best });
        let row_groups = row_fusion::groups(&nests);
        let mut steps = Vec::new();
        for (step, (nest, name)) in nests.into_iter().zip(names).enumerate() {
            let position = self.nests.iter().position(|known| known.nest == nest).unwrap_or_else(|| {
                let prefix =
                    if self.plans.is_empty() && step == lead { String::new() } else { self.unused_prefix(&name) };
                self.nests.push(NamedNest { nest, prefix });
                self.nests.len() - 1
            });
            steps.push(Step { nest: position, row_group: row_groups[step] });
        }
        self.plans.push(Plan { chain, fuses, steps, lead, temporaries, summaries });
    }

    /// A prefix such as `Y_`, or `Y_2_` if that is taken.
    fn unused_prefix(&self, name: &str) -> String {
        let mut candidates = [format!("{name}_")].into_iter().chain((2..).map(|number| format!("{name}_{number}_")));
        let is_unused = |prefix: &String| self.nests.iter().all(|named| named.prefix != *prefix);
        candidates.find(is_unused).expect("the candidates are endless")
    }

    /// The points of a nest's iteration space, times the terms of its innermost loop.
    pub fn work(&self, nest: &Nest) -> f64 {
        let entries = if nest.sparse.is_some() { self.symbols[ENTRIES].max(1) as f64 } else { 1.0 };
        entries * nest.volume(&nest.looped()) * nest.inner().terms().len() as f64
    }

    pub fn nest(&self, step: &Step) -> &Nest {
        &self.nests[step.nest].nest
    }

    pub fn total_work(&self, plan: &Plan) -> f64 {
        plan.steps.iter().map(|step| self.work(self.nest(step))).sum()
    }

    /// The elements of a plan's temporaries, on the input that is tuned for.
    pub fn temporary_elements(&self, plan: &Plan) -> f64 {
        let extent = |size: &Formula| size.value(&self.symbols).unwrap_or(0) as f64;
        plan.temporaries.iter().map(|temporary| temporary.shape.iter().map(extent).product::<f64>()).sum()
    }
}

impl Plan {
    /// The positions of its nests in [`Plans::nests`].
    pub fn nests(&self) -> impl Iterator<Item = usize> {
        self.steps.iter().map(|step| step.nest)
    }
}

impl Nest {
    /// The factors of the body's first term, apart from its constant and the sparse operand's value.
    pub fn dense_factors(&self) -> usize {
        let factors = self.body.as_ref().map_or(&[][..], |body| body.terms()[0].split_coefficient().1);
        factors.iter().filter(|factor| factor.reads().iter().all(|read| read.buffer != VALUE)).count()
    }

    /// The terms of the epilogue that do not depend on the reduction.
    pub fn addends(&self) -> usize {
        self.epilogue.terms().len() - usize::from(self.body.is_some())
    }
}
