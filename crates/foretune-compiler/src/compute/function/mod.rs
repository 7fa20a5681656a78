//! The language's functions. Each is one row of `table`, which holds all that any part of the compiler knows of it.
//!
//! They give what NumPy gives, for NaN and the infinities too. In every text of a row, the arguments are `a`, `b` and
//! `c`. In C, `$` stands for the number of lanes, so that `ft_v$` is the vector type.

mod definitions;
mod table;

use std::fmt;

pub(crate) use self::definitions::{Language, WGSL_SUPPORT, definitions};
pub(crate) use self::table::{EQUAL, LESS, LESS_EQUAL, MAX, MIN, NOT_EQUAL, POWER, SQRT, UNLESS_FILL, WHERE};

/// The cost of a division, in multiply-adds.
pub(crate) const DIVISION_OPERATIONS: usize = 8;

/// A function of real numbers, which applies to each lane of a vector.
pub(crate) struct Function {
    pub name: &'static str,
    pub arity: usize,
    /// The cost of one call, in multiply-adds.
    pub operations: usize,
    /// Whether its C may call the mathematical library, so that a program must be linked with `-lm`.
    pub needs_libm: bool,
    /// The operator that users write, if they do not call it by name.
    infix: Option<&'static str>,
    /// The functions that its C calls.
    c_callees: &'static [&'static Function],
    c: CText,
    /// An expression in scalars.
    cuda: &'static str,
    /// The functions that its WGSL calls.
    wgsl_callees: &'static [&'static Function],
    /// The body of a function on `f32`. A device need not compare NaN or compute with it, so the text tests bits.
    wgsl: &'static str,
    pub reference: Reference,
}

/// How a function is written in C. The forms for other numbers of lanes are derived from it.
enum CText {
    /// An expression in vectors.
    Vector(&'static str),
    /// The whole definition of `ft_NAME_v$`.
    Definition(&'static str),
    /// An expression in scalars, which is evaluated lane by lane.
    Scalar(&'static str),
}

/// How the reference evaluates a function, and bounds a kernel's error in it.
pub(crate) enum Reference {
    Formula(ReferenceFormula),
    /// The first argument selects one of the others.
    Selection,
    /// Only lowering introduces the function, so the reference never meets it.
    Internal,
}

/// The C expressions of a function with one or two arguments. They use `<tgmath.h>`.
///
/// The reference finds the effect of the arguments' errors by evaluating `value` at both ends of their intervals. The
/// rules add what that misses. They may use the arguments' absolute errors `error_a` and `error_b`.
pub(crate) struct ReferenceFormula {
    pub value: &'static str,
    /// The absolute error of the least accurate target at a finite `result`. It is `None` if the function is exact.
    pub error: Option<&'static str>,
    /// The size of a step that lies strictly inside the intervals. It is infinite for a pole.
    pub step: &'static str,
    /// Whether many arguments give the same result, or one too small to change a sum. The sum's errors then add up.
    pub has_plateau: bool,
}

/// Finds a function that users can call by name.
pub(crate) fn named(name: &str) -> Option<&'static Function> {
    table::CALLABLE.iter().copied().find(|function| function.name == name)
}

/// The names of the functions that users can call.
pub(crate) fn names() -> impl Iterator<Item = &'static str> + Clone {
    table::CALLABLE.iter().map(|function| function.name)
}

impl Function {
    /// The operator of a comparison, or of a power.
    pub fn infix(&self) -> Option<&'static str> {
        self.infix
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
