//! Name resolution: which names are tensors, sizes and indices, and whether each subscript is affine.

use std::collections::BTreeSet;

use foretune_core::nearest_name;

use super::error::{Cause, Limit, SourceError, error_at};
use super::expression_syntax::ExpressionSyntax;
use super::parse::{FormulaSyntax, Subscripted, Syntax, TensorSyntax, Token};
use super::sizes;
use crate::compute::{
    Access, Formula, Operation, Pattern, SizeLine, Symbols, Tensor, TensorKind, input_dependent_sizes,
};

pub(super) struct DeclaredTensor<'a> {
    pub tensor: Tensor,
    pub name: &'a Token<'a>,
    pub like: Option<&'a Token<'a>>,
}

/// An access whose tensor has been looked up, and whose subscripts tell indices from sizes.
pub(super) struct ResolvedAccess<'a> {
    pub access: Access,
    pub syntax: &'a Subscripted<'a>,
}

/// The names that one `.ft` file declares or uses.
pub(super) struct Scope<'a> {
    pub tensors: Vec<DeclaredTensor<'a>>,
    pub size_lines: Vec<SizeLine>,
    sizes: BTreeSet<&'a str>,
    /// The sizes that are known only once there is a sparse input.
    input_dependent_sizes: BTreeSet<String>,
    /// The names that are certainly indices, even where a size has the same name.
    indices: BTreeSet<&'a str>,
}

impl<'a> Scope<'a> {
    pub fn new(syntax: &'a Syntax<'a>) -> Result<Self, SourceError> {
        let mut tensors = Vec::new();
        let mut sizes = BTreeSet::new();
        for declaration in syntax.tensors() {
            tensors.push(declare(&tensors, declaration)?);
            sizes.extend(declaration.tensor.subscripts.iter().flat_map(|size| &size.names).map(|name| name.text));
        }
        let size_formulas = syntax.tensors().flat_map(|declaration| &declaration.tensor.subscripts);
        if let Some(size) =
            size_formulas.chain(syntax.size_lines().map(|line| &line.value)).find(|size| has_remainder(&size.formula))
        {
            return error_at(&size.span, Cause::Unsupported(Limit::Remainder));
        }
        let size_lines = sizes::in_dependency_order(&Vec::from_iter(syntax.size_lines()), &sizes)?;
        sizes.extend(syntax.size_lines().map(|line| line.name.text));
        let sparse = tensors.iter().find(|declared| declared.tensor.kind == TensorKind::Sparse);
        let input_dependent_sizes = input_dependent_sizes(sparse.map(|declared| &declared.tensor), &size_lines);

        let mut scope = Self { tensors, size_lines, sizes, input_dependent_sizes, indices: BTreeSet::new() };
        for position in 0..scope.tensors.len() {
            scope.tensors[position].tensor.pattern = scope.pattern_of(&scope.tensors[position])?;
        }
        scope
            .indices
            .extend(syntax.statements.iter().flat_map(|statement| statement.value.all_bound()).map(|name| name.text));
        syntax.targets().try_for_each(|target| scope.check_is_declared(target, "temp"))?;
        for read in syntax.reads() {
            if !scope.is_size_value(read) {
                scope.check_is_no_index(read, syntax)?;
                scope.check_is_declared(read, "dense")?;
                scope.collect_indices(read, false)?;
            }
        }
        for target in syntax.targets() {
            scope.collect_indices(target, true)?;
        }
        scope.check_no_size_is_a_subscript(syntax)?;
        Ok(scope)
    }

    pub fn is_index(&self, name: &str) -> bool {
        self.indices.contains(name) || !self.sizes.contains(name)
    }

    /// Whether this is a size that stands as a number, and not a read.
    pub fn is_size_value(&self, read: &Subscripted<'_>) -> bool {
        read.subscripts.is_empty() && self.sizes.contains(read.name.text) && self.lookup(&read.name).is_err()
    }

    /// A name that is like no declared one is told its declaration, which begins with `keyword`.
    fn check_is_declared(
        &self,
        Subscripted { name, subscripts, .. }: &Subscripted<'_>,
        keyword: &str,
    ) -> Result<(), SourceError> {
        match self.lookup(name) {
            Err(SourceError { cause: Cause::Undeclared { name, nearest: None }, span }) => {
                let declaration = format!("{keyword} {name}{}", if subscripts.is_empty() { "" } else { "[...]" });
                error_at(&span, Cause::NeedsDeclaration { name, declaration })
            }
            found => found.map(drop),
        }
    }

