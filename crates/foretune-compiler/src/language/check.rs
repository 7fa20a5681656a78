//! Syntax to [`Kernel`]: names, ranks and sizes must agree, and the expression must be one that can be scheduled.

use std::collections::{BTreeMap, BTreeSet};

use foretune_core::nearest_name;

use super::error::{Cause, Mistake};
use super::parse::{Declaration, Kind, Subscripted, Syntax, Word};
use super::{Access, Kernel, Size, Tensor, Term};

fn mistake<T>(word: &Word<'_>, cause: Cause) -> Result<T, Mistake> {
    Err(Mistake { span: word.span.clone(), cause })
}

#[derive(Default)]
struct Scope<'a> {
    tensors: Vec<(Kind, Tensor, &'a Word<'a>)>,
    used: BTreeSet<&'a str>,
    index_sizes: BTreeMap<&'a str, Size>,
}

impl<'a> Scope<'a> {
    fn declare(&mut self, kind: Kind, Subscripted { name, subscripts }: &'a Subscripted<'a>) -> Result<(), Mistake> {
        if self.tensors.iter().any(|(_, tensor, _)| tensor.name == name.text) {
            return mistake(name, Cause::Redeclared(name.text.to_owned()));
        }
        let size = |word: &Word<'_>| word.text.parse().map_or_else(|_| Size::Named(word.text.into()), Size::Literal);
        let sizes: Vec<Size> = subscripts.iter().map(size).collect();
        if kind == Kind::Sparse && !matches!(sizes[..], [Size::Named(_), Size::Named(_)]) {
            return mistake(name, Cause::Unsupported("a sparse operand that does not have two named sizes"));
        }
        self.tensors.push((kind, Tensor { name: name.text.to_owned(), sizes }, name));
        Ok(())
    }

    fn resolve(&mut self, Subscripted { name, subscripts }: &Subscripted<'a>) -> Result<(Kind, Access), Mistake> {
        let Some((kind, tensor, _)) = self.tensors.iter().find(|(_, tensor, _)| tensor.name == name.text) else {
            let nearest = nearest_name(name.text, self.tensors.iter().map(|(_, _, name)| name.text));
            return mistake(name, Cause::Undeclared { name: name.text.into(), nearest: nearest.map(Into::into) });
        };
        let (declared, used) = (tensor.sizes.len(), subscripts.len());
        if declared != used {
            return mistake(name, Cause::Rank { name: name.text.to_owned(), declared, used });
        }
        for (position, (index, size)) in subscripts.iter().zip(&tensor.sizes).enumerate() {
            let before = self.index_sizes.entry(index.text).or_insert_with(|| size.clone());
            if before != size {
                let (here, before) = (size.to_string(), before.to_string());
                return mistake(index, Cause::SizesDisagree { index: index.text.to_owned(), here, before });
            }
            if *kind != Kind::Dense && subscripts[..position].iter().any(|earlier| earlier.text == index.text) {
                return mistake(index, Cause::Unsupported("repeating an index of the output or the sparse operand"));
            }
        }
        self.used.insert(name.text);
        let indices = subscripts.iter().map(|index| index.text.to_owned()).collect();
        Ok((*kind, Access { tensor: tensor.clone(), indices }))
    }
}

pub(super) fn check(syntax: Syntax<'_>) -> Result<Kernel, Mistake> {
    let Syntax { declarations, target, terms } = &syntax;
    let mut scope = Scope::default();
    for declaration in declarations {
        if let Declaration::Tensor(kind, tensor) = declaration {
            scope.declare(*kind, tensor)?;
        }
    }
    let (Kind::Output, output) = scope.resolve(target)? else {
        return mistake(&target.name, Cause::NotOutput(target.name.text.to_owned()));
    };

    let mut sparse = None;
    let mut addends = Vec::new();
    for (position, term) in terms.iter().enumerate() {
        let mut factors = Vec::new();
        for written in &term.accesses {
            match scope.resolve(written)? {
                (Kind::Dense, access) => factors.push(access),
                (Kind::Sparse, access) if sparse.is_none() => sparse = Some((position, written, access)),
                (Kind::Sparse, _) => return mistake(&written.name, Cause::Unsupported("a second sparse factor")),
                (Kind::Output, access) => return mistake(&written.name, Cause::OutputRead(access.tensor.name)),
            }
        }
        addends.push(Term { coefficient: term.coefficient, factors });
    }
    if let Some((_, _, name)) = scope.tensors.iter().find(|(_, _, name)| !scope.used.contains(name.text)) {
        return mistake(name, Cause::Unused(name.text.to_owned()));
    }
    let Some((sparse_term, written, sparse)) = sparse else {
        return mistake(&target.name, Cause::Unsupported("an expression without a sparse operand"));
    };
    check_indices(&syntax, sparse_term, written)?;
    let mut lanes =
        output.indices.iter().zip(&output.tensor.sizes).filter(|(index, _)| !sparse.indices.contains(index));
    if lanes.any(|(_, size)| sparse.tensor.sizes.contains(size)) {
        return mistake(&target.name, Cause::Unsupported("an output whose second size comes from the sparse operand"));
    }

    let default_sizes = default_sizes(declarations, &scope)?;
    let dense = scope.tensors.into_iter().filter(|(kind, ..)| *kind == Kind::Dense).map(|(_, tensor, _)| tensor);
    let product = addends.remove(sparse_term);
    Ok(Kernel { sparse, dense: dense.collect(), output, product, addends, default_sizes })
}

fn check_indices(syntax: &Syntax<'_>, sparse_term: usize, sparse: &Subscripted<'_>) -> Result<(), Mistake> {
    let Syntax { target, terms, .. } = syntax;
    let has = |access: &Subscripted<'_>, index: &Word<'_>| access.subscripts.iter().any(|own| own.text == index.text);
    for index in &target.subscripts {
        if !terms.iter().flat_map(|term| &term.accesses).any(|access| has(access, index)) {
            return mistake(index, Cause::MissingIndex(index.text.to_owned()));
        }
    }
    match sparse.subscripts.iter().filter(|index| has(target, index)).count() {
        0 => return mistake(&sparse.name, Cause::Unsupported("summing over both indices of the sparse operand")),
        1 => {}
        _ => return mistake(&sparse.name, Cause::Unsupported("an output with both indices of the sparse operand")),
    }
    if let Some(third) = target.subscripts.get(2) {
        return mistake(third, Cause::Unsupported("an output with more than two indices"));
    }
    for (position, term) in terms.iter().enumerate() {
        let mut indices = term.accesses.iter().flat_map(|access| &access.subscripts);
        let walked = |index: &Word<'_>| has(target, index) || (position == sparse_term && has(sparse, index));
        if let Some(index) = indices.find(|index| !walked(index)) {
            return mistake(index, Cause::Unsupported("a sum that does not run over the sparse operand"));
        }
    }
    Ok(())
}

fn default_sizes(declarations: &[Declaration<'_>], scope: &Scope<'_>) -> Result<BTreeMap<String, u64>, Mistake> {
    let mut sizes = BTreeMap::new();
    for declaration in declarations {
        let Declaration::Size(name, size) = declaration else { continue };
        if !scope.index_sizes.values().any(|used| *used == Size::Named(name.text.to_owned())) {
            return mistake(name, Cause::Unused(name.text.to_owned()));
        }
        if sizes.insert(name.text.to_owned(), *size).is_some() {
            return mistake(name, Cause::Redeclared(name.text.to_owned()));
        }
    }
    Ok(sizes)
}
