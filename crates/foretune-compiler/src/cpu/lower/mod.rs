//! From a schedule to loops.
//!
//! `storage` says where a format keeps its cells, `body` what the expression does at given coordinates, and `tile`
//! joins the two into the unrolled vector loops of one group of rows. This file puts the loops over groups around it.

mod storage;
mod tile;

use std::collections::BTreeMap;

use self::storage::Storage;
use self::tile::Tile;
use crate::body::{Body, Point};
use crate::cpu::schedule::{Pass, Schedule, Split};
use crate::instance::Instance;
use crate::ir::{ArgumentKind, Distribution, Element, Expr, IrError, Launch, Program, Stmt, Type, Validated, Var};

struct Lowering<'a> {
    schedule: &'a Schedule,
    body: Body<'a>,
    storage: Storage<'a>,
    lanes: usize,
    element_bytes: usize,
    /// The most sums that may be live at once.
    accumulators: usize,
    /// For each vector width, the total of all finished sums. It is finite only if each of them is.
    probes: BTreeMap<usize, Var>,
}

pub(crate) fn lower(instance: &Instance, schedule: &Schedule, accumulators: usize) -> Result<Validated, IrError> {
    let mut program = Program::default();
    let parts = program.scalar("parts");
    let part_ptr = program.buffer("part_ptr", ArgumentKind::Input(Element::I32));
    let sizes = [program.scalar("rows"), program.scalar("cols")];
    let storage = Storage::new(&mut program, schedule, sizes[usize::from(instance.kernel.is_transposed())].clone());
    let body = Body::new(&mut program, instance, sizes);
    let lanes = instance.lanes();

    let part = program.var("part", Type::Index);
    let mut block = Vec::new();
    let groups = [("first", 0), ("last", 1)]
        .map(|(hint, edge)| program.define(&mut block, hint, Type::Index, part_ptr.at(Expr::from(part) + edge)).into());
    let passes = schedule.passes(lanes);
    let mut probes = BTreeMap::new();
    if schedule.format.has_fill() {
        let widths = if lanes > 1 {
            passes.iter().flat_map(|pass| pass.pieces.clone()).collect()
        } else {
            vec![schedule.vector]
        };
        for width in widths {
            probes
                .entry(width)
                .or_insert_with(|| program.define(&mut block, "probe", Type::Real(width), Expr::Zero(width)));
        }
    }

    let lowering =
        Lowering { schedule, body, storage, lanes, element_bytes: instance.dtype.bytes(), accumulators, probes };
    block.extend(lowering.sweep(&mut program, &groups, &passes));
    block.extend(schedule.stream.then_some(Stmt::Fence));
    if let Some(total) = lowering.probes.values().map(|probe| Expr::SumLanes(*probe)).reduce(|a, b| a + b) {
        block
            .push(Stmt::when(Expr::NonFinite(total.into()), vec![Stmt::Rarely, lowering.repair(&mut program, groups)]));
    }
    let distribution = match schedule.split {
        Split::None => Distribution::Serial,
        Split::Rows | Split::Nonzeros => Distribution::Static,
        Split::Dynamic => Distribution::Dynamic,
    };
    program.launches.push(Launch { part, parts, distribution, body: block });
    Validated::new(program)
}

impl Lowering<'_> {
    /// Every group, and every tile of its outputs, in the schedule's order.
    fn sweep(&self, program: &mut Program, groups: &[Expr; 2], passes: &[Pass]) -> Vec<Stmt> {
        let tile = |program: &mut Program, group: &Expr, pass: &Pass, first_lane: Expr| {
            Tile::new(self, group.clone(), first_lane, &pass.pieces).statements(program)
        };
        if self.schedule.tiles_outermost {
            return over_tiles(program, passes, |program, pass, first_lane| {
                vec![
                    program
                        .repeat("group", groups.clone(), 1, |program, group| tile(program, &group, pass, first_lane)),
                ]
            });
        }
        vec![program.repeat("group", groups.clone(), 1, |program, group| {
            over_tiles(program, passes, |program, pass, first_lane| tile(program, &group, pass, first_lane))
        })]
    }

    /// Fill times an infinite operand is NaN. This redoes the outputs that are not finite, without the fill.
    fn repair(&self, program: &mut Program, groups: [Expr; 2]) -> Stmt {
        let Self { body, storage, .. } = self;
        let layout = self.schedule.layout;
        let up_to = |end: usize| [0.into(), end.into()];
        let redo = |program: &mut Program, group: &Expr, down: &Expr, output: Point| {
            let mut block = Vec::new();
            let sum = program.define(&mut block, "sum", Type::Real(1), Expr::Zero(1));
            block.push(program.repeat("step", storage.steps(group), 1, |program, step| {
                vec![program.repeat("across", up_to(layout.width), 1, |_, across| {
                    let cell = storage.cell(step.clone(), down.clone(), across.clone());
                    let point = Point { column: storage.column(step, down.clone(), across), ..output.clone() };
                    let add = Stmt::Accumulate(sum, body.contribution(storage.value.at(cell.clone()), &[point]));
                    vec![Stmt::when(storage.holds_entry(cell), vec![add])]
                })]
            }));
            block.extend(body.store(program, sum.into(), &[output], false));
            block
        };
        program.repeat("group", groups, 1, |program, group| {
            let rows = [0.into(), storage.rows_from(&group).min(layout.height.into())];
            vec![program.repeat("down", rows, 1, |program, down| {
                vec![program.repeat("lane", up_to(self.lanes), 1, |program, lane| {
                    let output = Point::of_output(storage.row(&group, down.clone()), lane);
                    let damaged = Expr::NonFinite(body.stored(&output).into());
                    vec![Stmt::when(damaged, redo(program, &group, &down, output))]
                })]
            })]
        })
    }
}

fn over_tiles(
    program: &mut Program,
    passes: &[Pass],
    mut body: impl FnMut(&mut Program, &Pass, Expr) -> Vec<Stmt>,
) -> Vec<Stmt> {
    let mut block = Vec::new();
    for pass in passes {
        let span: usize = pass.pieces.iter().sum();
        if pass.repeats == 1 {
            block.extend(body(program, pass, pass.first_lane.into()));
        } else {
            let lanes = [pass.first_lane, pass.first_lane + pass.repeats * span].map(Expr::from);
            block.push(program.repeat("lane", lanes, span, |program, lane| body(program, pass, lane)));
        }
    }
    block
}
