//! Verifying generated code against the plain loops of its expression.
//!
//! A tolerance can hide a missing term of a long sum. An [`ExactCheck`] therefore uses operands of small integers, on
//! which the sum is exact. A sum that is too long even for that is split into windows, with zeros outside each.

use std::ops::Range;

use foretune_core::{Content, ExactCheck, Failure, Operand, WindowedMode};

use super::Verifier;
use super::comparison::Expected;
use super::informative::{Distribution, Survey, best_distribution, is_sufficient};
use crate::protocol::{CompiledJob, Runnable, Symbol};
use crate::runtime::failure::wrong_device;
use crate::runtime::{BoundFunction, Executable, POISON, Residency, randomize};
use crate::worker::harness::Harness;

/// A window overlaps the next by its length divided by this, so that a product of neighbouring elements lies wholly in
/// one of them.
const OVERLAP_DIVISOR: usize = 16;
/// Generated code puts this before the name that the user gave an operand.
const OPERAND_PREFIX: &str = "op_";

pub(in crate::worker) struct GeneratedVerifier {
    /// The expected contents of each output.
    expected: Vec<Expected>,
    exact_runs: Option<ExactRuns>,
    /// The reason why some output cannot be checked on any operands, if there is one.
    why_vacuous: Option<String>,
}

/// The runs of an exact check that the first run does not cover.
struct ExactRuns {
    /// Whether the runs use the candidate's unscaled body.
    are_unscaled: bool,
    windowed: Vec<WindowedMode>,
    /// The expected outputs of each window.
    expected: Vec<Vec<Expected>>,
}

/// What the reference computed for one output.
struct ReferenceResult {
    values: Vec<f64>,
    magnitudes: Vec<f64>,
}

impl GeneratedVerifier {
    /// Runs the reference. It may rewrite the random ones among the problem's `operands`, so it must precede any
    /// packing.
    pub fn new(
        harness: &mut Harness,
        operands: &[Operand],
        reference: &CompiledJob,
        tolerance: f64,
        exact: Option<&ExactCheck>,
    ) -> Result<Self, Failure> {
        let symbol_of = |body: &Runnable| match body {
            Runnable::C(symbol) => Ok(symbol.clone()),
            _ => Err(wrong_device()),
        };
        let scaled = symbol_of(&reference.body)?;
        let unscaled = reference.unscaled.as_ref().map(symbol_of).transpose()?;
        let Some(exact) = exact else { return Self::on_informative_operands(harness, operands, &scaled, tolerance) };
        let exact_up_to = unscaled.is_none().then_some(exact.largest_magnitude);
        let results = run_reference(harness, &scaled)?;
        let expected = expectations(harness, results, tolerance, exact_up_to);

        if unscaled.is_none() && exact.windows <= 1 {
            return Ok(Self { expected, exact_runs: None, why_vacuous: None });
        }
        let mut window_outputs = Vec::new();
        for_each_window(harness, &exact.windowed, exact.windows, |harness, _| {
            let results = run_reference(harness, unscaled.as_ref().unwrap_or(&scaled))?;
            window_outputs.push(expectations(harness, results, tolerance, Some(exact.largest_magnitude)));
            Ok(())
        })?;
        let runs =
            ExactRuns { are_unscaled: unscaled.is_some(), windowed: exact.windowed.clone(), expected: window_outputs };
        Ok(Self { expected, exact_runs: Some(runs), why_vacuous: None })
    }

