//! WebGPU's limits: keeping candidates to those of every adapter, and naming those that an export needs.

use foretune_compiler::WgslFiles;
use foretune_core::{Body, Gpu, GpuLanguage, GpuProgram, Job};
use foretune_kernel::ExportedFile;
use foretune_measure::{WgslLimit, WgslRequirements};
use serde_json::{Map, Value};

/// The limits that WGSL candidates must keep to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WebGpuLimits {
    /// Those that every adapter has, so that an export runs anywhere.
    Portable,
    OfThisAdapter,
}

impl WebGpuLimits {
    /// The device as the compiler should see it. The size of a buffer follows mostly from the input,
    /// so that limit always stays the adapter's.
    pub fn applied_to(self, gpu: Gpu) -> Gpu {
        if self == Self::OfThisAdapter || gpu.language != GpuLanguage::Wgsl {
            return gpu;
        }
        let portable = Gpu::baseline(GpuLanguage::Wgsl);
        Gpu {
            max_block_threads: gpu.max_block_threads.min(portable.max_block_threads),
            max_shared_bytes: gpu.max_shared_bytes.min(portable.max_shared_bytes),
            max_buffers: gpu.max_buffers.min(portable.max_buffers),
            max_grid_y: gpu.max_grid_y.min(portable.max_grid_y),
            ..gpu
        }
    }

    /// Makes a hand-written job a compile error if it exceeds the limits. Only its source tells what it needs.
    pub fn enforced_on(self, mut job: Job) -> Job {
        if self == Self::Portable
            && let Body::Launches(program @ GpuProgram { language: GpuLanguage::Wgsl, .. }) = &mut job.stages.body
            && let Some(requirements) = WgslRequirements::of(program)
            && let Some(WgslLimit { name, needed, default }) = requirements.first_exceeded_limit()
        {
            program.source += &format!(
                "const_assert false; // {name} must be {needed}, and some adapters have only {default}. See --adapter-limits.\n"
            );
        }
        job
    }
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

/// Names the limits and features at the top of the source of a hand-written WGSL kernel.
pub(super) fn describe_handwritten(source: &mut ExportedFile, job: &Job) {
    let Body::Launches(program) = &job.stages.body else { return };
    let Some(requirements) = WgslRequirements::of(program) else { return };
    let largest_bytes = job.problem.operands.iter().map(|operand| operand.bytes()).max().unwrap_or(0);
    let mut limits = limits(&requirements);
    limits.extend(["maxStorageBufferBindingSize", "maxBufferSize"].map(|name| (name.to_owned(), largest_bytes.into())));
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
