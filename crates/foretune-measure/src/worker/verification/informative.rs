//! Choosing operands on which a comparison with the reference means something.
//!
//! On operands with random signs, `log` and `sqrt` give NaN and `exp` may overflow, and wrong code would then pass. So
//! the reference's results are surveyed, and if too few are informative, the operands get another [`Distribution`].

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use foretune_core::Content;

/// Other distributions are tried if less than this share of some output is informative.
const MIN_INFORMATIVE_SHARE: f64 = 0.5;
/// An informative element's tolerance is at most this fraction of its value, or of a typical value of its output.
const MAX_TOLERANCE_FRACTION: f64 = 0.1;
/// An output's typical value is the median of about this many.
const TYPICAL_VALUE_SAMPLES: usize = 1 << 12;
/// A sum of products whose relative tolerance exceeds this always has an exact check instead.
const MAX_TOLERANCE_OF_PRODUCTS: f64 = 1e-3;
/// Random operands have magnitudes near 1, and so have their products. Terms whose magnitudes add up to less than this
/// are something else, such as an exponential that underflows.
const MIN_MAGNITUDE_OF_PRODUCTS: f64 = 1e-3;
/// The smallest magnitude of a [`Distribution::Signed`] operand. A larger tolerance could hide a missing term.
const MIN_OPERAND_MAGNITUDE: f64 = 0.5;

/// The values of the random operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Distribution {
    /// The operands start with this, which is [`Content::Random`].
    Signed,
    /// This suits `log` and `sqrt`.
    BelowOne,
    /// This suits a function of a logarithm, or of a difference from 1.
    AboveOne,
    /// This suits the exponential of a sum.
    SmallSigned,
    /// This suits a function of a difference from a constant of up to a few hundred.
    Large,
}

impl Distribution {
    const ALTERNATIVES: [Self; 4] = [Self::BelowOne, Self::AboveOne, Self::SmallSigned, Self::Large];

    /// Maps a uniform draw from 0 to 1 to an element's value.
    pub fn value(self, uniform: f64) -> f64 {
        let within = |range: RangeInclusive<f64>| range.start() + uniform * (range.end() - range.start());
        match self {
            Self::Signed => Content::random_value(uniform),
            Self::BelowOne => within(0.25..=0.75),
            Self::AboveOne => within(1.5..=4.0),
            Self::SmallSigned => Content::random_value(uniform) / 16.0,
            Self::Large => within(1000.0..=3000.0),
        }
    }
}

/// The elements of one output, counted by what a comparison with them can show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Survey {
    /// A wrong result in one of these is detected.
    informative: usize,
    /// These are exactly zero or infinite, as for an empty row. They are checked, but say nothing of the arithmetic, so
    /// they count neither for nor against the informative share.
    trivial: usize,
    not_a_number: usize,
    /// These have no finite tolerance.
    unbounded: usize,
    /// These have a tolerance that is large beside the output's values.
    imprecise: usize,
}

impl Survey {
    /// An element's allowed error is `tolerance` times its magnitude.
    pub fn of(values: &[f64], magnitudes: &[f64], tolerance: f64) -> Self {
        let typical = typical_value(values);
        let mut survey = Self::default();
        for (&value, &magnitude) in values.iter().zip(magnitudes) {
            let allowed = tolerance * magnitude;
            let is_zero_or_infinite = value == 0.0 || value.is_infinite();
            // A sum of products may cancel, by chance or by design, and a missing term still shows.
            let shows_a_missing_term = tolerance <= MAX_TOLERANCE_OF_PRODUCTS
                && magnitude >= MIN_MAGNITUDE_OF_PRODUCTS
                && allowed <= MIN_OPERAND_MAGNITUDE;
            let is_precise = allowed <= MAX_TOLERANCE_FRACTION * typical.max(value.abs());
            let count = if value.is_nan() {
                &mut survey.not_a_number
            } else if !allowed.is_finite() {
                &mut survey.unbounded
            } else if is_zero_or_infinite && allowed == 0.0 {
                &mut survey.trivial
            } else if is_zero_or_infinite || is_precise || shows_a_missing_term {
                &mut survey.informative
            } else {
                &mut survey.imprecise
            };
            *count += 1;
        }
        survey
    }

    fn uninformative(&self) -> usize {
        self.not_a_number + self.unbounded + self.imprecise
    }

    fn informative_share(&self) -> f64 {
        match self.uninformative() {
            0 => 1.0,
            uninformative => self.informative as f64 / (self.informative + uninformative) as f64,
        }
    }

    /// Returns the most common cause if the output has elements and none of them can be checked.
    pub fn why_vacuous(&self) -> Option<&'static str> {
        let causes = [
            (self.imprecise, "its rounding error may exceed a tenth of its value"),
            (self.unbounded, "it overflows, or lies within rounding error of a pole"),
            (self.not_a_number, "it is NaN"),
        ];
        let (count, cause) = causes.into_iter().max_by_key(|(count, _)| *count)?;
        (count > 0 && self.informative + self.trivial == 0).then_some(cause)
    }
}

/// Returns the median of the absolute values that are finite and not zero, or zero if there are none.
fn typical_value(values: &[f64]) -> f64 {
    let sizes = values.iter().map(|value| value.abs()).filter(|size| size.is_finite() && *size > 0.0);
    let mut samples = Vec::from_iter(sizes.step_by((values.len() / TYPICAL_VALUE_SAMPLES) | 1));
    match samples.len() {
        0 => 0.0,
        length => *samples.select_nth_unstable_by(length / 2, f64::total_cmp).1,
    }
}

