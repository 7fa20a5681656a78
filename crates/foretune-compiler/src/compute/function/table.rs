//! One row for each function. The errors are those that WGSL's specification allows, which exceed C's and CUDA's.

use super::{CText, DIVISION_OPERATIONS, Function, Reference, ReferenceFormula};

/// The functions that users call by name.
pub(super) static CALLABLE: &[&Function] = &[&MIN, &MAX, &ABS, &SQRT, &EXP, &LOG, &TANH, &RELU, &WHERE];

/// The fields that most rows share.
const USUAL: Function = Function {
    name: "",
    arity: 1,
    operations: 1,
    needs_libm: false,
    infix: None,
    c_callees: &[],
    c: CText::Vector(""),
    cuda: "",
    wgsl_callees: &[],
    wgsl: "",
    reference: Reference::Internal,
};
const EXACT: ReferenceFormula = ReferenceFormula { value: "", error: None, step: "0", has_plateau: false };
/// Two values may be equal although no two ends of their intervals are.
const TIE_STEP: &str = "error_a + error_b > 0 && fabs(a - b) <= error_a + error_b";

const fn exact_with_plateau(value: &'static str) -> Reference {
    Reference::Formula(ReferenceFormula { value, has_plateau: true, ..EXACT })
}

pub(crate) static MIN: Function = Function {
    name: "min",
    arity: 2,
    operations: 2,
    c: CText::Definition(include_str!("min.h")),
    cuda: "b < a || b != b ? b : a",
    wgsl: "return select(select(min(a, b), b, ft_is_nan(b)), a, ft_is_nan(a));",
    reference: exact_with_plateau("b < a || b != b ? b : a"),
    ..USUAL
};

pub(crate) static MAX: Function = Function {
    name: "max",
    arity: 2,
    operations: 2,
    c: CText::Definition(include_str!("max.h")),
    cuda: "b > a || b != b ? b : a",
    wgsl: "return select(select(max(a, b), b, ft_is_nan(b)), a, ft_is_nan(a));",
    reference: exact_with_plateau("b > a || b != b ? b : a"),
    ..USUAL
};

static ABS: Function = Function {
    name: "abs",
    c: CText::Vector("(ft_v$)((ft_bits$)a & ~FT_SIGN_BIT)"),
    cuda: "fabs(a)",
    wgsl: "return bitcast<f32>(ft_unsigned_bits(a));",
    reference: Reference::Formula(ReferenceFormula { value: "fabs(a)", ..EXACT }),
    ..USUAL
};

pub(crate) static SQRT: Function = Function {
    name: "sqrt",
    operations: DIVISION_OPERATIONS,
    needs_libm: true,
    c: CText::Definition(include_str!("sqrt.h")),
    cuda: "sqrt(a)",
    wgsl: "let bits = bitcast<u32>(a);
// A subnormal number is its bits times 2^-149.
let root = select(sqrt(a), sqrt(f32(bits)) * 3.7433921e-23, bits < FT_MIN_NORMAL_BITS);
let is_own_root = ft_unsigned_bits(a) == 0u || bits == FT_INFINITY_BITS;
return select(ft_unless(root, bits > FT_INFINITY_BITS, FT_NAN_BITS), a, is_own_root);",
    reference: Reference::Formula(ReferenceFormula {
        value: "sqrt(a)",
        error: Some("5 * FT_EPSILON * result"),
        ..EXACT
    }),
    ..USUAL
};

static EXP: Function = Function {
    name: "exp",
    operations: 20,
    c: CText::Definition(include_str!("exp.h")),
    cuda: "exp(a)",
    wgsl: "// The bits of a subnormal result are the result times 2^149.
let is_subnormal = a < -87.33654;
let power = exp(select(min(a, 88.72283), max(a, -110.0) + 103.27893, is_subnormal));
let finite = select(power, bitcast<f32>(u32(round(power))), is_subnormal);
return select(ft_unless(finite, a > 88.72283, FT_INFINITY_BITS), a, ft_is_nan(a));",
    reference: Reference::Formula(ReferenceFormula {
        value: "exp(a)",
        error: Some("(3 + 2 * fabs(a)) * FT_EPSILON * result"),
        has_plateau: true,
        ..EXACT
    }),
    ..USUAL
};

static LOG: Function = Function {
    name: "log",
    operations: 24 + DIVISION_OPERATIONS,
    c: CText::Definition(include_str!("log.h")),
    cuda: "log(a)",
    wgsl: "let bits = bitcast<u32>(a);
// A subnormal number is its bits times 2^-149.
let is_subnormal = bits < FT_MIN_NORMAL_BITS;
var result = log(select(a, f32(bits), is_subnormal)) - select(0.0, 103.27893, is_subnormal);
result = ft_unless(result, bits == FT_INFINITY_BITS, FT_INFINITY_BITS);
result = ft_unless(result, bits > FT_INFINITY_BITS, FT_NAN_BITS);
return ft_unless(result, ft_unsigned_bits(a) == 0u, FT_SIGN_BIT | FT_INFINITY_BITS);",
    reference: Reference::Formula(ReferenceFormula {
        value: "log(a)",
        error: Some("(4 + 3 * fabs(result)) * FT_EPSILON"),
        ..EXACT
    }),
    ..USUAL
};

