//! A Gaussian process, whose kernel's settings follow the data.

use nalgebra::{DMatrix, DVector};

use super::kernel::{Columns, Kernel};

/// In natural logs: how far a setting is expected to lie from its first value, and the most that one step moves it.
const LEEWAY: f32 = 0.6;
const LONGEST_STEP: f32 = 0.4;

/// The logs of the factors by which the data have moved a kernel's settings. They carry over from fit to fit.
#[derive(Default)]
pub(super) struct Tuning(Vec<f32>);

impl Tuning {
    fn apply(&self, kernel: &Kernel) -> Kernel {
        let mut tuned = kernel.clone();
        tuned.settings().zip(&self.0).for_each(|(setting, log)| *setting *= log.exp());
        tuned
    }

    /// One step up the log posterior. The curvature is a guess that errs towards short steps.
    fn climb(&mut self, gradient: &[f32], points: usize) {
        self.0.resize(gradient.len(), 0.0);
        let stiffness = LEEWAY.powi(-2);
        for (log, slope) in self.0.iter_mut().zip(gradient) {
            let step = (slope - stiffness * *log) / (stiffness + 3.0 + 0.05 * points as f32);
            *log += step.clamp(-LONGEST_STEP, LONGEST_STEP);
        }
    }
}

pub(super) struct Observation<'a> {
    pub point: &'a [f32],
    pub value: f64,
    /// A variance, beside the kernel's own noise.
    pub noise: f64,
}

pub(super) struct Process {
    kernel: Kernel,
    width: usize,
    known: Columns,
    /// The inverse of the covariance's Cholesky factor.
    whitening: DMatrix<f32>,
    weights: DVector<f32>,
}

impl Process {
    /// First takes so many `steps` to tune the kernel. Each point has `width` coordinates.
    pub fn fit(kernel: &Kernel, width: usize, seen: &[Observation<'_>], tuning: &mut Tuning, steps: usize) -> Self {
        let points: Vec<&[f32]> = seen.iter().map(|own| own.point).collect();
        let mut process = Self::exact(tuning.apply(kernel), width, &points, seen);
        if seen.is_empty() {
            return process;
        }
        for _ in 0..steps {
            let Self { kernel: tuned, known, whitening, weights, .. } = &process;
            let inverse = whitening.transpose() * whitening;
            tuning.climb(&tuned.gradient(&points, known, |a, b| weights[a] * weights[b] - inverse[(a, b)]), seen.len());
            process = Self::exact(tuning.apply(kernel), width, &points, seen);
        }
        process
    }

    fn exact(kernel: Kernel, width: usize, points: &[&[f32]], seen: &[Observation<'_>]) -> Self {
        let (count, known) = (seen.len(), Columns::of(points, width));
        let mut covariance = DMatrix::from_vec(count, count, kernel.across(points, &known)).cast::<f64>();
        // The cells were rounded to f32, which can move an eigenvalue by so much.
        let rounding = covariance.trace() * f64::from(f32::EPSILON) * 8.0;
        for (row, own) in seen.iter().enumerate() {
            covariance[(row, row)] += f64::from(kernel.noise) + own.noise + rounding;
        }
        let factors = covariance.cholesky().expect("noise on the diagonal keeps the covariance positive definite");
        let weights = factors.solve(&DVector::from_iterator(count, seen.iter().map(|own| own.value))).cast();
        Self { kernel, width, known, whitening: lower_inverse(factors.l_dirty()).cast(), weights }
    }

    fn cross(&self, points: &[&[f32]]) -> DMatrix<f32> {
        DMatrix::from_vec(self.known.len(), points.len(), self.kernel.across(points, &self.known))
    }

    pub fn means(&self, points: &[&[f32]]) -> Vec<f64> {
        self.cross(points).tr_mul(&self.weights).iter().map(|mean| f64::from(*mean)).collect()
    }

    /// The mean and the variance at each point, once the first `pending` of them have been observed too.
    pub fn beliefs(&self, points: &[&[f32]], pending: usize) -> Vec<[f64; 2]> {
        let cross = self.cross(points);
        let explained = &self.whitening * &cross;
        let left = |(point, column): (&&[f32], nalgebra::DVectorView<'_, f32>)| {
            self.kernel.variance(point) - column.norm_squared()
        };
        let mut variances: Vec<f32> = points.iter().zip(explained.column_iter()).map(left).collect();
        if pending > 0 {
            let prior = self.kernel.across(points, &Columns::of(&points[..pending], self.width));
            let mut shared =
                DMatrix::from_vec(pending, points.len(), prior) - explained.columns(0, pending).tr_mul(&explained);
            for own in 0..pending {
                let lesson = shared.row(own) / (shared[(own, own)].max(0.0) + self.kernel.noise).sqrt();
                variances.iter_mut().zip(&lesson).for_each(|(variance, learned)| *variance -= learned * learned);
                shared -= lesson.columns(0, pending).tr_mul(&lesson);
            }
        }
        let means = cross.tr_mul(&self.weights);
        means.iter().zip(variances).map(|(mean, variance)| [*mean, variance.max(0.0)].map(f64::from)).collect()
    }
}

/// A column of the inverse is zero above the diagonal, which a general solver would spend two thirds of its time on.
fn lower_inverse(lower: &DMatrix<f64>) -> DMatrix<f64> {
    let count = lower.nrows();
    let mut inverse = DMatrix::identity(count, count);
    for (start, column) in inverse.as_mut_slice().chunks_mut(count.max(1)).enumerate() {
        for (row, factor) in lower.as_slice().chunks(count).enumerate().skip(start) {
            column[row] /= factor[row];
            let solved = column[row];
            column[row + 1..].iter_mut().zip(&factor[row + 1..]).for_each(|(cell, own)| *cell -= solved * own);
        }
    }
    inverse
}
