//! The launches of a matrix's row reduction as items. The buffers' names are those of `kernels/formats/items.c`.
//!
//! No thread leaves early, and every loop around a barrier or a shuffle runs equally often for the whole block. A team
//! without an item gets an empty one.

use super::THREAD;
use super::reduce::Lanes;
use crate::compute::{Nest, RowReduction, VALUE};
use crate::format::{ItemRequest, Request};
use crate::ir::{ArgumentKind, Array, Buffer, Distribution, Element, Expr, Launch, Position, Program, Stmt, Type, Var};
use crate::lower::Range;
use crate::lower::access::{Access, Site};
use crate::lower::emit::{Block, Value};
use crate::lower::memory::{Memory, WORKSPACE};
use crate::schedule::{ItemSchedule, Staging};

/// The packer's `FT_FINISH_THREADS`.
pub(crate) const FINISH_THREADS: usize = 128;

struct Items<'a> {
    nest: &'a Nest,
    roles: RowReduction,
    schedule: &'a ItemSchedule,
    access: Access<'a>,
    count: Expr,
    runs: Buffer,
    item_ptr: Buffer,
    item_info: Buffer,
    global: Entries,
    staged: Entries,
    index_element: Element,
    /// The results of the items that are only part of a row.
    partial: Array,
}

#[derive(Clone, Copy)]
struct Entries {
    index: Buffer,
    value: Buffer,
}

/// A thread's place in its block.
struct Team {
    number: Expr,
    lanes: Lanes,
    /// For each of the thread's accumulators, its first output, and the same moved left to where it is safe to read.
    outputs: Vec<[Expr; 2]>,
}

pub(super) fn launches(program: &mut Program, memory: &mut Memory<'_>, nest: &Nest, schedule: &ItemSchedule) {
    let roles = nest.as_row_reduction().expect("only a row reduction has items");
    let prefix = memory.request(program, Request::Items(ItemRequest::new(schedule, roles.is_transposed)));
    let [blocks, finish_blocks, count, splits, partial_at] =
        ["blocks", "finish_blocks", "items", "splits", "partial_at"]
            .map(|name| program.scalar(&format!("{prefix}{name}")));
    let index_element = if schedule.index_bits == 16 { Element::U16 } else { Element::I32 };
    let mut input = |name: &str, element| program.buffer(&format!("{prefix}{name}"), ArgumentKind::Input(element));
    let [runs, item_ptr, item_info] = ["runs", "item_ptr", "item_info"].map(|name| input(name, Element::I32));
    let global = Entries { index: input("index", index_element), value: input(VALUE, Element::Real) };
    let mut shared = |name: &str, element| {
        program.buffer(
            &format!("{name}{}", program.launches.len()),
            ArgumentKind::Shared(element, schedule.staged_entries()),
        )
    };
    let staged = Entries { index: shared("staged_index", Element::I32), value: shared("staged_value", Element::Real) };
    let partial = Array { buffer: program.buffer(WORKSPACE, ArgumentKind::Output), start: partial_at };
    let access = Access { needs_alignment: true, ..Access::new(nest) };
    let items = Items {
        nest,
        roles,
        schedule,
        access,
        count,
        runs,
        item_ptr,
        item_info,
        global,
        staged,
        index_element,
        partial,
    };

    let part = program.var("block", Type::Index);
    let body = items.block(program, part.into());
    let distribution =
        Distribution::Grid { threads: schedule.threads, tiles: schedule.tiles(), interleaves: schedule.unroll > 1 };
    program.launches.push(Launch { part, parts: blocks, distribution, body });
    if schedule.partition.longest > 0 {
        let part = program.var("block", Type::Index);
        let body = items.merge_split_rows(program, part.into(), splits);
        let distribution = Distribution::Grid { threads: FINISH_THREADS, tiles: 1, interleaves: false };
        program.launches.push(Launch { part, parts: finish_blocks, distribution, body });
    }
}

