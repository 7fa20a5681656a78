//! The sizes to dispatch over: ranges, and the conditions that tie them together.
//!
//! A tie such as `M * N == 4194304` leaves almost no point of the ranges. So random points are moved onto it, and samples
//! are picked from a pool of those that then meet every condition.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use foretune_core::{Constant, Expression, Parameter, SeededRng, Value};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::Error;

/// A value for each range, in their order.
pub(super) type Point = Vec<u64>;

const POOL: usize = 4096;
const MOST_DRAWS: usize = 20_000;
/// No size that a kernel takes is larger.
const LARGEST: u64 = i64::MAX as u64;

pub(super) struct Domain {
    ranges: Vec<(String, RangeInclusive<u64>)>,
    /// What has not been taken yet.
    pool: Vec<Point>,
    /// Every other point that is taken has powers of two as its sizes, if there is one.
    pub favours_round: bool,
}

fn position(size: u64) -> f64 {
    (size as f64).ln_1p()
}

fn distance(first: &[f64], second: &[u64]) -> f64 {
    first.iter().zip(second).map(|(a, b)| (a - position(*b)).powi(2)).sum()
}

fn positions(point: &[u64]) -> Vec<f64> {
    point.iter().copied().map(position).collect()
}

impl Domain {
    /// Takes the conditions that name only sizes, and leaves those on parameters. With no range it has one point.
    pub fn new(
        ranges: &[(String, RangeInclusive<u64>)],
        fixed: &BTreeMap<String, u64>,
        conditions: &mut Vec<String>,
        seed: u64,
    ) -> Result<Self, Error> {
        if let Some((name, range)) = ranges.iter().find(|(_, range)| range.is_empty()) {
            return Err(Error::EmptyRange { name: name.clone(), low: *range.start(), high: *range.end() });
        }
        let names = Vec::from_iter(ranges.iter().map(|(name, _)| Parameter::new(name, "", [0usize])));
        let constants = fixed.iter().map(|(name, size)| (name.clone(), Constant::One(value(*size)))).collect();
        let parse =
            |text: &String| Expression::parse(text, &names, &constants).ok().filter(|own| !own.parameters().is_empty());
        let texts = Vec::from_iter(conditions.extract_if(.., |text| parse(text).is_some()));
        let ties = Vec::from_iter(texts.iter().filter_map(parse));
        let differences = Vec::from_iter(ties.iter().flat_map(Expression::differences));

        let mut own = Self { ranges: ranges.to_vec(), pool: Vec::new(), favours_round: false };
        let mut rng = SeededRng::seed_from_u64(seed);
        let mut found = BTreeSet::new();
        for _ in 0..MOST_DRAWS {
            let mut point = own.draw(&mut rng);
            for _ in 0..=2 * differences.len().min(4) {
                let values = Vec::from_iter(point.iter().copied().map(value));
                if ties.iter().all(|tie| tie.holds(&|at| &values[at])) {
                    found.insert(point);
                    break;
                }
                let Some(difference) = differences.choose(&mut rng) else { break };
                own.move_to_zero(&mut point, rng.random_range(0..ranges.len()), difference, &mut rng);
            }
            if found.len() == POOL {
                break;
            }
        }
        own.pool = found.into_iter().collect();
        let texts = Vec::from_iter(texts.iter().map(|text| format!("`{text}`")));
        if own.pool.is_empty() { Err(Error::EmptyDomain(texts.join(" and "))) } else { Ok(own) }
    }

    /// Uniform in the logarithms, but often at an end, and often a multiple of a power of two.
    fn draw(&self, rng: &mut SeededRng) -> Point {
        let size = |(_, range): &(String, RangeInclusive<u64>)| {
            let [low, high] = [*range.start(), *range.end()];
            let size = rng.random_range(position(low)..=position(high)).exp_m1().round() as u64;
            let cleared = size.checked_ilog2().unwrap_or(0).saturating_sub(rng.random_range(0..5));
            let kinds = [low, high, size >> cleared << cleared, size >> cleared << cleared, size, size, size, size];
            kinds[rng.random_range(0..kinds.len())].clamp(low, high)
        };
        self.ranges.iter().map(size).collect()
    }

    /// Changes one size to where the difference changes sign, if it does within the range.
    fn move_to_zero(&self, point: &mut Point, axis: usize, difference: &Expression, rng: &mut SeededRng) {
        let mut values = Vec::from_iter(point.iter().copied().map(value));
        let mut at = |size: u64| {
            values[axis] = value(size);
            difference.value(&|own| &values[own]).ok().and_then(|own| own.number()).unwrap_or(f64::INFINITY)
        };
        let (mut low, mut high) = self.ranges[axis].1.clone().into_inner();
        let (first, last) = (at(low), at(high));
        if first * last > 0.0 {
            return;
        }
        while high - low > 1 {
            let middle = low.midpoint(high);
            if at(middle) * first > 0.0 {
                low = middle;
            } else {
                high = middle;
            }
        }
        let exact = [low, high].into_iter().find(|size| at(*size) == 0.0).filter(|_| rng.random_bool(0.9));
        point[axis] = exact.unwrap_or([low, high][rng.random_range(0..2)]);
    }

