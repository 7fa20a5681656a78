//! A row reduction along the merge path of the rows' ends and the entries (Merrill and Garland, SC 2016).
//!
//! Every thread takes the same number of steps of the path, each of which adds a term or ends a row. So the work is
//! even, whatever the rows' lengths. A segmented scan gives each row what earlier threads of the block summed
//! for it. A block's first row may have begun in earlier blocks, and one thread of a second launch finishes it.

use super::THREAD;
use super::items::{FINISH_THREADS, Items};
use crate::compute::Reducer;
use crate::ir::{ArgumentKind, Distribution, Element, Expr, Launch, Program, Stmt, Type, Var};
use crate::lower::emit::{Block, Value};
use crate::target::gpu::CUDA_WARP;

/// A block's stretch of the path. Its rows and its entries count from the first ones in it.
///
/// `staged_value` holds the entries' terms, followed by the totals of the rows that end in the stretch. `staged_index`
/// holds, for each of those rows, the step at which it ends.
struct Stretch<'a> {
    items: &'a Items<'a>,
    number: Expr,
    first_row: Expr,
    rows: Expr,
    first_entry: Expr,
    entries: Expr,
}

impl Items<'_> {
    pub(super) fn along_merge_path(&self, program: &mut Program) {
        let (part, mut body) = (program.var("block", Type::Index), Vec::new());
        let stretch = Stretch::new(self, program, &mut body, part.into());
        body.extend(stretch.stage(program));
        body.push(Stmt::Barrier);
        body.extend(stretch.reduce(program));
        body.push(Stmt::Barrier);
        body.extend(stretch.write(program));
        let distribution = Distribution::Grid { threads: self.schedule.threads, tiles: 1, interleaves: false };
        program.launches.push(Launch { part, parts: self.blocks.clone(), distribution, body });

        let part = program.var("block", Type::Index);
        let body = self.finish_first_rows(program, part.into());
        let distribution = Distribution::Grid { threads: FINISH_THREADS, tiles: 1, interleaves: false };
        program.launches.push(Launch { part, parts: self.blocks.clone().div_ceil(FINISH_THREADS), distribution, body });
    }

    /// The second launch has a thread for each stretch. Stretch `n` has left the total of its first row in slot `2 * n`,
    /// and that of its unfinished row in the next. One in which no row ends has the identity in the first of the two.
    fn finish_first_rows(&self, program: &mut Program, block_number: Expr) -> Vec<Stmt> {
        let (mut block, mut in_range) = (Vec::new(), Vec::new());
        let stretch = program.named(&mut block, "own", block_number * FINISH_THREADS + THREAD);
        let row = program.named(&mut in_range, "row", self.runs.at(stretch.clone()));
        let first_stretch = (row.clone() + self.item_ptr.at(row.clone())) / self.schedule.partition.capacity;
        let slots = [(first_stretch * 2 + 1).min(stretch.clone() * 2), stretch.clone() * 2 + 1];
        let finish = self.finish_row(program, [&row, &Expr::Int(0)], slots);
        in_range.push(Stmt::when(row.less(self.runs.at(stretch.clone() + 1)), finish));
        block.push(Stmt::when(stretch.less(self.blocks.clone()), in_range));
        block
    }
}

impl<'a> Stretch<'a> {
    fn new(items: &'a Items<'a>, program: &mut Program, block: &mut Vec<Stmt>, number: Expr) -> Self {
        let length = items.schedule.partition.capacity;
        let first_row = program.named(block, "row", items.runs.at(number.clone()));
        let rows = program.named(block, "rows", items.runs.at(number.clone() + 1) - first_row.clone());
        let first_entry = program.named(block, "entry", number.clone() * length - first_row.clone());
        // Only the last stretch is short.
        let left = items.item_ptr.at(items.runs.at(items.blocks.clone())) - first_entry.clone();
        let entries = program.named(block, "count", left.min(Expr::from(length) - rows.clone()));
        Self { items, number, first_row, rows, first_entry, entries }
    }

    fn reducer(&self) -> Reducer {
        self.items.rows.nest.reducer
    }

    fn steps_per_thread(&self) -> usize {
        self.items.schedule.partition.capacity / self.items.schedule.threads
    }

