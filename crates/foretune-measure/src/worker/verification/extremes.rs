//! Checking that a user's reduction reads the elements that loops most often skip.
//!
//! A maximum, or the denominator of a softmax, hardly depends on most of its terms, so random inputs hide a skipped one.
//! Here each of a few elements in turn gets the input's extreme value, while the others are moved away from it. No value
//! leaves the input's range. A candidate whose results ignore the change, where the reference's follow it, has skipped it.

use foretune_core::{Failure, FailureKind, Operand};

use super::probe::{Inputs, Probe, Results, SummedOutput};
use super::rounding::Magnitudes;
use super::window::largest;
use crate::worker::Plan;
use crate::worker::runner::Runner;

/// An effect of so many epsilons of a result is no rounding, and one of this share of the right effect is none at all.
const VISIBLE_EPSILONS: f64 = 32.0;
const NO_EFFECT: f64 = 0.01;
/// Among many results, rounding cancels the effect on a few by chance. It does not on this share of an output's, and it
/// does not cancel an effect of so many times the largest error in the others' moves.
const BEYOND_CHANCE: f64 = 0.1;
const BEYOND_NOISE: f64 = 4.0;

/// One input, with its other values moved away from one end of its range.
pub(super) struct Extremes {
    input: usize,
    background: Inputs,
    extreme: Vec<u8>,
    expected_on_background: Results,
    /// What each of those results is summed from, which bounds the effect that rounding may swallow. It is empty until
    /// a candidate is suspected.
    magnitudes: Results,
    /// For each element that is tried, the reference's results.
    expected: Vec<(usize, Results)>,
}

impl Extremes {
    /// It takes the upper end of the range, unless the reference ignores that. `None` if it ignores both ends.
    pub fn new(
        probe: &Probe,
        runner: &mut Runner,
        reference: &dyn Plan,
        given: &[Vec<u8>],
        input: usize,
    ) -> Result<Option<Self>, Failure> {
        let Operand { element, length, .. } = probe.inputs[input];
        let [lowest, highest] = probe.range(given, input);
        // The two in the middle are of either parity.
        let places = [0, length / 3, length / 3 + 1, length - 1];
        for (end, other_end) in [(highest, lowest), (lowest, highest)] {
            let background = probe
                .changed(given, |changed, _, value| if changed == input { value.midpoint(other_end) } else { value });
            let mut extreme = vec![0; element.bytes()];
            element.write(end, &mut extreme);
            probe.load(runner, &background)?;
            let expected_on_background = probe.run(runner, reference)?;
            let mut extremes = Self {
                input,
                background,
                extreme,
                expected_on_background,
                magnitudes: Vec::new(),
                expected: Vec::new(),
            };
            for place in places {
                let expected = extremes.run_with_extreme(probe, runner, reference, place)?;
                extremes.expected.push((place, expected));
            }
            if extremes.expected.iter().all(|(_, expected)| *expected != extremes.expected_on_background) {
                return Ok(Some(extremes));
            }
        }
        Ok(None)
    }

    /// Only within a [`Probe::session`].
    pub fn check(
        &mut self,
        probe: &Probe,
        runner: &mut Runner,
        [reference, candidate]: [&dyn Plan; 2],
    ) -> Result<(), Failure> {
        probe.load(runner, &self.background)?;
        let found_on_background = probe.run(runner, candidate)?;
        for (place, expected) in &self.expected {
            let found = self.run_with_extreme(probe, runner, candidate, *place)?;
            let response = Response {
                expected_before: &self.expected_on_background,
                expected_after: expected,
                found_before: &found_on_background,
                found_after: &found,
            };
            if self.magnitudes.is_empty() && response.first_ignoring(probe, &self.expected_on_background).is_some() {
                self.magnitudes = Magnitudes::measure(probe, runner, reference, &self.background)?.summed;
                probe.load(runner, &self.background)?;
            }
            if !self.magnitudes.is_empty()
                && let Some((at, (output, index))) = response.first_ignoring(probe, &self.magnitudes)
            {
                return Err(FailureKind::WrongResult.because(format!(
                    "it skips element {place} of `{}`: with the array's extreme value there, element {index} of `{}` stays {:e}, and should be {:e}",
                    probe.inputs[self.input].name, output.operand.name, found[at], expected[at]
                )));
            }
        }
        Ok(())
    }

    /// The background must be loaded, and is so again afterwards.
    fn run_with_extreme(
        &self,
        probe: &Probe,
        runner: &mut Runner,
        plan: &dyn Plan,
        place: usize,
    ) -> Result<Results, Failure> {
        let name = &probe.inputs[self.input].name;
        let bytes = place * self.extreme.len()..(place + 1) * self.extreme.len();
        runner.rewrite(name, |input| input[bytes.clone()].copy_from_slice(&self.extreme))?;
        let results = probe.run(runner, plan)?;
        runner.rewrite(name, |input| input[bytes.clone()].copy_from_slice(&self.background[self.input][bytes]))?;
        Ok(results)
    }
}

/// The reference's results and the candidate's, before and after an element got the extreme value.
struct Response<'a> {
    expected_before: &'a [f64],
    expected_after: &'a [f64],
    found_before: &'a [f64],
    found_after: &'a [f64],
}

impl Response<'_> {
    fn expected_move(&self, at: usize) -> f64 {
        self.expected_after[at] - self.expected_before[at]
    }

    fn found_move(&self, at: usize) -> f64 {
        self.found_after[at] - self.found_before[at]
    }

    fn must_move(&self, at: usize, output: &SummedOutput, magnitude: f64) -> bool {
        let (before, effect) = (self.expected_before[at], self.expected_move(at).abs());
        let unseen = VISIBLE_EPSILONS * output.resolution() * magnitude.abs();
        // A result that already has the new value, as by the breaking of a tie, has no reason to move.
        let near = (output.relative * before.abs() + unseen).max(effect / 2.0);
        effect > unseen && (self.found_before[at] - before).abs() <= near
    }

    /// The first result that ignores the extreme value: its position among the results, its output and its index there.
    fn first_ignoring<'p>(&self, probe: &'p Probe, magnitudes: &[f64]) -> Option<(usize, (&'p SummedOutput, usize))> {
        let effect = |at: usize| self.expected_move(at).abs();
        let stays = |at: usize| self.found_move(at).abs() <= NO_EFFECT * effect(at);
        let results = probe.elements().enumerate();
        let affected = Vec::from_iter(results.filter(|(at, (output, _))| self.must_move(*at, output, magnitudes[*at])));
        affected.chunk_by(|(_, (one, _)), (_, (other, _))| one.place == other.place).find_map(|of_output| {
            let (staying, moving): (Vec<_>, Vec<_>) = of_output.iter().copied().partition(|(at, _)| stays(*at));
            let are_many = staying.len() as f64 >= BEYOND_CHANCE * of_output.len() as f64;
            let noise = largest(moving.iter().map(|(at, _)| self.found_move(*at) - self.expected_move(*at)));
            staying.into_iter().find(|(at, _)| are_many || effect(*at) > BEYOND_NOISE * noise)
        })
    }
}
