//! From named parameters and features to a row of numbers.
//!
//! The columns are those that varied in the training data. A name that the encoder never saw is ignored, and one that
//! is absent leaves its columns at zero, so neither a new knob nor a missing view makes a model unusable.

use std::collections::{BTreeMap, BTreeSet};

use foretune_core::{Features, Records, Settings, Trial, Value, stats};
use serde::{Deserialize, Serialize};

/// Standardised values are cut off here, so that an input far outside the training data cannot run away.
const FURTHEST: f32 = 4.0;

/// The views of one candidate.
#[derive(Clone, Copy)]
pub(crate) struct Example<'a> {
    pub settings: &'a Settings,
    pub features: &'a Features,
    pub pattern: Option<&'a Features>,
}

impl<'a> Example<'a> {
    pub fn of(trial: &'a Trial, records: &'a Records) -> Self {
        let pattern = records.inputs.get(&trial.task.input_id).map(|input| &input.summary);
        Self { settings: &trial.settings, features: &trial.features, pattern }
    }

    /// The analytical estimates of the log ratio and of the control's log time. The network learns what they miss.
    pub fn estimates(&self) -> [f32; 2] {
        [Features::ESTIMATE, Features::CONTROL_ESTIMATE].map(|name| self.features.get(name).unwrap_or(0.0))
    }

    fn cells(self) -> impl Iterator<Item = (View, &'a str, Cell<'a>)> {
        let numbers =
            |view, features: &'a Features| features.iter().map(move |(name, x)| (view, name, Cell::Number(x)));
        let settings = self.settings.iter().map(|(name, value)| (View::Config, name, Cell::Setting(value)));
        let pattern = self.pattern.into_iter().flat_map(move |pattern| numbers(View::Pattern, pattern));
        settings.chain(numbers(View::Analytical, self.features)).chain(pattern)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum View {
    Config,
    Analytical,
    Pattern,
}

#[derive(Clone, Copy)]
enum Cell<'a> {
    Setting(&'a Value),
    Number(f32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Transform {
    /// The mask: 1 where the name is present.
    Present,
    Equals(Value),
    PowerOfTwo,
    Number,
    Log2,
    /// How many of these values are smaller.
    Rank(Vec<i64>),
}

impl Transform {
    fn apply(&self, cell: Cell<'_>) -> Option<f32> {
        Some(match (self, cell) {
            (Self::Present, _) => 1.0,
            (Self::Equals(wanted), Cell::Setting(value)) => f32::from(wanted == value),
            (Self::Number, Cell::Number(number)) => number,
            (Self::PowerOfTwo, Cell::Setting(Value::Int(n))) => f32::from(n.count_ones() == 1),
            (Self::Log2, Cell::Setting(&Value::Int(n))) if n > 0 => (n as f32).log2(),
            (Self::Log2, Cell::Setting(&Value::Int(n))) => -1.0 - (1.0 - n as f32).log2(),
            (Self::Log2, Cell::Setting(Value::Real(real))) => (real.0 / 1e-3).asinh() as f32,
            (Self::Rank(known), Cell::Setting(Value::Int(n))) => known.partition_point(|known| known < n) as f32,
            _ => return None,
        })
    }

    fn is_flag(&self) -> bool {
        matches!(self, Self::Present | Self::Equals(_) | Self::PowerOfTwo)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Column {
    position: usize,
    transform: Transform,
    mean: f32,
    scale: f32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Encoder {
    views: BTreeMap<View, BTreeMap<String, Vec<Column>>>,
    width: usize,
}

impl Encoder {
    pub fn fit(examples: &[Example<'_>]) -> Self {
        let mut by_name: BTreeMap<(View, &str), Vec<Cell<'_>>> = BTreeMap::new();
        for (view, name, cell) in examples.iter().flat_map(|example| example.cells()) {
            by_name.entry((view, name)).or_default().push(cell);
        }
        // The first column is always zero, so that a network has an input even when nothing varies.
        let mut encoder = Self { width: 1, ..Self::default() };
        for ((view, name), cells) in by_name {
            for transform in transforms(&cells) {
                let values: Vec<f64> = cells.iter().filter_map(|cell| transform.apply(*cell)).map(f64::from).collect();
                let (mean, scale) = (stats::mean(&values) as f32, stats::deviation(&values) as f32);
                let varies = scale > 1e-4 || (matches!(transform, Transform::Present) && cells.len() < examples.len());
                if varies {
                    let (mean, scale) = if transform.is_flag() { (0.0, 1.0) } else { (mean, scale) };
                    let column = Column { position: encoder.width, transform, mean, scale };
                    encoder.views.entry(view).or_default().entry(name.to_owned()).or_default().push(column);
                    encoder.width += 1;
                }
            }
        }
        encoder
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn is_consistent(&self) -> bool {
        self.width > 0
            && self.views.values().flat_map(BTreeMap::values).flatten().all(|column| column.position < self.width)
    }

    /// The columns that describe the input's pattern.
    pub fn pattern_columns(&self) -> impl Iterator<Item = usize> + '_ {
        self.views.get(&View::Pattern).into_iter().flat_map(BTreeMap::values).flatten().map(|column| column.position)
    }

    /// The rows, one after the other.
    pub fn encode(&self, examples: &[Example<'_>]) -> Vec<f32> {
        let mut rows = vec![0.0; examples.len() * self.width];
        for (example, row) in examples.iter().zip(rows.chunks_mut(self.width)) {
            for (view, name, cell) in example.cells() {
                for column in self.views.get(&view).and_then(|names| names.get(name)).into_iter().flatten() {
                    let standardised = column.transform.apply(cell).map(|value| (value - column.mean) / column.scale);
                    row[column.position] = standardised.unwrap_or(0.0).clamp(-FURTHEST, FURTHEST);
                }
            }
        }
        rows
    }
}

/// Every way of reading these cells. Those that turn out constant are dropped afterwards.
fn transforms(cells: &[Cell<'_>]) -> Vec<Transform> {
    let (mut numbers, mut words) = (BTreeSet::new(), BTreeSet::new());
    for cell in cells {
        match cell {
            Cell::Setting(Value::Int(number)) => drop(numbers.insert(*number)),
            Cell::Setting(Value::Real(_)) => {}
            Cell::Setting(word) => drop(words.insert(*word)),
            Cell::Number(_) => {}
        }
    }
    let rank = Transform::Rank(numbers.into_iter().collect());
    let always = [Transform::Present, Transform::Number, Transform::Log2, Transform::PowerOfTwo, rank];
    always.into_iter().chain(words.into_iter().cloned().map(Transform::Equals)).collect()
}
