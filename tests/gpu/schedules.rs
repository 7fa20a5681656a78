//! Each kind of GPU schedule matches the reference: on the CUDA emulator, and on wgpu where WGSL can express it.

use std::fs;

use foretune::{Device, Request, Workload};
use foretune_core::{CudaGpu, DType, SeededRng};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::support::cuda_kernels::with_compiler_only;
use crate::support::driver::{Build, Case};
use crate::support::exported_program::*;
use crate::support::gpu::*;
use crate::support::gpu_schedules::*;
use crate::support::random_expression::Expression;
use crate::support::random_input::Input;
use crate::support::random_program::{Products, Program};
use crate::support::sandbox::*;
use crate::support::search_tasks::*;

const EMULATED: Build<'_> = Build::Host(EMULATOR_FLAGS);

/// A band with holes, which every format accepts.
fn band(rng: &mut SeededRng) -> Input {
    let size: usize = *[33, 64, 101].choose(rng).unwrap();
    let row = |row: usize| (row.saturating_sub(40)..size.min(row + 40)).filter(|_| rng.random_bool(0.9)).collect();
    Input::matrix(size, Vec::from_iter((0..size).map(row)))
}

/// Rows that span several stretches of a merge path, among runs of empty rows that fill one.
fn uneven_rows() -> Input {
    let lengths = [3, 6200, 0, 300].into_iter().chain([0; 900]).chain([64, 65, 1]);
    Input {
        has_duplicates: true,
        ..Input::matrix(9, lengths.map(|length| (0..length).map(|entry| entry * 7 % 9).collect()))
    }
}

/// Verifies every second one of the sparse schedules, starting at `parity`, so that two tests can share the work.
fn assert_sparse_schedules_are_correct(parity: u64) {
    for number in (parity..SPARSE_SCHEDULES.len() as u64 * rounds()).step_by(2) {
        let (program, mut rng) = random_sparse_program(number);
        let (exported, settings) = (program.export(EMULATED), program.task.space().settings(&program.config));
        let mut matrices = vec![band(&mut rng), band(&mut rng)];
        matrices.extend((0..4).map(|_| Input::random(2, &mut rng)).chain([uneven_rows()]));
        let mut cases: Vec<Case> = matrices.into_iter().map(|matrix| exported.random_case(matrix, &mut rng)).collect();
        // The first case keeps its equal values in `update`, and the second loses them.
        let [kept, lost, ..] = &mut cases[..] else { unreachable!() };
        if settings.is("coded", true) {
            let [first, second] = &mut kept.sparse_values;
            first.fill(0.5);
            second.fill(-2.0);
            lost.sparse_values[0].fill(3.0);
        }
        let variants = exported.verify(&cases, 1);
        assert!(variants[..2].iter().all(|name| name.starts_with("tuned")), "{}\n{variants:?}", exported.description);
    }
}

#[test]
fn the_first_half_of_the_sparse_schedules_match_the_reference_on_the_emulator() {
    assert_sparse_schedules_are_correct(0);
}

#[test]
fn the_second_half_of_the_sparse_schedules_match_the_reference_on_the_emulator() {
    assert_sparse_schedules_are_correct(1);
}

fn verify_dense(exported: &ExportedProgram, rng: &mut SeededRng) {
    // Cases alternate between aligned and misaligned arrays.
    exported.verify(&Vec::from_iter((0..2).map(|_| exported.random_case(Input::random(0, rng), rng))), 1);
}

#[test]
fn the_dense_schedules_match_the_reference_on_the_emulator() {
    for number in 0..DENSE_SCHEDULES.len() as u64 * rounds() {
        let (program, mut rng) = random_dense_program(number);
        verify_dense(&program.export(EMULATED), &mut rng);
    }
}

#[test]
fn a_convolution_runs_on_tensor_cores() {
    let (expression, mut rng) = (Expression::convolution([9, 6, 10], 3, 1), SeededRng::seed_from_u64(0));
    let task = search_task(&expression, DType::F64, cuda_target(), None);
    let config =
        task.space().narrowed(&[], &["tensor_cores".to_owned()]).unwrap().sample_sequentially(&mut rng).unwrap();
    verify_dense(&Program { expression, dtype: DType::F64, task, config }.export(EMULATED), &mut rng);
}

#[test]
#[should_panic(expected = "found NaN")]
fn a_pipeline_that_does_not_wait_for_its_copies_fails_on_the_emulator() {
    let (Program { expression, dtype, task, config }, mut rng) = random_dense_program(3);
    let sandbox = Sandbox::new();
    write_export(&sandbox, &task, &config);
    let source = fs::read_to_string(sandbox.path("op.cu")).unwrap();
    sandbox.write("op.cu", source.replace("ft_wait_for_copies<0>();", "ft_wait_for_copies<1>();"));
    verify_dense(&ExportedProgram::from_files(sandbox, expression, dtype, EMULATED), &mut rng);
}

