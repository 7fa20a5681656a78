//! Expressions of the loop IR.
//!
//! The arithmetic operators keep an index in the form `base + constant`. Comparing the constants then shows whether
//! several offsets are consecutive, and so can be read by one vector load.

use std::ops::{Add, Div, Mul, Rem, Sub};

use super::{Array, Buffer, Var};
use crate::compute::Function;

/// The narrowest vector that has a gather.
pub(super) const MIN_GATHER_LANES: usize = 4;
/// The widest window whose indices are stored as bytes. A gather needs indices of 16 or 32 bits.
const MAX_BYTE_SPAN: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    /// Where it divides integers, neither may be negative.
    Divide,
    Remainder,
    /// The non-negative remainder of any integer. A modulus under 1 counts as 1.
    Wrap,
    Min,
    Less,
    And,
    /// Bitwise and.
    Mask,
    Xor,
}

/// A coordinate of a GPU thread. The third, `blockIdx.x`, is the launch's part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Position {
    /// CUDA's `threadIdx.x`.
    Thread,
    /// CUDA's `blockIdx.y`.
    Tile,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Expr {
    Int(i64),
    Real(f64),
    /// A vector of zeros with this number of lanes.
    Zero(usize),
    Var(Var),
    /// A scalar argument, by its position.
    Scalar(usize),
    Load {
        buffer: Buffer,
        offset: Box<Expr>,
        lanes: usize,
    },
    /// A binary operation. A real scalar is broadcast if the other operand is a vector.
    Binary(Operator, Box<Expr>, Box<Expr>),
    /// An offset into a window of `span` elements. If the window is at most two vectors long, all of it may be read.
    InWindow {
        offset: Box<Expr>,
        span: usize,
    },
    /// A vector whose lane `l` is `buffer[start + indices[offset + l]]`.
    Gather {
        buffer: Buffer,
        start: Box<Expr>,
        indices: Buffer,
        offset: Box<Expr>,
        lanes: usize,
        /// Whether it uses the processor's gather instruction instead of scalar loads.
        in_hardware: bool,
    },
    /// A gather whose indices are below `span`, which is one or two vectors. It loads the window and permutes it.
    Permute {
        buffer: Buffer,
        start: Box<Expr>,
        span: usize,
        indices: Buffer,
        offset: Box<Expr>,
        lanes: usize,
    },
    /// Element `pick` of the four from `offset` on, in every lane. The four share one load.
    Spread {
        buffer: Buffer,
        offset: Box<Expr>,
        pick: usize,
        lanes: usize,
    },
    /// A vector built from one scalar for each lane.
    Build(Vec<Expr>),
    /// One lane of a vector.
    Lane {
        vector: Var,
        lane: Box<Expr>,
    },
    /// The horizontal sum of a vector.
    SumLanes(Var),
    Position(Position),
    /// The value of `var` in the thread whose number is this thread's XOR `bits`. The whole warp must evaluate it.
    Shuffle {
        var: Var,
        bits: usize,
    },
    /// The value of the scalar `var` in the warp's thread of this number. The whole warp must evaluate it.
    ShuffleFrom {
        var: Var,
        thread: Box<Expr>,
    },
    /// Counts this thread's arrival at a counter in the workspace, and gives 1 to the last of `count` and 0 to the others.
    /// The counter is then ready for the next run. It starts with all its bits set, as the workspace does.
    Arrive {
        buffer: Buffer,
        offset: Box<Expr>,
        count: usize,
    },
    /// Whether a stored value is an entry's, and not the mark of a fill cell.
    HoldsEntry(Box<Expr>),
    /// `[condition, then, otherwise]`. The branch that is not chosen may be evaluated, but cannot fault.
    Select(Box<[Expr; 3]>),
    /// Loads the lanes in `range`, which may extend past the vector. The other lanes are zero and touch no memory.
    MaskedLoad {
        buffer: Buffer,
        offset: Box<Expr>,
        lanes: usize,
        range: Box<[Expr; 2]>,
    },
    /// The first `count` lanes of `vector`, with `filler` in the others.
    KeepLanes {
        vector: Var,
        count: Box<Expr>,
        filler: f64,
    },
    /// The even or the odd lanes of the concatenation of two vectors.
    Deinterleave {
        pair: [Var; 2],
        is_odd: bool,
    },
    /// Whether a real scalar is infinite or NaN.
    NonFinite(Box<Expr>),
    /// A call of one of the language's functions. Every argument has this number of lanes.
    Call {
        function: &'static Function,
        lanes: usize,
        arguments: Vec<Expr>,
    },
    /// An index as a real scalar.
    ToReal(Box<Expr>),
}

