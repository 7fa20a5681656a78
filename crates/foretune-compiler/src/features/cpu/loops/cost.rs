//! What one nest executes and moves under a schedule, and the time that a simple machine would take for it.

use crate::compute::{IndexKind, Motion, Nest, Read};
use crate::features::Inputs;
use crate::features::cpu::machine::{BANDWIDTHS, Cycles, FORK_CYCLES, OPERATIONS_PER_CYCLE, launch_cycles};
use crate::features::work::{epilogue_elements, epilogue_instructions};
use crate::schedule::{CpuSchedule, PackedCopy, Split, Traversal};
use crate::target::Processor;

/// The overhead of entering and leaving a loop.
pub(super) const LOOP_CYCLES: f64 = 3.0;
const LOADS_PER_CYCLE: f64 = 2.0;
/// Each load adds this much to the time, even where arithmetic is the bound.
const UNHIDDEN_LOAD_CYCLES: f64 = 0.05;
/// A test of a subscript's range costs this many loads, and fewer where the tiles that need none are peeled off.
const RANGE_TEST_LOADS: f64 = 0.75;
const PEELED_RANGE_TEST_LOADS: f64 = 0.3;
/// Moving one lane between a vector and memory costs this many loads, or cycles if it is stored.
const LANE_COST: f64 = 1.5;
/// A vector of every other element takes two loads and a shuffle.
const DEINTERLEAVING_LOADS: f64 = 3.0;
/// A load that is not aligned often lies in two cache lines, and so costs this many more.
const UNALIGNED_LOADS: f64 = 0.5;
const STORE_CYCLES: f64 = 1.5;
/// Halving a vector and adding the halves takes this long.
const FOLD_CYCLES: f64 = 2.0;
/// Adding up the threads' copies of a split sum takes this many sweeps over the output.
const SPLIT_SUM_SWEEPS: f64 = 3.0;

/// The figures of the busiest thread.
#[derive(Default)]
pub(super) struct Cost {
    pub threads: f64,
    /// The busiest thread's work over the mean.
    pub imbalance: f64,
    pub inner_cycles: f64,
    /// These start and finish register tiles, slices and fibres.
    pub outer_cycles: f64,
    pub copy_cycles: f64,
    /// These are spent in the nests that open and close it.
    pub other_cycles: f64,
    /// The bytes that come into L1, L2 and L3.
    pub bytes: [f64; 3],
    /// The share of the vectors' lanes that hold an element.
    pub lane_use: f64,
    /// The vectors of sums that are live at once.
    pub sums: f64,
    /// The loads for each multiply-add.
    pub loads: f64,
    pub terms_per_visit: f64,
    /// The vectors that are copied for each multiply-add.
    pub copied: f64,
    /// The stored cells for each entry, if the sparse operand is stored in a format.
    pub fill: Option<f64>,
}

impl Cost {
    pub fn of(nest: &Nest, schedule: &CpuSchedule, processor: Processor, inputs: &Inputs) -> Self {
        let counter = Counter::new(nest, schedule, processor);
        let mut cost = match &schedule.traversal {
            Traversal::Dense => counter.dense(),
            Traversal::Fibres(walk) => counter.walked(walk, inputs.census()),
            Traversal::Sections(sections) => counter.in_format(sections, inputs),
        };
        let element_bytes = processor.element_bytes as f64;
        let output_bytes = nest.output.length() * element_bytes;
        let epilogue_bytes = epilogue_elements(nest) * element_bytes / counter.threads;
        for (bytes, capacity) in cost.bytes.iter_mut().zip(counter.capacities()) {
            *bytes += epilogue_bytes * f64::from(epilogue_bytes + output_bytes / counter.threads > capacity as f64);
        }
        let sweeps = f64::from(!schedule.covers(nest) && !nest.only_updates())
            + if schedule.splits_sum(nest) { SPLIT_SUM_SWEEPS } else { 0.0 };
        let other_cycles =
            sweeps * output_bytes / BANDWIDTHS[1] + if sweeps > 0.0 { FORK_CYCLES.min(output_bytes) } else { 0.0 };
        Self { threads: counter.threads, other_cycles, ..cost }
    }

    pub fn cycles(&self) -> Cycles {
        Cycles {
            compute: self.inner_cycles + self.outer_cycles,
            memory: self.bytes.iter().zip(BANDWIDTHS).map(|(bytes, bandwidth)| bytes / bandwidth).fold(0.0, f64::max),
            unhidden: self.copy_cycles + self.other_cycles,
            launch: launch_cycles(self.threads),
        }
    }
}

/// The time that these instructions take to issue, if it is no less than `latency_cycles`.
pub(super) fn issue_cycles(operations: f64, loads: f64, latency_cycles: f64) -> f64 {
    (operations / OPERATIONS_PER_CYCLE).max(loads / LOADS_PER_CYCLE).max(latency_cycles) + UNHIDDEN_LOAD_CYCLES * loads
}

/// Counts what the busiest thread does in a nest's counted loops.
pub(super) struct Counter<'a> {
    pub nest: &'a Nest,
    pub schedule: &'a CpuSchedule,
    pub processor: Processor,
    pub looped: Vec<usize>,
    pub reads: Vec<&'a Read>,
    pub copies: Vec<PackedCopy>,
    /// The values of each index in the thread's part.
    pub lengths: Vec<usize>,
    pub threads: f64,
}

