//! Choosing the winner. The fastest of many noisy trials is partly lucky, so the finalists are verified and timed again,
//! in turns with the default, and only those fresh samples are reported.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use foretune_core::{Config, Failure, Outcome, Settings, Stages, Trial, stats};
use foretune_measure::{Forfeit, Race, Side};
use serde::Serialize;

use crate::run::Run;
use crate::{Error, count_failures};

/// The more trials there are, the more of the leaders are only lucky. So one in so many is a finalist, within these bounds.
const TRIALS_PER_FINALIST: usize = 10;
const FINALISTS: [usize; 2] = [6, 20];
/// So many always run, since a disturbed control can flatter a trial. Others must be within a factor of the last of them.
const SEEDED: usize = 3;
const CONTENDING: f64 = 1.4;
/// Each heat packs the matrix anew, since where it lands in memory changes the time. After a heat the slowest quarter
/// drops out, until a few are left and there have been so many heats.
const HEATS: usize = 4;
/// Later heats and finalists are left out once this share of the search's time has gone. A short search grants a larger
/// share, within these bounds.
const PATIENCE_SHARE: f64 = 0.25;
const SHORT_SHARE: f64 = 0.35;
const SHORT_PATIENCE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];
/// The default stays unless the gain exceeds both this share, and twice its own standard error.
const LEAST_GAIN: f64 = 0.02;

/// A configuration with its time from the finals, where it was timed afresh after the search.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finalist {
    pub config: Settings,
    /// The median time of a call. Absent only for a default that failed, or was never measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_ms: Option<f64>,
    /// The standard deviation of the samples.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread_ms: Option<f64>,
    /// How many samples were taken.
    pub samples: usize,
    /// What packing the matrix takes. A kernel with no matrix has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prepare_ms: Option<f64>,
}

/// How much faster than the default the winner ran in the finals.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speedup {
    /// The default's time over the winner's.
    pub factor: f64,
    pub standard_error: f64,
}

pub(crate) struct Verdict {
    pub default: Finalist,
    pub best: Finalist,
    pub speedup: Option<Speedup>,
    pub general: Option<Settings>,
    pub disqualified: Vec<Trial>,
}

struct Entrant {
    config: Config,
    stages: Stages,
    /// The baseline is first, and this entrant second.
    race: Race,
    /// The calls that pay for one preparation.
    calls: f64,
}

impl Entrant {
    /// Its speed-up over the baseline, where so many calls pay for one preparation.
    fn speedup_over(&self, calls: f64) -> Speedup {
        let Race { first_ms, second_ms, prepares_ms } = &self.race;
        let [theirs, ours] = prepares_ms.each_ref().map(|own| typical(own).unwrap_or(0.0) / calls);
        let gains: Vec<f64> =
            first_ms.iter().zip(second_ms).map(|(baseline, own)| (baseline + theirs) / (own + ours)).collect();
        let factor = stats::median(&gains);
        // Preparing is timed only a few times, so its whole deviation counts, as a share of each side's total.
        let doubt = |prepares: &[f64], total: f64| {
            if prepares.is_empty() { 0.0 } else { stats::deviation(prepares) / calls / total }
        };
        let of_preparing = doubt(&prepares_ms[0], stats::median(first_ms) + theirs)
            .hypot(doubt(&prepares_ms[1], stats::median(second_ms) + ours));
        Speedup { factor, standard_error: stats::median_error(&gains).hypot(factor * of_preparing) }
    }

    fn speedup(&self) -> Speedup {
        self.speedup_over(self.calls)
    }
}

fn typical(times: &[f64]) -> Option<f64> {
    (!times.is_empty()).then(|| stats::median(times))
}

/// The error of a search that has no time among these outcomes.
pub(crate) fn no_winner<'a>(outcomes: impl Iterator<Item = &'a Outcome>) -> Error {
    let failures = count_failures(outcomes.filter_map(Outcome::failure));
    if failures.is_empty() { Error::NothingMeasured } else { Error::NothingVerified(failures) }
}

