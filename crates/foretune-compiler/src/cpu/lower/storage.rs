//! The packed matrix as the loops see it. The buffers' names are those that `kernels/formats/pack.c` gives them.

use crate::cpu::formats::Columns;
use crate::cpu::schedule::Schedule;
use crate::ir::{ArgumentKind, Buffer, Element, Expr, Program};

pub(super) struct Storage<'a> {
    schedule: &'a Schedule,
    /// Of the matrix as it is walked.
    rows: Expr,
    step_ptr: Buffer,
    columns: Columns,
    pub value: Buffer,
    present: Buffer,
    row_of: Buffer,
}

impl<'a> Storage<'a> {
    pub fn new(program: &mut Program, schedule: &'a Schedule, rows: Expr) -> Self {
        let mut input = |name, element| program.buffer(name, ArgumentKind::Input(element));
        Self {
            schedule,
            rows,
            step_ptr: input("step_ptr", Element::I32),
            columns: Columns {
                index: input("index", if schedule.index_bits == 16 { Element::U16 } else { Element::I32 }),
                pick: input("pick", Element::U8),
            },
            value: input("value", Element::Real),
            present: input("present", Element::U8),
            row_of: input("row_of", Element::I32),
        }
    }

    /// A group's first step, and the one after its last.
    pub fn steps(&self, group: &Expr) -> [Expr; 2] {
        [0, 1].map(|edge| self.step_ptr.at(group.clone() + edge))
    }

    pub fn cell(&self, step: Expr, down: Expr, across: Expr) -> Expr {
        let layout = self.schedule.layout;
        step * (layout.height * layout.width) + down * layout.width + across
    }

    pub fn holds_entry(&self, cell: Expr) -> Expr {
        Expr::Int(0).less(self.present.at(cell))
    }

    pub fn column(&self, step: Expr, down: Expr, across: Expr) -> Expr {
        self.schedule.format.column(self.schedule.layout, self.columns, step, down, across)
    }

    /// The rows from a group's first to the matrix's last. The last group may have fewer than its height.
    pub fn rows_from(&self, group: &Expr) -> Expr {
        self.rows.clone() - group.clone() * self.schedule.layout.height
    }

    /// Only for a row that exists.
    pub fn row(&self, group: &Expr, down: Expr) -> Expr {
        let place = group.clone() * self.schedule.layout.height + down;
        if self.schedule.layout.sorted > 1 { self.row_of.at(place) } else { place }
    }

    /// A row that is safe to read at, also where the last group reaches past the matrix.
    pub fn readable_row(&self, group: &Expr, down: usize) -> Expr {
        let row = self.row(group, down.into());
        if down == 0 || self.schedule.layout.sorted > 1 { row } else { row.min(self.rows.clone() - 1) }
    }
}