    /// Keeps the operands if enough of each output is informative, and otherwise gives them the best distribution.
    fn on_informative_operands(
        harness: &mut Harness,
        operands: &[Operand],
        reference: &Symbol,
        tolerance: f64,
    ) -> Result<Self, Failure> {
        let survey = |results: &[ReferenceResult]| {
            Vec::from_iter(results.iter().map(|result| Survey::of(&result.values, &result.magnitudes, tolerance)))
        };
        let mut results = run_reference(harness, reference)?;
        let mut surveys = survey(&results);
        if !is_sufficient(&surveys) {
            let mut current = Distribution::Signed;
            let mut survey_with = |distribution| {
                if distribution != current {
                    // The worker's memory is budgeted for one set of results.
                    results.clear();
                    redraw(harness, operands, distribution)?;
                    results = run_reference(harness, reference)?;
                    current = distribution;
                }
                Ok::<_, Failure>(survey(&results))
            };
            let best = best_distribution(surveys, &mut survey_with)?;
            surveys = survey_with(best)?;
        }
        let why_vacuous = harness.operands.outputs.iter().zip(&surveys).find_map(|(output, survey)| {
            Some(format!(
                "no element of `{}` can be checked, because {}. Random operands of several ranges were \
                 tried, and none suited every output. Pass a constant that limits a function's domain as an operand, \
                 and compare computed values only where they are not bound to tie",
                declared_name(output),
                survey.why_vacuous()?
            ))
        });
        Ok(Self { expected: expectations(harness, results, tolerance, None), exact_runs: None, why_vacuous })
    }

    /// Fails with the reason if some output would pass whatever a candidate wrote to it.
    pub fn ensure_informative(&self) -> Result<(), String> {
        self.why_vacuous.clone().map_or(Ok(()), Err)
    }
}

impl Verifier for GeneratedVerifier {
    fn verify(&mut self, harness: &mut Harness, executable: &dyn Executable, poison: u8) -> Result<(), Failure> {
        run_and_compare(harness, executable, poison, &self.expected)
    }

    fn verify_long_sums(
        &mut self,
        harness: &mut Harness,
        executable: &dyn Executable,
        candidate: &CompiledJob,
    ) -> Result<(), Failure> {
        let Some(runs) = &self.exact_runs else { return Ok(()) };
        let unscaled = match &candidate.unscaled {
            Some(body) => Some(harness.load(body, harness.pack(candidate)?)?),
            // A vendor's library has no unscaled body. Nor has an exported file, whose loops were verified as a
            // candidate's.
            None if runs.are_unscaled => return Ok(()),
            None => None,
        };
        let executable = unscaled.as_deref().unwrap_or(executable);
        for_each_window(harness, &runs.windowed, runs.expected.len(), |harness, window| {
            run_and_compare(harness, executable, POISON, &runs.expected[window])
        })
    }
}

fn run_and_compare(
    harness: &mut Harness,
    executable: &dyn Executable,
    poison: u8,
    expected: &[Expected],
) -> Result<(), Failure> {
    harness.run(executable, poison)?;
    let threads = harness.runtime.verification_threads();
    let mut outputs = harness.operands.outputs.iter().zip(&harness.outputs).zip(expected);
    outputs.try_for_each(|((output, found), expected)| expected.compare(output, found.bytes(), threads))
}

fn declared_name(operand: &Operand) -> &str {
    operand.name.strip_prefix(OPERAND_PREFIX).unwrap_or(&operand.name)
}

/// Fills the random operands anew, on the host and on the device. For an in-place operand that is its initial content.
fn redraw(harness: &mut Harness, operands: &[Operand], distribution: Distribution) -> Result<(), Failure> {
    for operand in operands.iter().filter(|operand| operand.element.integer_range().is_none()) {
        if let Content::Random { seed } = *operand.content.unkeyed() {
            let keys = harness.operands.keys(operand)?.map(<[u32]>::to_vec);
            harness.rewrite(&operand.name, |bytes| {
                randomize(bytes, operand.element, seed, keys.as_deref(), |uniform| distribution.value(uniform));
            })?;
        }
    }
    Ok(())
}

