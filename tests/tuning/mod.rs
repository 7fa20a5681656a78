//! The `tune` and `collect` commands.

mod baselines;
mod collect;
mod large_matrices;
mod tune;
