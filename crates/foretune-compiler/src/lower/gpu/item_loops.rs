//! The loops in which one lane reduces its share of an item's entries.

use super::entries::Entry;
use super::items::{Items, Team};
use super::{THREAD, unrolled_then_single};
use crate::ir::{Expr, Program, Stmt, Type, Var};
use crate::lower::Range;
use crate::lower::emit::{Block, Value};
use crate::lower::guard::Guard;
use crate::schedule::Staging;
use crate::target::gpu::CUDA_WARP;

pub(super) struct Lane<'a> {
    pub items: &'a Items<'a>,
    pub team: &'a Team,
    pub row: Expr,
    pub totals: &'a [Var],
}

impl Lane<'_> {
    /// Adds the terms of those entries whose guards hold. All their loads come first, so the others must be safe to read.
    fn add(&self, program: &mut Program, entries: &[(Entry, Guard)]) -> Vec<Stmt> {
        let (rows, mut loads, mut additions) = (&self.items.rows, Block::default(), Vec::new());
        for (Entry { column, value }, guard) in entries {
            let mut of_entry = Vec::new();
            for (total, vector) in self.totals.iter().zip(&self.team.outputs) {
                let term = match self.items.schedule.staging {
                    Staging::RunProducts => Value::scalar(value.clone()),
                    _ => rows.term(program, &mut loads, [&self.row, column, value], &vector.readable),
                };
                of_entry.extend(rows.nest.reducer.accumulation(program, *total, term));
            }
            additions.extend(guard.around(of_entry));
        }
        [loads.statements, additions].concat()
    }

    /// The loops that take `unroll` loads at a time while they can, and then one. A load has `width` entries, and
    /// `load` gives them from a position on.
    fn over_loads(
        &self,
        program: &mut Program,
        [start, end]: Range,
        width: usize,
        mut load: impl FnMut(&mut Program, &mut Vec<Stmt>, &Expr) -> Vec<(Entry, Guard)>,
    ) -> Vec<Stmt> {
        let (lanes, mut block) = (&self.team.lanes, Vec::new());
        let entry = program.define(&mut block, "entry", Type::Index, (start / width + lanes.own.clone()) * width);
        let end = program.named(&mut block, "end", end);
        for copies in unrolled_then_single(self.items.schedule.unroll) {
            let mut body = Vec::new();
            let place = |copy: usize| Expr::from(entry) + lanes.count.clone() * (copy * width);
            let entries = Vec::from_iter((0..copies).flat_map(|copy| load(program, &mut body, &place(copy))));
            body.extend(self.add(program, &entries));
            body.push(Stmt::Accumulate(entry, lanes.count.clone() * (copies * width)));
            block.push(Stmt::While { condition: place(copies - 1).less(end.clone()), body });
        }
        block
    }

    /// If the entries are staged, the range is one of places in shared memory.
    pub fn entries(&self, program: &mut Program, range: Range) -> Vec<Stmt> {
        let Items { schedule, entries, staged_index, staged_value, .. } = self.items;
        self.over_loads(program, range, 1, |program, body, place| {
            let entry = match schedule.staging {
                Staging::None => entries.load(program, body, place, 1).remove(0),
                _ => Entry {
                    value: program.define(body, "weight", Type::Real(1), staged_value.at(place.clone())).into(),
                    column: program.named(body, "column", staged_index.at(place.clone())),
                },
            };
            vec![(entry, Guard::default())]
        })
    }

    /// Wide loads must be aligned, so they start before the item and end after it. The entries outside are passed over.
    pub fn wide_entries(&self, program: &mut Program, [start, end]: Range) -> Vec<Stmt> {
        let (entries, width) = (&self.items.entries, self.items.schedule.vector);
        // An empty item loads nothing, since its matrix may have no column to read at.
        let loops = self.over_loads(program, [start.clone(), end.clone()], width, |program, body, first| {
            let guarded = |(lane, entry): (usize, Entry)| {
                let mut is_inside = Guard::default();
                is_inside.less(start.clone(), first.clone() + (lane + 1));
                is_inside.less(first.clone() + lane, end.clone());
                (entry, is_inside)
            };
            entries.load(program, body, first, width).into_iter().enumerate().map(guarded).collect()
        });
        vec![Stmt::when(start.less(end), loops)]
    }

    /// The team stages as many entries as it has threads, and uses them. It does so as often as the block's longest
    /// item needs.
    pub fn staged_pieces(&self, program: &mut Program, [start, end]: Range, longest: Expr) -> Vec<Stmt> {
        let size = self.team.lanes.count.clone() * self.items.schedule.tiling.columns;
        let (mut block, mut body) = (Vec::new(), Vec::new());
        let longest = program.named(&mut block, "longest", longest);
        let done = program.define(&mut block, "done", Type::Index, 0.into());
        let next = program.named(&mut body, "next", start + done);
        let entry = next.clone() + THREAD % size.clone();
        body.extend([
            Stmt::when(entry.clone().less(end.clone()), self.items.stage(program, &THREAD, &entry)),
            Stmt::Barrier,
        ]);
        let first = self.team.number.clone() * size.clone();
        body.extend(self.entries(program, [first.clone(), first + (end - next).min(size.clone())]));
        body.extend([Stmt::Barrier, Stmt::Accumulate(done, size)]);
        block.push(Stmt::While { condition: Expr::from(done).less(longest), body });
        block
    }

    /// Each thread of a team with one lane loads an entry, and shuffles hand those round. The teams of a warp must take
    /// equally many turns, so those that share one follow the block's `longest` item.
    pub fn broadcast_pieces(&self, program: &mut Program, [start, end]: Range, longest: Expr) -> Vec<Stmt> {
        let Items { schedule, entries, .. } = self.items;
        let (size, mut block) = (schedule.tiling.columns, Vec::new());
        let length = program.named(&mut block, "length", end.clone() - start.clone());
        let longest = if size == CUDA_WARP { length.clone() } else { program.named(&mut block, "longest", longest) };
        let first_thread = program.named(&mut block, "leader", THREAD % CUDA_WARP / size * size);
        block.push(program.repeat("done", [0.into(), longest.clone()], size, |program, done| {
            let mut body = Vec::new();
            // The entry after an item's last is another's, or padding, and so is safe to read.
            let entry = (start + done.clone() + THREAD % size).min(end);
            let loaded = entries.load(program, &mut body, &entry, 1).remove(0);
            let column = program.define(&mut body, "column", Type::Index, loaded.column);
            let value = program.define(&mut body, "weight", Type::Real(1), loaded.value);
            let count = program.named(&mut body, "count", (longest - done.clone()).min(size.into()));
            body.push(program.repeat("turn", [0.into(), count], schedule.unroll, |program, turn| {
                let mut shuffles = Vec::new();
                let received = Vec::from_iter((0..schedule.unroll).map(|copy| {
                    let thread = Box::new(first_thread.clone() + turn.clone() + copy);
                    let [column, value] = [("column", column), ("weight", value)].map(|(hint, var)| {
                        let shuffled = Expr::ShuffleFrom { var, thread: thread.clone() };
                        program.define(&mut shuffles, hint, program.type_of(var), shuffled).into()
                    });
                    let mut is_inside = Guard::default();
                    is_inside.less(done.clone() + turn.clone() + copy, length.clone());
                    (Entry { column, value }, is_inside)
                }));
                [shuffles, self.add(program, &received)].concat()
            }));
            body
        }));
        block
    }
}
