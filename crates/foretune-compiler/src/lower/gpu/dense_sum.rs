//! A grid thread's loop over a dense sum. Where operands are staged it goes in steps, and the copies for later steps may
//! be under way, in registers or asynchronously, while this one is used.

use super::THREAD;
use super::grid::Thread;
use super::loads;
use super::staging::Stage;
use crate::ir::{Expr, Program, Stmt, Type, Var};
use crate::lower::address::lowered;
use crate::lower::guard::Guard;
use crate::lower::loops::over_indices;
use crate::lower::{Range, moved};
use crate::schedule::Contraction;
use crate::target::gpu::CUDA_WARP;

/// The steps of the sum over one index, up to the end of the block's piece.
struct Steps<'a> {
    thread: &'a Thread<'a>,
    index: usize,
    end: Expr,
}

impl Thread<'_> {
    pub(super) fn dense_sum(&self, program: &mut Program, index: usize) -> Vec<Stmt> {
        let (Self { nest, schedule, stages, .. }, mut block) = (self, Vec::new());
        let extent = lowered(program, &nest.indices[index].extent);
        let unit = if stages.is_empty() { schedule.runs[index] } else { schedule.step };
        let [start, end] = self.own_piece(program, &mut block, [0.into(), extent], unit);
        let steps = Steps { thread: self, index, end: end.clone() };
        block.extend(match schedule.is_async {
            _ if stages.is_empty() => self.add_range(program, index, [start, end]),
            true => steps.with_async_copies(program, start),
            false => steps.with_own_loads(program, start),
        });
        block
    }

    fn add_range(&self, program: &mut Program, index: usize, range: Range) -> Vec<Stmt> {
        let schedule = self.schedule;
        if let Some(contraction) = schedule.tensor_cores {
            return vec![program.repeat("turn", range, Contraction::DEPTH, |program, first| {
                self.multiply_fragments(program, contraction, first)
            })];
        }
        self.sweep(
            program,
            range,
            [schedule.lanes(), schedule.runs[index], schedule.coarsen],
            &mut |program, values| {
                self.add(program, &Vec::from_iter(values.iter().map(|value| vec![(index, value.clone())])))
            },
        )
    }

    /// Adds the next values of the depth, from `first` on, on tensor cores. A thread's neighbouring outputs are those of
    /// the instruction's fragment, but the elements that it loads for the warp are not its own factors.
    fn multiply_fragments(&self, program: &mut Program, contraction: Contraction, first: Expr) -> Vec<Stmt> {
        let Contraction { column, depth, .. } = contraction;
        let (in_group, group) = (THREAD % Contraction::DEPTH, THREAD % CUDA_WARP / Contraction::DEPTH);
        let mut factors = self.nest.reads();
        factors.sort_by_key(|read| read.uses(column));
        over_indices(program, self.nest, &self.unshared_sums(), &[], &mut |program, others| {
            let mut block = Vec::new();
            let own_depth = program.named(&mut block, "depth", first.clone() + in_group.clone());
            let shift = program.named(&mut block, "shift", group.clone() - in_group.clone() * Contraction::RUN);
            let mut places = Vec::new();
            for (point, _) in self.outputs.iter().step_by(Contraction::RUN) {
                let point = moved(
                    &moved(point, &others),
                    &[(depth, own_depth.clone()), (column, point[column].clone() + shift.clone())],
                );
                let stage_of = |read| self.stage_of(read).expect("tensor cores read staged operands");
                places.extend(factors.iter().map(|read| stage_of(read).place(program, read, &point, 1)));
            }
            let elements = loads::load(program, &mut block, &places, 1);
            for (sums, pair) in self.sums.chunks(Contraction::RUN).zip(elements.chunks(factors.len())) {
                block.push(Stmt::MatrixProduct {
                    sums: [sums[0], sums[1]],
                    factors: [pair[0].clone(), pair[1].clone()],
                });
            }
            block
        })
    }
}

