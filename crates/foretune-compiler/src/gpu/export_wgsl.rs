//! A WGSL module, a description of its launches in JSON, and the C packer that makes its buffers.

use foretune_core::GpuProgram;
use serde_json::json;

use super::{ITEMS, Variant, operands_are_narrow};
use crate::export::{Export, Interface, listed, variant_name};
use crate::support::{PACKER_BASE, opening};

pub(super) fn export(interface: &Interface<'_>, variant: &Variant, program: &GpuProgram) -> Export {
    let (name, instance) = (interface.label.name, interface.instance);
    let description = interface.description(&variant.settings, &format!("{name}.json describes the launches."), "");
    let (buffer, scalar) = (
        format!("const void *{name}_buffer(const {name}_plan *plan, const char *name, int64_t *bytes)"),
        format!("int64_t {name}_scalar(const {name}_plan *plan, const char *name)"),
    );
    let access = format!(
        "/* The first contents of a buffer that {name}.json names, or NULL for the caller's own operands. After update,
 * upload \"value\" again. */
{buffer};

/* A scalar that {name}.json names, as an argument or in a grid, or -1. */
{scalar};"
    );
    let declarations = interface.declarations("void", &access);
    let (prepare, prepare_opening, update) =
        (interface.prepare(), interface.prepare_opening(), interface.update("void"));
    let source = format!(
        "{opening}
{description}
{declarations}
{PACKER_BASE}
{ITEMS}
struct {name}_plan {{
    ft_packed packed;
    int64_t rows, cols;
}};

{prepare} {{
{prepare_opening}    static const int64_t options[FT_OPTIONS] = {{{options}}};
    if ({narrow} && !ft_pack(options, a, values, &plan->packed)) return plan;
    free(plan);
    return NULL;
}}

{update} {{ ft_refill(&plan->packed, values); }}

{buffer} {{
    for (int64_t n = 0; n < plan->packed.count; n++)
        if (!strcmp(plan->packed.item[n].name, name)) return *bytes = plan->packed.item[n].bytes, plan->packed.item[n].data;
    return NULL;
}}

{scalar} {{
    const int64_t *packed = ft_find(&plan->packed, name);
    return packed ? *packed : !strcmp(name, \"rows\") ? plan->rows : !strcmp(name, \"cols\") ? plan->cols : -1;
}}

const char *{name}_variant(const {name}_plan *plan) {{ return (void)plan, \"{variant}\"; }}

void {name}_free({name}_plan *plan) {{
    if (plan) ft_release(&plan->packed);
    free(plan);
}}
",
        opening = opening(instance.dtype),
        options = listed(&variant.schedule.packer_options(instance)),
        narrow = operands_are_narrow(instance),
        variant = variant_name(0, &variant.settings),
    );
    let launches = json!({
        "about": format!("{}. {}", Export::SIGNATURE, instance.kernel),
        "arguments": program.arguments,
        "launches": program.launches,
    });
    let module = format!("{description}\n{}", program.text());
    let header = interface.header(&description, "", &declarations);
    Export { files: vec![("wgsl", module), ("json", format!("{launches:#}\n")), ("c", source), ("h", header)] }
}
