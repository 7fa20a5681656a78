//! From a GPU schedule to loops. The buffers' names are those that `kernels/formats/items.c` gives them.
//!
//! No thread leaves early, and every loop around a barrier or a shuffle runs equally often for the whole block. A team
//! without an item gets an empty one.

use super::schedule::{Schedule, Staging};
use crate::ir::{
    ArgumentKind, Buffer, Distribution, Element, Expr, IrError, Launch, Position, Program, Stmt, Type, Validated, Var,
};
use crate::matrix::body::{Body, Point};
use crate::matrix::{MatrixInstance, Role};

/// The packer's `FT_FINISH_THREADS`.
pub(super) const FINISH_THREADS: usize = 128;
const THREAD: Expr = Expr::Position(Position::Thread);

struct Lowering<'a> {
    schedule: &'a Schedule,
    body: Body<'a>,
    needs_row_in_sum: bool,
    items: Expr,
    runs: Buffer,
    item_ptr: Buffer,
    item_info: Buffer,
    /// In global memory, and as staged.
    entries: [Entries; 2],
    index_element: Element,
    partial: Buffer,
    lane_sums: Buffer,
}

#[derive(Clone, Copy)]
struct Entries {
    index: Buffer,
    value: Buffer,
}

/// A thread's place in its block.
struct Team {
    /// Of each team in this block.
    lanes: Expr,
    lane: Expr,
    number: Expr,
    /// For each of the thread's sums, its first output, and the same moved left to where it is safe to read.
    outputs: Vec<[Expr; 2]>,
}

pub(super) fn lower(instance: &MatrixInstance, schedule: &Schedule) -> Result<Validated, IrError> {
    let mut program = Program::default();
    let [blocks, finish_blocks, items, splits, rows, cols] =
        ["blocks", "finish_blocks", "items", "splits", "rows", "cols"].map(|name| program.scalar(name));
    let index_element = if schedule.index_bits == 16 { Element::U16 } else { Element::I32 };
    let [runs, item_ptr, item_info] =
        ["runs", "item_ptr", "item_info"].map(|name| program.buffer(name, ArgumentKind::Input(Element::I32)));
    let mut buffer = |name, kind| program.buffer(name, kind);
    let staged = |element| ArgumentKind::Shared(element, schedule.staged_entries());
    let entries = [
        Entries {
            index: buffer("index", ArgumentKind::Input(index_element)),
            value: buffer("value", ArgumentKind::Input(Element::Real)),
        },
        Entries {
            index: buffer("staged_index", staged(Element::I32)),
            value: buffer("staged_value", staged(Element::Real)),
        },
    ];
    let partial = buffer("partial", ArgumentKind::Output);
    let lane_sums = buffer(
        "lane_sums",
        ArgumentKind::Shared(Element::Real, schedule.threads * schedule.tile * schedule.sum_lanes()),
    );
    let body = Body::new(&mut program, instance, [rows, cols]);
    let needs_row_in_sum = instance.kernel.factors_along(Role::Row).next().is_some();
    let lowering = Lowering {
        schedule,
        body,
        needs_row_in_sum,
        items,
        runs,
        item_ptr,
        item_info,
        entries,
        index_element,
        partial,
        lane_sums,
    };

    let part = program.var("block", Type::Index);
    let distribution =
        Distribution::Grid { threads: schedule.threads, tiles: schedule.tiles(), interleaves: schedule.unroll > 1 };
    let body = lowering.block(&mut program, part.into());
    program.launches.push(Launch { part, parts: blocks, distribution, body });
    if schedule.dealing.longest > 0 {
        let part = program.var("block", Type::Index);
        let body = lowering.add_up_split_rows(&mut program, part.into(), splits);
        program.launches.push(Launch {
            part,
            parts: finish_blocks,
            distribution: Distribution::Grid { threads: FINISH_THREADS, tiles: 1, interleaves: false },
            body,
        });
    }
    Validated::new(program)
}

