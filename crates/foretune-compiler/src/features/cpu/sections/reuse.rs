//! How soon a walk over the rows comes back to a column, and so how often a cache has lost it by then.

use std::collections::VecDeque;

use foretune_tensor::Pattern;

/// Gaps are counted in bins whose bounds grow by this root of 2.
const BINS_PER_DOUBLING: f64 = 4.0;

/// For each bin, the mean number of columns that so many entries in a row read, and the share of gaps that are longer.
pub(super) struct Reuse(Vec<[f64; 2]>);

impl Reuse {
    /// Calls follow each other, so a column's first use comes after its last. `2^shift` neighbours count as one column.
    pub fn of(pattern: &Pattern, rows: impl Iterator<Item = usize>, shift: u32) -> Self {
        let entries = pattern.nonzeros() as u32;
        let bin = |gap: u32| (f64::from(gap).log2() * BINS_PER_DOUBLING).ceil() as usize;
        let mut counts = vec![0u32; bin(entries.max(1)) + 1];
        let mut uses = vec![[0u32; 2]; (pattern.cols() >> shift) + 1];
        for (col, entry) in rows.flat_map(|row| pattern.row(row)).zip(1..) {
            match &mut uses[(col >> shift) as usize] {
                unused @ [0, _] => *unused = [entry; 2],
                [_, last] => counts[bin(entry - std::mem::replace(last, entry))] += 1,
            }
        }
        uses.iter().filter(|[first, _]| *first > 0).for_each(|[first, last]| counts[bin(entries - last + first)] += 1);

        // Each step brings a new column as often as gaps are longer than the steps so far.
        let mut longer = 1.0;
        let mut columns = 0.0;
        let mut before = 0.0;
        let point = |(bin, count): (usize, u32)| {
            let bound = (bin as f64 / BINS_PER_DOUBLING).exp2();
            columns += longer * (bound - std::mem::replace(&mut before, bound));
            longer = (longer - f64::from(count) / f64::from(entries.max(1))).max(0.0);
            [columns, longer]
        };
        Self(counts.into_iter().enumerate().map(point).collect())
    }

    /// The share of the entries whose column is not among so many that were read last.
    pub fn misses(&self, columns: f64) -> f64 {
        self.0.partition_point(|[read, _]| *read <= columns).checked_sub(1).map_or(1.0, |bin| self.0[bin][1])
    }
}

/// Breadth first through shared columns. It stands in for the packer's order, which gains about as much.
pub(super) fn neighbours_first(pattern: &Pattern) -> Vec<usize> {
    let users = pattern.transposed();
    let mut order = Vec::with_capacity(pattern.rows());
    let mut queue = VecDeque::new();
    let mut is_queued = vec![false; pattern.rows()];
    let mut is_read = vec![false; pattern.cols()];
    let claim = |flags: &mut [bool], place: usize| !std::mem::replace(&mut flags[place], true);
    for start in 0..pattern.rows() {
        queue.extend(claim(&mut is_queued, start).then_some(start));
        while let Some(row) = queue.pop_front() {
            order.push(row);
            for &col in pattern.row(row).iter().filter(|col| claim(&mut is_read, **col as usize)) {
                queue.extend(
                    users
                        .row(col as usize)
                        .iter()
                        .map(|user| *user as usize)
                        .filter(|user| claim(&mut is_queued, *user)),
                );
            }
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_that_take_turns_miss_until_the_cache_holds_a_turn_or_they_are_reordered() {
        // Each row has one of 100 columns, in turns.
        let pattern = Pattern::from_entries(1000, 100, (0..1000).map(|row| (row, row % 100)).collect());
        let given = Reuse::of(&pattern, 0..1000, 0);
        assert_eq!([given.misses(80.0), given.misses(120.0)], [1.0, 0.0]);
        assert!((Reuse::of(&pattern, neighbours_first(&pattern).into_iter(), 0).misses(80.0) - 0.1).abs() < 1e-9);
    }
}
