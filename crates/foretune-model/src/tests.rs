//! These use a made-up cost function, whose best configuration depends on the input.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use foretune_core::{
    CacheMode, Config, DType, FailureKind, Features, Featurizer, InputInfo, Outcome, Parameter, Records, SeededRng,
    Space, Surrogate, Task, Timing, Trial, Verification,
};
use rand::SeedableRng;

use super::*;

fn space() -> Space {
    let parameters = vec![
        Parameter::new("format", "", ["a", "b", "broken"]),
        Parameter::new("tile", "", [1usize, 2, 4, 8, 16, 32]),
        Parameter::new("unroll", "", [1usize, 2, 3, 4]),
    ];
    Space::new(parameters, Vec::new()).unwrap()
}

/// Its estimate is of no use: it prefers the unrolling that is slowest.
struct Misleading;

impl Featurizer for Misleading {
    fn features(&self, config: &Config) -> Features {
        [(Features::ESTIMATE, -0.1 * f32::from(config.positions()[2]))].into_iter().collect()
    }
}

/// The best tile is at the position that `density` gives.
fn outcome(config: &Config, density: f64) -> Outcome {
    let [format, tile, unroll] = [0, 1, 2].map(|knob| f64::from(config.positions()[knob]));
    if format == 2.0 {
        return Outcome::Failed(FailureKind::WrongResult.because(""));
    }
    let cost = 0.2 * format + 0.25 * (tile - density).abs() + 0.1 * unroll;
    Outcome::Measured(Timing::single(cost.exp(), 2.0))
}

fn task(input: &str, device: &str) -> Task {
    Task {
        kernel: "made-up".into(),
        kernel_id: "k".into(),
        sizes: Default::default(),
        dtype: Some(DType::F32),
        input_id: input.into(),
        device_id: device.into(),
        threads: 1,
        cache: CacheMode::Warm,
    }
}

/// One input on each device, and no pattern that would tell them apart. A device's name is its best tile's position.
fn on_devices(devices: &[f64], samples: usize) -> Records {
    let mut records = Records { inputs: Default::default(), ..records(devices.iter().copied(), samples) };
    records.trials.iter_mut().for_each(|trial| trial.task = task("same", &trial.task.input_id).into());
    records
}

fn online<'a>(task: &'a Task, space: &'a Space, model: Option<&'a Model>, aim: Aim) -> OnlineModel<'a> {
    OnlineModel::new(Subject { task, space, featurizer: &Misleading, pattern: None }, model, aim)
}

/// The position of the tile that it expects to be fastest.
fn favourite(model: &mut OnlineModel<'_>, space: &Space) -> u16 {
    let configs: Vec<Config> = space.iter().filter(|config| config.positions()[0] == 0).collect();
    let scored = configs.iter().zip(model.score(&configs));
    scored.min_by(|a, b| a.1.mean.total_cmp(&b.1.mean)).unwrap().0.positions()[1]
}

fn records(densities: impl IntoIterator<Item = f64>, samples: usize) -> Records {
    let (space, mut rng, mut records) = (space(), SeededRng::seed_from_u64(0), Records::default());
    for density in densities {
        let (id, summary) = (density.to_string(), [("density", density as f32)].into_iter().collect());
        records
            .inputs
            .insert(id.clone(), InputInfo { id: id.clone(), name: id.clone(), rows: 1, cols: 1, nonzeros: 1, summary });
        let task = Arc::new(task(&id, "d"));
        records.trials.extend((0..samples).map(|number| {
            let config = space.sample(&mut rng).unwrap();
            Trial {
                id: format!("{id}-{number}"),
                task: task.clone(),
                settings: space.settings(&config),
                features: Misleading.features(&config),
                outcome: outcome(&config, density),
                verification: Verification::Independent,
                program: String::new(),
                toolchain: String::new(),
                uniform: true,
                run: String::new(),
                seed: 0,
                version: String::new(),
                recorded_at_ms: 0,
            }
        }));
    }
    records
}

fn fit(records: &Records) -> Result<Trained, TrainError> {
    train(records, &TrainOptions::default(), &AtomicBool::new(false), |_| {})
}

