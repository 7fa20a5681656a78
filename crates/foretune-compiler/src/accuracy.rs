//! How closely a right kernel agrees with the reference, and the operands on which a lost term is sure to show.
//!
//! A tolerance must allow for rounding, which grows with a sum's length until it exceeds one term. Such a sum is checked on
//! whole numbers instead, which are added without any rounding as long as every partial sum fits the significand.

use foretune_core::{Content, DType, ExactCheck, WindowedMode};
use foretune_tensor::Sparse;

use crate::instance::Instance;
use crate::ir::sign;
use crate::language::{Access, Symbols, Term};
use crate::names::argument_name;
use crate::plain;

/// The roundings that a sum of random signs adds, in units of the magnitudes that were summed.
const ROUNDINGS_OF_A_SUM: usize = 5;
/// The smallest magnitude of [`Content::Random`]. Its mean magnitude is 1.
const SMALLEST_OPERAND: f64 = 0.5;
/// No partial sum of N terms with random signs exceeds so many times √N of the largest term.
const RANDOM_WALK_REACH: f64 = 32.0;
/// Whole operands are no larger. It leaves f64 operands more bits than an f32 holds.
const LARGEST_WHOLE: u32 = 1 << 30;
/// Operands of 1 and 2 tell more than operands of 1 alone, and are worth up to so many windows.
const AFFORDABLE_WINDOWS: usize = 8;
/// Windows overlap and are rounded up, so each holds somewhat more than its share of a sum.
const WINDOW_SLACK: f64 = 1.25;

/// How the results of one expression on one input are judged.
pub(crate) struct Accuracy {
    /// The error allowed, as a share of the magnitudes that were summed.
    pub tolerance: f64,
    pub exact: Option<ExactCheck>,
    /// With an exact check, the largest magnitude of an operand.
    largest_whole: Option<u32>,
}

/// One term of the expression, as one element of the output sees it.
struct Sum<'a> {
    term: &'a Term,
    /// The most products that are added up for one element.
    length: f64,
    has_random_signs: bool,
}

impl Accuracy {
    pub fn new(instance: &Instance, sparse: Option<&Sparse>) -> Self {
        let symbols = instance.symbols(sparse);
        let sums = |counts_entries| {
            let describe = |term| Sum::new(instance, term, &symbols, sparse, counts_entries);
            Vec::from_iter(instance.kernel.terms.iter().map(describe))
        };
        // Counting the entries of each row takes a pass over the matrix, which a small one does not need.
        let mut all = sums(false);
        if hides_a_term(&all, instance.dtype) || all.iter().any(|sum| !sum.has_random_signs) {
            all = sums(true);
        }
        let tolerance = tolerance(&all, instance.dtype);
        if !hides_a_term(&all, instance.dtype) {
            return Self { tolerance, exact: None, largest_whole: None };
        }
        let (exact, largest_whole) = exact_check(instance, &symbols, &all);
        Self { tolerance, exact: Some(exact), largest_whole: Some(largest_whole) }
    }

    /// What a dense operand, or the values of the sparse one, are filled with.
    pub fn content(&self, seed: u64) -> Content {
        self.largest_whole.map_or(Content::Random { seed }, |largest| Content::Whole { seed, largest })
    }
}

impl<'a> Sum<'a> {
    fn new(
        instance: &Instance,
        term: &'a Term,
        symbols: &Symbols,
        sparse: Option<&Sparse>,
        counts_entries: bool,
    ) -> Self {
        let kernel = &instance.kernel;
        let walked = kernel.walked(term);
        let dense_sums = || term.summed.iter().filter(|(index, _)| !walked.contains(index));
        let extents = dense_sums().map(|(_, extent)| instance.bind(extent).value(symbols).unwrap_or(0) as f64);

        let output_modes = Vec::from_iter((0..walked.len()).filter(|mode| kernel.indices.contains(&walked[*mode])));
        let entries = match sparse.filter(|_| output_modes.len() < walked.len()) {
            None => 1,
            Some(sparse) if counts_entries => {
                let slices = output_modes.iter().map(|mode| largest_slice(sparse, *mode));
                slices.min().unwrap_or(sparse.nonzeros())
            }
            Some(sparse) => sparse.nonzeros(),
        };

        // A factor that is read once, at another element for each value of an index, gives the products random signs along
        // that index. The sparse operand does so for its own indices. A square, as in `x[i] * x[i]`, does not.
        let is_read_once =
            |access: &&Access| term.factors.iter().filter(|other| other.tensor == access.tensor).count() == 1;
        let randomises = |index: &String| {
            let mut subscripts = term.factors.iter().filter(is_read_once).flat_map(|access| &access.subscripts);
            subscripts.any(|subscript| subscript.index() == Some(index))
        };
        let has_random_signs = dense_sums().all(|(index, _)| randomises(index));
        Self { term, length: extents.product::<f64>() * entries as f64, has_random_signs }
    }

    fn factors(&self) -> i32 {
        self.term.factors.len() as i32 + i32::from(self.term.sparse.is_some())
    }

