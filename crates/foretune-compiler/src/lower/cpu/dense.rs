//! A dense nest: the loops over cache tiles with their packed copies, and the register tiles inside them.

use super::Part;
use super::prefetch::Prefetches;
use super::tile::{Place, Tile, Totals};
use crate::compute::{IndexKind, Nest, Read};
use crate::ir::{ArgumentKind, Array, Expr, Program, Stmt};
use crate::lower::Range;
use crate::lower::access::{Access, Packed};
use crate::lower::emit::Block;
use crate::lower::guard::Guard;
use crate::schedule::{CpuSchedule, PackedCopy};
use crate::target::Processor;

/// With fewer rows in a tile, the lanes of each row's total are merged on their own.
const MIN_FOLDED_ROWS: usize = 4;
/// A reduction whose length is known only at run time has straight code for up to this many vectors.
const MAX_STRAIGHT_VECTORS: usize = 4;

struct Dense<'a> {
    nest: &'a Nest,
    schedule: &'a CpuSchedule,
    processor: Processor,
    copies: Vec<PackedCopy>,
    /// The thread's memory for its copies.
    scratch: Array,
}

/// `scratch_elements` is the room that each thread has for copies.
pub(super) fn part(
    program: &mut Program,
    nest: &Nest,
    schedule: &CpuSchedule,
    part: &Part,
    processor: Processor,
    scratch_elements: usize,
) -> Vec<Stmt> {
    let buffer = program.buffer("thread_scratch", ArgumentKind::Output);
    let scratch = Array { buffer, start: part.thread.clone() * scratch_elements };
    let dense = Dense { nest, schedule, processor, copies: schedule.copies(nest), scratch };
    dense.versions(program, &Tile::new(nest, schedule, &part.thread), &part.ranges)
}

impl<'a> Dense<'a> {
    /// The loops around a short reduction cost as much as its terms, so each number of vectors has code with none.
    fn versions(&self, program: &mut Program, tile: &Tile<'a>, ranges: &[Range]) -> Vec<Stmt> {
        let (Self { nest, schedule, .. }, looped) = (self, self.tiles(program, 0, tile, ranges, None));
        let is_short = |index: &usize| {
            let is_whole = ranges[*index][0] == Expr::Int(0);
            let index = &nest.indices[*index];
            is_whole && index.constant().is_none() && index.length <= MAX_STRAIGHT_VECTORS * schedule.width
        };
        let Some(index) = tile.reduced_lanes().filter(is_short).filter(|_| nest.body.is_some()) else { return looped };
        let mut untiled = CpuSchedule { packed: Vec::new(), ..CpuSchedule::clone(schedule) };
        untiled.tiles.retain(|(tiled, _)| *tiled != index);
        let straight = Dense { schedule: &untiled, copies: Vec::new(), scratch: self.scratch.clone(), ..*self };
        (1..=MAX_STRAIGHT_VECTORS).rev().fold(looped, |otherwise, vectors| {
            let (tile, end) = (Tile { schedule: &untiled, straight: Some(vectors), ..tile.clone() }, &ranges[index][1]);
            let [below, above] = [(vectors - 1) * schedule.width, vectors * schedule.width + 1].map(Expr::from);
            let condition = below.less(end.clone()).and(end.clone().less(above));
            vec![Stmt::If { condition, then: straight.tiles(program, 0, &tile, ranges, None), otherwise }]
        })
    }

    /// The loops from this depth inwards. `done` is positive once the outputs hold some of their terms.
    fn tiles(
        &self,
        program: &mut Program,
        depth: usize,
        tile: &Tile<'a>,
        ranges: &[Range],
        done: Option<Expr>,
    ) -> Vec<Stmt> {
        let (mut block, mut tile) = (Vec::new(), tile.clone());
        for copy in self.copies.iter().filter(|copy| copy.depth == depth) {
            let packed = Packed {
                read: copy.read.clone(),
                array: Array { start: self.scratch.start.clone() + copy.start, ..self.scratch },
                axes: copy.axes.clone(),
                origin: ranges.iter().map(|[first, _]| first.clone()).collect(),
            };
            block.extend(pack(program, &tile, &packed, ranges));
            tile.access.packed.push(packed);
        }
        let Some(&(index, size)) = self.schedule.tiles.get(depth) else {
            block.extend(self.points(program, &tile, ranges, &done));
            return block;
        };

        let ([start, end], is_reduced) = (ranges[index].clone(), self.nest.indices[index].kind == IndexKind::Reduced);
        // An empty reduction still has outputs to write.
        let may_be_empty = is_reduced && !matches!(end, Expr::Int(_));
        let last = if may_be_empty {
            start.clone().less(end.clone()).select(end.clone(), start.clone() + 1)
        } else {
            end.clone()
        };
        block.push(program.repeat("tile", [start.clone(), last], size, |program, first| {
            let (mut body, mut inner) = (Vec::new(), ranges.to_vec());
            let divides =
                matches!((&start, &end), (Expr::Int(0), Expr::Int(extent)) if (*extent as usize).is_multiple_of(size));
            let stop = if divides {
                first.clone() + size
            } else {
                program.named(&mut body, "stop", (first.clone() + size).min(end))
            };
            inner[index] = [first.clone(), stop];
            let done = done.into_iter().chain(is_reduced.then(|| first - start)).reduce(|outer, own| outer + own);
            body.extend(self.tiles(program, depth + 1, &tile, &inner, done));
            body
        }));
        block
    }

