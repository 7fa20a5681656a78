//! Seeded property tests: random configurations of random expressions, exported, compiled, and run on awkward matrices.

use std::collections::HashSet;

use foretune_compiler::{Design, Target};
use foretune_core::{Config, DType, Featurizer, Processor, SeededRng};
use foretune_tensor::Pattern;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::exported::*;
use crate::harness::*;
use crate::random_expression::{Csr, Expression};

const AS_DOCUMENTED: &str = "-O3 -march=native -fopenmp -Wall -Wextra -Werror";
const SANITIZED: &str = "-O1 -g -march=native -fopenmp -fsanitize=address,undefined -fno-sanitize-recover=all";
const MATRICES: usize = 24;

/// Code for any vector width must be right on any processor, so the target need not be this machine.
fn design(expression: &Expression, dtype: DType, vector_bytes: usize, pattern: Pattern) -> Design {
    let vector_registers = if vector_bytes == 64 { 32 } else { 16 };
    let processor =
        Processor { vector_bytes, vector_registers, l1_bytes: 1 << 15, l2_bytes: 1 << 20, l3_bytes: 1 << 25 };
    design_for(expression, dtype, Target::Cpu { processor, threads: 2 }, pattern)
}

fn random_exports_match(first_seed: u64, count: u64, flags: &str, expression: impl Fn(&mut SeededRng) -> Expression) {
    for number in 0..count * rounds() {
        let mut rng = SeededRng::seed_from_u64((first_seed << 32) + number);
        let (expression, dtype) = (expression(&mut rng), [DType::F32, DType::F64][number as usize % 2]);
        let design = design(
            &expression,
            dtype,
            *[16, 32, 64, 64].choose(&mut rng).unwrap(),
            generated("block:rows=320,block=16"),
        );
        let formats = &design.space().parameters()[0].values;
        let format = &formats[number as usize / 2 % formats.len()];
        let mut configs = std::iter::repeat_with(|| design.space().scatter(&mut rng).unwrap());
        let config = configs.find(|config| design.space().settings(config).is("format", format.clone())).unwrap();

        let program = Program::new(expression, dtype, &design, &config, flags);
        let cases: Vec<Case> = (0..MATRICES).map(|_| program.case(Csr::awkward(&mut rng), &mut rng)).collect();
        let variants = program.check(&cases, rng.random_range(1..=5));
        assert!(
            variants.iter().filter(|variant| variant.starts_with("tuned")).count() >= MATRICES / 5,
            "{}",
            program.description
        );
    }
}

#[test]
fn spmv_matches_the_reference() {
    random_exports_match(1, 24, AS_DOCUMENTED, |_| Expression::spmv());
}

#[test]
fn spmm_matches_the_reference() {
    random_exports_match(2, 18, AS_DOCUMENTED, Expression::spmm);
}

#[test]
fn random_expressions_match_the_reference() {
    random_exports_match(3, 24, AS_DOCUMENTED, Expression::random);
}

#[test]
fn spmv_and_spmm_are_clean_under_address_sanitizer() {
    random_exports_match(4, 16, SANITIZED, |_| Expression::spmv());
    random_exports_match(5, 9, SANITIZED, Expression::spmm);
}

#[test]
fn random_expressions_are_clean_under_address_sanitizer() {
    random_exports_match(6, 16, SANITIZED, Expression::random);
}

#[test]
fn exports_are_right_on_the_plainest_target_and_with_fast_math() {
    random_exports_match(7, 8, "-O2 -std=c99", |_| Expression::spmv());
    random_exports_match(8, 6, "-O3 -march=native -fopenmp -ffast-math", Expression::spmm);
    random_exports_match(9, 8, "-O3 -march=native -fopenmp -ffast-math", |_| Expression::spmv());
}