/// The baseline is the default, or else the fastest trial that still verifies.
pub(crate) fn decide(run: &mut Run<'_>, stop: &AtomicBool, search_time: Duration) -> Result<Verdict, Error> {
    let default = run.workload.default_config();
    let short = search_time.mul_f64(SHORT_SHARE).clamp(SHORT_PATIENCE[0], SHORT_PATIENCE[1]);
    let until = Instant::now() + short.max(search_time.mul_f64(PATIENCE_SHARE));
    let mut finals = Finals { run, stop, until, disqualified: Vec::new() };
    loop {
        let ranked = finals.ranked();
        let Some((_, fastest)) = ranked.first() else {
            return Err(no_winner(finals.run.search.known.iter().map(|(_, outcome)| outcome)));
        };
        let default_failed =
            finals.run.search.known.iter().any(|(config, outcome)| *config == default && outcome.timing().is_none());
        let baseline = if default_failed { fastest } else { &default };
        match finals.hold(baseline, &ranked)? {
            Ok((baseline, winner)) => return finals.verdict(&baseline, winner.as_ref()),
            Err(failure) => finals.disqualify(baseline, failure)?,
        }
    }
}

struct Finals<'a, 'run> {
    run: &'a mut Run<'run>,
    /// A user who has stopped the search still gets a verdict, so the finals do not end at this flag. They only hurry.
    stop: &'a AtomicBool,
    until: Instant,
    disqualified: Vec<Trial>,
}

/// The inner error is the baseline's failure, after which the finals start again.
type UnlessBaselineFails<T> = Result<Result<T, Failure>, Error>;

/// A stop flag for work that must finish.
pub(crate) static NEVER: AtomicBool = AtomicBool::new(false);

impl Finals<'_, '_> {
    /// The verified configurations, fastest first.
    fn ranked(&self) -> Vec<(f64, Config)> {
        let known = self.run.search.known.iter();
        let mut timed: Vec<_> =
            known.filter_map(|(config, outcome)| Some((outcome.timing()?, config.clone()))).collect();
        timed.sort_by(|a, b| a.0.ratio().total_cmp(&b.0.ratio()));
        // Disturbed controls may have flattered all the leaders, so the fastest by the clock is seeded too.
        let fastest = (0..timed.len()).min_by(|&a, &b| timed[a].0.time_ms().total_cmp(&timed[b].0.time_ms()));
        if let Some(place @ SEEDED..) = fastest {
            timed[SEEDED - 1..=place].rotate_right(1);
        }
        timed.into_iter().map(|(timing, config)| (timing.ratio(), config)).collect()
    }

    fn is_hurried(&self) -> bool {
        self.stop.load(Ordering::Relaxed) || Instant::now() > self.until
    }

    fn disqualify(&mut self, config: &Config, failure: Failure) -> Result<(), Error> {
        self.run.disqualify(config, failure).map(|trial| self.disqualified.push(trial))
    }

    fn enter(&mut self, config: &Config) -> Result<Entrant, Error> {
        let stages = self.run.stages(config)?;
        let calls = self.run.search.calls.map_or(f64::INFINITY, |calls| calls.get() as f64);
        Ok(Entrant { config: config.clone(), stages, race: Race::default(), calls })
    }

    /// Gives the entrant back with more samples, unless it is disqualified.
    fn heat(&mut self, baseline: &Stages, mut entrant: Entrant) -> UnlessBaselineFails<Option<Entrant>> {
        let Forfeit { side, failure } = match self.run.rig.race([baseline, &entrant.stages], false, &NEVER)? {
            Ok(race) => {
                entrant.race.extend(race);
                return Ok(Ok(Some(entrant)));
            }
            Err(forfeit) => forfeit,
        };
        let is_baselines = match side {
            Some(side) => side == Side::First,
            // A crash does not say whose it was, so the baseline runs alone.
            None => self.run.rig.race([baseline, baseline], false, &NEVER)?.is_err(),
        };
        if is_baselines {
            return Ok(Err(failure));
        }
        self.disqualify(&entrant.config, failure).map(|()| Ok(None))
    }

