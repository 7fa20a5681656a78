//! Arithmetic that tracks what a correct kernel may compute, given that it rounds and may reorder sums and products.

use super::syntax::{Comparison, Operation};

/// A function may be off by this many machine epsilons of its result.
pub const FUNCTION_EPSILONS: f64 = 4.0;
/// Beyond this magnitude, a product in another order could overflow in `f32`.
const MAX_MAGNITUDE: f64 = 1e15;
/// This bounds the error of a result that underflows.
const UNDERFLOW_ERROR: f64 = 1e-30;
/// A bound is tight if it is at most this share of the magnitude, or of 1 if that is greater.
const TIGHT_ERROR: f64 = 2e-3;

#[derive(Clone, Copy, Debug)]
pub struct Interval {
    value: f64,
    /// The kernel's result is at most this far from the value.
    error: f64,
    /// The value if no terms cancelled. It scales the rounding error of any order of evaluation.
    magnitude: f64,
    /// The number of additions that the kernel may merge with those of an enclosing sum.
    terms: f64,
}

/// What is known about a kernel's result.
#[derive(Clone, Copy, Debug)]
pub enum Estimate {
    Finite(Interval),
    /// A read of an element that is not stored. It is 0, and so is any product that has it as a direct factor.
    Unstored,
    /// A zero that stands for no terms at all. Its product with an infinity depends on how the kernel is factored.
    NoTerms,
    /// Exactly this infinity, or NaN.
    Special(f64),
    /// An infinity or NaN, depending on how the kernel is factored.
    NonFinite,
    /// A pole, a comparison or an overflow lies within the rounding error, so any result is correct.
    Unknown,
}

use Estimate::{Finite, NoTerms, NonFinite, Special, Unknown, Unstored};

impl Estimate {
    pub fn exact(value: f64) -> Self {
        Self::within(value, 0.0)
    }

    pub fn within(value: f64, error: f64) -> Self {
        if value.is_finite() { Self::finite(value, error, value.abs(), 1.0) } else { Special(value) }
    }

    fn finite(value: f64, error: f64, magnitude: f64, terms: f64) -> Self {
        if magnitude + error < MAX_MAGNITUDE { Finite(Interval { value, error, magnitude, terms }) } else { Unknown }
    }

    /// Returns the centre of the correct results, if they have one.
    pub fn value(self) -> Option<f64> {
        self.interval().map(|interval| interval.value)
    }

    pub fn accepts(self, actual: f64) -> bool {
        match self.interval() {
            Some(Interval { value, error, .. }) => {
                actual == value || (actual - value).abs() <= error || (actual.is_nan() && value.is_nan())
            }
            None => matches!(self, Unknown) || !actual.is_finite(),
        }
    }

    pub fn is_finite_and_tight(self) -> bool {
        let is_tight = |interval: Interval| interval.error <= TIGHT_ERROR * interval.magnitude.max(1.0);
        !self.is_non_finite() && self.interval().is_some_and(is_tight)
    }

    pub fn is_non_finite(self) -> bool {
        matches!(self, Special(_) | NonFinite)
    }

    /// Returns the estimate of a value that has been written to a tensor and read again.
    pub fn stored(self) -> Self {
        match self {
            Finite(interval) => Finite(Interval { terms: 1.0, ..interval }),
            Unstored => NoTerms,
            other => other,
        }
    }

    /// The value of the interval is not finite if the estimate is `Special`.
    fn interval(self) -> Option<Interval> {
        match self {
            Finite(interval) => Some(interval),
            Unstored | NoTerms => Some(Interval { value: 0.0, error: 0.0, magnitude: 0.0, terms: 1.0 }),
            Special(value) => Some(Interval { value, error: 0.0, magnitude: value.abs(), terms: 1.0 }),
            NonFinite | Unknown => None,
        }
    }

    fn negated(self) -> Self {
        match self {
            Finite(interval) => Finite(Interval { value: -interval.value, ..interval }),
            Special(value) => Special(-value),
            other => other.stored(),
        }
    }
}

