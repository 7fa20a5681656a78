//! What a worker needs in order to build, verify and time a candidate. Plain data, so that it can travel.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{DType, digest};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub problem: Arc<Problem>,
    pub prepare: Option<Prepare>,
    pub body: Body,
}

/// What all the candidates of a task share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub operands: Vec<Operand>,
    pub scalars: BTreeMap<String, i64>,
    pub check: Check,
    pub control: Control,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operand {
    pub name: String,
    pub element: Element,
    pub length: usize,
    pub content: Content,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Element {
    I32,
    Real(DType),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    /// The caller's bytes, by their hash.
    Blob(String),
    /// Magnitudes from 0.5 to 1.5 with random signs: no term is too small to miss, and rounding errors do not pile up.
    Random { seed: u64 },
    /// The candidate writes it.
    Output,
}

/// C code whose entry point is `const char *entry(void *const *arguments)`, and returns NULL or why it gave up.
///
/// Each argument is the address of a buffer, or of an `int64_t` scalar.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CFunction {
    /// Functions with equal preludes may be compiled in one file, after a single copy of it.
    pub prelude: Arc<str>,
    pub source: String,
    pub entry: String,
    /// Names of operands, of scalars, and of what `prepare` returned.
    pub arguments: Vec<String>,
}

/// Turns the caller's operands into named buffers and scalars, outside the timed span.
///
/// After its named arguments the function gets the options as an `int64_t` array, and an `ft_packed` to fill.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prepare {
    pub function: CFunction,
    pub options: Vec<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    C(CFunction),
}

/// An output is right if it lies within `tolerance` times its magnitude of the expected value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// After its named arguments it gets two zeroed arrays to fill: `double` values and `double` summed magnitudes.
    pub reference: CFunction,
    pub tolerance: f64,
}

/// The frozen kernel that is timed beside the candidates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Control {
    pub function: CFunction,
    /// The share of the input's work that it does: all, unless that would be slow.
    pub share: f64,
}

impl Operand {
    pub fn bytes(&self) -> usize {
        self.length
            * match self.element {
                Element::I32 => 4,
                Element::Real(dtype) => dtype.bytes(),
            }
    }
}

impl CFunction {
    pub fn hash(&self) -> String {
        digest([&*self.prelude, &self.source, &self.entry])
    }
}

impl Job {
    /// A hash of all the code that decides this job's outcome.
    pub fn program_hash(&self) -> String {
        let Body::C(body) = &self.body;
        let prepare = self.prepare.as_ref().map(|stage| format!("{}{:?}", stage.function.hash(), stage.options));
        let Problem { check, control, .. } = &*self.problem;
        digest([body.hash(), prepare.unwrap_or_default(), check.reference.hash(), control.function.hash()])
    }
}
