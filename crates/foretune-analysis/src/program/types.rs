//! The types of PTX values, and their bits.

use half::{bf16, f16};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Unsigned,
    Signed,
    Predicate,
    Float,
    BrainFloat,
    /// Several narrow numbers in one register, or a format that only tensor cores read.
    Packed,
}

/// A register holds a value in the low `bits` of a `u64`. Its other bits mean nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub kind: Kind,
    pub bits: u8,
}

impl Type {
    pub const PREDICATE: Self = Self { kind: Kind::Predicate, bits: 1 };
    pub const U32: Self = Self { kind: Kind::Unsigned, bits: 32 };
    pub const U64: Self = Self { kind: Kind::Unsigned, bits: 64 };

    /// Reads a modifier such as `s32`.
    pub fn parse(modifier: &str) -> Option<Self> {
        let (kind, bits) = match modifier {
            "pred" => return Some(Self::PREDICATE),
            "bf16" => (Kind::BrainFloat, "16"),
            "f16x2" | "bf16x2" | "tf32" | "s16x2" | "u16x2" => (Kind::Packed, "32"),
            "e4m3x2" | "e5m2x2" => (Kind::Packed, "16"),
            "e4m3" | "e5m2" => (Kind::Packed, "8"),
            "f32x2" => (Kind::Packed, "64"),
            "b128" => (Kind::Packed, "128"),
            _ => match modifier.split_at_checked(1)? {
                ("b" | "u", bits @ ("8" | "16" | "32" | "64")) => (Kind::Unsigned, bits),
                ("s", bits @ ("8" | "16" | "32" | "64")) => (Kind::Signed, bits),
                ("f", bits @ ("16" | "32" | "64")) => (Kind::Float, bits),
                _ => return None,
            },
        };
        Some(Self { kind, bits: bits.parse().ok()? })
    }

    pub fn bytes(self) -> u64 {
        u64::from(self.bits).div_ceil(8)
    }

    pub fn is_float(self) -> bool {
        matches!(self.kind, Kind::Float | Kind::BrainFloat)
    }

    pub fn is_signed(self) -> bool {
        self.kind == Kind::Signed
    }

    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits.min(64))
    }

    /// Extends a value to 64 bits, with its sign if it has one.
    #[inline]
    pub fn extend(self, value: u64) -> u64 {
        let sign = if self.is_signed() { 1 << (self.bits - 1) } else { 0 };
        ((value & self.mask()) ^ sign).wrapping_sub(sign)
    }

    #[inline]
    pub fn to_integer(self, value: u64) -> i128 {
        let extended = self.extend(value);
        if self.is_signed() { (extended as i64).into() } else { extended.into() }
    }

    #[inline]
    pub fn to_float(self, value: u64) -> f64 {
        match (self.bits, self.kind) {
            (32, _) => f32::from_bits(value as u32).into(),
            (64, _) => f64::from_bits(value),
            (_, Kind::BrainFloat) => bf16::from_bits(value as u16).into(),
            _ => f16::from_bits(value as u16).into(),
        }
    }

    /// Rounds a number to the floating-point format of this width, and returns its bits.
    #[inline]
    pub fn float_bits(self, number: f64) -> u64 {
        match (self.bits, self.kind) {
            (32, _) => (number as f32).to_bits().into(),
            (64, _) => number.to_bits(),
            (_, Kind::BrainFloat) => bf16::from_f64(number).to_bits().into(),
            _ => f16::from_f64(number).to_bits().into(),
        }
    }
}
