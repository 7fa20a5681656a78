//! What every schedule of a matrix's row reduction does with the nest: it evaluates terms, and writes rows.

use super::THREAD;
use crate::compute::{Nest, RowReduction, Scalar, VALUE};
use crate::ir::{Expr, Position, Program, Stmt, Var};
use crate::lower::access::{Access, Site};
use crate::lower::emit::{Block, Value};
use crate::lower::guard::Guard;
use crate::schedule::OutputTiling;

pub(super) struct Rows<'a> {
    pub nest: &'a Nest,
    pub roles: RowReduction,
    tiling: OutputTiling,
    access: Access<'a>,
}

/// One of a thread's vectors of outputs.
pub(super) struct OutputVector {
    pub first: Expr,
    /// The first output, moved left to where it is safe to read.
    pub readable: Expr,
    pub exists: Guard,
}

impl<'a> Rows<'a> {
    pub fn new(nest: &'a Nest, tiling: OutputTiling) -> Self {
        let roles = nest.as_row_reduction().expect("only a row reduction is scheduled by its rows");
        Self { nest, roles, tiling, access: Access { needs_alignment: true, ..Access::new(nest) } }
    }

    /// Marks the output as one that the caches need not keep.
    pub fn stream_output(&self, program: &mut Program) {
        program.streamed.push(program.arrays[&self.nest.output.buffer].buffer);
    }

    /// The thread's vectors. Neighbouring threads have neighbouring ones, so that their loads coalesce.
    pub fn own_outputs(&self, program: &mut Program, block: &mut Vec<Stmt>) -> Vec<OutputVector> {
        let (OutputTiling { outputs, columns, width, tile }, span) = (self.tiling, self.tiling.span());
        let offset = if self.tiling.tiles() > 1 { Expr::Position(Position::Tile) * span } else { Expr::Int(0) };
        let start = program.named(block, "output", offset + THREAD % columns * width);
        let vector = |number: usize| {
            let (first, mut exists) = (start.clone() + number * columns * width, Guard::default());
            if outputs.is_multiple_of(span) {
                return OutputVector { readable: first.clone(), first, exists };
            }
            exists.less(first.clone(), outputs.into());
            let readable = program.named(block, "readable", first.clone().min((outputs - width).into()));
            OutputVector { first, readable, exists }
        };
        (0..tile).map(vector).collect()
    }

    /// The site of this many consecutive outputs of a row, at a column of the matrix.
    fn site(&self, row: &Expr, column: &Expr, first_output: &Expr, lanes: usize) -> Site {
        let point = |lane: usize| {
            let mut point = vec![Expr::Int(0); self.nest.indices.len()];
            (point[self.roles.row], point[self.roles.column]) = (row.clone(), column.clone());
            self.roles.dense_column.into_iter().for_each(|index| point[index] = first_output.clone() + lane);
            point
        };
        Site::points((0..lanes).map(point).collect())
    }

    /// The term that an entry gives a vector of outputs. The entry is its row, its column and its loaded value.
    pub fn term(
        &self,
        program: &mut Program,
        block: &mut Block,
        [row, column, value]: [&Expr; 3],
        first_output: &Expr,
    ) -> Value {
        let site = self.site(row, column, first_output, self.tiling.width);
        block.evaluate(program, self.nest.inner(), None, &mut |program, block, read| {
            if read.buffer == VALUE {
                Value::scalar(value.clone())
            } else {
                self.access.read(program, block, read, &site)
            }
        })
    }

    /// Writes the result of an epilogue to a row's outputs.
    pub fn write(
        &self,
        program: &mut Program,
        epilogue: &Scalar,
        [row, first_output]: [&Expr; 2],
        total: Var,
    ) -> Vec<Stmt> {
        let total = Value::of(program, total);
        self.access.finish(program, epilogue, &self.site(row, &Expr::Int(0), first_output, total.lanes), Some(&total))
    }
}
