//! Times of CUDA kernels from their compiled code, with no GPU.
//!
//! An `estimator` compiles and analyses configurations for one `gpu`, and has the model correct the estimates. A
//! `shortlist` decides which configurations are worth that. For recorded timings, `source` finds the kernel and the GPU
//! that they are of, and `samples` draws those that a model is trained on, after an `audit`. `winners` keeps what bounds
//! a tuned configuration.

mod audit;
pub(crate) mod estimator;
pub(crate) mod gpu;
pub(crate) mod samples;
pub(crate) mod shortlist;
pub(crate) mod source;
pub(crate) mod winners;
