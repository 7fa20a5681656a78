//! The WGSL export: a module, a JSON description of its launches, and the C packer that makes its buffers.

use foretune_core::{Body, GpuArgument, GpuLanguage, GpuProgram, Launch, Passing, Stages};
use serde::Deserialize;
use serde_json::json;

use super::harness::{Harness, HarnessOptions};
use super::interface::Interface;
use super::plan::Placement;
use super::{Export, join};
use crate::format::{holds_values, input_arguments};
use crate::instance::Instance;
use crate::ir::Expr;
use crate::target::names::argument_name;
use crate::target::support::opening;
use crate::target::{gpu, print};
use crate::variant::Variant;

/// The scalar that gives the size of the largest buffer that must be bound.
const LARGEST_BUFFER: &str = "largest_buffer_bytes";
/// WebGPU cannot bind an empty buffer, so the user gives such a buffer this size.
const MIN_BUFFER_BYTES: usize = 4;

/// The C function by which `prepare` finds the largest of the packed buffers.
const MAX_BYTES_FUNCTION: &str =
    "/* Returns the greater of `bytes` and the size of the packed buffer that has this name. */
FT_HELPER int64_t ft_max_bytes(int64_t bytes, const ft_packed *packed, const char *name) {
    const ft_allocation *allocation = ft_find_allocation(packed, name);
    return allocation && allocation->bytes > bytes ? allocation->bytes : bytes;
}
";

/// A scalar that `prepare` adds to the packer's, so that the JSON file can refer to it by name.
struct DerivedScalar {
    name: String,
    /// The C expression that computes it.
    expression: String,
}

/// Exports one variant for WebGPU.
pub(super) fn wgsl(interface: &Interface<'_>, variant: &Variant) -> Export {
    let name = interface.label.name;
    let instance = interface.instance;
    let variants = std::slice::from_ref(variant);
    let opening_comment = interface.opening_comment(variants, &format!("{name}.json describes the launches."), &[]);
    let buffer_signature =
        format!("const void *{name}_buffer(const {name}_plan *plan, const char *name, int64_t *bytes)");
    let scalar_signature = format!("int64_t {name}_scalar(const {name}_plan *plan, const char *name)");
    let packed_buffers = interface.packed_arguments(variants).buffers;
    let updated = Vec::from_iter(packed_buffers.into_iter().filter(|buffer| holds_values(buffer)));
    let update_note = match join(updated.iter().map(|buffer| format!("\"{buffer}\"")), ", ") {
        names if names.is_empty() => names,
        names => format!(" After update, upload {names} again."),
    };
    let accessor_declarations = format!(
        "/* Returns the initial contents of a buffer that {name}.json names, and sets `*bytes`. Returns NULL for the caller's
 * operands.{update_note} */
{buffer_signature};

/* Returns a scalar that {name}.json names, as an argument or in a grid, or -1 if there is none. */
{scalar_signature};"
    );
    let declarations = interface.declarations("void", &accessor_declarations);

    let mut program = gpu::program(variant, GpuLanguage::Wgsl, instance.dtype, Some(name));
    let grid_scalars = name_grid_sizes(&mut program, variant);
    let epilogue = prepare_epilogue(interface, &program.arguments, grid_scalars);
    let source = format!(
        "{opening}
{opening_comment}
{declarations}
{packers}
{MAX_BYTES_FUNCTION}
{prepare}
{update}{buffer_signature} {{
    const ft_allocation *allocation = ft_find_allocation(&plan->packed, name);
    if (!allocation) {{
        return NULL;
    }}
    *bytes = allocation->bytes;
    return allocation->data;
}}

{scalar_signature} {{
    return ft_get_scalar(&plan->packed, name);
}}

{variant_and_free}",
        opening = opening(instance.dtype),
        packers = interface.packer_source(variants),
        prepare = interface.plan_and_prepare(variants, Placement::Gpu, &epilogue),
        update = interface.host_update(variants),
        variant_and_free = interface.variant_and_free(variants, ""),
    );
    let description = json!({
        "about": format!("{}. {}", Export::SIGNATURE, instance.kernel),
        "arguments": program.arguments,
        "launches": program.launches,
        "upload_after_update": updated,
        "input_limits": {"maxStorageBufferBindingSize": LARGEST_BUFFER, "maxBufferSize": LARGEST_BUFFER},
    });
    let module = format!("{opening_comment}\n{}", program.text());
    let header = interface.header(&opening_comment, "", &declarations);
    let harness = harness(instance, name, &source);
    let files = vec![("wgsl", module), ("json", format!("{description:#}\n")), ("c", source), ("h", header)];
    interface.export(files, variants, harness)
}

