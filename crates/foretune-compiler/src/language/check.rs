//! Syntax to [`Kernel`]: names, ranks and sizes must agree, and subscripts must be affine.

use std::collections::BTreeSet;

use foretune_core::nearest_name;

use super::error::{Cause, Limit, Mistake, mistake};
use super::parse::{Declaration, Kind, Product, Subscripted, Syntax, Word, Written};
use super::{Access, Formula, Kernel, MOST_SUMS, Operation, Tensor, Term, sizes};

/// Each has a loop, and each loop may double the generated code.
const MOST_INDICES: usize = 10;

struct Declared<'a> {
    kind: Kind,
    tensor: Tensor,
    name: &'a Word<'a>,
    like: Option<&'a Word<'a>>,
}

/// An operand where it is used.
struct Use<'a> {
    kind: Kind,
    access: Access,
    written: &'a Subscripted<'a>,
}

struct Scope<'a> {
    tensors: Vec<Declared<'a>>,
    sizes: BTreeSet<&'a str>,
    /// The sizes that are known only once there is a sparse input.
    varying: BTreeSet<String>,
    /// Names that are indices, even where a size has the same name.
    indices: BTreeSet<&'a str>,
}

pub(super) fn check(syntax: Syntax<'_>) -> Result<Kernel, Mistake> {
    let Syntax { declarations, target, terms } = &syntax;
    let (mut tensors, mut lines, mut sizes) = (Vec::new(), Vec::new(), BTreeSet::new());
    for declaration in declarations {
        match declaration {
            Declaration::Size(name, written) => lines.push((name, written)),
            Declaration::Tensor(kind, written, like) => {
                tensors.push(declare(&tensors, *kind, written, like.as_ref())?);
                sizes.extend(written.subscripts.iter().flat_map(|size| &size.names).map(|name| name.text));
            }
        }
    }
    let size_lines = sizes::in_order(&lines, &sizes)?;
    let sparse = tensors.iter().find(|own| own.kind == Kind::Sparse).map(|own| own.tensor.clone());
    sizes.extend(lines.iter().map(|(name, _)| name.text));
    let mut scope =
        Scope { varying: sizes::varying(sparse.as_ref(), &size_lines), tensors, sizes, indices: BTreeSet::new() };
    let accesses = || terms.iter().flat_map(|term| &term.accesses);
    for written in accesses().chain([target]) {
        scope.note_indices(written)?;
    }
    scope.ensure_within(terms, target)?;

    let output = scope.resolve(target)?;
    if output.kind != Kind::Output {
        return mistake(&target.name.span, Cause::NotOutput(target.name.text.to_owned()));
    }
    let is_like = scope.is_like(scope.find(&target.name)?)?;
    let resolve = |term| scope.resolve_factors(term, is_like.then_some(&output));
    let uses: Vec<Vec<Use<'_>>> = terms.iter().map(resolve).collect::<Result<_, _>>()?;
    let indices: Vec<String> = output.access.subscripts.iter().map(Formula::to_string).collect();
    let checked = terms.iter().zip(&uses).map(|(term, own)| checked_term(term, own, &uses, &output));
    let mut checked = checked.collect::<Result<Vec<_>, _>>()?;
    checked.sort_by_key(|term| term.sparse.is_none());

    let on_right = |index: &String| {
        uses.iter().flatten().flat_map(|own| &own.access.subscripts).any(|own| own.indices().any(|own| own == index))
    };
    if let Some((index, written)) = indices.iter().zip(&target.subscripts).find(|(own, _)| !is_like && !on_right(own)) {
        return mistake(&written.span, Cause::MissingIndex(index.clone()));
    }
    let is_used = |own: &Declared<'_>| {
        accesses().chain([target]).any(|used| used.name.text == own.name.text) || (is_like && own.kind == Kind::Sparse)
    };
    if let Some(unused) = scope.tensors.iter().find(|own| !is_used(own)) {
        return mistake(&unused.name.span, Cause::Unused(unused.tensor.name.clone()));
    }
    let formulas = scope.tensors.iter().flat_map(|own| &own.tensor.sizes).chain(size_lines.iter().map(|own| &own.1));
    let formulas = formulas.chain(uses.iter().flatten().flat_map(|own| &own.access.subscripts));
    let named: BTreeSet<&str> = formulas.flat_map(Formula::sizes).map(String::as_str).collect();
    if let Some((unused, _)) = lines.iter().find(|(name, _)| !named.contains(name.text)) {
        return mistake(&unused.span, Cause::Unused(unused.text.to_owned()));
    }

    let dense = scope.tensors.iter().filter(|own| own.kind == Kind::Dense).map(|own| own.tensor.clone()).collect();
    let kernel = Kernel { sparse, dense, output: output.access.tensor, indices, is_like, terms: checked, size_lines };
    if kernel.sums().len() > MOST_SUMS {
        return mistake(&target.name.span, Cause::Unsupported(Limit::Sums(MOST_SUMS)));
    }
    Ok(kernel)
}

