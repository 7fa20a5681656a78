//! The search on a part of a large matrix. Trials there cost less, and only its leaders are tried on the whole.

use std::collections::VecDeque;

use foretune_core::{Config, Hardware};
use foretune_search::{Context, Proposal, Strategy, StrategyKind};

use super::history::History;
use super::limits::{INTERACTIVE_DISTURBANCES, StopReason};
use super::options::TuneOptions;
use super::search_from;
use crate::event::Observer;
use crate::measure::context::MeasureContext;
use crate::measure::database::{TrialIds, reusable_trials};
use crate::{Environment, Error, Workload};

/// In CSR, the part takes this multiple of the last-level cache, so that it is read from main memory as the whole is.
const CACHE_MULTIPLE: usize = 2;
/// This many of the part's fastest configurations are tried on the whole matrix, after the default.
const LEADERS: usize = 3;
/// A smaller budget is spent on the whole matrix alone.
const MIN_BUDGET: usize = 3 * (LEADERS + 1);
/// The part gets this share of a time limit.
const TIME_SHARE: f64 = 0.6;

/// A finished search on a part.
pub(super) struct PartSearch {
    history: History,
    stop_reason: StopReason,
    /// The leaders, as configurations of the whole matrix's space.
    leaders: VecDeque<Config>,
}

impl PartSearch {
    /// Searches a part of the workload's matrix, if that is large enough for a part to save time.
    pub fn run(
        workload: &Workload,
        environment: &Environment,
        options: &TuneOptions<'_>,
        observe: &mut Observer<'_>,
    ) -> Result<Option<Self>, Error> {
        let (Hardware::Cpu(processor), Some(dtype)) = (workload.device.info.hardware, workload.task.dtype) else {
            return Ok(None);
        };
        let is_wanted = !workload.is_narrowed && options.budget.is_none_or(|budget| budget >= MIN_BUDGET);
        let entries = CACHE_MULTIPLE * processor.l3_bytes / (dtype.bytes() + size_of::<u32>());
        let Some(part) = is_wanted.then(|| workload.part(entries)).flatten() else { return Ok(None) };

        let options = TuneOptions {
            budget: options.budget.map(|budget| budget - (LEADERS + 1)),
            time: options.time.map(|time| time.mul_f64(TIME_SHARE)),
            ..*options
        };
        let stored = if options.isolated { Vec::new() } else { reusable_trials(&part, environment)? };
        let context = MeasureContext::open(&part, environment, options.seed, TrialIds::PerRun)?;
        let strategy = options.strategy.start(part.space(), options.seed);
        let searched = search_from(&context, &options, strategy, stored, INTERACTIVE_DISTURBANCES, observe);
        context.close()?;
        let (history, stop_reason) = searched?;

        let ranking = history.ranking().into_iter().map(|(config, _)| part.space().settings(config));
        let leaders = ranking.filter_map(|settings| workload.space().nearest_to(&settings)).collect();
        Ok(Some(Self { history, stop_reason, leaders }))
    }

    /// The strategy and the options of the search on the whole matrix, which may take the rest of `options`' limits.
    pub fn sequel<'a>(&mut self, options: &TuneOptions<'a>) -> (Box<dyn Strategy>, TuneOptions<'a>) {
        let options = TuneOptions {
            budget: Some(LEADERS + 1),
            // The leaders are known, so nothing needs a cost model.
            strategy: StrategyKind::Random,
            model: None,
            time: options.time.map(|time| time.mul_f64(1.0 - TIME_SHARE)),
            ..*options
        };
        (Box::new(InOrder(std::mem::take(&mut self.leaders))), options)
    }

    /// Puts the part's trials before those of the whole, and returns why the search as a whole has stopped.
    pub fn prepend_to(self, whole: &mut History, whole_stop_reason: StopReason) -> StopReason {
        whole.trials.splice(0..0, self.history.trials);
        whole.disturbances.splice(0..0, self.history.disturbances);
        whole.batches += self.history.batches;
        if whole_stop_reason == StopReason::Budget { self.stop_reason } else { whole_stop_reason }
    }
}

/// Proposes listed configurations, in their order.
struct InOrder(VecDeque<Config>);

impl Strategy for InOrder {
    fn ask(&mut self, context: &mut Context<'_>, max_count: usize) -> Vec<Proposal> {
        let mut proposals: Vec<Proposal> = Vec::new();
        while proposals.len() < max_count
            && let Some(config) = self.0.pop_front()
        {
            if !context.tried.contains(&config) && proposals.iter().all(|proposal| proposal.config != config) {
                proposals.push(Proposal { config, uniform: false });
            }
        }
        proposals
    }
}
