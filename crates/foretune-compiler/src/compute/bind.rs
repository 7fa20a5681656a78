//! Binds a flat statement to an instance, which gives a nest: its indices get positions, and its sizes values.

use super::formula::{Formula, Symbols};
use super::kernel::{Access, Expression, Operand, Statement, TensorKind};
use super::nest::{Index, IndexKind, Input, Nest, Scalar, SparseIndices, VALUE};
use super::read::{Read, Subscript};
use super::tree::{Reducer, Tree};
use crate::instance::{ENTRIES, Instance};
use crate::target::names::argument_name;

/// A statement that has at most one distinct reduction, with none inside it.
pub(super) struct NestSource<'a> {
    pub instance: &'a Instance,
    pub symbols: &'a Symbols,
    pub statement: &'a Statement,
}

impl NestSource<'_> {
    pub fn nest(&self) -> Nest {
        let Statement { value, .. } = self.statement;
        let written = self.statement.written();
        let reduction = value.reductions().first().copied();
        let outputs = self.statement.extents().into_iter().map(|index| (index, IndexKind::Output));
        let reduced =
            reduction.iter().flat_map(|reduction| &reduction.indices).map(|index| (index.clone(), IndexKind::Reduced));
        let mut indices = Vec::from_iter(outputs.chain(reduced).map(|((name, extent), kind)| {
            let extent = self.instance.bind(&extent);
            Index { name, kind, length: self.length(&extent), extent }
        }));

        let entries = reduction.and_then(|reduction| reduction.entries.clone()).or(written.entries());
        let sparse = entries.map(|entries| {
            let position_of =
                |name| indices.iter().position(|index| index.name == name).expect("every index is in scope");
            let modes = entries.indices.into_iter().map(position_of).collect();
            let mut add_entry_index = || {
                let extent = Formula::Symbol(ENTRIES.to_owned());
                indices.push(Index::given(extent.clone(), self.length(&extent)));
                indices.len() - 1
            };
            let is_like = |access: &Access| access.tensor.pattern.is_some() && access.tensor.kind != TensorKind::Sparse;
            let needs_position = is_like(&written) || value.accesses().into_iter().any(is_like);
            SparseIndices { modes, cell: add_entry_index(), position: needs_position.then(add_entry_index) }
        });

        let scalar = |expression: &Expression| {
            expression.substitute(&mut |operand| match operand {
                Operand::Read(access) => self.read(access, &indices, sparse.as_ref()).into(),
                Operand::Size(size) => match self.instance.bind(size) {
                    Formula::Number(number) => Tree::Constant(number as f64),
                    symbolic => Tree::Leaf(Input::Size(symbolic)),
                },
                Operand::Reduce(_) => Scalar::TOTAL,
            })
        };
        Nest {
            reducer: reduction.map_or(Reducer::Sum, |reduction| reduction.reducer),
            body: reduction.map(|reduction| scalar(&reduction.body)),
            epilogue: scalar(value),
            output: self.read(&written, &indices, sparse.as_ref()),
            indices,
            sparse,
            piece: None,
        }
    }

    fn length(&self, extent: &Formula) -> usize {
        extent.value(self.symbols).unwrap_or(0).max(1) as usize
    }

    fn read(&self, Access { tensor, subscripts }: &Access, indices: &[Index], sparse: Option<&SparseIndices>) -> Read {
        let buffer = argument_name(tensor);
        let mut read = match (&tensor.pattern, sparse) {
            (None, _) => Read::plain(&buffer, indices, &[]),
            (Some(_), Some(sparse)) if tensor.kind == TensorKind::Sparse => Read::plain(VALUE, indices, &[sparse.cell]),
            (Some(_), Some(SparseIndices { position: Some(position), .. })) => {
                Read::plain(&buffer, indices, &[*position])
            }
            (Some(_), _) => unreachable!("`{tensor}` is read only at entries"),
        };
        let dense_modes =
            subscripts.iter().zip(&tensor.sizes).skip(tensor.pattern.as_ref().map_or(0, |pattern| pattern.modes));
        read.subscripts.extend(dense_modes.map(|(subscript, size)| self.subscript(subscript, size, indices)));
        read
    }

    fn subscript(&self, subscript: &Formula, size: &Formula, indices: &[Index]) -> Subscript {
        let bound = self.instance.bind(subscript);
        let (affine, modulus) = bound.split_modulus();
        let steps = indices.iter().enumerate().map(|(position, index)| Some((position, affine.stride(&index.name)?)));
        let (steps, offset) =
            steps.collect::<Option<Vec<_>>>().zip(affine.offset()).expect("the instance has bounded every subscript");
        let size = self.instance.bind(size);
        Subscript {
            steps: steps.into_iter().filter(|(_, step)| *step != 0).collect(),
            offset,
            modulus: modulus.cloned(),
            length: self.length(&size),
            size,
        }
    }
}
