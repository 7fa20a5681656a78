//! Seeded property tests of whole programs on the CUDA emulator, in NVRTC and on wgpu.

use foretune_core::SeededRng;

use crate::support::gpu::{compile_with_nvrtc, with_software_adapter};
use crate::support::programs::generate::random_program;
use crate::support::programs::schedule::*;
use crate::support::programs::templates::*;
use crate::support::programs::worker::assert_worker_verifies_random_programs;
use crate::support::random_program::baseline_cuda;
use crate::support::seeds::{check_each, check_seeds};

#[test]
fn random_programs_are_correct_on_the_cuda_emulator() {
    assert_random_programs_are_correct(21, 16, EMULATED_CUDA);
}

#[test]
fn fused_statements_are_correct_on_the_cuda_emulator() {
    check_each(22, &[TWO_LAYERS], |template, rng, report| {
        let draw = |rng: &mut SeededRng| template.at_random_sizes(rng);
        let schedule = Schedule::with_knob(("fuse", |value| value == "true"), draw, baseline_cuda, rng, report);
        schedule.verify(EMULATED_CUDA, rng, report);
    });
}

#[test]
fn every_order_of_a_chain_is_correct_on_the_cuda_emulator() {
    assert_every_value_is_correct(23, "chain", &[(GRAPH_CONVOLUTION, &[])], EMULATED_CUDA);
}

/// The emulator has the host's headers, so only NVRTC shows whether device code uses a name that a GPU lacks.
#[test]
fn nvrtc_compiles_random_programs() {
    check_seeds(24, 12, |seed, rng, report| {
        let program = random_program(seed, EMULATED_CUDA.max_work, rng);
        let Schedule { task, config, .. } = Schedule::random(program, baseline_cuda, rng, report);
        let built = compile_with_nvrtc(&[task.job(&config).unwrap().stages], "cu13/lib", "sm_90");
        if let Some(failure) = built[0].failure() {
            panic!("{}", failure.message);
        }
    });
}

#[test]
fn random_programs_verify_on_wgpu() {
    assert_worker_verifies_random_programs(25, 24, with_software_adapter, "--device wgpu --adapter-limits");
}
