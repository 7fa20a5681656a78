//! Helpers that the tests share. Nothing here is a test, and no test module imports another.

pub mod baselines;
pub mod cuda_kernels;
pub mod driver;
pub mod exported_program;
pub mod farm;
pub mod files;
pub mod gpu;
pub mod gpu_schedules;
pub mod programs;
pub mod random_dispatch;
pub mod random_expression;
pub mod random_input;
pub mod random_program;
pub mod sandbox;
pub mod search_tasks;
pub mod seeds;
pub mod snapshot;
pub mod timing_table;
