//! The named features of a row reduction.

use foretune_core::{Features, Processor};

use super::counts::Counts;
use crate::features::cpu::machine::{CYCLES_PER_MS, overflow};
use crate::features::{Feature, MATRIX_BYTES_PER_ENTRY, log};

pub(super) struct Facts {
    pub counts: Counts,
    pub entries: f64,
    pub control_cycles: f64,
    /// The shares of the entries whose part of the dense operand has left L1, and L2.
    pub misses: [f64; 2],
    pub control_misses: [f64; 2],
}

pub(super) const FEATURES: [Feature<Facts>; 44] = [
    (Features::ESTIMATE, |facts| log(facts.counts.cycles().total() / facts.control_cycles)),
    ("log_compute_share", |facts| log(facts.counts.compute_cycles().max(1.0) / facts.control_cycles)),
    ("log_memory_share", |facts| log(facts.counts.memory_cycles().max(1.0) / facts.control_cycles)),
    ("log_cycles", |facts| log(facts.counts.cycles().total())),
    // This is the stored cells for each entry.
    ("log_fill", |facts| log(facts.counts.cells.max(1.0) / facts.entries)),
    ("rest_share", |facts| facts.counts.left_out / facts.entries),
    ("log_output_visits", |facts| log(facts.counts.output_visits)),
    ("log_steps_per_group", |facts| log_ratio(facts.counts.steps, facts.counts.groups)),
    ("log_passes", |facts| log(facts.counts.passes)),
    ("multiply_adds", |facts| facts.over_ideal(facts.counts.multiply_adds + facts.counts.other_operations)),
    ("dense_loads", |facts| facts.over_ideal(facts.counts.dense_loads)),
    ("other_loads", |facts| facts.over_ideal(facts.counts.other_loads)),
    ("shuffles", |facts| facts.over_ideal(facts.counts.shuffles)),
    ("prefetches", |facts| facts.over_ideal(facts.counts.prefetches)),
    ("stores", |facts| facts.over_ideal(facts.counts.stores)),
    ("loop_turns", |facts| facts.over_ideal(facts.counts.iterations)),
    ("loop_exits", |facts| facts.over_ideal(facts.counts.groups * facts.counts.passes)),
    ("irregular_exits", |facts| facts.over_ideal(facts.irregular_exits())),
    // A branch predictor can learn a matrix with few enough of them.
    ("log_irregular_exits_per_thread", |facts| log_ratio(facts.irregular_exits(), facts.counts.threads)),
    ("leftover_share", |facts| facts.counts.leftover_steps / facts.counts.steps.max(1.0)),
    ("log_chains", |facts| log(facts.counts.chains)),
    ("register_share", |facts| facts.counts.chains / facts.hardware().vector_registers as f64),
    ("log_vector_share", |facts| log(facts.counts.schedule.vector as f64 / facts.vector_lanes())),
    ("log_tile_bytes", |Facts { counts, .. }| {
        log((counts.schedule.vector * counts.schedule.tile * counts.processor.element_bytes) as f64)
    }),
    ("log_threads", |facts| log(facts.counts.threads)),
    ("log_parts", |facts| log(facts.counts.parts)),
    ("log_imbalance", |facts| log(facts.counts.imbalance)),
    (MATRIX_BYTES_PER_ENTRY, |facts| log(facts.counts.matrix_bytes.max(1.0) / facts.entries)),
    ("log_matrix_over_l2", |facts| facts.over_l2(facts.counts.matrix_bytes / facts.counts.threads)),
    ("log_reused_over_l1", |facts| log(facts.counts.reused_bytes.max(1.0) / facts.hardware().l1_bytes as f64)),
    ("log_working_set_over_l2", |facts| facts.over_l2(facts.counts.working_set())),
    ("reused_beyond_l2", |facts| overflow(facts.counts.reused_bytes, facts.hardware().l2_bytes)),
    ("working_set_beyond_l2", |facts| overflow(facts.counts.working_set(), facts.hardware().l2_bytes)),
    ("working_set_beyond_l3", |facts| overflow(facts.counts.working_set(), facts.hardware().l3_bytes)),
    ("l1_miss_share", |facts| facts.misses[0]),
    ("l2_miss_share", |facts| facts.misses[1]),
    ("l1_misses_saved", |facts| facts.control_misses[0] - facts.misses[0]),
    ("l2_misses_saved", |facts| facts.control_misses[1] - facts.misses[1]),
    ("streamed_over_l2", |facts| match facts.counts.schedule.stream {
        true => log_ratio(facts.counts.output_bytes, facts.hardware().l2_bytes as f64),
        false => 0.0,
    }),
    (Features::CONTROL_ESTIMATE, |facts| log(facts.control_cycles / CYCLES_PER_MS)),
    ("task_log_dense_over_l2", |facts| facts.over_l2(facts.counts.dense_bytes)),
    ("task_log_output_over_l2", |facts| facts.over_l2(facts.counts.output_bytes)),
    ("task_log_threads", |facts| log(facts.counts.processor.threads as f64)),
    ("task_log_vector_lanes", |facts| log(facts.vector_lanes())),
];

impl Facts {
    fn hardware(&self) -> Processor {
        self.counts.processor.hardware
    }

    fn vector_lanes(&self) -> f64 {
        self.counts.processor.vector_lanes as f64
    }

    /// Compares a count of instructions with the fewest vector instructions that could do the work.
    fn over_ideal(&self, instructions: f64) -> f64 {
        let dense_columns = self.counts.work.dense_columns as f64;
        log_ratio(instructions, self.entries * dense_columns / self.vector_lanes().min(dense_columns))
    }

    fn over_l2(&self, bytes: f64) -> f64 {
        log(bytes.max(1.0) / self.hardware().l2_bytes as f64)
    }

    fn irregular_exits(&self) -> f64 {
        self.counts.length_changes * self.counts.passes
    }
}

/// The logarithm of one more than a ratio of counts.
fn log_ratio(count: f64, total: f64) -> f64 {
    (count / total.max(1.0)).ln_1p()
}
