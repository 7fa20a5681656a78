//! What a layout makes of a pattern. It costs a pass over the matrix, so it is kept.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use foretune_tensor::Pattern;
use rustc_hash::FxHashMap;

use super::reuse::{Reuse, neighbours_first};
use crate::format::{Format, Layout, Steps, Tally, most_cells, renumbered};
use crate::schedule::{Numbering, Sections, Split};
use crate::target::cpu::LINE_BYTES;

/// A layout whose steps were only sampled must stay this far under the packer's limit.
const SAMPLING_MARGIN: f64 = 0.85;
/// As in the packer: writing a row's result costs about as much as two cells.
const ROW_COST: f64 = 2.0;
/// Reordering more entries than this only to count their misses would take seconds.
const MAX_REORDERED_ENTRIES: usize = 8_000_000;
/// An entry of the remainder costs this many steps.
const REMAINDER_COST: f64 = 0.4;
/// Under dynamic scheduling, the last thread finishes this share of a part later than the mean.
const LAST_PART_SHARE: f64 = 0.25;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Profile {
    /// The packer will take it.
    pub fits: bool,
    pub groups: f64,
    pub steps: f64,
    pub cells: f64,
    /// The entries that go to the remainder.
    pub left_out: f64,
    /// At `n`, the steps that are left over when the groups are walked 2^n at a time.
    pub leftover_steps: [f64; 7],
    /// Groups whose length differs from that of the one before: branches that are hard to predict.
    pub length_changes: f64,
    /// The busiest thread's work over the mean, with the rows split evenly and with the work split evenly.
    imbalance_by_rows: f64,
    imbalance_by_work: f64,
    pub longest_steps: f64,
    /// The heaviest group's share of the work.
    heaviest: f64,
}

impl Profile {
    /// The busiest thread's work over the mean.
    pub fn imbalance(&self, sections: &Sections, threads: f64) -> f64 {
        match sections.split {
            Split::None => 1.0,
            Split::Nonzeros | Split::Dynamic if sections.cuts_rows => 1.0,
            Split::Rows => self.imbalance_by_rows,
            Split::Nonzeros | Split::RowBlocks => self.imbalance_by_work,
            Split::Dynamic => (self.heaviest * threads).max(1.0 + LAST_PART_SHARE / sections.chunks as f64),
        }
    }
}

/// The size of a pattern.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub rows: usize,
    pub cols: usize,
    pub entries: usize,
}

pub(crate) struct SectionProfiles {
    /// The matrix as it is walked, before any new numbering or halving.
    whole: Arc<Pattern>,
    numbering: Option<Numbering>,
    is_half: bool,
    /// What those leave of the matrix. A copy is large, so it may be released, and is then made again on demand.
    stored: RefCell<Option<Arc<Pattern>>>,
    pub(super) shape: Shape,
    threads: usize,
    known: RefCell<FxHashMap<(&'static str, Layout), Profile>>,
    /// Whether the rows are reordered, and the log2 of the columns that count as one.
    reuses: RefCell<FxHashMap<(bool, u32), Reuse>>,
    /// For each height of a group, the share of the entries in groups that repeat no earlier one.
    novel_shares: RefCell<FxHashMap<usize, f64>>,
    /// For each width of a panel, the mean number of panels in which a row has a line.
    lines_per_row: RefCell<FxHashMap<usize, f64>>,
    by_degree: OnceCell<Box<Self>>,
    by_neighbours: OnceCell<Box<Self>>,
    half: OnceCell<Box<Self>>,
    /// In a symmetric half, the whole matrix's entries that lie between two threads' rows.
    pub(super) crossing: usize,
}

impl SectionProfiles {
    pub fn new(pattern: Arc<Pattern>, threads: usize) -> Self {
        Self::of_stored(pattern.clone(), pattern, threads)
    }

    fn of_stored(whole: Arc<Pattern>, stored: Arc<Pattern>, threads: usize) -> Self {
        Self {
            whole,
            numbering: None,
            is_half: false,
            shape: Shape { rows: stored.rows(), cols: stored.cols(), entries: stored.nonzeros() },
            stored: Some(stored).into(),
            threads,
            known: RefCell::default(),
            reuses: RefCell::default(),
            novel_shares: RefCell::default(),
            lines_per_row: RefCell::default(),
            by_degree: OnceCell::new(),
            by_neighbours: OnceCell::new(),
            half: OnceCell::new(),
            crossing: 0,
        }
    }

    /// The profiles of what the primary section stores: the matrix in its new numbering, or the half of that.
    pub(super) fn stored_by(&self, sections: &Sections) -> &Self {
        let numbered = sections.numbering.map_or(self, |numbering| {
            let cell = if numbering == Numbering::Degree { &self.by_degree } else { &self.by_neighbours };
            cell.get_or_init(|| {
                let stored = renumbered(&self.whole, numbering).into();
                Self { numbering: Some(numbering), ..Self::of_stored(self.whole.clone(), stored, self.threads) }.into()
            })
        });
        let half = || {
            let (stored, crossing) = lower_half(&numbered.stored(), self.threads);
            let profiles = Self::of_stored(self.whole.clone(), stored.into(), self.threads);
            Self { numbering: sections.numbering, is_half: true, crossing, ..profiles }.into()
        };
        if sections.symmetric { numbered.half.get_or_init(half) } else { numbered }
    }

    fn stored(&self) -> Arc<Pattern> {
        let derive = || {
            let whole = self.whole.clone();
            let numbered = self.numbering.map_or(whole, |numbering| renumbered(&self.whole, numbering).into());
            if self.is_half { lower_half(&numbered, self.threads).0.into() } else { numbered }
        };
        self.stored.borrow_mut().get_or_insert_with(derive).clone()
    }

