//! What a kernel's files say, in one form for both formats, and the space that follows from it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use foretune_core::{Config, Constant, Constants, Expression, MOST_VALUES, Parameter, Rule, Space, SpaceError, Value};
use serde::Deserialize;

use crate::arguments::Argument;
use crate::error::suggestion;
use crate::source::Language;
use crate::text::{has_extension, is_identifier};
use crate::{KernelError, manifest, t1};

/// The sizes that make up a T1 file's `ProblemSize`.
pub(crate) const PROBLEM_SIZES: [&str; 3] = ["size_x", "size_y", "size_z"];

#[derive(Default)]
pub(crate) struct Draft {
    /// The file that was named and then any T1 file that it draws on, with their texts.
    pub files: Vec<(PathBuf, String)>,
    pub source: Option<PathBuf>,
    /// As a T1 file names it. Otherwise the source's extension tells.
    pub language: Option<String>,
    pub entry: Option<String>,
    pub reference: Option<ReferenceFunction>,
    pub parameters: Vec<Knob>,
    pub constraints: Vec<String>,
    /// Each may use those before it.
    pub sizes: Vec<(String, Value)>,
    pub flags: Vec<String>,
    /// What relative paths in the flags start from.
    pub flags_folder: PathBuf,
    pub include: Vec<PathBuf>,
    pub arguments: Vec<Argument>,
    pub has_t1_arguments: bool,
    /// Why a T1 file's arguments cannot be used.
    pub unsupported: Option<String>,
    pub launch: Option<Shape>,
}

pub(crate) struct Knob {
    pub name: String,
    pub values: Values,
    /// Otherwise it is the first value.
    pub default: Option<Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`Values` must be a list, or the Python text of one")]
pub(crate) enum Values {
    /// An expression that gives the list.
    Text(String),
    List(Vec<Value>),
}

/// Each size is a number or an expression.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Shape {
    #[serde(default)]
    pub block: Vec<Value>,
    pub grid: Vec<Value>,
    pub shared_bytes: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReferenceFunction {
    pub entry: String,
    pub source: Option<PathBuf>,
    pub launch: Option<Shape>,
}

impl Draft {
    pub fn read(path: &Path) -> Result<Self, KernelError> {
        if has_extension(path, "toml") { manifest::read(path) } else { t1::read(path) }
    }

    pub fn error(&self, message: impl Display) -> KernelError {
        KernelError::new(&self.files[0].0, message)
    }

    /// An error at the first place where the files have these words, preferably as a whole string.
    pub fn blame(&self, words: &str, message: impl Display) -> KernelError {
        let find = |words: &str| {
            self.files
                .iter()
                .find_map(|(path, text)| Some(KernelError::new(path, &message).at(text, text.find(words)?)))
        };
        find(&format!("\"{words}\"")).or_else(|| find(words)).unwrap_or_else(|| self.error(&message))
    }

    pub fn name(&self) -> String {
        let stem = || self.files[0].0.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        self.entry.as_ref().and_then(|entry| entry.split('<').next()).map_or_else(stem, |name| name.trim().to_owned())
    }

    pub fn language(&self) -> Result<Language, KernelError> {
        let source =
            self.source.as_ref().ok_or_else(|| self.error("it names no `source`, so the kernel cannot be run"))?;
        Language::of(self.language.as_deref(), source).map_err(|why| self.error(why))
    }

    pub fn sizes(&self, given: &BTreeMap<String, u64>) -> Result<BTreeMap<String, u64>, KernelError> {
        let names = || self.sizes.iter().map(|(name, _)| name.as_str());
        if let Some(unknown) = given.keys().find(|name| names().all(|known| known != *name)) {
            let (known, hint) = (names().collect::<Vec<_>>().join(", "), suggestion(unknown, names()));
            return Err(self.error(format!("there is no size `{unknown}` among [{known}]{hint}")));
        }
        let mut sizes = BTreeMap::new();
        for (name, formula) in &self.sizes {
            let text = formula.to_string();
            let size =
                given.get(name).copied().map_or_else(|| Expression::constant_size(&text, &constants(&sizes)), Ok);
            match size.map_err(|cause| self.blame(&text, cause))? {
                size if i64::try_from(size).is_ok() => sizes.insert(name.clone(), size),
                size => return Err(self.error(format!("{size} is too large for `{name}`"))),
            };
        }
        Ok(sizes)
    }

