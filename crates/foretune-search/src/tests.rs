use foretune_core::{Outcome, Parameter, Rule, Score};

use super::*;

/// A model that knows the truth: a bowl whose lowest point has every knob at its third value.
struct Bowl;

fn depth(config: &Config) -> f64 {
    config.positions().iter().map(|position| 0.05 * f64::from(position.abs_diff(2))).sum()
}

impl Surrogate for Bowl {
    fn observe(&mut self, _: &Config, _: &Outcome) {}

    fn score(&mut self, configs: &[Config]) -> Vec<Score> {
        configs.iter().map(|config| Score { mean: depth(config), spread: 0.01, failure: 0.0 }).collect()
    }
}

fn space(knobs: usize, values: usize) -> Space {
    let parameters = (0..knobs).map(|knob| Parameter::new(&format!("p{knob}"), "", 0..values)).collect();
    Space::new(parameters, vec![Rule::new("p0 + p1 != 1", "")]).unwrap()
}

fn run(mut strategy: Box<dyn Strategy + '_>, budget: usize) -> Vec<Proposal> {
    let (mut tried, mut all) = (HashSet::new(), Vec::new());
    while all.len() < budget {
        let batch = strategy.ask(&mut Context { tried: &tried, model: &mut Bowl }, budget - all.len());
        if batch.is_empty() {
            break;
        }
        for proposal in batch {
            assert!(tried.insert(proposal.config.clone()), "a configuration was proposed twice");
            strategy.tell(&proposal.config, Some(depth(&proposal.config)));
            all.push(proposal);
        }
    }
    all
}

#[test]
fn every_strategy_uses_up_a_small_space_and_stops() {
    let space = space(3, 3);
    for kind in [StrategyKind::Anneal, StrategyKind::Random, StrategyKind::Exhaustive] {
        assert_eq!(run(kind.start(&space, 1), 100).len(), 21, "{kind}");
    }
    assert_eq!(run(Box::new(Mixed::new(&space, 1)), 100).len(), 21);
}

#[test]
fn annealing_finds_the_lowest_of_a_million_points() {
    let space = space(6, 10);
    for seed in 0..5 {
        assert!(run(StrategyKind::Anneal.start(&space, seed), 32).iter().any(|tried| depth(&tried.config) == 0.0));
    }
    assert_eq!(best_predicted(&space, &mut Bowl, 3, 0)[0].0.positions(), [2; 6]);
}

#[test]
fn the_seed_decides_the_search() {
    let space = space(6, 10);
    for kind in [StrategyKind::Anneal, StrategyKind::Random] {
        let configs =
            |seed| run(kind.start(&space, seed), 12).into_iter().map(|tried| tried.config).collect::<Vec<_>>();
        assert_eq!(configs(1), configs(1));
        assert_ne!(configs(1), configs(2));
    }
}

#[test]
fn a_mixed_collection_is_half_uniform_at_any_size() {
    let space = space(6, 10);
    for budget in [2, 6, 20, 64] {
        assert_eq!(
            run(Box::new(Mixed::new(&space, 0)), budget).iter().filter(|tried| tried.uniform).count(),
            budget / 2
        );
    }
}
