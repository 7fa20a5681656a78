//! Generated CUDA without a GPU: it is compiled by NVIDIA's compilers, and run on the emulator in `cuda/`.

use std::collections::BTreeSet;
use std::process::Command;

use foretune_compiler::{Kernel, SearchTask, Target};
use foretune_core::{Body, DType, Featurizer, Gpu, GpuLanguage, SeededRng, Stages};
use foretune_measure::Built;
use foretune_tensor::{Pattern, Sparse};
use rand::SeedableRng;

use crate::support::driver::{Build, Case};
use crate::support::exported_program::*;
use crate::support::gpu::*;
use crate::support::gpu_schedules::{DENSE_SCHEDULES, random_dense_program};
use crate::support::random_expression::Expression;
use crate::support::random_input::Input;
use crate::support::random_program::{Program, baseline_cuda, random_nest_program};
use crate::support::sandbox::*;
use crate::support::search_tasks::*;

/// The matrix's rows are so long that every way of splitting one is in the space.
fn long_row_task(expression: &Expression, dtype: DType) -> SearchTask {
    search_task(expression, dtype, cuda_target(), generate_sparse("uniform:rows=3,cols=5000,degree=4500"))
}

fn random_program_where(seed: u64, condition: &str) -> Program {
    let mut rng = SeededRng::seed_from_u64(seed);
    let expression = Expression::random_matrix_kernel(seed, &mut rng);
    let dtype = if seed % 4 == 3 { DType::F64 } else { DType::F32 };
    let task = long_row_task(&expression, dtype);
    let config = task.space().narrowed(&[], &[condition.to_owned()]).unwrap().sample_sequentially(&mut rng).unwrap();
    Program { expression, dtype, task, config }
}

/// Half of the programs are in CSR, where most of the space's knobs are.
fn random_program(seed: u64) -> Program {
    random_program_where(seed, if seed % 8 < 4 { "format == 'csr'" } else { "format != 'csr'" })
}

fn random_candidates(count: u64) -> Vec<Stages> {
    (0..count).map(|seed| random_program(seed).stages()).collect()
}

#[test]
fn nvrtc_13_compiles_300_random_configurations_for_sm_80_sm_90_and_sm_100() {
    let mut candidates = random_candidates(300 - 2 * DENSE_SCHEDULES.len() as u64);
    candidates.extend((0..2 * DENSE_SCHEDULES.len()).map(|number| random_dense_program(number as u64).0.stages()));
    for architecture in ["sm_80", "sm_90", "sm_100"] {
        let built = compile_with_nvrtc(&candidates, "cu13/lib", architecture);
        assert_eq!(Vec::from_iter(built.iter().filter_map(Built::failure).cloned()), [], "{architecture}");
    }
}

#[test]
fn nvrtc_12_compiles_random_configurations_and_blames_only_the_broken_one() {
    const BROKEN: usize = 5;
    let mut candidates = random_candidates(24);
    let Body::Launches(program) = &mut candidates[BROKEN].body else { panic!("a GPU job has launches") };
    program.source += "__global__ void broken() { no_such_name++; }";
    let built = compile_with_nvrtc(&candidates, "cuda_nvrtc/lib", "sm_80");
    let failed: Vec<usize> = (0..built.len()).filter(|&position| built[position].failure().is_some()).collect();
    assert_eq!(failed, [BROKEN]);
    assert!(built[BROKEN].failure().unwrap().message.contains("no_such_name"));
}

#[test]
fn nvcc_compiles_exports_without_a_warning() {
    let products = [0, 1, 4, 5].map(random_program).into_iter();
    let products = products.chain([random_dense_program(DENSE_SCHEDULES.len() as u64 - 1).0]);
    // These seeds give a stencil, SDDMM, MTTKRP and a reduction that is split among blocks.
    let nests = [6, 9, 12, 18].map(|seed| random_nest_program(seed, baseline_cuda).0);
    for program in products.chain(nests) {
        let sandbox = Sandbox::new();
        write_export(&sandbox, &program.task, &program.config);
        let mut nvcc = Command::new(nvidia_package("cu13/bin").join("nvcc"));
        succeeds(
            nvcc.args(["-O3", "-arch=sm_90", "-Werror", "all-warnings", "-c", "op.cu"]).current_dir(sandbox.path(".")),
        );
        assert!(sandbox.path("op.o").exists());
    }
}

