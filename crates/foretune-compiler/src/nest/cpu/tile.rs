//! A register tile: a few values of each index. Loops move it, and what is left at their ends gets a smaller one.

use super::schedule::{Copy, Schedule};
use crate::ir::{Expr, Program, Stmt, Type};
use crate::nest::read::Subscript;
use crate::nest::{Kind, Nest, lowered};

/// An index's values from the first to before the second.
pub(super) type Range = [Expr; 2];
/// A place in a tile: for each index, its distance from the tile's first value.
pub(super) type Site = Vec<usize>;
pub(super) type Emit<'a, 'e> = &'e mut dyn FnMut(&mut Program, &Tile<'a>) -> Vec<Stmt>;

#[derive(Clone, Debug)]
pub(super) struct Span {
    pub first: Expr,
    pub count: usize,
    /// Of a single vector whose end is known only when the code runs, the lanes that exist.
    pub live: Option<Expr>,
}

/// A copy that has been made.
#[derive(Clone)]
pub(super) struct Packed {
    pub copy: Copy,
    /// Of its part's scratch.
    pub start: Expr,
    /// For each index, the first value that it holds.
    pub origin: Vec<Expr>,
}

#[derive(Clone)]
pub(super) struct Tile<'a> {
    pub nest: &'a Nest,
    pub schedule: &'a Schedule,
    pub spans: Vec<Span>,
    pub packed: Vec<Packed>,
    /// Subscripts that are known not to fall below zero (side 0), or not to reach their size (side 1).
    pub inside: Vec<(&'a Subscript, usize)>,
    /// The number of vectors that the vectors' index is known to take, of which the last may be a part.
    pub straight: Option<usize>,
}

pub(super) fn whole_ranges(program: &mut Program, nest: &Nest) -> Vec<Range> {
    let looped = nest.looped();
    let end =
        |index| if looped.contains(&index) { lowered(program, &nest.indices[index].extent) } else { Expr::Int(1) };
    (0..nest.indices.len()).map(end).map(|end| [Expr::Int(0), end]).collect()
}

impl<'a> Tile<'a> {
    pub fn new(nest: &'a Nest, schedule: &'a Schedule) -> Self {
        let spans = vec![Span { first: Expr::Int(0), count: 1, live: None }; nest.indices.len()];
        Self { nest, schedule, spans, packed: Vec::new(), inside: Vec::new(), straight: None }
    }

    /// With one value for each of these indices.
    pub fn at(&self, values: &[(usize, Expr)]) -> Self {
        let mut tile = self.clone();
        for (index, value) in values {
            tile.spans[*index] = Span { first: value.clone(), count: 1, live: None };
        }
        tile
    }

    fn spanning(&self, index: usize, first: Expr, count: usize, live: Option<Expr>) -> Self {
        let mut tile = self.clone();
        tile.spans[index] = Span { first, count, live };
        tile
    }

    /// Every site that differs from the corner in these indices, with the vectors of a row next to each other.
    pub fn sites(&self, indices: &[usize]) -> Vec<Site> {
        let mut ordered = indices.to_vec();
        ordered.sort_by_key(|index| self.schedule.along == Some(*index));
        ordered.into_iter().fold(vec![self.corner()], |sites, index| {
            let along = |site: Site| {
                (0..self.spans[index].count).step_by(self.schedule.lanes(index)).map(move |distance| {
                    let mut own = site.clone();
                    own[index] = distance;
                    own
                })
            };
            sites.into_iter().flat_map(along).collect()
        })
    }

    pub fn corner(&self) -> Site {
        vec![0; self.spans.len()]
    }

    pub fn point(&self, site: &Site) -> Vec<Expr> {
        self.spans.iter().zip(site).map(|(span, distance)| span.first.clone() + *distance).collect()
    }

    /// The lanes of a site's vector that exist, unless all do.
    pub fn live(&self, site: &Site) -> Option<Expr> {
        let index = self.schedule.along?;
        let (span, left) = (&self.spans[index], self.spans[index].count - site[index]);
        span.live.clone().or((left < self.schedule.width).then(|| left.into()))
    }

    /// Loops over these indices, from the outermost on, each in steps of so many values.
    ///
    /// A range starts at a multiple of its step, and ends at one or at the extent.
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
            if whole < extent && !matches!(end, Expr::Int(own) if own as usize <= whole) {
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
        // Without these, a tall tile would be slow on every extent that it does not divide.
        let is_row = lanes == 1 && self.nest.indices[index].kind == Kind::Output && !self.nest.products.is_empty();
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

    /// These indices, each with its unit.
    pub fn units(&self, indices: &[usize]) -> Vec<(usize, usize)> {
        indices.iter().map(|index| (*index, self.schedule.units[*index])).collect()
    }
}
