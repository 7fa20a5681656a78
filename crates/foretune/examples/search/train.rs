//! Deep Q-learning over many spaces, one after the other.

use std::path::Path;

use foretune::{Device, Model, Request, Workload};
use foretune_core::{SeededRng, Space, Surrogate};
use foretune_model::{Aim, OnlineModel};
use foretune_search::{Agent, Annealer, Schooling, energy};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::Result;
use crate::landscape::Landscape;

const EPISODES: usize = 1500;
const MATRICES: [&str; 4] = [
    "rmat:scale=12,degree=12",
    "banded:rows=6000,band=30,degree=12",
    "block:rows=3000,degree=24",
    "uniform:rows=5000,degree=6",
];
const SIZES: [usize; 10] = [2, 2, 3, 4, 4, 6, 8, 10, 16, 40];

pub fn train(model: &Model, weights: &Path) -> Result {
    let mut workloads = Vec::new();
    for matrix in MATRICES {
        let spmm = |width| Request { sizes: [("N".to_owned(), width)].into(), ..Request::new("spmm") };
        for request in [Request::new("spmv"), spmm(32), spmm(256)] {
            workloads.push(Workload::load(&request.input("A", matrix), &Device::cpu())?);
        }
    }
    let (mut agent, mut rng) = (Agent::untrained(0), SeededRng::seed_from_u64(0));
    for episode in 0..EPISODES {
        let left = 1.0 - episode as f64 / EPISODES as f64;
        agent.schooling = Schooling {
            exploration: 0.1 + 0.4 * left * left,
            rate: 3e-3 * left,
            updates: 8,
            batch: 512,
            capacity: 400_000,
        };
        agent = if episode % 5 == 0 {
            let workload = &workloads[episode / 5 % workloads.len()];
            let mut guide = OnlineModel::new(workload.subject(), Some(model), Aim::Search);
            practise(agent, workload.space(), &mut guide, &mut rng)
        } else {
            let sizes: Vec<usize> =
                (0..rng.random_range(5..=18)).filter_map(|_| SIZES.choose(&mut rng).copied()).collect();
            let landscape = Landscape::new(&sizes, rng.random(), rng.random());
            match episode % 5 {
                1 => practise(agent, &landscape.space, &mut &landscape, &mut rng),
                _ => practise(
                    agent,
                    &landscape.space,
                    &mut landscape.model(rng.random_range(8..100), rng.random()),
                    &mut rng,
                ),
            }
        };
    }
    Ok(std::fs::write(weights, agent.weights())?)
}

/// Two walks, as in a search: the second has some chains start from the best that the first found.
fn practise(agent: Agent, space: &Space, model: &mut dyn Surrogate, rng: &mut SeededRng) -> Agent {
    let optimism = rng.random_range(0.0..2.5);
    let mut annealer = Annealer::new(space, Some(agent), SeededRng::from_rng(rng));
    let found = annealer.explore(model, Vec::new(), optimism, |_| true);
    let best = found.sorted_by(|_, a, _, b| energy(a, optimism).total_cmp(&energy(b, optimism)));
    annealer.explore(model, best.step_by(40).take(8).map(|(config, _)| config).collect(), optimism, |_| true);
    annealer.into_agent().expect("it was given one")
}
