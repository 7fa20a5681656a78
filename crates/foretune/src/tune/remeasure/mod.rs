//! Choosing the winner of a search.
//!
//! The fastest of many noisy trials is partly lucky. So the finalists are verified and timed again, in rounds, each in
//! alternation with a baseline. Only those fresh samples are reported, and they replace the search's in the dataset.

mod candidate;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::mem;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use foretune_core::{Config, Failure, Outcome, Settings, Timing, Trial, stats};
use foretune_measure::{ComparisonFailure, PairOptions, PairedSamples};
use foretune_search::Proposal;

use self::candidate::{BASELINE, CANDIDATE, Candidate, median};
pub use self::candidate::{Finalist, Speedup};
use super::history::History;
use crate::Error;
use crate::measure::context::MeasureContext;
use crate::measure::database::remeasured;
use crate::measure::pipeline::{Database, Generator};
use crate::measure::time_limit::NEVER_STOP;

/// The more trials there are, the more of the leaders are only lucky. So there is a finalist for each this many trials,
/// within the bounds that follow.
const TRIALS_PER_FINALIST: usize = 10;
const MIN_FINALISTS: usize = 6;
const MAX_FINALISTS: usize = 20;
/// This many of the leaders are finalists whatever their times, since a disturbed control can flatter a trial.
const GUARANTEED_FINALISTS: usize = 3;
/// Any other finalist must be within this factor of the slowest guaranteed one.
const CONTENDING_FACTOR: f64 = 1.4;
/// A kernel that takes this long is costly to pack and to verify. It is no finalist if it lost to the first by this factor,
/// both by the clock and against the control.
const COSTLY_MS: f64 = 5.0;
const CLEAR_LOSS: f64 = 1.25;
/// Each round packs the matrix anew, since where it lands in memory changes the time. After a round the slowest quarter
/// drops out, until only the guaranteed number is left and there have been this many rounds.
const MIN_ROUNDS: usize = 4;
/// The rounds never drop below this many candidates.
const MIN_SURVIVORS: usize = 2;
/// Every finalist runs the first round. Later rounds are left out once this share of the search's time has gone.
const TIME_SHARE: f64 = 0.25;
/// A short search grants this larger share, within the bounds that follow.
const SHORT_SEARCH_TIME_SHARE: f64 = 0.35;
const SHORT_SEARCH_MIN_TIME: Duration = Duration::from_secs(1);
const SHORT_SEARCH_MAX_TIME: Duration = Duration::from_secs(5);
/// Where nothing can be re-measured, a trial wins only if it beat the default by this factor in the search.
const UNCONFIRMED_GAIN: f64 = 1.1;

/// The result of the re-measurement. The fields are those of [`TuneReport`](crate::TuneReport).
pub(crate) struct Verdict {
    pub default: Finalist,
    pub best: Finalist,
    pub speedup: Option<Speedup>,
    pub general: Option<Settings>,
    pub disqualified: Vec<Trial>,
    pub disturbance: Option<String>,
}

/// Why the rounds could not be completed.
enum RoundError {
    /// The rounds start again with another baseline.
    BaselineFailed(Failure),
    Disturbed(Failure),
    Fatal(Error),
}

