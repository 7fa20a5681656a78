//! A group of nests in one launch. Each thread takes its rows through all of them, a block at a time.

use super::threads::{self, THREADS, Threads};
use super::{Lowering, Part};
use crate::compute::{IndexKind, Nest, Plans, Read, Step};
use crate::ir::{ArgumentKind, Element, Expr, Program, Stmt, Type};
use crate::lower::Range;
use crate::lower::address::lowered;
use crate::lower::loops::whole_ranges;
use crate::lower::passes::Passes;
use crate::schedule::{CpuSchedule, Scheduled};

/// A nest that runs on each block, with its index over the rows.
struct Member {
    nest: Nest,
    schedule: CpuSchedule,
    row: usize,
}

/// The place of a block, or of a thread's first block.
#[derive(Clone)]
struct Start {
    row: Expr,
    /// Only the blocks of a sparse matrix have entries.
    entry: Option<Expr>,
}

/// The loop over a thread's blocks, and the rows of the present one.
struct Blocks {
    range: Range,
    stride: usize,
    rows: Range,
    /// The start of the thread's first block, and that of the present one.
    starts: [Start; 2],
}

impl Blocks {
    /// The blocks that the packer has cut. `block` is the number of the present one.
    fn of_matrix(program: &mut Program, body: &mut Vec<Stmt>, thread: &Expr, block: Expr) -> Self {
        let [first_rows, first_entries] =
            ["block_rows", "block_entries"].map(|name| program.buffer(name, ArgumentKind::Input(Element::I32)));
        let count = program.scalar("blocks_per_thread");
        let range = [0, 1].map(|edge| (thread.clone() + edge) * count.clone());
        let rows = [0, 1].map(|edge| program.named(body, "row", first_rows.at(block.clone() + edge)));
        let start = |block: Expr| Start { row: first_rows.at(block.clone()), entry: Some(first_entries.at(block)) };
        Self { starts: [range[0].clone(), block].map(start), range, stride: 1, rows }
    }

    /// Equal blocks of a thread's share of the rows. `block` is the first row of the present one.
    fn of_share(program: &mut Program, body: &mut Vec<Stmt>, share: Range, stride: usize, block: Expr) -> Self {
        let rows = [block.clone(), program.named(body, "row", (block.clone() + stride).min(share[1].clone()))];
        let starts = [share[0].clone(), block].map(|row| Start { row, entry: None });
        Self { range: share, stride, rows, starts }
    }
}

