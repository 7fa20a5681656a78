//! What a score is worth to the search. The speed is taken to be normally distributed.

use std::f64::consts::{SQRT_2, TAU};

use foretune_core::Score;

/// No prediction of failure is certain, and the search needs a slope even where all is expected to fail.
const SUREST_FAILURE: f64 = 0.99;

fn success(score: &Score) -> f64 {
    1.0 - score.failure.min(SUREST_FAILURE)
}

/// The log time if the speed turns out `optimism` standard deviations better than expected, with failures as no speed.
pub fn energy(score: &Score, optimism: f64) -> f64 {
    score.mean - ((1.0 + optimism * score.spread) * success(score)).ln()
}

/// The standard deviation of the speed, and by how many of them its mean leads. `best` is a log time, and the unit.
fn standing(score: &Score, best: f64) -> [f64; 2] {
    let speed = (best - score.mean).exp();
    let deviation = (speed * score.spread).max(1e-9);
    [deviation, (speed - 1.0) / deviation]
}

fn density(z: f64) -> f64 {
    (-z * z / 2.0).exp() / TAU.sqrt()
}

fn chance_below(z: f64) -> f64 {
    libm::erfc(-z / SQRT_2) / 2.0
}

/// The share by which measuring it is expected to raise the best speed.
pub(crate) fn expected_gain(score: &Score, best: f64) -> f64 {
    let [deviation, lead] = standing(score, best);
    success(score) * deviation * (density(lead) + lead * chance_below(lead))
}

/// The optimism at which [`energy`] trades doubt against speed as [`expected_gain`] does at this score.
pub(crate) fn matching_optimism(score: &Score, best: f64) -> f64 {
    let lead = standing(score, best)[1].clamp(-3.0, 0.5);
    density(lead) / chance_below(lead)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn worked_examples() {
        // A half-normal has a mean of 0.7979 deviations, and half of the draws fall in it.
        let level = Score { mean: 2.0, spread: 0.1, failure: 0.5 };
        assert!((expected_gain(&level, 2.0) - 0.5 * 0.1 * 0.7979 / 2.0).abs() < 1e-6);
        assert!((matching_optimism(&level, 2.0) - 0.7979).abs() < 1e-4);
        let certain = Score { mean: 0.0, spread: 0.0, failure: 0.0 };
        assert!((expected_gain(&certain, 1.25f64.ln()) - 0.25).abs() < 1e-9 && expected_gain(&certain, -0.1) == 0.0);
        assert!((energy(&level, 10.0) - 2.0).abs() < 1e-12);
    }
}
