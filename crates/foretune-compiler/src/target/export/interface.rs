//! The part of an export that its user reads: the opening comment, the header, and the functions' signatures.

use foretune_core::Selection;

use super::harness::Harness;
use super::{Export, ExportLabel, NamedVariant, join};
use crate::compute::{Tensor, TensorKind};
use crate::format::sparse_arguments;
use crate::instance::Instance;
use crate::signature::Role;
use crate::target::names::{comment_text, parameter_name};
use crate::target::support::real;
use crate::variant::Variant;

/// Everything that determines an export's C interface.
pub(super) struct Interface<'a> {
    pub instance: &'a Instance,
    /// How `prepare` chooses among the variants.
    pub selection: &'a Selection,
    pub label: ExportLabel<'a>,
    /// Whether a plan may be a list of plans, one for each band of the matrix's rows.
    pub has_bands: bool,
}

impl Interface<'_> {
    /// Bundles the finished files with what is needed to verify them.
    pub(super) fn export(&self, files: Vec<(&'static str, String)>, variants: &[Variant], harness: Harness) -> Export {
        let named = self.variant_names(variants).zip(variants);
        Export {
            files,
            name: self.label.name.to_owned(),
            variants: named.map(|(name, variant)| NamedVariant { name, variant: variant.clone() }).collect(),
            has_selector: self.selection.tree.is_some(),
            harness,
        }
    }

    /// Returns whether the kernel has a sparse operand of two modes, which `prepare` takes in CSR.
    pub(super) fn has_matrix(&self) -> bool {
        self.instance.sparse_extent_symbols().len() == 2
    }

    /// Returns the name that the export's `variant` function gives each variant.
    pub(super) fn variant_names<'a>(&'a self, variants: &'a [Variant]) -> impl Iterator<Item = String> {
        variants.iter().enumerate().map(|(number, Variant { settings, is_adapted, .. })| match self.selection.tree {
            None if *is_adapted => format!("adapted: {settings}"),
            None if number > 0 => format!("general: {settings}"),
            _ => self.selection.name(number, settings),
        })
    }

    /// Returns the comment that each file begins with. `usage` is a sentence about how to build or run the export.
    ///
    /// The Python package parses the expression and the fields, so their layout must stay as it is.
    pub(super) fn opening_comment(&self, variants: &[Variant], usage: &str, extra_fields: &[(&str, String)]) -> String {
        let mut fields = self.problem_fields();
        fields.push(("device", comment_text(self.label.device)));
        fields.extend_from_slice(extra_fields);
        fields.push(("input", comment_text(self.label.input)));
        match self.selection.tree {
            Some(_) => fields.extend(self.variant_names(variants).map(|name| ("variant", name))),
            None => fields.push(("schedule", variants[0].settings.to_string())),
        }
        let lines: String = fields
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(name, text)| format!(" * {:<9} {text}\n", format!("{name}:")))
            .collect();
        let statements = join(self.instance.kernel.to_string().lines(), "\n * ");
        format!("/* {statements}\n *\n * {}. {usage}\n *\n{lines} */\n", Export::SIGNATURE)
    }

    /// Returns the fields of the opening comment that describe the type, the operands and the sizes.
    fn problem_fields(&self) -> Vec<(&'static str, String)> {
        let instance = self.instance;
        let kernel = &instance.kernel;
        let mut fields = vec![("type", instance.dtype.to_string())];
        if let Some(sparse) = kernel.sparse() {
            let layout = if self.has_matrix() { "zero-based CSR" } else { "zero-based coordinates" };
            fields.push(("sparse", format!("{sparse}, in {layout}")));
        }
        for (field, kind) in
            [("dense", TensorKind::Dense), ("inout", TensorKind::InOut), ("output", TensorKind::Output)]
        {
            let dense = kernel.operands().filter(|operand| operand.pattern.is_none());
            let arrays = join(dense.filter(|operand| operand.kind == kind), ", ");
            if !arrays.is_empty() {
                fields.push((field, format!("{arrays}, row-major")));
            }
        }
        for output in kernel.operands().filter(|operand| operand.pattern.is_some()) {
            fields.push(("output", format!("{}, one for each entry, in prepare's order", output.name)));
        }
        let run_time_sizes = instance.run_time_sizes().map(|(name, size)| format!("{name} = {size}"));
        let fixed_sizes = instance.sizes().into_iter().map(|(name, size)| format!("{name} = {size}"));
        fields.push(("sizes", join(run_time_sizes.chain(fixed_sizes), ", ")));
        fields
    }

    /// Returns the sentences that say which arrays a run writes.
    pub(super) fn effect_of_run(&self) -> String {
        let names = |kind| join(self.instance.kernel.tensors_of(kind).map(|tensor| parameter_name(&tensor.name)), ", ");
        let effect = match [TensorKind::Output, TensorKind::InOut].map(names) {
            [outputs, in_outs] if in_outs.is_empty() && !outputs.contains(',') => {
                return "Overwrites the output, which must not overlap an input.".to_owned();
            }
            [outputs, in_outs] if in_outs.is_empty() => format!("Overwrites {outputs}"),
            [outputs, in_outs] if outputs.is_empty() => format!("Updates {in_outs} in place"),
            [outputs, in_outs] => format!("Overwrites {outputs}, and updates {in_outs} in place"),
        };
        format!("{effect}.\n * An array that is written must not overlap any other.")
    }

    /// Returns the text of the header, which C and C++ can both include.
    pub(super) fn header(&self, opening_comment: &str, includes: &str, declarations: &str) -> String {
        let guard = format!("FORETUNE_{}_H", self.label.name);
        format!(
            "{opening_comment}
#ifndef {guard}
#define {guard}

#include <stdint.h>
{includes}
#ifdef __cplusplus
extern \"C\" {{
#endif

{declarations}
#ifdef __cplusplus
}}
#endif

