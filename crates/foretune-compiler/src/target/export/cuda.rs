//! The CUDA export: a `.cu` file with the measured kernels and packers, and its header.

use foretune_core::DType;

use super::harness::{Harness, plan_expression, with_optimisation};
use super::interface::Interface;
use super::plan::Placement;
use super::{Export, join};
use crate::compute::Tensor;
use crate::format::holds_values;
use crate::ir::Distribution;
use crate::target::gpu::{DEVICE_SUPPORT, WIDEST_LOAD};
use crate::target::names::{argument_name, parameter_name};
use crate::target::print::{self, CudaOptions};
use crate::target::support::{HELPER, opening, real};
use crate::variant::Variant;

/// The host functions that upload buffers and launch kernels.
const HOST_SUPPORT: &str = kernels_file!("support/cuda_host.cuh");
const ARCHITECTURE_CHECK: &str = "#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error \"These kernels need compute capability 8.0 or later. Build with -arch=sm_80 or later, or tune on this GPU.\"
#endif
";
const STREAM_PARAMETER: &str = "cudaStream_t stream";
/// The only packed buffer that kernels write to. It holds the temporaries, and the partial sums of split reductions.
const WORKSPACE: &str = "partial";

/// One compiled form of a variant. A variant with vector loads has a second, for arrays that are not aligned.
struct Specialisation {
    variant: Variant,
    /// The prefix of its kernels' names.
    name: String,
    /// The C condition under which `run` launches it.
    condition: String,
}

/// Exports the variants for CUDA.
pub(super) fn cuda(interface: &Interface<'_>, variants: &[Variant]) -> Export {
    let dtype = interface.instance.dtype;
    let needs_sm_80 = variants.iter().any(|variant| variant.program.needs_sm_80());
    let needs = requirements(variants, needs_sm_80, dtype);
    let opening_comment = interface.opening_comment(variants, "Build with: nvcc -O3 -arch=native", &needs);
    let declarations = interface.declarations("cudaError_t", &run_declarations(interface));
    let header = interface.header(&opening_comment, "#include <cuda_runtime_api.h>\n", &declarations);

    let mut kernels = String::new();
    let mut calls = interface.discard_unused_operands(variants);
    for Specialisation { variant, name, condition } in specialisations(interface, variants) {
        kernels += &format!("\n/* {} */", variant.settings);
        kernels += &print::cuda_kernels(&variant.program, dtype, CudaOptions::of(&variant), "static", &name);
        calls += &format!("    if ({condition}) {{\n{}    }}\n", launch_statements(interface, &variant, &name));
    }
    let source = format!(
        "{opening_comment}
/* The packers' headers are included here, so that their own includes declare nothing in the namespace below. */
#include <cuda_runtime.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef __linux__
#include <sys/mman.h>
#endif
#ifdef _OPENMP
#include <omp.h>
#endif
#ifdef __NVCC__
/* Not every kernel needs every helper, and the packers' pragmas are for the host's compiler. */
#pragma nv_diag_suppress declared_but_not_referenced
#pragma nv_diag_suppress unrecognized_gcc_pragma
#endif
{architecture_check}
extern \"C\" {{
{declarations}}}

namespace {{

typedef {real} ft_real;
typedef uint{bits}_t ft_bits;
{HELPER}
{packers}
{HOST_SUPPORT}
{DEVICE_SUPPORT}{kernels}
}} /* namespace */

{definitions}",
        architecture_check = if needs_sm_80 { ARCHITECTURE_CHECK } else { "" },
        real = real(dtype),
        bits = 8 * dtype.bytes(),
        packers = interface.packer_source(variants),
        definitions = definitions(interface, variants, &calls),
    );
    interface.export(vec![("cu", source), ("h", header)], variants, harness(interface, variants))
}

/// Returns a field of the opening comment for each thing that the variants need, and that not every GPU has.
fn requirements(variants: &[Variant], needs_sm_80: bool, dtype: DType) -> Vec<(&'static str, String)> {
    let shared_bytes = variants.iter().flat_map(|Variant { program, .. }| {
        (0..program.program().launches.len()).filter_map(|launch| print::dynamic_shared_bytes(program, launch, dtype))
    });
    let shared_memory = shared_bytes.max().map(|bytes| {
        format!("{} KiB of shared memory for a block; on a GPU with less, run returns an error", bytes.div_ceil(1024))
    });
    let architecture = needs_sm_80.then(|| "compute capability 8.0 or later".to_owned());
    architecture.into_iter().chain(shared_memory).map(|need| ("needs", need)).collect()
}