/// The operands of `start + InWindow { offset, span }`, in which the start may be absent.
struct WindowOffset<'a> {
    start: Option<&'a Expr>,
    offset: &'a Expr,
    span: usize,
}

impl Expr {
    /// Applies an operator with no folding, as arithmetic on reals requires.
    pub fn binary(self, operator: Operator, other: Self) -> Self {
        Self::Binary(operator, self.into(), other.into())
    }

    pub fn less(self, other: Self) -> Self {
        self.binary(Operator::Less, other)
    }

    pub fn and(self, other: Self) -> Self {
        self.binary(Operator::And, other)
    }

    pub fn min(self, other: Self) -> Self {
        match (&self, &other) {
            (Self::Int(left), Self::Int(right)) => Self::Int(*left.min(right)),
            _ if self == other => self,
            _ => self.binary(Operator::Min, other),
        }
    }

    pub fn select(self, then: Self, otherwise: Self) -> Self {
        Self::Select([self, then, otherwise].into())
    }

    pub fn wrap(self, modulus: Self) -> Self {
        match (&self, &modulus) {
            (Self::Int(value), Self::Int(modulus)) => Self::Int(value.rem_euclid(*modulus.max(&1))),
            _ => self.binary(Operator::Wrap, modulus),
        }
    }

    /// The remainder by a power of two, as a mask. Unlike `%`, it needs no correction for a negative operand.
    pub fn low_bits(self, divisor: usize) -> Self {
        self.binary(Operator::Mask, (divisor - 1).into())
    }

    pub fn xor(self, other: Self) -> Self {
        match (&self, &other) {
            (Self::Int(left), Self::Int(right)) => Self::Int(left ^ right),
            (_, Self::Int(0)) => self,
            _ => self.binary(Operator::Xor, other),
        }
    }

    pub fn div_ceil(self, divisor: usize) -> Self {
        (self + (divisor - 1)) / divisor
    }

    /// Splits an index into its variable base, if it has one, and the constant that is added to it.
    pub fn split(&self) -> (Option<&Self>, i64) {
        match self {
            Self::Int(constant) => (None, *constant),
            Self::Binary(Operator::Add, base, last) if let Self::Int(constant) = **last => (Some(base), constant),
            other => (Some(other), 0),
        }
    }

    /// The inverse of [`Self::split`].
    fn join(base: Option<Self>, constant: i64) -> Self {
        match (base, constant) {
            (None, _) => Self::Int(constant),
            (Some(base), 0) => base,
            (Some(base), _) => base.binary(Operator::Add, Self::Int(constant)),
        }
    }

    fn as_window_offset(&self) -> Option<WindowOffset<'_>> {
        match self {
            Self::Binary(Operator::Add, start, last) if let Self::InWindow { offset, span } = &**last => {
                Some(WindowOffset { start: Some(start), offset, span: *span })
            }
            Self::InWindow { offset, span } => Some(WindowOffset { start: None, offset, span: *span }),
            _ => None,
        }
    }

    /// Replaces each [`Self::InWindow`] whose span is at most `max_span` with zero, which gives the window's start.
    pub fn window_start(self, max_span: usize) -> Self {
        match self {
            Self::InWindow { span, .. } if span <= max_span => Self::Int(0),
            Self::Binary(operator, left, right) => {
                left.window_start(max_span).binary(operator, right.window_start(max_span))
            }
            other => other,
        }
    }

    /// Whether each offset is provably `stride` more than the one before.
    pub fn are_strided(offsets: &[Self], stride: i64) -> bool {
        offsets.windows(2).all(|pair| {
            let (base, constant) = pair[0].split();
            pair[1].split() == (base, constant + stride)
        })
    }
}

