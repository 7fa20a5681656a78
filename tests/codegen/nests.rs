//! Seeded property tests of the whole language: random configurations of random expressions, on every back end.

use std::collections::BTreeSet;

use foretune_compiler::Target;
use foretune_core::{Featurizer, Gpu, GpuLanguage, SeededRng, Value};
use foretune_measure::Built;
use rand::{RngExt, SeedableRng};

use crate::support::driver::Build;
use crate::support::exported_program::*;
use crate::support::gpu::{compile_with_nvrtc, with_software_adapter};
use crate::support::random_expression::Expression;
use crate::support::random_input::Input;
use crate::support::random_program::*;
use crate::support::sandbox::*;

const CPU_TRANSFORMATIONS: &str = "along vector unroll tile outer block pack split cosplit innermost peel prefetch stream csf coo order sort entries index sum2";
const GPU_TRANSFORMATIONS: &str =
    "threads lanes slices pieces vector coarsen tile stage pad step prefetch buffers csf order sort sum2";
/// A transformation that none of this many further programs uses is taken to be missing from the spaces.
const MAX_EXTRA_PROGRAMS: u64 = 2000;

/// Returns the kinds of parameter that are not at their defaults, such as `tile` for `tile_a`, and the sparse format.
fn transformations(Program { task, config, .. }: &Program) -> BTreeSet<String> {
    let settings = task.space().settings(config);
    let changed = task
        .space()
        .parameters()
        .iter()
        .filter(|parameter| settings.get(&parameter.name).is_some_and(|value| value != parameter.default_value()));
    let kind = |name: &str| match (name, settings.get(name)) {
        ("format", Some(Value::Categorical(format))) => format.clone(),
        _ => name.split('_').next().unwrap().to_owned(),
    };
    changed.map(|parameter| kind(&parameter.name)).collect()
}

/// Verifies `count` programs, and then each later one that is the first to use one of the `required` transformations.
fn assert_exports_are_correct(first_seed: u64, count: u64, target: TargetGenerator, build: Build<'_>, required: &str) {
    let mut missing = BTreeSet::from_iter(required.split_whitespace().map(str::to_owned));
    let first_extra_seed = first_seed + count * rounds();
    for seed in first_seed..first_extra_seed + MAX_EXTRA_PROGRAMS {
        let is_extra = seed >= first_extra_seed;
        if is_extra && missing.is_empty() {
            return;
        }
        let (program, mut rng) = random_nest_program(seed, target);
        let used = transformations(&program);
        if is_extra && used.is_disjoint(&missing) {
            continue;
        }
        missing = &missing - &used;
        let modes = program.expression.modes;
        let inputs = Vec::from_iter((0..if modes > 0 { 6 } else { 3 }).map(|_| Input::random(modes, &mut rng)));
        let exported = program.export(build);
        let cases = Vec::from_iter(inputs.into_iter().map(|input| exported.random_case(input, &mut rng)));
        exported.verify(&cases, rng.random_range(1..=5));
    }
    panic!("no program used {missing:?}");
}

#[test]
fn c_exports_of_loop_nests_match_the_reference() {
    assert_exports_are_correct(0, 36, random_cpu, Build::Host(DOCUMENTED_FLAGS), CPU_TRANSFORMATIONS);
}

#[test]
fn c_exports_of_loop_nests_are_clean_under_address_sanitizer() {
    assert_exports_are_correct(1 << 20, 24, random_cpu, Build::Host(SANITIZER_FLAGS), CPU_TRANSFORMATIONS);
}

#[test]
fn c_exports_of_loop_nests_are_correct_on_other_processors() {
    assert_exports_are_correct(2 << 20, 9, random_cpu, Build::Host("-O2 -std=c99"), "");
    assert_exports_are_correct(3 << 20, 9, random_cpu, Build::Host("-O3 -march=haswell -fopenmp"), "");
    assert_exports_are_correct(4 << 20, 6, random_cpu, Build::Arm, "");
}

