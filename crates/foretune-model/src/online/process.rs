//! A Gaussian process on what the prior gets wrong.
//!
//! The error is a constant, plus a multiple of the prior itself, so that a prior which proves useless loses its weight,
//! plus a smooth part that similar configurations share.

use std::rc::Rc;

use foretune_core::{Config, stats};
use nalgebra::{DMatrix, DVector};

use crate::model::Prediction;

/// Variances, in log time.
const OFFSET_VARIANCE: f64 = 0.25;
const SLOPE_VARIANCE: f64 = 0.1;
const NOISE_VARIANCE: f64 = 0.03 * 0.03;
/// A trial that is far behind the best is fitted loosely: how slow exactly does not matter.
const SLOW_NOISE: f64 = 0.15;
/// The smooth part's size is chosen among these multiples of the expected doubt, with this weight against straying.
const AMPLITUDES: [f64; 4] = [1.0, 0.6, 1.6, 2.5];
const AMPLITUDE_PENALTY: f64 = 3.0;

pub(super) struct Point {
    pub config: Config,
    /// In standard deviations over the space.
    pub features: Vec<f32>,
    pub prior: Prediction,
}

pub(super) struct Similarity {
    /// For each parameter, whether nearby values are more alike than distant ones.
    pub ordered: Vec<bool>,
}

impl Similarity {
    /// 1 for the same point. Its parts: near features (Matérn 3/2), few changed knobs, and each knob on its own.
    pub fn between(&self, a: &Point, b: &Point) -> f64 {
        let squares: f32 = a.features.iter().zip(&b.features).map(|(a, b)| (a - b) * (a - b)).sum();
        let reach = (3.0 * squares / a.features.len().max(1) as f32).sqrt();
        let knobs = a.config.positions().iter().zip(b.config.positions()).zip(&self.ordered);
        // Neighbouring values differ by 0.6, the next by 0.84, and so on up to 1, as different words do.
        let differences = knobs.map(|((a, b), ordered)| match a.abs_diff(*b) {
            0 => 0.0,
            steps if *ordered => 1.0 - 0.4f32.powi(steps.into()),
            _ => 1.0,
        });
        let changed: f32 = differences.sum();
        let alone = 1.0 - changed / self.ordered.len() as f32;
        f64::from(0.4 * (1.0 + reach) * (-reach).exp() + 0.35 * (-0.35 * changed).exp() + 0.25 * alone)
    }
}

pub(super) struct Process {
    timed: Vec<(Rc<Point>, f64)>,
    /// The mean prior of the timed points.
    centre: f64,
    smooth_variance: f64,
    inverse: DMatrix<f64>,
    weights: DVector<f64>,
}

impl Process {
    /// `doubt` is the expected size of the smooth part.
    pub fn fit(similarity: &Similarity, timed: Vec<(Rc<Point>, f64)>, doubt: f64) -> Self {
        let count = timed.len();
        let priors: Vec<f64> = timed.iter().map(|(point, _)| point.prior.score.mean).collect();
        let centre = if count == 0 { 0.0 } else { stats::mean(&priors) };
        let best = timed.iter().map(|(_, cost)| *cost).fold(f64::INFINITY, f64::min);
        let errors = DVector::from_fn(count, |row, _| timed[row].1 - priors[row]);
        let smooth = DMatrix::from_fn(count, count, |a, b| similarity.between(&timed[a].0, &timed[b].0));
        let rest = DMatrix::from_fn(count, count, |a, b| {
            let noise = if a == b { NOISE_VARIANCE + (SLOW_NOISE * (timed[a].1 - best)).powi(2) } else { 0.0 };
            trend(priors[a] - centre, priors[b] - centre) + noise
        });
        let fits = AMPLITUDES.into_iter().filter_map(|amplitude| {
            let smooth_variance = (amplitude * doubt).powi(2);
            let factors = (&smooth * smooth_variance + &rest).cholesky()?;
            let weights = factors.solve(&errors);
            let surprise = errors.dot(&weights) + factors.ln_determinant() + AMPLITUDE_PENALTY * amplitude.ln().powi(2);
            Some((surprise, smooth_variance, factors, weights))
        });
        let (_, smooth_variance, factors, weights) = fits
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .expect("noise on the diagonal keeps the covariance positive definite");
        Self { timed, centre, smooth_variance, inverse: factors.inverse(), weights }
    }

    pub fn points(&self) -> impl Iterator<Item = &Rc<Point>> {
        self.timed.iter().map(|(point, _)| point)
    }

    /// The mean and the standard deviation of each point's log ratio.
    pub fn predict(&self, similarity: &Similarity, points: &[Rc<Point>]) -> Vec<[f64; 2]> {
        let covariance = |a: &Point, b: &Point| {
            let shared = trend(a.prior.score.mean - self.centre, b.prior.score.mean - self.centre);
            shared + self.smooth_variance * similarity.between(a, b)
        };
        let cross =
            DMatrix::from_fn(self.timed.len(), points.len(), |row, col| covariance(&self.timed[row].0, &points[col]));
        let solved = &self.inverse * &cross;
        let belief = |(col, point): (usize, &Rc<Point>)| {
            let prior = point.prior.score;
            // With nothing measured, the offset and slope are common to all points, and would only blur their order.
            let total = if self.timed.is_empty() { self.smooth_variance } else { covariance(point, point) };
            let left = (total - cross.column(col).dot(&solved.column(col))).max(0.0);
            // Where the ensemble disagrees, it adds doubt, which measurements remove along with the rest.
            let variance = left * (1.0 + prior.spread.powi(2) / self.smooth_variance);
            [prior.mean + cross.column(col).dot(&self.weights), variance.sqrt()]
        };
        points.iter().enumerate().map(belief).collect()
    }
}

fn trend(a: f64, b: f64) -> f64 {
    OFFSET_VARIANCE + SLOPE_VARIANCE * a * b
}
