//! A dense nest's cache tiles, the order of their loops, and the packed copies of its operands.

use std::collections::BTreeMap;

use super::Context;
use super::registers::{MIN_TILED_LENGTH, RegisterTile};
use crate::compute::{IndexKind, Nest};
use crate::schedule::{CpuSchedule, LONGEST_RUN};
use crate::space::knob::{Choice, Knob, Knobs, powers_of_two};
use crate::space::term::{Condition, Count, Values};

/// Only this many indices, the longest, are tiled.
const MAX_TILED_INDICES: usize = 4;
const MAX_TILE: usize = 4096;
/// The sizes of a tile of tiles.
const BLOCKS: [usize; 2] = [256, 2048];

pub(super) struct CacheTiles {
    /// For each index, the values in a tile and in a tile of tiles. Its length stands for no tiling.
    tiles: Vec<Count>,
    blocks: Vec<Count>,
    /// For two indices in ascending order, the one whose loop over tiles is outside the other's.
    outer: BTreeMap<[usize; 2], Choice<usize>>,
    /// For each buffer, whether its tile is copied.
    packs: BTreeMap<String, Condition>,
}

impl CacheTiles {
    pub fn declare(knobs: &mut Knobs, context: &Context, registers: &RegisterTile) -> Self {
        let lengths = Vec::from_iter(context.nest.indices.iter().map(|index| Count::from(index.length)));
        let mut caches =
            Self { tiles: lengths.clone(), blocks: lengths, outer: BTreeMap::new(), packs: BTreeMap::new() };
        let tileable = tileable(context);
        for &index in &tileable {
            caches.tiles[index] = declare_tile(knobs, context, index, &registers.unit(index), tileable.len() == 1);
        }
        caches.declare_order(knobs, context, &tileable);
        caches.declare_blocks(knobs, context, &tileable);
        caches.declare_copies(knobs, context, registers);
        caches
    }

    pub fn is_tiled(&self, context: &Context, index: usize) -> Condition {
        self.tiles[index].below(context.length(index))
    }

    fn declare_order(&mut self, knobs: &mut Knobs, context: &Context, tileable: &[usize]) {
        for (position, &last) in tileable.iter().enumerate() {
            let earlier = &tileable[..position];
            for &first in earlier {
                let name = format!("outer_{}_{}", context.name(first), context.name(last));
                let knob = Knob::choice(&name, "which of these two loops over tiles is the outer one")
                    .when(self.is_tiled(context, first) & self.is_tiled(context, last));
                self.outer.insert([first, last], knobs.choice(knob, context.named(&[first, last])));
            }
            for (position, &middle) in earlier.iter().enumerate() {
                for &first in &earlier[..position] {
                    let are_tiled = Condition::all([first, middle, last].map(|index| self.is_tiled(context, index)));
                    let keeps_order = |pair: [usize; 2]| self.outer[&pair].is(pair[0]).count();
                    let [upper, lower, ends] = [[first, middle], [middle, last], [first, last]].map(keeps_order);
                    knobs.rule(
                        (are_tiled & upper.equals(lower)).implies(upper.equals(ends)),
                        "loops cannot stand outside each other in a circle",
                    );
                }
            }
        }
    }

    fn declare_blocks(&mut self, knobs: &mut Knobs, context: &Context, tileable: &[usize]) {
        for &index in tileable.iter().filter(|index| context.nest.indices[**index].kind == IndexKind::Output) {
            let length = context.length(index);
            let sizes = Vec::from_iter(BLOCKS.into_iter().filter(|size| 2 * size <= length).chain([length]));
            let others = tileable.iter().filter(|other| **other != index).map(|other| self.is_tiled(context, *other));
            let is_useful = self.is_tiled(context, index) & Condition::any(others) & (sizes.len() > 1);
            let knob = Knob::count(&format!("block_{}", context.name(index)), "values in a tile of cache tiles", sizes);
            let block = knobs.count(knob.default_at_most(length).neutral(length).when(is_useful));
            knobs.rule(
                block.equals(length) | (&self.tiles[index] * 4).at_most(&block),
                "a block must hold several tiles",
            );
            self.blocks[index] = block;
        }
    }

