//! From counts to a time on one GPU.
//!
//! `architecture` and `gpu` describe the hardware. `memory` works out what reaches DRAM, `demand` what a block asks of
//! each unit, and `waves` how long the blocks then take. An `estimate` has that time, with the `profile` that explains
//! it and the `features` that the cost model reads.

mod architecture;
mod demand;
mod estimate;
mod features;
mod gpu;
mod memory;
mod profile;
mod waves;

pub use self::architecture::{Architecture, LaunchRefusal, Occupancy, OccupancyLimit};
pub use self::demand::Unit;
pub use self::estimate::Estimate;
pub use self::gpu::GpuModel;
pub use self::profile::{Bottleneck, Profile};
