//! Prints any program as plain loops, one statement after another.
//!
//! The text is the same for the reference and for the plain loops, apart from the passes that only adjust bounds. It
//! calls the arithmetic of `bounded.h` in the one, and of `plain.h` in the other. An index `i` is the variable `at_i`.

mod expression;
mod factor;
mod read;
mod reduction;
mod scope;
mod statement;
mod workspace;

use std::collections::BTreeMap;

use foretune_core::{CFunction, DType};

use self::expression::Traits;
use self::workspace::Workspace;
use super::function::{control_function, reference_function};
use super::sum_of_products::SumOfProducts;
use crate::compute::Symbols;
use crate::instance::Instance;
use crate::target::support::real;

/// The rounding error of a sum with random signs, in epsilons of the sum of its terms' magnitudes.
pub(super) const SUMMATION_ROUNDINGS: usize = 5;

/// What the printed loops compute.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Arithmetic {
    /// Only values, in the kernel's type.
    Plain,
    /// Values in a wider type, and the sums of their products' absolute values. The tolerance allows for long sums.
    SumOfProducts,
    /// Values in a wider type, and magnitudes that bound every error.
    Bounded,
}

struct Printer<'a> {
    instance: &'a Instance,
    /// The values of the run-time sizes. They affect only the arrangement of the loops, so the code serves any input.
    symbols: &'a Symbols,
    arithmetic: Arithmetic,
    workspace: Workspace<'a>,
    /// What is known of each tensor that has been assigned.
    assigned: BTreeMap<String, Traits>,
    /// The C definitions that each called function needs, by its name.
    functions: BTreeMap<&'static str, String>,
    /// The finished loop nests, in the order that they run.
    passes: String,
    /// The operations of those nests, in multiply-adds.
    work: f64,
    /// How many variables have been named.
    variables: usize,
}

/// The throughput of [`reference`] on one core of a current server, within a small factor.
pub(crate) fn products_per_second(dtype: DType) -> f64 {
    match dtype {
        DType::F32 => 2e9,
        // The loops compute in `long double`, which has no vector instructions.
        DType::F64 => 3e8,
    }
}

/// The operations that the reference does, in multiply-adds.
pub(crate) fn work(instance: &Instance, symbols: &Symbols) -> f64 {
    Printer::of_reference(instance, symbols).work
}

/// The memory that the reference allocates, besides the arrays that it fills.
pub(crate) fn temporary_bytes(instance: &Instance, symbols: &Symbols) -> u128 {
    Printer::of_reference(instance, symbols).workspace.bytes
}

/// The function that fills `expected` and `magnitude`, and the error that it allows, in epsilons of the magnitude.
pub(super) fn reference(instance: &Instance, symbols: &Symbols) -> (CFunction, usize) {
    let printer = Printer::of_reference(instance, symbols);
    let (wide, limits) = match instance.dtype {
        DType::F32 => ("double", "FLT"),
        DType::F64 => ("long double", "DBL"),
    };
    let arithmetic = format!(
        "typedef {wide} ft_wide;
#define FT_EPSILON ((double){limits}_EPSILON)
#define FT_MIN_NORMAL ((double){limits}_MIN)
#define FT_MAX_FINITE ((double){limits}_MAX)
{}",
        include_str!("bounded.h")
    );
    let roundings = instance.kernel.results().map(|result| printer.assigned[&result.name].roundings).max();
    // One more rounding stores the expected value as a double.
    (reference_function(instance, &printer.prelude(&arithmetic), &printer.body()), roundings.unwrap_or(0) + 1)
}

/// The reference's loops in the kernel's type, which write the kernel's results.
pub(super) fn plain_loops(instance: &Instance, symbols: &Symbols) -> CFunction {
    let printer = Printer::new(instance, symbols, Arithmetic::Plain);
    control_function(instance, &printer.prelude(include_str!("plain.h")), &printer.body())
}

impl<'a> Printer<'a> {
    fn of_reference(instance: &'a Instance, symbols: &'a Symbols) -> Self {
        let is_sum = SumOfProducts::of(&instance.kernel).is_some();
        Self::new(instance, symbols, if is_sum { Arithmetic::SumOfProducts } else { Arithmetic::Bounded })
    }

    /// Prints the whole program.
    fn new(instance: &'a Instance, symbols: &'a Symbols, arithmetic: Arithmetic) -> Self {
        let mut printer = Self {
            instance,
            symbols,
            arithmetic,
            workspace: Workspace::new(instance, symbols, arithmetic),
            assigned: BTreeMap::new(),
            functions: BTreeMap::new(),
            passes: String::new(),
            work: 0.0,
            variables: 0,
        };
        instance.kernel.statements.iter().for_each(|statement| printer.statement(statement));
        printer
    }

    /// A new name in C that begins with `stem`.
    fn variable(&mut self, stem: &str) -> String {
        self.variables += 1;
        format!("{stem}{}", self.variables)
    }

    fn prelude(&self, arithmetic: &str) -> String {
        let functions: String = self.functions.values().map(String::as_str).collect();
        let real = real(self.instance.dtype);
        format!("{}\ntypedef {real} ft_real;\n{arithmetic}\n{functions}", include_str!("common.h"))
    }

    fn body(&self) -> String {
        self.workspace.around(&self.passes)
    }
}
