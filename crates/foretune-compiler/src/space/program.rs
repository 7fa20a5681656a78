//! The knobs that choose among a program's plans.

use super::knob::{Choice, Knob, Knobs};
use super::term::{Condition, Values};
use crate::compute::{Plan, Plans};

pub(super) struct PlanKnobs {
    /// Each order of the chains is known by the position of its first plan.
    chain: Choice<usize>,
    fuse: Condition,
}

impl PlanKnobs {
    pub fn declare(knobs: &mut Knobs, plans: &Plans) -> Self {
        let default = &plans.plans[0];
        let orders = plans.plans.iter().enumerate().map(|(position, plan)| (&plan.chain, position));
        let chain = if plans.plans.iter().all(|plan| plan.chain == default.chain) {
            Choice::constant(0)
        } else {
            knobs.choice(
                Knob::choice("chain", "the order in which a chain of products is worked out").selector(),
                orders,
            )
        };
        let fuse = Knob::flag("fuse", "work out a temporary in the loops of its only reader, and never store it");
        Self { chain, fuse: knobs.flag(fuse.default_at_most(1).selector().when(default.fuses.is_some())) }
    }

    /// The condition that the plan is one of the wanted.
    pub fn matches(&self, plans: &Plans, is_wanted: impl Fn(&Plan) -> bool) -> Condition {
        let [fused, unfused] =
            [true, false].map(|fuses| self.chain.matches(|first| is_wanted(plan_with(plans, first, fuses))));
        if fused == unfused { fused } else { (&self.fuse & fused) | (!&self.fuse & unfused) }
    }

    pub fn read<'a>(&self, plans: &'a Plans, values: &Values) -> &'a Plan {
        plan_with(plans, self.chain.value(values).unwrap_or(0), self.fuse.holds(values))
    }

    /// Declares every nest's knobs, under its prefix and for the plans that hold it. `declare` gets a nest's position.
    ///
    /// The nest without a prefix goes first, so that it has the plain names.
    pub fn for_each_nest<Handles>(
        &self,
        knobs: &mut Knobs,
        plans: &Plans,
        mut declare: impl FnMut(&mut Knobs, usize) -> Handles,
    ) -> Vec<Handles> {
        let mut positions = Vec::from_iter(0..plans.nests.len());
        positions.sort_by_key(|position| !plans.nests[*position].prefix.is_empty());
        let mut declared = Vec::from_iter(positions.into_iter().map(|position| {
            let is_held = self.matches(plans, |plan| plan.nests().any(|nest| nest == position));
            knobs.enter(&plans.nests[position].prefix, is_held);
            (position, declare(knobs, position))
        }));
        declared.sort_by_key(|(position, _)| *position);
        declared.into_iter().map(|(_, handles)| handles).collect()
    }
}

/// The plan with the same order of chains as the one at `first`, fused or not.
fn plan_with(plans: &Plans, first: usize, fuses: bool) -> &Plan {
    let plan = plans.plans[first..].iter().find(|plan| plan.fuses != Some(!fuses));
    plan.expect("each order of the chains has a plan for either value")
}