impl From<Error> for RoundError {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

/// How a candidate came out of a round.
#[derive(PartialEq)]
enum RoundResult {
    Timed,
    Disqualified,
}

/// A configuration that verified in the search.
struct Ranked {
    config: Config,
    /// Its time over the control's, in the search.
    ratio: f64,
    time_ms: f64,
}

/// The candidates after the last round.
struct Standings {
    /// It has samples only where nothing beat it.
    baseline: Candidate,
    winner: Option<Candidate>,
    others: Vec<Candidate>,
}

/// Re-measures the history's leaders, and chooses the winner. The baseline is the default, or if that fails, the fastest
/// trial that still verifies.
///
/// A user who has interrupted the search still gets a verdict, so the stop flag only shortens the rounds.
pub(crate) fn remeasure(
    context: &MeasureContext<'_>,
    history: &mut History,
    search_time: Duration,
) -> Result<Verdict, Error> {
    let default = context.workload.default_config();
    let for_short_search =
        search_time.mul_f64(SHORT_SEARCH_TIME_SHARE).clamp(SHORT_SEARCH_MIN_TIME, SHORT_SEARCH_MAX_TIME);
    let mut remeasurement = Remeasurement {
        context,
        history,
        deadline: Instant::now() + for_short_search.max(search_time.mul_f64(TIME_SHARE)),
        disqualified: Vec::new(),
        baseline_ratios: Vec::new(),
        no_faster_than_baseline: HashSet::new(),
    };
    loop {
        let ranking = remeasurement.ranking();
        let Some(fastest) = ranking.first() else {
            return match remeasurement.history.disturbances.last().cloned() {
                Some(disturbance) => remeasurement.verdict_without_timing(disturbance.message),
                None => Err(remeasurement.history.no_winner_error()),
            };
        };
        let baseline = if remeasurement.history.has_failed(&default) { &fastest.config } else { &default };
        match remeasurement.run_rounds(baseline, &ranking) {
            Ok(standings) => return remeasurement.verdict(standings),
            Err(RoundError::BaselineFailed(failure)) => remeasurement.disqualify(baseline, failure)?,
            Err(RoundError::Disturbed(disturbance)) => {
                return remeasurement.verdict_without_timing(disturbance.message);
            }
            Err(RoundError::Fatal(error)) => return Err(error),
        }
    }
}

struct Remeasurement<'a> {
    context: &'a MeasureContext<'a>,
    history: &'a mut History,
    /// No round after the first begins later than this.
    deadline: Instant,
    disqualified: Vec<Trial>,
    /// For each paired timing so far, the baseline's time over the control's. A kernel with no control has none.
    baseline_ratios: Vec<f64>,
    /// The candidates whose clean rounds so far show no gain over the baseline.
    no_faster_than_baseline: HashSet<Config>,
}

