//! The loops over one section of the packed matrix: its panels, its groups, and the tiles of their outputs.

use super::Part;
use super::storage::Storage;
use super::tile::Tile;
use crate::ir::{ArgumentKind, Buffer, Element, Expr, Program, Stmt, Type, Var};
use crate::matrix::body::{Body, PackedTile, Point};
use crate::matrix::cpu::schedule::{Pass, Schedule, Split};

/// What becomes of a finished sum.
#[derive(Clone)]
pub(super) enum Write {
    Over,
    Add,
    /// Over the output in the first panel, and added to it in the others.
    ByPanel(Expr),
}

/// Where a part keeps its copy of a tile of the dense operand.
pub(super) struct Scratch {
    buffer: Buffer,
    start: Expr,
    /// For each panel, the first column that it needs and the one after its last.
    columns: Buffer,
}

impl Scratch {
    pub fn new(program: &mut Program, part: Var) -> Self {
        Self {
            buffer: program.buffer("scratch", ArgumentKind::Output),
            start: Expr::from(part) * program.scalar("scratch_cols"),
            columns: program.buffer("panel_cols", ArgumentKind::Input(Element::I32)),
        }
    }
}

pub(super) struct Section<'a> {
    pub part: &'a Part<'a>,
    pub schedule: Schedule,
    pub storage: Storage,
    pub write: Write,
    pub panels: Option<Expr>,
    pub scratch: Option<Scratch>,
}

impl Write {
    /// `emit` is told whether to add.
    pub fn statements(&self, mut emit: impl FnMut(bool) -> Vec<Stmt>) -> Vec<Stmt> {
        match self {
            Self::Over => emit(false),
            Self::Add => emit(true),
            Self::ByPanel(panel) => {
                vec![Stmt::If { condition: Expr::Int(0).less(panel.clone()), then: emit(true), otherwise: emit(false) }]
            }
        }
    }
}

impl<'a> Section<'a> {
    /// Every group, and every tile of its outputs, in the schedule's order.
    pub fn sweep(&self, program: &mut Program) -> Vec<Stmt> {
        if self.schedule.tiles_outermost {
            return self.over_tiles(program, |program, pass, lane| {
                self.over_panels(program, |program, block, write| {
                    let mut statements = Vec::new();
                    let body = self.packing(program, &mut statements, block, pass, &lane);
                    statements.extend(self.over_groups(program, block, |program, group| {
                        Tile::new(self, &body, write, group, lane.clone(), &pass.pieces).statements(program)
                    }));
                    statements
                })
            });
        }
        self.over_panels(program, |program, block, write| {
            self.over_groups(program, block, |program, group| {
                self.over_tiles(program, |program, pass, lane| {
                    Tile::new(self, &self.part.body, write, group.clone(), lane, &pass.pieces).statements(program)
                })
            })
        })
    }

    /// `body` gets the number of the part's panel among those of all parts.
    fn over_panels(
        &self,
        program: &mut Program,
        body: impl FnOnce(&mut Program, &Expr, &Write) -> Vec<Stmt>,
    ) -> Vec<Stmt> {
        let Some(panels) = &self.panels else { return body(program, &self.part.of_rows, &self.write) };
        vec![program.repeat("panel", [0.into(), panels.clone()], 1, |program, panel| {
            body(program, &(self.part.of_rows.clone() * panels.clone() + panel.clone()), &Write::ByPanel(panel))
        })]
    }

    fn over_groups(
        &self,
        program: &mut Program,
        block: &Expr,
        body: impl FnOnce(&mut Program, Expr) -> Vec<Stmt>,
    ) -> Vec<Stmt> {
        let mut statements = Vec::new();
        let groups =
            self.storage.groups(block).map(|edge| program.define(&mut statements, "edge", Type::Index, edge).into());
        statements.push(program.repeat("group", groups, 1, body));
        statements
    }

    fn over_tiles(
        &self,
        program: &mut Program,
        mut body: impl FnMut(&mut Program, &Pass, Expr) -> Vec<Stmt>,
    ) -> Vec<Stmt> {
        let mut block = Vec::new();
        for pass in &self.schedule.passes(self.part.lanes) {
            let span: usize = pass.pieces.iter().sum();
            let lanes = match self.schedule.split {
                Split::Lanes => self.part.own_lanes.clone(),
                _ if pass.repeats > 1 => [pass.first_lane, pass.first_lane + pass.repeats * span].map(Expr::from),
                _ => {
                    block.extend(body(program, pass, pass.first_lane.into()));
                    continue;
                }
            };
            block.push(program.repeat("lane", lanes, span, |program, lane| body(program, pass, lane)));
        }
        block
    }

