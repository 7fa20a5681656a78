//! From named parameters and features to a row of numbers.
//!
//! The columns are those that varied in the training data. A name that the encoder never saw is ignored, and one that
//! is absent leaves its columns at zero, so neither a new knob nor a missing view makes a model unusable.

use std::collections::{BTreeMap, BTreeSet};

use foretune_core::{Features, Records, Settings, Trial, Value, stats};
use serde::{Deserialize, Serialize};

use crate::Subject;

/// Standardised values are cut off here, so that an input far outside the training data cannot run away.
const FURTHEST: f32 = 4.0;

/// The analytical estimates of the log ratio and of the control's log time. The network learns what they miss.
pub(crate) fn estimates(features: &Features) -> [f32; 2] {
    [Features::ESTIMATE, Features::CONTROL_ESTIMATE].map(|name| features.get(name).unwrap_or(0.0))
}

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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Transform {
    /// The mask: 1 where the name is present.
    Present,
    Equals(Value),
    PowerOfTwo,
    Number,
    Log2,
    /// For numbers of any sign that need not be whole: like a log, away from zero.
    Magnitude,
    /// How many of these values are smaller.
    Rank(Vec<i64>),
}

/// Files write one setting as `true`, as `1` or as `1.0`.
fn whole(value: &Value) -> Option<i64> {
    match value {
        Value::Bool(flag) => Some(i64::from(*flag)),
        Value::Int(whole) => Some(*whole),
        _ => value.number().filter(|real| real.fract() == 0.0).map(|real| real as i64),
    }
}

impl Transform {
    fn apply(&self, cell: Cell<'_>) -> Option<f32> {
        let value = match (self, cell) {
            (Self::Present, _) => return Some(1.0),
            (Self::Number, Cell::Number(number)) => return Some(number),
            (_, Cell::Number(_)) => return None,
            (_, Cell::Setting(value)) => value,
        };
        Some(match (self, whole(value)) {
            (Self::Equals(wanted), own) => f32::from(wanted == value || (own.is_some() && own == whole(wanted))),
            (Self::Magnitude, own) => (value.number().or(own.map(|n| n as f64))? / 1e-3).asinh() as f32,
            (Self::PowerOfTwo, Some(n)) => f32::from(n.count_ones() == 1),
            (Self::Log2, Some(n)) if n > 0 => (n as f32).log2(),
            (Self::Log2, Some(n)) => -1.0 - (1.0 - n as f32).log2(),
            (Self::Log2, None) => value.number().filter(|real| *real > 0.0)?.log2() as f32,
            (Self::Rank(known), Some(n)) => known.partition_point(|known| *known < n) as f32,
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Encoder {
    views: BTreeMap<View, BTreeMap<String, Vec<Column>>>,
    width: usize,
}

impl Default for Encoder {
    /// The first column is always zero, so that a network has an input even when nothing varies.
    fn default() -> Self {
        Self { views: BTreeMap::new(), width: 1 }
    }
}

impl Encoder {
    /// Adds columns for what varies among the examples, and has none yet. The others keep their places and scales.
    pub fn extend(&mut self, examples: &[Example<'_>]) {
        let mut by_name: BTreeMap<(View, &str), Vec<Cell<'_>>> = BTreeMap::new();
        for (view, name, cell) in examples.iter().flat_map(|example| example.cells()) {
            by_name.entry((view, name)).or_default().push(cell);
        }
        for ((view, name), cells) in by_name {
            let columns = self.views.entry(view).or_default().entry(name.to_owned()).or_default();
            for transform in transforms(&cells) {
                let values: Vec<f64> = cells.iter().filter_map(|cell| transform.apply(*cell)).map(f64::from).collect();
                let (mean, scale) = (stats::mean(&values) as f32, stats::deviation(&values) as f32);
                let varies = scale > 1e-4 || (matches!(transform, Transform::Present) && cells.len() < examples.len());
                if varies && columns.iter().all(|column| column.transform != transform) {
                    let (mean, scale) = if transform.is_flag() { (0.0, 1.0) } else { (mean, scale) };
                    columns.push(Column { position: self.width, transform, mean, scale });
                    self.width += 1;
                }
            }
        }
    }

    /// Whether a column has a use for one of the subject's features, or for a value of one of its parameters. For the
    /// kernel that it was made on, it is enough to have met a parameter, which may never have varied.
    pub fn bears_on(&self, Subject { space, featurizer, .. }: Subject<'_>, is_same_kernel: bool) -> bool {
        let columns = |view, name: &str| self.views.get(&view).and_then(|names| names.get(name));
        let reads = |column: &Column, value| match (&column.transform, column.transform.apply(Cell::Setting(value))) {
            (Transform::Present, _) | (Transform::Equals(_), Some(0.0)) => false,
            (_, reading) => reading.is_some(),
        };
        let features = space.starting_point().map(|config| featurizer.features(&config)).unwrap_or_default();
        let mut met =
            space.parameters().iter().filter_map(|own| Some((&own.values, columns(View::Config, &own.name)?)));
        met.any(|(values, own)| {
            is_same_kernel || own.iter().any(|column| values.iter().any(|value| reads(column, value)))
        }) || features.iter().any(|(name, _)| columns(View::Analytical, name).is_some_and(|own| !own.is_empty()))
    }

    pub fn knows_any(&self, example: Example<'_>) -> bool {
        let is_known = |view, name| self.views.get(&view).is_some_and(|names| names.contains_key(name));
        example.cells().any(|(view, name, _)| view != View::Pattern && is_known(view, name))
    }

    /// Format 1 read fractions with `Log2` as [`Transform::Magnitude`] does now, and gave them no ranks.
    pub fn upgrade_from_format_1(&mut self) {
        for columns in self.views.values_mut().flat_map(BTreeMap::values_mut) {
            if !columns.iter().any(|column| matches!(column.transform, Transform::Rank(_))) {
                let logs = columns.iter_mut().filter(|column| column.transform == Transform::Log2);
                logs.for_each(|column| column.transform = Transform::Magnitude);
            }
        }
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
    let (mut wholes, mut words, mut has_fractions) = (BTreeSet::new(), BTreeSet::new(), false);
    for cell in cells {
        match cell {
            Cell::Setting(word @ (Value::Word(_) | Value::Bool(_))) => drop(words.insert(*word)),
            Cell::Setting(number) => has_fractions |= whole(number).map(|own| wholes.insert(own)).is_none(),
            Cell::Number(_) => {}
        }
    }
    let numeric = match wholes.len() {
        _ if has_fractions => vec![Transform::Magnitude],
        0 => Vec::new(),
        _ => vec![Transform::Log2, Transform::PowerOfTwo, Transform::Rank(wholes.into_iter().collect())],
    };
    let words = words.into_iter().cloned().map(Transform::Equals);
    [Transform::Present, Transform::Number].into_iter().chain(numeric).chain(words).collect()
}