    /// Returns the baseline, and the entrant that clearly beat it.
    fn hold(&mut self, baseline: &Config, ranked: &[(f64, Config)]) -> UnlessBaselineFails<(Entrant, Option<Entrant>)> {
        let mut baseline = self.enter(baseline)?;
        let mut waiting = ranked.iter().filter(|(_, config)| *config != baseline.config);
        let contending = waiting.clone().nth(SEEDED - 1).map_or(f64::INFINITY, |(ratio, _)| CONTENDING * ratio);
        let finalists = (ranked.len() / TRIALS_PER_FINALIST).clamp(FINALISTS[0], FINALISTS[1]);
        let mut entrants: Vec<Entrant> = Vec::new();
        while let Some((ratio, config)) = waiting.next()
            && (entrants.is_empty() || (entrants.len() < finalists && *ratio <= contending && !self.is_hurried()))
        {
            let entrant = self.enter(config)?;
            match self.heat(&baseline.stages, entrant)? {
                Ok(entrant) => entrants.extend(entrant),
                Err(failure) => return Ok(Err(failure)),
            }
        }
        let fastest_first = |a: &Entrant, b: &Entrant| b.speedup().factor.total_cmp(&a.speedup().factor);
        for heats in 1.. {
            if self.is_hurried() || (heats >= HEATS && entrants.len() <= 3) {
                break;
            }
            entrants.sort_by(fastest_first);
            entrants.truncate((entrants.len() * 3 / 4).max(2));
            for entrant in std::mem::take(&mut entrants) {
                match self.heat(&baseline.stages, entrant)? {
                    Ok(entrant) => entrants.extend(entrant),
                    Err(failure) => return Ok(Err(failure)),
                }
            }
        }
        let is_clear = |Speedup { factor, standard_error }| factor - 1.0 > LEAST_GAIN.max(2.0 * standard_error);
        let winner = entrants.into_iter().min_by(fastest_first).filter(|winner| is_clear(winner.speedup()));
        if winner.is_none() {
            match self.run.rig.race([&baseline.stages, &baseline.stages], false, &NEVER)? {
                Ok(race) => baseline.race = race,
                Err(Forfeit { failure, .. }) => return Ok(Err(failure)),
            }
        }
        Ok(Ok((baseline, winner)))
    }

    /// A verified configuration that fits every matrix. A narrowed space may have none, and then the whole one's default serves.
    fn general(&mut self, baseline: &Config) -> Result<Option<Config>, Error> {
        let workload = self.run.workload;
        let Some(design) = workload.design() else { return Ok(None) };
        let mut verified = [baseline.clone()].into_iter().chain(self.ranked().into_iter().map(|(_, config)| config));
        match verified.find(|config| design.is_general(config)) {
            None if workload.is_narrowed => {
                let Entrant { config, stages, .. } = self.enter(&design.default_config())?;
                Ok(self.run.rig.measure(&stages, &NEVER)?.timing().map(|_| config))
            }
            found => Ok(found),
        }
    }

    fn verdict(mut self, baseline: &Entrant, winner: Option<&Entrant>) -> Result<Verdict, Error> {
        let (space, default) = (self.run.workload.space(), self.run.workload.default_config());
        let finalist = |config: &Config, samples: &[f64], prepares: &[f64]| {
            let (time_ms, spread_ms) = (typical(samples), (!samples.is_empty()).then(|| stats::deviation(samples)));
            Finalist {
                config: space.settings(config),
                time_ms,
                spread_ms,
                samples: samples.len(),
                prepare_ms: typical(prepares),
            }
        };
        let Race { first_ms: baseline_ms, prepares_ms, .. } = &winner.unwrap_or(baseline).race;
        let best_ms = winner.map_or(baseline_ms, |winner| &winner.race.second_ms);
        let factor = stats::median(baseline_ms) / stats::median(best_ms);
        let standard_error = winner.map_or(0.0, |winner| winner.speedup_over(f64::INFINITY).standard_error);

        let has_default = baseline.config == default;
        Ok(Verdict {
            default: if has_default {
                finalist(&default, baseline_ms, &prepares_ms[0])
            } else {
                finalist(&default, &[], &[])
            },
            best: finalist(&winner.unwrap_or(baseline).config, best_ms, &prepares_ms[usize::from(winner.is_some())]),
            speedup: has_default.then_some(Speedup { factor, standard_error }),
            general: self.general(&baseline.config)?.map(|config| space.settings(&config)),
            disqualified: self.disqualified,
        })
    }
}
