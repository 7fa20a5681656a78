//! The reduction of one group of rows, for one register tile of their outputs. It serves every format.
//!
//! A turn of the inner loop is a list of vector terms. Terms whose lanes belong to the same outputs share accumulators.

use std::collections::BTreeMap;

use super::mirror::Mirror;
use super::prefetch::Prefetches;
use super::repair::Probes;
use super::sections::{Section, Visit};
use crate::compute::{Scalar, VALUE};
use crate::ir::{Expr, Program, Stmt, Var};
use crate::lower::access::{Access, Site};
use crate::lower::accumulators::Accumulators;
use crate::lower::emit::{Block, Value};
use crate::lower::storage::Cell;
use crate::lower::{Point, moved};
use crate::target::cpu::FMA_CHAINS;

/// Where groups repeat, the dense operand is prefetched this far ahead.
const REPEATS_LOOKAHEAD_BYTES: usize = 4096;

/// A register tile of a row's outputs. A row with one output has one vector of one lane.
pub(super) struct RowTile {
    pub first: Expr,
    /// The lanes of each of its vectors.
    pub widths: Vec<usize>,
    /// The number of lanes that exist in the last vector, unless all do.
    pub live: Option<Expr>,
}

/// The outputs that the lanes of a vector belong to.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Outputs {
    /// With wide rows this is one line of the group. Otherwise it has the line of each lane.
    downs: Vec<usize>,
    /// The vector of the [`RowTile`].
    vector: usize,
}

pub(super) struct Group<'a> {
    pub section: &'a Section<'a>,
    pub access: &'a Access<'a>,
    pub number: &'a Expr,
    pub columns: &'a RowTile,
    /// The values of the dense indices that have plain loops.
    pub corner: Point,
}

impl RowTile {
    /// One of its vectors, which runs along `index`, at a point.
    pub fn site(&self, mut point: Point, index: usize, vector: usize) -> Site {
        point[index] = self.first.clone() + self.widths[..vector].iter().sum::<usize>();
        Site::along(point, index, self.widths[vector], self.live.clone().filter(|_| vector + 1 == self.widths.len()))
    }
}