    /// The loops over register tiles. The first and the last tile of a stencil's row stand apart, so that their masks
    /// are constants.
    fn points(&self, program: &mut Program, tile: &Tile<'a>, ranges: &[Range], done: &Option<Expr>) -> Vec<Stmt> {
        let steps = tile.units(&self.schedule.points);
        let Some((&(index, unit), outer)) = steps.split_last() else { return self.peeled(program, tile, ranges, done) };
        let stretches = match ranges[index] {
            [Expr::Int(0), Expr::Int(end)] if self.schedule.peel && self.nest.body.is_none() && end as usize > unit => {
                let mut edges = vec![0, unit, (end as usize - 1) / unit * unit, end as usize];
                edges.dedup();
                edges.windows(2).map(|pair| [pair[0], pair[1]].map(Expr::from)).collect()
            }
            _ => vec![ranges[index].clone()],
        };
        tile.over(program, outer, ranges, &mut |program, tile| {
            let stretch = |range: &Range| {
                let mut narrowed = ranges.to_vec();
                narrowed[index] = range.clone();
                tile.over(program, &[(index, unit)], &narrowed, &mut |program, tile| {
                    self.peeled(program, tile, ranges, done)
                })
            };
            stretches.iter().flat_map(stretch).collect()
        })
    }

    /// A register tile. With `peel`, one whose reads all lie in range takes a version with no masks.
    fn peeled(&self, program: &mut Program, tile: &Tile<'a>, ranges: &[Range], done: &Option<Expr>) -> Vec<Stmt> {
        let (mut guard, mut inner, nest) = (Guard::default(), tile.clone(), self.nest);
        let edges = |index: usize| match (nest.indices[index].kind, &tile.spans[index]) {
            (IndexKind::Reduced, _) => [ranges[index][0].clone(), ranges[index][1].clone() - 1],
            (_, span) => [span.first.clone(), span.first.clone() + span.live.clone().unwrap_or(span.count.into()) - 1],
        };
        let is_direct = |read: &&Read| self.schedule.peel && self.copies.iter().all(|copy| copy.read != **read);
        let subscripts = nest.all_reads().into_iter().filter(is_direct).flat_map(|read| &read.subscripts);
        for subscript in subscripts.filter(|subscript| subscript.modulus.is_none()) {
            for (side, _) in subscript.leaves(nest, &[]).into_iter().enumerate().filter(|(_, leaves)| *leaves) {
                let extreme = |index| edges(index)[if subscript.step(index) < 0 { 1 - side } else { side }].clone();
                let value = subscript.at(program, &Vec::from_iter((0..nest.indices.len()).map(extreme)));
                let mut stays_inside = Guard::default();
                subscript.require(program, &mut stays_inside, &value, [side == 0, side == 1]);
                // An edge that this tile is sure to cross keeps its masks.
                if !stays_inside.is_never {
                    guard = guard.and(&stays_inside);
                    inner.access.inside.push((subscript, side));
                }
            }
        }
        let then = self.register_tile(program, &inner, ranges, done);
        match guard.condition() {
            Some(condition) => {
                vec![Stmt::If { condition, then, otherwise: self.register_tile(program, tile, ranges, done) }]
            }
            None => then,
        }
    }

