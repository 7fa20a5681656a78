//! A register tile: a few values of each dense index. Loops move it, and what is left at their ends gets a smaller one.

use std::collections::BTreeMap;

use crate::compute::{IndexKind, Input, Nest, Reducer, Scalar, Tree};
use crate::ir::{Expr, Program, Stmt, Type, Var};
use crate::lower::access::{Access, Site};
use crate::lower::accumulators::Accumulators;
use crate::lower::emit::{Block, Value};
use crate::lower::{Point, Range};
use crate::schedule::CpuSchedule;
use crate::target::cpu::FMA_CHAINS;

/// A place in a tile: for each index, its distance from the tile's first value.
pub(super) type Place = Vec<usize>;
/// The result of the reduction at each place of the outputs. An elementwise nest has none.
pub(super) type Totals = BTreeMap<Place, Var>;

pub(super) type Emit<'a, 'e> = &'e mut dyn FnMut(&mut Program, &Tile<'a>) -> Vec<Stmt>;

#[derive(Clone, Debug)]
pub(super) struct Span {
    pub first: Expr,
    pub count: usize,
    /// For a single vector whose end is known only at run time, the number of lanes that exist.
    pub live: Option<Expr>,
}

#[derive(Clone)]
pub(super) struct Tile<'a> {
    pub nest: &'a Nest,
    pub schedule: &'a CpuSchedule,
    pub access: Access<'a>,
    pub spans: Vec<Span>,
    /// The number of vectors that the vectors' index is known to take, of which the last may be partial.
    pub straight: Option<usize>,
}

impl<'a> Tile<'a> {
    /// `thread` chooses the copy of a split reduction's output.
    pub fn new(nest: &'a Nest, schedule: &'a CpuSchedule, thread: &Expr) -> Self {
        let spans = vec![Span { first: Expr::Int(0), count: 1, live: None }; nest.indices.len()];
        let tile = Self { nest, schedule, access: Access::new(nest), spans, straight: None };
        tile.at(nest.piece.map(|piece| (piece, thread.clone())).as_slice())
    }

    /// The tile with one value for each of these indices.
    pub fn at(&self, bindings: &[(usize, Expr)]) -> Self {
        let mut tile = self.clone();
        for (index, value) in bindings {
            tile.spans[*index] = Span { first: value.clone(), count: 1, live: None };
        }
        tile
    }

    fn spanning(&self, index: usize, first: Expr, count: usize, live: Option<Expr>) -> Self {
        let mut tile = self.clone();
        tile.spans[index] = Span { first, count, live };
        tile
    }

    /// Every place that differs from the corner only in these indices, with the vectors of a row next to each other.
    pub fn places(&self, indices: &[usize]) -> Vec<Place> {
        let mut ordered = indices.to_vec();
        ordered.sort_by_key(|index| self.schedule.along == Some(*index));
        ordered.into_iter().fold(vec![vec![0; self.spans.len()]], |places, index| {
            let along = |place: Place| {
                (0..self.spans[index].count).step_by(self.schedule.lanes(index)).map(move |distance| {
                    let mut moved = place.clone();
                    moved[index] = distance;
                    moved
                })
            };
            places.into_iter().flat_map(along).collect()
        })
    }

    pub fn corner(&self) -> Point {
        self.spans.iter().map(|span| span.first.clone()).collect()
    }

    pub fn point(&self, place: &Place) -> Point {
        self.spans.iter().zip(place).map(|(span, distance)| span.first.clone() + *distance).collect()
    }

    /// The vector at a place.
    pub fn site(&self, place: &Place) -> Site {
        let Some(index) = self.schedule.along else { return Site::One(self.point(place)) };
        let (span, width) = (&self.spans[index], self.schedule.width);
        let left = span.count - place[index];
        Site::along(self.point(place), index, width, span.live.clone().or((left < width).then(|| left.into())))
    }

    /// These indices, each with its unit.
    pub fn units(&self, indices: &[usize]) -> Vec<(usize, usize)> {
        indices.iter().map(|index| (*index, self.schedule.units[*index])).collect()
    }

