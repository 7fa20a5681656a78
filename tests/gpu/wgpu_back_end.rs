//! The real binary on Mesa's software Vulkan adapter. These tests check results, and no timings.

use std::fs;
use std::process::Command;

use foretune_compiler::CompileError;
use foretune_core::{DType, SeededRng};
use foretune_measure::WgslRequirements;
use rand::SeedableRng;

use crate::support::gpu::gpu_program;
use crate::support::gpu::with_software_adapter;
use crate::support::random_expression::Expression;
use crate::support::random_input::Input;
use crate::support::random_program::tuning_input;
use crate::support::sandbox::*;
use crate::support::search_tasks::{try_search_task, wgsl_target};

/// Verifies ten configurations of every second one of 30 expressions, starting at `parity`, each on a different matrix.
fn assert_random_configurations_verify(parity: u64) {
    let sandbox = with_software_adapter();
    for seed in (parity..30 * rounds()).step_by(2) {
        let mut rng = SeededRng::seed_from_u64(seed);
        let expression = Expression::random_matrix_kernel(seed, &mut rng);
        // Every fifth matrix has rows long enough to be split.
        let long_rows = Input::matrix(4300, [3, 4200, 0, 300, 64, 65].map(|length| (0..length).collect()));
        sandbox.write("op.ft", expression.text());
        sandbox.write("a.mtx", if seed % 5 == 0 { long_rows } else { Input::random(2, &mut rng) }.file_text());
        let report = sandbox.json(&format!(
            "collect op.ft --input A=a.mtx --device wgpu --adapter-limits --samples 10 --sampling uniform --dataset d{seed}"
        ));
        assert!(
            report["new_trials"] == 10 && report["failures"] == serde_json::json!([]),
            "{}\n{report:#}",
            expression.text()
        );
    }
}

#[test]
fn an_expression_with_more_buffers_than_every_adapter_binds_is_exported_only_on_request() {
    let sandbox = with_software_adapter();
    sandbox.write(
        "op.ft",
        "sparse A[M, K]\ndense d[M]\ndense x[K]\ndense b[M]\ndense c[M]\ndense e[M]\noutput y[M]\n\
         y[i] = d[i] * A[i, k] * x[k] + b[i] + c[i] + e[i]",
    );
    let tune = "tune op.ft --input A=uniform:rows=9,degree=2 --device wgpu --budget 1 --export out";
    assert!(sandbox.error(tune).contains("needs 9 buffers") && sandbox.trials().is_empty());
    sandbox.run(&format!("{tune} --adapter-limits"));
    assert!(sandbox.read("out/op.json").contains("\"maxStorageBuffersPerShaderStage\": 11"));
}

#[test]
fn the_first_half_of_300_random_configurations_verify_on_wgpu() {
    assert_random_configurations_verify(0);
}

#[test]
fn the_second_half_of_300_random_configurations_verify_on_wgpu() {
    assert_random_configurations_verify(1);
}

#[test]
fn a_model_trains_alike_on_the_gpu_and_the_cpu_and_guides_both() {
    let sandbox = with_software_adapter();
    sandbox.run(&format!("collect spmv --input {SMALL_MATRIX} --device wgpu --samples 20"));
    assert!(sandbox.trials().iter().all(|trial| trial.task.threads == 0 && trial.features.get("occupancy").is_some()));
    let trained = sandbox.json("train --output gpu.model --device wgpu --rounds 1");
    assert!(trained["trained_on"].as_str().unwrap().contains("llvmpipe"));
    sandbox.run("train --output cpu.model --rounds 1");

    // The same steps from the same weights must give the same model, up to rounding.
    let predicted = |model: &str| {
        let report = sandbox
            .json(&format!("predict spmv --input {SMALL_MATRIX} --device wgpu --isolated --top 1 --model {model}"));
        report["predictions"][0]["time_ms"].as_f64().unwrap().ln()
    };
    let gpu = predicted("gpu.model");
    let cpu = predicted("cpu.model");
    let untrained = predicted("none");
    assert!((gpu - cpu).abs() < 0.1 * (cpu - untrained).abs(), "{gpu} {cpu} {untrained}");
    for (model, device) in [("gpu.model", "cpu"), ("cpu.model", "wgpu")] {
        let report =
            sandbox.json(&format!("tune spmv --input A=banded:rows=99 --device {device} --model {model} --budget 3"));
        assert!(report["device_kind"] == device && outcomes(&report) == ["measured"; 3]);
    }
}

