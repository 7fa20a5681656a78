use std::collections::{HashMap, HashSet};

use rand::SeedableRng;

use super::*;
use crate::SeededRng;

/// A space with three valid points in the plain format, and six in the sliced one.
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
fn an_inactive_parameter_adds_no_points() {
    let space = formats();
    assert_eq!(space.count(), Count { valid: 9, exact: true });
    assert_eq!(space.iter().map(|config| space.settings(&config).key()).collect::<HashSet<_>>().len(), 9);
    assert_eq!(space.settings(&space.starting_point().unwrap()).to_string(), "format=plain vector=1");
}

#[test]
fn samples_are_uniform_over_valid_points() {
    let space = formats();
    let mut rng = SeededRng::seed_from_u64(1);
    let mut hits = HashMap::new();
    for _ in 0..9000 {
        *hits.entry(space.sample(&mut rng).unwrap()).or_insert(0) += 1;
    }
    assert_eq!(hits.keys().cloned().collect::<HashSet<_>>(), space.iter().collect());
    assert!(hits.values().all(|hits| (880..1120).contains(hits)), "{hits:?}");
}

#[test]
fn moves_reach_every_valid_point_and_no_other() {
    let space = formats();
    let mut rng = SeededRng::seed_from_u64(2);
    let mut current = space.starting_point().unwrap();
    let mut visited = HashSet::new();
    for _ in 0..500 {
        let next = space.neighbour(&current, &mut rng).unwrap();
        assert_ne!(next, current);
        visited.insert(next.clone());
        current = next;
    }
    assert_eq!(visited, space.iter().collect());
}

