//! Seeded property tests of whole programs on the CPU: several statements, functions, reducers, fusion and chains.

use foretune_compiler::{CompileError, Target};
use foretune_core::{DType, Featurizer, SeededRng};
use rand::SeedableRng;

use crate::support::programs::cases::{Pattern, random_case, random_input};
use crate::support::programs::estimate::Estimate;
use crate::support::programs::evaluate::evaluate;
use crate::support::programs::generate::random_program;
use crate::support::programs::schedule::*;
use crate::support::programs::syntax::Program;
use crate::support::programs::templates::*;
use crate::support::programs::worker::{assert_worker_verifies_random_programs, write_workload};
use crate::support::random_program::random_cpu;
use crate::support::sandbox::*;
use crate::support::search_tasks::{cuda_target, wgsl_target};
use crate::support::seeds::{check_each, check_seeds};

#[test]
fn random_programs_are_correct_under_address_sanitizer() {
    assert_random_programs_are_correct(1, 28, SANITIZED_C);
}

#[test]
fn random_programs_are_correct_with_the_documented_flags() {
    assert_random_programs_are_correct(2, 8, OPTIMISED_C);
}

#[test]
fn every_template_is_correct_under_address_sanitizer() {
    check_each(3, &TEMPLATES, |template, rng, report| {
        Schedule::random(template.at_random_sizes(rng), random_cpu, rng, report).verify(SANITIZED_C, rng, report);
    });
}

/// Verifies each template, and then some random programs, with a knob at a value other than `off`.
fn assert_knob_is_correct(block: u64, knob: &str, off: &str, templates: &[Template]) {
    let sources = Vec::from_iter(templates.iter().map(Some).chain([None; 4]));
    check_each(block, &sources, |template, rng, report| {
        let draw = |rng: &mut SeededRng| match template {
            Some(template) => template.at_random_sizes(rng),
            None => random_program(1, SANITIZED_C.max_work / 10.0, rng),
        };
        let schedule = Schedule::with_knob((knob, |value| value != off), draw, random_cpu, rng, report);
        schedule.verify(SANITIZED_C, rng, report);
    });
}

#[test]
fn statements_that_are_fused_into_their_readers_are_correct() {
    assert_knob_is_correct(4, "fuse", "false", &[TWO_LAYERS]);
}

#[test]
fn nests_that_are_fused_by_blocks_of_rows_are_correct() {
    assert_knob_is_correct(5, "fuse_rows", "0", &[TWO_LAYERS, ATTENTION, GRAPH_CONVOLUTION, CONJUGATE_GRADIENTS]);
}

#[test]
fn every_order_of_a_chain_is_correct() {
    assert_every_value_is_correct(6, "chain", &[(GRAPH_CONVOLUTION, &[]), (LONG_CHAIN, &[])], SANITIZED_C);
}

#[test]
fn every_format_is_correct_for_min_plus_products() {
    let templates: [(_, &[_]); _] =
        [(MIN_PLUS_VECTOR, &["sell", "block", "window"]), (MIN_PLUS_MATRIX, &["sell", "block", "shared"])];
    assert_every_value_is_correct(7, "format", &templates, SANITIZED_C);
}

#[test]
fn every_format_is_correct_for_sddmm_and_for_spmm_of_a_ranged_width() {
    let formats = &["csr", "sell", "block", "shared"];
    assert_every_value_is_correct(8, "format", &[(SDDMM, formats), (RANGED_SPMM, formats)], SANITIZED_C);
}

/// This compiles no C, so it takes many more programs than the other tests.
#[test]
fn random_programs_have_a_valid_default_and_lower_for_every_target() {
    check_seeds(9, 300, |seed, rng, report| {
        let program = random_program(seed, SANITIZED_C.max_work, rng);
        for target in [random_cpu(rng), cuda_target(), wgsl_target()] {
            let name = if let Target::Gpu(gpu) = target { format!("{:?}", gpu.language) } else { "C".to_owned() };
            report.describe(format!("{}\nfor {name}", program.text));
            let task = match program_task(&program, DType::F32, target) {
                Err(CompileError::TooManyBuffers { .. }) => continue,
                task => task.unwrap(),
            };
            assert!(task.space().violated_by_default().is_none(), "{:?}", task.space().violated_by_default());
            for config in [task.default_config(), task.space().sample_sequentially(rng).unwrap()] {
                report.describe(format!("{}\nfor {name} with {}", program.text, task.space().settings(&config)));
                assert!(task.features(&config).get("log_estimate").is_some());
                task.job(&config).unwrap();
            }
        }
    });
}

