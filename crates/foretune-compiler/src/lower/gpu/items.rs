//! The launches of a matrix's row reduction as items. The buffers' names are those of `kernels/formats/items.c`.
//!
//! No thread leaves early, and every loop around a barrier or a shuffle runs equally often for the whole block. A team
//! without an item gets an empty one.

use super::THREAD;
use super::entries::{Entry, StoredEntries};
use super::item_loops::Lane;
use super::reduce::Lanes;
use super::rows::{OutputVector, Rows};
use crate::compute::Nest;
use crate::format::{ItemRequest, Request};
use crate::ir::{ArgumentKind, Array, Buffer, Distribution, Element, Expr, Launch, Program, Stmt, Type};
use crate::lower::emit::{Block, Value};
use crate::lower::memory::{Memory, WORKSPACE};
use crate::schedule::{ItemSchedule, Staging};

/// The packer's `FT_FINISH_THREADS`.
pub(super) const FINISH_THREADS: usize = 128;

pub(super) struct Items<'a> {
    pub rows: Rows<'a>,
    pub schedule: &'a ItemSchedule,
    pub blocks: Expr,
    count: Expr,
    pub runs: Buffer,
    pub item_ptr: Buffer,
    item_info: Buffer,
    pub entries: StoredEntries,
    pub staged_index: Buffer,
    pub staged_value: Buffer,
    /// The results of the items that are only part of a row.
    pub partial: Array,
}

/// A thread's place in its block.
pub(super) struct Team {
    pub number: Expr,
    pub lanes: Lanes,
    pub outputs: Vec<OutputVector>,
}

pub(super) fn launches(program: &mut Program, memory: &mut Memory<'_>, nest: &Nest, schedule: &ItemSchedule) {
    let rows = Rows::new(nest, schedule.tiling);
    let prefix = memory.request(program, Request::Items(ItemRequest::new(schedule, rows.roles.is_transposed)));
    let [blocks, finish_blocks, count, splits, partial_at] =
        ["blocks", "finish_blocks", "items", "splits", "partial_at"]
            .map(|name| program.scalar(&format!("{prefix}{name}")));
    let [runs, item_ptr, item_info] = ["runs", "item_ptr", "item_info"]
        .map(|name| program.buffer(&format!("{prefix}{name}"), ArgumentKind::Input(Element::I32)));
    let entries = StoredEntries::new(program, &prefix, schedule);
    let [staged_index, staged_value] =
        [("staged_index", Element::I32), ("staged_value", Element::Real)].map(|(name, element)| {
            let room = ArgumentKind::Shared(element, schedule.staged_entries());
            program.buffer(&format!("{name}{}", program.launches.len()), room)
        });
    let partial = Array { buffer: program.buffer(WORKSPACE, ArgumentKind::Output), start: partial_at };
    if schedule.has_cache_hints {
        rows.stream_output(program);
    }
    let items = Items {
        rows,
        schedule,
        blocks,
        count,
        runs,
        item_ptr,
        item_info,
        entries,
        staged_index,
        staged_value,
        partial,
    };
    if schedule.follows_merge_path {
        return items.along_merge_path(program);
    }

    let part = program.var("block", Type::Index);
    let body = items.block(program, part.into());
    let (threads, tiles) = (schedule.threads, schedule.tiling.tiles());
    let distribution = Distribution::Grid { threads, tiles, interleaves: schedule.unroll > 1 };
    program.launches.push(Launch { part, parts: items.blocks.clone(), distribution, body });
    if schedule.partition.longest > 0 {
        let part = program.var("block", Type::Index);
        let body = items.merge_split_rows(program, part.into(), splits);
        let distribution = Distribution::Grid { threads: FINISH_THREADS, tiles: 1, interleaves: false };
        program.launches.push(Launch { part, parts: finish_blocks, distribution, body });
    }
}

