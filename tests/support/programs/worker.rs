//! Has the real binary verify programs, which tests the product's reference and control too.

use foretune_core::SeededRng;

use super::cases::{Pattern, random_input};
use super::generate::random_program;
use super::syntax::Program;
use crate::support::random_expression::pick;
use crate::support::sandbox::Sandbox;
use crate::support::seeds::check_seeds;

const MAX_WORK: f64 = 1e6;

/// Writes `op.ft` and a sparse operand for it, and returns the arguments that name them.
pub fn write_workload(sandbox: &Sandbox, program: &Program, pattern: Pattern, rng: &mut SeededRng) -> String {
    sandbox.write("op.ft", &program.text);
    if program.sparse_shape().is_empty() {
        return "op.ft".to_owned();
    }
    // The ranged sizes take the values of their `size` lines.
    let input = random_input(&Program { ranged: Vec::new(), ..program.clone() }, pattern, MAX_WORK, rng);
    sandbox.write(input.file_name(), input.file_text());
    format!("op.ft --input A={}", input.file_name())
}

/// Measures a few configurations of each of `count` random programs. `options` name the device.
pub fn assert_worker_verifies_random_programs(block: u64, count: u64, new_sandbox: fn() -> Sandbox, options: &str) {
    check_seeds(block, count, |seed, rng, report| {
        let sandbox = new_sandbox();
        let program = random_program(seed, MAX_WORK, rng);
        let pattern = pick(rng, &[Pattern::Banded, Pattern::Scattered, Pattern::Small]);
        let workload = write_workload(&sandbox, &program, pattern, rng);
        report.describe(format!("{}\non a {pattern:?} input, with {options}", program.text));
        let collected = sandbox.json(&format!("collect {workload} {options} --samples 4 --sampling uniform"));
        let failed = sandbox
            .trials()
            .into_iter()
            .filter_map(|trial| Some(format!("{}: {:?}", trial.settings, trial.outcome.failure()?)));
        let failed = Vec::from_iter(failed);
        assert!(failed.is_empty(), "{}", failed.join("\n"));
        assert!(collected["new_trials"] != 0 && collected["failures"] == serde_json::json!([]), "{collected}");
    });
}
