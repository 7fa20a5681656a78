//! Searching the long sums of a user's kernel for terms that are missing, which rounding would hide.
//!
//! The candidate and the reference run on coarse inputs, on which sums of products are exact, with zeros outside a window.
//! Where they differ by about a term or more, the window is halved again and again, towards the half in which they differ
//! more. Rounding fades as the window shrinks, and a lost term does not. The verdict always comes from a few elements of the
//! given inputs, whose sum is too short for rounding to matter. So a kernel is never blamed for being inexact.

use std::collections::HashMap;
use std::ops::Range;

use foretune_core::{Failure, FailureKind};

use super::probe::{Inputs, Probe, Results, SummedOutput};
use super::rounding::Magnitudes;
use super::window::{Window, largest};
use crate::worker::Plan;
use crate::worker::runner::Runner;

/// Where a tolerance is this share of a typical term or more, it may hide one. A smaller difference is no lost term.
const HIDING_SHARE: f64 = 0.1;
/// So many terms leave one of them visible in an f32 even after a root or a division, and so many are still summed exactly.
const VISIBLE_TERMS: f64 = (1 << 18) as f64;
const EXACT_TERMS: f64 = (1 << 22) as f64;
/// The search starts from at most so many shares of an input, unless exact sums need more.
const MOST_SHARES: f64 = 16.0;
/// A window of at most so many elements is judged, and its results may differ by this share of their magnitude.
const SHORT_WINDOW: usize = 16;
const SHORT_TOLERANCE: f64 = 2e-3;
/// An element's effect on a result is surely no rounding once it is so many epsilons of the magnitudes that were summed.
const VISIBLE_EPSILONS: f64 = 4.0;

/// What a difference on a short window is taken for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scrutiny {
    /// The candidate was right on the given inputs. Zeros may be far from the inputs that its algorithm is meant for, so it is
    /// blamed only where it leaves an element out, or counts it twice.
    LostTerms,
    /// The same, for inputs whose first and last elements are tried in another way.
    LostInnerTerms,
    /// The candidate was off on the given inputs. That passes for rounding only if it has no difference on short sums.
    AnyDifference,
}

pub(super) struct TermSearch {
    coarse: Inputs,
    /// The reference's results on the coarse inputs, and on the given ones.
    expected_on_coarse: HashMap<Window, Results>,
    expected_on_given: HashMap<Window, Results>,
}

/// The code that a search runs, and what it runs on.
pub(super) struct Subjects<'a> {
    pub probe: &'a Probe,
    pub runner: &'a mut Runner,
    pub reference: &'a dyn Plan,
    pub candidate: &'a dyn Plan,
    pub given: &'a [Vec<u8>],
}

/// The lengths of the inputs whose sums are so long that the tolerance of some output, or its rounding, may hide a term.
pub(super) fn long_lengths(probe: &Probe) -> Vec<usize> {
    let hides = |length: usize, output: &SummedOutput| {
        let terms = probe.terms_of(output, length);
        terms * output.relative.max(terms * output.epsilon() / 2.0) >= HIDING_SHARE
    };
    let mut lengths = Vec::from_iter(probe.inputs.iter().map(|input| input.length));
    lengths.retain(|length| probe.outputs.iter().any(|output| hides(*length, output)));
    lengths.sort_unstable();
    lengths.dedup();
    lengths
}

impl Subjects<'_> {
    /// The reference's results and the candidate's, with zeros outside the window.
    fn run_both(
        &mut self,
        inputs: &[Vec<u8>],
        window: &Window,
        known: &mut HashMap<Window, Results>,
    ) -> Result<[Results; 2], Failure> {
        window.load(self.probe, self.runner, inputs)?;
        if !known.contains_key(window) {
            known.insert(window.clone(), self.probe.run(self.runner, self.reference)?);
        }
        Ok([known[window].clone(), self.probe.run(self.runner, self.candidate)?])
    }
}

impl TermSearch {
    pub fn new(probe: &Probe, given: &[Vec<u8>]) -> Self {
        // Each value keeps its sign and becomes one step or two, of a power of two that keeps it within the given ones.
        let step = |input| (largest(probe.range(given, input).into_iter()).log2().floor() - 1.0).exp2();
        let steps = Vec::from_iter((0..given.len()).map(step));
        let coarsen = |input: usize, _, value: f64| match value.abs() {
            magnitude if !magnitude.is_normal() => value,
            magnitude if magnitude < 2.0 * steps[input] => steps[input].copysign(value),
            _ => (2.0 * steps[input]).copysign(value),
        };
        let coarse = probe.changed(given, coarsen);
        Self { coarse, expected_on_coarse: HashMap::new(), expected_on_given: HashMap::new() }
    }

