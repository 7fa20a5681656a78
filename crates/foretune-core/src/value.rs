//! Parameter values, and configurations as users and files see them: by name.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize, Serializer};

/// One value of a parameter. Numbers compare by their size, so 2 equals 2.0.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "a value must be a number, true, false or a word in quotes")]
pub enum Value {
    Bool(bool),
    Int(i64),
    Real(Real),
    /// Any other text, such as the name of a format.
    Word(String),
}

/// A finite number that need not be whole.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Real(pub f64);

impl Value {
    /// Reads a value as a user types it, or as Python prints it.
    pub fn parse(text: &str) -> Self {
        match (text.parse(), text.parse::<f64>()) {
            _ if text.eq_ignore_ascii_case("true") => Self::Bool(true),
            _ if text.eq_ignore_ascii_case("false") => Self::Bool(false),
            (Ok(whole), _) => Self::Int(whole),
            (_, Ok(real)) if real.is_finite() => Self::Real(Real(real)),
            _ => text.into(),
        }
    }

    /// The value of an integer or a real. A boolean or a word has none.
    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Int(whole) => Some(*whole as f64),
            Self::Real(real) => Some(real.0),
            _ => None,
        }
    }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        let kind = |value: &Self| match value {
            Self::Bool(_) => 0,
            Self::Int(_) | Self::Real(_) => 1,
            Self::Word(_) => 2,
        };
        match (self, other, self.number().zip(other.number())) {
            (Self::Bool(a), Self::Bool(b), _) => a.cmp(b),
            (Self::Int(a), Self::Int(b), _) => a.cmp(b),
            (Self::Word(a), Self::Word(b), _) => a.cmp(b),
            (.., Some((a, b))) => a.partial_cmp(&b).unwrap_or(Ordering::Equal),
            _ => kind(self).cmp(&kind(other)),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Self::Int(number as i64)
    }
}

impl From<&str> for Value {
    fn from(word: &str) -> Self {
        Self::Word(word.to_owned())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(flag) => flag.fmt(f),
            Self::Int(number) => number.fmt(f),
            Self::Real(real) => write!(f, "{:?}", real.0),
            Self::Word(word) => word.fmt(f),
        }
    }
}

/// A configuration by name. Parameters that have no effect on it are absent. Equality ignores order.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "IndexMap<Arc<str>, Value>")]
pub struct Settings(pub(crate) Vec<(Arc<str>, Value)>);

impl Settings {
    /// The value of the parameter with this name, if it is present.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|(own, _)| **own == *name).map(|(_, value)| value)
    }

    /// Each parameter's name and value, in the order that they were given.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (&**name, value))
    }

    /// Saves memory among many settings: swaps each name for the copy in `known`, and adds those that it lacks.
    pub fn share_names(&mut self, known: &mut HashSet<Arc<str>>) {
        for (name, _) in &mut self.0 {
            match known.get(name) {
                Some(shared) => *name = shared.clone(),
                None => drop(known.insert(name.clone())),
            }
        }
    }

    /// The value of a parameter that counts something, if it is present.
    pub fn count(&self, name: &str) -> Option<usize> {
        match self.get(name)? {
            Value::Int(number) => usize::try_from(*number).ok(),
            _ => None,
        }
    }

    /// Whether the parameter is present with this value.
    pub fn is(&self, name: &str, value: impl Into<Value>) -> bool {
        self.get(name) == Some(&value.into())
    }

    /// A text that is equal exactly where the settings are, for use in a map or a hash.
    pub fn key(&self) -> String {
        let mut pairs: Vec<_> = self
            .iter()
            .map(|(name, value)| match value {
                Value::Real(real) => format!("{name:?}={}", real.0),
                Value::Word(word) => format!("{name:?}={word:?}"),
                other => format!("{name:?}={other}"),
            })
            .collect();
        pairs.sort();
        pairs.join(",")
    }
}

impl PartialEq for Settings {
    fn eq(&self, other: &Self) -> bool {
        self.0.len() == other.0.len() && self.iter().all(|(name, value)| other.get(name) == Some(value))
    }
}

impl Eq for Settings {}

impl From<IndexMap<Arc<str>, Value>> for Settings {
    fn from(map: IndexMap<Arc<str>, Value>) -> Self {
        Self(map.into_iter().collect())
    }
}

/// Of two values of one name, the later counts.
impl<Name: AsRef<str>> FromIterator<(Name, Value)> for Settings {
    fn from_iter<I: IntoIterator<Item = (Name, Value)>>(pairs: I) -> Self {
        IndexMap::from_iter(pairs.into_iter().map(|(name, value)| (name.as_ref().into(), value))).into()
    }
}

impl Serialize for Settings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.iter().map(|(name, value)| format!("{name}={value}")).collect();
        f.write_str(&pairs.join(" "))
    }
}

/// The known name that `typed` most likely stands for, if any is close.
pub fn nearest_name<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    known
        .into_iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(&typed, &name.to_lowercase()), name))
        .filter(|(likeness, _)| *likeness >= 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}
