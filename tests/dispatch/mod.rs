//! One export for many inputs.

mod generated;
mod handwritten;
mod programs;
mod recorded;
