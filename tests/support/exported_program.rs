//! Writes exports, and checks every output of a sum of products against the tests' evaluator.

use std::collections::BTreeMap;
use std::process::Command;

use foretune_compiler::{Export, ExportLabel, SearchTask};
use foretune_core::{Config, DType, Featurizer, SeededRng};
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::Value;

use crate::support::driver::{Array, Build, Case, Driver, Interface};
use crate::support::random_expression::{ExpectedOutput, Expression};
use crate::support::random_input::Input;
use crate::support::sandbox::*;

/// The flags that an export's header recommends, with every warning as an error.
pub const DOCUMENTED_FLAGS: &str = "-O3 -march=native -fopenmp -Wall -Wextra -Werror";
/// Line tables are enough for a sanitizer's report, and full debug information makes the build half as long again.
pub const SANITIZER_FLAGS: &str =
    "-O1 -g1 -march=native -fopenmp -fsanitize=address,undefined -fno-sanitize-recover=all";
/// The flags for CUDA code on the emulator, where the sanitizer also catches a misaligned vector load.
pub const EMULATOR_FLAGS: &str = "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all";
/// An output may be off by this many machine epsilons of the summed magnitudes of its terms.
const TOLERANCE_EPSILONS: f64 = 16.0;

/// The driver expects an export that is named `op`.
pub fn export_label() -> ExportLabel<'static> {
    ExportLabel { name: "op", device: "", input: "", isa: Default::default() }
}

/// Writes `op.h` and the export's other files.
pub fn write_export_files(sandbox: &Sandbox, export: Export) {
    for (extension, text) in export.files {
        sandbox.write(&format!("op.{extension}"), text);
    }
}

/// Exports a configuration as `op`, with the default as its general variant.
pub fn write_export(sandbox: &Sandbox, task: &SearchTask, config: &Config) {
    write_export_files(sandbox, task.export(config, Some(&task.default_config()), export_label()).unwrap());
}

/// Parses what the `variant` function of a dispatch export returns. The general variant is the last.
pub fn variant_number(name: &str, variant_count: usize) -> usize {
    match name.strip_prefix("tuned ") {
        Some(numbered) => numbered.split(':').next().unwrap().parse().unwrap(),
        None => variant_count - 1,
    }
}

/// Follows the decision tree of a dispatch report. Its features must be sizes, or products and ratios of them.
pub fn selected_variant(node: &Value, sizes: &BTreeMap<&str, f64>) -> usize {
    let Some(feature) = node["trait"].as_str() else { return node["variant"].as_u64().unwrap() as usize };
    let tokens = Vec::from_iter(feature.split(' '));
    let apply = |value: f64, operation: &[&str]| match operation[0] {
        "*" => value * sizes[operation[1]],
        _ => value / sizes[operation[1]],
    };
    let value = tokens[1..].chunks(2).fold(sizes[tokens[0]], apply);
    let branch = if value <= node["at_most"].as_f64().unwrap() { "then" } else { "otherwise" };
    selected_variant(&node[branch], sizes)
}

/// Builds `main.c` and a hand-written kernel's export with the flags that it names, and returns what the program
/// prints.
pub fn build_and_run(sandbox: &Sandbox, exported_file: &str) -> String {
    let text = sandbox.read(&format!("out/{exported_file}"));
    let flags = text.lines().find_map(|line| line.strip_prefix("// Compile with: ")).unwrap();
    let line = format!("cc {flags} -Wall -Wextra -Werror ../main.c *.c -o ../main && ../main");
    succeeds(Command::new("sh").args(["-c", &line]).current_dir(sandbox.path("out")))
}

/// The export of an expression, linked with the driver.
pub struct ExportedProgram {
    driver: Driver,
    expression: Expression,
    dtype: DType,
    /// The kernel may add terms before it multiplies them by an infinity, which can turn a NaN into an infinity.
    may_factor_sums: bool,
    /// The expression, the schedule and the flags, for the message of a failed assertion.
    pub description: String,
}

impl ExportedProgram {
    pub fn new(expression: Expression, dtype: DType, task: &SearchTask, config: &Config, build: Build<'_>) -> Self {
        let sandbox = Sandbox::new();
        write_export(&sandbox, task, config);
        let is_loop_nest = task.features(config).get("task_nests").is_some();
        Self { may_factor_sums: is_loop_nest, ..Self::from_files(sandbox, expression, dtype, build) }
    }

    /// Builds the export that is already in the sandbox under the name `op`.
    pub fn from_files(sandbox: Sandbox, expression: Expression, dtype: DType, build: Build<'_>) -> Self {
        let arrays = expression.operands.len() + 1;
        let interface = Interface { dtype, modes: expression.modes, ranged: expression.ranged.clone(), arrays };
        let driver = Driver::new(sandbox, interface, build);
        let description = format!("{}\n{}", expression.text(), driver.description);
        Self { driver, expression, dtype, may_factor_sums: true, description }
    }

    /// Draws values for an input. `prepare` gets some stored zeros, and a third of the cases have non-finite operands.
    pub fn random_case(&self, input: Input, rng: &mut SeededRng) -> Case {
        let non_finite_share = *[0.0, 0.0, 0.03].choose(rng).unwrap();
        let mut draw = |length: usize, special_values: &[f64], special_share: f64| -> Vec<f64> {
            let draw_value = |_| match rng.random_bool(special_share) {
                true => *special_values.choose(rng).unwrap(),
                false => f64::from(rng.random_range(0.5..1.5f32) * [1.0, -1.0].choose(rng).unwrap()),
            };
            (0..length).map(draw_value).collect()
        };
        let sparse_values = [0.3, 0.0].map(|zero_share| draw(input.entries.len(), &[0.0], zero_share));
        let non_finite = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
        let lengths = self.expression.operands.iter().map(|shape| self.expression.length(shape, &input));
        let operands =
            lengths.map(|length| Array { values: draw(length, &non_finite, non_finite_share), is_written: false });
        let arrays = operands.chain([Array::output(self.expression.output_length(&input))]).collect();
        Case { input, sparse_values, arrays }
    }

    /// Checks every output of every case, and returns the name of the variant that each case ran.
    pub fn verify(&self, cases: &[Case], threads: usize) -> Vec<String> {
        let run = self.driver.run(cases, threads);
        let mut actual_values = run.values.into_iter();
        for Case { input, sparse_values, arrays } in cases {
            let dense_operands = &Vec::from_iter(arrays.iter().map(|array| array.values.clone()));
            for expected in
                sparse_values.iter().flat_map(|values| self.expression.evaluate(input, values, dense_operands))
            {
                let actual = actual_values.next().unwrap();
                assert!(
                    self.is_correct(actual, expected, input),
                    "{}\non {input:?}\nfound {actual}, expected {}",
                    self.description,
                    expected.value
                );
            }
        }
        run.variants
    }

    fn is_correct(&self, actual: f64, expected: ExpectedOutput, input: &Input) -> bool {
        if expected.value.is_finite() {
            (actual - expected.value).abs() <= TOLERANCE_EPSILONS * self.dtype.epsilon() * expected.magnitude
        } else if input.has_duplicates || self.may_factor_sums {
            // A packer may add duplicate entries together, which factors a sum too.
            !actual.is_finite()
        } else {
            actual == expected.value || (actual.is_nan() && expected.value.is_nan())
        }
    }
}