impl Interval {
    /// Whether the kernel's result may lie on either side of zero.
    fn straddles_zero(self) -> bool {
        self.error > 0.0 && self.value.abs() <= 2.0 * self.error
    }

    fn ends(self) -> [f64; 2] {
        [self.value - self.error, self.value + self.error]
    }
}

/// The arithmetic of a kernel whose type has this machine epsilon.
#[derive(Clone, Copy)]
pub struct Arithmetic {
    pub epsilon: f64,
}

impl Arithmetic {
    pub fn apply(self, operation: Operation, arguments: &[Estimate]) -> Estimate {
        let first = arguments[0];
        match operation {
            Operation::Bracket if matches!(first, Unstored) => NoTerms,
            Operation::Bracket => first,
            Operation::Negate => first.negated(),
            Operation::Add | Operation::Min | Operation::Max => self.reduce(operation, arguments),
            Operation::Subtract => self.sum(&[first, arguments[1].negated()]),
            Operation::Multiply => self.product(first, arguments[1]),
            Operation::Divide => self.product(self.apply(Operation::Bracket, &[first]), self.reciprocal(arguments[1])),
            Operation::Remainder => unreachable!("only a subscript has a remainder"),
            Operation::Power => self.power(first, arguments[1]).unwrap_or(Unknown),
            Operation::Compare(comparison) => compare(comparison, first, arguments[1]).unwrap_or(Unknown),
            Operation::Where => match first.interval().filter(|condition| !condition.straddles_zero()) {
                Some(condition) => arguments[if condition.value == 0.0 { 2 } else { 1 }].stored(),
                None => Unknown,
            },
            Operation::Abs => maximum([first, first.negated()]),
            Operation::Relu => maximum([first, Estimate::exact(0.0)]),
            Operation::Sqrt => self.monotonic(first, f64::sqrt),
            Operation::Exp => self.monotonic(first, f64::exp),
            Operation::Log => self.monotonic(first, f64::ln),
            Operation::Tanh => self.monotonic(first, f64::tanh),
        }
    }

    /// Combines any number of terms by `Add`, `Min` or `Max`.
    pub fn reduce(self, operation: Operation, terms: &[Estimate]) -> Estimate {
        match operation {
            Operation::Min => maximum(terms.iter().map(|term| term.negated())).negated(),
            Operation::Max => maximum(terms.iter().copied()),
            _ => self.sum(terms),
        }
    }

    fn sum(self, terms: &[Estimate]) -> Estimate {
        if terms.iter().any(|term| matches!(term, Unknown)) {
            return Unknown;
        }
        if terms.iter().all(|term| matches!(term, Unstored | NoTerms)) {
            return NoTerms;
        }
        let mut total = Interval { value: 0.0, error: 0.0, magnitude: 0.0, terms: 0.0 };
        for term in terms {
            let Some(term) = term.interval() else { return NonFinite };
            total.value += term.value;
            total.error += term.error;
            total.magnitude += term.magnitude;
            total.terms += term.terms;
        }
        if !total.value.is_finite() {
            return Special(total.value);
        }
        let rounding = (1.0 + total.terms / 2.0) * self.epsilon * total.magnitude;
        Estimate::finite(total.value, total.error + rounding, total.magnitude, total.terms)
    }

    fn product(self, left: Estimate, right: Estimate) -> Estimate {
        match (left, right) {
            (Unstored, _) | (_, Unstored) => Unstored,
            (NoTerms, Finite(_) | NoTerms) | (Finite(_), NoTerms) => NoTerms,
            (Unknown | NoTerms, _) | (_, Unknown | NoTerms) => Unknown,
            (NonFinite, _) | (_, NonFinite) => NonFinite,
            (Special(left), Special(right)) => Special(left * right),
            (Special(special), Finite(factor)) | (Finite(factor), Special(special)) => {
                let has_one_sign = !factor.straddles_zero() && factor.magnitude == factor.value.abs();
                if has_one_sign || special.is_nan() { Special(special * factor.value) } else { NonFinite }
            }
            (Finite(left), Finite(right)) => {
                let magnitude = left.magnitude * right.magnitude;
                let inherited = left.error * (right.value.abs() + right.error) + right.error * left.value.abs();
                let underflow = if left.magnitude > 0.0 && right.magnitude > 0.0 { UNDERFLOW_ERROR } else { 0.0 };
                let error = inherited + self.epsilon * magnitude + underflow;
                Estimate::finite(left.value * right.value, error, magnitude, left.terms.max(right.terms))
            }
        }
    }