impl<'a> Counter<'a> {
    fn new(nest: &'a Nest, schedule: &'a CpuSchedule, processor: Processor) -> Self {
        let is_threaded = match &schedule.traversal {
            Traversal::Dense => schedule.split.is_some(),
            Traversal::Fibres(walk) => walk.chunks > 0 || walk.follows_row_blocks,
            Traversal::Sections(sections) => sections.split != Split::None,
        };
        let threads = if is_threaded { processor.threads } else { 1 };
        let mut lengths = Vec::from_iter(nest.indices.iter().map(|index| index.length));
        let split = schedule.split.map(|index| (index, threads / schedule.ways()));
        for (index, ways) in split.into_iter().chain(schedule.cosplit) {
            let unit = schedule.units[index];
            lengths[index] = lengths[index].min(lengths[index].div_ceil(unit).div_ceil(ways) * unit);
        }
        let copies = if schedule.packed.is_empty() { Vec::new() } else { schedule.copies(nest) };
        let threads = threads as f64;
        Self { nest, schedule, processor, looped: nest.looped(), reads: nest.reads(), copies, lengths, threads }
    }

    /// The bytes of L1, L2 and L3 that a thread has.
    pub fn capacities(&self) -> [usize; 3] {
        let hardware = self.processor.hardware;
        [hardware.l1_bytes, hardware.l2_bytes, hardware.l3_bytes / self.threads as usize]
    }

    /// The instructions that cover an index.
    pub fn vectors(&self, index: usize) -> f64 {
        self.lengths[index].div_ceil(self.schedule.lanes(index)) as f64
    }

    /// The register tiles that cover an index.
    pub fn iterations(&self, index: usize) -> f64 {
        self.lengths[index].div_ceil(self.schedule.units[index]) as f64
    }

    /// The mean number of vectors that one register tile has along these indices.
    pub fn unrolled(&self, indices: &[usize]) -> f64 {
        product(indices, |index| self.vectors(index) / self.iterations(index))
    }

    /// The vectors that cover all the counted loops.
    pub fn all_vectors(&self) -> f64 {
        product(&self.looped, |index| self.vectors(index))
    }

    fn is_copied(&self, read: &Read) -> bool {
        self.copies.iter().any(|copy| copy.read == *read)
    }

    /// What one vector or scalar costs, in plain loads, where it comes straight from the operand.
    pub fn load_cost(&self, read: &Read) -> f64 {
        let schedule = self.schedule;
        let needing_tests = read.subscripts.iter().filter(|mode| mode.modulus.is_some() || mode.may_leave(self.nest));
        let tests = needing_tests.count() as f64;
        let is_peeled = schedule.peel && !self.is_copied(read);
        let tested = 1.0 + tests * if is_peeled { PEELED_RANGE_TEST_LOADS } else { RANGE_TEST_LOADS };
        match schedule.along.map(|index| (index, read.motion(index))) {
            Some((index, _)) if read.is_strided(index) => LANE_COST * schedule.width as f64 * tested,
            Some((_, Motion::Along { step: 2, .. })) => DEINTERLEAVING_LOADS * tested,
            Some((_, Motion::Along { mode, .. }))
                if tests > 0.0 || !read.subscripts[mode].length.is_multiple_of(schedule.width) =>
            {
                UNALIGNED_LOADS + tested
            }
            _ => tested,
        }
    }

    /// The loads and prefetches of one read, in all the iterations of the counted loops.
    pub fn loads(&self, read: &Read) -> f64 {
        let count =
            product(&self.looped, |index| if read.uses(index) { self.vectors(index) } else { self.iterations(index) });
        let is_prefetched = self.schedule.prefetch > 0 && self.schedule.along.is_some_and(|index| read.uses(index));
        count * (if self.is_copied(read) { 1.0 } else { self.load_cost(read) } + f64::from(is_prefetched))
    }

    /// The time to write the dense output indices once, where the lanes of `together` sums are added up at a time.
    pub fn write_cycles(&self, together: usize) -> f64 {
        let width = self.schedule.width as f64;
        let store_cycles = match self.schedule.along {
            Some(index) if self.nest.indices[index].kind == IndexKind::Reduced => {
                STORE_CYCLES + FOLD_CYCLES * width.log2() / together as f64
            }
            Some(index) if !self.nest.output.is_consecutive(index) => LANE_COST * width,
            _ => STORE_CYCLES,
        };
        let epilogue_cycles = epilogue_instructions(self.nest) / OPERATIONS_PER_CYCLE;
        product(&self.schedule.points, |index| self.vectors(index)) * (store_cycles + epilogue_cycles)
    }

    pub fn lane_use(&self) -> f64 {
        let lanes = match self.schedule.along {
            Some(index) => self.lengths[index] as f64 / self.vectors(index),
            None => self.schedule.width as f64,
        };
        lanes / self.processor.vector_lanes as f64
    }
}

pub(super) fn product(indices: &[usize], count: impl Fn(usize) -> f64) -> f64 {
    indices.iter().copied().map(count).product()
}
