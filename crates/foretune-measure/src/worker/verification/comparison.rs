//! What an output should hold, and whether it does.

use std::ops::Range;
use std::thread;

use foretune_core::{Element, Expectation, Failure, FailureKind, Operand};

use crate::worker::buffer::{OTHER_POISON, POISON};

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
    Alike { bytes: Vec<u8>, relative: f64, absolute: f64 },
    /// Elements of the output's own type, whose absolute differences may add up to `total`.
    Near { bytes: Vec<u8>, total: f64 },
}

impl Expected {
    pub fn alike(element: Element, bytes: Vec<u8>, expectation: &Expectation) -> Self {
        if let Some(total) = expectation.total {
            return Self::Near { bytes, total };
        }
        let values = bytes.chunks_exact(element.bytes()).map(|one| element.read(one).abs());
        let magnitudes = values.filter(|value| value.is_finite() && *value > 0.0);
        let step = (magnitudes.clone().count() / MAGNITUDE_SAMPLES) | 1;
        let mut magnitudes: Vec<f64> = magnitudes.step_by(step).collect();
        // A large value that stands for "masked" or "unreachable" counts once, however much of the output it fills.
        magnitudes.sort_by(f64::total_cmp);
        magnitudes.dedup();
        let typical = magnitudes.get(magnitudes.len() / 4).copied().unwrap_or(0.0);
        let Expectation { relative, absolute, .. } = *expectation;
        Self::Alike { bytes, relative, absolute: absolute.unwrap_or(relative * typical) }
    }

    /// An element's expected value, and how far from it a result may be.
    pub fn bounds(&self, element: Element, index: usize) -> (f64, f64) {
        let read = |bytes: &[u8]| element.read(&bytes[index * element.bytes()..][..element.bytes()]);
        match self {
            Self::Bounded { values, allowed } => (values[index], allowed[index]),
            Self::Alike { bytes, relative, absolute } => (read(bytes), absolute + relative * read(bytes).abs()),
            Self::Near { bytes, total } => (read(bytes), *total),
        }
    }

    pub fn compare(&self, output: &Operand, found: &[u8], threads: usize) -> Result<(), Failure> {
        let (element, width) = (output.element, output.element.bytes());
        let at = |bytes: &'_ [u8], index: usize| element.read(&bytes[index * width..][..width]);
        let distance_at = |expected: &[u8], n: usize| {
            distance(element, &found[n * width..][..width], &expected[n * width..][..width])
        };
        let wrong = match self {
            Self::Bounded { values, allowed } if element == Element::F32 => {
                let found: &[f32] = bytemuck::cast_slice(found);
                find_wrong(found.len(), threads, |n| (f64::from(found[n]) - values[n]).abs() <= allowed[n])
            }
            Self::Bounded { values, allowed } => {
                let found: &[f64] = bytemuck::cast_slice(found);
                find_wrong(found.len(), threads, |n| (found[n] - values[n]).abs() <= allowed[n])
            }
            Self::Alike { bytes, .. } | Self::Near { bytes, .. } if bytes == found => None,
            Self::Alike { bytes, .. } => find_wrong(output.length, threads, |n| {
                let distance = distance_at(bytes, n);
                distance == 0.0 || (distance.is_finite() && distance <= self.bounds(element, n).1)
            }),
            Self::Near { bytes, total } => {
                let sum: f64 = (0..output.length).map(|n| distance_at(bytes, n)).sum();
                let name = &output.name;
                let why = format!("the absolute differences in `{name}` sum to {sum:.1e}, and may sum to {total:.1e}");
                return if sum <= *total { Ok(()) } else { Err(FailureKind::WrongResult.because(why)) };
            }
        };
        let Some((count, first)) = wrong else { return Ok(()) };
        let (expected, allowed) = self.bounds(element, first);
        let name = if matches!(self, Self::Bounded { .. }) { String::new() } else { format!(" in `{}`", output.name) };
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

/// The absolute difference of two elements. Where the expected one is not finite, it is zero or infinite.
fn distance(element: Element, found: &[u8], expected: &[u8]) -> f64 {
    if let Some((found, expected)) = element.read_whole(found).zip(element.read_whole(expected)) {
        return found.abs_diff(expected) as f64;
    }
    match (element.read(found), element.read(expected)) {
        (found, expected) if expected.is_finite() => (found - expected).abs(),
        (found, expected) if found == expected || (found.is_nan() && expected.is_nan()) => 0.0,
        _ => f64::INFINITY,
    }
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
        let expectation = Expectation { operand: None, relative, absolute: None, total: None, is_default: true };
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
