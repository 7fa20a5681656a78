//! Sparse patterns in any state that a caller may pass: empty, unsorted or with duplicate entries.

use std::collections::BTreeMap;

use foretune_core::SeededRng;
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

/// These extents lie on and beside the formats' block sizes and the vector widths.
const EDGE_EXTENTS: [usize; 15] = [0, 1, 1, 2, 3, 5, 7, 8, 15, 16, 17, 31, 33, 65, 130];
/// A tensor takes only this many of the smallest extents, so that it stays small.
const TENSOR_EXTENT_CHOICES: usize = 11;

/// What an export's `prepare` takes, apart from the values.
#[derive(Clone, Debug, Default)]
pub struct Input {
    /// The extent of each mode of the sparse operand. It is empty for a dense kernel.
    pub extents: Vec<usize>,
    /// The coordinates of each entry. A matrix's entries come row by row, and a tensor's in any order.
    pub entries: Vec<Vec<usize>>,
    pub has_duplicates: bool,
    /// The ranged sizes: by index for an expression, and by name for a program.
    pub sizes: BTreeMap<char, usize>,
}

impl Input {
    /// Builds a matrix from each row's column indices, which must be distinct.
    pub fn matrix(cols: usize, rows: impl IntoIterator<Item = Vec<usize>>) -> Self {
        let rows = Vec::from_iter(rows);
        let entries = rows.iter().enumerate().flat_map(|(row, cols)| cols.iter().map(move |col| vec![row, *col]));
        Self { extents: vec![rows.len(), cols], entries: entries.collect(), ..Self::default() }
    }

    /// Draws a pattern with edge-case extents and skewed rows. Its entries may be unsorted or duplicated.
    pub fn random(modes: usize, rng: &mut SeededRng) -> Self {
        if modes == 0 {
            return Self::default();
        }
        let choices = if modes == 2 { &EDGE_EXTENTS[..] } else { &EDGE_EXTENTS[..TENSOR_EXTENT_CHOICES] };
        let extents = Vec::from_iter((0..modes).map(|_| *choices.choose(rng).unwrap()));
        let has_duplicates = rng.random_bool(0.25);
        let is_shuffled = rng.random_bool(0.3);
        let depth = extents.get(2).copied().unwrap_or(1);
        let mut entries = Vec::new();
        for row in 0..extents[0] {
            let density = *[0.0, 0.05, 0.3, 0.3, 1.0].choose(rng).unwrap();
            let mut offsets = Vec::from_iter((0..extents[1] * depth).filter(|_| rng.random_bool(density)));
            if has_duplicates {
                offsets = offsets.into_iter().flat_map(|offset| vec![offset; rng.random_range(1..3)]).collect();
            }
            if is_shuffled {
                offsets.shuffle(rng);
            }
            entries.extend(offsets.into_iter().map(|offset| [row, offset / depth, offset % depth][..modes].to_vec()));
        }
        if is_shuffled && modes == 3 {
            entries.shuffle(rng);
        }
        Self { extents, entries, has_duplicates, sizes: BTreeMap::new() }
    }

    /// Describes the input in one line.
    pub fn summary(&self) -> String {
        let repeats = if self.has_duplicates { " with repeats" } else { "" };
        format!("extents {:?}, {} entries{repeats}, sizes {:?}", self.extents, self.entries.len(), self.sizes)
    }

    /// Returns a file name whose extension suits [`Self::file_text`].
    pub fn file_name(&self) -> &'static str {
        if self.extents.len() == 2 { "a.mtx" } else { "a.tns" }
    }

    /// Prints a matrix as Matrix Market, or a tensor as `.tns` with a header. Every value is 1.
    pub fn file_text(&self) -> String {
        let join = |numbers: &[usize], base: usize| {
            String::from_iter(numbers.iter().map(|number| format!("{} ", number + base)))
        };
        let entries: String = self.entries.iter().map(|coordinates| join(coordinates, 1) + "1\n").collect();
        let extents = join(&self.extents, 0);
        let count = self.entries.len();
        match self.extents.len() {
            2 => format!("%%MatrixMarket matrix coordinate real general\n{extents}{count}\n{entries}"),
            _ => format!("3 {count}\n{extents}\n{entries}"),
        }
    }
}
