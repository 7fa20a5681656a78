//! Derives the check of a kernel. For a sum of products, it chooses operands on which a missing product is certain to
//! be detected.
//!
//! The tolerance must allow for rounding error, which grows with a sum's length until it exceeds one product. A sum of
//! that length is checked on integer-valued operands instead. Their arithmetic is exact, in any order, as long as every
//! partial sum fits the significand.

use foretune_core::{Check, Content, DType, ExactCheck, WindowedMode};
use foretune_tensor::Sparse;

use super::program::{self, SUMMATION_ROUNDINGS};
use super::sum_of_products::{SumOfProducts, Term};
use crate::compute::{Access, Expression, Symbols, Tree};
use crate::instance::Instance;
use crate::target::names::argument_name;

/// The roundings that are allowed for each term, besides one for each of its dense factors.
const ROUNDINGS_PER_TERM: usize = 2;
/// The smallest magnitude of [`Content::Random`], whose mean magnitude is 1.
const MIN_RANDOM_MAGNITUDE: f64 = 0.5;
/// A partial sum of N products with random signs is taken to stay below this multiple of √N times the largest product.
const RANDOM_WALK_BOUND: f64 = 32.0;
/// The limit on an integer operand's magnitude. It is large enough to give f64 operands bits that an f32 would lose.
const MAX_INTEGER_OPERAND: u32 = 1 << 30;
/// Magnitudes of 1 and 2 detect more errors than 1 alone, so they are used if they need at most this many windows.
const MAX_AFFORDABLE_WINDOWS: usize = 8;
/// Windows overlap and are rounded up, so each may hold this multiple of an equal part of a sum.
const WINDOW_SLACK: f64 = 1.25;
/// A sum below this fraction of the exact range is not divided into windows. Four such sums fit in the slack.
const MAX_UNWINDOWED_FRACTION: f64 = (WINDOW_SLACK - 1.0) / 4.0;

/// How the results of one kernel on one input are verified.
pub(crate) struct Verification {
    pub check: Check,
    /// The largest magnitude of the integer operands, if there is an exact check.
    max_integer: Option<u32>,
}

/// The sum that one term contributes to one element of the output.
struct Sum<'a> {
    term: &'a Term,
    /// An upper bound on the number of products in the sum.
    length: f64,
    has_random_signs: bool,
}

/// How to bound the number of sparse entries that contribute to one element of the output.
#[derive(Clone, Copy)]
enum EntryBound {
    /// The bound is the number of all entries, which costs nothing to find.
    Total,
    /// The bound is the size of the largest row or slice, which takes a pass over the pattern.
    LargestSlice,
}

impl Verification {
    /// With `may_halve`, a candidate may add a product in two halves, as symmetric storage does on the diagonal.
    pub fn new(instance: &Instance, sparse: Option<&Sparse>, may_halve: bool) -> Self {
        let symbols = instance.symbols(sparse);
        let (reference, roundings) = program::reference(instance, &symbols);
        let Some(kernel) = SumOfProducts::of(&instance.kernel) else {
            let tolerance = roundings as f64 * instance.dtype.epsilon();
            return Self { check: Check::Generated { reference, tolerance, exact: None }, max_integer: None };
        };
        let sums_with = |bound| {
            Vec::from_iter(kernel.terms.iter().map(|term| Sum::new(instance, &kernel, term, &symbols, sparse, bound)))
        };
        // The tighter bound is needed only where the loose one would affect the check.
        let mut sums = sums_with(EntryBound::Total);
        if may_hide_a_product(&sums, instance.dtype) || sums.iter().any(|sum| !sum.has_random_signs) {
            sums = sums_with(EntryBound::LargestSlice);
        }
        let tolerance = tolerance(&sums, instance.dtype);
        let needs_exact_check = may_hide_a_product(&sums, instance.dtype);
        let (exact, max_integer) = needs_exact_check.then(|| exact_check(instance, &symbols, &sums, may_halve)).unzip();
        Self { check: Check::Generated { reference, tolerance, exact: exact.map(Box::new) }, max_integer }
    }

