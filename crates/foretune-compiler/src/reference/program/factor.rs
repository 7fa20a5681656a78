//! Factors a sum over a chain of products into nested sums, so that the reference takes no longer than it must.

use std::collections::BTreeSet;

use super::Printer;
use super::scope::{Extent, Scope};
use crate::compute::{Expression, Reducer, Reduction, Tree};
use crate::instance::ENTRIES;

/// A sum is factored only if that leaves less than this fraction of its work.
const MAX_REMAINING_WORK: f64 = 0.5;

impl Printer<'_> {
    /// Takes out the cheapest inner sum, for as long as that pays. The inner sums are factored when they are printed.
    pub(super) fn factored(&self, scope: &Scope, mut sum: Reduction) -> Reduction {
        if sum.reducer != Reducer::Sum || !sum.diagonal_indices.is_empty() {
            return sum;
        }
        let extents = Vec::from_iter(scope.extents().chain(&sum.indices).cloned());
        let enclosing = Vec::from_iter(scope.levels.iter().map(|level| &level.entry_indices[..]));
        loop {
            let mut patterns = enclosing.clone();
            patterns.extend(sum.entries.iter().map(|entries| &entries.indices[..]));
            let inner_work = |inner: &Reduction| self.points(inner, &extents, &patterns);
            let outer_work = |outer: &Reduction| {
                self.points(outer, &extents, if outer.entries.is_some() { &patterns } else { &enclosing })
            };
            let splits = sum.indices.iter().map(|(index, _)| split(&sum, index));
            let costed = splits.map(|(inner, outer)| (inner_work(&inner) + outer_work(&outer), outer));
            match costed.min_by(|(left, _), (right, _)| left.total_cmp(right)) {
                Some((work, outer)) if work < MAX_REMAINING_WORK * outer_work(&sum) => sum = outer,
                _ => return sum,
            }
        }
    }

    /// The points of a sum's loops. Each of the `patterns` lists indices that together visit only stored entries.
    fn points(&self, sum: &Reduction, extents: &[Extent], patterns: &[&[String]]) -> f64 {
        let mut indices = sum.free_indices();
        indices.extend(sum.indices.iter().map(|(index, _)| index));
        let mut points = 1.0;
        for pattern in patterns.iter().rev() {
            if pattern.iter().filter(|index| indices.contains(index)).count() > 1 {
                points *= self.symbols[ENTRIES].max(1) as f64;
                indices.retain(|index| !pattern.contains(index));
            }
        }
        points * self.volume(extents.iter().filter(|(index, _)| indices.contains(index)))
    }
}

/// Returns the sum of the factors that have `index`, and the sum that is left with that one as a factor.
fn split(sum: &Reduction, index: &String) -> (Reduction, Reduction) {
    let has_index = |factor: &Expression| factor.free_indices().contains(index);
    let (inner_factors, mut outer_factors): (Vec<_>, Vec<_>) = sum.body.factors().iter().cloned().partition(has_index);
    let mut outer_entries = sum.entries.clone();
    let inner_entries = outer_entries.take_if(|entries| entries.indices.contains(index));

    let mut needed_outside = BTreeSet::from_iter(outer_factors.iter().flat_map(Expression::free_indices));
    needed_outside.extend(outer_entries.iter().flat_map(|entries| &entries.indices));
    let (outer_indices, inner_indices) =
        sum.indices.iter().cloned().partition(|(bound, _)| needed_outside.contains(bound));
    let sum_of = |indices, entries, factors| Reduction {
        reducer: Reducer::Sum,
        indices,
        entries,
        diagonal_indices: Vec::new(),
        body: Tree::product(factors),
    };
    let inner = sum_of(inner_indices, inner_entries, inner_factors);
    outer_factors.push(inner.clone().into());
    (inner, sum_of(outer_indices, outer_entries, outer_factors))
}