#[test]
fn a_matrix_that_the_tuned_format_does_not_fit_takes_the_general_variant() {
    let mut rng = SeededRng::seed_from_u64(0);
    let design = design(&Expression::spmv(), DType::F32, 32, generated("block:rows=320,block=16"));
    let settings = r#"{"format": "block", "block_rows": 8, "block_cols": 8, "index_bits": 16}"#;
    let config = design.space().resolve(&serde_json::from_str(settings).unwrap()).unwrap();
    let program = Program::new(Expression::spmv(), DType::F32, &design, &config, SANITIZED);

    let matrix = |cols, rows| Csr { cols, rows, has_repeats: false };
    let scattered = (0..800).map(|row| vec![row * 9]).collect();
    let matrices = [
        matrix(65_536, vec![vec![0, 65_535]]),
        matrix(65_537, vec![vec![65_536]]),
        matrix(8000, scattered),
        matrix(7, vec![vec![6]]),
    ];
    let variants = program.check(&matrices.map(|matrix| program.case(matrix, &mut rng)), 2);
    let kinds: Vec<&str> = variants.iter().map(|variant| variant.split(':').next().unwrap()).collect();
    assert_eq!(kinds, ["tuned", "general", "general", "general"]);
}

#[test]
fn distinct_configurations_are_distinct_programs_with_finite_features() {
    let spmm = |lanes| Expression { lanes, ..Expression::spmm(&mut SeededRng::seed_from_u64(0)) };
    for expression in [Expression::spmv(), spmm(3), spmm(24)] {
        let design = design(&expression, DType::F32, 32, generated("rmat:scale=6"));
        // The split only adds a pragma and an option, so one of its values stands for all.
        let configs: Vec<Config> =
            design.space().iter().filter(|own| design.space().settings(own).is("split", "rows")).collect();
        let programs: HashSet<String> =
            configs.iter().map(|config| design.job(config).unwrap().program_hash()).collect();
        assert_eq!(programs.len(), configs.len());
        let feature_counts: HashSet<usize> =
            configs.iter().map(|config| design.features(config).iter().count()).collect();
        assert_eq!(feature_counts.len(), 1);
    }
}

#[test]
fn features_match_a_worked_example() {
    // Rows of 4, 1, 4 and 1 entries. Slices of two store 16 cells, or 10 once the rows are sorted.
    let entries = (0..4).flat_map(|row| (0..[4, 1][row as usize % 2]).map(move |col| (row, col)));
    let design = design(&Expression::spmv(), DType::F32, 32, Pattern::from_entries(4, 4, entries.collect()));
    for (settings, feature, expected) in [
        (r#"{"format": "sell", "slice_rows": 2, "sort_window": 1}"#, "log_fill", 1.6),
        (r#"{"format": "sell", "slice_rows": 2, "sort_window": 64}"#, "log_fill", 1.0),
        (r#"{"format": "block", "block_rows": 1, "block_cols": 2}"#, "log_fill", 1.2),
        // With two cells' worth for each row, the sorted slices cost 6 and 3.
        (r#"{"format": "sell", "slice_rows": 2, "sort_window": 64}"#, "log_imbalance", 6.0 / 4.5),
        (r#"{"index_bits": 16}"#, "log_matrix_bytes_per_entry", 7.6),
    ] {
        let config = design.space().resolve(&serde_json::from_str(settings).unwrap()).unwrap();
        let found = design.features(&config).get(feature).unwrap().exp();
        assert!((found - expected).abs() < 1e-5, "{feature} of {settings} is {found}");
    }
}

#[test]
fn every_sampled_configuration_packs_and_verifies_in_the_worker() {
    let sandbox = Sandbox::new();
    // The first two are skewed and scattered enough that the space must leave layouts out.
    for work in [
        "spmv --input A=rmat:scale=11,degree=3",
        "spmm --size N=21 --dtype f64 --input A=uniform:rows=999,cols=70001,degree=3",
    ] {
        sandbox.run(&format!("collect {work} --samples 48 --sampling uniform"));
    }
    let failed: Vec<_> = sandbox.trials().into_iter().filter(|trial| trial.outcome.failure().is_some()).collect();
    assert_eq!((sandbox.trials().len(), failed), (96, vec![]));
}
