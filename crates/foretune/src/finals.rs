//! Choosing the winner. The fastest of many noisy trials is partly lucky, so the finalists are verified and timed again,
//! in turns with the default, and only those fresh samples are reported.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use foretune_core::{Config, Failure, Outcome, Settings, stats};
use foretune_measure::{Built, Race};
use serde::Serialize;

use crate::run::Run;
use crate::{Error, count_failures};

const FINALISTS: usize = 6;
/// Only trials within this factor of the best can turn out to be better.
const CONTENDING: f64 = 1.25;
/// Each heat packs the matrix anew, since where it lands in memory changes the time. After a heat the slowest drops out.
const HEATS: usize = 4;
/// Later heats and finalists are left out once this much time has gone.
const PATIENCE: Duration = Duration::from_secs(5);
/// The default stays unless the gain exceeds both this share, and twice its own standard error.
const LEAST_GAIN: f64 = 0.02;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finalist {
    pub config: Settings,
    /// Absent only for a default that failed, or was never measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread_ms: Option<f64>,
    pub samples: usize,
}

/// The default's time over the winner's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speedup {
    pub factor: f64,
    pub standard_error: f64,
}

pub(crate) struct Verdict {
    pub default: Finalist,
    pub best: Finalist,
    pub speedup: Option<Speedup>,
}

struct Entrant {
    config: Config,
    built: Built,
    /// The baseline is first, and this entrant second.
    race: Race,
}

impl Entrant {
    fn speedup(&self) -> Speedup {
        let Race { first_ms, second_ms } = &self.race;
        let gains: Vec<f64> = first_ms.iter().zip(second_ms).map(|(baseline, own)| baseline / own).collect();
        Speedup { factor: stats::median(&gains), standard_error: stats::median_error(&gains) }
    }
}

pub(crate) fn decide(run: &mut Run<'_>, stop: &AtomicBool) -> Result<Verdict, Error> {
    let (workload, default) = (run.workload, run.workload.design.default_config());
    let mut ranked: Vec<(f64, Config)> =
        run.known.iter().filter_map(|(config, outcome)| Some((outcome.timing()?.ratio(), config.clone()))).collect();
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut failures: Vec<Failure> = run.known.iter().filter_map(|(_, outcome)| outcome.failure().cloned()).collect();
    let default_failed =
        run.known.iter().any(|(config, outcome)| *config == default && matches!(outcome, Outcome::Failed(_)));

    // A user who has stopped the search still gets a verdict, so the finals do not heed the flag. They only hurry.
    let go_on = AtomicBool::new(false);
    let started = Instant::now();
    let hurried = || stop.load(Ordering::Relaxed) || started.elapsed() > PATIENCE;
    let build = |run: &mut Run<'_>, config: &Config| {
        Ok::<_, Error>(run.bench.build(&[workload.design.job(config)?], &go_on)?.remove(0))
    };

    // The baseline races itself first: that times it, and shows that a later failure is the other entrant's.
    let mut baseline = None;
    let by_rank = ranked.iter().map(|(_, config)| config).filter(|config| **config != default).take(FINALISTS);
    for config in (!default_failed && !ranked.is_empty()).then_some(&default).into_iter().chain(by_rank) {
        let built = build(run, config)?;
        match run.bench.race(&built, &built, &go_on)? {
            Ok(race) => baseline = Some(Entrant { config: config.clone(), built, race }),
            Err(failure) => failures.push(failure),
        }
        if baseline.is_some() {
            break;
        }
    }
    let Some(baseline) = baseline else {
        return Err(if failures.is_empty() {
            Error::NothingMeasured
        } else {
            Error::NothingVerified(count_failures(&failures))
        });
    };

    let mut entrants: Vec<Entrant> = Vec::new();
    let mut leader = None;
    for (ratio, config) in
        ranked.iter().filter(|(_, config)| ![&baseline.config, &default].contains(&config)).take(2 * FINALISTS)
    {
        if leader.is_some_and(|leader| entrants.len() == FINALISTS || *ratio > CONTENDING * leader || hurried()) {
            break;
        }
        let built = build(run, config)?;
        if let Ok(race) = run.bench.race(&baseline.built, &built, &go_on)? {
            leader.get_or_insert(*ratio);
            entrants.push(Entrant { config: config.clone(), built, race });
        }
    }
    let fastest_first =
        |entrants: &mut Vec<Entrant>| entrants.sort_by(|a, b| b.speedup().factor.total_cmp(&a.speedup().factor));
    for _ in (1..HEATS).take_while(|_| !hurried()) {
        fastest_first(&mut entrants);
        entrants.truncate(entrants.len().saturating_sub(1).max(2));
        for mut entrant in std::mem::take(&mut entrants) {
            if let Ok(Race { first_ms, second_ms }) = run.bench.race(&baseline.built, &entrant.built, &go_on)? {
                entrant.race.first_ms.extend(first_ms);
                entrant.race.second_ms.extend(second_ms);
                entrants.push(entrant);
            }
        }
    }
    fastest_first(&mut entrants);

    let finalist = |config: &Config, samples: &[f64]| {
        let timed = !samples.is_empty();
        let (time_ms, spread_ms) = (timed.then(|| stats::median(samples)), timed.then(|| stats::deviation(samples)));
        Finalist { config: workload.space().settings(config), time_ms, spread_ms, samples: samples.len() }
    };
    let is_clear = |Speedup { factor, standard_error }| factor - 1.0 > LEAST_GAIN.max(2.0 * standard_error);
    let (best, baseline_ms, speedup) = match entrants.first().filter(|winner| is_clear(winner.speedup())) {
        Some(winner @ Entrant { config, race, .. }) => {
            let factor = stats::median(&race.first_ms) / stats::median(&race.second_ms);
            (finalist(config, &race.second_ms), &race.first_ms, Speedup { factor, ..winner.speedup() })
        }
        None => (
            finalist(&baseline.config, &baseline.race.first_ms),
            &baseline.race.first_ms,
            Speedup { factor: 1.0, standard_error: 0.0 },
        ),
    };
    let has_default = baseline.config == default;
    Ok(Verdict {
        default: finalist(&default, if has_default { baseline_ms } else { &[] }),
        best,
        speedup: has_default.then_some(speedup),
    })
}