/// Replaces each grid size that is not the name of a scalar by a new scalar, so that a user of the JSON file need not
/// evaluate expressions. Returns the new scalars.
fn name_grid_sizes(program: &mut GpuProgram, variant: &Variant) -> Vec<DerivedScalar> {
    let loops = variant.program.program();
    let mut scalars = Vec::new();
    for (number, (launch, loop_launch)) in program.launches.iter_mut().zip(&loops.launches).enumerate() {
        if !matches!(loop_launch.parts, Expr::Scalar(_)) {
            let name = format!("grid{number}");
            launch.grid[0].clone_from(&name);
            scalars
                .push(DerivedScalar { name, expression: print::grid_size_in_c(loops, &loop_launch.parts, "plan->") });
        }
    }
    scalars
}

/// Returns the statements that end `prepare`. They add the run-time sizes, the grid sizes and [`LARGEST_BUFFER`] to the
/// packed scalars.
fn prepare_epilogue(interface: &Interface<'_>, arguments: &[GpuArgument], grid_scalars: Vec<DerivedScalar>) -> String {
    let size_scalar = |size: &str| DerivedScalar { name: size.to_owned(), expression: format!("plan->{size}") };
    let largest_buffer = DerivedScalar { name: LARGEST_BUFFER.to_owned(), expression: "max_bytes".to_owned() };
    let scalars = interface.runtime_sizes().into_iter().map(size_scalar).chain(grid_scalars).chain([largest_buffer]);
    let put_scalars: String = scalars
        .map(|DerivedScalar { name, expression }| {
            format!("    ft_put_scalar(packed, \"{name}\", {expression}, &failed);\n")
        })
        .collect();
    format!(
        "{find_max_bytes}    int failed = 0;
{put_scalars}    if (failed) {{
        {name}_free(plan);
        return NULL;
    }}
    return plan;
",
        find_max_bytes = find_max_bytes(interface.instance, arguments),
        name = interface.label.name,
    )
}

/// Returns statements that declare `max_bytes`, the size of the largest buffer among the arguments.
fn find_max_bytes(instance: &Instance, arguments: &[GpuArgument]) -> String {
    let mut statements = format!("    int64_t max_bytes = {MIN_BUFFER_BYTES};\n");
    for GpuArgument { name, .. } in arguments.iter().filter(|argument| argument.passing != Passing::Scalar) {
        statements += &match instance.kernel.operands().find(|operand| argument_name(operand) == *name) {
            Some(operand) => {
                let bytes = instance.length_in_c(operand, "(int64_t)sizeof(ft_real)");
                format!("    if ({bytes} > max_bytes) {{\n        max_bytes = {bytes};\n    }}\n")
            }
            None => format!("    max_bytes = ft_max_bytes(max_bytes, packed, \"{name}\");\n"),
        };
    }
    statements
}

/// Builds a harness that calls only the exported functions, since the files may come from another release.
fn harness(instance: &Instance, name: &str, packer: &str) -> Harness {
    let arguments = join(input_arguments(instance).into_iter().map(|(_, argument)| argument), ", ");
    Harness::for_gpu(instance, name, packer, &format!("{name}_prepare({arguments})"))
}

/// The texts of a WGSL export.
#[derive(Clone, Copy, Debug)]
pub struct WgslFiles<'a> {
    /// The `.json` file.
    pub description: &'a str,
    /// The `.wgsl` file.
    pub module: &'a str,
    /// The `.c` file.
    pub packer: &'a str,
}

/// The fields of the `.json` file that are needed to run the module.
#[derive(Deserialize)]
struct Description {
    arguments: Vec<GpuArgument>,
    launches: Vec<Launch>,
}

impl WgslFiles<'_> {
    /// Returns the module, with the arguments and the launches that the description lists.
    pub fn program(&self) -> Result<GpuProgram, serde_json::Error> {
        let Description { arguments, launches } = serde_json::from_str(self.description)?;
        let source = self.module.to_owned();
        Ok(GpuProgram { language: GpuLanguage::Wgsl, prelude: "".into(), source, arguments, launches, recipe: None })
    }

    /// Returns the stages by which a worker runs the export called `name`, from its files alone. They set its values
    /// through `update`.
    pub fn stages(&self, instance: &Instance, name: &str) -> Result<Stages, serde_json::Error> {
        let options = HarnessOptions { calls_update: true, ..HarnessOptions::default() };
        let prepare = harness(instance, name, self.packer).prepare(instance, options);
        Ok(Stages::new(Some(prepare), Body::Launches(self.program()?)))
    }
}
