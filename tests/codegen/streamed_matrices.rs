//! Seeded property tests of the schedules for matrices that no cache holds. The target's last cache is tiny, so that
//! small matrices get them too.

use std::sync::LazyLock;

use foretune_compiler::{SearchTask, Target};
use foretune_core::{DType, Processor, SeededRng};
use foretune_tensor::{Pattern, Sparse, value_key};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use crate::support::driver::{Build, Case};
use crate::support::exported_program::*;
use crate::support::random_expression::Expression;
use crate::support::random_input::Input;
use crate::support::random_program::MAX_DRAWS;
use crate::support::sandbox::*;
use crate::support::search_tasks::*;

/// Programs alternate between `f32` and `f64`, starting with a type that follows from the test's seed.
const SCHEDULES: [&str; 19] = [
    "symmetric and format == 'csr'",
    "symmetric and format == 'sell'",
    "symmetric and format == 'block' and block_cols == 3 and vector == 4",
    "format == 'block' and block_cols == 3 and vector == 4 and not symmetric",
    "symmetric and format == 'block' and vector == 1",
    "symmetric and format == 'block' and vector > 1 and min_fill > 0",
    "symmetric and format == 'window'",
    "symmetric and format == 'diagonal'",
    "symmetric and renumber != 'none'",
    "repeats and format == 'diagonal' and stream",
    "repeats and format != 'diagonal'",
    "repeats and symmetric",
    "coded and format == 'csr' and not symmetric",
    "coded and format != 'csr' and vector > 1",
    "coded and symmetric",
    "renumber == 'degree' and not symmetric",
    "renumber == 'neighbours' and panel > 0",
    "delta and panel > 0",
    "lookahead > 0",
];
const MATRICES_PER_PROGRAM: usize = 12;
/// These lie on and beside the heights of groups, the smallest parts, and the rows that are started at a time.
const SIZES: [usize; 12] = [0, 1, 3, 31, 32, 33, 64, 67, 96, 131, 260, 600];
const SPECIAL_VALUES: [f64; 4] = [0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];

/// A band whose values are all alike, and so symmetric too. Its rows repeat unless it has holes, and only then does
/// its space have codes.
fn uniform_band(rows: u32, has_holes: bool) -> Sparse {
    let band = (0..rows).flat_map(|row| (row.saturating_sub(9)..rows.min(row + 10)).map(move |col| (row, col)));
    let entries = band.filter(|(row, col)| !(has_holes && value_key((row * col).into()).is_multiple_of(8)));
    let pattern = Pattern::from_entries(rows as usize, rows as usize, entries.clone().collect());
    pattern.with_value_keys(entries.map(|(row, col)| (row, col, value_key(1)))).into()
}

fn streamed_task(expression: &Expression, dtype: DType, vector_bytes: usize, matrix: &Sparse) -> SearchTask {
    let vector_registers = if vector_bytes == 64 { 32 } else { 16 };
    let processor = Processor { vector_bytes, vector_registers, l1_bytes: 256, l2_bytes: 1024, l3_bytes: 4096 };
    let processor =
        if matrix.extents()[0] > 1 << 16 { Processor { l2_bytes: 1 << 20, ..processor } } else { processor };
    search_task(expression, dtype, Target::Cpu { processor, threads: 2 }, matrix.clone())
}

/// Draws a square pattern that is symmetric: some diagonals with holes, and some scattered pairs.
fn symmetric_input(rng: &mut SeededRng) -> Input {
    let size = *SIZES.choose(rng).unwrap();
    let offsets = Vec::from_iter([0, 1, 2, 3, 7, 8, 30, 100].into_iter().filter(|_| rng.random_bool(0.7)));
    let [density, scatter] = [[1.0, 1.0, 0.8], [0.0, 0.0, 0.5]].map(|shares| *shares.choose(rng).unwrap());
    let has_duplicates = rng.random_bool(0.2);
    let mut rows = vec![Vec::new(); size];
    for row in 0..size {
        let scattered = rng.random_bool(scatter).then(|| rng.random_range(0..=row));
        let mut cols = Vec::from_iter(offsets.iter().filter_map(|offset| row.checked_sub(*offset)).chain(scattered));
        cols.sort_unstable();
        cols.dedup();
        cols.retain(|_| rng.random_bool(density));
        for col in cols {
            for _ in 0..if has_duplicates { rng.random_range(1..3) } else { 1 } {
                rows[row].push(col);
                rows[col].extend((col != row).then_some(row));
            }
        }
    }
    if rng.random_bool(0.3) {
        rows.iter_mut().for_each(|row| row.shuffle(rng));
    }
    Input { has_duplicates, ..Input::matrix(size, rows) }
}

/// Draws symmetric values that depend only on the distance from the diagonal. One entry may be an exception.
fn structured_values(input: &Input, rng: &mut SeededRng) -> Vec<f64> {
    let kinds = *[1, 1, 2, 5, 200].choose(rng).unwrap();
    let mut palette = Vec::from_iter((0..kinds).map(|_| f64::from(rng.random_range(-1.5..1.5f32))));
    if rng.random_bool(0.15) {
        palette[kinds - 1] = *SPECIAL_VALUES.choose(rng).unwrap();
    }
    let mut values = Vec::from_iter(input.entries.iter().map(|entry| palette[entry[0].abs_diff(entry[1]) % kinds]));
    if !values.is_empty() && rng.random_bool(0.25) {
        let exception = rng.random_range(0..values.len());
        values[exception] = 0.625;
    }
    values
}

