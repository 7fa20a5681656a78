//! The knobs of a nest that has only counted loops. The default is untiled and threaded, with one vector at a time.

use super::Context;
use super::caches::CacheTiles;
use super::registers::RegisterTile;
use crate::compute::{IndexKind, Nest};
use crate::schedule::{CpuSchedule, SMALL_VOLUME};
use crate::space::knob::{Choice, Knob, Knobs, powers_of_two};
use crate::space::term::{Condition, Count, Values};

/// Threads share a reduction only if each gets this many terms, so that adding up the pieces costs little.
const MIN_TERMS_PER_THREAD: usize = 64;

pub(super) struct DenseKnobs {
    registers: RegisterTile,
    caches: CacheTiles,
    threads: Threads,
    innermost: Choice<usize>,
    innermost_sum: Choice<usize>,
    peel: Condition,
    prefetch: Count,
    stream: Condition,
}

/// The indices that threads share.
struct Threads {
    split: Choice<Option<usize>>,
    cosplit: Choice<Option<usize>>,
    cosplit_ways: Count,
}

impl DenseKnobs {
    pub fn declare(knobs: &mut Knobs, context: &Context) -> Self {
        let nest = context.nest;
        let registers = RegisterTile::declare(knobs, context);
        keep_sums_in_registers(knobs, context, &registers);
        registers.keep_iteration_short(knobs, nest, &Count::ONE);
        let caches = CacheTiles::declare(knobs, context, &registers);
        let threads = Threads::declare(knobs, context);

        let mut innermost_of = |kind, knob: Knob| {
            let indices = Vec::from_iter(nest.dense(kind).into_iter().rev().filter(|index| context.length(*index) > 1));
            let innermost = knobs.choice(knob.estimated().when(indices.len() > 1), context.named(&indices));
            for &index in indices.iter().skip(1) {
                let has_loop = registers.unit(index).below(context.length(index));
                knobs.rule(innermost.is(index).implies(has_loop), "that loop is unrolled whole");
            }
            innermost
        };
        let innermost =
            innermost_of(IndexKind::Output, Knob::choice("innermost", "the innermost loop over register tiles"));
        let innermost_sum =
            innermost_of(IndexKind::Reduced, Knob::choice("innermost_sum", "the innermost loop of the sum"));

        let has_tests = nest.reads().iter().any(|read| !read.is_unconditional(nest));
        let peel = Knob::flag("peel", "tiles that read nothing out of range get code with no test");
        let peel = knobs.flag(peel.estimated().when(has_tests));
        let prefetch =
            Knob::count("prefetch", "iterations of the inner loop ahead that vectors are fetched", [0, 4, 16]);
        let loop_bytes = nest.volume(&nest.looped()) * context.processor.element_bytes as f64;
        let stays_in_cache = context.is_minor_loop && loop_bytes < context.processor.hardware.l2_bytes as f64;
        let prefetch = knobs.count(prefetch.when(!registers.candidates.is_empty() && !stays_in_cache));
        let tiled_sums = nest.dense(IndexKind::Reduced).into_iter().map(|index| caches.is_tiled(context, index));
        let stream = registers.stream(knobs, context, !Condition::any(tiled_sums));
        Self { registers, caches, threads, innermost, innermost_sum, peel, prefetch, stream }
    }

    pub fn read(&self, nest: &Nest, values: &Values, is_fused: bool) -> CpuSchedule {
        let mut schedule = CpuSchedule {
            peel: self.peel.holds(values),
            prefetch: self.prefetch.value(values),
            stream: self.stream.holds(values),
            ..self.registers.read(nest, values)
        };
        for (loops, innermost) in [(&mut schedule.points, &self.innermost), (&mut schedule.sums, &self.innermost_sum)] {
            let innermost = innermost.value(values);
            loops.sort_by_key(|index| innermost == Some(*index));
        }
        if !is_fused {
            let Threads { split, cosplit, cosplit_ways } = &self.threads;
            schedule.split = split.value(values).flatten();
            schedule.cosplit = cosplit.value(values).flatten().map(|index| (index, cosplit_ways.value(values)));
        }
        self.caches.read(nest, values, &mut schedule);
        schedule
    }
}

fn keep_sums_in_registers(knobs: &mut Knobs, context: &Context, tile: &RegisterTile) {
    let (nest, registers) = (context.nest, context.processor.hardware.vector_registers);
    let sums = tile.unrolled(nest, IndexKind::Output);
    knobs.rule(sums.at_most(registers - 2), "sums must fit in registers");
    for index in nest.dense(IndexKind::Output).into_iter().filter(|_| nest.body.is_some()) {
        let vectors = &tile.unrolls[index];
        knobs.rule(
            tile.along.is(index).implies(sums.equals(vectors) | (&sums + vectors).below(registers)),
            "the vectors that a tile's rows share must fit in registers too",
        );
    }
}

impl Threads {
    fn declare(knobs: &mut Knobs, context: &Context) -> Self {
        let (nest, threads) = (context.nest, context.processor.threads);
        let option = |index: &usize| (context.name(*index), Some(*index));
        let none = ("none", None);
        let outputs =
            Vec::from_iter(nest.dense(IndexKind::Output).into_iter().filter(|index| context.length(*index) > 1));
        let is_long = |index: &usize| context.length(*index) >= MIN_TERMS_PER_THREAD * threads;
        let sums =
            nest.dense(IndexKind::Reduced).into_iter().filter(|index| context.may_split_reduction() && is_long(index));
        let mut shared = Vec::from_iter(outputs.iter().copied().chain(sums).filter(|_| threads > 1));
        shared.sort_by_key(|index| context.length(*index) < 4 * threads);
        let is_small = nest.volume(&nest.looped()) < SMALL_VOLUME;
        let options = is_small.then_some(none).into_iter().chain(shared.iter().map(option)).chain([none]);
        let split =
            knobs.choice(Knob::choice("split", "the index that threads share").when(!&context.is_fused), options);

        let ways = Vec::from_iter(powers_of_two(threads / 2).skip(1).filter(|ways| threads.is_multiple_of(*ways)));
        if outputs.len() < 2 || ways.is_empty() {
            return Self { split, cosplit: Choice::ABSENT, cosplit_ways: Count::ONE };
        }
        let splits_output = split.matches(|index| index.is_some_and(|index| outputs.contains(&index)));
        let cosplit =
            Knob::choice("cosplit", "a second index that threads share").when(splits_output & !&context.is_fused);
        let cosplit = knobs.choice(cosplit, [none].into_iter().chain(outputs.iter().map(option)));
        let cosplit_ways = Knob::count("cosplit_ways", "into how many parts it is cut", ways).when(!cosplit.is(None));
        let cosplit_ways = knobs.count(cosplit_ways);
        let is_shared_twice = outputs.iter().map(|index| cosplit.is(Some(*index)) & split.is(Some(*index)));
        knobs.rule(!Condition::any(is_shared_twice), "threads share that index already");
        Self { split, cosplit, cosplit_ways }
    }
}
