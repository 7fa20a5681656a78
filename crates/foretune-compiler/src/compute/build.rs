//! Turns statements into nests. One reduction of a statement shares a nest with the arithmetic around it, and further
//! sums add to the same target. Any other reduction is computed into a temporary first.

use super::bind::NestSource;
use super::formula::{Formula, Symbols};
use super::function::WHERE;
use super::kernel::{Access, Entries, Expression, Operand, Reduction, Statement, Summary, Tensor, TensorKind};
use super::nest::Nest;
use super::plan::Temporary;
use super::tree::{Reducer, Tree};
use crate::instance::{ENTRIES, Instance};
use crate::target::names::argument_name;

/// A program's nests in the order that they run, and the arrays that they need besides the operands.
#[derive(Default)]
pub(super) struct Built {
    pub nests: Vec<Nest>,
    /// The stem of the prefix of each nest's knobs.
    pub names: Vec<String>,
    pub temporaries: Vec<Temporary>,
    pub summaries: Vec<Summary>,
}

struct Builder<'a> {
    instance: &'a Instance,
    symbols: &'a Symbols,
    built: Built,
    /// The reductions of the present statement that have temporaries, each with the read that replaces it.
    extracted: Vec<(Reduction, Access)>,
    /// The name of the present statement's target, which its temporaries are named after.
    stem: String,
}

pub(super) fn nests(instance: &Instance, symbols: &Symbols, statements: &[Statement]) -> Built {
    let mut builder =
        Builder { instance, symbols, built: Built::default(), extracted: Vec::new(), stem: String::new() };
    for statement in statements {
        builder.extracted.clear();
        builder.stem.clone_from(&statement.target.name);
        builder.statement(statement);
    }
    builder.built
}

/// The constant and the sum of a term that has no other factor.
fn as_scaled_sum(term: &Expression) -> Option<(f64, &Reduction)> {
    match term.split_coefficient() {
        (coefficient, [Tree::Leaf(Operand::Reduce(sum))]) if sum.reducer == Reducer::Sum => Some((coefficient, sum)),
        _ => None,
    }
}

/// Whether a reduction has one value for each element of the target, so that it can run in the target's loops.
fn can_share_nest(reduction: &Reduction, statement: &Statement) -> bool {
    let free = reduction.free_indices();
    statement.indices.iter().all(|index| free.contains(index))
        && (statement.target.pattern.is_none() || reduction.entries.is_none())
}