    /// The content of a dense input, or of the sparse operand's values.
    pub fn content(&self, seed: u64) -> Content {
        self.max_integer.map_or(Content::Random { seed }, |largest| Content::Integer { seed, largest })
    }
}

impl<'a> Sum<'a> {
    fn new(
        instance: &Instance,
        kernel: &SumOfProducts,
        term: &'a Term,
        symbols: &Symbols,
        sparse: Option<&Sparse>,
        bound: EntryBound,
    ) -> Self {
        let sparse_indices = kernel.sparse_indices(term);
        let dense_reductions = || term.summed.iter().filter(|(index, _)| !sparse_indices.contains(index));
        let dense_length: f64 =
            dense_reductions().map(|(_, extent)| instance.evaluate(extent, symbols) as f64).product();

        let modes = 0..sparse_indices.len();
        let output_modes = Vec::from_iter(modes.filter(|mode| kernel.indices.contains(&sparse_indices[*mode])));
        let has_sparse_reduction = output_modes.len() < sparse_indices.len();
        let entries = match (sparse.filter(|_| has_sparse_reduction), bound) {
            (None, _) => 1,
            (Some(sparse), EntryBound::Total) => sparse.nonzeros(),
            (Some(sparse), EntryBound::LargestSlice) => {
                let slices = output_modes.iter().map(|mode| largest_slice(sparse, *mode));
                slices.min().unwrap_or(sparse.nonzeros())
            }
        };

        // The products have random signs along an index if some operand is read only once, at a different element for
        // each value of that index. The sparse operand always is, for its indices. A square such as `x[i] * x[i]` is
        // not.
        let is_read_once =
            |access: &&Access| term.factors.iter().filter(|other| other.tensor == access.tensor).count() == 1;
        let has_random_signs = dense_reductions().all(|(index, _)| {
            let mut subscripts = term.factors.iter().filter(is_read_once).flat_map(|access| &access.subscripts);
            subscripts.any(|subscript| subscript.index() == Some(index))
        });
        Self { term, length: dense_length * entries as f64, has_random_signs }
    }

    fn operands_per_product(&self) -> i32 {
        self.term.factors.len() as i32 + i32::from(self.term.sparse.is_some())
    }

    /// An upper bound on the sum of the products' magnitudes, where no operand's magnitude exceeds `max_integer`.
    fn max_magnitude(&self, max_integer: u32) -> f64 {
        self.length * f64::from(max_integer).powi(self.operands_per_product())
    }

    /// A bound on the magnitude of any partial sum, which allows for the cancellation of random signs.
    fn max_partial_sum(&self, max_integer: u32) -> f64 {
        let uncancelled = if self.has_random_signs { RANDOM_WALK_BOUND / self.length.sqrt() } else { 1.0 };
        self.max_magnitude(max_integer) * uncancelled.min(1.0)
    }
}

/// The largest number of entries that share a coordinate in this mode.
fn largest_slice(sparse: &Sparse, mode: usize) -> usize {
    let mut counts = vec![0u32; sparse.extents()[mode]];
    sparse.coordinates(mode).iter().for_each(|coordinate| counts[*coordinate as usize] += 1);
    counts.into_iter().max().unwrap_or(0) as usize
}

