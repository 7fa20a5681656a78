//! Which of a large matrix's values are equal. A kernel can then store fewer of them.
//!
//! The values themselves are not kept. Each entry has a *key*, and entries with equal values have equal keys.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::pattern::Pattern;

/// A smaller matrix stays in a cache, where its bytes do not bound a kernel, so readers keep no keys for it.
pub(crate) const MIN_KEYED_ENTRIES: usize = 1 << 20;
/// A matrix has few values if a byte can name each.
const MAX_FEW_VALUES: usize = 256;
/// A matrix is nearly symmetric if this share of its entries equals the entry across the diagonal.
const MIN_MIRRORED_SHARE: f64 = 0.9;
/// A matrix repeats itself if at most this share of its entries lies in rows that repeat no earlier one.
const MAX_NOVEL_SHARE: f64 = 0.5;
/// Repeats are sought among this many earlier slices.
const REMEMBERED_SLICES: usize = 1 << 16;

/// The equalities among a matrix's values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueStructure {
    keys: Vec<u32>,
    /// The number of different values, if there are few.
    distinct: Option<usize>,
    /// The entries that equal the entry across the diagonal. Those on the diagonal count.
    mirrored: usize,
    /// For each row, a hash of its keys and of its columns' distances from the diagonal.
    row_hashes: Vec<u32>,
    /// The entries in rows that repeat no earlier one.
    novel: usize,
}

/// The key of a value that has these bits. It is the finaliser of SplitMix64.
pub fn value_key(bits: u64) -> u32 {
    let mixed = bits.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (mixed >> 32) as u32
}

impl ValueStructure {
    /// `entries` has the row, the column and the key of each of the pattern's entries, in any order and with any repeats.
    /// The result is `None` if the values have no structure that a kernel can use.
    pub(crate) fn find(pattern: &Pattern, entries: impl Iterator<Item = (u32, u32, u32)>) -> Option<Self> {
        let mut keys = vec![0u32; pattern.nonzeros()];
        let mut next = 0;
        entries.for_each(|(row, col, key)| {
            let position = pattern.position(row as usize, col, next).expect("the pattern was made of these entries");
            keys[position] = keys[position].wrapping_add(key);
            next = position + 1;
        });
        let hash_row = |row: usize| {
            let entries = pattern.row(row).iter().zip(&keys[pattern.row_ptr()[row] as usize..]);
            entries.fold(0, |hash, (col, key)| FxBuildHasher.hash_one((hash, col.wrapping_sub(row as u32), key))) as u32
        };
        let row_hashes = Vec::from_iter((0..pattern.rows()).map(hash_row));
        let structure = Self {
            distinct: count_few(&keys),
            mirrored: count_mirrored(pattern, &keys),
            novel: count_novel(pattern, &row_hashes, 1),
            row_hashes,
            keys,
        };
        (structure.distinct.is_some() || structure.is_nearly_symmetric() || structure.has_repeats())
            .then_some(structure)
    }

    /// The key of each entry, in the pattern's order.
    pub fn keys(&self) -> &[u32] {
        &self.keys
    }

    /// The number of different values, if it is at most 256.
    pub fn distinct(&self) -> Option<usize> {
        self.distinct
    }

    pub fn is_symmetric(&self) -> bool {
        self.mirrored == self.keys.len()
    }

    /// Whether all but a few entries, such as those of boundary conditions, equal the entry across the diagonal.
    pub fn is_nearly_symmetric(&self) -> bool {
        self.mirrored as f64 >= MIN_MIRRORED_SHARE * self.keys.len() as f64
    }

    /// Whether most rows are earlier rows that have moved along the diagonal, as in a stencil.
    pub fn has_repeats(&self) -> bool {
        self.novel as f64 <= MAX_NOVEL_SHARE * self.keys.len() as f64
    }

    /// The share of the pattern's entries in slices of this height that repeat no earlier slice.
    pub fn novel_share(&self, pattern: &Pattern, height: usize) -> f64 {
        count_novel(pattern, &self.row_hashes, height) as f64 / self.keys.len().max(1) as f64
    }

    /// The counts that decide a kernel's time. Other values with the same equalities have the same counts.
    pub(crate) fn counts(&self) -> [u64; 3] {
        [self.distinct.unwrap_or(0), self.mirrored, self.novel].map(|count| count as u64)
    }
}

