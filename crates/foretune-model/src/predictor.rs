//! A model on one task. All that its candidates share is worked out once, so that scoring one costs little.

use std::collections::HashSet;

use foretune_core::{Features, Records, Score, Trial, stats};

use crate::Model;
use crate::encoding::{Context, Encoder, Example, View, estimates};
use crate::margins::{INTERVAL_DEVIATIONS, Margin};
use crate::network::{CONTROL, DOUBT, FAILURE, LEAST_DOUBT, Network, RATIO, SHARED_HEADS};
use crate::source::Witnesses;
use crate::tensors::{cpu, matrix};

/// Bounds the activations' memory, and keeps them in the cache.
pub(crate) const ROWS_AT_ONCE: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Prediction {
    pub score: Score,
    pub log_control_ms: f64,
    /// The score's expected error, as the network has it from its training data.
    pub doubt: f64,
    /// The score is that of the task's own source, and no mean over others.
    pub is_own: bool,
    /// The log ratio on each source that speaks for the task, if there are several.
    by_source: Vec<f64>,
}

impl Prediction {
    /// What is believed with no model.
    pub fn analytical(features: &Features) -> Self {
        let [mean, log_control_ms] = estimates(features).map(f64::from);
        let score = Score { mean, spread: 0.0, failure: 0.0 };
        Self { score, log_control_ms, doubt: 0.0, is_own: false, by_source: Vec::new() }
    }

    /// The score's, and then each source's.
    pub fn log_ratios(&self) -> impl Iterator<Item = f64> {
        [self.score.mean].into_iter().chain(self.by_source.iter().copied())
    }

    /// How far its interval reaches to each side of the log ratio. Far from the data, members disagree more than any doubts.
    pub fn reach(&self, margin: Margin) -> f64 {
        (margin.doubts * self.doubt).max(INTERVAL_DEVIATIONS * self.score.spread)
    }
}

pub(crate) struct Predictor {
    /// Of what varies within the task.
    encoder: Encoder,
    members: Vec<Network>,
    heads: usize,
    witnesses: Witnesses,
}

impl Predictor {
    /// `typical` has the task's fixed features, and `names` holds every parameter and feature that a candidate may have.
    pub fn new(
        model: &Model,
        members: &[Network],
        witnesses: Witnesses,
        context: &Context<'_>,
        typical: Example<'_>,
        names: &HashSet<&str>,
    ) -> Self {
        let (encoder, varying) =
            model.encoder.narrowed(|view: View, name| !view.is_fixed(name) && names.contains(name));
        let mut fixed = model.encoder.row_of(context);
        model.encoder.encode(typical, &mut fixed);
        varying.iter().for_each(|position| fixed[*position] = 0.0);
        let members = members.iter().map(|member| member.specialised(&varying, &fixed, context.images())).collect();
        Self { encoder, members, heads: model.heads(), witnesses }
    }

    /// What these members predict for some trials of one task, which come from the records.
    pub fn of_trials(model: &Model, members: &[Network], trials: &[&Trial], records: &Records) -> Vec<Prediction> {
        let Some(fullest) = trials.iter().max_by_key(|own| own.features.iter().count()) else { return Vec::new() };
        let names = trials.iter().flat_map(|own| own.settings.iter().map(|(name, _)| name).chain(own.features.names()));
        let (witnesses, context) = (Witnesses::of(&fullest.task, &model.sources), Context::of(&fullest.task, records));
        let predictor = Self::new(model, members, witnesses, &context, Example::of(fullest), &names.collect());
        predictor.predict(&Vec::from_iter(trials.iter().map(|own| Example::of(own))))
    }

    pub fn predict(&self, examples: &[Example<'_>]) -> Vec<Prediction> {
        let (mut predictions, width) = (Vec::with_capacity(examples.len()), self.encoder.width());
        for examples in examples.chunks(ROWS_AT_ONCE) {
            let mut rows = vec![0.0; examples.len() * width];
            examples.iter().zip(rows.chunks_mut(width)).for_each(|(example, row)| self.encoder.encode(*example, row));
            let rows = matrix(rows, width, &cpu());
            let outputs: Vec<Vec<f32>> = self.members.iter().map(|member| member.outputs(rows.clone())).collect();
            let heads = |row: usize| outputs.iter().map(move |all| &all[row * self.heads..][..self.heads]);
            predictions.extend(examples.iter().enumerate().map(|(row, own)| self.combine(own.features, heads(row))));
        }
        predictions
    }

    fn combine<'a>(&self, features: &Features, members: impl Iterator<Item = &'a [f32]> + Clone) -> Prediction {
        let Witnesses { own, kin } = &self.witnesses;
        let speakers = if own.is_some() { own.as_slice() } else { kin };
        let head =
            |head: usize| members.clone().map(|own| f64::from(own[head])).sum::<f64>() / self.members.len() as f64;
        let ratios = Vec::from_iter(members.clone().map(|heads| {
            let lean: f32 = speakers.iter().map(|source| heads[SHARED_HEADS + source]).sum();
            f64::from(heads[RATIO] + lean / speakers.len().max(1) as f32)
        }));
        let [estimate, control] = estimates(features).map(f64::from);
        let several = kin.iter().filter(|_| kin.len() > 1);
        Prediction {
            score: Score {
                mean: estimate + stats::mean(&ratios),
                spread: stats::deviation(&ratios),
                failure: 1.0 / (1.0 + (-head(FAILURE)).exp()),
            },
            log_control_ms: control + head(CONTROL),
            doubt: f64::from(LEAST_DOUBT) + head(DOUBT).exp(),
            is_own: own.is_some(),
            by_source: several.map(|source| estimate + head(RATIO) + head(SHARED_HEADS + source)).collect(),
        }
    }
}
