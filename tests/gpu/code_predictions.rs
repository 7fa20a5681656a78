//! `predict --gpu`, with NVIDIA's compiler and no driver.

use serde_json::{Value, json};

use crate::support::cuda_kernels::*;
use crate::support::sandbox::*;

fn predict_gather(sandbox: &Sandbox, options: &str, strides: &[u32]) -> Vec<Value> {
    let configs = strides.iter().map(|stride| Gather { stride: *stride, block: 256, unused: 0 }.settings());
    sandbox.write("configs.json", Value::from_iter(configs).to_string());
    sandbox.json(&format!("predict gather.toml --configs configs.json {options}"))["predictions"]
        .as_array()
        .unwrap()
        .clone()
}

fn time_ms(prediction: &Value) -> f64 {
    prediction["time_ms"].as_f64().unwrap()
}

#[test]
fn a_strided_copy_takes_the_time_of_its_sectors() {
    let sandbox = with_compiler_only();
    let strides = [1, 4, 8];
    for (stride, prediction) in strides.iter().zip(predict_gather(&sandbox, "--gpu A100-PCIE-40GB", &strides)) {
        let over_memory = time_ms(&prediction) / Gather { stride: *stride, block: 256, unused: 0 }.memory_ms();
        assert!((0.7..1.6).contains(&over_memory), "{prediction:#}");
        // A load takes four sectors for each step of the stride, and a store takes four.
        assert_eq!(prediction["profile"]["sectors_per_request"], f64::from(4 * stride + 4) / 2.0);
        let [low, high] = [0, 1].map(|end| prediction["interval_ms"][end].as_f64().unwrap());
        assert!(low < time_ms(&prediction) && time_ms(&prediction) < high, "{prediction:#}");
    }
    let printed = sandbox.run("predict gather.toml --configs configs.json --gpu A100");
    assert!(
        printed.contains("bound by DRAM bandwidth") && printed.contains("18.0 sectors a request, 22% used"),
        "{printed}"
    );
}

#[test]
fn the_fastest_are_found_among_few_compiles() {
    let report = with_compiler_only().json("predict gather.toml --gpu H100 --compiles 40 --top 2");
    assert_eq!(report["predictions"][0]["config"]["STRIDE"], 1, "{report:#}");
    assert_eq!(report["screening"]["compiles"], 40);
}

#[test]
fn every_built_in_kernel_has_an_estimate() {
    let sandbox = with_compiler_only();
    for kernel in ["spmv", "spmm", "sddmm", "mttkrp", "matmul", "conv2d", "jacobi", "gemv", "reduce"] {
        let report = sandbox.json(&format!("predict {kernel} --gpu 4090 --compiles 6 --top 1"));
        assert_eq!(report["screening"]["no_estimate"], json!({}), "{kernel}");
        assert!(report["predictions"][0]["profile"]["bound"].is_string(), "{report:#}");
    }
}

#[test]
fn a_sparse_kernel_is_followed_on_its_own_matrix() {
    let sandbox = with_compiler_only();
    sandbox.write("default.json", "[{}]");
    let coalescing = |input: &str| {
        let report = sandbox.json(&format!("predict spmv --input A={input} --gpu H100 --configs default.json"));
        report["predictions"][0]["profile"]["coalescing"].as_f64().unwrap()
    };
    assert!(coalescing("banded:rows=20000,band=16") > 1.5 * coalescing("uniform:rows=20000,degree=33"));
}

#[test]
fn a_file_describes_a_gpu_that_the_catalogue_lacks() {
    let sandbox = with_compiler_only();
    let time_with = |bandwidth_gbs: u32| {
        let keys = "name = 'Mine'\ncompute_capability = 8.9\nmultiprocessors = 100\nclock_mhz = 2000\nl2_mib = 4";
        sandbox.write("mine.toml", format!("\u{feff}{keys}\r\nbandwidth_gbs = {bandwidth_gbs}\r\n"));
        time_ms(&predict_gather(&sandbox, "--gpu mine.toml", &[8])[0])
    };
    assert!((1.8..2.1).contains(&(time_with(200) / time_with(400))));

    sandbox.edit("mine.toml", "clock_mhz = 2000", "clock_mhz = 2");
    assert!(sandbox.error("predict gather.toml --gpu mine.toml").contains("`clock_mhz` is 2, and must be from 100"));
}

#[test]
fn what_cannot_be_predicted_is_refused_by_name() {
    let sandbox = with_compiler_only();
    sandbox.copy_example("matvec");
    sandbox.write("doubles.toml", sandbox.read("gather.toml").replace("f32", "f64"));
    for (line, expected) in [
        ("doubles.toml --gpu A100", "f64"),
        ("gather.toml --gpu A1OO", "The nearest names are NVIDIA A100"),
        ("gather.toml --gpu MI250X", "does not run CUDA"),
        ("gather.toml --gpu absent.toml", "absent.toml"),
        ("matvec/kernel.toml --gpu A100", "CUDA"),
    ] {
        let message = sandbox.error(&format!("predict {line}"));
        assert!(message.contains(expected), "{line}: {message}");
    }
}

#[test]
fn a_configuration_that_cannot_be_followed_is_named_and_the_others_are_predicted() {
    let sandbox = with_compiler_only();
    sandbox.edit("gather.cu", "    if (i < n)", "    while (STRIDE == 3 && atomicAdd((int *)y, 0) != 7) {}\n    if (STRIDE == 4) static_assert(STRIDE != 4);\n    if (i < n)");
    let predictions = predict_gather(&sandbox, "--gpu A100", &[2, 3, 4]);
    assert!(time_ms(&predictions[0]) > 0.0);
    for (prediction, expected) in predictions[1..].iter().zip(["the loop at", "static assertion"]) {
        assert!(prediction["time_ms"].is_null(), "{prediction:#}");
        assert!(prediction["no_estimate"].as_str().unwrap().contains(expected), "{prediction:#}");
    }

    sandbox.run("predict gather.toml --configs configs.json --gpu A100 --output out.csv");
    let table = sandbox.read("out.csv");
    assert!(table.lines().next().unwrap().contains("bound_by") && table.contains("the loop at"), "{table}");
    assert_eq!(sandbox.json("predict gather.toml --gpu A100 --compiles 48")["predictions"][0]["config"]["STRIDE"], 1);
}

#[test]
fn an_analysis_is_kept_only_for_the_same_operands() {
    let sandbox = with_compiler_only();
    sandbox.edit("gather.toml", r#"value = "N""#, r#"value = "USED""#);
    sandbox.edit("gather.toml", "N = 4194304", "N = 4194304, USED = 4194304");
    let time_with = |used: u32| time_ms(&predict_gather(&sandbox, &format!("--gpu A100 --size USED={used}"), &[8])[0]);
    assert!(time_with(4194304) > 2.0 * time_with(4096));
}
