//! Searching the long sums of a user's kernel for a term that is missing, which rounding would hide.
//!
//! The candidate and the reference run on coarse inputs, on which sums of products are exact, with zeros outside a window.
//! Where they differ, the window is halved again and again, towards the half in which they differ more. Rounding fades as
//! the window shrinks, and a lost term does not. The verdict always comes from a few elements of the given inputs, whose
//! sum is too short for rounding to explain a difference. So a kernel that is not exact on coarse inputs is never blamed.

use std::collections::HashMap;
use std::ops::Range;

use foretune_core::{Failure, FailureKind};

use super::probe::{Inputs, Probe, Results};
use super::rounding::Magnitudes;
use crate::worker::Plan;
use crate::worker::runner::Runner;

/// Where a tolerance is this share of a typical term or more, it may hide one.
const HIDING_SHARE: f64 = 0.1;
/// So many terms leave one of them visible in an f32 even after a root or a division, and so many are still summed exactly.
const VISIBLE_TERMS: f64 = (1 << 18) as f64;
const EXACT_TERMS: f64 = (1 << 22) as f64;
/// The first windows are at most so many, unless exact sums need more.
const MOST_PARTS: f64 = 16.0;
/// The first windows are made of scattered blocks of so many elements, so that they shorten the sums of rows and of columns.
const BLOCK: usize = 1024;
/// A difference that has fallen to this share of what it was is rounding.
const FADED: f64 = 1.0 / 8.0;
/// A window of at most so many elements is judged, and its results may differ by this share of their magnitude.
const SHORT_WINDOW: usize = 16;
const SHORT_TOLERANCE: f64 = 2e-3;
/// Results on zeros up to this share of the summed magnitudes are an offset, and no terms of the sum.
const NEGLIGIBLE: f64 = 1e-3;

/// The elements of the longest inputs that are not zeroed.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Window {
    /// Which share of the blocks it takes, if not all.
    part: Option<usize>,
    range: Range<usize>,
}

pub(super) struct TermSearch {
    coarse: Inputs,
    /// Into so many shares the blocks are divided.
    parts: usize,
    /// The reference's results on the coarse inputs.
    expected: HashMap<Window, Results>,
}

/// The code that a search runs, and what it runs on.
pub(super) struct Subjects<'a> {
    pub probe: &'a Probe,
    pub runner: &'a mut Runner,
    pub reference: &'a dyn Plan,
    pub candidate: &'a dyn Plan,
    pub given: &'a [Vec<u8>],
}

/// Whether the default tolerance of some output may hide one of its terms.
pub(super) fn may_hide_a_term(probe: &Probe) -> bool {
    probe.outputs.iter().any(|output| output.terms * output.relative >= HIDING_SHARE)
}

/// Whether zeros add nothing to the sums, so that a window does shorten them. That fails for a sum of `exp(x)`.
pub(super) fn zeros_add_nothing(
    probe: &Probe,
    runner: &mut Runner,
    reference: &dyn Plan,
    given: &[Vec<u8>],
    magnitudes: &Magnitudes,
) -> Result<bool, Failure> {
    load(probe, runner, given, &Window { part: None, range: 0..0 }, 1)?;
    let on_zeros = probe.run(runner, reference)?;
    let is_finite = on_zeros.iter().all(|value| value.is_finite());
    Ok(is_finite && largest(on_zeros.into_iter()) <= NEGLIGIBLE * largest(magnitudes.summed.iter().copied()))
}

impl TermSearch {
    pub fn new(probe: &Probe, given: &[Vec<u8>]) -> Self {
        // Each value keeps its sign and becomes one step or two, of a power of two that keeps it within the given ones.
        let steps = Vec::from_iter(probe.inputs.iter().zip(given).map(|(input, bytes)| {
            let values = bytes.chunks_exact(input.element.bytes()).map(|value| input.element.read(value));
            (largest(values).log2().floor() - 1.0).exp2()
        }));
        let coarsen = |input: usize, _, value: f64| match value.abs() {
            magnitude if !magnitude.is_normal() => value,
            magnitude if magnitude < 2.0 * steps[input] => steps[input].copysign(value),
            _ => (2.0 * steps[input]).copysign(value),
        };
        let terms = most_terms(probe);
        let parts = (terms / VISIBLE_TERMS).min(MOST_PARTS).max(terms / EXACT_TERMS).ceil() as usize;
        Self { coarse: probe.changed(given, coarsen), parts, expected: HashMap::new() }
    }

    pub fn run(&mut self, subjects: &mut Subjects<'_>) -> Result<(), Failure> {
        let probe = subjects.probe;
        let first_windows = (0..self.parts).map(|part| Window { part: Some(part), range: 0..probe.longest });
        let (mut window, first_difference) = self.worst_of(subjects, first_windows)?;
        let typical_term = largest(self.expected[&window].iter().copied()) * self.parts as f64 / most_terms(probe);
        if first_difference <= HIDING_SHARE * typical_term {
            return Ok(());
        }
        while window.range.len() > 1 {
            let Range { start, end } = window.range;
            let middle = start.midpoint(end);
            let halves = [start..middle, middle..end].map(|range| Window { range, ..window });
            let (half, difference) = self.worst_of(subjects, halves.into_iter())?;
            if difference <= FADED * first_difference {
                break;
            }
            window = half;
            if window.range.len() <= SHORT_WINDOW {
                judge(subjects, window.range.clone())?;
            }
        }
        Ok(())
    }

