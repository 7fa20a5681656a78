//! The passes that a request takes through 32 banks of four bytes, as shared memory and the L1 cache have them.

use smallvec::SmallVec;

use super::lanes::{Lanes, Mask, lanes_in};
use crate::counts::WARP_THREADS;

const BANKS: u64 = 32;
const BANK_BYTES: u64 = 4;

/// The passes of one request, which the profiler calls wavefronts.
#[derive(Clone, Copy, Default)]
pub(super) struct Wavefronts {
    pub total: u32,
    /// The passes that the request would take with no bank conflict.
    pub ideal: u32,
}

/// Counts the passes of a request in which each active thread accesses this many bytes.
///
/// A pass delivers 128 bytes, so a warp's 8-byte accesses are served by halves, and its 16-byte accesses by quarters.
/// Twice as many threads are served together if the threads of every pair share an address.
pub(super) fn wavefronts(addresses: &Lanes, mask: Mask, bytes: u64, shares_addresses: bool) -> Wavefronts {
    let words = bytes.div_ceil(BANK_BYTES).min(BANKS);
    let is_paired = |distance: usize| {
        lanes_in(mask).all(|lane| mask >> (lane ^ distance) & 1 == 0 || addresses[lane] == addresses[lane ^ distance])
    };
    let serves_pairs = words > 1 && shares_addresses && (is_paired(1) || is_paired(2));
    let group_threads = WARP_THREADS as u32 / words as u32 * if serves_pairs { 2 } else { 1 };
    let groups = (0..Mask::BITS).step_by(group_threads as usize);
    let groups = groups.map(|first| mask & ((Mask::MAX >> (Mask::BITS - group_threads)) << first));
    groups.filter(|group| *group != 0).fold(Wavefronts::default(), |sum, group| Wavefronts {
        total: sum.total + conflict_degree(addresses, group, words, shares_addresses),
        ideal: sum.ideal + 1,
    })
}

/// The most accesses that fall on one bank. An aligned access of several words takes neighbouring banks, so the banks
/// are taken in groups of that many.
fn conflict_degree(addresses: &Lanes, group: Mask, words: u64, shares_addresses: bool) -> u32 {
    let shift = (BANK_BYTES * words).ilog2();
    let bank_mask = BANKS / words.next_power_of_two() - 1;
    let mut first_in_bank = [u64::MAX; BANKS as usize];
    let mut conflicting: SmallVec<[u64; WARP_THREADS]> = SmallVec::new();
    for lane in lanes_in(group) {
        let unit = addresses[lane] >> shift;
        let first = &mut first_in_bank[(unit & bank_mask) as usize];
        if *first == u64::MAX {
            *first = unit;
        } else if !shares_addresses || (*first != unit && !conflicting.contains(&unit)) {
            conflicting.push(unit);
        }
    }
    let mut further_accesses = [0; BANKS as usize];
    let degrees = conflicting.iter().map(|unit| {
        further_accesses[(unit & bank_mask) as usize] += 1;
        further_accesses[(unit & bank_mask) as usize]
    });
    1 + degrees.max().unwrap_or(0)
}
