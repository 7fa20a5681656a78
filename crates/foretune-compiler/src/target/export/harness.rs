//! The test harness: C that is appended to an export's text, so that a worker can run the export.

use foretune_core::{CFunction, Prepare};

use super::join;
use crate::compute::TensorKind;
use crate::format::{entry_opening, input_arguments};
use crate::instance::Instance;
use crate::target::names::argument_name;

const PREPARE_ENTRY: &str = "ft_harness_prepare";
const RUN_ENTRY: &str = "ft_harness_run";

/// The C names of the options' positions, in the order in which [`Harness::prepare`] passes them.
const OPTION_POSITIONS: &str =
    "enum { FT_HARNESS_VARIANT, FT_HARNESS_CALLS_UPDATE, FT_HARNESS_MISALIGNS_RESULTS, FT_HARNESS_MAY_REFUSE };";

/// How the harness calls an export.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct HarnessOptions {
    /// The variant that must run. With `None`, the export chooses.
    pub variant: Option<usize>,
    /// Whether `prepare` is given NaNs, and `update` then sets the true values.
    pub calls_update: bool,
    /// Whether each result on a host begins one element after a cache line, so that no store can be non-temporal.
    pub misaligns_results: bool,
    /// Whether a later variant may take the place of the one that should run.
    pub may_refuse: bool,
}

/// An export's host code, followed by the entry points that a worker calls.
#[derive(Clone)]
pub(super) struct Harness {
    source: String,
}

impl Harness {
    /// Builds the harness of an export that runs on the host. It can run the variants for vectors of any width.
    pub fn for_host(instance: &Instance, name: &str, export_source: &str, prepare_arguments: &[String]) -> Self {
        let operands = Vec::from_iter(instance.kernel.operands());
        let bytes = operands.iter().map(|operand| match operand.kind {
            TensorKind::Dense => "0".to_owned(),
            _ => instance.length_in_c(operand, "(int64_t)sizeof(ft_real)"),
        });
        let source = format!(
            "#define FT_SUITS_BUILD(min_bytes, max_bytes) 1
{export_source}
{OPTION_POSITIONS}
enum {{ FT_HARNESS_OPERANDS = {count} }};
static {name}_plan *ft_harness_plan;
/* The kernel has each misaligned result in one of these buffers, from its second element on. */
static ft_real *ft_harness_copies[FT_HARNESS_OPERANDS];
static size_t ft_harness_bytes[FT_HARNESS_OPERANDS];

{opening}    {name}_free(ft_harness_plan);
    ft_harness_plan = NULL;
    for (int i = 0; i < FT_HARNESS_OPERANDS; i++) {{
        free(ft_harness_copies[i]);
        ft_harness_copies[i] = NULL;
    }}
{create_plan}    ft_harness_plan = plan;
    const int64_t written_bytes[] = {{{bytes}}};
    for (int i = 0; options[FT_HARNESS_MISALIGNS_RESULTS] && i < FT_HARNESS_OPERANDS; i++) {{
        ft_harness_bytes[i] = (size_t)written_bytes[i];
        if (written_bytes[i] &&
            posix_memalign((void **)&ft_harness_copies[i], FT_ALIGNMENT, ft_harness_bytes[i] + sizeof(ft_real))) {{
            return \"out of memory\";
        }}
    }}
    return NULL;
}}

const char *{RUN_ENTRY}(void *const *arguments) {{
    ft_real *arrays[FT_HARNESS_OPERANDS];
    for (int i = 0; i < FT_HARNESS_OPERANDS; i++) {{
        ft_real *copy = ft_harness_copies[i];
        arrays[i] = copy ? memcpy(copy + 1, arguments[i], ft_harness_bytes[i]) : arguments[i];
    }}
    {name}_run(ft_harness_plan, {arrays});
    for (int i = 0; i < FT_HARNESS_OPERANDS; i++) {{
        if (ft_harness_copies[i]) {{
            memcpy(arguments[i], arrays[i], ft_harness_bytes[i]);
        }}
    }}
    return NULL;
}}
",
            count = operands.len(),
            opening = entry_opening(instance, PREPARE_ENTRY),
            create_plan = create_plan(instance, name, &plan_expression(name, prepare_arguments)),
            bytes = join(bytes, ", "),
            arrays = join((0..operands.len()).map(|position| format!("arrays[{position}]")), ", "),
        );
        Self { source }
    }

    /// Builds the harness of a GPU export's host code. The C expression `plan_expression` makes a plan, whose buffers
    /// are then handed to the worker as a packer's would be.
    ///
    /// The host code may come from an earlier release, so the harness uses none of its constants.
    pub fn for_gpu(instance: &Instance, name: &str, export_source: &str, plan_expression: &str) -> Self {
        let source = format!(
            "{export_source}
{OPTION_POSITIONS}
/* The worker takes over the buffers, but some of their names lie in the plan, which must outlive the call. */
static {name}_plan *ft_harness_plan;

{opening}{create_plan}    *packed = plan->packed;
    free(ft_harness_plan);
    ft_harness_plan = plan;
    return NULL;
}}
",
            opening = entry_opening(instance, PREPARE_ENTRY),
            create_plan = create_plan(instance, name, plan_expression),
        );
        Self { source }
    }

    /// Returns the stage that creates the plan.
    pub fn prepare(&self, instance: &Instance, options: HarnessOptions) -> Prepare {
        let arguments = input_arguments(instance).into_iter().map(|(_, name)| name).collect();
        let variant = options.variant.map_or(-1, |number| number as i64);
        Prepare {
            function: self.function(PREPARE_ENTRY, arguments),
            options: vec![
                variant,
                options.calls_update.into(),
                options.misaligns_results.into(),
                options.may_refuse.into(),
            ],
        }
    }

    /// Returns the function that runs the plan, which only a harness for the host has. It has the same source as
    /// [`Self::prepare`], so the two share one library and its static variables.
    pub fn run(&self, instance: &Instance) -> CFunction {
        self.function(RUN_ENTRY, instance.kernel.operands().map(argument_name).collect())
    }

    fn function(&self, entry: &str, arguments: Vec<String>) -> CFunction {
        CFunction { prelude: "".into(), source: self.source.clone(), entry: entry.to_owned(), arguments, recipe: None }
    }
}

