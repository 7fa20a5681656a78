//! How an export picks one of its variants.

/// Variants are numbered from zero, and the last is the general one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// The sizes that `prepare` takes, in its order.
    pub sizes: Vec<String>,
    /// C statements that return a variant's number. With none, the first is chosen.
    pub tree: Option<String>,
    /// For each variant but the last, the later one that takes an input which it does not fit.
    pub next: Vec<usize>,
}

impl Selection {
    /// What C calls a size that is given when the code runs.
    pub fn symbol(size: &str) -> String {
        format!("size_{size}")
    }

    /// The tree as the function `ft_choose`, whose parameters each have a type and a name.
    pub fn function(&self, parameters: &[(&str, String)]) -> String {
        let Some(tree) = &self.tree else { return String::new() };
        let declared = Vec::from_iter(parameters.iter().map(|(of, name)| format!("{of}{name}"))).join(", ");
        let unused = Vec::from_iter(parameters.iter().map(|(_, name)| format!("(void){name}"))).join(", ");
        let about = "The variant that is expected to be fastest. Any of them gives the right result.";
        format!("/* {about} */\nstatic int ft_choose({declared}) {{\n    {unused};\n{tree}}}\n\n")
    }

    /// The head of a loop whose `variant` begins at the tree's choice, and goes on to the general one.
    pub fn attempts(&self, arguments: &str) -> [String; 2] {
        self.attempts_from(&if self.tree.is_some() { format!("ft_choose({arguments})") } else { "0".to_owned() })
    }

    /// The same loop, beginning at the variant that the C expression `first` gives.
    pub fn attempts_from(&self, first: &str) -> [String; 2] {
        let next: String = self.next.iter().map(|number| format!("{number}, ")).collect();
        [
            format!("static const int next[] = {{{next}-1}}; /* Where an input goes that a variant does not fit. */"),
            format!("for (int variant = {first}; variant >= 0 && plan->variant < 0; variant = next[variant]) {{"),
        ]
    }

    /// What an export's `variant` function returns.
    pub fn name(&self, variant: usize, settings: &crate::Settings) -> String {
        match &self.tree {
            None if variant == 0 => format!("tuned: {settings}"),
            _ if variant == self.next.len() => format!("general: {settings}"),
            _ => format!("tuned {variant}: {settings}"),
        }
    }
}