fn count_few(keys: &[u32]) -> Option<usize> {
    let mut seen = FxHashSet::default();
    let are_few = keys.chunk_by(u32::eq).all(|run| !seen.insert(run[0]) || seen.len() <= MAX_FEW_VALUES);
    are_few.then_some(seen.len())
}

fn count_mirrored(pattern: &Pattern, keys: &[u32]) -> usize {
    if pattern.rows() != pattern.cols() {
        return 0;
    }
    // The rows ascend, so each row's entries are met in order as the twins of other rows' entries.
    let (row_ptr, columns) = (pattern.row_ptr(), pattern.col_idx());
    let mut cursors = Vec::from_iter(row_ptr.windows(2).map(|span| span[0]..span[1]));
    let mut mirrored = 0;
    for (span, row) in row_ptr.windows(2).zip(0..) {
        for entry in (span[0] as usize..span[1] as usize).skip_while(|entry| columns[*entry] < row) {
            let twins = &mut cursors[columns[entry] as usize];
            while twins.start < twins.end && columns[twins.start as usize] < row {
                twins.start += 1;
            }
            let twin = twins.start as usize;
            if twins.start < twins.end && columns[twin] == row && keys[twin] == keys[entry] {
                mirrored += if twin == entry { 1 } else { 2 };
            }
        }
    }
    mirrored
}

fn count_novel(pattern: &Pattern, row_hashes: &[u32], height: usize) -> usize {
    let mut remembered = vec![None; REMEMBERED_SLICES];
    let entries_before = |slice: usize| pattern.row_ptr()[pattern.rows().min(slice * height)] as usize;
    let novel_entries = |(slice, hashes): (usize, &[u32])| {
        let hash = FxBuildHasher.hash_one(hashes);
        let is_repeat = remembered[hash as usize % REMEMBERED_SLICES].replace(hash) == Some(hash);
        if is_repeat { 0 } else { entries_before(slice + 1) - entries_before(slice) }
    };
    row_hashes.chunks(height).enumerate().map(novel_entries).sum()
}

#[cfg(test)]
mod tests {
    use crate::{Pattern, value_key};

    /// A tridiagonal matrix of 1,000 rows, whose entries are listed backwards.
    fn tridiagonal(value: impl Fn(u32, u32) -> u32) -> Pattern {
        let entries =
            (0..1000u32).flat_map(|row| (row.saturating_sub(1)..1000.min(row + 2)).map(move |col| (row, col)));
        let keyed = entries.clone().rev().map(|(row, col)| (row, col, value_key(value(row, col).into())));
        Pattern::from_entries(1000, 1000, entries.collect()).with_value_keys(keyed)
    }

    #[test]
    fn each_kind_of_structure_is_found_alone() {
        let kinds = |pattern: Pattern| {
            pattern.values().map(|values| (values.distinct(), values.is_symmetric(), values.has_repeats()))
        };
        assert_eq!(kinds(tridiagonal(|row, col| 3 * row + col)), None);
        assert_eq!(kinds(tridiagonal(|row, col| row + col)), Some((None, true, false)));
        assert_eq!(kinds(tridiagonal(|row, col| row % 100 * 3 + col + 1 - row)), Some((None, false, true)));
        assert_eq!(
            kinds(tridiagonal(|row, col| value_key((3 * row + col).into()) % 50)),
            Some((Some(50), false, false))
        );
    }

    #[test]
    fn one_unequal_pair_leaves_a_matrix_nearly_symmetric() {
        let pattern = tridiagonal(|row, col| if (row, col) == (0, 1) { 9999 } else { row + col });
        assert!(pattern.values().is_some_and(|values| values.is_nearly_symmetric() && !values.is_symmetric()));
    }

    #[test]
    fn the_id_follows_the_equalities_and_not_the_values() {
        let symmetric = tridiagonal(|row, col| row + col);
        assert_eq!(symmetric.id(), tridiagonal(|row, col| 7 * (row + col)).id());
        assert_ne!(symmetric.id(), tridiagonal(|_, _| 1).id());
        assert_eq!(tridiagonal(|row, col| 3 * row + col).id(), symmetric.transposed().id());
    }
}
