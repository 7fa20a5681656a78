//! The launches of a matrix's row reduction in a format other than CSR. There is one for each section.
//!
//! Fill cells are marked, and add nothing. No thread leaves early: one without a row repeats another's work, and writes
//! nothing.

use super::reduce::Lanes;
use super::rows::{OutputVector, Rows};
use super::values::StoredValues;
use super::{THREAD, unrolled_then_single};
use crate::compute::{Nest, Scalar};
use crate::format::{Request, SectionRequest, SectionUse};
use crate::ir::{Distribution, Expr, Launch, Program, Stmt, Type, Var};
use crate::lower::emit::Block;
use crate::lower::guard::Guard;
use crate::lower::memory::Memory;
use crate::lower::storage::{Cell, StoredSection};
use crate::schedule::GroupSchedule;

/// One thread of a section's launch.
struct Thread<'a> {
    rows: &'a Rows<'a>,
    schedule: &'a GroupSchedule,
    storage: &'a StoredSection,
    values: StoredValues,
    group: Expr,
    outputs: Vec<OutputVector>,
    /// For each line that it has, the totals of its vectors of outputs.
    totals: Vec<Vec<Var>>,
}

pub(super) fn launches(program: &mut Program, memory: &mut Memory<'_>, nest: &Nest, schedule: &GroupSchedule) {
    let rows = Rows::new(nest, schedule.tiling);
    let usage = SectionUse {
        is_transposed: rows.roles.is_transposed,
        // The remainder is then in CSR, in which no two threads have the same row.
        has_wide_rows: true,
        marks_fill: true,
        keeps_entries_apart: !nest.is_linear_in_values(),
        has_narrow_offsets: !schedule.wide_offsets,
        accepts_any_fill: !schedule.has_fallback,
        keeps_values: true,
        ..SectionUse::default()
    };
    let prefix = memory.request(program, Request::Sections(SectionRequest::new(&schedule.sections, usage)));
    launch(program, &rows, schedule, &prefix, &nest.epilogue);
    match schedule.remainder() {
        Some(remainder) => {
            let epilogue = nest.later_epilogue().expect("the space has a remainder only where it can be merged");
            launch(program, &rows, &remainder, &format!("{prefix}rest_"), &epilogue);
        }
        None if schedule.has_cache_hints => rows.stream_output(program),
        None => {}
    }
}

fn launch(program: &mut Program, rows: &Rows<'_>, schedule: &GroupSchedule, prefix: &str, epilogue: &Scalar) {
    let (nest, height) = (rows.nest, schedule.sections.layout.height);
    let storage = &StoredSection::new(program, nest, prefix, schedule.sections, false);
    let values = StoredValues::new(program, prefix, schedule.sections.value_table, schedule.has_cache_hints);
    program.streamed.extend(schedule.has_cache_hints.then_some(storage.index));
    let groups = program.scalar(&format!("{prefix}groups"));
    let (part, mut body, mut exists) = (program.var("block", Type::Index), Vec::new(), Guard::default());
    let (apart, count) = (schedule.threads_per_lane(), schedule.lanes);
    let team =
        program.named(&mut body, "team", Expr::from(part) * schedule.groups_per_block() + THREAD / (apart * count));
    exists.less(team.clone(), groups.clone());
    let group = program.named(&mut body, "group", team.min(groups.clone() - 1));
    let lane = program.named(&mut body, "lane", THREAD / apart % count);
    let (shuffled, block_threads) = (schedule.shuffled_lanes(), schedule.threads);
    let lanes = Lanes { own: lane, count: count.into(), max_count: count, apart, shuffled, block_threads };

    let downs = if schedule.has_wide_rows() {
        (0..height).map(Expr::from).collect()
    } else if apart == height {
        vec![program.named(&mut body, "down", THREAD % apart)]
    } else {
        exists.less(THREAD % apart, height.into());
        vec![program.named(&mut body, "down", (THREAD % apart).min((height - 1).into()))]
    };
    let outputs = rows.own_outputs(program, &mut body);
    let mut start = || outputs.iter().map(|_| nest.reducer.start(program, &mut body, schedule.tiling.width)).collect();
    let totals = downs.iter().map(|_| start()).collect();
    let thread = Thread { rows, schedule, storage, values, group, outputs, totals };

    body.extend(match schedule.has_wide_rows() {
        true => thread.over_whole_steps(program),
        false => thread.over_own_cells(program, &downs[0], &lanes.own),
    });
    body.extend(lanes.reduce(program, nest.reducer, &thread.totals.concat()));
    body.extend(exists.around(lanes.in_first(thread.write(program, epilogue, &downs))));
    let (threads, tiles) = (schedule.threads, schedule.tiling.tiles());
    let distribution = Distribution::Grid { threads, tiles, interleaves: schedule.unroll > 1 };
    program.launches.push(Launch { part, parts: groups.div_ceil(schedule.groups_per_block()), distribution, body });
}

