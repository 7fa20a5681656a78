//! Programs over the whole language, with a parser and an evaluator that share no code with the product.
//!
//! `generate` and `templates` write a program's text, and `parse` reads it into the tree of `syntax`. `evaluate` runs
//! that tree on the operands of `cases`, in the arithmetic of `estimate`. `schedule` draws a configuration and checks
//! its export against the result, and `worker` has the real binary check it against the product's own reference.

pub mod cases;
pub mod estimate;
pub mod evaluate;
pub mod generate;
pub mod parse;
pub mod schedule;
pub mod syntax;
pub mod templates;
pub mod worker;
