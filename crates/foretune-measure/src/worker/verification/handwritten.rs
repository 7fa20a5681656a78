//! Verifying a user's kernel against its reference, its default configuration, or files of expected values.

use std::time::Instant;

use foretune_core::{Expectation, Failure, Operand, Problem, Reference};

use super::Verifier;
use super::comparison::{Expected, objection};
use super::probe::Probe;
use super::sums::Sums;
use crate::protocol::{Candidate, failed};
use crate::worker::Plan;
use crate::worker::buffer::{OTHER_POISON, POISON};
use crate::worker::runner::Runner;

pub(in crate::worker) struct HandwrittenVerifier {
    /// In the order of the outputs.
    expected: Vec<Expected>,
    sums: Option<Sums>,
}

impl HandwrittenVerifier {
    /// The error says why the reference cannot be used. Without `may_probe`, only the given inputs are ever used.
    pub fn new(
        runner: &mut Runner,
        problem: &Problem,
        kind: &Reference,
        expectations: &[Expectation],
        random_inputs: &[String],
        reference: Option<&Candidate>,
        may_probe: bool,
    ) -> Result<Self, String> {
        let planned = reference.map(|reference| runner.plan_reference(reference)).transpose();
        let plan = match planned {
            Err(_) if *kind == Reference::Files => None,
            planned => planned.map_err(|failure| failed(&failure))?,
        };
        let started = Instant::now();
        if let Some(plan) = plan.as_deref().filter(|_| *kind != Reference::Files) {
            run_reference(runner, plan, expectations, *kind == Reference::Control)?;
        }
        // It has run twice.
        let reference_time = started.elapsed() / 2;
        let mut expected = Vec::new();
        for ((output, buffer), expectation) in runner.operands.outputs.iter().zip(&runner.outputs).zip(expectations) {
            let bytes = expectation.operand.as_ref().map_or(Ok(buffer.bytes()), |name| runner.operands.input(name));
            expected.push(Expected::alike(output.element, bytes.map_err(|cause| cause.message)?.to_vec(), expectation));
        }
        let probe = Probe::of(problem, expectations, random_inputs).filter(|_| may_probe);
        let is_reference_trusted = expectations.iter().all(|output| output.operand.is_none());
        let sums = probe.zip(plan).map(|(probe, reference)| {
            let bounds =
                probe.elements().map(|(output, index)| expected[output.place].bounds(output.operand.element, index));
            let bounds = bounds.collect();
            Sums::new(probe, reference, is_reference_trusted, reference_time, bounds)
        });
        Ok(Self { expected, sums })
    }

    /// Otherwise a kernel that does nothing would be right, and win.
    pub fn ensure_change_shows(&self, runner: &Runner) -> Result<(), String> {
        let threads = runner.executor.spare_threads();
        let passes = |(output, expected): (&Operand, &Expected)| {
            runner.operands.input(&output.name).is_ok_and(|first| expected.compare(output, first, threads).is_ok())
        };
        let advice = "the outputs pass as they are before the kernel runs, so a kernel that does nothing would too. Give them a smaller `tolerance`, or other data";
        if runner.operands.outputs.iter().zip(&self.expected).all(passes) { Err(advice.to_owned()) } else { Ok(()) }
    }

    /// Compares the outputs whose positions are `wanted`.
    fn compare(&self, runner: &Runner, wanted: impl Fn(usize) -> bool) -> Result<(), Failure> {
        let threads = runner.executor.spare_threads();
        (0..self.expected.len()).filter(|place| wanted(*place)).try_for_each(|place| {
            self.expected[place].compare(&runner.operands.outputs[place], runner.outputs[place].bytes(), threads)
        })
    }
}

impl Verifier for HandwrittenVerifier {
    fn verify(&mut self, runner: &mut Runner, plan: &dyn Plan, poison: u8) -> Result<(), Failure> {
        runner.run(plan, poison)?;
        let Err(mismatch) = self.compare(runner, |_| true) else { return Ok(()) };
        let summed = self.sums.iter().flat_map(|sums| &sums.probe.outputs).filter(|output| output.epsilon() > 0.0);
        self.compare(runner, |place| summed.clone().all(|output| output.place != place))?;
        let is_rounding = self.sums.as_mut().is_some_and(|sums| sums.is_only_rounding(runner, plan) == Ok(true));
        if is_rounding { Ok(()) } else { Err(mismatch) }
    }

    fn verify_long_sums(&mut self, runner: &mut Runner, plan: &dyn Plan, _: &Candidate) -> Result<(), Failure> {
        self.sums.as_mut().map_or(Ok(()), |sums| sums.find_lost_terms(runner, plan))
    }

    fn probe_reference(&mut self, runner: &mut Runner) -> Result<(), Failure> {
        self.sums.as_mut().map_or(Ok(()), |sums| sums.probe_reference(runner))
    }
}

/// Runs it on both poisons, which shows what it leaves unwritten. Its results stay in the runner's outputs.
fn run_reference(
    runner: &mut Runner,
    reference: &dyn Plan,
    expectations: &[Expectation],
    is_default: bool,
) -> Result<(), String> {
    runner.run(reference, OTHER_POISON).map_err(|failure| failed(&failure))?;
    let earlier = Vec::from_iter(runner.outputs.iter().map(|output| output.bytes().to_vec()));
    runner.run(reference, POISON).map_err(|failure| failed(&failure))?;
    let runs = earlier.iter().zip(&runner.outputs).map(|(earlier, output)| [&earlier[..], output.bytes()]);
    let results = runner.operands.outputs.iter().zip(runs).zip(expectations);
    let computed = results.filter(|(_, expectation)| expectation.operand.is_none());
    objection(computed.map(|(result, _)| result), is_default).map_or(Ok(()), Err)
}
