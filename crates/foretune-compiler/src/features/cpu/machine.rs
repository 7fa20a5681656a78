//! A simple model of a CPU.

use crate::target::Processor;

/// The clock rate, which is 3 GHz.
pub(super) const CYCLES_PER_MS: f64 = 3e6;
/// The overhead of starting and joining a parallel region.
pub(super) const FORK_CYCLES: f64 = 2500.0;
/// The overhead of a call that starts no threads.
pub(super) const CALL_CYCLES: f64 = 30.0;
/// The latency of a multiply-add, in cycles.
pub(super) const MULTIPLY_ADD_LATENCY: f64 = 4.0;
/// The arithmetic instructions that a core issues in a cycle.
pub(super) const OPERATIONS_PER_CYCLE: f64 = 2.0;
/// A comparison and a blend keep a cell of fill out of the result, where its value cannot do so.
pub(super) const MASKING_OPERATIONS: f64 = 2.0;
/// The bytes of a vector in a control's compiled loops.
pub(super) const CONTROL_VECTOR_BYTES: usize = 32;
/// The bytes of a full index, position or offset into a format's arrays.
pub(super) const INDEX_BYTES: f64 = 4.0;
/// One core's bandwidth in bytes per cycle, from L2, from L3 and from main memory.
pub(super) const BANDWIDTHS: [f64; 3] = [40.0, 20.0, 6.0];
/// When computation and memory traffic overlap, this fraction of the shorter one still adds to the time.
const UNHIDDEN_FRACTION: f64 = 0.3;

/// The time of one nest's busiest thread.
#[derive(Clone, Copy)]
pub(super) struct Cycles {
    /// Computation and memory traffic overlap, and the longer hides most of the shorter.
    pub compute: f64,
    pub memory: f64,
    /// This overlaps with nothing.
    pub unhidden: f64,
    /// This starts the threads, or only the call.
    pub launch: f64,
}

impl Cycles {
    pub fn total(&self) -> f64 {
        let overlapped = self.compute.max(self.memory) + UNHIDDEN_FRACTION * self.compute.min(self.memory);
        overlapped + self.unhidden + self.launch
    }
}

pub(super) fn launch_cycles(threads: f64) -> f64 {
    if threads > 1.0 { FORK_CYCLES } else { CALL_CYCLES }
}

/// The entry of [`BANDWIDTHS`] for the nearest level that holds a working set of this size.
pub(super) fn bandwidth(processor: Processor, working_set_bytes: f64) -> f64 {
    let caches = [processor.hardware.l2_bytes, processor.hardware.l3_bytes];
    BANDWIDTHS[caches.into_iter().filter(|size| working_set_bytes > *size as f64).count()]
}

/// The share of a working set that a cache cannot hold.
pub(super) fn overflow(working_set_bytes: f64, cache_bytes: usize) -> f64 {
    (1.0 - cache_bytes as f64 / working_set_bytes.max(1.0)).max(0.0)
}
