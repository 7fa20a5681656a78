//! The configurations whose code has been analysed, and the choice of the next ones.
//!
//! A compile takes up to a second, so the estimate cannot be worked out over a whole space. A Gaussian process over the
//! parameters learns it from the configurations so far, and the usual guided search on that surrogate says what to
//! compile next. Measurements correct the shortlisted estimates, and the surrogate then learns the corrected ones.

use std::collections::{HashMap, HashSet};

use foretune_core::{Config, FailureKind, Features, Featurizer, Outcome, SeededRng, Settings, Surrogate, Timing};
use foretune_model::{Model, OnlineModel, Purpose, Subject};
use foretune_search::{Context, Guided, Strategy};
use indexmap::{IndexMap, IndexSet};
use rand::{RngExt, SeedableRng};

use super::estimator::{CodeEstimator, CodeOutcome};
use crate::Error;

/// This many configurations are compiled together. It is fixed, so that the search does not depend on the cores.
pub(crate) const COMPILE_BATCH: usize = 8;
/// With no trained network, this many random configurations come first.
const RANDOM_COMPILES: usize = 24;
/// The analysis is given up if this many configurations have no estimate before any has one.
const MAX_FRUITLESS_COMPILES: usize = 4;
/// Where a trained network predicts the task too, this is its weight beside the estimate from the code.
const NETWORK_WEIGHT: f64 = 1.0 / 3.0;

/// A measured configuration with the log of its time over the control's, or with `None` if it failed.
pub(crate) type Measured = (Config, Option<f64>);

pub(crate) struct Shortlist<'a> {
    pub estimator: CodeEstimator<'a>,
    subject: Subject<'a>,
    /// A trained model of the task's parameters and quick features.
    network: Option<&'a Model>,
    /// The settings that the kernel knows a configuration of the subject's space by.
    settings_of: Box<dyn Fn(&Config) -> Settings + 'a>,
    pub outcomes: IndexMap<Config, CodeOutcome>,
    candidates: Candidates,
    surrogate: OnlineModel<'a>,
    rng: SeededRng,
}

/// The features of each configuration that has an estimate. Its expected log time is its [`Features::ESTIMATE`].
#[derive(Default)]
struct Candidates(IndexMap<Config, Features>);

impl Featurizer for Candidates {
    fn features(&self, config: &Config) -> Features {
        self.0.get(config).cloned().unwrap_or_default()
    }
}

/// The outcome of a trial that has this log ratio to its control.
fn outcome_of(cost: Option<f64>) -> Outcome {
    cost.map_or_else(
        || Outcome::Failed(FailureKind::RuntimeError.because("")),
        |cost| Outcome::Measured(Timing::single(cost.exp(), 1.0)),
    )
}

impl<'a> Shortlist<'a> {
    pub fn new(
        estimator: CodeEstimator<'a>,
        subject: Subject<'a>,
        network: Option<&'a Model>,
        settings_of: impl Fn(&Config) -> Settings + 'a,
        seed: u64,
    ) -> Self {
        Self {
            estimator,
            subject,
            network,
            settings_of: Box::new(settings_of),
            outcomes: IndexMap::new(),
            candidates: Candidates::default(),
            surrogate: OnlineModel::new(subject, network, Purpose::Search),
            rng: SeededRng::seed_from_u64(seed),
        }
    }

    pub fn has_network(&self) -> bool {
        self.network.is_some()
    }

    /// The configurations that have an estimate.
    pub fn candidates(&self) -> impl Iterator<Item = &Config> {
        self.candidates.0.keys()
    }