/// Lists the specialisations of all the variants, in the order in which `run` tests their conditions.
fn specialisations(interface: &Interface<'_>, variants: &[Variant]) -> Vec<Specialisation> {
    let instance = interface.instance;
    let addresses = instance.kernel.operands().map(|operand| format!("(uintptr_t){}", argument_name(operand)));
    let addresses = join(addresses, " | ");
    let mut specialisations = Vec::new();
    for (number, variant) in variants.iter().enumerate() {
        let name = format!("ft_kernel{number}");
        let condition = format!("plan->variant == {number}");
        if let Some(twin) = variant.unaligned_version() {
            let alignment_bytes = variant.alignment * instance.dtype.bytes();
            specialisations.push(Specialisation {
                variant: twin,
                name: format!("{name}_misaligned"),
                condition: format!("{condition} && ({addresses}) % {alignment_bytes}"),
            });
        }
        specialisations.push(Specialisation { variant: variant.clone(), name, condition });
    }
    specialisations
}

/// Builds the harness from the export's packers, selector and `prepare`, as C. It omits the calls of CUDA's runtime,
/// which only nvcc can link.
fn harness(interface: &Interface<'_>, variants: &[Variant]) -> Harness {
    let name = interface.label.name;
    let sections = [
        opening(interface.instance.dtype),
        format!("typedef struct {name}_plan {name}_plan;"),
        with_optimisation(0, &interface.packer_source(variants)),
        interface.plan_and_prepare(variants, Placement::Gpu, "    return plan;\n"),
        interface.host_update(variants),
    ];
    let plan_expression = plan_expression(name, &interface.prepare_parameter_names());
    Harness::for_gpu(interface.instance, name, &sections.join("\n"), &plan_expression)
}

fn run_signature(interface: &Interface<'_>, operand_name: impl Fn(&Tensor) -> String) -> String {
    interface.run_signature("cudaError_t", "run", &[STREAM_PARAMETER], operand_name)
}

fn run_with_workspace_signature(interface: &Interface<'_>, operand_name: impl Fn(&Tensor) -> String) -> String {
    interface.run_signature("cudaError_t", "run_with_workspace", &["void *workspace", STREAM_PARAMETER], operand_name)
}

/// Returns the commented declarations of `run`, `workspace_bytes` and `run_with_workspace`.
fn run_declarations(interface: &Interface<'_>) -> String {
    let name = interface.label.name;
    format!(
        "/* Queues the kernels on the stream. The arrays are on the device that was current for prepare.
 * {effect}
 *
 * Where workspace_bytes is 0, any threads and streams may run one plan at once. Otherwise run keeps temporaries and
 * partial sums in the plan's workspace, so its calls must not overlap on the device: keep them to one stream and one
 * thread at a time, order them with events, or use run_with_workspace. Neither update nor free may be called during
 * another call on the plan, and free only once the queued runs have finished. */
{run};

/* Returns the size of the workspace that a run needs on the device. */
int64_t {name}_workspace_bytes(const {name}_plan *plan);

/* Does what run does, in a workspace of the caller's. That must be aligned to {WIDEST_LOAD} bytes and may hold anything. It may be
 * NULL where workspace_bytes is 0. Calls with separate workspaces may overlap, from any threads and streams. */
{run_with_workspace};",
        effect = interface.effect_of_run(),
        run = run_signature(interface, |operand| parameter_name(&operand.name)),
        run_with_workspace = run_with_workspace_signature(interface, |operand| parameter_name(&operand.name)),
    )
}

