//! `foretune dispatch` on generated kernels, from the command to the results of its export.

use std::collections::{BTreeMap, BTreeSet};

use foretune_core::{DType, SeededRng};
use rand::SeedableRng;
use serde_json::Value;

use crate::support::driver::Build;
use crate::support::exported_program::{
    EMULATOR_FLAGS, ExportedProgram, SANITIZER_FLAGS, selected_variant, variant_number,
};
use crate::support::gpu::with_cuda;
use crate::support::random_expression::Expression;
use crate::support::random_input::Input;
use crate::support::sandbox::*;

fn variant_count(report: &Value) -> usize {
    report["variants"].as_array().unwrap().len()
}

/// Runs the export beyond its ranges, and on both sides of each decision boundary that a few lines of sizes cross.
fn assert_gemv_is_correct_and_follows_its_tree(sandbox: Sandbox, options: &str, max_size: usize, build: Build<'_>) {
    let expression = Expression::ranged_gemv();
    sandbox.write("op.ft", expression.text());
    let report =
        sandbox.json(&format!("dispatch op.ft --size Np=2..{max_size} --size Na=2..{max_size} {options} --export ."));
    assert!(sandbox.read("op.h").contains("op_prepare(int64_t size_Np, int64_t size_Na)"));

    let variant_at = |[cols, rows]: [usize; 2]| {
        selected_variant(&report["tree"], &[("Np", cols as f64), ("Na", rows as f64)].into())
    };
    let mut points = BTreeSet::from([[0, 3], [3, 0], [1, 1], [3 * max_size, 5], [5, 3 * max_size]]);
    for fixed in [2, 9, 40, max_size] {
        let neighbours =
            (1..max_size).flat_map(|size| [[[fixed, size], [fixed, size + 1]], [[size, fixed], [size + 1, fixed]]]);
        points.extend(neighbours.filter(|pair| variant_at(pair[0]) != variant_at(pair[1])).flatten());
    }

    let program = ExportedProgram::from_files(sandbox, expression, DType::F32, build);
    let rng = &mut SeededRng::seed_from_u64(0);
    let draw_case = |&[cols, rows]: &[usize; 2]| {
        program.random_case(Input { sizes: [('p', cols), ('a', rows)].into(), ..Input::default() }, rng)
    };
    let names = program.verify(&Vec::from_iter(points.iter().map(draw_case)), 3);
    let variants = Vec::from_iter(names.iter().map(|name| variant_number(name, variant_count(&report))));
    assert_eq!(variants, Vec::from_iter(points.into_iter().map(variant_at)), "{report:#}");
}

#[test]
fn a_c_export_is_correct_on_both_sides_of_its_decision_boundaries_and_beyond_its_ranges() {
    let build = Build::Host(SANITIZER_FLAGS);
    assert_gemv_is_correct_and_follows_its_tree(Sandbox::new(), "--samples 6 --budget 6", 500, build);
}

#[test]
fn a_cuda_export_is_correct_on_both_sides_of_its_decision_boundaries_and_beyond_its_ranges() {
    assert_gemv_is_correct_and_follows_its_tree(
        with_cuda(13),
        "--samples 2 --budget 2",
        40,
        Build::Host(EMULATOR_FLAGS),
    );
}

fn write_matrices(sandbox: &Sandbox) -> BTreeMap<String, Input> {
    let matrices = [
        ("band", Input::matrix(600, (0..592).map(|row| (row..row + 8).collect()))),
        ("blocks", Input::matrix(512, (0..512).map(|row| (row / 16 * 16..row / 16 * 16 + 16).collect()))),
        ("tiny", Input::matrix(5, [vec![0, 4], vec![], vec![2]])),
        ("wide", Input::matrix(70_000, (0..30).map(|row| (0..=row).map(|entry| entry * 2_400).collect()))),
    ];
    matrices.iter().for_each(|(name, input)| sandbox.write(&format!("inputs/{name}.mtx"), input.file_text()));
    matrices.into_iter().map(|(name, input)| (format!("{name}.mtx"), input)).collect()
}

