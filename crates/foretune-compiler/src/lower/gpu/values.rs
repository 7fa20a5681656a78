//! The values of a matrix's cells on a GPU, which may be coded. The buffers are those of `kernels/formats/codes.c`.

use crate::compute::VALUE;
use crate::ir::{ArgumentKind, Buffer, Element, Expr, Program};

#[derive(Clone, Copy)]
pub(super) struct StoredValues {
    /// The different values that the table may hold, or 0 if the values are not coded.
    pub table_length: usize,
    pub value: Buffer,
    pub code: Buffer,
    table: Buffer,
    is_coded: Buffer,
}

impl StoredValues {
    pub fn new(program: &mut Program, prefix: &str, table_length: usize, has_cache_hints: bool) -> Self {
        let mut input = |name: &str, element| program.buffer(&format!("{prefix}{name}"), ArgumentKind::Input(element));
        let [value, table] = [VALUE, "value_table"].map(|name| input(name, Element::Real));
        let (code, is_coded) = (input("code", Element::U8), input("is_coded", Element::I32));
        program.streamed.extend([value, code].into_iter().filter(|_| has_cache_hints));
        Self { table_length, value, code, table, is_coded }
    }

    pub fn at(&self, cell: &Expr) -> Expr {
        self.decoded(cell, self.code.at(cell.clone()))
    }

    /// The value of a cell that has this code. After an update with too many values, every thread reads the cell's own.
    pub fn decoded(&self, cell: &Expr, code: Expr) -> Expr {
        let uncoded = self.value.at(cell.clone());
        let from_table = match self.table_length {
            0 => return uncoded,
            1 => self.table.at(0.into()),
            _ => self.table.at(code),
        };
        Expr::Int(0).less(self.is_coded.at(0.into())).select(from_table, uncoded)
    }
}
