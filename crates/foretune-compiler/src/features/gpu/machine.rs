//! A simple model of a GPU, and the features that follow from how a launch uses it.

use foretune_core::Gpu;

use crate::features::log;

/// Global memory moves in sectors of this size.
pub(super) const SECTOR_BYTES: f64 = 32.0;
/// A register, and a bank of shared memory, hold this many bytes.
pub(super) const WORD_BYTES: usize = 4;
pub(super) const BANKS: usize = 32;
/// An entry's coordinates, and then the dense operands there, are this many loads in a chain.
pub(super) const CHAINED_LOADS: f64 = 2.0;
/// A loop's counter, test and branch take this many instructions in each iteration.
pub(super) const LOOP_INSTRUCTIONS: f64 = 3.0;
/// This share of each bound but the largest adds to the time.
const UNHIDDEN_SHARE: f64 = 0.25;
const LAUNCH_US: f64 = 1.5;
/// The latency of the L2 cache, as a share of memory's.
const L2_LATENCY: f64 = 0.4;
/// A working set that fills less than this share of the L2 cache stays in it from one call to the next.
const RESIDENT_SHARE: f64 = 0.5;
/// A multiprocessor's load/store unit passes this many sectors of global requests in a cycle, whether they hit or miss.
const SECTORS_PER_CYCLE: f64 = 2.0;
/// The compiled code has this many instructions for each that is counted here. The others compute addresses and bounds.
const INSTRUCTION_OVERHEAD: f64 = 1.5;
/// Warp instructions that a multiprocessor issues in a cycle.
const ISSUE_WIDTH: f64 = 4.0;
/// How many times as many instructions a kernel executes if it spills.
const SPILLING: f64 = 3.0;
const MAX_THREAD_REGISTERS: f64 = 255.0;

/// The device's figures, with those of a middling GPU where it does not tell.
pub(crate) struct GpuMachine {
    pub warp: f64,
    pub multiprocessors: f64,
    threads: f64,
    blocks: f64,
    pub registers: f64,
    shared_bytes: f64,
    block_shared_bytes: f64,
    l2_bytes: f64,
    cycles_per_us: f64,
    pub bytes_per_us: f64,
    pub latency_us: f64,
}

/// What one launch asks of the device.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub blocks: f64,
    /// In a block.
    pub threads: f64,
    pub shared_bytes: f64,
    /// Of a thread.
    pub registers: f64,
    /// Its sums and its loads in flight need more than it can have.
    pub spills: bool,
    /// Independent operations in a thread.
    pub independent: f64,
    /// Multiply-adds for each value that a thread loads.
    pub register_reuse: f64,
    /// This and the following are totals for the launch.
    pub arithmetic: f64,
    pub global_transactions: f64,
    pub shared_transactions: f64,
    pub warp_instructions: f64,
    pub working_set: f64,
}

impl GpuMachine {
    pub fn new(gpu: &Gpu) -> Self {
        let or = |known: Option<usize>, usual: usize| known.unwrap_or(usual) as f64;
        Self {
            warp: gpu.warp_threads as f64,
            multiprocessors: or(gpu.multiprocessors, 32),
            threads: or(gpu.threads_per_multiprocessor, 1536),
            blocks: or(gpu.blocks_per_multiprocessor, 16),
            registers: or(gpu.registers_per_multiprocessor, 65_536),
            shared_bytes: or(gpu.shared_bytes_per_multiprocessor, 65_536),
            block_shared_bytes: gpu.max_shared_bytes as f64,
            l2_bytes: or(gpu.l2_bytes, 4 << 20),
            cycles_per_us: or(gpu.clock_mhz, 1500),
            bytes_per_us: 1e3 * gpu.bandwidth_gbs.unwrap_or(400.0),
            latency_us: gpu.latency_ns.unwrap_or(500.0) / 1e3,
        }
    }

    /// The blocks that fit on one multiprocessor at once.
    fn resident(&self, usage: &Usage) -> f64 {
        let by_registers = self.registers / (usage.registers * usage.threads);
        let fitting = [self.blocks, self.threads / usage.threads, by_registers, self.shared_bytes / usage.shared_bytes];
        fitting.into_iter().fold(f64::INFINITY, f64::min).floor().max(1.0)
    }

    /// The warps on a multiprocessor. A small grid leaves it fewer than would fit.
    pub(super) fn warps(&self, usage: &Usage) -> f64 {
        (usage.blocks / self.multiprocessors).min(self.resident(usage)) * usage.threads / self.warp
    }

