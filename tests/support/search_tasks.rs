//! Calls the compiler directly, for targets other than this machine.

use std::collections::BTreeMap;

use foretune_compiler::{CompileError, Instance, Kernel, SearchTask, Target};
use foretune_core::{Config, DType, Gpu, GpuLanguage};
use foretune_tensor::{Generator, Sparse};

use crate::support::random_expression::Expression;
use crate::support::sandbox::fixture;

/// Returns a target with the limits and the instructions of an A100.
pub fn cuda_target() -> Target {
    Target::Gpu(Gpu {
        compute_capability: Some(80),
        opt_in_shared_bytes: Some(163 << 10),
        ..Gpu::baseline(GpuLanguage::Cuda)
    })
}

/// Returns a target with the limits that every WebGPU adapter has.
pub fn wgsl_target() -> Target {
    Target::Gpu(Gpu::baseline(GpuLanguage::Wgsl))
}

/// Runs a generator such as `rmat:scale=8`.
pub fn generate_sparse(generator: &str) -> Sparse {
    generator.parse::<Generator>().unwrap().generate().unwrap()
}

pub fn built_in_kernel(name: &str) -> Kernel {
    let file_name = format!("{name}.ft");
    let text = std::fs::read_to_string(fixture("../kernels").join(&file_name)).unwrap();
    Kernel::parse(&file_name, &text).unwrap()
}

/// Builds the `f32` task of a kernel that has no sparse operand.
pub fn dense_task(kernel: &Kernel, sizes: &[(&str, u64)], target: Target) -> SearchTask {
    let sizes = sizes.iter().map(|&(name, size)| (name.to_owned(), size)).collect();
    let instance = Instance::new(kernel, DType::F32, &BTreeMap::new(), &sizes).unwrap();
    SearchTask::new(instance, target, None).unwrap()
}

pub fn search_task(
    expression: &Expression,
    dtype: DType,
    target: Target,
    input: impl Into<Option<Sparse>>,
) -> SearchTask {
    try_search_task(expression, dtype, target, input.into()).unwrap()
}

pub fn try_search_task(
    expression: &Expression,
    dtype: DType,
    target: Target,
    input: Option<Sparse>,
) -> Result<SearchTask, CompileError> {
    let kernel = Kernel::parse("test.ft", &expression.text()).unwrap_or_else(|error| panic!("{error}"));
    let sizes = expression.ranged_sizes();
    let ranged = sizes.keys().cloned().collect();
    let instance = Instance::with_ranges(&kernel, dtype, &BTreeMap::new(), &sizes, &ranged).unwrap();
    SearchTask::new(instance, target, input.as_ref().map(|sparse| (sparse, "pattern")))
}

/// Resolves JSON settings as `--config` does: a parameter that they leave out takes its default.
pub fn resolve_config(task: &SearchTask, settings: &str) -> Config {
    task.space().resolve(&serde_json::from_str(settings).unwrap()).unwrap()
}
