//! The C export: a `.c` file with the measured kernels and packers, and its header.

use super::harness::{Harness, with_optimisation};
use super::interface::Interface;
use super::plan::Placement;
use super::{Export, join};
use crate::target::cpu::KERNEL_SUPPORT;
use crate::target::names::{argument_name, parameter_name};
use crate::target::print;
use crate::target::support::opening;
use crate::variant::Variant;

/// With more entries, unoptimised packers would take longer in a check than optimising them does.
const MAX_UNOPTIMISED_ENTRIES: usize = 4_000_000;

/// Exports the variants for the CPU. `threads` is the number that they were tuned for, and `entries` are those of the
/// sparse operand.
pub(super) fn c(interface: &Interface<'_>, variants: &[Variant], threads: usize, entries: usize) -> Export {
    let dtype = interface.instance.dtype;
    let mut functions = variants.iter().flat_map(|variant| variant.program.calls());
    let libraries = if functions.any(|(function, _)| function.needs_libm) { " -lm" } else { "" };
    let usage = format!("Build with: cc -O3 {} -fopenmp{libraries}", interface.label.isa.flag());
    let opening_comment = interface.opening_comment(variants, &usage, &[("threads", threads.to_string())]);
    let run_declaration = format!(
        "/* {} A plan takes one call at a time. */\n{};",
        interface.effect_of_run(),
        interface.run_signature("void", "run", &[], |operand| parameter_name(&operand.name)),
    );
    let declarations = interface.declarations("int", &(interface.prepare64_declaration() + &run_declaration));
    let header = interface.header(&opening_comment, "", &declarations);

    let packers = interface.packer_source(variants);
    let mut sections = vec![opening(dtype), opening_comment, declarations, KERNEL_SUPPORT.to_owned(), packers.clone()];
    if variants.iter().any(|variant| variant.vector_bytes.is_some()) {
        sections.push(kernels_file!("support/build_width.h").to_owned());
    }
    for (number, variant) in variants.iter().enumerate() {
        let kernel = print::c_function(&variant.program, dtype, &format!("ft_kernel{number}"));
        sections.push(format!("/* {} */\n{kernel}", variant.settings));
    }
    sections.push(definitions(interface, variants));
    let source = sections.join("\n");

    let checked_source =
        source.replacen(&packers, &with_optimisation(usize::from(entries > MAX_UNOPTIMISED_ENTRIES), &packers), 1);
    let prepare_arguments = interface.prepare_parameter_names();
    let harness = Harness::for_host(interface.instance, interface.label.name, &checked_source, &prepare_arguments);
    interface.export(vec![("c", source), ("h", header)], variants, harness)
}

/// Returns the definitions of the plan and of all the exported functions.
fn definitions(interface: &Interface<'_>, variants: &[Variant]) -> String {
    let buffers = interface.packed_arguments(variants).buffers;
    let find_buffers: String =
        buffers.iter().map(|buffer| format!("    plan->{buffer} = ft_find(packed, \"{buffer}\");\n")).collect();
    let mut calls = String::new();
    for (number, variant) in variants.iter().enumerate() {
        let arguments = variant.program.arguments().map(|argument| interface.argument_expression(&argument.name));
        let arguments = join(arguments, ", ");
        let condition =
            join([format!("plan->variant == {number}")].into_iter().chain(variant.build_condition()), " && ");
        calls += &format!("    if ({condition}) {{\n        ft_kernel{number}({arguments});\n    }}\n");
    }
    let free_bands = if interface.has_bands {
        format!("    {}_free(plan->next_band);\n", interface.label.name)
    } else {
        String::new()
    };
    format!(
        "{prepare}
{prepare64}{update}{run} {{
{discards}{calls}}}

{variant_and_free}",
        prepare = interface.plan_and_prepare(variants, Placement::Host, &(find_buffers + "    return plan;\n")),
        prepare64 = interface.prepare64_definition(),
        discards = interface.discard_unused_operands(variants),
        calls = interface.for_each_band(&calls),
        update = update_definition(interface, variants),
        run = interface.run_signature("void", "run", &[], argument_name),
        variant_and_free = interface.variant_and_free(variants, &free_bands),
    )
}

/// Returns the definition of `update`. A plan whose layout follows the values is packed anew, in the first variant
/// from its own on that accepts them.
fn update_definition(interface: &Interface<'_>, variants: &[Variant]) -> String {
    let Some(signature) = interface.update_signature("int") else { return String::new() };
    let values = if interface.has_bands { "FT_SKIP(values, plan->first_entry)" } else { "values" };
    let mut definitions = interface.update_values_definition(variants);
    let mut statements = format!("    ft_update_values(plan, {values});\n");
    if variants.iter().any(|variant| variant.packing.depends_on_values()) {
        definitions += &repack_definition(interface);
        statements = format!(
            "    if (!ft_find(&plan->packed, \"kept_ptr\")) {{
    {statements}    }} else if (!ft_repack(plan, {values})) {{
        return 1;
    }}
"
        );
    }
    format!("{definitions}\n{signature} {{\n{}    return 0;\n}}\n\n", interface.for_each_band(&statements))
}

fn repack_definition(interface: &Interface<'_>) -> String {
    let sizes = interface.runtime_sizes();
    let argument = |name: String| if sizes.contains(&&*name) { format!("plan->{name}") } else { name };
    let band_fields = ["next_band", "first_row", "first_entry"].into_iter().filter(|_| interface.has_bands);
    format!(
        "
/* Packs new values on the pattern that the plan has kept. Returns 0 if memory runs out. */
static int ft_repack({name}_plan *plan, const ft_real *values) {{
    const int32_t *row_ptr = ft_find(&plan->packed, \"kept_ptr\");
    const int32_t *col_idx = ft_find(&plan->packed, \"kept_idx\");
    {name}_plan *repacked = ft_create_plan(plan->variant, {arguments});
    if (!repacked) {{
        return 0;
    }}
{keep_band}    ft_release(&plan->packed);
    *plan = *repacked;
    ft_adopt_names(&plan->packed, &repacked->packed);
    free(repacked);
    return 1;
}}
",
        name = interface.label.name,
        arguments = join(interface.prepare_parameter_names().into_iter().map(argument), ", "),
        keep_band = String::from_iter(band_fields.map(|field| format!("    repacked->{field} = plan->{field};\n"))),
    )
}
