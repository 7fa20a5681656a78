//! The few choices that a user would try on plain threaded loops: their order, and OpenMP's schedule.

use super::loops::{DenseLoop, PlainLoops};

/// A loop with fewer iterations gains little from vectors, so a long reduction may be the better innermost loop.
const SHORT_TRIP_COUNT: i64 = 32;

/// The default is the order that the operands' strides suggest, with a static schedule.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct LoopSchedule {
    /// The innermost index of the terms that have it. Any other term uses its best inner index.
    pub inner_index: Option<String>,
    /// Whether the reduction loops enclose all the output's loops except the parallel one.
    pub has_reductions_outside: bool,
    pub is_dynamic: bool,
}

impl LoopSchedule {
    /// The schedules that may be the fastest for the term with the most work.
    pub fn candidates(plain: PlainLoops<'_>) -> Vec<Self> {
        let kernel = plain.kernel;
        let has_reduction = !plain.heaviest_term().summed.is_empty();
        let mut schedules = Vec::new();
        for inner_index in inner_index_candidates(&plain) {
            let is_output_index = inner_index.is_some_and(|index| kernel.indices.contains(index));
            let base = Self { inner_index: inner_index.cloned(), ..Self::default() };
            schedules.push(base.clone());
            if is_output_index && kernel.indices.len() > 2 && has_reduction {
                schedules.push(Self { has_reductions_outside: true, ..base.clone() });
            }
            if kernel.sparse.is_some() {
                schedules.push(Self { is_dynamic: true, ..base });
            }
        }
        schedules
    }

    /// A few words on one of the [`Self::candidates`], for the name of a baseline.
    pub fn description(&self) -> String {
        let inner =
            self.inner_index.as_ref().map_or("over the entries".to_owned(), |index| format!("{index} innermost"));
        let reductions = if self.has_reductions_outside { ", sums outside" } else { "" };
        let dynamic = if self.is_dynamic { ", dynamic" } else { "" };
        format!("{inner}{reductions}{dynamic}")
    }
}

/// `None` stands for the loop over the sparse entries, which is innermost where a term has no dense loop.
fn inner_index_candidates<'a>(plain: &PlainLoops<'a>) -> Vec<Option<&'a String>> {
    let term = plain.heaviest_term();
    let Some(best) = plain.best_inner_index(term) else { return vec![None] };
    let loops = plain.dense_loops(term);
    let is_short = |dense_loop: &DenseLoop<'_>| plain.trip_count(&dense_loop.extent) < SHORT_TRIP_COUNT;
    let is_best_short = loops.iter().any(|dense_loop| dense_loop.index == best && is_short(dense_loop));
    let is_candidate = |dense_loop: &&DenseLoop<'_>| {
        let is_long_reduction = !plain.kernel.indices.contains(dense_loop.index) && !is_short(dense_loop);
        dense_loop.index == best
            || plain.access_counts(term, dense_loop.index).contiguous > 0
            || (is_best_short && is_long_reduction)
    };
    loops.iter().filter(is_candidate).map(|dense_loop| Some(dense_loop.index)).collect()
}