    pub fn sizes(&self, point: &Point) -> BTreeMap<String, u64> {
        self.ranges.iter().map(|(name, _)| name.clone()).zip(point.iter().copied()).collect()
    }

    pub fn label(&self, point: &Point) -> String {
        Vec::from_iter(self.ranges.iter().zip(point).map(|((name, _), size)| format!("{name}={size}"))).join(" ")
    }

    /// Takes the point that lies farthest from all of these, or with none, the largest.
    pub fn take_farthest(&mut self, taken: &[Point]) -> Option<Point> {
        let taken = Vec::from_iter(taken.iter().filter(|point| !self.passes_over(point)).map(|point| positions(point)));
        let remoteness = |point: &Point| match taken.iter().map(|own| distance(own, point)).reduce(f64::min) {
            Some(nearest) => nearest,
            None => positions(point).iter().sum(),
        };
        self.take_least(|_| true, |point| -remoteness(point))
    }

    /// Takes the point nearest to the middle of two, if it lies between them.
    pub fn take_between(&mut self, first: &Point, second: &Point) -> Option<Point> {
        let middle = Vec::from_iter(first.iter().zip(second).map(|(a, b)| position(*a).midpoint(position(*b))));
        let is_between = |point: &Point| distance(&middle, point) < 0.7 * distance(&middle, first);
        self.take_least(is_between, |point| distance(&middle, point))
    }

    fn passes_over(&self, point: &Point) -> bool {
        self.favours_round && self.pool.len().is_multiple_of(2) && point.iter().any(|size| size.count_ones() > 1)
    }

    fn take_least(&mut self, is_wanted: impl Fn(&Point) -> bool, cost: impl Fn(&Point) -> f64) -> Option<Point> {
        let rank = |point: &Point| (self.passes_over(point), cost(point));
        let ranks = self
            .pool
            .iter()
            .enumerate()
            .filter(|(_, point)| is_wanted(point))
            .map(|(place, point)| (place, rank(point)));
        let (place, _) = ranks.min_by(|(_, a), (_, b)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))?;
        Some(self.pool.swap_remove(place))
    }
}

fn value(size: u64) -> Value {
    Value::Int(size.min(LARGEST) as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn domain(ranges: &[(&str, RangeInclusive<u64>)], conditions: &[&str]) -> Result<(Domain, Vec<String>), Error> {
        let ranges = Vec::from_iter(ranges.iter().map(|(name, range)| ((*name).to_owned(), range.clone())));
        let mut conditions = Vec::from_iter(conditions.iter().map(|own| (*own).to_owned()));
        Ok((Domain::new(&ranges, &[("P".to_owned(), 3)].into(), &mut conditions, 0)?, conditions))
    }

    fn spread(domain: &mut Domain, count: usize) -> Vec<Point> {
        (0..count).fold(Vec::new(), |mut taken, _| {
            taken.extend(domain.take_farthest(&taken));
            taken
        })
    }

    #[test]
    fn an_equation_leaves_exactly_its_solutions() {
        let (own, left) =
            domain(&[("M", 2..=1 << 21), ("N", 2..=1 << 21)], &["M * N == 2 ** 22", "unroll < N"]).unwrap();
        assert_eq!(own.pool, Vec::from_iter((1..22).map(|power| vec![1 << power, 1 << (22 - power)])));
        assert_eq!(left, ["unroll < N"]);
    }

    #[test]
    fn chains_remainders_and_fixed_sizes_are_met() {
        let ranges = [("M", 1..=100_000), ("N", 1..=100_000), ("K", 1..=100_000)];
        let (own, _) = domain(&ranges, &["M == N == P * K", "K % 7 == 0"]).unwrap();
        assert!(own.pool.len() > 100, "{}", own.pool.len());
        assert!(own.pool.iter().all(|own| own[0] == own[1] && own[1] == 3 * own[2] && own[2] % 7 == 0));
    }

    #[test]
    fn samples_take_the_ends_and_leave_no_wide_gap() {
        let (mut own, _) = domain(&[("N", 10..=10_000_000)], &[]).unwrap();
        let mut sizes = spread(&mut own, 17).concat();
        sizes.sort_unstable();
        assert_eq!((sizes[0], sizes[16]), (10, 10_000_000));
        assert!(sizes.windows(2).all(|pair| pair[1] < 3 * pair[0]), "{sizes:?}");
        assert!((950..1050).contains(&own.take_between(&vec![100], &vec![10_000]).unwrap()[0]));
        assert_eq!(own.take_between(&vec![20], &vec![21]), None);
    }

    #[test]
    fn an_empty_range_and_a_condition_that_nothing_meets_are_refused() {
        let message = |result: Result<_, Error>| result.err().unwrap().to_string();
        assert_eq!(message(domain(&[("M", RangeInclusive::new(9, 2))], &[])), "the range M=9..2 is empty");
        assert!(message(domain(&[("M", 2..=9), ("N", 2..=9)], &["M * N == 13"])).ends_with("meet `M * N == 13`"));
    }
}