/// Names the paths that a program takes through the lowering and the packer.
fn code_paths(Program { expression, task, config, .. }: &Program) -> BTreeSet<String> {
    let settings = task.space().settings(config);
    let kernel = if expression.dense_columns() > 1 { "spmm" } else { "spmv" };
    let split = settings.get("split").unwrap();
    let is_set = |name: &str| settings.is(name, true) || settings.count(name).is_some_and(|count| count > 1);
    let switches = ["bucket", "stage", "vector", "tile", "unroll"].map(|name| format!("{name} {}", is_set(name)));
    let choices = [
        format!("{:?} {}", settings.get("reduction"), is_set("bucket")),
        // Every piece length above the shortest, which is 64, takes the same path.
        format!("pieces {:?}", settings.count("long_rows").map(|length| length.min(65))),
        format!("{:?}", settings.get("index_bits")),
    ];
    switches.into_iter().chain(choices).map(|path| format!("{kernel} by {split}: {path}")).collect()
}

/// Of 600 random programs, this selects the first 10 and each later one that takes a new code path. It verifies every
/// second one, starting at `parity`, so that two tests can share the work.
fn assert_emulated_programs_are_correct(parity: usize) {
    let mut covered_paths = BTreeSet::new();
    let mut selected = Vec::new();
    for seed in 0..600 * rounds() {
        let program = random_program_where(seed, "format == 'csr' and split != 'merge_path'");
        let covered_before = covered_paths.len();
        covered_paths.extend(code_paths(&program));
        if covered_paths.len() > covered_before || seed < 10 * rounds() {
            selected.push((seed, program));
        }
    }
    assert!(
        covered_paths.len() >= 64 && selected.len() < 60 * rounds() as usize,
        "{} code paths in {} programs",
        covered_paths.len(),
        selected.len()
    );
    for (seed, program) in selected.into_iter().skip(parity).step_by(2) {
        let exported = program.export(Build::Host(EMULATOR_FLAGS));
        let mut rng = SeededRng::seed_from_u64(seed);
        let mut matrices: Vec<Input> = (0..5).map(|_| Input::random(2, &mut rng)).collect();
        let long_rows = [3, 4200, 0, 300, 64, 65].map(|length| (0..length).map(|entry| entry * 7 % 9).collect());
        matrices.push(Input { has_duplicates: true, ..Input::matrix(9, long_rows) });
        let cases: Vec<Case> = matrices.into_iter().map(|matrix| exported.random_case(matrix, &mut rng)).collect();
        assert!(
            exported.verify(&cases, 1).iter().all(|variant| variant.starts_with("tuned")),
            "{}",
            exported.description
        );
    }
}

#[test]
fn the_first_half_of_the_cuda_schedules_match_the_reference_on_the_emulator() {
    assert_emulated_programs_are_correct(0);
}

#[test]
fn the_second_half_of_the_cuda_schedules_match_the_reference_on_the_emulator() {
    assert_emulated_programs_are_correct(1);
}