#[test]
fn an_export_runs_from_its_files_on_another_matrix_and_a_damaged_one_does_not() {
    let sandbox = with_software_adapter();
    sandbox.run(&format!("tune spmm --size N=5 --input {SMALL_MATRIX} --device wgpu --budget 3 --export out"));
    let check =
        "check spmm --size N=5 --input A=uniform:rows=3,cols=9000,degree=5000 --device wgpu --exported out/spmm.json";
    assert!(sandbox.run(check).starts_with("The export was verified"));
    sandbox.write("out/spmm.wgsl", sandbox.read("out/spmm.wgsl").replace("= 0.0f", "= 1.0f"));
    assert!(sandbox.error(check).contains("wrong_result"));
}

#[test]
fn a_space_keeps_to_the_limits_of_every_adapter_and_an_export_names_those_that_it_needs() {
    let sandbox = with_software_adapter();
    let tune =
        format!("tune spmv --input {SMALL_MATRIX} --device wgpu --fix block_threads=512 --budget 1 --export out");
    assert!(sandbox.error(&tune).contains("block_threads"));
    sandbox.run(&format!("{tune} --adapter-limits"));
    let description: serde_json::Value = serde_json::from_str(&sandbox.read("out/spmv.json")).unwrap();
    let limits = &description["limits"];
    let module = sandbox.read("out/spmv.wgsl");
    assert!(limits["maxComputeInvocationsPerWorkgroup"] == 512 && limits["maxComputeWorkgroupSizeX"] == 512);
    assert_eq!(limits["maxStorageBuffersPerShaderStage"], module.matches("var<storage").count());
    assert!(description["features"] == serde_json::json!([]) && module.contains(&format!("requiredLimits: {limits}")));

    // The dense operand has 5000 elements, and every other buffer is tiny.
    let scalar = description["input_limits"]["maxStorageBufferBindingSize"].as_str().unwrap();
    let prepare = "spmv_prepare(1, 5000, (int32_t[]){0, 1}, (int32_t[]){7}, (float[]){1})";
    let main = format!("int main(void) {{ return spmv_scalar({prepare}, \"{scalar}\") != 20000; }}");
    sandbox.write("main.c", format!("#include \"out/spmv.c\"\n{main}"));
    succeeds(&mut sandbox.program("cc".as_ref(), "main.c -o main"));
    succeeds(&mut Command::new(sandbox.path("main")));
}

#[test]
fn no_configuration_needs_more_than_the_limits_of_its_space() {
    let target = wgsl_target();
    let mut max_workgroup_bytes = 0;
    for seed in 0..60 * rounds() {
        let rng = &mut SeededRng::seed_from_u64(seed);
        let expression =
            if seed % 2 == 0 { Expression::random_spmm(rng) } else { Expression::random_nest(seed / 2, rng) };
        let task = match try_search_task(&expression, DType::F32, target, tuning_input(&expression)) {
            Err(CompileError::TooManyBuffers { .. }) => continue,
            task => task.unwrap(),
        };
        for config in (0..8).map(|_| task.space().sample_sequentially(rng).unwrap()) {
            let program = gpu_program(task.job(&config).unwrap().stages);
            let requirements = WgslRequirements::of(&program).unwrap();
            assert_eq!(
                requirements.first_exceeded_limit(),
                None,
                "{}{}",
                expression.text(),
                task.space().settings(&config)
            );
            let storage = requirements.limits.iter().find(|limit| limit.name == "maxComputeWorkgroupStorageSize");
            max_workgroup_bytes = storage.unwrap().needed.max(max_workgroup_bytes);
        }
    }
    assert!(max_workgroup_bytes > 4096, "{max_workgroup_bytes}");
}

const WIDE_KERNEL: &str = "@group(0) @binding(0) var<storage, read_write> y: array<f32>;
var<workgroup> staged: array<f32, THREADS + 1>;
@compute @workgroup_size(THREADS) fn fill(@builtin(local_invocation_index) i: u32) {
    staged[i] = f32(i) + subgroupMax(1.0);
    if i < 9 { y[i] = staged[i]; }
}";
const WIDE_MANIFEST: &str =
    "source = 'fill.wgsl'\nentry = 'fill'\nparameters.THREADS = [64, 512]\nlaunch = { grid = [1] }
