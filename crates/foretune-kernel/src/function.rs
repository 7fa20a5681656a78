//! One function of a source, with a configuration's values fixed in it.

use std::path::{Path, PathBuf};

use foretune_core::{
    Body, CFunction, Config, Element, Expression, GpuLanguage, GpuProgram, Launch, Passing, Recipe, Settings,
    Signature, Space, Stages, Value,
};

use crate::KernelError;
use crate::arguments::Arguments;
use crate::draft::{Draft, Shape};
use crate::source::{Language, Source, definition};
use crate::text::{is_identifier, is_in_word, words};

const WRAPPER: &str = "ft_entry";
/// CUDA takes no macro in `#pragma unroll`, so Kernel Tuner makes constants of parameters with this in their name.
const UNROLL_FACTOR: &str = "loop_unroll_factor";

/// `None` for C. The error says why a configuration has no launch.
pub(crate) type Launched = Result<Option<Launch>, String>;

pub(crate) struct Function {
    pub source: Source,
    entry: String,
    /// The block, the grid, and the bytes of shared memory.
    shape: Option<[Vec<Expression>; 3]>,
}

impl Function {
    pub fn new(
        source: Source,
        entry: &str,
        shape: Option<&Shape>,
        draft: &Draft,
        space: &Space,
        default: &Config,
    ) -> Result<Self, KernelError> {
        if !is_identifier(entry)
            && (source.language != Language::Cuda || entry.is_empty() || entry.contains(char::is_control))
        {
            return Err(draft.blame(entry, format!("`{entry}` is not the name of a function")));
        }
        let parse = |sizes: &[Value]| {
            let one = |text: String| {
                Expression::parse(&text, space.parameters(), space.constants())
                    .map_err(|cause| draft.blame(&text, cause))
            };
            sizes.iter().map(Value::to_string).map(one).collect::<Result<Vec<_>, _>>()
        };
        let shape =
            match (source.language, shape) {
                (Language::C, _) => None,
                (language, Some(Shape { block, grid, shared_bytes }))
                    if (1..=3).contains(&grid.len())
                        && (usize::from(language == Language::Cuda)..=3).contains(&block.len()) =>
                {
                    Some([parse(block)?, parse(grid)?, parse(shared_bytes.as_slice())?])
                }
                _ => return Err(draft.blame(
                    "launch",
                    "a GPU kernel needs `launch = { block = [...], grid = [...] }`, with one to three sizes in each",
                )),
            };
        let function = Self { source, entry: entry.to_owned(), shape };
        function.launch(&space.settings(default), space).map_err(|why| draft.blame("launch", why))?;
        Ok(function)
    }

    /// The settings need not meet the space's constraints.
    pub fn launch(&self, settings: &Settings, space: &Space) -> Launched {
        let Some([block, grid, shared]) = &self.shape else { return Ok(None) };
        let value_of = |at: usize| {
            let parameter = &space.parameters()[at];
            settings.get(&parameter.name).unwrap_or(parameter.default_value())
        };
        let size = |expression: Option<&Expression>, otherwise: u32| {
            let size = expression
                .map_or(Ok(otherwise.into()), |own| own.size(&|at| value_of(at)))
                .map_err(|cause| cause.to_string())?;
            u32::try_from(size).map_err(|_| format!("{size} is too large for a launch"))
        };
        let axes = |sizes: &[Expression]| (0..3).map(|axis| size(sizes.get(axis), 1)).collect::<Result<Vec<_>, _>>();
        Ok(Some(Launch {
            entry: self.entry(settings),
            block: axes(block)?,
            grid: axes(grid)?.iter().map(u32::to_string).collect(),
            shared_bytes: Some(size(shared.first(), 0)?).filter(|bytes| *bytes > 0),
        }))
    }

    /// The function's name, with the values of any parameters among its template arguments.
    pub fn entry(&self, settings: &Settings) -> String {
        let words = self.entry.split_inclusive(|c| !is_in_word(c)).map(|piece| {
            let word = piece.trim_end_matches(|c| !is_in_word(c));
            settings.get(word).map_or_else(|| piece.to_owned(), |value| format!("{value}{}", &piece[word.len()..]))
        });
        words.collect()
    }

    /// In C and CUDA, `marker` comes between the definitions and the source.
    pub fn text(&self, settings: &Settings, launch: &Launched, marker: &str) -> String {
        let Source { language, text, .. } = &self.source;
        if *language == Language::Wgsl {
            // Order does not matter in WGSL, except that `enable` must come first.
            let refusal = launch.as_ref().err().map(|why| format!("const_assert false; // {why:?}\n"));
            return format!("{text}\n{}", settings.iter().map(wgsl_constant).chain(refusal).collect::<String>());
        }
        // A factor of 0 leaves the choice to the compiler.
        let is_dropped = |line: &str| {
            let ["pragma", "unroll", name] = Vec::from_iter(words(line).take(3))[..] else { return false };
            line.trim_start().starts_with('#') && self.is_unroll_factor(name) && settings.is(name, 0)
        };
        let kept: Vec<&str> = text.split('\n').map(|line| if is_dropped(line) { "" } else { line }).collect();
        format!("{}{marker}{}\n", self.preamble(settings, launch), kept.join("\n"))
    }

    fn is_unroll_factor(&self, name: &str) -> bool {
        self.source.language == Language::Cuda && name.contains(UNROLL_FACTOR)
    }