#[test]
fn a_matrix_too_wide_for_16_bit_indices_takes_the_variant_with_64_bit_offsets() {
    let task = long_row_task(&Expression::spmv(), DType::F32);
    let config = resolve_config(&task, r#"{"index_bits": 16}"#);
    let program = ExportedProgram::new(Expression::spmv(), DType::F32, &task, &config, Build::Host(EMULATOR_FLAGS));
    let mut rng = SeededRng::seed_from_u64(0);
    let cases = [65_536, 65_537].map(|cols| program.random_case(Input::matrix(cols, [vec![0, cols - 1]]), &mut rng));
    let variants = program.verify(&cases, 1);
    assert!(variants[0].starts_with("tuned") && variants[1].starts_with("general"), "{variants:?}");
}

#[test]
fn a_run_in_the_callers_workspace_shares_no_memory_with_another() {
    const LENGTH: u64 = 9001;
    let kernel = Kernel::parse("sum.ft", "dense x[N]\noutput total\ntotal = x[i]").unwrap();
    let task = dense_task(&kernel, &[("N", LENGTH)], cuda_target());
    for condition in ["pieces > 1 and not single_launch", "single_launch"] {
        let split_reduction = task.space().narrowed(&[], &[condition.to_owned()]).unwrap().starting_point().unwrap();
        let sandbox = Sandbox::new();
        write_export(&sandbox, &task, &split_reduction);
        let arguments = format!("-std=c++17 {EMULATOR_FLAGS} -DLENGTH={LENGTH} -I. -o sum");
        let mut compiler = sandbox.program("c++".as_ref(), &arguments);
        succeeds(compiler.arg("-I").arg(fixture("cuda")).arg(fixture("c/caller_workspace.cpp")));
        succeeds(&mut Command::new(sandbox.path("sum")));
    }
}

#[test]
fn no_cuda_configuration_exceeds_the_devices_limits() {
    let gpu = Gpu { max_block_threads: 256, max_shared_bytes: 4096, ..Gpu::baseline(GpuLanguage::Cuda) };
    let mut rng = SeededRng::seed_from_u64(0);
    for (expression, dtype) in [(Expression::spmv(), DType::F32), (Expression::spmm(48), DType::F64)] {
        let task = search_task(&expression, dtype, Target::Gpu(gpu), generate_sparse("rmat:scale=8"));
        let mut max_shared_bytes = 0;
        let in_csr = task.space().narrowed(&[], &["format == 'csr'".to_owned()]).unwrap();
        for config in
            [task.space(), &in_csr].repeat(300).into_iter().map(|space| space.sample_sequentially(&mut rng).unwrap())
        {
            let program = gpu_program(task.job(&config).unwrap().stages);
            let array_bytes = program.source.lines().filter(|line| line.contains("__shared__")).map(|line| {
                let length: usize = line.split(['[', ']']).nth(1).unwrap().parse().unwrap();
                length * if line.contains("ft_real") { dtype.bytes() } else { size_of::<i32>() }
            });
            max_shared_bytes = max_shared_bytes.max(array_bytes.sum());
            assert!(program.launches.iter().all(|launch| launch.block[0] <= 256));
        }
        assert_eq!(max_shared_bytes, 4096);
    }
}

#[test]
fn the_features_of_gpu_spmv_match_a_worked_example() {
    // There are 160 rows of 6 entries. Four threads share a row in 2 iterations, so each of 5 blocks takes 32 rows.
    let gpu = Gpu {
        multiprocessors: Some(4),
        threads_per_multiprocessor: Some(2048),
        blocks_per_multiprocessor: Some(8),
        ..Gpu::baseline(GpuLanguage::Cuda)
    };
    let entries = (0..160).flat_map(|row| (0..6).map(move |col| (row, 8 * col)));
    let matrix = Sparse::from(Pattern::from_entries(160, 48, entries.collect()));
    let task = search_task(&Expression::spmv(), DType::F32, Target::Gpu(gpu), matrix);
    let features = task.features(&resolve_config(&task, r#"{"block_threads": 128, "row_lanes": 4, "unroll": 2}"#));
    for (name, expected) in [
        ("wave_efficiency", 5.0 / 8.0),
        ("occupancy", 8.0 * 128.0 / 2048.0),
        ("lane_use", 6.0 / 8.0),
        ("log_instruction_parallelism", 2f32.ln()),
        ("log_warp_parallelism", 5f32.ln()),
        ("log_total_parallelism", 10f32.ln()),
        // An entry takes a quarter of a sector of values, a quarter of indices and a whole sector of x. A row takes two
        // more.
        ("log_arithmetic_per_global_transaction", (2.0 * 960.0 / (1.5 * 960.0 + 320.0f32)).ln()),
    ] {
        assert!((features.get(name).unwrap() - expected).abs() < 1e-5, "{name} is {:?}", features.get(name));
    }
    assert_eq!(features.get("log_arithmetic_per_shared_transaction"), None);
}
