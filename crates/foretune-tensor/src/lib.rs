//! The patterns of sparse operands: reading them, generating them, augmenting them, and summarising them.
//!
//! # Reading guide
//!
//! - `sparse`: a [`Sparse`] is a matrix's [`Pattern`], in `pattern`, or a tensor's [`Coordinates`], in `coordinates`.
//!   It has the positions of the entries. Of a large matrix's values, `values` keeps only which are equal.
//! - `source`: a [`Source`] is a file, a folder or a generator, and [`Source::load`] gives its pattern.
//! - `matrix_market`, `frostt`, `smtx` and `npz` read the file formats. The first three share the line reader in `text`
//!   and the errors in `text_error`.
//! - `generate` makes synthetic patterns, and `augment` derives new patterns from a real one.
//! - `summary` and `images` compute the cost model's view of an input.
//! - `memory` refuses an input that would not fit, before anything is allocated for it.

mod augment;
mod coordinates;
#[cfg(test)]
mod damage;
mod frostt;
mod generate;
mod images;
mod matrix_market;
mod memory;
mod npz;
mod pattern;
mod smtx;
mod source;
mod sparse;
mod summary;
mod text;
mod text_error;
mod values;

pub use augment::{Derivation, augment};
pub use coordinates::Coordinates;
pub use generate::{Generator, GeneratorError};
pub use memory::{TooLarge, ensure_memory};
pub use npz::NpzError;
pub use pattern::Pattern;
pub use source::{InputError, Source, decode_text};
pub use sparse::Sparse;
pub use summary::summarize;
pub use text_error::TextError;
pub use values::{ValueStructure, value_key};
