//! Counts the steps that a format makes of a pattern, with the packers' own C, which `build.rs` compiles in.

use std::cmp::Reverse;
use std::ffi::{CString, c_char, c_int};
use std::ptr;

use foretune_core::SeededRng;
use foretune_tensor::Pattern;
use rand::{RngExt, SeedableRng};

use super::{Format, Layout};
use crate::schedule::Numbering;

/// A larger matrix has its steps counted in a random share of its groups, with about this many entries.
const SAMPLED_ENTRIES: f64 = 4e5;
/// This many are enough for a layout that cannot store too many zeros.
const ROUGH_ENTRIES: f64 = 5e4;
/// But the sample has about this many groups at least.
const FEWEST_SAMPLED_GROUPS: f64 = 200.0;

/// What a format makes of one group. This is `ft_tally`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Tally {
    pub steps: u32,
    pub left_out: u32,
}

pub(crate) struct Steps {
    pub per_group: Vec<Tally>,
    /// This is false where the counts were extrapolated from a sample of the groups.
    pub exact: bool,
}

/// Consecutive entries of one row. This is `ft_line`, whose row no `place` function reads.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Line {
    row: u32,
    first: u32,
    length: u32,
}

unsafe extern "C" {
    safe fn foretune_max_cells(entries: i64) -> i64;

    fn foretune_number(by_degree: c_int, size: i64, ptr: *const u32, idx: *const u32, old_of: *mut u32) -> c_int;

    fn foretune_count_steps(
        name: *const c_char,
        idx: *const u32,
        entries: i64,
        cols: i64,
        height: i64,
        width: i64,
        span: i64,
        min_step_entries: i64,
        max_line_entries: i64,
        entry_step: *mut i32,
        entry_offset: *mut u8,
        lines: *const Line,
        groups: i64,
        runs: i64,
        tallies: *mut Tally,
    ) -> c_int;
}

/// The most cells that a packer stores for this number of entries.
pub(crate) fn most_cells(entries: usize) -> usize {
    foretune_max_cells(entries as i64) as usize
}

/// A square pattern as the packer renumbers it.
pub(crate) fn renumbered(pattern: &Pattern, numbering: Numbering) -> Pattern {
    let size = pattern.rows();
    assert!(size == pattern.cols() && i32::try_from(size.max(pattern.nonzeros())).is_ok());
    let mut old_of = vec![0; size];
    // SAFETY: a pattern is valid CSR, and this one is square and fits signed indices. The C code writes `size` elements
    // of `old_of`, and keeps no pointer.
    let is_numbered = unsafe {
        let by_degree = (numbering == Numbering::Degree).into();
        foretune_number(
            by_degree,
            size as i64,
            pattern.row_ptr().as_ptr(),
            pattern.col_idx().as_ptr(),
            old_of.as_mut_ptr(),
        )
    };
    assert!(is_numbered != 0, "out of memory");
    let mut new_of = vec![0; size];
    old_of.iter().zip(0..).for_each(|(old, new)| new_of[*old as usize] = new);
    Pattern::from_rows(
        size,
        old_of.iter().map(|old| pattern.row(*old as usize).iter().map(|col| new_of[*col as usize])),
    )
}

pub(super) fn steps(format: &dyn Format, layout: Layout, pattern: &Pattern) -> Steps {
    if format.properties().needs_sorted_rows {
        return sampled_steps(format, layout, pattern);
    }
    // The format reads only the rows' lengths, so it is cheap to count every group.
    let mut lengths = Vec::from_iter(pattern.row_lengths());
    for window in lengths.chunks_mut(layout.sorted).filter(|window| window.len() > 1) {
        window.sort_unstable_by_key(|length| Reverse(*length));
    }
    let mut per_group = Vec::with_capacity(lengths.len().div_ceil(layout.height));
    // The lines of one batch stay in the cache.
    for batch in lengths.chunks(1024 * layout.height) {
        per_group.extend(place(format, layout, pattern.cols(), batch, &[]));
    }
    Steps { per_group, exact: true }
}

