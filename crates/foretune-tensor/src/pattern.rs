//! The positions of a sparse matrix's entries.

use foretune_core::digest;

use crate::values::ValueStructure;

/// A part that has too few entries grows by its rows divided by this.
const PART_GROWTH_DIVISOR: usize = 16;

/// A pattern in compressed sparse row (CSR) form. Columns ascend within each row, without repeats.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    cols: usize,
    row_ptr: Vec<u32>,
    col_idx: Vec<u32>,
    values: Option<ValueStructure>,
}

impl Pattern {
    /// A pattern with no rows yet. They are added with [`Self::push_row`].
    pub(crate) fn with_columns(cols: usize) -> Self {
        Self { cols, row_ptr: vec![0], col_idx: Vec::new(), values: None }
    }

    /// Adds a row whose columns come in any order, repeats included. It empties `columns`, so the buffer can be reused.
    pub(crate) fn push_row(&mut self, columns: &mut Vec<u32>) {
        columns.sort_unstable();
        columns.dedup();
        assert!(columns.last().is_none_or(|&last| (last as usize) < self.cols), "a column is out of range");
        self.col_idx.append(columns);
        self.row_ptr.push(self.col_idx.len() as u32);
    }

    /// Takes (row, column) pairs in any order, repeats included.
    pub fn from_entries(rows: usize, cols: usize, entries: Vec<(u32, u32)>) -> Self {
        let (offsets, columns) = counting_sort(rows, entries.iter().copied());
        drop(entries);
        Self::from_rows(
            cols,
            offsets.windows(2).map(|span| columns[span[0] as usize..span[1] as usize].iter().copied()),
        )
    }

    pub fn rows(&self) -> usize {
        self.row_ptr.len() - 1
    }

    pub fn cols(&self) -> usize {
        self.cols
    }

    pub fn nonzeros(&self) -> usize {
        self.col_idx.len()
    }

    pub fn row_ptr(&self) -> &[u32] {
        &self.row_ptr
    }

    pub fn col_idx(&self) -> &[u32] {
        &self.col_idx
    }

    /// The columns of a row's entries, ascending.
    pub fn row(&self, row: usize) -> &[u32] {
        &self.col_idx[self.row_ptr[row] as usize..self.row_ptr[row + 1] as usize]
    }