impl Var {
    pub fn lane(self, lane: impl Into<Expr>) -> Expr {
        Expr::Lane { vector: self, lane: Box::new(lane.into()) }
    }
}

impl Buffer {
    /// Loads one element.
    pub fn at(self, offset: Expr) -> Expr {
        Expr::Load { buffer: self, offset: offset.into(), lanes: 1 }
    }

    /// Loads consecutive elements.
    pub fn load(self, offset: Expr, lanes: usize) -> Expr {
        Expr::Load { buffer: self, offset: offset.into(), lanes }
    }
}

impl Array {
    /// Loads one element into each lane, by the cheapest kind of load. If all offsets are equal, it gives a scalar.
    pub fn gather(&self, mut offsets: Vec<Expr>, in_hardware: bool) -> Expr {
        let (buffer, start, lanes) = (self.buffer, self.start.clone(), offsets.len());
        if Expr::are_strided(&offsets, 0) {
            buffer.at(start + offsets.swap_remove(0))
        } else if Expr::are_strided(&offsets, 1) {
            buffer.load(start + offsets.swap_remove(0), lanes)
        } else if let Some(load) = self.gather_from_window(&offsets, in_hardware) {
            load
        } else if let Some((indices, offset)) = consecutive_loads(offsets.iter())
            && lanes >= MIN_GATHER_LANES
        {
            Expr::Gather { buffer, start: start.into(), indices, offset, lanes, in_hardware }
        } else {
            Expr::Build(offsets.into_iter().map(|offset| buffer.at(start.clone() + offset)).collect())
        }
    }

    /// Builds a permute or a gather, if all offsets lie in one window and their indices are stored consecutively.
    fn gather_from_window(&self, offsets: &[Expr], in_hardware: bool) -> Option<Expr> {
        let windows: Vec<_> = offsets.iter().map(Expr::as_window_offset).collect::<Option<_>>()?;
        let WindowOffset { start, span, .. } = windows[0];
        let (indices, offset) = consecutive_loads(windows.iter().map(|window| window.offset))?;
        if windows.iter().any(|window| window.start != start) {
            return None;
        }
        let (buffer, start) = (self.buffer, Box::new(self.start.clone() + start.cloned().unwrap_or(Expr::Int(0))));
        let lanes = offsets.len();
        if span == lanes || span == 2 * lanes {
            Some(Expr::Permute { buffer, start, span, indices, offset, lanes })
        } else if span > MAX_BYTE_SPAN && lanes >= MIN_GATHER_LANES {
            Some(Expr::Gather { buffer, start, indices, offset, lanes, in_hardware })
        } else {
            None
        }
    }
}

/// If the expressions load consecutive elements of one buffer, returns that buffer and the first element's offset.
fn consecutive_loads<'a>(loads: impl Iterator<Item = &'a Expr>) -> Option<(Buffer, Box<Expr>)> {
    let addresses = loads.map(|load| {
        if let Expr::Load { buffer, offset, .. } = load { Some((*buffer, (**offset).clone())) } else { None }
    });
    let (buffers, mut offsets): (Vec<Buffer>, Vec<Expr>) = addresses.collect::<Option<_>>()?;
    let are_consecutive = buffers.iter().all(|buffer| *buffer == buffers[0]) && Expr::are_strided(&offsets, 1);
    are_consecutive.then(|| (buffers[0], offsets.swap_remove(0).into()))
}