impl Items<'_> {
    /// The site of this many consecutive outputs of a row, at a column of the matrix.
    fn site(&self, row: &Expr, column: &Expr, first_output: &Expr, lanes: usize) -> Site {
        let point = |lane: usize| {
            let mut point = vec![Expr::Int(0); self.nest.indices.len()];
            (point[self.roles.row], point[self.roles.column]) = (row.clone(), column.clone());
            self.roles.dense_column.into_iter().for_each(|index| point[index] = first_output.clone() + lane);
            point
        };
        Site::points((0..lanes).map(point).collect())
    }

    /// The term of an entry whose value has been loaded.
    fn term(&self, program: &mut Program, block: &mut Block, site: &Site, value: &Expr) -> Value {
        block.evaluate(program, self.nest.inner(), None, &mut |program, block, read| {
            if read.buffer == VALUE {
                Value::scalar(value.clone())
            } else {
                self.access.read(program, block, read, site)
            }
        })
    }

    fn write(&self, program: &mut Program, row: &Expr, first_output: &Expr, total: Var) -> Vec<Stmt> {
        let total = Value::of(program, total);
        self.access.finish(
            program,
            &self.nest.epilogue,
            &self.site(row, &Expr::Int(0), first_output, total.lanes),
            Some(&total),
        )
    }

    fn block(&self, program: &mut Program, number: Expr) -> Vec<Stmt> {
        let (schedule, mut block) = (self.schedule, Vec::new());
        let run = |field: usize| self.runs.at(number.clone() * 3 + field);
        let lanes = if schedule.has_varying_lanes() { run(1) } else { schedule.partition.lanes.into() };
        let team = self.team(program, &mut block, lanes);
        let teams = Expr::from(schedule.partition.slots) / team.lanes.count.clone();
        // Where the run follows from the block's number, that saves waiting for a load.
        let is_regular = schedule.partition.capacity == 0 && !schedule.has_varying_lanes();
        let first =
            program.named(&mut block, "first", if is_regular { number.clone() * teams.clone() } else { run(0) });
        let last = if is_regular { (first.clone() + teams.clone()).min(self.count.clone()) } else { run(3) };
        let last = program.named(&mut block, "last", last);
        if schedule.partition.capacity == 0 {
            block.extend(self.item(program, &team, first, &last, run(2)));
            return block;
        }

        let mut base = Expr::Int(0);
        if schedule.staging != Staging::None {
            base = program.named(&mut block, "base", self.item_ptr.at(first.clone()));
            let count = program.named(&mut block, "count", self.item_ptr.at(last.clone()) - base.clone());
            block.push(program.repeat("place", [THREAD, count], schedule.threads, |program, place| {
                self.stage(program, place.clone(), base.clone() + place)
            }));
            block.push(Stmt::Barrier);
        }
        let head = program.define(&mut block, "head", Type::Index, first);
        let mut body = self.item(program, &team, head.into(), &last, base);
        body.push(Stmt::Accumulate(head, teams));
        block.push(Stmt::While { condition: Expr::from(head).less(last), body });
        block
    }

    /// A team's threads are neighbours, with the columns next to each other so that their loads coalesce.
    fn team(&self, program: &mut Program, block: &mut Vec<Stmt>, lanes: Expr) -> Team {
        let ItemSchedule { columns, tile, outputs, partition, threads, .. } = *self.schedule;
        let (width, span) = (self.schedule.sum_lanes(), self.schedule.span());
        let count = program.named(block, "lanes", lanes);
        let own = program.named(block, "lane", THREAD / columns % count.clone());
        let number = program.named(block, "team", THREAD / columns / count.clone());
        let shuffled = if self.schedule.reduces_in_shared_memory() { 1 } else { partition.lanes };
        let lanes = Lanes { own, count, max_count: partition.lanes, apart: columns, shuffled, block_threads: threads };

        let offset = if self.schedule.tiles() > 1 { Expr::Position(Position::Tile) * span } else { Expr::Int(0) };
        let first = program.named(block, "output", offset + THREAD % columns * width);
        let output = |vector: usize| {
            let own = first.clone() + vector * columns * width;
            let overhangs = !outputs.is_multiple_of(span);
            [
                own.clone(),
                if overhangs { program.named(block, "readable", own.min((outputs - width).into())) } else { own },
            ]
        };
        Team { outputs: (0..tile).map(output).collect(), number, lanes }
    }

    /// Copies an entry, or its term, to a place in shared memory.
    fn stage(&self, program: &mut Program, place: Expr, entry: Expr) -> Vec<Stmt> {
        let (column, value) = (self.global.index.at(entry.clone()), self.global.value.at(entry));
        if self.schedule.staging != Staging::RunProducts {
            return vec![
                Stmt::store(self.staged.index, place.clone(), column),
                Stmt::store(self.staged.value, place, value),
            ];
        }
        let mut block = Block::default();
        let term = self.term(program, &mut block, &self.site(&Expr::Int(0), &column, &Expr::Int(0), 1), &value);
        block.statements.push(Stmt::store(self.staged.value, place, term.expr));
        block.statements
    }

    /// Each team's item, from `head` on. `origin` is the first staged entry of a run. Where teams stage their own
    /// entries, it is the length of the block's longest item.
    fn item(&self, program: &mut Program, team: &Team, head: Expr, last: &Expr, origin: Expr) -> Vec<Stmt> {
        let (Self { nest, schedule, .. }, mut block) = (self, Vec::new());
        let item = program.named(&mut block, "item", head + team.number.clone());
        let range = [("start", 0), ("end", 1)].map(|(hint, edge)| {
            program.named(&mut block, hint, self.item_ptr.at((item.clone() + edge).min(last.clone())))
        });
        let items_are_rows = schedule.partition.longest == 0 && !schedule.partition.bucket;
        let row_of = |item: Expr| if items_are_rows { item } else { self.item_info.at(item * 2) };
        let row = program.named(&mut block, "row", row_of(item.clone().min(last.clone() - 1)));
        let totals =
            Vec::from_iter(team.outputs.iter().map(|_| nest.reducer.start(program, &mut block, schedule.sum_lanes())));
        let lane = Lane { items: self, team, row, totals: &totals };
        block.extend(match schedule.staging {
            Staging::None if schedule.outputs == 1 && schedule.vector > 1 => lane.wide_entries(program, range),
            Staging::None => lane.entries(program, range),
            Staging::RunEntries | Staging::RunProducts => {
                lane.entries(program, range.map(|edge| edge - origin.clone()))
            }
            Staging::TeamEntries => lane.staged_pieces(program, range, origin),
        });
        block.extend(team.lanes.reduce(program, nest.reducer, &totals));
        // The block's next items will use the same shared memory.
        block.extend((schedule.reduces_in_shared_memory() && schedule.partition.capacity > 0).then_some(Stmt::Barrier));

        let mut finish = Vec::new();
        let row = program.named(&mut finish, "row", row_of(item.clone()));
        finish.extend(self.for_existing_outputs(team, &totals, |total, first| self.write(program, &row, first, total)));
        if schedule.partition.longest > 0 {
            let then = std::mem::take(&mut finish);
            let slot = program.named(&mut finish, "slot", self.item_info.at(item.clone() * 2 + 1));
            let otherwise = self.for_existing_outputs(team, &totals, |total, first| {
                vec![Stmt::store(self.partial.buffer, self.partial_offset(&slot, first), total.into())]
            });
            finish.push(Stmt::If { condition: slot.less(0.into()), then, otherwise });
        }
        block.push(Stmt::when(item.less(last.clone()), team.lanes.in_first(finish)));
        block
    }

    fn partial_offset(&self, slot: &Expr, output: &Expr) -> Expr {
        self.partial.start.clone() + slot.clone() * self.schedule.outputs + output.clone()
    }

    /// `body` is given each total whose outputs exist, and the first of those.
    fn for_existing_outputs(
        &self,
        team: &Team,
        totals: &[Var],
        mut body: impl FnMut(Var, &Expr) -> Vec<Stmt>,
    ) -> Vec<Stmt> {
        let each = |(total, [own, readable]): (&Var, &[Expr; 2])| {
            let body = body(*total, own);
            if own == readable { body } else { vec![Stmt::when(own.clone().less(self.schedule.outputs.into()), body)] }
        };
        totals.iter().zip(&team.outputs).flat_map(each).collect()
    }

    /// The second launch, which has a thread for each output of each split row.
    fn merge_split_rows(&self, program: &mut Program, number: Expr, splits: Expr) -> Vec<Stmt> {
        let (outputs, reducer, mut block, mut body) =
            (self.schedule.outputs, self.nest.reducer, Vec::new(), Vec::new());
        let own = program.named(&mut block, "own", number * FINISH_THREADS + THREAD);
        let info = program.named(&mut body, "info", (self.count.clone() + own.clone() / outputs) * 2);
        let output = program.named(&mut body, "output", own.clone() % outputs);
        let [row, first, last] = [("row", 0), ("first", 1), ("last", 3)]
            .map(|(hint, field)| program.named(&mut body, hint, self.item_info.at(info.clone() + field)));
        let total = reducer.start(program, &mut body, 1);
        body.push(program.repeat("slot", [first, last], 1, |program, slot| {
            reducer.accumulation(
                program,
                total,
                Value::scalar(self.partial.buffer.at(self.partial_offset(&slot, &output))),
            )
        }));
        body.extend(self.write(program, &row, &output, total));
        block.push(Stmt::when(own.less(splits * outputs), body));
        block
    }
}

