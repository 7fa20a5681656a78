//! The work on a few entries of the sparse operand at once, whichever format they come from.

use super::prefetch::Prefetches;
use super::tile::{Place, Tile, Totals};
use crate::compute::{Nest, Read, Reducer, Scalar, Tree};
use crate::ir::{Expr, Program, Stmt};
use crate::lower::access::Site;
use crate::lower::accumulators::Accumulators;
use crate::lower::emit::{Block, Value};
use crate::lower::{Bindings, Range};

/// A dense reduction of up to this many vectors needs only one accumulator, since other entries hide its latency.
const MAX_SHORT_VECTORS: f64 = 8.0;

pub(super) struct Entry {
    pub bindings: Bindings,
    /// The condition under which a format's cell holds an entry, unless it always does.
    pub is_present: Option<Expr>,
}

/// The dense reductions of several entries at once, each into its own accumulators.
pub(super) fn reduce(
    program: &mut Program,
    tile: &Tile<'_>,
    ranges: &[Range],
    entries: &[(&Entry, &Accumulators<Place>)],
    body: &Scalar,
) -> Vec<Stmt> {
    tile.over(program, &tile.units(&tile.schedule.sums), ranges, &mut |program, tile| {
        let mut block = Block::default();
        for (turn, (entry, accumulators)) in entries.iter().enumerate() {
            tile.at(&entry.bindings).accumulate(program, &mut block, accumulators, body, turn);
        }
        block.statements
    })
}

/// Computes and writes the outputs of entries that do not share a reduction.
pub(super) fn outputs(program: &mut Program, tile: &Tile<'_>, ranges: &[Range], entries: &[Entry]) -> Vec<Stmt> {
    let Tile { nest, schedule, .. } = tile;
    let (body, epilogue) = split_off_reduction(nest, &schedule.sums);
    tile.over(program, &tile.units(&schedule.points), ranges, &mut |program, tile| {
        let (mut block, mut totals) = (Vec::new(), vec![Totals::new(); entries.len()]);
        if let Some(body) = &body {
            let is_short = nest.volume(&schedule.sums) <= MAX_SHORT_VECTORS * schedule.width as f64;
            let terms = if is_short { 1 } else { tile.terms_per_turn() };
            let accumulators =
                Vec::from_iter(entries.iter().map(|_| tile.accumulators(program, &mut block, terms, entries.len())));
            block.extend(reduce(program, tile, ranges, &Vec::from_iter(entries.iter().zip(&accumulators)), body));
            totals = accumulators.iter().map(|accumulators| accumulators.totals(program, &mut block)).collect();
        }

        // Vectors run across entries only where no two of them can name the same output.
        let widest = if nest.has_sparse_output() && schedule.points.is_empty() { schedule.width } else { 1 };
        let mut first = 0;
        while first < entries.len() {
            let batch = first..first + widest.min(1 << (entries.len() - first).ilog2());
            first = batch.end;
            block.extend(match (&entries[batch.clone()], &totals[batch]) {
                ([entry], [totals]) => entry.if_present(tile.at(&entry.bindings).finish(program, totals, &epilogue)),
                (entries, totals) => finish_together(program, tile, entries, totals, &epilogue),
            });
        }
        block
    })
}

/// The term that the dense indices `sums` reduce, if there are any, and the epilogue of its total. A factor that does
/// not depend on them moves to the epilogue.
fn split_off_reduction(nest: &Nest, sums: &[usize]) -> (Option<Scalar>, Scalar) {
    match &nest.body {
        None => (None, nest.epilogue.clone()),
        Some(body) if sums.is_empty() => (None, nest.epilogue.with_total(body)),
        // An infinite factor would turn an empty sum's zero into NaN.
        Some(body)
            if nest.reducer != Reducer::Sum || sums.iter().any(|index| nest.indices[*index].constant().is_none()) =>
        {
            (Some(body.clone()), nest.epilogue.clone())
        }
        Some(body) => {
            let (inside, outside): (Vec<_>, Vec<_>) =
                body.factors().iter().cloned().partition(|factor| sums.iter().any(|index| factor.uses(*index)));
            let total = Tree::product(outside.into_iter().chain([Scalar::TOTAL]));
            (Some(Tree::product(inside)), nest.epilogue.with_total(&total))
        }
    }
}

/// Evaluates the epilogue with one lane for each entry. The lanes of all their totals are merged in one tree.
fn finish_together(
    program: &mut Program,
    tile: &Tile<'_>,
    entries: &[Entry],
    totals: &[Totals],
    epilogue: &Scalar,
) -> Vec<Stmt> {
    let (mut block, lanes) = (Block::default(), entries.len());
    let vectors = Vec::from_iter(totals.iter().flat_map(|totals| totals.values().copied()));
    let total = (!vectors.is_empty()).then(|| {
        let folded = tile.nest.reducer.fold(program, &mut block, vectors);
        let expr = if lanes == tile.schedule.width {
            folded.into()
        } else {
            Expr::Build((0..lanes).map(|lane| folded.lane(lane)).collect())
        };
        Value { expr, lanes }
    });
    let points = Vec::from_iter(entries.iter().map(|entry| tile.at(&entry.bindings).corner()));
    let site = Site::points(points.clone());
    let result = tile.access.evaluate(program, &mut block, epilogue, &site, total.as_ref());
    if entries.iter().all(|entry| entry.is_present.is_none()) {
        tile.access.write(program, &mut block, &site, result, false);
        return block.statements;
    }

    let result = block.broadcast(program, result, lanes);
    let vector = block.variable(program, "result", result);
    for (lane, (entry, point)) in entries.iter().zip(&points).enumerate() {
        let (buffer, offset) = tile.access.address(program, &tile.nest.output, point);
        block.statements.extend(entry.if_present(vec![Stmt::store(buffer, offset, vector.lane(lane))]));
    }
    block.statements
}

impl Entry {
    fn if_present(&self, statements: Vec<Stmt>) -> Vec<Stmt> {
        match &self.is_present {
            Some(condition) => vec![Stmt::when(condition.clone(), statements)],
            None => statements,
        }
    }
}

/// Fetches the dense row of a read at a later entry: the present tile of it if `is_in_tile`, or else its start.
pub(super) fn prefetch_row(
    program: &mut Program,
    prefetches: &mut Prefetches<'_>,
    ahead: &Tile<'_>,
    read: &Read,
    is_in_tile: bool,
) {
    let Tile { nest, schedule, .. } = ahead;
    let count = nest.looped().into_iter().find(|index| read.is_consecutive(*index)).map_or(1, |index| {
        if is_in_tile && schedule.points.contains(&index) {
            ahead.spans[index].count
        } else {
            nest.indices[index].length
        }
    });
    prefetches.add(ahead.access.address(program, read, &ahead.corner()), count);
}
