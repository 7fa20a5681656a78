//! A kernel's formulas as C, in the sizes that vary: the ranged ones, and those that follow from them.

use std::collections::{BTreeMap, BTreeSet};

use foretune_core::{Binding, Constants, Expression, Parameter, Selection, Settings, Value};

use crate::arguments::{Argument, Data};
use crate::draft::{PROBLEM_SIZES, Values};
use crate::source::Source;
use crate::text::words;
use crate::{KernelError, Language, UserKernel};

pub(super) struct Formulas<'a> {
    kernel: &'a UserKernel,
    /// The knobs, and then every size.
    names: Vec<Parameter>,
    ranged: BTreeSet<String>,
    /// The sizes that follow from the ranged ones, with their formulas, each after those that it names.
    derived: Vec<(&'a String, &'a Value)>,
}

impl<'a> Formulas<'a> {
    pub fn new(
        kernel: &'a UserKernel,
        given: &BTreeMap<String, u64>,
        ranged: &BTreeSet<String>,
    ) -> Result<Self, KernelError> {
        let sizes = kernel.sizes.iter().map(|(name, size)| Parameter::new(name, "", [*size as usize]));
        let names = kernel.space.parameters().iter().cloned().chain(sizes).collect();
        let mut own = Self { kernel, names, ranged: ranged.clone(), derived: Vec::new() };
        for (name, formula) in kernel.draft.sizes.iter().filter(|(name, _)| !given.contains_key(name)) {
            if own.varies(&formula.to_string()) {
                own.derived.push((name, formula));
            }
        }
        for knob in &kernel.draft.parameters {
            if let Values::Text(text) = &knob.values
                && own.varies(text)
            {
                let why = format!(
                    "the values of `{}` depend on a size that is a range; list them all, and add a constraint",
                    knob.name
                );
                return Err(kernel.draft.blame(text, why));
            }
        }
        Ok(own)
    }

    fn is_varying(&self, size: &str) -> bool {
        self.ranged.contains(size) || self.derived.iter().any(|(name, _)| *name == size)
    }

    fn varies(&self, text: &str) -> bool {
        words(text).any(|word| self.is_varying(word) || word == "ProblemSize")
    }

    /// A launch's sizes are macros too. A source that uses one of them would be another at each size.
    pub fn ensure_one_source(&self, source: &Source) -> Result<(), KernelError> {
        let Some(shape) = &self.kernel.draft.launch else { return Ok(()) };
        let texts = || [&source.text].into_iter().chain(source.headers.iter().map(|header| &header.text));
        for (kind, sizes) in [("block", &shape.block), ("grid", &shape.grid)] {
            for (axis, _) in "xyz".chars().zip(sizes).filter(|(_, size)| self.varies(&size.to_string())) {
                let name = format!("{kind}_size_{axis}");
                if self.names.iter().all(|own| own.name != name)
                    && texts().any(|text| words(text).any(|word| word == name))
                {
                    let why = format!(
                        "the source uses the macro `{name}`, which depends on a size that is a range; use `{kind}Dim.{axis}`"
                    );
                    return Err(self.kernel.draft.blame("launch", why));
                }
            }
        }
        Ok(())
    }

    pub fn in_c(&self, formula: &Value, settings: &Settings) -> Result<String, KernelError> {
        let mut text = formula.to_string();
        // T1 files name their sizes so too.
        for (place, size) in PROBLEM_SIZES.iter().enumerate() {
            text = text.replace(&format!("ProblemSize[{place}]"), size);
        }
        let bind = |own: &Parameter| match self.is_varying(&own.name) {
            true => Binding::Variable(Selection::symbol(&own.name)),
            false => Binding::Known(settings.get(&own.name).unwrap_or(own.default_value()).clone()),
        };
        let bindings = Vec::from_iter(self.names.iter().map(bind));
        let translated = Expression::parse(&text, &self.names, &Constants::new()).and_then(|own| own.in_c(&bindings));
        translated.map_err(|cause| self.kernel.draft.blame(&formula.to_string(), cause))
    }

    /// Statements that declare the derived sizes.
    pub fn declarations(&self) -> Result<String, KernelError> {
        let declare = |(name, formula): &(&String, &Value)| {
            let (symbol, value) = (Selection::symbol(name), self.in_c(formula, &Settings::default())?);
            Ok(format!(
                "    double {symbol} = {value};\n    if ({symbol} < 0 || {symbol} != ft_floor({symbol})) return 0;\n"
            ))
        };
        self.derived.iter().map(declare).collect()
    }

    /// The constraints that depend on the sizes, as they are written and in C.
    pub fn preconditions(&self, settings: &Settings) -> Result<Vec<(&'a str, String)>, KernelError> {
        let varying = self.kernel.draft.constraints.iter().filter(|text| self.varies(text));
        varying.map(|text| Ok((&**text, self.in_c(&text.as_str().into(), settings)?))).collect()
    }

    /// For CUDA: the block and the grid along three axes, and the bytes of shared memory.
    pub fn launch(&self, settings: &Settings) -> Result<Vec<String>, KernelError> {
        let shape = self.kernel.draft.launch.as_ref().filter(|_| self.kernel.draft.language() == Ok(Language::Cuda));
        let Some(shape) = shape else { return Ok(Vec::new()) };
        let axes = [&shape.block, &shape.grid]
            .into_iter()
            .flat_map(|own| (0..3).map(|axis| own.get(axis).unwrap_or(&Value::Int(1))));
        axes.chain([shape.shared_bytes.as_ref().unwrap_or(&Value::Int(0))])
            .map(|size| self.in_c(size, settings))
            .collect()
    }

    /// The formula of a scalar that follows from the sizes, and so is not the caller's to give.
    pub fn value_of<'b>(&self, argument: &'b Argument) -> Option<&'b Value> {
        let Some(Data::Fill(formula @ Value::Word(text))) = &argument.data else { return None };
        let names_size = self.varies(text) || words(text).any(|word| self.names.iter().any(|own| own.name == word));
        (argument.is_by_value() && names_size).then_some(formula)
    }

    pub fn length_of(&self, argument: &Argument, settings: &Settings) -> Result<String, KernelError> {
        let operands = &self.kernel.program()?.problem.operands;
        let fixed = operands.iter().find(|own| own.name == argument.name).map_or(1, |own| own.length);
        self.in_c(argument.length.as_ref().unwrap_or(&fixed.into()), settings)
    }
}
