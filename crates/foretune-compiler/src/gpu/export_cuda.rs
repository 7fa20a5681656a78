//! A standalone `.cu` and `.h`.

use foretune_core::Launch;

use super::{DEVICE_SUPPORT, ITEMS, Variant, launches, operands_are_narrow};
use crate::body::{argument_name, operand_names};
use crate::export::{Export, Interface, listed, variant_name};

use crate::names::parameter_name;
use crate::print::{self, CudaOptions};
use crate::support::{PACKER_BASE, real};

const STREAM: &str = ", cudaStream_t stream";
/// What the packer returns, of which the kernels use some.
const BUFFERS: [&str; 6] = ["runs", "item_ptr", "item_info", "index", "value", "partial"];
const SCALARS: [&str; 4] = ["blocks", "finish_blocks", "items", "splits"];

const HELPERS: &str = "/* Copies a packed buffer to the device. Of the host's copies only the values are kept, for update. */
inline bool ft_upload(ft_packed *packed, const char *name, void **device) {
    int64_t n = 0;
    while (strcmp(packed->item[n].name, name)) n++;
    size_t bytes = (size_t)packed->item[n].bytes;
    if (bytes && (cudaMalloc(device, bytes) || cudaMemcpy(*device, packed->item[n].data, bytes, cudaMemcpyHostToDevice))) return false;
    if (strcmp(name, \"value\")) free(packed->item[n].data), packed->item[n].data = NULL;
    return true;
}

template <class Kernel>
cudaError_t ft_launch(Kernel *kernel, long long blocks, unsigned tiles, unsigned threads, void **arguments, cudaStream_t stream) {
    return blocks ? cudaLaunchKernel(kernel, dim3((unsigned)blocks, tiles), dim3(threads), arguments, 0, stream) : cudaSuccess;
}
";

/// `prepare` takes the first of the variants that fits the matrix.
pub(super) fn export(interface: &Interface<'_>, variants: &[Variant]) -> Export {
    let dtype = interface.instance.dtype;
    let description = interface.description(&variants[0].settings, "Build with: nvcc -O3 -arch=native", "");
    let run = format!(
        "/* Queues the kernel on the stream. The arrays are on the device that was current for prepare, and the output,
 * which is overwritten, must not overlap an input. One call at a time on a plan. */
{};",
        interface.run("cudaError_t", STREAM, |tensor| parameter_name(&tensor.name))
    );
    let declarations = interface.declarations("cudaError_t", &run);
    let header = interface.header(&description, "#include <cuda_runtime_api.h>\n", &declarations);

    let (mut kernels, mut calls) = (String::new(), String::new());
    for (number, variant) in variants.iter().enumerate() {
        let mut print = |name: String, aligned| {
            let options = CudaOptions { wide_offsets: variant.schedule.wide_offsets, aligned };
            kernels += &format!("\n/* {} */", variant.settings);
            kernels += &print::cuda_kernels(&variant.program, dtype, options, "static", &name);
            launches(&variant.program, &name)
        };
        let mut choices = vec![(String::new(), print(format!("ft_kernel{number}"), true))];
        if let lanes @ 2.. = variant.schedule.sum_lanes() {
            let addresses = operand_names(interface.instance).into_iter().map(|name| format!("(uintptr_t){name}"));
            let misaligned = format!(" && ({}) % {}", addresses.collect::<Vec<_>>().join(" | "), lanes * dtype.bytes());
            choices.insert(0, (misaligned, print(format!("ft_kernel{number}_misaligned"), false)));
        }
        calls.extend(choices.iter().map(|(condition, launches)| {
            call(interface, variant, &format!("plan->variant == {number}{condition}"), launches)
        }));
    }
    let source = format!(
        "{description}
#include <cuda_runtime.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

extern \"C\" {{
{declarations}}}

namespace {{

typedef {real} ft_real;

{PACKER_BASE}
{ITEMS}
{HELPERS}
{DEVICE_SUPPORT}{kernels}
}} /* namespace */

{definitions}",
        real = real(dtype),
        definitions = definitions(interface, variants, &calls),
    );
    Export { files: vec![("cu", source), ("h", header)] }
}