/// Runs the reference, and returns its result for each output.
fn run_reference(harness: &mut Harness, reference: &Symbol) -> Result<Vec<ReferenceResult>, Failure> {
    let Harness { operands, outputs, .. } = harness;
    // The name of an in-place operand is bound to its output buffer, from which the reference reads its initial content.
    if operands.in_place().next().is_some() {
        operands.reset(outputs);
    }
    let length = operands.outputs.iter().map(|output| output.length).sum();
    let mut values = vec![0.0; length];
    let mut magnitudes = vec![0.0; length];
    let results = [values.as_mut_ptr().cast(), magnitudes.as_mut_ptr().cast()];
    BoundFunction::new(reference, &operands.bindings, &results, Residency::Transient)?.call()?;
    let pieces = split_by_output(values, &operands.outputs).zip(split_by_output(magnitudes, &operands.outputs));
    Ok(pieces.map(|(values, magnitudes)| ReferenceResult { values, magnitudes }).collect())
}

/// Splits the concatenation of the outputs. The first is not copied.
fn split_by_output(mut concatenated: Vec<f64>, outputs: &[Operand]) -> impl Iterator<Item = Vec<f64>> {
    let mut pieces = Vec::new();
    for output in outputs.iter().skip(1).rev() {
        pieces.push(concatenated.split_off(concatenated.len() - output.length));
        concatenated.shrink_to_fit();
    }
    pieces.push(concatenated);
    pieces.into_iter().rev()
}

/// An element's tolerance is `tolerance` times its magnitude, or zero if that is at most `exact_up_to`.
fn expectations(
    harness: &Harness,
    results: Vec<ReferenceResult>,
    tolerance: f64,
    exact_up_to: Option<f64>,
) -> Vec<Expected> {
    let tolerance_for = |magnitude: f64| match exact_up_to {
        Some(limit) if magnitude <= limit => 0.0,
        _ if magnitude == f64::INFINITY => f64::INFINITY,
        _ => tolerance * magnitude,
    };
    let outputs = &harness.operands.outputs;
    let expect = |(output, ReferenceResult { values, magnitudes })| Expected::PerElement {
        name: (outputs.len() > 1).then(|| declared_name(output).to_owned()),
        values,
        tolerances: magnitudes.into_iter().map(tolerance_for).collect(),
    };
    outputs.iter().zip(results).map(expect).collect()
}

/// Calls `visit` with the index of each window, while the windowed operands hold zeros outside that window.
fn for_each_window(
    harness: &mut Harness,
    windowed: &[WindowedMode],
    windows: usize,
    mut visit: impl FnMut(&mut Harness, usize) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let names = Vec::from_iter(windowed.iter().map(|mode| mode.operand.as_str()));
    let element_bytes = harness.operands.outputs[0].element.bytes();
    harness.with_inputs_restored(&names, |harness, originals| {
        (0..windows).try_for_each(|window| {
            for (mode, original) in windowed.iter().zip(originals) {
                let stride_bytes = mode.stride * element_bytes;
                let coordinates = window_coordinates(mode.extent, window, windows);
                let kept = coordinates.start * stride_bytes..coordinates.end * stride_bytes;
                harness.rewrite(&mode.operand, |bytes| {
                    bytes.fill(0);
                    let slab_bytes = (mode.extent * stride_bytes).max(1);
                    for (slab, original_slab) in bytes.chunks_mut(slab_bytes).zip(original.chunks(slab_bytes)) {
                        slab[kept.clone()].copy_from_slice(&original_slab[kept.clone()]);
                    }
                })?;
            }
            visit(harness, window)
        })
    })
}

