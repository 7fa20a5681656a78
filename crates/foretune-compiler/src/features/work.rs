//! What a nest computes and touches, whatever its schedule.

use crate::compute::{IndexKind, Nest, Read, RowReduction, Scalar, Tree, VALUE};

/// The instructions of the innermost loop beyond those that multiply each term's factors and add up the terms.
pub(super) fn extra_operations(nest: &Nest) -> f64 {
    let multiply_adds = |term: &Scalar| (term.factors().len() - 1).max(1);
    nest.operations().saturating_sub(nest.inner().terms().iter().map(multiply_adds).sum()) as f64
}

/// The multiply-adds that the terms of the innermost loop count as, which is one for a product of reads.
pub(super) fn term_operations(nest: &Nest) -> f64 {
    nest.inner().terms().len() as f64 + extra_operations(nest)
}

/// The arithmetic instructions and loads that turn one total into an output.
pub(super) fn epilogue_instructions(nest: &Nest) -> f64 {
    if nest.body.is_some() { (nest.epilogue.operations() + nest.epilogue.reads().len()) as f64 } else { 0.0 }
}

/// The elements that only the epilogue reads, apart from the output's.
pub(super) fn epilogue_elements(nest: &Nest) -> f64 {
    if nest.body.is_none() {
        return 0.0;
    }
    let inner = nest.reads();
    let is_new = |read: &&Read| inner.iter().chain([&&nest.output]).all(|other| other.buffer != read.buffer);
    distinct_elements(nest.epilogue.reads().into_iter().filter(is_new))
}

/// The elements of the arrays that the nest reads or writes, apart from the sparse operand.
pub(super) fn dense_elements(nest: &Nest) -> f64 {
    distinct_elements(nest.all_reads().into_iter().chain([&nest.output]))
}

/// The elements of the arrays that these reads go to, each counted once, apart from the sparse operand.
pub(super) fn distinct_elements<'a>(reads: impl Iterator<Item = &'a Read>) -> f64 {
    let mut counted = vec![VALUE];
    let mut elements = 0.0;
    for read in reads {
        if !counted.contains(&&*read.buffer) {
            counted.push(&read.buffer);
            elements += read.length();
        }
    }
    elements
}

/// The innermost loop's reads of tensors that are `like` the sparse operand.
pub(super) fn like_reads(nest: &Nest) -> Vec<&Read> {
    nest.position()
        .map_or_else(Vec::new, |position| nest.reads().into_iter().filter(|read| read.uses(position)).collect())
}

/// Whether an expression only adds up products of leaves.
pub(super) fn is_sum_of_products(expression: &Scalar) -> bool {
    let mut factors = expression.terms().iter().flat_map(Tree::factors);
    factors.all(|factor| matches!(factor, Tree::Constant(_) | Tree::Leaf(_)))
}

/// What a row reduction does for each entry of its matrix.
#[derive(Clone, Copy)]
pub(super) struct EntryWork {
    /// The outputs in a row, along the dense column index.
    pub dense_columns: usize,
    /// Whether that index has an extent that is known only at run time.
    pub is_ranged: bool,
    /// How often plain loops over other dense output indices repeat the whole reduction.
    pub repeats: f64,
    /// The arithmetic instructions for each vector, beyond one multiply-add.
    pub extra_operations: f64,
    /// The reads that follow an entry's column and have an element for each of the row's outputs.
    pub gathered_rows: f64,
    /// The reads that follow its column and have one element for all of them.
    pub gathered_scalars: f64,
    /// The reads of tensors that are `like` the matrix, and their elements in one repetition.
    pub like_reads: f64,
    pub like_elements: f64,
    pub epilogue_instructions: f64,
    /// The elements that only the epilogue reads in one repetition.
    pub epilogue_elements: f64,
}

impl EntryWork {
    pub fn of(nest: &Nest, reduction: RowReduction) -> Self {
        let dense_columns = reduction.dense_columns(nest);
        let repeats = nest.volume(&nest.dense(IndexKind::Output)) / dense_columns as f64;
        let gathered = Vec::from_iter(nest.reads().into_iter().filter(|read| read.uses(reduction.column)));
        let is_whole_row =
            |read: &&&Read| dense_columns == 1 || reduction.dense_column.is_some_and(|index| read.uses(index));
        let gathered_rows = gathered.iter().filter(is_whole_row).count();
        let like_reads = like_reads(nest);
        Self {
            dense_columns,
            is_ranged: reduction.dense_column.is_some_and(|index| nest.indices[index].constant().is_none()),
            repeats,
            extra_operations: (nest.operations() - 1) as f64,
            gathered_rows: gathered_rows as f64,
            gathered_scalars: (gathered.len() - gathered_rows) as f64,
            like_reads: like_reads.len() as f64,
            like_elements: distinct_elements(like_reads.into_iter()) / repeats,
            epilogue_instructions: epilogue_instructions(nest),
            epilogue_elements: epilogue_elements(nest) / repeats,
        }
    }

    /// The elements of the dense operands that belong to one column of the matrix.
    pub fn elements_per_column(&self) -> f64 {
        self.gathered_rows * self.dense_columns as f64 + self.gathered_scalars
    }
}

/// The bytes that a cell stores of its value, where cells name theirs in a table of this many, or with 0 hold them.
pub(super) fn value_bytes(value_table: usize, element_bytes: f64) -> f64 {
    match value_table {
        0 => element_bytes,
        1 => 0.0,
        _ => 1.0,
    }
}
