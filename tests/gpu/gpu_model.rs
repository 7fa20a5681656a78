//! The analytical model of loop nests on a GPU: against cases worked by hand, and against what NVRTC reports.

use std::process::Command;

use foretune_compiler::{SearchTask, Target};
use foretune_core::{Featurizer, Gpu, GpuLanguage, SeededRng, stats};
use rand::SeedableRng;

use crate::support::gpu::{gpu_program, nvidia_package, with_software_adapter};
use crate::support::sandbox::*;
use crate::support::search_tasks::{built_in_kernel, dense_task, resolve_config};

/// This GPU needs 2,000 GB/s x 500 ns = 1 MB in flight to saturate its memory.
fn example_gpu() -> Gpu {
    Gpu {
        multiprocessors: Some(10),
        threads_per_multiprocessor: Some(2048),
        blocks_per_multiprocessor: Some(32),
        registers_per_multiprocessor: Some(65_536),
        shared_bytes_per_multiprocessor: Some(32 << 10),
        bandwidth_gbs: Some(2000.0),
        latency_ns: Some(500.0),
        ..Gpu::baseline(GpuLanguage::Cuda)
    }
}

fn built_in_task(name: &str, sizes: &[(&str, u64)], gpu: Gpu) -> SearchTask {
    dense_task(&built_in_kernel(name), sizes, Target::Gpu(gpu))
}

/// Compares features with their expected values, which are given without the logarithm.
fn assert_features(task: &SearchTask, settings: &str, expected: &[(&str, f32)]) {
    let features = task.features(&resolve_config(task, settings));
    for (name, expected) in expected {
        let actual = features.get(name).map(|value| if name.starts_with("log_") { value.exp() } else { value });
        assert!(
            actual.is_some_and(|actual| (actual / expected - 1.0).abs() < 1e-4),
            "{name} is {actual:?}, not {expected}, for {settings}"
        );
    }
}

