//! The verdict on the sums of a user's kernel: whether a difference is only rounding, and whether a term is lost.

use foretune_core::Failure;

use super::lost_terms::{Scrutiny, Subjects, TermSearch, long_lengths};
use super::probe::{Probe, Results};
use super::rounding::Magnitudes;
use super::window::{Window, largest};
use crate::worker::Plan;
use crate::worker::runner::Runner;

/// Results on zeros up to this share of the summed magnitudes are an offset, and no terms of the sum.
const NEGLIGIBLE: f64 = 1e-3;
/// A sum of so many terms has next to no bias. A sum is added up from shares of that length, but from at most so many.
const UNBIASED_TERMS: f64 = 4096.0;
const MOST_ADDED_SHARES: f64 = 256.0;

pub(super) struct Sums {
    pub probe: Probe,
    reference: Box<dyn Plan>,
    /// The reference gave the expected values. Where files gave them, it is only the default configuration.
    is_reference_trusted: bool,
    /// For each of the probe's results, the right value and its default tolerance.
    bounds: Vec<(f64, f64)>,
    /// These two are worked out when they are first needed.
    magnitudes: Option<Magnitudes>,
    search: Option<TermSearch>,
}

impl Sums {
    pub fn new(probe: Probe, reference: Box<dyn Plan>, is_reference_trusted: bool, bounds: Vec<(f64, f64)>) -> Self {
        Self { probe, reference, is_reference_trusted, bounds, magnitudes: None, search: None }
    }

    /// Without a candidate, the reference stands in for one.
    pub fn find_lost_terms(&mut self, runner: &mut Runner, candidate: Option<&dyn Plan>) -> Result<(), Failure> {
        self.search(runner, candidate, Scrutiny::LostTerms)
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
        Ok(lengths.is_empty())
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
            lengths.into_iter().try_for_each(|length| search.run(&mut subjects, length, scrutiny))
        })
    }
}
