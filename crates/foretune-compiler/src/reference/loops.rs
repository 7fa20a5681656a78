//! What all plain loops share: the C text of their headers and accesses, and the choice of the innermost loop.
//!
//! In this text, an index `i` is the variable `at_i`.

use super::sum_of_products::{SumOfProducts, Term};
use crate::compute::{Access, Formula, Symbols};
use crate::instance::Instance;
use crate::target::names::argument_name;

/// A loop of fewer iterations than this does not fill a vector, and so is a poor innermost loop.
const MIN_VECTOR_TRIP_COUNT: i64 = 8;
/// What a strided access or a short trip count costs an innermost loop's score. A contiguous access earns 1.
const INNER_LOOP_PENALTY: i64 = 2;

/// Prints the pieces of plain loops for a sum of products.
#[derive(Clone, Copy)]
pub(super) struct PlainLoops<'a> {
    pub instance: &'a Instance,
    pub kernel: &'a SumOfProducts,
    /// The values of the run-time sizes. They affect only the order of the loops, so the code serves any input.
    pub symbols: &'a Symbols,
}

/// A loop over the whole extent of an index.
pub(super) struct DenseLoop<'a> {
    pub index: &'a String,
    pub extent: Formula,
}

/// A subscript that may leave the range from zero to `size`.
pub(super) struct BoundsCheck {
    pub subscript: Formula,
    pub size: Formula,
}

/// How many of a loop nest's reads and writes are contiguous along an index, and how many are strided.
#[derive(Default)]
pub(super) struct AccessCounts {
    pub contiguous: i64,
    pub strided: i64,
}

impl AccessCounts {
    /// `accesses` has the subscripts of each access.
    pub fn new<'a>(instance: &Instance, accesses: impl Iterator<Item = &'a [Formula]>, index: &str) -> Self {
        let stride = |subscript: &Formula| instance.bind(subscript.split_modulus().0).stride(index).unwrap_or(0);
        let mut counts = Self::default();
        for (last, outer) in accesses.filter_map(<[Formula]>::split_last) {
            if outer.iter().any(|subscript| stride(subscript) != 0) {
                counts.strided += 1;
            } else if stride(last) == 1 {
                counts.contiguous += 1;
            }
        }
        counts
    }

    /// The loop with the highest rank is likely to vectorise best.
    pub fn rank(&self, trip_count: i64) -> (bool, i64, i64) {
        let penalties = self.strided + i64::from(trip_count < MIN_VECTOR_TRIP_COUNT);
        (trip_count > 1, self.contiguous - INNER_LOOP_PENALTY * penalties, trip_count)
    }
}

pub(super) fn loop_header(index: &str, start: &str, end: &str) -> String {
    format!("for (int64_t at_{index} = {start}; at_{index} < {end}; at_{index}++) ")
}

impl<'a> PlainLoops<'a> {
    /// The header of the loop over one row's entries. It opens a brace, and then defines their other coordinates.
    pub fn entry_loop_header(&self, sparse_indices: &[String]) -> String {
        let arrays: &[&str] = if sparse_indices.len() == 2 { &["col_idx"] } else { &["coord1", "coord2"] };
        let row = &sparse_indices[0];
        let coordinates = sparse_indices[1..].iter().zip(arrays);
        let definitions: String =
            coordinates.map(|(index, array)| format!(" int64_t at_{index} = {array}[entry];")).collect();
        format!("for (int64_t entry = row_ptr[at_{row}]; entry < row_ptr[at_{row} + 1]; entry++) {{{definitions}")
    }

    fn row_major_offset(&self, sizes: &[Formula], subscripts: impl Iterator<Item = String>) -> String {
        subscripts.zip(sizes).fold("(int64_t)0".to_owned(), |offset, (subscript, size)| {
            format!("({offset}) * {} + {subscript}", self.instance.bind(size).in_c())
        })
    }

    pub fn output_offset(&self) -> String {
        let kernel = self.kernel;
        let indices = kernel.indices.iter().map(|index| format!("at_{index}"));
        if kernel.has_sparse_output { "entry".to_owned() } else { self.row_major_offset(&kernel.output.sizes, indices) }
    }

    /// Reads an operand with no bounds check.
    pub fn read(&self, Access { tensor, subscripts }: &Access) -> String {
        let subscripts = subscripts.iter().map(|subscript| self.instance.bind(subscript).in_c());
        format!("{}[{}]", argument_name(tensor), self.row_major_offset(&tensor.sizes, subscripts))
    }

    /// Reads an operand, and gives zero where a subscript is out of bounds.
    pub fn guarded_read(&self, access: &Access, term: &Term) -> String {
        let in_bounds =
            |check: &BoundsCheck| format!("0 <= {0} && {0} < {1}", check.subscript.in_c(), check.size.in_c());
        let conditions = Vec::from_iter(self.bounds_checks(access, term).iter().map(in_bounds));
        if conditions.is_empty() {
            self.read(access)
        } else {
            format!("({} ? {} : 0)", conditions.join(" && "), self.read(access))
        }
    }

    pub fn bounds_checks(&self, access: &Access, term: &Term) -> Vec<BoundsCheck> {
        let instance = self.instance;
        let modes = access.subscripts.iter().zip(&access.tensor.sizes);
        modes
            .filter(|(subscript, size)| !self.kernel.spans_mode(term, subscript, size))
            .map(|(subscript, size)| BoundsCheck { subscript: instance.bind(subscript), size: instance.bind(size) })
            .collect()
    }

    /// A term's dense loops: those over the output's indices, and then the reductions.
    pub fn dense_loops(&self, term: &'a Term) -> Vec<DenseLoop<'a>> {
        let extents = self.kernel.dense_extents(term);
        extents.map(|(index, extent)| DenseLoop { index, extent: self.instance.bind(extent) }).collect()
    }

    pub fn access_counts(&self, term: &Term, index: &str) -> AccessCounts {
        let written = Access::at(&self.kernel.output, &self.kernel.indices);
        let accesses = term.factors.iter().chain([&written]);
        AccessCounts::new(self.instance, accesses.map(|access| &access.subscripts[..]), index)
    }

    /// The term with the most points in its iteration space.
    pub fn heaviest_term(&self) -> &'a Term {
        let work = |term: &Term| self.kernel.work(term, self.instance, self.symbols);
        let terms = self.kernel.terms.iter();
        terms.max_by(|left, right| work(left).total_cmp(&work(right))).expect("an expression has a term")
    }

    /// The iterations of a loop with this bound extent, on the input that is tuned for.
    pub fn trip_count(&self, extent: &Formula) -> i64 {
        extent.value(self.symbols).unwrap_or(0)
    }

    /// The dense index that is likely to vectorise best, judged by the strides of the accesses and by its trip count.
    pub fn best_inner_index(&self, term: &'a Term) -> Option<&'a String> {
        let rank =
            |DenseLoop { index, extent }: &DenseLoop<'_>| self.access_counts(term, index).rank(self.trip_count(extent));
        self.dense_loops(term).into_iter().max_by_key(rank).map(|dense_loop| dense_loop.index)
    }
}
