use std::collections::{HashMap, HashSet};

use rand::SeedableRng;

use super::*;
use crate::SeededRng;

/// Three plain points, and six sliced ones.
fn formats() -> Space {
    let parameters = vec![
        Parameter::new("format", "", ["plain", "sliced"]),
        Parameter::new("height", "", [1usize, 2, 4]).when(r#"format == "sliced""#),
        Parameter::new("vector", "", [1usize, 2, 4]),
    ];
    let rule = Rule::new(r#"format != "sliced" or height % vector == 0"#, "vectors span rows");
    Space::new(parameters, vec![rule]).unwrap()
}

fn settings(pairs: &[(&str, Value)]) -> Settings {
    pairs.iter().cloned().collect()
}

#[test]
fn a_knob_without_effect_adds_no_points() {
    let space = formats();
    assert_eq!(space.count(), Count { valid: 9, exact: true });
    assert_eq!(space.iter().map(|config| space.settings(&config).key()).collect::<HashSet<_>>().len(), 9);
    assert_eq!(space.settings(&space.default_config().unwrap()).to_string(), "format=plain vector=1");
}

#[test]
fn samples_are_uniform_over_valid_points() {
    let (space, mut rng) = (formats(), SeededRng::seed_from_u64(1));
    let mut hits = HashMap::new();
    for _ in 0..9000 {
        *hits.entry(space.sample(&mut rng).unwrap()).or_insert(0) += 1;
    }
    assert_eq!(hits.keys().cloned().collect::<HashSet<_>>(), space.iter().collect());
    assert!(hits.values().all(|hits| (880..1120).contains(hits)), "{hits:?}");
}

#[test]
fn moves_reach_every_valid_point_and_no_other() {
    let (space, mut rng) = (formats(), SeededRng::seed_from_u64(2));
    let mut here = space.default_config().unwrap();
    let mut visited = HashSet::new();
    for _ in 0..500 {
        let next = space.neighbour(&here, &mut rng).unwrap();
        assert_ne!(next, here);
        visited.insert(next.clone());
        here = next;
    }
    assert_eq!(visited, space.iter().collect());
}

#[test]
fn a_huge_space_is_estimated() {
    let parameters = (0..15).map(|n| Parameter::new(&format!("p{n}"), "", 0..10usize)).collect();
    let count = Space::new(parameters, vec![Rule::new("p0 < p14", "")]).unwrap().count();
    assert!(!count.exact);
    assert!((count.valid as f64 / 4.5e14 - 1.0).abs() < 0.02, "{count:?}");
}

#[test]
fn missing_values_move_from_their_defaults_only_as_far_as_needed() {
    let space = formats();
    let partial = settings(&[("format", "sliced".into()), ("vector", 2.into())]);
    assert_eq!(space.settings(&space.resolve(&partial).unwrap()).to_string(), "format=sliced height=2 vector=2");
    assert_eq!(space.find(&partial), None);
    let implied = space.resolve(&settings(&[("height", 4.into())])).unwrap();
    assert_eq!(space.settings(&implied).to_string(), "format=sliced height=4 vector=1");
}

#[test]
fn wrong_settings_are_explained() {
    let error = |pairs: &[(&str, Value)]| formats().resolve(&settings(pairs)).unwrap_err().to_string();
    assert_eq!(error(&[("vectr", 2.into())]), "there is no parameter `vectr`; did you mean `vector`?");
    assert_eq!(error(&[("vector", 3.into())]), "`vector` cannot be 3 here; its values are 1, 2, 4");
    assert!(error(&[("format", "plain".into()), ("height", 4.into())]).starts_with("`height` has an effect only when"));
    let broken = error(&[("format", "sliced".into()), ("height", 2.into()), ("vector", 4.into())]);
    assert!(broken.ends_with("vectors span rows"), "{broken}");
}