    /// Searches the sums over the inputs of this length.
    pub fn run(&mut self, subjects: &mut Subjects<'_>, length: usize, scrutiny: Scrutiny) -> Result<(), Failure> {
        // Windows break any structure that a kernel may rely on, which rounding each value alike keeps. So inputs that may have
        // one are searched only where the whole of them shows a difference.
        let probe = subjects.probe;
        let terms = probe.terms(length);
        let is_random =
            probe.inputs.iter().zip(&probe.are_random).all(|(input, is_random)| *is_random || input.length != length);
        if !is_random {
            let (whole, difference) = self.worst_of(subjects, [Window::of(length, 0..length)])?;
            if difference <= HIDING_SHARE * largest(self.expected_on_coarse[&whole].iter().copied()) / terms {
                return Ok(());
            }
        }

        // Terms are most often lost at the ends, where they are found even if the coarse sums are not exact.
        let ends = |elements: usize| vec![0..elements, length - elements..length];
        let mut suspects = match scrutiny {
            Scrutiny::LostTerms => ends(1),
            Scrutiny::LostInnerTerms => Vec::new(),
            Scrutiny::AnyDifference => ends(SHORT_WINDOW.min(length)),
        };

        let shares = Window::shares(length, (terms / VISIBLE_TERMS).min(MOST_SHARES).max(terms / EXACT_TERMS));
        let terms_in_share = terms / shares.len() as f64;
        let (mut window, mut difference) = self.worst_of(subjects, shares)?;
        let typical_term = largest(self.expected_on_coarse[&window].iter().copied()) / terms_in_share;
        while difference > HIDING_SHARE * typical_term {
            suspects.extend((window.range.len() <= SHORT_WINDOW).then(|| window.range.clone()));
            let Some(halves) = window.halves() else { break };
            (window, difference) = self.worst_of(subjects, halves)?;
        }

        if suspects.is_empty() {
            return Ok(());
        }
        let on_zeros = subjects.run_both(subjects.given, &Window::of(length, 0..0), &mut self.expected_on_given)?;
        suspects.into_iter().rev().try_for_each(|range| self.judge(subjects, length, range, &on_zeros, scrutiny))
    }

    /// The window in which the candidate differs most from the reference, and by how much.
    fn worst_of(
        &mut self,
        subjects: &mut Subjects<'_>,
        windows: impl IntoIterator<Item = Window>,
    ) -> Result<(Window, f64), Failure> {
        let mut differences = Vec::new();
        for window in windows {
            let [expected, found] = subjects.run_both(&self.coarse, &window, &mut self.expected_on_coarse)?;
            differences.push((window, largest(found.iter().zip(expected).map(|(found, expected)| found - expected))));
        }
        Ok(differences.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).expect("there is a window"))
    }

    /// Fails if the candidate is wrong on the given inputs, with zeros outside this short range.
    fn judge(
        &mut self,
        subjects: &mut Subjects<'_>,
        length: usize,
        range: Range<usize>,
        [expected_on_zeros, found_on_zeros]: &[Results; 2],
        scrutiny: Scrutiny,
    ) -> Result<(), Failure> {
        let window = Window::of(length, range.clone());
        let [expected, found] = subjects.run_both(subjects.given, &window, &mut self.expected_on_given)?;
        let Subjects { probe, runner, reference, .. } = subjects;
        let is_wrong = |at: usize, output: &SummedOutput, magnitude: f64| {
            let tolerance = SHORT_TOLERANCE.max(output.relative);
            if output.epsilon() == 0.0 {
                // An integer may follow a tie among the zeros.
                return false;
            }
            // A sum that zeros add to has its rounding without the window too.
            let background = output.terms * output.epsilon() * expected_on_zeros[at].abs();
            if scrutiny == Scrutiny::AnyDifference {
                return (found[at] - expected[at]).abs() > tolerance * magnitude + background;
            }
            let effect = expected[at] - expected_on_zeros[at];
            let times_counted = (found[at] - found_on_zeros[at]) / effect;
            (found_on_zeros[at] - expected_on_zeros[at]).abs() <= background
                && effect.abs() > VISIBLE_EPSILONS * output.resolution() * magnitude
                && [0.0, 2.0].iter().any(|times| (times_counted - times).abs() <= tolerance)
        };
        let first_wrong = |magnitudes: &[f64]| {
            probe.elements().enumerate().find(|(at, (output, _))| is_wrong(*at, output, magnitudes[*at].abs()))
        };
        if first_wrong(&expected).is_none() {
            return Ok(());
        }
        // Even a short sum may cancel.
        let copies = probe.inputs.iter().map(|input| runner.operands.input(&input.name).map(<[u8]>::to_vec));
        let windowed: Inputs = copies.collect::<Result<_, _>>()?;
        let magnitudes = Magnitudes::measure(probe, runner, *reference, &windowed)?;
        let Some((at, (output, index))) = first_wrong(&magnitudes.summed) else { return Ok(()) };

        let zeroed = probe.inputs.iter().filter(|input| input.length == length);
        let names = Vec::from_iter(zeroed.map(|input| format!("`{}`", input.name))).join(" and ");
        let elements = match range.len() {
            1 => format!("element {}", range.start),
            _ => format!("elements {} to {}", range.start, range.end - 1),
        };
        Err(FailureKind::WrongResult.because(format!(
            "a long sum loses a term, or counts it twice: with zeros in all but {elements} of {names}, element {index} of `{}` is {:e}, and should be {:e}",
            output.operand.name, found[at], expected[at]
        )))
    }
}
