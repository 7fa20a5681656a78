//! The space of schedules of a program on a target, and the reading of its points.
//!
//! `knob` declares typed knobs, and `term` is the arithmetic of their rules. `program` has the knobs that choose a
//! plan. `cpu` and `gpu` derive each nest's knobs from what it reuses, from the device and from the sparse operand.
//!
//! Every loop order and tiling gives the same result, so the rules are about what the device can do, and about
//! transformations that would change nothing.

mod cpu;
mod descent;
mod formats;
mod gpu;
mod knob;
mod program;
mod term;
mod walk;

pub(crate) use self::cpu::CpuSpace;
pub(crate) use self::gpu::GpuSpace;
use self::knob::Knob;
pub(crate) use self::knob::Reliance;
pub(crate) use self::term::{Condition, Count};

/// The coordinates that a 16-bit index reaches.
const NARROW_COORDINATES: usize = 1 << 16;
/// The most elements in all the copies of an output whose reduction is split.
const MAX_PARTIAL_ELEMENTS: usize = 1 << 24;

/// The `index_bits` knob, whose default of 32 bits serves every input.
fn index_bits(about: &'static str, may_be_narrow: bool) -> Knob {
    Knob::count("index_bits", about, may_be_narrow.then_some(16).into_iter().chain([32]))
        .default_at_most(32)
        .neutral(32)
        .relies_on(Reliance::FewColumns)
}
