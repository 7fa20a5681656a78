//! A standalone `.c` and `.h`: the measured kernels and packers, and the interface around them.

use super::harness::unoptimised;
use super::{Export, Harness, Interface, joined};
use crate::backend::Variant;
use crate::cpu::KERNEL_SUPPORT;
use crate::names::{argument_name, parameter_name};
use crate::print;
use crate::support::opening;

pub(crate) fn c(interface: &Interface<'_>, variants: &[Variant], threads: usize) -> Export {
    let dtype = interface.instance.dtype;
    let usage = &format!("Build with: cc -O3 {} -fopenmp", interface.label.isa.flag());
    let description = interface.description(variants, usage, &[("threads", threads.to_string())]);
    let run = interface.run("void", "", |tensor| parameter_name(&tensor.name));
    let run =
        format!("/* Overwrites the output, which must not overlap an input. One call at a time on a plan. */\n{run};");
    let declarations = interface.declarations("void", &run);
    let header = interface.header(&description, "", &declarations);

    let mut sections =
        vec![opening(dtype), description, declarations, KERNEL_SUPPORT.to_owned(), interface.packers(variants)];
    let mut calls = interface.unused_operands(variants);
    for (number, Variant { settings, program, .. }) in variants.iter().enumerate() {
        sections
            .push(format!("/* {settings} */\n{}", print::c_function(program, dtype, &format!("ft_kernel{number}"))));
        let passed = joined(program.arguments().map(|argument| interface.passed(&argument.name)), ", ");
        calls += &format!("    if (plan->variant == {number}) ft_kernel{number}({passed});\n");
    }
    let [_, buffers] = interface.packed(variants);
    let found =
        joined(buffers.iter().map(|buffer| format!("    plan->{buffer} = ft_find(packed, \"{buffer}\");\n")), "");
    sections.push(format!(
        "{}\n{}{} {{\n{calls}}}\n\n{}",
        interface.plan_and_prepare(variants, false, &(found + "    return plan;\n")),
        interface.host_update(variants),
        interface.run("void", "", argument_name),
        interface.closing(variants, ""),
    ));
    let source = sections.join("\n");
    let packers = interface.packers(variants);
    let checked = source.replacen(&packers, &unoptimised(&packers), 1);
    let harness = Harness::on_host(interface.instance, interface.label.name, &checked, &interface.parameter_names());
    interface.export(vec![("c", source), ("h", header)], variants, harness)
}
