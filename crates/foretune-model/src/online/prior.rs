//! What is believed of a task's configurations before any is measured.

use foretune_core::{Config, DeviceInfo, Features, Featurizer, InputInfo, SeededRng, Settings, Space, Task};

use crate::Model;
use crate::encoding::{Context, Example};
use crate::predictor::{Prediction, Predictor};
use crate::source::Witnesses;

/// The climb to the best predicted times: its rounds, the leaders of each prediction, and the moves from each.
const ROUNDS: usize = 6;
const LEADERS: usize = 2;
const MOVES: usize = 16;

/// A task, as a model sees it.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub task: &'a Task,
    pub space: &'a Space,
    pub featurizer: &'a dyn Featurizer,
    pub input: Option<&'a InputInfo>,
    pub device: Option<&'a DeviceInfo>,
}

impl<'a> Subject<'a> {
    pub(crate) fn context(&self) -> Context<'a> {
        Context::new(self.task, self.input, self.device)
    }

    /// The settings and the features of the space's starting point.
    pub(crate) fn typical(&self) -> (Settings, Features) {
        self.space
            .starting_point()
            .map(|own| (self.space.settings(&own), self.featurizer.features(&own)))
            .unwrap_or_default()
    }
}

pub(crate) struct Described {
    pub config: Config,
    settings: Settings,
    pub features: Features,
}

pub(crate) struct Prior<'a> {
    pub subject: Subject<'a>,
    network: Option<Predictor>,
}

impl<'a> Prior<'a> {
    /// With no network, it is the analytical estimate.
    pub fn new(subject: Subject<'a>, network: Option<&Model>) -> Self {
        let network = network.map(|model| {
            let (settings, features) = subject.typical();
            let witnesses = Witnesses::of(subject.task, &model.sources);
            let names =
                subject.space.parameters().iter().map(|own| own.name.as_str()).chain(features.names()).collect();
            let typical = Example { settings: &settings, features: &features };
            Predictor::new(model, &model.members, witnesses, &subject.context(), typical, &names)
        });
        Self { subject, network }
    }

    pub fn is_trained(&self) -> bool {
        self.network.is_some()
    }

    pub fn describe(&self, config: Config) -> Described {
        let settings = self.subject.space.settings(&config);
        Described { features: self.subject.featurizer.features_with(&config, &settings), settings, config }
    }

    pub fn predict(&self, described: &[Described]) -> Vec<Prediction> {
        let examples = described.iter().map(|Described { settings, features, .. }| Example { settings, features });
        match &self.network {
            Some(predictor) => predictor.predict(&Vec::from_iter(examples)),
            None => examples.map(|own| Prediction::analytical(own.features)).collect(),
        }
    }

    /// The lowest value of each of the [`Prediction::log_ratios`] that a short climb from the samples finds.
    pub fn lowest(&self, samples: &[Described], rng: &mut SeededRng) -> Vec<f64> {
        let scored = |described: &[Described]| {
            let ratios = self.predict(described).into_iter().map(|own| own.log_ratios().collect::<Vec<_>>());
            described.iter().map(|own| own.config.clone()).zip(ratios).collect::<Vec<_>>()
        };
        let mut found = scored(samples);
        let voices = found.first().map_or(0, |(_, ratios)| ratios.len());
        for _ in 0..ROUNDS {
            let mut reached = Vec::new();
            for voice in 0..voices {
                found.sort_by(|a, b| a.1[voice].total_cmp(&b.1[voice]));
                found.dedup_by(|a, b| a.0 == b.0);
                let origins = found.iter().take(LEADERS).flat_map(|(config, _)| [config; MOVES]);
                reached.extend(origins.filter_map(|config| self.subject.space.neighbour(config, rng)));
            }
            found.extend(scored(&reached.into_iter().map(|config| self.describe(config)).collect::<Vec<_>>()));
        }
        (0..voices).map(|voice| found.iter().map(|(_, ratios)| ratios[voice]).fold(f64::INFINITY, f64::min)).collect()
    }
}
