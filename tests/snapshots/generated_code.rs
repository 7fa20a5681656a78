//! The code that a worker is given: candidates, controls and references.

use foretune_compiler::{SearchTask, Target};
use foretune_core::{Body, Check, DType, Stages};

use crate::support::search_tasks::{cuda_target, wgsl_target};
use crate::support::snapshot::*;

const BLOCK_MATRIX: &str = "block:rows=320,block=16,degree=80";
/// It has too many columns for absolute 16-bit indices.
const WIDE_BANDED_MATRIX: &str = "banded:rows=66000,band=4";
/// Its rows are long enough for every way of splitting one.
const LONG_ROW_MATRIX: &str = "uniform:rows=3,cols=5000,degree=4500";

const SPMV: Problem = Problem::sparse("spmv", BLOCK_MATRIX);
const SPMM: Problem = Problem::sparse("spmm", BLOCK_MATRIX);
const SDDMM: Problem = Problem::sparse("sddmm", BLOCK_MATRIX);
const MTTKRP: Problem = Problem::sparse("mttkrp", "tensor:rows=20,cols=30,depth=40,degree=70");
const MATMUL: Problem = Problem::dense("matmul");
const CONV2D: Problem = Problem::dense("conv2d");
const JACOBI: Problem = Problem::dense("jacobi");
const GEMV: Problem = Problem::dense("gemv");
const REDUCE: Problem = Problem::dense("reduce");
const BUILT_IN: [Problem; 9] = [SPMV, SPMM, SDDMM, MTTKRP, MATMUL, CONV2D, JACOBI, GEMV, REDUCE];

const WIDE_SPMV: Problem = Problem::sparse("spmv", WIDE_BANDED_MATRIX);
const LONG_ROW_SPMV: Problem = Problem::sparse("spmv", LONG_ROW_MATRIX);
const LONG_ROW_SPMM: Problem = Problem::sparse("spmm", LONG_ROW_MATRIX);

/// A snapshot's name, the problem, and the parameters that differ from their defaults.
type Case = (&'static str, Problem, &'static str);

