//! The verdict on the sums of a user's kernel: whether a difference is only rounding, and whether a term is lost.

use std::time::Duration;

use foretune_core::Failure;

use super::extremes::Extremes;
use super::lost_terms::{Scrutiny, Subjects, TermSearch, long_lengths};
use super::probe::{Probe, Results, SummedOutput};
use super::rounding::Magnitudes;
use super::window::{Window, largest};
use crate::worker::Plan;
use crate::worker::runner::Runner;

/// Results on zeros up to this share of the summed magnitudes are an offset, and no terms of the sum.
const NEGLIGIBLE: f64 = 1e-3;
/// A sum of so many terms has next to no bias. A sum is added up from shares of that length, but from at most so many.
const UNBIASED_TERMS: f64 = 4096.0;
const MOST_ADDED_SHARES: f64 = 256.0;
/// A result that depends on so many elements is taken for a reduction.
const REDUCTION_TERMS: f64 = 64.0;
/// A reference that takes longer is not searched for hidden sums, and gets no extreme values.
const QUICK_REFERENCE: Duration = Duration::from_millis(500);
/// Sums of exponentials are checked in so many shares, over a background this far below the inputs, which adds nothing.
const EXPONENTIAL_SHARES: f64 = 32.0;
const UNDERFLOW: f64 = 200.0;

pub(super) struct Sums {
    pub probe: Probe,
    reference: Box<dyn Plan>,
    /// The reference gave the expected values. Where files gave them, it is only the default configuration.
    is_reference_trusted: bool,
    /// It is quick enough to be run a few dozen times more.
    is_reference_quick: bool,
    /// For each of the probe's results, the right value and its default tolerance.
    bounds: Vec<(f64, f64)>,
    /// These two are worked out when they are first needed.
    magnitudes: Option<Magnitudes>,
    search: Option<TermSearch>,
    /// For each input that the kernel reduces.
    extremes: Vec<Extremes>,
}

impl Sums {
    pub fn new(
        probe: Probe,
        reference: Box<dyn Plan>,
        is_reference_trusted: bool,
        reference_time: Duration,
        bounds: Vec<(f64, f64)>,
    ) -> Self {
        let is_reference_quick = reference_time <= QUICK_REFERENCE;
        Self {
            probe,
            reference,
            is_reference_trusted,
            is_reference_quick,
            bounds,
            magnitudes: None,
            search: None,
            extremes: Vec::new(),
        }
    }

    /// Runs the reference on every kind of input that [`Self::find_lost_terms`] will use.
    pub fn probe_reference(&mut self, runner: &mut Runner) -> Result<(), Failure> {
        let reference = &*self.reference;
        let length = self.probe.inputs[self.probe.longest()[0]].length;
        if self.is_reference_quick && self.probe.terms(length) < REDUCTION_TERMS {
            self.probe.measure_fan_in(runner, reference)?;
        }
        let probe = &self.probe;
        if self.is_reference_trusted && self.is_reference_quick && probe.terms(length) >= REDUCTION_TERMS {
            let random = probe.longest().into_iter().filter(|input| probe.are_random[*input]);
            self.extremes = probe.session(runner, |runner, given| {
                random.filter_map(|input| Extremes::new(probe, runner, reference, given, input).transpose()).collect()
            })?;
        }
        self.search(runner, None, Scrutiny::LostTerms)
    }

    pub fn find_lost_terms(&mut self, runner: &mut Runner, candidate: &dyn Plan) -> Result<(), Failure> {
        self.search(runner, Some(candidate), Scrutiny::LostTerms)?;
        let (probe, plans) = (&self.probe, [&*self.reference, candidate]);
        if self.extremes.is_empty() {
            return Ok(());
        }
        probe.session(runner, |runner, _| {
            self.extremes.iter_mut().try_for_each(|extremes| extremes.check(probe, runner, plans))
        })
    }

    /// Whether the results of the candidate's last run, which miss the default tolerance, are off by rounding alone.
    pub fn is_only_rounding(&mut self, runner: &mut Runner, candidate: &dyn Plan) -> Result<bool, Failure> {
        let found = self.probe.results(runner);
        if !self.is_within(&found, &vec![f64::MAX; found.len()]) {
            return Ok(false);
        }
        let (probe, reference) = (&self.probe, &*self.reference);
        if self.magnitudes.is_none() {
            let measure = |runner: &mut Runner, given: &[Vec<u8>]| Magnitudes::measure(probe, runner, reference, given);
            self.magnitudes = Some(probe.session(runner, measure)?);
        }
        let magnitudes = self.magnitudes.as_ref().expect("they were just measured");
        let unbiased = magnitudes.allowances(probe, false);
        let is_plausible = self.is_within(&found, &unbiased)
            || (self.is_within(&found, &magnitudes.allowances(probe, true))
                && probe.session(runner, |runner, given| {
                    self.may_be_biased(runner, given, candidate, magnitudes, &unbiased)
                })?);
        Ok(is_plausible && self.search(runner, Some(candidate), Scrutiny::AnyDifference).is_ok())
    }

