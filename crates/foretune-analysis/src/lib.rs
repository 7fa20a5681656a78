//! Predicts a CUDA kernel's time from its compiled code, with no GPU.
//!
//! [`analyse`] counts what one [`Launch`] does, and [`GpuModel::estimate`] turns the counts into a time on a GPU. Nothing
//! here does I/O, or runs a compiler.
//!
//! # Reading guide
//!
//! 1. `ptx` parses the text.
//! 2. `program` decodes the kernel for one launch, and finds its basic blocks and loops.
//! 3. `ptxas` models the machine code: what each instruction costs, and what is merged or removed.
//! 4. `sampling` picks a few blocks, with `hot_spots` for the longest, and `interpreter` runs every warp of each.
//! 5. `summary` adds those up to an [`Analysis`], whose vocabulary is in `counts`.
//! 6. `timing` knows the architectures. It gives an [`Estimate`], with what bounds the kernel and with the features that
//!    the cost model reads.
//!
//! To support a further instruction, decode it in `program/opcode.rs` and price it in `ptxas/cost.rs`. Its result needs
//! an interpretation only if addresses or branches depend on it. Raise [`Analysis::REVISION`] if any count changes.

mod counts;
mod error;
mod hot_spots;
mod interpreter;
mod launch;
mod program;
mod ptx;
mod ptxas;
mod sampling;
mod summary;
#[cfg(test)]
mod tests;
mod timing;

pub use counts::{Analysis, ArrayTraffic, BlockGroup, Counter, Counts};
pub use error::NoEstimate;
pub use launch::{Argument, Buffer, Launch};
pub use ptxas::Resources;
pub use timing::{
    Architecture, Bottleneck, Estimate, GpuModel, LaunchRefusal, Occupancy, OccupancyLimit, Profile, Unit,
};

use self::counts::LINE_BYTES;
use self::interpreter::{Kernel, Plan};
use self::program::Program;
use self::ptx::Module;
use self::ptxas::MachineCode;
use self::summary::Waits;

/// Counts what a launch of a kernel does. `resources` are those that ptxas reported for the architecture.
///
/// The time that this takes is bounded, whatever the PTX holds. A launch that no GPU accepts has no counts.
pub fn analyse(
    ptx: &str,
    launch: &Launch<'_>,
    resources: Resources,
    architecture: &Architecture,
) -> Result<Analysis, NoEstimate> {
    let module = Module::parse(ptx)?;
    let function = module.function(launch.entry).ok_or_else(|| NoEstimate::NoKernel(launch.entry.to_owned()))?;
    let mut analysis = Analysis {
        grid: launch.grid,
        block_threads: launch.block_threads(),
        max_block_threads: function.max_threads,
        dynamic_shared_bytes: launch.dynamic_shared_bytes.into(),
        resources,
        groups: Vec::new(),
        longest_block: Counts::default(),
        traffic: Vec::new(),
        interpreted_steps: 0,
    };
    let Some(occupancy) = architecture.occupancy(&analysis).ok().filter(|_| !launch.grid.contains(&0)) else {
        return Ok(analysis);
    };
    let cache_lines = architecture.l1_bytes(&analysis, occupancy.blocks) / (occupancy.blocks * LINE_BYTES) as f64;
    let program = Program::new(&module, function, launch)?;
    let code = MachineCode::new(&program, &resources, architecture);
    let plan = Plan::new(&program, &code)?;
    let kernel = Kernel::new(&program, &code, &plan, launch.block, cache_lines);
    let samples = sampling::sample_blocks(&kernel, launch.grid)?;

    let waits = Waits::new(&kernel, &samples);
    let counts = Vec::from_iter(samples.iter().map(|sample| summary::block_counts(&kernel, &sample.trace, &waits)));
    let length = |counts: &&Counts| counts[Counter::LongestWarpInstructions];
    analysis.longest_block =
        counts.iter().max_by(|left, right| length(left).total_cmp(&length(right))).copied().unwrap_or_default();
    analysis.groups = summary::groups(&samples, &counts);
    analysis.traffic = summary::traffic(&kernel, &samples);
    analysis.interpreted_steps = samples.iter().map(|sample| sample.trace.steps).sum();
    Ok(analysis)
}
