//! The bytes that a dense nest's loops bring into each cache.

use super::cost::Counter;
use crate::compute::Read;
use crate::target::cpu::LINE_BYTES;

/// Addresses this far apart fall in the same set of a cache.
const PAGE_BYTES: f64 = 4096.0;
/// The share of a cache that a loop's data can count on.
const USABLE_SHARE: f64 = 0.75;
/// Beyond L2, a run of consecutive bytes costs as much as this many more.
const RUN_BYTES: f64 = 128.0;
/// The level of L3, which main memory fills.
const LAST_LEVEL: usize = 2;

/// A loop that covers `span` values of an index, `step` at a time.
pub(super) struct Loop {
    pub index: usize,
    pub span: usize,
    pub step: usize,
}

/// What some elements of an array take up in a cache.
#[derive(Clone, Copy, Default)]
pub(super) struct Footprint {
    /// The bytes of their cache lines.
    pub bytes: f64,
    /// The bytes of the cache that they block, which are more if they fall in few sets.
    blocked: f64,
    /// The runs of consecutive bytes.
    runs: f64,
}

/// Reads that differ only by offsets, and so share most of their lines.
struct ReadGroup<'a> {
    read: &'a Read,
    halos: Vec<Halo>,
}

/// How the offsets of a group's reads spread along an index.
struct Halo {
    index: usize,
    spread: f64,
    reads: f64,
}

pub(super) struct Traffic<'a> {
    counter: &'a Counter<'a>,
    /// The loops, from the outermost on.
    pub loops: Vec<Loop>,
    groups: Vec<ReadGroup<'a>>,
}

impl<'a> ReadGroup<'a> {
    fn new(read: &'a Read, all: &[&Read]) -> Self {
        let halo = |mode: usize| {
            let parallel = all.iter().filter(|other| other.is_parallel_to(read));
            let offsets = parallel.filter_map(|other| other.subscripts[mode].offset.number());
            let spread = (offsets.clone().max()? - offsets.clone().min()?) as f64;
            Some(Halo { index: read.subscripts[mode].steps.first()?.0, spread, reads: offsets.count() as f64 })
        };
        Self { read, halos: (0..read.subscripts.len()).filter_map(halo).collect() }
    }

    /// How many times one read's footprint the whole group has.
    fn widening(&self, spans: &[usize]) -> f64 {
        1.0 + self.halos.iter().map(|halo| (halo.spread / spans[halo.index] as f64).min(halo.reads)).sum::<f64>()
    }
}

impl<'a> Traffic<'a> {
    pub fn new(counter: &'a Counter<'a>) -> Self {
        let schedule = counter.schedule;
        let mut spans = counter.lengths.clone();
        let inner = schedule.points.iter().chain(&schedule.sums).map(|index| (*index, schedule.units[*index]));
        let narrow = |(index, size): (usize, usize)| {
            let span = spans[index];
            spans[index] = size.min(span);
            Loop { index, span, step: spans[index] }
        };
        let loops = schedule.tiles.iter().copied().chain(inner).map(narrow).collect();
        let mut reads = counter.reads.clone();
        reads.sort_by_key(|read| &read.buffer);
        reads.dedup_by(|later, earlier| later.is_parallel_to(earlier));
        Self { counter, loops, groups: reads.into_iter().map(|read| ReadGroup::new(read, &counter.reads)).collect() }
    }

    /// The bytes that a cache takes in. The outermost loop whose one iteration fits in it reads each element once.
    pub fn bytes_into(&self, level: usize, capacity: usize) -> f64 {
        let mut spans = self.counter.lengths.clone();
        let mut whole = self.total(&spans, 0, level);
        if whole.bytes <= capacity as f64 {
            return 0.0;
        }
        let mut times = 1.0;
        for (depth, &Loop { index, span, step }) in self.loops.iter().enumerate() {
            spans[index] = step;
            let iteration = self.total(&spans, depth + 1, level);
            if depth + 1 == self.loops.len() || iteration.blocked <= USABLE_SHARE * capacity as f64 {
                return times * (whole.bytes + if level > 0 { RUN_BYTES * whole.runs } else { 0.0 });
            }
            times *= span as f64 / step as f64;
            whole = iteration;
        }
        0.0
    }

    /// The footprint of the reads and the output within `depth` loops, where each index takes `spans` values.
    fn total(&self, spans: &[usize], depth: usize, level: usize) -> Footprint {
        let Counter { nest, schedule, copies, .. } = self.counter;
        let output = self.footprint(&nest.output, spans);
        // An ordinary store reads its line first, and a streaming one passes the caches by.
        let mut total = match schedule.stream {
            true => Footprint { bytes: if level == LAST_LEVEL { output.bytes } else { 0.0 }, ..Footprint::default() },
            false => Footprint { bytes: 2.0 * output.bytes, ..output },
        };
        for group in &self.groups {
            let is_copied = copies.iter().any(|copy| copy.depth <= depth && copy.read == *group.read);
            let footprint =
                if is_copied { self.packed_footprint(group.read, spans) } else { self.footprint(group.read, spans) };
            let widening = group.widening(spans);
            total.bytes += widening * footprint.bytes;
            total.blocked += widening * footprint.blocked;
            total.runs += widening * footprint.runs;
        }
        total
    }

    fn packed_footprint(&self, read: &Read, spans: &[usize]) -> Footprint {
        let used = (0..spans.len()).filter(|index| read.uses(*index));
        let bytes =
            self.counter.processor.element_bytes as f64 * used.map(|index| spans[index] as f64).product::<f64>();
        Footprint { bytes, blocked: bytes, runs: 1.0 }
    }

    /// The footprint of a read in its own array, where each index takes `spans` values.
    pub fn footprint(&self, read: &Read, spans: &[usize]) -> Footprint {
        let line_bytes = LINE_BYTES as f64;
        let mut stride = self.counter.processor.element_bytes as f64;
        let mut run_bytes = stride;
        let mut runs = 1.0;
        let mut gap = 0.0;
        for subscript in read.subscripts.iter().rev() {
            let reaches = subscript.steps.iter().map(|(index, step)| step.abs() as f64 * (spans[*index] - 1) as f64);
            let extent = (reaches.sum::<f64>() + 1.0).min(subscript.length as f64);
            if runs == 1.0 && stride <= run_bytes.max(line_bytes) {
                run_bytes += stride * (extent - 1.0);
            } else if extent > 1.0 {
                gap = if runs == 1.0 { stride } else { gap };
                runs *= extent;
            }
            stride *= subscript.length as f64;
        }
        let run_bytes = run_bytes.max(line_bytes.min(stride));
        let aliased = if gap > 0.0 { PAGE_BYTES.min(2f64.powi((gap as u64).trailing_zeros() as i32)) } else { 0.0 };
        Footprint { bytes: run_bytes * runs, blocked: run_bytes.max(aliased) * runs, runs }
    }
}
