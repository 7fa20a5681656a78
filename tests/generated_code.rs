//! Seeded property tests: random configurations of random expressions, exported, compiled, and run on awkward matrices.
//!
//! `FORETUNE_TEST_ROUNDS=20` runs twenty times as many.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::process::Command;
use std::sync::Arc;

use foretune_compiler::{Design, ExportLabel, Instance, Kernel, Target};
use foretune_core::{Config, DType, Featurizer, Processor, SeededRng};
use foretune_tensor::{Generator, Pattern};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::harness::*;
use crate::random_expression::{Csr, Expression};

const AS_DOCUMENTED: &str = "-O3 -march=native -fopenmp -Wall -Wextra -Werror";
const SANITIZED: &str = "-O1 -g -march=native -fopenmp -fsanitize=address,undefined -fno-sanitize-recover=all";
const MATRICES: usize = 24;

/// Code for any vector width must be right on any processor, so the target need not be this machine.
fn design(expression: &Expression, dtype: DType, vector_bytes: usize, pattern: Pattern) -> Design {
    let kernel = Kernel::parse("test.ft", &expression.text()).unwrap_or_else(|error| panic!("{error}"));
    let instance = Instance::new(&kernel, dtype, &BTreeMap::new(), &BTreeMap::new()).unwrap();
    let vector_registers = if vector_bytes == 64 { 32 } else { 16 };
    let processor =
        Processor { vector_bytes, vector_registers, l1_bytes: 1 << 15, l2_bytes: 1 << 20, l3_bytes: 1 << 25 };
    Design::new(instance, Target { processor, threads: 2 }, Arc::new(pattern), "pattern").unwrap()
}

fn generated(text: &str) -> Pattern {
    text.parse::<Generator>().unwrap().generate().unwrap()
}

/// An export, compiled with the driver.
struct Program {
    sandbox: Sandbox,
    expression: Expression,
    dtype: DType,
    description: String,
}

struct Case {
    matrix: Csr,
    /// For `prepare`, and then for `update`.
    values: [Vec<f64>; 2],
    dense: Vec<Vec<f64>>,
}

impl Program {
    fn new(expression: Expression, dtype: DType, design: &Design, config: &Config, flags: &str) -> Self {
        let sandbox = Sandbox::new();
        let export = design
            .export(config, Some(&design.default_config()), ExportLabel { name: "op", device: "", input: "" })
            .unwrap();
        sandbox.write("op.c", export.source);
        sandbox.write("op.h", export.header);
        let operands: String = (0..expression.operands().count()).map(|number| format!("dense[{number}],")).collect();
        let real = if dtype == DType::F32 { "float" } else { "double" };
        let (compiler, here) = (std::env::var("CC").unwrap_or_else(|_| "cc".to_owned()), sandbox.path("."));
        // The driver is built apart, since the flags under test may include -ffast-math.
        let mut driver = Command::new(&compiler);
        driver
            .args(["-c", "-I.", &format!("-DREAL={real}"), &format!("-DOPERANDS={operands}")])
            .arg(c_fixture("driver.c"));
        succeeds(driver.current_dir(&here));
        succeeds(
            Command::new(&compiler)
                .args(flags.split(' '))
                .args(["op.c", "driver.o", "-o", "driver"])
                .current_dir(&here),
        );
        let description = format!("{}\n{dtype} {} with {flags}", expression.text(), design.space().settings(config));
        Self { sandbox, expression, dtype, description }
    }

    fn case(&self, matrix: Csr, rng: &mut SeededRng) -> Case {
        let special_share = *[0.0, 0.0, 0.03].choose(rng).unwrap();
        let mut draw = |length: usize, specials: &[f64], share: f64| -> Vec<f64> {
            let one = |_| match rng.random_bool(share) {
                true => *specials.choose(rng).unwrap(),
                false => f64::from(rng.random_range(0.5..1.5f32) * [1.0, -1.0].choose(rng).unwrap()),
            };
            (0..length).map(one).collect()
        };
        let values = [0.3, 0.0].map(|zeros| draw(matrix.entries().count(), &[0.0], zeros));
        let dense = self.expression.operands().map(|indices| {
            draw(self.expression.length(indices, &matrix), &[f64::INFINITY, f64::NEG_INFINITY, f64::NAN], special_share)
        });
        Case { dense: dense.collect(), values, matrix }
    }

    /// Checks every output, and returns the variant that each case ran.
    fn check(&self, cases: &[Case], threads: usize) -> Vec<String> {
        let mut input: Vec<f64> = Vec::new();
        for Case { matrix, values, dense } in cases {
            let outputs = self.expression.length(self.expression.output, matrix);
            input.extend([matrix.rows.len(), matrix.cols, dense.len(), outputs].map(|count| count as f64));
            input.extend(matrix.rows.iter().map(|row| row.len() as f64));
            input.extend(matrix.entries().map(|(_, col)| col as f64).chain(values.concat()));
            input.extend(dense.iter().flat_map(|data| [&[data.len() as f64], &data[..]].concat()));
        }
        self.sandbox.write("input", input.iter().flat_map(|number| number.to_ne_bytes()).collect::<Vec<u8>>());
        let mut driver = Command::new(self.sandbox.path("driver"));
        driver
            .current_dir(self.sandbox.path("."))
            .env("OMP_NUM_THREADS", threads.to_string())
            .env("OMP_WAIT_POLICY", "passive");
        let ran = driver.output().unwrap();
        assert!(ran.status.success(), "{}\n{}\n{}", self.description, ran.status, String::from_utf8_lossy(&ran.stderr));

        let output = fs::read(self.sandbox.path("output")).unwrap();
        let mut found = output.as_chunks().0.iter().map(|bytes| f64::from_ne_bytes(*bytes));
        for Case { matrix, values, dense } in cases {
            for (expected, magnitude) in
                values.iter().flat_map(|values| self.expression.evaluate(matrix, values, dense))
            {
                let found = found.next().unwrap();
                let right = match expected {
                    _ if expected.is_finite() => (found - expected).abs() <= 16.0 * self.dtype.epsilon() * magnitude,
                    // Repeats may be merged before they meet an infinity, which can turn NaN into Inf.
                    _ if matrix.has_repeats => !found.is_finite(),
                    _ => found == expected || (found.is_nan() && expected.is_nan()),
                };
                assert!(right, "{}\non {matrix:?}\nfound {found}, expected {expected}", self.description);
            }
        }
        assert_eq!(found.next(), None);
        String::from_utf8(ran.stdout).unwrap().lines().map(str::to_owned).collect()
    }
}

fn random_exports_match(first_seed: u64, count: u64, flags: &str, expression: impl Fn(&mut SeededRng) -> Expression) {
    let rounds: u64 = std::env::var("FORETUNE_TEST_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    for number in 0..count * rounds {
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
