//! The search on a part of a large matrix. Trials there cost less, and only its leaders are tried on the whole.

use std::collections::VecDeque;

use foretune_compiler::MATRIX_BYTES_PER_ENTRY;
use foretune_core::{Config, Featurizer, Hardware, Trial};
use foretune_search::{Context, Proposal, Strategy};

use super::history::History;
use super::limits::{INTERACTIVE_DISTURBANCES, Limits, StopReason};
use super::options::TuneOptions;
use super::search::Search;
use super::search_from;
use super::transfer::surrogate;
use crate::event::Observer;
use crate::measure::context::MeasureContext;
use crate::measure::database::{TrialIds, reusable_trials};
use crate::measure::time_limit::NEVER_STOP;
use crate::{Environment, Error, Event, Workload};

/// In CSR, the part takes this multiple of the last-level cache, so that it is read from main memory as the whole is.
const CACHE_MULTIPLE: usize = 2;
/// This many of the part's fastest configurations are tried on the whole matrix, after the default.
const LEADERS: usize = 3;
/// Formats whose bytes differ by less than this in the logarithm are equally lean, and the faster of them counts.
const LEANNESS_TOLERANCE: f32 = 0.1;
/// A smaller budget is spent on the whole matrix alone.
const MIN_BUDGET: usize = 3 * (LEADERS + 1);
/// The part gets this share of a time limit. The trials on the whole matrix then take what they need.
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

        let on_whole = |config| workload.space().nearest_to(&part.space().settings(config));
        let leaders = leaders(&part, &history).into_iter().filter_map(on_whole).collect();
        Ok(Some(Self { history, stop_reason, leaders }))
    }

    pub fn was_interrupted(&self) -> bool {
        self.stop_reason == StopReason::Interrupted
    }

    /// Tries the default and the leaders on the whole matrix. Neither a time limit nor an interruption stops that, since
    /// the search would then have no result, but after an interruption only one leader is tried.
    pub fn try_leaders(
        &mut self,
        context: &MeasureContext<'_>,
        stored: Vec<(Config, Trial)>,
        observe: &mut Observer<'_>,
    ) -> Result<(History, StopReason), Error> {
        let workload = context.workload;
        observe(Event::Started { workload, stored: stored.len(), wanted: None });
        let mut history = History::new(self.history.calls);
        stored.into_iter().for_each(|(config, trial)| history.add_reused(config, trial));
        let budget = 1 + if self.was_interrupted() { 1 } else { LEADERS };
        let search = Search {
            limits: Limits::of(&TuneOptions { budget: Some(budget), ..TuneOptions::default() }),
            first: Some(workload.default_config()),
            strategy: Box::new(InOrder(std::mem::take(&mut self.leaders))),
            model: surrogate(workload.subject(), None, false),
        };
        let mut pipeline = context.pipeline();
        pipeline.stop = &NEVER_STOP;
        let stop_reason = match search.run(pipeline, &mut history, observe)? {
            StopReason::Disturbed => StopReason::Disturbed,
            _ => self.stop_reason,
        };
        Ok((history, stop_reason))
    }

    /// Puts the part's trials before those of the whole.
    pub fn prepend_to(self, whole: &mut History) {
        whole.trials.splice(0..0, self.history.trials);
        whole.disturbances.splice(0..0, self.history.disturbances);
        whole.batches += self.history.batches;
    }
}

/// The part's configurations, fastest first. A cache holds more of a part than of the whole, and so hides some of what
/// a lean format gains. The second place therefore goes to the contender that stores the fewest bytes.
fn leaders<'a>(part: &Workload, history: &'a History) -> Vec<&'a Config> {
    let ranking = history.ranking();
    let contenders = ranking.iter().take_while(|(_, timing)| Some(timing.ratio()) <= history.losing_ratio());
    let bytes = Vec::from_iter(contenders.map(|(config, _)| part.features(config).get(MATRIX_BYTES_PER_ENTRY)));
    let least = bytes.iter().flatten().copied().fold(f32::INFINITY, f32::min);
    let leanest = bytes.iter().position(|bytes| bytes.is_some_and(|bytes| bytes <= least + LEANNESS_TOLERANCE));
    let mut leaders = Vec::from_iter(ranking.into_iter().map(|(config, _)| config));
    if let Some(position @ 1..) = leanest {
        leaders[1..=position].rotate_right(1);
    }
    leaders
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