impl Builder<'_> {
    fn statement(&mut self, statement: &Statement) {
        let mut parts = self.split(statement);
        for (reduction, value) in &mut parts {
            let flat = reduction.as_ref().map(|reduction| self.flat_reduction(reduction, statement));
            *value = self.flatten(value, &statement.extents(), statement.written().entries(), &|found| {
                flat.clone().filter(|_| Some(found) == reduction.as_ref())
            });
        }

        // A nest may read its output only at the element that its epilogue is about to replace.
        let written = statement.written();
        let is_hazard = |operand: &Operand| match operand {
            Operand::Read(access) => access.tensor == statement.target && *access != written,
            Operand::Size(_) => false,
            Operand::Reduce(reduction) => reduction.body.accesses().iter().any(|read| read.tensor == statement.target),
        };
        let has_hazard = parts.iter().any(|(_, value)| value.leaves().into_iter().any(is_hazard));
        let target = if has_hazard { self.temporary(statement.target.clone()) } else { statement.target.clone() };
        let so_far = Expression::from(Access::at(&target, &statement.indices));
        for (number, (_, value)) in parts.into_iter().enumerate() {
            let value = if number == 0 { value } else { Tree::sum([value, so_far.clone()]) };
            let name = match (number, self.instance.kernel.statements.len()) {
                (0, _) => target.name.clone(),
                (_, 1) => format!("sum{}", number + 1),
                _ => format!("{}_sum{}", target.name, number + 1),
            };
            self.add_nest(name, &Statement { target: target.clone(), indices: statement.indices.clone(), value });
        }
        if has_hazard {
            self.add_nest(statement.target.name.clone(), &Statement { value: so_far, ..statement.clone() });
        }
    }

    /// Splits a statement's value into parts that add up to it, each with the reduction that shares its nest.
    fn split(&self, statement: &Statement) -> Vec<(Option<Reduction>, Expression)> {
        let mut groups: Vec<Vec<(f64, &Reduction)>> = Vec::new();
        let mut others = Vec::new();
        for term in statement.value.terms() {
            let Some((coefficient, sum)) = as_scaled_sum(term).filter(|(_, sum)| can_share_nest(sum, statement)) else {
                others.push(term.clone());
                continue;
            };
            let is_dense = |sum: &Reduction| {
                sum.entries.is_none() && sum.diagonal_indices.is_empty() && statement.target.pattern.is_none()
            };
            let shares_loops = |other: &Reduction| {
                is_dense(sum)
                    && is_dense(other)
                    && sum.indices.len() == other.indices.len()
                    && sum.indices.iter().all(|index| other.indices.contains(index))
            };
            match groups.iter_mut().find(|group| shares_loops(group[0].1)) {
                Some(group) => group.push((coefficient, sum)),
                None => groups.push(vec![(coefficient, sum)]),
            }
        }
        let work = |reduction: &Reduction| self.work(reduction, statement);
        if groups.is_empty() {
            let candidates = statement.value.reductions().into_iter().filter(|found| can_share_nest(found, statement));
            let heaviest = candidates.max_by(|left, right| work(left).total_cmp(&work(right)));
            return vec![(heaviest.cloned(), statement.value.clone())];
        }

        let merge = |group: Vec<(f64, &Reduction)>| match group[..] {
            [(coefficient, sum)] => (coefficient, sum.clone()),
            _ => {
                let scaled = |(coefficient, sum): &(f64, &Reduction)| {
                    Tree::product([Tree::Constant(*coefficient), sum.body.clone()])
                };
                (1.0, Reduction { body: Tree::sum(group.iter().map(scaled)), ..group[0].1.clone() })
            }
        };
        let mut sums = Vec::from_iter(groups.into_iter().map(merge));
        sums.sort_by(|left, right| work(&right.1).total_cmp(&work(&left.1)));
        let part = |(coefficient, sum): (f64, Reduction)| {
            let scaled = Tree::product([Tree::Constant(coefficient), sum.clone().into()]);
            (Some(sum), Tree::sum([scaled].into_iter().chain(std::mem::take(&mut others))))
        };
        sums.into_iter().map(part).collect()
    }

    fn work(&self, reduction: &Reduction, statement: &Statement) -> f64 {
        let entries = reduction.entries.clone().or(statement.written().entries());
        let mut extents = [&statement.extents()[..], &reduction.indices].concat();
        extents.retain(|(index, _)| entries.as_ref().is_none_or(|entries| !entries.indices.contains(index)));
        let dense: f64 =
            extents.iter().map(|(_, extent)| self.instance.evaluate(extent, self.symbols) as f64).product();
        dense * entries.map_or(1, |_| self.symbols[ENTRIES]) as f64 * reduction.body.terms().len() as f64
    }

    /// The reduction with no other inside it.
    fn flat_reduction(&mut self, reduction: &Reduction, statement: &Statement) -> Reduction {
        let mut body = reduction.body.clone();
        for (index, sparse) in reduction.diagonal_indices.iter().zip(self.instance.kernel.sparse().iter().cycle()) {
            let is_stored = Summary::HasDiagonal.read(sparse, index).into();
            body = Tree::Call(&WHERE, vec![is_stored, body, Tree::Constant(reduction.reducer.identity())]);
        }
        let extents = [&statement.extents()[..], &reduction.indices].concat();
        let entries = reduction.entries.clone().or(statement.written().entries());
        let body = self.flatten(&body, &extents, entries, &|_| None);
        Reduction { body, diagonal_indices: Vec::new(), ..reduction.clone() }
    }

    /// Replaces each reduction by what `keep` returns for it, or else by a read of a new temporary.
    fn flatten(
        &mut self,
        expression: &Expression,
        extents: &[(String, Formula)],
        entries: Option<Entries>,
        keep: &dyn Fn(&Reduction) -> Option<Reduction>,
    ) -> Expression {
        expression.substitute(&mut |operand| match operand {
            Operand::Read(access) if access.is_diagonal() => {
                Summary::Diagonal.read(&access.tensor, &access.subscripts[0].to_string()).into()
            }
            Operand::Read(_) | Operand::Size(_) => Tree::Leaf(operand.clone()),
            Operand::Reduce(reduction) => match keep(reduction) {
                Some(kept) => kept.into(),
                None => self.extract(reduction, extents, entries.as_ref()).into(),
            },
        })
    }

    /// Computes a reduction into a temporary, which has only the `entries` if it depends on all their indices.
    fn extract(&mut self, reduction: &Reduction, extents: &[(String, Formula)], entries: Option<&Entries>) -> Access {
        let free = reduction.free_indices();
        let entries =
            entries.filter(|at| reduction.entries.is_none() && at.indices.iter().all(|index| free.contains(index)));
        let mut modes = Vec::from_iter(extents.iter().filter(|(index, _)| free.contains(index)).cloned());
        let rank = |index: &String| match entries.and_then(|at| at.indices.iter().position(|mode| mode == index)) {
            Some(mode) => mode as f64 - extents.len() as f64,
            None => usual_position(&reduction.body, index),
        };
        modes.sort_by(|left, right| rank(&left.0).total_cmp(&rank(&right.0)));
        let (indices, sizes): (Vec<String>, Vec<Formula>) = modes.into_iter().unzip();
        let pattern = entries.map(|entries| entries.pattern.clone());

        let is_same = |(known, read): &&(Reduction, Access)| {
            known == reduction
                && read.tensor.sizes == sizes
                && read.tensor.pattern == pattern
                && read.indices().eq(&indices)
        };
        if let Some((_, read)) = self.extracted.iter().find(is_same) {
            return read.clone();
        }
        let target = self.temporary(Tensor { name: String::new(), kind: TensorKind::Temporary, sizes, pattern });
        let statement = Statement { target, indices, value: reduction.clone().into() };
        self.statement(&statement);
        self.extracted.push((reduction.clone(), statement.written()));
        statement.written()
    }

    /// Declares a temporary of this shape, with a name such as `Y1`.
    fn temporary(&mut self, shape: Tensor) -> Tensor {
        let named =
            |number| Tensor { name: format!("{}{number}", self.stem), kind: TensorKind::Temporary, ..shape.clone() };
        let is_unused = |tensor: &Tensor| {
            self.instance.kernel.tensors.iter().all(|declared| declared.name != tensor.name)
                && self.built.temporaries.iter().all(|temporary| temporary.buffer != argument_name(tensor))
        };
        let tensor = (1..).map(named).find(is_unused).expect("the names are endless");
        self.allocate(&tensor);
        tensor
    }

    fn allocate(&mut self, tensor: &Tensor) {
        let temporary = Temporary { buffer: argument_name(tensor), shape: self.instance.shape(tensor) };
        if tensor.kind == TensorKind::Temporary && !self.built.temporaries.contains(&temporary) {
            self.built.temporaries.push(temporary);
        }
    }

    /// Adds the nest of a statement that has at most one distinct reduction, with none inside it.
    fn add_nest(&mut self, name: String, statement: &Statement) {
        self.allocate(&statement.target);
        for access in statement.value.accesses() {
            if let TensorKind::Summary(summary) = access.tensor.kind
                && !self.built.summaries.contains(&summary)
            {
                self.built.summaries.push(summary);
            }
        }
        self.built.nests.push(NestSource { instance: self.instance, symbols: self.symbols, statement }.nest());
        self.built.names.push(name);
    }
}

/// The mean place of an index among the modes of the reads that have it, from 0 for the first mode to 1 for the last.
/// A temporary that orders its modes by this is contiguous along the same index as its sources.
fn usual_position(expression: &Expression, index: &str) -> f64 {
    let place = |access: &&Access| {
        let mode = access.subscripts.iter().rposition(|subscript| subscript.has_index(index))?;
        Some((mode as f64 + 0.5) / access.subscripts.len() as f64)
    };
    let places = Vec::from_iter(expression.accesses().iter().filter_map(place));
    places.iter().sum::<f64>() / places.len().max(1) as f64
}
