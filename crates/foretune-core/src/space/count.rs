//! How many configurations are valid: exactly where that is quick, and otherwise by an estimate.

use std::collections::{BTreeSet, HashMap};

use rand::SeedableRng;
use rand::seq::IndexedRandom;

use super::{Count, Space};
use crate::SeededRng;

/// Spaces of up to this many points are counted one by one.
const EXACT_POINTS: u128 = 10_000_000;
/// A part of a larger space is still counted if pruning gets through it in this many steps.
const COUNT_STEPS: u64 = 3_000_000;
/// An estimate takes so many random paths, or fewer if they would try more values than this in all.
const ESTIMATE_PROBES: usize = 50_000;
const ESTIMATE_STEPS: usize = 25_000_000;
/// Bounds the memory of a count in which few choices leave the same problem.
const MOST_REMEMBERED: usize = 200_000;

/// Counts one part. Earlier choices that no later condition tells apart leave the same count, which is made once.
struct Counter<'a> {
    space: &'a Space,
    part: &'a [usize],
    /// For each level, the earlier parameters that conditions from there on read.
    read: Vec<Vec<usize>>,
    known: HashMap<(usize, Vec<u16>), u128>,
    positions: Vec<u16>,
    steps_left: u64,
}

impl<'a> Counter<'a> {
    fn new(space: &'a Space, part: &'a [usize], steps_left: u64) -> Self {
        let read_from = |level: usize| {
            let conditions = part[level..].iter().flat_map(|&depth| {
                space.constraints[depth].iter().map(|own| &own.condition).chain(&space.activations[depth])
            });
            let named: BTreeSet<usize> = conditions.flat_map(|condition| condition.parameters()).copied().collect();
            named.range(..part[level]).copied().collect()
        };
        Self {
            space,
            part,
            read: (0..part.len()).map(read_from).collect(),
            known: HashMap::new(),
            positions: space.defaults(),
            steps_left,
        }
    }

    /// The ways to complete the positions from this level on. `None` once the steps are used up.
    fn ways(&mut self, level: usize) -> Option<u128> {
        let Some(&depth) = self.part.get(level) else { return Some(1) };
        let key = (level, self.read[level].iter().map(|&own| self.positions[own]).collect());
        if let Some(ways) = self.known.get(&key) {
            return Some(*ways);
        }
        let space = self.space;
        let default = [space.default_position(depth)];
        let choices = if space.is_active(depth, &self.positions) { &space.viable[depth][..] } else { &default };
        let mut ways = 0u128;
        for &position in choices {
            self.steps_left = self.steps_left.checked_sub(1)?;
            self.positions[depth] = position;
            if space.broken_at(depth, &self.positions).is_none() {
                ways = ways.saturating_add(self.ways(level + 1)?);
            }
        }
        if self.known.len() < MOST_REMEMBERED {
            self.known.insert(key, ways);
        }
        Some(ways)
    }
}

impl Space {
    /// The number of valid configurations: exact in a space of up to ten million points, and beyond that where it is
    /// quick.
    pub fn count(&self) -> Count {
        if let Some(rows) = &self.rows {
            return Count { valid: rows.len() as u128, exact: true };
        }
        let steps = if self.points() <= EXACT_POINTS { u64::MAX } else { COUNT_STEPS };
        self.parts.iter().fold(Count { valid: 1, exact: true }, |count, part| {
            let counted = Counter::new(self, part, steps).ways(0);
            let valid = counted.unwrap_or_else(|| self.estimate(part));
            Count { valid: count.valid.saturating_mul(valid), exact: count.exact && counted.is_some() }
        })
    }

    /// At least 1, since a part that had no valid point would have been refused.
    fn estimate(&self, part: &[usize]) -> u128 {
        let values: usize = part.iter().map(|&depth| self.viable[depth].len()).sum();
        let probes = (ESTIMATE_STEPS / values.max(1)).clamp(1, ESTIMATE_PROBES);
        let mut rng = SeededRng::seed_from_u64(0);
        let total: f64 = (0..probes).map(|_| self.probe(part, &mut rng)).sum();
        ((total / probes as f64) as u128).max(1)
    }

    /// Knuth's unbiased estimate of a tree's leaves: the product of the branchings along one random path.
    fn probe(&self, part: &[usize], rng: &mut SeededRng) -> f64 {
        let (mut positions, mut leaves) = (self.defaults(), 1.0);
        for &depth in part {
            let mut legal =
                if self.is_active(depth, &positions) { self.viable[depth].clone() } else { vec![positions[depth]] };
            legal.retain(|&position| {
                positions[depth] = position;
                self.is_legal_at(depth, &positions)
            });
            let Some(&chosen) = legal.choose(rng) else { return 0.0 };
            positions[depth] = chosen;
            leaves *= legal.len() as f64;
        }
        leaves
    }
}
