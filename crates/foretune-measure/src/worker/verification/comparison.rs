//! Comparing an output with its expected values.

use std::ops::Range;
use std::thread;

use foretune_core::{Element, Expectation, Failure, FailureKind, Operand, Reference};

use crate::runtime::{FINITE_POISON, POISON};

/// A comparison of fewer elements than this does not repay starting a thread.
const MIN_ELEMENTS_PER_THREAD: usize = 1 << 18;
/// An output's typical magnitude is estimated from about this many elements.
const MAGNITUDE_SAMPLES: usize = 1 << 16;
/// If no element's relative error exceeds this, the message suggests rounding as the cause.
const NEAR_MISS: f64 = 0.05;

/// An expected value, and the largest error that a result may have.
#[derive(Clone, Copy)]
pub(super) struct Bound {
    pub expected: f64,
    pub tolerance: f64,
}

impl Bound {
    /// An infinite tolerance admits anything. Otherwise an expected NaN or infinity must be matched, and NaN, which an
    /// unwritten element holds, is close to no number.
    fn admits(self, found: f64) -> bool {
        let Self { expected, tolerance } = self;
        (found - expected).abs() <= tolerance
            || tolerance == f64::INFINITY
            || found == expected
            || (found.is_nan() && expected.is_nan())
    }
}

/// The elements of an output that are wrong.
#[derive(Debug, PartialEq)]
struct Mismatches {
    count: usize,
    first: usize,
}

/// An output after each of two runs of the reference. An element that holds the poison after both was not written.
pub(super) struct ReferenceOutput<'a> {
    pub operand: &'a Operand,
    /// The contents after the run that started from [`FINITE_POISON`].
    pub on_finite_poison: &'a [u8],
    /// The contents after the run that started from [`POISON`].
    pub on_poison: &'a [u8],
}

/// The expected contents of one output, with the tolerance that applies to them.
pub(super) enum Expected {
    /// Each element has a separate tolerance, which [`Bound::admits`] applies. Messages give the `name`, which the only
    /// output of a program does not need.
    PerElement { name: Option<String>, values: Vec<f64>, tolerances: Vec<f64> },
    /// The elements have the output's type, and share one tolerance. A non-finite element must be matched exactly.
    Uniform { bytes: Vec<u8>, relative: f64, absolute: f64 },
    /// The elements have the output's type, and their absolute errors may add up to `total`.
    TotalError { bytes: Vec<u8>, total: f64 },
}

impl Expected {
    /// Takes the expected bytes of a hand-written kernel's output. The default absolute tolerance is the relative one
    /// times a typical magnitude, which is the lower quartile of the distinct magnitudes.
    pub fn from_bytes(element: Element, bytes: Vec<u8>, expectation: &Expectation) -> Self {
        if let Some(total) = expectation.total {
            return Self::TotalError { bytes, total };
        }
        let values = bytes.chunks_exact(element.bytes()).map(|value_bytes| element.read(value_bytes).abs());
        let magnitudes = values.filter(|value| value.is_finite() && *value > 0.0);
        let step = (magnitudes.clone().count() / MAGNITUDE_SAMPLES) | 1;
        let mut magnitudes: Vec<f64> = magnitudes.step_by(step).collect();
        // A large value that stands for "masked" or "unreachable" counts once, however much of the output it fills.
        magnitudes.sort_by(f64::total_cmp);
        magnitudes.dedup();
        let typical = magnitudes.get(magnitudes.len() / 4).copied().unwrap_or(0.0);
        let Expectation { relative, absolute, .. } = *expectation;
        Self::Uniform { bytes, relative, absolute: absolute.unwrap_or(relative * typical) }
    }

    /// Returns the bound of the element at `index`.
    pub fn bound(&self, element: Element, index: usize) -> Bound {
        let read = |bytes: &[u8]| element.read(&bytes[index * element.bytes()..][..element.bytes()]);
        match self {
            Self::PerElement { values, tolerances, .. } => {
                Bound { expected: values[index], tolerance: tolerances[index] }
            }
            Self::Uniform { bytes, relative, absolute } => {
                let expected = read(bytes);
                Bound { expected, tolerance: absolute + relative * expected.abs() }
            }
            Self::TotalError { bytes, total } => Bound { expected: read(bytes), tolerance: *total },
        }
    }

