//! A trained model: an encoder, and an ensemble whose disagreement is its uncertainty.

use std::collections::BTreeSet;

use foretune_core::{Score, stats};
use serde::{Deserialize, Serialize};

use crate::encoding::{Encoder, Example};
use crate::network::{CONTROL, FAILURE, HEADS, Network, RATIO, cpu, matrix};

/// What a model was trained on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    /// The version of Foretune that trained it.
    pub version: String,
    pub trials: usize,
    /// Names, for people.
    pub kernels: BTreeSet<String>,
    pub devices: BTreeSet<String>,
    pub kernel_ids: BTreeSet<String>,
    pub input_ids: BTreeSet<String>,
    #[serde(default)]
    pub device_ids: BTreeSet<String>,
}

#[derive(Debug)]
pub struct Model {
    pub(crate) provenance: Provenance,
    pub(crate) encoder: Encoder,
    /// The widths of each member's hidden layers.
    pub(crate) hidden: Vec<usize>,
    pub(crate) members: Vec<Network>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Prediction {
    pub score: Score,
    pub log_control_ms: f64,
}

impl Prediction {
    /// What is believed with no model.
    pub fn analytical(example: &Example<'_>) -> Self {
        let [mean, log_control_ms] = example.estimates().map(f64::from);
        Self { score: Score { mean, spread: 0.0, failure: 0.0 }, log_control_ms }
    }
}

impl Model {
    pub fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    pub(crate) fn predict(&self, examples: &[Example<'_>]) -> Vec<Prediction> {
        predict(&self.encoder, &self.members, examples)
    }
}

pub(crate) fn predict(encoder: &Encoder, members: &[Network], examples: &[Example<'_>]) -> Vec<Prediction> {
    // Bounds the activations' memory, and keeps them in the cache.
    const ROWS_AT_ONCE: usize = 1024;
    let mut predictions = Vec::with_capacity(examples.len());
    for examples in examples.chunks(ROWS_AT_ONCE) {
        let rows = matrix(encoder.encode(examples), encoder.width(), &cpu());
        let outputs: Vec<Vec<f32>> = members.iter().map(|member| member.outputs(rows.clone())).collect();
        predictions.extend(examples.iter().enumerate().map(|(row, example)| {
            let head = |head: usize| outputs.iter().map(|own| f64::from(own[row * HEADS + head])).collect::<Vec<_>>();
            let (estimate, ratios) = (Prediction::analytical(example), head(RATIO));
            let score = Score {
                mean: estimate.score.mean + stats::mean(&ratios),
                spread: stats::deviation(&ratios),
                failure: 1.0 / (1.0 + (-stats::mean(&head(FAILURE))).exp()),
            };
            Prediction { score, log_control_ms: estimate.log_control_ms + stats::mean(&head(CONTROL)) }
        }));
    }
    predictions
}
