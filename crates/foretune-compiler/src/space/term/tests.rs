use super::{Condition, Count};
use crate::space::knob::{Knob, Knobs};

#[test]
fn constants_fold_away() {
    let tile = Knobs::default().count(Knob::count("tile", "", [1, 2]));
    let condition = ((Count::ONE * &tile + 0) / 1).at_most(Count::from(2) * 4) & Count::ONE.divides(&tile);
    assert_eq!(condition.to_string(), "tile <= 8");
    assert_eq!(condition | true, Condition::TRUE);
}

#[test]
fn a_printed_rule_allows_the_points_where_its_condition_holds() {
    let mut knobs = Knobs::default();
    let [left, right] = ["left", "right"].map(|name| knobs.count(Knob::count(name, "", 1..=6)));
    let flag = knobs.flag(Knob::flag("flag", ""));
    let choice = knobs.choice(Knob::choice("choice", ""), [("a", 0), ("b", 1), ("c", 2)]);
    let space = knobs.space().unwrap();
    let conditions = [
        (&left * (&right * 5 / 2)).at_most(Count::from(30) - (Count::from(6) - &left)),
        (&left * (&right / 2 * 3)).above(left.div_ceil(&right) * 4),
        (Count::from(2).pow(&left).pow(2) % 7).equals(left.max(&right) % (&right * 2)),
        !((&flag | left.divides(&right)) & choice.matches(|meaning| meaning > 0)),
        (flag.select(choice.is(1).select(&left, 2), &right) * 2).below((!&flag).count() + 5),
        choice.is(2).count().equals(left.below(&right).count()),
    ];
    for condition in conditions {
        let narrowed = space.narrowed(&[], &[condition.to_string()]).unwrap();
        let expected = space.iter().filter(|config| condition.holds(&knobs.read(&space.settings(config))));
        assert!(narrowed.iter().eq(expected), "{condition}");
    }
}

#[test]
fn a_name_that_is_taken_gets_underscores_after_its_prefix() {
    let mut knobs = Knobs::default();
    knobs.flag(Knob::flag("pack_stream", ""));
    knobs.enter("pack_", Condition::TRUE);
    assert_eq!(knobs.flag(Knob::flag("stream", "")).to_string(), "pack__stream");
}