impl Items<'_> {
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
            let width = schedule.vector;
            base = program.named(&mut block, "base", self.item_ptr.at(first.clone()) / width * width);
            let count = program.named(&mut block, "count", self.item_ptr.at(last.clone()) - base.clone());
            block.push(program.repeat("place", [THREAD * width, count], schedule.threads * width, |program, place| {
                self.stage(program, &place, &(base.clone() + place.clone()))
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
        let ItemSchedule { tiling, partition, threads, .. } = *self.schedule;
        let count = program.named(block, "lanes", lanes);
        let lane = program.named(block, "lane", THREAD / tiling.columns % count.clone());
        let number = program.named(block, "team", THREAD / tiling.columns / count.clone());
        let shuffled = if self.schedule.reduces_in_shared_memory() { 1 } else { partition.lanes };
        let lanes = Lanes {
            own: lane,
            count,
            max_count: partition.lanes,
            apart: tiling.columns,
            shuffled,
            block_threads: threads,
        };
        Team { outputs: self.rows.own_outputs(program, block), number, lanes }
    }

    /// The term of an entry in a nest whose rows have one output, and whose terms do not depend on the row.
    pub fn product(&self, program: &mut Program, block: &mut Block, Entry { column, value }: &Entry) -> Expr {
        self.rows.term(program, block, [&Expr::Int(0), column, value], &Expr::Int(0)).expr
    }

    /// Copies one load's entries, or their terms, to a place in shared memory.
    pub fn stage(&self, program: &mut Program, place: &Expr, first: &Expr) -> Vec<Stmt> {
        let mut block = Block::default();
        let mut entries = self.entries.load(program, &mut block.statements, first, self.schedule.vector);
        if self.schedule.staging != Staging::RunProducts {
            for (lane, Entry { column, value }) in entries.into_iter().enumerate() {
                block.statements.push(Stmt::store(self.staged_index, place.clone() + lane, column));
                block.statements.push(Stmt::store(self.staged_value, place.clone() + lane, value));
            }
            return block.statements;
        }
        let products = match entries.len() {
            1 => self.product(program, &mut block, &entries.remove(0)),
            lanes => {
                let expr = Expr::Build(entries.iter().map(|entry| self.product(program, &mut block, entry)).collect());
                block.variable(program, "products", Value { expr, lanes }).into()
            }
        };
        block.statements.push(Stmt::store(self.staged_value, place.clone(), products));
        block.statements
    }

    /// Each team's item, from `head` on. `origin` is the first staged entry of a run. Where teams stage their own
    /// entries, it is the length of the block's longest item.
    fn item(&self, program: &mut Program, team: &Team, head: Expr, last: &Expr, origin: Expr) -> Vec<Stmt> {
        let (Self { rows, schedule, .. }, mut block) = (self, Vec::new());
        let reducer = rows.nest.reducer;
        let item = program.named(&mut block, "item", head + team.number.clone());
        let range = [("start", 0), ("end", 1)].map(|(hint, edge)| {
            program.named(&mut block, hint, self.item_ptr.at((item.clone() + edge).min(last.clone())))
        });
        let items_are_rows = schedule.partition.longest == 0 && !schedule.partition.bucket;
        let row_of = |item: Expr| if items_are_rows { item } else { self.item_info.at(item * 2) };
        let row = program.named(&mut block, "row", row_of(item.clone().min(last.clone() - 1)));
        let totals =
            Vec::from_iter(team.outputs.iter().map(|_| reducer.start(program, &mut block, schedule.tiling.width)));
        let lane = Lane { items: self, team, row, totals: &totals };
        block.extend(match schedule.staging {
            Staging::None if schedule.vector > 1 => lane.wide_entries(program, range),
            Staging::None => lane.entries(program, range),
            Staging::RunEntries | Staging::RunProducts => {
                lane.entries(program, range.map(|edge| edge - origin.clone()))
            }
            Staging::TeamEntries => lane.staged_pieces(program, range, origin),
            Staging::TeamRegisters => lane.broadcast_pieces(program, range, origin),
        });
        block.extend(team.lanes.reduce(program, reducer, &totals));
        // The block's next items will use the same shared memory.
        block.extend((schedule.reduces_in_shared_memory() && schedule.partition.capacity > 0).then_some(Stmt::Barrier));

        let mut finish = Vec::new();
        let row = program.named(&mut finish, "row", row_of(item.clone()));
        for (total, vector) in totals.iter().zip(&team.outputs) {
            finish.extend(vector.exists.around(rows.write(
                program,
                &rows.nest.epilogue,
                [&row, &vector.first],
                *total,
            )));
        }
        if schedule.partition.longest > 0 {
            let then = std::mem::take(&mut finish);
            let slot = program.named(&mut finish, "slot", self.item_info.at(item.clone() * 2 + 1));
            let otherwise = totals.iter().zip(&team.outputs).flat_map(|(total, vector)| {
                let offset = self.partial_offset(&slot, &vector.first);
                vector.exists.around(vec![Stmt::store(self.partial.buffer, offset, (*total).into())])
            });
            finish.push(Stmt::If { otherwise: otherwise.collect(), condition: slot.less(0.into()), then });
        }
        block.push(Stmt::when(item.less(last.clone()), team.lanes.in_first(finish)));
        block
    }

    fn partial_offset(&self, slot: &Expr, output: &Expr) -> Expr {
        self.partial.start.clone() + slot.clone() * self.schedule.tiling.outputs + output.clone()
    }

    /// Merges a range of partial results in their order, and writes one output of a row.
    pub fn finish_row(&self, program: &mut Program, [row, output]: [&Expr; 2], slots: [Expr; 2]) -> Vec<Stmt> {
        let (nest, mut block) = (self.rows.nest, Vec::new());
        let total = nest.reducer.start(program, &mut block, 1);
        block.push(program.repeat("slot", slots, 1, |program, slot| {
            let partial = self.partial.buffer.at(self.partial_offset(&slot, output));
            nest.reducer.accumulation(program, total, Value::scalar(partial))
        }));
        block.extend(self.rows.write(program, &nest.epilogue, [row, output], total));
        block
    }

    /// The second launch, which has a thread for each output of each split row.
    fn merge_split_rows(&self, program: &mut Program, number: Expr, splits: Expr) -> Vec<Stmt> {
        let (outputs, mut block, mut body) = (self.schedule.tiling.outputs, Vec::new(), Vec::new());
        let own = program.named(&mut block, "own", number * FINISH_THREADS + THREAD);
        let info = program.named(&mut body, "info", (self.count.clone() + own.clone() / outputs) * 2);
        let output = program.named(&mut body, "output", own.clone() % outputs);
        let [row, first, last] = [("row", 0), ("first", 1), ("last", 3)]
            .map(|(hint, field)| program.named(&mut body, hint, self.item_info.at(info.clone() + field)));
        body.extend(self.finish_row(program, [&row, &output], [first, last]));
        block.push(Stmt::when(own.less(splits * outputs), body));
        block
    }
}
