//! The coordinates of a configuration, and which of them make two configurations alike.

use foretune_core::{Config, Features, Parameter, Space, stats};

use super::kernel::{Axis, Metric, Part, Shape};
use super::prior::Described;

/// The weights of a smooth part's axes add up to this. A point one deviation away on each is then 0.65 alike.
const REACH: f32 = 0.7;
/// Each knob that differs takes about this share off the likeness.
const KNOB_WEIGHT: f32 = 0.35;
/// The analytical features' share of the variance, where there are any. The knobs have the rest.
const FEATURE_SHARE: f32 = 0.5;
/// In deviations. A rare value must not be cut off from all others.
const FURTHEST: f32 = 4.0;

enum Reading {
    /// A number for each of a knob's values.
    Knob(usize, Vec<f32>),
    /// The log of the product of all knobs that are sizes, which is what fills a cache or a block.
    Volume(Vec<(usize, Vec<f32>)>),
    Feature(String),
}

impl Reading {
    fn of(&self, config: &Config, features: &Features) -> Option<f32> {
        let at = |knob: &usize, table: &[f32]| table[usize::from(config.positions()[*knob])];
        match self {
            Self::Knob(knob, table) => Some(at(knob, table)),
            Self::Volume(sizes) => Some(sizes.iter().map(|(knob, table)| at(knob, table)).sum()),
            Self::Feature(name) => features.get(name),
        }
    }
}

/// First each knob's position, and then readings that vary over the space, in standard deviations.
pub(super) struct Layout {
    knobs: usize,
    readings: Vec<(Reading, [f32; 2])>,
    /// Their variances add up to 1.
    pub parts: Vec<Part>,
}

/// A number for each value, and whether the parameter is a size. A size has only positive values, and gives their logs.
/// Where there is a zero or less, which often means "off", it gives the ranks.
fn magnitudes(parameter: &Parameter) -> (Vec<f32>, bool) {
    let numbers = || parameter.values.iter().filter_map(|value| value.number());
    if numbers().all(|number| number > 0.0) {
        (numbers().map(|number| number.log2() as f32).collect(), true)
    } else {
        ((0..parameter.values.len()).map(|rank| rank as f32).collect(), false)
    }
}

impl Layout {
    /// The samples show how much each reading varies.
    pub fn new(space: &Space, samples: &[Described]) -> Self {
        let knobs = space.parameters().len();
        let varying = || space.parameters().iter().enumerate().filter(|(knob, _)| space.choices(*knob).len() > 1);
        let (mut readings, mut sizes) = (Vec::new(), Vec::new());
        for (knob, parameter) in varying().filter(|(_, parameter)| parameter.is_ordered()) {
            let (table, is_size) = magnitudes(parameter);
            if is_size {
                readings.push(Reading::Knob(knob, table.iter().map(|log| f32::from(log.fract() == 0.0)).collect()));
                sizes.push((knob, table.clone()));
            }
            readings.push(Reading::Knob(knob, table));
        }
        readings.extend((sizes.len() > 1).then_some(Reading::Volume(sizes)));
        let names = samples.first().into_iter().flat_map(|own| own.features.iter());
        readings.extend(names.map(|(name, _)| Reading::Feature(name.to_owned())));
        let standardised = |reading: Reading| {
            let values: Vec<f64> =
                samples.iter().filter_map(|own| reading.of(&own.config, &own.features)).map(f64::from).collect();
            let [mean, deviation] = [stats::mean(&values) as f32, stats::deviation(&values) as f32];
            (deviation > 1e-3).then_some((reading, [mean, deviation]))
        };
        let readings: Vec<_> = readings.into_iter().filter_map(standardised).collect();

        let differs = |knob| Axis { coordinate: knob, metric: Metric::Differs, weight: KNOB_WEIGHT };
        let square = |of_features: bool| {
            let own =
                readings.iter().enumerate().filter(move |(_, own)| matches!(own.0, Reading::Feature(_)) == of_features);
            own.map(|(place, _)| Axis { coordinate: knobs + place, metric: Metric::Square, weight: 1.0 })
        };
        // Two words are as far apart as two numbers that are drawn at random.
        let words =
            varying().filter(|(_, own)| !own.is_ordered()).map(|(knob, _)| Axis { weight: 3.0, ..differs(knob) });
        let smooth = |variance: f32, mut axes: Vec<Axis>| {
            let share = REACH / axes.len() as f32;
            axes.iter_mut().for_each(|axis| axis.weight *= share);
            Part { shape: Shape::Smooth, variance, axes }
        };
        let feature_share = if square(true).next().is_some() { FEATURE_SHARE } else { 0.0 };
        let half = (1.0 - feature_share) / 2.0;
        let mut parts = vec![
            smooth(half, square(false).chain(words).collect()),
            Part { shape: Shape::Decay, variance: half, axes: varying().map(|(knob, _)| differs(knob)).collect() },
            smooth(feature_share, square(true).collect()),
        ];
        parts.retain(|part| !part.axes.is_empty());
        Self { knobs, readings, parts }
    }

    pub fn width(&self) -> usize {
        self.knobs + self.readings.len()
    }

    pub fn place(&self, config: &Config, features: &Features) -> Vec<f32> {
        let read = |(reading, [mean, deviation]): &(Reading, [f32; 2])| {
            reading.of(config, features).map_or(0.0, |value| ((value - mean) / deviation).clamp(-FURTHEST, FURTHEST))
        };
        config.positions().iter().map(|position| f32::from(*position)).chain(self.readings.iter().map(read)).collect()
    }
}
