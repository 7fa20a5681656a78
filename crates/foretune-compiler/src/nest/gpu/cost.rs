//! What one nest's launch executes and moves. Coalescing and bank conflicts are counted on the addresses of its first warp.

use std::collections::{BTreeMap, BTreeSet};

use super::schedule::{Axis, Schedule};
use super::staging::Stage;
use crate::gpu::{Machine, Requests, SECTOR_BYTES, Usage, WIDEST_LOAD};
use crate::nest::read::Read;
use crate::nest::{Kind, Nest, Nests};

/// Shared memory has so many banks of 4 bytes.
const BANKS: i64 = 32;
/// Rows that different slices or entries read are taken to be so many elements apart, and so to share nothing.
const FAR: i64 = 1 << 20;
/// As NVRTC 13 takes them for sm_90: registers for a thread's position and addresses, and for its own unrolling of a sum.
pub(super) const BASE_REGISTERS: f64 = 12.0;
const LOOP_REGISTERS: f64 = 26.0;
/// What it keeps to where a thread does not interleave: the most at which every thread of a multiprocessor fits.
const THRIFTY_REGISTERS: f64 = 32.0;

pub(super) struct Cost {
    pub usage: Usage,
    pub requests: Requests,
    pub bounds_us: [f64; 3],
    pub launches: f64,
    pub output_use: f64,
}

/// What one warp's loads come to.
#[derive(Default)]
struct Traffic {
    /// For a thread in one turn: the elements that it loads, those of them that are staged, and the loads that takes.
    loaded: f64,
    staged: f64,
    instructions: f64,
    /// Elements that a thread holds for the next step.
    held: f64,
    /// For the whole sum: instructions that stage operands, and transactions of global and of shared memory.
    copying: f64,
    global: f64,
    shared: f64,
    /// Its bytes are those of all its loads.
    requests: Requests,
}

struct Counting<'a> {
    nest: &'a Nest,
    schedule: &'a Schedule,
    element_bytes: i64,
    warp: usize,
}

