//! The metrics of how well predictions rank and match measured times.

use std::collections::BTreeMap;

use foretune_core::{Task, Trial, stats};
use serde::Serialize;

/// A correlation over fewer trials says nothing.
const MIN_TRIALS_TO_CORRELATE: usize = 3;

/// How well predictions rank and match measured times.
///
/// A task is one kernel on one input and device. Ranking metrics are means over the tasks, and a correlation is absent
/// where no task has enough trials for it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Accuracy {
    pub tasks: usize,
    /// The number of measured trials evaluated: a task's uniform ones if it has at least two, and otherwise all.
    pub trials: usize,
    /// The best time over the time of the model's first pick. 1 is perfect.
    pub top1: f64,
    /// The best time over the best among the model's first five picks.
    pub top5: f64,
    /// Spearman's correlation of the predicted and the measured times.
    pub rank_correlation: Option<f64>,
    /// Spearman's correlation among the fastest tenth of each task's trials.
    pub rank_correlation_fastest_tenth: Option<f64>,
    /// The median over trials of the predicted time's error, as a share of the measured time. Where Foretune measured a
    /// control, both are taken relative to the control's. An imported time is taken as it is.
    pub relative_error: f64,
    /// The share of the measured times that lie within the model's interval, if it gives one.
    pub interval_coverage: Option<f64>,
}

/// A predicted log ratio, with the half-width of its interval if the model has one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Forecast {
    pub log_ratio: f64,
    pub half_width: Option<f64>,
}

/// The measured and the predicted log ratio of one trial.
#[derive(Clone, Copy)]
struct Pair {
    measured: f64,
    predicted: f64,
}

/// One task's measured log ratios with their forecasts.
#[derive(Default)]
struct TaskSamples {
    all: Vec<(f64, Forecast)>,
    uniform: Vec<(f64, Forecast)>,
}

/// Returns the measured log ratios and the forecasts by which each task is judged. They are those of its uniformly drawn
/// trials if it has some, because guided trials are a biased sample.
fn samples_by_task(predicted: &[(&Trial, Forecast)]) -> Vec<Vec<(f64, Forecast)>> {
    let mut by_task: BTreeMap<&Task, TaskSamples> = BTreeMap::new();
    for (trial, forecast) in predicted {
        let Some(timing) = trial.outcome.timing() else { continue };
        let TaskSamples { all, uniform } = by_task.entry(&trial.task).or_default();
        all.push((timing.ratio().ln(), *forecast));
        uniform.extend(all.last().filter(|_| trial.uniform));
    }
    let chosen = by_task.into_values().map(|task| if task.uniform.len() > 1 { task.uniform } else { task.all });
    chosen.collect()
}

/// Returns the expected top-1 of a pick that is drawn at random.
pub(crate) fn random_top1(trials: &[&Trial]) -> Option<f64> {
    let tasks = samples_by_task(&Vec::from_iter(trials.iter().map(|trial| (*trial, Forecast::default()))));
    let mean_speed = |samples: &Vec<(f64, Forecast)>| {
        let best = samples.iter().map(|(measured, _)| *measured).fold(f64::INFINITY, f64::min);
        stats::mean(&Vec::from_iter(samples.iter().map(|(measured, _)| (best - measured).exp())))
    };
    let speeds = Vec::from_iter(tasks.iter().filter(|samples| samples.len() > 1).map(mean_speed));
    (!speeds.is_empty()).then(|| stats::mean(&speeds))
}

/// Computes the metrics. It returns `None` unless some task has two measured trials to rank.
pub(crate) fn accuracy(predicted: &[(&Trial, Forecast)]) -> Option<Accuracy> {
    let tasks = samples_by_task(predicted);
    let is_covered = |(measured, forecast): &(f64, Forecast)| {
        Some(f64::from((measured - forecast.log_ratio).abs() <= forecast.half_width?))
    };
    let covered: Option<Vec<f64>> = tasks.iter().flatten().map(is_covered).collect();
    let pair = |&(measured, forecast): &(f64, Forecast)| Pair { measured, predicted: forecast.log_ratio };
    let pairs = tasks.iter().map(|samples| samples.iter().map(pair).collect());
    Some(Accuracy { interval_coverage: covered.map(|flags| stats::mean(&flags)), ..summarize(pairs.collect())? })
}

