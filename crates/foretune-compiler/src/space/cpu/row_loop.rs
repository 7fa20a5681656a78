//! The inner loop of a matrix's row reduction: how vectors and register tiles are laid over a format's steps.

use super::Context;
use crate::compute::RowReduction;
use crate::format::{Constraint, Limits, MAX_INNER_LOOP, Terms, most_cells};
use crate::space::formats::{FormatKnobs, OfferedFormat};
use crate::space::knob::{Choice, Knob, Knobs, Reliance, powers_of_two};
use crate::space::term::{Condition, Count};

const TILES: [usize; 8] = [1, 2, 3, 4, 6, 8, 12, 16];
const USUAL_TILE: usize = 4;
/// Where the number of dense columns varies, each number of vectors up to the tile has code of its own.
const MAX_RANGED_TILE: usize = 8;
/// More independent sums than this hide no more latency.
const MAX_USEFUL_SUMS: usize = 8;

pub(super) struct RowLoop {
    /// The number of dense columns is known only at run time.
    pub is_ranged: bool,
    pub vector: Count,
    pub tile: Count,
    pub tiles_outermost: Choice<bool>,
    pub pack: Condition,
    pub unroll: Count,
}

impl RowLoop {
    pub fn declare(
        knobs: &mut Knobs,
        context: &Context,
        roles: RowReduction,
        formats: &FormatKnobs,
        panel: &Count,
    ) -> Self {
        let Context { nest, processor, .. } = *context;
        let Limits { cols, entries, lanes, vector_lanes, .. } = formats.limits;
        let is_ranged = roles.dense_column.is_some_and(|index| nest.indices[index].constant().is_none());
        let [vector, tile] = match lanes {
            1 => [knobs.count(super::vector(powers_of_two(vector_lanes))), Count::ONE],
            _ => declare_tile(knobs, formats.limits, is_ranged),
        };
        let span = &vector * &tile;
        let outer = Knob::choice("outer", "the outer loop, where a row takes several tiles");
        let tiles_outermost =
            knobs.choice(outer.when(span.below(lanes) & (lanes > 1)), [("rows", false), ("tiles", true)]);

        let pack = Knob::flag("pack", "copy the dense operand's tile to consecutive addresses")
            .when(!is_ranged && nest.packable_read().is_some() && cols * processor.threads <= most_cells(entries))
            .when(tiles_outermost.is(true) & formats.format_is(|format| format.has_exact_columns()))
            .when(!&context.is_fused);
        let pack = knobs.flag(pack);
        let max_span = processor.hardware.l3_bytes / processor.element_bytes / cols.max(1);
        knobs.rule(pack.implies(panel.above(0) | span.at_most(max_span)), "the copy must fit in the cache");

        let unroll = knobs.count(Knob::count("unroll", "copies of the inner loop's body", [1, 2, 4]).estimated());

        let inner = Self { is_ranged, vector, tile, tiles_outermost, pack, unroll };
        for offered in &formats.offered {
            offered.require(knobs, inner.constraints(offered, formats.limits));
        }
        inner
    }

    /// The dense columns in a register tile.
    pub fn span(&self) -> Count {
        &self.vector * &self.tile
    }

    fn constraints(&self, offered: &OfferedFormat, limits: Limits) -> Vec<Constraint> {
        let terms = offered.terms(&self.vector, &self.tile, &self.unroll);
        let (Terms { height, width, vector, tile, unroll, .. }, cells) = (&terms, offered.cells());
        let fits = |sums: Count| (sums.at_most(limits.accumulators), "sums must fit in registers");
        let is_short = |length: Count| (length.at_most(MAX_INNER_LOOP), "the inner loop must stay short");
        let mut constraints = match (height.constant(), width.constant()) {
            _ if limits.lanes > 1 => vec![fits(height * tile), is_short(&cells * tile * unroll)],
            // A vector takes several steps of the row.
            (Some(1), Some(1)) => vec![is_short(vector * unroll * 2)],
            (_, Some(1)) => vec![
                (offered.format.vector_rule(&terms, &limits))
                    .unwrap_or_else(|| (vector.divides(height), "a vector takes one cell from each of several rows")),
                ((height / vector).at_most(MAX_USEFUL_SUMS), "more sums hide no more latency"),
                is_short(height * unroll),
            ],
            _ => vec![
                (
                    width.equals(vector)
                        | (width.equals(1) & vector.divides(height))
                        | (width.equals(3) & (vector.equals(1) | vector.equals(4)) & limits.is_streamed),
                    "a vector takes a whole row of a block, or part of its only column",
                ),
                fits(&cells / vector),
                is_short(&cells * 2 / vector * unroll),
            ],
        };
        constraints.extend(offered.format.unroll_rule(&terms));
        constraints
    }
}

/// Declares `vector` and `tile` for wide rows. Where their width varies, the last vector is masked, and may overhang.
fn declare_tile(
    knobs: &mut Knobs,
    Limits { lanes, vector_lanes, accumulators, .. }: Limits,
    is_ranged: bool,
) -> [Count; 2] {
    let widest = vector_lanes.min(if is_ranged { lanes.next_power_of_two() } else { 1 << lanes.ilog2() });
    let narrowest = (widest / 4).max(1);
    let vectors_in_row = |width: usize| if is_ranged { lanes.div_ceil(width) } else { lanes / width };
    let max_tile = vectors_in_row(narrowest).min(if is_ranged { MAX_RANGED_TILE } else { accumulators });
    let widths = powers_of_two(widest).filter(|width| *width >= narrowest);
    let vector = knobs.count(super::vector(widths).default_at_most(widest));
    let tile = Knob::count(
        "tile",
        "vectors of a row's outputs held in registers",
        TILES.into_iter().filter(|tile| *tile <= max_tile),
    );
    let tile = knobs.count(
        tile.default_at_most(USUAL_TILE.min(vectors_in_row(widest))).estimated().relies_on(Reliance::VectorWidth),
    );
    let fits = if is_ranged { ((&tile - 1) * &vector).below(lanes) } else { (&vector * &tile).at_most(lanes) };
    knobs.rule(fits, "a tile must fit in a row of the output");
    [vector, tile]
}
