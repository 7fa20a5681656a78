//! The entries of a matrix in CSR, as `kernels/formats/items.c` stores them for a GPU.

use super::values::StoredValues;
use crate::ir::{ArgumentKind, Buffer, Element, Expr, Program, Stmt, Type};
use crate::schedule::ItemSchedule;

#[derive(Clone, Copy)]
pub(super) struct StoredEntries {
    index: Buffer,
    index_element: Element,
    values: StoredValues,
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
        let index = program.buffer(&format!("{prefix}index"), ArgumentKind::Input(index_element));
        program.streamed.extend(has_cache_hints.then_some(index));
        Self { index, index_element, values: StoredValues::new(program, prefix, value_table, has_cache_hints) }
    }

    /// Loads `width` consecutive entries with one load from each array. `first` must be a multiple of `width`.
    pub fn load(&self, program: &mut Program, block: &mut Vec<Stmt>, first: &Expr, width: usize) -> Vec<Entry> {
        if width == 1 {
            let value = program.define(block, "weight", Type::Real(1), self.values.at(first)).into();
            return vec![Entry { column: program.named(block, "column", self.index.at(first.clone())), value }];
        }
        let mut wide =
            |hint, kind, buffer: Buffer| program.define(block, hint, kind, buffer.load(first.clone(), width));
        let columns = wide("columns", Type::Indices(self.index_element, width), self.index);
        let values = match self.values.table_length {
            0 => wide("weights", Type::Real(width), self.values.value),
            // With one value, nothing uses the codes, and so their load is dropped.
            _ => wide("codes", Type::Indices(Element::U8, width), self.values.code),
        };
        let entry = |lane: usize| Entry {
            column: columns.lane(lane),
            value: match self.values.table_length {
                0 => values.lane(lane),
                _ => {
                    let decoded = self.values.decoded(&(first.clone() + lane), values.lane(lane));
                    program.define(block, "weight", Type::Real(1), decoded).into()
                }
            },
        };
        (0..width).map(entry).collect()
    }
}
