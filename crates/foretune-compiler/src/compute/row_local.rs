//! Whether a program can run on each band of its matrix's rows by itself.

use super::formula::Formula;
use super::kernel::Summary;
use super::nest::{IndexKind, Input, Nest, Scalar};
use super::plan::Plans;
use super::read::Read;
use crate::instance::ENTRIES;

impl Plans {
    /// Whether the results of a band of rows need only that band of the matrix, and the same rows or entries of the
    /// arrays that have one for each. Such an array's band is then a consecutive part of it.
    pub fn is_row_local(&self) -> bool {
        let instance = &self.instance;
        let (&[rows, _], Some(matrix)) = (instance.sparse_extent_symbols(), instance.kernel.sparse()) else {
            return false;
        };
        let sizes = BandSizes([rows, ENTRIES].map(|name| Formula::Symbol(name.to_owned())));
        let is_local = |nest: &Nest| {
            // Each band would write a result that has no rows, and so update an `inout` several times.
            let has_rows = nest.output.subscripts.first().is_some_and(|first| sizes.0.contains(&first.size));
            sizes.allow(nest) && (has_rows || !instance.is_operand(&nest.output.buffer))
        };
        instance.bind(&matrix.sizes[0]) == sizes.0[0]
            && !sizes.occur_in(&instance.bind(&matrix.sizes[1]))
            && self.plans.iter().flat_map(|plan| &plan.summaries).all(|summary| *summary == Summary::HasEntries(0))
            && self.nests.iter().all(|named| is_local(&named.nest))
    }
}

/// The sizes that differ between a band and the whole: the numbers of rows and of entries.
struct BandSizes([Formula; 2]);

impl BandSizes {
    fn occur_in(&self, formula: &Formula) -> bool {
        formula.subformulas().into_iter().any(|part| self.0.contains(part))
    }

    fn allow(&self, nest: &Nest) -> bool {
        let mut indices = nest.indices.iter().filter(|index| self.occur_in(&index.extent));
        let mut leaves = nest.body.iter().chain([&nest.epilogue]).flat_map(Scalar::leaves);
        indices.clone().filter(|index| index.kind == IndexKind::Output).count() <= 1
            && indices.all(|index| self.0.contains(&index.extent) && index.kind != IndexKind::Reduced)
            && !leaves.any(|leaf| matches!(leaf, Input::Size(size) if self.occur_in(size)))
            && nest.all_reads().into_iter().chain([&nest.output]).all(|read| self.allow_read(nest, read))
    }

    /// Only an array's first mode may have to do with the band, and its subscript must then be the band's own index.
    fn allow_read(&self, nest: &Nest, read: &Read) -> bool {
        read.subscripts.iter().enumerate().all(|(mode, subscript)| {
            let mut extents = subscript.steps.iter().map(|(index, _)| &nest.indices[*index].extent);
            let mut formulas = [&subscript.size, &subscript.offset].into_iter().chain(&subscript.modulus);
            let is_own_index =
                |(index, _): &(usize, i64)| subscript.is_index(*index) && nest.indices[*index].extent == subscript.size;
            let is_involved =
                extents.any(|extent| self.occur_in(extent)) || formulas.any(|formula| self.occur_in(formula));
            !is_involved || (mode == 0 && subscript.steps.iter().any(is_own_index))
        })
    }
}