    fn check_is_no_index(&self, read: &Subscripted<'_>, syntax: &Syntax<'_>) -> Result<(), SourceError> {
        let mut names = syntax
            .reads()
            .chain(syntax.targets())
            .flat_map(|access| &access.subscripts)
            .flat_map(|subscript| &subscript.names);
        if read.subscripts.is_empty()
            && self.lookup(&read.name).is_err()
            && names.any(|name| name.text == read.name.text)
        {
            return error_at(&read.name.span, Cause::Unsupported(Limit::IndexAsValue));
        }
        Ok(())
    }

    /// The pattern of the sparse operand, and of a tensor that is declared `like` it.
    fn pattern_of(&self, declared: &DeclaredTensor<'_>) -> Result<Option<Pattern>, SourceError> {
        let pattern = |sparse: &Tensor| Pattern { operand: sparse.name.clone(), modes: sparse.sizes.len() };
        let Some(name) = declared.like else {
            return Ok((declared.tensor.kind == TensorKind::Sparse).then(|| pattern(&declared.tensor)));
        };
        let sparse = &self.lookup(name)?.tensor;
        if sparse.kind != TensorKind::Sparse {
            return error_at(&name.span, Cause::Unsupported(Limit::LikeOfInput));
        }
        if sparse.sizes != declared.tensor.sizes {
            let cause = Cause::LikeSizesDiffer { output: declared.tensor.to_string(), sparse: sparse.to_string() };
            return error_at(&name.span, cause);
        }
        Ok(Some(pattern(sparse)))
    }

    pub fn resolve(&self, syntax: &'a Subscripted<'a>) -> Result<ResolvedAccess<'a>, SourceError> {
        let tensor = self.lookup(&syntax.name)?.tensor.clone();
        let mut subscripts = Vec::new();
        for FormulaSyntax { formula, span, .. } in &syntax.subscripts {
            let subscript = self.mark_indices(formula);
            if let Some(limit) = self.non_affine_part(&subscript) {
                return error_at(span, Cause::Unsupported(limit));
            }
            if subscript.value(&Symbols::new()).is_some_and(|position| position < 0) {
                return error_at(span, Cause::BeforeStart);
            }
            subscripts.push(subscript);
        }
        let resolved = ResolvedAccess { access: Access { tensor, subscripts }, syntax };
        if resolved.access.tensor.pattern.is_some() {
            resolved.check_plain_indices()?;
        }
        Ok(resolved)
    }

    pub fn resolve_target(&self, syntax: &'a Subscripted<'a>) -> Result<ResolvedAccess<'a>, SourceError> {
        let target = self.resolve(syntax)?;
        target.check_plain_indices().map(|()| target)
    }

    pub fn resolve_reads(&self, syntax: &'a ExpressionSyntax<'a>) -> Result<Vec<ResolvedAccess<'a>>, SourceError> {
        syntax.reads().into_iter().filter(|read| !self.is_size_value(read)).map(|read| self.resolve(read)).collect()
    }

    fn lookup(&self, name: &Token<'_>) -> Result<&DeclaredTensor<'a>, SourceError> {
        if let Some(declared) = self.tensors.iter().find(|declared| declared.name.text == name.text) {
            return Ok(declared);
        }

        let nearest = nearest_name(name.text, self.tensors.iter().map(|declared| declared.name.text)).map(Into::into);
        error_at(&name.span, Cause::Undeclared { name: name.text.into(), nearest })
    }

    /// Checks an access's rank, and records the lone names among its subscripts that cannot be sizes. Only a dense
    /// operand can be read at a fixed position, and the size of a mode is never a position in it.
    fn collect_indices(
        &mut self,
        Subscripted { name, subscripts, .. }: &Subscripted<'a>,
        is_target: bool,
    ) -> Result<(), SourceError> {
        let tensor = &self.lookup(name)?.tensor;
        if tensor.sizes.len() != subscripts.len() {
            let cause =
                Cause::Rank { name: name.text.to_owned(), declared: tensor.sizes.len(), used: subscripts.len() };
            return error_at(&name.span, cause);
        }
        let modes = subscripts.iter().zip(&tensor.sizes);
        let indices: Vec<&str> = modes
            .filter(|(subscript, size)| is_target || tensor.pattern.is_some() || subscript.formula == **size)
            .filter_map(|(subscript, _)| subscript.lone_name())
            .collect();
        self.indices.extend(indices);
        Ok(())
    }

    /// Refuses `x[N]` beside `x[N - 1]`. The name of a size that stands alone only once was meant as the size, and
    /// would otherwise be taken for an index.
    fn check_no_size_is_a_subscript(&self, syntax: &Syntax<'a>) -> Result<(), SourceError> {
        let subscripts = || syntax.reads().chain(syntax.targets()).flat_map(|access| &access.subscripts);
        for &name in self.indices.intersection(&self.sizes) {
            let mentions = subscripts().filter(|subscript| subscript.names.iter().any(|token| token.text == name));
            let (lone, compound): (Vec<_>, Vec<_>) = mentions.partition(|subscript| subscript.lone_name().is_some());
            if let [only] = lone[..]
                && !compound.is_empty()
            {
                return error_at(&only.span, Cause::PastEnd(name.to_owned()));
            }
        }
        Ok(())
    }

    /// Turns the names that are indices into [`Formula::Index`]. The parser takes every name for a size.
    fn mark_indices(&self, formula: &Formula) -> Formula {
        match formula {
            Formula::Size(name) if self.is_index(name) => Formula::Index(name.clone()),
            Formula::Binary(operation, left, right) => {
                Formula::Binary(*operation, self.mark_indices(left).into(), self.mark_indices(right).into())
            }
            other => other.clone(),
        }
    }

    /// Finds what keeps a subscript from being affine in the indices, with strides that are known at compile time.
    fn non_affine_part(&self, subscript: &Formula) -> Option<Limit> {
        let has_indices = |formula: &Formula| formula.indices().next().is_some();
        let (affine, modulus) = subscript.split_modulus();
        if has_remainder(affine) || modulus.is_some_and(|modulus| has_remainder(modulus) || has_indices(modulus)) {
            return Some(Limit::Remainder);
        }
        affine.subformulas().into_iter().filter(|part| has_indices(part)).find_map(|part| match part {
            Formula::Binary(Operation::Divide, ..) => Some(Limit::DividedIndex),
            Formula::Binary(Operation::Multiply, left, right) => {
                if let (Some(first), Some(second)) = (left.indices().next(), right.indices().next()) {
                    return Some(Limit::IndexProduct([first.clone(), second.clone()]));
                }
                let stride = if has_indices(left) { right } else { left };
                stride.sizes().any(|size| self.input_dependent_sizes.contains(size)).then_some(Limit::VaryingStride)
            }
            _ => None,
        })
    }
}

