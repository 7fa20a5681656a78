//! What an output should hold, and whether it does.

use std::ops::Range;
use std::thread;

use foretune_core::{Element, Expectation, Failure, FailureKind, Operand};

use super::buffer::{OTHER_POISON, POISON};

/// Fewer outputs than this are not worth a thread of their own.
const LEAST_SHARE: usize = 1 << 18;
/// The typical magnitude is taken over about so many elements.
const MAGNITUDE_SAMPLES: usize = 1 << 16;
/// Up to this relative error, the cause may be rounding.
const NEAR_MISS: f64 = 0.05;

pub(super) enum Expected {
    /// Each element has its own allowance. NaN, which an output that was never written holds, is within none.
    Bounded { values: Vec<f64>, allowed: Vec<f64> },
    /// Elements of the output's own type. Where one is not finite, the output must be the same.
    Alike { bytes: Vec<u8>, relative: f64, absolute: f64, total: Option<f64> },
}

impl Expected {
    pub fn alike(element: Element, bytes: Vec<u8>, expectation: &Expectation) -> Self {
        let values = bytes.chunks_exact(element.bytes()).map(|one| element.read(one).abs());
        let magnitudes = values.filter(|value| value.is_finite() && *value > 0.0);
        let step = (magnitudes.clone().count() / MAGNITUDE_SAMPLES) | 1;
        let mut magnitudes: Vec<f64> = magnitudes.step_by(step).collect();
        // A large value that stands for "masked" or "unreachable" counts once, however much of the output it fills.
        magnitudes.sort_by(f64::total_cmp);
        magnitudes.dedup();
        let typical = magnitudes.get(magnitudes.len() / 4).copied().unwrap_or(0.0);
        let Expectation { relative, absolute, total, .. } = *expectation;
        Self::Alike { bytes, relative, absolute: absolute.unwrap_or(relative * typical), total }
    }

    pub fn compare(&self, output: &Operand, found: &[u8], threads: usize) -> Result<(), Failure> {
        let (element, width) = (output.element, output.element.bytes());
        let at = |bytes: &'_ [u8], index: usize| element.read(&bytes[index * width..][..width]);
        let wrong = match self {
            Self::Bounded { values, allowed } if element == Element::F32 => {
                let found: &[f32] = bytemuck::cast_slice(found);
                find_wrong(found.len(), threads, |n| (f64::from(found[n]) - values[n]).abs() <= allowed[n])
            }
            Self::Bounded { values, allowed } => {
                let found: &[f64] = bytemuck::cast_slice(found);
                find_wrong(found.len(), threads, |n| (found[n] - values[n]).abs() <= allowed[n])
            }
            Self::Alike { bytes, .. } if bytes == found => None,
            Self::Alike { bytes, total: Some(total), .. } => return compare_total(output, found, bytes, *total),
            Self::Alike { bytes, relative, absolute, .. } => find_wrong(output.length, threads, |n| {
                let [found, expected] = [found, bytes].map(|side| &side[n * width..][..width]);
                let exact = element.read_whole(found).zip(element.read_whole(expected));
                let (found, expected) = (element.read(found), element.read(expected));
                match exact.map_or(found - expected, |(found, expected)| (found - expected) as f64) {
                    distance if expected.is_finite() => distance.abs() <= absolute + relative * expected.abs(),
                    _ => found == expected || (found.is_nan() && expected.is_nan()),
                }
            }),
        };
        let Some((count, first)) = wrong else { return Ok(()) };
        let (name, expected, allowed) = match self {
            Self::Bounded { values, allowed } => (String::new(), values[first], allowed[first]),
            Self::Alike { bytes, relative, absolute, .. } => {
                (format!(" in `{}`", output.name), at(bytes, first), absolute + relative * at(bytes, first).abs())
            }
        };
        let is_poison = found[first * width..][..width].iter().all(|byte| *byte == POISON) && at(found, first).is_nan();
        let state = if is_poison { "was not written".to_owned() } else { format!("is {:e}", at(found, first)) };
        let is_near = |bytes: &[u8]| {
            (0..output.length).all(|n| (at(found, n) - at(bytes, n)).abs() <= NEAR_MISS * at(bytes, n).abs())
        };
        let hint = match self {
            Self::Alike { bytes, .. } if element.whole_range().is_none() && is_near(bytes) => {
                ". All are close: if that is rounding, here or in the reference, raise the `tolerance`"
            }
            _ => "",
        };
        let length = output.length;
        Err(FailureKind::WrongResult.because(format!(
            "{count} of {length} outputs{name} are wrong; element {first} {state}, and should be within {allowed:.1e} of {expected:e}{hint}"
        )))
    }
}

