//! A standalone `.cu` and `.h`.

use super::harness::{forced_or_chosen, unoptimised};
use super::{Export, Harness, Interface, joined};
use crate::backend::Variant;
use crate::gpu::{DEVICE_SUPPORT, WIDEST_LOAD};
use crate::ir::Distribution;
use crate::language::Tensor;
use crate::names::{argument_name, parameter_name};
use crate::print::{self, CudaOptions};
use crate::support::{HELPER, opening, real};

const STREAM: &str = ", cudaStream_t stream";
/// The only packed buffer that kernels write to. It holds the partial sums of a split reduction.
const WORKSPACE: &str = "partial";

const HELPERS: &str = "inline size_t ft_bytes(const ft_packed *packed, const char *name) {
    int64_t n = 0;
    while (n < packed->count && strcmp(packed->item[n].name, name)) n++;
    return n < packed->count ? (size_t)packed->item[n].bytes : 0;
}

/* Copies a packed buffer to the device. Of the host's copies only the values are kept, for update. */
inline bool ft_upload(ft_packed *packed, const char *name, void **device) {
    size_t bytes = ft_bytes(packed, name);
    if (bytes && (cudaMalloc(device, bytes) || cudaMemcpy(*device, ft_find(packed, name), bytes, cudaMemcpyHostToDevice))) return false;
    for (int64_t n = 0; n < packed->count; n++)
        if (!strcmp(packed->item[n].name, name) && strcmp(name, \"value\")) free(packed->item[n].data), packed->item[n].data = NULL;
    return true;
}

template <class Kernel>
cudaError_t ft_launch(Kernel *kernel, long long blocks, unsigned tiles, unsigned threads, void **arguments, cudaStream_t stream) {
    if (blocks > INT32_MAX) return cudaErrorInvalidValue;
    return blocks ? cudaLaunchKernel(kernel, dim3((unsigned)blocks, tiles), dim3(threads), arguments, 0, stream) : cudaSuccess;
}
";

pub(crate) fn cuda(interface: &Interface<'_>, variants: &[Variant]) -> Export {
    let (dtype, kernel) = (interface.instance.dtype, &interface.instance.kernel);
    let description = interface.description(variants, "Build with: nvcc -O3 -arch=native", &[]);
    let name = interface.label.name;
    let run = format!(
        "/* Queues the kernel on the stream. The arrays are on the device that was current for prepare, and the output,
 * which is overwritten, must not overlap an input.
 *
 * Where workspace_bytes is 0, any threads and streams may run one plan at once. Otherwise run keeps partial sums in the
 * plan's workspace, so its calls must not overlap on the device: keep them to one stream and one thread at a time, order
 * them with events, or use run_with_workspace. Neither update nor free may be called during another call on the plan,
 * and free only once the queued runs have finished. */
{};

/* The bytes of device memory that a run works in. */
int64_t {name}_workspace_bytes(const {name}_plan *plan);

/* As run, but in the caller's device memory of workspace_bytes, which is aligned to {WIDEST_LOAD} bytes and may hold anything.
 * It may be NULL where that size is 0. Calls with workspaces of their own may overlap, from any threads and streams. */
{};",
        interface.run("cudaError_t", STREAM, |tensor| parameter_name(&tensor.name)),
        run_with_workspace(interface, |tensor| parameter_name(&tensor.name)),
    );
    let declarations = interface.declarations("cudaError_t", &run);
    let header = interface.header(&description, "#include <cuda_runtime_api.h>\n", &declarations);

    let (mut kernels, mut calls) = (String::new(), interface.unused_operands(variants));
    for (number, variant) in variants.iter().enumerate() {
        let addresses = joined(kernel.operands().map(|own| format!("(uintptr_t){}", argument_name(own))), " | ");
        let misaligned = format!(" && ({addresses}) % {}", variant.alignment * dtype.bytes());
        let twin = variant.misaligned_twin();
        let twin = twin.iter().map(|twin| (twin, "_misaligned", &*misaligned));
        for (variant, suffix, condition) in twin.chain([(variant, "", "")]) {
            let name = format!("ft_kernel{number}{suffix}");
            kernels += &format!("\n/* {} */", variant.settings);
            kernels += &print::cuda_kernels(&variant.program, dtype, CudaOptions::of(variant), "static", &name);
            calls += &format!(
                "    if (plan->variant == {number}{condition}) {{\n{}    }}\n",
                launches(interface, variant, &name)
            );
        }
    }
    let source = format!(
        "{description}
#include <cuda_runtime.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef _OPENMP
#include <omp.h>
#endif
#ifdef __NVCC__
/* Not every kernel needs every helper. */
#pragma nv_diag_suppress declared_but_not_referenced
#endif

extern \"C\" {{
{declarations}}}

namespace {{

typedef {real} ft_real;
{HELPER}
{packers}
{HELPERS}
{DEVICE_SUPPORT}{kernels}
}} /* namespace */

{definitions}",
        real = real(dtype),
        packers = interface.packers(variants),
        definitions = definitions(interface, variants, &calls),
    );
    interface.export(vec![("cu", source), ("h", header)], variants, harness(interface, variants))
}