    /// Fails unless the bytes that were `found` for an output are within tolerance. It uses up to `threads` threads.
    pub fn compare(&self, output: &Operand, found: &[u8], threads: usize) -> Result<(), Failure> {
        let element = output.element;
        let width = element.bytes();
        let distance_at = |expected: &[u8], index: usize| {
            distance(element, &found[index * width..][..width], &expected[index * width..][..width])
        };
        let mismatches = match self {
            Self::PerElement { values, tolerances, .. } => {
                let bound = |index: usize| Bound { expected: values[index], tolerance: tolerances[index] };
                if element == Element::F32 {
                    let found: &[f32] = bytemuck::cast_slice(found);
                    find_mismatches(found.len(), threads, |index| bound(index).admits(found[index].into()))
                } else {
                    let found: &[f64] = bytemuck::cast_slice(found);
                    find_mismatches(found.len(), threads, |index| bound(index).admits(found[index]))
                }
            }
            Self::Uniform { bytes, .. } | Self::TotalError { bytes, .. } if bytes == found => None,
            Self::Uniform { bytes, .. } => find_mismatches(output.length, threads, |index| {
                let distance = distance_at(bytes, index);
                distance == 0.0 || (distance.is_finite() && distance <= self.bound(element, index).tolerance)
            }),
            Self::TotalError { bytes, total } => {
                let sum: f64 = (0..output.length).map(|index| distance_at(bytes, index)).sum();
                let name = &output.name;
                let message =
                    format!("the absolute differences in `{name}` sum to {sum:.1e}, and may sum to {total:.1e}");
                return if sum <= *total { Ok(()) } else { Err(FailureKind::WrongResult.because(message)) };
            }
        };
        match mismatches {
            Some(mismatches) => Err(self.describe(output, found, mismatches)),
            None => Ok(()),
        }
    }

    fn describe(&self, output: &Operand, found: &[u8], Mismatches { count, first }: Mismatches) -> Failure {
        let Operand { element, length, .. } = *output;
        let width = element.bytes();
        let read = |bytes: &[u8], index: usize| element.read(&bytes[index * width..][..width]);
        let Bound { expected, tolerance } = self.bound(element, first);
        let name = match self {
            Self::PerElement { name, .. } => name.as_ref(),
            Self::Uniform { .. } | Self::TotalError { .. } => Some(&output.name),
        };
        let name = name.map_or(String::new(), |name| format!(" in `{name}`"));
        let wanted =
            if expected.is_finite() { format!("within {tolerance:.1e} of {expected:e}") } else { expected.to_string() };
        let value = read(found, first);
        let is_unwritten = is_filled_with(&found[first * width..][..width], POISON) && value.is_nan();
        let state = if is_unwritten { "was not written".to_owned() } else { format!("is {value:e}") };
        let is_near_miss = |bytes: &[u8]| {
            (0..length)
                .all(|index| (read(found, index) - read(bytes, index)).abs() <= NEAR_MISS * read(bytes, index).abs())
        };
        let hint = match self {
            Self::Uniform { bytes, .. } if element.integer_range().is_none() && is_near_miss(bytes) => {
                ". All are close: if that is rounding, here or in the reference, raise the `tolerance`"
            }
            _ => "",
        };
        FailureKind::WrongResult.because(format!(
            "{count} of {length} outputs{name} are wrong; element {first} {state}, and should be {wanted}{hint}"
        ))
    }
}

fn is_filled_with(bytes: &[u8], poison: u8) -> bool {
    bytes.iter().all(|byte| *byte == poison)
}

/// Returns the absolute difference of two elements. If the expected one is not finite, the result is zero for a match
/// and otherwise infinite.
fn distance(element: Element, found: &[u8], expected: &[u8]) -> f64 {
    if let Some((found, expected)) = element.read_integer(found).zip(element.read_integer(expected)) {
        return found.abs_diff(expected) as f64;
    }
    match (element.read(found), element.read(expected)) {
        (found, expected) if expected.is_finite() => (found - expected).abs(),
        (found, expected) if found == expected || (found.is_nan() && expected.is_nan()) => 0.0,
        _ => f64::INFINITY,
    }
}

