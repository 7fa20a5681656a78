//! The cost model, which predicts how long a configuration takes and whether it fails.
//!
//! Times are modelled as *log ratios*: the log of a configuration's time over the time of the *control*, a fixed kernel
//! that is timed alongside it. Burn stays inside this crate, and out of its public types.
//!
//! # Reading guide
//!
//! A stored trial passes through these modules, in this order:
//!
//! 1. `encoding` turns its parameters, analytical features, input, expression and device into one row of numbers.
//! 2. `network` is a multilayer perceptron that maps the row to a few heads: a correction to the analytical estimate,
//!    the logit of failure, and the expected error. `pattern_encoder` is a CNN that adds the sparsity pattern's images.
//!    `domain` decides which pairs of a kernel and a device get a head of their own. An imported or hand-written
//!    kernel has no features. For it, `described` adds a tower over what is known of the input and the device.
//! 3. `training` fits an ensemble of five networks, each of which holds out one fold of the trials. Start at [`train`].
//!    `rehearsal` keeps a few encoded rows in the model, so that later fine-tuning does not forget them.
//! 4. `calibration` scales the prediction intervals until they cover [`COVERAGE`] of the held-out errors. Only
//!    reported intervals use it. A search's uncertainty is the Gaussian process's variance and the ensemble's spread.
//! 5. `model` holds the result, `provenance` says what it was trained on, and `file` stores it.
//!
//! A trained [`Model`] is then used in these:
//!
//! 6. `predictor` specialises the ensemble to one task, the `subject`, and makes a `prediction` for each configuration.
//! 7. `online` fits a Gaussian process to the residuals of those predictions, in relative speed. The predictions' weight
//!    falls as trials arrive or disagree with them. It refits when it next scores after a measurement.
//!    [`OnlineModel`] is the `Surrogate` that search strategies query.
//! 8. `evaluate` predicts recorded trials, and `accuracy` computes the ranking and error metrics. `baselines` are the
//!    simple methods that it is compared with.
//! 9. `described/query` answers a table of rows, with no kernel's file. Start at [`Model::predict_rows`].
//!
//! The view of a CUDA kernel's compiled `code` stands apart, because it is known only for the few configurations that
//! have been compiled. It has a network of its own, the [`CodeModel`].
//!
//! A new analytical feature or parameter needs no change here, because columns are found by name. It takes effect once
//! trials that have it are collected and trained on. A search computes features before it builds anything, so they must
//! not need a compiler. A name's prefix decides its view in `encoding/views.rs`:
//!
//! - `task_` and `expression_` mark features that are the same for all configurations of a task.
//! - `role_` marks a feature that restates a parameter. If there is any, all the parameters' settings are left out.
//!
//! A new device feature or view goes in `encoding/views.rs`, and a new loss term in `training/loss.rs`.

mod accuracy;
mod baselines;
mod calibration;
mod code;
mod described;
mod domain;
mod encoding;
mod evaluate;
mod file;
mod model;
mod network;
mod online;
mod pattern_encoder;
mod prediction;
mod predictor;
mod provenance;
mod rehearsal;
mod subject;
mod tensors;
#[cfg(test)]
mod tests;
mod training;

pub use accuracy::Accuracy;
pub use baselines::Baseline;
pub use calibration::COVERAGE;
pub use code::{CodeAccuracy, CodeMethod, CodeModel, CodePrediction, CodeSample, CodeSubject};
pub use described::{QueryError, Recorded, RecordedSize, RowPrediction, TablePredictions, input_description};
pub use evaluate::{EvaluateError, Evaluation, Split, cross_validate, evaluate};
pub use file::ModelFileError;
pub use model::{Model, trials_apply_to};
pub use online::{OnlineModel, Purpose};
pub use provenance::Provenance;
pub use subject::Subject;
pub use training::{TrainError, TrainOptions, TrainProgress, Trained, Validation, train};
