//! A sparse nest that walks its operand level by level, with register tiles of the dense indices inside.
//!
//! A reduction starts at the first level that fixes the output. Below it, a factor that a slice or a fibre fixes
//! multiplies that node's whole sum. No stored fibre is empty, so an infinite factor reaches only what depends on it.

use super::Part;
use super::entrywise::{self, Entry};
use super::prefetch::Prefetches;
use super::tile::{Place, Tile};
use crate::compute::{Nest, Read, Reducer, Scalar, Tree};
use crate::ir::{Expr, Program, Stmt, Type};
use crate::lower::Range;
use crate::lower::accumulators::Accumulators;
use crate::lower::emit::{Block, Value};
use crate::lower::walk::{StoredWalk, loaded};
use crate::schedule::{CpuSchedule, Walk};
use crate::target::Processor;

/// The levels of a walk, and where in them the work is done. Level 0 is a part, and the last one is an entry.
pub(crate) struct Levels {
    /// For each level, the number of the order's modes that are fixed there.
    fixed: Vec<usize>,
    /// The level at which outputs are written.
    pub written: usize,
}

impl Levels {
    pub fn new(nest: &Nest, walk: &Walk) -> Self {
        let inner = [walk.slice_modes, walk.fibre_modes, walk.order.len()].into_iter().filter(|modes| *modes > 0);
        let fixed = Vec::from_iter([0].into_iter().chain(inner));
        let needed = walk.order.iter().rposition(|mode| nest.is_output_mode(*mode)).map_or(0, |last| last + 1);
        Self { written: fixed.partition_point(|modes| *modes < needed), fixed }
    }

    pub fn last(&self) -> usize {
        self.fixed.len() - 1
    }

    /// The outermost level at which a factor with this read can be multiplied.
    pub fn of(&self, nest: &Nest, walk: &Walk, schedule: &CpuSchedule, read: &Read) -> usize {
        let of_entry = nest.sparse.iter().flat_map(|sparse| sparse.position.into_iter().chain([sparse.cell]));
        let is_inner = schedule.sums.iter().copied().chain(of_entry).any(|index| read.uses(index));
        // An infinite factor would turn the zero of an empty sum, or of a lane with no terms, into NaN.
        let fills_lanes =
            |index: &usize| nest.indices[*index].constant().is_some_and(|extent| extent >= schedule.lanes(*index));
        let has_terms = schedule.sums.iter().all(fills_lanes);
        if nest.reducer != Reducer::Sum || is_inner || !has_terms {
            return self.last();
        }
        let needed = walk.modes_needed(nest, read);
        self.fixed.partition_point(|modes| *modes < needed).max(self.written + 1).min(self.last())
    }
}

struct Walking<'a> {
    nest: &'a Nest,
    schedule: &'a CpuSchedule,
    processor: Processor,
    stored: &'a StoredWalk<'a>,
    levels: Levels,
    ranges: &'a [Range],
}

pub(super) fn part(
    program: &mut Program,
    nest: &Nest,
    schedule: &CpuSchedule,
    part: &Part,
    processor: Processor,
    stored: &StoredWalk<'_>,
) -> Vec<Stmt> {
    let walking =
        Walking { nest, schedule, processor, stored, levels: Levels::new(nest, stored.walk), ranges: &part.ranges };
    let mut block = Vec::new();
    let children = stored.children(program, &mut block, "parts_at", &part.number);
    block.extend(walking.node(program, 0, &children, &Tile::new(nest, schedule, &part.thread), None));
    block
}

impl<'a> Walking<'a> {
    /// The factors of the body that are multiplied at a level.
    fn factors_at(&self, level: usize) -> Vec<Scalar> {
        let level_of = |factor: &Scalar| {
            let levels =
                factor.reads().into_iter().map(|read| self.levels.of(self.nest, self.stored.walk, self.schedule, read));
            levels.max().unwrap_or(self.levels.last())
        };
        self.nest.body.iter().flat_map(Scalar::factors).filter(|factor| level_of(factor) == level).cloned().collect()
    }