#[test]
fn it_learns_times_and_failures_for_inputs_that_it_has_not_seen() {
    let trained = fit(&records((0..=20).map(|step| f64::from(step) / 4.0), 60)).unwrap();
    assert_eq!(trained.validation, Validation::Inputs);
    let unseen = evaluate(&trained.model, &records([0.9, 2.1, 3.9], 60), None).unwrap();
    assert_eq!(unseen.inputs_seen_in_training, 0);
    assert!(unseen.overall.top5 > 0.97 && unseen.overall.rank_correlation.unwrap() > 0.85, "{unseen:?}");

    let (space, pattern) = (space(), [("density", 2.0)].into_iter().collect());
    let task = task("new", "d");
    let subject = Subject { task: &task, space: &space, featurizer: &Misleading, pattern: Some(&pattern) };
    let mut online = OnlineModel::new(subject, Some(&trained.model), Aim::Predict);
    let configs: Vec<Config> = space.iter().collect();
    for (config, score) in configs.iter().zip(online.score(&configs)) {
        assert_eq!(score.failure > 0.5, config.positions()[0] == 2);
    }
    assert!((online.control_ms(&configs[0]) / 2.0 - 1.0).abs() < 0.2);
}

#[test]
fn few_inputs_are_validated_on_rows_and_too_few_trials_refused() {
    assert_eq!(fit(&records([1.0], 30)).unwrap().validation, Validation::Rows);
    assert!(matches!(fit(&records([1.0], 9)), Err(TrainError::TooFew { .. })));
}

#[test]
fn the_same_data_and_seed_give_the_same_file_and_it_predicts_the_same() {
    let data = records([1.0, 4.0], 30);
    let model = fit(&data).unwrap().model;
    let bytes = model.to_bytes().unwrap();
    assert!(bytes == fit(&data).unwrap().model.to_bytes().unwrap());
    assert_eq!(evaluate(&Model::from_bytes(&bytes).unwrap(), &data, None), evaluate(&model, &data, None));

    for place in (0..64).chain((64..bytes.len()).step_by(9973)) {
        let mut flipped = bytes.clone();
        flipped[place] ^= 1;
        assert!(Model::from_bytes(&flipped).is_err() && Model::from_bytes(&bytes[..place]).is_err(), "byte {place}");
    }
}

#[test]
fn unknown_and_absent_names_still_get_a_prediction() {
    let model = fit(&records([1.0, 4.0], 30)).unwrap().model;
    let mut later = records([2.0], 30);
    later.inputs.clear();
    for trial in &mut later.trials {
        trial.features = [("new_feature", 1.0)].into_iter().collect();
        trial.settings =
            trial.settings.iter().skip(1).chain([("new_knob", &true.into())]).map(|(n, v)| (n, v.clone())).collect();
    }
    assert!(evaluate(&model, &later, None).unwrap().overall.relative_error.is_finite());
}

#[test]
fn measurements_overrule_a_misleading_estimate_and_teach_what_fails() {
    for aim in [Aim::Search, Aim::Predict] {
        let (space, task, mut rng) = (space(), task("new", "d"), SeededRng::seed_from_u64(1));
        let mut online = online(&task, &space, None, aim);
        let configs: Vec<Config> = space.iter().filter(|config| config.positions()[..2] == [0, 3]).collect();
        let before = online.score(&configs);
        assert!(before[0].mean > before[3].mean);

        for config in (0..30).map(|_| space.sample(&mut rng).unwrap()) {
            online.observe(&config, &outcome(&config, 3.0));
        }
        let after = online.score(&configs);
        assert!(after[0].mean < after[3].mean && after[0].spread < before[0].spread);
        let all: Vec<Config> = space.iter().collect();
        for (config, score) in all.iter().zip(online.score(&all)) {
            assert_eq!(score.failure > 0.5, config.positions()[0] == 2, "{config:?}: {score:?}");
        }
    }
}

#[test]
fn a_pending_trial_takes_doubt_from_its_neighbours_most() {
    let (space, task) = (space(), task("new", "d"));
    let mut online = online(&task, &space, None, Aim::Predict);
    let configs = [[0, 0, 0], [0, 1, 0], [1, 5, 3]].map(|positions| space.projected(&positions).unwrap());
    let (before, after) = (online.score(&configs), online.score_after(&configs[..1], &configs));
    let kept = [0, 1, 2].map(|own| after[own].spread / before[own].spread);
    assert!(kept[0] < 0.2 && kept[0] < kept[1] && kept[1] < kept[2] && kept[2] <= 1.0, "{kept:?}");
    assert_eq!(before[1].mean, after[1].mean);
}

