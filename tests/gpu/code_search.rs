//! Searches and training that draw on a CUDA kernel's compiled code.

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use serde_json::Value;

use crate::support::cuda_kernels::*;
use crate::support::gpu::{TINY, nvidia_package, with_cuda};
use crate::support::sandbox::*;

const A100: &str = "NVIDIA A100-PCIE-40GB";

/// Made-up times that follow the memory traffic, with a little from the size of a block.
fn plausible_ms(config: Gather) -> f64 {
    config.memory_ms() * (1.2 + 4.0 / f64::from(config.block))
}

#[test]
fn a_replay_with_the_source_measures_the_best_region_first() {
    let sandbox = with_compiler_only();
    sandbox.write("A100.json", gather_cache(A100, plausible_ms));
    let line = "tune --replay A100.json --kernel gather.toml --model shipped --budget 1 --compiles 48";
    for seed in 0..4 {
        let report = sandbox.json(&format!("{line} --seed {seed}"));
        assert_eq!(report["best"]["config"]["STRIDE"], 1, "{report:#}");
        assert_eq!(report["screening"]["compiles"], 48);
    }
    assert!(sandbox.run(line).contains("By its compiled code, the best is bound by"));
}

#[test]
fn trials_take_over_from_an_estimate_that_is_wrong() {
    let sandbox = with_compiler_only();
    sandbox.write("A100.json", gather_cache(A100, |config| 1.0 / plausible_ms(config)));
    let report = sandbox.json("tune --replay A100.json --kernel gather.toml --budget 20");
    assert_eq!(report["best"]["config"]["STRIDE"], 8, "{report:#}");
}

#[test]
fn a_search_goes_on_if_no_code_can_be_followed() {
    let sandbox = with_compiler_only();
    sandbox.edit("gather.cu", "    if (i < n)", "    while (atomicAdd((int *)y, 0) != 7) {}\n    if (i < n)");
    sandbox.write("A100.json", gather_cache(A100, plausible_ms));
    let printed = sandbox.run("tune --replay A100.json --kernel gather.toml --budget 12");
    assert!(printed.contains("Tried 12 of 80") && printed.contains("No estimate for 4: the loop at"), "{printed}");
}

#[test]
fn a_replay_refuses_records_of_another_kernel_or_of_an_unknown_gpu() {
    let sandbox = with_compiler_only();
    sandbox.write("other.json", gather_cache(A100, plausible_ms).replace("BLOCK", "WIDTH"));
    assert!(sandbox.error("tune --replay other.json --kernel gather.toml").contains("they vary `WIDTH`"));

    sandbox.write("lab.json", gather_cache("node 7", plausible_ms));
    assert!(sandbox.error("tune --replay lab.json --kernel gather.toml").contains("--gpu"));
    sandbox.run("tune --replay lab.json --kernel gather.toml --gpu A100 --budget 1");
}

fn predicted_ms(sandbox: &Sandbox, model: &str) -> f64 {
    sandbox.write("one.json", Gather { stride: 5, block: 128, unused: 0 }.settings().to_string());
    let report = sandbox.json(&format!("predict gather.toml --gpu A100-PCIE-40GB --configs one.json --model {model}"));
    report["predictions"][0]["time_ms"].as_f64().unwrap()
}

#[test]
fn training_corrects_the_estimate_and_keeps_the_earlier_kernels() {
    let sandbox = with_compiler_only();
    sandbox.write("A100.json", gather_cache(A100, |config| 3.0 * plausible_ms(config)));
    let recorded_ms = 3.0 * plausible_ms(Gather { stride: 5, block: 128, unused: 0 });
    assert!(predicted_ms(&sandbox, "shipped") < 0.5 * recorded_ms);

    for options in ["--code-only", "--rounds 2"] {
        let report =
            sandbox.json(&format!("train A100.json --kernel gather.toml --from shipped --output my.model {options}"));
        let kernels = report["code"]["kernels"].as_array().unwrap();
        assert!(kernels.contains(&"gather".into()) && kernels.contains(&"spmv".into()), "{report:#}");
        let error = predicted_ms(&sandbox, "my.model") / recorded_ms - 1.0;
        assert!(error.abs() < 0.25, "{options}: {error}");
    }
}

#[test]
fn training_on_code_never_discards_a_models_own_networks() {
    let sandbox = with_compiler_only();
    sandbox.write("A100.json", gather_cache(A100, plausible_ms));
    let other = gather_cache(A100, plausible_ms).replace("STRIDE", "P").replace("BLOCK", "Q").replace("UNUSED", "R");
    sandbox.write("other.json", other.replace("gather", "other"));
    sandbox.write("rows.csv", "P,Q,R\n3,64,0\n");
    sandbox.run("train other.json --output my.model --rounds 2");
    let predict = || sandbox.json("predict --model my.model --configs rows.csv");
    let before = predict();

    let line = "train A100.json --kernel gather.toml --from my.model --output my.model";
    assert!(sandbox.error(line).contains("--code-only"));
    sandbox.run(&format!("{line} --code-only"));
    assert_eq!(predict(), before);
}