static TANH: Function = Function {
    name: "tanh",
    operations: 32 + DIVISION_OPERATIONS,
    c_callees: &[&ABS, &EXP],
    c: CText::Definition(include_str!("tanh.h")),
    cuda: "tanh(a)",
    // A device may compute it from exponentials, which overflow, and which cancel near zero.
    wgsl: "let square = a * a;
let near_zero = a * (1.0 + square * (-0.33333334 + square * (0.13333334 - square * 0.053968254)));
return select(select(tanh(clamp(a, -10.0, 10.0)), near_zero, abs(a) < 0.125), a, ft_is_nan(a));",
    reference: Reference::Formula(ReferenceFormula {
        value: "tanh(a)",
        error: Some("(fabs(a) < 0.125 ? 4 : 48) * FT_EPSILON * fabs(result)"),
        has_plateau: true,
        ..EXACT
    }),
    ..USUAL
};

static RELU: Function = Function {
    name: "relu",
    c_callees: &[&MAX],
    c: CText::Vector("ft_max_v$(a, ft_splat$(0))"),
    cuda: "a < 0 ? 0 : a",
    wgsl: "return select(max(a, 0.0), a, ft_is_nan(a));",
    reference: exact_with_plateau("a < 0 ? 0 : a"),
    ..USUAL
};

pub(crate) static WHERE: Function = Function {
    name: "where",
    arity: 3,
    operations: 2,
    c: CText::Vector("ft_select$(a != 0, b, c)"),
    cuda: "a != 0 ? b : c",
    wgsl: "return select(c, b, ft_unsigned_bits(a) != 0u);",
    reference: Reference::Selection,
    ..USUAL
};

pub(crate) static POWER: Function = Function {
    name: "power",
    arity: 2,
    operations: 400,
    needs_libm: true,
    infix: Some("**"),
    c: CText::Scalar("sizeof a == 4 ? (ft_real)__builtin_powf((float)a, (float)b) : (ft_real)__builtin_pow(a, b)"),
    cuda: "pow(a, b)",
    wgsl_callees: &[&EXP, &LOG],
    wgsl: "let base_bits = ft_unsigned_bits(a);
let is_unit = base_bits == bitcast<u32>(1.0f);
let is_negative = bitcast<u32>(a) >= FT_SIGN_BIT;
if ft_unsigned_bits(b) == 0u || (is_unit && (!is_negative || ft_unsigned_bits(b) == FT_INFINITY_BITS)) {
    return 1.0;
}
let is_integer = b == floor(b);
let is_odd = is_integer && ft_unsigned_bits(b) < FT_INFINITY_BITS && 0.5 * b != floor(0.5 * b);
let unsigned_power = ft_exp(b * ft_log(bitcast<f32>(base_bits)));
let power = bitcast<f32>(bitcast<u32>(unsigned_power) | select(0u, FT_SIGN_BIT, is_negative && is_odd));
let is_complex = is_negative && !is_integer && base_bits != 0u && base_bits != FT_INFINITY_BITS;
return ft_unless(power, is_complex || ft_is_nan(a) || ft_is_nan(b), FT_NAN_BITS);",
    reference: Reference::Formula(ReferenceFormula {
        value: "pow(a, b)",
        error: Some("result == 0 ? 0 : (3 + 4 * fabs(b) + 6 * fabs(log(fabs(result)))) * FT_EPSILON * fabs(result)"),
        // There is a pole at a base of zero, and a negative base has a real power only at whole exponents.
        step: "(b < 0 && fabs(a) < error_a) || (a < 0 && fabs(b - rint(b)) < error_b) ? INFINITY : 0",
        has_plateau: true,
    }),
    ..USUAL
};

pub(crate) static LESS: Function = Function {
    name: "less",
    arity: 2,
    operations: 2,
    infix: Some("<"),
    c: CText::Vector("ft_indicator$(a < b)"),
    cuda: "a < b",
    wgsl: "return f32(a < b && !ft_is_nan(a) && !ft_is_nan(b));",
    reference: exact_with_plateau("a < b"),
    ..USUAL
};

pub(crate) static LESS_EQUAL: Function = Function {
    name: "less_equal",
    arity: 2,
    operations: 2,
    infix: Some("<="),
    c: CText::Vector("ft_indicator$(a <= b)"),
    cuda: "a <= b",
    wgsl: "return f32(a <= b && !ft_is_nan(a) && !ft_is_nan(b));",
    reference: exact_with_plateau("a <= b"),
    ..USUAL
};

pub(crate) static EQUAL: Function = Function {
    name: "equal",
    arity: 2,
    operations: 2,
    infix: Some("=="),
    c: CText::Vector("ft_indicator$(a == b)"),
    cuda: "a == b",
    wgsl: "return f32(a == b && !ft_is_nan(a) && !ft_is_nan(b));",
    reference: Reference::Formula(ReferenceFormula { value: "a == b", step: TIE_STEP, has_plateau: true, ..EXACT }),
    ..USUAL
};

pub(crate) static NOT_EQUAL: Function = Function {
    name: "not_equal",
    arity: 2,
    operations: 2,
    infix: Some("!="),
    c: CText::Vector("ft_indicator$(a != b)"),
    cuda: "a != b",
    wgsl: "return f32(a != b || ft_is_nan(a) || ft_is_nan(b));",
    reference: Reference::Formula(ReferenceFormula { value: "a != b", step: TIE_STEP, has_plateau: true, ..EXACT }),
    ..USUAL
};

/// This is the term `b`, unless the stored value `a` marks a cell that holds no entry. It is then `c`.
pub(crate) static UNLESS_FILL: Function = Function {
    name: "unless_fill",
    arity: 3,
    operations: 2,
    c: CText::Vector("ft_select$((ft_mask$)a == -1, c, b)"),
    cuda: "ft_is_fill(a) ? c : b",
    wgsl: "return select(b, c, bitcast<u32>(a) == 0xffffffffu);",
    ..USUAL
};