    fn total_place(&self, row: Expr) -> Expr {
        self.entries.clone() + row
    }

    fn slot(&self, which: usize) -> Expr {
        self.items.partial.start.clone() + self.number.clone() * 2 + which
    }

    /// Neighbouring threads load neighbouring entries. Those beyond the last repeat it, so that no load is conditional.
    fn stage(&self, program: &mut Program) -> Vec<Stmt> {
        let (items, threads, mut loads) = (self.items, self.items.schedule.threads, Block::default());
        let places = Vec::from_iter((0..self.steps_per_thread()).map(|copy| THREAD + copy * threads));
        let entries = Vec::from_iter(places.iter().flat_map(|place| {
            let entry = self.first_entry.clone() + place.clone().min(self.entries.clone() - 1);
            items.entries.load(program, &mut loads.statements, &entry, 1)
        }));
        let stores = Vec::from_iter(places.into_iter().zip(&entries).map(|(place, entry)| {
            let store = Stmt::store(items.staged_value, place.clone(), items.product(program, &mut loads, entry));
            Stmt::when(place.less(self.entries.clone()), vec![store])
        }));
        let row_ends = program.repeat("row", [THREAD, self.rows.clone()], threads, |_, row| {
            let entries_before = items.item_ptr.at(self.first_row.clone() + row.clone() + 1) - self.first_entry.clone();
            vec![Stmt::store(items.staged_index, row.clone(), row + entries_before)]
        });
        vec![Stmt::when(Expr::Int(0).less(self.entries.clone()), [loads.statements, stores].concat()), row_ends]
    }

    /// Finds, by bisection, the number of rows that end before this step.
    fn rows_before(&self, program: &mut Program, block: &mut Vec<Stmt>, step: &Expr) -> Var {
        let low = program.define(block, "row", Type::Index, 0.into());
        let high = program.define(block, "high", Type::Index, self.rows.clone());
        let mut body = Vec::new();
        let middle = program.named(&mut body, "middle", (Expr::from(low) + high) / 2);
        body.push(Stmt::If {
            condition: self.items.staged_index.at(middle.clone()).less(step.clone()),
            then: vec![Stmt::Assign(low, middle.clone() + 1)],
            otherwise: vec![Stmt::Assign(high, middle)],
        });
        block.push(Stmt::While { condition: Expr::from(low).less(high.into()), body });
        low
    }

    /// The step at which a row ends. The unfinished row ends beyond the stretch.
    fn end_of(&self, row: Var) -> Expr {
        let beyond = (2 * self.items.schedule.partition.capacity).into();
        Expr::from(row).less(self.rows.clone()).select(self.items.staged_index.at(row.into()), beyond)
    }

    /// Leaves the total of each row that ends in the stretch in shared memory, and that of the next in its slot.
    fn reduce(&self, program: &mut Program) -> Vec<Stmt> {
        let (items, reducer, steps, mut block) = (self.items, self.reducer(), self.steps_per_thread(), Vec::new());
        let first_step = program.named(&mut block, "step", THREAD * steps);
        let row = self.rows_before(program, &mut block, &first_step);
        let end = program.define(&mut block, "end", Type::Index, self.end_of(row));
        let total = reducer.start(program, &mut block, 1);
        for step in (0..steps).map(|taken| first_step.clone() + taken) {
            let entry = step.clone() - row;
            let add = reducer.accumulation(program, total, Value::scalar(items.staged_value.at(entry.clone())));
            block.push(Stmt::If {
                condition: step.less(end.into()),
                then: vec![Stmt::when(entry.less(self.entries.clone()), add)],
                otherwise: vec![
                    Stmt::store(items.staged_value, self.total_place(row.into()), total.into()),
                    Stmt::Assign(total, Value::constant(reducer.identity(), 1).expr),
                    Stmt::Accumulate(row, 1.into()),
                    Stmt::Assign(end, self.end_of(row)),
                ],
            });
        }

        // The thread now holds a part of an unfinished row. So do all threads since the one that ended the row before.
        let previous_end = items.staged_index.at(Expr::from(row) - 1);
        let leader =
            program.named(&mut block, "leader", Expr::Int(0).less(row.into()).select(previous_end / steps, 0.into()));
        block.extend(match items.schedule.shuffle {
            true => self.scan_by_shuffles(program, total, &leader),
            false => self.scan_in_shared_memory(program, total, &leader),
        });
        let place = self.total_place(row.into());
        let mut hand_over = reducer.accumulation(program, total, Value::scalar(items.staged_value.at(place.clone())));
        hand_over.push(Stmt::store(items.staged_value, place, total.into()));
        block.push(Stmt::If {
            condition: THREAD.less((items.schedule.threads - 1).into()),
            then: vec![Stmt::when(Expr::from(end).less(first_step + 2 * steps), hand_over)],
            otherwise: vec![Stmt::store(items.partial.buffer, self.slot(1), total.into())],
        });
        block
    }

