//! From named parameters and features to a row of numbers.
//!
//! The columns are those that varied in the training data. A name that the encoder never saw is ignored, and one that
//! is absent leaves its columns at zero, so neither a new knob nor a missing view makes a model unusable.

mod survey;
mod transform;
mod views;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use foretune_core::{Features, Trial};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use self::survey::Survey;
use self::transform::{Cell, Transform};
use self::views::Named;
pub(crate) use self::views::{Context, Example, View};
use crate::Subject;

/// Standardised values are cut off here, so that an input far outside the training data cannot run away.
const FURTHEST: f32 = 4.0;
/// In deviations. A value so far beyond the training data's lies outside them.
const LEEWAY: f32 = 0.25;

/// The analytical estimates of the log ratio and of the control's log time. The network learns what they miss.
pub(crate) fn estimates(features: &Features) -> [f32; 2] {
    [Features::ESTIMATE, Features::CONTROL_ESTIMATE].map(|name| features.get(name).unwrap_or(0.0))
}

/// A standardised value in 16 bits, which halves the memory that rows take.
pub(crate) fn pack(value: f32) -> i16 {
    (value * (f32::from(i16::MAX) / FURTHEST)).round() as i16
}

pub(crate) fn unpack(packed: i16) -> f32 {
    f32::from(packed) * (FURTHEST / f32::from(i16::MAX))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Column {
    /// Masks that were equal all over the training data share one.
    position: usize,
    transform: Transform,
    mean: f32,
    scale: f32,
    /// The least and the most that a fixed feature had in the training data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    range: Option<[f32; 2]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Encoder {
    views: BTreeMap<View, IndexMap<String, Vec<Column>, FxBuildHasher>>,
    width: usize,
}

impl Default for Encoder {
    /// The first column is always zero, so that a network has an input even when nothing varies.
    fn default() -> Self {
        Self { views: BTreeMap::new(), width: 1 }
    }
}

impl Encoder {
    /// Adds columns for new names and new words. The others keep their places and scales.
    pub fn extend(&mut self, tasks: &[(Context<'_>, Vec<&Trial>)]) {
        let (mut surveys, mut rows) = (FxHashMap::<_, Survey<'_>>::default(), 0);
        for (context, trials) in tasks {
            for trial in trials {
                for (view, name, cell) in context.cells().chain(Example::of(trial).cells()) {
                    surveys.entry((view, name)).or_default().add(rows, cell);
                }
                rows += 1;
            }
        }
        let (mut masks, mut width) = (HashMap::new(), self.width);
        let mut place = || {
            width += 1;
            width - 1
        };
        for ((view, name), survey) in BTreeMap::from_iter(surveys) {
            let columns = self.views.entry(view).or_default().entry(name.to_owned()).or_default();
            let (is_new, is_fixed) = (columns.is_empty(), view.is_fixed(name));
            if is_new && survey.rows < rows {
                let position = *masks.entry((view, is_fixed, survey.rows, survey.presence)).or_insert_with(&mut place);
                columns.push(Column { position, transform: Transform::Present, mean: 0.0, scale: 1.0, range: None });
            }
            for (transform, moments) in survey.readings() {
                if let Some(known) = columns.iter_mut().find(|known| known.transform == transform) {
                    known.range =
                        known.range.map(|[least, most]| [least.min(moments.range[0]), most.max(moments.range[1])]);
                    continue;
                }
                // A fixed feature that never varied may differ in the data that the model is fine-tuned on.
                let scale = moments.deviation().or(is_fixed.then_some(1.0));
                if let Some(scale) = scale.filter(|_| is_new || matches!(transform, Transform::Equals(_))) {
                    let (mean, scale) = if transform.is_flag() { (0.0, 1.0) } else { (moments.mean(), scale) };
                    columns.push(Column {
                        position: place(),
                        transform,
                        mean,
                        scale,
                        range: is_fixed.then_some(moments.range),
                    });
                }
            }
        }
        self.width = width;
    }

    /// Whether a column has a use for one of the subject's features, or for a value of one of its parameters. For the
    /// kernel that it was made on, it is enough to have met a parameter, which may never have varied.
    pub fn bears_on(&self, Subject { space, featurizer, .. }: Subject<'_>, is_same_kernel: bool) -> bool {
        let reads = |column: &Column, value| match (&column.transform, column.transform.apply(Cell::Setting(value))) {
            (Transform::Present, _) | (Transform::Equals(_), Some(0.0)) => false,
            (_, reading) => reading.is_some(),
        };
        let features = space.starting_point().map(|config| featurizer.features(&config)).unwrap_or_default();
        let mut met =
            space.parameters().iter().filter_map(|own| Some((&own.values, self.columns(View::Config, &own.name)?)));
        met.any(|(values, own)| {
            is_same_kernel || own.iter().any(|column| values.iter().any(|value| reads(column, value)))
        }) || features.iter().any(|(name, _)| self.columns(View::Analytical, name).is_some_and(|own| !own.is_empty()))
    }

    pub fn knows_any(&self, example: Example<'_>) -> bool {
        example.cells().any(|(view, name, _)| self.columns(view, name).is_some())
    }

    /// The fixed features that lie outside the training data's range.
    pub fn beyond<'a>(&self, context: &'a Context<'_>, example: Example<'a>) -> Vec<(View, &'a str)> {
        let is_beyond = |(view, name, cell): &Named<'_>| {
            self.columns(*view, name).into_iter().flatten().any(|column| {
                let (leeway, known) = (LEEWAY * column.scale, column.transform.apply(*cell).zip(column.range));
                known.is_some_and(|(value, [least, most])| value < least - leeway || value > most + leeway)
            })
        };
        context.cells().chain(example.cells()).filter(is_beyond).map(|(view, name, _)| (view, name)).collect()
    }

    fn columns(&self, view: View, name: &str) -> Option<&Vec<Column>> {
        self.views.get(&view)?.get(name)
    }

    /// Format 1 read fractions with `Log2` as [`Transform::Magnitude`] does now, and gave them no ranks.
    pub fn upgrade_from_format_1(&mut self) {
        for columns in self.views.values_mut().flat_map(IndexMap::values_mut) {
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
            && self.views.values().flat_map(IndexMap::values).flatten().all(|column| column.position < self.width)
    }

    /// The positions of the columns of the wanted names, ascending.
    pub fn positions(&self, wanted: impl Fn(View, &str) -> bool) -> Vec<usize> {
        let named = self.views.iter().flat_map(|(view, names)| names.iter().map(move |(name, own)| (*view, name, own)));
        let columns = named.filter(|(view, name, _)| wanted(*view, name)).flat_map(|(.., columns)| columns);
        columns.map(|column| column.position).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// An encoder of only the wanted names, and for each of its columns the position here.
    pub fn narrowed(&self, wanted: impl Fn(View, &str) -> bool) -> (Self, Vec<usize>) {
        // A network needs an input, even if nothing is wanted.
        let mut positions = self.positions(&wanted);
        if positions.is_empty() {
            positions.push(0);
        }
        let mut views = self.views.clone();
        for (view, names) in &mut views {
            names.retain(|name, _| wanted(*view, name));
            for column in names.values_mut().flatten() {
                column.position = positions.partition_point(|own| *own < column.position);
            }
        }
        views.retain(|_, names| !names.is_empty());
        (Self { views, width: positions.len() }, positions)
    }

    /// A row with only the context's columns filled.
    pub fn row_of(&self, context: &Context<'_>) -> Vec<f32> {
        let mut row = vec![0.0; self.width];
        self.fill(context.cells(), &mut row);
        row
    }

    pub fn encode(&self, example: Example<'_>, row: &mut [f32]) {
        self.fill(example.cells(), row);
    }

    fn fill<'a>(&self, cells: impl Iterator<Item = Named<'a>>, row: &mut [f32]) {
        cells.for_each(|(view, name, cell)| {
            for column in self.columns(view, name).into_iter().flatten() {
                let standardised = column.transform.apply(cell).map(|value| (value - column.mean) / column.scale);
                row[column.position] = standardised.unwrap_or(0.0).clamp(-FURTHEST, FURTHEST);
            }
        });
    }
}