    /// What all its products add up to at most, on whole operands of up to this magnitude.
    fn most_magnitude(&self, largest: u32) -> f64 {
        self.length * f64::from(largest).powi(self.factors())
    }

    /// What its partial sums reach at most.
    fn reach(&self, largest: u32) -> f64 {
        let cancelled = if self.has_random_signs { RANDOM_WALK_REACH / self.length.sqrt() } else { 1.0 };
        self.most_magnitude(largest) * cancelled.min(1.0)
    }
}

/// The most entries that share a coordinate in this mode.
fn largest_slice(sparse: &Sparse, mode: usize) -> usize {
    let mut counts = vec![0u32; sparse.extents()[mode]];
    sparse.coordinates(mode).iter().for_each(|coordinate| counts[*coordinate as usize] += 1);
    counts.into_iter().max().unwrap_or(0) as usize
}

fn tolerance(sums: &[Sum<'_>], dtype: DType) -> f64 {
    // Each factor and each term rounds once.
    let roundings = sums.iter().map(|sum| sum.term.factors.len() + 2).sum::<usize>() + ROUNDINGS_OF_A_SUM;
    // Where signs may be alike, partial sums grow and every addition may round the same way, by half an epsilon.
    let may_pile_up = sums.iter().any(|sum| !sum.has_random_signs);
    let additions: f64 = if may_pile_up { sums.iter().map(|sum| sum.length).sum() } else { 0.0 };
    (roundings as f64 + additions / 2.0) * dtype.epsilon()
}

/// Whether a result that lacks its smallest product, and is rounded towards the right value, could be within tolerance.
fn hides_a_term(sums: &[Sum<'_>], dtype: DType) -> bool {
    let magnitude: f64 = sums.iter().map(|sum| sum.length * sum.term.coefficient.abs()).sum();
    let smallest = |sum: &Sum<'_>| sum.term.coefficient.abs() * SMALLEST_OPERAND.powi(sum.factors());
    let allowed = tolerance(sums, dtype) * magnitude;
    sums.iter().any(|sum| sum.term.coefficient != 0.0 && smallest(sum) <= 2.0 * allowed)
}

/// Returns the check, and the largest magnitude of its operands.
fn exact_check(instance: &Instance, symbols: &Symbols, sums: &[Sum<'_>]) -> (ExactCheck, u32) {
    // Every whole number up to this one is a value of the type.
    let exact_range = 2.0 / instance.dtype.epsilon();
    let is_scaled = instance.kernel.terms.iter().any(|term| term.coefficient != sign(term.coefficient));
    let unscaled_reference = is_scaled.then(|| {
        let mut unscaled = instance.clone();
        unscaled.kernel.terms.iter_mut().for_each(|term| term.coefficient = sign(term.coefficient));
        plain::reference(&unscaled, symbols)
    });

    let reach = |largest| sums.iter().map(|sum| sum.reach(largest)).sum::<f64>();
    let mut candidates = (1..=LARGEST_WHOLE.ilog2()).rev().map(|power| 1 << power);
    if let Some(largest) = candidates.find(|largest| reach(*largest) <= exact_range) {
        let check = ExactCheck { unscaled_reference, largest_magnitude: f64::MAX, windows: 1, windowed: Vec::new() };
        return (check, largest);
    }

    let windows_for = |largest| {
        let magnitude: f64 = sums.iter().map(|sum| sum.most_magnitude(largest)).sum();
        (WINDOW_SLACK * magnitude / exact_range).ceil() as usize
    };
    let largest = if windows_for(2) <= AFFORDABLE_WINDOWS { 2 } else { 1 };
    let windows = windows_for(largest);
    let mut windowed: Vec<WindowedMode> = Vec::new();
    // A sum that is short beside one window of the others is left whole.
    let is_long = |sum: &&Sum<'_>| sum.most_magnitude(largest) > exact_range * (WINDOW_SLACK - 1.0) / 4.0;
    for mode in sums.iter().filter(is_long).filter_map(|sum| longest_summed_mode(instance, symbols, sum.term)) {
        if windows > 1 && windowed.iter().all(|earlier| earlier.operand != mode.operand) {
            windowed.push(mode);
        }
    }
    (ExactCheck { unscaled_reference, largest_magnitude: exact_range, windows, windowed }, largest)
}

/// Of the modes of a term's dense factors that a summed index runs along, the one with the largest extent.
fn longest_summed_mode(instance: &Instance, symbols: &Symbols, term: &Term) -> Option<WindowedMode> {
    let is_summed = |index: &String| term.summed.iter().any(|(summed, _)| summed == index);
    let modes_of = |access: &Access| {
        let extent = |size| instance.bind(size).value(symbols).unwrap_or(0) as usize;
        let extents = Vec::from_iter(access.tensor.sizes.iter().map(extent));
        let summed = (0..extents.len()).filter(|mode| access.subscripts[*mode].indices().any(is_summed));
        Vec::from_iter(summed.map(|mode| WindowedMode {
            operand: argument_name(&access.tensor),
            extent: extents[mode],
            stride: extents[mode + 1..].iter().product(),
        }))
    };
    term.factors.iter().flat_map(modes_of).max_by_key(|mode| mode.extent)
}
