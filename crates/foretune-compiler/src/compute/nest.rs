//! A loop nest: at most one reduction, and an epilogue that turns its total into an output.
//!
//! Every statement becomes a few nests, and a nest is all that spaces, features and lowering see.

use super::formula::Formula;
use super::read::Read;
use super::tree::{Reducer, Tree};

/// The array of the sparse operand's values, in the order of the nest's format.
pub(crate) const VALUE: &str = "value";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IndexKind {
    Output,
    Reduced,
    /// It has no loop. Lowering gives its value, which is always within range.
    Given,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Index {
    pub name: String,
    pub kind: IndexKind,
    pub extent: Formula,
    /// The extent on the input that is tuned for, but at least 1.
    pub length: usize,
}

/// A leaf of a nest's expressions.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Input {
    Read(Read),
    /// A formula in the symbols, as a real number.
    Size(Formula),
    /// The result of the reduction. Only the epilogue has it.
    Total,
}

pub(crate) type Scalar = Tree<Input>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Nest {
    /// The output's indices come first. Reads and schedules refer to indices by position.
    pub indices: Vec<Index>,
    pub reducer: Reducer,
    /// The term that is reduced. A nest without one is elementwise.
    pub body: Option<Scalar>,
    /// The value that is written. It reads the output only at the element that it replaces.
    pub epilogue: Scalar,
    pub output: Read,
    pub sparse: Option<SparseIndices>,
    /// The index that says which copy of a split reduction's output is written.
    pub piece: Option<usize>,
}

/// The indices that a sparse format gives values to.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SparseIndices {
    /// The index of each mode.
    pub modes: Vec<usize>,
    /// The entry's place in [`VALUE`].
    pub cell: usize,
    /// The entry's place in the caller's order, if the nest reads or writes a tensor that is `like` the operand.
    pub position: Option<usize>,
}

/// The roles of the indices of a nest that reduces each row of a sparse matrix, or of its transpose, and nothing else.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RowReduction {
    /// The matrix's index that the output has.
    pub row: usize,
    /// The matrix's index that is reduced.
    pub column: usize,
    /// The dense output index along which each entry is reused, if there is one. Any others get plain loops.
    pub dense_column: Option<usize>,
    pub is_transposed: bool,
}

/// With several dense output indices, the last must have this many values for vectors to run along it.
const MIN_DENSE_COLUMNS: usize = 8;

impl Index {
    pub fn given(extent: Formula, length: usize) -> Self {
        Self { name: String::new(), kind: IndexKind::Given, extent, length }
    }

    pub fn constant(&self) -> Option<usize> {
        self.extent.number().map(|extent| extent as usize)
    }
}

impl From<Read> for Scalar {
    fn from(read: Read) -> Self {
        Self::Leaf(Input::Read(read))
    }
}

impl Scalar {
    pub const TOTAL: Self = Self::Leaf(Input::Total);

    /// The distinct reads, from left to right.
    pub fn reads(&self) -> Vec<&Read> {
        let mut reads = Vec::new();
        for leaf in self.leaves() {
            if let Input::Read(read) = leaf
                && !reads.contains(&read)
            {
                reads.push(read);
            }
        }
        reads
    }

    pub fn uses(&self, index: usize) -> bool {
        self.reads().iter().any(|read| read.uses(index))
    }

    /// Replaces the reduction's result.
    pub fn with_total(&self, total: &Self) -> Self {
        self.substitute(&mut |leaf| if *leaf == Input::Total { total.clone() } else { Self::Leaf(leaf.clone()) })
    }
}

impl Nest {
    pub fn modes(&self) -> &[usize] {
        self.sparse.as_ref().map_or(&[], |sparse| &sparse.modes)
    }

    /// The indices of this kind that have counted loops.
    pub fn dense(&self, kind: IndexKind) -> Vec<usize> {
        let is_dense = |index: &usize| self.indices[*index].kind == kind && !self.modes().contains(index);
        (0..self.indices.len()).filter(is_dense).collect()
    }

    pub fn looped(&self) -> Vec<usize> {
        [self.dense(IndexKind::Output), self.dense(IndexKind::Reduced)].concat()
    }

    pub fn volume(&self, indices: &[usize]) -> f64 {
        indices.iter().map(|index| self.indices[*index].length as f64).product()
    }

    pub fn position(&self) -> Option<usize> {
        self.sparse.as_ref()?.position
    }

    /// Whether each entry of the sparse operand has outputs of its own, in a tensor that is `like` it.
    pub fn has_sparse_output(&self) -> bool {
        self.position().is_some_and(|position| self.output.uses(position))
    }

    /// What the innermost loop evaluates.
    pub fn inner(&self) -> &Scalar {
        self.body.as_ref().unwrap_or(&self.epilogue)
    }

    /// The distinct reads of the innermost loop.
    pub fn reads(&self) -> Vec<&Read> {
        self.inner().reads()
    }

    /// The reads of the body and of the epilogue.
    pub fn all_reads(&self) -> Vec<&Read> {
        self.body.iter().chain([&self.epilogue]).flat_map(Scalar::reads).collect()
    }