    /// A bias may be as large as many terms. So it is allowed only where windows shorten the sum, and show that those are there.
    fn may_be_biased(
        &self,
        runner: &mut Runner,
        given: &[Vec<u8>],
        candidate: &dyn Plan,
        magnitudes: &Magnitudes,
        unbiased: &[f64],
    ) -> Result<bool, Failure> {
        let negligible = NEGLIGIBLE * largest(magnitudes.summed.iter().copied());
        let mut run = |window: &Window, plan: &dyn Plan| {
            window.load(&self.probe, runner, given)?;
            self.probe.run(runner, plan)
        };
        let lengths = long_lengths(&self.probe);
        for &length in &lengths {
            // Zeros do not shorten a sum of `exp(x)`.
            let on_zeros = run(&Window::of(length, 0..0), &*self.reference)?;
            if !on_zeros.iter().all(|value| value.abs() <= negligible) {
                continue;
            }
            if self.is_reference_trusted {
                return Ok(true);
            }
            // A file says nothing of other inputs. But the candidate's sums of the shares must add up to it.
            let mut total: Results = on_zeros.clone();
            for share in Window::shares(length, (self.probe.terms(length) / UNBIASED_TERMS).min(MOST_ADDED_SHARES)) {
                let parts = run(&share, candidate)?.into_iter().zip(&on_zeros);
                total.iter_mut().zip(parts).for_each(|(total, (part, offset))| *total += part - offset);
            }
            return Ok(self.is_within(&total, unbiased));
        }
        match lengths.last() {
            Some(&length) => Ok(self.is_reference_trusted && self.agrees_in_shares(runner, given, candidate, length)?),
            None => Ok(true),
        }
    }

    /// Whether the candidate meets the usual tolerance on each share of the inputs, with very low values around it.
    fn agrees_in_shares(
        &self,
        runner: &mut Runner,
        given: &[Vec<u8>],
        candidate: &dyn Plan,
        length: usize,
    ) -> Result<bool, Failure> {
        let probe = &self.probe;
        let values = (0..given.len()).flat_map(|input| probe.range(given, input));
        let background = -(UNDERFLOW + largest(values));
        for share in Window::shares(length, EXPONENTIAL_SHARES) {
            share.load_over(background, probe, runner, given)?;
            let expected = probe.run(runner, &*self.reference)?;
            let found = probe.run(runner, candidate)?;
            let agrees = |((output, _), (found, expected)): ((&SummedOutput, usize), (&f64, &f64))| {
                (found - expected).abs() <= output.relative * expected.abs() + f64::from(f32::MIN_POSITIVE)
            };
            if !probe.elements().zip(found.iter().zip(&expected)).all(agrees) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn is_within(&self, results: &[f64], allowances: &[f64]) -> bool {
        results.iter().zip(&self.bounds).zip(allowances).all(|((found, (expected, usual)), allowance)| {
            let is_same = found == expected || (found.is_nan() && expected.is_nan());
            is_same || (expected.is_finite() && (found - expected).abs() <= usual.max(*allowance))
        })
    }

    fn search(&mut self, runner: &mut Runner, candidate: Option<&dyn Plan>, scrutiny: Scrutiny) -> Result<(), Failure> {
        let (probe, reference) = (&self.probe, &*self.reference);
        let lengths = long_lengths(probe);
        if lengths.is_empty() {
            return Ok(());
        }
        // A default that is only as right as the candidate cannot show more than a term that the candidate loses.
        let scrutiny = if self.is_reference_trusted { scrutiny } else { Scrutiny::LostTerms };
        probe.session(runner, |runner, given| {
            let search = self.search.get_or_insert_with(|| TermSearch::new(probe, given));
            let mut subjects = Subjects { probe, runner, reference, candidate: candidate.unwrap_or(reference), given };
            let longest = probe.inputs[probe.longest()[0]].length;
            lengths.into_iter().try_for_each(|length| {
                let has_extremes = scrutiny == Scrutiny::LostTerms && length == longest && !self.extremes.is_empty();
                search.run(&mut subjects, length, if has_extremes { Scrutiny::LostInnerTerms } else { scrutiny })
            })
        })
    }
}
