//! Tests of the whole product: the real binary, and the C that it writes. They share one executable, to link once.

mod bad_input;
mod collecting;
mod faults;
mod generated_code;
mod harness;
mod learning;
mod random_expression;
mod tuning;