    /// The arithmetic instructions for one point of the innermost loop, which are at least one.
    pub fn operations(&self) -> usize {
        self.inner().operations().max(1) + self.reducer.function().map_or(0, |function| function.operations)
    }

    /// How often the loops come back to each element of a read.
    pub fn reuse(&self, read: &Read) -> f64 {
        self.volume(&Vec::from_iter(self.looped().into_iter().filter(|index| !read.uses(*index))))
    }

    /// Whether the epilogue needs the value that it overwrites.
    pub fn reads_output(&self) -> bool {
        self.epilogue.reads().iter().any(|read| read.buffer == self.output.buffer)
    }

    /// The epilogue of a later visit to an output, which merges more terms into what an earlier visit wrote.
    ///
    /// There is one only if the epilogue is the total, or a multiple of a sum plus terms that do not depend on it.
    pub fn later_epilogue(&self) -> Option<Scalar> {
        let has_total = |term: &&Scalar| term.leaves().contains(&&Input::Total);
        let [term] = Vec::from_iter(self.epilogue.terms().iter().filter(has_total))[..] else { return None };
        let is_mergeable = match self.reducer {
            Reducer::Sum => term.split_coefficient().1 == [Scalar::TOTAL],
            Reducer::Min | Reducer::Max => self.epilogue == Scalar::TOTAL,
        };
        is_mergeable.then(|| self.reducer.combine(term.clone(), self.output.clone().into()))
    }

    /// Whether it only merges its reduction into the output, so that an output with no terms need not be visited.
    pub fn only_updates(&self) -> bool {
        self.later_epilogue().is_some_and(|later| {
            later.terms().len() == self.epilogue.terms().len()
                && later.terms().iter().all(|term| self.epilogue.terms().contains(term))
        })
    }

    /// Whether the body is a sum's term with the sparse operand's value as one factor, and no other use of the entry.
    /// A stored zero then adds nothing finite, and repeated entries may share a cell.
    pub fn is_linear_in_values(&self) -> bool {
        let (Some(sparse), Some(body)) = (&self.sparse, &self.body) else { return false };
        let users = Vec::from_iter(body.factors().iter().filter(|factor| factor.uses(sparse.cell)));
        self.reducer == Reducer::Sum && sparse.position.is_none() && matches!(users[..], [Tree::Leaf(_)])
    }

    pub fn as_row_reduction(&self) -> Option<RowReduction> {
        let &[first, second] = self.modes() else { return None };
        let (row, column) = match [first, second].map(|index| self.indices[index].kind) {
            [IndexKind::Output, IndexKind::Reduced] => (first, second),
            [IndexKind::Reduced, IndexKind::Output] => (second, first),
            _ => return None,
        };
        let outputs = self.dense(IndexKind::Output);
        let dense_column = outputs.last().copied();
        let has_long_rows = dense_column
            .is_some_and(|index| self.output.is_consecutive(index) && self.indices[index].length >= MIN_DENSE_COLUMNS);
        (self.dense(IndexKind::Reduced).is_empty() && (outputs.len() <= 1 || has_long_rows)).then_some(RowReduction {
            row,
            column,
            dense_column,
            is_transposed: row == second,
        })
    }

    /// In a row reduction, a dense operand that every row reads alike, so that a copy of some of its columns serves
    /// them all.
    pub fn packable_read(&self) -> Option<&Read> {
        let (RowReduction { row, column, .. }, outputs) = (self.as_row_reduction()?, self.dense(IndexKind::Output));
        let [dense_column] = outputs[..] else { return None };
        self.reads()
            .into_iter()
            .find(|read| read.uses(column) && read.uses(dense_column) && !read.uses(row) && read.is_unconditional(self))
    }

    /// In a row reduction with one output in each row, the body's only dense read that varies, if that follows the
    /// column alone. A copy of it in another order can then serve a renumbered matrix.
    pub fn renumberable_read(&self) -> Option<&Read> {
        let RowReduction { row, column, dense_column: None, .. } = self.as_row_reduction()? else { return None };
        let varying = Vec::from_iter(self.reads().into_iter().filter(|read| read.uses(row) || read.uses(column)));
        let [read] = varying[..] else { return None };
        (!read.uses(row) && self.position().is_none()).then_some(read)
    }

    /// Whether it reduces dense indices at each entry of a matrix, as SDDMM does.
    pub fn is_sampled_product(&self) -> bool {
        self.has_sparse_output() && self.modes().len() == 2 && !self.dense(IndexKind::Reduced).is_empty()
    }

    pub fn is_output_mode(&self, mode: usize) -> bool {
        self.indices[self.modes()[mode]].kind == IndexKind::Output
    }

    pub fn output_modes(&self) -> usize {
        (0..self.modes().len()).filter(|mode| self.is_output_mode(*mode)).count()
    }
}

impl RowReduction {
    /// The values of the dense column index on the input that is tuned for, or 1 if there is no such index.
    pub fn dense_columns(&self, nest: &Nest) -> usize {
        self.dense_column.map_or(1, |index| nest.indices[index].length)
    }

    /// Whether vectors run along a row's outputs. Otherwise they run along the matrix's cells.
    pub fn has_wide_rows(&self, nest: &Nest) -> bool {
        self.dense_columns(nest) > 1
    }
}
