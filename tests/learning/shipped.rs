//! The model and the trials that come with Foretune.

use std::collections::BTreeSet;
use std::fs;

use foretune::{DEFAULT_MAX_INTERFERENCE, Sources, discard_disturbed, shipped_model};
use serde_json::{Value, json};

use crate::support::gpu::with_software_adapter;
use crate::support::sandbox::*;

const TYPICAL_SPMV: &str = "spmv --input A=rmat:scale=12,degree=12";

#[test]
fn the_shipped_model_is_small_and_was_trained_on_exactly_the_shipped_trials() {
    let files = fs::read_dir(fixture("../datasets")).unwrap().map(|entry| entry.unwrap().path());
    let files = Vec::from_iter(files.filter(|path| path.extension().is_some_and(|extension| extension == "parquet")));
    let mut records = Sources::read(&files, &Default::default()).unwrap().records;
    assert_eq!(discard_disturbed(&mut records, DEFAULT_MAX_INTERFERENCE), 6);
    let model = shipped_model();
    assert!(fs::metadata(fixture("../models/cost.model")).unwrap().len() < 5_000_000);
    assert!(records.trials.len() >= 15_000 && records.trials.len() == model.provenance().trials);
    assert!(records.by_task().into_keys().all(|task| model.provenance().covers(task)));
    assert!(records.inputs.values().all(|input| input.images.is_some()));
    let files =
        ["../kernels", "../benchmarks/programs"].into_iter().flat_map(|folder| fs::read_dir(fixture(folder)).unwrap());
    let kernels = files.filter_map(|file| Some(file.unwrap().file_name().to_str()?.strip_suffix(".ft")?.to_owned()));
    assert_eq!(model.provenance().kernels, BTreeSet::from_iter(kernels));
}

#[test]
fn the_shipped_model_guides_generated_kernels_unless_told_otherwise() {
    let sandbox = Sandbox::new();
    for (options, model) in [
        ("", json!("shipped")),
        ("--model none", Value::Null),
        ("--isolated", Value::Null),
        ("--isolated --model shipped", json!("shipped")),
    ] {
        assert_eq!(
            sandbox.json(&format!("tune spmv --input {SMALL_MATRIX} --budget 2 {options}"))["model"],
            model,
            "{options}"
        );
    }
    sandbox.copy_example("matvec");
    assert_eq!(sandbox.json("predict matvec/kernel.toml")["model"], Value::Null);
}

#[test]
fn the_shipped_models_predictions_have_intervals_and_analytical_estimates_have_none() {
    let sandbox = Sandbox::new();
    for prediction in sandbox.json(&format!("predict {TYPICAL_SPMV} --top 3"))["predictions"].as_array().unwrap() {
        let [low, time, high] = [&prediction["interval_ms"][0], &prediction["time_ms"], &prediction["interval_ms"][1]]
            .map(|time| time.as_f64().unwrap());
        assert!(
            0.0 < low && low < time && time < high && prediction["speedup_over_default"].as_f64().unwrap() > 1.0,
            "{prediction}"
        );
    }
    assert_eq!(
        sandbox.json(&format!("predict {TYPICAL_SPMV} --model none"))["predictions"][0]["interval_ms"],
        Value::Null
    );
    // The file that `predict` writes is a valid list for `collect`.
    sandbox.run(&format!("predict {TYPICAL_SPMV} --top 2 --output best.csv"));
    assert_eq!(sandbox.json(&format!("collect {TYPICAL_SPMV} --configs best.csv"))["new_trials"], 2);
}

#[test]
fn the_shipped_model_warns_of_kernels_and_patterns_outside_its_training_data() {
    let sandbox = Sandbox::new();
    sandbox.write("transpose.ft", "dense A[64, 64]\noutput B[64, 64]\nB[i, j] = A[j, i]");
    let warns_of =
        |line: &str, gap: &str| sandbox.json(&format!("predict {line}"))["outside_model"].to_string().contains(gap);
    assert!(
        warns_of("transpose.ft", "this kernel") && warns_of("spmv --input A=uniform:rows=3,degree=1", "such a pattern")
    );
    assert!(!warns_of(TYPICAL_SPMV, "this kernel") && !warns_of(TYPICAL_SPMV, "such a pattern"));
    let stderr = sandbox.stderr("tune transpose.ft --budget 1");
    assert!(stderr.contains("outside the model's data, which lack this kernel"));
}

#[test]
fn the_analytical_estimate_guides_on_a_kind_of_device_that_the_shipped_model_has_not_seen() {
    let line = format!("tune spmv --input {SMALL_MATRIX} --device wgpu --budget 2");
    let stderr = with_software_adapter().stderr(&line);
    assert!(stderr.contains("no trials on wgpu devices, so this starts from the analytical estimate"));
}

#[test]
fn the_shipped_model_can_be_fine_tuned_and_evaluated_by_name() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("collect spmv --input {SMALL_MATRIX} --samples 16 --sampling guided"));
    let trained = sandbox.json("train --from shipped --output mine --rounds 2");
    assert_eq!(trained["trials"], shipped_model().provenance().trials + 16);
    assert_eq!(sandbox.json("evaluate")["inputs_seen_in_training"], 0);
    assert_eq!(sandbox.json("evaluate --model mine")["inputs_seen_in_training"], 1);
    sandbox.write("other.csv", "unroll,time\n1,2\n2,1\n");
    assert!(sandbox.error("evaluate other.csv").contains("give --model or --split"));
}
