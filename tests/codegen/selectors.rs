//! Seeded property tests of dispatch exports. Every leaf of the decision tree runs, on both sides of each threshold.

use std::collections::BTreeSet;

use foretune_core::{DType, SeededRng, Selection};
use rand::{RngExt, SeedableRng};

use crate::support::driver::Build;
use crate::support::exported_program::*;
use crate::support::random_dispatch::{LEAVES, RandomDispatch};
use crate::support::random_expression::Expression;
use crate::support::random_input::Input;
use crate::support::random_program::*;
use crate::support::sandbox::*;
use crate::support::search_tasks::*;

fn assert_every_leaf_is_correct(first_seed: u64, count: u64, target: TargetGenerator, build: Build<'_>) {
    let mut selected_runs = 0;
    let mut fallback_runs = 0;
    for seed in first_seed..first_seed + count * rounds() {
        let rng = &mut SeededRng::seed_from_u64(seed);
        let RandomDispatch { sandbox, expression, dtype, feature, thresholds, selection } =
            RandomDispatch::new(seed, target, rng);
        let program = ExportedProgram::from_files(sandbox, expression.clone(), dtype, build);

        let both_sides = |(leaf, threshold)| [(leaf, threshold), (leaf + 1, threshold + 1)];
        let (leaves, values): (Vec<usize>, Vec<usize>) =
            thresholds.into_iter().enumerate().flat_map(both_sides).unzip();
        let draw_case = |value| program.random_case(feature.random_input(value, &expression, rng), rng);
        let cases = Vec::from_iter(values.into_iter().map(draw_case));
        for (leaf, name) in leaves.into_iter().zip(program.verify(&cases, rng.random_range(1..=4))) {
            let fallback_chain = std::iter::successors(Some(leaf), |variant| selection.next.get(*variant).copied());
            let variant = variant_number(&name, LEAVES);
            assert!(
                BTreeSet::from_iter(fallback_chain).contains(&variant),
                "{name} ran in place of {leaf}: {}",
                program.description
            );
            if variant == leaf {
                selected_runs += 1;
            } else {
                fallback_runs += 1;
            }
        }
    }
    assert!(selected_runs > 8 * fallback_runs, "{selected_runs} cases ran their leaf, and {fallback_runs} did not");
}

#[test]
fn every_leaf_of_a_c_export_matches_the_reference() {
    assert_every_leaf_is_correct(0, 12, random_cpu, Build::Host(DOCUMENTED_FLAGS));
}

#[test]
fn every_leaf_of_a_c_export_is_clean_under_address_sanitizer() {
    assert_every_leaf_is_correct(1 << 20, 8, random_cpu, Build::Host(SANITIZER_FLAGS));
}

#[test]
fn every_leaf_of_a_cuda_export_matches_the_reference_on_the_emulator() {
    assert_every_leaf_is_correct(2 << 20, 8, baseline_cuda, Build::Host(EMULATOR_FLAGS));
}

#[test]
fn a_variant_that_does_not_fit_an_input_falls_back_along_its_chain() {
    let expression = Expression::spmv();
    let rng = &mut SeededRng::seed_from_u64(0);
    let task = search_task(&expression, DType::F32, random_cpu(rng), generate_sparse(TUNING_MATRIX));
    let variants =
        [r#"{"index_bits": 16}"#, r#"{"unroll": 4}"#, r#"{"index_bits": 16, "unroll": 2}"#, r#"{"unroll": 2}"#, "{}"]
            .map(|settings| task.variant(&resolve_config(&task, settings)).unwrap());
    let selection = Selection { sizes: Vec::new(), tree: Some("return 0;".to_owned()), next: vec![2, 4, 3, 4] };
    let sandbox = Sandbox::new();
    write_export_files(&sandbox, task.export_variants(&variants, &selection, export_label()));
    let program = ExportedProgram::from_files(sandbox, expression, DType::F32, Build::Host(SANITIZER_FLAGS));
    let cases = [65_536, 65_537].map(|cols| program.random_case(Input::matrix(cols, [vec![0, cols - 1]]), rng));
    assert_eq!(
        Vec::from_iter(program.verify(&cases, 2).iter().map(|name| variant_number(name, variants.len()))),
        [0, 3]
    );
}
