//! What one name held over the training data, in memory that does not grow with the number of trials.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foretune_core::Value;
use rustc_hash::FxBuildHasher;

use super::transform::{Cell, Transform, transforms};

#[derive(Clone, Copy)]
pub(super) struct Moments {
    count: f64,
    sum: f64,
    squares: f64,
    pub range: [f32; 2],
}

impl Default for Moments {
    fn default() -> Self {
        Self { count: 0.0, sum: 0.0, squares: 0.0, range: [f32::INFINITY, f32::NEG_INFINITY] }
    }
}

impl Moments {
    fn add(&mut self, value: f32, times: usize) {
        let (wide, times) = (f64::from(value), times as f64);
        self.count += times;
        self.sum += times * wide;
        self.squares += times * wide * wide;
        self.range = [self.range[0].min(value), self.range[1].max(value)];
    }

    pub fn mean(&self) -> f32 {
        (self.sum / self.count) as f32
    }

    /// Absent where the values hardly differ.
    pub fn deviation(&self) -> Option<f32> {
        let deviation = (self.squares / self.count - (self.sum / self.count).powi(2)).sqrt() as f32;
        (self.range[0] < self.range[1] && deviation > 1e-4).then_some(deviation)
    }
}

#[derive(Default)]
pub(super) struct Survey<'a> {
    pub rows: usize,
    /// Equal for names that the same rows have.
    pub presence: u64,
    numbers: Moments,
    settings: BTreeMap<&'a Value, usize>,
}

impl<'a> Survey<'a> {
    pub fn add(&mut self, row: usize, cell: Cell<'a>) {
        self.rows += 1;
        self.presence = FxBuildHasher.hash_one((self.presence, row));
        match cell {
            Cell::Number(number) => self.numbers.add(number, 1),
            Cell::Setting(value) => *self.settings.entry(value).or_default() += 1,
        }
    }

    /// Each way of reading it, with what that gives.
    pub fn readings(&self) -> impl Iterator<Item = (Transform, Moments)> {
        let of_settings = transforms(self.settings.keys().copied()).into_iter().map(|transform| {
            let mut moments = Moments::default();
            for (value, times) in &self.settings {
                if let Some(reading) = transform.apply(Cell::Setting(value)) {
                    moments.add(reading, *times);
                }
            }
            (transform, moments)
        });
        (self.numbers.count > 0.0).then_some((Transform::Number, self.numbers)).into_iter().chain(of_settings)
    }
}
