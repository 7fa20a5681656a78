//! The options, progress reports and errors of a training run.

use std::num::NonZeroUsize;

use foretune_core::AdapterAddress;

use crate::code::CodeModel;
use crate::model::Model;

/// Training needs at least this many measured trials.
pub(super) const MIN_MEASURED_TRIALS: usize = 10;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum TrainError {
    #[error(
        "the data holds {measured} measured trials and {failed} failed ones, and training needs {MIN_MEASURED_TRIALS} measured; run `foretune collect`"
    )]
    TooFew { measured: usize, failed: usize },
    #[error("the loss stopped being a number, so no model was made")]
    Diverged,
    #[error("cannot train on {name}: {cause}")]
    Device { name: String, cause: String },
    #[error("interrupted, so no model was made")]
    Interrupted,
}

/// What training starts from, where it runs, and how long it may take.
#[derive(Clone, Debug, Default)]
pub struct TrainOptions<'a> {
    /// The base model to fine-tune. Without one, training starts from random weights.
    pub base_model: Option<&'a Model>,
    /// The new model's view of compiled code. By default it has the base model's.
    pub code: Option<&'a CodeModel>,
    pub seed: u64,
    /// The GPU to train on. Without one, training runs on the CPU. The model file has the same format either way.
    pub adapter: Option<AdapterAddress>,
    /// The maximum number of rounds for each member of the ensemble. A round is about one epoch, and ends in
    /// validation.
    pub max_rounds: Option<NonZeroUsize>,
    /// The maximum number of optimiser steps for each member, rounded up to whole rounds. It bounds the training time
    /// for any amount of data.
    pub max_steps: Option<usize>,
    /// Also judge simple methods on the same folds, for a user to compare the model with.
    pub judges_baselines: bool,
}

/// The report that a member of the ensemble sends after each round. Members train in parallel, so reports interleave.
#[derive(Clone, Copy, Debug)]
pub struct TrainProgress {
    /// The index of this member, from 0.
    pub member: usize,
    pub members: usize,
    /// The number of the round that has ended, from 1.
    pub round: usize,
    /// The member's loss on the fold that it holds out.
    pub validation_loss: f32,
    /// This was the member's last round.
    pub finished: bool,
}