    /// Copies what a panel reads of a tile to consecutive addresses, which no longer fight for a few sets of the cache.
    /// Returns the body that reads the copy.
    fn packing(
        &self,
        program: &mut Program,
        statements: &mut Vec<Stmt>,
        block: &Expr,
        pass: &Pass,
        lane: &Expr,
    ) -> Body<'a> {
        let Some(Scratch { buffer, start, columns }) = &self.scratch else { return self.part.body.clone() };
        let stride = self.schedule.vector * self.schedule.tile;
        let edge = |edge: usize| columns.at(block.clone() * 2 + edge);
        let origin = program.define(statements, "origin", Type::Index, start.clone() - edge(0)).into();
        let tile = PackedTile { buffer: *buffer, origin, stride, first_lane: lane.clone() };
        statements.push(program.repeat("column", [edge(0), edge(1)], 1, |program, column| {
            let mut points =
                (0..).map(|own| Point { row: Expr::Int(0), column: column.clone(), lane: lane.clone() + own });
            let copy =
                |piece: &usize| self.part.body.copy(program, &tile, &Vec::from_iter(points.by_ref().take(*piece)));
            pass.pieces.iter().flat_map(copy).collect()
        }));
        self.part.body.reading(tile)
    }

    /// Fill times an infinite operand is NaN. This does the section again, without the fill. One that `is_whole` makes
    /// its outputs alone, and so can pass over the groups whose outputs are finite.
    pub fn repair(&self, program: &mut Program, is_whole: bool) -> Vec<Stmt> {
        let (Self { storage, .. }, body, layout) = (self, &self.part.body, self.schedule.layout);
        let over_outputs =
            |program: &mut Program, group: &Expr, each: &dyn Fn(&mut Program, Expr, Point) -> Vec<Stmt>| {
                let rows = storage.rows_from(group).map_or(layout.height.into(), |rows| rows.min(layout.height.into()));
                program.repeat("down", [0.into(), rows], 1, |program, down| {
                    vec![program.repeat("lane", self.part.own_lanes.clone(), 1, |program, lane| {
                        each(program, down.clone(), Point::of_output(storage.row(group, down), lane))
                    })]
                })
            };
        let redo = |program: &mut Program, group: &Expr, write: &Write, down: Expr, output: Point| {
            let mut block = Vec::new();
            let sum = program.define(&mut block, "sum", Type::Real(1), Expr::Zero(1));
            block.push(program.repeat("step", storage.steps(group, 0), 1, |program, step| {
                vec![program.repeat("across", [0.into(), layout.width.into()], 1, |_, across| {
                    let cell = storage.cell(step.clone(), down.clone(), across.clone());
                    let point = Point { column: storage.column(group, step, down, across), ..output.clone() };
                    let add = Stmt::Accumulate(sum, body.contribution(storage.value.at(cell.clone()), &[point]));
                    vec![storage.holds_entry(cell).map_or(add.clone(), |holds| Stmt::when(holds, vec![add]))]
                })]
            }));
            let outputs = [output];
            block.extend(write.statements(|adds| match adds {
                true => body.add(program, sum.into(), &outputs),
                false => body.store(program, sum.into(), &outputs, false),
            }));
            block
        };
        self.over_panels(program, |program, block, write| {
            self.over_groups(program, block, |program, group| {
                let redone =
                    over_outputs(program, &group, &|program, down, output| redo(program, &group, write, down, output));
                if !is_whole {
                    return vec![redone];
                }
                let mut statements = Vec::new();
                let total = program.define(&mut statements, "total", Type::Real(1), Expr::Zero(1));
                statements.push(over_outputs(program, &group, &|_, _, output| {
                    vec![Stmt::Accumulate(total, body.stored(&output))]
                }));
                statements.push(Stmt::when(Expr::NonFinite(Expr::from(total).into()), vec![redone]));
                statements
            })
        })
    }
}
