//! Simulated annealing on the cost model. The chains step together, so that each network is asked once a step.

use foretune_core::{Config, Move, Score, SeededRng, Space, Surrogate, stats};
use indexmap::IndexMap;
use rand::RngExt;

use crate::dqn::{Agent, Coach};
use crate::promise::energy;

const CHAINS: usize = 32;
pub(crate) const STEPS: usize = 48;
/// Temperatures are in units of a typical move's change in energy, so that they suit flat and steep spaces alike.
const HOT: f64 = 0.3;
const COOLING: f64 = 0.85;
/// A chain that has not beaten its record in so many steps is heated again.
const STAGNATION: usize = 20;
/// How fast the typical change follows the latest moves.
const TYPICAL_RATE: f64 = 0.1;

pub(crate) struct Chain {
    pub config: Config,
    pub energy: f64,
    /// The lowest energy that it has had.
    pub record: f64,
    /// Steps since it set that record, or was heated.
    pub idle: usize,
    pub temperature: f64,
    movable: Vec<usize>,
}

impl Chain {
    pub fn random_move(&self, space: &Space, rng: &mut SeededRng) -> Option<Move> {
        space.random_move(&self.config, &self.movable, rng)
    }

    /// Metropolis's rule. `typical` is the unit of the temperature.
    fn consider(&mut self, space: &Space, there: Option<(Config, f64)>, typical: f64, rng: &mut SeededRng) {
        if let Some((config, energy)) = there
            && rng.random::<f64>() < ((self.energy - energy) / (self.temperature * typical)).exp()
        {
            (self.movable, self.config, self.energy) = (space.movable(&config), config, energy);
        }
        self.idle = if self.energy < self.record { 0 } else { self.idle + 1 };
        self.record = self.record.min(self.energy);
        self.temperature *= COOLING;
        if self.idle == STAGNATION {
            (self.temperature, self.idle) = (HOT, 0);
        }
    }
}

/// The chains at one moment.
pub(crate) struct Walk {
    pub chains: Vec<Chain>,
    /// The mean size of a move's change in energy.
    pub typical: f64,
    pub step: usize,
}

/// The points that a walk has scored, in the order met.
pub type Found = IndexMap<Config, Score>;

pub struct Annealer<'a> {
    space: &'a Space,
    rng: SeededRng,
    /// Without one, moves are random.
    coach: Option<Coach<'a>>,
}

impl<'a> Annealer<'a> {
    pub fn new(space: &'a Space, agent: Option<Agent>, rng: SeededRng) -> Self {
        Self { space, rng, coach: agent.map(|agent| Coach::new(space, agent)) }
    }

    /// The agent, with what it has learned here.
    pub fn into_agent(self) -> Option<Agent> {
        self.coach.map(Coach::into_agent)
    }

    /// Walks towards low [`energy`], from the `starts` and from random points. It ends early if `goes_on` says so.
    pub fn explore(
        &mut self,
        model: &mut dyn Surrogate,
        mut starts: Vec<Config>,
        optimism: f64,
        mut goes_on: impl FnMut(&Found) -> bool,
    ) -> Found {
        let Self { space, rng, coach } = self;
        let mut found = Found::new();
        starts.extend((starts.len()..CHAINS).map_while(|_| space.scatter(rng)));
        score(model, starts.iter(), &mut found);
        let energies: Vec<f64> = starts.iter().map(|config| energy(&found[config], optimism)).collect();
        let chain = |(config, &energy): (Config, &f64)| Chain {
            movable: space.movable(&config),
            config,
            energy,
            record: energy,
            idle: 0,
            temperature: HOT,
        };
        let chains = starts.into_iter().zip(&energies).map(chain).collect();
        let mut walk = Walk { chains, typical: (stats::deviation(&energies) / 2.0).max(1e-6), step: 0 };

        while walk.step < STEPS && !found.is_empty() && goes_on(&found) {
            let moves: Vec<Option<Move>> = match coach {
                Some(coach) => coach.choose(&walk, rng),
                None => walk.chains.iter().map(|chain| chain.random_move(space, rng)).collect(),
            };
            let made = walk.chains.iter().zip(&moves).map(|(chain, own)| space.moved(&chain.config, (*own)?, rng));
            let reached: Vec<Option<Config>> = made.collect();
            score(model, reached.iter().flatten(), &mut found);
            let with_energy = |config: Config| {
                let own = energy(&found[&config], optimism);
                (config, own)
            };
            let reached: Vec<_> = reached.into_iter().map(|own| own.map(with_energy)).collect();

            if let Some(coach) = coach {
                coach.note(&walk, &moves, &reached);
            }
            let changes =
                walk.chains.iter().zip(&reached).filter_map(|(chain, own)| Some(own.as_ref()?.1 - chain.energy));
            let sizes: Vec<f64> = changes.map(f64::abs).collect();
            for (chain, there) in walk.chains.iter_mut().zip(reached) {
                chain.consider(space, there, walk.typical, rng);
            }
            if !sizes.is_empty() {
                walk.typical += TYPICAL_RATE * (stats::mean(&sizes).max(1e-6) - walk.typical);
            }
            walk.step += 1;
        }
        if let Some(coach) = coach {
            coach.finish(rng);
        }
        found
    }
}

fn score<'c>(model: &mut dyn Surrogate, configs: impl Iterator<Item = &'c Config>, found: &mut Found) {
    let new: Vec<Config> = configs.filter(|config| !found.contains_key(*config)).cloned().collect();
    let scores = model.score(&new);
    found.extend(new.into_iter().zip(scores));
}

#[cfg(test)]
mod tests {
    use foretune_core::Parameter;
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn a_chain_cools_and_is_heated_again_when_it_stagnates() {
        let (space, mut rng) =
            (Space::new(vec![Parameter::new("a", "", 0..2usize)], Vec::new()).unwrap(), SeededRng::seed_from_u64(0));
        let config = space.starting_point().unwrap();
        let mut chain =
            Chain { config: config.clone(), energy: 0.0, record: 0.0, idle: 0, temperature: HOT, movable: vec![0] };
        for step in 1..=2 * STAGNATION {
            chain.consider(&space, Some((config.clone(), -(step as f64))), 1.0, &mut rng);
        }
        assert!(chain.temperature < HOT / 100.0);
        (0..STAGNATION).for_each(|_| chain.consider(&space, Some((config.clone(), 0.0)), 1.0, &mut rng));
        assert_eq!((chain.temperature, chain.energy), (HOT, chain.record));
    }
}
