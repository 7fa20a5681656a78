//! The C export: a `.c` file with the measured kernels and packers, and its header.

use super::harness::{Harness, without_optimisation};
use super::interface::Interface;
use super::plan::Placement;
use super::{Export, join};
use crate::target::cpu::KERNEL_SUPPORT;
use crate::target::names::{argument_name, parameter_name};
use crate::target::print;
use crate::target::support::opening;
use crate::variant::Variant;

/// Exports the variants for the CPU. `threads` is the number that they were tuned for.
pub(super) fn c(interface: &Interface<'_>, variants: &[Variant], threads: usize) -> Export {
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
    let declarations = interface.declarations("void", &run_declaration);
    let header = interface.header(&opening_comment, "", &declarations);

    let packers = interface.packer_source(variants);
    let mut sections = vec![opening(dtype), opening_comment, declarations, KERNEL_SUPPORT.to_owned(), packers.clone()];
    for (number, variant) in variants.iter().enumerate() {
        let kernel = print::c_function(&variant.program, dtype, &format!("ft_kernel{number}"));
        sections.push(format!("/* {} */\n{kernel}", variant.settings));
    }
    sections.push(definitions(interface, variants));
    let source = sections.join("\n");

    let checked_source = source.replacen(&packers, &without_optimisation(&packers), 1);
    let prepare_arguments = interface.prepare_parameter_names();
    let harness = Harness::for_host(interface.instance, interface.label.name, &checked_source, &prepare_arguments);
    interface.export(vec![("c", source), ("h", header)], variants, harness)
}

/// Returns the definitions of the plan and of all the exported functions.
fn definitions(interface: &Interface<'_>, variants: &[Variant]) -> String {
    let buffers = interface.packed_arguments(variants).buffers;
    let find_buffers: String =
        buffers.iter().map(|buffer| format!("    plan->{buffer} = ft_find(packed, \"{buffer}\");\n")).collect();
    let mut calls = interface.discard_unused_operands(variants);
    for (number, variant) in variants.iter().enumerate() {
        let arguments = variant.program.arguments().map(|argument| interface.argument_expression(&argument.name));
        let arguments = join(arguments, ", ");
        calls += &format!("    if (plan->variant == {number}) {{\n        ft_kernel{number}({arguments});\n    }}\n");
    }
    format!(
        "{prepare}
{update}{run} {{
{calls}}}

{variant_and_free}",
        prepare = interface.plan_and_prepare(variants, Placement::Host, &(find_buffers + "    return plan;\n")),
        update = interface.host_update(variants),
        run = interface.run_signature("void", "run", &[], argument_name),
        variant_and_free = interface.variant_and_free(variants, ""),
    )
}