#[test]
fn the_generator_writes_the_whole_language_and_the_evaluator_checks_most_of_its_results() {
    let mut texts = String::new();
    check_seeds(10, 200, |_, rng, report| {
        let program = random_program(1, EMULATED_CUDA.max_work, rng);
        report.describe(&program.text);
        let case = random_case(&program, random_input(&program, Pattern::Small, EMULATED_CUDA.max_work, rng), rng);
        for (_, estimates) in evaluate(&program, DType::F32, &case, &case.sparse_values[0]) {
            report.count_checked(estimates.iter().map(|estimate| estimate.is_finite_and_tight()));
        }
        texts += &program.text;
    });
    let spellings = "inout|temp|like A|# ranged|+=|-=|*=|/=| / | ** | < | <= | > | >= | == | != |where(|min(|max(|abs(|\
                     sqrt(|exp(|log(|tanh(|relu(|sum[|min[|max[| % |A[i, i]|A[k, i]|A[i, k, l]";
    let missing = Vec::from_iter(spellings.split('|').filter(|spelling| !texts.contains(spelling)));
    assert!(missing.is_empty() || selected_seed().is_some(), "no program has {missing:?}");
}

#[test]
fn random_programs_verify_in_a_cpu_worker() {
    assert_worker_verifies_random_programs(11, 12, Sandbox::new, "--device cpu --threads 2");
}

/// A tune calls each candidate many times, so an inout must be restored for every check. The export is verified too.
#[test]
fn programs_with_inouts_and_several_outputs_are_tuned_and_exported() {
    check_each(12, &[CONJUGATE_GRADIENTS, MAX_AGGREGATION], |template, rng, report| {
        let sandbox = Sandbox::new();
        let program = template.at_random_sizes(rng);
        report.describe(&program.text);
        let workload = write_workload(&sandbox, &program, Pattern::Banded, rng);
        let tuned = sandbox.json(&format!("tune {workload} --device cpu --threads 2 --budget 3 --export out"));
        assert!(outcomes(&tuned) == ["measured"; 3] && sandbox.path("out/op.c").exists(), "{}", tuned["trials"]);
    });
}

/// Each fault changes a result a little, or only where a row is empty.
#[test]
fn the_evaluator_rejects_the_results_of_a_slightly_different_program() {
    let rng = &mut SeededRng::seed_from_u64(0);
    for (template, right, wrong) in [
        (GRAPH_CONVOLUTION, "+ b[h]", "+ 1.001 * b[h]"),
        (ATTENTION, "/ total[i]", "/ (total[i] + 0.001)"),
        (MIN_PLUS_VECTOR, "min[k](A[i, k] + x[k])", "min(min[k](A[i, k] + x[k]), 9)"),
        (IN_PLACE, "(i + 1) % N", "i + 1"),
    ] {
        let program = template.at_random_sizes(rng);
        let faulty = Program::parse(&program.text.replace(right, wrong));
        let case = random_case(&program, random_input(&program, Pattern::Banded, SANITIZED_C.max_work, rng), rng);
        let results = |program, dtype| {
            let outputs = evaluate(program, dtype, &case, &case.sparse_values[1]);
            Vec::from_iter(outputs.into_iter().flat_map(|(_, estimates)| estimates))
        };
        let accepts = |computed: &[Estimate]| {
            let mut pairs = results(&program, DType::F32).into_iter().zip(computed);
            pairs.all(|(expected, computed)| computed.value().is_none_or(|value| expected.accepts(value)))
        };
        assert!(accepts(&results(&program, DType::F64)) && !accepts(&results(&faulty, DType::F64)), "{wrong}");
    }
}