    /// Loops over these indices, from the outermost on, each with its step.
    ///
    /// If an extent is constant, its range starts at a multiple of the step, and ends at one or at the extent.
    pub fn over(
        &self,
        program: &mut Program,
        steps: &[(usize, usize)],
        ranges: &[Range],
        emit: Emit<'a, '_>,
    ) -> Vec<Stmt> {
        let Some((&(index, step), inner)) = steps.split_first() else { return emit(program, self) };
        let mut body = |program: &mut Program, first, count, live| {
            self.spanning(index, first, count, live).over(program, inner, ranges, emit)
        };
        let ([start, end], mut block) = (ranges[index].clone(), Vec::new());
        if let Some(extent) = self.nest.indices[index].constant() {
            let whole = extent - extent % step;
            match if whole == extent { end.clone() } else { end.clone().min(whole.into()) } {
                last if whole == 0 || last == start => {}
                last if last.clone() - start.clone() == step.into() => block.extend(body(program, start, step, None)),
                last => block
                    .push(program.repeat("at", [start, last], step, |program, first| body(program, first, step, None))),
            }
            if whole < extent && !matches!(end, Expr::Int(end) if end as usize <= whole) {
                let rest = body(program, whole.into(), extent - whole, None);
                block.extend(if end == extent.into() {
                    rest
                } else {
                    vec![Stmt::when(Expr::from(whole).less(end), rest)]
                });
            }
            return block;
        }
        if let Some(vectors) = self.straight.filter(|_| self.schedule.along == Some(index)) {
            let (width, whole) = (self.schedule.width, (vectors - 1) * self.schedule.width);
            block.extend(if whole > 0 { body(program, start, whole, None) } else { Vec::new() });
            block.extend(body(program, whole.into(), width, Some(end - whole)));
            return block;
        }

        let (next, lanes) = (program.define(&mut block, "at", Type::Index, start), self.schedule.lanes(index));
        // Without smaller tiles, a tall one would be slow on every extent that it does not divide.
        let is_row = lanes == 1 && self.nest.indices[index].kind == IndexKind::Output && self.nest.body.is_some();
        let smaller = [4, 2].into_iter().filter(|count| is_row && *count < step);
        let mut counts = Vec::from_iter([step].into_iter().chain(smaller).chain([lanes]));
        counts.dedup();
        for count in counts {
            let turn = [body(program, next.into(), count, None), vec![Stmt::Accumulate(next, count.into())]].concat();
            block.push(Stmt::While { condition: (Expr::from(next) + (count - 1)).less(end.clone()), body: turn });
        }
        if lanes > 1 {
            let rest = body(program, next.into(), lanes, Some(end.clone() - next));
            block.push(Stmt::when(Expr::from(next).less(end), rest));
        }
        block
    }

    /// The index that vectors run along, if it is reduced.
    pub fn reduced_lanes(&self) -> Option<usize> {
        self.schedule.along.filter(|index| self.nest.indices[*index].kind == IndexKind::Reduced)
    }

    /// The terms that one iteration of the dense reduction's loop gives an output.
    pub fn terms_per_turn(&self) -> usize {
        self.schedule.sums.iter().map(|&index| self.schedule.units[index] / self.schedule.lanes(index)).product()
    }

    /// Declares the accumulators for a loop that gives each output so many `terms` in an iteration. This number of
    /// `sets` of accumulators is in use at once.
    pub fn accumulators(
        &self,
        program: &mut Program,
        before: &mut Vec<Stmt>,
        terms: usize,
        sets: usize,
    ) -> Accumulators<Place> {
        let (places, mut accumulators) = (self.places(&self.schedule.points), Accumulators::new(self.nest.reducer));
        let copies = terms.min(FMA_CHAINS.div_ceil(places.len() * sets));
        places.iter().for_each(|place| accumulators.reserve(program, before, place, self.schedule.width, copies));
        accumulators
    }

    /// One iteration of the reduction's innermost loop. `turn` counts the calls that share an iteration.
    pub fn accumulate(
        &self,
        program: &mut Program,
        block: &mut Block,
        accumulators: &Accumulators<Place>,
        body: &Scalar,
        turn: usize,
    ) {
        let (steps, reducer) = (self.places(&self.schedule.sums), self.nest.reducer);
        let terms = if reducer == Reducer::Sum { body.terms() } else { std::slice::from_ref(body) };
        for (number, step) in (turn * steps.len()..).zip(&steps) {
            for output in accumulators.keys() {
                let site = self.site(&output.iter().zip(step).map(|(left, right)| left + right).collect());
                for term in terms {
                    let mut value = self.access.evaluate(program, block, term, &site, None);
                    if let (Site::Along(segment), Some(index)) = (&site, self.reduced_lanes())
                        && let Some(count) = segment.live.clone()
                        && !(reducer == Reducer::Sum && is_zero_in_missing_lanes(term, index))
                    {
                        let whole = block.broadcast(program, value, segment.lanes);
                        let vector = block.variable(program, "term", whole);
                        let expr = Expr::KeepLanes { vector, count: count.into(), filler: reducer.identity() };
                        value = Value { expr, lanes: segment.lanes };
                    }
                    accumulators.add(program, block, output, number, value);
                }
            }
        }
    }

    /// Evaluates the epilogue at each of the tile's outputs, and writes them.
    pub fn finish(&self, program: &mut Program, totals: &Totals, epilogue: &Scalar) -> Vec<Stmt> {
        let mut block = Block::default();
        let has_output_lanes = self.schedule.along.is_some_and(|index| self.nest.output.uses(index));
        for place in self.places(&self.schedule.points) {
            let site = if has_output_lanes { self.site(&place) } else { Site::One(self.point(&place)) };
            let total = totals.get(&place).map(|&total| match has_output_lanes {
                true => Value::of(program, total),
                false => self.nest.reducer.across_lanes(program, &mut block, total),
            });
            let result = self.access.evaluate(program, &mut block, epilogue, &site, total.as_ref());
            self.access.write(program, &mut block, &site, result, self.schedule.stream);
        }
        block.statements
    }
}

/// Whether a term is a product of reads that all load zeros beyond the end of this index. Any other factor could be
/// infinite, and turn those zeros into NaN.
fn is_zero_in_missing_lanes(term: &Scalar, index: usize) -> bool {
    let (coefficient, factors) = term.split_coefficient();
    let loads_zeros =
        |factor: &Scalar| matches!(factor, Tree::Leaf(Input::Read(read)) if read.uses(index) && !read.wraps());
    (coefficient as f32).is_finite() && !factors.is_empty() && factors.iter().all(loads_zeros)
}
