//! `foretune dispatch` on a program with several statements, a temporary, an inout and two outputs.

use foretune_core::DType;

use crate::support::driver::Driver;
use crate::support::programs::cases::{Pattern, random_case, random_input};
use crate::support::programs::schedule::SANITIZED_C;
use crate::support::programs::syntax::Program;
use crate::support::programs::templates::MAX_AGGREGATION;
use crate::support::sandbox::Sandbox;
use crate::support::seeds::check_seeds;

#[test]
fn a_dispatched_program_is_correct_on_other_matrices_and_beyond_its_range() {
    check_seeds(31, 1, |_, rng, report| {
        let program = Program { ranged: vec!['F'], ..MAX_AGGREGATION.at_random_sizes(rng) };
        report.describe(&program.text);
        let sandbox = Sandbox::new();
        sandbox.write("op.ft", &program.text);
        let mut draw_input = |pattern| random_input(&program, pattern, SANITIZED_C.max_work, rng);
        for pattern in [Pattern::Banded, Pattern::Scattered] {
            sandbox.write(&format!("inputs/{pattern:?}.mtx"), draw_input(pattern).file_text());
        }
        sandbox.run("dispatch op.ft --input A=inputs --size F=1..40 --samples 3 --budget 3 --export .");

        let patterns = [Pattern::Banded, Pattern::Scattered].into_iter().chain([Pattern::Small; 12]);
        let inputs = Vec::from_iter(patterns.map(draw_input));
        let cases = Vec::from_iter(inputs.into_iter().map(|input| random_case(&program, input, rng)));
        let run = Driver::new(sandbox, program.interface(DType::F32), SANITIZED_C.build).run(&cases, 3);
        program.assert_correct(DType::F32, &cases, &run, report);
    });
}