    /// Merges into `total` those of the threads from the `leader` on. It includes a barrier.
    fn scan_in_shared_memory(&self, program: &mut Program, total: Var, leader: &Expr) -> Vec<Stmt> {
        let (threads, mut block) = (self.items.schedule.threads, Vec::new());
        let room = ArgumentKind::Shared(Element::Real, 2 * threads);
        let carries = program.buffer(&format!("carries{}", program.launches.len()), room);
        for power in 0..threads.ilog2() as usize {
            // The rounds use two halves by turns, and so need one barrier each.
            let (place, distance) = (THREAD + power % 2 * threads, 1usize << power);
            block.extend([Stmt::store(carries, place.clone(), total.into()), Stmt::Barrier]);
            let merge = self.reducer().accumulation(program, total, Value::scalar(carries.at(place - distance)));
            block.push(Stmt::when((leader.clone() + (distance - 1)).less(THREAD), merge));
        }
        block
    }

    /// Does the same within each warp by shuffles, and then adds the earlier warps' totals.
    fn scan_by_shuffles(&self, program: &mut Program, total: Var, leader: &Expr) -> Vec<Stmt> {
        let (reducer, mut block) = (self.reducer(), Vec::new());
        let (warp, lane) = (THREAD / CUDA_WARP, program.named(&mut block, "lane", THREAD % CUDA_WARP));
        let reach = program.named(&mut block, "reach", (THREAD - leader.clone()).min(lane.clone()));
        for distance in (0..CUDA_WARP.ilog2()).map(|power| 1usize << power) {
            let thread = ((lane.clone() + (CUDA_WARP - distance)) % CUDA_WARP).into();
            let earlier =
                program.define(&mut block, "earlier", Type::Real(1), Expr::ShuffleFrom { var: total, thread });
            let merge = reducer.accumulation(program, total, Value::scalar(earlier.into()));
            block.push(Stmt::when(Expr::from(distance - 1).less(reach.clone()), merge));
        }
        let room = ArgumentKind::Shared(Element::Real, self.items.schedule.threads / CUDA_WARP);
        let carries = program.buffer(&format!("carries{}", program.launches.len()), room);
        let publish = Stmt::store(carries, warp.clone(), total.into());
        block.extend([Stmt::when(Expr::from(CUDA_WARP - 2).less(lane), vec![publish]), Stmt::Barrier]);
        block.push(program.repeat("warp", [leader.clone() / CUDA_WARP, warp], 1, |program, earlier| {
            reducer.accumulation(program, total, Value::scalar(carries.at(earlier)))
        }));
        block
    }

    /// Neighbouring threads write neighbouring rows. The first row goes to its slot instead.
    fn write(&self, program: &mut Program) -> Vec<Stmt> {
        let Items { rows, schedule, staged_value, partial, .. } = self.items;
        let identity = Value::constant(self.reducer().identity(), 1).expr;
        let first_total =
            Expr::Int(0).less(self.rows.clone()).select(staged_value.at(self.total_place(0.into())), identity);
        let others = program.repeat("row", [THREAD + 1, self.rows.clone()], schedule.threads, |program, row| {
            let mut body = Vec::new();
            let total =
                program.define(&mut body, "total", Type::Real(1), staged_value.at(self.total_place(row.clone())));
            let row = self.first_row.clone() + row;
            [body, rows.write(program, &rows.nest.epilogue, [&row, &Expr::Int(0)], total)].concat()
        });
        vec![Stmt::when(THREAD.less(1.into()), vec![Stmt::store(partial.buffer, self.slot(0), first_total)]), others]
    }
}