#[test]
fn an_export_that_needs_a_later_gpu_says_so_and_does_not_build_for_an_earlier_one() {
    let (program, _) = random_dense_program(5);
    let sandbox = Sandbox::new();
    write_export(&sandbox, &program.task, &program.config);
    let header = fs::read_to_string(sandbox.path("op.h")).unwrap();
    assert!(header.contains("compute capability 8.0") && header.contains("KiB of shared memory"), "{header}");
    let nvcc = nvidia_package("cu13/bin").join("nvcc");
    let output = sandbox.program(&nvcc, "-arch=sm_75 -c op.cu").output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("Build with -arch=sm_80"));
}

#[test]
fn the_schedules_that_wgsl_can_express_verify_on_wgpu() {
    let sandbox = with_software_adapter();
    let sparse =
        SPARSE_SCHEDULES.into_iter().filter(|(.., is_portable)| *is_portable).map(|(condition, products, _)| {
            let kernel = if products == Products::Spmm { "spmm --size N=12" } else { "spmv" };
            (format!("{kernel} --input A=banded:rows=301,band=40"), condition.to_owned())
        });
    // With all of the adapter's buffers, a remainder fits too.
    let remainder =
        ("spmv --input A=banded:rows=301,band=40 --adapter-limits".to_owned(), "format == 'diagonal'".to_owned());
    let dense = DENSE_SCHEDULES.into_iter().filter(|(_, is_portable)| *is_portable).map(|(condition, _)| condition);
    let dense = dense.chain(["stage_d0 and transpose_d0"]).map(|condition| {
        ("matmul --size M=45 --size N=71 --size K=68".to_owned(), condition.replace("d0", "A").replace("d1", "B"))
    });
    for (number, (task, condition)) in sparse.chain([remainder]).chain(dense).enumerate() {
        let options = format!("collect {task} --device wgpu --samples 2 --sampling uniform --dataset d{number} --json");
        let output = succeeds(sandbox.command(&options).args(["--where", &condition]));
        let report: serde_json::Value = serde_json::from_str(&output).unwrap();
        assert!(report["new_trials"] == 2 && report["failures"] == serde_json::json!([]), "{condition}\n{report:#}");
    }
}

#[test]
fn cusparse_is_compared_in_its_sliced_and_blocked_formats() {
    let mut sandbox = with_cuda(13);
    sandbox.write("transposed.ft", "sparse A[M, K]\ndense x[M]\noutput y[K]\ny[k] = A[i, k] * x[i]");
    for (kernel, format) in [("spmv", "SELL"), ("transposed.ft", "BSR"), ("spmm --size N=3", "BSR")] {
        sandbox.set("CUSPARSE_FORMAT", format);
        let report =
            sandbox.json(&format!("tune {kernel} --input A=banded:rows=36,band=4 --device cuda --budget 1 --compare"));
        assert!(report["comparison"]["algorithm"].as_str().is_some_and(|name| name.contains(format)), "{report:#}");
    }
}

#[test]
fn default_operands_exceed_the_gpus_cache() {
    let description = "name = 'Large cache'\ncompute_capability = 8.0\nmultiprocessors = 8\nclock_mhz = 1000\nbandwidth_gbs = 500\nl2_mib = 20";
    let device = Device::described_gpu(&CudaGpu::from_toml(description).unwrap()).unwrap();
    let load = |request: Request| Workload::load(&request, &device).unwrap();
    assert_eq!(load(Request::new("gemv")).task.sizes, [("M".to_owned(), 4096), ("N".to_owned(), 2048)].into());
    assert_eq!(load(Request::new("gemv").size("N", 8)).task.sizes["M"], 2048);
    assert!(load(Request::new("spmv")).input.unwrap().nonzeros as usize * 8 > 20 << 20);
}

#[test]
fn a_parameter_that_the_device_lacks_is_refused_with_the_reason() {
    let sandbox = with_compiler_only();
    for (line, reason) in [
        ("space matmul --target cuda --fix async_stages=3", "compute capability 8.0"),
        ("space spmv --target wgsl --where cache_hints", "WGSL cannot express it"),
        ("predict matmul --gpu H100 --size M=64 --where tensor_cores", "--dtype f64"),
    ] {
        assert!(sandbox.error(line).contains(reason), "{line}");
    }
}

#[test]
fn a_named_gpus_space_and_source_need_no_device() {
    let sandbox = Sandbox::new();
    let has_tensor_cores = |gpu: &str| {
        let space = sandbox.json(&format!("space matmul --size M=128 --dtype f64 --gpu {gpu}"));
        space["parameters"].as_array().unwrap().iter().any(|parameter| parameter["name"] == "tensor_cores")
    };
    assert!(has_tensor_cores("H100") && !has_tensor_cores("T4"));
    let emitted = sandbox.json("emit matmul --size M=128 --dtype f64 --gpu H100 --fix tensor_cores=true");
    assert!(emitted["source"].as_str().unwrap().contains("mma.sync"));
}

#[test]
fn tensor_cores_in_a_single_launch_have_an_estimate() {
    let options =
        "--gpu A100 --dtype f64 --size M=256 --fix tensor_cores=true --fix single_launch=true --top 4 --compiles 4";
    let messages = with_compiler_only().stderr(&format!("predict matmul {options}"));
    assert!(messages.contains("Compiled and analysed") && !messages.contains("No estimate"), "{messages}");
}