fn summarize(mut tasks: Vec<Vec<Pair>>) -> Option<Accuracy> {
    tasks.iter_mut().for_each(|pairs| pairs.sort_by(|left, right| left.measured.total_cmp(&right.measured)));
    let mean_over_tasks = |metric: &dyn Fn(&[Pair]) -> Option<f64>| {
        let values: Vec<f64> = tasks.iter().filter(|pairs| pairs.len() > 1).filter_map(|pairs| metric(pairs)).collect();
        (!values.is_empty()).then(|| stats::mean(&values))
    };
    let errors: Vec<f64> = tasks.iter().flatten().map(|pair| (pair.predicted - pair.measured).exp_m1().abs()).collect();
    Some(Accuracy {
        tasks: tasks.len(),
        trials: errors.len(),
        top1: mean_over_tasks(&|pairs| Some(top_k(pairs, 1)))?,
        top5: mean_over_tasks(&|pairs| Some(top_k(pairs, 5)))?,
        rank_correlation: mean_over_tasks(&spearman),
        rank_correlation_fastest_tenth: mean_over_tasks(&|pairs| spearman(&pairs[..pairs.len().div_ceil(10)])),
        relative_error: stats::median(&errors),
        interval_coverage: None,
    })
}

/// Returns the best time over the best time among the `k` lowest predictions. The pairs must be sorted fastest first.
/// A tie between predictions goes to the slower trial, so that a constant prediction gains nothing.
fn top_k(pairs: &[Pair], k: usize) -> f64 {
    let mut ranked: Vec<Pair> = pairs.iter().rev().copied().collect();
    ranked.sort_by(|left, right| left.predicted.total_cmp(&right.predicted));
    ranked.iter().take(k).map(|pair| (pairs[0].measured - pair.measured).exp()).fold(0.0, f64::max)
}

fn spearman(pairs: &[Pair]) -> Option<f64> {
    rank_correlation(&Vec::from_iter(pairs.iter().map(|pair| (pair.predicted, pair.measured))))
}

/// Spearman's correlation within pairs of a predicted and a measured value, unless there are too few.
pub(crate) fn rank_correlation(pairs: &[(f64, f64)]) -> Option<f64> {
    let measured = centred_ranks(&Vec::from_iter(pairs.iter().map(|(_, measured)| *measured)));
    let predicted = centred_ranks(&Vec::from_iter(pairs.iter().map(|(predicted, _)| *predicted)));
    let dot = |left: &[f64], right: &[f64]| left.iter().zip(right).map(|(x, y)| x * y).sum::<f64>();
    // The floor gives a constant prediction a correlation of zero, and not NaN.
    let norm = (dot(&measured, &measured) * dot(&predicted, &predicted)).sqrt().max(f64::MIN_POSITIVE);
    (pairs.len() >= MIN_TRIALS_TO_CORRELATE).then(|| dot(&measured, &predicted) / norm)
}

/// Returns each value's rank minus the mean rank. Equal values share the mean of their ranks.
fn centred_ranks(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let twice_rank =
        |value: &f64| sorted.partition_point(|other| other < value) + sorted.partition_point(|other| other <= value);
    values.iter().map(|value| (twice_rank(value) as f64 - values.len() as f64) / 2.0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accuracy_of(times_and_predictions: impl IntoIterator<Item = (f64, f64)>) -> Accuracy {
        let pairs = times_and_predictions.into_iter();
        let pairs = pairs.map(|(time, prediction)| Pair { measured: time.ln(), predicted: prediction.ln() });
        summarize(vec![pairs.collect()]).unwrap()
    }

    #[test]
    fn the_metrics_match_a_worked_example() {
        // The picks take 4, 2, 5, 6, 8 and 1. The ranks differ by 5, 0, 2, 1, 1 and 1, so rho = 1 - 6 * 32 / 210.
        let accuracy = accuracy_of([(1.0, 9.0), (2.0, 3.0), (4.0, 2.0), (5.0, 4.0), (6.0, 6.0), (8.0, 8.0)]);
        let found = [accuracy.top1, accuracy.top5, accuracy.rank_correlation.unwrap(), accuracy.relative_error];
        for (found, expected) in found.into_iter().zip([0.25, 0.5, 1.0 - 192.0 / 210.0, 0.35]) {
            assert!((found - expected).abs() < 1e-12, "{accuracy:?}");
        }
        assert_eq!(accuracy.rank_correlation_fastest_tenth, None);
    }

    #[test]
    fn the_fastest_tenth_reveals_a_misranking_that_the_overall_correlation_hides() {
        let accuracy =
            accuracy_of((1..=50).map(f64::from).map(|time| (time, if time <= 5.0 { 6.0 - time } else { time })));
        assert!(accuracy.rank_correlation.unwrap() > 0.99);
        assert_eq!(accuracy.rank_correlation_fastest_tenth, Some(-1.0));
    }

    #[test]
    fn a_constant_prediction_gets_the_worst_top1_and_no_correlation() {
        let accuracy = accuracy_of([(1.0, 3.0), (2.0, 3.0), (4.0, 3.0)]);
        assert!((accuracy.top1 - 0.25).abs() < 1e-12 && accuracy.rank_correlation == Some(0.0));
    }
}