impl Thread<'_> {
    /// Adds the terms of some cells, each to the totals of one of the thread's lines. All the loads come first.
    fn add<Coordinate: Into<Expr> + Clone>(
        &self,
        program: &mut Program,
        cells: &[(usize, Cell<Coordinate>)],
    ) -> Vec<Stmt> {
        let Self { rows, storage, group, .. } = self;
        let (mut loads, mut additions) = (Block::default(), Vec::new());
        let values = Vec::from_iter(cells.iter().map(|(_, cell)| {
            let value = self.values.at(&cell.number);
            Expr::from(program.define(&mut loads.statements, "weight", Type::Real(1), value))
        }));
        for ((line, cell), value) in cells.iter().zip(values) {
            let [row, column] = storage.coordinates(group, cell);
            let mut of_cell = Vec::new();
            for (total, vector) in self.totals[*line].iter().zip(&self.outputs) {
                let term = rows.term(program, &mut loads, [&row, &column, &value], &vector.readable);
                of_cell.extend(rows.nest.reducer.accumulation(program, *total, term));
            }
            match storage.sections.format.has_fill() {
                true => additions.push(Stmt::when(Expr::HoldsEntry(value.into()), of_cell)),
                false => additions.extend(of_cell),
            }
        }
        [loads.statements, additions].concat()
    }

    /// With wide rows, the thread takes every cell of every step.
    fn over_whole_steps(&self, program: &mut Program) -> Vec<Stmt> {
        self.storage.over_steps(
            program,
            &self.group,
            &unrolled_then_single(self.schedule.unroll),
            &mut |program, _, cells| {
                self.add(program, &Vec::from_iter(cells.iter().map(|cell| (cell.down, cell.clone()))))
            },
        )
    }

    /// With one output in a row, it takes one line's cells in its lane's share of the steps.
    fn over_own_cells(&self, program: &mut Program, down: &Expr, lane: &Expr) -> Vec<Stmt> {
        let (storage, lanes, mut block) = (self.storage, self.schedule.lanes, Vec::new());
        let [start, end] = storage.steps(&self.group, 0);
        let step = program.define(&mut block, "step", Type::Index, start + lane.clone());
        let end = program.named(&mut block, "end", end);
        let width = storage.sections.layout.width;
        for copies in unrolled_then_single(self.schedule.unroll) {
            let own_step = |copy: usize| Expr::from(step) + copy * lanes;
            let cell =
                |number: usize| (0, storage.cell(own_step(number / width), down.clone(), (number % width).into()));
            let mut body = self.add(program, &Vec::from_iter((0..copies * width).map(cell)));
            body.push(Stmt::Accumulate(step, (copies * lanes).into()));
            block.push(Stmt::While { condition: own_step(copies - 1).less(end.clone()), body });
        }
        block
    }

    fn write(&self, program: &mut Program, epilogue: &Scalar, downs: &[Expr]) -> Vec<Stmt> {
        let mut block = Vec::new();
        for (down, totals) in downs.iter().zip(&self.totals) {
            let row = program.named(&mut block, "row", self.storage.row(&self.group, down.clone()));
            let writes = totals.iter().zip(&self.outputs).flat_map(|(total, vector)| {
                vector.exists.around(self.rows.write(program, epilogue, [&row, &vector.first], *total))
            });
            block.extend(self.is_real_line(down, &row).around(writes.collect()));
        }
        block
    }

    /// The condition that a line is not padding. Where lines name their rows, padding names that of the next line.
    fn is_real_line(&self, down: &Expr, row: &Expr) -> Guard {
        let (last, mut guard) = (Expr::from(self.storage.sections.layout.height - 1), Guard::default());
        match self.storage.rows_from(&self.group) {
            _ if last == Expr::Int(0) => {}
            Some(rows) => guard.less(down.clone(), rows),
            None if *down == last => {}
            None => {
                let next_row = self.storage.row(&self.group, (down.clone() + 1).min(last.clone()));
                guard.less(Expr::Int(0), down.clone().less(last).select(row.clone().xor(next_row), 1.into()));
            }
        }
        guard
    }
}