arguments = [{ name = 'y', type = 'f32', length = 9, access = 'out' }]";

#[test]
fn a_hand_written_kernel_keeps_to_the_limits_of_every_adapter_and_its_export_names_its_features() {
    let sandbox = with_software_adapter();
    sandbox.write("fill.wgsl", WIDE_KERNEL);
    sandbox.write("kernel.toml", WIDE_MANIFEST);
    let report = sandbox.json("tune kernel.toml --device wgpu --export out");
    assert_eq!(outcomes(&report), ["measured", "compile_error"]);
    assert!(report["trials"][1]["message"].as_str().unwrap().contains("maxComputeInvocationsPerWorkgroup must be 512"));
    let exported = sandbox.read("out/fill.wgsl");
    for needed in [r#""maxComputeWorkgroupStorageSize":272"#, r#""maxBufferSize":36"#, r#"Features: ["subgroups"]"#] {
        assert!(exported.contains(needed), "{exported}");
    }
    assert_eq!(outcomes(&sandbox.json("tune kernel.toml --device wgpu --adapter-limits")), ["measured"]);
}

#[test]
fn more_blocks_than_a_grid_dimension_holds_are_folded_into_another() {
    let config = r#"{"row_lanes":32,"block_threads":64}"#;
    let line =
        format!("measure spmv --input A=uniform:rows=131075,degree=1 --device wgpu --timeout 5m --config {config}");
    assert_eq!(with_software_adapter().json(&line)["outcome"], "measured");
}

#[test]
fn each_limitation_of_wgpu_is_named_and_auto_never_takes_a_software_adapter() {
    let sandbox = with_software_adapter();
    assert_eq!(sandbox.json("space spmv")["device_kind"], "cpu");
    assert!(sandbox.run("devices").contains("software, so `auto` never picks it"));
    for (line, expected) in [
        ("tune spmv --device wgpu --dtype f64", "WGSL has no portable f64"),
        ("tune spmv --device wgpu:9", "there is no wgpu:9: this machine has 1"),
        ("tune spmm --size N=200000 --device wgpu", "the buffer `B` needs 6.55 GB"),
        ("tune spmv --device wgpu --compare", "there is nothing to compare with"),
        ("train --device cuda --output m", "training runs on --device cpu or wgpu"),
    ] {
        let error = sandbox.error(line);
        assert!(error.contains(expected), "{line}\n{error}");
    }
    assert!(Sandbox::new().error("tune spmv --device wgpu").contains("no Vulkan, Metal or DirectX 12 adapter"));
    assert!(sandbox.trials().is_empty());
}

#[test]
fn gpu_check_runs_to_its_end_and_names_every_built_in_kernel() {
    let sandbox = with_software_adapter();
    let script = fixture("../scripts/gpu-check");
    let mut rng = SeededRng::seed_from_u64(5);
    let mut matrices = std::iter::repeat_with(|| Input::random(2, &mut rng)).filter(|matrix| matrix.entries.len() > 9);
    ["a", "b"]
        .into_iter()
        .for_each(|name| sandbox.write(&format!("my matrices/{name}.mtx"), matrices.next().unwrap().file_text()));
    let mut check = sandbox.program(&script, "");
    let output = check
        .args(["my matrices", "wgpu"])
        .env("QUICK", "1")
        .env("FORETUNE", env!("CARGO_BIN_EXE_foretune"))
        .output()
        .unwrap();
    let summary = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{summary}{}", String::from_utf8_lossy(&output.stderr));

    let listing = succeeds(Command::new("tar").arg("-tf").arg(sandbox.path("gpu-check.tar.gz")));
    assert!(listing.contains("gpu-check/summary.txt") && listing.contains("gpu-check/dataset/trials/"));
    for kernel in
        fs::read_dir(fixture("../kernels")).unwrap().flatten().map(|entry| entry.path()).filter(|path| path.is_file())
    {
        assert!(summary.contains(&format!("ok: verify {} ", kernel.file_stem().unwrap().display())), "{kernel:?}");
    }
}
