//! What is believed of a task's configurations before any is measured.

use foretune_core::{Config, Features, Featurizer, SeededRng, Space, Task};

use crate::Model;
use crate::encoding::Example;
use crate::model::Prediction;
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
    /// The summary of its sparse input.
    pub pattern: Option<&'a Features>,
}

pub(super) struct Prior<'a> {
    pub subject: Subject<'a>,
    network: Option<(&'a Model, Witnesses)>,
}

impl<'a> Prior<'a> {
    /// With no network, it is the analytical estimate.
    pub fn new(subject: Subject<'a>, network: Option<&'a Model>) -> Self {
        Self { subject, network: network.map(|model| (model, Witnesses::of(subject.task, &model.sources))) }
    }

    pub fn is_trained(&self) -> bool {
        self.network.is_some()
    }

    pub fn describe(&self, config: Config) -> (Config, Features) {
        let features = self.subject.featurizer.features(&config);
        (config, features)
    }

    pub fn predict(&self, described: &[(Config, Features)]) -> Vec<Prediction> {
        let Some((model, witnesses)) = &self.network else {
            return described.iter().map(|(_, features)| Prediction::analytical(features)).collect();
        };
        let settings: Vec<_> = described.iter().map(|(config, _)| self.subject.space.settings(config)).collect();
        let examples: Vec<Example<'_>> = settings
            .iter()
            .zip(described)
            .map(|(settings, (_, features))| Example { settings, features, pattern: self.subject.pattern })
            .collect();
        model.predict(&examples, witnesses)
    }

    /// The lowest value of each of the [`Prediction::log_ratios`] that a short climb from the samples finds.
    pub fn lowest(&self, samples: &[(Config, Features)], rng: &mut SeededRng) -> Vec<f64> {
        let scored = |described: &[(Config, Features)]| {
            let ratios = self.predict(described).into_iter().map(|own| own.log_ratios().collect::<Vec<_>>());
            described.iter().map(|(config, _)| config.clone()).zip(ratios).collect::<Vec<_>>()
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