/// Tests every index below `length`, on up to `threads` threads.
fn find_mismatches(length: usize, threads: usize, is_right: impl Fn(usize) -> bool + Sync) -> Option<Mismatches> {
    let chunk_length = length.div_ceil(threads).max(MIN_ELEMENTS_PER_THREAD);
    let count_in = |chunk: Range<usize>| chunk.filter(|index| !is_right(*index)).count();
    let chunk_at = |start: usize| start..length.min(start + chunk_length);
    let count = thread::scope(|scope| {
        let later_starts = (chunk_length..length).step_by(chunk_length);
        let helpers = Vec::from_iter(later_starts.map(|start| scope.spawn(move || count_in(chunk_at(start)))));
        let later_counts = helpers.into_iter().map(|helper| helper.join().expect("comparing does not panic"));
        count_in(chunk_at(0)) + later_counts.sum::<usize>()
    });
    if count == 0 {
        return None;
    }
    (0..length).find(|index| !is_right(*index)).map(|first| Mismatches { count, first })
}

/// Fails with the reason if a reference's outputs cannot serve as expected values. The default configuration, which
/// nobody has vouched for, is held to more: its outputs must be finite throughout, and not all zero.
pub(super) fn ensure_usable<'a>(
    outputs: impl Iterator<Item = ReferenceOutput<'a>>,
    reference: &Reference,
) -> Result<(), String> {
    let is_default = *reference == Reference::Control;
    let mut has_nonzero = false;
    for ReferenceOutput { operand: Operand { name, element, .. }, on_finite_poison, on_poison } in outputs {
        let elements = || on_poison.chunks_exact(element.bytes());
        let mut pairs = on_finite_poison.chunks_exact(element.bytes()).zip(elements());
        let is_unwritten = |(earlier, later)| is_filled_with(earlier, FINITE_POISON) && is_filled_with(later, POISON);
        if let Some(first) = pairs.position(is_unwritten) {
            return Err(format!(
                "it does not write element {first} of `{name}`. If that is meant, give `{name}` a `fill`"
            ));
        }
        let values = || elements().map(|bytes| element.read(bytes));
        match values().position(|value| !value.is_finite()) {
            Some(first) if is_default || !values().any(f64::is_finite) => {
                return Err(format!("its output `{name}` is not finite, at element {first}"));
            }
            _ => has_nonzero |= values().any(|value| value != 0.0),
        }
    }
    if is_default && !has_nonzero { Err("its output is all zeros".to_owned()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use foretune_core::{AccessMode, Content};

    use super::*;

    #[test]
    fn a_comparison_on_several_threads_misses_no_element() {
        let length = 3 * MIN_ELEMENTS_PER_THREAD + 5;
        assert_eq!(find_mismatches(length, 16, |_| false), Some(Mismatches { count: length, first: 0 }));
        assert_eq!(find_mismatches(length, 16, |_| true), None);
        assert_eq!(
            find_mismatches(length, 16, |index| index != length - 1),
            Some(Mismatches { count: 1, first: length - 1 })
        );
    }

    #[test]
    fn nan_and_infinity_must_be_matched_unless_the_tolerance_is_infinite() {
        let values = [1.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
        for (row, expected) in values.into_iter().enumerate() {
            for (column, found) in values.into_iter().enumerate() {
                for tolerance in [0.0, 1e30, f64::NAN] {
                    assert_eq!(Bound { expected, tolerance }.admits(found), row == column, "{found} for {expected}");
                }
                assert!(Bound { expected, tolerance: f64::INFINITY }.admits(found));
            }
        }
    }

    fn agree<T: bytemuck::Pod>(element: Element, relative: f64, expected: [T; 3], found: [T; 3]) -> bool {
        let output =
            Operand { name: "y".into(), element, length: 3, content: Content::Poison, access: AccessMode::Out };
        let expectation = Expectation { operand: None, relative, absolute: None, total: None, is_default: true };
        let expected = Expected::from_bytes(element, bytemuck::cast_slice(&expected).to_vec(), &expectation);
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
