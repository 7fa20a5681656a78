//! The real binary on Mesa's software Vulkan adapter. It shows results, and no timings.

use std::fs;
use std::process::Command;

use foretune_core::SeededRng;
use rand::SeedableRng;

use crate::exported::rounds;
use crate::harness::*;
use crate::random_expression::Expression;
use crate::random_input::Input;

pub fn with_software_adapter() -> Sandbox {
    let drivers = fs::read_dir("/usr/share/vulkan/icd.d").expect("scripts/test installs mesa-vulkan-drivers").flatten();
    let lavapipe = drivers
        .map(|driver| driver.path())
        .filter(|path| path.file_name().unwrap().to_string_lossy().starts_with("lvp_icd"));
    let mut sandbox = Sandbox::new();
    sandbox.set("VK_DRIVER_FILES", std::env::join_paths(lavapipe).unwrap());
    sandbox.set("MESA_SHADER_CACHE_DIR", compiled("shaders"));
    sandbox
}

/// Ten configurations of each of fifteen expressions, each on a matrix of its own.
fn random_configurations_verify(half: u64) {
    let sandbox = with_software_adapter();
    for number in (half..30 * rounds()).step_by(2) {
        let mut rng = SeededRng::seed_from_u64(number);
        let expression = match number % 3 {
            0 => Expression::spmv(),
            1 => Expression::random_spmm(&mut rng),
            _ => Expression::random_product(&mut rng),
        };
        // Every fifth has rows long enough to be split.
        let long_rows = Input::matrix(4300, [3, 4200, 0, 300, 64, 65].map(|length| (0..length).collect()), false);
        sandbox.write("op.ft", expression.text());
        sandbox.write("a.mtx", if number % 5 == 0 { long_rows } else { Input::awkward(2, &mut rng) }.file().1);
        let report = sandbox.json(&format!(
            "collect op.ft --input A=a.mtx --device wgpu --samples 10 --sampling uniform --dataset d{number}"
        ));
        assert!(
            report["new_trials"] == 10 && report["failures"] == serde_json::json!([]),
            "{}\n{report:#}",
            expression.text()
        );
    }
}

#[test]
fn three_hundred_random_configurations_verify_first_half() {
    random_configurations_verify(0);
}

#[test]
fn three_hundred_random_configurations_verify_second_half() {
    random_configurations_verify(1);
}

#[test]
fn models_move_between_the_gpu_and_the_cpu() {
    let sandbox = with_software_adapter();
    sandbox.run(&format!("collect spmv --input {SMALL} --device wgpu --samples 20"));
    assert!(sandbox.trials().iter().all(|trial| trial.task.threads == 0 && trial.features.get("occupancy").is_some()));
    let trained = sandbox.json("train --output gpu.model --device wgpu --rounds 1");
    assert!(trained["trained_on"].as_str().unwrap().contains("llvmpipe"));
    sandbox.run("train --output cpu.model --rounds 1");

    // The same steps from the same weights must end in the same place, up to rounding.
    let predicted = |model: &str| {
        let report =
            sandbox.json(&format!("predict spmv --input {SMALL} --device wgpu --isolated --top 1 --model {model}"));
        report["predictions"][0]["time_ms"].as_f64().unwrap().ln()
    };
    let (gpu, cpu, untrained) = (predicted("gpu.model"), predicted("cpu.model"), predicted("none"));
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
    sandbox.run(&format!("tune spmm --size N=5 --input {SMALL} --device wgpu --budget 3 --export out"));
    let check =
        "check spmm --size N=5 --input A=uniform:rows=3,cols=9000,degree=5000 --device wgpu --exported out/spmm.json";
    assert!(sandbox.run(check).starts_with("The export was verified"));
    sandbox.write("out/spmm.wgsl", sandbox.read("out/spmm.wgsl").replace("= 0.0f", "= 1.0f"));
    assert!(sandbox.error(check).contains("wrong_result"));
}

#[test]
fn more_blocks_than_a_dimension_holds_are_folded() {
    let config = r#"{"row_lanes":32,"block_threads":64}"#;
    let line =
        format!("measure spmv --input A=uniform:rows=131075,degree=1 --device wgpu --timeout 5m --config {config}");
    assert_eq!(with_software_adapter().json(&line)["outcome"], "measured");
}

#[test]
fn each_obstacle_is_named_and_auto_never_takes_a_software_adapter() {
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
    let (sandbox, script) = (with_software_adapter(), fixture("../scripts/gpu-check"));
    let mut rng = SeededRng::seed_from_u64(5);
    let mut matrices = std::iter::repeat_with(|| Input::awkward(2, &mut rng)).filter(|matrix| matrix.entries.len() > 9);
    ["a", "b"]
        .into_iter()
        .for_each(|name| sandbox.write(&format!("my matrices/{name}.mtx"), matrices.next().unwrap().file().1));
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
