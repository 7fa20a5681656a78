//! The cost of a nest that has only counted loops.

use super::cost::{Cost, Counter, LOOP_CYCLES, issue_cycles, product};
use super::traffic::Traffic;
use crate::features::cpu::machine::{BANDWIDTHS, MULTIPLY_ADD_LATENCY};
use crate::schedule::PackedCopy;
use crate::target::cpu::FMA_CHAINS;

/// The overhead of starting and finishing a register tile's sums.
const TILE_CYCLES: f64 = 12.0;
const ITERATION_CYCLES: f64 = 0.3;
/// Writing an output takes this many times as long if it is visited again, since it is then loaded too.
const REVISIT_FACTOR: f64 = 1.5;
/// Loads issue at twice the rate of stores, so a copy takes a cycle for each store and this long for each load.
const COPY_LOAD_CYCLES: f64 = 0.5;

impl Counter<'_> {
    pub(super) fn dense(&self) -> Cost {
        let Self { nest, schedule, looped, .. } = self;
        let operations = self.all_vectors() * nest.operations() as f64;
        let loads: f64 = self.reads.iter().map(|read| self.loads(read)).sum();
        let sums = self.unrolled(&schedule.points);
        let chains = match nest.body {
            Some(_) => sums * self.unrolled(&schedule.sums).min((FMA_CHAINS as f64 / sums).ceil()),
            None => FMA_CHAINS as f64,
        };
        let iterations = product(looped, |index| self.iterations(index));
        let innermost_iterations =
            schedule.sums.iter().map(|index| self.iterations(*index)).rfind(|count| *count > 1.0);
        let loop_cycles = ITERATION_CYCLES + innermost_iterations.map_or(0.0, |count| LOOP_CYCLES / count);
        let visits = product(&schedule.sums, |index| self.lengths[index].div_ceil(schedule.span(nest, index)) as f64);
        let write_cycles = self.write_cycles(1) * if visits > 1.0 { REVISIT_FACTOR } else { 1.0 };
        let tiles = if nest.body.is_some() { product(&schedule.points, |index| self.iterations(index)) } else { 0.0 };

        let traffic = Traffic::new(self);
        let copies = Vec::from_iter(self.copies.iter().map(|copy| self.copy_cycles_and_vectors(copy, &traffic)));
        let capacities = self.capacities();
        Cost {
            imbalance: self.threads * product(looped, |index| self.lengths[index] as f64) / nest.volume(looped),
            inner_cycles: issue_cycles(operations, loads, operations * MULTIPLY_ADD_LATENCY / chains)
                + iterations * loop_cycles,
            outer_cycles: visits * (write_cycles + TILE_CYCLES * tiles),
            copy_cycles: copies.iter().map(|(cycles, _)| cycles).sum(),
            bytes: std::array::from_fn(|level| traffic.bytes_into(level, capacities[level])),
            lane_use: self.lane_use(),
            sums,
            loads: loads / operations,
            terms_per_visit: nest.volume(&schedule.sums) / visits,
            copied: copies.iter().map(|(_, vectors)| vectors).sum::<f64>() / operations,
            ..Cost::default()
        }
    }

    /// The time that a packed copy takes, and the vectors that it moves.
    fn copy_cycles_and_vectors(&self, copy: &PackedCopy, traffic: &Traffic) -> (f64, f64) {
        let repeating = traffic.loops.iter().take(copy.depth).filter(|outer| !copy.read.uses(outer.index));
        let times: f64 = repeating.map(|outer| outer.span.div_ceil(outer.step) as f64).product();
        let vectors = product(&self.looped, |index| if copy.read.uses(index) { self.vectors(index) } else { 1.0 });
        let source_bytes = traffic.footprint(&copy.read, &self.lengths).bytes;
        let level = if source_bytes > self.processor.hardware.l3_bytes as f64 / self.threads { 2 } else { 1 };
        let issue = vectors * (1.0 + COPY_LOAD_CYCLES * self.load_cost(&copy.read));
        (times * issue.max(source_bytes / BANDWIDTHS[level]), times * vectors)
    }
}
