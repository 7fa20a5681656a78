//! WebGPU's limits: keeping candidates to those of every adapter, and naming those that an export needs.

use foretune_compiler::WgslFiles;
use foretune_core::{Body, Gpu, GpuLanguage, GpuProgram, Job};
use foretune_kernel::ExportedFile;
use foretune_measure::{WgslLimit, WgslRequirements};
use serde_json::{Map, Value};

/// The device with no higher limits than every WebGPU adapter has. The size of a buffer follows from the input and not
/// from the schedule, so that limit stays the adapter's own.
pub(crate) fn with_default_limits(gpu: Gpu) -> Gpu {
    if gpu.language != GpuLanguage::Wgsl {
        return gpu;
    }
    let defaults = Gpu::baseline(GpuLanguage::Wgsl);
    Gpu {
        max_block_threads: gpu.max_block_threads.min(defaults.max_block_threads),
        max_shared_bytes: gpu.max_shared_bytes.min(defaults.max_shared_bytes),
        max_buffers: gpu.max_buffers.min(defaults.max_buffers),
        max_grid_y: gpu.max_grid_y.min(defaults.max_grid_y),
        ..gpu
    }
}

/// Only its source tells what a user's kernel needs. One that needs more than every adapter has is made a compile error.
pub(crate) fn refusing_excess(mut job: Job) -> Job {
    if let Body::Launches(program @ GpuProgram { language: GpuLanguage::Wgsl, .. }) = &mut job.stages.body
        && let Some(requirements) = WgslRequirements::of(program)
        && let Some(WgslLimit { name, needed, default }) = requirements.excess()
    {
        program.source += &format!(
            "const_assert false; // {name} must be {needed}, and some adapters have only {default}. See --adapter-limits.\n"
        );
    }
    job
}

/// Adds the limits and features to the module and the description of an expression's export, if it is in WGSL.
pub(super) fn describe_generated(files: &mut [ExportedFile]) {
    let [module, description, ..] = files else { return };
    let texts = WgslFiles { description: &description.text, module: &module.text, packer: "" };
    let Some(requirements) = texts.program().ok().as_ref().and_then(WgslRequirements::of) else { return };
    let mut members: Map<String, Value> = serde_json::from_str(&description.text).expect("it has just been parsed");
    members.insert("limits".to_owned(), limits(&requirements).into());
    members.insert("features".to_owned(), requirements.features().into());
    description.text = format!("{:#}\n", Value::Object(members));
    module.text.insert_str(0, &comment(&requirements, limits(&requirements)));
}

/// Names the limits and features at the top of the source of a user's WGSL kernel.
pub(super) fn describe_written(source: &mut ExportedFile, job: &Job) {
    let Body::Launches(program) = &job.stages.body else { return };
    let Some(requirements) = WgslRequirements::of(program) else { return };
    let largest = job.problem.operands.iter().map(|operand| operand.bytes()).max().unwrap_or(0);
    let mut limits = limits(&requirements);
    limits.extend(["maxStorageBufferBindingSize", "maxBufferSize"].map(|name| (name.to_owned(), largest.into())));
    source.text.insert_str(0, &comment(&requirements, limits));
}

fn limits(requirements: &WgslRequirements) -> Map<String, Value> {
    requirements.limits.iter().map(|limit| (limit.name.to_owned(), limit.needed.into())).collect()
}

fn comment(requirements: &WgslRequirements, limits: Map<String, Value>) -> String {
    format!(
        "// requiredLimits: {}\n// requiredFeatures: {}\n",
        Value::Object(limits),
        Value::from(requirements.features())
    )
}