    /// A part, a slice or a fibre. `outer` holds the reduction that it belongs to, if that has started.
    fn node(
        &self,
        program: &mut Program,
        level: usize,
        children: &Range,
        tile: &Tile<'a>,
        outer: Option<&Accumulators<Place>>,
    ) -> Vec<Stmt> {
        let reduce = |program: &mut Program, tile: &Tile<'a>, block: &mut Vec<Stmt>| {
            let takes_entries = (level + 1..self.levels.last()).all(|deeper| self.factors_at(deeper).is_empty());
            let terms = if takes_entries { self.schedule.entries * tile.terms_per_turn() } else { 1 };
            let accumulators = tile.accumulators(program, block, terms, 2);
            block.extend(self.children(program, level + 1, children, tile, Some(&accumulators)));
            accumulators.totals(program, block)
        };
        match outer {
            None if level == self.levels.written => {
                tile.over(program, &tile.units(&self.schedule.points), self.ranges, &mut |program, tile| {
                    let mut block = Vec::new();
                    let totals = reduce(program, tile, &mut block);
                    [block, tile.finish(program, &totals, &self.nest.epilogue)].concat()
                })
            }
            Some(outer) if !self.factors_at(level).is_empty() => {
                let (mut statements, mut block) = (Vec::new(), Block::default());
                let scaled = Tree::product(self.factors_at(level).into_iter().chain([Scalar::TOTAL]));
                for (place, total) in reduce(program, tile, &mut statements) {
                    let total = Value::of(program, total);
                    let term = tile.access.evaluate(program, &mut block, &scaled, &tile.site(&place), Some(&total));
                    outer.add(program, &mut block, &place, 0, term);
                }
                [statements, block.statements].concat()
            }
            _ => self.children(program, level + 1, children, tile, outer),
        }
    }

    /// The loop over some nodes of a level.
    fn children(
        &self,
        program: &mut Program,
        level: usize,
        range: &Range,
        tile: &Tile<'a>,
        accumulators: Option<&Accumulators<Place>>,
    ) -> Vec<Stmt> {
        if level == self.levels.last() {
            return self.entries(program, range, tile, accumulators);
        }
        let (hint, array) = if level == 1 { ("slice", "slices_at") } else { ("fibre", "fibres_at") };
        vec![program.repeat(hint, range.clone(), 1, |program, node| {
            let (mut block, depths) = (Vec::new(), self.levels.fixed[level - 1]..self.levels.fixed[level]);
            let mut coordinates = |program: &mut Program, node: Expr| {
                let coordinates = self.stored.coordinates(program, self.nest, depths.clone(), &node);
                loaded(program, &mut block, coordinates)
            };
            let ahead = coordinates(program, node.clone() + self.schedule.prefetch / 2);
            let own = tile.at(&coordinates(program, node.clone()));
            block.extend(self.prefetches(program, tile, &ahead, accumulators.is_some()));
            let children = self.stored.children(program, &mut block, array, &node);
            [block, self.node(program, level, &children, &own, accumulators)].concat()
        })]
    }

    /// Each low bit of the number of entries takes a short turn, and the unrolled loop takes the rest.
    fn entries(
        &self,
        program: &mut Program,
        [start, end]: &Range,
        tile: &Tile<'a>,
        accumulators: Option<&Accumulators<Place>>,
    ) -> Vec<Stmt> {
        let (mut block, unrolled) = (Vec::new(), self.schedule.entries);
        let next = program.define(&mut block, "entry", Type::Index, start.clone());
        let length = program.named(&mut block, "length", end.clone() - start.clone());
        for count in (0..=unrolled.ilog2()).map(|power| 1 << power) {
            let mut body = Vec::new();
            let mut entries = Vec::new();
            for distance in 0..count {
                let mut entry_at = |program: &mut Program, distance: usize| {
                    let bindings = self.stored.entry(program, self.nest, &(Expr::from(next) + distance));
                    // With no dense loops, a gather takes the coordinates straight from their array.
                    if self.nest.looped().is_empty() { bindings } else { loaded(program, &mut body, bindings) }
                };
                entries.push(Entry { bindings: entry_at(program, distance), is_present: None });
                let ahead = entry_at(program, distance + self.schedule.prefetch);
                body.extend(self.prefetches(program, tile, &ahead, accumulators.is_some()));
            }
            body.extend(match accumulators {
                Some(accumulators) => {
                    let sharing = Vec::from_iter(entries.iter().map(|entry| (entry, accumulators)));
                    entrywise::reduce(
                        program,
                        tile,
                        self.ranges,
                        &sharing,
                        &Tree::product(self.factors_at(self.levels.last())),
                    )
                }
                None => entrywise::outputs(program, tile, self.ranges, &entries),
            });
            body.push(Stmt::Accumulate(next, count.into()));
            block.push(if count < unrolled {
                Stmt::when(Expr::from(count - 1).less(length.clone().low_bits(2 * count)), body)
            } else {
                Stmt::While { condition: Expr::from(next).less(end.clone()), body }
            });
        }
        block
    }

    /// Fetches the rows that a later node or entry will touch.
    fn prefetches(
        &self,
        program: &mut Program,
        tile: &Tile<'a>,
        ahead: &[(usize, Expr)],
        is_in_tile: bool,
    ) -> Vec<Stmt> {
        let (nest, walk) = (self.nest, self.stored.walk);
        // The first mode's rows come in order, unless slices are sorted by length.
        let is_scattered = |index: usize| index != nest.modes()[walk.order[0]] || walk.window > 1;
        let is_wanted = |read: &&Read| {
            let last = walk.order.iter().map(|mode| nest.modes()[*mode]).rfind(|index| read.uses(*index));
            self.schedule.prefetch > 0
                && last.is_some_and(|last| is_scattered(last) && ahead.iter().any(|(index, _)| *index == last))
        };
        let (ahead, mut prefetches) = (tile.at(ahead), Prefetches::new(self.schedule, self.processor));
        for read in nest.reads().into_iter().chain([&nest.output]).filter(is_wanted) {
            entrywise::prefetch_row(program, &mut prefetches, &ahead, read, is_in_tile);
        }
        prefetches.statements()
    }
}