    /// The candidates whose machine code differs from that of these configurations, and from each other's.
    pub fn distinct_from<'c>(&self, configs: impl Iterator<Item = &'c Config>) -> Vec<Config> {
        let code_of = |config: &Config| Some(&self.outcomes.get(config)?.estimate()?.code_hash);
        let mut seen = HashSet::<_>::from_iter(configs.map(code_of));
        self.candidates().filter(|config| seen.insert(code_of(config))).cloned().collect()
    }

    /// Whether the kernel's code has so far been of a kind that cannot be followed.
    pub fn is_fruitless(&self) -> bool {
        let unfollowed = self.outcomes.values().filter(|outcome| matches!(outcome, CodeOutcome::NoEstimate(_)));
        self.candidates.0.is_empty() && unfollowed.count() >= MAX_FRUITLESS_COMPILES
    }

    /// Compiles and analyses those of the configurations that are new.
    pub fn add(&mut self, configs: impl IntoIterator<Item = Config>) -> Result<(), Error> {
        let distinct = IndexSet::<Config>::from_iter(configs);
        let configs = Vec::from_iter(distinct.into_iter().filter(|config| !self.outcomes.contains_key(config)));
        let outcomes = self.estimator.estimate(&Vec::from_iter(configs.iter().map(&self.settings_of)))?;
        let scores = self.network.map(|network| network.score(self.subject, &configs));
        for (position, (config, outcome)) in configs.into_iter().zip(outcomes).enumerate() {
            if let Some(estimate) = outcome.estimate() {
                let from_code = estimate.time_ms.ln();
                let expected = scores
                    .as_ref()
                    .map_or(from_code, |scores| from_code + NETWORK_WEIGHT * (scores[position].mean - from_code));
                let features = [(Features::ESTIMATE, expected as f32)].into_iter().chain(estimate.features.iter());
                self.candidates.0.insert(config.clone(), features.collect());
            }
            self.outcomes.insert(config, outcome);
        }
        Ok(())
    }

    /// Compiles the most promising configurations, until the shortlist has this many or the space has no more.
    pub fn grow_to(&mut self, size: usize, trials: &[Measured], is_late: impl Fn() -> bool) -> Result<(), Error> {
        while self.outcomes.len() < size && !self.is_fruitless() && !is_late() {
            let batch = if self.candidates.0.is_empty() { MAX_FRUITLESS_COMPILES } else { COMPILE_BATCH };
            let configs = self.most_promising(batch.min(size - self.outcomes.len()), trials);
            if configs.is_empty() {
                break;
            }
            self.add(configs)?;
        }
        Ok(())
    }

    /// The model of the shortlisted configurations' times: their estimates, corrected by those trials that are of them.
    pub fn corrected(&self, trials: &[Measured], purpose: Purpose) -> OnlineModel<'_> {
        let subject = Subject { featurizer: &self.candidates, ..self.subject };
        let mut model = OnlineModel::over_candidates(subject, self.candidates().cloned(), purpose);
        let of_candidates = trials.iter().filter(|(config, _)| self.candidates.0.contains_key(config));
        of_candidates.for_each(|(config, cost)| model.observe(config, &outcome_of(*cost)));
        model
    }

    /// The lower confidence bound of each shortlisted configuration's cost, so that compiles go where code is promising
    /// and unlike that of the trials. One that cannot be followed has none.
    fn optimistic_costs(&self, trials: &[Measured]) -> Vec<Measured> {
        let configs = Vec::from_iter(self.candidates().cloned());
        let scores = self.corrected(trials, Purpose::Predict).score(&configs);
        let measured = HashMap::<_, _>::from_iter(trials.iter().cloned());
        let expected = configs.into_iter().zip(scores).map(|(config, score)| {
            let cost = measured.get(&config).copied().unwrap_or(Some(score.mean - score.standard_deviation));
            (config, cost)
        });
        let failing = self.outcomes.iter().filter(|(_, outcome)| matches!(outcome, CodeOutcome::Fails(_)));
        expected.chain(failing.map(|(config, _)| (config.clone(), None))).collect()
    }

    fn most_promising(&mut self, count: usize, trials: &[Measured]) -> Vec<Config> {
        let mut search = Guided::for_collection(self.subject.space, self.rng.random());
        // While the surrogate has seen nothing, it is flat, and the search draws at random.
        if self.has_network() || self.outcomes.len() >= RANDOM_COMPILES {
            let costs = self.optimistic_costs(trials);
            self.surrogate.forget_trials();
            for (config, cost) in &costs {
                self.surrogate.observe(config, &outcome_of(*cost));
                search.tell(config, *cost);
            }
        }
        let tried = HashSet::from_iter(self.outcomes.keys().chain(trials.iter().map(|(config, _)| config)).cloned());
        let proposals = search.ask(&mut Context { tried: &tried, model: &mut self.surrogate }, count);
        proposals.into_iter().map(|proposal| proposal.config).collect()
    }
}