    pub fn row_lengths(&self) -> impl Iterator<Item = u32> + Clone + '_ {
        self.row_ptr.windows(2).map(|span| span[1] - span[0])
    }

    pub fn transposed(&self) -> Self {
        let entries = (0..self.rows()).flat_map(|row| self.row(row).iter().map(move |&col| (col, row as u32)));
        let (row_ptr, col_idx) = counting_sort(self.cols, entries);
        Self { cols: self.rows(), row_ptr, col_idx, values: None }
    }

    /// A pattern of these rows. The columns of each come in any order.
    pub fn from_rows<Row: IntoIterator<Item = u32>>(cols: usize, rows: impl Iterator<Item = Row>) -> Self {
        let mut pattern = Self::with_columns(cols);
        let mut columns = Vec::new();
        for row in rows {
            row.into_iter().for_each(|col| columns.push(col));
            pattern.push_row(&mut columns);
        }
        pattern
    }

    /// Leading rows, with the same share of the columns, that have a little more than this many entries. It keeps the
    /// equalities among their values.
    pub fn leading_part(&self, entries: usize) -> Self {
        let cols_of = |rows: usize| (rows * self.cols).div_ceil(self.rows().max(1));
        let kept =
            |row: usize, cols: usize| &self.row(row)[..self.row(row).partition_point(|col| (*col as usize) < cols)];
        let count = |rows: usize| (0..rows).map(|row| kept(row, cols_of(rows)).len()).sum::<usize>();
        // Fewer rows would not have enough entries even with all their columns.
        let mut rows = self.row_ptr.partition_point(|first| (*first as usize) < entries).min(self.rows());
        while rows < self.rows() && count(rows) < entries {
            rows = self.rows().min(rows + rows.div_ceil(PART_GROWTH_DIVISOR));
        }
        let cols = cols_of(rows);
        let part = Self::from_rows(cols, (0..rows).map(|row| kept(row, cols).iter().copied()));
        let Some(values) = &self.values else { return part };
        part.with_value_keys((0..rows).flat_map(|row| {
            let keys = &values.keys()[self.row_ptr[row] as usize..];
            kept(row, cols).iter().zip(keys).map(move |(col, key)| (row as u32, *col, *key))
        }))
    }

    /// Records which values are equal. Each of the pattern's entries comes as its row, its column and the
    /// [`value_key`](crate::value_key) of its value, in any order and with any repeats.
    pub fn with_value_keys(self, entries: impl Iterator<Item = (u32, u32, u32)>) -> Self {
        Self { values: ValueStructure::find(&self, entries), ..self }
    }

    /// The equalities among the values, if they were recorded and a kernel can use them.
    pub fn values(&self) -> Option<&ValueStructure> {
        self.values.as_ref()
    }

    /// The position of an entry among all. It is found at once if it is the `guess`.
    pub(crate) fn position(&self, row: usize, col: u32, guess: usize) -> Option<usize> {
        let span = self.row_ptr[row] as usize..self.row_ptr[row + 1] as usize;
        if span.contains(&guess) && self.col_idx[guess] == col {
            return Some(guess);
        }
        self.row(row).binary_search(&col).ok().map(|offset| span.start + offset)
    }

    /// A hash that is equal for equal patterns with the same [`Self::values`], whatever file or generator they came from.
    pub fn id(&self) -> String {
        let cols = (self.cols as u64).to_le_bytes();
        let counts = self.values.as_ref().map(|values| values.counts().map(u64::to_le_bytes));
        let arrays = [&cols[..], bytemuck::cast_slice(&self.row_ptr), bytemuck::cast_slice(&self.col_idx)];
        digest(arrays.into_iter().chain(counts.as_ref().map(|counts| counts.as_flattened())))
    }
}

/// Sorts `(key, item)` pairs stably by key. Returns the offset of each key's bucket, and the items in bucket order.
fn counting_sort(key_count: usize, items: impl Iterator<Item = (u32, u32)> + Clone) -> (Vec<u32>, Vec<u32>) {
    // A key's count is stored at `key + 2`. After the prefix sum, `key + 1` serves as its cursor, and ends as the
    // offset of the next key.
    let mut offsets = vec![0u32; key_count + 2];
    items.clone().for_each(|(key, _)| offsets[key as usize + 2] += 1);
    for key in 2..offsets.len() {
        offsets[key] += offsets[key - 1];
    }
    let mut sorted = vec![0; offsets[key_count + 1] as usize];
    items.for_each(|(key, item)| {
        let cursor = &mut offsets[key as usize + 1];
        sorted[*cursor as usize] = item;
        *cursor += 1;
    });
    offsets.pop();
    (offsets, sorted)
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn entries_are_sorted_merged_and_transposed() {
        let pattern = Pattern::from_entries(3, 4, vec![(2, 3), (0, 1), (2, 0), (0, 1), (0, 0)]);
        assert_eq!((pattern.row_ptr(), pattern.col_idx()), (&[0, 2, 2, 4][..], &[0, 1, 0, 3][..]));
        assert_eq!(pattern.transposed(), Pattern::from_entries(4, 3, vec![(0, 0), (0, 2), (1, 0), (3, 2)]));
    }

    #[test]
    fn the_id_tells_apart_patterns_that_differ_only_in_width() {
        assert_ne!(Pattern::from_entries(1, 2, vec![(0, 0)]).id(), Pattern::from_entries(1, 3, vec![(0, 0)]).id());
    }
}
