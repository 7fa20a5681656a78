//! A nest's configuration, restated by what each index and operand does. Its knobs are named after one expression's
//! indices, and so would tell a model nothing about another expression.

use std::cmp::Reverse;

use super::sparse::similar_walk;
use crate::compute::{IndexKind, Nest, Read};
use crate::features::{Feature, evaluate, names_in};
use crate::schedule::{CpuSchedule, Walk};
use crate::target::Processor;

macro_rules! names {
    ($role:literal: $($figure:literal),*) => { [$(concat!("role_", $role, "_", $figure)),*] };
}

macro_rules! of_index {
    ($role:literal) => {
        names!($role: "log_length", "log_unit", "waste", "log_span", "is_tiled", "tiles_within", "is_split", "is_innermost")
    };
}

macro_rules! of_reads {
    ($role:literal) => { names!($role: "packed", "log_tile_over_l1", "log_step") };
}

const OF_INDICES: [[&str; 8]; 4] =
    [of_index!("vector"), of_index!("output"), of_index!("second_output"), of_index!("sum")];
const OF_READS: [[&str; 3]; 2] = [of_reads!("loaded"), of_reads!("broadcast")];

type Switch = (&'static str, fn(&Nest, &CpuSchedule, Processor) -> f64);

const SWITCHES: [Switch; 10] = [
    ("role_log_vector_share", |_, schedule, processor| log(schedule.width) - log(processor.vector_lanes)),
    ("role_along_sum", |nest, schedule, _| {
        f64::from(schedule.along.is_some_and(|index| nest.indices[index].kind == IndexKind::Reduced))
    }),
    ("role_writes_vectors", |nest, schedule, _| {
        f64::from(schedule.along.is_some_and(|index| nest.output.is_consecutive(index)))
    }),
    ("role_log_unrolled", |_, schedule, _| {
        schedule.units.iter().copied().map(log).sum::<f64>() - schedule.along.map_or(0.0, |_| log(schedule.width))
    }),
    ("role_blocks", |nest, schedule, _| {
        schedule.tiles.iter().filter(|(index, size)| *size > schedule.span(nest, *index)).count() as f64
    }),
    ("role_splits_sum", |nest, schedule, _| f64::from(schedule.splits_sum(nest))),
    ("role_splits_outer_tiles", |_, schedule, _| {
        f64::from(schedule.tiles.first().is_some_and(|(index, _)| schedule.split == Some(*index)))
    }),
    ("role_peel", |_, schedule, _| f64::from(schedule.peel)),
    ("role_log_prefetch", |_, schedule, _| log(1 + schedule.prefetch)),
    ("role_stream", |_, schedule, _| f64::from(schedule.stream)),
];

struct Walked {
    walk: Walk,
    /// The cells in one iteration of the innermost loop.
    cells: usize,
    prefetch_lines: usize,
}

/// A dense nest has none of these.
const OF_WALK: [Feature<Walked>; 11] = [
    ("role_log_entries", |walked| log(walked.cells)),
    ("role_log_prefetch_lines", |walked| log(walked.prefetch_lines)),
    ("role_has_slices", |walked| f64::from(walked.walk.slice_modes > 0)),
    ("role_has_fibres", |walked| f64::from(walked.walk.fibre_modes > 0)),
    ("role_first_mode", |walked| walked.walk.order[0] as f64),
    ("role_last_mode", |Walked { walk, .. }| walk.order[walk.order.len() - 1] as f64),
    ("role_is_sorted", |walked| f64::from(walked.walk.is_sorted)),
    ("role_log_window", |walked| log(walked.walk.window)),
    ("role_log_chunks", |walked| log(1 + walked.walk.chunks)),
    ("role_has_places", |walked| f64::from(walked.walk.has_positions)),
    ("role_is_short", |walked| f64::from(walked.walk.is_short)),
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    let of_operands = OF_INDICES.into_iter().flatten().chain(OF_READS.into_iter().flatten());
    SWITCHES.into_iter().map(|(name, _)| name).chain(names_in(&OF_WALK)).chain(of_operands)
}

pub(super) fn features(
    nest: &Nest,
    schedule: &CpuSchedule,
    processor: Processor,
) -> impl Iterator<Item = (&'static str, f64)> {
    let mut values = Vec::from_iter(SWITCHES.iter().map(|(_, value)| value(nest, schedule, processor)));
    match schedule.walk().cloned().or_else(|| schedule.sections().map(similar_walk)) {
        Some(walk) => {
            let per_step = schedule.sections().map_or(1, |sections| sections.layout.height * sections.layout.width);
            let walked =
                Walked { walk, cells: schedule.entries * per_step, prefetch_lines: schedule.prefetch_lines.max(1) };
            values.extend(evaluate(&OF_WALK, &walked).map(|(_, value)| value));
        }
        None => values.extend([f64::NAN; OF_WALK.len()]),
    }

    // Beside the vectors' index come the others, with the most unrolled first.
    let others = |kind| {
        let mut indices = nest.dense(kind);
        indices.retain(|index| schedule.along != Some(*index));
        indices.sort_by_key(|index| Reverse((schedule.units[*index], nest.indices[*index].length)));
        indices.into_iter()
    };
    let mut outputs = others(IndexKind::Output);
    for index in [schedule.along, outputs.next(), outputs.next(), others(IndexKind::Reduced).next()] {
        values.extend(index.map_or([f64::NAN; 8], |index| index_figures(nest, schedule, index)));
    }
    let reads = nest.reads();
    for is_vector in [true, false] {
        let alike = reads.iter().filter(|read| schedule.along.is_some_and(|index| read.uses(index)) == is_vector);
        let largest = alike.max_by(|left, right| left.length().total_cmp(&right.length()));
        values.extend(largest.map_or([f64::NAN; 3], |read| read_figures(nest, schedule, processor, read)));
    }
    names().zip(values)
}

fn log(count: usize) -> f64 {
    (count as f64).ln()
}

/// These are in the order of the names in [`OF_INDICES`].
fn index_figures(nest: &Nest, schedule: &CpuSchedule, index: usize) -> [f64; 8] {
    let length = nest.indices[index].length;
    let unit = schedule.units[index];
    let tiles_within = schedule.tiles.iter().rev().position(|(tiled, _)| *tiled == index);
    [
        log(length),
        log(unit),
        log(length.next_multiple_of(unit)) - log(length),
        log(schedule.span(nest, index)),
        f64::from(tiles_within.is_some()),
        tiles_within.unwrap_or(0) as f64,
        f64::from(schedule.split == Some(index)),
        f64::from([&schedule.points, &schedule.sums].iter().any(|loops| loops.last() == Some(&index))),
    ]
}

/// These are in the order of the names in [`OF_READS`].
fn read_figures(nest: &Nest, schedule: &CpuSchedule, processor: Processor, read: &Read) -> [f64; 3] {
    let used = nest.looped().into_iter().filter(|index| read.uses(*index));
    let log_tile: f64 = used.map(|index| log(schedule.span(nest, index))).sum();
    let is_packed = schedule.packed.contains(&read.buffer);
    let innermost = schedule.sums.last().or(schedule.points.last());
    let step = innermost.filter(|_| !is_packed).map_or(1.0, |index| read.stride(*index));
    [
        f64::from(is_packed),
        log_tile + log(processor.element_bytes) - log(processor.hardware.l1_bytes),
        step.abs().ln_1p(),
    ]
}