/// The loops in which one lane reduces its share of an item's entries.
struct Lane<'a> {
    items: &'a Items<'a>,
    team: &'a Team,
    row: Expr,
    totals: &'a [Var],
}

impl Lane<'_> {
    fn add(&self, program: &mut Program, block: &mut Block, column: &Expr, value: &Expr) {
        for (total, [_, first]) in self.totals.iter().zip(&self.team.outputs) {
            let site = self.items.site(&self.row, column, first, self.items.schedule.sum_lanes());
            let term = self.items.term(program, block, &site, value);
            self.items.nest.reducer.accumulate(program, block, *total, term);
        }
    }

    /// If the entries are staged, the range is one of places in shared memory.
    fn entries(&self, program: &mut Program, [start, end]: Range) -> Vec<Stmt> {
        let (Items { nest, schedule, global, staged, .. }, lanes, mut block) =
            (self.items, &self.team.lanes, Vec::new());
        let Entries { index, value } = if schedule.staging == Staging::None { global } else { staged };
        let entry = program.define(&mut block, "entry", Type::Index, start + lanes.own.clone());
        let end = program.named(&mut block, "end", end);
        let mut turns = vec![schedule.unroll, 1];
        turns.dedup();
        for copies in turns {
            // All the entries of a turn are loaded before the first is used.
            let (mut body, mut terms) = (Vec::new(), Block::default());
            let place = |copy: usize| Expr::from(entry) + lanes.count.clone() * copy;
            for place in (0..copies).map(place) {
                let weight = program.define(&mut body, "weight", Type::Real(1), value.at(place.clone())).into();
                if schedule.staging == Staging::RunProducts {
                    nest.reducer.accumulate(program, &mut terms, self.totals[0], Value::scalar(weight));
                } else {
                    let column = program.named(&mut body, "column", index.at(place));
                    self.add(program, &mut terms, &column, &weight);
                }
            }
            body.extend(terms.statements);
            body.push(Stmt::Accumulate(entry, lanes.count.clone() * copies));
            block.push(Stmt::While { condition: place(copies - 1).less(end.clone()), body });
        }
        block
    }

    /// Wide loads must be aligned, so they start before the item and end after it. The entries outside are passed over.
    fn wide_entries(&self, program: &mut Program, [start, end]: Range) -> Vec<Stmt> {
        let Items { schedule, global, index_element, .. } = self.items;
        let (width, lanes, mut block, mut body) = (schedule.vector, &self.team.lanes, Vec::new(), Vec::new());
        let entry =
            program.define(&mut block, "entry", Type::Index, (start.clone() / width + lanes.own.clone()) * width);
        let columns = program.define(
            &mut body,
            "columns",
            Type::Indices(*index_element, width),
            global.index.load(entry.into(), width),
        );
        let weights = program.define(&mut body, "weights", Type::Real(width), global.value.load(entry.into(), width));
        for element in 0..width {
            let mut term = Block::default();
            self.add(program, &mut term, &columns.lane(element), &weights.lane(element));
            let before_end = Stmt::when((Expr::from(entry) + element).less(end.clone()), term.statements);
            body.push(Stmt::when(start.clone().less(Expr::from(entry) + (element + 1)), vec![before_end]));
        }
        body.push(Stmt::Accumulate(entry, lanes.count.clone() * width));
        block.push(Stmt::While { condition: Expr::from(entry).less(end), body });
        block
    }

    /// The team stages as many entries as it has threads, and uses them. It does so as often as the block's longest
    /// item needs.
    fn staged_pieces(&self, program: &mut Program, [start, end]: Range, longest: Expr) -> Vec<Stmt> {
        let size = self.team.lanes.count.clone() * self.items.schedule.columns;
        let (mut block, mut body) = (Vec::new(), Vec::new());
        let longest = program.named(&mut block, "longest", longest);
        let done = program.define(&mut block, "done", Type::Index, 0.into());
        let next = program.named(&mut body, "next", start + done);
        let own = next.clone() + THREAD % size.clone();
        body.extend([Stmt::when(own.clone().less(end.clone()), self.items.stage(program, THREAD, own)), Stmt::Barrier]);
        let first = self.team.number.clone() * size.clone();
        body.extend(self.entries(program, [first.clone(), first + (end - next).min(size.clone())]));
        body.extend([Stmt::Barrier, Stmt::Accumulate(done, size)]);
        block.push(Stmt::While { condition: Expr::from(done).less(longest), body });
        block
    }
}
