//! Verifying a user's kernel against its reference, its default configuration, or files of expected values.

use foretune_core::{Expectation, Failure, Operand, Problem, Reference};

use super::Verifier;
use super::comparison::{Expected, objection};
use super::lost_terms::{self, Subjects, TermSearch};
use super::probe::Probe;
use super::rounding::Magnitudes;
use crate::protocol::{Candidate, failed};
use crate::worker::Plan;
use crate::worker::buffer::{OTHER_POISON, POISON};
use crate::worker::runner::Runner;

pub(in crate::worker) struct HandwrittenVerifier {
    /// In the order of the outputs.
    expected: Vec<Expected>,
    sums: Option<Sums>,
}

/// What is needed to judge sums, which takes runs on other inputs.
struct Sums {
    probe: Probe,
    /// Where files give every expected value, this is the default configuration, and serves only to measure magnitudes.
    reference: Box<dyn Plan>,
    is_reference_trusted: bool,
    /// The expected values have been given allowances for rounding.
    is_widened: bool,
    search: Option<TermSearch>,
}

impl HandwrittenVerifier {
    /// The error says why the reference cannot be used. Without `may_probe`, only the given inputs are ever used.
    pub fn new(
        runner: &mut Runner,
        problem: &Problem,
        kind: &Reference,
        expectations: &[Expectation],
        reference: Option<&Candidate>,
        may_probe: bool,
    ) -> Result<Self, String> {
        let planned = reference.map(|reference| runner.plan_reference(reference)).transpose();
        let plan = match planned {
            Err(_) if *kind == Reference::Files => None,
            planned => planned.map_err(|failure| failed(&failure))?,
        };
        if let Some(plan) = plan.as_deref().filter(|_| *kind != Reference::Files) {
            run_reference(runner, plan, expectations, *kind == Reference::Control)?;
        }
        let mut expected = Vec::new();
        for ((output, buffer), expectation) in runner.operands.outputs.iter().zip(&runner.outputs).zip(expectations) {
            let bytes = expectation.operand.as_ref().map_or(Ok(buffer.bytes()), |name| runner.operands.input(name));
            expected.push(Expected::alike(output.element, bytes.map_err(|cause| cause.message)?.to_vec(), expectation));
        }
        let probe = Probe::of(problem, expectations).filter(|_| may_probe);
        let is_reference_trusted = expectations.iter().all(|output| output.operand.is_none());
        let sums = probe.zip(plan).map(|(probe, reference)| Sums {
            probe,
            reference,
            is_reference_trusted,
            is_widened: false,
            search: None,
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

    fn compare(&self, runner: &Runner) -> Result<(), Failure> {
        let threads = runner.executor.spare_threads();
        let mut results = runner.operands.outputs.iter().zip(&runner.outputs).zip(&self.expected);
        results.try_for_each(|((output, found), expected)| expected.compare(output, found.bytes(), threads))
    }

    /// Allows for the rounding of sums, which takes several runs of the reference. Returns whether anything has changed.
    fn widen(&mut self, runner: &mut Runner) -> Result<bool, Failure> {
        let Some(sums) = self.sums.as_mut().filter(|sums| !sums.is_widened) else { return Ok(false) };
        let (probe, reference) = (&sums.probe, &*sums.reference);
        let allowances = probe.session(runner, |runner, given| {
            let magnitudes = Magnitudes::measure(probe, runner, reference, given)?;
            let are_searched = sums.is_reference_trusted
                && lost_terms::zeros_add_nothing(probe, runner, reference, given, &magnitudes)?;
            Ok(magnitudes.allowances(probe, are_searched))
        })?;
        let mut allowances = allowances.into_iter();
        for output in &probe.outputs {
            self.expected[output.place].allow_rounding(allowances.by_ref().take(output.operand.length).collect());
        }
        sums.is_widened = true;
        Ok(true)
    }

    /// Without a candidate, the reference stands in for one.
    fn search(&mut self, runner: &mut Runner, candidate: Option<&dyn Plan>) -> Result<(), Failure> {
        let Some(Sums { probe, reference, is_reference_trusted: true, is_widened, search }) = &mut self.sums else {
            return Ok(());
        };
        if !(*is_widened || lost_terms::may_hide_a_term(probe)) {
            return Ok(());
        }
        let (probe, reference) = (&*probe, &**reference);
        probe.session(runner, |runner, given| {
            let mut subjects = Subjects { probe, runner, reference, candidate: candidate.unwrap_or(reference), given };
            search.get_or_insert_with(|| TermSearch::new(probe, given)).run(&mut subjects)?;
            if *is_widened || candidate.is_none() { lost_terms::judge_ends(&mut subjects) } else { Ok(()) }
        })
    }
}

impl Verifier for HandwrittenVerifier {
    fn verify(&mut self, runner: &mut Runner, plan: &dyn Plan, poison: u8) -> Result<(), Failure> {
        runner.run(plan, poison)?;
        let Err(mismatch) = self.compare(runner) else { return Ok(()) };
        if !self.widen(runner).is_ok_and(|is_wider| is_wider) {
            return Err(mismatch);
        }
        runner.run(plan, poison)?;
        self.compare(runner)
    }

    fn verify_long_sums(&mut self, runner: &mut Runner, plan: &dyn Plan, _: &Candidate) -> Result<(), Failure> {
        self.search(runner, Some(plan))
    }

    fn probe_reference(&mut self, runner: &mut Runner) -> Result<(), Failure> {
        self.search(runner, None)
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
