//! Declares knobs and rules. A declaration returns a handle, which both writes rules and reads configurations.
//!
//! A rule sees an inactive knob at its default, since that is how a [`Space`] pins it. A schedule sees it at its
//! *neutral* value, which has no effect. A knob that can never be active is not declared, and its handle is a constant.

use std::collections::BTreeSet;

use foretune_core::{Parameter, Rule, Settings, Space, SpaceError, Value};
use rustc_hash::FxHashMap;

use super::term::{Condition, Count, Values};

/// The number of a categorical knob that is inactive.
const NO_POSITION: usize = usize::MAX;

/// What a knob's value counts on, beyond the pattern's kind. An export has further variants for where that fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reliance {
    /// Any value but the default needs few enough columns.
    FewColumns,
    /// Any value but the default needs equalities among the matrix's values.
    EqualValues,
    /// It is a number of vectors, so narrower ones need more.
    VectorWidth,
    /// Each step of it takes more registers, of which a narrower processor has fewer.
    Registers,
}

/// The declaration of a knob.
#[derive(Clone)]
pub(super) struct Knob {
    pub name: String,
    about: &'static str,
    values: Vec<Value>,
    /// What stands for each value in [`Values`].
    pub numbers: Vec<usize>,
    /// The position of the default.
    pub default: usize,
    neutral: usize,
    pub active_when: Condition,
    is_selector: bool,
    /// Whether an estimate of the time may choose its default.
    pub is_estimated: bool,
    reliance: Option<Reliance>,
}

/// The handle of a categorical knob, whose values stand for `Meaning`s.
#[derive(Clone)]
pub(super) struct Choice<Meaning>(Vec<(Condition, Meaning)>);

/// The knobs and rules of a space. A knob's position among them is its *slot*.
#[derive(Default)]
pub(super) struct Knobs {
    pub declared: Vec<Knob>,
    pub rules: Vec<Constraint>,
    slots: FxHashMap<String, usize>,
    /// The start of the names that are being declared.
    prefix: String,
    /// The plans that hold the nest whose knobs are being declared.
    scope: Option<Condition>,
    /// For each knob, the scope that it was declared in.
    scopes: Vec<Condition>,
}

pub(super) struct Constraint {
    pub condition: Condition,
    reason: String,
    scope: Condition,
}

impl Knob {
    fn new(name: &str, about: &'static str, values: Vec<Value>, numbers: Vec<usize>, neutral: usize) -> Self {
        let (name, active_when) = (name.to_owned(), Condition::TRUE);
        Self {
            name,
            about,
            values,
            numbers,
            default: 0,
            neutral,
            active_when,
            is_selector: false,
            is_estimated: false,
            reliance: None,
        }
    }

    /// A knob for [`Knobs::count`]. Its least value is the default, and is neutral.
    pub fn count(name: &str, about: &'static str, counts: impl IntoIterator<Item = usize>) -> Self {
        let counts = Vec::from_iter(BTreeSet::from_iter(counts));
        let (values, least) = (counts.iter().copied().map(Value::from).collect(), counts[0]);
        Self::new(name, about, values, counts, least)
    }

    /// A knob for [`Knobs::flag`], which is off by default.
    pub fn flag(name: &str, about: &'static str) -> Self {
        Self::new(name, about, vec![false.into(), true.into()], vec![0, 1], 0)
    }

    /// A knob for [`Knobs::choice`], which gives it its values.
    pub fn choice(name: &str, about: &'static str) -> Self {
        Self::new(name, about, Vec::new(), Vec::new(), NO_POSITION)
    }

    /// Makes the last value that does not exceed `preferred` the default. A flag that is on counts as 1.
    pub fn default_at_most(self, preferred: usize) -> Self {
        Self { default: self.numbers.iter().rposition(|number| *number <= preferred).unwrap_or(0), ..self }
    }

    pub fn neutral(self, neutral: usize) -> Self {
        Self { neutral, ..self }
    }

    pub fn when(self, condition: impl Into<Condition>) -> Self {
        Self { active_when: self.active_when & condition, ..self }
    }

    /// Marks a knob of the whole program, which decides what other knobs are active.
    pub fn selector(self) -> Self {
        Self { is_selector: true, ..self }
    }

    /// Marks a knob that is always active, and all of whose values serve every input.
    pub fn estimated(self) -> Self {
        Self { is_estimated: true, ..self }
    }

    pub fn relies_on(self, reliance: impl Into<Option<Reliance>>) -> Self {
        Self { reliance: reliance.into(), ..self }
    }

    fn number(&self, value: &Value) -> usize {
        match value {
            Value::Bool(is_on) => usize::from(*is_on),
            Value::Int(count) => *count as usize,
            _ => self.values.iter().position(|known| known == value).unwrap_or(NO_POSITION),
        }
    }
}

impl<Meaning: Copy> Choice<Meaning> {
    /// The handle of a knob that does not exist.
    pub const ABSENT: Self = Self(Vec::new());

    /// The handle of a choice that is made without a knob.
    pub fn constant(meaning: Meaning) -> Self {
        Self(vec![(Condition::TRUE, meaning)])
    }

    /// The condition, for a rule, that the knob has one of the wanted values.
    pub fn matches(&self, is_wanted: impl Fn(Meaning) -> bool) -> Condition {
        let (wanted, others): (Vec<_>, Vec<_>) = self.0.iter().cloned().partition(|(_, meaning)| is_wanted(*meaning));
        let any = |options: Vec<(Condition, Meaning)>| Condition::any(options.into_iter().map(|(is_it, _)| is_it));
        if others.len() < wanted.len() { !any(others) } else { any(wanted) }
    }

