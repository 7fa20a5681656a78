//! The `.ft` language: declarations, and one assignment in index notation.

mod check;
mod error;
mod formula;
mod parse;
mod sizes;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use foretune_core::digest;

pub use self::error::LanguageError;
pub(crate) use self::formula::{Formula, Operation, Symbols};

/// The most terms with the sparse operand, and the most loop nests in all. `kernels/formats/walks.c` has names for so many.
pub(crate) const MOST_SUMS: usize = 6;

/// A checked expression.
#[derive(Clone, Debug, PartialEq)]
pub struct Kernel {
    pub(crate) sparse: Option<Tensor>,
    /// In the order declared, which is the order of `run`'s arguments.
    pub(crate) dense: Vec<Tensor>,
    pub(crate) output: Tensor,
    /// The output's.
    pub(crate) indices: Vec<String>,
    /// The output has an element for each entry of the sparse operand.
    pub(crate) is_like: bool,
    /// Those with the sparse operand come first.
    pub(crate) terms: Vec<Term>,
    /// Each comes after those that it names.
    pub(crate) size_lines: Vec<(String, Formula)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tensor {
    pub name: String,
    pub sizes: Vec<Formula>,
}

/// A read of a dense operand. Each subscript is affine in the indices.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Access {
    pub tensor: Tensor,
    pub subscripts: Vec<Formula>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Term {
    pub coefficient: f64,
    /// The sparse operand's indices, if it is a factor.
    pub sparse: Option<Vec<String>>,
    pub factors: Vec<Access>,
    /// The indices that the output lacks, with their extents.
    pub summed: Vec<(String, Formula)>,
}

impl Kernel {
    /// `path` is only for error messages.
    pub fn parse(path: &str, text: &str) -> Result<Self, LanguageError> {
        parse::parse(text).and_then(check::check).map_err(|mistake| LanguageError::new(path, text, mistake))
    }

    /// A hash of what is computed. Comments, layout and default sizes do not count.
    pub fn id(&self) -> String {
        let declarations = self.sparse.iter().chain([&self.output]).chain(&self.dense).map(Tensor::to_string);
        let varying = sizes::varying(self.sparse.as_ref(), &self.size_lines);
        let given = self.sparse_sizes();
        let derived = self.size_lines.iter().filter(|(name, _)| varying.contains(name) && !given.contains(name));
        let derived = derived.map(|(name, formula)| format!("{name} = {formula}"));
        digest(declarations.chain([self.to_string()]).chain(self.is_like.then(|| "like".to_owned())).chain(derived))
    }

    pub fn sparse_name(&self) -> Option<&str> {
        self.sparse.as_ref().map(|tensor| tensor.name.as_str())
    }

    pub fn dense_names(&self) -> impl Iterator<Item = &str> {
        self.dense.iter().map(|tensor| tensor.name.as_str())
    }

    /// The name of the size of each of the sparse operand's modes.
    pub fn sparse_sizes(&self) -> Vec<String> {
        self.sparse.iter().flat_map(|tensor| &tensor.sizes).map(Formula::to_string).collect()
    }

    /// The given sizes, and those that `size` lines then give with no input.
    pub fn planned_sizes(&self, given: &BTreeMap<String, u64>) -> BTreeMap<String, u64> {
        let mut sizes = given.clone();
        for (name, formula) in self.size_lines.iter().filter(|(name, _)| !given.contains_key(name)) {
            let known = formula.substitute(&|leaf| match leaf {
                Formula::Size(other) => Some(Formula::Number((*sizes.get(other)?).try_into().ok()?)),
                _ => Some(leaf.clone()),
            });
            sizes.extend(known.and_then(|size| Some((name.clone(), size.number()?.try_into().ok()?))));
        }
        sizes
    }

    /// The dense operands and the output, in the order that `run` takes them.
    pub(crate) fn operands(&self) -> impl Iterator<Item = &Tensor> {
        self.dense.iter().chain([&self.output])
    }

    pub(crate) fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.terms.iter().flat_map(|term| &term.factors)
    }

    /// The indices that run over the sparse operand's entries in a term.
    pub(crate) fn walked<'a>(&'a self, term: &'a Term) -> &'a [String] {
        if self.is_like { &self.indices } else { term.sparse.as_deref().unwrap_or_default() }
    }

    /// The output's indices and then the term's own, with their extents.
    pub(crate) fn extents<'a>(&'a self, term: &'a Term) -> impl Iterator<Item = (&'a String, &'a Formula)> {
        self.indices.iter().zip(&self.output.sizes).chain(term.summed.iter().map(|(index, size)| (index, size)))
    }

    /// Whether a subscript is a lone index whose extent is the mode's size, so that it never leaves its range.
    pub(crate) fn spans_mode(&self, term: &Term, subscript: &Formula, size: &Formula) -> bool {
        self.extents(term).any(|(index, extent)| subscript.index() == Some(index) && extent == size)
    }

    /// Whether it has no loop of its own, but is worked out where an output is written.
    pub(crate) fn is_addend(&self, term: &Term) -> bool {
        term.summed.is_empty() && (self.is_like || term.sparse.is_none())
    }

    /// The other terms, in sets that share their loops.
    pub(crate) fn sums(&self) -> Vec<Vec<&Term>> {
        let mut sums: Vec<Vec<&Term>> = Vec::new();
        for term in self.terms.iter().filter(|term| !self.is_addend(term)) {
            let is_alike = |own: &Term| {
                [own, term].iter().all(|either| self.walked(either).is_empty())
                    && own.summed.len() == term.summed.len()
                    && own.summed.iter().all(|index| term.summed.contains(index))
            };
            match sums.iter_mut().find(|sum| is_alike(sum[0])) {
                Some(sum) => sum.push(term),
                None => sums.push(vec![term]),
            }
        }
        sums
    }
}

fn subscripted(name: &str, subscripts: &[impl ToString]) -> String {
    let list: Vec<String> = subscripts.iter().map(ToString::to_string).collect();
    if list.is_empty() { name.to_owned() } else { format!("{name}[{}]", list.join(", ")) }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&subscripted(&self.name, &self.sizes))
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&subscripted(&self.tensor.name, &self.subscripts))
    }
}

/// The assignment.
impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} =", subscripted(&self.output.name, &self.indices))?;
        for (position, term) in self.terms.iter().enumerate() {
            let sparse = self.sparse_name().zip(term.sparse.as_ref()).map(|(name, indices)| subscripted(name, indices));
            let mut factors: Vec<String> =
                sparse.into_iter().chain(term.factors.iter().map(Access::to_string)).collect();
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
