//! The host code that every back end shares: the packers, the plan, and `prepare`, `update`, `variant` and `free`.

use std::collections::BTreeSet;

use super::interface::Interface;
use super::join;
use crate::format::{PACKER_BASE, Packing, STATISTICS, sparse_struct_and_check};
use crate::instance::ENTRIES;
use crate::ir::ArgumentKind;
use crate::target::gpu::NARROW_ELEMENTS;
use crate::target::names::argument_name;
use crate::variant::Variant;

/// Where the kernels that use a plan run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Placement {
    Host,
    Gpu,
}

/// The names of the kernels' arguments that a packer provides. The plan has a field for each.
#[derive(Default)]
pub(super) struct PackedArguments<'a> {
    pub scalars: BTreeSet<&'a str>,
    pub buffers: BTreeSet<&'a str>,
}

impl Interface<'_> {
    /// Returns the sizes that are known only at run time, and that the plan keeps: the sparse operand's and the ranged
    /// ones.
    pub(super) fn runtime_sizes(&self) -> Vec<&str> {
        let instance = self.instance;
        let entries = instance.kernel.sparse().map(|_| ENTRIES);
        instance
            .sparse_extent_symbols()
            .iter()
            .copied()
            .chain(entries)
            .chain(instance.ranged.keys().map(String::as_str))
            .collect()
    }

    /// Returns the arguments that any of the variants takes from its packer.
    pub(super) fn packed_arguments<'a>(&self, variants: &'a [Variant]) -> PackedArguments<'a> {
        let runtime_sizes = self.runtime_sizes();
        let mut packed = PackedArguments::default();
        for argument in variants.iter().flat_map(|variant| variant.program.arguments()) {
            let name = argument.name.as_str();
            if self.instance.is_operand(name) || runtime_sizes.contains(&name) {
                continue;
            }
            let names = if argument.kind == ArgumentKind::Scalar { &mut packed.scalars } else { &mut packed.buffers };
            names.insert(name);
        }
        packed
    }

    /// Returns the C expression that `run` passes for a kernel's argument.
    pub(super) fn argument_expression(&self, argument: &str) -> String {
        match self.instance.kernel.operands().find(|operand| argument_name(operand) == argument) {
            Some(operand) => self.band_of(operand, argument.to_owned()),
            None => format!("plan->{argument}"),
        }
    }

    /// Returns statements for `run` that silence warnings about unused operands. An operand that is only ever read out
    /// of range is not passed to any kernel.
    pub(super) fn discard_unused_operands(&self, variants: &[Variant]) -> String {
        let is_used = |name: &str| {
            variants.iter().flat_map(|variant| variant.program.arguments()).any(|argument| argument.name == name)
        };
        let unused = self.instance.kernel.operands().map(argument_name).filter(|name| !is_used(name));
        unused.map(|name| format!("    (void){name};\n")).collect()
    }

    /// Returns the source of all the variants' packers and of a selector's statistics, with each file once.
    pub(super) fn packer_source(&self, variants: &[Variant]) -> String {
        let statistics = (self.selection.tree.is_some() && self.has_matrix()).then_some(STATISTICS);
        let packers = Packing::export_source(&Vec::from_iter(variants.iter().map(|variant| &variant.packing)));
        join([PACKER_BASE].into_iter().chain(statistics).chain([packers.as_str()]), "\n")
    }

    /// Returns the definitions of the plan, the packers' options, any selector, and `prepare`. The statements of
    /// `epilogue` finish and return a plan whose variant has been packed.
    pub(super) fn plan_and_prepare(&self, variants: &[Variant], placement: Placement, epilogue: &str) -> String {
        let name = self.label.name;
        let mut lines = self.validate_and_allocate_plan();
        let selected = if self.selection.tree.is_some() { self.selector_call() } else { "0".to_owned() };
        lines.extend(self.selection.attempts_from(&format!("first_variant < 0 ? {selected} : first_variant")));
        for (number, variant) in variants.iter().enumerate() {
            lines.extend(self.try_packing(number, variant, placement));
        }
        lines.push("}".to_owned());

        let parameters = ["int first_variant".to_owned()].into_iter().chain(self.prepare_parameter_declarations());
        let arguments = ["-1".to_owned()].into_iter().chain(self.prepare_parameter_names());
        let options = variants.iter().enumerate().map(|(number, variant)| {
            let constants = variant.packing.export_constants(&options_stem(number));
            format!("/* The options with which the input is packed for variant {number}. */\n{constants}\n")
        });
        format!(
            "{plan}
{options}{selector}/* Creates a plan for `first_variant`, or for a later variant if the input does not fit that one. If `first_variant` is
 * -1, it begins with the variant that is expected to be fastest. Returns NULL on failure. */
static {name}_plan *ft_create_plan({parameters}) {{
    {lines}
    if (plan->variant < 0) {{
        free(plan);
        return NULL;
    }}
{epilogue}}}

{prepare} {{
    return ft_create_plan({arguments});
}}
",
            plan = self.plan_struct(variants, placement),
            options = String::from_iter(options),
            selector = self.selector_definition(),
            parameters = join(parameters, ", "),
            lines = lines.join("\n    "),
            prepare = self.prepare_signature(),
            arguments = join(arguments, ", "),
        )
    }

    fn plan_struct(&self, variants: &[Variant], placement: Placement) -> String {
        let name = self.label.name;
        let PackedArguments { scalars, buffers } = self.packed_arguments(variants);
        // A CUDA launch takes the address of each field, so its type must be that of the kernel's parameter.
        let integer = match placement {
            Placement::Host => "int64_t",
            Placement::Gpu => "long long",
        };
        let integers = self.runtime_sizes().into_iter().chain(scalars).map(|field| format!("    {integer} {field};\n"));
        let pointers = buffers.iter().map(|field| format!("    void *{field};\n"));
        let fields: String = integers.chain(pointers).collect();
        format!(
            "/* The result of prepare. The uncommented fields are the input's sizes and the kernels' packed arguments. */
struct {name}_plan {{
    ft_packed packed; /* The memory that the packer allocated. */
    int variant;      /* The number of the variant in use. */
{band_fields}{fields}}};
", band_fields = self.band_fields()
        )
    }

    /// Returns the lines that reject an invalid input, and then declare `plan` and `packed` with no variant chosen.
    fn validate_and_allocate_plan(&self) -> Vec<String> {
        let name = self.label.name;
        let fail_unless = |condition: &str| [format!("if (!{condition}) {{"), "    return NULL;".into(), "}".into()];
        let mut lines = Vec::new();
        if let Some([declare_operand, is_valid]) = sparse_struct_and_check(self.instance) {
            lines.push(declare_operand.to_owned());
            lines.extend(fail_unless(is_valid));
        }
        if self.has_matrix() {
            lines.push("int64_t entries = row_ptr[rows];".to_owned());
        }
        for requirement in self.instance.preconditions() {
            lines.extend(fail_unless(&format!("({requirement})")));
        }
        lines.push(format!("{name}_plan *plan = ({name}_plan *)calloc(1, sizeof *plan);"));
        lines.extend(fail_unless("plan"));
        lines.extend(self.runtime_sizes().iter().map(|size| format!("plan->{size} = {size};")));
        lines.push("ft_packed *packed = &plan->packed;".to_owned());
        lines.push("plan->variant = -1;".to_owned());
        lines
    }

    /// Returns the selector, which takes any matrix and the run-time sizes. It is empty if there is no decision tree.
    fn selector_definition(&self) -> String {
        let matrix = self.has_matrix().then(|| ("const ft_matrix *", "a".to_owned()));
        let sizes = self.runtime_sizes().into_iter().map(|size| ("int64_t ", size.to_owned()));
        self.selection.function(&Vec::from_iter(matrix.into_iter().chain(sizes)))
    }

    fn selector_call(&self) -> String {
        let matrix = self.has_matrix().then_some("&a");
        format!("ft_choose({})", join(matrix.into_iter().chain(self.runtime_sizes()), ", "))
    }

    /// Returns one case of the loop over variants. It packs the input for this variant, or goes on to the next if the
    /// input does not fit.
    fn try_packing(&self, number: usize, variant: &Variant, placement: Placement) -> Vec<String> {
        let instance = self.instance;
        let mut conditions =
            Vec::from_iter([format!("variant == {number}")].into_iter().chain(variant.build_condition()));
        if placement == Placement::Gpu && !variant.wide_offsets && !self.runtime_sizes().is_empty() {
            // The operands must fit 32-bit offsets. Their lengths are computed in doubles, which cannot overflow.
            let lengths = instance.kernel.operands().map(|operand| instance.length_in_c(operand, "1.0"));
            let lengths = lengths.chain(instance.ranged.keys().cloned());
            conditions.extend(lengths.map(|length| format!("{length} <= {NARROW_ELEMENTS}.0")));
        }
        let mut statements = variant.packing.export_statements(&options_stem(number));
        statements.extend(["if (error) {", "    ft_release(packed);", "    continue;", "}"].map(str::to_owned));
        statements.push(format!("plan->variant = {number};"));
        for scalar in self.packed_arguments(std::slice::from_ref(variant)).scalars {
            statements.push(format!("plan->{scalar} = ft_get_scalar(packed, \"{scalar}\");"));
        }
        let mut lines = vec![format!("    if ({}) {{", conditions.join(" && "))];
        lines.extend(statements.iter().map(|statement| format!("        {statement}")));
        lines.push("    }".to_owned());
        lines
    }

    /// Returns the definition of `ft_update_values`, which replaces the values in a plan's buffers on the host.
    pub(super) fn update_values_definition(&self, variants: &[Variant]) -> String {
        let indented = |variant: &Variant, indent: &str| {
            String::from_iter(variant.packing.updates().iter().map(|update| format!("{indent}{update}\n")))
        };
        let are_alike = variants.iter().all(|variant| variant.packing.updates() == variants[0].packing.updates());
        let statements = match indented(&variants[0], "    ") {
            statements if are_alike && statements.is_empty() => "    (void)packed;\n    (void)values;\n".to_owned(),
            statements if are_alike => statements,
            _ => String::from_iter(variants.iter().enumerate().map(|(number, variant)| {
                format!("    if (plan->variant == {number}) {{\n{}    }}\n", indented(variant, "        "))
            })),
        };
        format!(
            "/* Replaces the values in the plan's buffers on the host. */
static void ft_update_values(const {name}_plan *plan, const ft_real *values) {{
    const ft_packed *packed = &plan->packed;
{statements}}}
",
            name = self.label.name,
        )
    }

    /// Returns the definition of `update` for a GPU's plan whose packed values are on the host. A dense kernel has none.
    pub(super) fn host_update(&self, variants: &[Variant]) -> String {
        let Some(signature) = self.update_signature("void") else { return String::new() };
        format!("{}\n{signature} {{ ft_update_values(plan, values); }}\n\n", self.update_values_definition(variants))
    }

    /// Returns the definitions of `variant` and `free`. The statements of `free_others` run first in `free`.
    pub(super) fn variant_and_free(&self, variants: &[Variant], free_others: &str) -> String {
        let name = self.label.name;
        let variant_names: String =
            self.variant_names(variants).map(|variant_name| format!("        \"{variant_name}\",\n")).collect();
        format!(
            "const char *{name}_variant(const {name}_plan *plan) {{
    static const char *const names[] = {{
{variant_names}    }};
    return names[plan->variant];
}}

void {name}_free({name}_plan *plan) {{
    if (!plan) {{
        return;
    }}
{free_others}    ft_release(&plan->packed);
    free(plan);
}}
"
        )
    }
}

/// The start of the names of the constants that hold a variant's options.
fn options_stem(variant: usize) -> String {
    format!("ft_variant{variant}")
}
