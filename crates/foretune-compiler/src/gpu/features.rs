//! Analytical features of a GPU schedule.
//!
//! Datasets and models know these by name. One whose meaning changes must get a new name.

use foretune_core::{Features, Gpu};

use super::profile::{Profile, Profiles};
use super::schedule::{Schedule, Staging};
use crate::instance::Instance;

/// Global memory moves in sectors of so many bytes, and shared memory in rows of so many banks.
const SECTOR_BYTES: f64 = 32.0;
const BANK_ROW_BYTES: f64 = 128.0;
const LAUNCH_US: f64 = 2.0;
/// The L2 cache against memory: its bandwidth, and its latency.
const L2_SPEED: f64 = 2.0;
const L2_LATENCY: f64 = 0.4;
/// Warp instructions that a multiprocessor issues in a cycle.
const ISSUE_WIDTH: f64 = 4.0;

/// The device's figures, with those of a middling GPU where it does not tell.
struct Machine {
    warp: f64,
    multiprocessors: f64,
    threads: f64,
    blocks: f64,
    registers: f64,
    shared_bytes: f64,
    l2_bytes: f64,
    cycles_per_us: f64,
    bytes_per_us: f64,
    latency_us: f64,
}

impl Machine {
    fn new(gpu: &Gpu) -> Self {
        let or = |known: Option<usize>, usual: usize| known.unwrap_or(usual) as f64;
        Self {
            warp: gpu.warp_threads as f64,
            multiprocessors: or(gpu.multiprocessors, 32),
            threads: or(gpu.threads_per_multiprocessor, 1536),
            blocks: or(gpu.blocks_per_multiprocessor, 16),
            registers: or(gpu.registers_per_multiprocessor, 65_536),
            shared_bytes: or(gpu.shared_bytes_per_multiprocessor, 65_536),
            l2_bytes: or(gpu.l2_bytes, 4 << 20),
            cycles_per_us: or(gpu.clock_mhz, 1500),
            bytes_per_us: 1e3 * gpu.bandwidth_gbs.unwrap_or(400.0),
            latency_us: gpu.latency_ns.unwrap_or(500.0) / 1e3,
        }
    }
}

struct Counts {
    profile: Profile,
    blocks: f64,
    registers: f64,
    shared_bytes: f64,
    /// Blocks that fit on one multiprocessor at once.
    resident: f64,
    launches: f64,
    /// Independent loads that a thread has in flight.
    in_flight: f64,
    global_transactions: f64,
    shared_transactions: f64,
    warp_instructions: f64,
    working_set: f64,
}

impl Counts {
    fn of(instance: &Instance, machine: &Machine, profiles: &Profiles, schedule: &Schedule) -> Self {
        let (profile, element_bytes) = (profiles.of(schedule.dealing), instance.dtype.bytes());
        let [entries, outputs, element, threads, columns, tile, tiles, width] = [
            profiles.entries(),
            schedule.outputs,
            element_bytes,
            schedule.threads,
            schedule.columns,
            schedule.tile,
            schedule.tiles(),
            schedule.sum_lanes(),
        ]
        .map(|count| count as f64);
        let (index_bytes, is_staged) = (schedule.index_bits as f64 / 8.0, schedule.staging != Staging::None);
        let in_flight = (schedule.unroll * schedule.tile * schedule.vector) as f64;
        let registers = (if schedule.wide_offsets { 28.0 } else { 20.0 })
            + (tile * width + in_flight) * element / 4.0
            + 2.0 * schedule.unroll as f64;
        let shared_bytes = schedule.shared_bytes(element_bytes) as f64;
        let fitting = [
            machine.blocks,
            machine.threads / threads,
            machine.registers / (registers * threads),
            machine.shared_bytes / shared_bytes,
        ];

        // Sectors for each element, where so many neighbouring ones are loaded together.
        let sectors = |together: f64, bytes: f64| (together * bytes / SECTOR_BYTES).ceil() / together;
        let loaded_together = match schedule.staging {
            Staging::None => profile.lanes * schedule.vector as f64 / width,
            Staging::TeamEntries => profile.lanes * columns,
            Staging::RunEntries | Staging::RunProducts => threads,
        };
        let matrix = entries * tiles * (sectors(loaded_together, element) + sectors(loaded_together, index_bytes));
        let per_row = if outputs > 1.0 { outputs * sectors(columns * width, element) } else { 1.0 };
        // Lanes that take neighbouring entries of a row may find their columns in one sector.
        let dense = entries * if outputs > 1.0 { per_row } else { profiles.scatter().max(1.0 / loaded_together) };

        let warp_turns = profile.block_turns * tiles * threads / machine.warp;
        let item_warps = profile.items * tiles * profile.lanes * columns / machine.warp;
        // Teams that read the same place of their staged pieces are a piece apart, and so fall on different banks.
        // Those that read a run's entries fall where their rows happen to start, and about two collide.
        let conflicts =
            if schedule.staging == Staging::TeamEntries || profile.lanes * columns >= machine.warp { 1.0 } else { 2.0 };
        let staging = if is_staged { 2.0 * (entries * tiles / machine.warp + conflicts * warp_turns) } else { 0.0 };
        let reduction_steps = if schedule.shuffle { profile.lanes.log2() } else { profile.lanes - 1.0 } * tile * width;
        let reduction = if schedule.reduces_in_shared_memory() {
            item_warps * (reduction_steps + tile) * (machine.warp * element / BANK_ROW_BYTES).max(1.0)
        } else {
            0.0
        };
        let per_turn =
            tile * (1.0 + width) + 2.0 / schedule.vector.max(1) as f64 * width + 3.0 / schedule.unroll as f64;
        Self {
            profile,
            blocks: profile.blocks * tiles,
            registers,
            shared_bytes,
            resident: fitting.into_iter().fold(f64::INFINITY, f64::min).floor().max(1.0),
            launches: 1.0 + f64::from(profile.split_rows > 0.0),
            in_flight,
            global_transactions: matrix + dense + profile.items * (per_row + 1.0),
            shared_transactions: staging + reduction,
            warp_instructions: warp_turns * per_turn + staging + item_warps * (25.0 + 2.0 * reduction_steps),
            working_set: entries * (element + index_bytes)
                + (profiles.rows() + profiles.cols()) as f64 * outputs * element,
        }
    }

