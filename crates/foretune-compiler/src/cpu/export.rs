//! A standalone `.c` and `.h`: the measured kernel and packer, a general variant, and the interface around them.

use super::{KERNEL_SUPPORT, PACK, Variant};
use crate::body::{argument_name, operand_names};
use crate::export::{Export, Interface, listed, variant_name};
use crate::ir::ArgumentKind;
use crate::names::parameter_name;
use crate::print;
use crate::support::{PACKER_BASE, opening};

/// `prepare` takes the first of the variants that fits the matrix.
pub(super) fn export(interface: &Interface<'_>, variants: &[Variant], threads: usize) -> Export {
    let dtype = interface.instance.dtype;
    let usage = &format!("Build with: cc -O3 {} -fopenmp", interface.label.isa.flag());
    let description = interface.description(&variants[0].settings, usage, &format!(" * threads:  {threads}\n"));
    let run = interface.run("void", "", |tensor| parameter_name(&tensor.name));
    let run =
        format!("/* Overwrites the output, which must not overlap an input. One call at a time on a plan. */\n{run};");
    let declarations = interface.declarations("void", &run);
    let header = interface.header(&description, "", &declarations);

    let mut sections = vec![opening(dtype), description, declarations];
    sections.extend([KERNEL_SUPPORT, PACKER_BASE, PACK].map(String::from));
    for variant in variants {
        let packer = variant.schedule.format.packer().to_owned();
        sections.extend((!packer.is_empty() && !sections.contains(&packer)).then_some(packer));
    }
    for (number, Variant { settings, program, .. }) in variants.iter().enumerate() {
        sections
            .push(format!("/* {settings} */\n{}", print::c_function(program, dtype, &format!("ft_kernel{number}"))));
    }
    sections.push(definitions(interface, variants));
    Export { files: vec![("c", sections.join("\n")), ("h", header)] }
}

fn definitions(interface: &Interface<'_>, variants: &[Variant]) -> String {
    let (name, operands) = (interface.label.name, operand_names(interface.instance));
    let [mut table, mut calls, mut fields, mut bindings] = [const { String::new() }; 4];
    for (number, Variant { settings, schedule, program }) in variants.iter().enumerate() {
        let options =
            listed(&schedule.packer_options(interface.instance.kernel.is_transposed(), interface.instance.lanes()));
        table += &format!(
            "    {{\"{}\", &ft_{}, {{{options}}}}},\n",
            variant_name(number, settings),
            schedule.format.name()
        );

        let mut passed = Vec::new();
        for argument in program.arguments() {
            let own = argument.name.as_str();
            passed.push(if operands.contains(&argument.name) { own.to_owned() } else { format!("plan->{own}") });
            let (field, cast) = match argument.kind {
                _ if operands.contains(&argument.name) || matches!(own, "rows" | "cols") => continue,
                ArgumentKind::Scalar => (format!("    int64_t {own};\n"), "*(const int64_t *)"),
                _ => (format!("    void *{own};\n"), ""),
            };
            if !fields.contains(&field) {
                fields += &field;
                bindings += &format!("    plan->{own} = {cast}ft_find(&plan->packed, \"{own}\");\n");
            }
        }
        calls += &format!("    if (plan->variant == {number}) ft_kernel{number}({});\n", passed.join(", "));
    }
    let (prepare, opening, count) = (interface.prepare(), interface.prepare_opening(), variants.len());
    let (update, run) = (interface.update("void"), interface.run("void", "", argument_name));
    format!(
        "static const struct {{
    const char *name;
    const ft_format *format;
    int64_t options[FT_OPTIONS];
}} ft_choices[] = {{
{table}}};

struct {name}_plan {{
    ft_packed packed;
    int variant;
    int64_t rows, cols;
{fields}}};

{prepare} {{
{opening}    while (ft_pack(ft_choices[plan->variant].format, ft_choices[plan->variant].options, a, values, &plan->packed)) {{
        if (++plan->variant == {count}) {{
            free(plan);
            return NULL;
        }}
    }}
{bindings}    return plan;
}}

{update} {{ ft_refill(&plan->packed, values); }}

{run} {{
{calls}}}

const char *{name}_variant(const {name}_plan *plan) {{ return ft_choices[plan->variant].name; }}

void {name}_free({name}_plan *plan) {{
    if (plan) ft_release(&plan->packed);
    free(plan);
}}
"
    )
}