#[test]
fn an_export_over_a_folder_chooses_as_reported_and_a_second_run_measures_nothing() {
    let sandbox = Sandbox::new();
    let command = "dispatch spmv --input A=inputs --budget 4 --max-variants 3 --name op --export .";
    let matrices = write_matrices(&sandbox);
    let report = sandbox.json(command);
    let source = sandbox.read("op.c");
    let second_report = sandbox.json(command);
    assert!(report["new_trials"] == 16 && report["new_timings"] != 0 && variant_count(&report) <= 3, "{report:#}");
    assert!(
        second_report["new_trials"] == 0 && second_report["new_timings"] == 0 && sandbox.read("op.c") == source,
        "{second_report:#}"
    );
    assert_eq!(sandbox.trials().len(), 16, "the winners' timings on other inputs are not trials");
    assert!(report["cross_validated"]["mean"].as_f64().unwrap() >= 1.0);
    let summary = sandbox.run(command);
    assert!(summary.contains("cross-validated") && summary.contains("(the general one): format=csr"), "{summary}");

    let sample =
        |name: &str| report["samples"].as_array().unwrap().iter().find(|sample| sample["name"] == name).unwrap();
    let statistics = ["longest_row", "row_imbalance", "entries_per_tile", "entries_per_block", "entries_per_row_piece"];
    assert_eq!(
        statistics.map(|name| sample("blocks.mtx")["traits"][name].as_f64().unwrap().round()),
        [16.0, 1.0, 256.0, 16.0, 16.0]
    );
    assert_eq!(sample("band.mtx")["traits"]["entries_per_diagonal_piece"], 16.0);

    let build = Build::Host(SANITIZER_FLAGS);
    let program = ExportedProgram::from_files(sandbox, Expression::spmv(), DType::F32, build);
    let rng = &mut SeededRng::seed_from_u64(0);
    let random_matrices = Vec::from_iter((0..30).map(|_| Input::random(2, rng)));
    let cases =
        Vec::from_iter(matrices.values().cloned().chain(random_matrices).map(|input| program.random_case(input, rng)));
    for (name, variant) in matrices.keys().zip(program.verify(&cases, 2)) {
        assert_eq!(sample(name)["variant"], variant_number(&variant, variant_count(&report)), "{name}: {report:#}");
    }
}

#[test]
fn a_dispatch_takes_a_folder_and_a_range_together() {
    let sandbox = Sandbox::new();
    let expression = Expression::ranged_spmm();
    write_matrices(&sandbox);
    sandbox.write("op.ft", expression.text());
    let report = sandbox.json("dispatch op.ft --input A=inputs --size Nj=1..40 --samples 4 --budget 3 --export .");
    assert_eq!(report["samples"][0]["name"], "tiny.mtx Nj=40");
    let build = Build::Host(SANITIZER_FLAGS);
    let program = ExportedProgram::from_files(sandbox, expression, DType::F32, build);
    let rng = &mut SeededRng::seed_from_u64(0);
    let cases =
        Vec::from_iter((0..70).map(|columns| {
            program.random_case(Input { sizes: [('j', columns)].into(), ..Input::random(2, rng) }, rng)
        }));
    assert_eq!(program.verify(&cases, 2).len(), 70);
}

#[test]
fn an_interrupted_dispatch_exports_nothing_and_the_next_one_resumes_it() {
    let sandbox = Sandbox::new();
    let command = "dispatch gemv --size M=2..300 --size N=64 --samples 4 --budget 5 --export out";
    let child = sandbox.spawn(command);
    wait_until("some trials are stored", || sandbox.trials().len() > 5);
    signal_group(&child, libc::SIGINT);
    let output = child.wait_with_output().unwrap();
    assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("goes on from here"));
    let stored = sandbox.trials().len();
    let is_exported = sandbox.path("out/gemv.c").exists();
    assert!(!is_exported && sandbox.json(command)["stored_trials"] == stored && sandbox.path("out/gemv.c").exists());
}

#[test]
fn a_dispatch_refuses_bad_input_before_it_measures_anything() {
    let sandbox = Sandbox::new();
    write_matrices(&sandbox);
    sandbox.write("inputs/cut.mtx", "%%MatrixMarket matrix coordinate real general\n3 3 2\n1 1 1\n");
    sandbox.write("inputs/zipped.npz", "no");
    sandbox.write("mine/gemv.c", "mine");
    for (line, causes) in [
        ("spmv --input A=inputs", &["cut.mtx", "zipped.npz"][..]),
        ("gemv --size M=9..2", &["the range M=9..2 is empty"]),
        ("gemv --size M=2..9 --size N=2..9 --where M*N==13", &["`M*N==13`"]),
        ("gemv --size M=2..9 --where M<Q", &["`M<Q`"]),
        ("gemv --size Q=2..9", &["no size `Q`"]),
        ("gemv --size M=2..2000000 --size N=2..2000000", &["M=2000000 N=2000000", "--where"]),
        ("gemv --size M=2..9999999999", &["must be between"]),
        ("conv2d --size S=1..2", &["cannot be a range"]),
        ("conv2d --size Y=1..3 --size R=9 --size P=0", &["size `H` is -5"]),
        ("spmv", &["a folder of inputs or a range"]),
    ] {
        let error = sandbox.error(&format!("dispatch {line} --export out"));
        assert!(causes.iter().all(|cause| error.contains(cause)), "{line}: {error}");
    }
    assert!(sandbox.error("dispatch gemv --size M=2..9 --export mine").contains("not written by Foretune"));
    let output = sandbox.command("tune gemv --size M=2..9").output().unwrap();
    assert!(
        output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains("only `dispatch` takes")
    );
    assert!(sandbox.trials().is_empty() && !sandbox.path("out").exists());
}

#[test]
fn every_dispatched_variant_keeps_a_fixed_parameter() {
    let line =
        "dispatch reduce --size N=100000..400000 --fix split=none --threads 2 --samples 2 --budget 2 --export out";
    let report = Sandbox::new().json(line);
    assert!(
        report["variants"].as_array().unwrap().iter().all(|variant| variant["config"]["split"] == "none"),
        "{report:#}"
    );
}