/// Returns the statements that queue a variant's launches and return the first error. Its kernels' names begin with
/// `name`.
fn launch_statements(interface: &Interface<'_>, variant: &Variant, name: &str) -> String {
    let addresses = variant.program.arguments().map(|argument| match argument.name.as_str() {
        WORKSPACE => "&workspace".to_owned(),
        other => format!("&{}", interface.argument_expression(other)),
    });
    let mut statements = format!("        void *arguments[] = {{{}}};\n", join(addresses, ", "));
    let program = variant.program.program();
    for counters in &program.counters {
        let [start, count] = counters.each_ref().map(|expr| print::grid_size_in_c(program, expr, "plan->"));
        statements += &format!(
            "        if (!error && workspace != plan->{WORKSPACE}) {{
            error = ft_reset_counters(workspace, {start}, {count}, stream);
        }}
"
        );
    }
    for (number, launch) in program.launches.iter().enumerate() {
        let Distribution::Grid { threads, tiles, .. } = launch.distribution else {
            unreachable!("a GPU program has only grids")
        };
        let entry = print::entry_name(name, number);
        let blocks = print::grid_size_in_c(program, &launch.parts, "plan->");
        let shared_bytes = print::dynamic_shared_bytes(&variant.program, number, interface.instance.dtype).unwrap_or(0);
        statements += &format!(
            "        if (!error) {{
            error = ft_launch({entry}, {blocks}, {tiles}, {threads}, {shared_bytes}, arguments, stream);
        }}
"
        );
    }
    statements + "        return error;\n"
}

/// Returns the definition of `update`. A dense kernel has none.
fn update_definition(interface: &Interface<'_>, variants: &[Variant]) -> String {
    let Some(signature) = interface.update_signature("cudaError_t") else { return String::new() };
    let buffers = interface.packed_arguments(variants).buffers.into_iter().filter(|buffer| holds_values(buffer));
    let copies = buffers.map(|buffer| {
        format!("    error = error ? error : ft_copy_to_device(&plan->packed, \"{buffer}\", plan->{buffer});\n")
    });
    format!(
        "{update_values}
{signature} {{
    ft_update_values(plan, values);
    /* Earlier runs, on any stream, must have finished with the old values. */
    cudaError_t error = cudaDeviceSynchronize();
{copies}    return error ? error : cudaDeviceSynchronize();
}}

",
        update_values = interface.update_values_definition(variants),
        copies = String::from_iter(copies),
    )
}

/// Returns the definitions of the plan and of all the exported functions. `calls` launches the plan's variant.
fn definitions(interface: &Interface<'_>, variants: &[Variant], calls: &str) -> String {
    let name = interface.label.name;
    let buffers = interface.packed_arguments(variants).buffers;
    let upload = |buffer: &&str| {
        format!("ft_upload(packed, \"{buffer}\", {}, &plan->{buffer}) &&\n        ", holds_values(buffer))
    };
    let uploads: String = buffers.iter().map(upload).collect();
    let prepare_epilogue = format!(
        "    /* A copy from pageable memory may return before it has arrived, and run's stream need not wait for it. */
    if ({uploads}cudaDeviceSynchronize() == cudaSuccess) {{
        return plan;
    }}
    {name}_free(plan);
    return NULL;
"
    );
    let free_device_memory: String = buffers.iter().map(|buffer| format!("    cudaFree(plan->{buffer});\n")).collect();
    let plan_workspace = if buffers.contains(WORKSPACE) { format!("plan->{WORKSPACE}") } else { "NULL".to_owned() };
    format!(
        "{prepare}
{update}int64_t {name}_workspace_bytes(const {name}_plan *plan) {{
    return (int64_t)ft_buffer_bytes(&plan->packed, \"{WORKSPACE}\");
}}

{run_with_workspace} {{
    if ((uintptr_t)workspace % {WIDEST_LOAD} || (!workspace && {name}_workspace_bytes(plan))) {{
        return cudaErrorInvalidValue;
    }}
    cudaError_t error = cudaSuccess;
{calls}    return cudaErrorInvalidValue;
}}

{run} {{
    return {name}_run_with_workspace(plan, {operands}, {plan_workspace}, stream);
}}

{variant_and_free}",
        prepare = interface.plan_and_prepare(variants, Placement::Gpu, &prepare_epilogue),
        update = update_definition(interface, variants),
        run_with_workspace = run_with_workspace_signature(interface, argument_name),
        run = run_signature(interface, argument_name),
        operands = join(interface.instance.kernel.operands().map(argument_name), ", "),
        variant_and_free = interface.variant_and_free(variants, &free_device_memory),
    )
}
