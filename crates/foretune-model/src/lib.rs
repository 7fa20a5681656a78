//! The cost model. Burn stays inside this crate, and out of its public types.
//!
//! `encoding` turns a trial into a row of numbers, and `lessons` deals such rows into batches. `train` fits an ensemble
//! of `network`s to them, with a head for each `source`. `file` stores it, and `evaluate` scores it. During a search,
//! [`OnlineModel`] corrects its predictions with each measurement.

mod encoding;
mod evaluate;
mod file;
mod lessons;
mod loss;
mod model;
mod network;
mod online;
mod source;
#[cfg(test)]
mod tests;
mod train;

pub use evaluate::{Accuracy, EvaluateError, Evaluation, Split, cross_validate, evaluate};
pub use file::ModelFileError;
pub use lessons::Validation;
pub use model::{Model, Provenance, bears_on};
pub use online::{Aim, OnlineModel, Subject};
pub use train::{TrainError, TrainOptions, TrainProgress, Trained, train};