    /// The reciprocal of a zero is unknown, because the sign of a computed zero depends on the order of evaluation.
    fn reciprocal(self, divisor: Estimate) -> Estimate {
        match divisor.interval() {
            Some(interval) if interval.value != 0.0 && !interval.straddles_zero() => {
                self.monotonic(divisor, f64::recip)
            }
            _ => Unknown,
        }
    }

    fn power(self, base: Estimate, exponent: Estimate) -> Option<Estimate> {
        let base = base.interval()?;
        let exponent = exponent.interval()?;
        let is_natural = exponent.error == 0.0 && exponent.value >= 0.0 && exponent.value.fract() == 0.0;
        let is_pole = base.value == 0.0 && exponent.value < 0.0;
        // NumPy takes a square root for an exponent of a half, which differs from `pow` at minus infinity.
        let is_negative_root = base.value < 0.0 && (exponent.error > 0.0 || base.value.is_infinite());
        if !is_natural && (base.straddles_zero() || is_pole || is_negative_root) {
            return None;
        }
        let bases = base.ends().into_iter().chain(base.straddles_zero().then_some(0.0));
        let corners = bases.flat_map(|base| exponent.ends().map(|exponent| base.powf(exponent)));
        let value = base.value.powf(exponent.value);
        let overflows = value.is_infinite() && base.value.is_finite() && exponent.value.is_finite();
        (!overflows).then(|| self.spanning(value, corners))
    }

    fn monotonic(self, argument: Estimate, function: fn(f64) -> f64) -> Estimate {
        let Some(argument) = argument.interval() else { return Unknown };
        let value = function(argument.value);
        let is_exact = argument.error == 0.0 && (argument.value == 0.0 || !argument.value.is_finite());
        if is_exact && value == 0.0 {
            Estimate::exact(0.0)
        } else {
            self.spanning(value, argument.ends().map(function))
        }
    }

    /// Estimates a function's result from its value, and from its extremes over the arguments' intervals.
    fn spanning(self, value: f64, extremes: impl IntoIterator<Item = f64>) -> Estimate {
        let mut error = 0f64;
        for extreme in extremes {
            if extreme.is_finite() && value.is_finite() {
                error = error.max((extreme - value).abs());
            } else if !Special(value).accepts(extreme) {
                return Unknown;
            }
        }
        Estimate::within(value, error + FUNCTION_EPSILONS * self.epsilon * (value.abs() + error) + UNDERFLOW_ERROR)
    }
}

fn compare(comparison: Comparison, left: Estimate, right: Estimate) -> Option<Estimate> {
    let left = left.interval()?;
    let right = right.interval()?;
    let difference = Interval { value: left.value - right.value, error: left.error + right.error, ..left };
    let holds = match comparison {
        Comparison::Less => left.value < right.value,
        Comparison::AtMost => left.value <= right.value,
        Comparison::Greater => left.value > right.value,
        Comparison::AtLeast => left.value >= right.value,
        Comparison::Equal => left.value == right.value,
        Comparison::Unequal => left.value != right.value,
    };
    (!difference.straddles_zero()).then(|| Estimate::exact(holds.into()))
}

fn maximum(arguments: impl IntoIterator<Item = Estimate>) -> Estimate {
    let mut value = f64::NEG_INFINITY;
    let mut ends = [value; 2];
    for argument in arguments {
        let Some(argument) = argument.interval() else { return Unknown };
        if argument.value.is_nan() {
            return Special(f64::NAN);
        }
        value = value.max(argument.value);
        ends = [0, 1].map(|end| ends[end].max(argument.ends()[end]));
    }
    Estimate::within(value, (value - ends[0]).max(ends[1] - value))
}
