//! The search on a part of a large matrix. Trials there cost less, and only its leaders are tried on the whole.

use std::collections::{HashSet, VecDeque};

use foretune_compiler::SearchTask;
use foretune_core::{Config, Features, Featurizer, Hardware, Trial};
use foretune_search::{Context, Proposal, Strategy};

use super::history::History;
use super::limits::{INTERACTIVE_DISTURBANCES, Limits, StopReason};
use super::options::TuneOptions;
use super::search::Search;
use super::search_from;
use super::survey::Survey;
use super::transfer::surrogate;
use crate::event::Observer;
use crate::measure::context::MeasureContext;
use crate::measure::database::{TrialIds, reusable_trials};
use crate::measure::time_limit::NEVER_STOP;
use crate::{Environment, Error, Event, Workload};

/// In CSR, the part takes this multiple of the last-level cache, so that it is read from main memory as the whole is.
const CACHE_MULTIPLE: usize = 2;
/// Up to this many of the part's configurations are tried on the whole matrix, after the default.
const LEADERS: usize = 3;
/// A storage family is projected to the whole matrix if it came within this factor of the fastest on the part.
const CONTENDING_FACTOR: f64 = 1.75;
/// It leads if its projected time is within this factor of the lowest.
const LEADING_FACTOR: f64 = 1.25;
/// One in this many of the part's trials goes to the survey of storage families.
const TRIALS_PER_SURVEYED_FAMILY: usize = 3;
/// The survey has this many trials where the budget is open.
const USUAL_SURVEY: usize = 8;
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
        let Some((part_task, whole_task)) = part.search_task().zip(workload.search_task()) else { return Ok(None) };

        let options = TuneOptions {
            budget: options.budget.map(|budget| budget - (LEADERS + 1)),
            time: options.time.map(|time| time.mul_f64(TIME_SHARE)),
            ..*options
        };
        let stored = if options.isolated { Vec::new() } else { reusable_trials(&part, environment)? };
        let context = MeasureContext::open(&part, environment, options.seed, TrialIds::PerRun)?;
        let mut strategy = options.strategy.start(part.space(), options.seed);
        if options.strategy.uses_model() {
            let families = options.budget.map_or(USUAL_SURVEY, |budget| budget.div_ceil(TRIALS_PER_SURVEYED_FAMILY));
            strategy = Box::new(Survey::new(strategy, part_task, families.min(USUAL_SURVEY)));
        }
        let searched = search_from(&context, &options, strategy, stored, INTERACTIVE_DISTURBANCES, observe);
        context.close()?;
        let (history, stop_reason) = searched?;

        let leaders = leaders(part_task, whole_task, &history);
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

/// The configurations of the whole matrix's space that are worth a trial, the most promising first.
///
/// A cache holds more of a part than of the whole, and so hides some of what a lean format or a new numbering gains.
/// The fastest of each storage family is therefore ranked by its time on the part, scaled as its estimate scales.
fn leaders(part: &SearchTask, whole: &SearchTask, history: &History) -> VecDeque<Config> {
    let on_whole = |config: &Config| whole.space().nearest_to(&part.space().settings(config));
    let estimate =
        |task: &SearchTask, config: &Config| task.features(config).get(Features::ESTIMATE).map_or(0.0, f64::from);
    let (ranking, mut families) = (history.ranking(), HashSet::new());
    let max_ratio = CONTENDING_FACTOR * history.best_ratio.unwrap_or(0.0);
    let mut projected = Vec::new();
    for (config, timing) in ranking.iter().take_while(|(_, timing)| timing.ratio() <= max_ratio) {
        if let Some(twin) = on_whole(config)
            && families.insert(part.storage_family(config))
        {
            projected.push((timing.ratio() * (estimate(whole, &twin) - estimate(part, config)).exp(), twin));
            whole.release_copies();
        }
    }
    projected.sort_by(|(left, _), (right, _)| left.total_cmp(right));
    let max_projected = projected.first().map_or(0.0, |(ratio, _)| LEADING_FACTOR * ratio);
    let mut leaders = VecDeque::from_iter(
        projected.into_iter().take_while(|(ratio, _)| *ratio <= max_projected).map(|(_, config)| config).take(LEADERS),
    );
    // A lone leader is joined by the runner-up of its family, in case the part's timings were unlucky.
    if let [leader] = leaders.make_contiguous() {
        let family = whole.storage_family(leader);
        let mut others = ranking.iter().filter_map(|(config, _)| on_whole(config));
        let runner_up = others.find(|config| config != leader && whole.storage_family(config) == family);
        leaders.extend(runner_up);
    }
    // Their features are counted now, so that the copies of the pattern can be freed before a worker needs the memory.
    leaders.iter().for_each(|config| _ = whole.features(config));
    whole.release_copies();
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