    /// The space, and its default configuration.
    pub fn space(
        &self,
        sizes: &BTreeMap<String, u64>,
        notes: &mut Vec<String>,
    ) -> Result<(Space, Config), KernelError> {
        let (constants, mut parameters) = (constants(sizes), Vec::<Parameter>::new());
        for knob in &self.parameters {
            if constants.contains_key(&knob.name) || parameters.iter().any(|earlier| earlier.name == knob.name) {
                return Err(self.blame(&knob.name, format!("`{}` is defined twice", knob.name)));
            }
            parameters.push(self.parameter(knob, &constants, notes)?);
        }
        if parameters.is_empty() {
            return Err(self.error("it has no parameters, so there is nothing to tune"));
        }
        let rules = self.constraints.iter().map(|condition| Rule::new(condition, "")).collect();
        let space = Space::checked(parameters, rules, constants).map_err(|cause| match &cause {
            SpaceError::Expression(error) => self.blame(&error.text, &cause),
            SpaceError::Empty { constraint, .. } => self.blame(constraint, &cause),
            _ => self.error(cause),
        })?;
        let default = space.starting_point().ok_or_else(|| self.error("no valid configuration was found"))?;
        notes.extend(space.broken_by_default().map(|Rule { condition, .. }| {
            format!(
                "the default breaks `{condition}`, so the nearest valid point takes its place: {}",
                space.settings(&default)
            )
        }));
        Ok((space, default))
    }

    fn parameter(&self, knob: &Knob, constants: &Constants, notes: &mut Vec<String>) -> Result<Parameter, KernelError> {
        let Knob { name, values, default } = knob;
        let values = match values {
            Values::Text(text) => Expression::list(text, constants).map_err(|cause| self.blame(text, cause))?,
            Values::List(list) => list.clone(),
        };
        let is_writable = |value: &Value| match value {
            Value::Word(word) => !word.contains(char::is_control) && !word.ends_with('\\'),
            other => other.number().is_none_or(f64::is_finite),
        };
        let refuse = |objection: &str| Err(self.blame(name, format!("the parameter `{name}` {objection}")));
        if !is_identifier(name) {
            return refuse("must be letters, digits and underscores, and not begin with a digit");
        }
        if !values.iter().all(is_writable) {
            return refuse("has a value that is not a finite number or one line of text");
        }
        if !(1..=MOST_VALUES).contains(&values.len()) {
            return refuse(&format!("has {} values, and may have from 1 to {MOST_VALUES}", values.len()));
        }
        let wanted = default.as_ref().unwrap_or(&values[0]);
        let distance = |value: &Value| value.number().zip(wanted.number()).map_or(f64::MAX, |(a, b)| (a - b).abs());
        let default = values.iter().find(|value| *value == wanted).unwrap_or_else(|| {
            let nearest = values.iter().min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(&values[0]);
            notes.push(format!("the default {name}={wanted} is not among its values, so {nearest} takes its place"));
            nearest
        });
        Ok(Parameter::sorted(name, values.clone(), default))
    }
}

fn constants(sizes: &BTreeMap<String, u64>) -> Constants {
    let value = |size: &u64| Value::Int(*size as i64);
    let problem: Vec<Value> = PROBLEM_SIZES.iter().map_while(|name| sizes.get(*name)).map(value).collect();
    let problem = (!problem.is_empty()).then(|| ("ProblemSize".to_owned(), Constant::List(problem)));
    sizes.iter().map(|(name, size)| (name.clone(), Constant::One(value(size)))).chain(problem).collect()
}
