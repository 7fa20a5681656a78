//! One section of a packed matrix as the loops see it. The buffers' names are those of `kernels/formats/section.c`.

use crate::compute::Nest;
use crate::format::Columns;
use crate::ir::{ArgumentKind, Buffer, Element, Expr, Program, Stmt, Type};
use crate::lower::address::lowered;
use crate::lower::emit::Value;
use crate::lower::{Bindings, Range};
use crate::schedule::Sections;
use crate::target::cpu::SPREAD_VALUES;

pub(super) struct StoredSection {
    pub sections: Sections,
    /// The nest's indices over the rows and the columns of the matrix as it is stored.
    pub row_index: usize,
    pub column_index: usize,
    cell_index: usize,
    position_index: Option<usize>,
    rows: Expr,
    /// The lines that have cells in each of a group's runs.
    runs: Vec<Vec<usize>>,
    part_ptr: Buffer,
    step_ptr: Buffer,
    cell_ptr: Buffer,
    pub index: Buffer,
    pick: Buffer,
    base: Buffer,
    stored_group: Buffer,
    code: Buffer,
    /// The cells' values, or the table of the different ones.
    pub value: Buffer,
    present: Buffer,
    row_of: Buffer,
    /// It is `None` where each entry's cell is its position.
    position: Option<Buffer>,
    part_rows: Buffer,
}

/// A cell of a group. Inside an unrolled loop its place within its step is a constant.
#[derive(Clone)]
pub(super) struct Cell<Coordinate = usize> {
    /// Its place among the section's values.
    pub number: Expr,
    pub step: Expr,
    pub down: Coordinate,
    pub across: Coordinate,
}

/// Gives the body of an inner loop over these cells. It may declare variables before the loop.
pub(super) type Turn<'a> = &'a mut dyn FnMut(&mut Program, &mut Vec<Stmt>, &[Cell]) -> Vec<Stmt>;

impl StoredSection {
    pub fn new(program: &mut Program, nest: &Nest, prefix: &str, sections: Sections, keeps_entry_order: bool) -> Self {
        let sparse = nest.sparse.as_ref().expect("only a sparse nest has sections");
        let [row_index, column_index] = match nest.as_row_reduction() {
            Some(roles) => [roles.row, roles.column],
            None => [sparse.modes[0], sparse.modes[1]],
        };
        let rows = lowered(program, &nest.indices[row_index].extent);
        let mut input = |name, element| program.buffer(&format!("{prefix}{name}"), ArgumentKind::Input(element));
        Self {
            sections,
            row_index,
            column_index,
            cell_index: sparse.cell,
            position_index: sparse.position,
            rows,
            runs: sections.format.runs(sections.layout),
            part_ptr: input("part_ptr", Element::I32),
            step_ptr: input("step_ptr", Element::I32),
            cell_ptr: input("cell_ptr", Element::I32),
            index: input("index", if sections.index_bits == 16 { Element::U16 } else { Element::I32 }),
            pick: input("pick", Element::U8),
            base: input("base", Element::I32),
            stored_group: input("stored_group", Element::I32),
            code: input("code", Element::U8),
            value: input(if sections.value_table > 0 { "value_table" } else { "value" }, Element::Real),
            present: input("present", Element::U8),
            row_of: input("row_of", Element::I32),
            position: (!keeps_entry_order).then(|| input("position", Element::I32)),
            part_rows: input("part_rows", Element::I32),
        }
    }

    /// Loops over the groups of one panel of one part. `slab` counts the panels of all parts.
    pub fn over_groups(
        &self,
        program: &mut Program,
        slab: &Expr,
        body: impl FnOnce(&mut Program, Expr) -> Vec<Stmt>,
    ) -> Vec<Stmt> {
        let mut statements = Vec::new();
        let groups = [0, 1].map(|edge| program.named(&mut statements, "edge", self.part_ptr.at(slab.clone() + edge)));
        statements.push(program.repeat("group", groups, 1, body));
        statements
    }

    /// Loops over a group's steps. Each run has one loop for each of the numbers of steps in `turns`, which fall to 1.
    pub fn over_steps(&self, program: &mut Program, group: &Expr, turns: &[usize], turn: Turn<'_>) -> Vec<Stmt> {
        let mut block = Vec::new();
        let width = self.sections.layout.width;
        let step = program.define(&mut block, "step", Type::Index, self.steps(group, 0)[0].clone());
        // Steps of different runs have different numbers of cells, so those are counted separately.
        let cell = (self.runs.len() > 1)
            .then(|| program.define(&mut block, "cell", Type::Index, self.cell_ptr.at(group.clone())));
        for (run, downs) in self.runs.iter().enumerate() {
            let end = program.named(&mut block, "end", self.steps(group, run)[1].clone());
            let has_steps = |steps: usize| (Expr::from(step) + (steps - 1)).less(end.clone());
            let mut body = |steps: usize| {
                let first_cell = cell.map_or_else(|| self.cell(step.into(), 0.into(), 0.into()).number, Expr::from);
                let cells = Vec::from_iter((0..steps * downs.len() * width).map(|number| Cell {
                    number: first_cell.clone() + number,
                    step: Expr::from(step) + number / (downs.len() * width),
                    down: downs[number / width % downs.len()],
                    across: number % width,
                }));
                let mut body = turn(program, &mut block, &cells);
                body.push(Stmt::Accumulate(step, steps.into()));
                body.extend(cell.map(|cell| Stmt::Accumulate(cell, cells.len().into())));
                body
            };
            let loops = Vec::from_iter(
                turns.iter().map(|&steps| Stmt::While { condition: has_steps(steps), body: body(steps) }),
            );
            block.extend(loops);
        }
        block
    }

