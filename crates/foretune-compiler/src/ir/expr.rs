//! Expressions. Index arithmetic keeps its constant apart, which shows when lanes touch consecutive elements.

use std::ops::{Add, Div, Mul, Rem, Sub};

use super::{Buffer, Var};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    /// Of indices that are not negative.
    Divide,
    Remainder,
    Min,
    Less,
    And,
    /// Of the bits.
    Mask,
}

/// Where a GPU thread stands, beside its block's part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Position {
    Thread,
    Tile,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Expr {
    Int(i64),
    Real(f64),
    /// Zero in so many lanes.
    Zero(usize),
    Var(Var),
    /// A scalar argument, by its position.
    Scalar(usize),
    Load {
        buffer: Buffer,
        offset: Box<Expr>,
        lanes: usize,
    },
    /// A real scalar combines with every lane of a vector.
    Binary(Operator, Box<Expr>, Box<Expr>),
    /// An index below `span`. Where that is at most two vectors, the whole span may be read wherever it is added.
    Within {
        offset: Box<Expr>,
        span: usize,
    },
    /// The elements at consecutive entries of `indices`, from `offset` on. Those count from `start`.
    Gather {
        buffer: Buffer,
        start: Box<Expr>,
        indices: Buffer,
        offset: Box<Expr>,
        lanes: usize,
    },
    /// The same, where those entries stay below `span`, which is one or two vectors.
    Permute {
        buffer: Buffer,
        start: Box<Expr>,
        span: usize,
        indices: Buffer,
        offset: Box<Expr>,
        lanes: usize,
    },
    /// A vector from its lanes.
    Build(Vec<Expr>),
    Lane {
        vector: Var,
        lane: Box<Expr>,
    },
    SumLanes(Var),
    Position(Position),
    /// The variable, as the thread has it whose number differs in these bits. The whole warp must evaluate it.
    Shuffle {
        var: Var,
        bits: usize,
    },
    /// The second if the first holds, and else the third. The other one may still be worked out, but cannot fault.
    Select(Box<[Expr; 3]>),
    /// The lanes in this range of a load, and zeros. The others touch no memory, and the range may reach past the vector.
    LoadPart {
        buffer: Buffer,
        offset: Box<Expr>,
        lanes: usize,
        range: Box<[Expr; 2]>,
    },
    /// So many of the first lanes, and zeros.
    Keep {
        vector: Var,
        count: Box<Expr>,
    },
    /// Every other lane of two vectors in a row, from the first or from the second on.
    Alternate {
        pair: [Var; 2],
        is_odd: bool,
    },
    /// Whether a real scalar is infinite or NaN.
    NonFinite(Box<Expr>),
}

impl Expr {
    fn binary(self, operator: Operator, other: Self) -> Self {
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

    /// The remainder by a power of two, which a compiler need not guard against a sign.
    pub fn low_bits(self, divisor: usize) -> Self {
        self.binary(Operator::Mask, (divisor - 1).into())
    }

    pub fn div_ceil(self, divisor: usize) -> Self {
        (self + (divisor - 1)) / divisor
    }

    /// Adds pairwise, which keeps the chain of dependent additions short.
    pub fn total(mut terms: Vec<Self>) -> Option<Self> {
        if terms.len() <= 1 {
            return terms.pop();
        }
        let second_half = terms.split_off(terms.len() / 2);
        Some(Self::total(terms)? + Self::total(second_half)?)
    }

    /// The factors from left to right, after the coefficient unless that is 1.
    pub fn product(coefficient: f64, factors: impl IntoIterator<Item = Self>) -> Self {
        let constant = (coefficient != 1.0).then_some(Self::Real(coefficient));
        constant.into_iter().chain(factors).reduce(Mul::mul).unwrap_or(Self::Real(1.0))
    }

    /// The part that varies, and the constant added to it.
    pub fn split(&self) -> (Option<&Self>, i64) {
        match self {
            Self::Int(constant) => (None, *constant),
            Self::Binary(Operator::Add, base, last) if let Self::Int(constant) = **last => (Some(base), constant),
            other => (Some(other), 0),
        }
    }

    fn join(base: Option<Self>, constant: i64) -> Self {
        match (base, constant) {
            (None, _) => Self::Int(constant),
            (Some(base), 0) => base,
            (Some(base), _) => base.binary(Operator::Add, Self::Int(constant)),
        }
    }

    /// Of `start + Within { offset, span }`, the three parts.
    fn as_windowed(&self) -> Option<(&Self, &Self, usize)> {
        match self {
            Self::Binary(Operator::Add, start, last) if let Self::Within { offset, span } = &**last => {
                Some((start, offset, *span))
            }
            _ => None,
        }
    }

    /// The same offset, with every [`Self::Within`] of at most so many elements at zero.
    pub fn window_start(self, widest: usize) -> Self {
        match self {
            Self::Within { span, .. } if span <= widest => Self::Int(0),
            Self::Binary(operator, left, right) => {
                left.window_start(widest).binary(operator, right.window_start(widest))
            }
            other => other,
        }
    }

    /// Whether each offset is provably `stride` more than the one before.
    pub fn are_strided(offsets: &[Self], stride: i64) -> bool {
        offsets.windows(2).all(|pair| {
            let (before, after) = (pair[0].split(), pair[1].split());
            before.0 == after.0 && before.1 + stride == after.1
        })
    }
}

impl Var {
    pub fn lane(self, lane: impl Into<Expr>) -> Expr {
        Expr::Lane { vector: self, lane: Box::new(lane.into()) }
    }
}

impl Buffer {
    pub fn at(self, offset: Expr) -> Expr {
        Expr::Load { buffer: self, offset: offset.into(), lanes: 1 }
    }