#[test]
fn the_count_of_a_huge_space_is_estimated() {
    let parameters = (0..15).map(|index| Parameter::new(&format!("p{index}"), "", 0..10usize)).collect();
    let count = Space::new(
        parameters,
        vec![Rule::new(
            "p0 + p1 + p2 + p3 + p4 + p5 + p6 + p7 <= 35 or p0 + p1 + p2 + p3 + p4 + p5 + p6 + p7 == 36 and p0 < 5",
            "",
        )],
    )
    .unwrap()
    .count();
    assert!(!count.exact);
    assert!((count.valid as f64 / 5e14 - 1.0).abs() < 0.02, "{count:?}");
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
fn invalid_settings_give_an_error_that_explains_them() {
    let error = |pairs: &[(&str, Value)]| formats().resolve(&settings(pairs)).unwrap_err().to_string();
    assert_eq!(error(&[("vectr", 2.into())]), "there is no parameter `vectr`; did you mean `vector`?");
    assert_eq!(error(&[("vector", 3.into())]), "`vector` cannot be 3 here; its values are 1, 2, 4");
    assert!(error(&[("format", "plain".into()), ("height", 4.into())]).starts_with("`height` has an effect only when"));
    let broken = error(&[("format", "sliced".into()), ("height", 2.into()), ("vector", 4.into())]);
    assert!(broken.ends_with("vectors span rows"), "{broken}");
}

/// A space of `count` parameters, each with the values 0 to 9.
fn digits(count: usize, conditions: &[String]) -> Result<Space, SpaceError> {
    let parameters = (0..count).map(|index| Parameter::new(&format!("p{index}"), "", 0..10usize)).collect();
    Space::checked(parameters, conditions.iter().map(|condition| Rule::new(condition, "")).collect(), Constants::new())
}

#[test]
fn backtracking_finds_points_that_are_too_rare_for_rejection_sampling() {
    let space = digits(
        15,
        &(0..14).map(|index| format!("p{index} <= p{}", index + 1)).chain(["p3 > 1".to_owned()]).collect::<Vec<_>>(),
    )
    .unwrap();
    let mut rng = SeededRng::seed_from_u64(0);
    assert_eq!(space.sample(&mut rng), None);
    assert!((0..20).all(|_| space.sample_sequentially(&mut rng).unwrap().positions().is_sorted()));
}

#[test]
fn the_constraint_that_empties_a_space_is_named() {
    let error = digits(12, &["p0 > p11", "p1 > 2", "p11 == 9", "p2 > 0"].map(String::from)).unwrap_err();
    assert_eq!(error.to_string(), "no valid configuration was found once the constraint `p11 == 9` is added");
}

#[test]
fn an_invalid_default_is_replaced_by_the_nearest_valid_point() {
    let space = digits(3, &["3 * p0 + p1 >= 6".to_owned()]).unwrap();
    assert_eq!(space.starting_point().unwrap().positions(), [2, 0, 0]);
    assert_eq!(space.violated_by_default().unwrap().condition, "3 * p0 + p1 >= 6");

    let wide = (0..5).map(|number| Parameter::new(&format!("p{number}"), "", 1..=1000)).collect();
    let rules =
        ["p0 % p1 == 0", "p1 * p2 <= 1024", "p3 * p4 == 720", "p2 < p3"].map(|condition| Rule::new(condition, ""));
    let space = Space::new(wide, rules.into()).unwrap();
    assert_eq!(space.settings(&space.starting_point().unwrap()).to_string(), "p0=1 p1=1 p2=1 p3=24 p4=30");
}

#[test]
fn fixing_a_parameter_also_activates_it() {
    let space = formats().narrowed(&[("height".to_owned(), "1".to_owned())], &["vector < 4".to_owned()]).unwrap();
    assert_eq!(
        space.iter().map(|config| space.settings(&config).to_string()).collect::<Vec<_>>(),
        ["format=sliced height=1 vector=1"]
    );
}

#[test]
fn a_recorded_space_has_only_its_rows() {
    let rows =
        [(4, "b"), (1, "a"), (4, "c"), (2, "c")].map(|(n, word)| settings(&[("n", n.into()), ("word", word.into())]));
    let space = Space::of_rows(rows.iter()).unwrap();
    let mut rng = SeededRng::seed_from_u64(0);
    assert_eq!(space.count().valid, 4);
    for _ in 0..50 {
        let current = space.sample_sequentially(&mut rng).unwrap();
        assert!(rows.contains(&space.settings(&space.neighbour(&current, &mut rng).unwrap())));
    }
    assert_eq!(space.find(&settings(&[("n", 1.into()), ("word", "b".into())])), None);
    assert_eq!(space.narrowed(&[], &["n == 4".to_owned()]).unwrap().count().valid, 2);
}

#[test]
fn groups_behind_a_selector_are_drawn_one_at_a_time() {
    // Each group has one valid point in a hundred, so all six together are too rare to hit.
    let mut parameters = vec![Parameter::new("plan", "", ["short", "long"]).selector()];
    let mut rules = Vec::new();
    for group in 0..6 {
        let names = ["left", "right"].map(|side| format!("{side}{group}"));
        parameters.extend(names.iter().map(|name| Parameter::new(name, "", 1..=100).when(r#"plan == "long""#)));
        rules.push(Rule::new(names.join(" == "), ""));
    }
    let space = Space::new(parameters, rules).unwrap();
    let mut rng = SeededRng::seed_from_u64(0);
    let draws = Vec::from_iter((0..40).map(|_| space.sample(&mut rng).unwrap()));
    assert!((10..=30).contains(&draws.iter().filter(|config| space.settings(config).is("plan", "long")).count()));

    let to_long = Move { parameter: 0, position: 1 };
    let moved = space.apply_move(&space.starting_point().unwrap(), to_long, &mut rng).unwrap();
    assert!(moved.positions()[1..].iter().all(|position| *position == 0));

    let narrowed = space.narrowed(&[], &["left0 == 7".to_owned()]).unwrap();
    for _ in 0..20 {
        assert!(narrowed.settings(&narrowed.sample_sequentially(&mut rng).unwrap()).is("left0", 7));
    }
}
