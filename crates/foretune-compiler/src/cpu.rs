//! What the families share on a CPU: the target, and a kernel as a worker takes it.

use foretune_core::{CFunction, DType, Processor, digest};

use crate::ir::{ArgumentKind, Validated};
use crate::packing::unpacked;
use crate::{print, support};

pub(crate) const LINE_BYTES: usize = 64;
/// Independent sums that keep two multiply-add units of latency 4 busy.
pub(crate) const CHAINS: usize = 8;
/// The simple machine that estimates are made for. Its figures need only be of the right order: models learn the rest.
pub(crate) const CYCLES_PER_MS: f64 = 3e6;
pub(crate) const FORK_CYCLES: f64 = 2500.0;
/// For a call that starts no threads.
pub(crate) const CALL_CYCLES: f64 = 30.0;
pub(crate) const MULTIPLY_ADD_LATENCY: f64 = 4.0;
/// Bytes a cycle for one core, from its L2 cache, from L3 and from memory.
pub(crate) const BANDWIDTHS: [f64; 3] = [40.0, 20.0, 6.0];
/// With more multiply-adds than this, a plain control runs on only the first rows.
pub(crate) const CONTROL_WORK: usize = 1 << 27;

pub(crate) const KERNEL_SUPPORT: &str = concat!(
    kernels_file!("support/vectors.h"),
    "\n",
    kernels_file!("support/gather.h"),
    "\n",
    kernels_file!("support/lanes.h")
);

/// The processor that code is scheduled for, and how many of its cores.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub processor: Processor,
    pub threads: usize,
}

impl Target {
    /// Bytes a cycle for one core, from the nearest of the levels in [`BANDWIDTHS`] that holds so many.
    pub fn bandwidth(&self, bytes: f64) -> f64 {
        let caches = [self.processor.l2_bytes, self.processor.l3_bytes];
        BANDWIDTHS[caches.into_iter().filter(|size| bytes > *size as f64).count()]
    }
}

/// The cycles for computing and moving data together. The longer of the two hides most of the shorter.
pub(crate) fn overlapped(compute: f64, memory: f64) -> f64 {
    compute.max(memory) + 0.3 * compute.min(memory)
}

/// Its name comes from its text, so that any set of candidates can share a file.
pub(crate) fn candidate(program: &Validated, dtype: DType) -> CFunction {
    let text = print::c_function(program, dtype, print::PLACEHOLDER);
    let name = format!("ft_{}", digest([&text]));
    let c_type = |kind| if kind == ArgumentKind::Scalar { "int64_t" } else { "void *" };
    let passed = program.arguments().enumerate().map(|(position, own)| unpacked(c_type(own.kind), position));
    let passed = passed.collect::<Vec<_>>().join(", ");
    let entry = format!("{name}_entry");
    let source = text.replace(print::PLACEHOLDER, &name)
        + &format!("\nconst char *{entry}(void *const *arguments) {{\n    {name}({passed});\n    return 0;\n}}\n");
    let arguments = program.arguments().map(|argument| argument.name.clone()).collect();
    let prelude = format!("{}\n{KERNEL_SUPPORT}", support::opening(dtype)).into();
    CFunction { prelude, source, entry, arguments, recipe: None }
}

/// The first rows that hold so many entries, and their share of all.
pub(crate) fn control_rows(row_ptr: &[u32], entries: usize) -> (usize, f64) {
    let (rows, all) = (row_ptr.partition_point(|&offset| (offset as usize) < entries), row_ptr.len() - 1);
    if rows >= all { (all, 1.0) } else { (rows, f64::from(row_ptr[rows]) / f64::from(row_ptr[all])) }
}
