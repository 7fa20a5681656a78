//! Seeded property tests of matrix products on the CPU: random configurations are exported, compiled and verified.

use std::collections::HashSet;

use foretune_core::{Config, DType, Featurizer, Move, SeededRng};
use foretune_tensor::Pattern;
use rand::{RngExt, SeedableRng};

use crate::support::driver::Build;
use crate::support::exported_program::*;
use crate::support::random_expression::Expression;
use crate::support::random_input::Input;
use crate::support::random_program::*;
use crate::support::sandbox::*;
use crate::support::search_tasks::*;

const MATRICES_PER_PROGRAM: usize = 24;

/// A source of random expressions, and the kinds of schedule that their spaces must have.
#[derive(Clone, Copy)]
struct Family {
    draw: fn(&mut SeededRng) -> Expression,
    products: Products,
}

const SPMV: Family = Family { draw: |_| Expression::spmv(), products: Products::Spmv };
const SPMM: Family = Family { draw: Expression::random_spmm, products: Products::Spmm };
const ANY_PRODUCT: Family = Family { draw: Expression::random_product, products: Products::Both };

impl Family {
    /// Draws a program that meets `condition`. It panics if the family's spaces must have one and do not.
    fn random_program(
        self,
        number: u64,
        condition: &str,
        offered_by: Products,
        rng: &mut SeededRng,
    ) -> Option<Program> {
        let mut draw = || random_matrix_program((self.draw)(rng), number, condition, rng);
        let is_required = self.products == Products::Both || [self.products, Products::Both].contains(&offered_by);
        if !is_required {
            return draw();
        }
        let program = (0..MAX_DRAWS).find_map(|_| draw());
        assert!(program.is_some(), "none of {MAX_DRAWS} spaces has a configuration with `{condition}`");
        program
    }
}

/// Verifies a program of each of the [`REQUIRED_SCHEDULES`], `passes` times over.
fn assert_every_schedule_is_correct(seed: u64, passes: u64, build: Build<'_>, family: Family) {
    let count = REQUIRED_SCHEDULES.len() as u64 * passes * rounds();
    for (number, &(condition, offered_by)) in (0..count).zip(REQUIRED_SCHEDULES.iter().cycle()) {
        let rng = &mut SeededRng::seed_from_u64((seed << 32) + number);
        let Some(program) = family.random_program(number, condition, offered_by, rng) else { continue };
        let exported = program.export(build);
        let cases = Vec::from_iter((0..MATRICES_PER_PROGRAM).map(|_| exported.random_case(Input::random(2, rng), rng)));
        let variants = exported.verify(&cases, rng.random_range(1..=5));
        let tuned_runs = variants.iter().filter(|variant| variant.starts_with("tuned")).count();
        assert!(tuned_runs >= MATRICES_PER_PROGRAM / 5, "{}", exported.description);
    }
}

#[test]
fn spmv_matches_the_reference() {
    assert_every_schedule_is_correct(1, 1, Build::Host(DOCUMENTED_FLAGS), SPMV);
}

#[test]
fn spmm_matches_the_reference() {
    assert_every_schedule_is_correct(2, 1, Build::Host(DOCUMENTED_FLAGS), SPMM);
}

#[test]
fn random_products_match_the_reference() {
    assert_every_schedule_is_correct(3, 1, Build::Host(DOCUMENTED_FLAGS), ANY_PRODUCT);
}

#[test]
fn spmv_and_spmm_are_clean_under_address_sanitizer() {
    assert_every_schedule_is_correct(4, 2, Build::Host(SANITIZER_FLAGS), SPMV);
    assert_every_schedule_is_correct(5, 2, Build::Host(SANITIZER_FLAGS), SPMM);
}

#[test]
fn random_products_are_clean_under_address_sanitizer() {
    assert_every_schedule_is_correct(6, 1, Build::Host(SANITIZER_FLAGS), ANY_PRODUCT);
}

#[test]
fn matrix_products_are_correct_in_plain_c99_and_with_fast_math() {
    let fast_math = Build::Host("-O3 -march=native -fopenmp -ffast-math");
    assert_every_schedule_is_correct(7, 1, Build::Host("-O2 -std=c99"), SPMV);
    assert_every_schedule_is_correct(8, 1, fast_math, SPMM);
    assert_every_schedule_is_correct(9, 1, fast_math, SPMV);
}

#[test]
fn matrix_products_are_correct_on_arm() {
    assert_every_schedule_is_correct(10, 1, Build::Arm, SPMV);
    assert_every_schedule_is_correct(11, 1, Build::Arm, SPMM);
}