impl Lowering<'_> {
    fn block(&self, program: &mut Program, number: Expr) -> Vec<Stmt> {
        let (schedule, mut block) = (self.schedule, Vec::new());
        let run = |field: usize| self.runs.at(number.clone() * 3 + field);
        let lanes = if schedule.has_varying_lanes() { run(1) } else { schedule.dealing.lanes.into() };
        let team = self.team(program, &mut block, lanes);
        let teams = Expr::from(schedule.dealing.slots) / team.lanes.clone();
        // Where the run follows from the block's number, that saves waiting for a load.
        let is_regular = schedule.dealing.capacity == 0 && !schedule.has_varying_lanes();
        let first =
            program.named(&mut block, "first", if is_regular { number.clone() * teams.clone() } else { run(0) });
        let last = if is_regular { (first.clone() + teams.clone()).min(self.items.clone()) } else { run(3) };
        let last = program.named(&mut block, "last", last);
        if schedule.dealing.capacity == 0 {
            block.extend(self.item(program, &team, first, &last, run(2)));
            return block;
        }

        let mut base = Expr::Int(0);
        if schedule.staging != Staging::None {
            base = program.named(&mut block, "base", self.item_ptr.at(first.clone()));
            let count = program.named(&mut block, "count", self.item_ptr.at(last.clone()) - base.clone());
            block.push(program.repeat("place", [THREAD, count], schedule.threads, |_, place| {
                self.stage(place.clone(), base.clone() + place)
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
        let Schedule { columns, tile, outputs, .. } = *self.schedule;
        let (width, span) = (self.schedule.sum_lanes(), self.schedule.span());
        let lanes = program.named(block, "lanes", lanes);
        let lane = program.named(block, "lane", THREAD / columns % lanes.clone());
        let number = program.named(block, "team", THREAD / columns / lanes.clone());
        let offset = if self.schedule.tiles() > 1 { Expr::Position(Position::Tile) * span } else { Expr::Int(0) };
        let first = program.named(block, "output", offset + THREAD % columns * width);
        let output = |piece: usize| {
            let own = first.clone() + piece * columns * width;
            let overhangs = !outputs.is_multiple_of(span);
            [
                own.clone(),
                if overhangs { program.named(block, "readable", own.min((outputs - width).into())) } else { own },
            ]
        };
        Team { outputs: (0..tile).map(output).collect(), lanes, lane, number }
    }

    /// Copies an entry to a place in shared memory.
    fn stage(&self, place: Expr, entry: Expr) -> Vec<Stmt> {
        let [global, staged] = self.entries;
        let (column, value) = (global.index.at(entry.clone()), global.value.at(entry));
        if self.schedule.staging == Staging::RunProducts {
            let point = Point { row: Expr::Int(0), column, lane: Expr::Int(0) };
            return vec![Stmt::store(staged.value, place, self.body.contribution(value, &[point]))];
        }
        vec![Stmt::store(staged.index, place.clone(), column), Stmt::store(staged.value, place, value)]
    }

    /// Each team's item, from `head` on. `origin` is the first staged entry of a run, or the longest item under team staging.
    fn item(&self, program: &mut Program, team: &Team, head: Expr, last: &Expr, origin: Expr) -> Vec<Stmt> {
        let (schedule, mut block) = (self.schedule, Vec::new());
        let item = program.named(&mut block, "item", head + team.number.clone());
        let [start, end] = [("start", 0), ("end", 1)].map(|(hint, edge)| {
            program.named(&mut block, hint, self.item_ptr.at((item.clone() + edge).min(last.clone())))
        });
        let items_are_rows = schedule.dealing.longest == 0 && !schedule.dealing.bucket;
        let row_of = |item: Expr| if items_are_rows { item } else { self.item_info.at(item * 2) };
        let mut row = Expr::Int(0);
        if self.needs_row_in_sum {
            row = program.named(&mut block, "row", row_of(item.clone().min(last.clone() - 1)));
        }
        let width = schedule.sum_lanes();
        let sums: Vec<Var> = team
            .outputs
            .iter()
            .map(|_| program.define(&mut block, "sum", Type::Real(width), Expr::Zero(width)))
            .collect();
        let adding = Adding { lowering: self, team, row, sums: &sums };

        block.extend(match schedule.staging {
            Staging::None if schedule.outputs == 1 && schedule.vector > 1 => adding.wide_entries(program, [start, end]),
            Staging::None => adding.entries(program, [start, end]),
            Staging::RunEntries | Staging::RunProducts => {
                adding.entries(program, [start, end].map(|edge| edge - origin.clone()))
            }
            Staging::TeamEntries => adding.staged_pieces(program, [start, end], origin),
        });
        block.extend(self.reduce(program, team, &sums));

        let mut whole = Vec::new();
        let row = program.named(&mut whole, "row", row_of(item.clone()));
        whole.extend(self.for_each_sum(program, team, &sums, |program, sum, first| {
            let points: Vec<Point> =
                (0..width).map(|lane| Point::of_output(row.clone(), first.clone() + lane)).collect();
            self.body.store(program, sum.into(), &points, false)
        }));
        let mut finish = Vec::new();
        if schedule.dealing.longest == 0 {
            finish = whole;
        } else {
            let slot = program.named(&mut finish, "slot", self.item_info.at(item.clone() * 2 + 1));
            let part = |_: &mut Program, sum: Var, first| {
                vec![Stmt::store(self.partial, slot.clone() * schedule.outputs + first, sum.into())]
            };
            let otherwise = self.for_each_sum(program, team, &sums, part);
            finish.push(Stmt::If { condition: slot.clone().less(0.into()), then: whole, otherwise });
        }
        block.push(Stmt::when(item.less(last.clone()), self.in_first_lane(team, finish)));
        block
    }

    fn in_first_lane(&self, team: &Team, body: Vec<Stmt>) -> Vec<Stmt> {
        if self.schedule.dealing.lanes == 1 { body } else { vec![Stmt::when(team.lane.clone().less(1.into()), body)] }
    }

    /// Only for the sums whose outputs exist.
    fn for_each_sum(
        &self,
        program: &mut Program,
        team: &Team,
        sums: &[Var],
        body: impl Fn(&mut Program, Var, Expr) -> Vec<Stmt>,
    ) -> Vec<Stmt> {
        let each = |(sum, [own, readable]): (&Var, &[Expr; 2])| {
            let body = body(program, *sum, own.clone());
            if own == readable { body } else { vec![Stmt::when(own.clone().less(self.schedule.outputs.into()), body)] }
        };
        sums.iter().zip(&team.outputs).flat_map(each).collect()
    }

    /// Leaves the team's totals in its first lane.
    fn reduce(&self, program: &mut Program, team: &Team, sums: &[Var]) -> Vec<Stmt> {
        let Schedule { threads, columns, dealing, .. } = *self.schedule;
        if !self.schedule.reduces_in_shared_memory() {
            let halving = (0..dealing.lanes.ilog2()).rev().flat_map(|power| {
                let adds = sums
                    .iter()
                    .map(|&var| Stmt::Accumulate(var, Expr::Shuffle { var, bits: columns << power }))
                    .collect();
                let is_in_team = Expr::from(1usize << power).less(team.lanes.clone());
                if self.schedule.has_varying_lanes() { vec![Stmt::when(is_in_team, adds)] } else { adds }
            });
            return halving.collect();
        }
        let lanes = self.schedule.sum_lanes();
        let place = |piece: usize, thread: Expr| (thread + piece * threads) * lanes;
        let mut block: Vec<Stmt> = sums
            .iter()
            .enumerate()
            .map(|(piece, &sum)| Stmt::store(self.lane_sums, place(piece, THREAD), sum.into()))
            .collect();
        block.push(Stmt::Barrier);
        let others = program.repeat("other", [1.into(), team.lanes.clone()], 1, |_, other| {
            let theirs = |piece| Expr::Load {
                buffer: self.lane_sums,
                offset: place(piece, THREAD + other.clone() * columns).into(),
                lanes,
            };
            sums.iter().enumerate().map(|(piece, &sum)| Stmt::Accumulate(sum, theirs(piece))).collect()
        });
        block.extend(self.in_first_lane(team, vec![others]));
        // The block's next items will overwrite these places.
        block.extend((dealing.capacity > 0).then_some(Stmt::Barrier));
        block
    }

    /// The second launch: a thread for each output of each split row.
    fn add_up_split_rows(&self, program: &mut Program, number: Expr, splits: Expr) -> Vec<Stmt> {
        let (outputs, mut block, mut body) = (self.schedule.outputs, Vec::new(), Vec::new());
        let own = program.named(&mut block, "own", number * FINISH_THREADS + THREAD);
        let info = program.named(&mut body, "info", (self.items.clone() + own.clone() / outputs) * 2);
        let lane = program.named(&mut body, "output", own.clone() % outputs);
        let [row, first, last] = [("row", 0), ("first", 1), ("last", 3)]
            .map(|(hint, field)| program.named(&mut body, hint, self.item_info.at(info.clone() + field)));
        let sum = program.define(&mut body, "sum", Type::Real(1), Expr::Zero(1));
        body.push(program.repeat("slot", [first, last], 1, |_, slot| {
            vec![Stmt::Accumulate(sum, self.partial.at(slot * outputs + lane.clone()))]
        }));
        body.extend(self.body.store(program, sum.into(), &[Point::of_output(row, lane)], false));
        block.push(Stmt::when(own.less(splits * outputs), body));
        block
    }
}

/// The loops in which a lane adds its share of an item's entries to its sums.
struct Adding<'a> {
    lowering: &'a Lowering<'a>,
    team: &'a Team,
    row: Expr,
    sums: &'a [Var],
}

impl Adding<'_> {
    fn add(&self, column: &Expr, value: &Expr) -> impl Iterator<Item = Stmt> {
        self.sums.iter().zip(&self.team.outputs).map(move |(&sum, [_, first])| {
            let point = |lane| Point { row: self.row.clone(), column: column.clone(), lane: first.clone() + lane };
            let points: Vec<Point> = (0..self.lowering.schedule.sum_lanes()).map(point).collect();
            Stmt::Accumulate(sum, self.lowering.body.contribution(value.clone(), &points))
        })
    }

    /// The places count in shared memory if the entries are staged.
    fn entries(&self, program: &mut Program, [start, end]: [Expr; 2]) -> Vec<Stmt> {
        let (schedule, lanes, mut block) = (self.lowering.schedule, &self.team.lanes, Vec::new());
        let Entries { index, value } = self.lowering.entries[usize::from(schedule.staging != Staging::None)];
        let entry = program.define(&mut block, "entry", Type::Index, start + self.team.lane.clone());
        let end = program.named(&mut block, "end", end);
        let mut turns = vec![schedule.unroll, 1];
        turns.dedup();
        for copies in turns {
            // All the loads of a turn are issued before the first is used.
            let (mut body, mut adds) = (Vec::new(), Vec::new());
            let place = |copy: usize| Expr::from(entry) + lanes.clone() * copy;
            for place in (0..copies).map(place) {
                let weight = program.define(&mut body, "weight", Type::Real(1), value.at(place.clone())).into();
                if schedule.staging == Staging::RunProducts {
                    adds.push(Stmt::Accumulate(self.sums[0], weight));
                } else {
                    adds.extend(self.add(&program.named(&mut body, "column", index.at(place)), &weight));
                }
            }
            body.extend(adds);
            body.push(Stmt::Accumulate(entry, lanes.clone() * copies));
            block.push(Stmt::While { condition: place(copies - 1).less(end.clone()), body });
        }
        block
    }

    /// Wide loads must be aligned, so they start before the item and end after it. The entries outside are passed over.
    fn wide_entries(&self, program: &mut Program, [start, end]: [Expr; 2]) -> Vec<Stmt> {
        let Lowering { schedule, entries: [global, _], index_element, .. } = self.lowering;
        let (lanes, mut block, mut body) = (schedule.vector, Vec::new(), Vec::new());
        let entry =
            program.define(&mut block, "entry", Type::Index, (start.clone() / lanes + self.team.lane.clone()) * lanes);
        let load = |buffer| Expr::Load { buffer, offset: Expr::from(entry).into(), lanes };
        let columns = program.define(&mut body, "columns", Type::Indices(*index_element, lanes), load(global.index));
        let weights = program.define(&mut body, "weights", Type::Real(lanes), load(global.value));
        for lane in 0..lanes {
            let [column, weight] = [columns, weights].map(|vector| vector.lane(lane));
            let before_end =
                Stmt::when((Expr::from(entry) + lane).less(end.clone()), self.add(&column, &weight).collect());
            body.push(Stmt::when(start.clone().less(Expr::from(entry) + (lane + 1)), vec![before_end]));
        }
        body.push(Stmt::Accumulate(entry, self.team.lanes.clone() * lanes));
        block.push(Stmt::While { condition: Expr::from(entry).less(end), body });
        block
    }

    /// The team stages as many entries as it has threads, uses them, and repeats, as often as the block's longest item needs.
    fn staged_pieces(&self, program: &mut Program, [start, end]: [Expr; 2], longest: Expr) -> Vec<Stmt> {
        let size = self.team.lanes.clone() * self.lowering.schedule.columns;
        let mut block = Vec::new();
        let mut body = Vec::new();
        let longest = program.named(&mut block, "longest", longest);
        let done = program.define(&mut block, "done", Type::Index, 0.into());
        let next = program.named(&mut body, "next", start + done);
        let own = next.clone() + THREAD % size.clone();
        body.extend([Stmt::when(own.clone().less(end.clone()), self.lowering.stage(THREAD, own)), Stmt::Barrier]);
        let first = self.team.number.clone() * size.clone();
        body.extend(self.entries(program, [first.clone(), first + (end - next).min(size.clone())]));
        body.extend([Stmt::Barrier, Stmt::Accumulate(done, size)]);
        block.push(Stmt::While { condition: Expr::from(done).less(longest), body });
        block
    }
}