fn call(interface: &Interface<'_>, variant: &Variant, condition: &str, launches: &[Launch]) -> String {
    let operands = operand_names(interface.instance);
    let address = |argument: &crate::ir::Argument| {
        format!("&{}{}", if operands.contains(&argument.name) { "" } else { "plan->" }, argument.name)
    };
    let arguments = variant.program.arguments().map(address).collect::<Vec<_>>().join(", ");
    let launch = |Launch { entry, block, grid, .. }: &Launch| {
        let (block, blocks, tiles) = (block[0], &grid[0], &grid[1]);
        format!(
            "        if (!error) error = ft_launch({entry}, plan->{blocks}, {tiles}, {block}, arguments, stream);\n"
        )
    };
    let launches: String = launches.iter().map(launch).collect();
    format!(
        "    if ({condition}) {{\n        void *arguments[] = {{{arguments}}};\n{launches}        return error;\n    }}\n"
    )
}

fn definitions(interface: &Interface<'_>, variants: &[Variant], calls: &str) -> String {
    let (name, instance, count) = (interface.label.name, interface.instance, variants.len());
    let row = |(number, variant): (usize, &Variant)| {
        format!(
            "    {{\"{}\", {{{}}}}},\n",
            variant_name(number, &variant.settings),
            listed(&variant.schedule.packer_options(instance))
        )
    };
    let table: String = variants.iter().enumerate().map(row).collect();
    let each = |names: &[&str], text: &dyn Fn(&str) -> String, between: &str| {
        names.iter().map(|own| text(own)).collect::<Vec<_>>().join(between)
    };
    let (scalars, buffers) = (SCALARS.join(", "), each(&BUFFERS, &|own| format!("*{own}"), ", "));
    let found =
        each(&SCALARS, &|own| format!("    plan->{own} = *(const int64_t *)ft_find(&plan->packed, \"{own}\");"), "\n");
    let uploaded = each(&BUFFERS, &|own| format!("ft_upload(&plan->packed, \"{own}\", &plan->{own})"), " &&\n        ");
    let freed = each(&BUFFERS, &|own| format!("    cudaFree(plan->{own});"), "\n");
    let (prepare, opening, narrow) = (interface.prepare(), interface.prepare_opening(), operands_are_narrow(instance));
    let (update, run) = (interface.update("cudaError_t"), interface.run("cudaError_t", STREAM, argument_name));
    format!(
        "static const struct {{
    const char *name;
    int64_t options[FT_OPTIONS];
}} ft_choices[] = {{
{table}}};

struct {name}_plan {{
    ft_packed packed;
    int variant;
    long long rows, cols, {scalars};
    void {buffers};
}};

{prepare} {{
{opening}    bool narrow = {narrow};
    for (; plan->variant < {count}; plan->variant++) {{
        const int64_t *options = ft_choices[plan->variant].options;
        if ((narrow || options[FT_OFFSET_BITS] == 64) && !ft_pack(options, a, values, &plan->packed)) break;
    }}
    /* A copy from pageable memory may return before it has arrived, and run's stream need not wait for it. */
    bool ready = plan->variant < {count} &&
        {uploaded} && cudaDeviceSynchronize() == cudaSuccess;
    if (!ready) {{
        {name}_free(plan);
        return NULL;
    }}
{found}
    return plan;
}}

{update} {{
    ft_refill(&plan->packed, values);
    size_t bytes = (size_t)((const int64_t *)ft_find(&plan->packed, \"extent\"))[1] * sizeof(ft_real);
    /* Earlier runs, on whatever stream, must be done with the old values. */
    cudaError_t error = cudaDeviceSynchronize();
    if (!error) error = cudaMemcpy(plan->value, ft_find(&plan->packed, \"value\"), bytes, cudaMemcpyHostToDevice);
    return error ? error : cudaDeviceSynchronize();
}}

{run} {{
    cudaError_t error = cudaSuccess;
{calls}    return cudaErrorInvalidValue;
}}

const char *{name}_variant(const {name}_plan *plan) {{ return ft_choices[plan->variant].name; }}

void {name}_free({name}_plan *plan) {{
    if (!plan) return;
{freed}
    ft_release(&plan->packed);
    free(plan);
}}
"
    )
}