impl Counting<'_> {
    /// The element that each thread of the first warp reads first, given the stride of each index.
    fn addresses(&self, read: &Read, stride: &dyn Fn(usize) -> i64) -> Vec<i64> {
        let (Self { nest, schedule, .. }, cell) = (self, self.nest.sparse.as_ref().map(|own| own.cell));
        let sparse = |kind| nest.modes().iter().any(|index| read.uses(*index) && nest.indices[*index].kind == kind);
        let is_stored = cell.is_some_and(|cell| read.uses(cell)) || (nest.has_sparse_output() && *read == nest.output);
        let apart = |axis| match axis {
            Axis::Output(index) => stride(index) * schedule.runs[index] as i64,
            Axis::Lanes if let Some(index) = schedule.shared_sum => stride(index) * schedule.runs[index] as i64,
            Axis::Lanes if is_stored => 1,
            Axis::Lanes => FAR * i64::from(sparse(Kind::Summed)),
            Axis::Slices if is_stored && nest.has_sparse_output() => 1,
            Axis::Slices => FAR * FAR * i64::from(is_stored || sparse(Kind::Summed) || sparse(Kind::Output)),
        };
        let address = |thread: usize| {
            let along =
                |&(axis, threads): &(Axis, usize)| apart(axis) * (thread / schedule.spread(axis)[1] % threads) as i64;
            schedule.axes.iter().map(along).sum()
        };
        (0..self.warp.min(schedule.block_threads())).map(address).collect()
    }

    /// The aligned pieces of so many bytes that loads of this width touch.
    fn units(&self, addresses: &[i64], width: usize, bytes: i64) -> BTreeSet<i64> {
        let words = (0..width as i64 * self.element_bytes).step_by(4);
        addresses
            .iter()
            .flat_map(|own| words.clone().map(move |byte| (own * self.element_bytes + byte).div_euclid(bytes)))
            .collect()
    }

    fn sectors(&self, addresses: &[i64], width: usize) -> f64 {
        self.units(addresses, width, SECTOR_BYTES as i64).len() as f64
    }

    /// The most words that one bank must give. Threads that read the same word get it at once.
    fn conflicts(&self, addresses: &[i64], width: usize) -> f64 {
        let mut banks = BTreeMap::new();
        for word in self.units(addresses, width, 4) {
            *banks.entry(word.rem_euclid(BANKS)).or_insert(0.0) += 1.0;
        }
        banks.into_values().fold(0.0, f64::max)
    }

    /// The elements in one of a read's loads.
    fn width(&self, read: &Read, rows_are_aligned: bool) -> usize {
        let along = self.nest.looped().into_iter().find(|index| read.is_consecutive(*index));
        let is_aligned = read.subscripts.last().is_some_and(|own| own.steps.len() == 1) && rows_are_aligned;
        along.filter(|_| is_aligned).map_or(1, |index| self.schedule.runs[index])
    }

    /// The distinct elements of an operand that a thread loads in one turn.
    fn elements(&self, reads: &[&Read]) -> f64 {
        let Self { nest, schedule, .. } = self;
        let mut offsets = BTreeSet::from_iter(reads.iter().map(|read| {
            read.subscripts.iter().fold(0, |offset, own| {
                i64::wrapping_mul(offset, 1 << 12).wrapping_add(own.offset.number().unwrap_or(0))
            })
        }));
        let stride = |index| {
            reads[0]
                .subscripts
                .iter()
                .fold(0i64, |stride, own| stride.wrapping_mul(1 << 12).wrapping_add(own.step(index)))
        };
        for index in nest.dense(Kind::Output).into_iter().filter(|index| reads[0].uses(*index)) {
            let moved = schedule.distances(index).flat_map(|own| {
                offsets.iter().map(move |offset: &i64| offset.wrapping_add(stride(index).wrapping_mul(own as i64)))
            });
            offsets = moved.collect();
        }
        let is_walked = (0..nest.indices.len())
            .any(|own| reads[0].uses(own) && !nest.looped().contains(&own) && nest.indices[own].kind != Kind::Output);
        let terms = match schedule.shared_sum {
            Some(index) if reads[0].uses(index) => schedule.coarsen * schedule.runs[index],
            None if is_walked => schedule.coarsen,
            _ => 1,
        };
        (offsets.len() * terms * schedule.slice_tile) as f64
    }

    /// The loads of so many turns of the inner loop.
    fn count_reads(&self, traffic: &mut Traffic, stages: &[Stage], turns: f64) {
        let (Self { nest, schedule, .. }, mut reads) = (self, self.nest.reads());
        reads.sort_by_key(|read| &read.buffer);
        for reads in reads.chunk_by(|a, b| a.is_parallel_to(b)) {
            let read = reads[0];
            let stage = stages.iter().find(|stage| stage.read.buffer == read.buffer);
            let in_rows = read.subscripts.last().is_some_and(|own| own.length.is_multiple_of(schedule.vector));
            let width = self.width(read, stage.map_or(in_rows, |own| own.has_aligned_rows(schedule.vector)));
            let elements = self.elements(reads);
            let count = elements / width as f64;
            traffic.loaded += elements;
            traffic.instructions += count;
            if let Some(stage) = stage {
                let conflicts = self.conflicts(&self.addresses(read, &|index| stage.stride(index)), width);
                traffic.staged += elements;
                traffic.shared += turns * count * conflicts;
                continue;
            }
            let sectors = self.sectors(&self.addresses(read, &|index| read.stride(index) as i64), width);
            traffic.global += turns * count * sectors;
            // What many threads read comes from a cache, and so keeps nothing in flight to memory.
            let fresh = count / nest.reuse(read).max(1.0).min(self.warp as f64) / reads.len() as f64;
            traffic.requests.loads += fresh;
            traffic.requests.bytes += fresh * sectors * SECTOR_BYTES;
        }
    }

    /// The copies to shared memory in so many steps.
    fn count_copies(&self, traffic: &mut Traffic, stages: &[Stage], steps: f64) {
        let (schedule, warp, element_bytes) = (self.schedule, self.warp as f64, self.element_bytes as usize);
        for stage in stages {
            let per_thread = stage.elements() as f64 / schedule.block_threads() as f64;
            let row_bytes = (stage.extents[stage.extents.len() - 1] * element_bytes) as f64;
            let bytes = per_thread * warp * element_bytes as f64;
            traffic.global += steps * bytes / row_bytes * (row_bytes / SECTOR_BYTES).ceil();
            traffic.shared += steps * bytes / (4 * BANKS) as f64;
            traffic.copying += steps * 6.0 * per_thread / stage.width as f64;
            traffic.held += per_thread.ceil() * f64::from(schedule.prefetch);
            let loads = if schedule.prefetch { per_thread / stage.width as f64 } else { 1.0 };
            traffic.requests.loads += loads;
            traffic.requests.bytes += loads * warp * (stage.width * element_bytes) as f64;
        }
    }
}

