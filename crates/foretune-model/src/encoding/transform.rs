//! The ways in which one parameter or feature becomes a number.

use std::collections::BTreeSet;

use foretune_core::Value;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy)]
pub(super) enum Cell<'a> {
    Setting(&'a Value),
    Number(f32),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Transform {
    /// The mask: 1 where the name is present.
    Present,
    Equals(Value),
    PowerOfTwo,
    Number,
    Log2,
    /// For numbers of any sign that need not be whole: like a log, away from zero.
    Magnitude,
    /// How many of these values are smaller.
    Rank(Vec<i64>),
}

/// Files write one setting as `true`, as `1` or as `1.0`.
fn whole(value: &Value) -> Option<i64> {
    match value {
        Value::Bool(flag) => Some(i64::from(*flag)),
        Value::Int(whole) => Some(*whole),
        _ => value.number().filter(|real| real.fract() == 0.0).map(|real| real as i64),
    }
}

impl Transform {
    pub fn apply(&self, cell: Cell<'_>) -> Option<f32> {
        let value = match (self, cell) {
            (Self::Present, _) => return Some(1.0),
            (Self::Number, Cell::Number(number)) => return Some(number),
            (_, Cell::Number(_)) => return None,
            (_, Cell::Setting(value)) => value,
        };
        Some(match (self, whole(value)) {
            (Self::Equals(wanted), own) => f32::from(wanted == value || (own.is_some() && own == whole(wanted))),
            (Self::Magnitude, own) => (value.number().or(own.map(|n| n as f64))? / 1e-3).asinh() as f32,
            (Self::PowerOfTwo, Some(n)) => f32::from(n.count_ones() == 1),
            (Self::Log2, Some(n)) if n > 0 => (n as f32).log2(),
            (Self::Log2, Some(n)) => -1.0 - (1.0 - n as f32).log2(),
            (Self::Log2, None) => value.number().filter(|real| *real > 0.0)?.log2() as f32,
            (Self::Rank(known), Some(n)) => known.partition_point(|known| *known < n) as f32,
            _ => return None,
        })
    }

    pub fn is_flag(&self) -> bool {
        matches!(self, Self::Present | Self::Equals(_) | Self::PowerOfTwo)
    }
}

/// Every way of reading a parameter with these values. Those that turn out constant are dropped afterwards.
pub(super) fn transforms<'a>(values: impl Iterator<Item = &'a Value>) -> Vec<Transform> {
    let (mut wholes, mut words, mut has_fractions) = (BTreeSet::new(), Vec::new(), false);
    for value in values {
        match value {
            Value::Word(_) | Value::Bool(_) => words.push(Transform::Equals(value.clone())),
            number => match whole(number) {
                Some(own) => _ = wholes.insert(own),
                None => has_fractions = true,
            },
        }
    }
    let numeric = match wholes.len() {
        _ if has_fractions => vec![Transform::Magnitude],
        0 => Vec::new(),
        _ => vec![Transform::Log2, Transform::PowerOfTwo, Transform::Rank(wholes.into_iter().collect())],
    };
    [numeric, words].concat()
}