fn tolerance(sums: &[Sum<'_>], dtype: DType) -> f64 {
    let product_roundings: usize = sums.iter().map(|sum| sum.term.factors.len() + ROUNDINGS_PER_TERM).sum();
    // Without random signs, partial sums grow, and every addition may round the same way by half an epsilon.
    let may_accumulate_bias = sums.iter().any(|sum| !sum.has_random_signs);
    let biased_additions: f64 = if may_accumulate_bias { sums.iter().map(|sum| sum.length).sum() } else { 0.0 };
    ((product_roundings + SUMMATION_ROUNDINGS) as f64 + biased_additions / 2.0) * dtype.epsilon()
}

/// Whether a result that lacks its smallest product could be within tolerance. Its own rounding error may cancel part
/// of the difference, so the product must exceed twice the allowed error.
fn may_hide_a_product(sums: &[Sum<'_>], dtype: DType) -> bool {
    let magnitude: f64 = sums.iter().map(|sum| sum.length * sum.term.coefficient.abs()).sum();
    let allowed_error = tolerance(sums, dtype) * magnitude;
    let smallest_product =
        |sum: &Sum<'_>| sum.term.coefficient.abs() * MIN_RANDOM_MAGNITUDE.powi(sum.operands_per_product());
    sums.iter().any(|sum| sum.term.coefficient != 0.0 && smallest_product(sum) <= 2.0 * allowed_error)
}

/// Returns the check, and the largest magnitude of its integer operands.
fn exact_check(instance: &Instance, symbols: &Symbols, sums: &[Sum<'_>], may_halve: bool) -> (ExactCheck, u32) {
    // The type represents every integer up to this one, and where that is needed every half.
    let exact_range = if may_halve { 1.0 } else { 2.0 } / instance.dtype.epsilon();
    let mut unscaled = instance.clone();
    for statement in &mut unscaled.kernel.statements {
        statement.value = Tree::sum(statement.value.terms().iter().map(with_unit_coefficient));
    }
    let unscaled_reference = (unscaled.kernel != instance.kernel).then(|| program::reference(&unscaled, symbols).0);

    let stays_exact = |max_integer| sums.iter().map(|sum| sum.max_partial_sum(max_integer)).sum::<f64>() <= exact_range;
    let mut descending_powers = (1..=MAX_INTEGER_OPERAND.ilog2()).rev().map(|exponent| 1 << exponent);
    if let Some(max_integer) = descending_powers.find(|max_integer| stays_exact(*max_integer)) {
        let check = ExactCheck { unscaled_reference, largest_magnitude: f64::MAX, windows: 1, windowed: Vec::new() };
        return (check, max_integer);
    }

    // Even operands of magnitude 2 may leave the exact range, so the sum is checked one window at a time.
    let windows_for = |max_integer| {
        let magnitude: f64 = sums.iter().map(|sum| sum.max_magnitude(max_integer)).sum();
        (WINDOW_SLACK * magnitude / exact_range).ceil() as usize
    };
    let max_integer = if windows_for(2) <= MAX_AFFORDABLE_WINDOWS { 2 } else { 1 };
    let windows = windows_for(max_integer);
    let long_sums = sums.iter().filter(|sum| sum.max_magnitude(max_integer) > exact_range * MAX_UNWINDOWED_FRACTION);
    let mut windowed: Vec<WindowedMode> = Vec::new();
    for mode in long_sums.filter_map(|sum| longest_reduced_mode(instance, symbols, sum.term)) {
        if windows > 1 && windowed.iter().all(|earlier| earlier.operand != mode.operand) {
            windowed.push(mode);
        }
    }
    (ExactCheck { unscaled_reference, largest_magnitude: exact_range, windows, windowed }, max_integer)
}

/// Replaces a term's coefficient with its sign.
fn with_unit_coefficient(term: &Expression) -> Expression {
    let (coefficient, factors) = term.split_coefficient();
    let sign = if coefficient == 0.0 { 0.0 } else { coefficient.signum() };
    Tree::product([Tree::Constant(sign)].into_iter().chain(factors.iter().cloned()))
}

/// Finds the largest mode of a term's dense factors that has a reduction index in its subscript.
fn longest_reduced_mode(instance: &Instance, symbols: &Symbols, term: &Term) -> Option<WindowedMode> {
    let is_reduction = |index: &String| term.summed.iter().any(|(summed, _)| summed == index);
    let reduced_modes = |access: &Access| {
        let extents = Vec::from_iter(access.tensor.sizes.iter().map(|size| instance.evaluate(size, symbols) as usize));
        let modes = (0..extents.len()).filter(|mode| access.subscripts[*mode].indices().any(is_reduction));
        Vec::from_iter(modes.map(|mode| WindowedMode {
            operand: argument_name(&access.tensor),
            extent: extents[mode],
            stride: extents[mode + 1..].iter().product(),
        }))
    };
    term.factors.iter().flat_map(reduced_modes).max_by_key(|mode| mode.extent)
}