fn declare<'a>(
    earlier: &[Declared<'a>],
    kind: Kind,
    Subscripted { name, subscripts }: &'a Subscripted<'a>,
    like: Option<&'a Word<'a>>,
) -> Result<Declared<'a>, Mistake> {
    let sizes: Vec<Formula> = subscripts.iter().map(|size| size.formula.clone()).collect();
    let is_named = sizes.iter().all(|size| matches!(size, Formula::Size(_)));
    let cause = match kind {
        _ if earlier.iter().any(|own| own.name.text == name.text) => Cause::Redeclared(name.text.to_owned()),
        Kind::Sparse if earlier.iter().any(|own| own.kind == kind) => Cause::Unsupported(Limit::SecondSparse),
        Kind::Sparse if !is_named || !(2..=3).contains(&sizes.len()) => Cause::Unsupported(Limit::SparseSizes),
        Kind::Sparse | Kind::Dense if like.is_some() => Cause::Unsupported(Limit::LikeOfInput),
        _ => return Ok(Declared { kind, tensor: Tensor { name: name.text.to_owned(), sizes }, name, like }),
    };
    mistake(&name.span, cause)
}

impl<'a> Scope<'a> {
    fn find(&self, name: &Word<'_>) -> Result<&Declared<'a>, Mistake> {
        self.tensors.iter().find(|own| own.name.text == name.text).ok_or_else(|| {
            let nearest = nearest_name(name.text, self.tensors.iter().map(|own| own.name.text)).map(Into::into);
            let cause = match self.sizes.contains(name.text) {
                true => Cause::Unsupported(Limit::SizeAsFactor),
                false => Cause::Undeclared { name: name.text.into(), nearest },
            };
            Mistake { span: name.span.clone(), cause }
        })
    }

    fn is_like(&self, output: &Declared<'_>) -> Result<bool, Mistake> {
        let Some(name) = output.like else { return Ok(false) };
        match self.find(name)? {
            Declared { kind: Kind::Sparse, tensor, .. } if tensor.sizes == output.tensor.sizes => Ok(true),
            Declared { kind: Kind::Sparse, tensor, .. } => {
                mistake(&name.span, Cause::Unlike { output: output.tensor.to_string(), sparse: tensor.to_string() })
            }
            _ => mistake(&name.span, Cause::Unsupported(Limit::LikeOfInput)),
        }
    }

    /// Only a dense operand can be read at a fixed place, and never at its own size.
    fn note_indices(&mut self, Subscripted { name, subscripts }: &Subscripted<'a>) -> Result<(), Mistake> {
        let Declared { kind, tensor, .. } = self.find(name)?;
        let (declared, used) = (tensor.sizes.len(), subscripts.len());
        if declared != used {
            return mistake(&name.span, Cause::Rank { name: name.text.to_owned(), declared, used });
        }
        let is_index = |(own, size): &(&Written<'_>, &Formula)| {
            matches!(own.formula, Formula::Size(_)) && (*kind != Kind::Dense || own.formula == **size)
        };
        let found =
            Vec::from_iter(subscripts.iter().zip(&tensor.sizes).filter(is_index).map(|(own, _)| own.names[0].text));
        self.indices.extend(found);
        Ok(())
    }

    /// A size's name that is an index in one place alone, as in `x[N]`, was meant as the size.
    fn ensure_within(&self, terms: &[Product<'a>], target: &Subscripted<'a>) -> Result<(), Mistake> {
        let all = || terms.iter().flat_map(|term| &term.accesses).chain([target]).flat_map(|own| &own.subscripts);
        let is_alone = |own: &Written<'_>, name: &str| matches!(&own.formula, Formula::Size(size) if size == name);
        for name in self.indices.iter().filter(|name| self.sizes.contains(**name)) {
            let is_shifted = all().any(|own| !is_alone(own, name) && own.names.iter().any(|word| word.text == *name));
            let alone = Vec::from_iter(all().filter(|own| is_alone(own, name)));
            if let ([only], true) = (&alone[..], is_shifted) {
                return mistake(&only.span, Cause::PastEnd((*name).to_owned()));
            }
        }
        Ok(())
    }

    fn with_indices(&self, formula: &Formula) -> Formula {
        match formula {
            Formula::Size(name) if self.indices.contains(&**name) || !self.sizes.contains(&**name) => {
                Formula::Index(name.clone())
            }
            Formula::Binary(operation, left, right) => {
                Formula::Binary(*operation, self.with_indices(left).into(), self.with_indices(right).into())
            }
            other => other.clone(),
        }
    }

    fn ensure_affine(&self, subscript: &Formula, written: &Written<'_>) -> Result<(), Mistake> {
        let varies = |side: &Formula| side.indices().next().is_some();
        for part in subscript.parts().into_iter().filter(|part| varies(part)) {
            let limit = match part {
                Formula::Binary(Operation::Divide, ..) => Limit::DividedIndex,
                Formula::Binary(Operation::Multiply, left, right) => match if varies(left) { right } else { left } {
                    factor if varies(factor) => Limit::IndexProduct(
                        [left, right].map(|side| side.indices().next().cloned().unwrap_or_default()),
                    ),
                    factor if factor.sizes().any(|size| self.varying.contains(size)) => Limit::VaryingStride,
                    _ => continue,
                },
                _ => continue,
            };
            return mistake(&written.span, Cause::Unsupported(limit));
        }
        Ok(())
    }

    fn resolve(&self, written: &'a Subscripted<'a>) -> Result<Use<'a>, Mistake> {
        let Declared { kind, tensor, .. } = self.find(&written.name)?;
        let mut subscripts = Vec::new();
        for own in &written.subscripts {
            let subscript = self.with_indices(&own.formula);
            if *kind != Kind::Dense && (subscript.index().is_none() || subscripts.contains(&subscript)) {
                return mistake(&own.span, Cause::Unsupported(Limit::PlainIndices));
            }
            self.ensure_affine(&subscript, own)?;
            subscripts.push(subscript);
        }
        Ok(Use { kind: *kind, access: Access { tensor: tensor.clone(), subscripts }, written })
    }

    /// `like` is the output, if it has the sparse operand's pattern.
    fn resolve_factors(&self, term: &'a Product<'a>, like: Option<&Use<'_>>) -> Result<Vec<Use<'a>>, Mistake> {
        let mut uses: Vec<Use<'a>> = Vec::new();
        for written in &term.accesses {
            let own = self.resolve(written)?;
            let cause = match own.kind {
                Kind::Output => Cause::OutputRead(own.access.tensor.name),
                Kind::Sparse if uses.iter().any(|other| other.kind == Kind::Sparse) => {
                    Cause::Unsupported(Limit::SparseTwice)
                }
                Kind::Sparse if like.is_some_and(|output| output.access.subscripts != own.access.subscripts) => {
                    Cause::Unsupported(Limit::LikeIndices)
                }
                _ => {
                    uses.push(own);
                    continue;
                }
            };
            return mistake(&written.name.span, cause);
        }
        Ok(uses)
    }
}

/// An index runs over the size of the modes where it stands alone. A mode that any term reads at an offset or a stride
/// may have another size, and counts only where nothing else tells.
fn checked_term(term: &Product<'_>, uses: &[Use<'_>], all: &[Vec<Use<'_>>], output: &Use<'_>) -> Result<Term, Mistake> {
    let is_shifted = |tensor: &Tensor, mode: usize| {
        let mut own = all.iter().flatten().filter(|other| other.access.tensor.name == tensor.name);
        own.any(|other| other.access.subscripts[mode].is_shifted())
    };
    let mut extents: Vec<(&String, &Formula, bool)> = Vec::new();
    for shifted in [false, true] {
        for Use { access: Access { tensor, subscripts }, written, .. } in [output].into_iter().chain(uses) {
            let alone = subscripts.iter().enumerate().filter_map(|(mode, own)| Some((mode, own.index()?)));
            for (mode, index) in alone.filter(|(mode, _)| is_shifted(tensor, *mode) == shifted) {
                match extents.iter().find(|(known, ..)| *known == index) {
                    None => extents.push((index, &tensor.sizes[mode], shifted)),
                    Some((_, before, alike)) if *alike == shifted && **before != tensor.sizes[mode] => {
                        let (index, here, before) = (index.clone(), tensor.sizes[mode].to_string(), before.to_string());
                        return mistake(&written.subscripts[mode].span, Cause::SizesDisagree { index, here, before });
                    }
                    Some(_) => {}
                }
            }
        }
    }
    for (subscript, written) in uses.iter().flat_map(|own| own.access.subscripts.iter().zip(&own.written.subscripts)) {
        let is_loose = |name: &&Word<'_>| {
            subscript.indices().any(|index| index == name.text) && extents.iter().all(|(known, ..)| *known != name.text)
        };
        if let Some(name) = written.names.iter().find(is_loose) {
            return mistake(&name.span, Cause::NoExtent(name.text.to_owned()));
        }
    }
    if let Some(index) = ambiguous(&Vec::from_iter(extents.iter().map(|(index, ..)| index.as_str()))) {
        let mut names =
            [output].into_iter().chain(uses).flat_map(|own| &own.written.subscripts).flat_map(|own| &own.names);
        let place = names.find(|name| name.text == index).unwrap_or(&output.written.name);
        return mistake(&place.span, Cause::IndexName(index.to_owned()));
    }
    if extents.len() > MOST_INDICES {
        return mistake(&output.written.name.span, Cause::Unsupported(Limit::Indices(MOST_INDICES)));
    }
    let sparse = uses.iter().find(|own| own.kind == Kind::Sparse);
    let summed = extents[output.access.subscripts.len()..].iter();
    Ok(Term {
        coefficient: term.coefficient,
        sparse: sparse.map(|own| own.access.subscripts.iter().map(Formula::to_string).collect()),
        factors: uses.iter().filter(|own| own.kind == Kind::Dense).map(|own| own.access.clone()).collect(),
        summed: summed.map(|(index, size, _)| ((*index).clone(), (*size).clone())).collect(),
    })
}

/// Parameters take indices as values, beside `none`, and join two of them into a name, as `outer_i_j` does.
fn ambiguous<'a>(indices: &[&'a str]) -> Option<&'a str> {
    let mut joined = BTreeSet::new();
    let mut pairs = indices.iter().flat_map(|first| indices.iter().map(move |second| [*first, *second]));
    let repeated = pairs.find(|[first, second]| first != second && !joined.insert(format!("{first}_{second}")));
    indices.iter().copied().find(|index| *index == "none").or(repeated.map(|[first, _]| first))
}
