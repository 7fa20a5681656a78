//! Exports build with no warning under gcc and clang.
//!
//! Successive builds rotate through eight sets of options, so that a few builds cover them all.

use std::process::Command;

use foretune_compiler::Target;
use foretune_core::{DType, Gpu, GpuLanguage, Processor, SeededRng};
use rand::SeedableRng;

use crate::support::driver::ccache;
use crate::support::exported_program::*;
use crate::support::files::{DISPATCH_SCALE, with_scale_kernel};
use crate::support::random_dispatch::RandomDispatch;
use crate::support::random_expression::Expression;
use crate::support::random_program::*;
use crate::support::sandbox::*;
use crate::support::search_tasks::*;

const STRICT_FLAGS: [&str; 3] = ["-Wall", "-Wextra", "-Werror"];
/// An option set takes one flag of each pair.
const FLAG_PAIRS: [[&str; 2]; 3] = [["-O0", "-O3"], ["-fno-openmp", "-fopenmp"], ["-mtune=generic", "-march=native"]];
const OPTION_SETS: u64 = 1 << FLAG_PAIRS.len();

/// Collects the diagnostics of many builds, so that a failure shows them all.
#[derive(Default)]
struct Builds {
    sources_built: u64,
    diagnostics: Vec<String>,
}

impl Builds {
    fn run(&mut self, sandbox: &Sandbox, compiler: &mut Command) {
        let output = compiler.current_dir(sandbox.path(".")).output().unwrap();
        if !output.status.success() {
            self.diagnostics.push(format!("{compiler:?}\n{}", String::from_utf8_lossy(&output.stderr)));
        }
    }

    /// Compiles the file with both compilers and the next option set.
    fn compile(&mut self, sandbox: &Sandbox, file: &str) {
        // A stride of three varies every flag within a few builds.
        let option_set = 3 * self.sources_built;
        let options = [0, 1, 2].map(|bit| FLAG_PAIRS[bit][((option_set >> bit) & 1) as usize]);
        for compiler in ["gcc", "clang"] {
            self.run(sandbox, ccache(compiler).args(STRICT_FLAGS).args(options).args(["-c", file, "-o", "built.o"]));
        }
        self.sources_built += 1;
    }

    fn include_from_cpp(&mut self, sandbox: &Sandbox, header: &str) {
        sandbox.write("includer.cpp", format!("#include \"{header}\"\n"));
        let include_emulator = format!("-I{}", fixture("cuda").display());
        let arguments = [&include_emulator, "-fsyntax-only", "includer.cpp"];
        for compiler in ["g++", "clang++"] {
            self.run(sandbox, Command::new(compiler).args(STRICT_FLAGS).args(arguments));
        }
    }

    fn assert_no_warnings(self) {
        assert!(self.sources_built >= OPTION_SETS / 2, "only {} sets of options were tried", self.sources_built);
        assert!(self.diagnostics.is_empty(), "{}", self.diagnostics.join("\n"));
    }
}

#[test]
fn every_built_in_kernel_compiles_without_warnings() {
    let sandbox = Sandbox::new();
    let mut builds = Builds::default();
    for _ in 0..rounds() {
        for kernel in ["spmv", "spmm", "sddmm", "mttkrp", "matmul", "conv2d", "jacobi", "gemv", "reduce"] {
            let file = format!("{kernel}.c");
            sandbox.write(&file, sandbox.run(&format!("emit {kernel} --target c --threads 2")));
            builds.compile(&sandbox, &file);
        }
    }
    builds.assert_no_warnings();
}

/// gcc clones the function that loads a partial vector, and a pragma does not silence its warning about the clone.
#[test]
fn vectors_wider_than_the_processors_compile_without_warnings() {
    let sandbox = Sandbox::new();
    let processor =
        Processor { vector_bytes: 64, vector_registers: 32, l1_bytes: 48 << 10, l2_bytes: 1 << 20, l3_bytes: 32 << 20 };
    let task = dense_task(&built_in_kernel("conv2d"), &[], Target::Cpu { processor, threads: 2 });
    write_export(&sandbox, &task, &task.default_config());
    assert!(sandbox.read("op.c").contains("= ft_load_part16("));
    succeeds(ccache("gcc").args(STRICT_FLAGS).args(["-O3", "-c", "op.c"]).current_dir(sandbox.path(".")));
}

