//! Several configurations of a user's kernel behind one `prepare` and `run`, which take its sizes.
//!
//! Each variant is a file of its own, as it was when it was measured. `formulas` turns the constraints, the launch and
//! the scalars into C, `variant` writes those files, and this one the interface.

mod checks;
mod formulas;
mod variant;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use foretune_core::{Access, Element, Expression, Selection, Settings};

use self::formulas::Formulas;
use self::variant::renaming;
use crate::arguments::{Argument, Memory};
use crate::export::comment;
use crate::text::is_in_word;
use crate::{ExportedFile, KernelError, Language, Program, UserKernel};

pub struct Dispatcher<'a> {
    kernel: &'a UserKernel,
    program: &'a Program,
    formulas: Formulas<'a>,
}

/// The names that a C variant's source defines for the linker, which only a compiler can tell.
pub type GlobalSymbols = Vec<String>;

fn header_type(element: Element, is_scalar: bool) -> String {
    match (element, element.whole_range()) {
        (_, Some(range)) => format!("{}int{}_t", if range.start < 0 { "" } else { "u" }, 8 * element.bytes()),
        (Element::F32, _) => "float".to_owned(),
        (Element::F64, _) => "double".to_owned(),
        _ => if is_scalar { "uint16_t" } else { "void" }.to_owned(),
    }
}

fn c_name(argument: &Argument) -> String {
    format!("op_{}", argument.name.replace(|c| !is_in_word(c), "_"))
}

impl<'a> Dispatcher<'a> {
    /// The kernel was loaded with the `given` sizes. It refuses one whose code or space would change with the `ranged` among them.
    pub fn new(
        kernel: &'a UserKernel,
        given: &BTreeMap<String, u64>,
        ranged: &BTreeSet<String>,
    ) -> Result<Self, KernelError> {
        let own = Self { kernel, program: kernel.program()?, formulas: Formulas::new(kernel, given, ranged)? };
        own.formulas.ensure_one_source(&own.program.function.source)?;
        let default = kernel.space.settings(&kernel.default);
        // Writing a source once finds any formula that C cannot express, before anything is measured.
        own.source("", "", &[default], &Selection::default())?;
        Ok(own)
    }

    /// The names of a variant's files: its source's, and then its further sources'.
    pub fn files(&self, name: &str, variant: usize) -> Vec<PathBuf> {
        let prefix = format!("{name}_variant{variant}");
        let main = Path::new(&prefix).with_extension(self.program.language().extension());
        [main].into_iter().chain(self.program.further_paths(&prefix)).collect()
    }

    /// The interface, the variants, and the copies of further sources and headers. Each begins with `remark`.
    pub fn export(
        &self,
        variants: &[(Settings, GlobalSymbols)],
        selection: &Selection,
        name: &str,
        remark: &str,
    ) -> Result<Vec<ExportedFile>, KernelError> {
        let (language, settings) = (self.program.language(), Vec::from_iter(variants.iter().map(|own| own.0.clone())));
        let names = settings.iter().enumerate().map(|(number, own)| comment(&selection.name(number, own)));
        let files = comment(&format!("Build {name}.{0} and every {name}_variant*.{0}.", language.extension()));
        let opening = comment(remark) + &files + &self.program.flags_comment(name) + &names.collect::<String>();
        let file = |path: PathBuf, text| ExportedFile { path, text, original: None };
        let mut files = vec![
            file(
                Path::new(name).with_extension(language.extension()),
                self.source(name, &opening, &settings, selection)?,
            ),
            file(Path::new(name).with_extension("h"), self.header(name, &opening, selection)),
        ];
        for (number, (settings, symbols)) in variants.iter().enumerate() {
            let prefix = format!("{name}_variant{number}");
            let label = comment(remark) + &comment(&settings.to_string());
            let text = label.clone() + &self.variant(&prefix, settings, symbols);
            files.push(file(self.files(name, number).swap_remove(0), text));
            files.extend(self.program.further_files(name, &prefix, settings, &(label + &renaming(&prefix, symbols))));
        }
        let headers = self.program.copies(name, remark).into_iter();
        files.extend(headers.map(|header| ExportedFile { text: self.unlinked(&header.text), ..header }));
        Ok(files)
    }

    fn is_cuda(&self) -> bool {
        self.program.language() == Language::Cuda
    }

