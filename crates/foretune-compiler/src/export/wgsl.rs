//! A WGSL module, a description of its launches in JSON, and the C packer that makes its buffers.

use foretune_core::{Body, GpuArgument, GpuLanguage, GpuProgram, Launch, Passing, Stages};
use serde::Deserialize;
use serde_json::json;

use super::harness::Usage;
use super::{Export, Harness, Interface, joined};
use crate::backend::Variant;
use crate::instance::Instance;
use crate::ir::Expr;
use crate::names::argument_name;
use crate::packing::input_arguments;
use crate::support::opening;
use crate::{gpu, print};

/// The scalar that gives the bytes of the largest buffer that must be bound.
const LARGEST_BUFFER: &str = "largest_buffer_bytes";

const BUFFER_SIZES: &str = "/* The greater of `largest` and the bytes of a packed buffer. */
FT_HELPER int64_t ft_cover(int64_t largest, const ft_packed *packed, const char *name) {
    for (int64_t n = 0; n < packed->count; n++)
        if (!strcmp(packed->item[n].name, name) && packed->item[n].bytes > largest) return packed->item[n].bytes;
    return largest;
}
";

pub(crate) fn wgsl(interface: &Interface<'_>, variant: &Variant) -> Export {
    let (name, instance, variants) = (interface.label.name, interface.instance, std::slice::from_ref(variant));
    let description = interface.description(variants, &format!("{name}.json describes the launches."), &[]);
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

    let (mut program, loops) =
        (gpu::program(variant, GpuLanguage::Wgsl, instance.dtype, Some(name)), variant.program.program());
    let mut scalars =
        Vec::from_iter(interface.symbols().into_iter().map(|own| (own.to_owned(), format!("plan->{own}"))));
    for (number, (launch, own)) in program.launches.iter_mut().zip(&loops.launches).enumerate() {
        if !matches!(own.parts, Expr::Scalar(_)) {
            launch.grid[0] = format!("grid{number}");
            scalars.push((launch.grid[0].clone(), print::on_host(loops, &own.parts, "plan->")));
        }
    }
    scalars.push((LARGEST_BUFFER.to_owned(), "largest".to_owned()));
    let ending = format!(
        "{largest}    int failed = 0;
{scalars}    if (!failed) return plan;
    {name}_free(plan);
    return NULL;
",
        largest = largest_buffer(instance, &program.arguments),
        scalars = joined(
            scalars
                .iter()
                .map(|(scalar, value)| format!("    ft_put_scalar(packed, \"{scalar}\", {value}, &failed);\n")),
            ""
        ),
    );
    let source = format!(
        "{opening}
{description}
{declarations}
{packers}
{BUFFER_SIZES}
{prepare}
{update}{buffer} {{
    for (int64_t n = 0; n < plan->packed.count; n++)
        if (!strcmp(plan->packed.item[n].name, name)) return *bytes = plan->packed.item[n].bytes, plan->packed.item[n].data;
    return NULL;
}}

{scalar} {{
    const int64_t *packed = ft_find(&plan->packed, name);
    return packed ? *packed : -1;
}}

{closing}",
        opening = opening(instance.dtype),
        packers = interface.packers(variants),
        prepare = interface.plan_and_prepare(variants, true, &ending),
        update = interface.host_update(variants),
        closing = interface.closing(variants, ""),
    );
    let launches = json!({
        "about": format!("{}. {}", Export::SIGNATURE, instance.kernel),
        "arguments": program.arguments,
        "launches": program.launches,
        "input_limits": {"maxStorageBufferBindingSize": LARGEST_BUFFER, "maxBufferSize": LARGEST_BUFFER},
    });
    let module = format!("{description}\n{}", program.text());
    let header = interface.header(&description, "", &declarations);
    let harness = harness(instance, name, &source);
    let files = vec![("wgsl", module), ("json", format!("{launches:#}\n")), ("c", source), ("h", header)];
    interface.export(files, variants, harness)
}

/// Statements that declare `largest`, the bytes of the largest buffer among the arguments.
fn largest_buffer(instance: &Instance, arguments: &[GpuArgument]) -> String {
    let cover = |GpuArgument { name, .. }: &GpuArgument| match instance
        .kernel
        .operands()
        .find(|tensor| argument_name(tensor) == *name)
    {
        Some(operand) => {
            let bytes = instance.length_in_c(operand, "(int64_t)sizeof(ft_real)");
            format!("    if ({bytes} > largest) largest = {bytes};\n")
        }
        None => format!("    largest = ft_cover(largest, packed, \"{name}\");\n"),
    };
    let buffers = arguments.iter().filter(|argument| argument.passing != Passing::Scalar);
    format!("    int64_t largest = 4;\n{}", joined(buffers.map(cover), ""))
}

/// It calls only the exported interface, since the files may come from another release.
fn harness(instance: &Instance, name: &str, packer: &str) -> Harness {
    let arguments = joined(input_arguments(instance).into_iter().map(|(_, argument)| argument), ", ");
    Harness::for_device(instance, name, packer, &format!("{name}_prepare({arguments})"))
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

#[derive(Deserialize)]
struct Description {
    arguments: Vec<GpuArgument>,
    launches: Vec<Launch>,
}

impl WgslFiles<'_> {
    /// The module with the launches that the description lists.
    pub fn program(&self) -> Result<GpuProgram, serde_json::Error> {
        let Description { arguments, launches } = serde_json::from_str(self.description)?;
        let source = self.module.to_owned();
        Ok(GpuProgram { language: GpuLanguage::Wgsl, prelude: "".into(), source, arguments, launches, recipe: None })
    }

    /// The export of this name as a worker takes it, from its files alone. Its values are set through `update`.
    pub fn stages(&self, instance: &Instance, name: &str) -> Result<Stages, serde_json::Error> {
        let usage = Usage { updates: true, ..Usage::default() };
        let prepare = harness(instance, name, self.packer).prepare(instance, usage);
        Ok(Stages::new(Some(prepare), Body::Launches(self.program()?)))
    }
}
