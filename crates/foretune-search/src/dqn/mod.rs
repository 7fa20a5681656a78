//! A Q-network that picks the annealing chains' moves.
//!
//! It values a pair of a state and a move, described by numbers that name no knob, so one network serves every space.
//! `memory` makes those numbers from what the chains have met, `agent` is the network and how it learns, and the
//! [`Coach`] joins the two to a walk.

mod agent;
mod memory;

use foretune_core::{Config, Move, SeededRng, Space};

pub use self::agent::{Agent, Schooling};
use self::agent::{OPTIONS, Transition};
use self::memory::{Description, Memory};
use crate::chains::Walk;

/// Gains well under this share of a typical move's change are rewarded in proportion, and larger ones by their log.
const SMALL_GAIN: f64 = 0.05;

/// A chain's latest move, until its reward and the next options are known.
struct Attempt {
    description: Description,
    record: f64,
}

pub(crate) struct Coach<'a> {
    space: &'a Space,
    agent: Agent,
    memory: Memory<'a>,
    attempts: Vec<Option<Attempt>>,
}

impl<'a> Coach<'a> {
    pub fn new(space: &'a Space, agent: Agent) -> Self {
        Self { space, agent, memory: Memory::new(space), attempts: Vec::new() }
    }

    pub fn into_agent(self) -> Agent {
        self.agent
    }

    /// Draws a few moves for each chain, and takes the one that the network values most.
    pub fn choose(&mut self, walk: &Walk, rng: &mut SeededRng) -> Vec<Option<Move>> {
        self.memory.look(walk);
        self.attempts.resize_with(walk.chains.len(), || None);
        let mut offers: Vec<(usize, [Move; OPTIONS], [Description; OPTIONS])> = Vec::with_capacity(walk.chains.len());
        for (number, chain) in walk.chains.iter().enumerate() {
            let Some(first) = chain.random_move(self.space, rng) else { continue };
            let mut moves = [first; OPTIONS];
            moves[1..].fill_with(|| chain.random_move(self.space, rng).unwrap_or(first));
            offers.push((number, moves, self.memory.describe(walk, number, moves)));
        }
        let picks = self.agent.pick(offers.iter().map(|(.., descriptions)| descriptions), rng);

        let mut chosen = vec![None; walk.chains.len()];
        for ((number, moves, next), pick) in offers.into_iter().zip(picks) {
            let record = walk.chains[number].record;
            if let Some(last) = self.attempts[number].replace(Attempt { description: next[pick], record }) {
                // Energies are log times, so this is the log of the ratio of the chain's best times, before and after.
                let log_ratio = last.record - record;
                let reward = (log_ratio / (SMALL_GAIN * walk.typical)).ln_1p() as f32;
                self.agent.remember(Transition { chosen: last.description, reward, next }, rng);
            }
            chosen[number] = Some(moves[pick]);
        }
        chosen
    }

    /// Where the moves led, before the chains take or refuse them.
    pub fn note(&mut self, walk: &Walk, moves: &[Option<Move>], reached: &[Option<(Config, f64)>]) {
        for (number, (own, reached)) in moves.iter().zip(reached).enumerate() {
            if let Some(own) = own {
                self.memory.note(walk, number, *own, reached.as_ref());
            }
        }
    }

    pub fn finish(&mut self, rng: &mut SeededRng) {
        self.attempts.clear();
        self.agent.learn(rng);
    }
}