    /// The lines that come before a C or CUDA source, and before each further source.
    pub fn preamble(&self, settings: &Settings, launch: &Launched) -> String {
        let mut lines = "#define kernel_tuner 1\n".to_owned();
        lines.extend(launch.as_ref().err().map(|why| format!("#error {why:?}\n")));
        for Launch { block, grid, .. } in launch.iter().flatten() {
            let sizes =
                ["x", "y", "z"].into_iter().zip(block.iter().zip(grid)).flat_map(|(axis, (threads, blocks))| {
                    [(format!("block_size_{axis}"), threads.to_string()), (format!("grid_size_{axis}"), blocks.clone())]
                });
            lines.extend(
                sizes
                    .filter(|(name, _)| settings.get(name).is_none())
                    .map(|(name, size)| format!("#define {name} {size}\n")),
            );
        }
        lines.extend(settings.iter().map(|(name, value)| match self.is_unroll_factor(name) {
            true => format!("constexpr int {name} = {value};\n"),
            false => definition(name, value),
        }));
        lines + &self.source.forced_includes
    }

    /// How a configuration is compiled, with its values fixed in each further source.
    pub fn recipe(&self, settings: &Settings) -> Recipe {
        let further_source = |path: &PathBuf| {
            let preamble = self.preamble(settings, &Ok(None));
            let checks: String = settings.iter().filter_map(redefinition_check).collect();
            let name = self.source.relative(path);
            format!("{preamble}#include <{}>\n{}{checks}", name.display(), line_marker(path))
        };
        let further_sources = self.source.further_sources.iter().map(further_source).collect();
        Recipe { further_sources, ..self.source.recipe_for(settings) }
    }

    pub fn stages(&self, arguments: &Arguments, space: &Space, config: &Config) -> Stages {
        let settings = space.settings(config);
        let launch = self.launch(&settings, space);
        let signature = arguments.signature(self.entry(&settings), self.source.language);
        let recipe = Some(Recipe { signature: Some(signature.into()), ..self.recipe(&settings) });
        let mut source = self.text(&settings, &launch, &line_marker(&self.source.path));
        if self.source.language != Language::Wgsl {
            source.extend(settings.iter().filter_map(redefinition_check));
        }
        let language = match self.source.language {
            Language::C => {
                let (wrapper, arguments) = self.wrapper(arguments, WRAPPER);
                let probe = format!("__typeof__({}) *{} = 0;", self.entry, Signature::C_VARIABLE);
                let function = CFunction {
                    prelude: "".into(),
                    source: format!("{source}#ifdef {}\n{probe}\n#else{wrapper}#endif\n", Signature::C_MACRO),
                    entry: WRAPPER.to_owned(),
                    arguments,
                    recipe,
                };
                return Stages::new(None, Body::C(function));
            }
            Language::Cuda => GpuLanguage::Cuda,
            Language::Wgsl => GpuLanguage::Wgsl,
        };
        let (arguments, launches) = (arguments.passed.clone(), launch.into_iter().flatten().collect());
        Stages {
            unscaled: None,
            prepare: None,
            body: Body::Launches(GpuProgram { language, prelude: "".into(), source, arguments, launches, recipe }),
        }
    }

    /// A C function called `name` that calls this one, and the names of its arguments.
    pub fn wrapper(&self, arguments: &Arguments, name: &str) -> (String, Vec<String>) {
        let passed = arguments.signature(self.entry.clone(), Language::C).arguments;
        let values = passed.iter().enumerate().map(|(place, argument)| match argument.passing {
            Passing::Value => format!("*({} *)ft_arguments[{place}]", c_type(argument.element)),
            _ => format!("ft_arguments[{place}]"),
        });
        let (entry, values) = (&self.entry, values.collect::<Vec<_>>().join(", "));
        // Through a volatile pointer, the kernel is compiled as it is in an export, and not into its caller.
        let wrapper = format!(
            "\n#line 1 \"the call with the listed arguments\"\n\
             #pragma GCC diagnostic error \"-Wint-conversion\"\n\
             __attribute__((visibility(\"default\"))) const char *{name}(void *const *ft_arguments) {{\n    \
             __typeof__({entry}) *volatile ft_kernel = {entry};\n    ft_kernel({values});\n    return 0;\n}}\n"
        );
        (wrapper, passed.into_iter().map(|argument| argument.name).collect())
    }
}

/// Makes the compiler's messages about the lines that follow name this file.
fn line_marker(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    format!("#line 1 \"{}\"\n", name.replace(|c| !is_in_word(c) && c != '.', "_"))
}

/// A source's own `#define` draws only a warning, and would make every candidate the same program.
fn redefinition_check((name, value): (&str, &Value)) -> Option<String> {
    let number = match value {
        Value::Int(number) => *number,
        Value::Bool(flag) => i64::from(*flag),
        _ => return None,
    };
    Some(format!(
        "#if defined({name}) && ({name}) != {number}\n#error the source defines the parameter {name} itself: put that under #ifndef {name}\n#endif\n"
    ))
}

/// With no header, since the source may need to come before any.
fn c_type(element: Element) -> String {
    match (element, element.whole_range()) {
        (_, Some(range)) => format!("__{}INT{}_TYPE__", if range.start < 0 { "" } else { "U" }, 8 * element.bytes()),
        (Element::F16, _) => "_Float16".to_owned(),
        (Element::Bf16, _) => "__UINT16_TYPE__".to_owned(),
        (Element::F32, _) => "float".to_owned(),
        _ => "double".to_owned(),
    }
}

fn wgsl_constant((name, value): (&str, &Value)) -> String {
    let is_type = |word: &str| {
        let is_compound =
            ["vec2", "vec3", "vec4", "mat2", "mat3", "mat4", "array<"].iter().any(|start| word.starts_with(start));
        ["bool", "f16", "f32", "i32", "u32"].contains(&word) || (is_compound && !word.contains('('))
    };
    format!(
        "{} {name} = {value};\n",
        if matches!(value, Value::Word(word) if is_type(word)) { "alias" } else { "const" }
    )
}
