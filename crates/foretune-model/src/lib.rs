//! The cost model. Burn stays inside this crate, and out of its public types.
//!
//! `encoding` turns a trial into a row of numbers, `network` and `train` fit an ensemble to such rows, `file` stores
//! it, and `evaluate` scores it. During a search, [`OnlineModel`] corrects its predictions with each measurement.

mod encoding;
mod evaluate;
mod file;
mod loss;
mod model;
mod network;
mod online;
#[cfg(test)]
mod tests;
mod train;

pub use evaluate::{Accuracy, EvaluateError, Evaluation, Split, cross_validate, evaluate};
pub use file::ModelFileError;
pub use model::{Model, Provenance};
pub use online::OnlineModel;
pub use train::{TrainError, TrainOptions, TrainProgress, Trained, Validation, train};
