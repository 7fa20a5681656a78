//! What the chains have found out about a space's moves, and the description of a move that is made from it.

use std::collections::HashMap;

use foretune_core::{Config, Move, Space};

use crate::chains::{STEPS, Walk};

pub(super) const WIDTH: usize = 24;
/// A change to what these mean needs new weights: run `scripts/train-moves`.
pub(super) type Description = [f32; WIDTH];

/// A knob with more values shares each entry of its table among neighbouring ones.
const MOST_BINS: usize = 32;
/// Estimates never settle further than this, since the model and the chains' surroundings keep changing.
const SLOWEST_RATE: f32 = 0.15;
/// In typical changes. One cliff must not outweigh all else that is known of a value.
const LARGEST_CHANGE: f32 = 4.0;

#[derive(Clone, Copy, Default)]
struct Bin {
    /// What the value adds to the energy, in typical changes. Only differences within a knob mean anything.
    effect: f32,
    visits: f32,
    /// How often a move to it leads nowhere.
    blocked: f32,
}

struct Knob {
    bins: Vec<Bin>,
    /// Running means of the size of its moves' changes, of how far the effects miss them, and of how often they gain.
    sway: f32,
    surprise: f32,
    gains: f32,
}

/// A chain's latest move.
#[derive(Clone, Copy)]
struct Trace {
    knob: usize,
    rose: bool,
    change: f32,
}

pub(super) struct Memory<'a> {
    space: &'a Space,
    knobs: Vec<Knob>,
    /// Energies, by the key of a point or of what a move asked for. This field and the next ones last for one walk.
    seen: HashMap<u64, f64>,
    best: Option<(Config, f64)>,
    keys: Vec<u64>,
    traces: Vec<Option<Trace>>,
}

