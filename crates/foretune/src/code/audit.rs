//! Finds recorded timings that are impossibly short, or that were made with other code than the kernel's source gives.
//!
//! If two values of a parameter compile to the same machine code, and yet were recorded with different times, then the
//! recording had a source in which that parameter mattered. The value whose times follow the estimates belongs to the
//! source at hand, and the others do not.

use std::collections::{BTreeSet, HashMap};

use foretune_core::{Settings, Trial, Value, stats};

use super::estimator::CodeEstimator;
use super::source::varied_parameters;
use crate::Error;

/// This many pairs of trials that differ in one parameter are compared, and this many must have the same code.
const PAIRS: usize = 8;
const MIN_IDENTICAL_PAIRS: usize = 6;
/// Identical code may differ by this much in log time through noise alone.
const MAX_NOISE: f64 = 0.15;
/// This many trials of each value show how closely its times follow the estimates.
const TRIALS_PER_VALUE: usize = 24;
/// The fastest trials are checked in batches of this size.
const FASTEST_BATCH: usize = 8;

/// A parameter that has no effect on the code, although it has on the recorded times.
pub(super) struct IgnoredParameter {
    pub name: String,
    /// The value whose timings belong to the source.
    pub kept: Value,
    /// The typical factor between the times of two values.
    pub factor: f64,
}

pub(super) fn log_time_ms(trial: &Trial) -> f64 {
    trial.outcome.timing().map_or(f64::NAN, |timing| timing.time_ms().ln())
}

/// Checks the trials from the fastest on, until a batch keeps to the hardware's bounds. Returns those that do not, each
/// with the least time that it could take.
pub(super) fn fastest_below_floor<'t>(
    mut trials: Vec<&'t Trial>,
    estimator: &mut CodeEstimator<'_>,
) -> Result<Vec<(&'t Trial, f64)>, Error> {
    trials.sort_by(|left, right| log_time_ms(left).total_cmp(&log_time_ms(right)));
    let mut too_fast = Vec::new();
    for batch in trials.chunks(FASTEST_BATCH) {
        let outcomes = estimator.estimate(batch.iter().map(|trial| &trial.settings))?;
        let floors =
            batch.iter().zip(&outcomes).filter_map(|(trial, outcome)| Some((*trial, outcome.estimate()?.floor_ms)));
        let found = Vec::from_iter(floors.filter(|(trial, floor_ms)| log_time_ms(trial) < floor_ms.ln()));
        if found.is_empty() {
            break;
        }
        too_fast.extend(found);
    }
    Ok(too_fast)
}

/// Checks each parameter of a task's measured trials, which are in a random order.
pub(super) fn ignored_parameters(
    trials: &[&Trial],
    estimator: &mut CodeEstimator<'_>,
) -> Result<Vec<IgnoredParameter>, Error> {
    let by_key = HashMap::<String, &Trial>::from_iter(trials.iter().map(|trial| (trial.settings.key(), *trial)));
    let mut ignored = Vec::new();
    for name in varied_parameters(trials) {
        let values = BTreeSet::from_iter(trials.iter().filter_map(|trial| trial.settings.get(name)));
        let with_larger_value = |trial: &Trial| {
            let mut larger = values.iter().filter(|value| Some(**value) > trial.settings.get(name));
            larger.find_map(|value| by_key.get(&replaced(&trial.settings, name, value).key()).copied())
        };
        let pairs =
            Vec::from_iter(trials.iter().filter_map(|trial| Some([*trial, with_larger_value(trial)?])).take(PAIRS));
        if let Some(log_factor) = gap_between_identical(&pairs, estimator)? {
            ignored.push(IgnoredParameter {
                name: name.to_owned(),
                kept: best_explained(trials, name, values, estimator)?,
                factor: log_factor.exp(),
            });
        }
    }
    Ok(ignored)
}

fn replaced(settings: &Settings, name: &str, value: &Value) -> Settings {
    settings.iter().chain([(name, value)]).map(|(name, value)| (name, value.clone())).collect()
}

/// The typical gap in log time within the pairs, if their code is identical and the gap is beyond noise.
fn gap_between_identical(pairs: &[[&Trial; 2]], estimator: &mut CodeEstimator<'_>) -> Result<Option<f64>, Error> {
    let mut gaps = Vec::new();
    let median_gap = |gaps: &[f64]| stats::median(gaps).abs();
    let gap_of = |[first, second]: &[&Trial; 2]| log_time_ms(first) - log_time_ms(second);
    if pairs.len() < PAIRS || median_gap(&Vec::from_iter(pairs.iter().map(gap_of))) <= MAX_NOISE {
        return Ok(None);
    }
    for (compared, pair) in pairs.iter().enumerate() {
        if compared - gaps.len() > PAIRS - MIN_IDENTICAL_PAIRS {
            break;
        }
        let outcomes = estimator.estimate(pair.map(|trial| &trial.settings))?;
        let [first, second] = [0, 1].map(|side| outcomes[side].estimate().map(|estimate| &estimate.code_hash));
        gaps.extend((first.is_some() && first == second).then(|| gap_of(pair)));
    }
    Ok((gaps.len() >= MIN_IDENTICAL_PAIRS).then(|| median_gap(&gaps)).filter(|gap| *gap > MAX_NOISE))
}

/// The parameter's value whose trials scatter least around their estimates.
fn best_explained(
    trials: &[&Trial],
    name: &str,
    values: BTreeSet<&Value>,
    estimator: &mut CodeEstimator<'_>,
) -> Result<Value, Error> {
    let mut scatters = Vec::new();
    for value in values {
        let chosen = Vec::from_iter(
            trials.iter().filter(|trial| trial.settings.get(name) == Some(value)).take(TRIALS_PER_VALUE),
        );
        let outcomes = estimator.estimate(chosen.iter().map(|trial| &trial.settings))?;
        let residuals = chosen
            .iter()
            .zip(&outcomes)
            .filter_map(|(trial, outcome)| Some(log_time_ms(trial) - outcome.estimate()?.time_ms.ln()));
        let residuals = Vec::from_iter(residuals);
        scatters.push((if residuals.len() > 1 { stats::standard_deviation(&residuals) } else { f64::INFINITY }, value));
    }
    let (_, value) =
        scatters.into_iter().min_by(|(left, _), (right, _)| left.total_cmp(right)).expect("the parameter varies");
    Ok(value.clone())
}
