//! Acquisition functions, which say how much a configuration is worth measuring.
//!
//! They take the speed to be normally distributed, and weight it by the probability that the configuration works.

use std::f64::consts::{SQRT_2, TAU};

use foretune_core::Score;

/// The probability of failure is capped, so that the energy keeps a slope where everything is expected to fail.
const MAX_FAILURE_PROBABILITY: f64 = 0.99;
/// This floor keeps the z-score finite where the model is certain.
const MIN_SPEED_DEVIATION: f64 = 1e-9;
/// [`equivalent_kappa`] clamps the z-score to these bounds, which keeps its result between about 0.5 and 3.3.
const MIN_MATCHED_Z_SCORE: f64 = -3.0;
const MAX_MATCHED_Z_SCORE: f64 = 0.5;

fn success_probability(score: &Score) -> f64 {
    1.0 - score.failure_probability.min(MAX_FAILURE_PROBABILITY)
}

/// Returns the energy that annealing minimises: the cost at the upper confidence bound of the speed, which lies `kappa`
/// standard deviations above its mean. A failure counts as a speed of zero.
pub fn energy(score: &Score, kappa: f64) -> f64 {
    score.mean - ((1.0 + kappa * score.standard_deviation) * success_probability(score)).ln()
}

/// The distribution of a configuration's speed, in units of the best speed so far.
struct RelativeSpeed {
    standard_deviation: f64,
    /// The number of standard deviations by which the mean exceeds the best speed.
    z_score: f64,
}

impl RelativeSpeed {
    fn new(score: &Score, best_cost: f64) -> Self {
        let mean = (best_cost - score.mean).exp();
        let standard_deviation = (mean * score.standard_deviation).max(MIN_SPEED_DEVIATION);
        Self { standard_deviation, z_score: (mean - 1.0) / standard_deviation }
    }
}

fn normal_pdf(z_score: f64) -> f64 {
    (-z_score * z_score / 2.0).exp() / TAU.sqrt()
}

fn normal_cdf(z_score: f64) -> f64 {
    libm::erfc(-z_score / SQRT_2) / 2.0
}

/// Returns the share by which measuring the configuration is expected to raise the best speed.
pub(crate) fn expected_improvement(score: &Score, best_cost: f64) -> f64 {
    let RelativeSpeed { standard_deviation, z_score } = RelativeSpeed::new(score, best_cost);
    success_probability(score) * standard_deviation * (normal_pdf(z_score) + z_score * normal_cdf(z_score))
}

/// Returns the expected improvement, or the negated expected cost while there is no cost to improve on.
pub(crate) fn acquisition(score: &Score, best_cost: Option<f64>) -> f64 {
    match best_cost {
        Some(best_cost) => expected_improvement(score, best_cost),
        None => -energy(score, 0.0),
    }
}

/// Returns the `kappa` at which [`energy`] trades uncertainty against speed as [`expected_improvement`] does at this
/// score.
pub(crate) fn equivalent_kappa(score: &Score, best_cost: f64) -> f64 {
    let z_score = RelativeSpeed::new(score, best_cost).z_score.clamp(MIN_MATCHED_Z_SCORE, MAX_MATCHED_Z_SCORE);
    normal_pdf(z_score) / normal_cdf(z_score)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_acquisition_functions_match_worked_examples() {
        // A half-normal distribution has a mean of 0.7979 standard deviations, and half of the draws fall in it.
        let tied = Score { mean: 2.0, standard_deviation: 0.1, failure_probability: 0.5 };
        assert!((expected_improvement(&tied, 2.0) - 0.5 * 0.1 * 0.7979 / 2.0).abs() < 1e-6);
        assert!((equivalent_kappa(&tied, 2.0) - 0.7979).abs() < 1e-4);
        assert!((energy(&tied, 10.0) - 2.0).abs() < 1e-12);

        let certain = Score { mean: 0.0, standard_deviation: 0.0, failure_probability: 0.0 };
        assert!((expected_improvement(&certain, 1.25f64.ln()) - 0.25).abs() < 1e-9);
        assert_eq!(expected_improvement(&certain, -0.1), 0.0);
    }
}