    fn register_tile(
        &self,
        program: &mut Program,
        tile: &Tile<'a>,
        ranges: &[Range],
        done: &Option<Expr>,
    ) -> Vec<Stmt> {
        let Self { nest, schedule, .. } = self;
        let Some(body) = &nest.body else {
            let prefetches = self.prefetch_reads(program, tile, &schedule.points);
            return [prefetches, tile.finish(program, &Totals::new(), &nest.epilogue)].concat();
        };
        let mut block = self.prefetch_outputs(program, tile);
        let accumulators = tile.accumulators(program, &mut block, tile.terms_per_turn(), 1);
        block.extend(tile.over(program, &tile.units(&schedule.sums), ranges, &mut |program, tile| {
            let (prefetches, mut turn) = (self.prefetch_reads(program, tile, &schedule.sums), Block::default());
            tile.accumulate(program, &mut turn, &accumulators, body, 0);
            [prefetches, turn.statements].concat()
        }));
        let totals = accumulators.totals(program, &mut block);

        let is_folded = |index: &usize| {
            tile.reduced_lanes().is_some()
                && nest.output.is_consecutive(*index)
                && tile.spans[*index].count >= MIN_FOLDED_ROWS
        };
        let row = schedule.points.iter().copied().find(is_folded);
        let across = row.map(|row| CpuSchedule { along: Some(row), ..CpuSchedule::clone(schedule) });
        let (tile, totals) = match &across {
            Some(across) => folded(program, &mut block, tile, across, &totals),
            None => (tile.clone(), totals),
        };
        let first = tile.finish(program, &totals, &nest.epilogue);
        block.extend(match done.clone().zip(nest.later_epilogue()).filter(|_| !nest.only_updates()) {
            Some((done, later)) => {
                vec![Stmt::If {
                    condition: Expr::Int(0).less(done),
                    then: tile.finish(program, &totals, &later),
                    otherwise: first,
                }]
            }
            None => first,
        });
        block
    }

    /// Fetches the tile's outputs while their reduction runs.
    fn prefetch_outputs(&self, program: &mut Program, tile: &Tile<'a>) -> Vec<Stmt> {
        let (Self { nest, schedule, .. }, mut prefetches) = (self, Prefetches::new(self.schedule, self.processor));
        if schedule.prefetch > 0
            && !schedule.stream
            && schedule.along.is_some_and(|index| nest.output.is_consecutive(index))
        {
            for place in tile.places(&schedule.points) {
                prefetches.add(tile.access.address(program, &nest.output, &tile.point(&place)), 1);
            }
        }
        prefetches.statements()
    }

    /// Fetches the vectors that the innermost of these loops will read further on.
    fn prefetch_reads(&self, program: &mut Program, tile: &Tile<'a>, loops: &[usize]) -> Vec<Stmt> {
        let Self { nest, schedule, .. } = self;
        let innermost = loops.iter().rfind(|index| schedule.units[**index] < nest.indices[**index].length);
        let (Some(&innermost), Some(along), 1..) = (innermost, schedule.along, schedule.prefetch) else {
            return Vec::new();
        };
        let (reads, mut prefetches) = (nest.reads(), Prefetches::new(schedule, self.processor));
        // Of a stencil's reads, the one furthest on brings in what the others will need.
        let leads =
            |read: &&&Read| reads.iter().all(|other| !other.is_parallel_to(read) || other.shift() <= read.shift());
        for read in reads.iter().filter(leads).filter(|read| read.uses(along) && read.uses(innermost)) {
            for mut place in tile.places(&Vec::from_iter(nest.looped().into_iter().filter(|index| read.uses(*index)))) {
                place[innermost] += schedule.prefetch * schedule.units[innermost];
                prefetches.add(tile.access.address(program, read, &tile.point(&place)), 1);
            }
        }
        prefetches.statements()
    }
}

/// Makes a copy, going through the operand in the order of its addresses.
fn pack(program: &mut Program, tile: &Tile<'_>, packed: &Packed, ranges: &[Range]) -> Vec<Stmt> {
    let mut steps = Vec::from_iter(packed.axes.iter().map(|axis| (axis.index, axis.group)));
    let stride = |(index, _): &(usize, usize)| packed.read.stride(*index).abs();
    steps.sort_by(|left, right| stride(right).total_cmp(&stride(left)));
    let indices = Vec::from_iter(steps.iter().map(|(index, _)| *index));
    tile.over(program, &steps, ranges, &mut |program, tile| {
        let mut block = Block::default();
        tile.places(&indices).iter().for_each(|place| tile.access.copy(program, &mut block, packed, &tile.site(place)));
        block.statements
    })
}

/// Turns the totals of neighbouring outputs, whose lanes are terms, into vectors of outputs. `across` is the tile's
/// schedule with vectors along those outputs.
fn folded<'a>(
    program: &mut Program,
    statements: &mut Vec<Stmt>,
    tile: &Tile<'a>,
    across: &'a CpuSchedule,
    totals: &Totals,
) -> (Tile<'a>, Totals) {
    let access = Access { packed: Vec::new(), ..tile.access.clone() };
    let (tile, mut block) = (Tile { schedule: across, access, ..tile.clone() }, Block::default());
    let vector = |first: Place| {
        let is_lane = |place: &Place| {
            (0..place.len()).all(|index| place[index] / across.lanes(index) == first[index] / across.lanes(index))
        };
        let lanes = totals.iter().filter(|(place, _)| is_lane(place)).map(|(_, total)| *total).collect();
        let folded = tile.nest.reducer.fold(program, &mut block, lanes);
        (first, folded)
    };
    let totals = tile.places(&across.points).into_iter().map(vector).collect();
    statements.extend(block.statements);
    (tile, totals)
}
