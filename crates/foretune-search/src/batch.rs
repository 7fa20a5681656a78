//! Picks a batch of trials from a list of candidates, by their expected improvement.

use foretune_core::{Config, Score, Surrogate};

use crate::acquisition::{acquisition, equivalent_kappa};

/// The full batch size. It is fixed, so that the search does not depend on the number of cores.
pub(crate) const FULL_BATCH: usize = 4;
/// Early results change the model most, so batches start at one trial, and grow by one after each this many results.
const RESULTS_PER_BATCH_GROWTH: usize = 10;

/// The size of a guided search's next batch, after this many results.
pub fn growing_batch_size(result_count: usize) -> usize {
    (1 + result_count / RESULTS_PER_BATCH_GROWTH).min(FULL_BATCH)
}

pub struct PickedBatch {
    pub picks: Vec<Config>,
    /// The candidates that were not picked, in their order.
    pub others: Vec<Config>,
    /// This is absent while there is no cost to improve on.
    pub first_pick: Option<FirstPick>,
}

#[derive(Clone, Copy)]
pub struct FirstPick {
    pub expected_improvement: f64,
    /// The weight on exploration at which annealing values the pick as expected improvement does.
    pub(crate) kappa: f64,
}

/// The best cost once the pending trials have turned out as the model expects.
pub(crate) fn believed_best_cost(model: &mut dyn Surrogate, pending: &[Config], best_cost: Option<f64>) -> Option<f64> {
    best_cost.into_iter().chain(model.score(pending).into_iter().map(|score| score.mean)).reduce(f64::min)
}

/// Picks greedily by the kriging believer heuristic: each pick is the best one if the pending trials and the earlier
/// picks turn out as the model expects. A tie goes to the earlier candidate.
pub fn pick_batch(
    model: &mut dyn Surrogate,
    pending: &[Config],
    mut candidates: Vec<Config>,
    best_cost: Option<f64>,
    size: usize,
) -> PickedBatch {
    let mut best_cost = believed_best_cost(model, pending, best_cost);
    let mut believed = pending.to_vec();
    let mut first_pick = None;
    for pick in 0..size {
        let scores: Vec<Score> = model.score_after(&believed, &candidates);
        let values = scores.iter().map(|score| acquisition(score, best_cost)).enumerate().rev();
        let Some((winner, value)) = values.max_by(|(_, left), (_, right)| left.total_cmp(right)) else { break };
        let score = &scores[winner];
        if let Some(best_cost) = best_cost.filter(|_| pick == 0) {
            first_pick = Some(FirstPick { expected_improvement: value, kappa: equivalent_kappa(score, best_cost) });
        }
        best_cost = Some(best_cost.map_or(score.mean, |cost| cost.min(score.mean)));
        believed.push(candidates.remove(winner));
    }
    PickedBatch { picks: believed.split_off(pending.len()), others: candidates, first_pick }
}
