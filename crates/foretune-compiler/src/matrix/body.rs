//! The expression at given coordinates. It knows nothing of formats; each method takes one point for each vector lane.

use super::{Access, MatrixInstance, Role};
use crate::ir::{ArgumentKind, Buffer, Element, Expr, Program, Stmt, Type};
use crate::language::{Formula, Tensor};
use crate::names::argument_name;

#[derive(Clone)]
pub(crate) struct Point {
    pub row: Expr,
    pub column: Expr,
    pub lane: Expr,
}

impl Point {
    /// Nothing that is read or written after the sum depends on the column.
    pub fn of_output(row: Expr, lane: Expr) -> Self {
        Self { row, column: Expr::Int(0), lane }
    }
}

/// A copy of some lanes of the [`MatrixInstance::packable`] factor.
#[derive(Clone)]
pub(crate) struct PackedTile {
    pub buffer: Buffer,
    /// The place that column 0 would have, and the elements from one place to the next.
    pub origin: Expr,
    pub stride: usize,
    /// Each lane that is read is this plus a constant.
    pub first_lane: Expr,
}

impl PackedTile {
    fn offset(&self, point: &Point) -> Expr {
        (self.origin.clone() + point.column.clone()) * self.stride
            + Expr::Int(point.lane.split().1 - self.first_lane.split().1)
    }
}

#[derive(Clone)]
pub(crate) struct Body<'a> {
    packed: Option<PackedTile>,
    instance: &'a MatrixInstance,
    /// The rows and columns of the caller's matrix.
    sizes: [Expr; 2],
    buffers: Vec<(&'a Tensor, Buffer)>,
}

impl<'a> Body<'a> {
    pub fn new(program: &mut Program, instance: &'a MatrixInstance, sizes: [Expr; 2]) -> Self {
        let inputs = instance.whole.kernel.dense.iter().map(|tensor| (tensor, ArgumentKind::Input(Element::Real)));
        let operands = inputs.chain([(&instance.kernel.output.tensor, ArgumentKind::Output)]);
        let buffers = operands.map(|(tensor, kind)| (tensor, program.buffer(&argument_name(tensor), kind))).collect();
        Self { instance, sizes, buffers, packed: None }
    }

    pub fn reading(&self, tile: PackedTile) -> Self {
        Self { packed: Some(tile), ..self.clone() }
    }

    /// Fills the tile at these points, whose lanes are consecutive.
    pub fn copy(&self, program: &mut Program, tile: &PackedTile, points: &[Point]) -> Vec<Stmt> {
        let (factor, mut block) = (self.instance.packable().expect("the space packs only where it can"), Vec::new());
        let value = program.define(&mut block, "copy", Type::Real(points.len()), self.read(factor, points)).into();
        block.push(Stmt::store(tile.buffer, tile.offset(&points[0]), value));
        block
    }

    /// What entries of the sparse operand with this value add to their sums.
    ///
    /// No operand is moved out of the sum: an infinite one would turn an empty row's zero into NaN.
    pub fn contribution(&self, value: Expr, points: &[Point]) -> Expr {
        let kernel = &self.instance.kernel;
        let (wide, narrow): (Vec<_>, Vec<_>) =
            kernel.product.factors.iter().partition(|factor| kernel.uses(factor, Role::Lane));
        narrow.into_iter().chain(wide).fold(value, |product, factor| product * self.read(factor, points))
    }

    /// The elements that [`Self::contribution`] reads at a point, of the operands that change along the sum.
    pub fn reads(&self, point: &Point) -> Vec<(Buffer, Expr)> {
        self.instance.kernel.factors_along(Role::Column).map(|factor| self.place(factor, point)).collect()
    }

    /// Turns finished sums into outputs, and writes them.
    pub fn store(&self, program: &mut Program, sum: Expr, points: &[Point], streaming: bool) -> Vec<Stmt> {
        let kernel = &self.instance.kernel;
        let scaled = Expr::product(kernel.product.coefficient, [sum]);
        let result = kernel.addends.iter().fold(scaled, |result, term| {
            result + Expr::product(term.coefficient, term.factors.iter().map(|factor| self.read(factor, points)))
        });

        let buffer = self.buffer(&kernel.output);
        let mut offsets: Vec<Expr> = points.iter().map(|point| self.offset(&kernel.output, point)).collect();
        let mut block = Vec::new();
        let vector = match result {
            Expr::Var(var) => var,
            _ => program.define(&mut block, "result", Type::Real(points.len()), result),
        };
        if Expr::are_strided(&offsets, 1) {
            block.push(Stmt::Store { buffer, offset: offsets.swap_remove(0), value: vector.into(), streaming });
        } else {
            block.extend(
                offsets.into_iter().enumerate().map(|(lane, offset)| Stmt::store(buffer, offset, vector.lane(lane))),
            );
        }
        block
    }

    /// Adds further sums to outputs that have been stored. Several points may name one output.
    pub fn add(&self, program: &mut Program, sum: Expr, points: &[Point]) -> Vec<Stmt> {
        let (kernel, mut block) = (&self.instance.kernel, Vec::new());
        let buffer = self.buffer(&kernel.output);
        let scaled = Expr::product(kernel.product.coefficient, [sum]);
        let offsets: Vec<Expr> = points.iter().map(|point| self.offset(&kernel.output, point)).collect();
        if Expr::are_strided(&offsets, 1) {
            let total = scaled + self.read(&kernel.output, points);
            let value = program.define(&mut block, "result", Type::Real(points.len()), total).into();
            block.push(Stmt::store(buffer, offsets[0].clone(), value));
        } else {
            let vector = program.define(&mut block, "result", Type::Real(points.len()), scaled);
            block.extend(offsets.into_iter().enumerate().map(|(lane, offset)| {
                let value = buffer.at(offset.clone()) + vector.lane(lane);
                Stmt::store(buffer, offset, value)
            }));
        }
        block
    }

    pub fn stored(&self, point: &Point) -> Expr {
        self.read(&self.instance.kernel.output, std::slice::from_ref(point))
    }

    fn buffer(&self, access: &Access) -> Buffer {
        self.buffers.iter().find(|(tensor, _)| **tensor == access.tensor).expect("every operand is declared").1
    }

    fn read(&self, access: &Access, points: &[Point]) -> Expr {
        let (buffers, offsets): (Vec<Buffer>, _) = points.iter().map(|point| self.place(access, point)).unzip();
        buffers[0].gather(offsets)
    }

    fn place(&self, access: &Access, point: &Point) -> (Buffer, Expr) {
        match &self.packed {
            Some(tile) if self.instance.packable() == Some(access) => (tile.buffer, tile.offset(point)),
            _ => (self.buffer(access), self.offset(access, point)),
        }
    }

    fn offset(&self, access: &Access, point: &Point) -> Expr {
        access.indices.iter().zip(&access.tensor.sizes).fold(Expr::Int(0), |offset, (index, size)| {
            let extent = match self.instance.whole.bind(size) {
                Formula::Number(extent) => Expr::Int(extent),
                symbol => self.sizes[usize::from(symbol == Formula::Symbol("cols".to_owned()))].clone(),
            };
            let coordinate = match self.instance.kernel.role(index) {
                Role::Row => &point.row,
                Role::Column => &point.column,
                Role::Lane => &point.lane,
            };
            offset * extent + coordinate.clone()
        })
    }
}
