//! A dense nest: each thread's part, the loops over cache tiles with their packed copies, and the register tiles in them.

use super::load::{Block, scratch};
use super::schedule::{Copy, Schedule};
use super::sums::Sums;
use super::tile::{Packed, Range, Tile, whole_ranges};
use super::{Machine, PARTS};
use crate::cpu::LINE_BYTES;
use crate::ir::{Distribution, Expr, Launch, Program, Stmt, Type};
use crate::nest::read::{Guard, Read};
use crate::nest::{Kind, Nest};

/// With fewer rows, each sum's lanes are added up on their own.
const FEWEST_FOLDED: usize = 4;
/// A sum whose length is known only when the code runs has straight code for up to so many vectors.
const MOST_STRAIGHT: usize = 4;

struct Dense<'a> {
    nest: &'a Nest,
    schedule: &'a Schedule,
    copies: Vec<Copy>,
    scratch_start: Expr,
    /// Elements in a cache line.
    line: usize,
}

/// `scratch` is the elements that each part has for copies.
pub(super) fn launch(
    program: &mut Program,
    nest: &Nest,
    schedule: &Schedule,
    machine: Machine,
    scratch: usize,
) -> Launch {
    let (part, mut ranges, mut block) = (program.var("part", Type::Index), whole_ranges(program, nest), Vec::new());
    let (parts, ways) = (if schedule.split.is_some() { program.scalar(PARTS) } else { Expr::Int(1) }, schedule.ways());
    let first = schedule.split.map(|index| (index, Expr::from(part) / ways, parts.clone() / ways));
    for (index, own, all) in
        first.into_iter().chain(schedule.cosplit.map(|(index, _)| (index, Expr::from(part) % ways, ways.into())))
    {
        let (extent, unit) = (ranges[index][1].clone(), schedule.units[index]);
        ranges[index] = [("from", 0), ("to", 1)].map(|(hint, edge)| {
            let edge = (own.clone() + edge) * extent.clone().div_ceil(unit) / all.clone() * unit;
            program.named(&mut block, hint, edge.min(extent.clone()))
        });
    }
    let (copies, line) = (schedule.copies(nest), LINE_BYTES / machine.element_bytes);
    let dense = Dense { nest, schedule, copies, scratch_start: Expr::from(part) * scratch, line };
    let tile = Tile::new(nest, schedule).at(&Vec::from_iter(nest.piece.map(|piece| (piece, part.into()))));
    block.extend(dense.versions(program, &tile, &ranges));
    block.extend(schedule.stream.then_some(Stmt::Fence));
    let distribution = if schedule.split.is_some() { Distribution::Static } else { Distribution::Serial };
    Launch { part, parts, distribution, body: block }
}

impl<'a> Dense<'a> {
    /// The loops around a short sum cost as much as its terms, so each number of vectors has code with none.
    fn versions(&self, program: &mut Program, tile: &Tile<'a>, ranges: &[Range]) -> Vec<Stmt> {
        let (Self { nest, schedule, .. }, looped) = (self, self.tiles(program, 0, tile, ranges, None));
        let is_short = |index: &usize| {
            let own = &nest.indices[*index];
            own.constant().is_none() && schedule.split != Some(*index) && own.length <= MOST_STRAIGHT * schedule.width
        };
        let Some(index) = tile.summed_lanes().filter(is_short).filter(|_| !nest.products.is_empty()) else {
            return looped;
        };
        let mut untiled = Schedule { packed: Vec::new(), ..Schedule::clone(schedule) };
        untiled.tiles.retain(|(tiled, _)| *tiled != index);
        let straight = Dense { schedule: &untiled, copies: Vec::new(), scratch_start: Expr::Int(0), ..*self };
        (1..=MOST_STRAIGHT).rev().fold(looped, |otherwise, vectors| {
            let (tile, end) = (Tile { schedule: &untiled, straight: Some(vectors), ..tile.clone() }, &ranges[index][1]);
            let [below, above] = [(vectors - 1) * schedule.width, vectors * schedule.width + 1].map(Expr::from);
            let condition = below.less(end.clone()).and(end.clone().less(above));
            vec![Stmt::If { condition, then: straight.tiles(program, 0, &tile, ranges, None), otherwise }]
        })
    }

