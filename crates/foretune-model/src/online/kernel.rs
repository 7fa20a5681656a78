//! The covariance of two points: a sum of parts, each over some of their coordinates.

/// How one coordinate of two points compares.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Metric {
    Square,
    /// 0 if they are equal, and otherwise 1.
    Differs,
    Product,
}

impl Metric {
    /// Calls `take` with each of the `others`' comparison with `own`, and its entry of `beside`.
    #[inline(always)]
    fn each<T>(self, own: f32, others: &[f32], beside: impl Iterator<Item = T>, mut take: impl FnMut(f32, T)) {
        let pairs = others.iter().zip(beside);
        match self {
            Self::Square => pairs.for_each(|(other, item)| take((other - own) * (other - own), item)),
            Self::Differs => pairs.for_each(|(other, item)| take(f32::from(*other != own), item)),
            Self::Product => pairs.for_each(|(other, item)| take(other * own, item)),
        }
    }
}

/// What a part makes of the weighted sum of its comparisons.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    /// Matérn 3/2, of a squared distance.
    Smooth,
    Decay,
    Linear,
}

impl Shape {
    /// The value, and its slope.
    #[inline(always)]
    fn at(self, sum: f32) -> [f32; 2] {
        match self {
            Self::Smooth => {
                let reach = (3.0 * sum).sqrt();
                let fall = (-reach).exp();
                [(1.0 + reach) * fall, -1.5 * fall]
            }
            Self::Decay => [(-sum).exp(), -(-sum).exp()],
            Self::Linear => [sum, 1.0],
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub coordinate: usize,
    pub metric: Metric,
    pub weight: f32,
}

#[derive(Clone)]
pub(super) struct Part {
    pub shape: Shape,
    pub variance: f32,
    pub axes: Vec<Axis>,
}

/// Points, with each coordinate's values together, so that loops over the points are vectorised.
pub(super) struct Columns {
    count: usize,
    values: Vec<Vec<f32>>,
}

impl Columns {
    pub fn of(points: &[&[f32]], width: usize) -> Self {
        let column = |coordinate| points.iter().map(|point| point[coordinate]).collect();
        Self { count: points.len(), values: (0..width).map(column).collect() }
    }

    pub fn len(&self) -> usize {
        self.count
    }
}

impl Part {
    /// Of a point with the first few `others`: as many as `sums` holds.
    fn sums(&self, point: &[f32], others: &Columns, sums: &mut [f32]) {
        sums.fill(0.0);
        for &Axis { coordinate, metric, weight } in &self.axes {
            metric
                .each(point[coordinate], &others.values[coordinate], sums.iter_mut(), |own, sum| *sum += weight * own);
        }
    }
}

#[derive(Clone)]
pub(super) struct Kernel {
    /// The variance of what all points share, and of each one's own noise.
    pub offset: f32,
    pub noise: f32,
    pub parts: Vec<Part>,
}

impl Kernel {
    /// The numbers that are fitted to the data: the noise, and then each part's variance and weights.
    pub fn settings(&mut self) -> impl Iterator<Item = &mut f32> {
        let parts = self.parts.iter_mut().flat_map(|Part { variance, axes, .. }| {
            [variance].into_iter().chain(axes.iter_mut().map(|axis| &mut axis.weight))
        });
        [&mut self.noise].into_iter().chain(parts)
    }

    /// Without the noise.
    pub fn variance(&self, point: &[f32]) -> f32 {
        let own = |part: &Part| {
            let products = part.axes.iter().filter(|axis| axis.metric == Metric::Product);
            part.variance * part.shape.at(products.map(|axis| axis.weight * point[axis.coordinate].powi(2)).sum())[0]
        };
        self.offset + self.parts.iter().map(own).sum::<f32>()
    }

    /// The covariances of each point with the others, one point after the other.
    pub fn across(&self, points: &[&[f32]], others: &Columns) -> Vec<f32> {
        let (mut all, mut sums) = (vec![self.offset; points.len() * others.len()], vec![0.0; others.len()]);
        for (point, row) in points.iter().zip(all.chunks_mut(others.len().max(1))) {
            for part in &self.parts {
                part.sums(point, others, &mut sums);
                row.iter_mut().zip(&sums).for_each(|(cell, sum)| *cell += part.variance * part.shape.at(*sum)[0]);
            }
        }
        all
    }

    /// The slope of `½ Σ pull(a, b) · covariance(a, b)` along the log of each of the [`Self::settings`].
    pub fn gradient(&self, points: &[&[f32]], columns: &Columns, pull: impl Fn(usize, usize) -> f32) -> Vec<f32> {
        let mut gradient = vec![self.noise * (0..points.len()).map(|own| pull(own, own)).sum::<f32>() / 2.0];
        let mut buffer = vec![0.0; points.len()];
        for part in &self.parts {
            let mut own = vec![0.0; 1 + part.axes.len()];
            for (row, point) in points.iter().enumerate() {
                // The matrix is symmetric, so half of it will do.
                let slopes = &mut buffer[..=row];
                part.sums(point, columns, slopes);
                for (col, cell) in slopes.iter_mut().enumerate() {
                    let share = part.variance * pull(col, row) * if col == row { 0.5 } else { 1.0 };
                    let [value, slope] = part.shape.at(*cell);
                    own[0] += share * value;
                    *cell = share * slope;
                }
                for (&Axis { coordinate, metric, weight }, total) in part.axes.iter().zip(&mut own[1..]) {
                    let mut sum = 0.0;
                    metric.each(point[coordinate], &columns.values[coordinate], slopes.iter(), |a, b| sum += a * b);
                    *total += weight * sum;
                }
            }
            gradient.extend(own);
        }
        gradient
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gradient_matches_finite_differences() {
        let axis = |coordinate, metric| Axis { coordinate, metric, weight: 0.4 };
        let part = |shape, axes: &[Axis]| Part { shape, variance: 0.7, axes: axes.into() };
        let parts = vec![
            part(Shape::Smooth, &[axis(0, Metric::Square), axis(1, Metric::Differs)]),
            part(Shape::Decay, &[axis(1, Metric::Differs)]),
            part(Shape::Linear, &[axis(0, Metric::Product)]),
        ];
        let kernel = Kernel { offset: 0.3, noise: 0.2, parts };
        let points: [&[f32]; 3] = [&[0.5, 1.0], &[-1.0, 1.0], &[1.5, 2.0]];
        let (columns, pull) = (Columns::of(&points, 2), |a: usize, b: usize| (a + b) as f32 - 1.5);
        let total = |setting: usize, factor: f32| {
            let mut kernel = kernel.clone();
            *kernel.settings().nth(setting).unwrap() *= factor;
            let cells = kernel.across(&points, &columns).into_iter().enumerate();
            cells.map(|(at, own)| pull(at / 3, at % 3) * (own + kernel.noise * f32::from(at % 4 == 0))).sum::<f32>()
                / 2.0
        };
        for (setting, slope) in kernel.gradient(&points, &columns, pull).into_iter().enumerate() {
            let measured = (total(setting, 1.01) - total(setting, 1.0 / 1.01)) / (2.0 * 1.01f32.ln());
            assert!((measured - slope).abs() < 1e-3, "setting {setting}: {measured} against {slope}");
        }
        assert_eq!(kernel.variance(points[2]), kernel.across(&points, &columns)[8]);
    }
}