#[test]
fn every_format_and_schedule_of_a_matrix_product_compiles_without_warnings() {
    let sandbox = Sandbox::new();
    let mut builds = Builds::default();
    for (seed, (condition, _)) in (0..REQUIRED_SCHEDULES.len() as u64 * rounds()).zip(REQUIRED_SCHEDULES.iter().cycle())
    {
        let rng = &mut SeededRng::seed_from_u64(seed);
        let draw =
            |attempt| random_matrix_program(Expression::random_matrix_kernel(attempt, rng), seed, condition, rng);
        let program = (seed..).take(MAX_DRAWS).find_map(draw).unwrap_or_else(|| panic!("no space has `{condition}`"));
        write_export(&sandbox, &program.task, &program.config);
        builds.compile(&sandbox, "op.c");
    }
    builds.include_from_cpp(&sandbox, "op.h");
    builds.assert_no_warnings();
}

#[test]
fn random_loop_nests_compile_without_warnings() {
    let sandbox = Sandbox::new();
    let mut builds = Builds::default();
    for number in 0..13 * rounds() {
        let (program, _) = random_nest_program((9 << 20) + number, random_cpu);
        write_export(&sandbox, &program.task, &program.config);
        builds.compile(&sandbox, "op.c");
    }
    builds.assert_no_warnings();
}

#[test]
fn dispatch_exports_compile_without_warnings() {
    let mut builds = Builds::default();
    for seed in 0..4 * rounds() {
        // Each round skips one number, so that each kind of expression meets other option sets.
        let dispatch = RandomDispatch::new(seed + seed / 4, random_cpu, &mut SeededRng::seed_from_u64(seed));
        builds.compile(&dispatch.sandbox, "op.c");
        builds.include_from_cpp(&dispatch.sandbox, "op.h");
    }
    builds.assert_no_warnings();
}

#[test]
fn the_host_code_of_wgsl_exports_and_the_header_of_a_cuda_export_compile_without_warnings() {
    let sandbox = Sandbox::new();
    let mut builds = Builds::default();
    let target = Target::Gpu(Gpu { max_buffers: 32, ..Gpu::baseline(GpuLanguage::Wgsl) });
    for seed in 0..9 * rounds() {
        let rng = &mut SeededRng::seed_from_u64(seed);
        let expression =
            if seed % 3 == 0 { Expression::random_product(rng) } else { Expression::random_nest(3 * seed, rng) };
        let task = search_task(&expression, DType::F32, target, tuning_input(&expression));
        write_export(&sandbox, &task, &task.space().sample_sequentially(rng).unwrap());
        builds.compile(&sandbox, "op.c");
    }
    builds.include_from_cpp(&sandbox, "op.h");
    let (program, _) = random_nest_program(6, baseline_cuda);
    write_export(&sandbox, &program.task, &program.config);
    builds.include_from_cpp(&sandbox, "op.h");
    builds.assert_no_warnings();
}

#[test]
fn exports_of_hand_written_kernels_compile_without_warnings() {
    let sandbox = with_scale_kernel();
    let mut builds = Builds::default();
    sandbox.edit("kernel.toml", "parameters", "constraints = ['N % STEP == 0 or 2 < N // 3 <= 9 ** STEP']\nparameters");
    sandbox.run(DISPATCH_SCALE);
    sandbox.copy_example("matvec");
    sandbox.write("matvec.c", sandbox.run("emit matvec/kernel.toml"));
    for _ in 0..OPTION_SETS {
        // Three and eight are coprime, so each file meets every option set.
        for file in ["out/scale.c", "out/scale_variant0.c", "matvec.c"] {
            builds.compile(&sandbox, file);
        }
    }
    builds.include_from_cpp(&sandbox, "out/scale.h");
    builds.assert_no_warnings();
}
