//! Naming one nest's knobs. Those of the first have plain names, and those of the second begin with `sum2_`.

use foretune_core::{Parameter, Rule, Settings, Space, SpaceError, Value};

use super::Nest;

fn prefix(nest: &Nest) -> String {
    if nest.number == 0 { String::new() } else { format!("sum{}_", nest.number + 1) }
}

pub(super) fn own_settings(nest: &Nest, settings: &Settings) -> Settings {
    if nest.number == 0 {
        return settings.clone();
    }
    let prefix = prefix(nest);
    settings.iter().filter_map(|(name, value)| Some((name.strip_prefix(&prefix)?, value.clone()))).collect()
}

/// Conditions write a knob as `$name`.
#[derive(Default)]
pub(super) struct Knobs {
    prefix: String,
    parameters: Vec<Parameter>,
    rules: Vec<Rule>,
}

impl Knobs {
    pub fn space(nests: &[Nest], derive: impl Fn(&Nest, &mut Self)) -> Result<Space, SpaceError> {
        let mut knobs = Self::default();
        for nest in nests {
            knobs.prefix = prefix(nest);
            derive(nest, &mut knobs);
        }
        Space::new(knobs.parameters, knobs.rules)
    }

    pub fn add(&mut self, mut parameter: Parameter) {
        parameter.name.insert_str(0, &self.prefix);
        parameter.active_when = parameter.active_when.map(|condition| condition.replace('$', &self.prefix));
        self.parameters.push(parameter);
    }

    pub fn rule(&mut self, condition: impl AsRef<str>, reason: impl Into<String>) {
        self.rules.push(Rule::new(condition.as_ref().replace('$', &self.prefix), reason));
    }

    /// The knob as a condition writes it, or 1 if there is none.
    pub fn or_one(&self, name: &str) -> String {
        let exists = self.parameters.iter().any(|own| own.name.strip_prefix(&self.prefix) == Some(name));
        if exists { format!("${name}") } else { "1".to_owned() }
    }
}

/// A knob whose values are words, of which the first is the default.
pub(super) fn choice<'a>(name: &str, about: &str, words: impl IntoIterator<Item = &'a str>) -> Parameter {
    let mut values: Vec<Value> = Vec::new();
    for word in words.into_iter().map(Value::from) {
        if !values.contains(&word) {
            values.push(word);
        }
    }
    Parameter::new(name, about, values)
}

/// A knob whose values are counts, of which the least is the default.
pub(super) fn counts(name: &str, about: &str, values: impl IntoIterator<Item = usize>) -> Parameter {
    Parameter::new(name, about, std::collections::BTreeSet::from_iter(values))
}

/// A product as a condition writes it, without the factors that are 1.
pub(super) fn product(factors: impl IntoIterator<Item = String>) -> String {
    let factors = Vec::from_iter(factors.into_iter().filter(|factor| factor != "1"));
    if factors.is_empty() { "1".to_owned() } else { factors.join(" * ") }
}

impl Nest {
    /// The index that a knob names.
    pub(super) fn named_by(&self, settings: &Settings, knob: &str) -> Option<usize> {
        self.looped().into_iter().find(|index| settings.is(knob, &*self.indices[*index].name))
    }

    /// For each index, the value of the knob that is named after it, such as `tile_i`.
    pub(super) fn counts(&self, settings: &Settings, knob: &str) -> Vec<Option<usize>> {
        self.indices.iter().map(|index| settings.count(&format!("{knob}_{}", index.name))).collect()
    }
}