impl<'a> Steps<'a> {
    /// The thread in the step that begins at `first`, with that step's buffers.
    fn at(&self, program: &mut Program, block: &mut Vec<Stmt>, first: &Expr) -> Thread<'a> {
        let Thread { schedule, origin, .. } = self.thread;
        let mut thread = Thread { origin: moved(origin, &[(self.index, first.clone())]), ..self.thread.clone() };
        let turn = program.named(block, "buffer", first.clone() / schedule.step % schedule.buffers);
        thread.stages.iter_mut().for_each(|stage| stage.turn = turn.clone());
        thread
    }

    fn exists(&self, first: &Expr) -> Guard {
        let mut guard = Guard::default();
        guard.less(first.clone(), self.end.clone());
        guard
    }

    /// Adds the terms of the step that a thread is in.
    fn add(&self, program: &mut Program, thread: &Thread<'_>) -> Vec<Stmt> {
        let (step, mut block) = (thread.schedule.step, Vec::new());
        let is_whole = thread.nest.indices[self.index].constant().is_some_and(|extent| extent.is_multiple_of(step));
        // Tensor cores take whole steps, since both factors are zero beyond the end.
        let length = match is_whole || thread.schedule.tensor_cores.is_some() {
            true => step.into(),
            false => program.named(
                &mut block,
                "length",
                (self.end.clone() - thread.origin[self.index].clone()).min(step.into()),
            ),
        };
        [block, thread.add_range(program, self.index, [0.into(), length])].concat()
    }

    /// The threads load each copy themselves. With `prefetch` they do so a step early.
    fn with_own_loads(&self, program: &mut Program, start: Expr) -> Vec<Stmt> {
        let (Thread { nest, schedule, stages, origin, .. }, mut block) = (self.thread, Vec::new());
        let fetch = |program: &mut Program, stage: &Stage, first: Expr| {
            stage.fetch(program, nest, schedule, &moved(origin, &[(self.index, first.clone())]), self.exists(&first))
        };
        let mut hold = |stage: &Stage| -> Vec<Var> {
            let loads = fetch(program, stage, start.clone()).into_iter();
            loads.map(|load| program.define(&mut block, "next", Type::Real(stage.width), load)).collect()
        };
        let held = Vec::from_iter(stages.iter().filter(|_| schedule.prefetch).map(&mut hold));
        block.push(program.repeat("step", [start, self.end.clone()], schedule.step, |program, first| {
            let mut body = Vec::new();
            let thread = self.at(program, &mut body, &first);
            body.extend(thread.stages.iter().zip(&held).flat_map(|(stage, vars)| stage.put(program, schedule, vars)));
            body.extend(if schedule.prefetch { vec![Stmt::Barrier] } else { thread.stage(program) });
            for (stage, vars) in stages.iter().zip(&held) {
                let loads = fetch(program, stage, first.clone() + schedule.step);
                body.extend(vars.iter().zip(loads).map(|(var, load)| Stmt::Assign(*var, load)));
            }
            body.extend(self.add(program, &thread));
            // With two copies, the next step's own barrier comes before this step's copy is overwritten.
            body.extend((schedule.buffers == 1).then_some(Stmt::Barrier));
            body
        }));
        block
    }

    /// Starts the copies of a step, if it exists. They are one group even if there are none, so that groups can be counted.
    fn start_copies(&self, program: &mut Program, first: &Expr) -> Vec<Stmt> {
        let mut copies = Vec::new();
        let Thread { nest, schedule, stages, origin, .. } = self.at(program, &mut copies, first);
        copies.extend(stages.iter().flat_map(|stage| stage.start_copy(program, nest, schedule, &origin)));
        [self.exists(first).around(copies), vec![Stmt::CommitCopies]].concat()
    }

    /// The one barrier of a step both publishes its copies, and frees the buffer of the step before for new ones.
    fn with_async_copies(&self, program: &mut Program, start: Expr) -> Vec<Stmt> {
        let (step, ahead) = (self.thread.schedule.step, self.thread.schedule.buffers - 1);
        let mut block =
            Vec::from_iter((0..ahead).flat_map(|number| self.start_copies(program, &(start.clone() + number * step))));
        block.push(program.repeat("step", [start, self.end.clone()], step, |program, first| {
            let mut body = vec![Stmt::WaitCopies(ahead - 1), Stmt::Barrier];
            body.extend(self.start_copies(program, &(first.clone() + ahead * step)));
            let thread = self.at(program, &mut body, &first);
            body.extend(self.add(program, &thread));
            body
        }));
        block
    }
}