impl Remeasurement<'_> {
    /// The verified configurations, in the order in which they become finalists.
    fn ranking(&self) -> Vec<Ranked> {
        let mut timed = self.history.ranking();
        // Disturbed controls may have flattered all the leaders, so the fastest by the clock is guaranteed a place too.
        let fastest = (0..timed.len()).min_by(|&a, &b| timed[a].1.time_ms().total_cmp(&timed[b].1.time_ms()));
        if let Some(position @ GUARANTEED_FINALISTS..) = fastest {
            timed[GUARANTEED_FINALISTS - 1..=position].rotate_right(1);
        }
        timed
            .into_iter()
            .map(|(config, timing)| Ranked { config: config.clone(), ratio: timing.ratio(), time_ms: timing.time_ms() })
            .collect()
    }

    fn run_rounds(&mut self, baseline: &Config, ranking: &[Ranked]) -> Result<Standings, RoundError> {
        self.baseline_ratios.clear();
        self.no_faster_than_baseline.clear();
        let mut baseline = self.candidate(baseline)?;
        let mut leaders = self.first_round(&baseline, ranking)?;
        let mut others = Vec::new();
        let mut is_disturbed = false;
        for rounds_done in 1.. {
            let must_hurry = is_disturbed || self.is_stopped() || Instant::now() > self.deadline;
            if must_hurry || (rounds_done >= MIN_ROUNDS && leaders.len() <= GUARANTEED_FINALISTS) {
                break;
            }
            sort_fastest_first(&mut leaders);
            let survivors = (leaders.len() * 3 / 4).max(MIN_SURVIVORS).min(leaders.len());
            others.extend(leaders.split_off(survivors));
            for mut candidate in mem::take(&mut leaders) {
                if !is_disturbed {
                    match self.time_round(&baseline, &mut candidate) {
                        Ok(RoundResult::Timed) => {}
                        Ok(RoundResult::Disqualified) => continue,
                        // Each candidate has clean samples already, which then have to do.
                        Err(RoundError::Disturbed(_)) => is_disturbed = true,
                        Err(error) => return Err(error),
                    }
                }
                leaders.push(candidate);
            }
        }
        sort_fastest_first(&mut leaders);
        let winner = leaders.first().is_some_and(Candidate::beats_baseline).then(|| leaders.remove(0));
        others.extend(leaders);
        if winner.is_none() {
            baseline.samples = match (self.time_alone(&baseline), others.first()) {
                // The baseline's samples beside a finalist serve as well.
                (Err(RoundError::Disturbed(_)), Some(finalist)) => finalist.samples.clone(),
                (samples, _) => samples?,
            };
        }
        Ok(Standings { baseline, winner, others })
    }

    /// Picks the finalists, and times each once, however slow the kernel. Only the user's interruption cuts this short.
    fn first_round(&mut self, baseline: &Candidate, ranking: &[Ranked]) -> Result<Vec<Candidate>, RoundError> {
        let challengers = ranking.iter().filter(|ranked| ranked.config != baseline.config);
        let guaranteed_ratios = challengers.clone().take(GUARANTEED_FINALISTS).map(|ranked| ranked.ratio);
        let max_ratio = CONTENDING_FACTOR * guaranteed_ratios.fold(0.0, f64::max);
        let wanted = (ranking.len() / TRIALS_PER_FINALIST).clamp(MIN_FINALISTS, MAX_FINALISTS);
        let mut finalists = Vec::new();
        let first = challengers.clone().next();
        for Ranked { config, ratio, time_ms } in challengers {
            let is_beaten = |first: &Ranked| *ratio > CLEAR_LOSS * first.ratio && *time_ms > CLEAR_LOSS * first.time_ms;
            if !finalists.is_empty() && *time_ms > COSTLY_MS && first.is_some_and(is_beaten) {
                continue;
            }
            if !finalists.is_empty() && (finalists.len() >= wanted || *ratio > max_ratio || self.is_stopped()) {
                break;
            }
            let mut candidate = self.candidate(config)?;
            if self.time_round(baseline, &mut candidate)? == RoundResult::Timed {
                finalists.push(candidate);
            }
        }
        Ok(finalists)
    }

    /// Adds a round to the candidate's samples, or disqualifies it if it fails.
    fn time_round(&mut self, baseline: &Candidate, candidate: &mut Candidate) -> Result<RoundResult, RoundError> {
        let options = PairOptions { verifies: [self.baseline_ratios.is_empty(), true], times_control: true };
        let timed = self.context.runner.time_pair([&baseline.stages, &candidate.stages], options, &NEVER_STOP);
        match timed.map_err(Error::from)? {
            Ok(samples) => {
                let baseline_ms = stats::median(samples.samples_ms(BASELINE));
                self.baseline_ratios.extend(samples.control_ms.iter().map(|control_ms| baseline_ms / control_ms));
                candidate.samples.extend(samples);
                if candidate.beats_baseline() {
                    self.no_faster_than_baseline.remove(&candidate.config);
                } else {
                    self.no_faster_than_baseline.insert(candidate.config.clone());
                }
                Ok(RoundResult::Timed)
            }
            Err(ComparisonFailure { failure, .. }) if failure.is_disturbance() => Err(RoundError::Disturbed(failure)),
            Err(ComparisonFailure { side, failure }) => {
                if side == Some(BASELINE) || candidate.config == baseline.config {
                    return Err(RoundError::BaselineFailed(failure));
                }
                // A crash does not say whose it was, so the candidate is blamed only if the baseline passes alone.
                if side.is_none() {
                    self.time_alone(baseline)?;
                }
                self.disqualify(&candidate.config, failure)?;
                Ok(RoundResult::Disqualified)
            }
        }
    }

    /// Times the baseline against itself.
    fn time_alone(&mut self, baseline: &Candidate) -> Result<PairedSamples, RoundError> {
        let mut twin = self.candidate(&baseline.config)?;
        self.time_round(baseline, &mut twin)?;
        Ok(twin.samples)
    }

    /// Stores the new samples, and reports them.
    fn verdict(self, Standings { baseline, winner, others }: Standings) -> Result<Verdict, Error> {
        // The reported times of the baseline are those that alternated with the winner's.
        let best = winner.as_ref().unwrap_or(&baseline);
        let speedup = winner.as_ref().map_or(Speedup::NONE, Candidate::speedup);
        if !(speedup.is_reliable() || self.context.environment.accepts_every_sample()) {
            let disturbance = "the samples of the final round scatter too widely".to_owned();
            return self.untimed_verdict(&best.config, &baseline.config, disturbance);
        }

        let baseline_ratio = median(&self.baseline_ratios);
        self.store_timing(&baseline.config, best.timing(BASELINE, baseline_ratio))?;
        for candidate in winner.iter().chain(&others) {
            self.store_timing(&candidate.config, candidate.timing(CANDIDATE, baseline_ratio))?;
        }

        let workload = self.context.workload;
        let timed = |config, side| Finalist::timed(workload.space().settings(config), &best.samples, side);
        let timed_baseline = timed(&baseline.config, BASELINE);
        let has_default = baseline.config == workload.default_config();
        Ok(Verdict {
            best: if winner.is_some() { timed(&best.config, CANDIDATE) } else { timed_baseline.clone() },
            default: if has_default { timed_baseline } else { Finalist::untimed(workload.default_settings()) },
            speedup: has_default.then_some(speedup),
            general: self.general_settings(&baseline.config)?,
            disqualified: self.disqualified,
            disturbance: None,
        })
    }

    /// Chooses a winner on a machine that is too busy for the rounds: by the search's clean trials alone, and only once
    /// it has verified again.
    fn verdict_without_timing(mut self, disturbance: String) -> Result<Verdict, Error> {
        let default = self.context.workload.default_config();
        let ranking = self.ranking();
        let default_ratio = ranking.iter().find(|ranked| ranked.config == default).map(|ranked| ranked.ratio);
        let no_faster = mem::take(&mut self.no_faster_than_baseline);
        let is_clear_gain = |Ranked { config, ratio, .. }: &&Ranked| {
            default_ratio.is_some_and(|default| UNCONFIRMED_GAIN * ratio < default) && !no_faster.contains(config)
        };
        let clear_gains = ranking.iter().filter(is_clear_gain).map(|ranked| &ranked.config);
        for config in clear_gains.chain([&default]).chain(ranking.iter().map(|ranked| &ranked.config)) {
            if self.history.has_failed(config) {
                continue;
            }
            match self.verify(config)? {
                Ok(()) => return self.untimed_verdict(config, config, disturbance),
                Err(failure) if failure.is_disturbance() => return Err(Error::Disturbed(failure.message)),
                Err(failure) => self.disqualify(config, failure)?,
            }
        }
        Err(Error::Disturbed(disturbance))
    }

    /// A verdict with no figures. `verified` is a configuration that has just passed.
    fn untimed_verdict(self, best: &Config, verified: &Config, disturbance: String) -> Result<Verdict, Error> {
        let workload = self.context.workload;
        Ok(Verdict {
            default: Finalist::untimed(workload.default_settings()),
            best: Finalist::untimed(workload.space().settings(best)),
            speedup: None,
            general: self.general_settings(verified)?,
            disqualified: self.disqualified,
            disturbance: Some(disturbance),
        })
    }

    /// A verified configuration that fits every input: the default if it does, or else the fastest. A narrowed space may
    /// have none, and then the kernel's fallback serves.
    fn general_settings(&self, verified: &Config) -> Result<Option<Settings>, Error> {
        let workload = self.context.workload;
        let Some(fallback) = workload.kernel.fallback_config() else { return Ok(None) };
        let ranking = self.ranking();
        let configs = ranking.iter().map(|ranked| &ranked.config);
        let default = configs.clone().find(|config| **config == workload.default_config());
        let mut preferred = default.into_iter().chain(configs).chain([verified]);
        let general = match preferred.find(|config| workload.kernel.is_general(config)) {
            None if workload.is_narrowed => self.verify(&fallback)?.is_ok().then_some(&fallback),
            found => found,
        };
        Ok(general.map(|config| workload.space().settings(config)))
    }

    /// Stores a configuration's new samples in place of those of its trial.
    fn store_timing(&self, config: &Config, timing: Timing) -> Result<(), Error> {
        match self.history.trial_of(config, &self.context.workload.space().settings(config)) {
            Some(trial) => self.context.database.replace_timing(trial, timing),
            None => self.record(config, remeasured(timing)).map(drop),
        }
    }

    /// Records that a configuration which had passed has now failed. The later trial is the one that other runs reuse.
    fn disqualify(&mut self, config: &Config, failure: Failure) -> Result<(), Error> {
        let trial = self.record(config, Outcome::Failed(failure))?;
        self.history.overturn(config, trial.outcome.clone());
        self.disqualified.push(trial);
        Ok(())
    }

    fn record(&self, config: &Config, outcome: Outcome) -> Result<Trial, Error> {
        let candidate = self.context.workload.generate(&Proposal { config: config.clone(), uniform: false })?;
        self.context.database.record(&candidate, outcome)
    }

    fn verify(&self, config: &Config) -> Result<Result<(), Failure>, Error> {
        Ok(self.context.runner.verify(&self.context.workload.stages(config)?, &NEVER_STOP)?)
    }

    fn candidate(&self, config: &Config) -> Result<Candidate, Error> {
        let stages = self.context.workload.stages(config)?;
        Ok(Candidate { config: config.clone(), stages, samples: PairedSamples::default(), calls: self.history.calls })
    }

    fn is_stopped(&self) -> bool {
        self.context.environment.stop.load(Ordering::Relaxed)
    }
}

fn sort_fastest_first(candidates: &mut [Candidate]) {
    candidates.sort_by(|a, b| b.amortised_speedup().factor.total_cmp(&a.amortised_speedup().factor));
}