    /// From the loop at this depth inwards. `done` is positive once the outputs hold some of their sums.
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
            let origin = ranges.iter().map(|[first, _]| first.clone()).collect();
            let packed = Packed { copy: copy.clone(), start: self.scratch_start.clone(), origin };
            block.extend(self.pack(program, &tile, &packed, ranges));
            tile.packed.push(packed);
        }
        let Some(&(index, size)) = self.schedule.tiles.get(depth) else {
            block.extend(self.points(program, &tile, ranges, &done));
            return block;
        };
        let ([start, end], is_summed) = (ranges[index].clone(), self.nest.indices[index].kind == Kind::Summed);
        // An empty sum still has outputs to write.
        let may_be_empty = is_summed && !matches!(end, Expr::Int(_));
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
            let done = done.into_iter().chain(is_summed.then(|| first - start)).reduce(|a, b| a + b);
            body.extend(self.tiles(program, depth + 1, &tile, &inner, done));
            body
        }));
        block
    }

    /// It goes through the operand in the order of its addresses.
    fn pack(&self, program: &mut Program, tile: &Tile<'a>, packed: &Packed, ranges: &[Range]) -> Vec<Stmt> {
        let Copy { read, axes, .. } = &packed.copy;
        let mut steps = Vec::from_iter(axes.iter().map(|axis| (axis.index, axis.group)));
        steps.sort_by(|a, b| read.stride(b.0).abs().total_cmp(&read.stride(a.0).abs()));
        let indices = Vec::from_iter(steps.iter().map(|(index, _)| *index));
        tile.over(program, &steps, ranges, &mut |program, tile| {
            let mut block = Block::default();
            for site in tile.sites(&indices) {
                let value = tile.read(program, &mut block, read, &site).expr;
                block.statements.push(Stmt::store(scratch(program), tile.packed_offset(packed, &site), value));
            }
            block.statements
        })
    }

    /// A register tile. With `peel`, one whose reads all lie in range takes a version with no masks.
    fn peeled(&self, program: &mut Program, tile: &Tile<'a>, ranges: &[Range], done: &Option<Expr>) -> Vec<Stmt> {
        let (mut guard, mut inside, nest) = (Guard::default(), Vec::new(), self.nest);
        let edges = |index: usize| match (nest.indices[index].kind, &tile.spans[index]) {
            (Kind::Summed, _) => [ranges[index][0].clone(), ranges[index][1].clone() - 1],
            (_, span) => [span.first.clone(), span.first.clone() + span.live.clone().unwrap_or(span.count.into()) - 1],
        };
        let all = nest.products.iter().chain(&nest.addends).flat_map(|product| &product.factors);
        let direct = all.filter(|read| self.schedule.peel && self.copies.iter().all(|copy| copy.read != **read));
        for subscript in direct.flat_map(|read| &read.subscripts) {
            for (side, _) in subscript.leaves(nest, &[]).into_iter().enumerate().filter(|(_, leaves)| *leaves) {
                let extreme = |index| edges(index)[if subscript.step(index) < 0 { 1 - side } else { side }].clone();
                let value = subscript.at(program, &Vec::from_iter((0..nest.indices.len()).map(extreme)));
                let mut own = Guard::default();
                subscript.require(program, &mut own, &value, [side == 0, side == 1]);
                // An edge that this tile is sure to cross keeps its masks.
                if !own.is_never {
                    guard = guard.and(&own);
                    inside.push((subscript, side));
                }
            }
        }
        let then = self.register_tile(program, &Tile { inside, ..tile.clone() }, ranges, done);
        match guard.condition() {
            Some(condition) => {
                vec![Stmt::If { condition, then, otherwise: self.register_tile(program, tile, ranges, done) }]
            }
            None => then,
        }
    }

    /// The loops over register tiles. A stencil's first and last tile of a row stand apart, so that their masks are constants.
    fn points(&self, program: &mut Program, tile: &Tile<'a>, ranges: &[Range], done: &Option<Expr>) -> Vec<Stmt> {
        let steps = tile.units(&self.schedule.points);
        let Some((&(index, unit), outer)) = steps.split_last() else { return self.peeled(program, tile, ranges, done) };
        let stretches = match ranges[index] {
            [Expr::Int(0), Expr::Int(end)]
                if self.schedule.peel && self.nest.products.is_empty() && end as usize > unit =>
            {
                let mut edges = vec![0, unit, (end as usize - 1) / unit * unit, end as usize];
                edges.dedup();
                edges.windows(2).map(|own| [own[0], own[1]].map(Expr::from)).collect()
            }
            _ => vec![ranges[index].clone()],
        };
        tile.over(program, outer, ranges, &mut |program, tile| {
            let stretch = |own: &Range| {
                let mut narrowed = ranges.to_vec();
                narrowed[index] = own.clone();
                tile.over(program, &[(index, unit)], &narrowed, &mut |program, tile| {
                    self.peeled(program, tile, ranges, done)
                })
            };
            stretches.iter().flat_map(stretch).collect()
        })
    }

    fn register_tile(
        &self,
        program: &mut Program,
        tile: &Tile<'a>,
        ranges: &[Range],
        done: &Option<Expr>,
    ) -> Vec<Stmt> {
        let (Self { nest, schedule, .. }, mut block, mut totals) = (self, Vec::new(), Vec::new());
        if nest.products.is_empty() {
            block.extend(self.prefetches(program, tile, &schedule.points));
        } else {
            if schedule.prefetch > 0
                && !schedule.stream
                && schedule.along.is_some_and(|index| nest.output.is_consecutive(index))
            {
                for site in tile.sites(&schedule.points) {
                    let (buffer, offset) = tile.address(program, &nest.output, &site);
                    block.push(Stmt::Prefetch { buffer, offset });
                }
            }
            let steps = tile.units(&schedule.sums);
            let sums = Sums::new(program, &mut block, tile, tile.terms_per_turn(), 0);
            block.extend(tile.over(program, &steps, ranges, &mut |program, tile| {
                let mut turn = Block::default();
                turn.statements = self.prefetches(program, tile, &schedule.sums);
                sums.add(program, &mut turn, tile, &nest.products, 0);
                turn.statements
            }));
            totals = sums.totals(&mut block);
        }
        let row = schedule.points.iter().copied().find(|index| {
            tile.summed_lanes().is_some()
                && nest.output.is_consecutive(*index)
                && tile.spans[*index].count >= FEWEST_FOLDED
        });
        let across =
            row.filter(|_| !totals.is_empty()).map(|row| Schedule { along: Some(row), ..Schedule::clone(schedule) });
        let folded = across.as_ref().map(|across| tile.folded(program, &mut block, across, &totals));
        let (tile, totals) = folded.as_ref().map_or((tile, &totals), |(tile, totals)| (tile, totals));
        let scaling = nest.scaling();
        let mut finish = |is_first| tile.finish(program, totals, &scaling, is_first);
        block.extend(match done.clone().filter(|_| !nest.adds) {
            Some(done) => {
                vec![Stmt::If { condition: Expr::Int(0).less(done), then: finish(false), otherwise: finish(true) }]
            }
            None => finish(true),
        });
        block
    }

    /// One for each cache line of the vectors that the innermost of these loops will read further on.
    fn prefetches(&self, program: &mut Program, tile: &Tile<'a>, loops: &[usize]) -> Vec<Stmt> {
        let innermost = loops.iter().rfind(|index| self.schedule.units[**index] < self.nest.indices[**index].length);
        let (Some(&innermost), Some(along), 1..) = (innermost, self.schedule.along, self.schedule.prefetch) else {
            return Vec::new();
        };
        let (mut ahead, mut lines) = (tile.clone(), Vec::new());
        ahead.spans[innermost].first =
            tile.spans[innermost].first.clone() + self.schedule.prefetch * self.schedule.units[innermost];
        let reads = self.nest.reads();
        // Of a stencil's reads, the one furthest on brings in what the others will need.
        let leads =
            |read: &&&Read| reads.iter().all(|other| !other.is_parallel_to(read) || other.shift() <= read.shift());
        for read in reads.iter().filter(leads).filter(|read| read.uses(along) && read.uses(innermost)) {
            let used = Vec::from_iter(self.nest.looped().into_iter().filter(|own| read.uses(*own)));
            for site in tile.sites(&used) {
                let (buffer, offset) = ahead.address(program, read, &site);
                let is_near = |(known, other): &(_, Expr)| {
                    *known == buffer
                        && other.split().0 == offset.split().0
                        && other.split().1.abs_diff(offset.split().1) < self.line as u64
                };
                if !lines.iter().any(is_near) {
                    lines.push((buffer, offset));
                }
            }
        }
        lines.into_iter().map(|(buffer, offset)| Stmt::Prefetch { buffer, offset }).collect()
    }
}