#[test]
fn a_few_trials_show_which_known_device_a_new_one_resembles() {
    let (space, model) = (space(), fit(&on_devices(&[0.0, 5.0], 150)).unwrap().model);
    for best in [0, 5] {
        let (known, new) = (task("same", &best.to_string()), task("same", "new"));
        assert_eq!(favourite(&mut online(&known, &space, Some(&model), Aim::Predict), &space), best);
        let mut online = online(&new, &space, Some(&model), Aim::Search);
        for config in [[0, 1, 0], [0, 4, 0]].map(|positions| space.projected(&positions).unwrap()) {
            online.observe(&config, &outcome(&config, best.into()));
        }
        assert_eq!(favourite(&mut online, &space), best);
    }
}

#[test]
fn a_network_that_has_it_backwards_is_overruled_by_four_trials() {
    let (space, model, new) = (space(), fit(&on_devices(&[0.0], 150)).unwrap().model, task("same", "new"));
    let mut online = online(&new, &space, Some(&model), Aim::Search);
    assert_eq!(favourite(&mut online, &space), 0);
    for config in [0, 1, 2, 3].map(|tile| space.projected(&[0, tile, 0]).unwrap()) {
        online.observe(&config, &outcome(&config, 5.0));
    }
    assert!(favourite(&mut online, &space) >= 3);
}

#[test]
fn fine_tuning_learns_a_new_device_and_knob_and_keeps_the_old() {
    let (old_data, mut new_data) = (on_devices(&[1.0], 200), on_devices(&[4.0], 100));
    let old = fit(&old_data).unwrap().model;
    for (number, trial) in new_data.trials.iter_mut().enumerate() {
        let settings = trial.settings.iter().map(|(name, value)| (name, value.clone()));
        trial.settings = settings.chain([("new_knob", (number % 2).into())]).collect();
    }
    let options = TrainOptions { from: Some(&old), ..TrainOptions::default() };
    let tuned = train(&new_data, &options, &AtomicBool::new(false), |_| {}).unwrap().model;
    let tuned = Model::from_bytes(&tuned.to_bytes().unwrap()).unwrap();
    let correlation = |model, data| evaluate(model, data, None).unwrap().overall.rank_correlation.unwrap();
    assert!(correlation(&old, &new_data) < 0.2);
    assert!(correlation(&tuned, &new_data) > 0.9 && correlation(&tuned, &old_data) > 0.85);
    assert!(tuned.encoder.width() > old.encoder.width() && tuned.provenance().trials == 300);
}

#[test]
fn a_file_of_format_1_opens_and_predicts_what_its_weights_say() {
    let header = serde_json::json!({
        "provenance": {"version": "0.1.0", "trials": 10, "kernels": [], "devices": [], "kernel_ids": [], "input_ids": []},
        "encoder": {"width": 2, "views": {"config": {"tile": [
            {"position": 0, "transform": "log2", "mean": 1.0, "scale": 2.0},
            {"position": 1, "transform": {"rank": [1, 2]}, "mean": 0.0, "scale": 1.0},
        ]}}},
        "hidden": [],
        "members": 1,
    });
    let tensors = serde_json::json!({
        "0.heads.weight": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
        "0.heads.bias": {"dtype": "F32", "shape": [3], "data_offsets": [24, 36]},
    })
    .to_string();
    let numbers = [4.0f32, 0.0, 0.0, 0.0, 0.0, 0.0, 0.5, 0.0, 0.0].map(f32::to_le_bytes);
    let parts = [
        format!("{header}\n").into_bytes(),
        (tensors.len() as u64).to_le_bytes().into(),
        tensors.into(),
        numbers.concat(),
    ];
    let payload = parts.concat();
    let model =
        Model::from_bytes(&[b"FORETUNE\x01\0\0\0", &blake3::hash(&payload).as_bytes()[..], &payload].concat()).unwrap();

    let (space, task) = (space(), task("new", "d"));
    let tile_of_8 = space.projected(&[0, 3, 0]).unwrap();
    let mean = online(&task, &space, Some(&model), Aim::Predict).score(&[tile_of_8])[0].mean;
    assert!((mean - (4.0 * (3.0 - 1.0) / 2.0 + 0.5)).abs() < 1e-5, "{mean}");
    let options = TrainOptions { from: Some(&model), ..TrainOptions::default() };
    assert_eq!(
        train(&records([1.0], 30), &options, &AtomicBool::new(false), |_| {}).unwrap().model.provenance().trials,
        40
    );
}
