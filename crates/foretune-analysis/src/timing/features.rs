//! The view of compiled code that the cost model reads. It is the same for users' kernels and for generated ones.
//!
//! Models know these features by name. One whose meaning changes must get a new name.

use foretune_core::Features;

use super::demand::{LaunchContext, Unit};
use super::waves::Timeline;
use super::{Profile, estimate};
use crate::Counter;

pub(super) fn of(context: &LaunchContext<'_>, timeline: &Timeline, profile: &Profile, time_ms: f64) -> Features {
    let LaunchContext { analysis, gpu, .. } = context;
    let totals = analysis.totals();
    let busy = |unit| profile.utilisation[&unit];
    let issue_ms = gpu.milliseconds(profile.instructions.max(1.0) / gpu.multiprocessors / gpu.architecture.schedulers);
    let of_timing = [
        (Features::CODE_ESTIMATE, time_ms.ln()),
        ("bound_issue", busy(Unit::Issue)),
        ("bound_fma", busy(Unit::Fma)),
        ("bound_fp64", busy(Unit::Fp64)),
        ("bound_fp16", busy(Unit::Fp16)),
        ("bound_alu", busy(Unit::Alu)),
        ("bound_special", busy(Unit::Special)),
        ("bound_tensor", busy(Unit::Tensor)),
        ("bound_load_store", busy(Unit::LoadStore)),
        ("bound_constant", busy(Unit::Constant)),
        ("bound_l2", busy(Unit::L2)),
        ("bound_dram", busy(Unit::Dram)),
        ("bound_dependences", timeline.dependences / timeline.cycles),
        ("bound_misses", timeline.misses / timeline.cycles),
        ("bound_longest_block", timeline.longest_block / timeline.cycles),
        ("bound_atomics", timeline.atomics / timeline.cycles),
        ("bound_launch", estimate::LAUNCH_MS / time_ms),
    ];
    let per_instruction = |counter| totals[counter] / profile.instructions.max(1.0);
    let of_counts = [
        (Features::CODE_ISSUE_TIME, (estimate::LAUNCH_MS + issue_ms).ln()),
        ("fp32_share", per_instruction(Counter::Fp32)),
        ("fp64_share", per_instruction(Counter::Fp64)),
        ("alu_share", per_instruction(Counter::Alu)),
        ("special_share", per_instruction(Counter::Special)),
        ("control_share", per_instruction(Counter::Control)),
        ("global_load_share", per_instruction(Counter::GlobalLoads)),
        ("global_store_share", per_instruction(Counter::GlobalStores)),
        ("shared_share", per_instruction(Counter::SharedRequests)),
        ("local_share", per_instruction(Counter::LocalWavefronts)),
        ("constant_share", per_instruction(Counter::ConstantWords)),
        ("barrier_share", per_instruction(Counter::Barriers)),
        ("log_missed_sectors", per_instruction(Counter::MissedSectors).ln_1p()),
        ("active_threads", profile.active_threads_per_warp),
        ("divergent_branches", profile.divergent_branches.unwrap_or(0.0)),
        ("log_sectors_per_request", profile.sectors_per_request.unwrap_or(1.0).ln()),
        ("coalescing", profile.coalescing.unwrap_or(1.0)),
        ("l1_hit_rate", profile.l1_hit_rate.unwrap_or(0.0)),
        ("log_bank_conflict_degree", profile.bank_conflict_degree.unwrap_or(1.0).ln()),
        ("log_loads_in_flight", profile.loads_in_flight.unwrap_or(1.0).ln()),
        ("log_registers", f64::from(profile.registers).ln_1p()),
        ("occupancy", profile.occupancy),
        ("log_resident_blocks", timeline.resident_blocks.ln()),
        ("log_block_warps", analysis.block_warps().ln()),
        ("inverse_waves", (1.0 + profile.waves).recip()),
    ];
    let architecture = &gpu.architecture;
    let of_gpu = [
        ("gpu_log_multiprocessors", gpu.multiprocessors.ln()),
        ("gpu_log_clock", gpu.clock_mhz.ln()),
        ("gpu_log_bytes_per_cycle", (gpu.dram_bytes_per_cycle() / gpu.multiprocessors).ln()),
        ("gpu_log_l2_bytes", gpu.l2_bytes.ln()),
        ("gpu_log_fp32_rate", architecture.fp32_rate.ln()),
        ("gpu_log_load_store_rate", architecture.load_store_rate.ln()),
    ];
    [&of_timing[..], &of_counts, &of_gpu].concat().into_iter().map(|(name, value)| (name, value as f32)).collect()
}
