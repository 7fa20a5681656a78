//! Operands: reading them, generating them, and summarising their patterns.

mod generate;
mod matrix_market;
mod memory;
mod pattern;
mod source;
mod summary;

pub use generate::{Generator, GeneratorError};
pub use matrix_market::{Matrix, MatrixMarketError, read_matrix_market};
pub use memory::{TooLarge, ensure_memory};
pub use pattern::Pattern;
pub use source::{InputError, Source, decode_text};
pub use summary::summarize;