/// How well one distribution serves all the outputs. Greater is better, and the fields are in order of importance.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Score {
    checkable_outputs: usize,
    lowest_share: f64,
    total_share: f64,
}

impl Score {
    fn of(surveys: &[Survey]) -> Self {
        let shares = || surveys.iter().map(Survey::informative_share);
        Self {
            checkable_outputs: surveys.iter().filter(|survey| survey.why_vacuous().is_none()).count(),
            lowest_share: shares().fold(1.0, f64::min),
            total_share: shares().sum(),
        }
    }
}

/// Whether every output is informative enough for no other distribution to be tried.
pub(super) fn is_sufficient(surveys: &[Survey]) -> bool {
    Score::of(surveys).lowest_share >= MIN_INFORMATIVE_SHARE
}

/// Returns the most informative distribution. `signed` are the surveys of [`Distribution::Signed`], and
/// `survey_with` makes those of another. The earlier of two equally good distributions wins.
pub(super) fn best_distribution<Error>(
    signed: Vec<Survey>,
    mut survey_with: impl FnMut(Distribution) -> Result<Vec<Survey>, Error>,
) -> Result<Distribution, Error> {
    let mut best = Distribution::Signed;
    let mut best_surveys = signed;
    for distribution in Distribution::ALTERNATIVES {
        if best_surveys.iter().all(|survey| survey.uninformative() == 0) {
            break;
        }
        let surveys = survey_with(distribution)?;
        if Score::of(&surveys).partial_cmp(&Score::of(&best_surveys)) == Some(Ordering::Greater) {
            best = distribution;
            best_surveys = surveys;
        }
    }
    Ok(best)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOLERANCE: f64 = 1e-6;

    /// Surveys an elementwise function, whose results overflow as an f32 would.
    fn survey(function: fn(f64) -> f64, distribution: Distribution) -> Survey {
        let values = Vec::from_iter((0..100).map(|step| function(distribution.value((f64::from(step) + 0.5) / 100.0))));
        let magnitudes = Vec::from_iter(values.iter().map(|value| f64::from(value.abs() as f32)));
        Survey::of(&values, &magnitudes, TOLERANCE)
    }

    fn choose(functions: &[fn(f64) -> f64]) -> (Distribution, Vec<Survey>) {
        let survey_all =
            |distribution| Vec::from_iter(functions.iter().map(|function| survey(*function, distribution)));
        let signed = survey_all(Distribution::Signed);
        assert!(!is_sufficient(&signed));
        let best = best_distribution(signed, |distribution| Ok::<_, ()>(survey_all(distribution))).unwrap();
        (best, survey_all(best))
    }

    #[test]
    fn a_function_gets_operands_within_its_domain() {
        assert_eq!(choose(&[|x| x.ln() + (1.0 - x).ln()]).0, Distribution::BelowOne);
        assert_eq!(choose(&[|x| x.ln().ln()]).0, Distribution::AboveOne);
        assert_eq!(choose(&[|x| (x - 273.15).ln()]).0, Distribution::Large);
        assert_eq!(choose(&[|x| (2000.0 * x * x).exp()]).0, Distribution::SmallSigned);
    }

    #[test]
    fn the_least_informative_output_decides() {
        assert_eq!(choose(&[|x| x, |x| x.sqrt(), |x| (x - 1.0).sqrt()]).0, Distribution::AboveOne);
    }

    #[test]
    fn the_first_operands_stay_if_no_others_are_better() {
        let (distribution, surveys) = choose(&[|x| (-1.0 - x).sqrt()]);
        assert_eq!((distribution, surveys[0].why_vacuous()), (Distribution::Signed, None));
    }

    #[test]
    fn an_output_that_no_operands_can_check_has_a_cause() {
        let (_, surveys) = choose(&[|x| x, |x| (-x * x).sqrt(), |x| (100.0 + x).exp()]);
        assert_eq!(surveys[0].why_vacuous(), None);
        assert_eq!(surveys[1].why_vacuous(), Some("it is NaN"));
        assert!(surveys[2].why_vacuous().unwrap().contains("overflows"));
        assert!(Survey::of(&[1.0], &[1e7], TOLERANCE).why_vacuous().unwrap().contains("rounding"));
        assert!(Survey::of(&[1e-50], &[1e-32], TOLERANCE).why_vacuous().is_some());
    }

    #[test]
    fn a_sum_of_products_is_sufficient_even_if_it_cancels_or_is_empty() {
        assert!(is_sufficient(&[Survey::of(&[0.01], &[1e5], TOLERANCE)]));
        assert!(is_sufficient(&[Survey::of(&[1e-17, -2e-17], &[0.6, 0.6], TOLERANCE)]));
        assert!(is_sufficient(&[Survey::of(&[0.0; 3], &[0.0; 3], TOLERANCE), Survey::of(&[], &[], TOLERANCE)]));
    }

    #[test]
    fn empty_rows_do_not_make_up_for_rows_of_nan() {
        let survey = Survey::of(&[0.0, f64::INFINITY, 0.0, f64::NAN], &[0.0; 4], TOLERANCE);
        assert!(!is_sufficient(&[survey]) && survey.why_vacuous().is_none());
    }
}
