//! The program as plain C loops over the caller's arrays: the reference, and the CPU's control.
//!
//! Results are verified against the reference. The control is the loops that a user would write first, and also serves
//! as a baseline. Both are printed straight from the kernel's statements. They share no plan, format, schedule, IR or
//! printer with candidates, so a bug there cannot affect them too.
//!
//! `program` prints both for any kernel. A [`SumOfProducts`] has a sharper check, in `accuracy`, and controls whose
//! text stored trials depend on, in `matrix_control` and `threaded`.

mod accuracy;
mod control;
mod function;
mod loops;
mod matrix_control;
mod matrix_product;
mod program;
mod schedule;
mod sum_of_products;
mod threaded;

pub(crate) use self::accuracy::Verification;
pub(crate) use self::control::{control, whole_loops};
pub(crate) use self::function::{ALL_ROWS, CONTROL_ROWS};
pub(crate) use self::matrix_product::MatrixProduct;
pub(crate) use self::program::{products_per_second, temporary_bytes, work};
pub(crate) use self::sum_of_products::SumOfProducts;