/// Wraps the packers in pragmas that lower gcc's optimisation to this level, since it would take most of a check's time.
/// The same text ran with full optimisation in every trial.
pub(super) fn with_optimisation(level: usize, packers: &str) -> String {
    format!(
        "#ifndef __clang__
#pragma GCC push_options
#pragma GCC optimize(\"O{level}\")
#endif
{packers}
#ifndef __clang__
#pragma GCC pop_options
#endif
"
    )
}

/// Returns a C expression that makes a plan for [`HarnessOptions::variant`], or lets the export choose.
pub(super) fn plan_expression(name: &str, prepare_arguments: &[String]) -> String {
    let chosen = format!("{name}_prepare({})", prepare_arguments.join(", "));
    let later_arguments: String = prepare_arguments.iter().map(|argument| format!(", {argument}")).collect();
    let forced = format!("ft_create_plan((int)options[FT_HARNESS_VARIANT]{later_arguments})");
    format!("options[FT_HARNESS_VARIANT] < 0 ? {chosen} : {forced}")
}

/// Returns statements that declare `plan`, create it by `plan_expression`, and apply the [`HarnessOptions`].
fn create_plan(instance: &Instance, name: &str, plan_expression: &str) -> String {
    let declare_plan = format!("    {name}_plan *plan = {plan_expression};\n");
    let check_plan = "    if (!plan) {
        return \"prepare returned NULL\";
    }
";
    let check_variant = "    int is_forced = options[FT_HARNESS_VARIANT] >= 0 && !options[FT_HARNESS_MAY_REFUSE];
    if (is_forced && plan->variant != options[FT_HARNESS_VARIANT]) {
        return \"the variant refused an input that it was measured on\";
    }
";
    // A dense kernel has no values to update, and a tensor's number of entries is an argument already.
    let declare_entries = match instance.sparse_extent_symbols().len() {
        0 => return declare_plan + check_plan + check_variant,
        2 => "    int64_t entries = row_ptr[rows];\n",
        _ => "",
    };
    format!(
        "{declare_entries}    const ft_real *true_values = values;
    ft_real *nans = NULL;
    if (options[FT_HARNESS_CALLS_UPDATE]) {{
        nans = malloc((size_t)(entries + 1) * sizeof *nans);
        if (!nans) {{
            return \"out of memory\";
        }}
        values = memset(nans, 0xff, (size_t)entries * sizeof *nans);
    }}
{declare_plan}    free(nans);
{check_plan}    if (options[FT_HARNESS_CALLS_UPDATE]) {{
        {name}_update(plan, true_values);
    }}
{check_variant}"
    )
}