/// Returns the coordinates that a window keeps, of a mode with this extent.
fn window_coordinates(extent: usize, window: usize, windows: usize) -> Range<usize> {
    let length = extent.div_ceil(windows);
    let start = (window * length).min(extent);
    start..(start + length + length / OVERLAP_DIVISOR).min(extent)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use foretune_core::{AccessMode, Body, CFunction, Check, Control, Element, Problem, Stages};

    use super::*;
    use crate::runtime::{HostRuntime, Operands, Packed};

    /// The program is `u[i] += x[i]`, and then `y[i] = FUNCTION(u[i])`.
    const SOURCE: &str = "#include <math.h>
const char *reference(void *const *arguments) {
    const double *x = arguments[0], *u = arguments[1];
    double *expected = arguments[3], *magnitude = arguments[4];
    for (int i = 0; i < 64; i++) {
        expected[i] = u[i] + x[i];
        expected[64 + i] = FUNCTION(expected[i]);
    }
    for (int i = 0; i < 128; i++) magnitude[i] = 1 + fabs(expected[i]);
    return 0;
}
static const char *run(void *const *arguments, double error) {
    double *x = arguments[0], *u = arguments[1], *y = arguments[2];
    for (int i = 0; i < 64; i++) {
        u[i] += x[i];
        y[i] = FUNCTION(u[i]) + (i == 5 ? error : 0);
    }
    return 0;
}
const char *right(void *const *arguments) { return run(arguments, 0); }
const char *wrong(void *const *arguments) { return run(arguments, 0.01); }
";

    /// Returns the verdict on the function named `entry`, or the reason why there can be none.
    fn verify(function: &str, entry: &str) -> Result<Result<(), Failure>, String> {
        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().join("program.c");
        let library = folder.path().join("program.so");
        std::fs::write(&source, format!("#define FUNCTION(v) ({function})\n{SOURCE}")).unwrap();
        let mut compile = Command::new("cc");
        assert!(
            compile.args(["-shared", "-fPIC", "-o"]).args([&library, &source]).arg("-lm").status().unwrap().success()
        );

        let operand = |name: &str, content, access| Operand {
            name: name.into(),
            element: Element::F64,
            length: 64,
            content,
            access,
        };
        let operands = vec![
            operand("op_x", Content::Random { seed: 1 }, AccessMode::In),
            operand("op_u", Content::Random { seed: 2 }, AccessMode::InOut),
            operand("op_y", Content::Poison, AccessMode::Out),
        ];
        let arguments = Vec::from_iter(operands.iter().map(|operand| operand.name.clone()));
        let body = |entry: &str| {
            Runnable::C(Symbol { library: library.clone(), entry: entry.into(), arguments: arguments.clone() })
        };
        let unused =
            CFunction { prelude: "".into(), source: "".into(), entry: "".into(), arguments: vec![], recipe: None };
        let problem = Problem {
            operands,
            scalars: Default::default(),
            control: Control { stages: Stages::new(None, Body::C(unused.clone())), share: 1.0 },
            check: Check::Generated { reference: unused, tolerance: 1e-14, exact: None },
            is_misaligned: false,
        };
        let (operands, outputs) = Operands::new(&problem, Vec::new()).unwrap();
        let mut harness = Harness::new(Box::new(HostRuntime::new(None).unwrap()), operands, outputs);
        let reference = CompiledJob { prepare: None, body: body("reference"), unscaled: None };
        let mut verifier = GeneratedVerifier::new(&mut harness, &problem.operands, &reference, 1e-14, None).unwrap();
        verifier.ensure_informative()?;
        let executable = harness.load(&body(entry), Packed::default()).unwrap();
        // Timing leaves the in-place operand changed.
        executable.sample(0.1).unwrap();
        Ok(verifier.verify(&mut harness, &*executable, POISON))
    }

    #[test]
    fn an_error_is_found_in_its_output_even_where_signed_operands_give_nan() {
        for function in ["v", "log(v - 2.9)"] {
            assert_eq!(verify(function, "right"), Ok(Ok(())));
            let message = verify(function, "wrong").unwrap().unwrap_err().message;
            assert!(message.starts_with("1 of 64 outputs in `y` are wrong; element 5"), "{message}");
        }
    }

    #[test]
    fn the_best_operands_are_restored_after_worse_ones_were_tried() {
        assert_eq!(verify("sqrt(-2 - v)", "right"), Ok(Ok(())));
    }

    #[test]
    fn an_output_that_is_always_nan_is_refused_by_name() {
        let reason = verify("sqrt(-1 - v * v)", "right").unwrap_err();
        assert!(reason.starts_with("no element of `y` can be checked, because it is NaN"), "{reason}");
    }
}
