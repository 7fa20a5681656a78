//! Prints a validated program as C, CUDA or WGSL.
//!
//! `dialect` prints what the three languages share. `c` adds C and CUDA, and `wgsl` adds WGSL.

mod c;
mod dialect;
mod launch;
mod wgsl;

pub(crate) use self::c::{CudaOptions, c_function, cuda_kernels, dynamic_shared_bytes};
pub(crate) use self::launch::{entry_name, grid_size_in_c};
pub(crate) use self::wgsl::wgsl_module;

/// Stands in for a function's name until its text has been hashed. No identifier can contain it.
pub(crate) const PLACEHOLDER: &str = "ft@kernel";
