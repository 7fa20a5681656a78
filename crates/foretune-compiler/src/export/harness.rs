//! C that follows an export's own text, and lets a worker run it.

use foretune_core::{CFunction, Prepare};

use crate::instance::Instance;
use crate::names::argument_name;
use crate::packing::{entry_opening, input_arguments};

const PREPARE: &str = "ft_harness_prepare";
const RUN: &str = "ft_harness_run";

/// How the harness uses an export.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    /// The variant that must run. With none, the export chooses.
    pub variant: Option<usize>,
    /// `prepare` is given NaNs, and `update` then sets the true values.
    pub updates: bool,
    /// On the host, the output lies one element past a cache line, so that no store to it can stream.
    pub misaligns_output: bool,
}

/// An export's host code, followed by the entry points that a worker calls.
#[derive(Clone)]
pub(crate) struct Harness(String);

impl Harness {
    /// For an export that runs on the host. `arguments` are those of its `prepare`.
    pub(super) fn on_host(instance: &Instance, name: &str, source: &str, arguments: &[String]) -> Self {
        let dense = instance.kernel.dense.len();
        let inputs: String = (0..dense).map(|position| format!("arguments[{position}], ")).collect();
        Self(format!(
            "{source}
static {name}_plan *ft_harness_plan;
static ft_real *ft_harness_output;
static size_t ft_harness_bytes;

{opening}    {name}_free(ft_harness_plan);
    free(ft_harness_output);
    ft_harness_plan = NULL;
    ft_harness_output = NULL;
{planning}    ft_harness_plan = plan;
    ft_harness_bytes = (size_t)({outputs}) * sizeof(ft_real);
    if (options[2] && posix_memalign((void **)&ft_harness_output, 64, ft_harness_bytes + sizeof(ft_real))) return \"out of memory\";
    return NULL;
}}

const char *{RUN}(void *const *arguments) {{
    ft_real *output = arguments[{dense}];
    if (ft_harness_output) output = memcpy(ft_harness_output + 1, output, ft_harness_bytes);
    {name}_run(ft_harness_plan, {inputs}output);
    if (ft_harness_output) memcpy(arguments[{dense}], output, ft_harness_bytes);
    return NULL;
}}
",
            opening = entry_opening(instance, PREPARE),
            planning = planning(instance, name, &forced_or_chosen(name, arguments)),
            outputs = instance.length_in_c(&instance.kernel.output, "(int64_t)1"),
        ))
    }

    /// For the host code of an export that runs on a GPU. The C expression `call` makes a plan, whose buffers are then
    /// handed over to the worker as a packer's would be.
    pub(super) fn for_device(instance: &Instance, name: &str, source: &str, call: &str) -> Self {
        let opening = entry_opening(instance, PREPARE);
        let planning = planning(instance, name, call);
        Self(format!(
            "{source}\n{opening}{planning}    *packed = plan->packed;\n    free(plan);\n    return NULL;\n}}\n"
        ))
    }

    pub fn prepare(&self, instance: &Instance, usage: Usage) -> Prepare {
        let arguments = input_arguments(instance).into_iter().map(|(_, name)| name).collect();
        let variant = usage.variant.map_or(-1, |number| number as i64);
        let options = vec![variant, usage.updates.into(), usage.misaligns_output.into()];
        Prepare { function: self.function(PREPARE, arguments), options }
    }

    /// Only a harness on the host has this function. It shares its text, and so its library, with [`Self::prepare`].
    pub fn run(&self, instance: &Instance) -> CFunction {
        self.function(RUN, instance.kernel.operands().map(argument_name).collect())
    }

    fn function(&self, entry: &str, arguments: Vec<String>) -> CFunction {
        CFunction { prelude: "".into(), source: self.0.clone(), entry: entry.to_owned(), arguments, recipe: None }
    }
}

/// Optimising the packers would take most of a check's time. Their text ran, optimised, in every trial.
pub(super) fn unoptimised(packers: &str) -> String {
    let for_gcc = |pragmas: &str| format!("#ifndef __clang__\n{pragmas}\n#endif\n");
    let opening = for_gcc("#pragma GCC push_options\n#pragma GCC optimize(\"O0\")");
    format!("{opening}{packers}\n{}", for_gcc("#pragma GCC pop_options"))
}

/// A C expression that makes the plan of [`Usage::variant`].
pub(super) fn forced_or_chosen(name: &str, arguments: &[String]) -> String {
    let following: String = arguments.iter().map(|argument| format!(", {argument}")).collect();
    format!("options[0] < 0 ? {name}_prepare({}) : ft_plan_from((int)options[0]{following})", arguments.join(", "))
}

/// Statements that declare `plan`, and make it by `call` as the options of [`Harness::prepare`] say.
fn planning(instance: &Instance, name: &str, call: &str) -> String {
    let making = format!("    {name}_plan *plan = {call};\n");
    let checking = "    if (!plan) return \"prepare returned NULL\";
    if (options[0] >= 0 && plan->variant != options[0]) return \"the variant refused an input that it was measured on\";
";
    let entries = match instance.modes().len() {
        0 => return making + checking,
        2 => "    int64_t entries = row_ptr[rows];\n",
        _ => "",
    };
    format!(
        "{entries}    const ft_real *true_values = values;
    ft_real *nans = NULL;
    if (options[1]) {{
        nans = malloc((size_t)(entries + 1) * sizeof *nans);
        if (!nans) return \"out of memory\";
        values = memset(nans, 0xff, (size_t)entries * sizeof *nans);
    }}
{making}    free(nans);
{checking}    if (options[1]) {name}_update(plan, true_values);
"
    )
}