impl Lowering<'_> {
    /// Adds the launches of the steps at these positions, which are one row group.
    pub(super) fn fused_group(&mut self, plans: &Plans, scheduled: &Scheduled<'_, CpuSchedule>, positions: &[usize]) {
        let thread = self.program.var("thread", Type::Index);
        let (mut body, mut members, mut closings) = (Vec::new(), Vec::new(), Vec::new());
        for &position in positions {
            let step = &scheduled.plan.steps[position];
            let (nest, row) = (plans.nest(step), step.row_group.expect("the step is in a group").index);
            let schedule = scheduled.schedules[position].with_short_sums(nest);
            // A reduction over the rows collects in a copy of its output for each thread, and ends after the launch.
            let reduces_rows = nest.indices[row].kind == IndexKind::Reduced;
            let Passes { opening, main, closing } =
                self.passes(nest, &schedule, reduces_rows, !reduces_rows && schedule.covers(nest));
            let processor = self.processor;
            let simple = |nest: Nest| Member {
                schedule: CpuSchedule { split: None, ..CpuSchedule::simple(&nest, processor) },
                nest,
                row,
            };
            if let Some((piece, opening)) = main.piece.zip(opening.clone()) {
                let own_piece = [0, 1].map(|edge| Expr::from(thread) + edge);
                body.extend(self.run(
                    &Member { row: piece, ..simple(opening) },
                    thread.into(),
                    thread.into(),
                    &own_piece,
                ));
                members.push(Member { nest: main, schedule, row });
                closings.extend(closing);
            } else {
                members.extend(
                    opening
                        .map(simple)
                        .into_iter()
                        .chain([Member { nest: main, schedule, row }])
                        .chain(closing.map(simple)),
                );
            }
        }

        let local = local_temporaries(plans, scheduled, positions, &members);
        body.extend(self.over_blocks(&members, &local, thread.into(), scheduled.fused_rows));
        let launch = Threads::with_chunks(&mut self.program, 1).launch(thread, body);
        self.program.launches.push(launch);
        closings.iter().for_each(|nest| self.simple_launch(nest));
    }

    /// The loop over a thread's blocks.
    fn over_blocks(
        &mut self,
        members: &[Member],
        local: &[LocalTemporary],
        thread: Expr,
        block_rows: usize,
    ) -> Vec<Stmt> {
        let mut statements = Vec::new();
        let mut body = Vec::new();
        let block = self.program.var("block", Type::Index);
        let Blocks { range: [start, end], stride, rows, starts } =
            if members.iter().any(|member| member.nest.sparse.is_some()) {
                self.memory.storage.fused_rows = block_rows;
                Blocks::of_matrix(&mut self.program, &mut body, &thread, block.into())
            } else {
                let unit = threads::common_multiple(members.iter().map(|member| member.schedule.units[member.row]));
                let extent = lowered(&mut self.program, &members[0].nest.indices[members[0].row].extent);
                let count = self.program.scalar(THREADS);
                let share = threads::share(&mut self.program, &mut statements, &extent, unit, thread.clone(), count);
                Blocks::of_share(&mut self.program, &mut body, share, block_rows.next_multiple_of(unit), block.into())
            };

        let whole_arrays = self.program.arrays.clone();
        local.iter().for_each(|temporary| temporary.rebase(&mut self.program, &mut body, &starts));
        for member in members {
            body.extend(self.run(member, block.into(), thread.clone(), &rows));
        }
        self.program.arrays = whole_arrays;
        statements.push(Stmt::For { var: block, start, end, stride, body });
        statements
    }

    fn run(&mut self, member: &Member, number: Expr, thread: Expr, rows: &Range) -> Vec<Stmt> {
        let mut ranges = whole_ranges(&mut self.program, &member.nest);
        ranges[member.row] = rows.clone();
        self.part(&member.nest, &member.schedule, &Part { number, thread, ranges }).0
    }
}

/// A temporary that nothing outside the group uses. Each block of a thread reuses its memory, which stays in the cache.
struct LocalTemporary {
    /// A write of it.
    output: Read,
    is_per_entry: bool,
}

impl LocalTemporary {
    /// Moves the array so that the block's elements lie where those of the thread's first block do.
    fn rebase(&self, program: &mut Program, block: &mut Vec<Stmt>, starts: &[Start; 2]) {
        let leading = |start: &Start| start.entry.clone().filter(|_| self.is_per_entry).unwrap_or(start.row.clone());
        let mut subscripts = vec![Expr::Int(0); self.output.subscripts.len()];
        subscripts[0] = leading(&starts[0]) - leading(&starts[1]);
        let (_, start) = self.output.address(program, &subscripts);
        let start = program.named(block, "array", start);
        program.arrays.entry(self.output.buffer.clone()).and_modify(|array| array.start = start);
    }
}

fn local_temporaries(
    plans: &Plans,
    scheduled: &Scheduled<'_, CpuSchedule>,
    positions: &[usize],
    members: &[Member],
) -> Vec<LocalTemporary> {
    // A fill cell may name the position of an entry in another block.
    let has_fill =
        members.iter().filter_map(|member| member.schedule.sections()).any(|sections| sections.format.has_fill());
    let is_local = |buffer: &str| {
        let keeps_it_local = |(position, step): (usize, &Step)| {
            let nest = plans.nest(step);
            let row = step.row_group.filter(|_| positions.contains(&position));
            nest.accesses_to(buffer).is_empty() || row.is_some_and(|row| nest.keeps_to_rows(buffer, row.index))
        };
        scheduled.plan.steps.iter().enumerate().all(keeps_it_local)
    };
    let temporaries = scheduled.plan.temporaries.iter().filter(|temporary| is_local(&temporary.buffer));
    let writers =
        temporaries.filter_map(|temporary| members.iter().find(|member| member.nest.output.buffer == temporary.buffer));
    let local = writers.map(|Member { nest, .. }| LocalTemporary {
        output: nest.output.clone(),
        is_per_entry: nest.has_sparse_output(),
    });
    local.filter(|temporary| !(temporary.is_per_entry && has_fill)).collect()
}
