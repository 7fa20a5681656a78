//! Symmetric storage. Each cell also stands for the one across the diagonal, and so adds a term to the output of its
//! column. The packer keeps those outputs within the cell's own part.

use super::sections::Section;
use crate::compute::{Reducer, Tree};
use crate::ir::{Expr, Program, Stmt, Type, Var};
use crate::lower::access::{Access, Site};
use crate::lower::emit::{Block, Value};
use crate::lower::{Point, Range};

/// Outputs are started this many at a time, just before the groups that add to them, so that they are still in the cache.
const STARTED_ROWS: usize = 256;

/// The terms of some mirrored cells.
pub(super) struct Mirror<'a> {
    section: &'a Section<'a>,
    access: &'a Access<'a>,
    /// Each vector of terms, with the mirrored point of each lane. No two have the same rows.
    sums: Vec<(Vec<Point>, Var)>,
}

impl<'a> Mirror<'a> {
    /// Each of the `vectors` has the point of a stored cell for each lane.
    pub fn evaluate(
        program: &mut Program,
        block: &mut Block,
        section: &'a Section<'a>,
        access: &'a Access<'a>,
        vectors: impl Iterator<Item = Vec<Point>>,
    ) -> Self {
        let (row, column) = (section.storage.row_index, section.storage.column_index);
        let mut by_rows: Vec<(Vec<Point>, Vec<Value>)> = Vec::new();
        for mut points in vectors {
            points.iter_mut().for_each(|point| point.swap(row, column));
            let site = Site::points(points.clone());
            let term = access.evaluate(program, block, &section.term(), &site, None);
            let term = block.broadcast(program, term, site.lanes());
            let has_same_rows =
                |known: &[Point]| known.iter().map(|point| &point[row]).eq(points.iter().map(|point| &point[row]));
            match by_rows.iter_mut().find(|(known, _)| has_same_rows(known)) {
                Some((_, terms)) => terms.push(term),
                None => by_rows.push((points, vec![term])),
            }
        }
        let add_up = |(points, terms)| {
            let sum = Reducer::Sum.merge_all(program, block, terms);
            (points, block.variable(program, "mirrored", sum))
        };
        Self { section, access, sums: by_rows.into_iter().map(add_up).collect() }
    }

    pub fn terms(&self) -> impl Iterator<Item = Var> {
        self.sums.iter().map(|(_, sum)| *sum)
    }

    /// Adds the terms to their outputs. Lanes that may share an output take turns.
    pub fn scatter(&self, program: &mut Program) -> Vec<Stmt> {
        let epilogue = self.section.later_epilogue();
        let mut statements = Vec::new();
        for (points, sum) in &self.sums {
            let rows = Vec::from_iter(points.iter().map(|point| point[self.section.storage.row_index].clone()));
            let additions = if Expr::are_strided(&rows, 1) {
                vec![(Site::points(points.clone()), Value::of(program, *sum))]
            } else if Expr::are_strided(&rows, 0) {
                vec![(Site::One(points[0].clone()), Value::scalar(Expr::SumLanes(*sum)))]
            } else {
                let of_lane =
                    |(lane, point): (usize, &Point)| (Site::One(point.clone()), Value::scalar(sum.lane(lane)));
                points.iter().enumerate().map(of_lane).collect()
            };
            for (site, term) in additions {
                statements.extend(self.access.finish(program, &epilogue, &site, Some(&term)));
            }
        }
        statements
    }
}

impl Section<'_> {
    /// Loops over the groups of a part of a symmetric half. Every output is started before any group can add to it.
    pub fn over_mirrored_groups(
        &self,
        program: &mut Program,
        part: &Expr,
        body: impl FnOnce(&mut Program, Expr) -> Vec<Stmt>,
    ) -> Vec<Stmt> {
        let (layout, mut statements) = (self.storage.sections.layout, Vec::new());
        let [first_row, end_row] = self.storage.part_rows(part);
        let end_row = program.named(&mut statements, "end", end_row);
        let started = program.define(&mut statements, "started", Type::Index, first_row);
        statements.extend(self.storage.over_groups(program, part, |program, group| {
            // Sorting moves a row within its window, and the fill of a step may lie to the right of the diagonal.
            let reach = (group.clone() + 1) * layout.height + (layout.sorted + layout.span);
            let mut starting = Vec::new();
            let stop = program.named(&mut starting, "stop", (Expr::from(started) + STARTED_ROWS).min(end_row.clone()));
            starting.push(self.start_outputs(program, [started.into(), stop.clone()]));
            starting.push(Stmt::Assign(started, stop));
            let condition = Expr::from(started).less(reach.min(end_row));
            [vec![Stmt::While { condition, body: starting }], body(program, group)].concat()
        }));
        statements
    }

    /// Gives the outputs of these rows the value that they have with no terms.
    fn start_outputs(&self, program: &mut Program, [first, end]: Range) -> Stmt {
        let epilogue = self.nest.epilogue.with_total(&Tree::Constant(Reducer::Sum.identity()));
        let lanes = self.schedule.width;
        let start = |program: &mut Program, row: Expr, lanes: usize| {
            let point = self.point(&[(self.storage.row_index, row)]);
            Access::new(self.nest).finish(
                program,
                &epilogue,
                &Site::along(point, self.storage.row_index, lanes, None),
                None,
            )
        };
        let is_whole = (first.clone() + (STARTED_ROWS - 1)).less(end.clone());
        let by_vectors =
            program.repeat("row", [first.clone(), end.clone()], lanes, |program, row| start(program, row, lanes));
        let one_by_one = program.repeat("row", [first, end], 1, |program, row| start(program, row, 1));
        Stmt::If { condition: is_whole, then: vec![by_vectors], otherwise: vec![one_by_one] }
    }
}