    fn arguments(&self) -> &[Argument] {
        &self.kernel.draft.arguments
    }

    /// The signatures of `prepare` and `run`.
    fn signatures(&self, name: &str, selection: &Selection) -> [String; 2] {
        let sizes = Vec::from_iter(selection.sizes.iter().map(|size| format!("int64_t {}", Selection::symbol(size))));
        let parameter = |own: &Argument| {
            let of = header_type(own.element, own.is_scalar);
            match own.access {
                _ if own.is_by_value() => format!(", {of} {}", c_name(own)),
                Access::In => format!(", const {of} *{}", c_name(own)),
                _ => format!(", {of} *{}", c_name(own)),
            }
        };
        let passed = self.arguments().iter().filter(|own| self.formulas.value_of(own).is_none());
        let (result, stream) = if self.is_cuda() { ("cudaError_t", ", cudaStream_t stream") } else { ("void", "") };
        [
            format!("{name}_plan *{name}_prepare({})", sizes.join(", ")),
            format!("{result} {name}_run({name}_plan *plan{}{stream})", passed.map(parameter).collect::<String>()),
        ]
    }

    fn header(&self, name: &str, opening: &str, selection: &Selection) -> String {
        let [prepare, run] = self.signatures(name, selection);
        let runtime = if self.is_cuda() { "#include <cuda_runtime_api.h>\n" } else { "" };
        let sharing = match self.constants().next() {
            Some(_) => {
                "\n * It copies to constant memory, which all plans share, so no two runs may overlap on one device."
            }
            None => "\n * It only reads the plan, so calls may overlap as far as the kernel's own code allows.",
        };
        format!(
            "{opening}
#ifndef FORETUNE_{name}_H
#define FORETUNE_{name}_H

#include <stdint.h>
{runtime}
#ifdef __cplusplus
extern \"C\" {{
#endif

typedef struct {name}_plan {name}_plan;

/* Returns NULL where the sizes meet no variant's constraints. */
{prepare};

/* Takes the kernel's arguments in their order, but for the scalars that follow from the sizes.{sharing} */
{run};

const char *{name}_variant(const {name}_plan *plan);

void {name}_free({name}_plan *plan);

#ifdef __cplusplus
}}
#endif

#endif
"
        )
    }

    /// Sets the plan up for a variant, and says whether the sizes meet its constraints.
    fn fitting(&self, variants: &[Settings]) -> Result<String, KernelError> {
        let (mut text, any) = (self.formulas.declarations()?, &variants[0]);
        for (argument, value) in self.arguments().iter().filter_map(|own| Some((own, self.formulas.value_of(own)?))) {
            let (value, of) = (self.formulas.in_c(value, any)?, header_type(argument.element, true));
            text.extend(argument.element.whole_range().map(|range| {
                format!("    if (!({}.0 <= {value} && {value} < {}.0)) return 0;\n", range.start, range.end)
            }));
            text += &format!("    plan->{} = ({of}){value};\n", c_name(argument));
        }
        for (place, argument) in self.constants().enumerate() {
            let length = self.formulas.length_of(argument, any)?;
            text += &format!("    plan->bytes[{place}] = (size_t){length} * {};\n", argument.element.bytes());
        }
        for (number, settings) in variants.iter().enumerate() {
            text += &format!("    if (variant == {number}) {{\n");
            for (rule, condition) in self.formulas.preconditions(settings)? {
                text += &format!("        {}        if ({condition} == 0) return 0;\n", comment(rule));
            }
            for (place, size) in self.formulas.launch(settings)?.iter().enumerate() {
                text += &format!("        launch[{place}] = {size};\n");
            }
            text += "    }\n";
        }
        let launch = "    for (int n = 0; n < 7; n++) {
        if (!(0 <= launch[n] && launch[n] <= (n == 4 || n == 5 ? 65535 : INT32_MAX))) return 0;
        plan->launch[n] = (unsigned)launch[n];
    }
    double threads = launch[0] * launch[1] * launch[2];
    if (threads < 1 || threads > 1024 || launch[2] > 64) return 0;
