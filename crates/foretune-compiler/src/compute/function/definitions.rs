//! Prints the definitions of the functions that a kernel calls.

use foretune_core::DType;

use super::{CText, Function};

/// In C, a scalar is computed in the first lane of a vector of this size, which needs no branches.
const NARROWEST_VECTOR_BYTES: usize = 16;
const PARAMETERS: [&str; 3] = ["a", "b", "c"];

/// The name and the definition of each helper that printed WGSL may call. No function's definition uses them.
pub(crate) const WGSL_SUPPORT: &[(&str, &str)] = &[
    // WGSL refuses a constant expression that is not finite, so the bits pass through a variable.
    ("ft_infinity", "fn ft_infinity() -> f32 {\n    var bits = 0x7f800000u;\n    return bitcast<f32>(bits);\n}\n"),
    ("ft_nan", "fn ft_nan() -> f32 {\n    var bits = 0x7fc00000u;\n    return bitcast<f32>(bits);\n}\n"),
    // Some drivers leave the remainder of a negative number undefined.
    (
        "ft_wrap",
        "fn ft_wrap(value: i32, modulus: i32) -> i32 {
    let period = max(modulus, 1);
    if value < 0 {
        return period - 1 - (-1 - value) % period;
    }
    if value < period {
        return value;
    }
    return value % period;
}
",
    ),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Language {
    C,
    Cuda,
    Wgsl,
}

impl Function {
    /// The name that printed code calls, with this many lanes in every argument.
    pub fn callee(&self, language: Language, lanes: usize) -> String {
        match language {
            Language::C | Language::Cuda => format!("ft_{}_v{lanes}", self.name),
            Language::Wgsl => format!("ft_{}", self.name),
        }
    }

    /// Spells each parameter, and joins them with commas.
    fn list(&self, spell: impl Fn(&str) -> String) -> String {
        Vec::from_iter(PARAMETERS[..self.arity].iter().map(|parameter| spell(parameter))).join(", ")
    }

    /// Spells a call of the scalar version for each lane of the parameters, and joins them with commas.
    fn call_in_each_lane(&self, callee: &str, lanes: usize) -> String {
        let call = |lane| format!("{callee}({})", self.list(|parameter| format!("{parameter}[{lane}]")));
        Vec::from_iter((0..lanes).map(call)).join(", ")
    }
}

/// The text that defines these functions, each for a number of lanes, and everything that they call.
pub(crate) fn definitions(calls: &[(&'static Function, usize)], language: Language, dtype: DType) -> String {
    let mut definitions = Definitions { language, dtype, names: Vec::new(), text: String::new() };
    for (function, lanes) in calls {
        match language {
            Language::C => definitions.define_in_c(function, *lanes),
            Language::Cuda => definitions.define_in_cuda(function, *lanes),
            Language::Wgsl => definitions.define_in_wgsl(function),
        }
    }
    definitions.text
}

struct Definitions {
    language: Language,
    dtype: DType,
    /// The names of what `text` already defines.
    names: Vec<String>,
    text: String,
}

impl Definitions {
    /// Appends a definition once. In C and CUDA it gets an include guard, since many kernels may share a file.
    fn add(&mut self, name: String, definition: &str) {
        if self.names.contains(&name) {
            return;
        }
        let guard = format!("{}_DEFINED", name.to_uppercase());
        self.text += &match self.language {
            Language::C | Language::Cuda => format!("#ifndef {guard}\n#define {guard}\n{definition}#endif\n\n"),
            Language::Wgsl => format!("{definition}\n"),
        };
        self.names.push(name);
    }

    fn define_in_c(&mut self, function: &Function, lanes: usize) {
        let name = function.callee(Language::C, lanes);
        let scalar = |expression: &str| {
            let parameters = function.list(|parameter| format!("ft_real {parameter}"));
            format!("FT_HELPER ft_real {name}({parameters}) {{\n    return {expression};\n}}\n")
        };
        let vector = |body: &str| {
            let parameters = function.list(|parameter| format!("ft_v$ {parameter}"));
            format!("FT_HELPER$ ft_v$ {name}({parameters}) {{\n{body}}}\n")
        };
        let definition = match (&function.c, lanes) {
            (CText::Scalar(expression), 1) => scalar(expression),
            (CText::Scalar(_), _) => {
                self.define_in_c(function, 1);
                let callee = function.callee(Language::C, 1);
                vector(&format!("    return (ft_v$){{{}}};\n", function.call_in_each_lane(&callee, lanes)))
            }
            (CText::Vector(_) | CText::Definition(_), 1) => {
                let narrowest = NARROWEST_VECTOR_BYTES / self.dtype.bytes();
                self.define_in_c(function, narrowest);
                let arguments = function.list(|parameter| format!("(ft_v{narrowest}){{{parameter}}}"));
                scalar(&format!("{}({arguments})[0]", function.callee(Language::C, narrowest)))
            }
            (CText::Vector(expression), _) => {
                self.define_c_dependencies(function, lanes);
                vector(&format!("    return {expression};\n"))
            }
            (CText::Definition(definition), _) => {
                self.define_c_dependencies(function, lanes);
                (*definition).to_owned()
            }
        };
        self.add(name, &definition.replace('$', &lanes.to_string()));
    }

    fn define_c_dependencies(&mut self, function: &Function, lanes: usize) {
        self.add("ft_real_format".to_owned(), include_str!("real_format.h"));
        self.add(format!("ft_lanes_v{lanes}"), &include_str!("lanes.h").replace('$', &lanes.to_string()));
        function.c_callees.iter().for_each(|callee| self.define_in_c(callee, lanes));
    }

    fn define_in_cuda(&mut self, function: &Function, lanes: usize) {
        let name = function.callee(Language::Cuda, lanes);
        let (value_type, body) = if lanes == 1 {
            ("ft_real".to_owned(), format!("return {};", function.cuda))
        } else {
            self.define_in_cuda(function, 1);
            let callee = function.callee(Language::Cuda, 1);
            (format!("ft_v{lanes}"), format!("return {{{{{}}}}};", function.call_in_each_lane(&callee, lanes)))
        };
        let parameters = function.list(|parameter| format!("{value_type} {parameter}"));
        let definition = format!("__device__ inline {value_type} {name}({parameters}) {{\n    {body}\n}}\n");
        self.add(name, &definition);
    }

    fn define_in_wgsl(&mut self, function: &Function) {
        self.add("ft_bits".to_owned(), include_str!("bits.wgsl"));
        function.wgsl_callees.iter().for_each(|callee| self.define_in_wgsl(callee));
        let name = function.callee(Language::Wgsl, 1);
        let parameters = function.list(|parameter| format!("{parameter}: f32"));
        let body: String = function.wgsl.lines().map(|line| format!("    {line}\n")).collect();
        let definition = format!("fn {name}({parameters}) -> f32 {{\n{body}}}\n");
        self.add(name, &definition);
    }
}
