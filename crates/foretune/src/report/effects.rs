//! Which parameters matter: a fit in which each value of each parameter adds its own effect to the log time.
//!
//! Every figure comes from trials that were held out of the fit, so a parameter earns little by fitting noise.

use foretune_core::{SeededRng, stats};
use rand::SeedableRng;
use rand::seq::SliceRandom;

const FOLDS: usize = 5;
const SWEEPS: usize = 8;
/// Each effect is drawn towards zero as if by so many more trials that showed none.
const SHRINKAGE: f64 = 1.0;

pub(super) struct Knob<'a> {
    /// For each trial, which of the `count` values it has, if the parameter applies to it.
    pub levels: &'a [Option<usize>],
    pub count: usize,
}

pub(super) struct Fit {
    /// For each trial that has a time.
    pub predictions: Vec<Option<f64>>,
    /// A share of the variance.
    pub explained: f64,
    /// For each knob, the share of the variance that goes unexplained without its effects.
    pub importances: Vec<f64>,
}

/// There is none of fewer times than folds, or of times that are all equal.
pub(super) fn cross_fit(knobs: &[Knob<'_>], times: &[Option<f64>]) -> Option<Fit> {
    let mut timed = Vec::from_iter(times.iter().enumerate().filter_map(|(row, time)| Some((row, (*time)?))));
    let mean = stats::mean(&Vec::from_iter(timed.iter().map(|(_, time)| *time)));
    let total: f64 = timed.iter().map(|(_, time)| (time - mean).powi(2)).sum();
    if timed.len() < FOLDS || timed.iter().all(|(_, time)| *time == timed[0].1) {
        return None;
    }
    // A sweep's order would put whole values of a parameter into one fold.
    timed.shuffle(&mut SeededRng::seed_from_u64(0));
    let mut fit = Fit { predictions: vec![None; times.len()], explained: 1.0, importances: vec![0.0; knobs.len()] };
    for fold in 0..FOLDS {
        let others = timed.iter().enumerate().filter(|(place, _)| place % FOLDS != fold);
        let mut training = Vec::from_iter(others.map(|(_, own)| *own));
        training.sort_unstable_by_key(|(row, _)| *row);
        let (level, effects) = backfit(knobs, training);
        for &(row, time) in timed.iter().skip(fold).step_by(FOLDS) {
            let parts = knobs.iter().zip(&effects).map(|(knob, own)| knob.levels[row].map_or(0.0, |at| own[at]));
            let predicted = level + parts.clone().sum::<f64>();
            let error = time - predicted;
            fit.predictions[row] = Some(predicted);
            fit.explained -= error.powi(2) / total;
            for (importance, part) in fit.importances.iter_mut().zip(parts) {
                *importance += ((error + part).powi(2) - error.powi(2)) / total;
            }
        }
    }
    fit.importances.iter_mut().chain([&mut fit.explained]).for_each(|share| *share = share.clamp(0.0, 1.0));
    Some(fit)
}

/// Returns the mean time, and each knob's effects. Those average to zero over the trials that have the knob, so what a
/// format is worth goes to `format`, and not to the knobs that come with it.
fn backfit(knobs: &[Knob<'_>], mut residuals: Vec<(usize, f64)>) -> (f64, Vec<Vec<f64>>) {
    let level = residuals.iter().map(|(_, time)| time).sum::<f64>() / residuals.len() as f64;
    residuals.iter_mut().for_each(|(_, time)| *time -= level);
    let mut effects = Vec::from_iter(knobs.iter().map(|knob| vec![0.0; knob.count]));
    for _ in 0..SWEEPS {
        for (knob, old) in knobs.iter().zip(&mut effects).filter(|(knob, _)| knob.count > 1) {
            let (mut sums, mut counts) = (vec![0.0; knob.count], vec![0.0; knob.count]);
            for (at, residual) in residuals.iter().filter_map(|(row, own)| Some((knob.levels[*row]?, own))) {
                sums[at] += residual + old[at];
                counts[at] += 1.0;
            }
            let centre = sums.iter().sum::<f64>() / counts.iter().sum::<f64>().max(1.0);
            let new = sums.iter().zip(&counts).map(|(sum, count)| (sum - centre * count) / (count + SHRINKAGE));
            let new = Vec::from_iter(new);
            for (row, residual) in &mut residuals {
                *residual -= knob.levels[*row].map_or(0.0, |at| new[at] - old[at]);
            }
            *old = new;
        }
    }
    (level, effects)
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;

    fn fit(columns: &[Vec<Option<usize>>], time: impl FnMut(usize) -> f64) -> Fit {
        let knobs = Vec::from_iter(columns.iter().map(|levels| Knob { levels, count: 4 }));
        cross_fit(&knobs, &Vec::from_iter((0..columns[0].len()).map(time).map(Some))).unwrap()
    }

    #[test]
    fn each_knob_gets_its_share_of_the_variance() {
        let columns = [1, 4, 16].map(|step| Vec::from_iter((0..640).map(|row| Some(row / step % 4))));
        let found = fit(&columns, |row| (2 * (row % 4) + row / 4 % 4) as f64);
        for (found, expected) in found.importances.iter().zip([0.8, 0.2, 0.0]) {
            assert!((found - expected).abs() < 0.02, "{found} is not {expected}");
        }
        assert!(found.explained > 0.99);
    }

    #[test]
    fn a_knob_that_comes_with_a_format_gets_no_credit_for_it() {
        let format = Vec::from_iter((0..400).map(|row| Some(row % 2)));
        let own = Vec::from_iter((0..400).map(|row| (row % 2 == 1).then_some(row / 2 % 4)));
        let found = fit(&[own, format], |row| (row % 2) as f64).importances;
        assert!(found[0] < 0.01 && found[1] > 0.98, "{found:?}");
    }

    #[test]
    fn noise_is_not_explained() {
        let mut rng = SeededRng::seed_from_u64(1);
        let columns = [(); 20].map(|()| Vec::from_iter((0..60).map(|_| Some(rng.random_range(0..4)))));
        assert_eq!(fit(&columns, |_| rng.random()).explained, 0.0);
    }
}
