//! The launch of any nest as a grid: blocks take tiles of its outputs.
//!
//! No thread leaves early, and every loop around a barrier runs equally often for the whole block. A thread whose outputs
//! do not exist reads zeros, or the last slice, and writes nothing.

use super::loads::{self, Place};
use super::reduce::Lanes;
use super::staging::Stage;
use super::{THREAD, unrolled_then_single};
use crate::compute::{IndexKind, Nest, Read, Reducer, Scalar, Subscript};
use crate::instance::ENTRIES;
use crate::ir::{ArgumentKind, Array, Distribution, Element, Expr, Launch, Program, Stmt, Type, Var};
use crate::lower::address::lowered;
use crate::lower::emit::{Block, Value};
use crate::lower::guard::Guard;
use crate::lower::loops::over_indices;
use crate::lower::walk::{StoredWalk, loaded};
use crate::lower::{Bindings, Point, moved};
use crate::schedule::{Axis, GridSchedule};

type Turn<'e> = &'e mut dyn FnMut(&mut Program, &[Expr]) -> Vec<Stmt>;

/// One thread. Its points count from the block's origin.
#[derive(Clone)]
pub(super) struct Thread<'a> {
    pub nest: &'a Nest,
    pub schedule: &'a GridSchedule,
    pub stages: Vec<Stage>,
    /// For each index, where the block starts, and how far beyond the extent the last block reaches.
    pub origin: Vec<Expr>,
    pub overhang: Vec<usize>,
    /// Its outputs, each with the condition that its slice exists.
    pub outputs: Vec<(Point, Guard)>,
    pub sums: Vec<Var>,
    pub lane: Expr,
    pub piece: Expr,
}

/// The merging of a reduction's pieces within their own launch.
pub(super) struct Merge {
    pub nest: Nest,
    /// For each tile of the outputs, this counts the blocks that have written their piece.
    pub counters: Array,
}

pub(super) fn launch(
    program: &mut Program,
    nest: &Nest,
    schedule: &GridSchedule,
    walk: Option<&StoredWalk<'_>>,
    merge: Option<&Merge>,
) -> Launch {
    let (part, mut block, count) = (program.var("block", Type::Index), Vec::new(), nest.indices.len());
    let position = |axis| schedule.position(axis, THREAD);
    // Neighbouring blocks differ in the output's last index.
    let (mut parts, mut left) = (Expr::Int(1), Expr::from(part));
    let mut next_axis = |blocks: Expr| {
        let own = left.clone() % blocks.clone();
        (left, parts) = (left.clone() / blocks.clone(), parts.clone() * blocks);
        own
    };
    let mut origin = vec![Expr::Int(0); count];
    let mut overhang = vec![0; count];
    let mut points = vec![vec![Expr::Int(0); count]];
    for index in nest.dense(IndexKind::Output).into_iter().rev() {
        let (span, extent) = (schedule.span(nest, index), lowered(program, &nest.indices[index].extent));
        origin[index] = program.named(&mut block, "origin", next_axis(extent.div_ceil(span)) * span);
        overhang[index] =
            nest.indices[index].constant().map_or(span - 1, |extent| extent.next_multiple_of(span) - extent);
        let first = program.named(&mut block, "own", position(Axis::Output(index)) * schedule.runs[index]);
        let along =
            |distance| Vec::from_iter(points.iter().map(|point| moved(point, &[(index, first.clone() + distance)])));
        points = schedule.distances(index).flat_map(along).collect();
    }
    let mut heads = vec![(Vec::new(), Guard::default(), Expr::Int(0))];
    if let Some(stored) = walk.filter(|stored| nest.has_sparse_output() || stored.walk.slice_modes > 0) {
        let slices = if nest.has_sparse_output() { program.scalar(ENTRIES) } else { stored.scalar(program, "slices") };
        let (threads, tile) = (schedule.spread(Axis::Slices)[0], schedule.slice_tile);
        let first = next_axis(slices.clone().div_ceil(threads * tile)) * (threads * tile) + position(Axis::Slices);
        let first = program.named(&mut block, "first", first);
        let head = |copy: usize| {
            let (own, mut exists) = (first.clone() + copy * threads, Guard::default());
            exists.less(own.clone(), slices.clone());
            let slice = program.named(&mut block, "slice", own.min(slices.clone() - 1));
            let fixed = match nest.has_sparse_output() {
                true => stored.entry(program, nest, &slice),
                false => stored.coordinates(program, nest, 0..stored.walk.slice_modes, &slice),
            };
            (loaded(program, &mut block, fixed), exists, slice)
        };
        heads = (0..tile).map(head).collect();
    }
    let piece = program.named(&mut block, "piece", next_axis(schedule.pieces.into()));
    if let Some(index) = nest.piece {
        origin[index] = piece.clone();
    }
    let outputs = Vec::from_iter(
        heads.iter().flat_map(|(fixed, exists, _)| points.iter().map(|point| (moved(point, fixed), exists.clone()))),
    );
    let sums =
        outputs.iter().filter(|_| nest.body.is_some()).map(|_| nest.reducer.start(program, &mut block, 1)).collect();
    let lane = program.named(&mut block, "lane", position(Axis::Lanes));
    let thread = Thread { nest, schedule, stages: schedule.stages(nest), origin, overhang, outputs, sums, lane, piece };

    block.extend(match (schedule.shared_sum, walk) {
        (Some(index), _) => thread.dense_sum(program, index),
        (None, Some(stored)) if nest.sums_entries() => thread.walk(program, stored, &heads[0].2),
        (None, _) => [thread.stage(program), thread.add(program, &[Vec::new()])].concat(),
    });
    let [count, apart] = schedule.spread(Axis::Lanes);
    let lanes = Lanes {
        own: thread.lane.clone(),
        count: count.into(),
        max_count: count,
        apart,
        shuffled: schedule.shuffled_lanes(),
        block_threads: schedule.block_threads(),
    };
    block.extend(lanes.reduce(program, nest.reducer, &thread.sums));
    block.extend(lanes.in_first(thread.finish(program)));
    if let Some(merge) = merge {
        let tiles = parts.clone() / schedule.pieces;
        program.counters.push([merge.counters.start.clone(), tiles.clone()]);
        block.extend(thread.merge_if_last(program, merge, Expr::from(part) % tiles, &lanes));
    }
    Launch {
        part,
        parts,
        distribution: Distribution::Grid {
            threads: schedule.block_threads(),
            tiles: 1,
            interleaves: schedule.interleaves(),
        },
        body: block,
    }
}

