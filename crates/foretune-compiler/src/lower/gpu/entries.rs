//! The entries of a matrix in CSR, as `kernels/formats/items.c` stores them for a GPU.

use crate::compute::VALUE;
use crate::ir::{ArgumentKind, Buffer, Element, Expr, Program, Stmt, Type};
use crate::lower::storage::value_position;
use crate::schedule::ItemSchedule;

#[derive(Clone, Copy)]
pub(super) struct StoredEntries {
    index: Buffer,
    index_element: Element,
    code: Buffer,
    /// The entries' values, or the table of the different ones.
    value: Buffer,
    value_table: usize,
}

/// An entry that a thread has loaded.
#[derive(Clone)]
pub(super) struct Entry {
    pub column: Expr,
    pub value: Expr,
}

impl StoredEntries {
    pub fn new(program: &mut Program, prefix: &str, schedule: &ItemSchedule) -> Self {
        let &ItemSchedule { index_bits, value_table, has_cache_hints, .. } = schedule;
        let index_element = if index_bits == 16 { Element::U16 } else { Element::I32 };
        let mut input = |name: &str, element| program.buffer(&format!("{prefix}{name}"), ArgumentKind::Input(element));
        let (index, code) = (input("index", index_element), input("code", Element::U8));
        let value = input(if value_table > 0 { "value_table" } else { VALUE }, Element::Real);
        if has_cache_hints {
            program.streamed.extend([index, if value_table > 0 { code } else { value }]);
        }
        Self { index, index_element, code, value, value_table }
    }

    /// Loads `width` consecutive entries with one load from each array. `first` must be a multiple of `width`.
    pub fn load(&self, program: &mut Program, block: &mut Vec<Stmt>, first: &Expr, width: usize) -> Vec<Entry> {
        if width == 1 {
            let value = self.value.at(value_position(self.value_table, self.code, first.clone()));
            let value = program.define(block, "weight", Type::Real(1), value).into();
            return vec![Entry { column: program.named(block, "column", self.index.at(first.clone())), value }];
        }
        let mut wide =
            |hint, kind, buffer: Buffer| program.define(block, hint, kind, buffer.load(first.clone(), width));
        let columns = wide("columns", Type::Indices(self.index_element, width), self.index);
        let values = match self.value_table {
            0 => wide("weights", Type::Real(width), self.value),
            // With one value, nothing uses the codes, and so their load is dropped.
            _ => wide("codes", Type::Indices(Element::U8, width), self.code),
        };
        let entry = |lane: usize| Entry {
            column: columns.lane(lane),
            value: match self.value_table {
                0 => values.lane(lane),
                1 => self.value.at(0.into()),
                _ => self.value.at(values.lane(lane)),
            },
        };
        (0..width).map(entry).collect()
    }
}
