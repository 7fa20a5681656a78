//! Generated CPU code against the reference.

mod function_accuracy;
mod language;
mod matrix_products;
mod narrowing;
mod nests;
mod programs;
mod refusals;
mod selectors;
mod special_values;
mod streamed_matrices;
mod wide_offsets;
