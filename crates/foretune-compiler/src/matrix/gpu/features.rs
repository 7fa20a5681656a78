//! Analytical features of a GPU schedule.
//!
//! Datasets and models know these by name. One whose meaning changes must get a new name.

use foretune_core::{Features, Gpu};

use super::profile::{Profile, Profiles};
use super::schedule::{Schedule, Staging};
use crate::features::log;
use crate::gpu::{Machine, Requests, SECTOR_BYTES, Throughput, Usage};
use crate::matrix::MatrixInstance;

/// Shared memory moves in rows of banks of so many bytes.
const BANK_ROW_BYTES: f64 = 128.0;

struct Counts {
    profile: Profile,
    usage: Usage,
    launches: f64,
}

impl Counts {
    fn of(instance: &MatrixInstance, machine: &Machine, profiles: &Profiles, schedule: &Schedule) -> Self {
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
        let per_turn = tile * (1.0 + width) + 2.0 / schedule.vector as f64 * width + 3.0 / schedule.unroll as f64;
        let usage = Usage {
            blocks: profile.blocks * tiles,
            threads,
            shared_bytes,
            registers,
            spills: registers > machine.register_limit(threads),
            independent: in_flight,
            register_reuse: tile * width / (tile * width + 2.0),
            arithmetic: 2.0 * entries.max(1.0) * outputs,
            global_transactions: matrix + dense + profile.items * (per_row + 1.0),
            shared_transactions: staging + reduction,
            warp_instructions: warp_turns * per_turn + staging + item_warps * (25.0 + 2.0 * reduction_steps),
            working_set: entries * (element + index_bytes)
                + (profiles.rows() + profiles.cols()) as f64 * outputs * element,
        };
        Self { profile, usage, launches: 1.0 + f64::from(profile.split_rows > 0.0) }
    }

    fn bounds_us(&self, machine: &Machine, schedule: &Schedule) -> [f64; 3] {
        // An entry's column, and then the dense operand there, are two loads in a chain.
        let chained = if schedule.staging == Staging::RunProducts { 0.1 } else { 2.0 };
        let (latency, profile) = (machine.load_us(&self.usage), self.profile);
        let wait = |turns: f64| {
            latency * (3.0 + chained * turns * schedule.sum_lanes() as f64 / (schedule.unroll * schedule.vector) as f64)
        };
        let typical = machine.waves(&self.usage).ceil() * wait(profile.block_turns / profile.blocks);
        machine.bounds_us(
            &self.usage,
            typical.max(wait(profile.longest_turns)) + latency * (profile.longest_pieces - 1.0) / 4.0,
        )
    }

    fn microseconds(&self, machine: &Machine, schedule: &Schedule) -> f64 {
        Machine::microseconds(self.bounds_us(machine, schedule), self.launches)
    }

    /// A lane interleaves entries only where it has as many as the unrolled loop takes, and else goes one by one.
    fn throughput(&self, instance: &MatrixInstance, machine: &Machine, schedule: &Schedule) -> Throughput {
        let Profile { lane_turns, items, lanes, .. } = self.profile;
        let entries = if lane_turns >= schedule.unroll as f64 * lanes * items { schedule.unroll } else { 1 };
        let bytes = machine.warp * (schedule.vector * instance.dtype.bytes()) as f64;
        Throughput::new(machine, &self.usage, Requests { loads: (entries * schedule.tile) as f64, bytes })
    }
}

pub(super) fn throughput(instance: &MatrixInstance, gpu: &Gpu, profiles: &Profiles, schedule: &Schedule) -> Throughput {
    let machine = Machine::new(gpu);
    Counts::of(instance, &machine, profiles, schedule).throughput(instance, &machine, schedule)
}

pub(super) fn features(
    instance: &MatrixInstance,
    gpu: &Gpu,
    profiles: &Profiles,
    schedule: &Schedule,
    control: &Schedule,
) -> Vec<(&'static str, f64)> {
    let machine = Machine::new(gpu);
    let counts = Counts::of(instance, &machine, profiles, schedule);
    let control_us = Counts::of(instance, &machine, profiles, control).microseconds(&machine, control);
    let (entries, profile) = (profiles.entries().max(1) as f64, counts.profile);
    let [traffic, issue, waiting] = counts.bounds_us(&machine, schedule);
    let own = [
        (Features::ESTIMATE, log(counts.microseconds(&machine, schedule) / control_us)),
        ("log_memory_share", log(traffic / control_us)),
        ("log_instruction_share", log(issue / control_us)),
        ("log_waiting_share", log(waiting / control_us)),
        counts.throughput(instance, &machine, schedule).feature(&machine),
        // The share of the lanes that have an entry: within their teams, and within their blocks.
        ("lane_use", entries / profile.lane_turns.max(entries)),
        ("block_use", entries / (profile.block_turns * schedule.dealing.slots as f64).max(entries)),
        ("output_use", schedule.outputs as f64 / (schedule.tiles() * schedule.span()) as f64),
        ("log_mean_lanes", log(profile.lanes)),
        ("log_longest_turns", profile.longest_turns.ln_1p()),
        ("log_items_per_row", log(profile.items.max(1.0) / profiles.rows().max(1) as f64)),
        ("launches", counts.launches),
        (Features::CONTROL_ESTIMATE, log(control_us / 1e3)),
    ];
    [&own[..], &machine.features(&counts.usage)].concat()
}
