//! Operands: reading them, generating them, deriving new ones, and summarising their patterns.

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

pub use augment::{Derivation, augment};
pub use coordinates::Coordinates;
pub use generate::{Generator, GeneratorError};
pub use memory::{TooLarge, ensure_memory};
pub use npz::NpzError;
pub use pattern::Pattern;
pub use source::{InputError, Source, decode_text};
pub use sparse::Sparse;
pub use summary::summarize;
pub use text::TextError;