/// Counts the steps of some groups, and takes the others to have as many for each of their entries.
fn sampled_steps(format: &dyn Format, layout: Layout, pattern: &Pattern) -> Steps {
    let mut order = Vec::from_iter(0..pattern.rows() as u32);
    for window in order.chunks_mut(layout.sorted).filter(|window| window.len() > 1) {
        window.sort_by_key(|&row| Reverse(pattern.row(row as usize).len()));
    }
    let groups = pattern.rows().div_ceil(layout.height);
    let wanted = if layout.least > 0 { ROUGH_ENTRIES } else { SAMPLED_ENTRIES };
    let share = (wanted / pattern.nonzeros() as f64).max(FEWEST_SAMPLED_GROUPS / groups as f64).min(1.0);
    let mean = pattern.nonzeros() as f64 / groups as f64;
    // Heavy groups weigh most in the total, so they are drawn in proportion to their entries.
    let chance = |entries: u32| if share == 1.0 { 1.0 } else { (share * f64::from(entries) / mean).min(1.0) };

    let mut rng = SeededRng::seed_from_u64(0);
    let mut group_entries = Vec::with_capacity(groups);
    let mut drawn = Vec::new();
    let mut lengths = Vec::new();
    let mut columns = Vec::new();
    for (group, rows) in order.chunks(layout.height).enumerate() {
        let rows = rows.iter().map(|&row| pattern.row(row as usize));
        let entries = rows.clone().map(<[u32]>::len).sum::<usize>() as u32;
        group_entries.push(entries);
        if rng.random_bool(chance(entries)) {
            drawn.push(group);
            lengths.extend(rows.clone().map(|row| row.len() as u32));
            rows.for_each(|row| columns.extend_from_slice(row));
        }
    }
    let tallies = place(format, layout, pattern.cols(), &lengths, &columns);

    let mut per_entry = [0.0; 2];
    let mut sampled = 0.0;
    for (entries, tally) in drawn.iter().map(|group| group_entries[*group]).zip(&tallies) {
        if chance(entries) < 1.0 {
            per_entry[0] += f64::from(tally.steps) / f64::from(entries);
            per_entry[1] += f64::from(tally.left_out) / f64::from(entries);
            sampled += 1.0;
        }
    }
    let per_entry = if sampled > 0.0 { per_entry.map(|sum| sum / sampled) } else { [1.0, 0.0] };
    // Rounding carries over, or groups of a few entries would all lose their share.
    let mut owed = [0.0; 2];
    let mut estimate = |entries: u32| {
        let [steps, left_out] = [0, 1].map(|kind| {
            let exact = f64::from(entries) * per_entry[kind] + owed[kind];
            owed[kind] = exact - exact.round();
            exact.round() as u32
        });
        Tally { steps, left_out }
    };
    let mut counted = drawn.into_iter().zip(tallies).peekable();
    let per_group = group_entries.into_iter().enumerate().map(|(group, entries)| {
        counted.next_if(|(next, _)| *next == group).map_or_else(|| estimate(entries), |(_, tally)| tally)
    });
    Steps { per_group: per_group.collect(), exact: share == 1.0 }
}

/// Runs the format's `place` function on groups of rows with these lengths. `columns` has those rows' columns, one
/// row after the other, or is empty if the format does not read them.
fn place(format: &dyn Format, layout: Layout, cols: usize, lengths: &[u32], columns: &[u32]) -> Vec<Tally> {
    let mut entries = 0;
    let mut lines = Vec::from_iter(lengths.iter().map(|&length| {
        entries += length;
        Line { row: 0, first: entries - length, length }
    }));
    lines.resize(lines.len().next_multiple_of(layout.height), Line::default());
    let reads_columns = format.properties().needs_sorted_rows;
    assert!(!reads_columns || (columns.len() == entries as usize && (entries == 0 || layout.span <= cols)));
    assert!(i32::try_from(cols.max(entries as usize)).is_ok());

    let name = CString::new(format.name()).expect("a format's name is a word");
    let mut entry_step = vec![0; columns.len()];
    let mut entry_offset = vec![0; columns.len()];
    let mut tallies = vec![Tally::default(); lines.len() / layout.height];
    // SAFETY: the C code reads `height` lines and writes one tally for each group. It touches the three arrays of
    // entries only within a line, and they are as long as all the lines together. A format that does not read the
    // columns gets null arrays, which it tests for. The C code refuses a layout that its local arrays cannot hold, and
    // it keeps no pointer.
    let is_placed = unsafe {
        foretune_count_steps(
            name.as_ptr(),
            if reads_columns { columns.as_ptr() } else { ptr::null() },
            entries.into(),
            cols as i64,
            layout.height as i64,
            layout.width as i64,
            layout.span as i64,
            layout.least as i64,
            layout.longest as i64,
            if reads_columns { entry_step.as_mut_ptr() } else { ptr::null_mut() },
            if reads_columns { entry_offset.as_mut_ptr() } else { ptr::null_mut() },
            lines.as_ptr(),
            tallies.len() as i64,
            format.runs(layout).len() as i64,
            tallies.as_mut_ptr(),
        )
    };
    assert!(is_placed != 0, "{format:?} has no folder, or no layout {layout:?}");
    tallies
}