#[test]
fn the_eight_gpu_features_match_a_worked_matmul() {
    // A block has 16 x 16 threads with 4 x 4 outputs each, so there are 4 x 4 blocks. Each stages 64 x 16 of A and 16 x
    // 64 of B, 4 times.
    let task = built_in_task("matmul", &[("M", 256), ("N", 256), ("K", 64)], example_gpu());
    let tiled = r#""threads_i": 16, "threads_j": 16, "lanes": 1, "pieces": 1, "tile_i": 4, "tile_j": 4, "vector": 1, "coarsen": 1,
                   "stage_A": true, "stage_B": true, "step": 16"#;
    let arithmetic = 2.0 * 256.0 * 256.0 * 64.0;
    let warps = 16.0 * 8.0;
    // Each block loads 4 x 2 x 1024 elements and stores 4096, at 8 to a sector.
    let global = 16.0 * (8192.0 + 4096.0) / 8.0;
    // A warp stores 4 x 8 rows of banks. In each of 64 iterations it loads 4 of B, each 16 neighbours, and 4 of A, each
    // from 2 rows.
    let shared = |conflicts_in_a: f32| warps * (32.0 + 64.0 * (4.0 + 4.0 * conflicts_in_a));
    assert_features(
        &task,
        &format!("{{{tiled}}}"),
        &[
            ("wave_efficiency", 16.0 / 20.0),
            // Four blocks of 8 kB fit.
            ("occupancy", 4.0 * 256.0 / 2048.0),
            ("log_instruction_parallelism", 16.0),
            ("log_warp_parallelism", 1.6 * 8.0),
            ("log_total_parallelism", 16.0 * 1.6 * 8.0),
            ("register_reuse", 16.0 / 8.0),
            ("log_arithmetic_per_global_transaction", arithmetic / global),
            ("log_arithmetic_per_shared_transaction", arithmetic / shared(1.0)),
        ],
    );

    // With steps of 32, A's two rows fall on one bank, until a pad moves them apart.
    let longer = tiled.replace(r#""step": 16"#, r#""step": 32"#);
    for (pad, conflicts) in [(0, 2.0), (1, 1.0)] {
        let expected = [("log_arithmetic_per_shared_transaction", arithmetic / shared(conflicts))];
        assert_features(&task, &format!(r#"{{{longer}, "pad": {pad}}}"#), &expected);
    }
}

#[test]
fn loads_that_do_not_coalesce_cost_a_sector_each() {
    let task = built_in_task("gemv", &[("M", 64), ("N", 64)], example_gpu());
    let per_transaction = |settings, transactions: f32| {
        assert_features(
            &task,
            settings,
            &[("log_arithmetic_per_global_transaction", 2.0 * 64.0 * 64.0 / transactions)],
        );
    };
    // With one thread per row, each of 2 warps takes 32 sectors of A and one of x in each of 64 iterations, and stores
    // 4.
    per_transaction(r#"{"threads_i": 64, "lanes": 1, "pieces": 1, "coarsen": 1}"#, 2.0 * (64.0 * 33.0 + 4.0));
    // With one warp per row, each of 64 warps takes 4 sectors of both operands in 2 iterations, and stores one.
    per_transaction(r#"{"threads_i": 2, "lanes": 32, "pieces": 1, "coarsen": 1}"#, 64.0 * (2.0 * 8.0 + 1.0));
}

#[test]
fn the_default_is_the_smallest_coarsening_factor_that_saturates_memory() {
    // 10 multiprocessors x 64 warps x 128 bytes are 82 kB in flight for each load of a thread, which is 164 GB/s.
    // Coarser threads take more registers, which leave 48 warps or fewer.
    for (bandwidth_gbs, chosen) in [(150.0, 1), (200.0, 2), (400.0, 4)] {
        let task =
            built_in_task("reduce", &[("N", 1 << 26)], Gpu { bandwidth_gbs: Some(bandwidth_gbs), ..example_gpu() });
        let coarsening = task.coarsening().unwrap();
        assert_eq!(coarsening.factors[0].throughput.bytes_in_flight, 81_920.0);
        assert_eq!(coarsening.chosen, chosen, "{coarsening:#?}");
        assert_eq!(task.space().settings(&task.default_config()).count("coarsen"), Some(chosen));
    }
    // A small grid only gets smaller, so more loads in a thread do not help.
    assert_eq!(
        built_in_task("jacobi", &[("Z", 1), ("Y", 8), ("X", 1024)], example_gpu()).coarsening().unwrap().chosen,
        1
    );
}

#[test]
fn predict_shows_each_coarsening_factor_for_loop_nests_and_matrix_products() {
    let sandbox = with_software_adapter();
    for (kernel, parameter) in [("gemv", "coarsen"), ("sddmm", "coarsen"), ("spmm", "unroll")] {
        let line = format!("predict {kernel} --device wgpu --top 1");
        let coarsening = &sandbox.json(&line)["coarsening"];
        assert!(
            coarsening["knob"] == parameter && coarsening["factors"][2]["gigabytes_per_second"].as_f64() > Some(0.0),
            "{coarsening:#}"
        );
        assert!(sandbox.run(&line).contains(&format!("The default is {parameter}={}.", coarsening["chosen"])));
        assert!(sandbox.json(&format!("{line} --fix {parameter}=1")).get("coarsening").is_none());
    }
}

#[test]
fn registers_and_shared_memory_are_as_nvrtc_reports_them() {
    let sandbox = Sandbox::new();
    let toolkit = nvidia_package("cu13");
    let mut rng = SeededRng::seed_from_u64(0);
    let mut compile = Command::new("cc");
    compile
        .arg(fixture("c/nvrtc_report.c"))
        .arg(format!("-I{}/include", toolkit.display()))
        .arg(toolkit.join("lib/libnvrtc.so.13"));
    succeeds(compile.arg("-o").arg(sandbox.path("report")));

    let mut log_errors = Vec::new();
    for kernel in ["matmul", "conv2d", "jacobi", "gemv", "reduce"] {
        let task = built_in_task(kernel, &[], example_gpu());
        for config in (0..12 * rounds()).map(|_| task.space().sample_sequentially(&mut rng).unwrap()) {
            let program = gpu_program(task.job(&config).unwrap().stages);
            sandbox.write("kernel.cu", program.text());
            let mut report = sandbox.program(&sandbox.path("report"), "");
            let log = succeeds(
                report
                    .env("LD_LIBRARY_PATH", toolkit.join("lib"))
                    .stdin(std::fs::File::open(sandbox.path("kernel.cu")).unwrap()),
            );
            let line = log.split("_launch0").last().unwrap().lines().find(|line| line.contains("Used")).unwrap();
            let reported = |unit: &str| {
                line.split_once(unit).map_or(0.0, |(text, _)| text.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            };

            let features = task.features(&config);
            let settings = task.space().settings(&config);
            let shared_bytes = f64::from(features.get("shared_share").unwrap()) * example_gpu().max_shared_bytes as f64;
            // Each of up to three arrays may be moved to a multiple of 16 bytes.
            assert!(
                (-0.1..32.0).contains(&(reported(" bytes smem") - shared_bytes)),
                "{kernel} {settings}: {shared_bytes}, and {line}"
            );
            log_errors.push((f64::from(features.get("log_registers").unwrap()) - reported(" registers").ln()).abs());
        }
    }
    log_errors.sort_by(f64::total_cmp);
    let [median, ninth_decile] = [stats::median(&log_errors), log_errors[log_errors.len() * 9 / 10]].map(f64::exp);
    assert!(
        median < 1.25 && ninth_decile < 1.7,
        "registers are off by {median} in the median, and by {ninth_decile} at the ninth decile"
    );
}