#endif
"
        )
    }

    /// Returns the commented declarations of the whole interface. `backend_declarations` are those of the functions
    /// that use a plan, such as `run`.
    pub(super) fn declarations(&self, update_return_type: &str, backend_declarations: &str) -> String {
        let name = self.label.name;
        let prepare = self.prepare_signature();
        let prepare_comment = match self.instance.sparse_extent_symbols().len() {
            0 if !self.selection.sizes.is_empty() => {
                "Allocates the workspace for any sizes. Returns NULL if they are invalid or memory runs out."
            }
            0 => "Allocates the workspace. Returns NULL if memory runs out.",
            2 => {
                "Copies any matrix, with unsorted or repeated columns too. Returns NULL if it is invalid or cannot be packed."
            }
            _ => {
                "Copies any tensor, with unsorted or repeated entries too. Returns NULL if it is invalid or cannot be packed."
            }
        };
        let declarations = self.instance.kernel.declarations();
        let is_nonlinear = declarations.iter().any(|operand| operand.role == Role::Sparse && !operand.is_linear);
        let repeats = if is_nonlinear {
            "\n * A reduction or a `like` output visits repeated entries one by one. Any other read sees their sum."
        } else {
            ""
        };
        let result = match update_return_type {
            "int" => "\n * Returns 0, or 1 if memory runs out. It must then succeed before the next run.",
            _ => "",
        };
        let update = self.update_signature(update_return_type).map_or(String::new(), |update| {
            format!(
                "/* Sets new values on the same pattern, in the order that prepare was given.{result} */\n{update};\n\n"
            )
        });
        format!(
            "typedef struct {name}_plan {name}_plan;

/* {prepare_comment}{repeats} */
{prepare};

{update}{backend_declarations}

/* Names the variant in use. It begins with \"tuned\", with \"adapted\" where the tuned one was changed to suit this input
 * or build, or with \"general\" where the tuned format did not fit. */
const char *{name}_variant(const {name}_plan *plan);

/* Releases the plan, which may be NULL. */
void {name}_free({name}_plan *plan);
"
        )
    }

    /// Returns the C type and the name of each parameter of `prepare`.
    fn prepare_parameters(&self) -> Vec<(String, String)> {
        let sizes = self.selection.sizes.iter().map(|size| ("int64_t ".to_owned(), Selection::symbol(size)));
        sparse_arguments(self.instance).into_iter().chain(sizes).collect()
    }

    pub(super) fn prepare_parameter_names(&self) -> Vec<String> {
        self.prepare_parameters().into_iter().map(|(_, name)| name).collect()
    }

    pub(super) fn prepare_parameter_declarations(&self) -> Vec<String> {
        self.prepare_parameters().into_iter().map(|(c_type, name)| c_type + &name).collect()
    }

    pub(super) fn prepare_signature(&self) -> String {
        let name = self.label.name;
        let parameters = self.prepare_parameter_declarations().join(", ");
        format!("{name}_plan *{name}_prepare({})", if parameters.is_empty() { "void" } else { &parameters })
    }

    /// Returns the signature of `update`, or `None` for a dense kernel, which has no such function.
    pub(super) fn update_signature(&self, return_type: &str) -> Option<String> {
        let name = self.label.name;
        let real = real(self.instance.dtype);
        let has_sparse_operand = self.instance.kernel.sparse().is_some();
        has_sparse_operand.then(|| format!("{return_type} {name}_update({name}_plan *plan, const {real} *values)"))
    }

    /// Returns the signature of a function that takes the plan, the inputs, the outputs and `extra_parameters`.
    /// A header and a definition name the operands differently, so `operand_name` gives their names.
    pub(super) fn run_signature(
        &self,
        return_type: &str,
        function: &str,
        extra_parameters: &[&str],
        operand_name: impl Fn(&Tensor) -> String,
    ) -> String {
        let name = self.label.name;
        let real = real(self.instance.dtype);
        let mut parameters = vec![format!("{name}_plan *plan")];
        for operand in self.instance.kernel.operands() {
            let qualifier = if operand.kind == TensorKind::Dense { "const " } else { "" };
            parameters.push(format!("{qualifier}{real} *{}", operand_name(operand)));
        }
        parameters.extend(extra_parameters.iter().map(|&parameter| parameter.to_owned()));
        format!("{return_type} {name}_{function}({})", parameters.join(", "))
    }
}
