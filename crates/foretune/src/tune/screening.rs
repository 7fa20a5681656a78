//! A search on CUDA that spends compiles to save measurements.
//!
//! It measures the shortlisted configuration with the highest expected improvement, and lets the shortlist grow between
//! trials. Once the estimate has had its turn, every second batch is left to the ordinary strategy, which knows only the
//! trials, and can find what the estimate is wrong about.

use std::time::Instant;

use foretune_core::{Config, stats};
use foretune_model::{Model, Purpose, Subject};
use foretune_search::{Context, Proposal, Strategy, StrategyKind, growing_batch_size, pick_batch};

use super::options::TuneOptions;
use crate::Error;
use crate::code::shortlist::{COMPILE_BATCH, Measured, Shortlist};

/// A search compiles at most this many configurations unless the user says otherwise.
const MAX_DEFAULT_COMPILES: usize = 150;
/// The estimate alone guides this many trials.
const SCREENED_TRIALS: usize = 25;
/// This share of the compiles comes before the first trial. The rest follows what the trials show.
const INITIAL_SHARE: f64 = 0.4;
/// A budget makes trials scarce. Each is then worth this many compiles, or the second number if a trained network has
/// narrowed the space already.
const COMPILES_PER_TRIAL: usize = 15;
const COMPILES_PER_TRIAL_WITH_NETWORK: usize = 6;
/// With no budget, compiling may take as long as the screened trials do. The times are modelled and not measured, so that
/// the search is the same on every machine.
const COMPILE_SECONDS: f64 = 0.08;
const COMPILE_SECONDS_PER_BYTE: f64 = 1.3e-5;
const TRIAL_SECONDS: f64 = 0.05;
const CALLS_PER_TRIAL: f64 = 20.0;
const MIN_COMPILES: usize = 4 * COMPILE_BATCH;
/// Under a time limit, compiling ends after this share of it.
const TIME_SHARE: f64 = 0.5;
/// A model that has this many timings of a kernel's own parameters knows more than its code shows.
const MIN_TRIALS_TO_OUTRANK_CODE: usize = 500;

/// Starts the options' strategy. It is screened if there is a shortlist, unless the strategy is no guided one, or the
/// options' model has many timings of this very kernel.
pub(super) fn strategy<'s>(
    subject: Subject<'s>,
    options: &TuneOptions<'_>,
    shortlist: Option<&'s mut Shortlist<'_>>,
) -> Box<dyn Strategy + 's> {
    let outranks_code =
        |model: &Model| subject.task.dtype.is_none() && model.provenance().trials >= MIN_TRIALS_TO_OUTRANK_CODE;
    let is_guided = matches!(options.strategy, StrategyKind::DqnSa | StrategyKind::Anneal);
    let is_wanted = options.compiles.map_or(!options.model.is_some_and(outranks_code), |compiles| compiles > 0);
    let ordinary = options.strategy.start(subject.space, options.seed);
    match shortlist.filter(|_| is_guided && is_wanted) {
        Some(shortlist) => Box::new(Screened::new(shortlist, ordinary, options)),
        None => ordinary,
    }
}

struct Screened<'s, 'a> {
    shortlist: &'s mut Shortlist<'a>,
    ordinary: Box<dyn Strategy + 's>,
    /// The most compiles, if the user or the budget has fixed that.
    fixed_compiles: Option<usize>,
    /// The number of trials over which the compiles are spread.
    horizon: usize,
    compile_deadline: Option<Instant>,
    trials: Vec<Measured>,
    pending: Vec<Config>,
    min_batch: usize,
    is_ordinary_turn: bool,
    /// That of the last pick from the shortlist.
    expected_improvement: Option<f64>,
}

impl<'s, 'a> Screened<'s, 'a> {
    fn new(shortlist: &'s mut Shortlist<'a>, ordinary: Box<dyn Strategy + 's>, options: &TuneOptions<'_>) -> Self {
        let per_trial = if shortlist.has_network() { COMPILES_PER_TRIAL_WITH_NETWORK } else { COMPILES_PER_TRIAL };
        Self {
            shortlist,
            ordinary,
            fixed_compiles: options
                .compiles
                .or(options.budget.map(|budget| budget.saturating_mul(per_trial).min(MAX_DEFAULT_COMPILES))),
            horizon: options.budget.unwrap_or(usize::MAX).clamp(1, SCREENED_TRIALS),
            compile_deadline: options.time.and_then(|time| Instant::now().checked_add(time.mul_f64(TIME_SHARE))),
            trials: Vec::new(),
            pending: Vec::new(),
            min_batch: 1,
            is_ordinary_turn: false,
            expected_improvement: None,
        }
    }

