//! The cost model. Burn stays inside this crate, and out of its public types.
//!
//! `encoding` turns a trial's views into a row of numbers, and `lessons` deals such rows into batches. `train` fits an
//! ensemble of `network`s to them, each with an `eye` for the pattern's images and a head for each `source`. `file` stores
//! it, with a `memory` for later fine-tuning. `predictor` applies it to one task, and `evaluate` reports its
//! `accuracy`. During a search, [`OnlineModel`] corrects its predictions with each measurement.

mod accuracy;
mod course;
mod encoding;
mod evaluate;
mod eye;
mod file;
mod lessons;
mod loss;
mod margins;
mod memory;
mod model;
mod network;
mod online;
mod predictor;
mod source;
mod tensors;
#[cfg(test)]
mod tests;
mod train;

pub use accuracy::Accuracy;
pub use evaluate::{EvaluateError, Evaluation, Split, cross_validate, evaluate};
pub use file::ModelFileError;
pub use lessons::Validation;
pub use margins::COVERAGE;
pub use model::{Model, Provenance, bears_on};
pub use online::{Aim, OnlineModel, Subject};
pub use train::{TrainError, TrainOptions, TrainProgress, Trained, train};