impl Thread<'_> {
    pub fn stage_of(&self, read: &Read) -> Option<&Stage> {
        self.stages.iter().find(|stage| stage.read.buffer == read.buffer)
    }

    fn place(&self, program: &mut Program, read: &Read, point: &Point) -> Place {
        let (GridSchedule { vector, runs, .. }, last) = (self.schedule, read.subscripts.last());
        let moves_aligned = |subscript: &Subscript| {
            let is_whole_vectors = |(index, step): &(usize, i64)| {
                (step * runs.get(*index).map_or(1, |run| *run as i64)) % *vector as i64 == 0
            };
            subscript.offset.number().is_some()
                && subscript.modulus.is_none()
                && subscript.steps.iter().all(is_whole_vectors)
        };
        if let Some(stage) = self.stage_of(read) {
            let is_aligned = moves_aligned(&read.subscripts[stage.inner_mode()]) && stage.has_aligned_rows(*vector);
            return stage.place(program, read, point, if is_aligned { *vector } else { 1 });
        }
        let point = Vec::from_iter(self.origin.iter().zip(point).map(|(origin, own)| origin.clone() + own.clone()));
        let (subscripts, mut guard) = (read.at(program, &point), Guard::default());
        for (own, value) in read.subscripts.iter().zip(&subscripts) {
            own.require(program, &mut guard, value, own.leaves(self.nest, &self.overhang));
        }
        let is_aligned = last.is_some_and(|last| {
            moves_aligned(last) && last.size.number().is_some_and(|size| size % *vector as i64 == 0)
        });
        let (buffer, offset) = read.address(program, &subscripts);
        Place { buffer, offset, subscripts, guard, is_aligned }
    }

    /// The value of each tree at each point. All the loads are issued before the first is used.
    fn evaluate(
        &self,
        program: &mut Program,
        block: &mut Block,
        trees: &[Scalar],
        points: &[Point],
        totals: &[Var],
    ) -> Vec<Vec<Value>> {
        let reads = Vec::from_iter(trees.iter().flat_map(Scalar::reads));
        let all_reads = points.iter().flat_map(|point| reads.iter().map(move |read| (read, point)));
        let places = Vec::from_iter(all_reads.map(|(read, point)| self.place(program, read, point)));
        let loads = loads::load(program, &mut block.statements, &places, self.schedule.vector);
        let at_point = |number: usize| {
            let total = totals.get(number).map(|total| Value::scalar((*total).into()));
            let mut load = |_: &mut Program, _: &mut Block, read: &Read| {
                let position = reads.iter().position(|known| *known == read).expect("every read was loaded");
                Value::scalar(loads[number * reads.len() + position].clone())
            };
            trees.iter().map(|tree| block.evaluate(program, tree, total.as_ref(), &mut load)).collect()
        };
        (0..points.len()).map(at_point).collect()
    }

    /// The dense reduced indices that each thread loops over whole.
    pub fn unshared_sums(&self) -> Vec<usize> {
        let sums = self.nest.dense(IndexKind::Reduced).into_iter();
        sums.filter(|index| self.schedule.shared_sum != Some(*index)).collect()
    }

    /// Reduces the terms with these values of the shared indices, for all values of the other dense reduced ones.
    pub fn add(&self, program: &mut Program, shared: &[Bindings]) -> Vec<Stmt> {
        let nest = self.nest;
        let Some(body) = &nest.body else { return Vec::new() };
        let trees = if nest.reducer == Reducer::Sum { body.terms() } else { std::slice::from_ref(body) };
        over_indices(program, nest, &self.unshared_sums(), &[], &mut |program, others| {
            let bindings = shared.iter().map(|shared| [&shared[..], &others].concat());
            let points = Vec::from_iter(
                bindings.flat_map(|bindings| self.outputs.iter().map(move |(point, _)| moved(point, &bindings))),
            );
            let mut block = Block::default();
            for (terms, sum) in
                self.evaluate(program, &mut block, trees, &points, &[]).into_iter().zip(self.sums.iter().cycle())
            {
                terms.into_iter().for_each(|term| nest.reducer.accumulate(program, &mut block, *sum, term));
            }
            block.statements
        })
    }

    /// This block's piece of a range. Every piece starts a multiple of `unit` into it.
    pub fn own_piece(
        &self,
        program: &mut Program,
        block: &mut Vec<Stmt>,
        [start, end]: [Expr; 2],
        unit: usize,
    ) -> [Expr; 2] {
        if self.schedule.pieces == 1 {
            return [start, end];
        }
        let length =
            program.named(block, "length", (end.clone() - start.clone()).div_ceil(unit * self.schedule.pieces) * unit);
        let first = program.named(block, "from", start + self.piece.clone() * length.clone());
        [first.clone(), program.named(block, "to", (first + length).min(end))]
    }

    /// A lane's turns over a range whose length is a multiple of `run`. It takes `copies` runs at a time while it can.
    pub fn sweep(
        &self,
        program: &mut Program,
        [start, end]: [Expr; 2],
        [lanes, run, copies]: [usize; 3],
        turn: Turn<'_>,
    ) -> Vec<Stmt> {
        let first = if lanes > 1 { self.lane.clone() * run } else { Expr::Int(0) };
        let apart = lanes * run;
        let mut block = Vec::new();
        let values = |first: Expr, copies: usize| {
            Vec::from_iter((0..copies * run).map(|own| first.clone() + (own / run * apart + own % run)))
        };
        if let (Expr::Int(0), &Expr::Int(length)) = (&start, &end)
            && (length as usize).is_multiple_of(apart * copies)
        {
            // A compiler unrolls a loop whose turns it can count.
            return vec![program.repeat("turn", [start, end], apart * copies, |program, own| {
                turn(program, &values(own + first, copies))
            })];
        }
        let next = program.define(&mut block, "at", Type::Index, start + first);
        for count in unrolled_then_single(copies) {
            let body =
                [turn(program, &values(next.into(), count)), vec![Stmt::Accumulate(next, (apart * count).into())]]
                    .concat();
            block.push(Stmt::While { condition: (Expr::from(next) + apart * (count - 1)).less(end.clone()), body });
        }
        block
    }

    pub fn stage(&self, program: &mut Program) -> Vec<Stmt> {
        let copies = self.stages.iter().map(|stage| stage.copy(program, self.nest, self.schedule, &self.origin));
        Vec::from_iter(copies.chain((!self.stages.is_empty()).then_some(Stmt::Barrier)))
    }

    /// Lanes share a slice's fibres, or its entries if it has none.
    fn walk(&self, program: &mut Program, stored: &StoredWalk<'_>, slice: &Expr) -> Vec<Stmt> {
        let (Self { nest, schedule, .. }, mut block) = (self, Vec::new());
        let walk = stored.walk;
        let entries = |program: &mut Program, range, lanes, fibre: &[(usize, Expr)]| {
            self.sweep(program, range, [lanes, 1, schedule.coarsen], &mut |program, entries| {
                let mut body = Vec::new();
                let terms = Vec::from_iter(entries.iter().map(|entry| {
                    let bindings = stored.entry(program, nest, entry);
                    [fibre, &loaded(program, &mut body, bindings)].concat()
                }));
                [body, self.add(program, &terms)].concat()
            })
        };
        let children = stored.children(program, &mut block, "slices_at", slice);
        let range = self.own_piece(program, &mut block, children, 1);
        block.extend(match walk.fibre_modes {
            0 => entries(program, range, schedule.lanes(), &[]),
            _ => self.sweep(program, range, [schedule.lanes(), 1, 1], &mut |program, fibres| {
                let mut body = Vec::new();
                let fibre = stored.coordinates(program, nest, walk.slice_modes..walk.fibre_modes, &fibres[0]);
                let fibre = loaded(program, &mut body, fibre);
                let range = stored.children(program, &mut body, "fibres_at", &fibres[0]);
                [body, entries(program, range, 1, &fibre)].concat()
            }),
        });
        block
    }

    /// Makes the block's piece visible. The last block of a tile to do so merges all its pieces, in their order.
    fn merge_if_last(
        &self,
        program: &mut Program,
        Merge { nest, counters }: &Merge,
        tile: Expr,
        lanes: &Lanes,
    ) -> Vec<Stmt> {
        let is_last =
            program.buffer(&format!("is_last{}", program.launches.len()), ArgumentKind::Shared(Element::I32, 1));
        let offset = (counters.start.clone() + tile).into();
        let arrival = Expr::Arrive { buffer: counters.buffer, offset, count: self.schedule.pieces };
        let arrive = Stmt::when(THREAD.less(1.into()), vec![Stmt::store(is_last, 0.into(), arrival)]);

        let (piece, mut merging) = (self.nest.piece.expect("only a split reduction is merged"), vec![Stmt::Fence]);
        let sums = self.sums.iter().map(|_| nest.reducer.start(program, &mut merging, 1)).collect();
        let (schedule, origin) = (&self.schedule.merging(piece), moved(&self.origin, &[(piece, 0.into())]));
        let thread = Thread { nest, schedule, stages: Vec::new(), origin, sums, ..self.clone() };
        merging.extend(thread.dense_sum(program, piece));
        merging.extend(lanes.reduce(program, nest.reducer, &thread.sums));
        merging.extend(lanes.in_first(thread.finish(program)));
        vec![
            Stmt::Fence,
            Stmt::Barrier,
            arrive,
            Stmt::Barrier,
            Stmt::when(Expr::Int(0).less(is_last.at(0.into())), merging),
        ]
    }

    /// Evaluates the epilogue at each of the thread's outputs, and writes them.
    fn finish(&self, program: &mut Program) -> Vec<Stmt> {
        let (nest, mut block) = (self.nest, Block::default());
        let points = Vec::from_iter(self.outputs.iter().map(|(point, _)| point.clone()));
        // What was staged for the reduction is gone by now.
        let direct =
            Self { stages: self.stages.iter().filter(|_| nest.body.is_none()).cloned().collect(), ..self.clone() };
        let results = direct.evaluate(program, &mut block, std::slice::from_ref(&nest.epilogue), &points, &self.sums);
        let results = Vec::from_iter(results.into_iter().flatten().map(|result| result.expr));
        let unstaged = Self { stages: Vec::new(), ..direct };
        let place = |(point, exists): &(Point, Guard)| {
            let place = unstaged.place(program, &nest.output, point);
            Place { guard: place.guard.and(exists), ..place }
        };
        let places = Vec::from_iter(self.outputs.iter().map(place));
        [block.statements, loads::store(program, &places, &results, self.schedule.vector)].concat()
    }
}