#[test]
fn cuda_exports_of_loop_nests_match_the_reference_on_the_emulator() {
    assert_exports_are_correct(5 << 20, 24, baseline_cuda, Build::Host(EMULATOR_FLAGS), GPU_TRANSFORMATIONS);
}

#[test]
fn nvrtc_compiles_random_loop_nests() {
    let candidates = Vec::from_iter((0..48 * rounds()).map(|seed| random_nest_program(seed, baseline_cuda).0.stages()));
    let built = compile_with_nvrtc(&candidates, "cu13/lib", "sm_90");
    assert_eq!(Vec::from_iter(built.iter().filter_map(Built::failure).cloned()), []);
}

/// This runs the real binary, and so tests the product's reference and control too.
fn assert_worker_verifies_random_nests(sandbox: &Sandbox, device: &str, first_seed: u64) {
    for seed in first_seed..first_seed + 24 * rounds() {
        let mut rng = SeededRng::seed_from_u64(seed);
        let expression = Expression::random_nest(seed, &mut rng);
        let mut input_option = String::new();
        if expression.modes > 0 {
            let input = Input::random(expression.modes, &mut rng);
            sandbox.write(input.file_name(), input.file_text());
            input_option = format!("--input A={}", input.file_name());
        }
        sandbox.write("op.ft", expression.text());
        let report = sandbox.json(&format!(
            "collect op.ft {input_option} --device {device} --samples 8 --sampling uniform --dataset d{seed}"
        ));
        assert!(
            report["new_trials"] != 0 && report["failures"] == serde_json::json!([]),
            "{}\n{report:#}",
            expression.text()
        );
    }
}

#[test]
fn random_loop_nests_verify_in_a_cpu_worker() {
    assert_worker_verifies_random_nests(&Sandbox::new(), "cpu", 6 << 20);
}

#[test]
fn random_loop_nests_verify_on_wgpu() {
    assert_worker_verifies_random_nests(&with_software_adapter(), "wgpu --adapter-limits", 7 << 20);
}

#[test]
fn every_space_has_a_valid_default_and_each_configuration_a_cost_estimate() {
    let small_gpu = |_: &mut SeededRng| {
        Target::Gpu(Gpu { max_block_threads: 256, max_shared_bytes: 16 << 10, ..Gpu::baseline(GpuLanguage::Cuda) })
    };
    // Each target takes three consecutive seeds, and so meets each of the three families of expressions.
    let targets = [random_cpu, baseline_cuda, small_gpu].into_iter().flat_map(|target| [target; 3]).cycle();
    for (number, target) in (0..300 * rounds()).zip(targets) {
        let (Program { task, config, expression, .. }, _) = random_nest_program((8 << 20) + number, target);
        let broken_rule = task.space().violated_by_default();
        assert!(broken_rule.is_none(), "{broken_rule:?}\n{}", expression.text());
        let features = task.features(&config);
        assert!(
            features.get("log_estimate").is_some() && task.job(&config).is_ok(),
            "{features:?}\n{}",
            expression.text()
        );
    }
}

/// With predictive commoning, gcc 12 makes each thread of this schedule write stale values over the other's outputs.
#[test]
fn the_c_compiler_adds_no_race_between_neighbouring_tiles() {
    let sandbox = Sandbox::new();
    let declarations = "dense A[M, M, M]\ndense B[M, M]\noutput D[M, M, M, M]\nsize M = 20";
    sandbox.write("op.ft", format!("{declarations}\nD[a, p, q, c] = A[a, p, q] * B[q, c]"));
    let config = r#"{"along":"q","vector":8,"tile_q":8,"split":"q","unroll_p":6,"tile_p":16,"innermost":"q"}"#;
    for _ in 0..10 {
        let report = sandbox.json(&format!("measure op.ft --device cpu --threads 2 --config {config}"));
        assert_eq!(report["outcome"], "measured", "{report:#}");
    }
}
