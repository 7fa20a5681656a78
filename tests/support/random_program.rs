//! Random configurations of random expressions, for the property tests.

use std::sync::LazyLock;

use foretune_compiler::{SearchTask, Target};
use foretune_core::{Config, DType, Processor, SeededRng, Stages};
use foretune_tensor::Sparse;
use rand::SeedableRng;
use rand::seq::IndexedRandom;

use crate::support::driver::Build;
use crate::support::exported_program::ExportedProgram;
use crate::support::random_expression::Expression;
use crate::support::search_tasks::*;

pub const TUNING_MATRIX: &str = "uniform:rows=40,cols=300,degree=70";
pub const TUNING_TENSOR: &str = "tensor:rows=20,cols=30,depth=40,degree=70";

/// One configuration of an expression's search task.
pub struct Program {
    pub expression: Expression,
    pub dtype: DType,
    pub task: SearchTask,
    pub config: Config,
}

impl Program {
    pub fn stages(&self) -> Stages {
        self.task.job(&self.config).unwrap().stages
    }

    pub fn export(&self, build: Build<'_>) -> ExportedProgram {
        ExportedProgram::new(self.expression.clone(), self.dtype, &self.task, &self.config, build)
    }
}

pub type TargetGenerator = fn(&mut SeededRng) -> Target;

/// Draws a vector width, since code for any width must be correct on any host. The caches are tiny, so that even small
/// outputs are streamed.
pub fn random_cpu(rng: &mut SeededRng) -> Target {
    let (vector_bytes, vector_registers) = *[(16, 16), (32, 16), (64, 32), (64, 32)].choose(rng).unwrap();
    let processor = Processor { vector_bytes, vector_registers, l1_bytes: 1024, l2_bytes: 8192, l3_bytes: 1 << 20 };
    Target::Cpu { processor, threads: *[2, 4].choose(rng).unwrap() }
}

pub fn baseline_cuda(_: &mut SeededRng) -> Target {
    cuda_target()
}

/// Generates the sparse operand that an expression is tuned on, if it has one.
pub fn tuning_input(expression: &Expression) -> Option<Sparse> {
    match expression.modes {
        0 => None,
        2 => Some(generate_sparse(TUNING_MATRIX)),
        _ => Some(generate_sparse(TUNING_TENSOR)),
    }
}

/// Draws a loop nest from a seed. The generator is returned too, so that the caller can draw inputs from the same seed.
pub fn random_nest_program(seed: u64, target: TargetGenerator) -> (Program, SeededRng) {
    let mut rng = SeededRng::seed_from_u64(seed);
    let expression = Expression::random_nest(seed, &mut rng);
    let dtype = *[DType::F32, DType::F32, DType::F64].choose(&mut rng).unwrap();
    let task = search_task(&expression, dtype, target(&mut rng), tuning_input(&expression));
    let config = task.space().sample_sequentially(&mut rng).unwrap();
    (Program { expression, dtype, task, config }, rng)
}

/// Builds a CPU task of a matrix product. The L1 cache is tiny, so that even small matrices have several panels.
pub fn matrix_task(
    expression: &Expression,
    dtype: DType,
    vector_bytes: usize,
    matrix: impl Into<Sparse>,
) -> SearchTask {
    let vector_registers = if vector_bytes == 64 { 32 } else { 16 };
    let processor = Processor { vector_bytes, vector_registers, l1_bytes: 256, l2_bytes: 1 << 20, l3_bytes: 1 << 25 };
    search_task(expression, dtype, Target::Cpu { processor, threads: 2 }, matrix.into())
}

/// The matrix products whose spaces have a kind of schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Products {
    Spmv,
    Spmm,
    Both,
}

/// The kinds of CPU schedule that the spaces of matrix products must have, each as a condition on the parameters.
///
/// Programs alternate between `f32` and `f64`, so the count is odd: two passes give each kind both types.
pub const REQUIRED_SCHEDULES: [(&str, Products); 16] = [
    ("format == 'csr'", Products::Both),
    ("format == 'sell'", Products::Both),
    ("format == 'block' and min_fill == 0", Products::Both),
    ("format == 'block' and min_fill > 0", Products::Both),
    ("format == 'window' and min_fill == 0", Products::Spmv),
    ("format == 'window' and min_fill > 0", Products::Spmv),
    ("format == 'diagonal'", Products::Spmv),
    ("format == 'shared'", Products::Spmm),
    ("split_rows > 0", Products::Spmv),
    ("0 < panel <= 32", Products::Both),
    ("pack and 0 < panel <= 32", Products::Spmm),
    ("pack and panel == 0", Products::Spmm),
    ("reorder", Products::Both),
    ("gather", Products::Spmv),
    ("delta", Products::Both),
    ("stream", Products::Spmm),
];

/// Only some vector widths and SpMM widths allow each kind of schedule. The rarest is in about one space of ten.
pub const MAX_DRAWS: usize = 200;

/// Draws a vector width and then a configuration that meets `condition`, or returns `None` if that space has none.
pub fn random_matrix_program(
    expression: Expression,
    number: u64,
    condition: &str,
    rng: &mut SeededRng,
) -> Option<Program> {
    static BLOCK_MATRIX: LazyLock<Sparse> = LazyLock::new(|| generate_sparse("block:rows=320,block=16,degree=80"));
    // Delta-coded indices are in the space only if absolute ones do not fit in 16 bits.
    static WIDE_MATRIX: LazyLock<Sparse> = LazyLock::new(|| generate_sparse("banded:rows=66000,band=4"));
    let matrix = if condition == "delta" { WIDE_MATRIX.clone() } else { BLOCK_MATRIX.clone() };
    let dtype = if number.is_multiple_of(2) { DType::F32 } else { DType::F64 };
    let task = matrix_task(&expression, dtype, *[16, 32, 64, 64].choose(rng).unwrap(), matrix);
    let config = task.space().narrowed(&[], &[condition.to_owned()]).ok()?.sample_sequentially(rng).unwrap();
    Some(Program { expression, dtype, task, config })
}
