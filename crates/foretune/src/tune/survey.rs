//! The opening of a search on a large matrix, in which each trial stores the matrix in another way.
//!
//! The storage decides most of the time there. A model that prefers one family would spend a small budget on its details.

use std::collections::HashSet;

use foretune_compiler::{SearchTask, StorageFamily};
use foretune_core::{Config, Outcome, Score, Surrogate};
use foretune_search::{Context, Proposal, Strategy};

/// This is added to the predicted log time of a family that has been tried.
const REPEAT_PENALTY: f64 = 2.0;

/// A model-guided strategy that is steered away from the families that it has tried.
pub(super) struct Survey<'a> {
    strategy: Box<dyn Strategy + 'a>,
    task: &'a SearchTask,
    /// The number of trials that the survey still has.
    remaining: usize,
}

impl<'a> Survey<'a> {
    pub fn new(strategy: Box<dyn Strategy + 'a>, task: &'a SearchTask, trials: usize) -> Self {
        Self { strategy, task, remaining: trials }
    }
}

impl Strategy for Survey<'_> {
    fn ask(&mut self, context: &mut Context<'_>, max_count: usize) -> Vec<Proposal> {
        if self.remaining == 0 {
            return self.strategy.ask(context, max_count);
        }
        self.remaining -= 1;
        let tried = context.tried.iter().map(|config| self.task.storage_family(config)).collect();
        let model = &mut Penalised { model: context.model, task: self.task, tried };
        self.strategy.ask(&mut Context { tried: context.tried, model }, max_count.min(1))
    }

    fn tell(&mut self, config: &Config, cost: Option<f64>) {
        self.strategy.tell(config, cost);
    }

    fn set_min_batch(&mut self, trials: usize) {
        self.strategy.set_min_batch(trials);
    }

    fn allows_pending_results(&self) -> bool {
        self.strategy.allows_pending_results()
    }

    /// The survey's picks are not the model's best, so they say nothing about convergence.
    fn expected_improvement(&self) -> Option<f64> {
        self.strategy.expected_improvement().filter(|_| self.remaining == 0)
    }
}

/// A model that predicts the tried families to be slow.
struct Penalised<'a> {
    model: &'a mut dyn Surrogate,
    task: &'a SearchTask,
    tried: HashSet<StorageFamily>,
}

impl Surrogate for Penalised<'_> {
    fn observe(&mut self, config: &Config, outcome: &Outcome) {
        self.model.observe(config, outcome);
    }

    fn score_after(&mut self, pending: &[Config], configs: &[Config]) -> Vec<Score> {
        let mut scores = self.model.score_after(pending, configs);
        for (score, config) in scores.iter_mut().zip(configs) {
            if self.tried.contains(&self.task.storage_family(config)) {
                score.mean += REPEAT_PENALTY;
            }
        }
        scores
    }
}
