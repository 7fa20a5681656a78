//! How well predictions rank and match measured times.

use std::collections::BTreeMap;

use foretune_core::{Task, Trial, stats};
use serde::Serialize;

/// A correlation over fewer trials says nothing.
const FEWEST_TO_CORRELATE: usize = 3;

/// How well predictions rank and match measured times.
///
/// A task is one kernel on one input and device. Ranking figures are means over the tasks, and a correlation is absent
/// where no task has enough trials for it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Accuracy {
    pub tasks: usize,
    /// The measured trials that were judged: a task's uniform ones where it has at least two, and otherwise all.
    pub trials: usize,
    /// The best time over the time of the model's first pick. 1 is perfect.
    pub top1: f64,
    /// The best time over the best among the model's first five picks.
    pub top5: f64,
    /// Spearman's correlation of the predicted and the measured times.
    pub rank_correlation: Option<f64>,
    /// The same, among the fastest tenth of each task's trials.
    pub rank_correlation_fastest_tenth: Option<f64>,
    /// The median over trials of the predicted time's error, as a share of the measured time. Both are taken relative
    /// to the control's.
    pub relative_error: f64,
    /// The share of the measured times that lie within the model's interval, if it gives one.
    pub interval_coverage: Option<f64>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Forecast {
    pub log_ratio: f64,
    pub margin: Option<f64>,
}

/// A measured log ratio, and the predicted one.
type Pair = (f64, f64);

/// Takes a task's uniform trials where it has some, because guided ones are a biased sample.
pub(crate) fn accuracy(predicted: &[(&Trial, Forecast)]) -> Option<Accuracy> {
    let mut by_task: BTreeMap<&Task, [Vec<(f64, Forecast)>; 2]> = BTreeMap::new();
    for (trial, forecast) in predicted {
        let Some(timing) = trial.outcome.timing() else { continue };
        let [all, uniform] = by_task.entry(&trial.task).or_default();
        all.push((timing.ratio().ln(), *forecast));
        uniform.extend(all.last().filter(|_| trial.uniform));
    }
    let chosen = by_task.into_values().map(|[all, uniform]| if uniform.len() > 1 { uniform } else { all });
    let tasks = Vec::from_iter(chosen.filter(|own| own.len() > 1));
    let is_held = |(measured, own): &(f64, Forecast)| Some(f64::from((measured - own.log_ratio).abs() <= own.margin?));
    let held: Option<Vec<f64>> = tasks.iter().flatten().map(is_held).collect();
    let pairs = tasks.iter().map(|task| task.iter().map(|(measured, own)| (*measured, own.log_ratio)).collect());
    Some(Accuracy { interval_coverage: held.map(|own| stats::mean(&own)), ..summarize(pairs.collect())? })
}

fn summarize(mut tasks: Vec<Vec<Pair>>) -> Option<Accuracy> {
    tasks.iter_mut().for_each(|pairs| pairs.sort_by(|a, b| a.0.total_cmp(&b.0)));
    let mean = |figure: &dyn Fn(&[Pair]) -> Option<f64>| {
        let figures: Vec<f64> = tasks.iter().filter_map(|pairs| figure(pairs)).collect();
        (!figures.is_empty()).then(|| stats::mean(&figures))
    };
    let errors: Vec<f64> =
        tasks.iter().flatten().map(|(measured, predicted)| (predicted - measured).exp_m1().abs()).collect();
    Some(Accuracy {
        tasks: tasks.len(),
        trials: errors.len(),
        top1: mean(&|pairs| Some(top(pairs, 1)))?,
        top5: mean(&|pairs| Some(top(pairs, 5)))?,
        rank_correlation: mean(&spearman),
        rank_correlation_fastest_tenth: mean(&|pairs| spearman(&pairs[..pairs.len().div_ceil(10)])),
        relative_error: stats::median(&errors),
        interval_coverage: None,
    })
}

/// The pairs come fastest first. Ties between predictions go to the slower trial, so that they earn nothing.
fn top(pairs: &[Pair], picks: usize) -> f64 {
    let mut picked: Vec<Pair> = pairs.iter().rev().copied().collect();
    picked.sort_by(|a, b| a.1.total_cmp(&b.1));
    picked.iter().take(picks).map(|(measured, _)| (pairs[0].0 - measured).exp()).fold(0.0, f64::max)
}

fn spearman(pairs: &[Pair]) -> Option<f64> {
    let (measured, predicted): (Vec<f64>, Vec<f64>) = pairs.iter().copied().unzip();
    let (a, b) = (centred_ranks(&measured), centred_ranks(&predicted));
    let dot = |x: &[f64], y: &[f64]| x.iter().zip(y).map(|(x, y)| x * y).sum::<f64>();
    // A model that predicts one value for all has no correlation.
    let norm = (dot(&a, &a) * dot(&b, &b)).sqrt().max(f64::MIN_POSITIVE);
    (pairs.len() >= FEWEST_TO_CORRELATE).then(|| dot(&a, &b) / norm)
}

/// Equal values share their mean rank.
fn centred_ranks(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let edges =
        |value: &f64| sorted.partition_point(|other| other < value) + sorted.partition_point(|other| other <= value);
    values.iter().map(|value| (edges(value) as f64 - values.len() as f64) / 2.0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(times_and_predictions: impl IntoIterator<Item = (f64, f64)>) -> Accuracy {
        summarize(vec![times_and_predictions.into_iter().map(|(a, b)| (a.ln(), b.ln())).collect()]).unwrap()
    }

    #[test]
    fn a_worked_example() {
        // The picks take 4, 2, 5, 6, 8 and 1. The ranks differ by 5, 0, 2, 1, 1 and 1, so rho = 1 - 6 * 32 / 210.
        let accuracy = of([(1.0, 9.0), (2.0, 3.0), (4.0, 2.0), (5.0, 4.0), (6.0, 6.0), (8.0, 8.0)]);
        let found = [accuracy.top1, accuracy.top5, accuracy.rank_correlation.unwrap(), accuracy.relative_error];
        for (found, expected) in found.into_iter().zip([0.25, 0.5, 1.0 - 192.0 / 210.0, 0.35]) {
            assert!((found - expected).abs() < 1e-12, "{accuracy:?}");
        }
        assert_eq!(accuracy.rank_correlation_fastest_tenth, None);
    }

    #[test]
    fn the_fastest_tenth_shows_what_the_whole_hides() {
        let accuracy = of((1..=50).map(f64::from).map(|time| (time, if time <= 5.0 { 6.0 - time } else { time })));
        assert!(accuracy.rank_correlation.unwrap() > 0.99);
        assert_eq!(accuracy.rank_correlation_fastest_tenth, Some(-1.0));
    }

    #[test]
    fn a_constant_prediction_earns_nothing() {
        let accuracy = of([(1.0, 3.0), (2.0, 3.0), (4.0, 3.0)]);
        assert!((accuracy.top1 - 0.25).abs() < 1e-12 && accuracy.rank_correlation == Some(0.0));
    }
}