#[test]
fn only_timings_of_one_cuda_gpu_take_the_named_one() {
    let sandbox = with_compiler_only();
    sandbox.write("A100.json", gather_cache(A100, plausible_ms));
    sandbox.write("MI250X.json", gather_cache("AMD Instinct MI250X", plausible_ms));
    for (files, expected) in [("MI250X.json", "not made with CUDA"), ("A100.json MI250X.json", "--gpu names one GPU")] {
        let message =
            sandbox.error(&format!("train {files} --kernel gather.toml --gpu A100 --code-only --output my.model"));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn evaluate_scores_each_part_of_the_model() {
    let sandbox = with_compiler_only();
    sandbox.write("A100.json", gather_cache(A100, |config| 3.0 * plausible_ms(config)));
    let report = sandbox.json("evaluate A100.json --kernel gather.toml --code");
    let rows = report["code"].as_array().unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["method"])), ["estimate", "network", "both", "new_trials"]);
    let figure = |row: usize, name: &str| rows[row][name].as_f64().unwrap();
    assert!(figure(0, "rank_correlation") > 0.8, "{report:#}");
    assert!(figure(0, "relative_error") > 0.5 && figure(3, "relative_error") < 0.2, "{report:#}");
}

#[test]
fn timings_that_cannot_be_of_the_source_are_named_and_not_trained_on() {
    let sandbox = with_compiler_only();
    let train = |time_ms: &dyn Fn(Gather) -> f64| -> (String, Value) {
        sandbox.write("A100.json", gather_cache(A100, time_ms));
        let line = "train A100.json --kernel gather.toml --code-only --output my.model";
        (sandbox.stderr(line), sandbox.json(line)["code"]["timings"].clone())
    };
    let (warnings, timings) = train(&plausible_ms);
    assert!(!warnings.contains("left out") && timings == 80, "{warnings}");

    let (warnings, timings) = train(&|config| if config.stride == 8 { 0.001 } else { plausible_ms(config) });
    assert!(
        warnings.contains("10 trials are left out, because they break the hardware's") && timings == 70,
        "{warnings}"
    );
    // Those outside the sample are found too, and the networks are not trained on them.
    let report = sandbox.json("train A100.json --kernel gather.toml --compiles 8 --rounds 1 --output my.model");
    assert_eq!(report["trials"], 70);

    let (warnings, timings) = train(&|config| if config.unused == 1 { 1.0 } else { plausible_ms(config) });
    assert!(warnings.contains("Only those with UNUSED=0 belong to this source") && timings == 40, "{warnings}");
}

#[test]
fn an_export_of_trials_trains_the_view_of_a_built_in_kernel() {
    let sandbox = with_compiler_only();
    std::fs::copy(fixture("../datasets/cuda-h200.parquet"), sandbox.path("h200.parquet")).unwrap();
    let report = sandbox.json("train h200.parquet --kernel jacobi --compiles 12 --code-only --output my.model");
    assert!(report["code"]["kernels"] == Value::from(["jacobi"]) && report["code"]["timings"] == 12, "{report:#}");
    assert!(sandbox.error("train h200.parquet --kernel gather.toml --output my.model").contains("leave out --kernel"));
}

#[test]
fn tune_and_the_report_say_what_bounds_the_winner() {
    let mut sandbox = with_cuda(13);
    sandbox.set("REAL_NVRTC", nvidia_package("cu13/lib/libnvrtc.so.13"));
    let builtins = "libnvrtc-builtins.so.13.0";
    std::os::unix::fs::symlink(nvidia_package("cu13/lib").join(builtins), sandbox.path(builtins)).unwrap();
    sandbox.set("XDG_CACHE_HOME", sandbox.path("cache"));
    let line = format!("tune spmv {TINY} --device cuda --budget 3");
    let report = sandbox.json(&format!("{line} --compiles 6"));
    assert!(report["screening"]["compiles"] == 6 && report["profile"]["bound"].is_string(), "{report:#}");
    assert_eq!(outcomes(&report), ["measured"; 3]);

    sandbox.run("report --output report.html");
    let bound = &report_data(&sandbox.read("report.html"))["tasks"][0]["bound_by"];
    assert!(bound.is_string(), "{bound}");

    let report = sandbox.json(&format!("{line} --compiles 0"));
    assert!(report["screening"].is_null() && report["profile"].is_null(), "{report:#}");
}

/// Unpacks the data that a report's page draws.
fn report_data(page: &str) -> Value {
    let packed = page.split(r#"<script id="data" type="text/plain">"#).nth(1).unwrap().split('<').next().unwrap();
    serde_json::from_reader(GzDecoder::new(&BASE64_STANDARD.decode(packed).unwrap()[..])).unwrap()
}
