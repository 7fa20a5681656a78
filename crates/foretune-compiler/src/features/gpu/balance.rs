//! How evenly a row reduction's schedule spreads the entries and the outputs over the threads.

use super::OUTPUT_USE;
use crate::features::{Feature, log};
use crate::schedule::OutputTiling;

pub(super) struct Balance {
    pub entries: f64,
    /// The entries that the teams would have time for, and that the blocks would, if no lane were idle.
    pub team_capacity: f64,
    pub block_capacity: f64,
    pub tiling: OutputTiling,
    pub mean_lanes: f64,
    /// The iterations of the slowest block.
    pub longest_turns: f64,
    pub items_per_row: f64,
}

pub(super) const FEATURES: [Feature<Balance>; 6] = [
    ("lane_use", |balance| balance.entries / balance.team_capacity.max(balance.entries)),
    ("block_use", |balance| balance.entries / balance.block_capacity.max(balance.entries)),
    (OUTPUT_USE, |Balance { tiling, .. }| tiling.outputs as f64 / (tiling.tiles() * tiling.span()) as f64),
    ("log_mean_lanes", |balance| log(balance.mean_lanes)),
    ("log_longest_turns", |balance| balance.longest_turns.ln_1p()),
    ("log_items_per_row", |balance| log(balance.items_per_row)),
];