    /// The window in which the candidate differs most from the reference, and by how much.
    fn worst_of(
        &mut self,
        subjects: &mut Subjects<'_>,
        windows: impl Iterator<Item = Window>,
    ) -> Result<(Window, f64), Failure> {
        let Subjects { probe, runner, reference, candidate, .. } = subjects;
        let mut differences = Vec::new();
        for window in windows {
            load(probe, runner, &self.coarse, &window, self.parts)?;
            if !self.expected.contains_key(&window) {
                self.expected.insert(window.clone(), probe.run(runner, *reference)?);
            }
            let found = probe.run(runner, *candidate)?;
            let difference = largest(found.iter().zip(&self.expected[&window]).map(|(found, right)| found - right));
            differences.push((window, difference));
        }
        Ok(differences.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).expect("there is a window"))
    }
}

/// Judges the first and the last few elements, where terms are most often lost.
pub(super) fn judge_ends(subjects: &mut Subjects<'_>) -> Result<(), Failure> {
    let length = subjects.probe.longest;
    judge(subjects, 0..SHORT_WINDOW.min(length))?;
    judge(subjects, length.saturating_sub(SHORT_WINDOW)..length)
}

/// Fails if the candidate is wrong on the given inputs, with zeros outside this short range.
fn judge(subjects: &mut Subjects<'_>, range: Range<usize>) -> Result<(), Failure> {
    let Subjects { probe, runner, reference, candidate, given } = subjects;
    let mut run_both = |range: Range<usize>| {
        load(probe, runner, given, &Window { part: None, range }, 1)?;
        Ok::<_, Failure>([probe.run(runner, *reference)?, probe.run(runner, *candidate)?])
    };
    let [expected_on_zeros, found_on_zeros] = run_both(0..0)?;
    let [expected, found] = run_both(range.clone())?;
    // A difference that is there without the window, from rounding or from the breaking of ties, is not the window's.
    let first_wrong = |magnitudes: &[f64]| {
        probe.elements().enumerate().find(|(at, (output, _))| {
            let on_zeros = expected_on_zeros[*at];
            let background = output.terms * output.epsilon() * on_zeros.abs() + (found_on_zeros[*at] - on_zeros).abs();
            let allowed = SHORT_TOLERANCE.max(output.relative) * magnitudes[*at].abs() + 2.0 * background;
            (found[*at] - expected[*at]).abs() > allowed
        })
    };
    if first_wrong(&expected).is_none() {
        return Ok(());
    }
    // Even a short sum may cancel.
    let copies = probe.inputs.iter().map(|input| runner.operands.input(&input.name).map(<[u8]>::to_vec));
    let windowed: Inputs = copies.collect::<Result<_, _>>()?;
    let magnitudes = Magnitudes::measure(probe, runner, *reference, &windowed)?;
    let Some((at, (output, index))) = first_wrong(&magnitudes.summed) else { return Ok(()) };
    let longest = probe.inputs.iter().filter(|input| input.length == probe.longest);
    let names = Vec::from_iter(longest.map(|input| format!("`{}`", input.name))).join(" and ");
    Err(FailureKind::WrongResult.because(format!(
        "a long sum has a term that is missing or wrong: with zeros in all but elements {} to {} of {names}, element {index} of `{}` is {:e}, and should be {:e}",
        range.start,
        range.end - 1,
        output.operand.name,
        found[at],
        expected[at]
    )))
}

/// Loads the inputs, with zeros outside the window in the longest ones.
fn load(probe: &Probe, runner: &mut Runner, inputs: &[Vec<u8>], window: &Window, parts: usize) -> Result<(), Failure> {
    let Range { start, end } = window.range;
    let is_taken = |block: &usize| window.part.is_none_or(|part| scatter(*block) % parts == part);
    for (input, contents) in probe.inputs.iter().zip(inputs) {
        runner.rewrite(&input.name, |bytes| {
            if input.length < probe.longest {
                return bytes.copy_from_slice(contents);
            }
            bytes.fill(0);
            let width = input.element.bytes();
            for block in (start / BLOCK..end.div_ceil(BLOCK)).filter(is_taken) {
                let kept = (block * BLOCK).max(start) * width..((block + 1) * BLOCK).min(end) * width;
                bytes[kept.clone()].copy_from_slice(&contents[kept]);
            }
        })?;
    }
    Ok(())
}

/// Fibonacci hashing, so that no stride of the kernel's meets only one share of the blocks.
fn scatter(block: usize) -> usize {
    ((block as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize
}

fn most_terms(probe: &Probe) -> f64 {
    probe.outputs.iter().map(|output| output.terms).fold(1.0, f64::max)
}

/// The largest finite magnitude, or zero.
fn largest(values: impl Iterator<Item = f64>) -> f64 {
    values.map(f64::abs).filter(|value| value.is_finite()).fold(0.0, f64::max)
}
