//! The results of the instructions that each thread computes from its own sources.
//!
//! Integers and predicates are exact. Floating-point arithmetic is done in double precision and rounded to nearest, so
//! it can differ from the device's in the last bit.

use std::array::from_fn;
use std::cmp::Ordering;

use super::lanes::Lanes;
use crate::program::{Arithmetic, Comparison, Instruction, Rounding, Type};

/// Computes an arithmetic operation. `source` gives the instruction's source at a position.
#[inline]
pub(super) fn compute(arithmetic: Arithmetic, value_type: Type, source: impl Fn(usize) -> Lanes) -> Lanes {
    match arithmetic {
        Arithmetic::Selp => {
            let [if_true, if_false, condition] = [0, 1, 2].map(source);
            from_fn(|lane| if condition[lane] & 1 == 1 { if_true[lane] } else { if_false[lane] })
        }
        _ if value_type.is_float() => on_floats(arithmetic, value_type, source),
        _ => on_integers(arithmetic, value_type, source),
    }
}

fn on_integers(arithmetic: Arithmetic, value_type: Type, source: impl Fn(usize) -> Lanes) -> Lanes {
    use Arithmetic::*;
    let first = source(0);
    let second = source(1);
    let bits = u32::from(value_type.bits);
    let extend = |value| value_type.extend(value);
    let integer = |value| value_type.to_integer(value);
    // The operations are closures of different types, so that each gets a loop of its own that can be vectorised.
    macro_rules! each {
        (|$a:pat_param, $b:pat_param| $result:expr) => {
            from_fn(|lane| {
                let ($a, $b) = (first[lane], second[lane]);
                $result
            })
        };
        (|$a:pat_param, $b:pat_param, $c:ident| $result:expr) => {{
            let third = source(2);
            from_fn(|lane| {
                let ($a, $b, $c) = (first[lane], second[lane], third[lane]);
                $result
            })
        }};
    }
    match arithmetic {
        Add => each!(|a, b| a.wrapping_add(b)),
        Sub => each!(|a, b| a.wrapping_sub(b)),
        Mul => each!(|a, b| a.wrapping_mul(b)),
        Mad => each!(|a, b, c| a.wrapping_mul(b).wrapping_add(c)),
        MulWide => each!(|a, b, c| extend(a).wrapping_mul(extend(b)).wrapping_add(c)),
        MulHigh => each!(|a, b, c| ((integer(a).wrapping_mul(integer(b)) >> bits) as u64).wrapping_add(c)),
        Div => each!(|a, b| integer(a).checked_div(integer(b)).unwrap_or(-1) as u64),
        Rem => each!(|a, b| integer(a).checked_rem(integer(b)).unwrap_or(-1) as u64),
        Abs => each!(|a, _| integer(a).unsigned_abs() as u64),
        Neg => each!(|a, _| a.wrapping_neg()),
        Min => each!(|a, b| integer(a).min(integer(b)) as u64),
        Max => each!(|a, b| integer(a).max(integer(b)) as u64),
        And => each!(|a, b| a & b),
        Or => each!(|a, b| a | b),
        Xor => each!(|a, b| a ^ b),
        Not => each!(|a, _| !a),
        Shl => each!(|a, b| a.unbounded_shl(b as u32)),
        Shr => each!(|a, b| (integer(a) >> (b as u32).min(bits)) as u64),
        FunnelLeft => each!(|low, high, shift| (joined(low, high) << (shift & 31)) >> 32),
        FunnelRight => each!(|low, high, shift| joined(low, high) >> (shift & 31)),
        Popc => each!(|a, _| (a & value_type.mask()).count_ones().into()),
        Clz => each!(|a, _| ((a & value_type.mask()).leading_zeros() - (64 - bits)).into()),
        Bfind => each!(|a, _| integer(a).max(!integer(a)).checked_ilog2().unwrap_or(u32::MAX).into()),
        Brev => each!(|a, _| a.reverse_bits() >> (64 - bits)),
        Prmt => each!(|low, high, selector| permuted_bytes(joined(low, high), selector)),
        Bfe => each!(|a, position, length| match (length as u8).min(64) {
            0 => 0,
            bits => Type { bits, ..value_type }.extend((integer(a) >> (position as u8).min(64)) as u64),
        }),
        Bfi => {
            let [positions, lengths] = [2, 3].map(source);
            from_fn(|lane| {
                let position = u32::from(positions[lane] as u8);
                let field = (!u64::MAX.unbounded_shl(u32::from(lengths[lane] as u8))).unbounded_shl(position);
                (second[lane] & !field) | (first[lane].unbounded_shl(position) & field)
            })
        }
        Lop3 => {
            let table = source(3)[0];
            each!(|a, b, c| (0..8).filter(|row| table >> row & 1 == 1).fold(0, |result, row| {
                let literal = |value: u64, bit: u32| if row >> bit & 1 == 1 { value } else { !value };
                result | (literal(a, 2) & literal(b, 1) & literal(c, 0))
            }))
        }
        Selp | Copysign | Rcp | Sqrt | Rsqrt | Sin | Cos | Lg2 | Ex2 | Tanh => first,
    }
}

