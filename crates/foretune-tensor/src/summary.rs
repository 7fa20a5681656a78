//! Statistics of a pattern: the model's view of an input. A statistic whose meaning changes needs a new name.

use foretune_core::{Features, InputInfo, stats};

use crate::Pattern;

/// Columns that share a cache line of 32-bit values.
const LINE: u32 = 16;
/// A column counts as recently used if it came up within this many entries.
const REUSE_WINDOWS: [usize; 3] = [256, 4096, 65_536];

pub fn summarize(name: &str, pattern: &Pattern) -> InputInfo {
    let (rows, cols, nonzeros) = (pattern.rows(), pattern.cols(), pattern.nonzeros());
    let log = |value: f64| value.ln_1p();
    let of_rows = |count: usize| count as f64 / rows.max(1) as f64;
    let of_entries = |count: usize| count as f64 / nonzeros.max(1) as f64;

    let lengths: Vec<f64> = pattern.row_lengths().map(f64::from).collect();
    let mean_length = nonzeros as f64 / rows.max(1) as f64;
    let Locality { column_uses, reused, distance } = Locality::of(pattern);
    let column_uses: Vec<f64> = column_uses.into_iter().map(f64::from).collect();
    let pairs = |related: fn(u32, u32) -> bool| {
        of_entries((0..rows).map(|row| pattern.row(row).windows(2).filter(|w| related(w[0], w[1])).count()).sum())
    };
    let under = |shift| of_entries((1..rows).map(|row| shared(pattern.row(row - 1), pattern.row(row), shift)).sum());

    let summary = [
        ("log_rows", log(rows as f64)),
        ("log_cols", log(cols as f64)),
        ("log_nonzeros", log(nonzeros as f64)),
        ("log_density", log(nonzeros as f64) - log(rows as f64 * cols as f64)),
        ("log_row_mean", log(mean_length)),
        ("log_row_median", log(stats::median(&lengths))),
        ("log_row_max", log(lengths.iter().copied().fold(0.0, f64::max))),
        // Standard deviation over mean, of the entries in a row and in a column.
        ("log_row_variation", log(stats::deviation(&lengths) / mean_length)),
        ("log_col_variation", log(stats::deviation(&column_uses) / stats::mean(&column_uses))),
        // Shares of the rows.
        ("empty_rows", of_rows(lengths.iter().filter(|length| **length == 0.0).count())),
        ("short_rows", of_rows(lengths.iter().filter(|length| **length < 4.0).count())),
        ("length_changes", of_rows(lengths.windows(2).filter(|w| w[0] != w[1]).count())),
        // Shares of the entries: next to the one before, in its cache line, under one, and diagonally under one.
        ("adjacent", pairs(|before, col| col == before + 1)),
        ("same_line", pairs(|before, col| col / LINE == before / LINE)),
        ("vertical", under(0)),
        ("diagonal", under(1)),
        ("reused_within_256", of_entries(reused[0])),
        ("reused_within_4k", of_entries(reused[1])),
        ("reused_within_64k", of_entries(reused[2])),
        // The mean distance from the diagonal, in columns.
        ("log_bandwidth", log(distance / nonzeros.max(1) as f64)),
    ];
    InputInfo {
        id: pattern.id(),
        name: name.to_owned(),
        rows: rows as u64,
        cols: cols as u64,
        nonzeros: nonzeros as u64,
        summary: summary.into_iter().map(|(name, value)| (name, value as f32)).collect::<Features>(),
    }
}

struct Locality {
    column_uses: Vec<u32>,
    reused: [usize; 3],
    distance: f64,
}

impl Locality {
    fn of(pattern: &Pattern) -> Self {
        // For each column: how often it was used, and by which entry last.
        let mut columns = vec![(0u32, 0u32); pattern.cols()];
        let (mut reused, mut distance, mut entry) = ([0; 3], 0.0, 0);
        let slope = pattern.cols() as f64 / pattern.rows() as f64;
        for row in 0..pattern.rows() {
            for &col in pattern.row(row) {
                let (uses, last) = &mut columns[col as usize];
                for (count, window) in reused.iter_mut().zip(REUSE_WINDOWS) {
                    *count += usize::from(*uses > 0 && (entry - *last) as usize <= window);
                }
                (*uses, *last) = (*uses + 1, entry);
                distance += (f64::from(col) - row as f64 * slope).abs();
                entry += 1;
            }
        }
        Self { column_uses: columns.into_iter().map(|(uses, _)| uses).collect(), reused, distance }
    }
}

/// How many columns of `below` lie `shift` to the right of one of `above`.
fn shared(above: &[u32], below: &[u32], shift: u32) -> usize {
    let (mut a, mut b, mut count) = (0, 0, 0);
    while a < above.len() && b < below.len() {
        let (upper, lower) = (above[a] + shift, below[b]);
        count += usize::from(upper == lower);
        a += usize::from(upper <= lower);
        b += usize::from(lower <= upper);
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_pattern_matches_its_worked_figures() {
        // x x . .
        // . x x .
        // . . . .
        let summary = summarize("", &Pattern::from_entries(3, 4, vec![(0, 0), (0, 1), (1, 1), (1, 2)])).summary;
        let figures = ["adjacent", "vertical", "diagonal", "reused_within_256", "empty_rows"].map(|n| summary.get(n));
        assert_eq!(figures, [0.5, 0.25, 0.5, 0.25, 1.0 / 3.0].map(Some));
    }

    #[test]
    fn what_an_empty_matrix_lacks_is_absent() {
        let summary = summarize("", &Pattern::with_columns(0)).summary;
        assert_eq!((summary.get("log_rows"), summary.get("log_row_variation")), (Some(0.0), None));
    }
}