/// Elements with equal bits differ by nothing, even where they are not finite.
fn compare_total(output: &Operand, found: &[u8], expected: &[u8], allowed: f64) -> Result<(), Failure> {
    let Operand { name, element, .. } = output;
    let pairs = found.chunks_exact(element.bytes()).zip(expected.chunks_exact(element.bytes()));
    let unequal = pairs.filter(|(found, expected)| found != expected);
    let sum: f64 = unequal.map(|(found, expected)| (element.read(found) - element.read(expected)).abs()).sum();
    let message = || format!("the absolute differences in `{name}` sum to {sum:.1e}, and may sum to {allowed:.1e}");
    if sum <= allowed { Ok(()) } else { Err(FailureKind::WrongResult.because(message())) }
}

/// How many elements are wrong, and the first of them.
fn find_wrong(length: usize, threads: usize, is_right: impl Fn(usize) -> bool + Sync) -> Option<(usize, usize)> {
    let share = length.div_ceil(threads).max(LEAST_SHARE);
    let count = |part: Range<usize>| part.filter(|index| !is_right(*index)).count();
    let part = |start: usize| start..length.min(start + share);
    let wrong = thread::scope(|scope| {
        let others: Vec<_> =
            (share..length).step_by(share).map(|start| scope.spawn(move || count(part(start)))).collect();
        count(part(0)) + others.into_iter().map(|other| other.join().expect("comparing does not panic")).sum::<usize>()
    });
    if wrong == 0 {
        return None;
    }
    (0..length).find(|index| !is_right(*index)).map(|first| (wrong, first))
}

/// Why a reference's results cannot serve. Each output comes from two runs: one on [`OTHER_POISON`], then one on
/// [`POISON`].
pub(super) fn objection<'a>(
    results: impl Iterator<Item = (&'a Operand, [&'a [u8]; 2])>,
    is_default: bool,
) -> Option<String> {
    let mut tells = false;
    for (Operand { name, element, .. }, runs) in results {
        let [earlier, elements] = runs.map(|bytes| bytes.chunks_exact(element.bytes()));
        let is_all = |one: &[u8], poison| one.iter().all(|byte| *byte == poison);
        if let Some(first) =
            earlier.zip(elements.clone()).position(|(a, b)| is_all(a, OTHER_POISON) && is_all(b, POISON))
        {
            return Some(format!(
                "it does not write element {first} of `{name}`. If that is meant, give `{name}` a `fill`"
            ));
        }
        let values = || elements.clone().map(|one| element.read(one));
        match values().position(|value| !value.is_finite()) {
            Some(first) if is_default || !values().any(f64::is_finite) => {
                return Some(format!("its output `{name}` is not finite, at element {first}"));
            }
            _ => tells |= values().any(|value| value != 0.0),
        }
    }
    (is_default && !tells).then(|| "its output is all zeros".to_owned())
}

#[cfg(test)]
mod tests {
    use foretune_core::{Access, Content};

    use super::*;

    #[test]
    fn a_shared_comparison_misses_no_element() {
        let length = 3 * LEAST_SHARE + 5;
        assert_eq!(find_wrong(length, 16, |_| false), Some((length, 0)));
        assert_eq!(find_wrong(length, 16, |_| true), None);
        assert_eq!(find_wrong(length, 16, |index| index != length - 1), Some((1, length - 1)));
    }

    fn agree<T: bytemuck::Pod>(element: Element, relative: f64, expected: [T; 3], found: [T; 3]) -> bool {
        let output = Operand { name: "y".into(), element, length: 3, content: Content::Poison, access: Access::Out };
        let expectation = Expectation { operand: None, relative, absolute: None, total: None, is_default: false };
        let expected = Expected::alike(element, bytemuck::cast_slice(&expected).to_vec(), &expectation);
        expected.compare(&output, bytemuck::cast_slice(&found), 1).is_ok()
    }

    #[test]
    fn the_tolerance_follows_the_magnitude_and_integers_are_exact() {
        assert!(agree(Element::F32, 1e-4, [1e6f32, 2e6, 0.0], [1e6, 2e6, 50.0]));
        assert!(!agree(Element::F32, 1e-4, [-1e9f32, -1e9, 100.0], [-1e9, -1e9, 0.0]));
        assert!(!agree(Element::F32, 1e-4, [1e-9f32, 2e-9, 3e-9], [0.0; 3]));
        assert!(!agree(Element::F32, 1e-4, [1.0, 2.0, f32::INFINITY], [1.0, 2.0, 3.0]));
        assert!(!agree(Element::F32, 1e-4, [1f32, 2.0, 3.0], [1.0, 2.0, f32::NAN]));
        assert!(!agree(Element::U64, 0.0, [u64::MAX; 3], [u64::MAX - 1; 3]));
    }
}