impl Group<'_> {
    pub fn statements(&self, program: &mut Program, visit: &Visit, probes: &mut Probes) -> Vec<Stmt> {
        let Section { nest, schedule, storage, .. } = self.section;
        let steps_per_vector =
            if schedule.along.is_some() { 1 } else { storage.sections.steps_per_vector(schedule.width) };
        let mut turns = vec![steps_per_vector * schedule.entries, steps_per_vector, 1];
        turns.dedup();
        let mut accumulators = Accumulators::new(nest.reducer);
        let mut block = storage.over_steps(program, self.number, &turns, &mut |program, before, cells| {
            [self.prefetches(program, cells), self.turn(program, before, &mut accumulators, probes, cells)].concat()
        });

        let totals = accumulators.totals(program, &mut block);
        if self.section.multiplies_fill() {
            block.extend(probes.watch(program, totals.values().copied()));
        }
        let totals = self.by_output(program, &mut block, totals);
        block.extend(visit.statements(|is_later| match is_later {
            true if storage.sections.has_row_of() => self.merge(program, &totals),
            true => self.write(program, &self.section.later_epilogue(), &totals),
            false => self.write(program, &nest.epilogue, &totals),
        }));
        block
    }

    fn site(&self, mut points: Vec<Point>, vector: usize) -> Site {
        match self.section.schedule.along {
            Some(index) => self.columns.site(points.remove(0), index, vector),
            None => Site::points(points),
        }
    }

    fn point(&self, cell: &Cell) -> Point {
        moved(&self.corner, &self.section.storage.bindings(self.number, cell))
    }

    fn output_point(&self, down: Expr) -> Point {
        let storage = &self.section.storage;
        moved(&self.corner, &[(storage.row_index, storage.row(self.number, down))])
    }

    fn output_site(&self, Outputs { downs, vector }: &Outputs) -> Site {
        self.site(downs.iter().map(|down| self.output_point((*down).into())).collect(), *vector)
    }

    /// The body of an inner loop. The accumulators that it is the first to need are declared in `before`.
    fn turn(
        &self,
        program: &mut Program,
        before: &mut Vec<Stmt>,
        accumulators: &mut Accumulators<Outputs>,
        probes: &mut Probes,
        cells: &[Cell],
    ) -> Vec<Stmt> {
        let Section { schedule, storage, processor, .. } = self.section;
        let mut cells = cells.to_vec();
        if schedule.along.is_some() {
            // The rows of a block then use each load of a dense operand one after the other.
            cells.sort_by_key(|cell| (cell.step.split().1, cell.across));
        }
        let mut terms = Vec::new();
        for lanes in
            cells.chunks(if schedule.along.is_some() { 1 } else { storage.sections.cells_per_vector(schedule.width) })
        {
            let downs = Vec::from_iter(lanes.iter().map(|cell| cell.down));
            terms
                .extend((0..self.columns.widths.len()).map(|vector| (Outputs { downs: downs.clone(), vector }, lanes)));
        }

        // The accumulators of lines that have no cells in this run stay live too.
        let mut uses = BTreeMap::from_iter(terms.iter().map(|(outputs, _)| (outputs, 0)));
        let lines = cells.iter().filter(|cell| cell.step == cells[0].step && cell.across == 0).count();
        let live = uses.len() * storage.sections.layout.height / lines;
        let copies = FMA_CHAINS.div_ceil(uses.len()).min(processor.accumulators() / live).max(1);
        let (mut block, term) = (Block::default(), self.section.term());
        for (outputs, lanes) in &terms {
            let site = self.site(lanes.iter().map(|cell| self.point(cell)).collect(), outputs.vector);
            let used = uses.entry(outputs).or_default();
            let copy = std::mem::replace(used, *used + 1) % copies;
            accumulators.reserve(program, before, outputs, site.lanes(), copy + 1);
            let spread = storage.spread_value(&cells, &lanes[0], site.lanes());
            let value = block.evaluate(program, &term, None, &mut |program, block, read| match &spread {
                Some(spread) if read.buffer == VALUE => {
                    let var = block.once(program, "value", spread.clone());
                    Value::of(program, var)
                }
                _ => self.access.read(program, block, read, &site),
            });
            accumulators.add(program, &mut block, outputs, copy, value);
        }
        if storage.sections.symmetric {
            let vectors = terms.iter().map(|(_, lanes)| Vec::from_iter(lanes.iter().map(|cell| self.point(cell))));
            let mirror = Mirror::evaluate(program, &mut block, self.section, self.access, vectors);
            if self.section.multiplies_fill() {
                block.statements.extend(probes.watch(program, mirror.terms()));
            }
            block.statements.extend(mirror.scatter(program));
        }
        block.statements
    }

    /// Fetches what the same cells of a later step will read, and the matrix's own arrays further on.
    fn prefetches(&self, program: &mut Program, cells: &[Cell]) -> Vec<Stmt> {
        let Section { nest, schedule, storage, processor, .. } = self.section;
        let mut prefetches = Prefetches::new(schedule, *processor);
        for cell in cells.iter().filter(|_| schedule.prefetch > 0) {
            let ahead = self.site(vec![self.point(&cell.ahead(schedule.prefetch))], 0);
            for read in nest.reads().into_iter().filter(|read| read.uses(storage.column_index)) {
                let (buffer, offset) = self.access.address(program, read, ahead.first());
                let is_wide = schedule.along.is_some_and(|index| read.uses(index));
                let count = if is_wide { self.columns.widths.iter().sum() } else { 1 };
                prefetches.add((buffer, offset.window_start(storage.sections.layout.span)), count);
            }
        }
        // The steps of a repeating matrix stay in the cache. Its stream is the dense operand, which later groups read
        // further on.
        for cell in cells.iter().filter(|_| storage.sections.repeats && !storage.sections.format.has_exact_columns()) {
            for read in nest.reads().into_iter().filter(|read| read.is_consecutive(storage.column_index)) {
                let (buffer, offset) = self.access.address(program, read, &self.point(cell));
                let offset = offset.window_start(storage.sections.layout.span);
                prefetches.add((buffer, offset + REPEATS_LOOKAHEAD_BYTES / processor.element_bytes), 1);
            }
        }
        for stream in storage.streams(cells).into_iter().filter(|_| storage.sections.lookahead > 0) {
            prefetches.add_stream(program, stream, storage.sections.lookahead);
        }
        prefetches.statements()
    }

    /// Merges the totals that belong to one row with one output, and the lanes of each.
    fn by_output(
        &self,
        program: &mut Program,
        statements: &mut Vec<Stmt>,
        totals: BTreeMap<Outputs, Var>,
    ) -> BTreeMap<Outputs, Var> {
        let (reducer, mut block) = (self.section.nest.reducer, Block::default());
        let mut parts: BTreeMap<Outputs, Vec<Value>> = BTreeMap::new();
        for (mut outputs, mut total) in totals {
            let is_one_row = outputs.downs.len() > 1 && outputs.downs.iter().all(|down| *down == outputs.downs[0]);
            let mut value = Value::of(program, total);
            if is_one_row {
                if outputs.downs.len() < value.lanes {
                    let (count, filler) = (Expr::from(outputs.downs.len()).into(), reducer.identity());
                    total = block.variable(
                        program,
                        "total",
                        Value { expr: Expr::KeepLanes { vector: total, count, filler }, ..value },
                    );
                }
                outputs.downs.truncate(1);
                value = reducer.across_lanes(program, &mut block, total);
            }
            parts.entry(outputs).or_default().push(value);
        }
        let merge = |(outputs, parts)| {
            let total = reducer.merge_all(program, &mut block, parts);
            (outputs, block.variable(program, "total", total))
        };
        let totals = parts.into_iter().map(merge).collect();
        statements.extend(block.statements);
        totals
    }

    /// Writes the outputs. Unless this is their first visit, no two lines may name one row.
    fn write(&self, program: &mut Program, epilogue: &Scalar, totals: &BTreeMap<Outputs, Var>) -> Vec<Stmt> {
        let totals = Vec::from_iter(totals);
        let Some(rows) = self.section.storage.rows_from(self.number) else {
            return self.write_together(program, epilogue, &totals);
        };
        // All the vectors of one row go under one test of whether that row exists.
        let last_down = |(outputs, _): &(&Outputs, &Var)| outputs.downs[outputs.downs.len() - 1];
        let mut statements = Vec::new();
        for vectors in totals.chunk_by(|left, right| last_down(left) == last_down(right)) {
            let then = self.write_together(program, epilogue, vectors);
            if last_down(&vectors[0]) == 0 {
                statements.extend(then);
                continue;
            }
            let of_several_rows = vectors.iter().filter(|(outputs, _)| outputs.downs.len() > 1);
            let otherwise = of_several_rows
                .flat_map(|(outputs, total)| self.write_existing_rows(program, epilogue, outputs, **total, &rows))
                .collect();
            statements.push(Stmt::If {
                condition: Expr::from(last_down(&vectors[0])).less(rows.clone()),
                then,
                otherwise,
            });
        }
        statements
    }

    /// Every result is evaluated before any is stored, since an empty line may name the same row as a later one.
    fn write_together(&self, program: &mut Program, epilogue: &Scalar, totals: &[(&Outputs, &Var)]) -> Vec<Stmt> {
        let mut block = Block::default();
        let mut results = Vec::new();
        for (outputs, total) in totals {
            let (site, total) = (self.output_site(outputs), Value::of(program, **total));
            let result = self.access.evaluate(program, &mut block, epilogue, &site, Some(&total));
            results.push((site, block.variable(program, "result", result)));
        }
        for (site, result) in results {
            self.access.write(program, &mut block, &site, Value::of(program, result), self.section.schedule.stream);
        }
        block.statements
    }

    /// Writes a vector of consecutive rows that reaches past the matrix's last. Its group has only so many `rows`.
    fn write_existing_rows(
        &self,
        program: &mut Program,
        epilogue: &Scalar,
        outputs: &Outputs,
        total: Var,
        rows: &Expr,
    ) -> Vec<Stmt> {
        let (first_down, mut block) = (outputs.downs[0], Vec::new());
        // Indexing by a variable moves a vector to memory, so that is done to a copy.
        let copy = program.define(&mut block, "last", program.type_of(total), total.into());
        block.push(program.repeat("row", [0.into(), rows.clone() - first_down], 1, |program, lane| {
            let site = Site::One(self.output_point(lane.clone() + first_down));
            self.access.finish(program, epilogue, &site, Some(&Value::scalar(copy.lane(lane))))
        }));
        block
    }

    /// Merges further terms into outputs that have been written. Several lines may name one row, so they take turns.
    fn merge(&self, program: &mut Program, totals: &BTreeMap<Outputs, Var>) -> Vec<Stmt> {
        let epilogue = self.section.later_epilogue();
        let mut statements = Vec::new();
        for (Outputs { downs, vector }, total) in totals {
            for (lane, down) in downs.iter().enumerate() {
                let site = self.output_site(&Outputs { downs: vec![*down], vector: *vector });
                let total = if downs.len() == 1 { Value::of(program, *total) } else { Value::scalar(total.lane(lane)) };
                statements.extend(self.access.finish(program, &epilogue, &site, Some(&total)));
            }
        }
        statements
    }
}