#[test]
#[should_panic(expected = "has a configuration with `format == 'ellpack'`")]
fn the_property_tests_fail_if_a_required_format_is_not_in_the_space() {
    SPMV.random_program(0, "format == 'ellpack'", Products::Spmv, &mut SeededRng::seed_from_u64(0));
}

#[test]
fn the_property_tests_require_every_format_that_is_in_a_space() {
    for (expression, products) in [(Expression::spmv(), Products::Spmv), (Expression::spmm(64), Products::Spmm)] {
        let task = matrix_task(&expression, DType::F32, 64, generate_sparse("block:rows=320,block=16,degree=80"));
        let formats = task.space().parameters().iter().find(|parameter| parameter.name == "format").unwrap();
        for format in &formats.values {
            let is_required = REQUIRED_SCHEDULES.iter().any(|(condition, offered_by)| {
                condition.starts_with(&format!("format == '{format}'"))
                    && [products, Products::Both].contains(offered_by)
            });
            assert!(is_required, "REQUIRED_SCHEDULES lacks the format {format} for {products:?}");
        }
    }
}

#[test]
fn a_wider_matrix_keeps_the_format_and_one_that_does_not_fit_it_takes_the_general_variant() {
    let mut rng = SeededRng::seed_from_u64(0);
    let task = matrix_task(&Expression::spmv(), DType::F32, 32, generate_sparse("block:rows=320,block=16"));
    let config = resolve_config(&task, r#"{"format": "block", "block_rows": 8, "block_cols": 8, "index_bits": 16}"#);
    let program = ExportedProgram::new(Expression::spmv(), DType::F32, &task, &config, Build::Host(SANITIZER_FLAGS));

    let matrices = [
        Input::matrix(65_536, [vec![0, 65_535]]),
        Input::matrix(65_537, [vec![65_536]]),
        Input::matrix(8000, (0..800).map(|row| vec![row * 9])),
        Input::matrix(7, [vec![6]]),
    ];
    let variants = program.verify(&matrices.map(|matrix| program.random_case(matrix, &mut rng)), 2);
    let kinds: Vec<&str> = variants.iter().map(|variant| variant.split(':').next().unwrap()).collect();
    assert_eq!(kinds, ["tuned", "adapted", "general", "general"]);
}

#[test]
fn a_build_for_narrower_vectors_takes_the_same_format_at_its_own_width() {
    let mut rng = SeededRng::seed_from_u64(0);
    for (expression, settings, expected) in [
        (
            Expression::spmv(),
            r#"{"format": "window", "window_rows": 16, "window_cols": 32, "vector": 16}"#,
            [["tuned", "window_cols=32 "], ["adapted", "window_cols=16 "], ["adapted", "window_cols=8 "]],
        ),
        (
            Expression::spmm(32),
            r#"{"format": "shared", "vector": 16, "tile": 2}"#,
            [["tuned", "vector=16 tile=2"], ["adapted", "vector=8 tile=4"], ["adapted", "vector=4 tile=6"]],
        ),
    ] {
        let task = matrix_task(&expression, DType::F32, 64, generate_sparse("block:rows=320,block=16"));
        let config = resolve_config(&task, settings);
        for (vector_bytes, [kind, setting]) in [64, 32, 16].into_iter().zip(expected) {
            let flags = format!("{DOCUMENTED_FLAGS} -DFT_VECTOR_BYTES={vector_bytes}");
            let program = ExportedProgram::new(expression.clone(), DType::F32, &task, &config, Build::Host(&flags));
            let case = program.random_case(Input::matrix(64, vec![Vec::from_iter(0..40); 50]), &mut rng);
            let variant = program.verify(&[case], 2).remove(0);
            assert!(variant.starts_with(kind) && variant.contains(setting), "{variant}");
        }
    }
}

#[test]
fn a_row_that_is_shared_among_threads_gives_the_same_results() {
    let arrow =
        Pattern::from_entries(300, 9000, (0..9000).map(|col| (0, col)).chain((1..300).map(|row| (row, row))).collect());
    let rng = &mut SeededRng::seed_from_u64(0);
    for (condition, threads) in [("format == 'csr'", 64), ("format == 'sell'", 2), ("panel > 0", 3), ("reorder", 5)] {
        let task = matrix_task(&Expression::spmv(), DType::F32, 64, arrow.clone());
        let space = task.space().narrowed(&[], &[format!("cut_rows and {condition}")]).unwrap();
        let config = space.sample_sequentially(rng).unwrap();
        let program =
            ExportedProgram::new(Expression::spmv(), DType::F32, &task, &config, Build::Host(SANITIZER_FLAGS));
        let mut inputs = Vec::from_iter((0..MATRICES_PER_PROGRAM).map(|_| Input::random(2, rng)));
        inputs.push(Input::matrix(2000, [vec![5], Vec::from_iter(0..2000), vec![], Vec::from_iter(7..1500)]));
        let cases = Vec::from_iter(inputs.into_iter().map(|input| program.random_case(input, rng)));
        assert!(program.verify(&cases, threads).iter().filter(|variant| variant.starts_with("tuned")).count() > 12);
    }
}

#[test]
fn distinct_configurations_are_distinct_programs_with_finite_features() {
    for expression in [Expression::spmv(), Expression::spmm(3), Expression::spmm(24)] {
        let task = matrix_task(&expression, DType::F32, 32, generate_sparse("rmat:scale=6"));
        let space = task.space();
        let mut rng = SeededRng::seed_from_u64(0);
        let mut configs: HashSet<Config> = (0..150).filter_map(|_| space.sample_sequentially(&mut rng)).collect();
        for origin in configs.clone() {
            let moves = space
                .movable_parameters(&origin)
                .into_iter()
                .flat_map(|knob| space.domain(knob).iter().map(move |&to| Move { parameter: knob, position: to }));
            configs.extend(moves.filter_map(|mutation| space.apply_move(&origin, mutation, &mut rng)));
        }
        let programs: HashSet<String> = configs.iter().map(|config| task.job(config).unwrap().program_hash()).collect();
        assert_eq!(programs.len(), configs.len());
        let feature_counts: HashSet<usize> =
            configs.iter().map(|config| task.features(config).iter().count()).collect();
        assert_eq!(feature_counts.len(), 1);
    }
}

#[test]
fn the_features_of_cpu_spmv_match_a_worked_example() {
    // The rows have 4, 1, 4 and 1 entries. Slices of two rows store 16 cells, or 10 once the rows are sorted.
    let entries = (0..4).flat_map(|row| (0..[4, 1][row as usize % 2]).map(move |col| (row, col)));
    let task = matrix_task(&Expression::spmv(), DType::F32, 32, Pattern::from_entries(4, 4, entries.collect()));
    for (settings, feature, expected) in [
        (r#"{"format": "sell", "slice_rows": 2, "sort_window": 1}"#, "log_fill", 1.6),
        (r#"{"format": "sell", "slice_rows": 2, "sort_window": 64}"#, "log_fill", 1.0),
        (r#"{"format": "block", "block_rows": 1, "block_cols": 2}"#, "log_fill", 1.2),
        // Each row has an overhead of two cells, so the sorted slices cost 6 and 3.
        (r#"{"format": "sell", "slice_rows": 2, "sort_window": 64}"#, "log_imbalance", 6.0 / 4.5),
        (r#"{"index_bits": 16}"#, "log_matrix_bytes_per_entry", 7.6),
    ] {
        let actual = task.features(&resolve_config(&task, settings)).get(feature).unwrap().exp();
        assert!((actual - expected).abs() < 1e-5, "{feature} of {settings} is {actual}");
    }
}

#[test]
fn every_sampled_configuration_packs_and_verifies_in_the_worker() {
    let sandbox = Sandbox::new();
    // These matrices are so skewed or scattered that the space must exclude some layouts.
    for workload in [
        "spmv --input A=rmat:scale=11,degree=3",
        "spmm --size N=21 --dtype f64 --input A=uniform:rows=999,cols=70001,degree=3",
    ] {
        sandbox.run(&format!("collect {workload} --samples 48 --sampling uniform"));
    }
    let failed: Vec<_> = sandbox.trials().into_iter().filter(|trial| trial.outcome.failure().is_some()).collect();
    assert_eq!((sandbox.trials().len(), failed), (96, vec![]));
}

#[test]
fn sell_slices_are_in_the_space_only_if_no_row_order_or_partition_pads_them_too_much() {
    // If the whole matrix is sorted, its 32 dense rows fill one slice. In 32 partitions, each pads a separate slice.
    let entries = (0..3200).flat_map(|row| (0..if row % 100 == 0 { 2000 } else { 1 }).map(move |col| (row, col)));
    let task = matrix_task(&Expression::spmv(), DType::F32, 32, Pattern::from_entries(3200, 2000, entries.collect()));
    let offers = |condition: &str| task.space().narrowed(&[], &[format!("format == 'sell' and {condition}")]).is_ok();
    assert!(!offers("slice_rows == 32 and split_rows == 0 and (sort_window > 1024 or reorder or panel > 0)"));
    assert!(offers("slice_rows == 32 and sort_window > 1024 and reorder") && offers("slice_rows == 8 and panel > 0"));
}