    /// Frees the renumbered and halved copies of the pattern. What has been counted on them stays known.
    pub fn release_copies(&self) {
        self.stored.take();
        let derived = [&self.by_degree, &self.by_neighbours, &self.half];
        derived.into_iter().filter_map(OnceCell::get).for_each(|profiles| profiles.release_copies());
    }

    /// The mean number of panels in which a row has a line. It always has one in the first. `panel` is a power of two.
    pub(super) fn lines_per_row(&self, panel: usize) -> f64 {
        let count = || {
            let pattern = self.stored();
            let later_lines = |row: usize| {
                let lines = pattern.row(row).chunk_by(|left, right| (left ^ right) < panel as u32);
                lines.filter(|line| line[0] as usize >= panel).count()
            };
            1.0 + (0..pattern.rows()).map(later_lines).sum::<usize>() as f64 / pattern.rows().max(1) as f64
        };
        *self.lines_per_row.borrow_mut().entry(panel).or_insert_with(count)
    }

    /// The share of the entries in groups of this height that repeat no earlier one.
    pub(super) fn novel_share(&self, height: usize) -> f64 {
        let count = || self.whole.values().map_or(1.0, |values| values.novel_share(&self.whole, height));
        *self.novel_shares.borrow_mut().entry(height).or_insert_with(count)
    }

    /// The matrix before any new numbering or halving.
    pub fn pattern(&self) -> &Pattern {
        &self.whole
    }

    pub fn of(&self, format: &dyn Format, layout: Layout) -> Profile {
        *self.known.borrow_mut().entry((format.name(), layout)).or_insert_with(|| self.compute(format, layout))
    }

    /// The share of the entries that do not find their column in a cache, where a column takes so many bytes.
    pub(super) fn misses(&self, is_reordered: bool, column_bytes: usize, cache_bytes: usize) -> f64 {
        let shift = (LINE_BYTES / column_bytes).max(1).ilog2();
        let is_reordered = is_reordered && self.shape.entries <= MAX_REORDERED_ENTRIES;
        let mut reuses = self.reuses.borrow_mut();
        let reuse = reuses.entry((is_reordered, shift)).or_insert_with(|| {
            let pattern = &*self.stored();
            match is_reordered {
                true => Reuse::of(pattern, neighbours_first(pattern).into_iter(), shift),
                false => Reuse::of(pattern, 0..pattern.rows(), shift),
            }
        });
        reuse.misses(cache_bytes as f64 / (column_bytes << shift) as f64)
    }

    fn compute(&self, format: &dyn Format, layout: Layout) -> Profile {
        let Steps { per_group, exact } = format.steps(layout, &self.stored());
        let sum_of = |count: &dyn Fn(u32) -> u32| {
            per_group.iter().map(|tally| u64::from(count(tally.steps))).sum::<u64>() as f64
        };
        let groups = per_group.len() as f64;
        let steps = sum_of(&|steps| steps);
        let threads = self.threads as f64;
        let work_of = |tally: &Tally| {
            f64::from(tally.steps) * layout.width as f64 + f64::from(tally.left_out) * REMAINDER_COST + ROW_COST
        };
        let total_work = per_group.iter().map(work_of).sum::<f64>().max(1.0);
        let cells =
            if format.has_fill() { steps * (layout.height * layout.width) as f64 } else { self.shape.entries as f64 };

        let mut by_rows = vec![0.0; self.threads];
        let mut by_work = vec![0.0; self.threads];
        let mut before = 0.0;
        let mut heaviest = 0.0f64;
        for (group, tally) in per_group.iter().enumerate() {
            // A group goes to the thread whose share its middle lies in.
            let work = work_of(tally) / total_work;
            let thread = |middle: f64| ((middle * threads) as usize).min(self.threads - 1);
            by_rows[thread((group as f64 + 0.5) / groups)] += work;
            by_work[thread(before + work / 2.0)] += work;
            before += work;
            heaviest = heaviest.max(work);
        }
        let imbalance = |shares: Vec<f64>| shares.into_iter().fold(1.0, |most: f64, share| most.max(share * threads));
        let most_cells = most_cells(self.shape.entries) as f64 * if exact { 1.0 } else { SAMPLING_MARGIN };
        Profile {
            fits: cells <= most_cells,
            cells,
            left_out: per_group.iter().map(|tally| f64::from(tally.left_out)).sum(),
            groups,
            steps,
            leftover_steps: std::array::from_fn(|power| sum_of(&|steps| steps & ((1 << power) - 1))),
            length_changes: per_group.windows(2).filter(|pair| pair[0].steps != pair[1].steps).count() as f64,
            imbalance_by_rows: imbalance(by_rows),
            imbalance_by_work: imbalance(by_work),
            longest_steps: per_group.iter().map(|tally| tally.steps).max().unwrap_or(0).into(),
            heaviest,
        }
    }
}

/// The entries on and below the diagonal whose columns lie among their own thread's rows, and the number of the whole
/// matrix's entries that lie between two threads' rows.
fn lower_half(pattern: &Pattern, threads: usize) -> (Pattern, usize) {
    let share = pattern.nonzeros().div_ceil(threads).max(1);
    let (mut first_row, mut crossing) = (0, 0);
    let rows = (0..pattern.rows()).map(|row| {
        let part_of = |row: usize| pattern.row_ptr()[row] as usize / share;
        first_row = if part_of(row) > part_of(first_row) { row } else { first_row };
        let columns = pattern.row(row);
        let [first, end] = [first_row, row + 1].map(|edge| columns.partition_point(|col| (*col as usize) < edge));
        crossing += 2 * first;
        columns[first..end].iter().copied()
    });
    let half = Pattern::from_rows(pattern.cols(), rows);
    (half, crossing)
}