impl Cost {
    pub fn of(nests: &Nests, nest: &Nest, schedule: &Schedule, machine: &Machine, wide_offsets: bool) -> Self {
        let element_bytes = nests.instance.dtype.bytes();
        let counting = Counting { nest, schedule, element_bytes: element_bytes as i64, warp: machine.warp as usize };
        let (threads, sums, lanes, outputs) = (
            schedule.block_threads() as f64,
            schedule.sums() as f64,
            schedule.lanes() as f64,
            nest.dense(Kind::Output),
        );
        let mut blocks = outputs
            .iter()
            .map(|own| nest.indices[*own].length.div_ceil(schedule.span(nest, *own)) as f64)
            .product::<f64>();
        let mut terms = schedule.shared_sum.map_or(1.0, |own| nest.indices[own].length as f64);
        let mut slices = 1.0;
        let mut longest = 0.0;
        if let Some((walk, census)) = schedule.walk.as_ref().zip(nests.census.as_ref()) {
            let entries = census.entries.max(1) as f64;
            slices = if nest.has_sparse_output() { entries } else { walk.nodes(nest, census)[0].max(1.0) };
            if nest.sums_entries() {
                (terms, longest) = (entries / slices, census.longest(&walk.order[..walk.slice_modes]) as f64);
            }
            blocks *= (slices / (schedule.spread(Axis::Slices)[0] * schedule.slice_tile) as f64).ceil();
        }
        let output_use = nest.volume(&outputs) * slices / (blocks * threads / lanes * sums);
        let pieces = schedule.pieces as f64;
        blocks *= pieces;
        let per_turn = (schedule.coarsen * schedule.shared_sum.map_or(1, |own| schedule.runs[own])) as f64;
        let inner = nest.volume(&Vec::from_iter(
            nest.dense(Kind::Summed).into_iter().filter(|own| schedule.shared_sum != Some(*own)),
        ));
        let turns_for = |terms: f64| (terms / pieces / lanes).ceil() / per_turn * inner;
        let turns = turns_for(terms);
        let warps = blocks * (threads / machine.warp).ceil();
        let stages = schedule.stages(nest);

        let steps = schedule.shared_sum.map_or(1.0, |_| (terms / pieces / schedule.step as f64).ceil());
        let mut traffic = Traffic::default();
        counting.count_reads(&mut traffic, &stages, turns);
        counting.count_copies(&mut traffic, &stages, steps);
        let Traffic { loaded, staged, held, instructions, copying, mut global, mut shared, requests } = traffic;
        let (output, width) = (&nest.output, counting.width(&nest.output, true));
        global += sums / width as f64
            * counting.sectors(&counting.addresses(output, &|index| output.stride(index) as i64), width)
            * if pieces > 1.0 { 2.0 } else { 1.0 };
        let by_memory = (lanes / schedule.shuffled_lanes() as f64).log2();
        shared += sums * 2.0 * by_memory * (element_bytes / 4) as f64;

        let multiply_adds = sums * per_turn * nest.inner().len() as f64;
        let (words, limit) = ((element_bytes / 4) as f64, machine.register_limit(threads));
        // What is in shared memory is loaded late, as it comes soon. Further loops inside the sum keep an address for each load.
        let (kept, addresses) = (loaded - staged / 2.0, if inner > 1.0 { loaded } else { 0.0 });
        let needed = BASE_REGISTERS + words * (kept + held + if nest.products.is_empty() { 0.0 } else { sums });
        let taken = match (nest.products.is_empty(), schedule.interleaves()) {
            (true, _) => needed,
            (false, true) => LOOP_REGISTERS + addresses + needed,
            (false, false) => (LOOP_REGISTERS + needed).min(THRIFTY_REGISTERS),
        };
        let usage = Usage {
            blocks,
            threads,
            shared_bytes: (schedule.shared_memory(nest) * element_bytes) as f64,
            registers: (taken + if wide_offsets { BASE_REGISTERS / 2.0 } else { 0.0 }).min(limit),
            spills: needed > limit,
            independent: sums * per_turn,
            register_reuse: multiply_adds / loaded.max(1.0),
            arithmetic: 2.0 * nest.volume(&outputs) * slices * terms * inner * nest.inner().len() as f64,
            global_transactions: warps * global,
            shared_transactions: warps * shared,
            warp_instructions: warps
                * (turns * (multiply_adds + instructions + 3.0) + copying + 20.0 + 3.0 * sums * lanes.log2().max(1.0)),
            working_set: nests.elements * element_bytes as f64,
        };
        // An entry's coordinates, and then the dense operands there, are two loads in a chain.
        let chained = if nest.sums_entries() { 2.0 } else { 1.0 };
        let is_direct =
            nest.reads().iter().any(|read| !schedule.staged.contains(&read.buffer) && nest.reuse(read) < machine.warp);
        let waits = |turns: f64| {
            2.0 + if is_direct {
                chained * turns
            } else if stages.is_empty() {
                turns / 8.0
            } else {
                steps * if schedule.prefetch { 0.2 } else { 1.0 }
            }
        };
        let waiting =
            machine.load_us(&usage) * (machine.waves(&usage).ceil() * waits(turns)).max(waits(turns_for(longest)));
        let bounds_us = machine.bounds_us(&usage, waiting);
        Self {
            usage,
            requests: Requests {
                bytes: (requests.bytes / requests.loads.max(1e-9)).min(machine.warp * WIDEST_LOAD as f64),
                ..requests
            },
            bounds_us,
            launches: 1.0 + f64::from(pieces > 1.0) + f64::from(!schedule.covers(nest) && (pieces > 1.0 || !nest.adds)),
            output_use,
        }
    }
}