    pub fn is(&self, wanted: Meaning) -> Condition
    where
        Meaning: PartialEq,
    {
        self.matches(|meaning| meaning == wanted)
    }

    /// What is chosen, unless the knob is absent or inactive.
    pub fn value(&self, values: &Values) -> Option<Meaning> {
        self.0.iter().find(|(is_it, _)| is_it.holds(values)).map(|(_, meaning)| *meaning)
    }
}

impl Knobs {
    /// Starts the knobs of a nest, which are active only where `scope` holds.
    pub fn enter(&mut self, prefix: &str, scope: Condition) {
        self.prefix = prefix.to_owned();
        self.scope = Some(scope);
    }

    fn scope(&self) -> Condition {
        self.scope.clone().unwrap_or(Condition::TRUE)
    }

    /// The name that a knob gets if it is declared now. Underscores after the prefix keep it apart from earlier ones.
    pub fn full_name(&self, knob: &Knob) -> String {
        let mut names = (0..).map(|underscores| format!("{}{}{}", self.prefix, "_".repeat(underscores), knob.name));
        names.find(|name| !self.slots.contains_key(name)).expect("the candidates are endless")
    }

    /// Returns the knob's slot and its full name, unless it can never be active.
    fn declare(&mut self, mut knob: Knob) -> Option<(usize, &str)> {
        if knob.active_when == Condition::FALSE {
            return None;
        }
        knob.name = self.full_name(&knob);
        let slot = self.declared.len();
        self.slots.insert(knob.name.clone(), slot);
        self.scopes.push(self.scope());
        self.declared.push(knob);
        Some((slot, &self.declared[slot].name))
    }

    pub fn count(&mut self, knob: Knob) -> Count {
        let neutral = knob.neutral;
        self.declare(knob).map_or(neutral.into(), |(slot, name)| Count::knob(slot, name))
    }

    pub fn flag(&mut self, knob: Knob) -> Condition {
        self.declare(knob).map_or(Condition::FALSE, |(slot, name)| Condition::flag(slot, name))
    }

    /// Each option is a label and what it stands for. The first is the default, and a repeated label is left out.
    pub fn choice<Label: AsRef<str>, Meaning: Copy>(
        &mut self,
        mut knob: Knob,
        options: impl IntoIterator<Item = (Label, Meaning)>,
    ) -> Choice<Meaning> {
        let mut distinct = Vec::new();
        for (label, meaning) in options {
            if !knob.values.contains(&label.as_ref().into()) {
                knob.values.push(label.as_ref().into());
                knob.numbers.push(distinct.len());
                distinct.push((label, meaning));
            }
        }
        let Some((slot, name)) = self.declare(knob.when(!distinct.is_empty())) else { return Choice::ABSENT };
        let option = |(position, (label, meaning)): (usize, (Label, Meaning))| {
            (Condition::choice(slot, name, position, label.as_ref()), meaning)
        };
        Choice(distinct.into_iter().enumerate().map(option).collect())
    }

    pub fn rule(&mut self, condition: Condition, reason: impl Into<String>) {
        if condition != Condition::TRUE {
            self.rules.push(Constraint { condition, reason: reason.into(), scope: self.scope() });
        }
    }

    pub fn slot(&self, name: &str) -> Option<usize> {
        self.slots.get(name).copied()
    }

    /// What the knob of this name relies on.
    pub fn reliance(&self, name: &str) -> Option<Reliance> {
        self.declared[self.slot(name)?].reliance
    }

    pub fn defaults(&self) -> Values {
        Values(self.declared.iter().map(|knob| knob.numbers[knob.default]).collect())
    }

    /// A configuration as a schedule sees it, from one as the rules see it. Every nest counts as active.
    pub fn neutralised(&self, pinned: &Values) -> Values {
        let number =
            |(knob, number): (&Knob, &usize)| if knob.active_when.holds(pinned) { *number } else { knob.neutral };
        Values(self.declared.iter().zip(&pinned.0).map(number).collect())
    }

    /// A configuration as a schedule sees it.
    pub fn read(&self, settings: &Settings) -> Values {
        let mut numbers = Vec::from_iter(self.declared.iter().map(|knob| knob.neutral));
        for (name, value) in settings.iter() {
            if let Some(slot) = self.slot(name) {
                numbers[slot] = self.declared[slot].number(value);
            }
        }
        Values(numbers)
    }

    pub fn space(&self) -> Result<Space, SpaceError> {
        let parameter = |(knob, scope): (&Knob, &Condition)| {
            let mut parameter =
                Parameter::new(&knob.name, knob.about, knob.values.clone()).with_default_position(knob.default);
            let condition = scope & &knob.active_when;
            parameter.active_when = (condition != Condition::TRUE).then(|| condition.to_string());
            if knob.is_selector { parameter.selector() } else { parameter }
        };
        // An inactive nest has its defaults, so a rule that those meet needs no mention of the plans.
        let defaults = self.defaults();
        let rule = |Constraint { condition, reason, scope }: &Constraint| {
            let condition = if condition.holds(&defaults) { condition.clone() } else { scope.implies(condition) };
            Rule::new(condition.to_string(), reason)
        };
        Space::new(
            self.declared.iter().zip(&self.scopes).map(parameter).collect(),
            self.rules.iter().map(rule).collect(),
        )
    }
}

/// The powers of two from 1 to `max`, which are the usual values of a knob.
pub(super) fn powers_of_two(max: usize) -> impl Iterator<Item = usize> + Clone {
    (0..usize::BITS).map(|exponent| 1 << exponent).take_while(move |value| *value <= max)
}