    /// The compiles that take as long as the screened trials, on a core for each of a batch.
    fn affordable_compiles(&self) -> usize {
        let estimates = Vec::from_iter(self.shortlist.outcomes.values().filter_map(|outcome| outcome.estimate()));
        if estimates.is_empty() {
            return MIN_COMPILES;
        }
        let code_bytes =
            stats::median(&Vec::from_iter(estimates.iter().map(|estimate| f64::from(estimate.code_bytes))));
        let call_seconds = estimates.iter().map(|estimate| estimate.time_ms / 1e3).fold(f64::INFINITY, f64::min);
        let measuring_seconds = SCREENED_TRIALS as f64 * (TRIAL_SECONDS + CALLS_PER_TRIAL * call_seconds);
        let batches = measuring_seconds / (COMPILE_SECONDS + COMPILE_SECONDS_PER_BYTE * code_bytes);
        ((batches * COMPILE_BATCH as f64) as usize).clamp(MIN_COMPILES, MAX_DEFAULT_COMPILES)
    }

    /// The size that the shortlist may have by now. It grows by whole batches, and is full before the last trial.
    fn allowed_size(&self) -> usize {
        let total = self.fixed_compiles.unwrap_or_else(|| self.affordable_compiles());
        let progress = (self.trials.len() + 1) as f64 / self.horizon as f64;
        let unspent = ((1.0 - INITIAL_SHARE) * (1.0 - progress).max(0.0) * total as f64) as usize;
        total - unspent.next_multiple_of(COMPILE_BATCH).min(total.saturating_sub(MIN_COMPILES))
    }

    /// Analyses the fastest trials that the shortlist lacks, such as the default and stored ones, and then new candidates.
    fn compile(&mut self) -> Result<(), Error> {
        let timed = self.trials.iter().filter_map(|(config, cost)| Some((config, (*cost)?)));
        let mut missing = Vec::from_iter(timed.filter(|(config, _)| !self.shortlist.outcomes.contains_key(*config)));
        missing.sort_by(|(_, left), (_, right)| left.total_cmp(right));
        let room = self.allowed_size().saturating_sub(self.shortlist.outcomes.len()).div_ceil(2);
        let deadline = self.compile_deadline;
        let is_late = || deadline.is_some_and(|deadline| Instant::now() >= deadline);
        missing.truncate(room);
        for batch in missing.chunks(COMPILE_BATCH) {
            if is_late() || self.shortlist.is_fruitless() {
                break;
            }
            self.shortlist.add(batch.iter().map(|(config, _)| (*config).clone()))?;
        }
        // The first estimates tell what compiling and measuring cost, which may allow more.
        for _ in 0..2 {
            self.shortlist.grow_to(self.allowed_size(), &self.trials, is_late)?;
        }
        Ok(())
    }

    fn pick_from_shortlist(&mut self, context: &Context<'_>, size: usize) -> Vec<Config> {
        let untried = self.shortlist.distinct_from(context.tried.iter());
        let pending =
            Vec::from_iter(self.shortlist.candidates().filter(|config| self.pending.contains(config)).cloned());
        if untried.is_empty() {
            self.expected_improvement = None;
            return untried;
        }
        let is_shortlisted =
            |config: &Config| self.shortlist.outcomes.get(config).is_some_and(|outcome| outcome.estimate().is_some());
        let best_cost = self
            .trials
            .iter()
            .filter(|(config, _)| is_shortlisted(config))
            .filter_map(|(_, cost)| *cost)
            .reduce(f64::min);
        let batch = pick_batch(
            &mut self.shortlist.corrected(&self.trials, Purpose::Search),
            &pending,
            untried,
            best_cost,
            size,
        );
        self.expected_improvement = batch.first_pick.map(|pick| pick.expected_improvement);
        batch.picks
    }
}

impl Strategy for Screened<'_, '_> {
    fn ask(&mut self, context: &mut Context<'_>, max_count: usize) -> Vec<Proposal> {
        if self.shortlist.estimator.summary.abandoned.is_none()
            && let Err(error) = self.compile()
        {
            self.shortlist.estimator.summary.abandoned = Some(error.to_string());
        }
        self.is_ordinary_turn = !self.is_ordinary_turn && self.trials.len() >= SCREENED_TRIALS;
        let size = growing_batch_size(self.trials.len()).max(self.min_batch).min(max_count);
        let picks = if self.is_ordinary_turn { Vec::new() } else { self.pick_from_shortlist(context, size) };
        let mut proposals = Vec::from_iter(picks.into_iter().map(|config| Proposal { config, uniform: false }));
        if proposals.is_empty() {
            proposals = self.ordinary.ask(context, max_count);
        }
        self.pending.extend(proposals.iter().map(|proposal| proposal.config.clone()));
        proposals
    }

    fn tell(&mut self, config: &Config, cost: Option<f64>) {
        self.ordinary.tell(config, cost);
        self.pending.retain(|pending| pending != config);
        self.trials.retain(|(known, _)| known != config);
        self.trials.push((config.clone(), cost));
    }

    fn set_min_batch(&mut self, trials: usize) {
        self.ordinary.set_min_batch(trials);
        self.min_batch = self.min_batch.max(trials);
    }

    fn allows_pending_results(&self) -> bool {
        self.ordinary.allows_pending_results()
    }

    fn expected_improvement(&self) -> Option<f64> {
        // The shortlist is only a part of the space, so it cannot tell that nothing more is to be gained.
        Some(self.ordinary.expected_improvement()?.max(self.expected_improvement.unwrap_or(0.0)))
    }
}