/// A point's key is the sum of these, so that of a move's target takes no copy of the point.
fn key_part(knob: usize, position: u16) -> u64 {
    let mixed = (((knob as u64) << 16 | u64::from(position)) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(32)
}

fn key(config: &Config) -> u64 {
    config.positions().iter().enumerate().fold(0, |sum, (knob, position)| sum.wrapping_add(key_part(knob, *position)))
}

/// Keeps the sign, and small sizes apart.
fn squash(change: f32) -> f32 {
    change / (change.abs() + 0.5)
}

fn approach(mean: &mut f32, value: f32) {
    *mean += SLOWEST_RATE / 2.0 * (value - *mean);
}

impl<'a> Memory<'a> {
    pub fn new(space: &'a Space) -> Self {
        let knob = |values: usize| Knob {
            bins: vec![Bin::default(); values.min(MOST_BINS)],
            sway: 1.0,
            surprise: 1.0,
            gains: 0.3,
        };
        let knobs = space.parameters().iter().map(|parameter| knob(parameter.values.len())).collect();
        Self { space, knobs, seen: HashMap::new(), best: None, keys: Vec::new(), traces: Vec::new() }
    }

    fn bin(&self, knob: usize, position: u16) -> usize {
        usize::from(position) * self.knobs[knob].bins.len() / self.space.parameters()[knob].values.len()
    }

    fn target_key(&self, number: usize, from: u16, Move { knob, to }: Move) -> u64 {
        self.keys[number].wrapping_sub(key_part(knob, from)).wrapping_add(key_part(knob, to))
    }

    /// Takes in where the chains stand.
    pub fn look(&mut self, walk: &Walk) {
        self.keys = walk.chains.iter().map(|chain| key(&chain.config)).collect();
        if walk.step == 0 {
            self.seen = self.keys.iter().zip(&walk.chains).map(|(key, chain)| (*key, chain.energy)).collect();
            (self.best, self.traces) = (None, vec![None; walk.chains.len()]);
        }
        for chain in &walk.chains {
            if self.best.as_ref().is_none_or(|(_, lowest)| chain.energy < *lowest) {
                self.best = Some((chain.config.clone(), chain.energy));
            }
        }
    }

    pub fn describe<const N: usize>(&self, walk: &Walk, number: usize, moves: [Move; N]) -> [Description; N] {
        let chain = &walk.chains[number];
        let (best, lowest) = self.best.as_ref().map_or((&chain.config, chain.energy), |(config, own)| (config, *own));
        let above = |energy: f64| squash(((chain.energy - energy) / walk.typical) as f32);
        let (behind_best, behind_record) = (above(lowest), above(chain.record));
        moves.map(|own @ Move { knob, to }| {
            let (from, ideal, table) = (chain.config.positions()[knob], best.positions()[knob], &self.knobs[knob]);
            let [here, there] = [from, to].map(|position| table.bins[self.bin(knob, position)]);
            let parameter = &self.space.parameters()[knob];
            let (values, is_ordered) = (parameter.values.len() as f32, parameter.is_ordered());
            let span = |a: u16, b: u16| if is_ordered { f32::from(a.abs_diff(b)) / values } else { 0.0 };
            let known = self.seen.get(&self.target_key(number, from, own));
            let trace = self.traces[number].filter(|trace| trace.knob == knob);
            let repeats = trace.filter(|_| is_ordered).map(|trace| if trace.rose == (to > from) { 1.0 } else { -1.0 });
            [
                behind_best,
                behind_record,
                chain.temperature as f32,
                squash(chain.idle as f32 / 10.0),
                walk.step as f32 / STEPS as f32,
                squash(there.effect - here.effect),
                squash(4.0 * (there.effect - here.effect) / table.surprise.max(0.01)),
                1.0 / (1.0 + there.visits).sqrt(),
                there.blocked,
                squash(table.sway),
                squash(table.surprise),
                table.gains,
                f32::from(known.is_some()),
                known.map_or(0.0, |energy| above(*energy)),
                f32::from(to == ideal),
                f32::from(from == ideal),
                span(from, ideal) - span(to, ideal),
                span(from, to),
                f32::from(is_ordered && from.abs_diff(to) == 1),
                f32::from(is_ordered),
                2.0 / values,
                f32::from(trace.is_some()),
                trace.map_or(0.0, |trace| squash(trace.change)),
                trace.zip(repeats).map_or(0.0, |(trace, sign)| sign * squash(trace.change)),
            ]
        })
    }

    pub fn note(&mut self, walk: &Walk, number: usize, own: Move, reached: Option<&(Config, f64)>) {
        let (chain, Move { knob, to }) = (&walk.chains[number], own);
        let from = chain.config.positions()[knob];
        let (asked, here, there) = (self.target_key(number, from, own), self.bin(knob, from), self.bin(knob, to));
        let table = &mut self.knobs[knob];
        approach(&mut table.bins[there].blocked, f32::from(reached.is_none()));
        let Some((config, energy)) = reached else {
            self.seen.insert(asked, chain.energy + f64::from(LARGEST_CHANGE) * walk.typical);
            return;
        };
        self.seen.extend([(asked, *energy), (key(config), *energy)]);

        let change = (((energy - chain.energy) / walk.typical) as f32).clamp(-LARGEST_CHANGE, LARGEST_CHANGE);
        let error = change - (table.bins[there].effect - table.bins[here].effect);
        // The value of which less is known takes more of the blame.
        let [doubt_here, doubt_there] =
            [here, there].map(|bin| (1.0 / (1.0 + table.bins[bin].visits)).max(SLOWEST_RATE));
        for (bin, doubt) in [(here, -doubt_here), (there, doubt_there)] {
            table.bins[bin].effect += error * doubt / (doubt_here + doubt_there).max(1.0);
            table.bins[bin].visits += 1.0;
        }
        approach(&mut table.sway, change.abs());
        approach(&mut table.surprise, error.abs());
        approach(&mut table.gains, f32::from(change < 0.0));
        self.traces[number] = Some(Trace { knob, rose: to > from, change });
    }
}