    fn declare_copies(&mut self, knobs: &mut Knobs, context: &Context, registers: &RegisterTile) {
        let Context { nest, processor, .. } = *context;
        let (l2_bytes, l3_share) = (processor.hardware.l2_bytes, processor.hardware.l3_bytes / processor.threads);
        let max_elements = l3_share.clamp(l2_bytes, 4 * l2_bytes) / processor.element_bytes;
        for read in nest.reads().into_iter().filter(|read| nest.is_worth_copying(read)) {
            let operand = read.operand();
            let pack = self.packs.entry(read.buffer.clone()).or_insert_with(|| {
                let about = "copy its tile to consecutive addresses, in the order of use";
                knobs.flag(Knob::flag(&format!("pack_{operand}"), about).estimated())
            });
            let spans =
                nest.looped().into_iter().filter(|index| read.uses(*index)).map(|index| self.tiles[index].clone());
            knobs.rule(
                pack.implies(spans.product::<Count>().at_most(max_elements)),
                format!("the copy of {operand} must fit in the cache"),
            );
            for &index in registers.candidates.iter().skip(1).filter(|index| read.is_strided(**index)) {
                let name = context.name(index);
                knobs.rule(
                    registers.along.is(index).implies(&*pack),
                    format!(
                        "the elements of {operand} along {name} are not neighbours, so a vector needs a packed copy"
                    ),
                );
            }
        }
    }

    /// Adds the copies and the loops over tiles to a schedule that has its register tile.
    pub fn read(&self, nest: &Nest, values: &Values, schedule: &mut CpuSchedule) {
        schedule.packed =
            self.packs.iter().filter(|(_, pack)| pack.holds(values)).map(|(name, _)| name.clone()).collect();
        let tile = |index: usize| {
            let size = self.tiles[index].value(values);
            // A copy has a fixed size, whatever the input's.
            let is_bounded =
                nest.indices[index].constant().is_none() && schedule.copied(nest).any(|read| read.uses(index));
            (size < nest.indices[index].length || is_bounded)
                .then(|| (index, size.next_multiple_of(schedule.units[index])))
        };
        let mut tiles = Vec::from_iter(nest.looped().into_iter().filter_map(tile));
        let loops_outside = |index: usize| {
            let outers = self.outer.iter().filter(|(pair, _)| pair.contains(&index));
            outers.filter(|(_, outer)| outer.value(values).is_some_and(|outer| outer != index)).count()
        };
        tiles.sort_by_key(|(index, _)| loops_outside(*index));
        let block = |&(index, size): &(usize, usize)| {
            let block = self.blocks[index].value(values);
            (block < nest.indices[index].length).then(|| (index, block.next_multiple_of(size)))
        };
        schedule.tiles = tiles.iter().filter_map(block).chain(tiles.iter().copied()).collect();
    }
}

fn tileable(context: &Context) -> Vec<usize> {
    let mut indices = context.nest.looped();
    let has_one_loop = indices.iter().filter(|index| context.length(**index) > 1).count() == 1;
    indices.retain(|&index| {
        let is_long_sum = context.nest.indices[index].kind == IndexKind::Reduced && context.length(index) > LONGEST_RUN;
        is_long_sum || (!has_one_loop && context.length(index) >= MIN_TILED_LENGTH)
    });
    context.longest(indices, MAX_TILED_INDICES)
}

/// `unit` is the register tile's extent along the index.
fn declare_tile(knobs: &mut Knobs, context: &Context, index: usize, unit: &Count, is_only_tile: bool) -> Count {
    let length = context.length(index);
    let largest = if context.nest.indices[index].kind == IndexKind::Reduced { length.min(LONGEST_RUN) } else { length };
    let smallest = if is_only_tile && largest < length { 1024 } else { 8 };
    let sizes = powers_of_two(MAX_TILE.min(largest - 1)).filter(|size| *size >= smallest).chain([largest]);
    let about = "values in a cache tile, rounded up to whole register tiles";
    let knob = Knob::count(&format!("tile_{}", context.name(index)), about, sizes);
    let tile = knobs.count(knob.default_at_most(largest).estimated());
    knobs.rule(
        tile.equals(largest) | (unit.at_most(&tile) & (tile.div_ceil(unit) * unit).below(length)),
        "a cache tile must hold a register tile, and be less than the whole",
    );
    tile
}
