//! Chooses the plain loops that serve as a task's control on the CPU, and how much of the input they cover.

use foretune_core::CFunction;

use super::function::{ALL_ROWS, CONTROL_ROWS};
use super::loops::PlainLoops;
use super::matrix_control::matrix_control;
use super::matrix_product::MatrixProduct;
use super::program;
use super::schedule::LoopSchedule;
use super::sum_of_products::SumOfProducts;
use super::threaded::threaded;
use crate::compute::Plans;
use crate::problem::PatternArrays;

/// The limit on the multiply-adds of the control of a sum of products. On a larger input it runs only the first rows.
const MAX_CONTROL_WORK: usize = 1 << 27;

pub(crate) struct PlainControl {
    pub function: CFunction,
    /// The value of [`CONTROL_ROWS`].
    pub rows: usize,
    /// The fraction of the whole work that it does.
    pub share: f64,
}

/// The printer that a kernel's plain loops come from.
enum Family {
    Matrix(MatrixProduct),
    Sum(SumOfProducts),
    Program,
}

impl Family {
    fn of(plans: &Plans) -> Self {
        // Multiplying a chain as written could take far longer than any candidate does.
        if !plans.plans[0].temporaries.is_empty() {
            return Self::Program;
        }
        let as_sum = || SumOfProducts::of(&plans.instance.kernel).map(Self::Sum);
        MatrixProduct::of(&plans.instance).map(Self::Matrix).or_else(as_sum).unwrap_or(Self::Program)
    }
}

pub(crate) fn control(plans: &Plans, arrays: Option<&PatternArrays>, threads: usize) -> PlainControl {
    let Plans { instance, symbols, .. } = plans;
    let row_ptr = arrays.map(PatternArrays::row_ptr);
    let (function, (rows, share)) = match Family::of(plans) {
        Family::Matrix(product) => {
            let row_ptr = row_ptr.expect("a matrix product has a matrix");
            let entries = MAX_CONTROL_WORK / product.dense_columns.max(1);
            (matrix_control(instance, &product), leading_rows(row_ptr, entries.max(1)))
        }
        Family::Sum(kernel) => {
            let loops = threaded(PlainLoops { instance, kernel: &kernel, symbols }, &LoopSchedule::default());
            let work: f64 = kernel.terms.iter().map(|term| kernel.work(term, instance, symbols)).sum();
            let share = (MAX_CONTROL_WORK as f64 / work).min(1.0);
            let coverage = match (loops.parallel_extent, row_ptr) {
                (None | Some(0), _) => (0, 1.0),
                (Some(extent), Some(row_ptr)) if share < 1.0 => {
                    leading_rows(row_ptr, ((f64::from(row_ptr[extent]) * share) as usize).max(1))
                }
                (Some(extent), _) => {
                    let rows = ((extent as f64 * share).ceil() as usize).next_multiple_of(threads).min(extent);
                    (rows, rows as f64 / extent as f64)
                }
            };
            (loops.function, coverage)
        }
        Family::Program => (program::plain_loops(instance, symbols), (0, 1.0)),
    };
    PlainControl { function, rows, share }
}

/// The plain loops over the whole input, in each schedule that may be their fastest. If there are several schedules,
/// each has a description.
pub(crate) fn whole_loops(plans: &Plans) -> Vec<(Option<String>, CFunction)> {
    let Plans { instance, symbols, .. } = plans;
    match Family::of(plans) {
        Family::Matrix(product) => vec![(None, with_row_count(matrix_control(instance, &product), "rows"))],
        Family::Sum(kernel) => {
            let plain = PlainLoops { instance, kernel: &kernel, symbols };
            let in_schedule = |schedule: &LoopSchedule| {
                (Some(schedule.description()), with_row_count(threaded(plain, schedule).function, ALL_ROWS))
            };
            LoopSchedule::candidates(plain).iter().map(in_schedule).collect()
        }
        Family::Program => vec![(None, program::plain_loops(instance, symbols))],
    }
}

/// Makes a control cover as many rows as the scalar `row_count` says.
fn with_row_count(mut control: CFunction, row_count: &str) -> CFunction {
    for argument in control.arguments.iter_mut().filter(|argument| *argument == CONTROL_ROWS) {
        row_count.clone_into(argument);
    }
    control
}

/// Returns the fewest leading rows that hold at least `entries` entries, and their fraction of all entries.
fn leading_rows(row_ptr: &[u32], entries: usize) -> (usize, f64) {
    let total_rows = row_ptr.len() - 1;
    let rows = row_ptr.partition_point(|&offset| (offset as usize) < entries);
    if rows >= total_rows {
        (total_rows, 1.0)
    } else {
        (rows, f64::from(row_ptr[rows]) / f64::from(row_ptr[total_rows]))
    }
}
