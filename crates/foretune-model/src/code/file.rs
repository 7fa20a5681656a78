//! The section of a model file that holds a [`CodeModel`]. `docs/reference/model.md` gives the layout.

use std::collections::BTreeSet;
use std::sync::Arc;

use burn::store::{ModuleSnapshot, SafetensorsStore};
use foretune_core::{Features, SeededRng};
use rand::SeedableRng;
use serde::{Deserialize, Serialize};

use super::CodeModel;
use super::levels::Levels;
use super::network::{Input, Perceptron, Regressor};
use super::samples::{CodeSample, CodeSubject};
use crate::file::{ModelFileError, malformed};
use crate::tensors::cpu;

#[derive(Serialize, Deserialize)]
struct Header {
    inputs: Vec<Input>,
    transfer_weight: f64,
    /// The names of the features in each sample's row. The log of the measured time follows them.
    features: Vec<String>,
    /// The tasks in the order of their rows, each with its number of rows.
    tasks: Vec<(CodeSubject, usize)>,
}

impl CodeModel {
    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>, ModelFileError> {
        let names = BTreeSet::from_iter(self.samples.iter().flat_map(|sample| sample.features.names()));
        let runs = self.samples.chunk_by(|left, right| left.subject == right.subject);
        let header = Header {
            inputs: self.network.inputs.clone(),
            transfer_weight: self.transfer_weight,
            features: names.iter().map(|name| name.to_string()).collect(),
            tasks: runs.map(|run| ((*run[0].subject).clone(), run.len())).collect(),
        };
        let mut bytes = serde_json::to_vec(&header).map_err(malformed)?;
        bytes.push(b'\n');
        for sample in &self.samples {
            let row = names.iter().map(|name| sample.features.get(name).unwrap_or(f32::NAN));
            bytes.extend(row.chain([sample.log_time_ms as f32]).flat_map(f32::to_le_bytes));
        }
        let mut store = SafetensorsStore::from_bytes(None).clear_metadata();
        self.network.perceptron.save_into(&mut store).map_err(malformed)?;
        bytes.extend(store.get_bytes().map_err(malformed)?);
        Ok(bytes)
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self, ModelFileError> {
        let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
        let header: Header = serde_json::from_slice(parts.next().unwrap_or_default()).map_err(malformed)?;
        let mut unread = parts.next().unwrap_or_default();
        let names: Arc<[String]> = header.features.into();
        let mut samples = Vec::new();
        for (subject, count) in header.tasks {
            let subject = Arc::new(subject);
            for _ in 0..count {
                let row = unread
                    .split_off(..size_of::<f32>() * (names.len() + 1))
                    .ok_or_else(|| malformed("the samples of compiled code are cut short"))?;
                let mut numbers = Vec::from_iter(row.as_chunks().0.iter().map(|number| f32::from_le_bytes(*number)));
                let log_time_ms = numbers.pop().map_or(f64::NAN, f64::from);
                samples.push(CodeSample {
                    subject: subject.clone(),
                    features: Features::new(names.clone(), numbers),
                    log_time_ms,
                });
            }
        }
        if samples.is_empty() || header.inputs.is_empty() || samples.iter().any(|sample| !sample.residual().is_finite())
        {
            return Err(malformed("the view of compiled code has no usable samples"));
        }
        let mut perceptron = Perceptron::new(header.inputs.len(), &mut SeededRng::seed_from_u64(0), &cpu());
        perceptron.load_from(&mut SafetensorsStore::from_bytes(Some(unread.to_vec()))).map_err(malformed)?;
        Ok(Self {
            levels: Levels::fit(&Vec::from_iter(&samples)),
            network: Regressor { inputs: header.inputs, perceptron },
            transfer_weight: header.transfer_weight,
            samples,
        })
    }
}