    /// One element for each lane, by the cheapest load that does it. A single element stays a scalar.
    pub fn gather(self, mut offsets: Vec<Expr>) -> Expr {
        if Expr::are_strided(&offsets, 0) {
            self.at(offsets.swap_remove(0))
        } else if Expr::are_strided(&offsets, 1) {
            Expr::Load { buffer: self, lanes: offsets.len(), offset: offsets.swap_remove(0).into() }
        } else if let Some(windowed) = self.windowed(&offsets) {
            windowed
        } else if let Some((indices, offset)) = consecutive_loads(offsets.iter()).filter(|_| offsets.len() >= 4) {
            Expr::Gather { buffer: self, start: Expr::Int(0).into(), indices, offset, lanes: offsets.len() }
        } else {
            Expr::Build(offsets.into_iter().map(|offset| self.at(offset)).collect())
        }
    }

    fn windowed(self, offsets: &[Expr]) -> Option<Expr> {
        let parts: Vec<_> = offsets.iter().map(Expr::as_windowed).collect::<Option<_>>()?;
        let ((start, _, span), lanes) = (parts[0], parts.len());
        let (indices, offset) = consecutive_loads(parts.iter().map(|(_, offset, _)| *offset))?;
        let start = Box::new(parts.iter().all(|(own, ..)| *own == start).then(|| start.clone())?);
        match span {
            _ if [lanes, 2 * lanes].contains(&span) => {
                Some(Expr::Permute { buffer: self, start, span, indices, offset, lanes })
            }
            // No byte holds such an index.
            257.. if lanes >= 4 => Some(Expr::Gather { buffer: self, start, indices, offset, lanes }),
            _ => None,
        }
    }
}

/// Where the expressions load consecutive elements of one buffer: that buffer, and the first one's offset.
fn consecutive_loads<'a>(loads: impl Iterator<Item = &'a Expr>) -> Option<(Buffer, Box<Expr>)> {
    let places = loads.map(|load| {
        if let Expr::Load { buffer, offset, .. } = load { Some((*buffer, (**offset).clone())) } else { None }
    });
    let (buffers, mut offsets): (Vec<Buffer>, Vec<Expr>) = places.collect::<Option<_>>()?;
    let consecutive = buffers.iter().all(|buffer| *buffer == buffers[0]) && Expr::are_strided(&offsets, 1);
    consecutive.then(|| (buffers[0], offsets.swap_remove(0).into()))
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
        let ((left, first), (right, second)) = (self.split(), other.split());
        let base = match (left.cloned(), right.cloned()) {
            (Some(left), Some(right)) => Some(left.binary(Operator::Add, right)),
            (left, right) => left.or(right),
        };
        Self::join(base, first + second)
    }
}

impl<Other: Into<Expr>> Sub<Other> for Expr {
    type Output = Self;

    fn sub(self, other: Other) -> Self {
        let other = other.into();
        let ((left, first), (right, second)) = (self.split(), other.split());
        match (left.cloned(), right.cloned()) {
            (left, None) => Self::join(left, first - second),
            (None, Some(right)) => Self::Int(first - second).binary(Operator::Subtract, right),
            (Some(left), Some(right)) => {
                Self::join((left != right).then(|| left.binary(Operator::Subtract, right)), first - second)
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
        let (buffer, row) = (Buffer(0), Expr::from(Var(0)));
        let gather = |offset: &dyn Fn(usize) -> Expr| buffer.gather((0..4).map(offset).collect());
        assert_eq!(gather(&|_| row.clone()), buffer.at(row.clone()));
        assert!(matches!(gather(&|lane| (row.clone() + 1) * 8 + lane), Expr::Load { lanes: 4, .. }));
        assert!(matches!(gather(&|lane| (row.clone() + lane) * 8), Expr::Build(_)));
        assert!(matches!(gather(&|lane| (row.clone() + lane) * Expr::Scalar(1)), Expr::Build(_)));
        let index = |lane| Buffer(1).at(row.clone() + lane);
        assert!(matches!(gather(&index), Expr::Gather { lanes: 4, .. }));
        let windowed = |span| gather(&|lane| row.clone() + Expr::Within { offset: index(lane).into(), span });
        assert!(matches!((windowed(8), windowed(16)), (Expr::Permute { span: 8, .. }, Expr::Build(_))));
    }
}