/// The export's packers, selector and `prepare` as C, without the calls of CUDA's runtime, which only nvcc can link.
fn harness(interface: &Interface<'_>, variants: &[Variant]) -> Harness {
    let (name, instance) = (interface.label.name, interface.instance);
    let source = [
        opening(instance.dtype),
        format!("typedef struct {name}_plan {name}_plan;"),
        unoptimised(&interface.packers(variants)),
        interface.plan_and_prepare(variants, true, "    return plan;\n"),
        interface.host_update(variants),
    ];
    Harness::for_device(instance, name, &source.join("\n"), &forced_or_chosen(name, &interface.parameter_names()))
}

fn run_with_workspace(interface: &Interface<'_>, spell: impl Fn(&Tensor) -> String) -> String {
    interface.function_of_operands("cudaError_t", "run_with_workspace", &format!(", void *workspace{STREAM}"), spell)
}

fn launches(interface: &Interface<'_>, variant: &Variant, name: &str) -> String {
    let passed = |name: &str| if name == WORKSPACE { "workspace".to_owned() } else { interface.passed(name) };
    let arguments = joined(variant.program.arguments().map(|argument| format!("&{}", passed(&argument.name))), ", ");
    let (program, mut lines) = (variant.program.program(), format!("        void *arguments[] = {{{arguments}}};\n"));
    for (number, launch) in program.launches.iter().enumerate() {
        let Distribution::Grid { threads, tiles, .. } = launch.distribution else {
            unreachable!("a GPU program has only grids")
        };
        let (entry, blocks) = (print::entry_name(name, number), print::on_host(program, &launch.parts, "plan->"));
        lines += &format!(
            "        if (!error) error = ft_launch({entry}, {blocks}, {tiles}, {threads}, arguments, stream);\n"
        );
    }
    lines + "        return error;\n"
}

fn definitions(interface: &Interface<'_>, variants: &[Variant], calls: &str) -> String {
    let (name, [_, buffers]) = (interface.label.name, interface.packed(variants));
    let uploaded =
        joined(buffers.iter().map(|own| format!("ft_upload(packed, \"{own}\", &plan->{own}) &&\n        ")), "");
    let freed = joined(buffers.iter().map(|own| format!("    cudaFree(plan->{own});\n")), "");
    let copy = "    if (!error && bytes) error = cudaMemcpy(plan->value, ft_find(&plan->packed, \"value\"), bytes, cudaMemcpyHostToDevice);\n";
    let update = interface.update("cudaError_t").map_or(String::new(), |update| {
        let refill = format!("{update} {{\n    {}(&plan->packed, values);\n", variants[0].packing.refill);
        if !buffers.contains("value") {
            return refill + "    return cudaSuccess;\n}\n\n";
        }
        format!(
            "{refill}    size_t bytes = ft_bytes(&plan->packed, \"value\");
    /* Earlier runs, on whatever stream, must be done with the old values. */
    cudaError_t error = cudaDeviceSynchronize();
{copy}    return error ? error : cudaDeviceSynchronize();
}}

"
        )
    });
    let ending = format!(
        "    /* A copy from pageable memory may return before it has arrived, and run's stream need not wait for it. */
    if ({uploaded}cudaDeviceSynchronize() == cudaSuccess) return plan;
    {name}_free(plan);
    return NULL;
"
    );
    let plans_workspace = if buffers.contains(WORKSPACE) { format!("plan->{WORKSPACE}") } else { "NULL".to_owned() };
    format!(
        "{prepare}
{update}int64_t {name}_workspace_bytes(const {name}_plan *plan) {{
    return (int64_t)ft_bytes(&plan->packed, \"{WORKSPACE}\");
}}

{run_with_workspace} {{
    if ((uintptr_t)workspace % {WIDEST_LOAD} || (!workspace && {name}_workspace_bytes(plan))) return cudaErrorInvalidValue;
    cudaError_t error = cudaSuccess;
{calls}    return cudaErrorInvalidValue;
}}

{run} {{
    return {name}_run_with_workspace(plan, {operands}, {plans_workspace}, stream);
}}

{closing}",
        prepare = interface.plan_and_prepare(variants, true, &ending),
        run_with_workspace = run_with_workspace(interface, argument_name),
        run = interface.run("cudaError_t", STREAM, argument_name),
        operands = joined(interface.instance.kernel.operands().map(argument_name), ", "),
        closing = interface.closing(variants, &freed),
    )
}