    /// The blocks, over the next multiple of the multiprocessors.
    fn wave_efficiency(&self, usage: &Usage) -> f64 {
        usage.blocks / ((usage.blocks / self.multiprocessors).ceil() * self.multiprocessors)
    }

    /// How often the whole device is filled with blocks.
    pub(super) fn waves(&self, usage: &Usage) -> f64 {
        usage.blocks / (self.multiprocessors * self.resident(usage))
    }

    /// For a thread in a block of this size.
    pub fn register_limit(&self, threads: f64) -> f64 {
        MAX_THREAD_REGISTERS.min(self.registers / threads)
    }

    fn missed(&self, usage: &Usage) -> f64 {
        (1.0 - self.l2_bytes / usage.working_set.max(1.0)).max(0.0)
    }

    /// Of a load, with the share that the L2 cache holds.
    pub(super) fn load_us(&self, usage: &Usage) -> f64 {
        self.latency_us * (self.missed(usage) + (1.0 - self.missed(usage)) * L2_LATENCY)
    }

    /// What the time would be if only traffic, only instructions, or only waiting for loads counted.
    pub(super) fn bounds_us(&self, usage: &Usage, waiting_us: f64) -> [f64; 3] {
        let cycles_per_us = self.multiprocessors * self.wave_efficiency(usage) * self.cycles_per_us;
        // The caches serve what is read again, so memory moves the working set once, and the load/store unit all of it.
        let cold_share =
            ((usage.working_set / self.l2_bytes - RESIDENT_SHARE) / (1.0 - RESIDENT_SHARE)).clamp(0.0, 1.0);
        let memory_us = cold_share * usage.working_set / self.bytes_per_us;
        let load_store_us = (usage.global_transactions / SECTORS_PER_CYCLE + usage.shared_transactions) / cycles_per_us;
        let instructions = INSTRUCTION_OVERHEAD * usage.warp_instructions * if usage.spills { SPILLING } else { 1.0 };
        [memory_us.max(load_store_us), instructions / (ISSUE_WIDTH * cycles_per_us), waiting_us]
    }

    pub(super) fn microseconds(bounds_us: [f64; 3], launches: f64) -> f64 {
        let largest = bounds_us.into_iter().fold(0.0, f64::max);
        LAUNCH_US * launches + largest + UNHIDDEN_SHARE * (bounds_us.iter().sum::<f64>() - largest)
    }

    pub(super) fn features(&self, usage: &Usage) -> impl Iterator<Item = (&'static str, f64)> {
        FEATURES.iter().map(move |(name, value)| (*name, value(self, usage)))
    }

    pub(super) fn names() -> impl Iterator<Item = &'static str> {
        FEATURES.iter().map(|(name, _)| *name)
    }
}

type LaunchFeature = (&'static str, fn(&GpuMachine, &Usage) -> f64);

/// The eight features of Li, Xu, Mahdipour Saravani and Sadayappan (ICS 2024), and what they rest on.
const FEATURES: [LaunchFeature; 15] = [
    ("wave_efficiency", GpuMachine::wave_efficiency),
    // This is the share of a multiprocessor's threads that its registers and shared memory allow.
    ("occupancy", |machine, usage| machine.resident(usage) * usage.threads / machine.threads),
    // These are the parallelism within a thread, the warps on a multiprocessor, and their product.
    ("log_instruction_parallelism", |_, usage| log(usage.independent)),
    ("log_warp_parallelism", |machine, usage| log(machine.warps(usage))),
    ("log_total_parallelism", |machine, usage| log(usage.independent * machine.warps(usage))),
    ("register_reuse", |_, usage| usage.register_reuse),
    ("log_arithmetic_per_global_transaction", |_, usage| log(usage.arithmetic / usage.global_transactions.max(1.0))),
    ("log_arithmetic_per_shared_transaction", |_, usage| match usage.shared_bytes > 0.0 {
        true => log(usage.arithmetic / usage.shared_transactions.max(1.0)),
        false => f64::NAN,
    }),
    ("log_waves", |machine, usage| log(machine.waves(usage))),
    ("log_registers", |_, usage| log(usage.registers)),
    ("spills", |_, usage| usage.spills.into()),
    ("shared_share", |machine, usage| usage.shared_bytes / machine.block_shared_bytes),
    ("log_working_set_over_l2", |machine, usage| log(usage.working_set.max(1.0) / machine.l2_bytes)),
    ("task_log_multiprocessors", |machine, _| log(machine.multiprocessors)),
    ("task_log_bandwidth", |machine, _| log(machine.bytes_per_us)),
];
