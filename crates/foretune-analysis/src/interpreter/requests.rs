//! Counts what a block's memory requests ask of the banks, the L1 cache and the arrays.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::banks::wavefronts;
use super::cache::{Cache, Lookup};
use super::lanes::{Lanes, Mask, lanes_in};
use crate::counts::{LINE_BYTES, SECTOR_BYTES, WARP_THREADS};
use crate::program::{AccessMode, Instruction, Operation, locate};
use crate::ptx::StateSpace;
use crate::{Counter, Counts};

/// One warp's execution of a memory instruction.
pub(super) struct Request<'r> {
    pub instruction: &'r Instruction<'r>,
    /// The instruction's index.
    pub index: usize,
    pub space: StateSpace,
    pub addresses: &'r Lanes,
    pub mask: Mask,
    /// The bytes that each thread accesses.
    pub bytes: u64,
    pub warp: usize,
    /// The number of requests that this one stands for.
    pub weight: f64,
    /// The part of that weight which is due to the innermost loop.
    pub loop_weight: f64,
}

/// What one block does to one array.
#[derive(Clone, Copy, Default)]
pub(crate) struct ArrayUse {
    pub missed_sectors: f64,
    pub stored_sectors: f64,
    pub atomic_updates: f64,
    /// The lowest and the highest offset that the block touches.
    pub extent: Option<(i64, i64)>,
}

/// How one load instruction fares in the L1 cache.
#[derive(Clone, Copy, Default)]
pub(crate) struct LoadOutcomes {
    pub requests: f64,
    pub misses: f64,
    /// The array that it last read.
    pub array: usize,
}

/// The counts of one block's requests.
#[derive(Default)]
pub(crate) struct Requests {
    pub counts: Counts,
    pub arrays: Vec<ArrayUse>,
    /// The outcomes by the index of the instruction.
    pub loads: FxHashMap<usize, LoadOutcomes>,
}

/// The distinct addresses of a request, in ascending order.
fn distinct_addresses(request: &Request<'_>) -> SmallVec<[u64; WARP_THREADS]> {
    let mut distinct: SmallVec<[u64; WARP_THREADS]> = match request.mask {
        Mask::MAX => SmallVec::from_buf(*request.addresses),
        mask => lanes_in(mask).map(|lane| request.addresses[lane]).collect(),
    };
    distinct.sort_unstable();
    distinct.dedup();
    distinct
}

/// The passes of a request to a memory that serves one word of one address at a time.
fn serial_words(request: &Request<'_>) -> f64 {
    (distinct_addresses(request).len() as u64 * request.bytes.div_ceil(4)) as f64
}

impl Requests {
    pub(super) fn new(array_count: usize) -> Self {
        Self { arrays: vec![ArrayUse::default(); array_count], ..Self::default() }
    }

    pub(super) fn count(&mut self, request: &Request<'_>, cache: &mut Cache) {
        let weight = request.weight;
        match request.space {
            StateSpace::Shared => {
                let is_atomic = matches!(request.instruction.operation, Operation::Atomic(..));
                let passes = wavefronts(request.addresses, request.mask, request.bytes, !is_atomic);
                self.counts[Counter::SharedRequests] += weight;
                self.counts[Counter::SharedWavefronts] += weight * f64::from(passes.total);
                self.counts[Counter::BankConflicts] += weight * f64::from(passes.total - passes.ideal);
            }
            // Local memory interleaves the threads' words, so threads that use one address make one pass for each word.
            StateSpace::Local => self.counts[Counter::LocalWavefronts] += weight * serial_words(request),
            StateSpace::Const | StateSpace::Param => {
                self.counts[Counter::ConstantWords] += weight * serial_words(request);
            }
            StateSpace::Global => self.count_global(request, cache),
        }
    }

    fn count_global(&mut self, request: &Request<'_>, cache: &mut Cache) {
        let Request { instruction, weight, .. } = *request;
        let addresses = distinct_addresses(request);
        let is_load = matches!(instruction.operation, Operation::Load(_));
        let is_cached = is_load && instruction.access().is_some_and(|access| access.mode != AccessMode::Volatile);
        let mut lines = 0.0;
        let mut sectors = 0.0;
        let mut missed_sectors = 0.0;
        let mut is_miss = false;
        for in_line in addresses.chunk_by(|left, right| left / LINE_BYTES == right / LINE_BYTES) {
            let wanted: u8 =
                in_line.iter().fold(0, |wanted, address| wanted | 1 << (address % LINE_BYTES / SECTOR_BYTES));
            let Lookup { missing, waits } = match is_cached {
                true => cache.load(in_line[0] / LINE_BYTES, wanted, request.warp, request.loop_weight),
                false => Lookup { missing: wanted, waits: true },
            };
            is_miss |= waits;
            lines += weight;
            sectors += weight * f64::from(wanted.count_ones());
            missed_sectors += weight * f64::from(missing.count_ones());
        }

        let counts = &mut self.counts;
        counts[if is_load { Counter::GlobalLoads } else { Counter::GlobalStores }] += weight;
        counts[if is_load { Counter::LoadSectors } else { Counter::StoreSectors }] += sectors;
        counts[Counter::RequestedBytes] += weight * (addresses.len() as u64 * request.bytes) as f64;
        counts[Counter::GlobalLines] += lines;
        counts[Counter::GlobalWavefronts] +=
            weight * f64::from(wavefronts(request.addresses, request.mask, request.bytes, true).total);
        if is_load {
            counts[Counter::MissedSectors] += missed_sectors;
            counts[Counter::MissedLoads] += weight * f64::from(is_miss);
        }

        let (array, lowest) = locate(addresses[0]);
        if instruction.reads_memory() {
            let outcomes = self.loads.entry(request.index).or_default();
            *outcomes = LoadOutcomes {
                requests: outcomes.requests + weight,
                misses: outcomes.misses + weight * f64::from(is_miss),
                array,
            };
        }
        let Some(usage) = self.arrays.get_mut(array) else { return };
        *(if is_load { &mut usage.missed_sectors } else { &mut usage.stored_sectors }) += missed_sectors;
        if matches!(instruction.operation, Operation::Atomic(..)) {
            usage.atomic_updates += weight * f64::from(request.mask.count_ones());
        }
        let (_, highest) = locate(addresses[addresses.len() - 1]);
        usage.extent = Some(usage.extent.map_or((lowest, highest), |(low, high)| (low.min(lowest), high.max(highest))));
    }
}
