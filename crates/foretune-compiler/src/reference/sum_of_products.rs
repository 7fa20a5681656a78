//! A view of the kernels that are one assignment of a sum of products, as most of BLAS and of sparse BLAS is.

use std::fmt;

use foretune_core::digest;

use crate::compute::{
    Access, Expression, Formula, Kernel, Operand, Reducer, Statement, Symbols, Tensor, TensorKind, Tree,
    input_dependent_sizes,
};
use crate::instance::{ENTRIES, Instance};

/// One statement that assigns an output. No subscript wraps, and each term reads the sparse operand at most once.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SumOfProducts {
    pub sparse: Option<Tensor>,
    pub output: Tensor,
    /// The indices of the output, one for each of its modes.
    pub indices: Vec<String>,
    /// Whether the output is declared `like` the sparse operand, and so has one element for each of its entries.
    pub has_sparse_output: bool,
    /// The terms that read the sparse operand come first.
    pub terms: Vec<Term>,
}

/// One product on the right side of the assignment.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Term {
    pub coefficient: f64,
    /// The indices of the sparse operand, if it is a factor.
    pub sparse: Option<Vec<String>>,
    /// The dense factors.
    pub factors: Vec<Access>,
    /// The reduction indices, which are those that the output lacks, with their extents.
    pub summed: Vec<(String, Formula)>,
}

impl Term {
    fn of(statement: &Statement, expression: &Expression) -> Option<Self> {
        let (coefficient, mut factors) = expression.split_coefficient();
        let mut term = Self { coefficient, sparse: None, factors: Vec::new(), summed: Vec::new() };
        let mut visited = statement.written().entries();
        if let [Tree::Leaf(Operand::Reduce(reduction))] = factors {
            let has_other_entries = visited.is_some() && reduction.entries.is_some() && visited != reduction.entries;
            if reduction.reducer != Reducer::Sum || has_other_entries {
                return None;
            }
            visited = visited.or_else(|| reduction.entries.clone());
            term.summed.clone_from(&reduction.indices);
            factors = reduction.body.factors();
        }
        for factor in factors {
            let Tree::Leaf(Operand::Read(access)) = factor else { return None };
            let wraps = access.subscripts.iter().any(|subscript| subscript.split_modulus().1.is_some());
            match access.entries() {
                None if access.tensor.kind == TensorKind::Dense && !wraps => term.factors.push(access.clone()),
                Some(entries) if term.sparse.is_none() && visited.as_ref() == Some(&entries) => {
                    term.sparse = Some(entries.indices);
                }
                _ => return None,
            }
        }
        let is_masked = statement.target.pattern.is_none() && visited.is_some() && term.sparse.is_none();
        (!is_masked && coefficient.is_finite()).then_some(term)
    }
}

impl SumOfProducts {
    pub fn of(kernel: &Kernel) -> Option<Self> {
        let [statement] = &kernel.statements[..] else { return None };
        if statement.target.kind != TensorKind::Output {
            return None;
        }
        let terms = statement.value.terms().iter().map(|term| Term::of(statement, term));
        let mut terms: Vec<Term> = terms.collect::<Option<_>>()?;
        terms.sort_by_key(|term| term.sparse.is_none());
        Some(Self {
            sparse: kernel.sparse().cloned(),
            output: statement.target.clone(),
            indices: statement.indices.clone(),
            has_sparse_output: statement.target.pattern.is_some(),
            terms,
        })
    }

    /// A hash of what the kernel computes. Comments, layout and default sizes do not affect it.
    pub fn id(&self, kernel: &Kernel) -> String {
        let tensors = self.sparse.iter().chain([&self.output]).chain(kernel.inputs());
        let declarations = tensors.map(|tensor| subscripted(&tensor.name, &tensor.sizes));
        let input_dependent = input_dependent_sizes(self.sparse.as_ref(), &kernel.size_lines);
        let sparse_sizes = kernel.sparse_sizes();
        let derived_sizes = kernel
            .size_lines
            .iter()
            .filter(|line| input_dependent.contains(&line.name) && !sparse_sizes.contains(&line.name))
            .map(|line| format!("{} = {}", line.name, line.formula));
        let like = self.has_sparse_output.then(|| "like".to_owned());
        digest(declarations.chain([self.to_string()]).chain(like).chain(derived_sizes))
    }

    /// The indices of a term that iterate over the sparse operand's stored entries.
    pub fn sparse_indices<'a>(&'a self, term: &'a Term) -> &'a [String] {
        if self.has_sparse_output { &self.indices } else { term.sparse.as_deref().unwrap_or_default() }
    }

    /// The output's indices and then the term's reduction indices, each with its extent.
    pub fn extents<'a>(&'a self, term: &'a Term) -> impl Iterator<Item = (&'a String, &'a Formula)> {
        self.indices.iter().zip(&self.output.sizes).chain(term.summed.iter().map(|(index, extent)| (index, extent)))
    }

    /// The part of [`Self::extents`] whose indices iterate over their whole extent, and not over stored entries.
    pub fn dense_extents<'a>(&'a self, term: &'a Term) -> impl Iterator<Item = (&'a String, &'a Formula)> {
        let sparse_indices = self.sparse_indices(term);
        self.extents(term).filter(|(index, _)| !sparse_indices.contains(index))
    }

    /// Whether a subscript is a lone index whose extent is the mode's size, so that it is always in bounds.
    pub fn spans_mode(&self, term: &Term, subscript: &Formula, size: &Formula) -> bool {
        self.extents(term).any(|(index, extent)| subscript.index() == Some(index) && extent == size)
    }

    /// Whether a term is elementwise: it needs no loop nest, and is evaluated where an output element is written.
    pub fn is_addend(&self, term: &Term) -> bool {
        term.summed.is_empty() && (self.has_sparse_output || term.sparse.is_none())
    }

    /// The number of points in a term's iteration space.
    pub fn work(&self, term: &Term, instance: &Instance, symbols: &Symbols) -> f64 {
        let dense_extents = self.dense_extents(term).map(|(_, extent)| instance.evaluate(extent, symbols) as f64);
        let entries = if self.sparse_indices(term).is_empty() { 1 } else { symbols[ENTRIES] };
        dense_extents.product::<f64>() * entries as f64
    }
}

fn subscripted(name: &str, subscripts: &[impl ToString]) -> String {
    let list: Vec<String> = subscripts.iter().map(ToString::to_string).collect();
    if list.is_empty() { name.to_owned() } else { format!("{name}[{}]", list.join(", ")) }
}

/// [`SumOfProducts::id`] hashes this text, so stored datasets depend on it.
impl fmt::Display for SumOfProducts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} =", subscripted(&self.output.name, &self.indices))?;
        for (position, term) in self.terms.iter().enumerate() {
            let sparse = self.sparse.as_ref().zip(term.sparse.as_ref());
            let sparse = sparse.map(|(tensor, indices)| subscripted(&tensor.name, indices));
            let dense = term.factors.iter().map(|access| subscripted(&access.tensor.name, &access.subscripts));
            let mut factors = Vec::from_iter(sparse.into_iter().chain(dense));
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
