//! Verifying generated code against the plain loops of its expression.

use std::ops::Range;

use foretune_core::{ExactCheck, Failure, WindowedMode};

use super::Verifier;
use super::comparison::Expected;
use crate::protocol::{Candidate, Runnable, Symbol};
use crate::worker::loader::{Call, Lifetime};
use crate::worker::runner::Runner;
use crate::worker::{POISON, Plan, misplaced};

/// A window reaches this share of its length into the next, so that a product of neighbours lies whole in one of them.
const OVERLAP_DIVISOR: usize = 16;

pub(in crate::worker) struct GeneratedVerifier {
    expected: Expected,
    further: Option<ExactRuns>,
}

/// The runs of an exact check that the first run does not cover.
struct ExactRuns {
    /// They run the candidate's unscaled body.
    are_unscaled: bool,
    windowed: Vec<WindowedMode>,
    /// For each window.
    expected: Vec<Expected>,
}

impl GeneratedVerifier {
    pub fn new(
        runner: &mut Runner,
        reference: &Candidate,
        tolerance: f64,
        exact: Option<&ExactCheck>,
    ) -> Result<Self, Failure> {
        let symbol =
            |body: &Runnable| if let Runnable::C(symbol) = body { Ok(symbol.clone()) } else { Err(misplaced()) };
        let scaled = symbol(&reference.body)?;
        let unscaled = reference.unscaled.as_ref().map(symbol).transpose()?;
        let exact_up_to = exact.filter(|_| unscaled.is_none()).map(|exact| exact.largest_magnitude);
        let expected = expect(runner, &scaled, tolerance, exact_up_to)?;

        let Some(exact) = exact.filter(|exact| unscaled.is_some() || exact.windows > 1) else {
            return Ok(Self { expected, further: None });
        };
        let mut in_windows = Vec::new();
        for_each_window(runner, &exact.windowed, exact.windows, |runner, _| {
            let reference = unscaled.as_ref().unwrap_or(&scaled);
            expect(runner, reference, tolerance, Some(exact.largest_magnitude)).map(|next| in_windows.push(next))
        })?;
        let runs =
            ExactRuns { are_unscaled: unscaled.is_some(), windowed: exact.windowed.clone(), expected: in_windows };
        Ok(Self { expected, further: Some(runs) })
    }
}

impl Verifier for GeneratedVerifier {
    fn verify(&mut self, runner: &mut Runner, plan: &dyn Plan, poison: u8) -> Result<(), Failure> {
        run_and_compare(runner, plan, poison, &self.expected)
    }

    fn verify_long_sums(&mut self, runner: &mut Runner, plan: &dyn Plan, candidate: &Candidate) -> Result<(), Failure> {
        let Some(runs) = &self.further else { return Ok(()) };
        let unscaled = match &candidate.unscaled {
            Some(body) => Some(runner.plan(body, runner.pack(candidate)?)?),
            // A vendor's library has no such form, nor has an export's file, whose loops were checked as a candidate.
            None if runs.are_unscaled => return Ok(()),
            None => None,
        };
        let plan = unscaled.as_deref().unwrap_or(plan);
        for_each_window(runner, &runs.windowed, runs.expected.len(), |runner, window| {
            run_and_compare(runner, plan, POISON, &runs.expected[window])
        })
    }
}

fn run_and_compare(runner: &mut Runner, plan: &dyn Plan, poison: u8, expected: &Expected) -> Result<(), Failure> {
    runner.run(plan, poison)?;
    expected.compare(&runner.operands.outputs[0], runner.outputs[0].bytes(), runner.executor.spare_threads())
}

/// Runs the reference. An element whose terms' magnitudes add up to at most `exact_up_to` is allowed no error at all.
fn expect(runner: &Runner, reference: &Symbol, tolerance: f64, exact_up_to: Option<f64>) -> Result<Expected, Failure> {
    let length = runner.operands.outputs[0].length;
    let mut values = vec![0.0; length];
    let mut magnitudes = vec![0.0; length];
    let results = [values.as_mut_ptr().cast(), magnitudes.as_mut_ptr().cast()];
    Call::new(reference, &runner.operands.bindings, &results, Lifetime::Brief)?.run()?;
    let allowance = |magnitude: f64| {
        if exact_up_to.is_some_and(|largest| magnitude <= largest) { 0.0 } else { tolerance * magnitude }
    };
    Ok(Expected::Bounded { values, allowed: magnitudes.into_iter().map(allowance).collect() })
}

/// Calls `visit` with the number of each window, while the windowed operands hold zeros outside it.
fn for_each_window(
    runner: &mut Runner,
    windowed: &[WindowedMode],
    windows: usize,
    mut visit: impl FnMut(&mut Runner, usize) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let names = Vec::from_iter(windowed.iter().map(|mode| mode.operand.as_str()));
    let element_bytes = runner.operands.outputs[0].element.bytes();
    runner.with_inputs_restored(&names, |runner, originals| {
        (0..windows).try_for_each(|window| {
            for (mode, original) in windowed.iter().zip(originals) {
                let step = mode.stride * element_bytes;
                let coordinates = window_of(mode.extent, window, windows);
                let kept = coordinates.start * step..coordinates.end * step;
                runner.rewrite(&mode.operand, |bytes| {
                    bytes.fill(0);
                    let slab_bytes = (mode.extent * step).max(1);
                    for (slab, whole) in bytes.chunks_mut(slab_bytes).zip(original.chunks(slab_bytes)) {
                        slab[kept.clone()].copy_from_slice(&whole[kept.clone()]);
                    }
                })?;
            }
            visit(runner, window)
        })
    })
}

fn window_of(extent: usize, window: usize, windows: usize) -> Range<usize> {
    let length = extent.div_ceil(windows);
    let start = (window * length).min(extent);
    start..(start + length + length / OVERLAP_DIVISOR).min(extent)
}
