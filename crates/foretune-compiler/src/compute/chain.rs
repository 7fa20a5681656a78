//! Factors a sum over a chain of products, such as `A[i, k] * X[k, f] * W[f, h]`, into nested sums.
//!
//! This is variable elimination: the factors that use one index are summed over it first, and their result becomes a
//! factor of what remains.

use std::collections::BTreeSet;

use super::formula::{Formula, Symbols};
use super::function::WHERE;
use super::kernel::{Entries, Expression, Operand, Reduction, Statement, Summary};
use super::tree::{Reducer, Tree};
use crate::instance::{ENTRIES, Instance};

/// The name of the order that multiplies a chain as it is written.
const AS_WRITTEN: &str = "none";
/// A sum is factored only if that divides its cost by at least this.
const MIN_GAIN: f64 = 1.5;
/// An order is offered only if it costs at most this multiple of the cheapest.
const MAX_COST_RATIO: f64 = 4.0;
const MAX_ORDERS: usize = 4;
/// Writing an element of a temporary and reading it back costs as much as this many multiplications.
const TEMPORARY_COST: f64 = 4.0;
/// Of a sum with more indices than this, only the two cheapest eliminations are followed.
const MAX_EXHAUSTIVE_INDICES: usize = 4;

/// A program with each of its chains in one order.
pub(super) struct Order {
    /// For each chain, its indices in the order that they are summed.
    pub name: String,
    pub statements: Vec<Statement>,
}

#[derive(Clone)]
struct Factoring {
    /// The indices of each sum, from the innermost on.
    sums: Vec<String>,
    /// Each sum's indices together with its free ones. Factorings that differ only in independent steps share this.
    signature: BTreeSet<String>,
    expression: Expression,
    cost: f64,
}

/// The indices and the entries that enclose an expression.
#[derive(Clone)]
struct Scope<'a> {
    instance: &'a Instance,
    symbols: &'a Symbols,
    extents: Vec<(String, Formula)>,
    entries: Option<Entries>,
}

/// Returns the cheapest orders, with the cheapest of all first. A program without chains has one.
pub(super) fn orders(instance: &Instance, symbols: &Symbols, statements: &[Statement]) -> Vec<Order> {
    let rewrite = |choose: &mut dyn FnMut(Vec<Factoring>) -> Expression| {
        Vec::from_iter(statements.iter().map(|statement| {
            let scope =
                Scope { instance, symbols, extents: statement.extents(), entries: statement.written().entries() };
            Statement { value: scope.rewrite(&statement.value, choose), ..statement.clone() }
        }))
    };
    let mut combinations = vec![(Vec::new(), 0.0)];
    rewrite(&mut |factorings| {
        let extend = |(choices, cost): &(Vec<usize>, f64)| {
            let numbered = factorings.iter().enumerate();
            Vec::from_iter(
                numbered.map(|(choice, factoring)| ([&choices[..], &[choice]].concat(), cost + factoring.cost)),
            )
        };
        combinations = combinations.iter().flat_map(extend).collect();
        combinations.sort_by(|left, right| left.1.total_cmp(&right.1));
        combinations.truncate(MAX_ORDERS);
        factorings[0].expression.clone()
    });
    let mut orders: Vec<Order> = Vec::new();
    for (choices, _) in combinations {
        let mut names = Vec::new();
        let statements = rewrite(&mut |mut factorings| {
            let choice = choices.get(names.len()).map_or(0, |choice| (*choice).min(factorings.len() - 1));
            let chosen = factorings.swap_remove(choice);
            names.push(if chosen.sums.len() > 1 { chosen.sums.join(",") } else { AS_WRITTEN.to_owned() });
            chosen.expression
        });
        let name = names.join(";");
        if orders.iter().all(|order| order.name != name) {
            orders.push(Order { name, statements });
        }
    }
    orders
}

