//! The `.ft` language: declarations, and one assignment in index notation.

mod check;
mod error;
mod parse;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use foretune_core::digest;

pub use self::error::LanguageError;

/// A checked expression: one term with the sparse operand, plus any number of terms without it.
#[derive(Clone, Debug, PartialEq)]
pub struct Kernel {
    pub(crate) sparse: Access,
    /// In the order declared, which is the order of `run`'s arguments.
    pub(crate) dense: Vec<Tensor>,
    pub(crate) output: Access,
    /// What multiplies the sparse operand.
    pub(crate) product: Term,
    pub(crate) addends: Vec<Term>,
    pub(crate) default_sizes: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tensor {
    pub name: String,
    pub sizes: Vec<Size>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Size {
    Named(String),
    Literal(u64),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Access {
    pub tensor: Tensor,
    pub indices: Vec<String>,
}

/// A constant times dense operands.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Term {
    pub coefficient: f64,
    pub factors: Vec<Access>,
}

/// What an index does in the loops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// The sparse operand's index that the output has too. Threads share it.
    Row,
    /// The sparse operand's index that is summed.
    Column,
    /// The output's other index. Every entry of the sparse operand is reused along it.
    Lane,
}

impl Kernel {
    /// `path` is only for error messages.
    pub fn parse(path: &str, text: &str) -> Result<Self, LanguageError> {
        parse::parse(text).and_then(check::check).map_err(|mistake| LanguageError::new(path, text, mistake))
    }

    /// A hash of what is computed. Comments, layout and default sizes do not count.
    pub fn id(&self) -> String {
        let declarations = [&self.sparse.tensor, &self.output.tensor].into_iter().chain(&self.dense);
        digest(declarations.map(Tensor::to_string).chain([self.to_string()]))
    }

    pub fn sparse_name(&self) -> &str {
        &self.sparse.tensor.name
    }

    pub fn dense_names(&self) -> impl Iterator<Item = &str> {
        self.dense.iter().map(|tensor| tensor.name.as_str())
    }

    /// The names of the sparse operand's rows and columns.
    pub fn sparse_sizes(&self) -> [String; 2] {
        [0, 1].map(|mode| self.sparse.tensor.sizes[mode].to_string())
    }

    pub fn default_size(&self, name: &str) -> Option<u64> {
        self.default_sizes.get(name).copied()
    }

    /// The dense operands and the output, in the order that `run` takes them.
    pub(crate) fn operands(&self) -> impl Iterator<Item = &Tensor> {
        self.dense.iter().chain([&self.output.tensor])
    }

    /// Whether the output runs along the sparse operand's columns.
    pub(crate) fn is_transposed(&self) -> bool {
        self.output.indices.contains(&self.sparse.indices[1])
    }

    pub(crate) fn role(&self, index: &String) -> Role {
        match (self.sparse.indices.contains(index), self.output.indices.contains(index)) {
            (true, true) => Role::Row,
            (true, false) => Role::Column,
            (false, _) => Role::Lane,
        }
    }

    pub(crate) fn uses(&self, access: &Access, role: Role) -> bool {
        access.indices.iter().any(|index| self.role(index) == role)
    }
}

fn write_subscripted(f: &mut fmt::Formatter<'_>, name: &str, subscripts: &[impl ToString]) -> fmt::Result {
    let list: Vec<String> = subscripts.iter().map(ToString::to_string).collect();
    if list.is_empty() { f.write_str(name) } else { write!(f, "{name}[{}]", list.join(", ")) }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => name.fmt(f),
            Self::Literal(size) => size.fmt(f),
        }
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_subscripted(f, &self.name, &self.sizes)
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_subscripted(f, &self.tensor.name, &self.indices)
    }
}

/// The assignment, with the sparse term first.
impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} =", self.output)?;
        for (position, term) in [&self.product].into_iter().chain(&self.addends).enumerate() {
            let accesses = (position == 0).then_some(&self.sparse).into_iter().chain(&term.factors);
            let mut factors: Vec<String> = accesses.map(Access::to_string).collect();
            if term.coefficient.abs() != 1.0 || factors.is_empty() {
                factors.insert(0, format!("{:?}", term.coefficient.abs()));
            }
            let sign = match (term.coefficient < 0.0, position) {
                (true, _) => " -",
                (false, 0) => "",
                (false, _) => " +",
            };
            write!(f, "{sign} {}", factors.join(" * "))?;
        }
        Ok(())
    }
}
