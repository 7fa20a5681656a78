//! The kinds of schedule that a GPU's spaces must have, and random programs of each kind.

use std::sync::LazyLock;

use foretune_core::{DType, SeededRng};
use foretune_tensor::{Pattern, Sparse, value_key};
use rand::SeedableRng;

use crate::support::random_expression::{Expression, pick};
use crate::support::random_program::{MAX_DRAWS, Products, Program};
use crate::support::search_tasks::*;

/// Each is a condition on the parameters. The second element says whether WGSL can express it.
pub const SPARSE_SCHEDULES: [(&str, Products, bool); 20] = [
    ("format == 'sell' and sort_window == 1 and row_lanes > 1", Products::Spmv, true),
    ("format == 'sell' and sort_window > 1 and reorder", Products::Spmv, true),
    ("format == 'sell' and split_rows > 0", Products::Spmv, false),
    ("format == 'sell' and slice_rows == 32 and row_lanes > 1 and coded", Products::Spmv, false),
    ("format == 'block' and block_rows == 3 and min_fill == 0 and row_lanes > 1", Products::Spmv, true),
    ("format == 'block' and min_fill > 0", Products::Spmv, false),
    ("format == 'diagonal' and cache_hints", Products::Spmv, false),
    ("delta and index_bits == 16", Products::Spmv, false),
    ("format == 'csr' and split == 'merge_path' and reduction == 'serial'", Products::Spmv, true),
    ("format == 'csr' and split == 'merge_path' and reduction == 'shuffle'", Products::Spmv, false),
    ("format == 'csr' and split == 'merge_path' and coded and cache_hints", Products::Spmv, false),
    ("format == 'csr' and split == 'rows' and vector > 1 and unroll > 1 and cache_hints", Products::Spmv, false),
    ("format == 'csr' and split == 'nonzeros' and stage and vector > 1 and coded", Products::Spmv, false),
    ("format == 'sell' and slice_rows > 1 and sort_window > 1", Products::Spmm, true),
    ("format == 'block' and min_fill == 0 and block_rows > 1", Products::Spmm, true),
    ("format == 'block' and min_fill > 0", Products::Spmm, false),
    ("format == 'shared' and reorder", Products::Spmm, true),
    ("format == 'shared' and not reorder and vector > 1 and cache_hints", Products::Spmm, false),
    ("broadcast and column_threads == 32", Products::Spmm, false),
    ("broadcast and column_threads < 32 and unroll > 1", Products::Spmm, false),
];

/// The same for products of dense operands, whose rows are `a` and whose columns are `b`. The last are in `f64`.
pub const DENSE_SCHEDULES: [(&str, bool); 11] = [
    ("warp_width > 0", true),
    ("stage_d0 and transpose_d0 and vector > 1 and tile_a >= 4", false),
    ("stage_d0 and stage_d1 and swizzle and step >= 16", true),
    ("stage_d0 and stage_d1 and async_stages == 2 and vector > 1", false),
    ("stage_d0 and transpose_d0 and async_stages > 2 and pieces > 1", false),
    ("stage_d0 and stage_d1 and async_stages == 4 and step == 64 and threads_b * tile_b >= 64", false),
    ("single_launch and lanes > 1", false),
    ("single_launch and tensor_cores", false),
    ("tensor_cores and async_stages == 0 and pad == 4", false),
    ("tensor_cores and transpose_d0", false),
    ("tensor_cores and async_stages > 0 and swizzle", false),
];

/// A band with holes, whose rows exceed the length at which they may be split. It has this many different values.
fn band(rows: u32, half_width: u32, values: u32) -> Sparse {
    let band = (0..rows)
        .flat_map(|row| (row.saturating_sub(half_width)..rows.min(row + half_width)).map(move |col| (row, col)));
    let entries = band.filter(|(row, col)| !value_key((row ^ col << 16).into()).is_multiple_of(16));
    let pattern = Pattern::from_entries(rows as usize, rows as usize, entries.clone().collect());
    pattern.with_value_keys(entries.map(|(row, col)| (row, col, value_key((col % values).into())))).into()
}

/// Draws programs until one has a configuration that meets the condition.
fn first_that_fits(
    condition: &str,
    dtype: DType,
    rng: &mut SeededRng,
    draw: impl Fn(&mut SeededRng) -> (Expression, Option<Sparse>),
) -> Program {
    let program = (0..MAX_DRAWS).find_map(|_| {
        let (expression, matrix) = draw(rng);
        let task = search_task(&expression, dtype, cuda_target(), matrix);
        let config = task.space().narrowed(&[], &[condition.to_owned()]).ok()?.sample_sequentially(rng)?;
        Some(Program { expression, dtype, task, config })
    });
    program.unwrap_or_else(|| panic!("no space has a configuration with {condition}"))
}

/// Numbers go through the [`SPARSE_SCHEDULES`] in turn. The generator is returned too, for the program's inputs.
pub fn random_sparse_program(number: u64) -> (Program, SeededRng) {
    static ONE_VALUE: LazyLock<Sparse> = LazyLock::new(|| band(300, 40, 1));
    static FEW_VALUES: LazyLock<Sparse> = LazyLock::new(|| band(300, 40, 3));
    // Relative indices are in the space only if absolute ones do not fit in 16 bits.
    static WIDE: LazyLock<Sparse> = LazyLock::new(|| band(66_000, 2, 3));
    let (condition, products, _) = SPARSE_SCHEDULES[number as usize % SPARSE_SCHEDULES.len()];
    let mut rng = SeededRng::seed_from_u64(number);
    let matrix = if condition.contains("delta") {
        &WIDE
    } else {
        [&ONE_VALUE, &FEW_VALUES, &FEW_VALUES][number as usize % 10 % 3]
    };
    let dtype = pick(&mut rng, &[DType::F32, DType::F64]);
    let program = first_that_fits(condition, dtype, &mut rng, |rng| {
        let mut products_of_kind = (0..).map(|number| Expression::random_matrix_kernel(number, rng));
        let expression = products_of_kind.find(|found| (found.dense_columns() > 1) == (products == Products::Spmm));
        (expression.unwrap(), Some(Sparse::clone(matrix)))
    });
    (program, rng)
}

/// The same for the [`DENSE_SCHEDULES`]. Few of the extents are multiples of a tile, or of a step.
pub fn random_dense_program(number: u64) -> (Program, SeededRng) {
    let (condition, _) = DENSE_SCHEDULES[number as usize % DENSE_SCHEDULES.len()];
    let mut rng = SeededRng::seed_from_u64(number);
    let dtype = if condition.contains("tensor_cores") { DType::F64 } else { pick(&mut rng, &[DType::F32, DType::F64]) };
    let program = first_that_fits(condition, dtype, &mut rng, |rng| {
        (Expression::matmul([[17, 32, 45], [36, 64, 71], [68, 128, 141]].map(|sizes| pick(rng, &sizes))), None)
    });
    (program, rng)
}