impl Scope<'_> {
    fn inside(&self, reduction: &Reduction) -> Self {
        let extents = [&self.extents[..], &reduction.indices].concat();
        Self { extents, entries: reduction.entries.clone().or(self.entries.clone()), ..*self }
    }

    /// Replaces each chain by the one of its factorings that `choose` returns.
    fn rewrite(&self, expression: &Expression, choose: &mut dyn FnMut(Vec<Factoring>) -> Expression) -> Expression {
        expression.substitute(&mut |operand| {
            let Operand::Reduce(reduction) = operand else { return Tree::Leaf(operand.clone()) };
            let inner = self.inside(reduction);
            let reduction = Reduction { body: inner.rewrite(&reduction.body, choose), ..(**reduction).clone() };
            if reduction.reducer != Reducer::Sum || !reduction.diagonal_indices.is_empty() {
                return reduction.into();
            }
            let mut factorings = inner.factorings(&reduction);
            let written_cost = factorings[0].cost;
            factorings.sort_by(|left, right| left.cost.total_cmp(&right.cost));
            let cheapest = factorings[0].cost;
            if cheapest * MIN_GAIN > written_cost {
                return reduction.into();
            }
            let mut seen = BTreeSet::new();
            factorings.retain(|kept| kept.cost <= MAX_COST_RATIO * cheapest && seen.insert(kept.signature.clone()));
            choose(factorings)
        })
    }

    /// The points of the space of these indices, which are only the entries where they include a whole pattern.
    fn points(&self, indices: &BTreeSet<&String>, entries: Option<&Entries>) -> f64 {
        let entries = entries.filter(|entries| entries.indices.iter().all(|index| indices.contains(index)));
        let is_dense = |index: &String| indices.contains(index) && entries.is_none_or(|at| !at.indices.contains(index));
        let extents = self.extents.iter().filter(|(index, _)| is_dense(index));
        let dense: f64 =
            extents.map(|(_, extent)| self.instance.evaluate(extent, self.symbols).max(1) as f64).product();
        dense * entries.map_or(1.0, |_| self.symbols[ENTRIES].max(1) as f64)
    }

    fn work(&self, sum: &Reduction) -> f64 {
        let mut indices = sum.free_indices();
        indices.extend(sum.indices.iter().map(|(index, _)| index));
        self.points(&indices, self.entries.as_ref())
    }

    /// The sum as it stands comes first.
    fn factorings(&self, sum: &Reduction) -> Vec<Factoring> {
        let mut all = vec![Factoring {
            sums: vec![sum_name(sum)],
            signature: [sum_signature(sum)].into(),
            expression: sum.clone().into(),
            cost: self.work(sum),
        }];
        let mut eliminations = Vec::from_iter(sum.indices.iter().filter_map(|(index, _)| self.eliminate(sum, index)));
        if sum.indices.len() > MAX_EXHAUSTIVE_INDICES {
            eliminations.sort_by(|left, right| self.work(&left.inner).total_cmp(&self.work(&right.inner)));
            eliminations.truncate(2);
        }
        for Elimination { inner, outer, guard } in eliminations {
            let inner_cost =
                self.work(&inner) + TEMPORARY_COST * self.points(&inner.free_indices(), self.entries.as_ref());
            let scope = Self { entries: self.entries.clone().filter(|_| inner.entries.is_none()), ..self.clone() };
            for mut factoring in scope.factorings(&outer) {
                factoring.sums.insert(0, sum_name(&inner));
                factoring.signature.insert(sum_signature(&inner));
                factoring.cost += inner_cost;
                factoring.expression = guarded(guard.as_ref(), factoring.expression);
                all.push(factoring);
            }
        }
        all
    }

    /// Splits off the factors that use `index`, unless that leaves nothing to sum afterwards.
    fn eliminate(&self, sum: &Reduction, index: &String) -> Option<Elimination> {
        let pattern_indices = sum.entries.as_ref().map_or(&[][..], |entries| &entries.indices);
        let takes_pattern = pattern_indices.contains(index);
        let reads_pattern = |factor: &Expression| sum.entries.is_some() && !factor.open_entries().is_empty();
        let is_inner =
            |factor: &Expression| factor.free_indices().contains(index) || (takes_pattern && reads_pattern(factor));
        let (inner_factors, mut outer_factors): (Vec<_>, Vec<_>) =
            sum.body.factors().iter().cloned().partition(is_inner);
        if inner_factors.is_empty() || (!takes_pattern && inner_factors.iter().any(reads_pattern)) {
            return None;
        }
        let is_needed_later = |index: &String| {
            outer_factors.iter().any(|factor| factor.free_indices().contains(index))
                || (!takes_pattern && pattern_indices.contains(index))
        };
        let (outer_indices, inner_indices): (Vec<_>, Vec<_>) =
            sum.indices.iter().cloned().partition(|(index, _)| is_needed_later(index));
        if outer_indices.is_empty() {
            return None;
        }
        let inner = Reduction {
            indices: inner_indices,
            entries: sum.entries.clone().filter(|_| takes_pattern),
            body: Tree::product(inner_factors),
            ..sum.clone()
        };

        // An empty row's sum is zero, which an infinite factor must not turn into NaN.
        let (mut guard, mut term_guard) = (None, None);
        if takes_pattern {
            let remaining = Vec::from_iter(pattern_indices.iter().enumerate().filter(|(_, index)| !inner.binds(index)));
            let [(mode, row)] = remaining[..] else { return None };
            let has_entries = Summary::HasEntries(mode).read(self.instance.kernel.sparse()?, row).into();
            if !sum.binds(row) {
                guard = Some(has_entries);
            } else if outer_factors.iter().all(|factor| factor.free_indices().contains(row)) {
                // Factors that are guarded one by one can still be factored further.
                outer_factors.iter_mut().for_each(|factor| *factor = guarded(Some(&has_entries), factor.clone()));
            } else {
                term_guard = Some(has_entries);
            }
        }
        let outer = Reduction {
            indices: outer_indices,
            entries: sum.entries.clone().filter(|_| !takes_pattern),
            body: guarded(term_guard.as_ref(), Tree::product([inner.clone().into()].into_iter().chain(outer_factors))),
            ..sum.clone()
        };
        Some(Elimination { inner, outer, guard })
    }
}

struct Elimination {
    inner: Reduction,
    /// It has `inner` as its first factor.
    outer: Reduction,
    /// Where this is zero, so is the whole sum.
    guard: Option<Expression>,
}

fn guarded(guard: Option<&Expression>, value: Expression) -> Expression {
    match guard {
        Some(guard) => Tree::Call(&WHERE, vec![guard.clone(), value, Tree::Constant(0.0)]),
        None => value,
    }
}

fn sum_name(sum: &Reduction) -> String {
    Vec::from_iter(sum.indices.iter().map(|(index, _)| index.as_str())).join("+")
}

fn sum_signature(sum: &Reduction) -> String {
    format!("{} {:?}", sum_name(sum), sum.free_indices())
}
