//! The arrays that a kernel reads and writes.

use serde::{Deserialize, Serialize};

use crate::Element;

/// A named array, which the worker allocates and fills.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operand {
    pub name: String,
    pub element: Element,
    /// The number of elements.
    pub length: usize,
    pub content: Content,
    pub access: AccessMode,
}

/// Whether a kernel reads an operand, writes it, or does both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AccessMode {
    #[default]
    In,
    Out,
    /// The operand's content is restored before every call, outside the timed region.
    InOut,
}

/// What an operand holds before a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    /// The caller's bytes, identified by their hash.
    Blob(String),
    /// Reals with random signs and magnitudes from 0.5 to 1.5. No product is negligible, and rounding errors cancel.
    Random { seed: u64 },
    /// Integers with random signs, and magnitudes from 1 to `largest`.
    Integer { seed: u64, largest: u32 },
    /// The values of `draws`, which is random, but equal wherever the elements of the operand `keys` are equal. That
    /// operand comes earlier, and has 32-bit integers.
    Keyed { keys: String, draws: Box<Content> },
    /// Bytes that are NaN as a real, so that an element that a candidate does not write is detected.
    Poison,
}

impl Content {
    /// The same content without any keys.
    pub fn unkeyed(&self) -> &Self {
        if let Self::Keyed { draws, .. } = self { draws } else { self }
    }

    /// The value of [`Self::Random`] for a uniform draw from 0 to 1.
    pub fn random_value(uniform: f64) -> f64 {
        let centred = 2.0 * uniform - 1.0;
        centred + 0.5f64.copysign(centred)
    }

    /// The value of [`Self::Integer`] for a uniform draw from 0 to 1.
    pub fn integer_value(uniform: f64, largest: u32) -> f64 {
        let centred = 2.0 * uniform - 1.0;
        (centred.abs() * f64::from(largest)).ceil().max(1.0).copysign(centred)
    }
}

impl Operand {
    pub fn bytes(&self) -> usize {
        self.length.saturating_mul(self.element.bytes())
    }
}