";
        let (before, after) = if self.is_cuda() { ("    double launch[7];\n", launch) } else { ("", "") };
        Ok(format!("    int undefined = 0;\n{before}{text}{after}    return !undefined;\n"))
    }

    /// The arguments that are copied to CUDA's constant memory.
    fn constants(&self) -> impl Iterator<Item = &Argument> {
        self.arguments().iter().filter(|own| own.memory != Memory::Global && self.is_cuda())
    }

    fn source(
        &self,
        name: &str,
        opening: &str,
        variants: &[Settings],
        selection: &Selection,
    ) -> Result<String, KernelError> {
        let [prepare, run] = self.signatures(name, selection);
        let symbols = Vec::from_iter(selection.sizes.iter().map(|size| Selection::symbol(size)));
        let supplied = self.arguments().iter().filter(|own| self.formulas.value_of(own).is_some());
        let mut fields: String =
            supplied.map(|own| format!("    {} {};\n", header_type(own.element, true), c_name(own))).collect();
        let address = |own: &Argument| match own.memory {
            _ if self.formulas.value_of(own).is_some() => format!("&plan->{}, ", c_name(own)),
            _ if own.is_by_value() => format!("&{}, ", c_name(own)),
            Memory::Global | Memory::Both if self.is_cuda() => format!("(void *)&{}, ", c_name(own)),
            Memory::Constant => String::new(),
            _ => format!("(void *){}, ", c_name(own)),
        };
        let mut body =
            format!("    void *arguments[] = {{{}}};\n", self.arguments().iter().map(address).collect::<String>());
        if self.is_cuda() {
            let constants: String = self.constants().map(|own| format!("{}, ", c_name(own))).collect();
            let count = self.constants().count() + 1;
            fields += &format!(
                "    /* The block, the grid and the shared bytes. */\n    unsigned launch[7];\n    size_t bytes[{count}];\n"
            );
            body += &format!("    const void *constants[] = {{{constants}NULL}};\n");
        }
        let (mut declared, mut names) = (String::new(), String::new());
        for (number, settings) in variants.iter().enumerate() {
            let function = format!("{name}_variant{number}");
            declared += &format!("{};\n", self.variant_signature(&function));
            names += &format!(
                "        {:?},\n",
                selection.name(number, settings).replace(|c: char| !c.is_ascii() || c == '?', "_")
            );
            body += &match self.is_cuda() {
                true => format!(
                    "    if (plan->variant == {number}) return {function}(arguments, plan->launch, constants, plan->bytes, stream);\n"
                ),
                false => format!("    if (plan->variant == {number}) {function}(arguments);\n"),
            };
        }
        body.extend(self.is_cuda().then_some("    return cudaErrorInvalidValue;\n"));
        let sizes = Vec::from_iter(symbols.iter().map(|own| ("int64_t ", own.clone())));
        let passed = symbols.join(", ");
        let [next, attempts] = selection.attempts(&passed);
        Ok(format!(
            "{opening}
#include \"{name}.h\"

#include <stdlib.h>

{support}
{declared}
struct {name}_plan {{
    int variant;
{fields}}};

{selector}static int ft_fits({name}_plan *plan, int variant{doubles}) {{
    (void)plan, (void)variant{unused};
{fitting}}}

{prepare} {{
{ranges}    {name}_plan *plan = ({name}_plan *)calloc(1, sizeof *plan);
    if (!plan) return NULL;
    plan->variant = -1;
    {next}
    {attempts}
        if (ft_fits(plan, variant, {passed})) plan->variant = variant;
    }}
    for (int variant = 0; variant < {count} && plan->variant < 0; variant++)
        if (ft_fits(plan, variant, {passed})) plan->variant = variant;
    return plan->variant < 0 ? free(plan), ({name}_plan *)NULL : plan;
}}

{run} {{
{body}}}

const char *{name}_variant(const {name}_plan *plan) {{
    static const char *const names[] = {{
{names}    }};
    return names[plan->variant];
}}

void {name}_free({name}_plan *plan) {{ free(plan); }}
",
            support = Expression::C_SUPPORT,
            selector = selection.function(&sizes),
            doubles = symbols.iter().map(|own| format!(", double {own}")).collect::<String>(),
            unused = symbols.iter().map(|own| format!(", (void){own}")).collect::<String>(),
            fitting = self.fitting(variants)?,
            ranges = symbols.iter().map(|own| format!("    if ({own} < 0) return NULL;\n")).collect::<String>(),
            count = variants.len(),
        ))
    }
}