fn joined(low: u64, high: u64) -> u64 {
    high << 32 | (low & u64::from(u32::MAX))
}

/// Each of the selector's four low nibbles picks a byte, or with its top bit set, that byte's sign.
fn permuted_bytes(bytes: u64, selector: u64) -> u64 {
    (0..4).fold(0, |result, position| {
        let nibble = selector >> (4 * position);
        let byte = (bytes >> (8 * (nibble & 7))) as u8;
        result | u64::from(if nibble & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }) << (8 * position)
    })
}

/// Converts a register's values to doubles.
#[inline]
fn floats(values: &Lanes, value_type: Type) -> [f64; 32] {
    if value_type.bits == 32 {
        values.map(|bits| f32::from_bits(bits as u32).into())
    } else {
        values.map(|bits| value_type.to_float(bits))
    }
}

#[inline]
fn float_bits(numbers: &[f64; 32], value_type: Type) -> Lanes {
    if value_type.bits == 32 {
        numbers.map(|number| (number as f32).to_bits().into())
    } else {
        numbers.map(|number| value_type.float_bits(number))
    }
}

fn on_floats(arithmetic: Arithmetic, value_type: Type, source: impl Fn(usize) -> Lanes) -> Lanes {
    use Arithmetic::*;
    let operand = |position| floats(&source(position), value_type);
    let first = operand(0);
    let second = operand(1);
    let pairwise = |operation: fn(f64, f64) -> f64| from_fn(|lane| operation(first[lane], second[lane]));
    let results = match arithmetic {
        Add => from_fn(|lane| first[lane] + second[lane]),
        Sub => from_fn(|lane| first[lane] - second[lane]),
        Mul => from_fn(|lane| first[lane] * second[lane]),
        Div => from_fn(|lane| first[lane] / second[lane]),
        Mad => {
            let third = operand(2);
            from_fn(|lane| first[lane] * second[lane] + third[lane])
        }
        Min => pairwise(f64::min),
        Max => pairwise(f64::max),
        Copysign => pairwise(|sign, magnitude| magnitude.copysign(sign)),
        Abs => first.map(f64::abs),
        Neg => first.map(|number| -number),
        Rcp => first.map(f64::recip),
        Sqrt => first.map(f64::sqrt),
        Rsqrt => first.map(|number| number.sqrt().recip()),
        Sin => first.map(f64::sin),
        Cos => first.map(f64::cos),
        Lg2 => first.map(f64::log2),
        Ex2 => first.map(f64::exp2),
        Tanh => first.map(f64::tanh),
        Rem | MulHigh | MulWide | And | Or | Xor | Not | Shl | Shr | FunnelLeft | FunnelRight | Selp | Lop3 | Prmt => {
            first
        }
        Bfe | Bfi | Popc | Clz | Bfind | Brev => first,
    };
    float_bits(&results, value_type)
}

pub(super) fn compare(comparison: Comparison, value_type: Type, left: &Lanes, right: &Lanes) -> Lanes {
    let result = |order| {
        u64::from(match order {
            Some(Ordering::Less) => comparison.if_less,
            Some(Ordering::Equal) => comparison.if_equal,
            Some(Ordering::Greater) => comparison.if_greater,
            None => comparison.if_unordered,
        })
    };
    if value_type.is_float() {
        let [left, right] = [left, right].map(|values| floats(values, value_type));
        return from_fn(|lane| result(left[lane].partial_cmp(&right[lane])));
    }
    // Flipping the sign bit puts signed integers in the order of unsigned ones.
    let sign = if value_type.is_signed() { 1 << (value_type.bits - 1) } else { 0 };
    let key = |value: u64| (value & value_type.mask()) ^ sign;
    from_fn(|lane| result(Some(key(left[lane]).cmp(&key(right[lane])))))
}

pub(super) fn convert(instruction: &Instruction<'_>, target: Type, rounding: Rounding, values: &Lanes) -> Lanes {
    let source = instruction.value_type;
    if !source.is_float() && !target.is_float() {
        return values.map(|value| target.extend(source.extend(value)));
    }
    let numbers =
        if source.is_float() { floats(values, source) } else { values.map(|value| integer_as_float(value, source)) };
    let numbers = match rounding {
        Rounding::Nearest => numbers.map(f64::round_ties_even),
        Rounding::Down => numbers.map(f64::floor),
        Rounding::Up => numbers.map(f64::ceil),
        Rounding::TowardZero if target.is_float() => numbers.map(f64::trunc),
        // The cast to an integer rounds towards zero by itself.
        Rounding::None | Rounding::TowardZero => numbers,
    };
    let largest = target.mask() >> u32::from(target.is_signed());
    if target.is_signed() {
        numbers.map(|number| (number as i64).clamp(!(largest as i64), largest as i64) as u64)
    } else if !target.is_float() {
        numbers.map(|number| (number as u64).min(largest))
    } else if instruction.has_modifier("sat") {
        float_bits(&numbers.map(|number| number.clamp(0.0, 1.0)), target)
    } else {
        float_bits(&numbers, target)
    }
}

fn integer_as_float(value: u64, source: Type) -> f64 {
    let extended = source.extend(value);
    if source.is_signed() { extended as i64 as f64 } else { extended as f64 }
}