    pub fn steps(&self, group: &Expr, run: usize) -> Range {
        let stored = if self.sections.repeats { self.stored_group.at(group.clone()) } else { group.clone() };
        [0, 1].map(|edge| self.step_ptr.at(stored.clone() * self.runs.len() + (run + edge)))
    }

    /// The rows of a part, in symmetric storage.
    pub fn part_rows(&self, part: &Expr) -> Range {
        [0, 1].map(|edge| self.part_rows.at(part.clone() + edge))
    }

    /// The stored arrays that some consecutive cells read: each with the first of those elements, and their number.
    pub fn streams(&self, cells: &[Cell]) -> Vec<(Buffer, Expr, usize)> {
        let Sections { format, layout, value_table, .. } = self.sections;
        let (first, indices_per_step) = (&cells[0], format.indices_per_step(layout));
        let steps = cells.len() / (layout.height * layout.width);
        let per_cell = [(self.value, value_table == 0), (self.code, value_table > 1), (self.pick, format.has_picks())];
        let per_cell = per_cell.into_iter().filter(|(_, is_stored)| *is_stored);
        let per_cell = per_cell.map(|(buffer, _)| (buffer, first.number.clone(), cells.len()));
        per_cell.chain([(self.index, first.step.clone() * indices_per_step, steps * indices_per_step)]).collect()
    }

    /// The value of one of some consecutive `cells`, in all these lanes, if it shares its load with its neighbours.
    pub fn spread_value(&self, cells: &[Cell], cell: &Cell, lanes: usize) -> Option<Value> {
        let first = cells.iter().map(|cell| cell.number.split().1).min()?;
        let position = (cell.number.split().1 - first) as usize;
        let pick = position % SPREAD_VALUES;
        let has_neighbours = position - pick + SPREAD_VALUES <= cells.len();
        (self.sections.spreads_values && has_neighbours && lanes >= 2 * SPREAD_VALUES).then(|| {
            let offset = (cell.number.clone() - pick).into();
            Value { expr: Expr::Spread { buffer: self.value, offset, pick, lanes }, lanes }
        })
    }

    /// The place of a cell's value in [`Self::value`].
    fn value_position(&self, cell: &Expr) -> Expr {
        match self.sections.value_table {
            0 => cell.clone(),
            1 => Expr::Int(0),
            span => Expr::InWindow { offset: self.code.at(cell.clone()).into(), span },
        }
    }

    /// A cell of a format whose groups have one run.
    pub fn cell(&self, step: Expr, down: Expr, across: Expr) -> Cell<Expr> {
        let layout = self.sections.layout;
        let number = step.clone() * (layout.height * layout.width) + down.clone() * layout.width + across.clone();
        Cell { number, step, down, across }
    }

    /// The condition under which a cell holds an entry, unless every cell does.
    pub fn holds_entry(&self, cell: &Expr) -> Option<Expr> {
        self.sections.format.has_fill().then(|| Expr::Int(0).less(self.present.at(cell.clone())))
    }

    /// The row and the column of a cell. They are safe to read at, even where the cell is fill.
    pub fn coordinates<Coordinate: Into<Expr> + Clone>(&self, group: &Expr, cell: &Cell<Coordinate>) -> [Expr; 2] {
        let Sections { format, layout, symmetric, .. } = self.sections;
        let (down, across): (Expr, Expr) = (cell.down.clone().into(), cell.across.clone().into());
        let mut row = self.row(group, down.clone());
        // In symmetric storage, an incomplete last group has no steps.
        if down != Expr::Int(0) && !self.sections.has_row_of() && !symmetric {
            row = row.min(self.rows.clone() - 1);
        }
        let base = self.sections.has_bases().then(|| self.base.at(group.clone()));
        let columns = Columns { index: self.index, pick: self.pick, base };
        [row, format.column(layout, &columns, cell.step.clone(), down, across)]
    }

    /// The values of the nest's sparse indices at a cell.
    pub fn bindings<Coordinate: Into<Expr> + Clone>(&self, group: &Expr, cell: &Cell<Coordinate>) -> Bindings {
        let [row, column] = self.coordinates(group, cell);
        let position = self.position.map_or(cell.number.clone(), |position| position.at(cell.number.clone()));
        let mut bindings = vec![
            (self.row_index, row),
            (self.column_index, column),
            (self.cell_index, self.value_position(&cell.number)),
        ];
        bindings.extend(self.position_index.map(|index| (index, position)));
        bindings
    }

    /// The rows from a group's first to the matrix's last, since the last group may have fewer than its height.
    ///
    /// It is `None` where each line names its row. An empty line then names that of a later line in its group.
    pub fn rows_from(&self, group: &Expr) -> Option<Expr> {
        (!self.sections.has_row_of()).then(|| self.rows.clone() - group.clone() * self.sections.layout.height)
    }

    /// The row of a line, which must exist.
    pub fn row(&self, group: &Expr, down: Expr) -> Expr {
        let line = group.clone() * self.sections.layout.height + down;
        if self.sections.has_row_of() { self.row_of.at(line) } else { line }
    }
}

impl Cell {
    /// The cell that has the same place in a later step.
    pub fn ahead(&self, steps: usize) -> Self {
        Self { step: self.step.clone() + steps, ..self.clone() }
    }
}
