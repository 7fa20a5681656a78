//! Whether the Q-network earns its place: the same chains on the same model for the same time, with and without it.

use std::time::{Duration, Instant};

use foretune::{Device, Model, Request, Workload};
use foretune_core::{SeededRng, Space, Surrogate, stats};
use foretune_model::{Aim, OnlineModel};
use foretune_search::{Agent, Annealer, Found, energy};
use rand::SeedableRng;

use crate::Result;
use crate::landscape::Landscape;

const SEEDS: u64 = 20;
const DEADLINES_MS: [u64; 6] = [2, 4, 8, 16, 32, 64];
const OPTIMISM: f64 = 1.0;
/// Each later walk has so many chains start from the best points so far, as in a search.
const RETURNING: usize = 6;

type Runner = (&'static str, fn(u64) -> Option<Agent>);
const RUNNERS: [Runner; 3] =
    [("dqn-sa", |_| Some(Agent::shipped())), ("anneal", |_| None), ("untrained", |seed| Some(Agent::untrained(seed)))];

/// The lowest energy that had been found by each deadline. Loading the agent and its learning count.
fn run(space: &Space, model: &mut dyn Surrogate, agent: fn(u64) -> Option<Agent>, seed: u64) -> Vec<f64> {
    // The first score fits the model, which costs every runner the same.
    model.score(&Vec::from_iter(space.starting_point()));
    let (started, end) = (Instant::now(), Duration::from_millis(DEADLINES_MS[DEADLINES_MS.len() - 1]));
    let mut annealer = Annealer::new(space, agent(seed), SeededRng::seed_from_u64(seed));
    let (mut history, mut starts) = (Vec::new(), Vec::new());
    while started.elapsed() < end {
        let mut read = 0;
        let found = annealer.explore(model, starts, OPTIMISM, |found: &Found| {
            let new = found[std::mem::replace(&mut read, found.len())..].values();
            history.push((started.elapsed(), new.map(|score| energy(score, OPTIMISM)).fold(f64::INFINITY, f64::min)));
            started.elapsed() < end
        });
        let ranked = found.sorted_by(|_, a, _, b| energy(a, OPTIMISM).total_cmp(&energy(b, OPTIMISM)));
        starts = ranked.take(RETURNING).map(|(config, _)| config).collect();
    }
    let by = |deadline| {
        let reached = history.iter().filter(|(time, _)| *time <= Duration::from_millis(deadline));
        reached.fold(history[0].1, |lowest, (_, own)| lowest.min(*own))
    };
    DEADLINES_MS.map(by).into()
}

/// `one` gives a runner's energies for a seed. They are printed as speeds, over the best that any runner found.
fn table(title: &str, mut one: impl FnMut(fn(u64) -> Option<Agent>, u64) -> Vec<f64>) {
    let speeds = |seed| {
        let energies = RUNNERS.map(|(_, agent)| one(agent, seed));
        let lowest = energies.iter().flatten().copied().fold(f64::INFINITY, f64::min);
        energies.map(|own| Vec::from_iter(own.into_iter().map(|energy| (lowest - energy).exp())))
    };
    let runs: Vec<[Vec<f64>; 3]> = (0..SEEDS).map(speeds).collect();
    let row = |name: &str, cell: &dyn Fn(usize) -> String| {
        println!("{name:12}{}", (0..DEADLINES_MS.len()).map(|at| format!("{:>9}", cell(at))).collect::<String>());
    };
    println!("\n{title}");
    row("ms", &|at| DEADLINES_MS[at].to_string());
    for (runner, (name, _)) in RUNNERS.iter().enumerate() {
        row(name, &|at| format!("{:.4}", stats::mean(&Vec::from_iter(runs.iter().map(|run| run[runner][at])))));
    }
    let wins = |a: usize, b: usize, at: usize| runs.iter().filter(|run| run[a][at] > run[b][at] + 1e-6).count();
    row("won:lost", &|at| format!("{}:{}", wins(0, 1, at), wins(1, 0, at)));
}

pub fn race(model: &Model, matrix: &str) -> Result {
    let request = Request { sizes: [("N".to_owned(), 256)].into(), ..Request::new("spmm") }.input("A", matrix);
    let workload = Workload::load(&request, &Device::cpu())?;
    let space = workload.space();
    table(&format!("SpMM, N=256: {} points", space.count().valid), |agent, seed| {
        run(space, &mut OnlineModel::new(workload.subject(), Some(model), Aim::Search), agent, seed)
    });
    table("Generated: 10^12 points, and the model of 100 random trials", |agent, seed| {
        let landscape = Landscape::new(&[10; 12], false, seed);
        run(&landscape.space, &mut landscape.model(100, seed), agent, seed)
    });
    Ok(())
}
