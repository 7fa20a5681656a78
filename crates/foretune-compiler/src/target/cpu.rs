//! Facts that hold for every CPU, and a program as a worker takes it.

use foretune_core::{CFunction, DType, digest};

use super::{print, support};
use crate::format::read_argument;
use crate::ir::{ArgumentKind, Validated};

/// The size of a cache line.
pub(crate) const LINE_BYTES: usize = 64;
/// The independent accumulators that keep two multiply-add units busy, at a latency of four cycles.
pub(crate) const FMA_CHAINS: usize = 8;
/// The floats that one load brings to every 128-bit part of a vector, from where a cheap shuffle broadcasts each.
pub(crate) const SPREAD_VALUES: usize = 4;
/// The vector types and helpers that printed C relies on.
pub(crate) const KERNEL_SUPPORT: &str = concat!(
    kernels_file!("support/vectors.h"),
    "\n",
    kernels_file!("support/gather.h"),
    "\n",
    kernels_file!("support/masked.h"),
    "\n",
    kernels_file!("support/spread.h")
);

/// Prints a program with a worker's entry point. It is named by its hash, so that any candidates can share a file.
pub(crate) fn candidate(program: &Validated, dtype: DType) -> CFunction {
    let text = print::c_function(program, dtype, print::PLACEHOLDER);
    let name = format!("ft_{}", digest([&text]));
    let c_type = |kind| if kind == ArgumentKind::Scalar { "int64_t" } else { "void *" };
    let values =
        program.arguments().enumerate().map(|(position, argument)| read_argument(c_type(argument.kind), position));
    let values = values.collect::<Vec<_>>().join(", ");
    let entry = format!("{name}_entry");
    let source = text.replace(print::PLACEHOLDER, &name)
        + &format!("\nconst char *{entry}(void *const *arguments) {{\n    {name}({values});\n    return 0;\n}}\n");
    let arguments = program.arguments().map(|argument| argument.name.clone()).collect();
    let prelude = format!("{}\n{KERNEL_SUPPORT}", support::opening(dtype)).into();
    CFunction { prelude, source, entry, arguments, recipe: None }
}
