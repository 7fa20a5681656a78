//! Training and evaluating models on stored data, and keeping them in files.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use foretune_data::{read_records, write_atomically};
use foretune_model::{Accuracy, Evaluation, Model, Provenance, TrainOptions, TrainProgress, Trained, Validation};
use serde::Serialize;

use crate::Error;
use crate::export::ensure_writable;

#[derive(Clone, Debug, Serialize)]
pub struct TrainReport {
    #[serde(flatten)]
    pub provenance: Provenance,
    pub validated_on: Validation,
    pub validation: Option<Accuracy>,
    /// How many rounds each member of the ensemble took before it stopped.
    pub rounds: Vec<usize>,
}

/// Any earlier file at `output` is replaced only by a whole new model.
pub fn train(
    data: &[PathBuf],
    output: &Path,
    options: &TrainOptions,
    stop: &AtomicBool,
    progress: impl FnMut(TrainProgress),
) -> Result<TrainReport, Error> {
    let unwritable = |cause| Error::Write { path: output.to_owned(), cause };
    let records = read_records(data)?;
    if output.is_dir() {
        return Err(unwritable(io::ErrorKind::IsADirectory.into()));
    }
    if data
        .iter()
        .any(|source| source.canonicalize().is_ok_and(|source| output.canonicalize().is_ok_and(|own| own == source)))
    {
        return Err(unwritable(io::Error::other("it is the training data")));
    }
    ensure_writable(output.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new(".")))?;
    let Trained { model, validation, accuracy, rounds } = foretune_model::train(&records, options, stop, progress)?;
    let bytes = model.to_bytes().map_err(|cause| Error::Model { path: output.to_owned(), cause })?;
    write_atomically(output, |file| file.write_all(&bytes)).map_err(unwritable)?;
    Ok(TrainReport { provenance: model.provenance().clone(), validated_on: validation, validation: accuracy, rounds })
}

pub fn load_model(path: &Path) -> Result<Model, Error> {
    let bytes = fs::read(path).map_err(|cause| Error::Read { path: path.to_owned(), cause })?;
    Model::from_bytes(&bytes).map_err(|cause| Error::Model { path: path.to_owned(), cause })
}

pub fn evaluate(data: &[PathBuf], model: &Model) -> Result<Evaluation, Error> {
    Ok(foretune_model::evaluate(model, &read_records(data)?)?)
}