impl From<Var> for Expr {
    fn from(var: Var) -> Self {
        Self::Var(var)
    }
}

impl From<usize> for Expr {
    fn from(constant: usize) -> Self {
        Self::Int(constant as i64)
    }
}

impl<Other: Into<Expr>> Add<Other> for Expr {
    type Output = Self;

    fn add(self, other: Other) -> Self {
        let other = other.into();
        let (left, left_constant) = self.split();
        let (right, right_constant) = other.split();
        let base = match (left.cloned(), right.cloned()) {
            (Some(left), Some(right)) => Some(left.binary(Operator::Add, right)),
            (left, right) => left.or(right),
        };
        Self::join(base, left_constant + right_constant)
    }
}

impl<Other: Into<Expr>> Sub<Other> for Expr {
    type Output = Self;

    fn sub(self, other: Other) -> Self {
        let other = other.into();
        let (left, left_constant) = self.split();
        let (right, right_constant) = other.split();
        let constant = left_constant - right_constant;
        match (left.cloned(), right.cloned()) {
            (left, None) => Self::join(left, constant),
            (None, Some(right)) => Self::Int(constant).binary(Operator::Subtract, right),
            (Some(left), Some(right)) => {
                Self::join((left != right).then(|| left.binary(Operator::Subtract, right)), constant)
            }
        }
    }
}

impl<Other: Into<Expr>> Mul<Other> for Expr {
    type Output = Self;

    fn mul(self, other: Other) -> Self {
        match other.into() {
            Self::Int(0) => Self::Int(0),
            Self::Int(1) => self,
            Self::Int(factor) => {
                let (base, constant) = self.split();
                Self::join(
                    base.map(|base| base.clone().binary(Operator::Multiply, Self::Int(factor))),
                    constant * factor,
                )
            }
            other if let Self::Int(_) = self => other * self,
            other => self.binary(Operator::Multiply, other),
        }
    }
}

impl<Other: Into<Expr>> Div<Other> for Expr {
    type Output = Self;

    fn div(self, other: Other) -> Self {
        match (self, other.into()) {
            (dividend, Self::Int(1)) => dividend,
            (Self::Int(dividend), Self::Int(divisor)) => Self::Int(dividend / divisor),
            (dividend, divisor) => dividend.binary(Operator::Divide, divisor),
        }
    }
}

impl<Other: Into<Expr>> Rem<Other> for Expr {
    type Output = Self;

    fn rem(self, other: Other) -> Self {
        match (self, other.into()) {
            (_, Self::Int(1)) => Self::Int(0),
            (Self::Int(dividend), Self::Int(divisor)) => Self::Int(dividend % divisor),
            (dividend, divisor) => dividend.binary(Operator::Remainder, divisor),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gather_becomes_the_cheapest_load() {
        let buffer = Buffer(0);
        let row = Expr::from(Var(0));
        let gather = |offset: &dyn Fn(usize) -> Expr| Array::from(buffer).gather((0..4).map(offset).collect(), false);
        assert_eq!(gather(&|_| row.clone()), buffer.at(row.clone()));
        assert!(matches!(gather(&|lane| (row.clone() + 1) * 8 + lane), Expr::Load { lanes: 4, .. }));
        assert!(matches!(gather(&|lane| (row.clone() + lane) * 8), Expr::Build(_)));
        assert!(matches!(gather(&|lane| (row.clone() + lane) * Expr::Scalar(1)), Expr::Build(_)));
        let index = |lane| Buffer(1).at(row.clone() + lane);
        assert!(matches!(gather(&index), Expr::Gather { lanes: 4, .. }));
        let windowed = |span| gather(&|lane| row.clone() + Expr::InWindow { offset: index(lane).into(), span });
        assert!(matches!((windowed(8), windowed(16)), (Expr::Permute { span: 8, .. }, Expr::Build(_))));
    }
}