impl ResolvedAccess<'_> {
    /// Checks that each subscript is an index of its own, except on the sparse operand's diagonal.
    fn check_plain_indices(&self) -> Result<(), SourceError> {
        let subscripts = &self.access.subscripts;
        let is_repeated = |mode: usize| subscripts[..mode].contains(&subscripts[mode]) && !self.access.is_diagonal();
        match (0..subscripts.len()).find(|mode| subscripts[*mode].index().is_none() || is_repeated(*mode)) {
            Some(mode) => error_at(&self.syntax.subscripts[mode].span, Cause::Unsupported(Limit::PlainIndices)),
            None => Ok(()),
        }
    }
}

fn has_remainder(formula: &Formula) -> bool {
    formula.subformulas().iter().any(|part| matches!(part, Formula::Binary(Operation::Remainder, ..)))
}

fn declare<'a>(
    earlier: &[DeclaredTensor<'a>],
    syntax: &'a TensorSyntax<'a>,
) -> Result<DeclaredTensor<'a>, SourceError> {
    let TensorSyntax { kind, tensor: Subscripted { name, subscripts, .. }, like } = syntax;
    let sizes: Vec<Formula> = subscripts.iter().map(|size| size.formula.clone()).collect();
    let has_sparse_shape = (2..=3).contains(&sizes.len()) && sizes.iter().all(|size| matches!(size, Formula::Size(_)));
    let cause = match kind {
        _ if earlier.iter().any(|other| other.name.text == name.text) => Cause::Redeclared(name.text.to_owned()),
        TensorKind::Sparse if earlier.iter().any(|other| other.tensor.kind == TensorKind::Sparse) => {
            Cause::Unsupported(Limit::SecondSparse)
        }
        TensorKind::Sparse if !has_sparse_shape => Cause::Unsupported(Limit::SparseSizes),
        TensorKind::Sparse | TensorKind::Dense | TensorKind::InOut if like.is_some() => {
            Cause::Unsupported(Limit::LikeOfInput)
        }
        _ => {
            let tensor = Tensor { name: name.text.to_owned(), kind: *kind, sizes, pattern: None };
            return Ok(DeclaredTensor { tensor, name, like: like.as_ref() });
        }
    };
    error_at(&name.span, cause)
}