/// `prepare` gets structured values. `update` keeps their structure in half the cases, and breaks it in the others.
fn structured_case(program: &ExportedProgram, rng: &mut SeededRng) -> Case {
    let mut case = program.random_case(symmetric_input(rng), rng);
    for values in case.sparse_values.iter_mut().take(rng.random_range(1..=2)) {
        *values = structured_values(&case.input, rng);
    }
    case
}

fn assert_every_schedule_is_correct(seed: u64, build: Build<'_>, draw: fn(&mut SeededRng) -> Expression) {
    static NARROW: LazyLock<Sparse> = LazyLock::new(|| uniform_band(640, false));
    static WITH_HOLES: LazyLock<Sparse> = LazyLock::new(|| uniform_band(640, true));
    static WIDE: LazyLock<Sparse> = LazyLock::new(|| uniform_band(66_000, false));
    for (number, condition) in (0..SCHEDULES.len() as u64 * rounds()).zip(SCHEDULES.iter().cycle()) {
        let rng = &mut SeededRng::seed_from_u64((seed << 32) + number);
        let dtype = if (seed + number).is_multiple_of(2) { DType::F32 } else { DType::F64 };
        let program = (0..MAX_DRAWS).find_map(|_| {
            let expression = draw(rng);
            let narrow = streamed_task(&expression, dtype, 64, &NARROW);
            narrow.space().narrowed(&[], &["symmetric".to_owned()]).ok()?;
            let matrix = if condition.contains("delta") {
                &WIDE
            } else if condition.contains("coded") {
                &WITH_HOLES
            } else {
                &NARROW
            };
            let task = streamed_task(&expression, dtype, *[16, 32, 64, 64].choose(rng).unwrap(), matrix);
            let config = task.space().narrowed(&[], &[(*condition).to_owned()]).ok()?.sample_sequentially(rng)?;
            Some(ExportedProgram::new(expression, dtype, &task, &config, build))
        });
        let program = program.unwrap_or_else(|| panic!("none of {MAX_DRAWS} spaces has `{condition}`"));
        let mut cases = Vec::from_iter((0..MATRICES_PER_PROGRAM).map(|_| structured_case(&program, rng)));
        cases.push(program.random_case(Input::random(2, rng), rng));
        let variants = program.verify(&cases, *[1, 2, 3, 5, 64].choose(rng).unwrap());
        let tuned_runs = variants.iter().filter(|variant| variant.starts_with("tuned")).count();
        assert!(tuned_runs >= 2, "{}", program.description);
    }
}

#[test]
fn spmv_on_structured_values_is_clean_under_address_sanitizer() {
    assert_every_schedule_is_correct(1, Build::Host(SANITIZER_FLAGS), |_| Expression::spmv());
}

#[test]
fn random_products_on_structured_values_match_the_reference() {
    assert_every_schedule_is_correct(2, Build::Host(DOCUMENTED_FLAGS), Expression::random_product);
}

#[test]
fn bands_of_structured_values_survive_an_update() {
    let rng = &mut SeededRng::seed_from_u64(0);
    let task = streamed_task(&Expression::spmv(), DType::F64, 64, &uniform_band(640, true));
    let config = resolve_config(&task, r#"{"format": "sell", "coded": true}"#);
    let flags = format!("{SANITIZER_FLAGS} -DFT_MAX_WHOLE_ENTRIES=800");
    let program = ExportedProgram::new(Expression::spmv(), DType::F64, &task, &config, Build::Host(&flags));
    program.verify(&Vec::from_iter((0..24).map(|_| structured_case(&program, rng))), 2);
}

#[test]
fn values_that_lack_the_tuned_structure_keep_the_format() {
    let rng = &mut SeededRng::seed_from_u64(0);
    let task = streamed_task(&Expression::spmv(), DType::F32, 32, &uniform_band(640, true));
    let config = resolve_config(&task, r#"{"format": "sell", "symmetric": true, "coded": true}"#);
    let program = ExportedProgram::new(Expression::spmv(), DType::F32, &task, &config, Build::Host(DOCUMENTED_FLAGS));
    let dense = || Input::matrix(64, vec![Vec::from_iter(0..64); 64]);
    let random = program.random_case(dense(), rng);
    // The half of the least subnormal number is no number of its type, and so it must be stored whole.
    let mut tiny = program.random_case(Input::matrix(64, (0..64).map(|row| vec![row])), rng);
    tiny.sparse_values[0] =
        Vec::from_iter((0..64).map(|row| if row == 5 { f64::from(f32::from_bits(1)) } else { 1.0 }));
    tiny.arrays[0].values.fill(2f64.powi(100));
    let variants = program.verify(&[random, tiny], 1);
    assert!(variants[0].starts_with("adapted: format=sell") && variants[0].contains("symmetric=false"), "{variants:?}");
    assert!(variants[1].starts_with("tuned"), "{variants:?}");
}

#[test]
fn a_large_symmetric_file_is_tuned_on_its_structure_and_exported() {
    const ROWS: usize = 120_000;
    let sandbox = Sandbox::new();
    let lower = (1..=ROWS).flat_map(|row| (row.saturating_sub(4).max(1)..=row).map(move |col| (row, col)));
    let lines = String::from_iter(lower.clone().map(|(row, col)| format!("{row} {col} {}\n", 7 * row + col)));
    let header = format!("%%MatrixMarket matrix coordinate real symmetric\n{ROWS} {ROWS} {}\n", lower.count());
    sandbox.write("a.mtx", header + &lines);
    sandbox.run("tune spmv --input A=a.mtx --fix symmetric=true --budget 3 --export out");
    assert!(sandbox.trials().iter().all(|trial| trial.outcome.failure().is_none()));
    assert!(sandbox.read("out/spmv.h").contains("symmetric=true"));
}
