//! Fill that holds zero is free, until an infinite or NaN operand turns its product into NaN. A part therefore watches
//! its totals. If any is not finite, it computes its outputs again and passes over the fill.

use super::Part;
use super::mirror::Mirror;
use super::sections::{Section, Visit};
use crate::compute::Reducer;
use crate::ir::{Expr, Program, Stmt, Var};
use crate::lower::access::{Access, Site};
use crate::lower::accumulators::Accumulators;
use crate::lower::emit::{Block, Value};
use crate::lower::loops::over_indices;
use crate::lower::{Point, moved};

/// For each number of lanes, the sum of all finished totals. It is finite only if each of them is.
pub(super) struct Probes {
    sums: Accumulators<usize>,
    declarations: Vec<Stmt>,
}

impl Default for Probes {
    fn default() -> Self {
        Self { sums: Accumulators::new(Reducer::Sum), declarations: Vec::new() }
    }
}

impl Probes {
    pub fn watch(&mut self, program: &mut Program, totals: impl Iterator<Item = Var>) -> Vec<Stmt> {
        let (mut totals, mut block) = (Vec::from_iter(totals.map(|total| Value::of(program, total))), Block::default());
        totals.sort_by_key(|total| total.lanes);
        for alike in totals.chunk_by(|left, right| left.lanes == right.lanes) {
            let sum = Reducer::Sum.merge_all(program, &mut block, alike.to_vec());
            self.sums.reserve(program, &mut self.declarations, &sum.lanes, sum.lanes, 1);
            self.sums.add(program, &mut block, &alike[0].lanes, 0, sum);
        }
        block.statements
    }

    /// Puts the probes' declarations before a part's sweeps, and the repair after them.
    pub fn around(self, program: &mut Program, sweeps: Vec<Stmt>, sections: &[Section<'_>], part: &Part) -> Vec<Stmt> {
        let mut statements = [self.declarations, sweeps].concat();
        let probes = self.sums.totals(program, &mut statements).into_values().map(Expr::SumLanes);
        let Some(sum) = probes.reduce(|left, right| left + right) else { return statements };
        // An output shows that its total was not finite only if it has one visit, and the epilogue cannot hide that.
        let outputs_tell =
            matches!(sections, [only] if only.storage.sections.panel == 0 && only.nest.later_epilogue().is_some());
        let repairs = sections.iter().flat_map(|section| section.repair(program, part, outputs_tell));
        statements.push(Stmt::when(Expr::NonFinite(sum.into()), [Stmt::Unlikely].into_iter().chain(repairs).collect()));
        statements
    }
}

impl Section<'_> {
    /// If the outputs tell, the groups whose outputs are all finite are passed over.
    fn repair(&self, program: &mut Program, part: &Part, outputs_tell: bool) -> Vec<Stmt> {
        self.select_values(program);
        self.over_panels(program, part, |program, slab, visit| {
            self.over_groups(program, slab, |program, group| {
                let redone = self.over_outputs(program, &group, &|program, down, point| {
                    self.redo(program, &group, visit, down, &point)
                });
                if !outputs_tell {
                    return vec![redone];
                }
                let mut statements = Vec::new();
                let sum = Reducer::Sum.start(program, &mut statements, 1);
                statements.push(self.over_outputs(program, &group, &|program, _, point| {
                    let (buffer, offset) = Access::new(self.nest).address(program, &self.nest.output, &point);
                    vec![Stmt::Accumulate(sum, buffer.at(offset))]
                }));
                statements.push(Stmt::when(Expr::NonFinite(Expr::from(sum).into()), vec![redone]));
                statements
            })
        })
    }

    /// `body` is given the line and the point of each of a group's outputs.
    fn over_outputs(
        &self,
        program: &mut Program,
        group: &Expr,
        body: &dyn Fn(&mut Program, &Expr, Point) -> Vec<Stmt>,
    ) -> Stmt {
        let height = Expr::from(self.storage.sections.layout.height);
        let lines = self.storage.rows_from(group).map_or(height.clone(), |rows| rows.min(height));
        program.repeat("down", [0.into(), lines], 1, |program, down| {
            let row = [(self.storage.row_index, self.storage.row(group, down.clone()))];
            over_indices(program, self.nest, &self.schedule.points, &row, &mut |program, bindings| {
                body(program, &down, self.point(&bindings))
            })
        })
    }

    /// Computes one output from the cells of its line that hold entries.
    fn redo(&self, program: &mut Program, group: &Expr, visit: &Visit, down: &Expr, output: &Point) -> Vec<Stmt> {
        let (Self { nest, storage, .. }, access, mut statements) = (self, Access::new(self.nest), Vec::new());
        let sum = Reducer::Sum.start(program, &mut statements, 1);
        statements.push(program.repeat("step", storage.steps(group, 0), 1, |program, step| {
            vec![program.repeat("across", [0.into(), storage.sections.layout.width.into()], 1, |program, across| {
                let (cell, mut block) = (storage.cell(step, down.clone(), across), Block::default());
                let point = moved(output, &storage.bindings(group, &cell));
                let term = access.evaluate(program, &mut block, &self.term(), &Site::One(point.clone()), None);
                Reducer::Sum.accumulate(program, &mut block, sum, term);
                if storage.sections.symmetric {
                    let mirror = Mirror::evaluate(program, &mut block, self, &access, [vec![point]].into_iter());
                    block.statements.extend(mirror.scatter(program));
                }
                match storage.holds_entry(&cell.number) {
                    Some(condition) => vec![Stmt::when(condition, block.statements)],
                    None => block.statements,
                }
            })]
        }));
        statements.extend(visit.statements(|is_later| {
            let epilogue = nest.later_epilogue().filter(|_| is_later).unwrap_or_else(|| nest.epilogue.clone());
            access.finish(program, &epilogue, &Site::One(output.clone()), Some(&Value::of(program, sum)))
        }));
        statements
    }
}