    /// The blocks that run at once on the whole device.
    fn wave(&self, machine: &Machine) -> f64 {
        machine.multiprocessors * self.resident
    }

    /// What the time would be if only traffic, only instructions, or only waiting for loads counted.
    fn bounds_us(&self, machine: &Machine, schedule: &Schedule) -> [f64; 3] {
        let missed = (1.0 - machine.l2_bytes / self.working_set.max(1.0)).max(0.0);
        let traffic =
            self.global_transactions * SECTOR_BYTES * (missed + (1.0 - missed) / L2_SPEED) / machine.bytes_per_us;
        let issue = self.warp_instructions / (machine.multiprocessors * ISSUE_WIDTH * machine.cycles_per_us);
        // An entry's column, and then the dense operand there, are two loads in a chain.
        let chained = if schedule.staging == Staging::RunProducts { 0.1 } else { 2.0 };
        let latency = machine.latency_us * (missed + (1.0 - missed) * L2_LATENCY);
        let wait = |turns: f64| {
            latency * (3.0 + chained * turns * schedule.sum_lanes() as f64 / (schedule.unroll * schedule.vector) as f64)
        };
        let typical = (self.blocks / self.wave(machine)).ceil() * wait(self.profile.block_turns / self.profile.blocks);
        [
            traffic,
            issue,
            typical.max(wait(self.profile.longest_turns)) + latency * (self.profile.longest_pieces - 1.0) / 4.0,
        ]
    }

    fn microseconds(&self, machine: &Machine, schedule: &Schedule) -> f64 {
        let bounds = self.bounds_us(machine, schedule);
        LAUNCH_US * self.launches + 0.75 * bounds.into_iter().fold(0.0, f64::max) + 0.25 * bounds.iter().sum::<f64>()
    }
}

pub(super) fn features(
    instance: &Instance,
    gpu: &Gpu,
    profiles: &Profiles,
    schedule: &Schedule,
    control: &Schedule,
) -> Vec<(&'static str, f64)> {
    let machine = Machine::new(gpu);
    let counts = Counts::of(instance, &machine, profiles, schedule);
    let control_us = Counts::of(instance, &machine, profiles, control).microseconds(&machine, control);
    let log = |value: f64| value.max(1e-9).ln();
    let (entries, profile) = (profiles.entries().max(1) as f64, counts.profile);
    let (arithmetic, threads) = (2.0 * entries * schedule.outputs as f64, schedule.threads as f64);
    let warps = (counts.blocks / machine.multiprocessors).min(counts.resident) * threads / machine.warp;
    let sums = (schedule.tile * schedule.sum_lanes()) as f64;
    let [traffic, issue, waiting] = counts.bounds_us(&machine, schedule);
    vec![
        (Features::ESTIMATE, log(counts.microseconds(&machine, schedule) / control_us)),
        ("log_traffic_share", log(traffic / control_us)),
        ("log_issue_share", log(issue / control_us)),
        ("log_waiting_share", log(waiting / control_us)),
        // The blocks, over the next multiple of the multiprocessors.
        (
            "wave_efficiency",
            counts.blocks / ((counts.blocks / machine.multiprocessors).ceil() * machine.multiprocessors),
        ),
        // The share of a multiprocessor's threads that its registers and shared memory leave room for.
        ("occupancy", counts.resident * threads / machine.threads),
        // Parallelism within a thread, warps on a multiprocessor, and their product.
        ("log_instruction_parallelism", log(counts.in_flight)),
        ("log_warp_parallelism", log(warps)),
        ("log_total_parallelism", log(counts.in_flight * warps)),
        // Multiply-adds for each value that a thread loads.
        ("register_reuse", sums / (sums + 2.0)),
        ("log_arithmetic_per_global_transaction", log(arithmetic / counts.global_transactions.max(1.0))),
        // Absent where there is no shared memory.
        (
            "log_arithmetic_per_shared_transaction",
            if counts.shared_bytes > 0.0 { log(arithmetic / counts.shared_transactions.max(1.0)) } else { f64::NAN },
        ),
        ("log_waves", log(counts.blocks / counts.wave(&machine))),
        ("log_registers", log(counts.registers)),
        ("shared_share", counts.shared_bytes / gpu.max_shared_bytes as f64),
        // The share of the lanes that have an entry: within their teams, and within their blocks.
        ("lane_use", entries / profile.lane_turns.max(entries)),
        ("block_use", entries / (profile.block_turns * schedule.dealing.slots as f64).max(entries)),
        ("output_use", schedule.outputs as f64 / (schedule.tiles() * schedule.span()) as f64),
        ("log_mean_lanes", log(profile.lanes)),
        ("log_longest_turns", profile.longest_turns.ln_1p()),
        ("log_items_per_row", log(profile.items.max(1.0) / profiles.rows().max(1) as f64)),
        ("launches", counts.launches),
        ("log_working_set_over_l2", log(counts.working_set.max(1.0) / machine.l2_bytes)),
        (Features::CONTROL_ESTIMATE, log(control_us / 1e3)),
        ("task_log_multiprocessors", log(machine.multiprocessors)),
        ("task_log_bandwidth", log(machine.bytes_per_us)),
    ]
}
