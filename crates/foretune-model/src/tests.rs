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
    Outcome::Measured(Timing {
        samples_ms: vec![cost.exp()],
        control_ms: 2.0,
        cut_short: false,
        timer: Default::default(),
    })
}

fn records(densities: impl IntoIterator<Item = f64>, samples: usize) -> Records {
    let (space, mut rng, mut records) = (space(), SeededRng::seed_from_u64(0), Records::default());
    for density in densities {
        let (id, summary) = (density.to_string(), [("density", density as f32)].into_iter().collect());
        records
            .inputs
            .insert(id.clone(), InputInfo { id: id.clone(), name: id.clone(), rows: 1, cols: 1, nonzeros: 1, summary });
        let task = Arc::new(Task {
            kernel: "made-up".into(),
            kernel_id: "k".into(),
            sizes: Default::default(),
            dtype: Some(DType::F32),
            input_id: id.clone(),
            device_id: "d".into(),
            threads: 1,
            cache: CacheMode::Warm,
        });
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
    let mut online = OnlineModel::new(&space, &Misleading, Some(&pattern), Some(&trained.model));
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
fn measurements_overrule_a_misleading_prior() {
    let (space, pattern, mut rng) = (space(), Features::default(), SeededRng::seed_from_u64(1));
    let mut online = OnlineModel::new(&space, &Misleading, Some(&pattern), None);
    let configs: Vec<Config> = space.iter().filter(|config| config.positions()[..2] == [0, 3]).collect();
    let before = online.score(&configs);
    assert!(before[0].mean > before[3].mean);

    for config in (0..30).map(|_| space.sample(&mut rng).unwrap()) {
        online.observe(&config, &outcome(&config, 3.0));
    }
    let after = online.score(&configs);
    assert!(after[0].mean < after[3].mean && after[0].spread < before[0].spread);
    let broken: Vec<Config> = space.iter().filter(|config| config.positions()[0] == 2).collect();
    let mean_failure =
        |scores: &[foretune_core::Score]| scores.iter().map(|s| s.failure).sum::<f64>() / scores.len() as f64;
    assert!(mean_failure(&online.score(&broken)) > mean_failure(&after));
}