/// Each snapshot folder with its target.
fn targets() -> [(&'static str, Target); 3] {
    [("c", avx512()), ("cuda", cuda_target()), ("wgsl", wgsl_target())]
}

fn render_stages(stages: &Stages) -> String {
    let mut text = String::new();
    if let Some(prepare) = &stages.prepare {
        text += &format!("==== prepare, with the options {:?}\n{}\n", prepare.options, prepare.function.source);
    }
    match &stages.body {
        Body::C(function) => text += &format!("==== kernel({})\n{}", function.arguments.join(", "), function.source),
        Body::Launches(program) => {
            text += &format!("==== kernels\n{}\n==== launches\n", program.text());
            for launch in &program.launches {
                text += &format!("{}: grid [{}], block {:?}\n", launch.entry, launch.grid.join(", "), launch.block);
            }
        }
        other => panic!("generated code is C or a list of launches, not {other:?}"),
    }
    abridge(&text)
}

fn render_candidate(task: &SearchTask, schedule: &str) -> String {
    let config = resolve_schedule(task, schedule);
    format!("==== {}\n{}", task.space().settings(&config), render_stages(&task.job(&config).unwrap().stages))
}

fn assert_candidates(folder: &str, target: Target, cases: &[Case]) {
    for (name, problem, schedule) in cases {
        assert_snapshot(folder, name, &render_candidate(&problem.task(target), schedule));
    }
}

#[test]
fn the_support_files_and_packers_are_unchanged() {
    let files = SHARED_SOURCES.iter().map(|(path, text)| format!("==== {path}\n{text}\n"));
    assert_snapshot("c", "support_and_packers", &files.collect::<String>());
}

#[test]
fn the_default_schedule_of_each_built_in_kernel_is_unchanged() {
    for (folder, target) in targets() {
        for problem in BUILT_IN {
            let text = render_candidate(&problem.task(target), "");
            assert_snapshot(folder, &format!("{}_default", problem.kernel), &text);
        }
    }
}

#[test]
fn the_control_of_each_built_in_kernel_is_unchanged() {
    for (folder, target) in targets() {
        for problem in BUILT_IN {
            let task = problem.task(target);
            let control = &task.problem().control;
            let text = format!("==== share of the work: {}\n{}", control.share, render_stages(&control.stages));
            assert_snapshot(folder, &format!("{}_control", problem.kernel), &text);
        }
    }
}

#[test]
fn the_reference_of_each_built_in_kernel_is_unchanged_and_serves_every_target() {
    for problem in BUILT_IN {
        let [on_cpu, on_cuda, on_wgpu] = targets().map(|(_, target)| {
            let task = problem.task(target);
            let Check::Generated { reference, tolerance, .. } = &task.problem().check else {
                panic!("{} has no generated reference", problem.kernel)
            };
            format!("==== tolerance: {tolerance:.3e}\n{}", abridge(&reference.source))
        });
        assert_eq!([&on_cuda, &on_wgpu], [&on_cpu; 2]);
        assert_snapshot("c", &format!("{}_reference", problem.kernel), &on_cpu);
    }
}

#[test]
fn the_parameters_of_each_built_in_kernel_are_unchanged() {
    for (folder, target) in targets() {
        let mut text = String::new();
        for problem in BUILT_IN {
            text += &format!("==== {}\n", problem.kernel);
            for parameter in problem.task(target).space().parameters() {
                let values = Vec::from_iter(parameter.values.iter().map(ToString::to_string));
                text += &format!("{}: {}\n", parameter.name, values.join(" "));
            }
        }
        assert_snapshot(folder, "parameters", &text);
    }
}

#[test]
fn the_c_of_each_matrix_format_is_unchanged() {
    let cases = [
        ("spmv_csr_gather", SPMV, "vector=16 gather=true index_bits=16"),
        ("spmv_csr_delta", WIDE_SPMV, "index_bits=16 delta=true"),
        ("spmv_sell", SPMV, "format=sell slice_rows=8 vector=8"),
        ("spmv_block", SPMV, "format=block block_rows=2 block_cols=4 vector=4"),
        ("spmv_window", SPMV, "format=window window_rows=8 window_cols=16 vector=8"),
        ("spmm_sell", SPMM, "format=sell slice_rows=2 tile=1"),
        ("spmm_block", SPMM, "format=block block_rows=2 block_cols=2 tile=1"),
        ("spmm_shared", SPMM, "format=shared shared_rows=2 tile=1"),
    ];
    assert_candidates("c", avx512(), &cases);
}

#[test]
fn the_c_of_each_matrix_format_with_a_remainder_is_unchanged() {
    let cases = [
        ("spmv_sell_remainder", SPMV, "format=sell slice_rows=4 vector=4 split_rows=64"),
        ("spmv_block_remainder", SPMV, "format=block block_rows=2 block_cols=4 vector=4 min_fill=60"),
        ("spmv_window_remainder", SPMV, "format=window window_rows=8 window_cols=8 vector=8 min_fill=30"),
        ("spmv_diagonal_remainder", SPMV, "format=diagonal piece_rows=8 vector=8 min_fill=30"),
        ("spmm_block_remainder", SPMM, "format=block block_rows=2 block_cols=2 tile=1 min_fill=70"),
    ];
    assert_candidates("c", avx512(), &cases);
}

#[test]
fn the_c_of_the_main_sparse_schedules_is_unchanged() {
    let cases = [
        ("spmv_dynamic_prefetch", SPMV, "split=dynamic unroll=2 prefetch=16"),
        ("spmv_reorder", SPMV, "reorder=true"),
        ("spmm_panel_pack", SPMM, "panel=64 tile=2 outer=tiles pack=true"),
        ("spmm_stream", SPMM, "tile=2 stream=true"),
        ("sddmm_coo", SDDMM, "format=coo entries=2 prefetch=8"),
        ("sddmm_transposed", SDDMM, "order=j,i index_bits=16"),
        ("mttkrp_csf", MTTKRP, "format=csf unroll_r=2 sort_window=256"),
        ("mttkrp_coo", MTTKRP, "format=coo order=k,i,j"),
    ];
    assert_candidates("c", avx512(), &cases);
}

#[test]
fn the_c_of_the_main_dense_schedules_is_unchanged() {
    let cases = [
        ("matmul_tile_pack", MATMUL, "unroll_i=2 unroll_j=2 tile_i=64 tile_j=64 tile_k=64 pack_B=true"),
        ("jacobi_peel_stream", JACOBI, "peel=true stream=true"),
        ("gemv_split_sum", GEMV, "split=j unroll_j=2 prefetch=4"),
    ];
    assert_candidates("c", avx512(), &cases);
}

#[test]
fn the_c_for_narrower_vectors_doubles_and_runtime_sizes_is_unchanged() {
    let cases = [
        ("spmm_avx2_f64", Problem { dtype: DType::F64, ..SPMM }, ""),
        ("gemv_avx2_runtime_size", Problem { runtime_sizes: &[("N", 100)], ..GEMV }, ""),
    ];
    assert_candidates("c", avx2(), &cases);
    assert_candidates("c", sse2(), &[("spmv_sse2", SPMV, "vector=4")]);
}

/// Schedules that both GPU languages have.
const GPU_SCHEDULES: [Case; 9] = [
    ("spmv_bucket", LONG_ROW_SPMV, "bucket=true long_rows=256 unroll=1"),
    ("spmv_nonzeros_stage", LONG_ROW_SPMV, "split=nonzeros long_rows=256 stage=true unroll=1"),
    ("spmm_tile_stage", LONG_ROW_SPMM, "tile=2 stage=true unroll=2"),
    ("spmm_row_lanes", LONG_ROW_SPMM, "row_lanes=4 column_threads=8 reduction=serial unroll=1"),
    ("sddmm_transposed", SDDMM, "order=j,i coarsen=2"),
    ("mttkrp_csf", MTTKRP, "format=csf coarsen=1"),
    ("matmul_tile_stage", MATMUL, "tile_i=2 tile_j=2 stage_A=true stage_B=true pad=1 coarsen=1"),
    ("matmul_double_buffer", MATMUL, "stage_A=true prefetch=true buffers=2 coarsen=1"),
    ("gemv_pieces", GEMV, "pieces=2 coarsen=1"),
];

#[test]
fn the_cuda_of_the_main_schedules_is_unchanged() {
    assert_candidates("cuda", cuda_target(), &GPU_SCHEDULES);
    let cuda_only = [
        ("spmv_vector", LONG_ROW_SPMV, "vector=4 unroll=1 index_bits=16"),
        ("spmm_vector_f64", Problem { dtype: DType::F64, ..LONG_ROW_SPMM }, "vector=2 unroll=1"),
        ("reduce_vector", REDUCE, "vector=4 coarsen=2"),
    ];
    assert_candidates("cuda", cuda_target(), &cuda_only);
}

#[test]
fn the_wgsl_of_the_main_schedules_is_unchanged() {
    assert_candidates("wgsl", wgsl_target(), &GPU_SCHEDULES);
}
