//! Statistics of a pattern: the model's view of an input. A statistic whose meaning changes needs a new name.

use foretune_core::{InputInfo, stats};

use crate::images::images;
use crate::{Coordinates, Pattern, Sparse};

/// Columns that share a cache line of 32-bit values.
const LINE: u32 = 16;
/// A column counts as recently used if it came up within this many entries.
const REUSE_WINDOWS: [usize; 3] = [256, 4096, 65_536];

/// A tensor's rows and columns are its first and last modes.
pub fn summarize(name: &str, sparse: &Sparse) -> InputInfo {
    let (summary, images) = match sparse {
        Sparse::Matrix(pattern) => (of_matrix(pattern), images(pattern)),
        Sparse::Tensor(tensor) => {
            let flat = projection(tensor);
            ([of_matrix(&flat), of_tensor(tensor)].concat(), images(&flat))
        }
    };
    let extents = sparse.extents();
    InputInfo {
        id: sparse.id(),
        name: name.to_owned(),
        rows: extents[0] as u64,
        cols: extents[extents.len() - 1] as u64,
        nonzeros: sparse.nonzeros() as u64,
        summary: summary.into_iter().map(|(name, value)| (name, value as f32)).collect(),
        images,
        parent_id: None,
    }
}

/// Every `log_` statistic is the natural log of one more than its quantity, so that zero has one too.
fn log(value: f64) -> f64 {
    value.ln_1p()
}

fn longest(lengths: &[f64]) -> f64 {
    lengths.iter().copied().fold(0.0, f64::max)
}

/// The matrix that is left when the middle mode is dropped.
fn projection(tensor: &Coordinates) -> Pattern {
    let [rows, _, cols] = tensor.extents();
    Pattern::from_entries(rows, cols, tensor.mode(0).iter().copied().zip(tensor.mode(2).iter().copied()).collect())
}

/// A slice is the entries that share their first coordinate, and a fibre those that share their first two.
fn of_tensor(tensor: &Coordinates) -> Vec<(&'static str, f64)> {
    let (mut slices, mut fibres, mut middles) = (Vec::new(), Vec::new(), tensor.mode(1));
    for slice in tensor.mode(0).chunk_by(u32::eq) {
        let own;
        (own, middles) = middles.split_at(slice.len());
        slices.push(slice.len() as f64);
        fibres.extend(own.chunk_by(u32::eq).map(|fibre| fibre.len() as f64));
    }
    vec![
        ("log_middle_extent", log(tensor.extents()[1] as f64)),
        ("log_tensor_nonzeros", log(tensor.nonzeros() as f64)),
        // Of the slices and fibres that have entries.
        ("log_slice_max", log(longest(&slices))),
        ("log_fibres_per_slice", log(fibres.len() as f64 / slices.len() as f64)),
        ("log_fibre_mean", log(stats::mean(&fibres))),
        ("log_fibre_max", log(longest(&fibres))),
        ("log_fibre_variation", log(stats::deviation(&fibres) / stats::mean(&fibres))),
    ]
}

fn of_matrix(pattern: &Pattern) -> Vec<(&'static str, f64)> {
    let (rows, cols, nonzeros) = (pattern.rows(), pattern.cols(), pattern.nonzeros());
    let of_rows = |count: usize| count as f64 / rows.max(1) as f64;
    let of_entries = |count: usize| count as f64 / nonzeros.max(1) as f64;

    let lengths: Vec<f64> = pattern.row_lengths().map(f64::from).collect();
    let mean_length = of_rows(nonzeros);
    let Locality { column_uses, reused, distance } = Locality::of(pattern);
    let column_uses: Vec<f64> = column_uses.into_iter().map(f64::from).collect();
    let pairs = |related: fn(u32, u32) -> bool| {
        of_entries((0..rows).map(|row| pattern.row(row).windows(2).filter(|w| related(w[0], w[1])).count()).sum())
    };
    let under = |shift| of_entries((1..rows).map(|row| shared(pattern.row(row - 1), pattern.row(row), shift)).sum());

    vec![
        ("log_rows", log(rows as f64)),
        ("log_cols", log(cols as f64)),
        ("log_nonzeros", log(nonzeros as f64)),
        ("log_density", log(nonzeros as f64) - log(rows as f64 * cols as f64)),
        ("log_row_mean", log(mean_length)),
        ("log_row_median", log(stats::median(&lengths))),
        ("log_row_max", log(longest(&lengths))),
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
    ]
}

struct Locality {
    column_uses: Vec<u32>,
    /// For each of the `REUSE_WINDOWS`, the entries whose column was used within it.
    reused: [usize; 3],
    /// The sum of the entries' distances from the diagonal, in columns.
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
        let summary = summarize("", &Pattern::from_entries(3, 4, vec![(0, 0), (0, 1), (1, 1), (1, 2)]).into()).summary;
        let figures = ["adjacent", "vertical", "diagonal", "reused_within_256", "empty_rows"].map(|n| summary.get(n));
        assert_eq!(figures, [0.5, 0.25, 0.5, 0.25, 1.0 / 3.0].map(Some));
    }

    #[test]
    fn a_tensor_has_the_figures_of_its_projection_and_of_its_fibres() {
        let tensor = Coordinates::from_entries([2, 5, 3], vec![[0, 1, 0], [0, 1, 2], [0, 4, 2], [1, 4, 1]]);
        let info = summarize("", &tensor.into());
        assert_eq!((info.rows, info.cols, info.nonzeros), (2, 3, 4));
        let flat = summarize("", &Pattern::from_entries(2, 3, vec![(0, 0), (0, 2), (1, 1)]).into()).summary;
        assert!(flat.iter().all(|(name, value)| info.summary.get(name) == Some(value)));
        let figures = ["log_middle_extent", "log_fibres_per_slice", "log_fibre_mean"].map(|n| info.summary.get(n));
        assert_eq!(figures, [5.0, 1.5, 4.0 / 3.0].map(|value: f64| Some(value.ln_1p() as f32)));
        let empty = summarize("", &Coordinates::from_entries([0; 3], vec![]).into());
        assert_eq!(empty.summary.get("log_fibre_mean"), None);
    }

    #[test]
    fn what_an_empty_matrix_lacks_is_absent() {
        let summary = summarize("", &Pattern::with_columns(0).into()).summary;
        assert_eq!((summary.get("log_rows"), summary.get("log_row_variation")), (Some(0.0), None));
    }
}
